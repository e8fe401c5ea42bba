//! Four replicas of a worker beside one, on work that waits rather than computes.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use natron_lab::{
    guests::Image,
    master::{Master, Salt},
    openstack::Project,
    sim::{Calls, Sim},
    stack::{Process, Stack},
    testbed::Testbed,
};
use tokio::sync::mpsc;

use crate::{names, provisioning::seconds_for, rules::Lab};

pub async fn one_beside_four() -> Result<()> {
    println!("One replica beside four");
    compare("minion-registrar: 8 installs that wait 15 s, one at a time", registrars).await?;
    compare("reactor: 8,192 webhooks that wait 2 s", reactors).await?;
    compare("digitalocean-executor: 1,000 droplets, with 3 s for each create of ten", digitalocean).await?;
    compare("openstack-executor: 192 servers, with 2 s for each create", openstack).await
}

async fn compare(title: &str, seconds: impl AsyncFn(usize) -> Result<f64>) -> Result<()> {
    let (one, four) = (seconds(1).await?, seconds(4).await?);
    println!("  {title}: {one:.1} s and {four:.1} s, {:.2} times the throughput", one / four);
    Ok(())
}

async fn serve(stack: &Stack, service: &str, replicas: usize) -> Result<Vec<Process>> {
    let only = [service];
    try_join_all((0..replicas).map(|_| stack.serve(&only))).await
}

async fn create(
    stack: &mut Stack,
    service: &str,
    replicas: usize,
    profile: &str,
    count: usize,
) -> Result<f64> {
    stack.start_bus().await?;
    let _services = (stack.serve_all_but(&[service]).await?, serve(stack, service, replicas).await?);

    seconds_for(stack, &format!("create {profile} {}", names("web", count).join(" "))).await
}

async fn registrars(replicas: usize) -> Result<f64> {
    let mut testbed = Testbed::new(Master::start(Salt::V3008).await?, Image::with_minion(Salt::V3008))?;
    testbed.stack.write("cloud.conf.d/natron.conf", "natron: {enrol_concurrency: 1}")?;
    testbed.add_profile("web", "preflight_cmds: [sleep 15]")?;
    create(&mut testbed.stack, "minion-registrar", replicas, "web", 8).await
}

async fn digitalocean(replicas: usize) -> Result<f64> {
    let sim = Sim::start()?;
    let mut stack = Stack::new(sim.env())?;
    stack.add_digitalocean(&sim, "")?;
    sim.answer_late(Calls::to("POST droplets"), Duration::from_secs(3));
    create(&mut stack, "digitalocean-executor", replicas, "drop", 1000).await
}

async fn openstack(replicas: usize) -> Result<f64> {
    let sim = Sim::start()?;
    let mut stack = Stack::new(sim.env())?;
    let _project = Project::plain(&sim, &stack, "")?;
    sim.answer_late(Calls::to("POST servers"), Duration::from_secs(2));
    create(&mut stack, "openstack-executor", replicas, "srv", 192).await
}

async fn reactors(replicas: usize) -> Result<f64> {
    const EVENTS: usize = 8192;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let (answered, mut answers) = mpsc::unbounded_channel();
    let receiver = axum::Router::new().fallback(async move || {
        tokio::time::sleep(Duration::from_secs(2)).await;
        let _ = answered.send(());
    });
    let receiver = tokio::spawn(async move { axum::serve(listener, receiver).await });
    let lab = Lab::start(&format!("call: {{on: down, do: {{webhook: {{url: '{url}'}}}}}}")).await?;
    let _reactors = serve(&lab.stack, "reactor", replicas).await?;
    let began = Instant::now();
    lab.send("down", 0..EVENTS).await?;
    for _ in 0..EVENTS {
        answers.recv().await;
    }
    receiver.abort();
    Ok(began.elapsed().as_secs_f64())
}
