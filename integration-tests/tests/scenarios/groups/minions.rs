//! Members that run the printed user data under Debian's cloud-init, with a real master.

use natron_lab::sim::Calls;
use std::{fs, time::Duration};

use anyhow::Result;
use natron_lab::{
    guests::{Guests, Image},
    master::{Master, Salt},
    sim::{Hosts, QUEUE, Sim},
    stack::eventually,
    testbed::Testbed,
};

use super::{GROUP, await_state, settings};

#[tokio::test]
async fn a_member_serves_only_once_configured_and_is_drained_and_an_outsider_is_denied() -> Result<()> {
    let mut testbed =
        Testbed::new(Master::start(Salt::V3008).await?, Image::with_minion(Salt::V3008).with_cloud_init())?;
    testbed.add_profile(
        "web",
        "keysize: 2048\nminion: {acceptance_wait_time: 1, startup_states: highstate, append_domain: shop}",
    )?;
    testbed.stack.write("cloud.conf.d/natron.conf", &settings(120, "drain: {state: drain}", Some(QUEUE)))?;
    testbed.stack.start_bus().await?;
    let _services = testbed.stack.up().await?;
    let Testbed { stack, sim, master, guests } = &testbed;
    master.write("srv/salt/top.sls", "base: {'*': [serve]}")?;
    master.write("srv/salt/serve.sls", "sleep 3; touch /configured: cmd.run")?;
    master.write("srv/salt/drain.sls", "sleep 3; echo drained >>/drained: cmd.run")?;
    let script = stack.run("user-data shop-web").await?.ok().stdout;
    assert!(!script.contains("PRIVATE KEY") && !script.contains("i-0"), "{script}");
    sim.add_scaling_group(GROUP, &script, Some(Duration::from_secs(30)));

    let consoles = sim.hold_before("GetConsoleOutput");
    let ids = sim.scale_out(GROUP, 2)?;
    let minion = format!("web-{}.shop", ids[0]);
    let claim = format!(
        "id: {minion}\nmaster: 127.0.0.1\nmaster_port: {}\nacceptance_wait_time: 1\nrejected_retry: True\n",
        master.port()
    );
    let image = Image::with_minion(Salt::V3008).file("/etc/salt/minion", &claim);
    let outsider = Guests::new(image.file("/etc/rc.local", "salt-minion --daemon"))?;
    outsider.start("outsider", &[[127, 0, 0, 1].into()])?;
    let held =
        |folder: &str| fs::read_to_string(master.config_dir().join("pki/master").join(folder).join(&minion));
    eventually("a claim", async || held("minions_pre").ok()).await?;
    assert_eq!(master.accepted_keys(), [""; 0]);
    consoles.release();
    for id in &ids {
        await_state(sim, id, Some("InService")).await?;
        guests.read(id, "/configured")?;
    }
    let key = |guests: &Guests, id: &str| guests.read(id, "/etc/salt/pki/minion/minion.pub").ok();
    assert_eq!(held("minions")?.trim(), key(guests, &ids[0]).unwrap().trim());
    let is_denied =
        async || held("minions_denied").ok()?.contains(key(&outsider, "outsider")?.trim()).then_some(());
    eventually("the outsider to be denied", is_denied).await?;
    drop(outsider);

    // A warning and the termination hook that follows it drain once between them.
    sim.send_message(Sim::spot_warning(&ids[0]));
    eventually("the drain", async || guests.read(&ids[0], "/drained").ok()).await?;
    for id in &ids {
        let completions = sim.hold_before(end_of_termination_hook(id));
        sim.scale_in(GROUP, id);
        completions.reached().await;
        assert_eq!(guests.read(id, "/drained")?, "drained\n");
        completions.release();
        await_state(sim, id, None).await?;
    }
    eventually("the keys to go", async || master.accepted_keys().is_empty().then_some(())).await?;

    master.write("srv/salt/serve.sls", "exit 1: cmd.run")?;
    let broken = sim.scale_out(GROUP, 1)?.remove(0);
    await_state(sim, &broken, None).await?;
    let completions = sim.calls_to("CompleteLifecycleAction");
    let of_broken = completions.iter().filter(|call| call.params.get("InstanceId") == Some(&*broken));
    let results: Vec<_> = of_broken.filter_map(|call| call.params.get("LifecycleActionResult")).collect();
    assert_eq!(results.first(), Some(&"ABANDON"), "{completions:#?}");
    eventually("its key to go", async || master.accepted_keys().is_empty().then_some(())).await
}

#[tokio::test]
async fn a_member_with_a_new_root_volume_is_enrolled_again_before_it_serves() -> Result<()> {
    let mut testbed =
        Testbed::new(Master::start(Salt::V3008).await?, Image::with_minion(Salt::V3008).with_cloud_init())?;
    testbed
        .add_profile("web", "keysize: 2048\nminion: {acceptance_wait_time: 1, startup_states: highstate}")?;
    testbed.stack.write("cloud.conf.d/natron.conf", &settings(120, "drain: {state: drain}", Some(QUEUE)))?;
    testbed.stack.start_bus().await?;
    let _services = testbed.stack.up().await?;
    let Testbed { stack, sim, master, guests } = &testbed;
    master.write("srv/salt/top.sls", "base: {'*': [serve]}")?;
    master.write("srv/salt/serve.sls", "touch /configured: cmd.run")?;
    master.write("srv/salt/drain.sls", "touch /drained: cmd.run")?;
    sim.add_scaling_group(
        GROUP,
        &stack.run("user-data shop-web").await?.ok().stdout,
        Some(Duration::from_secs(60)),
    );
    let id = sim.scale_out(GROUP, 1)?.remove(0);
    await_state(sim, &id, Some("InService")).await?;
    let (name, key) = (format!("web-{id}"), || guests.read(&id, "/etc/salt/pki/minion/minion.pub"));
    let (old_key, host) = (key()?, testbed.host(&name).unwrap());

    let completions = sim.hold_before(end_of_termination_hook(&id));
    sim.replace_root_volume(GROUP, &id);
    completions.reached().await;
    guests.read(&id, "/drained")?;
    guests.stop(&id);
    fs::rename(guests.path(&id, ""), guests.path("old-root-volume", ""))?;
    guests.boot(&host);
    completions.release();

    await_state(sim, &id, Some("InService")).await?;
    guests.read(&id, "/configured")?;
    assert_ne!(key()?, old_key);
    assert_eq!(master.salt(&[&name, "test.ping"]).await?, serde_json::json!({&name: true}));
    Ok(())
}

/// Another hook's completion can come late, or twice.
fn end_of_termination_hook(instance: &str) -> Calls {
    Calls::to("CompleteLifecycleAction")
        .with("InstanceId", instance)
        .with("LifecycleHookName", "natron-terminate")
}
