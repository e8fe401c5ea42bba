//! SIGKILL on either side of each effect, with another replica to finish.
//!
//! Work is held at a gate: it creates `/tmp/at-NAME` on its machine and waits for `/tmp/past-NAME`.

use std::fs::{self, File};

use anyhow::Result;
use futures::StreamExt;
use natron_lab::{
    guests::Image,
    master::{Master, Salt},
    stack::{TIMEOUT, eventually},
    testbed::Testbed,
};
use serde_json::json;

const GATES: [&str; 3] = ["boot", "script", "state"];
const GATE: &str = "#!/bin/sh\necho once >>/tmp/at-$1\nuntil [ -e /tmp/past-$1 ]; do sleep 0.2; done\n";

async fn gated_fleet() -> Result<Testbed> {
    let image = Image::with_minion(Salt::V3006)
        .file("/local-bin/gate", GATE)
        .file("/local-bin/cloud-init", "#!/bin/sh\nexec gate boot\n");
    let mut testbed = Testbed::new(Master::start(Salt::V3006).await?, image)?;
    testbed.master.write("srv/salt/top.sls", "base: {'*': [gate]}")?;
    testbed.master.write("srv/salt/gate.sls", "/usr/local/bin/gate state: cmd.run")?;
    testbed.add_profile("web", "preflight_cmds: [gate script]\nminion: {startup_states: highstate}")?;
    testbed.stack.start_bus().await?;
    Ok(testbed)
}

async fn open(testbed: &Testbed, name: &str, gates: &[&str]) -> Result<()> {
    for gate in gates {
        testbed.touch(name, &format!("/tmp/past-{gate}")).await?;
    }
    Ok(())
}

fn key_on_master(testbed: &Testbed, name: &str) -> Option<String> {
    fs::read_to_string(testbed.master.config_dir().join("pki/master/minions").join(name)).ok()
}

#[tokio::test]
async fn another_registrar_finishes_from_any_point() -> Result<()> {
    let testbed = gated_fleet().await?;
    let _rest = testbed.stack.serve_all_but(&["minion-registrar"]).await?;
    let mut first = testbed.stack.serve(&["minion-registrar"]).await?;

    // Each machine is named for its gate: before the key is accepted, after that, and after the installation.
    let creating = testbed.stack.spawn(&[&["create", "web"], &GATES[..]].concat())?;
    for (position, name) in GATES.into_iter().enumerate() {
        open(&testbed, name, &GATES[..position]).await?;
    }
    for name in GATES {
        testbed.await_file(name, &format!("/tmp/at-{name}")).await?;
    }
    let keys_before = GATES.map(|name| key_on_master(&testbed, name));
    assert_eq!(keys_before.each_ref().map(Option::is_some), [false, true, true]);
    let _second = testbed.stack.serve(&["minion-registrar"]).await?;
    first.kill();
    for name in GATES {
        open(&testbed, name, &GATES).await?;
    }

    creating.finish().await?.ok();
    assert_eq!(
        testbed.master.salt(&["*", "test.ping"]).await?,
        json!({"boot": true, "script": true, "state": true})
    );
    assert_ne!(key_on_master(&testbed, "script"), keys_before[1], "the first key died with its registrar");
    assert_eq!(key_on_master(&testbed, "state"), keys_before[2]);
    for name in GATES {
        assert_eq!(testbed.read(name, "/tmp/at-state")?, "once\n");
        assert!(super::uploads(&testbed, &testbed.guest(name).await?).is_empty());
    }
    Ok(())
}

#[tokio::test]
async fn another_bridge_finishes_from_any_point() -> Result<()> {
    let testbed = gated_fleet().await?;
    let _rest = testbed.stack.serve_all_but(&["salt-bridge"]).await?;
    let mut bridge = testbed.stack.serve(&["salt-bridge"]).await?;
    let bus = testbed.stack.bus().await?;
    // While the test holds the key store's lock, a bridge waits just short of its effect.
    let store = File::open(testbed.master.config_dir().join("pki/master"))?;
    let mut replace_bridge = async || {
        let next = testbed.stack.serve(&["salt-bridge"]).await?;
        std::mem::replace(&mut bridge, next).kill();
        anyhow::Ok(())
    };
    let awaits_lock = async || {
        let inode = format!(":{} ", std::os::unix::fs::MetadataExt::ino(&store.metadata().ok()?));
        let locks = fs::read_to_string("/proc/locks").ok()?;
        locks.lines().any(|lock| lock.contains("->") && lock.contains(&inode)).then_some(())
    };

    store.lock()?;
    let creating = testbed.stack.spawn(&["create", "web", "web1"])?;
    open(&testbed, "web1", &["boot"]).await?;
    eventually("the bridge to reach the key store", awaits_lock).await?;
    replace_bridge().await?;
    store.unlock()?;
    eventually("the key", async || key_on_master(&testbed, "web1")).await?;
    replace_bridge().await?;

    // The highstate returns while no bridge is following it.
    open(&testbed, "web1", &["script"]).await?;
    testbed.await_file("web1", "/tmp/at-state").await?;
    let mut asked_again = bus.core().subscribe("natron.v1.call.bridge.run.*").await?;
    replace_bridge().await?;
    open(&testbed, "web1", &["state"]).await?;
    assert!(creating.finish().await?.ok().stderr.contains("state 1 of 1"));
    tokio::time::timeout(TIMEOUT, asked_again.next()).await?;
    assert_eq!(testbed.read("web1", "/tmp/at-state")?, "once\n");

    store.lock()?;
    let destroying = testbed.stack.spawn(&["destroy", "-y", "web1"])?;
    eventually("the bridge to reach the key store", awaits_lock).await?;
    replace_bridge().await?;
    store.unlock()?;
    eventually("the key to go", async || key_on_master(&testbed, "web1").is_none().then_some(())).await?;
    replace_bridge().await?;
    destroying.finish().await?.ok();
    Ok(())
}

#[tokio::test]
async fn a_destroy_stops_an_enrolment_and_frees_its_place() -> Result<()> {
    let testbed = gated_fleet().await?;
    testbed
        .stack
        .write("cloud", &format!("{}natron: {{enrol_concurrency: 1}}\n", testbed.master.cloud_settings()))?;
    // Nothing listens there, so only the destroy can end this enrolment.
    testbed.add_profile("deaf", &format!("ssh_port: {}", natron_lab::stack::free_port()?))?;
    let _natron = testbed.stack.up().await?;

    let mut stuck = testbed.stack.spawn(&["create", "deaf", "deaf"])?;
    stuck.says("waiting for SSH").await?;
    let mut next = testbed.stack.spawn(&["create", "web", "web1"])?;
    next.says("enrolling").await?;
    assert!(!next.stderr().contains("waiting for SSH"));
    testbed.stack.run("destroy -y deaf").await?.ok();
    next.says("waiting for SSH").await
}
