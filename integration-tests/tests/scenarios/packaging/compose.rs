//! The Compose file, with every service in a container of its own.

use natron_lab::gateway::Caller;
use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf, process::Command};

use anyhow::Result;
use natron_lab::{
    docker::{self, docker},
    guests::Image,
    master::{Master, Salt},
    stack::{Nats, SERVICES, eventually, free_port},
    testbed::Testbed,
};
use serde_json::json;

use super::{deploy, images::Images, run};

/// A Compose project, which is removed with its volumes when dropped.
struct Project {
    folder: PathBuf,
    name: String,
}

impl Project {
    fn compose(&self, line: &str) -> Result<String> {
        let mut command = Command::new(natron_lab::cache::path("compose/bin/docker-compose"));
        command.args(["--project-name", &self.name]);
        run(command.args(line.split(' ')).current_dir(&self.folder))
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.compose("logs --tail 20").unwrap_or_default());
        }
        let _ = self.compose("down --volumes");
    }
}

#[tokio::test]
#[ignore = "builds images"]
async fn compose_provisions_a_minion() -> Result<()> {
    if !docker::is_available() {
        return Ok(());
    }
    let mut testbed = Testbed::new(Master::start(Salt::V3008).await?, Image::with_minion(Salt::V3008))?;
    let (folder, name) = (testbed.stack.root().to_owned(), format!("natron-test-{}", std::process::id()));
    let mut images = Images::default();
    let (natron, nats) =
        (images.natron(&natron_lab::stack::binary()).await?, images.of(&Nats::program()?).await?);
    let project = Project { folder: folder.clone(), name };
    assert_eq!(docker(&["inspect", "--format={{.Config.User}}", &natron])?, "65532:65532");

    let (port, master) = (free_port()?, testbed.master.root().display());
    let metrics_ip = format!("127.1.{}.{}", port / 256, port % 256);
    let variables = format!(
        "NATRON_IMAGE={natron}\nNATS_IMAGE={nats}\nNATS_PORT={port}\nSALT_ROOT={master}\nMETRICS_IP={metrics_ip}\n"
    );
    fs::write(folder.join(".env"), variables)?;
    fs::write(
        folder.join("broker.env"),
        testbed.sim.env().map(|(name, value)| format!("{name}={value}\n")).concat(),
    )?;
    fs::copy(deploy("compose/compose.yaml"), folder.join("compose.yaml"))?;

    let login = format!("private_key: /etc/natron/keys/ops\nssh_port: {}", testbed.guests.ssh_port());
    testbed.stack.add_provider("aws", &format!("location: us-east-1\n{login}"))?;
    let http = free_port()?;
    let minion = format!("minion: {{master: 127.0.0.1, master_port: {}}}", testbed.master.port());
    testbed.stack.write("cloud", &format!("{minion}\nnatron: {{http: {{listen: {http}}}}}\n"))?;
    run(Command::new("cp").arg("-r").arg(testbed.stack.etc()).arg(folder.join("config")))?;
    run(Command::new(deploy("compose/init")).current_dir(&folder).env("NATRON_IMAGE", &natron))?;
    fs::copy(testbed.guests.private_key(), folder.join("keys/ops"))?;
    fs::set_permissions(folder.join("keys/ops"), fs::Permissions::from_mode(0o640))?;
    project.compose("up --detach")?;
    let all_ready =
        || project.compose("logs").is_ok_and(|log| log.matches("natron: ready").count() >= SERVICES.len());
    eventually("the containers", async || all_ready().then_some(())).await.unwrap();

    let variables = fs::read_to_string(folder.join(".env"))?;
    let password = variables.lines().find_map(|line| line.strip_prefix("NATRON_PASSWORD_CLIENT=")).unwrap();
    testbed.stack.set_env("NATS_URL", format!("nats://client:{password}@127.0.0.1:{port}"));
    testbed.stack.run("doctor").await?.ok();
    testbed.stack.run("create web web1").await?.ok();
    assert_eq!(testbed.master.salt(&["*", "test.ping"]).await?, json!({"web1": true}));
    let caller = Caller::new(&testbed.stack, &format!("http://127.0.0.1:{http}"), "ci").await?;
    crate::team::spawn_as(&testbed.stack, &caller, "destroy -y web1")?.finish().await?.ok();
    assert!(testbed.sim.live_instances().is_empty() && testbed.master.accepted_keys().is_empty());
    Ok(())
}
