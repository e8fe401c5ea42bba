//! Launching and destroying, with no enrolment.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use natron_lab::{
    sim::{Calls, Sim},
    stack::{Stack, events_of, eventually},
};
use natron_schemas::{codec, subject};
use serde_json::json;

use crate::{
    meter::{Cost, measure},
    names,
    peers::salt_cloud,
};

/// A fresh cloud with full buckets, and fresh files.
pub fn throttled() -> Result<(Sim, Stack)> {
    let sim = Sim::start()?;
    sim.behave(|cloud| cloud.throttled = true);
    let stack = Stack::plain(&sim)?;
    Ok((sim, stack))
}

/// Unlike the tests' own runner, this notices the end at once.
pub async fn natron(stack: &Stack, line: &str) -> Result<()> {
    let mut command = stack.command(natron_lab::stack::binary());
    command.args(line.split(' '));
    let output = tokio::process::Command::from(command).kill_on_drop(true).output().await?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    let failures: Vec<_> =
        stderr.lines().filter(|line| line.contains("fail") || line.starts_with("natron:")).take(5).collect();
    ensure!(output.status.success(), "{}", failures.join("\n"));
    Ok(())
}

/// For a short command, which the sampling of memory would slow.
pub async fn seconds_for(stack: &Stack, line: &str) -> Result<f64> {
    let began = Instant::now();
    natron(stack, line).await?;
    Ok(began.elapsed().as_secs_f64())
}

/// Includes starting the services and their bus.
pub async fn from_cold(sim: &Sim, stack: &Stack, line: &str) -> Result<Cost> {
    let mut services = None;
    let work = async {
        services = Some(stack.up().await?);
        natron(stack, line).await
    };
    measure(sim, work).await
}

pub fn named(sim: &Sim) -> usize {
    sim.live_instances().iter().filter(|instance| instance.name().is_some()).count()
}

pub async fn thousand() -> Result<()> {
    // CreateTags names 100 at once and 10 a second from then on.
    const FLOOR: f64 = 90.0;
    println!("1,000 alike machines that boot in 30 s");
    let (sim, stack) = throttled()?;
    sim.behave(|cloud| cloud.boot_time = Duration::from_secs(30));
    let (_services, all) = (stack.up().await?, names("web", 1000).join(" "));
    let create = measure(&sim, natron(&stack, &format!("create web {all}"))).await?;
    println!("  create   {create}, {} named, {} launches", named(&sim), create.launches);
    println!(
        "  {:.2} times the floor; the services peaked at {:.0} MB",
        create.seconds / FLOOR,
        create.service_megabytes
    );
    let destroy = measure(&sim, natron(&stack, &format!("destroy -y {all}"))).await?;
    println!("  destroy  {destroy}, {} left", sim.live_instances().len());
    Ok(())
}

pub async fn different() -> Result<()> {
    // RunInstances takes 5 calls at once and 2 a second from then on.
    const FLOOR: f64 = 47.5;
    println!("100 machines that all differ");
    let (sim, stack) = throttled()?;
    let entries: String =
        names("web", 100).iter().map(|name| format!("  - {name}: {{userdata: I am {name}}}\n")).collect();
    stack.write("site.map", &format!("web:\n{entries}"))?;
    let cost = from_cold(&sim, &stack, "apply -y site.map").await?;
    println!("  {cost}, {} named; {:.2} times the floor", named(&sim), cost.seconds / FLOOR);
    Ok(())
}

pub async fn separate_clients() -> Result<()> {
    println!("100 requests for one machine each, from 100 connections within a second");
    let (sim, mut stack) = throttled()?;
    stack.start_bus().await?;
    let _services = stack.up().await?;
    let clients = try_join_all((0..100).map(|_| stack.bus())).await?;
    let ask = async |(number, bus): (u64, &natron_bus::Bus)| {
        tokio::time::sleep(Duration::from_millis(number * 10)).await;
        let name = format!("web{number}");
        let request = codec::encode(&json!({"job": name, "profile": "web", "names": [name]}));
        bus.publish_bytes(format!("{}.provision", subject::REQUEST), None, request).await?;
        events_of(bus, &name).await
    };
    let cost = measure(&sim, async { try_join_all((0..).zip(&clients).map(ask)).await.map(drop) }).await?;
    println!("  {cost}, {} named, {} launches", named(&sim), cost.launches);
    Ok(())
}

pub async fn one(with_peers: bool) -> Result<()> {
    println!("One machine, from a cold local stack");
    let (sim, stack) = throttled()?;
    let ours = seconds_for(&stack, "create web web1").await?;
    println!("  Natron      {ours:.2} s, {} calls, {} named", sim.calls().len(), named(&sim));
    if with_peers {
        let (sim, stack) = throttled()?;
        let salt = measure(&sim, salt_cloud(&stack, &sim, &["-p", "web", "web1"])).await?;
        println!("  salt-cloud  {:.2} s, {} calls, {} named", salt.seconds, salt.calls, named(&sim));
        println!("  {:.2} of salt-cloud's time", ours / salt.seconds);
    }
    Ok(())
}

pub async fn median_seconds_for(stack: &Stack, line: &str) -> Result<f64> {
    let mut seconds = [0.0; 5];
    for one in &mut seconds {
        *one = seconds_for(stack, line).await?;
    }
    seconds.sort_by(f64::total_cmp);
    Ok(seconds[2])
}

/// A profile `pN` in an account of its own, for each N.
pub fn add_accounts(sim: &Sim, stack: &Stack, count: usize) -> Result<()> {
    for number in 0..count {
        let (name, key) = (format!("p{number}"), sim.add_account(&format!("{:012}", number + 1)));
        stack.add_provider(&name, &format!("id: {key}\nlocation: us-east-1"))?;
        stack.add_profile(&name, &name, "")?;
    }
    Ok(())
}

pub async fn create_in(stack: &Stack, accounts: std::ops::Range<usize>, each: usize) -> Result<()> {
    let create = async |number| {
        natron(stack, &format!("create p{number} {}", names(&format!("p{number}-"), each).join(" "))).await
    };
    try_join_all(accounts.map(create)).await.map(drop)
}

pub async fn neighbour() -> Result<()> {
    println!(
        "200 machines in each of two accounts, beside 1,000 in a third that is throttled to a standstill"
    );
    let mut seconds = Vec::new();
    for has_neighbour in [false, true] {
        let (sim, stack) = throttled()?;
        add_accounts(&sim, &stack, 3)?;
        sim.refuse(Calls::to("RunInstances").in_account("000000000001"), "RequestLimitExceeded");
        let _services = stack.up().await?;
        let stuck = async {
            if has_neighbour { create_in(&stack, 0..1, 1000).await } else { std::future::pending().await }
        };
        let others = async {
            let is_stuck =
                async || (!has_neighbour || !sim.calls_to("RunInstances").is_empty()).then_some(());
            eventually("the neighbour to be throttled", is_stuck).await?;
            measure(&sim, create_in(&stack, 1..3, 200)).await
        };
        tokio::select! {
            cost = others => seconds.push(cost?.seconds),
            outcome = stuck => anyhow::bail!("the throttled job ended: {outcome:?}"),
        }
    }
    if let [alone, beside] = seconds[..] {
        println!("  {alone:.2} s alone, {beside:.2} s beside it: {:+.1}%", (beside / alone - 1.0) * 100.0);
    }
    Ok(())
}
