//! The released binary beside today's.

use std::{collections::BTreeMap, path::Path};

use anyhow::Result;
use natron_bus::Bucket;
use natron_lab::{
    guests::Image,
    master::{Master, Salt},
    sim::Sim,
    stack::{self, Process, Ran, Stack, eventually},
    testbed::Testbed,
};
use nix::sys::signal::{Signal, kill};
use rmpv::Value;

use super::{binary, file};
use crate::secure_bus::{lock_down_with, log_in};

const RELEASED_SERVICES: [&str; 9] = [
    "config-resolver",
    "credential-broker",
    "coordinator",
    "inventory",
    "ec2-executor",
    "digitalocean-executor",
    "minion-registrar",
    "salt-bridge",
    "reactor",
];

fn spawn(stack: &Stack, program: &Path, line: &str) -> Result<Process> {
    Process::spawn(stack.tied(program, &line.split(' ').collect::<Vec<_>>()), "")
}

async fn run(stack: &Stack, program: &Path, line: &str) -> Result<Ran> {
    spawn(stack, program, line)?.finish().await
}

async fn client_works_with(client: &Path, services: &Path) -> Result<()> {
    let sim = Sim::start()?;
    let mut stack = Stack::plain(&sim)?;
    stack.add_digitalocean(&sim, "")?;
    stack.write("site.map", "web: [db, {app: {requires: [db], size: t3.large}}]\ndrop: [drop1]")?;
    sim.add_instance("us-east-1", "old")?;
    stack.start_bus().await?;
    let _services = spawn(&stack, services, "up")?.ready().await?;
    let json =
        async |line: &str| anyhow::Ok(run(&stack, client, &format!("{line} --out json")).await?.ok().json());

    assert_eq!(json("create web web1").await?["machines"]["web1"]["status"], "ready");
    // The release knows nothing of what a map owns, and says so.
    if services == binary()? {
        run(&stack, client, "plan site.map").await?.fails_with(&["apply-map"]);
    }
    let plan = run(&stack, &binary()?, "plan site.map --out json").await?.ok().json();
    assert_eq!(plan["create"]["app"]["region"], "us-east-1");
    assert_eq!(
        run(&stack, &binary()?, "apply -y site.map --out json").await?.ok().json()["counts"]["ready"],
        3
    );
    assert_eq!(sim.named("app")[0].size, "t3.large");
    assert_eq!(json("inventory import").await?["machines"]["old"]["status"], "adopted");
    assert_eq!(json("ls").await?["machines"].as_array().unwrap().len(), 5);
    assert_eq!(json("cloud -Q").await?["aws"]["ec2"]["db"]["state"], "running");
    json("cloud -y -a stop web1").await?;
    let jobs = json("jobs").await?;
    assert_eq!(jobs["jobs"].as_array().unwrap().len(), 4);
    assert_eq!(json(&format!("watch {}", jobs["jobs"][0]["job"].as_str().unwrap())).await?["ok"], true);
    assert!(run(&stack, client, "events --no-follow").await?.ok().stdout.contains("app: ready"));
    run(&stack, client, "create wbe web2").await?.fails_with(&["wbe"]);
    run(&stack, &binary()?, "destroy -y -m site.map").await?.ok();
    json("destroy -y web1 old").await?;
    assert!(sim.live_instances().is_empty() && sim.droplets().is_empty());
    Ok(())
}

#[tokio::test]
#[ignore = "needs the released binary: make test-release"]
async fn its_client_works_with_todays_services() -> Result<()> {
    client_works_with(&binary()?, &stack::binary()).await
}

#[tokio::test]
#[ignore = "needs the released binary: make test-release"]
async fn todays_client_works_with_its_services() -> Result<()> {
    client_works_with(&stack::binary(), &binary()?).await
}

/// Replaces one service after another on a locked-down bus. Each runs beside its successor during a job, and stops
/// in the middle of the next.
async fn roll(from: &Path, to: &Path, permissions: Option<String>, order: &[&str]) -> Result<()> {
    let mut testbed = Testbed::new(Master::start(Salt::V3008).await?, Image::with_minion(Salt::V3008))?;
    let Testbed { stack, sim, master, .. } = &mut testbed;
    stack.add_profile("plain", "aws", "")?;
    stack.add_digitalocean(sim, "")?;
    let upgrade = stack.run("permissions --upgrade").await?.ok().stdout;
    lock_down_with(stack, &permissions.unwrap_or(upgrade)).await?;
    let mut old = BTreeMap::new();
    for service in
        ["coordinator"].into_iter().chain(order.iter().copied().filter(|one| *one != "coordinator"))
    {
        log_in(stack, service);
        old.insert(service, spawn(stack, from, &format!("serve {service}"))?.ready().await?);
    }

    let (mut new, mut minions) = (Vec::new(), Vec::new());
    for (round, service) in order.iter().enumerate() {
        log_in(stack, service);
        new.push(spawn(stack, to, &format!("serve {service}"))?.ready().await?);
        log_in(stack, "client");
        let mut map =
            format!("plain: [a{round}, {{b{round}: {{requires: [a{round}]}}}}]\ndrop: [c{round}]\n");
        if ["minion-registrar", "salt-bridge"].contains(service) {
            minions.push(format!("minion{round}"));
            map += &format!("web: [minion{round}]\n");
        }
        stack.write("site.map", &map)?;
        run(stack, from, "apply -y site.map").await?.ok();
        assert_eq!((sim.live_instances().len(), sim.droplets().len()), (2 + minions.len(), 1), "{service}");
        assert_eq!(master.accepted_keys(), minions);

        let hold = sim.hold_before("TerminateInstances");
        let destroying = spawn(
            stack,
            // The release's coordinator would refuse a request that names its actor.
            if *service == "coordinator" { from } else { to },
            format!("destroy -y a{round} b{round} c{round} {}", minions.join(" ")).trim_end(),
        )?;
        hold.reached().await;
        old.remove(service);
        hold.release();
        destroying.finish().await?.ok();
        minions.clear();
        assert!(
            sim.live_instances().is_empty() && sim.droplets().is_empty() && master.accepted_keys().is_empty()
        );
    }
    assert_eq!(sim.instances().len(), 2 * order.len() + 2);
    let letters = stack.run("dead-letters ls --out json").await?.ok().json();
    assert_eq!(letters["dead_letters"], serde_json::json!([]));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the released binary: make test-release"]
async fn services_are_upgraded_under_its_permissions() -> Result<()> {
    let permissions = std::fs::read_to_string(file("accounts.conf"))?;
    roll(&binary()?, &stack::binary(), Some(permissions), &RELEASED_SERVICES).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the released binary: make test-release"]
async fn services_are_upgraded_in_the_other_order_under_the_upgrades_permissions() -> Result<()> {
    let backwards: Vec<_> = RELEASED_SERVICES.into_iter().rev().collect();
    roll(&binary()?, &stack::binary(), None, &backwards).await
}

/// One stack is killed in the middle of a map, and the other finishes it from the same state folder.
async fn hand_over(from: &Path, to: &Path) -> Result<()> {
    let sim = Sim::start()?;
    let stack = Stack::plain(&sim)?;
    stack.write("site.map", "web: [db, {app: {requires: [db]}}, {lb: {requires: [app]}}]")?;
    run(&stack, from, "create web web1").await?.ok();
    let hold = sim.hold_after("RunInstances");
    let applying = spawn(&stack, from, "apply -y site.map")?;
    hold.reached().await;
    kill(stack.local_pid().unwrap(), Signal::SIGKILL)?;
    applying.finish().await?.fails_with(&["has stopped"]);
    hold.discard();

    let resumed = run(&stack, to, "apply -y site.map").await?.ok();
    assert!(resumed.stderr.contains("Resuming"), "{}", resumed.stderr);
    assert_eq!((sim.instances().len(), sim.live_instances().len()), (4, 4));
    run(&stack, to, "destroy -y web1 db app lb").await?.ok();
    assert!(sim.live_instances().is_empty());
    Ok(())
}

#[tokio::test]
#[ignore = "needs the released binary: make test-release"]
async fn today_finishes_a_job_from_its_state_folder() -> Result<()> {
    hand_over(&binary()?, &stack::binary()).await
}

/// It erases whatever fields it does not know, so this fails if today's records depend on one.
#[tokio::test]
#[ignore = "needs the released binary: make test-release"]
async fn it_finishes_a_job_from_todays_state_folder() -> Result<()> {
    hand_over(&stack::binary(), &binary()?).await
}

#[tokio::test]
#[ignore = "needs the released binary: make test-release"]
async fn a_record_that_it_made_and_a_later_version_changed_is_left_alone() -> Result<()> {
    let sim = Sim::start()?;
    let mut stack = Stack::plain(&sim)?;
    stack.start_bus().await?;
    let released = spawn(&stack, &binary()?, "up")?.ready().await?;
    run(&stack, &binary()?, "create web later extended usual").await?.ok();
    let records = stack.bus().await?.store::<Value>(Bucket::Machines);
    let at_rest = async || {
        records.scan(">").await.ok().filter(|all| all.values().all(|record| record["outbox"].is_nil()))
    };
    let mut changed = eventually("the records to rest", at_rest).await?;
    drop(released);
    changed.remove("usual");
    for (name, record) in &mut changed {
        let Value::Map(fields) = record else { panic!("{record}") };
        match name.as_str() {
            "later" => fields[0] = ("format".into(), 1000.into()),
            _ => fields.push(("protected".into(), true.into())),
        }
        records.put(name, record).await?;
    }

    let _services = stack.up().await?;
    for (name, record) in changed {
        stack.run(&format!("destroy -y {name}")).await?.fails_with(&["later Natron"]);
        assert_eq!((records.get(&name).await?.value, sim.named(&name).len()), (Some(record), 1));
    }
    stack.run("destroy -y usual").await?.ok();
    Ok(())
}

#[tokio::test]
#[ignore = "needs the released binary: make test-release"]
async fn its_services_do_not_destroy_a_machine_that_today_has_protected() -> Result<()> {
    let sim = Sim::start()?;
    let mut stack = Stack::plain(&sim)?;
    stack.start_bus().await?;
    let today = stack.up().await?;
    stack.run("create web db protect=True").await?.ok();
    drop(today);
    let release = spawn(&stack, &binary()?, "up")?.ready().await?;
    let mut destroying = spawn(&stack, &binary()?, "destroy -y db")?;
    let is_decided = async || (!destroying.is_running() || release.stderr().contains("format")).then_some(());
    eventually("the release to read the record", is_decided).await?;
    assert!(sim.calls_to("TerminateInstances").is_empty());
    Ok(())
}
