//! Spot warnings, maintenance and changes of state.

use std::time::Duration;

use anyhow::Result;
use natron_lab::{
    sim::{QUEUE, Sim},
    stack::{Stack, eventually},
};
use serde_json::{Value, json};

use crate::bus_api::Served;

const SPOT: &str =
    "size: [t3.small, t3.large]\navailability_zone: [us-east-1a, us-east-1b]\nspot_config: {spot_price: 0.1}";

/// All `interrupting` events, once there are so many.
pub async fn interruptions(stack: &Stack, count: usize) -> Result<Vec<Value>> {
    eventually("interrupting", async || {
        let lines = stack.run("events --no-follow --job _system --out json").await.ok()?.stdout;
        let events = lines.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        Some(Vec::from_iter(events.filter(|event| event["kind"] == "interrupting")))
            .filter(|all| all.len() >= count)
    })
    .await
}

async fn fleet_of_spot_instances(cloud: &str) -> Result<Served> {
    let served = Served::with_cloud_file(cloud).await?;
    served.stack.add_profile("web", "aws", SPOT)?;
    served.stack.write("web.fleet", "web: {profile: web, count: 2, names: 'web-{id}'}")?;
    served.stack.run("fleet apply -y web.fleet").await?.ok();
    Ok(served)
}

async fn await_live(sim: &Sim, count: usize) -> Result<()> {
    eventually("the instances", async || (sim.live_instances().len() == count).then_some(())).await
}

#[tokio::test]
async fn a_warning_is_replaced_elsewhere_and_no_message_ends_a_machine_or_blocks_the_queue() -> Result<()> {
    let served =
        fleet_of_spot_instances(&format!("natron: {{notices: [{{provider: aws, queue: '{QUEUE}'}}]}}"))
            .await?;
    let Served { sim, stack, bus, .. } = &served;
    let rule = "tell: {on: natron/interrupting, when: data.reason == 'spot-interruption', do: [publish: {subject: natron.rules.x}]}";
    crate::reactor::write_rules(stack, rule)?;
    let ([lost, other], stranger) =
        (<[_; 2]>::try_from(sim.live_instances()).unwrap(), sim.add_instance("us-east-1", "x")?);
    let mut late = Sim::spot_warning(&other.id);
    late["time"] = json!("2020-01-01T00:00:00Z");
    let mut untrue = Sim::notice("EC2 Instance State-change Notification", &other.id);
    untrue["detail"]["state"] = json!("terminated");
    for message in [
        late,
        untrue,
        Sim::spot_warning(&stranger),
        Sim::spot_warning("*"),
        json!([1]),
        json!({"detail-type": 1}),
    ] {
        sim.send_message(message);
    }
    sim.send_message("<not json");
    eventually("an empty queue", async || (sim.queue_length() == 0).then_some(())).await?;
    eventually("the rule", async || served.services.stderr().contains("rules in force: 1").then_some(()))
        .await?;
    assert_eq!((interruptions(stack, 0).await?.len(), sim.instances().len()), (0, 3));

    let warning = Sim::spot_warning(&lost.id);
    sim.send_message(json!({"Type": "Notification", "Message": warning.to_string()}));
    sim.send_message(&warning);
    await_live(sim, 4).await?;
    let new = sim.instances().into_iter().max_by_key(|instance| instance.launched).unwrap();
    assert!(new.size == "t3.large" && new.zone != lost.zone, "{new:?}");
    eventually("an empty queue", async || (sim.queue_length() == 0).then_some(())).await?;
    let [event] = <[_; 1]>::try_from(interruptions(stack, 1).await?).unwrap();
    let deadline = warning["time"].as_str().unwrap().parse::<jiff::Timestamp>()? + Duration::from_secs(120);
    assert_eq!((&event["machine"], &event["reason"]), (&json!(lost.name()), &json!("spot-interruption")));
    assert_eq!(event["deadline"].as_str().unwrap().parse::<jiff::Timestamp>()?, deadline);
    assert_eq!(crate::reactor::settled(bus, "tell", 1).await?[0].error, None);
    assert!(sim.calls_to("TerminateInstances").is_empty());

    sim.interrupt(&lost.id);
    let mut ended = Sim::notice("EC2 Instance State-change Notification", &lost.id);
    ended["detail"]["state"] = json!("shutting-down");
    sim.send_message(ended);
    assert_eq!(interruptions(stack, 2).await?[1]["reason"], "state-change");
    stack.run("fleet destroy -y web").await?.ok();
    assert_eq!((sim.instances().len(), sim.live_instances().len()), (4, 1));
    Ok(())
}

#[tokio::test]
async fn with_no_queue_the_sweep_finds_warnings_and_maintenance() -> Result<()> {
    let served = fleet_of_spot_instances("natron: {sweep_seconds: 2}").await?;
    let Served { sim, stack, .. } = &served;
    let [marked, retired] = <[_; 2]>::try_from(sim.live_instances()).unwrap();
    sim.mark_for_termination(&marked.id);
    assert_eq!(interruptions(stack, 1).await?[0]["reason"], "spot-interruption");
    await_live(sim, 3).await?;

    sim.schedule_retirement(&retired.id, Duration::from_secs(14 * 24 * 3600));
    eventually("its end", async || (!sim.instance(&retired.id)?.is_live()).then_some(())).await?;
    assert!(sim.live_instances().len() == 3 && sim.instance(&marked.id).unwrap().is_live());
    assert_eq!(interruptions(stack, 2).await?.len(), 2);
    Ok(())
}
