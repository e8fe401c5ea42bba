//! Keys that have outlived their machines.

use std::{collections::BTreeSet, time::Duration};

use natron_schemas::{
    Failure, MachineName,
    internal::{
        bridge::{ListKeys, Ping, PruneKeys},
        machine::MachineRecord,
    },
};

use super::{check, store::KeyStore};
use crate::Bridge;

impl Bridge {
    pub async fn list_keys(&self, _: ListKeys) -> Result<Vec<String>, Failure> {
        let _turn = self.key_turn.lock().await;
        match KeyStore::lock(&self.master).await? {
            Some(store) => store.accepted("").await,
            None => check(&self.master.config().await?).map(|()| Vec::new()),
        }
    }

    pub async fn prune_keys(
        &self,
        PruneKeys { master, mut minions }: PruneKeys,
    ) -> Result<Vec<String>, Failure> {
        // As an id, any other name could be a glob or a path.
        minions.retain(|minion| MachineName::from(minion).check_new().is_ok());
        let alive: BTreeSet<_> =
            self.ping_all(Ping { master, minions: minions.clone() }).await?.into_iter().collect();
        let mut removed = Vec::new();
        for minion in minions.into_iter().filter(|minion| !alive.contains(minion)) {
            let _turn = self.key_turn.lock().await;
            let Some(store) = KeyStore::lock(&self.master).await? else { break };
            if !self.is_on_record(&minion).await? {
                self.note_rotation_is_due().await?;
                store.delete(&minion).await?;
                removed.push(minion);
            }
        }
        self.rotate_if_due(Duration::ZERO).await;
        Ok(removed)
    }

    /// A machine may have been made since the asker looked.
    async fn is_on_record(&self, minion: &str) -> Result<bool, Failure> {
        let claimant = self.claim_on(minion).await?.value.map(|claim| claim.step_id.machine);
        let machine = self.bus.machine(&claimant.unwrap_or_else(|| minion.into())).await?;
        let is_own = |machine: &MachineRecord| {
            machine.masters().each().iter().any(|master| !master.is_named() || *master == self.names.own)
        };
        Ok(machine
            .filter(is_own)
            .as_ref()
            .and_then(|machine| machine.minion())
            .is_some_and(|own| own.id == minion))
    }
}
