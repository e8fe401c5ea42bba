//! The truth about the simulated cloud, across all accounts and regions and with no lag.

use std::collections::BTreeMap;

use super::region::Region;
use super::{Address, Call, Instance, Interface, Sim, SpotRequest, Volume};

impl Sim {
    fn all<T: Clone>(&self, kind: impl Fn(&Region) -> &BTreeMap<String, T>) -> Vec<T> {
        self.core
            .with(|cloud| cloud.regions.values().flat_map(|region| kind(region).values().cloned()).collect())
    }

    /// Every instance, terminated ones too, oldest first.
    pub fn instances(&self) -> Vec<Instance> {
        let mut instances = self.all(|region| &region.instances);
        instances.sort_by_key(|instance| instance.launched);
        instances
    }

    pub fn live_instances(&self) -> Vec<Instance> {
        self.instances().into_iter().filter(Instance::is_live).collect()
    }

    pub fn instance(&self, id: &str) -> Option<Instance> {
        self.core.with(|cloud| cloud.regions.values().find_map(|region| region.instances.get(id).cloned()))
    }

    /// The live instances with this Name tag.
    pub fn named(&self, name: &str) -> Vec<Instance> {
        self.live_instances().into_iter().filter(|instance| instance.name() == Some(name)).collect()
    }

    pub fn volumes(&self) -> Vec<Volume> {
        self.all(|region| &region.volumes)
    }

    pub fn interfaces(&self) -> Vec<Interface> {
        self.all(|region| &region.interfaces)
    }

    pub fn addresses(&self) -> Vec<Address> {
        self.all(|region| &region.addresses)
    }

    pub fn spot_requests(&self) -> Vec<SpotRequest> {
        self.all(|region| &region.spot_requests)
    }

    /// The ids of all volumes, interfaces and elastic addresses that serve no instance.
    pub fn leftovers(&self) -> Vec<String> {
        let volumes = self.volumes().into_iter().filter(|it| it.attachment.is_none()).map(|it| it.id);
        let interfaces = self.interfaces().into_iter().filter(|it| it.attachment.is_none()).map(|it| it.id);
        let addresses = self.addresses().into_iter().filter(|it| it.association.is_none()).map(|it| it.id);
        volumes.chain(interfaces).chain(addresses).collect()
    }

    /// Every call so far, in the order of their effects.
    pub fn calls(&self) -> Vec<Call> {
        self.core.with(|cloud| cloud.calls.clone())
    }

    pub fn calls_to(&self, action: &str) -> Vec<Call> {
        self.core.with(|cloud| cloud.calls.iter().filter(|call| call.action == action).cloned().collect())
    }

    /// Returns the calls so far and starts the log afresh.
    pub fn take_calls(&self) -> Vec<Call> {
        self.core.with(|cloud| std::mem::take(&mut cloud.calls))
    }
}
