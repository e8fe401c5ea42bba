//! A map that brings its own master.

use anyhow::Result;
use natron_lab::{
    fleet::Fleet,
    guests::{INSTALLER, Image},
    master::{Master, Salt},
    stack::free_port,
};

#[tokio::test]
async fn a_new_master_gets_only_what_the_user_wrote_and_answers_for_its_minions() -> Result<()> {
    // The master beside Natron is never started, and must get no key.
    let fleet = Fleet::new(Master::configured(Salt::V3008, "")?, Image::bare(Salt::V3008))?;
    let (publish, ret) = (free_port()?, free_port()?);
    fleet.stack.write("cloud.deploy.d/install.sh", INSTALLER)?;
    fleet.add_profile("web", &format!("script: install\nminion: {{master_port: {ret}}}"))?;
    let settings = format!("{{publish_port: {publish}, ret_port: {ret}, worker_threads: 3}}");
    let map = format!(
        "web:\n  - web1: {{start_action: test.version}}\n  - web2\n  - boss: {{make_master: True, master: {settings}}}"
    );
    fleet.stack.write("site.map", &map)?;

    // A machine is ready only once the new master has pinged it.
    fleet.stack.run("apply -y site.map").await?.ok();
    let expected = format!("publish_port: {publish}\nret_port: {ret}\nworker_threads: 3\n");
    assert_eq!(fleet.read("boss", "/etc/salt/master")?, expected);
    let address = fleet.sim.named("boss")[0].public_ip.unwrap().to_string();
    for name in ["web1", "web2"] {
        let minion = fleet.read(name, "/etc/salt/minion")?;
        assert!(minion.contains(&address) && minion.contains("master_finger"), "{minion}");
        let key = fleet.read(name, "/etc/salt/pki/minion/minion.pub")?;
        assert_eq!(fleet.read("boss", &format!("/etc/salt/pki/master/minions/{name}"))?, key);
    }
    assert!(fleet.master.accepted_keys().is_empty());
    fleet.stack.run("destroy -y -m site.map").await?.ok();
    Ok(())
}
