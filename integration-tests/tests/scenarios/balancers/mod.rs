//! Target groups and Route 53, on the simulator and on moto. `haproxy` has a real balancer under load.

pub mod haproxy;

use std::time::Duration;

use anyhow::Result;
use natron_lab::{
    moto::Moto,
    sim::{Calls, QUEUE, Sim},
    stack::{Stack, eventually},
};
use serde_json::json;

use crate::{bus_api::Served, fleets::await_status, groups::on_moto::boto};

const BEHIND: &str = "balancers: [target_group: web]\ndns: {zone: example.org, name: '{name}.example.org'}";

async fn served() -> Result<Served> {
    let cloud = format!("natron: {{sweep_seconds: 3, notices: [{{provider: aws, queue: '{QUEUE}'}}]}}");
    let served = Served::with_cloud_file(&cloud).await?;
    served.sim.target_group("web", |group| {
        (group.check_delay, group.deregistration_delay) = (Duration::from_secs(1), Duration::from_secs(1));
    });
    served.sim.add_zone("example.org");
    served.sim.behave(|cloud| (cloud.dns_delay, cloud.throttled) = (Duration::from_millis(500), true));
    served.stack.add_profile("web", "aws", BEHIND)?;
    Ok(served)
}

/// Whether the target group and the zone have just the machines of these names, and all get clients.
fn serves(sim: &Sim, names: &[&str]) -> bool {
    let instances = Vec::from_iter(names.iter().flat_map(|name| sim.named(name).pop()));
    let targets = instances.iter().map(|it| (it.id.clone(), "healthy")).collect();
    let records = names
        .iter()
        .zip(&instances)
        .map(|(name, it)| (format!("{name}.example.org"), it.private_ip.to_string()));
    instances.len() == names.len()
        && sim.targets("web") == targets
        && sim.records() == Vec::from_iter(records)
}

#[tokio::test]
async fn a_machine_has_left_before_it_is_stopped_restarted_replaced_or_destroyed() -> Result<()> {
    let Served { sim, stack, services: _services, .. } = &served().await?;
    stack.write("site.map", "web: [web1]")?;
    for (line, size, is_serving) in [
        ("apply site.map -y", "t3.small", true),
        ("stop web1 -y", "t3.small", false),
        ("start web1", "t3.small", true),
        ("apply site.map --replace -y", "m5.large", true),
        ("replace web1 -y", "m5.large", true),
        ("destroy web1 -y", "m5.large", false),
    ] {
        stack.add_profile("web", "aws", &format!("{BEHIND}\nsize: {size}"))?;
        stack.run(line).await?.ok();
        assert!(
            serves(sim, if is_serving { &["web1"] } else { &[] }),
            "{line}: {:?} {:?}",
            sim.targets("web"),
            sim.records()
        );
    }
    assert_eq!((sim.cut_off(), sim.instances().len()), (vec![], 2));
    Ok(())
}

#[tokio::test]
async fn the_sweep_mends_what_natron_has_added_and_touches_nothing_else() -> Result<()> {
    let Served { sim, stack, services: _services, .. } = &served().await?;
    stack.run("create web web1 web2").await?.ok();
    let lost = sim.named("web1").remove(0).id;
    sim.target_group("web", |group| group.deregister(&lost));
    sim.set_record("example.org", "web1.example.org", None);
    sim.terminate(&sim.named("web2")[0].id);
    eventually("the sweep", async || serves(sim, &["web1"]).then_some(())).await?;

    let stranger = sim.add_instance("us-east-1", "stranger")?;
    sim.target_group("web", |group| group.register(&stranger));
    sim.set_record("example.org", "web3.example.org", Some("192.0.2.7"));
    stack.run("create web web3").await?.fails_with(&["a record that Natron did not add"]);
    assert!(sim.named("web3").is_empty());
    stack.run("destroy -y web1").await?.ok();
    assert_eq!(Vec::from_iter(sim.targets("web").into_keys()), [stranger]);
    assert_eq!(sim.records(), [("web3.example.org".into(), "192.0.2.7".into())]);
    Ok(())
}

#[tokio::test]
async fn balancers_are_given_and_taken_in_place_and_a_wrong_one_changes_nothing() -> Result<()> {
    let Served { sim, stack, services: _services, .. } = &served().await?;
    stack.write("site.map", "web: [web1]")?;
    for (wrong, cause) in [
        ("balancers: [target_group: wbe]", "no target group wbe"),
        ("balancers: [targetgroup: web]", "did you mean `target_group`"),
        ("balancers: [salt: {target: lb, join: add}]", "needs `leave`"),
        ("balancer: [target_group: web]", "did you mean `balancers`"),
        ("dns: {zone: example.com}", "no zone example.com"),
        ("dns: {zone: example.org, name: '{id}.example.org'}", "is no DNS name"),
        ("dns: {zone: example.org, name: web.example.com}", "not in the zone"),
    ] {
        stack.add_profile("web", "aws", wrong)?;
        stack.run("apply site.map -y").await?.fails_with(&["web.conf:6", cause]);
    }
    assert!(sim.instances().is_empty());

    stack.add_profile("web", "aws", "")?;
    stack.run("apply site.map -y").await?.ok();
    for (settings, serving) in [(BEHIND, &["web1"][..]), ("", &[])] {
        stack.add_profile("web", "aws", settings)?;
        let plan = stack.run("plan site.map --out json").await?.ok().json();
        assert_eq!(plan["drift"]["web1"]["balancers"]["action"], "update", "{plan}");
        stack.run("apply site.map --update -y").await?.ok();
        assert!(serves(sim, serving));
        stack.run("plan site.map --detailed-exitcode").await?.ok();
    }
    assert_eq!(sim.instances().len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_machine_stays_in_service_if_it_cannot_leave_or_its_successor_cannot_join() -> Result<()> {
    let Served { sim, stack, services: _services, .. } = &served().await?;
    stack.run("create web web1").await?.ok();
    sim.deny("DeregisterTargets");
    for line in ["stop web1 -y", "replace web1 -y", "destroy web1 -y"] {
        let ran = stack
            .run(&format!("{line} --out json"))
            .await?
            .fails_with(&["Allow elasticloadbalancing:DeregisterTargets"]);
        assert_eq!(ran.json()["machines"]["web1"]["error"]["code"], "balancer_failed", "{line}");
        eventually("its record", async || serves(sim, &["web1"]).then_some(())).await?;
    }
    assert!(stack.run("doctor").await?.stdout.contains("Allow elasticloadbalancing:DeregisterTargets"));
    sim.heal();

    let broken = sim.add_image("us-east-1", "broken");
    sim.target_group("web", |group| group.failing_image = Some(broken.clone()));
    stack.add_profile(
        "web",
        "aws",
        &format!(
            "{}\nimage: {broken}",
            BEHIND.replace("[target_group: web]", "[{target_group: web, timeout: 3s}]")
        ),
    )?;
    stack.run("replace web1 -y").await?.fails_with(&["has sent it no clients", "is back"]);
    assert!(serves(sim, &["web1"]) && sim.named("web1")[0].image != broken && sim.cut_off().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_rollout_is_judged_by_the_balancer_and_paused_if_that_cannot_be_changed() -> Result<()> {
    let Served { sim, stack, mut services, .. } = served().await?;
    let apply = async |image: &str| {
        stack.add_profile(
            "web",
            "aws",
            &format!("balancers: [{{target_group: web, timeout: 4s}}]\nimage: {image}"),
        )?;
        stack.run("fleet apply -y web.fleet").await
    };
    let [first, broken, second] = ["first", "broken", "second"].map(|name| sim.add_image("us-east-1", name));
    let images = || Vec::from_iter(sim.targets("web").keys().filter_map(|id| Some(sim.instance(id)?.image)));
    sim.target_group("web", |group| group.failing_image = Some(broken.clone()));
    stack.write(
        "web.fleet",
        "web: {profile: web, count: 3, names: 'web-{id}', repair: {after: 2s, at_most: 1}}",
    )?;
    apply(&first).await?.ok();
    apply(&broken).await?.fails_with(&["rolled back to 1", "has sent it no clients"]);
    assert_eq!(images(), [first.as_str(); 3]);

    sim.deny("DeregisterTargets");
    apply(&second).await?.fails_with(&["the fleet is paused", "DeregisterTargets"]);
    assert_eq!(images().iter().filter(|image| **image == first).count(), 3);
    sim.heal();
    let hold = sim.hold_after(Calls::to("DeregisterTargets").once());
    let resuming = stack.spawn(&["fleet", "resume", "web"])?;
    hold.reached().await;
    services.kill();
    hold.release();
    let _services = stack.up().await?;
    resuming.finish().await?.ok();
    assert_eq!(images(), [second.as_str(); 3]);

    let ill = sim.live_instances().remove(0).id;
    sim.target_group("web", |group| _ = group.failing.insert(ill.clone()));
    eventually("its repair", async || (!sim.instance(&ill)?.is_live()).then_some(())).await?;
    await_status(&stack, "steady").await?;
    assert_eq!((images().len(), sim.cut_off()), (3, vec![]));
    Ok(())
}

#[tokio::test]
async fn a_spot_notice_takes_a_machine_out_and_shortens_the_wait_to_its_deadline() -> Result<()> {
    let Served { sim, stack, services: _services, .. } = &served().await?;
    // The notice below is backdated, and must not seem to be of an earlier boot.
    sim.behave(|cloud| cloud.launch_age = Duration::from_secs(3600));
    stack.add_profile("web", "aws", &format!("{BEHIND}\nspot_config: {{spot_price: on-demand}}"))?;
    stack.run("create web web1").await?.ok();
    sim.target_group("web", |group| group.deregistration_delay = Duration::from_secs(300));
    let id = sim.named("web1").remove(0).id;
    let mut warning = Sim::spot_warning(&id);
    warning["time"] = json!(format!("{:.0}", jiff::Timestamp::now() - Duration::from_secs(112)));
    sim.send_message(warning);
    let has_left = async || {
        let machine = stack.run("ls web1 --out json").await.ok()?.json()["machines"][0].take();
        (machine["status"] == "ready").then_some(machine["out_of_service"].as_str()?.to_owned())
    };
    assert!(eventually("the deadline", has_left).await?.contains("notice"));
    assert_eq!((sim.targets("web")[&id], sim.records()), ("draining", vec![]));
    Ok(())
}

#[tokio::test]
async fn a_target_group_and_a_zone_work_on_moto() -> Result<()> {
    let moto = Moto::start().await?;
    let clients = "elb, dns = map(aws, ['elbv2', 'route53'])\n";
    let setting_up = "ec2.create_key_pair(KeyName='ops')\n\
        vpc = ec2.describe_vpcs()['Vpcs'][0]['VpcId']\n\
        elb.create_target_group(Name='web', Protocol='HTTP', Port=80, VpcId=vpc)\n\
        dns.create_hosted_zone(Name='example.org', CallerReference='1')\n\
        print(ec2.register_image(Name='base')['ImageId'])";
    let image = boto(&moto, &format!("{clients}{setting_up}"))?;
    let looking = "group = elb.describe_target_groups(Names=['web'])['TargetGroups'][0]['TargetGroupArn']\n\
        zone = dns.list_hosted_zones()['HostedZones'][0]['Id']\n\
        targets = [it['Target']['Id'] for it in elb.describe_target_health(TargetGroupArn=group)['TargetHealthDescriptions']]\n\
        sets = dns.list_resource_record_sets(HostedZoneId=zone)['ResourceRecordSets']\n\
        print(json.dumps([sorted(targets), sorted([it['Name'], it['ResourceRecords'][0]['Value']] for it in sets if it['Type'] == 'A')]))";
    let seen = || {
        anyhow::Ok(serde_json::from_str::<serde_json::Value>(&boto(&moto, &format!("{clients}{looking}"))?)?)
    };

    let stack = Stack::new(moto.env())?;
    stack.add_provider("aws", "location: us-east-1")?;
    stack.add_profile("web", "aws", &format!("{BEHIND}\nimage: {image}"))?;
    stack.run("create web web1 web2").await?.ok();
    stack.run("destroy -y web2").await?.ok();
    for line in ["ls", "stop -y web1", "start web1", "replace -y web1"] {
        stack.run(line).await?.ok();
        let machine = stack.run("ls web1 --out json").await?.ok().json()["machines"][0].take();
        let serving = json!([[machine["id"]], [["web1.example.org.", machine["private_ips"][0]]]]);
        assert_eq!(seen()?, if line.starts_with("stop") { json!([[], []]) } else { serving }, "{line}");
    }
    Ok(())
}

#[tokio::test]
async fn an_edit_keeps_a_machine_in_service_and_one_that_fails_stays_in_the_plan() -> Result<()> {
    let Served { sim, stack, services: _services, .. } = &served().await?;
    stack.write("site.map", "web: [web1]")?;
    stack.run("apply -y site.map").await?.ok();
    sim.take_calls();
    stack.add_profile(
        "web",
        "aws",
        "balancers: [{target_group: web, timeout: 2m}]\ndns: {zone: example.org, ttl: 5}",
    )?;
    stack.run("apply -y --update site.map").await?.ok();
    assert!(serves(sim, &["web1"]) && sim.calls().iter().all(|call| call.action != "DeregisterTargets"));

    let id = sim.named("web1").remove(0).id;
    sim.target_group("api", |group| group.failing = [id.clone()].into());
    stack.add_profile(
        "web",
        "aws",
        "balancers: [{target_group: api, timeout: 1s}]\ndns: {zone: example.org, ttl: 5}",
    )?;
    let failed =
        stack.run("apply -y --update site.map --out json").await?.fails_with(&["has sent it no clients"]);
    assert_eq!(failed.json()["machines"]["web1"]["error"]["code"], "unhealthy");
    assert!(serves(sim, &["web1"]));
    assert_eq!(stack.run("plan site.map --detailed-exitcode").await?.code, Some(2));
    assert!(stack.run("ls").await?.ok().stdout.contains("out of service"));

    sim.target_group("api", |group| group.failing.clear());
    eventually("the move", async || {
        (sim.targets("web").is_empty() && sim.targets("api")[&id] == "healthy").then_some(())
    })
    .await
}

#[tokio::test]
async fn a_roll_leaves_a_stopped_member_out_and_never_replaces_it() -> Result<()> {
    let Served { sim, stack, services: _services, .. } = &served().await?;
    stack.write("web.fleet", "web: {profile: web, count: 2, names: 'web{n}'}")?;
    stack.run("fleet apply -y web.fleet").await?.ok();
    stack.run("stop -y web2").await?.ok();
    let plan = stack.run("fleet roll web --reboot --dry-run --out json").await?.ok();
    assert_eq!(plan.json()["fleets"]["web"]["members"][1]["action"], "keep");
    assert!(plan.stderr.contains("web2 is stopped") && plan.stderr.contains("web1 is the only"), "{plan:?}");
    stack.run("fleet roll web --replace -y").await?.fails_with(&["web2 is stopped, and nothing was changed"]);
    stack.run("start web2").await?.ok();
    stack.run("fleet apply -y web.fleet").await?.ok();
    assert_eq!(sim.instances().len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_mistake_in_a_fleets_overrides_has_its_own_line() -> Result<()> {
    let Served { sim, stack, services: _services, .. } = &served().await?;
    let salt = "salt: {target: lb, join: add, leave: remove, master: nope}";
    for (balancer, cause) in [("{target_group: web, port: 99999}", "`port`"), (salt, "no master `nope`")] {
        let fleet = "web:\n  profile: web\n  count: 1\n  names: web{n}\n  overrides:\n    balancers:";
        stack.write("web.fleet", &format!("{fleet}\n      - {balancer}"))?;
        stack.run("fleet apply -y web.fleet").await?.fails_with(&["web.fleet:7", cause]);
    }
    assert!(sim.instances().is_empty());
    Ok(())
}
