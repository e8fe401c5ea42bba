//! Thousands of machines in 50 accounts, with no throttling and a job for each account at once.

use anyhow::Result;
use futures::future::try_join_all;
use natron_lab::{query::Query, sim::Sim, stack::Stack};

use crate::{
    meter::{measure, megabytes, megabytes_exchanged},
    provisioning::{add_accounts, create_in, median_seconds_for, named},
};

pub const ACCOUNTS: usize = 50;

pub fn accounts() -> Result<(Sim, Stack)> {
    let sim = Sim::start()?;
    let stack = Stack::plain(&sim)?;
    stack.write("cloud", "natron: {ec2_pacing: false, sweep_seconds: 0}")?;
    add_accounts(&sim, &stack, ACCOUNTS)?;
    Ok((sim, stack))
}

pub async fn machines() -> Result<()> {
    println!("50 accounts, no throttling, a job for each at once, on the local stack's bus, which syncs");
    let mut per_machine = Vec::new();
    for total in [1000, 10_000] {
        let (sim, stack) = accounts()?;
        let _services = stack.up().await?;
        let cost = measure(&sim, create_in(&stack, 0..ACCOUNTS, total / ACCOUNTS)).await?;
        let peak = cost.service_megabytes;
        println!("  {total:5}: {cost}, {} named; the services peaked at {peak:.0} MB", named(&sim));
        for line in ["ls", "ls --records", "ls p7-7", "ls --records p7-7", "--version"] {
            println!(
                "         {line:<17} {:.3} s, the median of five",
                median_seconds_for(&stack, line).await?
            );
        }
        println!("         the same pages    {:.3} s, fetched and discarded", fetch_pages(&sim).await?);
        per_machine.push((cost.seconds / total as f64, peak / total as f64));
    }
    if let [small, large] = per_machine[..] {
        let (time, memory) = (large.0 / small.0, large.1 / small.1);
        println!("  per machine, {time:.2} times the time and {memory:.2} times the memory");
    }
    Ok(())
}

pub async fn coordinators() -> Result<()> {
    println!("10,000 machines, and the mean for one coordinator");
    for replicas in [1_u32, 2, 4] {
        let (sim, mut stack) = accounts()?;
        stack.start_bus().await?;
        let _others = stack.serve_all_but(&["coordinator"]).await?;
        let coordinators = try_join_all((0..replicas).map(|_| stack.serve(&["coordinator"]))).await?;
        let cost = measure(&sim, create_in(&stack, 0..ACCOUNTS, 10_000 / ACCOUNTS)).await?;
        let (mut traffic, mut memory) = (0.0, 0.0);
        for coordinator in &coordinators {
            traffic += megabytes_exchanged(coordinator.id())? / f64::from(replicas);
            memory += megabytes(coordinator.id()) / f64::from(replicas);
        }
        println!(
            "  {replicas}: {traffic:4.0} MB on the bus, {memory:3.0} MB of memory, in {:.1} s",
            cost.seconds
        );
    }
    Ok(())
}

/// The floor of `ls`: the median of five.
async fn fetch_pages(sim: &Sim) -> Result<f64> {
    let client = |number: usize| {
        let key = sim.add_account(&format!("{:012}", number + 1));
        anyhow::Ok(Query::new(&sim.endpoint(), "us-east-1")?.with_key(&key))
    };
    let clients = (0..ACCOUNTS).map(client).collect::<Result<Vec<_>>>()?;
    let fetch = async |ec2: &Query| ec2.call("DescribeInstances", &[("MaxResults", "1000")]).await;
    let mut seconds = [0.0; 5];
    for one in &mut seconds {
        let began = std::time::Instant::now();
        try_join_all(clients.iter().map(fetch)).await?;
        *one = began.elapsed().as_secs_f64();
    }
    seconds.sort_by(f64::total_cmp);
    Ok(seconds[2])
}
