//! What a piece of work costs: time, calls to the cloud, and the processor time and memory of our child processes.

use std::{
    collections::BTreeMap,
    fmt, fs,
    ops::Range,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::Result;
use natron_lab::sim::Sim;

pub struct Cost {
    pub seconds: f64,
    pub calls: usize,
    pub launches: usize,
    pub throttled: usize,
    pub cpu_seconds: f64,
    /// The peak of the summed proportional set sizes, so that forked workers are not counted many times over.
    pub megabytes: f64,
    /// The same without nats-server and the command line.
    pub service_megabytes: f64,
}

impl fmt::Display for Cost {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seconds, calls, throttled, cpu_seconds, megabytes, .. } = self;
        write!(
            out,
            "{seconds:6.2} s, {calls:5} calls, {throttled:4} throttled, {cpu_seconds:5.1} s of CPU, {megabytes:4.0} MB"
        )
    }
}

pub async fn measure(sim: &Sim, work: impl Future<Output = Result<()>>) -> Result<Cost> {
    sim.take_calls();
    let (began, cpu_before) = (Instant::now(), cpu_seconds());
    let (mut all, mut services) = (0.0_f64, 0.0_f64);
    let sample = async {
        loop {
            let sizes: Vec<_> = descendants(std::process::id())
                .into_keys()
                .map(|pid| (is_service(pid), megabytes(pid)))
                .collect();
            all = all.max(sizes.iter().map(|(_, size)| size).sum());
            services =
                services.max(sizes.iter().filter(|(is_service, _)| *is_service).map(|(_, size)| size).sum());
            tokio::time::sleep(Duration::from_millis(100) + began.elapsed() / 100).await;
        }
    };
    tokio::select! {
        outcome = work => outcome?,
        never = sample => never,
    }
    let (seconds, calls) = (began.elapsed().as_secs_f64(), sim.calls());
    Ok(Cost {
        seconds,
        calls: calls.len(),
        launches: calls.iter().filter(|call| call.action == "RunInstances").count(),
        throttled: calls.iter().filter(|call| call.throttled).count(),
        cpu_seconds: cpu_seconds() - cpu_before,
        megabytes: all,
        service_megabytes: services,
    })
}

/// The numbers of /proc/PID/stat from the parent's id on.
fn stat(pid: u32) -> Option<Vec<u64>> {
    let text = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(
        text.rsplit(')').next()?.split_whitespace().skip(1).map(|field| field.parse().unwrap_or(0)).collect(),
    )
}

fn descendants(root: u32) -> BTreeMap<u32, Vec<u64>> {
    let pids = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let all: BTreeMap<u32, _> = pids.filter_map(|pid| Some((pid, stat(pid)?))).collect();
    let is_ours = |pid: &u32| {
        let parent = |pid: &u32| all.get(pid)?.first().copied()?.try_into().ok();
        std::iter::successors(parent(pid), parent).any(|ancestor| ancestor == root)
    };
    all.iter().filter(|(pid, _)| is_ours(pid)).map(|(pid, stat)| (*pid, stat.clone())).collect()
}

/// Of living descendants, and of those that have been waited for. The simulator, in this process, is left out.
fn cpu_seconds() -> f64 {
    seconds_in(descendants(std::process::id()).into_values(), 10..14) + reaped_cpu_seconds()
}

pub fn reaped_cpu_seconds() -> f64 {
    seconds_in(stat(std::process::id()), 12..14)
}

/// With its descendants.
pub fn cpu_seconds_of(pid: u32) -> f64 {
    seconds_in(descendants(pid).into_values().chain(stat(pid)), 10..14)
}

fn seconds_in(stats: impl IntoIterator<Item = Vec<u64>>, fields: Range<usize>) -> f64 {
    let ticks = stats.into_iter().filter_map(|stat| Some(stat.get(fields.clone())?.iter().sum::<u64>()));
    ticks.sum::<u64>() as f64 / 100.0
}

/// What a process has sent and received on the TCP connections that it still has.
pub fn megabytes_exchanged(pid: u32) -> Result<f64> {
    let sockets = String::from_utf8(Command::new("ss").arg("-tinpHO").output()?.stdout)?;
    let fields =
        sockets.lines().filter(|line| line.contains(&format!("pid={pid},"))).flat_map(str::split_whitespace);
    let counts = fields
        .filter_map(|field| field.strip_prefix("bytes_sent:").or(field.strip_prefix("bytes_received:")));
    Ok(counts.map(str::parse::<f64>).sum::<Result<f64, _>>()? / 1e6)
}

pub fn megabytes(pid: u32) -> f64 {
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap_or_default();
    let kilobytes =
        rollup.lines().find_map(|line| line.strip_prefix("Pss:")?.split_whitespace().next()?.parse().ok());
    kilobytes.unwrap_or(0.0) * 1024.0 / 1e6
}

fn is_service(pid: u32) -> bool {
    let line = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    matches!(line.split('\0').nth(1), Some("up" | "serve"))
}
