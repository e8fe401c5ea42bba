//! Runs the cloud simulator by itself, for trying Natron or another tool by hand.

use std::collections::BTreeMap;
use std::time::Duration;

use clap::Parser;
use natron_lab::sim::Sim;
use tokio::signal::unix::{SignalKind, signal};

/// A simulated EC2, STS and instance metadata service on loopback.
///
/// Prints the environment that points a client at it, and a count of the calls when it is stopped.
#[derive(Parser)]
struct Options {
    /// The port to listen on; by default a free one
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// Apply EC2's request limits
    #[arg(long)]
    throttle: bool,
    /// Seconds from launch to running
    #[arg(long, default_value_t = 0)]
    boot_time: u64,
    /// Seconds for which a new instance stays invisible
    #[arg(long, default_value_t = 0)]
    consistency_lag: u64,
    /// A key pair that exists in every region
    #[arg(long, default_value = "ops")]
    key_pair: Vec<String>,
    /// An image id that exists in every region
    #[arg(long, default_value = natron_lab::sim::IMAGE)]
    image: Vec<String>,
    /// A target group, whose deregistration delay is five seconds
    #[arg(long)]
    target_group: Vec<String>,
    /// A hosted zone of Route 53
    #[arg(long)]
    zone: Vec<String>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let sim = Sim::start_on(options.port)?;
    sim.behave(|cloud| {
        cloud.throttled = options.throttle;
        cloud.boot_time = Duration::from_secs(options.boot_time);
        cloud.consistency_lag = Duration::from_secs(options.consistency_lag);
    });
    options.key_pair.iter().for_each(|name| sim.add_key_pair(name));
    options.image.iter().for_each(|id| sim.add_public_image(id));
    for name in &options.target_group {
        sim.target_group(name, |group| group.deregistration_delay = Duration::from_secs(5));
    }
    for name in &options.zone {
        sim.add_zone(name);
    }
    for (name, value) in sim.env() {
        println!("export {name}={value}");
    }
    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    let mut counts = BTreeMap::<_, (usize, usize)>::new();
    for call in sim.calls() {
        let (calls, throttled) = counts.entry(call.action).or_default();
        *calls += 1;
        *throttled += usize::from(call.throttled);
    }
    for (action, (calls, throttled)) in counts {
        eprintln!("{action}: {calls} calls, {throttled} throttled");
    }
    Ok(())
}
