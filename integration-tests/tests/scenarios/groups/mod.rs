//! Machines that AWS starts or takes away.

mod minions;
mod notices;
pub mod on_moto;

use std::time::Duration;

use anyhow::Result;
use natron_lab::{
    sim::{Calls, Garble, QUEUE, Sim, State},
    stack::{Stack, eventually},
};
use serde_json::Value;

use crate::bus_api::Served;

pub const GROUP: &str = "shop-web";

/// The `natron:` block for a group of the profile `web`. `more` is further settings of the group.
pub fn settings(sweep_seconds: u32, more: &str, queue: Option<&str>) -> String {
    let notices =
        queue.map(|url| format!("  notices: [{{provider: aws, queue: '{url}'}}]\n")).unwrap_or_default();
    format!(
        "natron:\n  sweep_seconds: {sweep_seconds}\n{notices}  groups:\n    \
         {GROUP}: {{provider: aws, profile: web, names: 'web-{{instance_id}}', {more}}}\n"
    )
}

async fn recorded(stack: &Stack) -> Option<Vec<Value>> {
    stack.run("ls --records --out json").await.ok()?.json()["machines"].as_array().cloned()
}

/// Waits until just these instances are ready machines of the group.
pub async fn await_members(stack: &Stack, ids: &[String]) -> Result<()> {
    let mut wanted: Vec<_> = ids.iter().map(|id| format!("web-{id} ready group:{GROUP}")).collect();
    wanted.sort();
    let row =
        |it: &Value| ["name", "status", "owner"].map(|key| it[key].as_str().unwrap_or_default()).join(" ");
    let are_there = async || (Vec::from_iter(recorded(stack).await?.iter().map(row)) == wanted).then_some(());
    eventually(&format!("{wanted:?}"), are_there).await
}

pub async fn await_state(sim: &Sim, id: &str, state: Option<&str>) -> Result<()> {
    eventually(&format!("{id} to be {state:?}"), async || {
        (sim.lifecycle_state(GROUP, id).as_deref() == state).then_some(())
    })
    .await
}

#[tokio::test]
async fn members_are_taken_in_and_let_go_by_the_sweep_alone() -> Result<()> {
    let cloud = settings(3, "", None) + "enable_hard_maps: True\n";
    let Served { sim, stack, services: _services, .. } = &Served::with_cloud_file(&cloud).await?;
    stack.add_profile(
        "web",
        "aws",
        "tag: {Tier: front}\nvolumes: [{device: /dev/sdf, size: 5}]\nexpires: 1s",
    )?;
    sim.add_scaling_group(GROUP, "", None);
    let pretender = sim.add_tagged_instance("us-east-1", &[("aws:autoscaling:groupName", GROUP)])?;
    let ids = sim.scale_out(GROUP, 4)?;
    await_members(stack, &ids).await?;
    let first = sim.instance(&ids[0]).unwrap();
    assert_eq!((first.name().unwrap(), first.tags["Tier"].as_str()), (&*format!("web-{}", ids[0]), "front"));
    assert_eq!(sim.instance(&pretender).unwrap().tags.len(), 1);

    stack.run(&format!("destroy -y web-{}", ids[0])).await?.fails_with(&["belongs to group:shop-web"]);
    stack.run(&format!("replace -y web-{}", ids[0])).await?.fails_with(&[]);
    stack.add_profile("plain", "aws", "")?;
    stack.write("other.map", "plain: [other]")?;
    assert_eq!(
        stack.run("plan -H other.map --out json").await?.ok().json()["destroy"]
            .to_string()
            .matches("web-")
            .count(),
        0
    );

    sim.garble(Calls::to("DescribeAutoScalingGroups").times(2), Garble::Truncated);
    sim.set_lifecycle_state(GROUP, &ids[0], Some("Standby"));
    stack.run(&format!("stop -y web-{}", ids[1])).await?.ok();
    sim.scale_in(GROUP, &ids[2]);
    sim.set_lifecycle_state(GROUP, &ids[3], None);
    await_members(stack, &ids[..2]).await?;
    assert!(sim.instance(&ids[3]).unwrap().is_live());
    sim.set_lifecycle_state(GROUP, &ids[3], Some("InService"));
    await_members(stack, &[&ids[..2], &ids[3..]].concat()).await?;
    for action in ["RunInstances", "TerminateInstances", "CreateVolume"] {
        assert!(sim.calls_to(action).is_empty(), "{action}");
    }
    Ok(())
}

#[tokio::test]
async fn a_hook_is_kept_waiting_through_a_slow_start_and_a_killed_replica() -> Result<()> {
    let mut served = Served::with_cloud_file(&settings(3, "", Some(QUEUE))).await?;
    let Served { sim, stack, services, .. } = &mut served;
    sim.add_scaling_group(GROUP, "", Some(Duration::from_secs(30)));
    sim.behave(|cloud| cloud.boot_time = Duration::from_secs(50));
    let ids = sim.scale_out(GROUP, 2)?;
    eventually("heartbeats", async || {
        (sim.calls_to("RecordLifecycleActionHeartbeat").len() >= 2).then_some(())
    })
    .await?;
    services.kill();
    *services = stack.up().await?;
    for id in &ids {
        await_state(sim, id, Some("InService")).await?;
        assert_eq!(sim.instance(id).unwrap().state, State::Running);
    }
    sim.scale_in(GROUP, &ids[1]);
    await_members(stack, &ids[..1]).await?;
    assert_eq!(sim.calls_to("CompleteLifecycleAction").iter().filter(|call| call.error.is_none()).count(), 3);
    Ok(())
}

#[tokio::test]
async fn a_member_keeps_its_record_on_its_way_through_the_warm_pool() -> Result<()> {
    let served = Served::with_cloud_file(&settings(120, "", Some(QUEUE))).await?;
    let Served { sim, stack, .. } = &served;
    sim.add_scaling_group(GROUP, "", Some(Duration::from_secs(300)));
    let ids = sim.fill_warm_pool(GROUP, 1)?;
    await_state(sim, &ids[0], Some("Warmed:Stopped")).await?;
    sim.take_from_warm_pool(GROUP, &ids[0]);
    await_state(sim, &ids[0], Some("InService")).await?;
    sim.return_to_warm_pool(GROUP, &ids[0]);
    await_state(sim, &ids[0], Some("Warmed:Stopped")).await?;
    await_members(stack, &ids).await?;
    assert_eq!(
        stack.run("jobs --out json").await?.ok().stdout.matches("\"kind\"").count(),
        2,
        "one for each launch hook"
    );
    Ok(())
}

#[tokio::test]
async fn check_and_doctor_name_what_is_wrong() -> Result<()> {
    let served = Served::with_cloud_file(&settings(120, "drain: {state: out}", Some(QUEUE))).await?;
    let Served { sim, stack, .. } = &served;
    stack.add_profile("web", "aws", "deploy: True\nenroll: user-data\nminion: {master: salt}")?;
    let doctor = async || anyhow::Ok(stack.run("doctor --out json").await?.stdout);
    assert!(doctor().await?.contains("there is no Auto Scaling group shop-web"));
    sim.add_scaling_group(GROUP, "", None);
    let told = doctor().await?;
    for warning in [
        "lacks what `natron user-data",
        "no launch hook",
        "no termination hook",
        "neither EventBridge nor SNS",
    ] {
        assert!(told.contains(warning), "{told}");
    }
    let script = stack.run("user-data shop-web").await?.ok().stdout;
    sim.add_scaling_group(GROUP, &script, Some(Duration::from_secs(300)));
    assert!(!doctor().await?.contains("it has no") && !doctor().await?.contains("lacks what"));
    sim.deny("CompleteLifecycleAction");
    sim.deny("ReceiveMessage");
    let told = doctor().await?;
    assert!(
        told.contains("Allow autoscaling:CompleteLifecycleAction")
            && told.contains("Allow sqs:ReceiveMessage"),
        "{told}"
    );
    stack.run("user-data shop").await?.fails_with(&["has no shop", "shop-web"]);

    stack.write("cloud", "natron:\n  groups:\n    web: {profile: web, names: web}\n  notices: [{provider: aws, queue: natron}]")?;
    let told = stack.run("check").await?.fails_with(&[]).stdout;
    for problem in ["cloud:3", "needs {instance_id} once", "the queue's URL"] {
        assert!(told.contains(problem), "{told}");
    }
    Ok(())
}
