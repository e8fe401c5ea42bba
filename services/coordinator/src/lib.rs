//! The coordinator owns every job, launch and machine record.
//!
//! [`plan`] and [`lifecycle`] decide, purely. `store` saves each decision and then sends what follows from it. The rest
//! feeds them: requests through `intake`, `planner` and `access`, answers through `facts`, and time from `deadlines`.

mod access;
mod actions;
mod deadlines;
mod facts;
mod history;
mod images;
mod intake;
mod lifecycle;
mod lost_events;
pub mod migration;
mod plan;
mod planner;
mod queries;
mod record;
pub mod restore;
mod rosters;
mod senders;
mod store;

use std::sync::Arc;

use futures::FutureExt;
use natron_bus::{
    Bucket, Bus, Stream,
    reseal::{Judge, Need},
};
use natron_runtime::{Context, MachineWatch, Queue};
use natron_schemas::{Failure, Message, codec, internal::machine::MachineRecord, subject};
use tokio::sync::Semaphore;

use crate::{
    facts::{FACTS_AT_ONCE, LaunchQueue},
    history::Recorder,
    record::{Job, JobPhase, Launch, LaunchPhase, Record},
    store::{Records, Router},
};

const ACTIONS_AT_ONCE: usize = 128;

/// Jobs come first, since they hand their sealed values on to machines, and machines to launches.
const SEALED_RECORDS: [(Bucket, Judge); 3] = [
    (Bucket::Jobs, |_| Need::UnderWay),
    (Bucket::Machines, |body| match codec::decode::<Record<MachineRecord>>(body) {
        Ok(record) if record.outbox.is_empty() && record.state.phase().is_at_rest() => Need::Kept,
        _ => Need::UnderWay,
    }),
    (Bucket::Launches, |body| match codec::decode::<Record<Launch>>(body) {
        Ok(record) if record.state.phase == LaunchPhase::Settled => Need::Over,
        _ => Need::UnderWay,
    }),
];

#[derive(Clone)]
struct Coordinator {
    bus: Bus,
    installation: String,
    rules: Arc<access::Rules>,
    history: Recorder,
    rosters: rosters::Rosters,
    jobs: Records<Job>,
    machines: Records<MachineRecord>,
    /// For decisions about very many machines. It reads nothing until the first of those.
    all_machines: MachineWatch,
    launches: Records<Launch>,
    launch_queue: LaunchQueue,
    /// Bounds the facts that go from a request or a record to a record at once.
    slots: Arc<Semaphore>,
    /// Bounds the calls that actions make at once.
    action_slots: Arc<Semaphore>,
}

pub async fn serve(context: Context) -> anyhow::Result<()> {
    let rules = Arc::new(access::Rules::new(&context)?);
    let Some(migrated) = context.shutdown.run_until_cancelled(migration::run(&context.bus)).await else {
        return Ok(());
    };
    migrated?;
    let router = Router::default();
    let history = Recorder::new(&context.bus);
    let rosters = rosters::Rosters::new(&context.bus);
    let launches = Records::new(&context, Bucket::Launches, &router, &history, &rosters);
    let coordinator = Coordinator {
        bus: context.bus.clone(),
        installation: context.installation.clone(),
        jobs: Records::new(&context, Bucket::Jobs, &router, &history, &rosters),
        machines: Records::new(&context, Bucket::Machines, &router, &history, &rosters),
        all_machines: MachineWatch::new(&context.bus),
        rosters,
        launch_queue: facts::launch_queue(launches.clone()),
        launches,
        rules,
        history,
        slots: Arc::new(Semaphore::new(FACTS_AT_ONCE)),
        action_slots: Arc::new(Semaphore::new(ACTIONS_AT_ONCE)),
    };
    let this = coordinator.clone();
    router.get_or_init(|| Box::new(move |effect| this.clone().route(effect).boxed()));
    queries::answer(&context, &coordinator).await?;
    context.answer_serving_since().await?;
    access::answer(&context, &coordinator).await?;
    context.answer_reseal(&SEALED_RECORDS).await?;

    let requests = Queue::new(Stream::Requests, "coordinator", format!("{}.>", subject::REQUEST), 256);
    let this = coordinator.clone();
    context.consume_bytes(requests, move |request| this.clone().take_request(request));

    let facts = Queue::new(Stream::Facts, "coordinator", format!("{}.>", subject::FACT), FACTS_AT_ONCE);
    let this = coordinator.clone();
    context.consume(facts, move |fact| this.clone().take_fact(fact));

    context.spawn(deadlines::watch(coordinator.jobs));
    context.spawn(deadlines::watch(coordinator.machines));
    context.spawn(deadlines::watch(coordinator.launches));
    let config_dir = context.config_dir.clone();
    tokio::select! {
        outcome = context.serve_until_stopped() => outcome,
        failure = access::until_cloud_file_is_replaced(&config_dir) => Err(failure.into()),
    }
}

/// Whether any request, job or command is unfinished.
pub async fn has_work(bus: &Bus) -> Result<bool, Failure> {
    // In the order in which work flows, so that none slips between two looks.
    for stream in Stream::WORK_QUEUES {
        if bus.backlog(stream).await? > 0 {
            return Ok(true);
        }
    }
    let jobs = bus.store::<Record<Job>>(Bucket::Jobs).records().await?.records;
    Ok(jobs.iter().any(|job| job.state.phase != JobPhase::Finished || !job.outbox.is_empty()))
}

/// Whether a machine is to expire, which it does only while a coordinator runs.
pub fn has_timers(records: &natron_bus::Records) -> bool {
    records.values().any(|record| {
        record.policy().expiry.is_some() && !record.policy().protected && record.holds_something()
    })
}

/// A stored record as this release would write it back, for tests that prove that nothing of it is lost.
pub fn rewrite(bucket: Bucket, body: &[u8]) -> Result<Vec<u8>, Failure> {
    fn again<T: Message>(body: &[u8]) -> Result<Vec<u8>, Failure> {
        Ok(codec::encode(&codec::decode::<Record<T>>(body)?))
    }
    match bucket {
        Bucket::Jobs => again::<Job>(body),
        Bucket::Launches => again::<Launch>(body),
        _ => again::<MachineRecord>(body),
    }
}
