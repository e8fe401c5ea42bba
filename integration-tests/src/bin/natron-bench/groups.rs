//! How soon a notice is acted on, and what a group's sudden growth costs.

use std::time::{Duration, Instant};

use anyhow::Result;
use natron_lab::{
    sim::{QUEUE, Sim},
    stack::eventually,
};

use crate::provisioning::{natron, throttled};

pub async fn notice() -> Result<()> {
    const TRIES: usize = 5;
    println!("From a spot warning in the queue to the call that launches a replacement, in a fleet of 50");
    let (sim, stack) = throttled()?;
    stack.write("cloud", &format!("natron: {{notices: [{{provider: aws, queue: '{QUEUE}'}}]}}"))?;
    stack.write("web.fleet", "web: {profile: web, count: 50, names: 'web-{id}'}")?;
    let _services = stack.up().await?;
    natron(&stack, "fleet apply -y web.fleet").await?;
    let (mut warned, mut scaled) = (Vec::new(), Vec::new());
    for (number, instance) in sim.live_instances().into_iter().take(TRIES).enumerate() {
        warned.push(until_launch(&sim, async { sim.send_message(Sim::spot_warning(&instance.id)) }).await?);
        let _creating = stack.spawn(&["create", "web", &format!("other{number}")])?;
        scaled.push(until_launch(&sim, async {}).await?);
    }
    let slowest = |times: Vec<Duration>| times.into_iter().max().unwrap_or_default().as_secs_f64();
    let (warned, floor) = (slowest(warned), slowest(scaled));
    println!(
        "  the slowest of {TRIES}: {warned:.2} s; {:.1} times a plain `create` ({floor:.2} s)",
        warned / floor
    );
    Ok(())
}

async fn until_launch(sim: &Sim, cause: impl Future<Output = ()>) -> Result<Duration> {
    let (before, began) = (sim.calls_to("RunInstances").len(), Instant::now());
    cause.await;
    eventually("a launch", async || (sim.calls_to("RunInstances").len() > before).then_some(())).await?;
    let took = began.elapsed();
    tokio::time::sleep(Duration::from_secs(3)).await;
    Ok(took)
}

pub async fn joining() -> Result<()> {
    const COUNT: usize = 500;
    // After a burst of 50, five hooks a second can be completed.
    let floor = (COUNT - 50) as f64 / 5.0;
    println!("{COUNT} instances join a group with a launch hook at once");
    let (sim, stack) = throttled()?;
    let cloud = format!(
        "natron: {{groups: {{web: {{profile: web}}}}, notices: [{{provider: aws, queue: '{QUEUE}'}}]}}"
    );
    stack.write("cloud", &cloud)?;
    sim.add_scaling_group("web", "", Some(Duration::from_secs(900)));
    let _services = stack.up().await?;
    let (began, ids) = (Instant::now(), sim.scale_out("web", COUNT)?);
    let count =
        |state| ids.iter().filter(|id| sim.lifecycle_state("web", id).as_deref() == Some(state)).count();
    while count("Pending:Wait") > 0 {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    let (seconds, calls) = (began.elapsed().as_secs_f64(), sim.calls());
    let refused = calls.iter().filter(|call| call.throttled).count();
    println!(
        "  {} in service after {seconds:.1} s, {:.2} times the floor; {refused} of {} calls throttled",
        count("InService"),
        seconds / floor,
        calls.len()
    );
    Ok(())
}
