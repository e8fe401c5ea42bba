//! salt-cloud and Terraform, pointed at the simulator.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use natron_lab::{
    cache,
    master::Salt,
    sim::{IMAGE, Sim},
    stack::Stack,
};

const SHIM: &str = include_str!("../../../peers/salt_cloud.py");

/// Its exit status says little, so callers count what it has made.
pub async fn salt_cloud(stack: &Stack, sim: &Sim, arguments: &[&str]) -> Result<()> {
    let root = stack.root().display();
    stack.write(
        "cloud.conf.d/peer.conf",
        &format!("log_file: {root}/cloud.log\ncachedir: {root}/cloud-cache\n"),
    )?;
    stack.write("shim.py", SHIM)?;
    let mut command = stack.command(Salt::V3007.venv()?.join("bin/python"));
    command.arg("shim.py").arg(sim.endpoint()).args(arguments);
    finish(command).await.map(drop)
}

pub struct Terraform<'a>(&'a Stack);

impl<'a> Terraform<'a> {
    /// Writes the configuration and runs `init`, which is not timed.
    pub async fn prepare(stack: &'a Stack, sim: &Sim, count: usize) -> Result<Self> {
        let prefix = cache::path("terraform").canonicalize().context("run: scripts/setup terraform")?;
        std::os::unix::fs::symlink(prefix.join("plugins"), stack.etc().join("plugins"))?;
        std::os::unix::fs::symlink(prefix.join("bin/terraform"), stack.etc().join("terraform"))?;
        let endpoint = sim.endpoint();
        let configuration = format!(
            r#"provider "aws" {{
                 region = "us-east-1"
                 access_key = "testing"
                 secret_key = "testing"
                 skip_credentials_validation = true
                 skip_requesting_account_id = true
                 skip_metadata_api_check = true
                 endpoints {{ ec2 = "{endpoint}" }}
               }}
               resource "aws_instance" "web" {{
                 count = {count}
                 ami = "{IMAGE}"
                 instance_type = "t3.small"
                 key_name = "ops"
                 tags = {{ Name = "web${{count.index}}" }}
               }}
            "#
        );
        stack.write("main.tf", &configuration)?;
        let terraform = Self(stack);
        terraform.run(&["init", "-plugin-dir=plugins"]).await?;
        Ok(terraform)
    }

    pub async fn run(&self, arguments: &[&str]) -> Result<()> {
        let mut command = self.0.command(self.0.etc().join("terraform"));
        // Without this it asks its maker whether there is a newer version.
        command.env("CHECKPOINT_DISABLE", "1").args(arguments);
        let output = finish(command).await?;
        ensure!(output.status.success(), "terraform: {}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }
}

async fn finish(command: std::process::Command) -> Result<std::process::Output> {
    Ok(tokio::process::Command::from(command).stdin(Stdio::null()).kill_on_drop(true).output().await?)
}
