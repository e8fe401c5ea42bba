//! The records as listings see them. Whatever decides reads the bucket itself.

use std::{sync::Arc, time::Duration};

use natron_bus::{Bus, Mirror, Replica};
use natron_schemas::{Failure, MachineName, internal::summary::MachineSummary};
use tokio::sync::Mutex;

use crate::records::Records;

const REFRESH_EVERY: Duration = Duration::from_secs(3);

#[derive(Clone, Default)]
pub struct Cache(Arc<Mutex<Mirror<Shared>>>);

#[derive(Default)]
struct Shared(Arc<Records>);

impl Replica for Shared {
    fn set(&mut self, name: MachineName, record: Result<Option<MachineSummary>, Failure>) {
        let Records { machines, unreadable } = Arc::make_mut(&mut self.0);
        machines.remove(&name);
        unreadable.remove(&name);
        match record {
            Ok(machine) => machines.extend(machine.map(|machine| (name, machine))),
            Err(failure) => drop(unreadable.insert(name, failure)),
        }
    }
}

impl Cache {
    pub async fn all(&self, bus: &Bus) -> Result<Arc<Records>, Failure> {
        Ok(self.0.lock().await.current(bus).await?.0.clone())
    }

    /// So that a listing after a large job has little left to read.
    pub async fn keep_fresh(self, bus: Bus) {
        loop {
            if let Err(failure) = self.all(&bus).await {
                tracing::debug!("{failure}");
            }
            tokio::time::sleep(REFRESH_EVERY).await;
        }
    }
}
