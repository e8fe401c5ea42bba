//! Facts on their way to the records: from workers over the bus, and from one record to another directly.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use natron_bus::{Batcher, Window};
use natron_runtime::{Delivery, HandlerError};
use natron_schemas::{
    Code, Digest, Failure, LaunchId, Placement,
    internal::fact::{Enqueue, Fact, JobFact, LaunchFact},
};

use crate::{
    Coordinator,
    record::{Effect, Launch},
    senders,
    store::Records,
};

pub const FACTS_AT_ONCE: usize = 256;
/// How long machines wait for others to share their launch.
const GATHERING: Window =
    Window { quiet: Duration::from_millis(50), longest: Duration::from_secs(1), size: 100 };

pub type LaunchQueue = Batcher<(Placement, Digest, u32), Enqueue, ()>;

impl Coordinator {
    pub(crate) async fn take_fact(self, delivery: Delivery<Fact>) -> Result<(), HandlerError> {
        if !senders::admits(&self, &delivery).await? {
            return Ok(());
        }
        let fact = delivery.body;
        if let Fact::Job(id, JobFact::Concluded(Some(failure))) = &fact
            && let Some(job) = self.jobs.get(id).await?.filter(|job| job.awaited.is_some())
        {
            self.history.record_fleet_failure(&job, failure.clone()).await?;
        }
        let Err(failure) = self.apply(fact.clone()).await else { return Ok(()) };
        match &fact {
            Fact::Machine(name, fact)
                if failure.is(Code::DamagedRecord)
                    && let Some(job) = fact.job() =>
            {
                Ok(self.fail_member(job, name.clone(), failure).await?)
            }
            _ if is_permanent(&failure) => Err(HandlerError::Permanent(failure)),
            _ => Err(HandlerError::Retry(failure)),
        }
    }

    /// The sender's outbox keeps an internal effect until this has returned, so it needs no stream of its own.
    pub(crate) async fn route(self, effect: Effect) -> Result<(), Failure> {
        match effect {
            Effect::Fact(fact) => self.hand_over(fact).await,
            Effect::Tell(tell) => {
                let Some(job) = self.jobs.get(&tell.job).await? else { return Ok(()) };
                let facts = tell.facts(&*self.rosters.of(&job).await?);
                stream::iter(facts)
                    .map(|fact| self.hand_over(fact))
                    .buffer_unordered(FACTS_AT_ONCE)
                    .try_collect()
                    .await
            }
            Effect::Enqueue(entry) => self.enqueue(*entry).await,
            Effect::Resubmit(job) => Box::pin(self.submit_approved(&job)).await,
            Effect::Command(_) | Effect::Event(_) => Ok(()),
        }
    }

    async fn enqueue(&self, entry: Enqueue) -> Result<(), Failure> {
        let alike = (entry.launch.placement.clone(), entry.launch.alike.clone(), entry.choice);
        self.launch_queue.submit(alike, entry).await
    }

    /// A fact that cannot be applied now goes on the bus after all, to be retried or end as a dead letter.
    async fn hand_over(&self, fact: Fact) -> Result<(), Failure> {
        let _slot = self.slots.acquire().await;
        if self.apply(fact.clone()).await.is_ok() { Ok(()) } else { Box::pin(self.bus.publish(&fact)).await }
    }

    async fn apply(&self, fact: Fact) -> Result<(), Failure> {
        match fact {
            Fact::Machine(name, fact) => self.machines.apply(name, *fact).await.map(drop),
            Fact::Launch(id, fact) => self.launches.apply(id, fact).await.map(drop),
            Fact::Job(id, fact) => self.jobs.apply(id, fact).await.map(drop),
        }
    }
}

/// Whether writing the record would fail in the same way again.
pub fn is_permanent(failure: &Failure) -> bool {
    matches!(failure.code, Code::TooLarge | Code::Internal | Code::DamagedRecord)
}

/// Opens a launch for each batch of alike machines. A machine that is invited to two joins only the first.
pub fn launch_queue(launches: Records<Launch>) -> LaunchQueue {
    Batcher::new(GATHERING, move |_, entries: Vec<Enqueue>| {
        let launches = launches.clone();
        async move {
            let size = entries.first().map_or(1, |entry| entry.launch.batch.max(1) as usize);
            let open = |members: &[Enqueue]| {
                launches.apply(LaunchId(natron_bus::unique_id()), LaunchFact::Open(members.to_vec()))
            };
            futures::future::try_join_all(entries.chunks(size).map(open)).await?;
            Ok(vec![(); entries.len()])
        }
    })
}
