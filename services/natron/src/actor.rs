//! Whose name the command line's requests go under.

use std::ffi::CString;

use natron_access::Access;
use natron_bus::Address;
use natron_schemas::access::Actor;
use nix::unistd::{Group, User, geteuid, getgrouplist};

use crate::setup::{Setup, variable};

/// The bus's user or, where the bus has no users, the host's.
pub fn on(address: &Address, setup: &Setup) -> anyhow::Result<Actor> {
    // A key or a certificate does not tell its holder what the server calls it.
    if address.creds_file.is_some() || address.nkey_file.is_some() || address.client_certificate.is_some() {
        return Ok(address
            .user_name()
            .or_else(|| variable("NATS_USER"))
            .map(Actor::named)
            .unwrap_or_default());
    }
    match address.user_name() {
        Some(name) => Ok(Actor::named(name)),
        None => Ok(Access::read(setup.settings.written("access"))?.trimmed(unix_user())),
    }
}

fn unix_user() -> Actor {
    let own = User::from_uid(geteuid()).ok().flatten();
    let own_name = own.as_ref().map_or_else(|| format!("uid-{}", geteuid()), |user| user.name.clone());
    // Anyone can set the variable, but root could become that person in any case.
    match variable("SUDO_USER").filter(|person| geteuid().is_root() && Actor::check_name(person).is_ok()) {
        Some(person) => {
            let groups = groups_of(User::from_name(&person).ok().flatten());
            Actor { name: person, aliases: [own_name].into_iter().chain(groups).collect() }
        }
        None => Actor { name: own_name, aliases: groups_of(own) },
    }
}

fn groups_of(user: Option<User>) -> Vec<String> {
    let ids =
        user.and_then(|user| getgrouplist(&CString::new(user.name).ok()?, user.gid).ok()).unwrap_or_default();
    ids.into_iter().filter_map(|id| Some(format!("group:{}", Group::from_gid(id).ok()??.name))).collect()
}
