//! Machines are created, cancelled, destroyed and created again while everything that can be killed is killed.
//!
//! The seed fixes the work and the order of the faults. The judge reads the cloud, the master and the event
//! stream, and never Natron's records.

mod cluster;
mod fleets;
mod losses;
mod monkey;
mod workload;

use std::{
    collections::BTreeMap,
    fmt,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use natron_bus::{Address, Bus};
use natron_schemas::Secret;

use self::{cluster::Cluster, monkey::Monkey, workload::Workload};
use crate::{
    guests::Image,
    master::{Master, Salt},
    sim::{Calls, Garble, Sim},
    stack::eventually,
    testbed::Testbed,
};

#[derive(Debug, Clone, Copy, clap::Parser)]
#[command(about = "Kills Natron's services and NATS nodes under load, and judges what is left in the cloud")]
pub struct Options {
    /// How many names to work on
    #[arg(long, default_value_t = 500)]
    pub machines: usize,
    /// How many of them are real minions, at about 100 MB each
    #[arg(long, default_value_t = 4)]
    pub minions: usize,
    /// Over how many seconds each round's jobs begin
    #[arg(long, default_value_t = 60)]
    pub spread: u64,
    /// How many acknowledged commands and facts the bus loses. Each can hold a job up for a minute
    #[arg(long, default_value_t = 40)]
    pub losses: usize,
    /// How many members each of two fleets has; with under 2, there are none
    #[arg(long, default_value_t = 10)]
    pub fleet_size: usize,
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}

pub struct Figures {
    pub seconds: u64,
    pub server: String,
    pub jobs: usize,
    pub instances: usize,
    pub calls: usize,
    pub throttled: usize,
    pub faults: BTreeMap<&'static str, usize>,
    /// The codes with which machines failed in some job, before they were asked for again.
    pub failures: BTreeMap<String, usize>,
}

impl fmt::Display for Figures {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seconds, server, jobs, instances, calls, throttled, faults, failures } = self;
        writeln!(
            out,
            "{seconds} s on nats-server {server}: {jobs} jobs, all finished; {instances} instances launched"
        )?;
        writeln!(out, "{calls} cloud calls, {throttled} of them throttled")?;
        writeln!(out, "faults: {faults:?}")?;
        writeln!(out, "machines that a job reported as failed: {failures:?}")?;
        write!(
            out,
            "no duplicate, nameless or wrongly destroyed instance; no leftover volume, interface, address or key"
        )
    }
}

pub async fn run(options: Options) -> Result<Figures> {
    let mut testbed = Testbed::new(Master::start(Salt::V3008).await?, Image::with_minion(Salt::V3008))?;
    let cluster = Cluster::start().await?;
    testbed.stack.set_env("NATS_URL", cluster.url());
    let address = Address { urls: Secret::new(cluster.url()), ..Address::default() };
    let bus = eventually("the cluster", async || Bus::connect(&address, "chaos").await.ok()).await?;
    let workload = Workload::prepare(&testbed, bus.clone(), options)?;
    misbehave(&testbed.sim, options.seed);
    let mut monkey = Monkey::start(&testbed.stack, &cluster, options.seed).await?;

    let (began, mut lost) = (Instant::now(), 0);
    let fleets = async {
        if options.fleet_size < 2 { Ok(()) } else { fleets::run(&testbed, &bus, options.fleet_size).await }
    };
    let outcome = tokio::select! {
        outcome = async { tokio::try_join!(workload.run(), fleets).map(drop) } => outcome,
        outcome = watch_for_duplicates(&testbed.sim) => outcome,
        outcome = monkey.run() => outcome,
        never = losses::lose_messages(&bus, options, &mut lost) => never,
    };
    if outcome.is_err() {
        eprintln!("{}", monkey.logs().await);
    }
    outcome?;

    monkey.faults.insert("messages lost", lost);
    let (jobs, failures) = workload.tally();
    let calls = testbed.sim.calls();
    Ok(Figures {
        seconds: began.elapsed().as_secs(),
        server: bus.server_version(),
        jobs,
        instances: testbed.sim.instances().len(),
        throttled: calls
            .iter()
            .filter(|call| call.throttled || call.error.as_deref() == Some("RequestLimitExceeded"))
            .count(),
        calls: calls.len(),
        faults: monkey.faults,
        failures,
    })
}

fn misbehave(sim: &Sim, seed: u64) {
    sim.behave(|cloud| {
        cloud.throttled = true;
        cloud.boot_time = Duration::from_secs(2);
        cloud.shutdown_time = Duration::from_secs(1);
        cloud.consistency_lag = Duration::from_secs(1);
        cloud.page_size = 50;
    });
    sim.lose_reply(Calls::to("RunInstances").by_chance(0.15, seed));
    sim.lose_reply(Calls::all().by_chance(0.03, seed + 1));
    sim.answer_late(Calls::all().by_chance(0.02, seed + 2), Duration::from_secs(3));
    // Others use the account too.
    sim.refuse(Calls::all().by_chance(0.03, seed + 3), "RequestLimitExceeded");
    sim.omit_all(Calls::to("DescribeInstances").by_chance(0.05, seed + 4));
    sim.garble(Calls::all().by_chance(0.03, seed + 5), Garble::Truncated);
    sim.refuse(Calls::of("sts").by_chance(0.2, seed + 6).in_runs_of(4), "ServiceUnavailable");
    sim.refuse(Calls::to("RunInstances").by_chance(0.04, seed + 7).in_runs_of(6), "InternalError");
}

/// A duplicate that lived for a moment would be one too many.
async fn watch_for_duplicates(sim: &Sim) -> Result<()> {
    loop {
        let mut seen = BTreeMap::new();
        for instance in sim.live_instances() {
            if let Some(name) = instance.name() {
                let other = seen.insert(name.to_owned(), instance.id.clone());
                ensure!(other.is_none(), "{name} is both {} and {other:?}", instance.id);
            }
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
