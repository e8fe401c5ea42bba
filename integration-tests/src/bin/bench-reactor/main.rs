//! The same events, fired on a real master's bus, through Natron's reactor and through Salt's own.

use std::{
    collections::BTreeMap,
    fs,
    sync::{Arc, Mutex},
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Result, ensure};
use axum::Router;
use clap::Parser;
use futures::StreamExt;
use natron_bus::lock;
use natron_lab::{
    master::{Master, Salt},
    sim::Sim,
    stack::{Nats, Stack, eventually},
};
use natron_schemas::{Bytes, codec};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, net::UnixStream};

const SALT: Salt = Salt::V3008;
const TRICKLE: usize = 50;
const TRICKLE_PAUSE: Duration = Duration::from_millis(100);

#[derive(Parser)]
struct Options {
    /// The size of the burst
    #[arg(long, default_value_t = 10_000)]
    events: usize,
    /// How long each reactor gets for it, in seconds
    #[arg(long, default_value_t = 120)]
    patience: u64,
}

/// An event's action has had its effect. Times are seconds since 1970.
#[derive(Clone, Deserialize)]
struct Arrival {
    tag: String,
    n: usize,
    sent: f64,
    #[serde(default = "now")]
    arrived: f64,
}

fn now() -> f64 {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    println!(
        "| Reactor and action | Handled | Events a second | Delay in the burst, median / 99% | Delay when idle, median / 99% |"
    );
    println!("|---|---|---|---|---|");
    let lost = natron("publish", &options).await? + natron("webhook", &options).await?;
    salt(&options).await?;
    ensure!(lost == 0, "Natron did not handle {lost} events in time");
    Ok(())
}

async fn natron(action: &str, options: &Options) -> Result<usize> {
    let arrivals = Arc::new(Mutex::new(Vec::new()));
    let note = {
        let arrivals = arrivals.clone();
        move |body: &[u8]| lock(&arrivals).extend(serde_json::from_slice::<Arrival>(body))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let settings = match action {
        "publish" => "subject: bench, data: '{{ data }}'".to_owned(),
        _ => format!("url: 'http://{}', body: '{{{{ data }}}}'", listener.local_addr()?),
    };
    let (sim, master) = (Sim::start()?, Master::start(SALT).await?);
    let mut stack = Stack::new(sim.env())?;
    stack.write("cloud", &master.cloud_settings())?;
    stack.write(
        "natron.reactor.d/bench.conf",
        &format!("bench: {{on: bench/*, do: {{{action}: {{{settings}}}}}}}"),
    )?;
    stack.use_bus(Nats::syncing().await?);
    let _services = stack.serve(&["salt-bridge", "credential-broker", "reactor"]).await?;

    let bus = stack.bus().await?;
    let (published, note_posted) = (bus.core().subscribe("bench").await?, note.clone());
    let receiver = Router::new().fallback(async move |body: String| note_posted(body.as_bytes()));
    let mut receivers = tokio::task::JoinSet::new();
    receivers.spawn(async move { drop(axum::serve(listener, receiver).await) });
    receivers.spawn(published.map(move |message| note(&message.payload)).collect());
    measure(&format!("Natron, {action}"), &master, options, || lock(&arrivals).clone()).await
}

async fn salt(options: &Options) -> Result<usize> {
    let mut master = Master::configured(SALT, "")?;
    let root = master.root().display().to_string();
    let settings = format!("runner_dirs: [{root}/runners]\nreactor: [bench/*: [{root}/bench.sls]]");
    master.write("etc/salt/master.d/bench.conf", &settings)?;
    master.write("runners/note.py", include_str!("note.py"))?;
    let arguments = format!("[path: {root}/arrivals, event: {{{{ data | json }}}}]");
    master.write("bench.sls", &format!("note:\n  runner.note.arrival: [args: {arguments}]"))?;
    master.run().await?;
    let arrivals = || {
        let lines = fs::read_to_string(format!("{root}/arrivals")).unwrap_or_default();
        lines.lines().flat_map(serde_json::from_str).collect()
    };
    measure("Salt, a runner that appends a line", &master, options, arrivals).await
}

/// Prints one row, and gives the number of events of the burst that were not handled.
async fn measure(
    name: &str,
    master: &Master,
    options: &Options,
    arrivals: impl Fn() -> Vec<Arrival>,
) -> Result<usize> {
    let run = async |tag: &str, count: usize, pause: Option<Duration>, patience: u64| {
        let _connection = fire(master, tag, count, pause).await?;
        let deadline = Instant::now() + Duration::from_secs(patience);
        loop {
            let of_this_run = arrivals().into_iter().rev().filter(|arrival| arrival.tag == tag);
            let firsts: BTreeMap<_, _> = of_this_run.map(|arrival| (arrival.n, arrival)).collect();
            if firsts.len() == count || Instant::now() > deadline {
                return anyhow::Ok(firsts.into_values().collect::<Vec<_>>());
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    };
    eventually("the reactor to listen", async || run("bench/ready", 1, None, 2).await.ok()?.pop()).await?;
    let idle = run("bench/trickle", TRICKLE, Some(TRICKLE_PAUSE), options.patience).await?;
    let burst = run("bench/burst", options.events, None, options.patience).await?;

    let began = burst.iter().map(|arrival| arrival.sent).fold(f64::INFINITY, f64::min);
    let ended = burst.iter().map(|arrival| arrival.arrived).fold(0.0, f64::max);
    let (handled, rate) = (burst.len(), burst.len() as f64 / (ended - began));
    println!(
        "| {name} | {handled} of {} | {rate:.0} | {} | {} |",
        options.events,
        delays(&burst),
        delays(&idle)
    );
    Ok(options.events - handled)
}

/// Writes to the master's event socket itself: Salt's own client is slower than what is being measured.
async fn fire(master: &Master, tag: &str, count: usize, pause: Option<Duration>) -> Result<UnixStream> {
    #[derive(Serialize)]
    struct Frame {
        head: Value,
        body: Bytes,
    }
    let mut socket =
        UnixStream::connect(master.root().join("var/run/salt/master/master_event_pull.ipc")).await?;
    for n in 0..count {
        let data = codec::encode(&json!({"tag": tag, "n": n, "sent": now()}));
        let frame =
            codec::encode(&Frame { head: json!({}), body: Bytes([tag.as_bytes(), b"\n\n", &data].concat()) });
        socket.write_all(&[&u32::try_from(frame.len())?.to_be_bytes()[..], &frame].concat()).await?;
        if let Some(pause) = pause {
            tokio::time::sleep(pause).await;
        }
    }
    Ok(socket)
}

fn delays(arrivals: &[Arrival]) -> String {
    let mut delays: Vec<_> =
        arrivals.iter().map(|arrival| (arrival.arrived - arrival.sent) * 1000.0).collect();
    delays.sort_by(f64::total_cmp);
    let percentile = |percent: usize| delays.get(delays.len() * percent / 100).copied().unwrap_or(f64::NAN);
    format!("{:.1} / {:.1} ms", percentile(50), percentile(99))
}
