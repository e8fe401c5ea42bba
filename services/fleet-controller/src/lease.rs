//! One replica at a time looks after a fleet, or the groups. That only saves work: two at once would still be safe.

use std::time::Duration;

use natron_bus::{Bucket, Bus, Store, Written};
use natron_schemas::{Failure, Time};

const LASTS: Duration = Duration::from_secs(12);
const RENEW_EVERY: Duration = Duration::from_secs(3);

/// Holds the time at which it lapses.
pub struct Lease {
    store: Store<Time>,
    key: String,
    /// Of this replica's last write.
    revision: Option<u64>,
}

impl Lease {
    pub fn new(bus: &Bus, key: String) -> Self {
        Self { store: bus.store(Bucket::Leases), key, revision: None }
    }

    pub async fn acquire(&mut self) {
        while !self.renew().await.unwrap_or(false) {
            tokio::time::sleep(RENEW_EVERY).await;
        }
    }

    /// Returns once another replica has it.
    pub async fn hold(&mut self) {
        loop {
            tokio::time::sleep(RENEW_EVERY).await;
            if self.renew().await == Ok(false) {
                return;
            }
        }
    }

    /// Spares the next replica the wait.
    pub async fn release(&mut self) {
        if let Some(revision) = self.revision.take() {
            let _ = tokio::time::timeout(
                Duration::from_secs(1),
                self.store.update(&self.key, &Time(0), revision),
            )
            .await;
        }
    }

    async fn renew(&mut self) -> Result<bool, Failure> {
        let (entry, now) = (self.store.get(&self.key).await?, Time::now());
        if Some(entry.revision) != self.revision && entry.value.is_some_and(|lapses| lapses > now) {
            return Ok(false);
        }
        self.revision = match self.store.update(&self.key, &(now + LASTS), entry.revision).await? {
            Written::At(revision) => Some(revision),
            Written::Conflict => None,
        };
        Ok(self.revision.is_some())
    }
}
