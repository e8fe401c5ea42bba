//! 50 servers on a real OpenStack, beside salt-cloud and beside what Nova needs for bare creates.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use natron_lab::{
    cache,
    openstack::{Project, REAL},
    sim::Sim,
    stack::Stack,
};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{meter::measure, names, provisioning::natron};

const COUNT: usize = 50;
/// As many as Natron has in flight.
const AT_ONCE: usize = 8;

/// An empty project. The simulator only counts the calls that it passes on.
fn fresh() -> Result<(Sim, Stack, Project)> {
    let sim = Sim::start()?;
    let stack = Stack::new(sim.env())?;
    let project =
        Project::plain(&sim, &stack, "network: [private]\nauto_ip: False\nssh_interface: fixed_ips")?;
    let root = stack.root().display();
    stack.write("cloud", &format!("pool_size: 10\nlog_file: {root}/cloud.log\ncachedir: {root}/cache\n"))?;
    stack.write("site.map", &format!("srv: {:?}", names("web", COUNT)))?;
    Ok((sim, stack, project))
}

pub async fn fifty(with_peers: bool) -> Result<()> {
    if std::env::var_os(REAL).is_none() {
        println!("openstack: left out, since it needs a real control plane; run `make bench-openstack`");
        return Ok(());
    }
    println!("{COUNT} servers on a real OpenStack");
    let peer = if with_peers { Some(calls_of_salt_cloud().await?) } else { None };
    let (sim, _stack, project) = fresh()?;
    let floor =
        measure(&sim, async { tokio::task::block_in_place(|| bare_creates(&project)) }).await?.seconds;
    println!("  bare creates                  {floor:6.2} s, {} active", active(&project)?);

    let (sim, stack, project) = fresh()?;
    let ours = measure(&sim, natron(&stack, "apply -y site.map")).await?;
    println!("  Natron                        {ours}, {} active", active(&project)?);
    println!("  {:.2} times the floor", ours.seconds / floor);
    if let Some(theirs) = peer {
        println!("  {:.2} of salt-cloud's calls", ours.calls as f64 / theirs as f64);
    }
    Ok(())
}

async fn calls_of_salt_cloud() -> Result<usize> {
    let (sim, stack, project) = fresh()?;
    let program = cache::path("venv/salt-openstack/bin/salt-cloud");
    ensure!(program.exists(), "run: integration-tests/openstack/record --install");
    let mut command = tokio::process::Command::from(stack.command(program));
    command.args(["-c", ".", "-P", "-y", "-m", "site.map"]).kill_on_drop(true);
    let mut said = Vec::new();
    let run = async {
        said = command.output().await?.stderr;
        Ok(())
    };
    let (cost, made) = (measure(&sim, run).await?, active(&project)?);
    // Its exit status says nothing of that.
    ensure!(made > 0, "salt-cloud made no server: {}", String::from_utf8_lossy(&said));
    println!("  salt-cloud -P, pool_size: 10  {cost}, {made} active");
    Ok(cost.calls)
}

/// With ids known and one token, and the cheapest poll that Nova has.
fn bare_creates(project: &Project) -> Result<()> {
    let session = project.log_in("natron")?;
    let id = |path: &str, key: &str, name: &str| {
        let all = session.call(Method::GET, path, Value::Null)?;
        let found = all[key].as_array().into_iter().flatten().find(|it| it["name"] == name);
        found.map(|it| it["id"].clone()).context("a seed is missing")
    };
    let server = json!({
        "imageRef": id("image/v2/images", "images", "debian-12")?,
        "flavorRef": id("compute/v2.1/flavors", "flavors", "m1.small")?,
        "networks": [{"uuid": id("network/v2.0/networks", "networks", "private")?}],
    });
    let (names, session, server) = (&names("web", COUNT), &session, &server);
    let create = |first| {
        names.iter().skip(first).step_by(AT_ONCE).try_for_each(|name| {
            let mut server = server.clone();
            server["name"] = json!(name);
            session.call(Method::POST, "compute/v2.1/servers", json!({"server": server})).map(drop)
        })
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..AT_ONCE).map(|first| scope.spawn(move || create(first))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().ok().context("a create panicked")?)
    })?;
    while session.call(Method::GET, "compute/v2.1/servers?status=BUILD&limit=1", Value::Null)?["servers"]
        != json!([])
    {
        std::thread::sleep(Duration::from_millis(500));
    }
    Ok(())
}

fn active(project: &Project) -> Result<usize> {
    Ok(project.servers_with("status=ACTIVE")?.len())
}
