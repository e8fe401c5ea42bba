//! The files in `deploy/examples/reactor`, as they are.

use std::{fs, path::Path};

use anyhow::Result;
use natron_lab::{
    guests::{Guests, Image},
    master::{Master, Salt},
    sim::{Calls, Sim},
    stack::Stack,
};

use super::{Receiver, endings, settled, write_rules};

pub fn install(stack: &Stack, example: &str) -> Result<()> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/examples/reactor");
    stack.write(&format!("natron.reactor.d/{example}"), &fs::read_to_string(folder.join(example))?)
}

#[tokio::test]
async fn a_vanished_machine_is_replaced_and_a_failure_is_posted() -> Result<()> {
    let (sim, receiver) = (Sim::start()?, Receiver::start().await?);
    let mut stack = Stack::plain(&sim)?;
    stack.write("cloud", "osenv: {driver: env}\nnatron: {sweep_seconds: 1}")?;
    stack.set_env("ALERT_URL", format!("{}/alerts", receiver.url));
    stack.add_profile("worker", "aws", "")?;
    install(&stack, "replace-vanished.conf")?;
    install(&stack, "webhook-on-failure.conf")?;
    stack.start_bus().await?;
    let (_services, bus) = (stack.up().await?, stack.bus().await?);
    stack.write("workers.map", "worker: {worker-1: {size: c5.large}}")?;
    stack.run("apply -y workers.map").await?.ok();

    // The first replacement fails, so the rule's `retries` and the webhook both have their turn.
    sim.refuse(Calls::to("RunInstances").once(), "InstanceLimitExceeded");
    let first = sim.named("worker-1").remove(0).id;
    assert!(sim.interrupt(&first));
    let replaced = settled(&bus, "replace-vanished", 1).await?;
    assert_eq!((endings(&replaced), replaced[0].actions[0].tries), (vec!["done".to_owned()], 2));
    assert!(
        matches!(&sim.live_instances()[..], [only] if only.id != first && only.size == "c5.large" && only.tags["Name"] == "worker-1")
    );

    assert_eq!(endings(&settled(&bus, "webhook-on-failure", 1).await?), ["done"]);
    let text = receiver.calls_to("/alerts")[0].body["text"].to_string();
    assert!(text.contains("worker-1 failed in job reactor-"), "{text}");
    Ok(())
}

#[tokio::test]
async fn a_halted_fleet_is_told_in_a_chat_and_a_typo_is_not() -> Result<()> {
    let (sim, receiver) = (Sim::start()?, Receiver::start().await?);
    let mut stack = Stack::plain(&sim)?;
    stack.write("cloud", "osenv: {driver: env}\nnatron: {sweep_seconds: 2}")?;
    stack.set_env("ALERT_URL", format!("{}/alerts", receiver.url));
    install(&stack, "chat-alert.conf")?;
    install(&stack, "webhook-on-failure.conf")?;
    write_rules(
        &stack,
        "news: {on: [natron/fleet-*, natron/member-*, natron/refused], do: {publish: {subject: x}}}",
    )?;
    stack.start_bus().await?;
    let (_services, bus) = (stack.up().await?, stack.bus().await?);
    stack.run("destroy -y wbe1").await?.fails_with(&[]);
    stack.write("web.fleet", "web: {profile: web, count: 1, names: 'web{n}'}")?;
    stack.run("fleet apply -y web.fleet").await?.ok();
    sim.deny("DescribeInstances");
    settled(&bus, "chat-alert", 1).await?;
    sim.heal();
    crate::fleets::await_status(&stack, "steady").await?;
    stack.run("fleet destroy web -y").await?.ok();

    let mut tags = Vec::from_iter(
        settled(&bus, "news", 7).await?.into_iter().map(|firing| firing.tag.replace("natron/", "")),
    );
    tags.sort();
    assert_eq!(
        tags.join(" "),
        "fleet-destroyed fleet-halted fleet-resumed fleet-steady fleet-steady member-healthy refused"
    );
    let [alert] = &receiver.calls_to("/alerts")[..] else { panic!("the typo has raised an alert") };
    assert!(alert.body["text"].as_str().unwrap().starts_with("web: fleet-halted: nothing is repaired"));
    Ok(())
}

#[tokio::test]
async fn a_timed_list_tries_office_hours_and_a_minion_that_does_not_return() -> Result<()> {
    let sim = Sim::start()?;
    let stack = Stack::plain(&sim)?;
    install(&stack, "office-hours.conf")?;
    install(&stack, "never-came-back.conf")?;
    // Summer time begins that weekend. Windows has saved the file.
    let list = "\u{feff}- at: 2027-03-26T12:00:00Z\r\n\
                - {at: 1m, tag: salt/myapp/rebooting, sender: a}\r\n\
                - {tag: salt/myapp/rebooting, sender: b}\r\n\
                - {at: 3m, tag: salt/minion/a/start, sender: a}\r\n\
                - at: 2027-03-29T12:00:00+02:00\r\n";
    stack.write("events.yaml", list)?;
    let results =
        stack.run("reactor test --events events.yaml --out json").await?.ok().json()["results"].take();
    let line = |it: &serde_json::Value| {
        format!("{} {} {}", &it["time"].as_str().unwrap()[8..16], it["rule"], it["verdict"]).replace('"', "")
    };
    assert_eq!(
        Vec::from_iter(results.as_array().unwrap().iter().map(line)),
        [
            "26T12:01 never-came-back waits",
            "26T12:01 never-came-back waits",
            "26T12:03 never-came-back calls_off",
            "26T12:06 never-came-back fires",
            "26T18:00 evening fires",
            "29T05:00 morning fires",
        ]
    );
    assert_eq!(results[3]["actions"][0]["webhook"]["body"]["text"], "b has not come back from its reboot");
    for (list, cause) in [
        ("- at: 5m\n- at: 1m", "events.yaml:2: this is earlier"),
        ("- {at: soon}", "`at` is written"),
        ("- {tga: x}", "a mapping of"),
    ] {
        stack.write("events.yaml", list)?;
        stack.run("reactor test --events events.yaml").await?.fails_with(&[cause]);
    }
    Ok(())
}

#[tokio::test]
async fn a_real_minion_gets_its_state_and_asks_for_a_worker() -> Result<()> {
    let (sim, guests) = (Sim::start()?, Guests::new(Image::with_minion(Salt::V3008))?);
    sim.set_hosts(guests.clone());
    let master = Master::start(Salt::V3008).await?;
    master.write("srv/salt/welcome.sls", "/etc/welcome: {file.managed: [contents: hello]}")?;
    let mut stack = Stack::plain(&sim)?;
    stack.write("cloud", &master.cloud_settings())?;
    let login = format!(
        "deploy: True\nssh_port: {}\nprivate_key: {}",
        guests.ssh_port(),
        guests.private_key().display()
    );
    stack.add_profile("monitor", "aws", &login)?;
    stack.add_profile("worker", "aws", "")?;
    install(&stack, "apply-state-on-start.conf")?;
    install(&stack, "worker-on-demand.conf")?;
    let rules = "
echo: {on: echo, max_hops: 1, do: {salt: {target: '{{ sender }}', function: event.send, args: echo}}}
broken: {on: echo, limit: 1 per 1h, do: {salt: {target: 'queue-*', function: state.apply, args: absent}}}";
    write_rules(&stack, rules)?;
    stack.start_bus().await?;
    let (_services, bus) = (stack.up().await?, stack.bus().await?);

    stack.run("create monitor queue-monitor").await?.ok();
    assert_eq!(endings(&settled(&bus, "apply-state-on-start", 1).await?)[0], "done");
    assert_eq!(guests.read(&sim.named("queue-monitor")[0].id, "/etc/welcome")?, "hello\n");

    for number in ["n=7", "n='*'"] {
        master.salt(&["queue-monitor", "event.send", "salt/myapp/scale-up", number]).await?;
    }
    assert_eq!(endings(&settled(&bus, "worker-on-demand", 2).await?), ["done", "bad_event"]);
    assert_eq!((sim.named("worker-7").len(), sim.instances().len()), (1, 2));

    master.salt(&["queue-monitor", "event.send", "echo"]).await?;
    assert_eq!(endings(&settled(&bus, "echo", 3).await?), ["done", "done", "max_hops"]);
    let broken = settled(&bus, "broken", 3).await?;
    assert!(
        broken.iter().flat_map(|firing| &firing.error).any(|error| error.message.contains("absent")),
        "{broken:?}"
    );
    Ok(())
}
