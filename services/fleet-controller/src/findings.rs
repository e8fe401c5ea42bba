//! What the answers of the inventory and the resolver mean for a change to a fleet. Pure.

use natron_bus::Records;
use natron_schemas::{
    MachineName, Owner,
    fleet::{FleetChange, FleetRequest},
    internal::{balancer::Balancer, machine::MachineRecord},
    query::{Difference, Drift, MachineStatus, MachineView},
};

use crate::{
    change::{self, Found, Obstacles},
    observe,
    record::{Fleet, Template},
};

/// The names on record that can bear on a change: the fleet's own machines, and those with a name that it could want.
pub fn names_of_concern(
    records: &Records,
    fleet: Option<&Fleet>,
    request: &FleetRequest,
) -> Vec<MachineName> {
    let own = Owner::fleet(&request.name);
    let wanted = match (&request.change, fleet) {
        (FleetChange::Apply(spec), _) => Some(spec.names.clone()),
        (change, Some(fleet)) => change::names_after(fleet, change),
        (_, None) => None,
    };
    let is_of_concern = |record: &&MachineRecord| {
        record.owner() == own
            || fleet.is_some_and(|fleet| fleet.knows(&record.name))
            || wanted.as_ref().is_some_and(|names| names.fit(&record.name))
    };
    records.values().filter(is_of_concern).map(|record| record.name.clone()).collect()
}

pub fn sort_out<'a>(
    machines: impl Iterator<Item = &'a MachineView>,
    fleet: Option<&Fleet>,
    request: &FleetRequest,
) -> Obstacles {
    let own = Owner::fleet(&request.name);
    let mut obstacles = Obstacles::default();
    for MachineView { name, instance, owner, protected, status, created, .. } in machines {
        let (name, protected) = (name.clone(), *protected);
        let id = instance.as_ref().map(|instance| instance.id.as_str());
        let is_own = owner.as_ref() == Some(&own);
        if let Some(instance) =
            instance.as_ref().filter(|it| is_own && !it.state.is_over() && !it.assets.is_empty())
        {
            obstacles.assets.insert(name.clone(), instance.assets.clone());
        }
        // The fleet takes its spares in by itself.
        let is_known_spare = fleet.is_some_and(|fleet| fleet.spares.machines.contains_key(&name));
        let is_spare =
            is_known_spare || instance.as_ref().is_some_and(|it| it.guards.spare && it.guards.owner == own);
        if is_spare && !fleet.is_some_and(|fleet| fleet.members.contains_key(&name)) {
            obstacles.assets.remove(&name);
            if let Some(instance) = instance.as_ref().filter(|it| !it.state.is_over()) {
                obstacles.stray_spares.extend((!is_known_spare).then(|| name.clone()));
                let assets = (!instance.assets.is_empty()).then(|| (name.clone(), instance.assets.clone()));
                obstacles.assets_of_spares.extend(assets);
            }
            obstacles.protected.extend(protected.then_some(name));
            continue;
        }
        let is_known =
            |fleet: &Fleet| fleet.members.contains_key(&name) || fleet.interrupted.contains_key(&name);
        if fleet
            .zip(owner.as_ref())
            .is_some_and(|(fleet, owner)| is_known(fleet) && observe::is_own(fleet, &name, owner, id))
        {
            let is_stopped = instance.as_ref().is_some_and(|it| it.state.is_stopped());
            let is_at_rest = *status == MachineStatus::Ready;
            obstacles.stopped.extend((is_at_rest && is_stopped).then(|| name.clone()));
            obstacles.created.extend(created.map(|time| (name.clone(), time)));
            obstacles.protected.extend(protected.then_some(name));
            continue;
        }
        let Some(instance) = instance.as_ref().filter(|instance| !instance.state.is_over()) else { continue };
        // Its own machines outlive a lost record, and their tags say whose they are.
        let owner = owner.as_ref().unwrap_or(&instance.guards.owner);
        let is_free = !owner.is_named() && instance.group.is_none();
        let is_wanted = match &request.change {
            _ if *status == MachineStatus::OtherInstallation => false,
            FleetChange::Apply(spec) => *owner == own || (request.adopt && is_free && spec.names.fit(&name)),
            _ => false,
        };
        if is_wanted {
            obstacles.protected.extend((protected || instance.guards.protected).then(|| name.clone()));
            obstacles
                .assets
                .extend((!instance.assets.is_empty()).then(|| (name.clone(), instance.assets.clone())));
            obstacles.found.insert(name, Found { instance: instance.id.clone(), is_outdated: false });
        } else if *owner != own {
            obstacles.strangers.insert(name, instance.id.clone());
        }
    }
    obstacles
}

/// Adds what the same settings have come to mean: a newer image behind a name, or another place.
pub fn with_findings(mut drift: Drift, is: &Template, wanted: &Template, ignored: &[String]) -> Drift {
    if is.image.is_some() && wanted.image.is_some() {
        drift.retain(|key, _| key != "image" && key != "owner");
    }
    if is.image != wanted.image {
        drift.insert("image".into(), Difference::new(is.image.clone(), wanted.image.clone()));
    }
    // Another provider for the same account and region is no move.
    let is_same_account =
        is.account.as_ref().map_or(is.site == wanted.site, |_| is.account == wanted.account);
    if !is_same_account || (is.site.driver, &is.site.region) != (wanted.site.driver, &wanted.site.region) {
        drift.insert("location".into(), Difference::new(is.site.to_string(), wanted.site.to_string()));
    }
    for (key, pinned) in
        is.pins.iter().filter(|(key, pinned)| wanted.pins.get(*key).is_some_and(|it| it != *pinned))
    {
        drift.insert(key.clone(), Difference::new(pinned.clone(), wanted.pins[key].clone()));
    }
    drift.extend(Balancer::drift(&is.balancers, &wanted.balancers));
    drift.retain(|key, _| !ignored.contains(key));
    drift
}
