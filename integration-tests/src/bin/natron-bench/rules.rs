//! Rules with `after` and `unless`, on a bus that syncs, and what tracing costs.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use natron_bus::Bus;
use natron_lab::{
    collector::Collector,
    master::{Master, Salt},
    sim::Sim,
    stack::{Nats, Process, Stack, eventually},
};
use natron_schemas::{Digest, Time, query::Jobs, reactor::Pending, salt::SaltEvent};
use serde_json::json;

use crate::{
    meter::{cpu_seconds_of, megabytes},
    names,
    provisioning::natron,
    scale::accounts,
};

const KEYS: usize = 10_000;

pub struct Lab {
    bus: Bus,
    _others: Process,
    pub stack: Stack,
    sim: Sim,
    _master: Master,
}

impl Lab {
    /// With every service but the reactor, and a master for the bridge to hear.
    pub async fn start(rules: &str) -> Result<Self> {
        let (sim, master) = (Sim::start()?, Master::start(Salt::V3008).await?);
        let mut stack = Stack::plain(&sim)?;
        stack.write("cloud", &(master.cloud_settings() + "natron: {ec2_pacing: false}"))?;
        stack.write("natron.reactor.d/bench.conf", rules)?;
        stack.use_bus(Nats::syncing().await?);
        let others = stack.serve_all_but(&["reactor"]).await?;
        Ok(Self { _others: others, bus: stack.bus().await?, stack, sim, _master: master })
    }

    /// An event from each of these minions, as the bridge stores it.
    pub async fn send(&self, tag: &str, keys: impl Iterator<Item = usize>) -> Result<()> {
        let send = async |key: usize| {
            let sender = Some(format!("m{key}"));
            let id = Digest::of(&natron_bus::unique_id());
            let data = json!({"id": sender, "sent": Time::now().0});
            self.bus
                .publish(&SaltEvent { tag: tag.into(), data, sender, master: None, time: Time::now(), id })
                .await
        };
        Ok(stream::iter(keys).map(send).buffered(256).try_collect().await?)
    }

    async fn pending(&self) -> Option<u64> {
        Some(self.bus.call(&Pending::default()).await.ok()?.total)
    }
}

pub async fn rate() -> Result<()> {
    const ROUNDS: usize = 3;
    let rules =
        "count: {on: down, after: {count: 10, within: 1h, key: '{{ sender }}'}, do: {publish: {subject: x}}}
wait: {on: down, unless: {on: up, within: 1h, key: '{{ sender }}'}, do: {publish: {subject: x}}}
last: {on: last, after: {count: 1, within: 1h}, do: {publish: {subject: last}}}";
    println!("Events on {KEYS} keys, through a rule with `after` and one with `unless`");
    let lab = Lab::start(rules).await?;
    drop(lab.stack.serve(&["reactor"]).await?);
    let mut last = lab.bus.core().subscribe("last").await?;
    let began = Instant::now();
    for tag in [["up", "down"]; ROUNDS].concat() {
        lab.send(tag, 0..KEYS).await?;
    }
    lab.send("last", 0..1).await?;
    let (events, storing) = ((2 * ROUNDS * KEYS) as f64, began.elapsed().as_secs_f64());
    // The killed replica's lease is not part of the rate.
    lab.bus
        .store::<serde_json::Value>(natron_bus::Bucket::Leases)
        .put("reactor.keeper", &json!({"id": null}))
        .await?;
    let began = Instant::now();
    let reactor = lab.stack.serve(&["reactor"]).await?;
    let mut peak = 0f64;
    while tokio::time::timeout(Duration::from_millis(50), last.next()).await.is_err() {
        peak = peak.max(megabytes(reactor.id()));
    }
    let seconds = began.elapsed().as_secs_f64();
    eventually("every key", async || lab.pending().await.filter(|total| *total == 2 * KEYS as u64)).await?;
    println!(
        "  {:.0} a second from a backlog, in {peak:.0} MB; the bus alone stored {:.0} a second",
        events / seconds,
        events / storing
    );
    Ok(())
}

pub async fn timers() -> Result<()> {
    const WITHIN: u64 = 40;
    println!("{KEYS} timers that are all pending, and end over 20 s");
    let lab = Lab::start(&format!(
        "wait: {{on: down, unless: {{on: up, within: {WITHIN}s, key: '{{{{ sender }}}}'}}, do: {{publish: {{subject: late, data: '{{{{ data.sent }}}}'}}}}}}"
    )).await?;
    let _reactor = lab.stack.serve(&["reactor"]).await?;
    let fired = lab.bus.core().subscribe("late").await?;
    let mut pace = tokio::time::interval(Duration::from_millis(100));
    for first in (0..KEYS).step_by(50) {
        pace.tick().await;
        lab.send("down", first..first + 50).await?;
    }
    let lateness = |message: async_nats::Message| {
        Ok(Time::now().0 - serde_json::from_slice::<u64>(&message.payload)? - WITHIN * 1000)
    };
    let mut late: Vec<u64> =
        fired.take(KEYS).map(lateness).try_collect::<_>().await.map_err(|error: serde_json::Error| error)?;
    late.sort();
    println!(
        "  late by {} ms at the median, and {} ms at the 99th percentile",
        late[KEYS / 2],
        late[KEYS * 99 / 100]
    );
    Ok(())
}

pub async fn kills() -> Result<()> {
    const EACH: usize = 25;
    const ROUNDS: usize = 12;
    let rules = "count: {on: down, after: {count: 2, within: 1h, key: '{{ sender }}'}, do: {provision: {profile: web, names: 'a-{{ sender }}'}}}
wait: {on: gone, unless: {on: up, within: 3s, key: '{{ sender }}'}, do: {provision: {profile: web, names: 'u-{{ sender }}'}}}";
    println!("Two reactors, of which one is killed after each of {ROUNDS} rounds of events");
    let lab = Lab::start(rules).await?;
    let mut replicas = [lab.stack.serve(&["reactor"]).await?, lab.stack.serve(&["reactor"]).await?];
    for round in 0..ROUNDS {
        for tag in ["down", "gone", "down", "down"] {
            lab.send(tag, round * EACH..(round + 1) * EACH).await?;
        }
        // Long enough for a takeover in some rounds, and in the midst of the work in others.
        tokio::time::sleep(Duration::from_millis([40, 12_000, 3_100][round % 3])).await;
        replicas[round % 2].kill();
        replicas[round % 2] = lab.stack.serve(&["reactor"]).await?;
    }
    let firings = 2 * EACH * ROUNDS;
    let has_ended = async || {
        let jobs = lab.bus.call(&Jobs { limit: Some(u32::MAX), ..Jobs::default() }).await.ok()?.jobs;
        (jobs.len() >= firings
            && jobs.iter().all(|job| job.ok == Some(true))
            && lab.pending().await? == (EACH * ROUNDS) as u64)
            .then_some(jobs)
    };
    let jobs = eventually("every job", has_ended).await?;
    let targets = BTreeSet::from_iter(jobs.iter().map(|job| &job.target));
    println!(
        "  {firings} firings were due: {} jobs for {} names, and {} instances",
        jobs.len(),
        targets.len(),
        lab.sim.instances().len()
    );
    ensure!(jobs.len() == firings && targets.len() == firings, "a firing was lost or doubled");
    Ok(())
}

pub async fn tracing() -> Result<()> {
    const MACHINES: usize = 2000;
    const ROUNDS: usize = 15;
    println!("The services' CPU for creating {MACHINES} machines, in {ROUNDS} rounds of one run each way");
    let collector = Collector::start().await?;
    let seconds_with = async |name: &str, value: &str| {
        let (_sim, mut stack) = accounts()?;
        stack.start_bus().await?;
        stack.set_env(name, value);
        stack.set_env("OTEL_BSP_SCHEDULE_DELAY", "500");
        let services = stack.up().await?;
        natron(&stack, &format!("create web {}", names("web", MACHINES).join(" "))).await?;
        tokio::time::sleep(Duration::from_secs(1)).await;
        anyhow::Ok(cpu_seconds_of(services.id()))
    };
    let (mut plain, mut added) = (0.0, Vec::new());
    for _ in 0..ROUNDS {
        let without = seconds_with("OTEL_TRACES_SAMPLER", "always_off").await?;
        let with = seconds_with("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.endpoint).await?;
        plain += without / ROUNDS as f64;
        added.push((with / without - 1.0) * 100.0);
    }
    added.sort_by(f64::total_cmp);
    let [lower, median, upper] = [1, 2, 3].map(|quarter| added[ROUNDS * quarter / 4]);
    println!("  with no span recorded, {plain:.2} s");
    println!("  sending all adds {median:.1}% at the median; the quartiles are {lower:.1}% and {upper:.1}%");
    println!("  {} spans for each machine", collector.spans()?.len() / ROUNDS / MACHINES);
    Ok(())
}
