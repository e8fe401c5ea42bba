//! The simulated cloud at one moment.

use std::collections::BTreeSet;

use natron_lab::sim::{Instance, Sim, State, Tags};

use super::step::Fleet;

pub const DATA_DEVICE: &str = "/dev/sdf";
pub const TARGET_GROUP: &str = "front";

#[derive(Debug, Clone, PartialEq)]
pub struct Machine {
    pub id: String,
    pub name: String,
    pub is_running: bool,
    pub size: String,
    pub tags: Tags,
    /// Its data volume and its elastic address.
    pub assets: BTreeSet<String>,
}

#[derive(Debug)]
pub struct Cloud {
    pub machines: Vec<Machine>,
    /// All volumes and elastic addresses, in use or not.
    pub assets: BTreeSet<String>,
    /// The instances that get clients.
    pub targets: BTreeSet<String>,
    /// Those that have ever been stopped or ended while they did.
    pub cut_off: Vec<String>,
}

impl Machine {
    /// The fleet that has launched it, going by a tag of the profile that no command changes.
    pub fn fleet(&self) -> Option<Fleet> {
        Fleet::ALL
            .into_iter()
            .find(|fleet| self.name.starts_with(fleet.name()) && self.tags.contains_key("Release"))
    }
}

impl Cloud {
    pub fn of(sim: &Sim) -> Self {
        let (volumes, addresses) = (sim.volumes(), sim.addresses());
        let machine = |instance: Instance| {
            let disks = volumes.iter().filter(|volume| {
                volume
                    .attachment
                    .as_ref()
                    .is_some_and(|at| at.instance == instance.id && at.device == DATA_DEVICE)
            });
            let address = addresses.iter().find(|it| Some(it.ip) == instance.public_ip);
            Machine {
                assets: disks.map(|it| it.id.clone()).chain(address.map(|it| it.id.clone())).collect(),
                name: instance.name().unwrap_or_default().into(),
                is_running: instance.state == State::Running,
                id: instance.id,
                size: instance.size,
                tags: instance.tags,
            }
        };
        Self {
            targets: sim.targets(TARGET_GROUP).into_keys().collect(),
            cut_off: sim.cut_off(),
            machines: sim.live_instances().into_iter().map(machine).collect(),
            assets: volumes
                .iter()
                .map(|it| it.id.clone())
                .chain(addresses.iter().map(|it| it.id.clone()))
                .collect(),
        }
    }

    pub fn get(&self, id: &str) -> Option<&Machine> {
        self.machines.iter().find(|machine| machine.id == id)
    }

    pub fn named(&self, name: &str) -> Vec<&Machine> {
        self.machines.iter().filter(|machine| machine.name == name).collect()
    }

    pub fn members(&self, fleet: Fleet) -> usize {
        self.machines.iter().filter(|machine| machine.fleet() == Some(fleet)).count()
    }

    /// Those that `other` lacks.
    pub fn without(&self, other: &Self) -> Vec<&Machine> {
        self.machines.iter().filter(|machine| other.get(&machine.id).is_none()).collect()
    }
}
