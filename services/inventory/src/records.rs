//! What the coordinator has on record of each machine, as far as this release can read it.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use natron_bus::{Bus, Listed};
use natron_schemas::{Failure, MachineName, code, internal::summary::MachineSummary};

const AT_ONCE: usize = 64;

#[derive(Clone, Default)]
pub struct Records {
    pub machines: BTreeMap<MachineName, MachineSummary>,
    /// The names whose records need a later Natron.
    pub unreadable: BTreeMap<MachineName, Failure>,
}

impl Records {
    pub async fn all(bus: &Bus) -> Result<Self, Failure> {
        let Listed { records, unreadable } = bus.machines().await?;
        let unreadable = unreadable.into_iter().map(|one| (one.name.into(), one.failure)).collect();
        Ok(Self { unreadable, ..records.into_iter().collect() })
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

    pub fn only(&self, names: &[MachineName]) -> Self {
        let unreadable = |name: &MachineName| Some((name.clone(), self.unreadable.get(name)?.clone()));
        let unreadable = names.iter().filter_map(unreadable).collect();
        Self { unreadable, ..names.iter().filter_map(|name| self.get(name).cloned()).collect() }
    }

    pub fn get(&self, name: &MachineName) -> Option<&MachineSummary> {
        self.machines.get(name)
    }

    pub fn values(&self) -> impl Iterator<Item = &MachineSummary> {
        self.machines.values()
    }

    /// Each machine that has an instance, by that instance's id.
    pub fn by_instance(&self) -> BTreeMap<&str, &MachineSummary> {
        self.values().filter_map(|machine| Some((machine.instance.as_ref()?.id.as_str(), machine))).collect()
    }
}

impl FromIterator<MachineSummary> for Records {
    fn from_iter<I: IntoIterator<Item = MachineSummary>>(machines: I) -> Self {
        let machines = machines.into_iter().map(|machine| (machine.name.clone(), machine)).collect();
        Self { machines, unreadable: BTreeMap::new() }
    }
}
