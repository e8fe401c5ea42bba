//! Jobs' members, which are stored once and apart from their records.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use moka::future::Cache;
use natron_bus::Bus;
use natron_schemas::{Code, Content, Digest, Failure, MachineName, codec, internal::fact::Member};

use crate::record::{Job, Roster};

/// As for a map's file.
const MAX_BYTES: usize = 16 << 20;
const MEMBERS_IN_MEMORY: u64 = 100_000;
const KEPT_IN_MEMORY: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct Rosters {
    bus: Bus,
    known: Cache<Digest, Arc<Roster>>,
}

impl Rosters {
    pub fn new(bus: &Bus) -> Self {
        let weigh = |_: &Digest, roster: &Arc<Roster>| roster.0.len() as u32;
        let known = Cache::builder()
            .weigher(weigh)
            .max_capacity(MEMBERS_IN_MEMORY)
            .time_to_idle(KEPT_IN_MEMORY)
            .build();
        Self { bus: bus.clone(), known }
    }

    pub async fn store(&self, members: &BTreeMap<MachineName, Member>) -> Result<Content, Failure> {
        let encoded = codec::encode(members);
        if encoded.len() > MAX_BYTES {
            let message =
                format!("{} machines with such long names or lists are too many for one job", members.len());
            return Err(Failure::new(Code::TooLarge, message));
        }
        self.bus.stash(&encoded).await
    }

    /// Empty if it has none, or if the bus has lost it.
    pub async fn of(&self, job: &Job) -> Result<Arc<Roster>, Failure> {
        let Some(content) = &job.roster else { return Ok(Arc::default()) };
        let read =
            async { Ok(Arc::new(codec::decode::<BTreeMap<_, _>>(&self.bus.fetch(content).await?)?.into())) };
        let roster = match Bus::id_of(content) {
            Some(id) => {
                Box::pin(self.known.try_get_with(id, read)).await.map_err(Arc::<Failure>::unwrap_or_clone)
            }
            None => Box::pin(read).await,
        };
        roster
            .or_else(|failure| if failure.is(Code::Unavailable) { Err(failure) } else { Ok(Arc::default()) })
    }
}
