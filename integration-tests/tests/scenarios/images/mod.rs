//! Baked images, with a real master and guests whose disks are really copied.

mod clouds;
mod faults;
mod spares;

use std::{path::Path, process::Command};

use anyhow::Result;
use natron_lab::{
    guests::{INSTALLER, Image},
    master::{Master, Salt},
    sim::IMAGE,
    stack::{Stack, eventually},
    testbed::Testbed,
};
use serde_json::Value;

const BAKE: &str = "bake: {states: [web.packages], pillar: ['web:version']}";

/// Each run of a state leaves a line in /var/log/runs.
async fn testbed(salt: Salt) -> Result<Testbed> {
    // An external pillar reaches every minion, whatever the top file says.
    let mut master = Master::configured(salt, "ext_pillar: [cmd_yaml: 'echo \"vault: canary-external\"']")?;
    master.run().await?;
    master.write("srv/pillar/top.sls", "base: {'web*': [web]}")?;
    master.write("srv/pillar/web.sls", "web: {version: 1, password: canary-pillar}")?;
    master.write("srv/salt/top.sls", "base: {'*': [web.packages, web.site]}")?;
    master.write("srv/salt/web/files/motd", "hello\n")?;
    master.write(
        "srv/salt/web/packages.sls",
        "install: {cmd.run: [name: 'echo {{ grains.id }} >/opt/package', creates: /opt/package]}\n\
         /etc/motd: {file.managed: [source: 'salt://web/files/motd']}\n\
         /etc/seen: {file.managed: [contents: '{{ [pillar.get('web'), salt['pillar.items']()] | json }}']}\n",
    )?;
    master.write("srv/salt/web/site.sls", "site: {cmd.run: [name: 'echo site >>/var/log/runs']}")?;
    let testbed = Testbed::new(master, Image::bare(salt))?;
    testbed.stack.write("cloud.deploy.d/bootstrap-salt.sh", INSTALLER)?;
    testbed.add_profile("web", &format!("{BAKE}\nminion: {{startup_states: highstate}}"))?;
    Ok(testbed)
}

/// Each as `STATUS` or `STATUS: REASON`, with its id.
async fn images(stack: &Stack) -> Result<Vec<(String, String)>> {
    let listed: Value = serde_json::from_str(&stack.run("images --out json").await?.ok().stdout)?;
    let line = |image: &Value| {
        let words = [&image["status"], &image["reason"]].map(Value::as_str);
        (
            Vec::from_iter(words.into_iter().flatten()).join(": "),
            image["id"].as_str().unwrap_or_default().into(),
        )
    };
    Ok(listed["images"].as_array().unwrap().iter().map(line).collect())
}

async fn current_image(stack: &Stack) -> Result<String> {
    let current = async || images(stack).await.ok()?.into_iter().find(|(status, _)| status == "current");
    Ok(eventually("a current image", current).await?.1)
}

pub fn files_with(folder: &Path, pattern: &str) -> String {
    assert!(folder.join("etc").is_dir(), "{} is no disk", folder.display());
    String::from_utf8(
        Command::new("grep").args(["-rlE", "-D", "skip", pattern]).arg(folder).output().unwrap().stdout,
    )
    .unwrap()
}

#[tokio::test]
async fn an_image_has_the_states_and_no_secret_and_its_machines_share_no_identity() -> Result<()> {
    let testbed = testbed(Salt::V3008).await?;
    let Testbed { stack, sim, master, guests } = &testbed;
    stack.write("secret.txt", "canary-file")?;
    stack.write(
        "cloud.conf.d/sdb.conf",
        &format!("store: {{driver: yaml, files: [{}/sdb.yaml]}}", stack.etc().display()),
    )?;
    stack.write("sdb.yaml", "word: canary-sdb")?;
    let secrets = "file_map: {secret.txt: /etc/secret}\ngrains: {role: web, word: 'sdb://store/word'}\n\
                   script_env: {API_TOKEN: canary-env}\ninline_script: [echo canary-inline >/etc/inline]";
    testbed.add_profile(
        "web",
        &format!("{BAKE}\nminion: {{startup_states: highstate, db.pass: canary-minion}}\n{secrets}"),
    )?;

    let baked = stack.run("bake web").await?.ok();
    assert!(baked.stderr.contains("state 1 of 3: install"), "{}", baked.stderr);
    let image = current_image(stack).await?;
    assert!(sim.live_instances().is_empty() && master.accepted_keys().is_empty());
    let disk = guests.path(&format!("image-{image}"), "/");
    assert_eq!(files_with(&disk, "canary|PRIVATE KEY"), "");
    assert_eq!(
        std::fs::read_to_string(disk.join("etc/seen"))?,
        "[{\"version\": 1}, {\"web\": {\"version\": 1}}]\n"
    );
    stack.run("bake web").await?.ok();
    assert_eq!(sim.instances().len(), 1);

    stack.write("site.map", "web: [web1, web2]")?;
    stack.run("apply -y site.map").await?.ok();
    assert_eq!(sim.named("web1")[0].image, image);
    assert!(testbed.read("web1", "/opt/package")?.starts_with("natron-builder-"));
    assert!(testbed.read("web1", "/etc/seen")?.contains("canary-pillar"));
    assert_eq!(testbed.read("web1", "/etc/secret")?, "canary-file");
    assert_eq!(testbed.read("web1", "/var/log/runs")?, "site\n");
    assert!(stack.run("logs web1").await?.ok().stdout.contains("nothing is installed"));
    for file in ["/etc/salt/pki/minion/minion.pem", "/etc/salt/minion_id", "/etc/ssh/ssh_host_ed25519_key"] {
        assert_ne!(testbed.read("web1", file)?, testbed.read("web2", file)?);
    }

    master.write("srv/pillar/web.sls", "web: {version: 2, password: canary-pillar}")?;
    assert_eq!(images(stack).await?[0].0, "stale: `web:version` has changed in the pillar");

    // Neither the next image nor the loss of the records makes a machine differ.
    master.write("srv/salt/web/files/motd", "goodbye\n")?;
    stack.run("bake web").await?.ok();
    assert!(!sim.images_and_snapshots().contains(&image) && sim.images_and_snapshots().len() == 2);
    stack.run("plan site.map --detailed-exitcode").await?.ok();
    stack.local_leaves().await?;
    std::fs::remove_dir_all(stack.state())?;
    stack.run("inventory rebuild").await?.ok();
    stack.run("plan site.map --detailed-exitcode").await?.ok();
    Ok(())
}

#[tokio::test]
async fn a_change_makes_an_image_stale_and_running_services_bake_one_more() -> Result<()> {
    let testbed = testbed(Salt::V3006).await?;
    let Testbed { stack, sim, master, .. } = &testbed;
    let states = master.root().join("srv/salt/web");
    std::fs::create_dir(states.join("packages"))?;
    std::fs::rename(states.join("packages.sls"), states.join("packages/init.sls"))?;
    stack.run("bake web").await?.ok();
    let first = current_image(stack).await?;
    let status = async || anyhow::Ok(images(stack).await?.remove(0).0);

    master.write("srv/salt/web/site.sls", "site: {cmd.run: [name: 'true']}")?;
    master.write("srv/pillar/web.sls", "web: {version: 1, password: another}")?;
    assert_eq!(status().await?, "current");
    master.write("srv/pillar/web.sls", "web: {version: 2}")?;
    assert_eq!(status().await?, "stale: `web:version` has changed in the pillar");
    master.write("srv/pillar/web.sls", "web: {version: never-baked}")?;
    status().await?;
    let cache = master.root().join("var/cache");
    assert!(!Command::new("grep").args(["-rq", "-D", "skip", "never-baked"]).arg(cache).status()?.success());
    master.write("srv/pillar/web.sls", "web: {version: 1}")?;
    master.write("srv/salt/web/packages.sls", "")?;
    assert_eq!(status().await?, "stale: salt://web/packages.sls has taken the place of an init.sls");
    std::fs::remove_file(master.root().join("srv/salt/web/packages.sls"))?;
    master.write("srv/salt/web/files/new", "")?;
    assert_eq!(status().await?, "stale: salt://web/files has other files");
    master.write("srv/salt/web/files/motd", "goodbye\n")?;
    assert_eq!(status().await?, "stale: salt://web/files/motd has changed");

    stack.local_leaves().await?;
    stack.write("cloud.conf.d/natron.conf", "natron: {sweep_seconds: 10}")?;
    let _services = stack.up().await?;
    let (one, other) = tokio::try_join!(stack.run("create web web1"), stack.run("create web web2"))?;
    assert!(
        one.ok().stderr.contains("has no current image")
            && other.ok().stderr.contains("has no current image")
    );
    assert_eq!(
        (sim.named("web1")[0].image.as_str(), testbed.read("web1", "/etc/motd")?.as_str()),
        (IMAGE, "goodbye\n")
    );
    assert_ne!(current_image(stack).await?, first);
    assert_eq!(sim.instances().len(), 4, "two builders and two machines");

    testbed.add_profile("web", "")?;
    eventually("the images to go", async || sim.images_and_snapshots().is_empty().then_some(())).await
}
