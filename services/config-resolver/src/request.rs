//! What a request may say. Anyone who can publish can send one, so it passes an allowlist.
//!
//! Besides a machine's settings, overrides may hold:
//! - `defaults`: settings that apply only where no provider or profile has a value;
//! - `variables`: anything else that templates should see;
//! - `attachments`: the content of each file that the request names, as text or `{base64: ...}`. A path in a
//!   request never means a file on this host.
//!
//! Only what an [operator](crate::operator) has vouched for may say where Natron connects, or use sdb.

use base64::{Engine, prelude::BASE64_STANDARD};
use natron_salt_config::{Node, Origin, Problem};
use natron_schemas::{Code, MachineName, Settings, internal::balancer::BALANCERS, request::MapEntry};
use natron_settings::{Report, sdb::addresses, section::shown_key};
use serde_json::Value as Json;

use crate::{
    entry::{ATTACHMENTS, DEFAULTS, Entry, ORIGIN, VARIABLES, restore_keys},
    inputs::{Attachments, Input},
    keys::{self, Kind},
    operator::Proofs,
    permits::{Claim, Permits},
    templates::pin::PinnedProfile,
};

/// The machines of a request, and the files that came with it.
#[derive(Default)]
pub struct Request {
    pub entries: Vec<Entry>,
    /// If not empty, only these and what they require.
    pub only: Vec<MachineName>,
    /// Whether this is the declaration of one machine. Only that one is wanted, and it waits for no other.
    pub again: bool,
    /// Whether its machine is to become an image.
    pub is_builder: bool,
    pub attachments: Attachments,
    /// The snapshot that all its entries name.
    pub pinned: Option<PinnedProfile>,
}

impl Request {
    /// Puts each of `overrides` over every machine. What is not allowed is noted and dropped.
    pub fn admit(
        machines: &[MapEntry],
        overrides: &[Settings],
        only: &[MachineName],
        proofs: &Proofs,
        report: &Report,
    ) -> Self {
        let mut request = Self { only: only.to_vec(), ..Self::default() };
        let mut shared = Vec::new();
        for layer in overrides {
            let permits = proofs.of(layer);
            shared.push((request.layer(layer, ORIGIN.into(), &permits, report), permits));
        }
        for machine in machines {
            let origin = format!("{ORIGIN} for {}", machine.name);
            let mut permits = proofs.of(&machine.overrides);
            let mut merged = request.layer(&machine.overrides, origin, &permits, report);
            for (layer, more) in &shared {
                merged.merge(layer.clone());
                permits.extend(more);
            }
            request
                .entries
                .push(Entry { permits, ..Entry::new(&machine.profile, machine.name.as_str(), merged) });
        }
        request
    }

    fn layer(&mut self, settings: &Settings, origin: String, permits: &Permits, report: &Report) -> Node {
        let origin = Origin::named(origin);
        let mut layer = Node::empty_map(&origin);
        for (key, json) in settings {
            if key == ATTACHMENTS {
                self.attach(json, &origin, report);
            } else {
                layer.insert(key, Node::from_json(json, &origin));
            }
        }
        restore_keys(&mut layer);
        screen(&mut layer, true, Author::Client(permits), report);
        layer
    }

    fn attach(&mut self, attachments: &Json, origin: &Origin, report: &Report) {
        let refuse = |message: String| report.add_as(Code::BadRequest, Problem::at(origin, message));
        let Some(attachments) = attachments.as_object() else {
            return refuse(format!("`{ATTACHMENTS}` should map each path to its content"));
        };
        for (path, content) in attachments {
            let encoded = || BASE64_STANDARD.decode(content.get("base64")?.as_str()?).ok();
            match content.as_str().map(Vec::from).or_else(encoded) {
                Some(bytes) => drop(self.attachments.insert(path.clone(), Input::new(path, bytes, None))),
                None => refuse(format!("the attachment {path:?} should be text or {{base64: ...}}")),
            }
        }
    }
}

/// Who wrote a layer of settings.
#[derive(Clone, Copy)]
pub enum Author<'a> {
    /// The user of this command line, who has yet to prove to the services that they are an operator.
    LocalUser,
    /// A client of the bus, with what an operator has permitted.
    Client(&'a Permits),
}

/// Removes from `layer`, and notes, all that its author may not set.
pub fn screen(layer: &mut Node, top_level: bool, author: Author, report: &Report) {
    let Some(map) = layer.as_map_mut() else { return };
    map.retain(|key, node| {
        let (may_use_sdb, may_set) = match author {
            Author::LocalUser => (true, true),
            Author::Client(permits) => (
                addresses(node).into_iter().all(|address| permits.allow(Claim::Address(address))),
                keys::kind_with(key, node) == Some(Kind::Trusted) && permits.allow(Claim::Setting(key, node)),
            ),
        };
        let origin = node.key_origin().clone();
let shown = shown_key(key);
        let forbid =
            |why: &str| Problem::at(&origin, format!("a map or request may not set `{shown}`")).help(why);
        let problem = match keys::kind_with(key, node) {
            _ if !may_use_sdb => Problem::at(&origin, format!("`{shown}` holds an sdb:// address"))
                .help("a request may not use sdb; put the value in a profile"),
            None if top_level && [DEFAULTS, VARIABLES].contains(&key.as_str()) && node.as_map().is_some() => {
                if key == DEFAULTS {
                    screen(node, false, author, report);
                }
                return true;
            }
            Some(Kind::Launch | Kind::Deploy | Kind::Ignored(_) | Kind::Refused(_)) => return true,
            Some(Kind::Trusted) if may_set => return true,
            Some(Kind::Provider) => forbid("credentials and endpoints belong in a provider"),
            Some(Kind::Trusted) if key == "ssh_host" => forbid(
                "only a provider or profile, or an operator's own map, says where Natron connects: give the host a \
                 profile, or list it under `allowed_hosts` and use its address as the machine's name",
            ),
            Some(Kind::Trusted) if key == BALANCERS => forbid(
                "a `salt` balancer runs states on other minions, so it belongs in a profile or an operator's own file",
            ),
            Some(Kind::Trusted) => forbid(
                "only a provider or profile, or an operator's own map, says where Natron connects and what it reads",
            ),
            Some(Kind::Global) => forbid("it belongs in the cloud file"),
            None => forbid(&format!("it is no setting; data for templates goes under `{VARIABLES}`"))
                .suggest(key, keys::names()),
        };
        report.add_as(Code::Forbidden, problem);
        false
    });
}
