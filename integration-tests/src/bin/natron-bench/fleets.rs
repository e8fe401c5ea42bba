//! What a fleet costs at rest, and how long a rollout takes.

use std::time::{Duration, Instant};

use anyhow::Result;
use natron_lab::{sim::Sim, stack::Stack};

use crate::{
    meter::megabytes,
    provisioning::{natron, throttled},
};

const SWEEP: Duration = Duration::from_secs(120);

/// The user data makes each size need new machines.
fn declare(stack: &Stack, count: usize, size: &str) -> Result<()> {
    stack.write(
        "web.fleet",
        &format!("web: {{profile: web, count: {count}, names: 'web-{{id}}', overrides: {{size: {size}, userdata: {size}}}}}"),
    )
}

/// `settings` is more YAML for the members' profile.
pub async fn at_rest(settings: &str) -> Result<()> {
    println!("A fleet of 1,000 at rest, for two sweeps {settings}");
    let sim = Sim::start()?;
    sim.target_group("web", |_| {});
    let mut stack = Stack::plain(&sim)?;
    stack.add_profile("web", "aws", settings)?;
    stack.write("cloud", "natron: {ec2_pacing: false}")?;
    stack.start_bus().await?;
    let others = stack.serve_all_but(&["fleet-controller"]).await?;
    let controller = stack.serve(&["fleet-controller"]).await?;
    declare(&stack, 1000, "t3.small")?;
    natron(&stack, "fleet apply -y web.fleet").await?;
    sim.take_calls();
    let ticks = || anyhow::Ok(others.cpu_ticks()? + controller.cpu_ticks()?);
    let (before, began, mut peak) = (ticks()?, Instant::now(), 0f64);
    while began.elapsed() < 2 * SWEEP {
        peak = peak.max(megabytes(controller.id()));
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    let (calls, percent) =
        (sim.calls().len() as f64 / 2.0, (ticks()? - before) as f64 / began.elapsed().as_secs_f64());
    println!(
        "  {calls} cloud calls a sweep; all services take {percent:.2}% of a core; the controller peaks at {peak:.0} MB"
    );
    Ok(())
}

pub async fn rollout() -> Result<()> {
    const BOOT: Duration = Duration::from_secs(30);
    // The canary boots, and then four batches.
    let floor = 5.0 * BOOT.as_secs_f64();
    println!("A rollout of 200 that boot in 30 s, with one canary and batches of 25%");
    let (sim, stack) = throttled()?;
    let _services = stack.up().await?;
    declare(&stack, 200, "t3.small")?;
    natron(&stack, "fleet apply -y web.fleet").await?;
    sim.behave(|cloud| cloud.boot_time = BOOT);
    declare(&stack, 200, "m5.large")?;
    let began = Instant::now();
    natron(&stack, "fleet apply -y web.fleet").await?;
    let seconds = began.elapsed().as_secs_f64();
    let updated = sim.live_instances().iter().filter(|instance| instance.size == "m5.large").count();
    println!("  {seconds:.1} s, {updated} updated; {:.2} times the floor", seconds / floor);
    Ok(())
}

pub async fn state_rollout() -> Result<()> {
    const STATES: Duration = Duration::from_secs(30);
    // The canary runs its states, and then four batches do.
    let floor = 5.0 * STATES.as_secs_f64();
    println!("A highstate of 30 s on 200 members, with one canary and batches of 25%");
    let (_sim, mut stack) = throttled()?;
    stack.write("cloud", "minion: {master: salt}")?;
    stack.add_profile("web", "aws", "deploy: True\nenroll: user-data")?;
    stack.start_bus().await?;
    let _services = stack.serve_all_but(&["minion-registrar", "salt-bridge"]).await?;
    let runs = crate::stand_in::for_salt(stack.bus().await?, STATES).await?;
    stack.write("web.fleet", "web: {profile: web, count: 200, names: 'web-{id}'}")?;
    natron(&stack, "fleet apply -y web.fleet").await?;
    let began = Instant::now();
    natron(&stack, "fleet roll web -y").await?;
    let seconds = began.elapsed().as_secs_f64();
    let runs = runs.load(std::sync::atomic::Ordering::Relaxed);
    println!("  {seconds:.1} s, {runs} highstates; {:.2} times the floor", seconds / floor);
    Ok(())
}
