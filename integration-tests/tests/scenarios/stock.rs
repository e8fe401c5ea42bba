//! Plain Debian 12 becomes a minion through the real bootstrap-salt.sh, apt, systemd and cloud-init.

use std::{fs, sync::Arc, time::Duration};

use anyhow::Result;
use natron_lab::{
    guests::stock::{OUTSIDE, StockGuests},
    master::{Master, Salt},
    sim::{self, Sim},
    stack::{Ran, Stack, eventually},
};
use serde_json::{Value, json};

/// User data that keeps cloud-init busy, and leaves dpkg locked for a while after that, as a first upgrade does.
const SLOW_AND_LOCKED: &str = "#cloud-config
bootcmd: [sleep 10]
write_files:
  - path: /hold-dpkg
    content: |
      import fcntl, time
      with open('/var/lib/dpkg/lock-frontend', 'w') as lock:
          fcntl.lockf(lock, fcntl.LOCK_EX)
          time.sleep(50)
          print('dpkg is free', file=open('/order', 'a'), flush=True)
runcmd:
  - systemd-run python3 /hold-dpkg
  - sleep 30
  - echo cloud-init is done >>/order
";

/// For minions of a new master, since the `cloud` file names the port of the test's own.
const USUAL_PORT: &str = "minion: {master_port: 4506}";

struct Site {
    stack: Stack,
    sim: Sim,
    guests: Arc<StockGuests>,
    master: Master,
}

impl Site {
    /// salt-cloud's files, with the profile `debian`. No Salt is on the `PATH`.
    async fn new(salt: Salt, profile: &str) -> Result<Self> {
        let sim = Sim::start()?;
        let guests = StockGuests::attach(&sim)?;
        let mut master = Master::configured(salt, "interface: 0.0.0.0")?;
        master.run().await?;
        sim.add_key_pair("ops");
        sim.add_public_image(sim::IMAGE);
        let mut stack = Stack::new(sim.env())?;
        stack.set_env("SSL_CERT_FILE", &guests.authority);
        stack.write("cloud", &master.cloud_settings().replace("127.0.0.1", &OUTSIDE.to_string()))?;
        stack.write("ops.pem", &fs::read_to_string(guests.private_key())?)?;
        stack.write("slow.yaml", SLOW_AND_LOCKED)?;
        stack.add_provider(
            "aws",
            &format!("location: us-east-1\nprivate_key: {}/ops.pem", stack.etc().display()),
        )?;
        stack.add_profile("debian", "aws", &format!("deploy: True\n{profile}"))?;
        Ok(Self { stack, sim, guests, master })
    }

    /// With no deadline but Natron's own, since an installation takes minutes on a busy host.
    async fn run(&self, line: &str) -> Result<Ran> {
        let mut process = self.stack.spawn(&line.split(' ').collect::<Vec<_>>())?;
        while process.is_running() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        process.finish().await
    }

    fn read(&self, name: &str, path: &str) -> Result<String> {
        self.guests.read(&self.sim.named(name)[0].id, path)
    }

    /// The major version of the Salt package on the machine.
    fn installed(&self, name: &str, package: &str) -> Option<String> {
        let status = self.read(name, "/var/lib/dpkg/status").ok()?;
        let (_, entry) = status.split_once(&format!("Package: {package}\n"))?;
        Some(entry.split_once("Version: ")?.1.split('.').next()?.into())
    }

    async fn boot_id(&self, name: &str) -> Option<Value> {
        let answers = self
            .master
            .salt(&[name, "file.read", "/proc/sys/kernel/random/boot_id", "--timeout=10"])
            .await
            .ok()?;
        Some(answers[name].clone()).filter(|id| id.as_str().is_some_and(|id| id.trim().len() == 36))
    }

    async fn answers_after_a_reboot(&self, name: &str) -> Result<()> {
        let before = eventually("the minion", async || self.boot_id(name).await).await?;
        self.master.salt(&[name, "cmd.run", "systemd-run --on-active=2 systemctl reboot"]).await?;
        eventually("the minion to come back", async || self.boot_id(name).await.filter(|id| *id != before))
            .await
            .map(drop)
    }
}

#[tokio::test]
#[ignore = "needs root and minutes: make test-stock"]
async fn by_ssh_as_the_default_user_despite_a_slow_boot_and_a_held_lock() -> Result<()> {
    let site =
        Site::new(Salt::V3008, "userdata_file: slow.yaml\npreflight_cmds: ['echo installing >>/order']")
            .await?;
    // As `salt-cloud -u` left it in 2024.
    let old = "#!/bin/sh\n__ScriptVersion=\"2024.01.04\"\n_REPO_URL=\"repo.saltproject.io\"\nexit 1\n";
    site.stack.write("cloud.deploy.d/bootstrap-salt.sh", old)?;

    let told = site.run("cloud -p debian web1").await?.ok().stderr;
    assert!(
        told.contains("logged in as debian") && told.contains("2026.05.20 from https://github.com/"),
        "{told}"
    );
    assert_eq!(site.read("web1", "/order")?, "cloud-init is done\ndpkg is free\ninstalling\n");
    let log = site.run("logs web1").await?.ok().stdout;
    assert!(
        log.contains("2024.01.04 from cloud.deploy.d is not used") && log.contains("Salt installed!"),
        "{log}"
    );
    assert!(site.read("web1", "/etc/apt/preferences.d/salt-pin-1001")?.contains("version 3008."));
    site.answers_after_a_reboot("web1").await?;

    site.run("cloud -d -y web1").await?.ok();
    assert_eq!(site.master.accepted_keys(), [""; 0]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root and minutes: make test-stock"]
async fn by_user_data_despite_a_slow_boot_and_a_held_lock() -> Result<()> {
    let profile = "enroll: user-data\nscript_args: stable 3007\nuserdata_file: slow.yaml\nminion: {startup_states: highstate}";
    let site = Site::new(Salt::V3007, profile).await?;
    // The machine's own part of the user data comes after this, and meets the lock.
    site.stack.write("slow.yaml", &SLOW_AND_LOCKED.replace("sleep 30", "sleep 1"))?;
    site.master.write("srv/salt/top.sls", "base: {'*': [mark]}")?;
    site.master.write("srv/salt/mark.sls", "echo highstate >>/runs: cmd.run")?;

    site.run("cloud -p debian web1").await?.ok();
    assert!(site.read("web1", "/var/log/cloud-init-output.log")?.contains("Aware of the lock"));
    assert_eq!(site.installed("web1", "salt-minion").unwrap(), "3007");
    assert_eq!(site.read("web1", "/runs")?, "highstate\n");
    site.answers_after_a_reboot("web1").await?;
    eventually("the usual run at a start", async || {
        site.read("web1", "/runs").ok().filter(|runs| runs.lines().count() == 2)
    })
    .await?;
    Ok(())
}

#[tokio::test]
#[ignore = "needs root and minutes: make test-stock"]
async fn a_new_master_gets_minions_of_its_own_version() -> Result<()> {
    let site = Site::new(Salt::V3008, USUAL_PORT).await?;
    let boss = "boss: {make_master: True, script_args: stable 3007, master: {user: salt, worker_threads: 3}}";
    let web = "web1: {start_action: cmd.run 'touch /reached'}";
    site.stack.write("site.map", &format!("debian:\n  - {boss}\n  - {web}\n"))?;

    site.run("cloud -m site.map -y").await?.ok();
    assert_eq!(site.installed("boss", "salt-master").unwrap(), "3007");
    assert_eq!(site.installed("web1", "salt-minion").unwrap(), "3007");
    assert!(site.read("web1", "/reached").is_ok() && site.master.accepted_keys().is_empty());
    Ok(())
}

#[tokio::test]
#[ignore = "needs root and minutes: make test-stock"]
async fn make_minion_false_gives_a_master_alone_or_no_salt_at_all() -> Result<()> {
    let site = Site::new(Salt::V3008, USUAL_PORT).await?;
    let map = "debian:
  - boss: {make_master: True, make_minion: False, master: {worker_threads: 3}}
  - web1: {start_action: state.single cmd.run 'name=echo no disk >&2; exit 3'}
  - plain: {make_minion: False, inline_script: [touch /ran]}
";
    site.stack.write("site.map", map)?;

    let failed = site.run("apply site.map -y --out json").await?.fails_with(&["retcode:", "no disk"]).json();
    let status = |name: &str| failed["machines"][name]["status"].clone();
    assert_eq!(["boss", "plain", "web1"].map(status), ["ready", "ready", "failed"]);
    assert!(
        site.installed("boss", "salt-master").is_some() && site.installed("boss", "salt-minion").is_none()
    );
    assert!(site.read("plain", "/ran").is_ok() && site.installed("plain", "salt-common").is_none());

    site.stack.write("site.map", &map.replace("exit 3", "true"))?;
    site.run("apply site.map -y").await?.ok();
    assert_eq!(site.run("logs web1").await?.ok().stdout.matches("Salt installed!").count(), 1);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root and minutes: make test-stock"]
async fn a_map_of_three_with_requires_and_a_startup_state() -> Result<()> {
    let mut site =
        Site::new(Salt::V3007, "ssh_username: debian\nminion:\n  startup_states: highstate").await?;
    // As on a master's host.
    let path = format!("{}:{}", std::env::var("PATH")?, Salt::V3007.venv()?.join("bin").display());
    site.stack.set_env("PATH", path);
    site.master.write("srv/salt/top.sls", "base:\n  '*': [base]\n")?;
    let states =
        "hello: pkg.installed\n\n/etc/role:\n  file.managed:\n    - contents: {{ grains['role'] }}\n";
    site.master.write("srv/salt/base.sls", states)?;
    let map = "debian:
  - db1:
      grains: {role: db}
{% for number in [1, 2] %}
  - web{{ number }}:
      grains: {role: web}
      requires: [db1]
{% endfor %}";
    site.stack.write("cloud.maps.d/shop.map", map)?;

    let told = site.run("cloud -m cloud.maps.d/shop.map -P -y").await?.ok().stderr;
    assert!(told.contains("/salt/cloud/deploy/bootstrap-salt.sh"), "{told}");
    let events = site.run("events --no-follow --out json").await?.ok().stdout;
    let events: Vec<Value> = events.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let ready =
        events.iter().position(|event| event["machine"] == "db1" && event["kind"] == "ready").unwrap();
    let first_web =
        events.iter().position(|event| event["machine"] != "db1" && event["step"] == "queued").unwrap();
    assert!(ready < first_web, "{events:#?}");
    let greeting = |role| format!("Hello, world!\n{role}");
    let expected = json!({"db1": greeting("db"), "web1": greeting("web"), "web2": greeting("web")});
    assert_eq!(site.master.salt(&["*", "cmd.shell", "hello; cat /etc/role"]).await?, expected);
    assert_eq!(site.installed("web2", "salt-minion").unwrap(), "3007");

    site.run("cloud -m cloud.maps.d/shop.map -d -y").await?.ok();
    assert!(site.sim.live_instances().is_empty() && site.master.accepted_keys().is_empty());
    Ok(())
}

/// Each YAML block is written to the file that its first line names, and each line of a `sh` block is run.
#[tokio::test]
#[ignore = "needs root and minutes: make test-stock"]
async fn the_tutorial_works_as_written() -> Result<()> {
    let site = Site::new(Salt::V3008, "").await?;
    let Site { stack, sim, master, .. } = &site;
    sim.add_foreign_image("us-east-1", "debian-12-amd64-20261101-1", "136693071363", true);
    sim.add_security_group("us-east-1", "minions", None);
    // The test's master has a folder and a port of its own.
    stack.write("cloud.conf.d/test.conf", &master.cloud_settings().replace("  master: 127.0.0.1\n", ""))?;

    for (name, text) in crate::balancers::haproxy::EXAMPLE {
        master.write(&format!("srv/salt/haproxy/{name}"), text)?;
    }

    let mut answers = Vec::new();
    for block in include_str!("../../../docs/tutorial.md").split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("yaml", text) => {
                let path = text.lines().next().unwrap().strip_prefix("# /").unwrap();
                match path.strip_prefix("etc/salt/") {
                    Some(path) => {
                        stack.write(path, &text.replace("/etc/salt", stack.etc().to_str().unwrap()))?
                    }
                    None => master.write(path, text)?,
                }
            }
            ("sh", lines) => {
                for line in lines.lines() {
                    let words = shlex::split(line).unwrap();
                    match words.iter().map(String::as_str).collect::<Vec<_>>().split_first().unwrap() {
                        (&"natron", words) => {
                            drop(site.run(&words.join(" ").replace("/etc/salt/", "")).await?.ok())
                        }
                        (&"salt", words) => answers.push(master.salt(words).await?),
                        _ => panic!("the test cannot run {line}"),
                    }
                }
            }
            // The package's own test installs it, and the example has been copied above.
            (kind, _) => assert_eq!(kind, "console"),
        }
    }
    assert_eq!(
        answers,
        [
            json!({"first": true}),
            json!({"db1": "db", "web1": "web", "web2": "web"}),
            json!({"lb1": "site1\nsite2"})
        ]
    );
    assert!(
        sim.instances().len() == 7 && sim.live_instances().is_empty() && master.accepted_keys().is_empty()
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs root and minutes: make test-stock"]
async fn a_groups_member_by_the_printed_user_data_and_its_key_is_told_again_after_a_reboot() -> Result<()> {
    use crate::groups::{GROUP, settings};

    let mut site = Site::new(Salt::V3008, "").await?;
    site.stack.add_profile(
        "web",
        "aws",
        "deploy: True\nscript_args: stable 3008\nminion: {startup_states: highstate}",
    )?;
    site.stack.write("cloud.conf.d/natron.conf", &settings(120, "", Some(sim::QUEUE)))?;
    site.master.write("srv/salt/top.sls", "base: {'*': [mark]}")?;
    site.master.write("srv/salt/mark.sls", "touch /configured: cmd.run")?;
    site.stack.start_bus().await?;
    let _services = site.stack.up().await?;
    let script = site.run("user-data shop-web").await?.ok().stdout;
    site.sim.add_scaling_group(GROUP, &script, Some(Duration::from_secs(60)));
    let id = site.sim.scale_out(GROUP, 1)?.remove(0);
    while site.sim.lifecycle_state(GROUP, &id).as_deref() == Some("Pending:Wait") {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    let name = format!("web-{id}");
    assert_eq!(
        (site.sim.lifecycle_state(GROUP, &id).unwrap(), site.read(&name, "/configured")?),
        ("InService".into(), "".into())
    );

    let told = || {
        sim::Hosts::console(&*site.guests, &id)
            .unwrap_or_default()
            .matches(&format!("{id} key {name} "))
            .count()
    };
    let before = told();
    site.answers_after_a_reboot(&name).await?;
    eventually("its key on the console", async || (told() > before).then_some(())).await
}

#[tokio::test]
#[ignore = "needs root and minutes: make test-stock"]
async fn machines_of_a_baked_image_install_nothing_and_share_no_identity() -> Result<()> {
    let profile =
        "bake: {states: [packages]}\nminion: {startup_states: highstate}\nfile_map: {secret: /etc/secret}";
    let site = Site::new(Salt::V3008, profile).await?;
    site.stack.write("secret", "canary-file")?;
    site.master.write("srv/pillar/top.sls", "base: {'*': [all]}")?;
    site.master.write("srv/pillar/all.sls", "word: canary-pillar")?;
    site.master.write("srv/salt/top.sls", "base: {'*': [packages]}")?;
    site.master.write(
        "srv/salt/packages.sls",
        "hello: pkg.installed\n/etc/word: {file.managed: [contents: 'is {{ pillar.get('word') }}']}",
    )?;
    site.run("bake debian").await?.ok();
    site.run("create debian web1 web2").await?.ok();
    let image = site.guests.changes(&format!("image-{}", site.sim.named("web1")[0].image));
    assert_eq!(crate::images::files_with(&image.join("etc").join(".."), "canary-(file|pillar)"), "");
    for left_out in ["etc/salt/pki/minion", "etc/ssh/ssh_host_ed25519_key", "etc/salt/minion_id"] {
        assert!(!image.join(left_out).is_file() && !image.join(left_out).is_dir(), "{left_out}");
    }
    assert_eq!(fs::read_to_string(image.join("home/debian/.ssh/authorized_keys"))?, "");
    for file in ["/etc/machine-id", "/etc/ssh/ssh_host_ed25519_key", "/etc/salt/pki/minion/minion.pem"] {
        assert_ne!(site.read("web1", file)?, site.read("web2", file)?);
    }
    assert_eq!(site.read("web1", "/etc/word")?, "is canary-pillar\n");
    assert!(site.read("web1", "/var/lib/dpkg/status").is_err(), "it has installed something");
    site.answers_after_a_reboot("web1").await
}
