//! The console's largest page, the delay of an event, and what open streams cost.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use natron_bus::{Start, Stream};
use natron_lab::{
    cache::venv,
    gateway::Caller,
    sim::Sim,
    stack::{Process, Stack, free_port},
};
use natron_schemas::{JobId, event::Event, subject};
use reqwest::Method;
use serde_json::json;

use crate::{meter::megabytes, names, provisioning::natron};

/// The gateway has a process of its own.
struct Served {
    gateway: Process,
    caller: Caller,
    _others: Process,
    stack: Stack,
    sim: Sim,
}

impl Served {
    async fn start() -> Result<Self> {
        let (sim, port) = (Sim::start()?, free_port()?);
        let mut stack = Stack::plain(&sim)?;
        stack.write(
            "cloud",
            &format!("natron: {{ec2_pacing: false, http: {{listen: {port}, rate: 1000}}}}"),
        )?;
        stack.start_bus().await?;
        let (others, gateway) = (stack.serve_all_but(&["gateway"]).await?, stack.serve(&["gateway"]).await?);
        let caller = Caller::new(&stack, &format!("http://127.0.0.1:{port}"), "bench").await?;
        Ok(Self { gateway, caller, _others: others, stack, sim })
    }

    /// A job that goes on for the whole case.
    async fn endless_job(&self) -> Result<JobId> {
        self.sim.behave(|cloud| cloud.boot_time = Duration::from_secs(500));
        self.caller
            .post("/v1/requests/provision", json!({"job": "slow", "profile": "web", "names": ["web1"]}))
            .await?;
        Ok("slow".parse()?)
    }

    async fn milliseconds_for(&self, path: &str, text: &str) -> Result<f64> {
        let began = Instant::now();
        let body = self.caller.request(Method::GET, path).send().await?.text().await?;
        ensure!(body.contains(text), "{path} lacks {text:?}");
        Ok(began.elapsed().as_secs_f64() * 1000.0)
    }
}

pub async fn page() -> Result<()> {
    println!("The machines page with 10,000 machines");
    let served = Served::start().await?;
    served.stack.write("all.map", &format!("web: [{}]", names("web", 10_000).join(", ")))?;
    natron(&served.stack, "apply -y all.map").await?;
    let listing = served.milliseconds_for("/v1/machines", "web9999").await?;
    let first = served.milliseconds_for("/", "10000 machines").await?;
    let mut later = Vec::new();
    for path in ["/", "/?q=web99", "/?status=ready&page=50"].into_iter().cycle().take(30) {
        tokio::time::sleep(Duration::from_millis(500)).await;
        later.push(served.milliseconds_for(path, "10000 machines").await?);
    }
    let (median, worst) = spread(later);
    println!(
        "  median {median:.0} ms, slowest of 30 {worst:.0} ms; a replica's first page {first:.0} ms; one whole listing {listing:.0} ms"
    );
    Ok(())
}

pub async fn browser() -> Result<()> {
    const EVENTS: usize = 50;
    println!("From publishing an event to its row in Chromium");
    let served = Served::start().await?;
    let (job, bus) = (served.endless_job().await?, served.stack.bus().await?);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/src/bin/natron-bench/browser.py");
    let arguments =
        [script, &format!("{}/jobs/{job}", served.caller.url), &served.caller.token, &EVENTS.to_string()];
    let mut browser = Process::spawn(served.stack.tied(&venv("web").join("bin/python"), &arguments), "")?;
    browser.says("watching").await?;
    let (mut reader, mut on_bus) =
        (bus.read(Stream::Events, subject::events_of(&job), Start::Beginning), Vec::new());
    for _ in 0..EVENTS {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let (began, stamp) = (Instant::now(), format!("sent at {}", natron_schemas::Time::now().0));
        bus.progress(&job, &"web1".into(), "starting", &stamp).await;
        while reader.next().await.decode::<Event>()?.message.as_ref() != Some(&stamp) {}
        on_bus.push(began.elapsed().as_secs_f64() * 1000.0);
    }
    let ((median, worst), (floor, _)) =
        (spread(serde_json::from_value(browser.finish().await?.ok().json())?), spread(on_bus));
    println!(
        "  median {median:.0} ms, slowest of {EVENTS} {worst:.0} ms; a reader on the bus has it in {floor:.1} ms"
    );
    Ok(())
}

pub async fn streams() -> Result<()> {
    println!("500 open streams of events");
    let served = Served::start().await?;
    let (job, bus, idle) =
        (served.endless_job().await?, served.stack.bus().await?, megabytes(served.gateway.id()));
    let mut streams = try_join_all((0..500).map(|_| served.caller.open_events(job.as_str(), None))).await?;
    let mut peak = 0f64;
    for round in 0..20 {
        let mark = format!("round {round};");
        bus.progress(&job, &"web1".into(), "starting", &mark).await;
        for stream in &mut streams {
            loop {
                let chunk = stream.chunk().await?.ok_or_else(|| anyhow::anyhow!("a stream has ended"))?;
                if String::from_utf8_lossy(&chunk).contains(&mark) {
                    break;
                }
            }
        }
        peak = peak.max(megabytes(served.gateway.id()));
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    println!("  each got all 20 events; the gateway peaks at {peak:.0} MB, beside {idle:.0} MB with none");
    Ok(())
}

/// The median and the greatest.
fn spread(mut values: Vec<f64>) -> (f64, f64) {
    values.sort_by(f64::total_cmp);
    (values[values.len() / 2], values[values.len() - 1])
}
