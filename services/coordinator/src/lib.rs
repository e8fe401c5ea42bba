//! The coordinator owns every job, launch and machine record.
//!
//! [`lifecycle`] decides, purely. `records` stores each decision and then publishes it. The rest feeds them:
//! requests through `intake` and `plan`, answers from the facts stream, and the passing of time from `deadlines`.

mod actions;
mod deadlines;
mod intake;
pub mod lifecycle;
mod plan;
mod queries;
mod records;
mod senders;

use std::time::Duration;

use natron_bus::{Batcher, Bucket, Bus, Context, Delivery, Queue, Setback, Stream, Window};
use natron_schemas::{
    Digest, Failure, LaunchId, Placement, code,
    command::Board,
    fact::{Fact, LaunchFact},
    record::{Job, JobPhase, Launch, Machine, Record},
    subject,
};

use crate::records::Records;

/// How long machines wait for others to share their launch.
const BOARDING: Window =
    Window { quiet: Duration::from_millis(50), longest: Duration::from_secs(1), size: 100 };

/// About 15 s in which, during an upgrade, another replica can take a fact whose record this one may not touch.
const TRIES_FOR_A_LATER_REPLICA: u32 = 7;

#[derive(Clone)]
struct Coordinator {
    bus: Bus,
    installation: String,
    jobs: Records<Job>,
    machines: Records<Machine>,
    launches: Records<Launch>,
}

pub async fn serve(context: Context) -> anyhow::Result<()> {
    let bus = &context.bus;
    let coordinator = Coordinator {
        bus: bus.clone(),
        installation: context.installation.clone(),
        jobs: Records::new(bus, Bucket::Jobs),
        machines: Records::new(bus, Bucket::Machines),
        launches: Records::new(bus, Bucket::Launches),
    };
    queries::answer(&context, &coordinator).await?;

    let requests = Queue::new(Stream::Requests, "coordinator", format!("{}.>", subject::REQUEST), 256);
    let this = coordinator.clone();
    context.consume_bytes(requests, move |request| this.clone().take_request(request));

    let facts = Queue::new(Stream::Facts, "coordinator", format!("{}.>", subject::FACT), 256);
    let this = coordinator.clone();
    context.consume(facts, move |fact: Delivery<Fact>| this.clone().take_fact(fact));

    let boarding = boarding(coordinator.launches.clone());
    context.consume(Queue::commands(subject::BOARDING_QUEUE, 1000), move |board: Delivery<Board>| {
        let (boarding, board) = (boarding.clone(), board.body);
        let alike = (board.launch.placement.clone(), board.launch.alike.clone(), board.choice);
        async move { Ok(boarding.submit(alike, board).await?) }
    });

    context.spawn(deadlines::watch(coordinator.jobs));
    context.spawn(deadlines::watch(coordinator.machines));
    context.spawn(deadlines::watch(coordinator.launches));
    context.serve_until_stopped().await
}

/// Whether any request, job or command is unfinished.
pub async fn has_work(bus: &Bus) -> Result<bool, Failure> {
    // In the order in which work flows, so that none slips between two looks.
    for stream in [Stream::Requests, Stream::Commands, Stream::Facts] {
        if bus.backlog(stream).await? > 0 {
            return Ok(true);
        }
    }
    let jobs = bus.store::<Record<Job>>(Bucket::Jobs).list().await?.records;
    Ok(jobs.iter().any(|job| job.state.phase != JobPhase::Finished || !job.outbox.is_empty()))
}

impl Coordinator {
    async fn take_fact(self, delivery: Delivery<Fact>) -> Result<(), Setback> {
        if !senders::admits(&self.bus, &delivery).await? {
            return Ok(());
        }
        let (Delivery { body: fact, tries, .. }, mut member) = (delivery, None);
        let applied = match fact {
            Fact::Machine(name, fact) => {
                member = fact.job().map(|job| (job.clone(), name.clone()));
                self.machines.apply(name, *fact).await.map(drop)
            }
            Fact::Launch(id, fact) => self.launches.apply(id, fact).await.map(drop),
            Fact::Job(id, fact) => self.jobs.apply(id, fact).await.map(drop),
        };
        let Err(failure) = applied else { return Ok(()) };
        match (failure.code.as_str(), member) {
            (code::NEEDS_UPGRADE, _) if tries < TRIES_FOR_A_LATER_REPLICA => Err(Setback::Retry(failure)),
            (code::NEEDS_UPGRADE, Some((job, name))) => Ok(self.fail_member(&job, name, failure).await?),
            _ if is_permanent(&failure) => Err(Setback::Hopeless(failure)),
            _ => Err(Setback::Retry(failure)),
        }
    }
}

/// Whether writing the record would fail in the same way again.
fn is_permanent(failure: &Failure) -> bool {
    matches!(failure.code.as_str(), code::TOO_LARGE | code::INTERNAL | code::NEEDS_UPGRADE)
}

/// Opens a launch for each batch of alike machines. A machine offered two seats takes only the first.
fn boarding(launches: Records<Launch>) -> Batcher<(Placement, Digest, u32), Board, ()> {
    Batcher::new(BOARDING, move |_, boards: Vec<Board>| {
        let launches = launches.clone();
        async move {
            let most = boards.first().map_or(1, |board| board.launch.batch.max(1) as usize);
            let open = |members: &[Board]| {
                launches.apply(LaunchId(natron_bus::unique_id()), LaunchFact::Open(members.to_vec()))
            };
            futures::future::try_join_all(boards.chunks(most).map(open)).await?;
            Ok(vec![(); boards.len()])
        }
    })
}
