//! The image, the Compose file and the chart. `make test-deploy` runs what is ignored here.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use natron_lab::{
    docker::{self, docker},
    fleet::Fleet,
    guests::Image,
    master::{Master, Salt},
    sim::Sim,
    stack::{self, Nats, SERVICES, Stack, eventually, free_port},
};
use serde_json::json;
use testcontainers::Image as _;

fn deploy(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy").join(path)
}

fn run(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

#[tokio::test]
async fn the_chart_and_compose_have_every_service_and_todays_permissions() -> Result<()> {
    let printed = Stack::plain(&Sim::start()?)?.run("permissions").await?.ok().stdout;
    let shipped = "helm/natron/files/accounts.conf";
    assert!(fs::read_to_string(deploy(shipped))? == printed, "run: natron permissions > deploy/{shipped}");
    for file in [shipped, "helm/natron/values.yaml", "helm/natron/values.schema.json", "compose/compose.yaml"]
    {
        let text = fs::read_to_string(deploy(file))?;
        for service in SERVICES {
            assert!(text.contains(service), "{file} lacks the {service}");
        }
    }
    Ok(())
}

/// A Compose project, which is removed with its volumes and images when dropped.
struct Project {
    folder: PathBuf,
    name: String,
    images: Vec<String>,
}

impl Project {
    fn compose(&self, line: &str) -> Result<String> {
        let has_plugin = docker(&["compose", "version"]).is_ok();
        let mut command = Command::new(if has_plugin { "docker" } else { "docker-compose" });
        command.args(has_plugin.then_some("compose")).args(["--project-name", &self.name]);
        run(command.args(line.split(' ')).current_dir(&self.folder).env("COMPOSE_HTTP_TIMEOUT", "300"))
    }

    async fn image_of(&mut self, program: &Path) -> Result<String> {
        let image = docker::image_of(program).await?;
        self.images.push(format!("{}:{}", image.name(), image.tag()));
        Ok(self.images[self.images.len() - 1].clone())
    }

    /// A stand-in for distroless: the libraries that the program links, and CA certificates.
    async fn base_for(&mut self, program: &Path) -> Result<String> {
        let (libraries, context) = (self.image_of(program).await?, tempfile::tempdir()?);
        fs::copy("/etc/ssl/certs/ca-certificates.crt", context.path().join("roots"))?;
        let recipe = format!("FROM {libraries}\nCOPY roots /etc/ssl/certs/ca-certificates.crt\n");
        fs::write(context.path().join("Dockerfile"), recipe)?;
        let base = format!("{}-base", self.name);
        run(Command::new("docker").args(["build", "--tag", &base]).arg(context.path()))?;
        self.images.push(base.clone());
        Ok(base)
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.compose("logs --tail 20").unwrap_or_default());
        }
        let _ = self.compose("down --volumes");
        self.images.iter().rev().for_each(|image| drop(docker(&["rmi", image])));
    }
}

#[tokio::test]
#[ignore = "builds images"]
async fn compose_provisions_a_minion() -> Result<()> {
    if !docker::is_available() {
        return Ok(());
    }
    let mut fleet = Fleet::new(Master::start(Salt::V3008).await?, Image::with_minion(Salt::V3008))?;
    let (folder, name) = (fleet.stack.root().to_owned(), format!("natron-test-{}", std::process::id()));
    let mut project = Project { folder: folder.clone(), name: name.clone(), images: Vec::new() };

    run(Command::new("strip").arg("-o").arg(folder.join("natron")).arg(stack::binary()))?;
    let base = project.base_for(&folder.join("natron")).await?;
    let nats = project.image_of(&Nats::program()?).await?;
    run(Command::new(deploy("image/build")).arg(folder.join("natron")).args([&name, &base]))?;
    project.images.push(name.clone());
    assert_eq!(docker(&["inspect", "--format={{.Config.User}}", &name])?, "65532:65532");

    let (port, master) = (free_port()?, fleet.master.root().display());
    let metrics_ip = format!("127.1.{}.{}", port / 256, port % 256);
    let variables = format!(
        "NATRON_IMAGE={name}\nNATS_IMAGE={nats}\nNATS_PORT={port}\nSALT_ROOT={master}\nMETRICS_IP={metrics_ip}\n"
    );
    fs::write(folder.join(".env"), variables)?;
    fs::write(
        folder.join("broker.env"),
        fleet.sim.env().map(|(name, value)| format!("{name}={value}\n")).concat(),
    )?;
    fs::copy(deploy("compose/compose.yaml"), folder.join("compose.yaml"))?;

    let login = format!("private_key: /etc/natron/keys/ops\nssh_port: {}", fleet.guests.ssh_port());
    fleet.stack.add_provider("aws", &format!("location: us-east-1\n{login}"))?;
    fleet
        .stack
        .write("cloud", &format!("minion: {{master: 127.0.0.1, master_port: {}}}\n", fleet.master.port()))?;
    run(Command::new("cp").arg("-r").arg(fleet.stack.etc()).arg(folder.join("config")))?;
    run(Command::new(deploy("compose/init")).current_dir(&folder).env("NATRON_IMAGE", &name))?;
    fs::copy(fleet.guests.private_key(), folder.join("keys/ops"))?;
    fs::set_permissions(folder.join("keys/ops"), fs::Permissions::from_mode(0o640))?;
    project.compose("up --detach")?;
    let all_ready =
        || project.compose("logs").is_ok_and(|log| log.matches("natron: ready").count() >= SERVICES.len());
    eventually("the containers", async || all_ready().then_some(())).await.unwrap();

    let variables = fs::read_to_string(folder.join(".env"))?;
    let password = variables.lines().find_map(|line| line.strip_prefix("NATRON_PASSWORD_CLIENT=")).unwrap();
    fleet.stack.set_env("NATS_URL", format!("nats://client:{password}@127.0.0.1:{port}"));
    fleet.stack.run("doctor").await?.ok();
    fleet.stack.run("create web web1").await?.ok();
    assert_eq!(fleet.master.salt(&["*", "test.ping"]).await?, json!({"web1": true}));
    fleet.stack.run("destroy -y web1").await?.ok();
    assert!(fleet.sim.live_instances().is_empty() && fleet.master.accepted_keys().is_empty());
    Ok(())
}
