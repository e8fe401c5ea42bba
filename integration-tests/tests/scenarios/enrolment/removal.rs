//! What a destroy does on the master: which key goes, and the session key after it.

use std::{fs, os::unix::net::UnixStream, path::PathBuf};

use anyhow::Result;
use natron_lab::{
    guests::{Guests, Image},
    master::{Master, Salt},
    stack::eventually,
    testbed::Testbed,
};
use natron_schemas::codec;
use serde_json::json;

use super::ssh::without_running_master;

/// With no `id`, as most have. It looks for a request to change its session key every second.
async fn master(salt: Salt, settings: &str) -> Result<(Master, Events)> {
    let mut master = Master::configured(salt, &format!("id: ''\nloop_interval: 1\n{settings}"))?;
    master.run().await?;
    let mut socket = UnixStream::connect(master.root().join("var/run/salt/master/master_event_pub.ipc"))?;
    let events = Events(master.root().join("events"));
    let mut file = fs::File::create(&events.0)?;
    std::thread::spawn(move || std::io::copy(&mut socket, &mut file));
    Ok((master, events))
}

/// A file with all that the master has fired.
struct Events(PathBuf);

impl Events {
    fn rotations(&self) -> usize {
        String::from_utf8_lossy(&fs::read(&self.0).unwrap()).matches("rotate_aes_key").count()
    }
}

#[tokio::test]
async fn one_rotation_cuts_off_a_removed_batch_and_spares_an_enrolment_under_way() -> Result<()> {
    let (master, events) = master(Salt::V3008, "").await?;
    let testbed = Testbed::new(master, Image::with_minion(Salt::V3008))?;
    let Testbed { stack, sim, master, .. } = &testbed;
    // An existing host, whose minion goes on running after the destroy.
    let hosts = Guests::new(Image::with_minion(Salt::V3008))?;
    hosts.start("old", &[[127, 0, 0, 1].into()])?;
    stack.write("cloud.providers.d/hosts.conf", "hosts: {driver: saltify}")?;
    let login = format!("ssh_port: {}, key_filename: {}", hosts.ssh_port(), hosts.private_key().display());
    stack.write(
        "cloud.profiles",
        &format!("host: {{provider: hosts, ssh_host: 127.0.0.1, ssh_username: ec2-user, {login}}}"),
    )?;
    stack.write("pair.map", "host: [old]\nweb: [web1]")?;
    stack.run("apply -y pair.map").await?.ok();
    testbed
        .add_profile("slow", "start_action: cmd.shell 'touch /begun; until test -e /go; do sleep 1; done'")?;
    let creating = stack.spawn(&["create", "slow", "stays"])?;
    testbed.await_file("stays", "/begun").await?;

    // The two keys go at different times, and the master looks in between.
    let terminations = sim.hold_before("TerminateInstances");
    let mut destroying = stack.spawn(&["destroy", "-y", "old", "web1"])?;
    destroying.says(": destroyed").await?;
    let is_asked_to_rotate = master.root().join("var/cache/salt/master/.dfn").exists();
    assert_eq!((master.accepted_keys().len(), is_asked_to_rotate, events.rotations()), (2, false, 0));
    terminations.release();
    destroying.finish().await?.ok();
    eventually("the rotation", async || (events.rotations() > 0).then_some(())).await?;

    let touched = master.tool("salt", &["--timeout=60", "*", "file.touch", "/after"]).await?;
    assert_eq!(touched, json!({"stays": true}));
    let pending = master.config_dir().join("pki/master/minions_pre/old");
    eventually("the removed minion to be turned away", async || pending.exists().then_some(())).await?;
    testbed.touch("stays", "/go").await?;
    creating.finish().await?.ok();
    assert!(hosts.read("old", "/after").is_err());
    stack.local_leaves().await?;
    assert_eq!(events.rotations(), 1);
    Ok(())
}

#[tokio::test]
async fn each_release_rotates_for_a_lone_command_unless_told_not_to() -> Result<()> {
    for (salt, rotates) in [(Salt::V3006, true), (Salt::V3007, true), (Salt::V3007, false)] {
        let (master, events) = master(salt, &format!("rotate_aes_key: {rotates}")).await?;
        let testbed = Testbed::new(master, Image::bare(salt))?;
        let Testbed { stack, sim, master, .. } = &testbed;
        sim.add_instance("us-east-1", "web1")?;
        master.write("etc/salt/pki/master/minions/web1", "key")?;

        stack.run("destroy -y web1").await?.ok();
        stack.local_leaves().await?;
        assert_eq!(master.accepted_keys(), [""; 0]);
        // The master takes the request away just before it acts on it.
        let request = master.root().join("var/cache/salt/master/.dfn");
        eventually("the master to look", async || (!request.exists()).then_some(())).await?;
        master.tool("salt-run", &["test.arg"]).await?;
        assert_eq!(events.rotations(), usize::from(rotates), "{salt:?}");
    }
    Ok(())
}

#[tokio::test]
async fn the_key_of_an_unmanaged_machine_is_found_under_its_domain_and_a_namesakes_stays() -> Result<()> {
    let testbed = without_running_master(Image::bare(Salt::V3008))?;
    let Testbed { stack, sim, master, .. } = &testbed;
    testbed.add_profile("web", "minion: {append_domain: shop.example}")?;
    testbed.add_profile("db", "use_fqdn: True\ndomain: data.example")?;
    let own = ["db1.data.example", "mapped.map.example", "web1.shop.example"];
    let others = [
        "both.data.example",
        "both.shop.example",
        "lone.other.example",
        "mapped.shop.example",
        "web1",
        "web1.other.example",
        "web10.shop.example",
    ];
    for id in own.iter().chain(&others) {
        master.write(&format!("etc/salt/pki/master/minions/{id}"), "key")?;
    }
    for name in ["both", "db1", "lone", "mapped", "web1"] {
        sim.add_instance("us-east-1", name)?;
    }
    // No file that Natron reads names its domain, but its grains tell whose key it is.
    let grains = master.root().join("var/cache/salt/master/grains");
    fs::create_dir_all(&grains)?;
    let addresses: Vec<_> =
        testbed.host("mapped").unwrap().addresses.iter().map(ToString::to_string).collect();
    fs::write(grains.join("mapped.map.example.p"), codec::encode(&json!({"ipv4": addresses})))?;

    stack.run("inventory import db1").await?.ok();
    let told = stack.run("destroy -y both db1 lone mapped web1").await?.ok().stderr;
    assert_eq!(master.accepted_keys(), others);
    assert!(told.contains("may be another machine's: both.data.example, both.shop.example"), "{told}");
    Ok(())
}
