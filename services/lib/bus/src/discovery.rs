//! NATS's service API, by which `nats micro` and `natron doctor` find the services that run.

use std::time::Duration;

use futures::StreamExt;
use natron_schemas::Failure;
use serde::Deserialize;

use crate::{Bus, unavailable};

pub const PREFIX: &str = "$SRV";
/// Nobody knows how many will answer, so the asker waits until they have been quiet for this long.
const QUIET: Duration = Duration::from_millis(400);

#[derive(Debug, Deserialize)]
pub struct Replica {
    pub name: String,
    pub version: String,
}

impl Bus {
    /// Every replica of every service that answers, Natron's or not.
    pub async fn running_services(&self) -> Result<Vec<Replica>, Failure> {
        let failed = |error: &dyn std::fmt::Display| unavailable("ask which services run", error);
        let inbox = self.client.new_inbox();
        let mut answers = self.client.subscribe(inbox.clone()).await.map_err(|error| failed(&error))?;
        let asked = self.client.publish_with_reply(format!("{PREFIX}.PING"), inbox, Default::default()).await;
        asked.map_err(|error| failed(&error))?;
        let mut replicas = Vec::new();
        while let Ok(Some(answer)) = tokio::time::timeout(QUIET, answers.next()).await {
            replicas.extend(serde_json::from_slice::<Replica>(&answer.payload));
        }
        Ok(replicas)
    }
}
