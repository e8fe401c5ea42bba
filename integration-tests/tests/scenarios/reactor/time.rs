//! Rules with `cron`, `after` and `unless`.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use futures::future::try_join_all;
use natron_bus::{Bucket, Bus};
use natron_lab::{
    guests::Image,
    master::{Master, Salt},
    sim::Sim,
    stack::{Stack, eventually},
    testbed::Testbed,
};
use natron_schemas::{
    Time,
    reactor::{Firings, Pending, PendingKey},
};
use serde_json::json;

use super::{endings, fire, settled, write_rules};

async fn pending(bus: &Bus, what: &str, holds: impl Fn(&[PendingKey]) -> bool) -> Result<Vec<PendingKey>> {
    eventually(what, async || {
        Some(bus.call(&Pending::default()).await.ok()?.pending).filter(|keys| holds(keys))
    })
    .await
}

#[tokio::test]
async fn counts_outlast_kills_and_each_third_event_causes_one_job() -> Result<()> {
    let rules = "third:
  on: full
  after: {count: 3, within: 1h, key: '{{ data.data.disk }}'}
  do: {provision: {profile: web, names: 'w{{ data.data.disk }}-{{ data.data.round }}'}}";
    let sim = Sim::start()?;
    let mut stack = Stack::plain(&sim)?;
    write_rules(&stack, rules)?;
    stack.start_bus().await?;
    let (_others, bus) = (stack.serve_all_but(&["reactor"]).await?, stack.bus().await?);
    let replicas = || try_join_all([(); 2].map(|()| stack.serve(&["reactor"])));
    let round = |round: u8| {
        try_join_all(
            (0..5)
                .map(move |disk| json!({"disk": disk, "round": round}))
                .map(|data| fire(&bus, "full", data)),
        )
    };

    let mut running = replicas().await?;
    round(1).await?;
    pending(&bus, "the first counts", |keys| keys.len() == 5).await?;
    for number in 2..=7 {
        round(number).await?;
        if number % 2 == 1 {
            drop(running);
            running = replicas().await?;
        }
    }
    fire(&bus, "full", json!({})).await?;
    let mut ended = endings(&settled(&bus, "third", 11).await?);
    ended.sort();
    assert_eq!(ended, [&["bad_event"][..], &["done"; 10]].concat());
    let mut made = Vec::from_iter(sim.instances().iter().map(|it| it.tags["Name"][3..].to_owned()));
    made.sort();
    assert_eq!(made, [["3"; 5], ["6"; 5]].concat());
    pending(&bus, "the last counts", |keys| {
        keys.len() == 5 && keys.iter().all(|key| key.why.starts_with("1 of 3"))
    })
    .await?;
    assert!(stack.run("reactor pending").await?.ok().stdout.contains("1 of 3 events within 1h"));
    Ok(())
}

#[tokio::test]
async fn a_silence_counts_only_while_the_master_is_heard() -> Result<()> {
    let mut testbed = Testbed::new(Master::start(Salt::V3008).await?, Image::with_minion(Salt::V3008))?;
    let rule = "gone: {on: going, unless: {on: back, key: '{{ data.data }}', within: 8s}, do: {publish: {subject: x}}}";
    write_rules(&testbed.stack, rule)?;
    testbed.stack.start_bus().await?;
    let Testbed { stack, master, .. } = &mut testbed;
    let (_others, bus) = (stack.serve_all_but(&["salt-bridge"]).await?, stack.bus().await?);
    let all_wait =
        |keys: &[PendingKey]| !keys.is_empty() && keys.iter().all(|key| key.why.contains("can be heard"));

    try_join_all(["returns", "stays"].map(|key| fire(&bus, "going", json!(key)))).await?;
    pending(&bus, "timers that are up with no bridge", |keys| keys.len() == 2 && all_wait(keys)).await?;
    let bridge_began = Time::now();
    let _bridge = stack.serve(&["salt-bridge"]).await?;
    fire(&bus, "back", json!("returns")).await?;
    let firings = settled(&bus, "gone", 1).await?;
    assert!(firings[0].time.since(bridge_began) >= Duration::from_secs(8), "the time did not start anew");

    master.stop();
    fire(&bus, "going", json!("unheard")).await?;
    pending(&bus, "a timer that is up with no master", all_wait).await?;
    assert_eq!(bus.call(&Firings::default()).await?.total, 1);
    master.run().await?;
    assert_eq!(endings(&settled(&bus, "gone", 2).await?), ["done"; 2]);
    Ok(())
}

#[tokio::test]
async fn of_the_times_that_were_missed_the_last_fires_once_if_it_is_young_enough() -> Result<()> {
    let sim = Sim::start()?;
    let mut stack = Stack::plain(&sim)?;
    let minute = (Time::now().0 / 60_000 + 30) % 60;
    let rule = |name, age| {
        format!(
            "{name}: {{on: {{cron: '{minute} * * * *'}}, max_age: {age}, do: {{publish: {{subject: x}}}}}}\n"
        )
    };
    let every_minute = "minutely: {on: {cron: '* * * * *'}, do: {publish: {subject: x}}}";
    write_rules(
        &stack,
        &(rule("patient", "1h") + &rule("strict", "10m") + &rule("new", "1h") + every_minute),
    )?;
    stack.start_bus().await?;
    drop(stack.serve(&["reactor"]).await?);
    let bus = stack.bus().await?;
    let store = bus.store::<BTreeMap<String, Time>>(Bucket::Reactor);
    let mut since = store.get("rules").await?.value.unwrap();
    for (_, time) in
        since.iter_mut().filter(|(rule, _)| rule.starts_with("patient") || rule.starts_with("strict"))
    {
        time.0 -= 5 * 3_600_000;
    }
    store.put("rules", &since).await?;

    let _replicas = try_join_all([(); 2].map(|()| stack.serve(&["reactor"]))).await?;
    assert_eq!(settled(&bus, "minutely", 1).await?[0].time.0 % 60_000, 0);
    assert_eq!(endings(&settled(&bus, "patient", 1).await?), ["done"]);
    assert_eq!(endings(&settled(&bus, "strict", 1).await?), ["max_age"]);
    assert!(settled(&bus, "new", 0).await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_cron_rule_can_be_tried_by_its_tag() -> Result<()> {
    let stack = Stack::plain(&Sim::start()?)?;
    write_rules(&stack, "morning: {on: {cron: '0 7 * * *', timezone: UTC}, do: {publish: {subject: up}}}")?;
    let results = stack.run("reactor test cron/morning --out json").await?.ok().json()["results"].take();
    assert_eq!(results[0]["verdict"], "fires", "{results}");
    assert!(results[0]["time"].as_str().unwrap().contains("T07:00:00"), "{results}");
    Ok(())
}

#[tokio::test]
async fn a_timer_destroys_the_machine_of_its_event_and_no_namesake() -> Result<()> {
    let sim = Sim::start()?;
    let mut stack = Stack::plain(&sim)?;
    let wait = "unless: {on: natron/vanished, key: '{{ data.machine }}', within: 2s}";
    let names = "names: '{{ data.machine }}'";
    write_rules(
        &stack,
        &format!(
            "end: {{on: natron/ready, {wait}, do: {{destroy: {{{names}}}}}}}
halt: {{on: natron/ready, when: data.machine == 'second', {wait}, do: {{action: {{action: stop, {names}}}}}}}"
        ),
    )?;
    stack.start_bus().await?;
    let (_others, bus) = (stack.serve_all_but(&["reactor"]).await?, stack.bus().await?);
    let reactor = stack.serve(&["reactor"]).await?;
    eventually("the rule", async || bus.call(&natron_schemas::reactor::Rules {}).await.ok()?.pop()).await?;
    stack.run("create web first").await?.ok();
    assert_eq!(endings(&settled(&bus, "end", 1).await?), ["done"]);

    // The timer cannot end before the namesake is there.
    drop(reactor);
    for line in ["create web second", "destroy -y second", "create web second"] {
        stack.run(line).await?.ok();
    }
    let _reactor = stack.serve(&["reactor"]).await?;
    for (rule, count) in [("end", 2), ("halt", 1)] {
        let firings = settled(&bus, rule, count).await?;
        assert!(format!("{firings:?}").contains("second was made after the event"), "{firings:?}");
    }
    let dropped = settled(&bus, "halt", 1).await?.remove(0).id;
    stack.run(&format!("reactor replay {dropped}")).await?.fails_with(&[]);
    assert_eq!(endings(&settled(&bus, "halt", 1).await?), ["superseded"]);
    assert_eq!(sim.live_instances().len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_rule_leaves_a_later_instance_alone_that_natron_has_no_record_of() -> Result<()> {
    let sim = Sim::start()?;
    let mut stack = Stack::plain(&sim)?;
    write_rules(&stack, "end: {on: gone, do: {destroy: {names: theirs}}}")?;
    stack.start_bus().await?;
    let (_others, bus) = (stack.serve_all_but(&["reactor"]).await?, stack.bus().await?);
    let reactor = stack.serve(&["reactor"]).await?;
    eventually("the rule", async || bus.call(&natron_schemas::reactor::Rules {}).await.ok()?.pop()).await?;
    fire(&bus, "gone", json!({})).await?;
    assert_eq!(endings(&settled(&bus, "end", 1).await?), ["done"]);

    drop(reactor);
    fire(&bus, "gone", json!({"again": true})).await?;
    // EC2 gives the time of a launch in whole seconds.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    stack.run("create web theirs").await?.ok();
    stack.run("inventory forget -y theirs").await?.ok();
    let _reactor = stack.serve(&["reactor"]).await?;
    assert!(endings(&settled(&bus, "end", 2).await?).contains(&"superseded".into()));
    assert_eq!(sim.live_instances().len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_rule_destroys_nothing_while_a_namesake_cannot_be_ruled_out() -> Result<()> {
    let sim = Sim::start()?;
    let mut stack = Stack::plain(&sim)?;
    write_rules(&stack, "end: {on: gone, do: {destroy: {names: web1}}}")?;
    stack.start_bus().await?;
    let (_services, bus) = (stack.up().await?, stack.bus().await?);
    eventually("the rule", async || bus.call(&natron_schemas::reactor::Rules {}).await.ok()?.pop()).await?;
    stack.run("create web web1").await?.ok();

    sim.deny("DescribeInstances");
    fire(&bus, "gone", json!({})).await?;
    let question = natron_schemas::reactor::Firings::default();
    let error =
        eventually("a failed try", async || bus.call(&question).await.ok()?.firings.pop()?.error).await?;
    assert!(error.message.contains("could not rule out a namesake"), "{error}");
    assert_eq!(sim.live_instances().len(), 1);

    sim.heal();
    assert_eq!(endings(&settled(&bus, "end", 1).await?), ["done"]);
    assert!(sim.live_instances().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_timer_holds_the_largest_body_that_a_hook_takes() -> Result<()> {
    let mut stack = Stack::plain(&Sim::start()?)?;
    write_rules(&stack, "late: {on: big, unless: {on: never, within: 1h}, do: {publish: {subject: late}}}")?;
    stack.start_bus().await?;
    let (_services, bus) = (stack.up().await?, stack.bus().await?);
    eventually("the rule", async || bus.call(&natron_schemas::reactor::Rules {}).await.ok()?.pop()).await?;
    fire(&bus, "big", json!({"text": "x".repeat(natron_schemas::hook::MAX_BYTES)})).await?;
    pending(&bus, "the timer", |keys| keys.len() == 1).await?;
    Ok(())
}
