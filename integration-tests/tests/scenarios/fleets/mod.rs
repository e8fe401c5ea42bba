//! Declared fleets, on the simulated cloud. `minions` has those with a real master.

mod minions;
mod prompts;
mod steering;

use std::time::Duration;

use anyhow::Result;
use natron_bus::{Bucket, Stream};
use natron_lab::{
    query::Query,
    sim::{Calls, Sim},
    stack::{Stack, eventually},
};
use serde_json::{Value, json};

use crate::{bus_api::Served, day_two::living};

const QUICK: &str = "natron: {sweep_seconds: 3}";

fn declare(stack: &Stack, names: &str, more: &str) -> Result<()> {
    stack.write(
        "web.fleet",
        &format!("web:\n  profile: web\n  count: {{{{ 2 * 2 }}}}\n  names: '{names}'\n  {more}\n"),
    )
}

async fn show(stack: &Stack) -> Result<Value> {
    Ok(stack.run("fleet show web --out json").await?.ok().json())
}

pub async fn await_status(stack: &Stack, status: &str) -> Result<Value> {
    eventually(status, async || show(stack).await.ok().filter(|fleet| fleet["status"] == status)).await
}

fn sizes(sim: &Sim) -> Vec<String> {
    sim.live_instances().into_iter().map(|instance| instance.size).collect()
}

#[tokio::test]
async fn a_fleet_heals_with_what_was_applied_whatever_the_files_say_now() -> Result<()> {
    let Served { sim, stack, services: _services, .. } = &Served::with_cloud_file(QUICK).await?;
    let image = sim.add_image("us-east-1", "base-1");
    stack.add_profile("web", "aws", "image: 'base-*'\nuserdata_file: boot.sh\nuserdata_template: jinja")?;
    stack.write("boot.sh", "I am {{ opts.name }}")?;
    declare(stack, "web{n:02}", "overrides: {tag: {Tier: front}}")?;
    assert_eq!(stack.run("fleet plan web.fleet --detailed-exitcode").await?.code, Some(2));
    stack.run("fleet apply -y web.fleet").await?.ok();
    stack.run("fleet plan web.fleet --detailed-exitcode").await?.ok();
    assert_eq!(
        stack.run("fleet apply web.fleet --out json").await?.ok().json()["fleets"]["web"]["revision"],
        1
    );
    let fleet = show(stack).await?;
    assert_eq!(
        (&fleet["status"], &fleet["ready"], &fleet["machines"][3]["owner"]),
        (&json!("steady"), &json!(4), &json!("fleet:web"))
    );

    let newer = sim.add_image("us-east-1", "base-2");
    assert_eq!(
        stack.run("fleet plan web.fleet --out json").await?.ok().json()["fleets"]["web"]["drift"],
        json!({"image": {"is": image, "wanted": newer, "action": "replace"}})
    );
    std::fs::remove_file(stack.etc().join("boot.sh"))?;
    std::fs::remove_file(stack.etc().join("cloud.profiles.d/web.conf"))?;
    sim.terminate(&sim.named("web02")[0].id);
    let back = eventually("web02 to return", async || sim.named("web02").pop()).await?;
    assert_eq!(
        (back.image, back.user_data, back.tags["Tier"].as_str()),
        (image, b"I am web02".into(), "front")
    );

    stack.run("fleet scale web 2 -y").await?.ok();
    assert_eq!(living(sim), ["web01", "web02"]);
    stack.run("fleet destroy web -y").await?.ok();
    assert!(living(sim).is_empty() && stack.run("fleet ls").await?.ok().stdout.is_empty());
    stack.run("fleet show web").await?.fails_with(&["there is no fleet web"]);
    Ok(())
}

#[tokio::test]
async fn a_rollout_fails_at_its_canary_or_goes_through_and_can_be_rolled_back() -> Result<()> {
    for names in ["web{n}", "web-{id}"] {
        let sim = Sim::start()?;
        let stack = Stack::plain(&sim)?;
        let subnets = ["us-east-1a", "us-east-1b"].map(|zone| sim.add_subnet("us-east-1", zone, zone, None));
        let profile = |size: &str| {
            stack.add_profile(
                "web",
                "aws",
                &format!("size: {size}\nuserdata: for {size}\nsubnetid: {subnets:?}"),
            )
        };
        let in_first_zone = || sim.live_instances().iter().filter(|it| it.zone == "us-east-1a").count();
        profile("t3.small")?;
        declare(&stack, names, "")?;
        assert!(
            stack.run("fleet apply -y web.fleet").await?.ok().stderr.contains("They stay in the background")
        );
        let first = living(&sim);

        profile("m5.large")?;
        sim.limit_capacity("m5.large", None, 0);
        stack
            .run("fleet apply -y web.fleet")
            .await?
            .fails_with(&["revision 2 failed, and is rolled back to 1"]);
        assert_eq!(
            (sim.instances().len(), living(&sim), &show(&stack).await?["revision"]),
            (4, first.clone(), &json!(1))
        );
        sim.heal();

        stack.run("fleet apply -y web.fleet").await?.ok();
        assert_eq!(
            (sizes(&sim), in_first_zone(), living(&sim) == first),
            (vec!["m5.large".into(); 4], 2, names == "web{n}")
        );
        stack.run("fleet rollback web -y").await?.ok();
        stack.run("fleet scale web 2 -y").await?.ok();
        assert_eq!((sizes(&sim), in_first_zone()), (vec!["t3.small".into(); 2], 1));
    }
    Ok(())
}

#[tokio::test]
async fn a_rollout_is_paused_resumed_and_outlasts_killed_services() -> Result<()> {
    let Served { sim, stack, mut services, .. } = Served::start().await?;
    declare(&stack, "web-{id}", "")?;
    stack.run("fleet apply -y web.fleet").await?.ok();
    stack.add_profile("web", "aws", "size: m5.large\nuserdata: two")?;
    let hold = sim.hold_after(Calls::to("RunInstances").once());
    let applying = stack.spawn(&["fleet", "apply", "-y", "web.fleet"])?;
    hold.reached().await;
    stack.run("fleet pause web -y").await?.ok();
    hold.release();
    applying.finish().await?.fails_with(&["paused the fleet"]);
    eventually("the canary", async || show(&stack).await.ok().filter(|fleet| fleet["ready"] == 5)).await?;
    stack.run("fleet roll web --reboot -y").await?.fails_with(&["is paused"]);
    assert_eq!(sim.instances().len(), 5);

    let hold = sim.hold_after(Calls::to("RunInstances").once());
    let resuming = stack.spawn(&["fleet", "resume", "web"])?;
    hold.reached().await;
    services.kill();
    hold.release();
    let _services = stack.up().await?;
    resuming.finish().await?.ok();
    assert_eq!((sizes(&sim), sim.instances().len()), (vec!["m5.large".into(); 4], 8));
    Ok(())
}

#[tokio::test]
async fn nothing_is_repaired_in_an_outage() -> Result<()> {
    let Served { sim, stack, services: _services, .. } = &Served::with_cloud_file(QUICK).await?;
    declare(stack, "web{n}", "repair: {after: 4s, at_most: 1}")?;
    stack.run("fleet apply -y web.fleet").await?.ok();
    sim.deny("DescribeInstances");
    assert!(await_status(stack, "halted").await?["reason"].as_str().unwrap().contains("could not list"));
    sim.heal();
    await_status(stack, "steady").await?;

    let [one, two] = ["web1", "web2"].map(|name| sim.named(name).remove(0).id);
    let ec2 = Query::new(&sim.endpoint(), "us-east-1")?;
    ec2.call("StopInstances", &[("InstanceId.1", &one), ("InstanceId.2", &two)]).await?;
    assert!(
        await_status(stack, "halted").await?["reason"]
            .as_str()
            .unwrap()
            .starts_with("2 of 4 members are unhealthy")
    );
    // Looks are a second apart, so these outlast `repair.after`.
    let looks = sim.calls_to("DescribeInstances").len();
    eventually("further looks", async || {
        (sim.calls_to("DescribeInstances").len() > looks + 10).then_some(())
    })
    .await?;
    assert_eq!(sim.instances().len(), 4);
    stack.run("start web1").await?.ok();
    await_status(stack, "steady").await?;
    assert_eq!((sim.instances().len(), living(sim).len()), (5, 4));
    Ok(())
}

#[tokio::test]
async fn a_bad_file_a_taken_name_or_a_protected_member_changes_nothing() -> Result<()> {
    let Served { sim, stack, services: _services, .. } = &Served::start().await?;
    for (more, said) in [
        ("rolout: {}", ["web.fleet (rendered):5", "rollout"]),
        ("overrides: {sise: x}", ["web.fleet (rendered):5", "size"]),
        ("drain: {state: a}", ["web.fleet (rendered):1", "need minions"]),
        ("\ndb: {profile: nosuch, count: 1, names: 'db{n}'}", ["web.fleet (rendered):6", "nosuch"]),
    ] {
        declare(stack, "web{n}", more)?;
        stack.run("fleet apply -y web.fleet").await?.fails_with(&said);
    }
    let stranger = sim.add_instance("us-east-1", "web3")?;
    declare(stack, "web{n}", "")?;
    stack.run("fleet apply -y web.fleet").await?.fails_with(&["web3", &stranger]);
    assert!(sim.instances().len() == 1 && stack.run("fleet ls").await?.ok().stdout.is_empty());

    declare(stack, "app{n}", "protect: True")?;
    stack.run("fleet apply -y web.fleet").await?.ok();
    for line in ["fleet destroy web", "fleet scale web 1", "destroy app1"] {
        assert_eq!(
            stack.run(&format!("{line} -y --out json")).await?.fails_with(&[]).json()["error"]["code"],
            "protected"
        );
    }
    declare(stack, "app{n}", "")?;
    stack.run("fleet apply -y web.fleet").await?.ok();
    stack.run("fleet destroy web -y").await?.ok();
    assert_eq!((living(sim), sim.instances().len()), (vec!["web3".into()], 5));
    Ok(())
}

#[tokio::test]
async fn any_client_and_any_rule_can_steer_a_fleet() -> Result<()> {
    let served = Served::start().await?;
    let spec = json!({"profile": "web", "count": 1, "names": "w-{id}", "repair": false});
    for _ in 0..2 {
        served.send("fleet", json!({"job": "make", "name": "web", "change": {"apply": spec}})).await?;
        assert_eq!(served.finished("make").await?.ok, Some(true));
    }
    let rule = "grow: {on: app/busy, do: [scale: {fleet: web, by: '{{ data.data.more }}', max: 3}, roll: {fleet: web, action: replace}]}";
    crate::reactor::write_rules(&served.stack, rule)?;
    let is_loaded = async || {
        served
            .bus
            .store::<Value>(Bucket::Relay)
            .scan(">")
            .await
            .ok()
            .filter(|it| json!(it).to_string().contains("app/busy"))
    };
    eventually("the rule", is_loaded).await?;
    crate::reactor::fire(&served.bus, "app/busy", json!({"more": 5})).await?;
    assert_eq!(crate::reactor::settled(&served.bus, "grow", 1).await?[0].error, None);
    assert_eq!((living(&served.sim).len(), served.sim.instances().len()), (3, 6));

    served.sim.behave(|cloud| cloud.boot_time = Duration::from_secs(600));
    served.send("fleet", json!({"job": "slow", "name": "web", "change": {"scale": 4}})).await?;
    served.event("slow", "accepted", 0).await?;
    served.stack.run("cancel slow").await?.ok();
    let fleet = show(&served.stack).await?;
    assert_eq!((&fleet["status"], &fleet["count"]), (&json!("converging"), &json!(4)));
    Ok(())
}

#[tokio::test]
async fn a_numbered_member_keeps_its_disk_and_address_through_a_rollout() -> Result<()> {
    let Served { sim, stack, services: _services, .. } = &Served::with_cloud_file(QUICK).await?;
    let settings = "volumes: [{device: /dev/sdf, size: 20}]\nnetwork_interfaces: [{DeviceIndex: 0, allocate_new_eip: True}]";
    stack.add_profile("web", "aws", settings)?;
    declare(stack, "web{n}", "rollout: {canary: 0}")?;
    stack.run("fleet apply -y web.fleet").await?.ok();
    let data_disk = regex::Regex::new(r"(?s)/dev/sdf.*?(vol-\w+)")?;
    let assets = async || {
        let mut assets = Vec::new();
        for name in living(sim) {
            let shown = stack.run(&format!("cloud -y -a show_instance {name} --out json")).await?.ok().stdout;
            let disk = data_disk.captures(&shown).unwrap()[1].to_owned();
            let listed = stack.run(&format!("ls {name} --out json")).await?.ok().json();
            assets.push((name, disk, listed["machines"][0]["public_ips"].clone()));
        }
        anyhow::Ok(assets)
    };
    let before = assets().await?;
    declare(stack, "web{n}", "rollout: {canary: 0}\n  overrides: {size: m5.large, userdata: two}")?;
    stack.run("fleet apply -y web.fleet").await?.ok();
    assert_eq!((sizes(sim), assets().await?), (vec!["m5.large".to_owned(); 4], before));
    Ok(())
}

#[tokio::test]
async fn a_template_goes_once_nothing_refers_to_it() -> Result<()> {
    let Served { stack, bus, services: _services, .. } = &Served::with_cloud_file(QUICK).await?;
    let stored = async || bus.backlog(Stream::Of(Bucket::Templates)).await.ok();
    declare(stack, "web{n}", "")?;
    stack.run("fleet apply -y web.fleet").await?.ok();
    stack.run("create web lone").await?.ok();
    assert!(stored().await > Some(0));
    stack.run("fleet destroy -y web").await?.ok();
    stack.run("replace -y lone").await?.ok();
    stack.run("destroy -y lone").await?.ok();
    eventually("the templates to go", async || stored().await.filter(|count| *count == 0)).await.map(drop)
}
