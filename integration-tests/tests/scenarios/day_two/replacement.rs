//! Machines that are made anew under their own names.

use std::time::Duration;

use anyhow::Result;
use natron_lab::{
    guests::Image,
    master::{Master, Salt},
    sim::{Calls, State},
    stack::eventually,
    testbed::Testbed,
};
use serde_json::json;

use super::{data_disk, id_of, living};
use crate::bus_api::Served;

#[tokio::test]
async fn a_replacement_keeps_the_volumes_and_the_address() -> Result<()> {
    let Served { sim, stack, services: _services, .. } = &Served::start().await?;
    sim.behave(|cloud| cloud.shutdown_time = Duration::from_secs(2));
    let subnet = sim.add_subnet("us-east-1", "edge", "us-east-1b", None);
    let (volume, address) = (sim.add_volume("us-east-1", "us-east-1b")?, sim.add_address("us-east-1")?);
    let entry = |eip: &str, volume: &str| {
        format!(
            "{{network_interfaces: [{{DeviceIndex: 0, SubnetId: {subnet}, {eip}}}], volumes: [{{device: /dev/sdf, {volume}}}]}}"
        )
    };
    let given = entry(&format!("associate_eip: {address}"), &format!("volume_id: {volume}"));
    stack.write(
        "site.map",
        &format!("web:\n- given: {given}\n- made: {}", entry("allocate_new_eip: True", "size: 5")),
    )?;
    stack.add_profile("web", "aws", "del_all_vols_on_destroy: True")?;
    stack.run("apply -y site.map").await?.ok();
    let holdings =
        || ["given", "made"].map(|name| (sim.named(name)[0].public_ip.unwrap(), data_disk(sim, name).id));
    let before = holdings();

    stack.add_profile("web", "aws", "del_all_vols_on_destroy: True\nsize: m5.large")?;
    for _ in 0..2 {
        let old = id_of(sim, "made");
        stack.run("replace -y given made").await?.ok();
        assert_eq!(holdings(), before);
        assert!(id_of(sim, "made") != old && sim.live_instances().iter().all(|it| it.size == "m5.large"));
    }
    stack.run("plan site.map --detailed-exitcode").await?.ok();
    stack.write("site.map", "web: [other]")?;
    stack.run("apply -y --prune site.map").await?.ok();
    assert_eq!(Vec::from_iter(sim.addresses().into_iter().map(|it| it.id)), [address]);
    Ok(())
}

#[tokio::test]
async fn the_first_failure_stops_the_rest() -> Result<()> {
    let Served { sim, stack, services: _services, .. } = &Served::start().await?;
    stack.write("site.map", "web: [{a: {requires: [z]}}, b, c, d, z]")?;
    stack.run("apply -y site.map").await?.ok();
    let image = sim.add_image("us-east-1", "newer");
    stack.add_profile("web", "aws", &format!("image: {image}"))?;
    sim.refuse(Calls::to("RunInstances").once(), "InvalidParameterValue");
    stack
        .run("apply -y --replace site.map")
        .await?
        .fails_with(&["the rollout stopped before it, since b failed"]);
    assert_eq!(living(sim), ["a", "b", "c", "d", "z"]);
    assert_eq!(sim.instances().len(), 5);

    stack.run("apply -y --replace site.map").await?.ok();
    let mut made = sim.live_instances();
    made.sort_by_key(|instance| instance.launched);
    assert!(made.len() == 5 && made.iter().all(|it| it.image == image) && made[4].name() == Some("a"));
    stack.run("replace -y nobody").await?.fails_with(&["no record of how nobody was asked for"]);
    Ok(())
}

#[tokio::test]
async fn a_successor_that_fails_its_enrolment_gives_way_to_the_old_minion() -> Result<()> {
    let testbed = Testbed::new(Master::start(Salt::V3008).await?, Image::with_minion(Salt::V3008))?;
    let Testbed { sim, stack, master, .. } = &testbed;
    let disk = "volumes: [{device: /dev/sdf, size: 5}]\ndel_all_vols_on_destroy: True";
    testbed.add_profile("web", disk)?;
    stack.run("create web db").await?.ok();
    let key = || {
        std::fs::read_to_string(master.config_dir().join("pki/master/minions/db")).unwrap().trim().to_owned()
    };
    let before = (id_of(sim, "db"), data_disk(sim, "db").id, key());

    testbed.add_profile("web", &format!("{disk}\ninline_script: ['false']"))?;
    stack.run("replace -y db").await?.fails_with(&[&format!("the old instance {} is back", before.0)]);
    assert_eq!((id_of(sim, "db"), data_disk(sim, "db").id, key()), before);
    assert_eq!((sim.instances().len(), living(sim).len(), sim.named("db")[0].state), (2, 1, State::Running));
    assert_eq!(stack.run("ls db --out json").await?.ok().json()["machines"][0]["status"], "ready");

    stack.run("destroy -y db").await?.ok();
    eventually("the disk to end with the machine", async || sim.volumes().is_empty().then_some(())).await?;
    assert!(master.accepted_keys().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_spot_machine_cannot_be_put_back_so_its_name_keeps_the_disk_for_the_retry() -> Result<()> {
    let Served { sim, stack, services: _services, .. } = &Served::start().await?;
    let profile = "spot_config: {spot_price: 0.1}\nvolumes: [{device: /dev/sdf, size: 5}]\ndel_all_vols_on_destroy: True";
    stack.add_profile("web", "aws", profile)?;
    stack.run("create web db").await?.ok();
    let disk = data_disk(sim, "db").id;
    let plan = stack.run("replace db --dry-run --out json").await?.ok();
    assert!(plan.stderr.contains("cannot be put back"), "{}", plan.stderr);
    assert_eq!(plan.json()["assets"], json!({"db": [{"kind": "volume", "id": disk, "fate": "carried"}]}));

    sim.limit_capacity("t3.small", None, 0);
    stack.run("replace -y db").await?.fails_with(&["InsufficientInstanceCapacity"]);
    assert!(living(sim).is_empty());
    sim.heal();
    stack.run("retry db").await?.ok();
    assert_eq!(data_disk(sim, "db").id, disk);
    Ok(())
}

#[tokio::test]
async fn a_disk_that_cannot_be_carried_refuses_the_replacement() -> Result<()> {
    let Served { sim, stack, services: _services, .. } = &Served::start().await?;
    let in_zone = |zone: &str| {
        stack.add_profile(
            "web",
            "aws",
            &format!("availability_zone: {zone}\nvolumes: [{{device: /dev/sdf, size: 5}}]"),
        )
    };
    in_zone("us-east-1a")?;
    stack.run("create web db").await?.ok();
    let (old, disk) = (id_of(sim, "db"), data_disk(sim, "db").id);
    in_zone("us-east-1b")?;
    let refused = stack.run("replace -y db --out json").await?.fails_with(&[&disk, "--discard-data"]).json();
    assert_eq!(
        (&refused["machines"]["db"]["error"]["code"], id_of(sim, "db")),
        (&json!("would_lose_data"), old)
    );

    stack.run("replace -y db --discard-data").await?.ok();
    assert_eq!((sim.named("db")[0].zone.as_str(), sim.leftovers()), ("us-east-1b", vec![disk]));
    Ok(())
}

#[tokio::test]
async fn a_droplet_stays_until_its_successor_runs() -> Result<()> {
    let Served { sim, stack, services: _services, .. } = &Served::start().await?;
    stack.add_digitalocean(sim, "")?;
    stack.run("create drop drop1").await?.ok();
    let ids = || Vec::from_iter(sim.droplets().iter().map(|droplet| droplet.host().id));
    let before = ids();
    sim.refuse("POST droplets", "unprocessable_entity");
    stack.run("replace -y drop1").await?.fails_with(&["is back"]);
    let listed = stack.run("ls drop1 --out json").await?.ok().json();
    assert_eq!((ids(), &listed["machines"][0]["state"]), (before.clone(), &json!("running")));

    sim.heal();
    stack.run("replace -y drop1").await?.ok();
    assert!(ids().len() == 1 && ids() != before);
    Ok(())
}

#[tokio::test]
async fn a_strangers_namesake_neither_stops_a_replacement_nor_passes_for_it() -> Result<()> {
    let Served { sim, stack, services: _services, .. } = &Served::start().await?;
    stack.run("create web db").await?.ok();
    let (old, stranger) = (id_of(sim, "db"), sim.add_instance("us-east-1", "db")?);
    stack.run("replace -y db").await?.ok();
    let ids = Vec::from_iter(sim.named("db").into_iter().map(|instance| instance.id));
    assert!(ids.len() == 2 && ids.contains(&stranger) && !ids.contains(&old), "{ids:?}");
    Ok(())
}

#[tokio::test]
async fn a_fleet_parts_no_member_from_its_disk_unasked() -> Result<()> {
    let Served { sim, stack, services: _services, .. } = &Served::start().await?;
    stack.add_profile(
        "web",
        "aws",
        "volumes: [{device: /dev/sdf, size: 5}]\ndel_all_vols_on_destroy: True",
    )?;
    let declare =
        |names: &str| stack.write("kv.fleet", &format!("kv: {{profile: web, count: 2, names: '{names}'}}"));
    declare("kv{n}")?;
    stack.run("fleet apply -y kv.fleet").await?.ok();
    let scale = stack.run("fleet scale kv 1 --dry-run").await?.ok();
    assert!(
        scale
            .stderr
            .contains(&format!("kv2 goes: the volume {} (/dev/sdf) is deleted", data_disk(sim, "kv2").id))
    );

    declare("kv{n:02}")?;
    stack.run("fleet apply -y kv.fleet").await?.fails_with(&[&data_disk(sim, "kv1").id, "--discard-data"]);
    assert_eq!(sim.instances().len(), 2);
    stack.run("fleet apply -y kv.fleet --discard-data").await?.ok();
    assert_eq!(living(sim), ["kv01", "kv02"]);

    stack.run("stop -y kv02").await?.ok();
    stack.add_profile("web", "aws", "volumes: [{device: /dev/sdf, size: 5}]\nuserdata: two")?;
    stack.run("fleet apply -y kv.fleet").await?.fails_with(&["kv02 has been stopped by hand"]);
    Ok(())
}

#[tokio::test]
async fn a_plan_that_keeps_a_disk_does_not_run_once_the_disk_would_be_deleted() -> Result<()> {
    let Served { sim, stack, services: _services, .. } = &Served::start().await?;
    stack.add_profile("web", "aws", "volumes: [{device: /dev/sdf, size: 5}]")?;
    stack.write("site.map", "web: [db1, db2]")?;
    stack.write("kv.fleet", "kv: {profile: web, count: 2, names: 'kv{n}'}")?;
    stack.run("apply -y site.map").await?.ok();
    stack.run("fleet apply -y kv.fleet").await?.ok();

    stack.write("site.map", "web: [db1]")?;
    stack.write("kv.fleet", "kv: {profile: web, count: 1, names: 'kv{n}'}")?;
    stack.run("plan site.map --prune --save site.plan").await?.ok();
    assert!(stack.run("fleet plan kv.fleet --save kv.plan").await?.ok().stderr.contains("is kept"));
    stack.run("cloud -y -a delvol_on_destroy db2 kv2 device=/dev/sdf").await?.ok();

    for line in ["apply --plan site.plan", "fleet apply --plan kv.plan"] {
        stack.run(line).await?.fails_with(&["changed after the plan"]);
    }
    assert_eq!(living(sim), ["db1", "db2", "kv1", "kv2"]);
    assert!(stack.run("fleet scale kv 1 --dry-run").await?.ok().stderr.contains("is deleted"));
    Ok(())
}
