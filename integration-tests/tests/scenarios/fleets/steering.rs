//! Ranges, spot shares, ages, revisions and saved plans, from the command line.

use std::time::Duration;

use anyhow::Result;
use natron_lab::stack::eventually;
use natron_schemas::{
    Time,
    access::Actor,
    fleet::{FleetChange, FleetRequest},
    request::Submission,
};
use serde_json::{Value, json};

use super::{QUICK, await_status, declare, show, sizes};
use crate::bus_api::Served;

#[tokio::test]
async fn a_saved_plan_names_each_member_and_runs_only_as_it_was_shown() -> Result<()> {
    let Served { sim, stack, services: _services, .. } = &Served::start().await?;
    stack.write("web.fleet", "web: {profile: web, count: {min: 2, max: 4}, names: 'web{n}'}")?;
    stack.run("fleet plan web.fleet --save first.plan").await?.ok();
    stack.run("fleet apply --plan first.plan").await?.ok();
    stack.run("fleet scale web 5 -y").await?.fails_with(&["2 to 4"]);
    stack.run("fleet scale web 3 -y").await?.ok();
    stack.run("fleet plan web.fleet --detailed-exitcode").await?.ok();

    stack.add_profile("web", "aws", "size: m5.large\ntag: {Tier: front}")?;
    let plan = stack.run("fleet plan web.fleet --save second.plan --out json").await?.ok().json();
    assert_eq!(
        plan["fleets"]["web"]["members"][2],
        json!({"name": "web3", "action": "restart", "changes": ["size", "tag"]})
    );
    stack.add_profile("web", "aws", "size: m5.large\ntag: {Tier: back}")?;
    stack.run("fleet apply --plan second.plan").await?.fails_with(&["plan it again"]);
    assert_eq!(sizes(sim), ["t3.small"; 3]);
    stack.add_profile("web", "aws", "size: m5.large\ntag: {Tier: front}")?;
    stack.run("fleet apply --plan second.plan").await?.ok();
    stack.add_profile("web", "aws", "size: m5.large\nuserdata: three")?;
    stack.run("fleet apply -y web.fleet").await?.ok();

    stack.run("fleet rollback web --to 7 -y").await?.fails_with(&["no revision 7"]);
    stack.run("fleet rollback web --to 1 -y").await?.ok();
    assert_eq!(sizes(sim), ["t3.small"; 3]);
    let revisions = stack.run("fleet revisions web --out json").await?.ok().json()["revisions"].take();
    let outcomes = Value::from_iter(revisions.as_array().unwrap().iter().map(|it| it["outcome"].clone()));
    assert_eq!(outcomes, json!(["rolled_out", "rolled_out", "rolled_back"]));
    assert_eq!(
        revisions[1]["changes"]["size"],
        json!({"is": "t3.small", "wanted": "m5.large", "action": "restart"})
    );
    assert!(revisions[1]["actor"].is_string() && revisions[1]["time"].is_string(), "{revisions}");
    Ok(())
}

#[tokio::test]
async fn a_paused_fleet_can_be_scaled_and_a_timeout_ends_only_the_wait() -> Result<()> {
    let Served { sim, stack, services: _services, .. } = &Served::start().await?;
    declare(stack, "web-{id}", "")?;
    stack.run("fleet apply -y web.fleet").await?.ok();
    stack.run("fleet pause web").await?.ok();
    stack.run("fleet scale web 6 -y").await?.ok();
    assert_eq!((sim.live_instances().len(), &show(stack).await?["status"]), (6, &json!("paused")));
    let rule = natron_client::Client::on(stack.bus().await?.acting_as(Actor::rule("shrink")));
    let shrink = FleetRequest::new("shrink".parse()?, "web".into(), FleetChange::Scale(5));
    let refusal = rule.run(&Submission::Fleet(shrink), |_| ()).await?.failure().unwrap();
    assert!(refusal.message.contains("no rule may shrink"), "{refusal}");

    stack.run("fleet resume web").await?.ok();
    let hold = sim.hold_before("RunInstances");
    let ran = stack.run("fleet roll web --replace -y --timeout 2s --out json").await?;
    assert_eq!(ran.fails_with(&["goes on"]).json()["error"]["code"], "timeout");
    hold.release();
    sim.heal();
    await_status(stack, "steady").await?;
    assert_eq!((sim.instances().len(), sim.live_instances().len()), (12, 6));
    Ok(())
}

#[tokio::test]
async fn a_fleet_does_without_spot_while_there_is_none_and_then_returns_to_it() -> Result<()> {
    let Served { sim, stack, services: _services, .. } = &Served::with_cloud_file(QUICK).await?;
    let spot = || sim.live_instances().iter().filter(|it| it.spot_request.is_some()).count();
    sim.behave(|cloud| cloud.lacks_spot = true);
    declare(stack, "web-{id}", "spot: {base: 1, share: 75%}")?;
    stack.run("fleet apply -y web.fleet").await?.ok();
    assert_eq!((sim.live_instances().len(), spot()), (4, 0));
    assert!(show(stack).await?["reason"].as_str().unwrap().contains("lack of spot"));

    sim.behave(|cloud| cloud.lacks_spot = false);
    eventually("spot instances", async || (spot() == 2 && sim.live_instances().len() == 4).then_some(()))
        .await?;
    await_status(stack, "steady").await?;
    stack.run("fleet plan web.fleet --detailed-exitcode").await?.ok();
    assert_eq!(sim.instances().len(), 6);
    Ok(())
}

#[tokio::test]
async fn old_members_are_replaced_once_the_window_is_open() -> Result<()> {
    let Served { sim, stack, bus, services: _services, .. } = &Served::with_cloud_file(QUICK).await?;
    let closed = (jiff::Timestamp::now() + Duration::from_secs(12 * 3600)).strftime("0 %H * * *").to_string();
    declare(stack, "web{n}", &format!("max_age: 30d\n  window: {{cron: '{closed}', for: 1h}}"))?;
    stack.run("fleet apply -y web.fleet").await?.ok();
    for instance in sim.instances() {
        sim.backdate(&instance.id, Duration::from_secs(40 * 24 * 3600));
    }
    let (name, yesterday) = ("web1".into(), Time(Time::now().0 - 86_400_000));
    let has_aged = async || bus.machine(&name).await.ok()?.filter(|record| record.created() < yesterday);
    eventually("the record to show the age", has_aged).await?;
    // Each of these jobs ends only after the fleet has had another look at its members.
    stack.run("fleet resume web").await?.ok();
    stack.run("fleet resume web").await?.ok();
    assert_eq!(sim.instances().len(), 4);

    declare(
        stack,
        "web{n}",
        "max_age: 30d\n  window: {cron: '* * * * *', for: 1h, timezone: Europe/Berlin}",
    )?;
    stack.run("fleet apply -y web.fleet").await?.ok();
    eventually("new members", async || {
        (sim.instances().len() == 8 && sim.live_instances().len() == 4).then_some(())
    })
    .await
}
