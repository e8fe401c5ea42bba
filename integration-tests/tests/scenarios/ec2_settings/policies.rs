//! The IAM policies, held against AWS's own list of actions, resource types and condition keys.

use std::process::Command;

use anyhow::Result;
use natron_lab::{cache::venv, stack::Process};

use crate::ec2_account::in_project;

#[tokio::test]
async fn the_policies_agree_with_the_service_authorization_reference() -> Result<()> {
    let mut python = Command::new(venv("tools").join("bin/python"));
    python.args(["-c", include_str!("check_policies.py")]).arg(in_project("deploy/iam"));
    Process::spawn(python, "")?.finish().await?.ok();
    Ok(())
}
