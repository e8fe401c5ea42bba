//! Having the master change its session key, which a minion without a key would otherwise go on using.
//!
//! Every minion signs in again after a change, so removals only note that one is due. It is asked for when a job ends.

use std::{sync::atomic::Ordering, time::Duration};

use natron_bus::{Bucket, Store};
use natron_schemas::{Failure, Time};
use serde::{Deserialize, Serialize};

use super::store::KeyStore;
use crate::Bridge;

const KEY: &str = "session-key.due";
/// With no removal for this long, the end of a job is no longer waited for.
const QUIET: Duration = Duration::from_mins(2);
const LOOK_EVERY: Duration = Duration::from_secs(30);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(8);
/// Matches no key, since an id has no slash.
const NO_MATCH: &str = "natron/nobody";

#[derive(Serialize, Deserialize)]
struct Rotation {
    /// When a key last went, if that was after the last change.
    due_since: Option<Time>,
}

impl Bridge {
    /// Comes before the key goes, under the store's lock.
    pub(super) async fn note_rotation_is_due(&self) -> Result<(), Failure> {
        self.has_noted_rotation.store(true, Ordering::Relaxed);
        self.rotation().put(&self.own_key(KEY), &Rotation { due_since: Some(Time::now()) }).await
    }

    /// If this fails, the change stays due.
    pub async fn rotate_if_due(&self, after_quiet: Duration) {
        if let Err(failure) = self.try_rotation(after_quiet).await {
            tracing::warn!("the master's session key has yet to be changed: {failure}");
        }
    }

    /// For removals that belong to no job, or whose job's end was missed.
    pub async fn keep_rotating(&self) {
        loop {
            self.rotate_if_due(QUIET).await;
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    /// A stack that was started for one command can stop before it has heard of that job's end.
    pub async fn rotate_before_leaving(&self) {
        if self.has_noted_rotation.load(Ordering::Relaxed) {
            let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, self.rotate_if_due(Duration::ZERO)).await;
        }
    }

    async fn try_rotation(&self, quiet: Duration) -> Result<(), Failure> {
        let due = async || {
            let entry = self.rotation().get(&self.own_key(KEY)).await?;
            let since = entry.value.and_then(|rotation| rotation.due_since);
            Ok::<_, Failure>(since.filter(|since| Time::now().since(*since) >= quiet).map(|_| entry.revision))
        };
        // With no master running, there is no session key to change yet.
        if self.master.open_event_socket().await.is_err() || due().await?.is_none() {
            return Ok(());
        }
        let _turn = self.key_turn.lock().await;
        let _store = KeyStore::lock(&self.master).await?;
        let Some(revision) = due().await? else { return Ok(()) };
        // What `salt-key -d` calls. It heeds `rotate_aes_key`, and signs its request with the id that only the master knows.
        self.master.wheel("key.delete", NO_MATCH).await?;
        self.rotation().update(&self.own_key(KEY), &Rotation { due_since: None }, revision).await.map(drop)
    }

    fn rotation(&self) -> Store<Rotation> {
        self.bus.store(Bucket::Leases)
    }
}
