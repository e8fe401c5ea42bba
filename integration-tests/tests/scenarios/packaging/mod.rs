//! The image, the Compose file and the chart. `make test-deploy` runs what is ignored here.

mod cluster;
mod compose;
mod images;
mod kubernetes;
mod recovery;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use natron_lab::{
    sim::Sim,
    stack::{SERVICES, Stack},
};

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
    let (stack, shipped) = (Stack::plain(&Sim::start()?)?, "helm/natron/files/accounts.conf");
    let printed = stack.run("permissions").await?.ok().stdout;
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
