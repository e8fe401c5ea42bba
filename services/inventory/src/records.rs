//! The coordinator's records of machines, as far as this release can read them.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use natron_bus::{Bucket, Bus, Listed};
use natron_schemas::{
    Failure, MachineName, code,
    record::{Machine, Record},
};

const AT_ONCE: usize = 64;

#[derive(Default)]
pub struct Records {
    pub machines: BTreeMap<MachineName, Machine>,
    /// The names whose records need a later Natron.
    pub unreadable: BTreeMap<MachineName, Failure>,
}

impl Records {
    pub async fn all(bus: &Bus) -> Result<Self, Failure> {
        let Listed { records, unreadable } = bus.store::<Record<Machine>>(Bucket::Machines).list().await?;
        let unreadable = unreadable.into_iter().map(|one| (one.name.into(), one.failure)).collect();
        Ok(Self { unreadable, ..records.into_iter().map(|record| record.state).collect() })
    }

    pub async fn named(bus: &Bus, names: Vec<MachineName>) -> Result<Self, Failure> {
        let read = |name| async move { (bus.machine(&name).await, name) };
        let (mut outcomes, mut records) = (stream::iter(names).map(read).buffered(AT_ONCE), Self::default());
        while let Some((outcome, name)) = outcomes.next().await {
            match outcome {
                Ok(machine) => records.machines.extend(machine.map(|machine| (name, machine))),
                Err(failure) if failure.is(code::NEEDS_UPGRADE) => {
                    drop(records.unreadable.insert(name, failure))
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(records)
    }

    pub fn get(&self, name: &MachineName) -> Option<&Machine> {
        self.machines.get(name)
    }

    pub fn values(&self) -> impl Iterator<Item = &Machine> {
        self.machines.values()
    }

    /// Each machine that has an instance, by that instance's id.
    pub fn by_instance(&self) -> BTreeMap<&str, &Machine> {
        self.values().filter_map(|machine| Some((machine.instance.as_ref()?.id.as_str(), machine))).collect()
    }
}

impl FromIterator<Machine> for Records {
    fn from_iter<I: IntoIterator<Item = Machine>>(machines: I) -> Self {
        let machines = machines.into_iter().map(|machine| (machine.name.clone(), machine)).collect();
        Self { machines, unreadable: BTreeMap::new() }
    }
}
