//! salt-cloud's SSH and deploy settings, and the ways in which a deploy fails.

use std::fs;

use anyhow::Result;
use natron_lab::{
    child_guard::ChildGuard,
    guests::{Guests, Image, PASSWORD},
    master::{Master, Salt},
    stack::eventually,
    testbed::Testbed,
};

use super::uploads;

/// For deploys that fail before a minion starts.
pub fn without_running_master(image: Image) -> Result<Testbed> {
    let master = Master::configured(Salt::V3008, "")?;
    fs::create_dir_all(master.config_dir().join("pki/master/minions"))?;
    Testbed::new(master, image)
}

#[tokio::test]
async fn every_deploy_setting_reaches_the_machine_through_a_gateway() -> Result<()> {
    let image = Image::bare(Salt::V3006).user("admin").strict_sudo();
    let testbed = Testbed::new(Master::start(Salt::V3006).await?, image)?;
    let gateway = Guests::new(Image::bare(Salt::V3006).user("jump"))?;
    gateway.start("gateway", &[[127, 0, 0, 1].into()])?;
    testbed.stack.write("motd", "hello\n")?;
    testbed.stack.write("sign.pub", "signing key\n")?;
    testbed.stack.write(
        "cloud.deploy.d/own.sh",
        "#!/bin/sh\necho \"script {{ vm['name'] }} $* $GREETING\" >>/order\necho \"token $API_TOKEN\"\n\
         echo \"{{ vm['priv_key'] }}\"\nln -s /opt/salt/bin/salt-minion /usr/local/bin/\n",
    )?;
    let settings = format!(
        "ssh_gateway: 127.0.0.1:{port}\nssh_gateway_username: jump\nssh_gateway_password: {PASSWORD}\n\
         ssh_interface: private_ips\nsudo_password: {PASSWORD}\nscript: own\nscript_args: -x 'a b'\n\
         deploy_command: sh -u /tmp/.saltcloud/deploy.sh\nkeep_tmp: True\n\
         script_env: {{GREETING: it's me, API_TOKEN: hunter2}}\nfile_map: {{motd: /etc/new/motd}}\n\
         master_sign_pub_file: sign.pub\npreflight_cmds: ['echo preflight $(id -u) $(cat /etc/new/motd) >>/order']\n\
         inline_script: ['echo inline >>/order']",
        port = gateway.ssh_port(),
    );
    testbed.add_profile("web", &settings)?;

    let created = testbed.stack.run("create web web1").await?.ok();
    assert!(created.stderr.contains("logged in as admin"), "{}", created.stderr);
    assert!(gateway.read("gateway", "/var/log/console")?.contains("Accepted password for jump"));
    assert_eq!(testbed.read("web1", "/order")?, "preflight 0 hello\nscript web1 -x a b it's me\ninline\n");
    assert_eq!(testbed.read("web1", "/etc/salt/pki/minion/master_sign.pub")?, "signing key\n");
    assert!(uploads(&testbed, &testbed.guest("web1").await?)[0].join("deploy.sh").exists());

    let log = testbed.stack.run("logs web1").await?.ok().stdout;
    assert!(log.contains("token <redacted>"), "{log}");
    let private_key = testbed.read("web1", "/etc/salt/pki/minion/minion.pem")?;
    for secret in private_key.lines().chain([PASSWORD, "hunter2"]) {
        assert!(!log.contains(secret), "{secret} is in:\n{log}");
    }
    Ok(())
}

#[tokio::test]
async fn the_real_bootstrap_script_configures_a_host_known_from_its_console() -> Result<()> {
    let testbed = Testbed::new(Master::start(Salt::V3007).await?, Image::with_minion(Salt::V3007))?;
    let script = fs::read_to_string(Salt::V3008.bootstrap_script()?)?;
    testbed.stack.write("cloud.deploy.d/bootstrap-salt.sh", &script)?;
    let settings = "script_args: -C -X\nforce_minion_config: True\ntty: False\nknown_hosts_file: known_hosts";
    testbed.add_profile("web", settings)?;

    let creating = testbed.stack.spawn(&["create", "web", "web1"])?;
    let (guest, host_key) =
        (testbed.guest("web1").await?, testbed.read("web1", "/etc/ssh/ssh_host_ed25519_key.pub")?);
    let console = format!("-----BEGIN SSH HOST KEY KEYS-----\n{host_key}-----END SSH HOST KEY KEYS-----\n");
    testbed.sim.set_console_output(&guest, &console);
    creating.finish().await?.ok();

    assert!(fs::read_to_string(testbed.stack.etc().join("known_hosts"))?.contains(host_key.trim()));
    let log = testbed.stack.run("logs web1").await?.ok().stdout;
    assert!(log.contains("Running config_salt()") && log.contains("Salt configured"), "{log}");
    Ok(())
}

#[tokio::test]
async fn a_failed_script_leaves_evidence_and_a_retry_refuses_another_host_key() -> Result<()> {
    let testbed = without_running_master(Image::bare(Salt::V3008))?;
    testbed.stack.write("cloud.deploy.d/broken.sh", "#!/bin/sh\necho no such package >&2\nexit 7\n")?;
    testbed.add_profile("web", "script: broken")?;

    let failure = ["the deploy script ended with status 7", "no such package"];
    testbed.stack.run("create web web1").await?.fails_with(&failure);
    let guest = testbed.guest("web1").await?;
    assert!(uploads(&testbed, &guest).is_empty());
    assert!(testbed.stack.run("logs web1").await?.ok().stdout.contains(&format!("Booting {guest}")));
    testbed.stack.run("retry web1").await?.fails_with(&failure);

    testbed.guests.stop(&guest);
    fs::remove_dir_all(testbed.guests.path(&guest, "/"))?;
    natron_lab::sim::Hosts::boot(&*testbed.guests, &testbed.sim.named("web1")[0].host());
    testbed.stack.run("retry web1").await?.fails_with(&["which is not the one known for it"]);
    assert!(!testbed.read("web1", "/var/log/console")?.contains("Accepted"));

    testbed.stack.run("destroy -y web1").await?.ok();
    assert_eq!(testbed.master.accepted_keys(), [""; 0]);
    Ok(())
}

/// An agent that holds the guests' key.
pub async fn start_agent(testbed: &mut Testbed) -> Result<ChildGuard> {
    let socket = testbed.stack.root().join("agent");
    testbed.stack.set_env("SSH_AUTH_SOCK", &socket);
    let agent = ChildGuard::spawn("ssh-agent", |agent| {
        agent.args(["-D", "-a"]).arg(&socket).stdout(std::process::Stdio::null());
    })?;
    let mut add = testbed.stack.command("ssh-add");
    add.arg(testbed.guests.private_key());
    eventually("the agent", async || add.output().ok().filter(|added| added.status.success())).await?;
    Ok(agent)
}

#[tokio::test]
async fn an_agent_is_asked_when_the_key_is_refused() -> Result<()> {
    let mut testbed = without_running_master(Image::bare(Salt::V3008))?;
    let _agent = start_agent(&mut testbed).await?;
    let others = Guests::new(Image::bare(Salt::V3008))?;
    let login = format!("private_key: {}\nssh_agent: True", others.private_key().display());
    testbed.stack.write("cloud.deploy.d/mark.sh", "#!/bin/sh\necho in >/mark\n")?;
    testbed.add_profile("web", &format!("{login}\nscript: mark"))?;
    testbed.stack.run("create web web1").await?.fails_with(&["no salt-minion is installed"]);
    assert_eq!(testbed.read("web1", "/mark")?, "in\n");
    Ok(())
}

#[tokio::test]
async fn each_failure_to_get_in_names_its_cause() -> Result<()> {
    let testbed = without_running_master(Image::with_minion(Salt::V3008).user("ops").strict_sudo())?;
    let closed = format!("ssh_port: {}\nssh_connect_timeout: 1", natron_lab::stack::free_port()?);
    let cases = [
        (closed.as_str(), "(`ssh_connect_timeout`) for SSH on 127."),
        ("wait_for_passwd_timeout: 1", "refused ec2-user, centos, ubuntu, admin, bitnami, root"),
        ("ssh_username: ops", "sudo: a password is required"),
        ("ssh_username: ops\ntty: False", "you must have a tty"),
        ("ssh_username: ops\nsudo_password: wrong", "sudo refused `sudo_password`"),
        ("ssh_username: ops\ntmp_dir: /usr/upload", "`tmp_dir` cannot be used"),
    ];
    let mut map = String::new();
    for (number, (settings, _)) in cases.iter().enumerate() {
        testbed.add_profile(&format!("p{number}"), settings)?;
        map += &format!("p{number}: [m{number}]\n");
    }
    testbed.stack.write("map", &map)?;

    let result = testbed.stack.run("apply map -y --out json").await?.fails_with(&[]).json();
    for (number, (_, cause)) in cases.iter().enumerate() {
        let machine = &result["machines"][format!("m{number}")];
        assert!(
            machine["error"]["message"].as_str().unwrap().contains(cause),
            "{cause:?} is not in {machine}"
        );
        assert!(uploads(&testbed, &testbed.guest(&format!("m{number}")).await?).is_empty());
    }
    assert_eq!(testbed.master.accepted_keys(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_minion_that_cannot_find_its_master_says_so() -> Result<()> {
    let testbed = Testbed::new(Master::start(Salt::V3006).await?, Image::with_minion(Salt::V3006))?;
    testbed
        .stack
        .write("cloud", &format!("{}natron: {{minion_timeout: 1}}\n", testbed.master.cloud_settings()))?;
    testbed.add_profile("web", "minion: {master: nowhere.invalid}\ninline_script: ['until grep -qs nowhere /var/log/salt/minion; do sleep 1; done']")?;

    let texts = ["(`natron.minion_timeout`) for the minion web1", "its log ends:", "nowhere.invalid"];
    testbed.stack.run("create web web1").await?.fails_with(&texts);
    Ok(())
}

#[tokio::test]
async fn a_failed_inline_script_fails_the_machine_and_ends_the_script() -> Result<()> {
    let testbed = Testbed::new(Master::start(Salt::V3008).await?, Image::with_minion(Salt::V3008))?;
    testbed.add_profile("web", "inline_script: ['exit 3', 'touch /later']")?;
    testbed.stack.run("create web web1").await?.fails_with(&["command 1 of `inline_script`"]);
    assert!(testbed.read("web1", "/later").is_err());
    Ok(())
}

#[tokio::test]
async fn a_host_that_is_not_the_one_on_the_console_gets_no_secret_and_no_key() -> Result<()> {
    let testbed = Testbed::new(Master::start(Salt::V3008).await?, Image::with_minion(Salt::V3008))?;
    let consoles = testbed.sim.hold_before("GetConsoleOutput");
    let creating = testbed.stack.spawn(&["create", "web", "web1"])?;
    let guest = testbed.guest("web1").await?;
    let key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB";
    testbed.sim.set_console_output(
        &guest,
        &format!("-----BEGIN SSH HOST KEY KEYS-----\n{key}\n-----END SSH HOST KEY KEYS-----\n"),
    );
    consoles.release();
    creating.finish().await?.fails_with(&["host key"]);
    assert!(testbed.master.accepted_keys().is_empty() && uploads(&testbed, &guest).is_empty());
    Ok(())
}
