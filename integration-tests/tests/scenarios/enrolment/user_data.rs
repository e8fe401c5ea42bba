//! `enroll: user-data`, with Debian's cloud-init.

use std::fs;

use anyhow::Result;
use natron_lab::{
    guests::{Guests, Image},
    master::{Master, Salt},
    sim::Calls,
    stack::{eventually, free_port},
    testbed::Testbed,
};
use serde_json::json;

/// Nothing listens on its SSH port, and it has no key to log in with.
fn add_profile(testbed: &Testbed, more: &str) -> Result<()> {
    testbed.stack.add_provider("aws", &format!("location: us-east-1\nssh_port: {}", free_port()?))?;
    testbed.add_profile("web", &format!("enroll: user-data\n{more}"))
}

#[tokio::test]
async fn a_batch_enrols_itself_and_a_host_that_claims_an_id_is_never_accepted() -> Result<()> {
    let testbed =
        Testbed::new(Master::start(Salt::V3008).await?, Image::with_minion(Salt::V3008).with_cloud_init())?;
    let Testbed { stack, sim, master, .. } = &testbed;
    stack.write(
        "own.yaml",
        "#cloud-config\nwrite_files: [{path: /written, content: grüß}]\nruncmd: [touch /ran]\n",
    )?;
    master.write("srv/salt/top.sls", "base: {'*': [mark]}")?;
    master.write("srv/salt/mark.sls", "echo once >>/marked: cmd.run")?;
    let minion = "minion: {acceptance_wait_time: 1, startup_states: highstate}";
    add_profile(&testbed, &format!("userdata_file: own.yaml\ngrains: {{role: web}}\n{minion}"))?;
    let held =
        |folder: &str| fs::read_to_string(master.config_dir().join("pki/master").join(folder).join("web1"));

    let settings = format!(
        "id: web1\nmaster: 127.0.0.1\nmaster_port: {}\nacceptance_wait_time: 1\nrejected_retry: True\n",
        master.port()
    );
    let image = Image::with_minion(Salt::V3008).file("/etc/salt/minion", &settings);
    let other = Guests::new(image.file("/etc/rc.local", "salt-minion --daemon"))?;
    other.start("other", &[[127, 0, 0, 1].into()])?;
    let claimed = eventually("the other host's key to be pending", async || held("minions_pre").ok()).await?;

    // Until a console has been read, no key is accepted, though both minions call.
    let consoles = sim.hold_before("GetConsoleOutput");
    let creating = stack.launch_together(sim, "web", ["web1", "web2"]).await?;
    let web2_waits = async || master.config_dir().join("pki/master/minions_pre/web2").exists().then_some(());
    eventually("web2's key to be pending", web2_waits).await?;
    assert_eq!(master.accepted_keys(), [""; 0]);
    consoles.release();
    assert!(creating.finish().await?.ok().stderr.contains("state 1 of 1"));

    assert_eq!(held("minions")?.trim(), testbed.read("web1", "/etc/salt/pki/minion/minion.pub")?.trim());
    let is_denied = async || held("minions_denied").ok().filter(|denied| denied.contains(claimed.trim()));
    eventually("the other host to be denied", is_denied).await?;
    let grains = async |name| anyhow::Ok(json!({"nodename": testbed.guest(name).await?, "role": "web"}));
    let expected = json!({"web1": grains("web1").await?, "web2": grains("web2").await?});
    assert_eq!(master.salt(&["*", "grains.item", "nodename", "role"]).await?, expected);

    let user_data = String::from_utf8(sim.named("web1")[0].user_data.clone())?;
    assert!(!user_data.contains("PRIVATE KEY"), "{user_data}");
    let files = ["/written", "/ran", "/marked"].map(|path| testbed.read("web2", path).unwrap());
    assert_eq!(files, ["grüß", "", "once\n"]);
    assert!(testbed.read("web2", "/etc/salt/minion.d/zz-natron-first-run.conf").is_err());

    stack.run("destroy -y web1 web2").await?.ok();
    assert_eq!(master.accepted_keys(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_batch_is_enrolled_before_it_is_named_and_ready_only_afterwards() -> Result<()> {
    let image = Image::with_minion(Salt::V3008).with_cloud_init();
    let testbed = Testbed::new(Master::start(Salt::V3008).await?, image)?;
    let Testbed { stack, sim, master, .. } = &testbed;
    testbed.add_profile("web", "enroll: user-data\nminion: {acceptance_wait_time: 1}")?;
    testbed.add_profile("db", "")?;
    let naming = sim.hold_before("CreateTags");
    let mut jobs = [
        stack.launch_together(sim, "web", ["web1", "web2"]).await?,
        stack.launch_together(sim, "db", ["db1", "db2"]).await?,
    ];
    let hosts = async || {
        // For a minion that has yet to connect, Salt gives a sentence in place of the answer.
        let answers =
            master.tool("salt", &["--static", "--timeout=10", "*", "grains.get", "nodename"]).await.ok()?;
        let is_id = |host: &&serde_json::Value| host.as_str().is_some_and(|host| host.starts_with("i-"));
        answers.as_object().filter(|all| all.values().filter(is_id).count() == 4).cloned()
    };
    eventually("four keys", async || (master.accepted_keys().len() == 4).then_some(())).await?;
    let hosts = eventually("four minions", hosts).await?;
    assert!(sim.instances().iter().all(|instance| instance.name().is_none()));
    assert!(jobs.iter_mut().all(|job| job.is_running() && !job.stderr().contains("ready")));

    naming.release();
    for job in jobs {
        job.finish().await?.ok();
    }
    for (minion, host) in hosts {
        assert_eq!(host, sim.named(&minion)[0].id, "{minion}");
    }
    Ok(())
}

#[tokio::test]
async fn large_user_data_is_compressed_and_a_failure_on_the_machine_is_told() -> Result<()> {
    let testbed = super::ssh::without_running_master(Image::bare(Salt::V3008).with_cloud_init())?;
    let Testbed { stack, sim, .. } = &testbed;
    for (settings, complaint) in [
        ("file_map: {cloud: /etc/motd}", "`file_map` needs a login"),
        ("grains: {db_password: hunter2}", "`grains` holds a secret"),
        ("make_master: True", "makes a minion and nothing else"),
        ("tag: {cost centre: 7}", "EC2 refuses the tag `cost centre`"),
    ] {
        add_profile(&testbed, settings)?;
        stack.run("create web web1").await?.fails_with(&[complaint]);
    }
    assert!(sim.instances().is_empty());

    stack.write("own.sh", &format!("#!/bin/sh\n{}touch /ran\n", "# a long script\n".repeat(1000)))?;
    add_profile(&testbed, "userdata_file: own.sh")?;
    stack.run("create web web1").await?.fails_with(&["its user data failed: the image has no salt-minion"]);
    assert!(
        sim.named("web1")[0].user_data.starts_with(&[0x1f, 0x8b]) && testbed.read("web1", "/ran").is_ok()
    );
    assert_eq!(testbed.master.accepted_keys(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_proxy_a_console_on_the_screen_and_failed_console_calls_do_not_hide_the_report() -> Result<()> {
    // Nothing listens at the proxy, and only the serial port leads to the cloud.
    let boot = format!(
        "export http_proxy=http://127.0.0.1:{0} HTTP_PROXY=http://127.0.0.1:{0}\nmv /dev/console /dev/ttyS0\nmkdir /dev/console",
        free_port()?
    );
    let testbed = super::ssh::without_running_master(
        Image::bare(Salt::V3008).with_cloud_init().file("/etc/before-cloud-init", &boot),
    )?;
    let Testbed { stack, sim, .. } = &testbed;
    let mirror = format!("http://127.0.0.1:{}/bootstrap-salt.sh", free_port()?);
    stack.write("cloud.conf.d/mirror.conf", &format!("bootstrap_script_url: {mirror}"))?;
    add_profile(&testbed, "script_args: stable 3007")?;

    sim.refuse(Calls::to("GetConsoleOutput").times(2), "IncorrectInstanceState");
    let failure = format!("its user data failed: could not download {mirror}");
    stack.run("create web web1").await?.fails_with(&[
        "will try again",
        &failure,
        "set `bootstrap_script_url`",
    ]);

    sim.deny("GetConsoleOutput");
    stack.run("create web web2").await?.fails_with(&["ec2:GetConsoleOutput"]);
    Ok(())
}
