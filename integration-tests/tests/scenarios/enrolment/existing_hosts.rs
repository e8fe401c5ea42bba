//! The saltify driver and `-b`.

use std::net::TcpStream;

use anyhow::Result;
use natron_lab::{
    guests::{Image, PASSWORD},
    master::{Master, Salt},
    testbed::Testbed,
};
use serde_json::json;

#[tokio::test]
async fn hosts_join_by_key_agent_or_password_and_outlive_their_destroy() -> Result<()> {
    let mut testbed = Testbed::new(Master::start(Salt::V3008).await?, Image::with_minion(Salt::V3008))?;
    let _agent = super::ssh::start_agent(&mut testbed).await?;
    let Testbed { stack, guests, master, .. } = &testbed;
    let (port, addresses) = (guests.ssh_port(), ["127.0.0.11", "127.0.0.12", "127.0.0.13"]);
    for (guest, address) in ["keyed", "trusting", "asking"].into_iter().zip(addresses) {
        guests.start(guest, &[address.parse()?])?;
    }
    let provider =
        format!("driver: saltify, ssh_port: {port}, ssh_username: ec2-user, allowed_hosts: [127.0.0.12/30]");
    stack.write("cloud.providers.d/hosts.conf", &format!("hosts: {{{provider}}}"))?;
    let profiles = format!(
        "by-key: {{provider: hosts, ssh_host: 127.0.0.11, key_filename: {}}}\n\
         by-agent: {{provider: hosts, ssh_agent: True}}",
        guests.private_key().display()
    );
    stack.write("cloud.profiles.d/hosts.conf", &profiles)?;

    stack.run("create by-key db1 db2").await?.fails_with(&["would both be the host 127.0.0.11"]);
    stack.run("create by-agent 127.0.0.11").await?.fails_with(&["`allowed_hosts` does not list"]);
    stack.run("cloud -b 127.0.0.13 ssh_host=127.0.0.11").await?.fails_with(&["only a provider or profile"]);
    assert!(!guests.read("keyed", "/var/log/console")?.contains("Accepted"));

    let password = format!("password={PASSWORD}");
    let bootstrap = ["cloud", "-b", "127.0.0.13", "db3", &password, "grains.role=db"];
    let (by_key, by_agent, by_password) = tokio::try_join!(
        stack.run("create by-key db1"),
        stack.run("cloud -p by-agent 127.0.0.12"),
        stack.natron(&bootstrap)
    )?;
    for ran in [by_key.ok(), by_agent.ok(), by_password.ok()] {
        assert!(!(ran.stdout + &ran.stderr).contains(PASSWORD));
    }
    let expected = json!({
        "db1": {"nodename": "keyed", "role": ""},
        "127.0.0.12": {"nodename": "trusting", "role": ""},
        "db3": {"nodename": "asking", "role": "db"},
    });
    assert_eq!(master.salt(&["*", "grains.item", "nodename", "role"]).await?, expected);
    let listed = stack.run("cloud -Q --out json").await?.ok().json();
    assert_eq!(listed["hosts"]["saltify"].as_object().unwrap().len(), 3, "{listed}");

    stack.run("destroy -y db1 127.0.0.12 127.0.0.13").await?.ok();
    assert_eq!(master.accepted_keys(), [""; 0]);
    assert!(addresses.iter().all(|address| TcpStream::connect((*address, port)).is_ok()));
    Ok(())
}
