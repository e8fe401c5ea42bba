//! Files that the user cannot read, and what a service costs when it has nothing that it can do.

use std::{
    fs::{self, Permissions},
    os::unix::{
        fs::{MetadataExt, PermissionsExt},
        process::CommandExt,
    },
    time::Duration,
};

use anyhow::Result;
use natron_lab::{
    sim::Sim,
    stack::{Process, Ran, Stack, binary},
};
use nix::unistd::geteuid;
use serde_json::json;

use crate::bus_api::Served;

const NOBODY: u32 = 65534;

/// Gives the stack's folder, and a copy of `natron` in it, to the user of [`run_unprivileged`].
pub fn hand_over(stack: &Stack) -> Result<()> {
    // The build folder may be closed to other users. `install`, unlike a copy from here, leaves no handle open.
    assert!(stack.command("install").arg(binary()).arg(stack.root()).status()?.success());
    if geteuid().is_root() {
        assert!(
            stack.command("chown").args(["-R", &NOBODY.to_string()]).arg(stack.root()).status()?.success()
        );
    }
    Ok(())
}

/// As whoever runs the tests or, in place of root, as nobody.
pub async fn run_unprivileged(stack: &Stack, line: &str) -> Result<Ran> {
    let mut command = stack.command(stack.root().join("natron"));
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.args(line.split(' '));
    Process::spawn(command, "")?.finish().await
}

#[tokio::test]
async fn an_unreadable_file_matters_only_if_it_is_needed() -> Result<()> {
    let sim = Sim::start()?;
    let stack = Stack::plain(&sim)?;
    hand_over(&stack)?;
    let close = |path: &str| fs::set_permissions(stack.etc().join(path), Permissions::from_mode(0o000));

    stack.write("minion.d/mine.conf", "mine_interval: 5")?;
    close("minion.d/mine.conf")?;
    let created = run_unprivileged(&stack, "create web web1").await?.ok();
    assert!(!created.stderr.contains("mine.conf") && sim.named("web1").len() == 1, "{}", created.stderr);

    // An executor that still ran would go on with the credentials that it holds.
    stack.local_leaves().await?;
    close("cloud.providers.d/aws.conf")?;
    let path = stack.etc().join("cloud.providers.d/aws.conf");
    let owner = nix::unistd::User::from_uid(path.metadata()?.uid().into())?.unwrap().name;
    for line in ["create web web2", "ls", "destroy -y web1"] {
        run_unprivileged(&stack, line).await?.fails_with(&[path.to_str().unwrap(), &owner, "grant access"]);
    }
    assert_eq!(sim.live_instances().len(), 1);
    Ok(())
}

/// Processor time, unlike elapsed time, does not depend on what else the machine is doing. A spin would use 500.
#[tokio::test]
async fn idle_and_failing_services_use_no_noticeable_cpu() -> Result<()> {
    let mut served = Served::start().await?;
    served.stack.run("create web web1").await?.ok();
    let ticks_in_five_seconds = async |services: &Process| {
        tokio::time::sleep(Duration::from_secs(3)).await;
        let before = services.cpu_ticks()?;
        tokio::time::sleep(Duration::from_secs(5)).await;
        anyhow::Ok(services.cpu_ticks()? - before)
    };
    let idle = ticks_in_five_seconds(&served.services).await?;

    served.sim.refuse("RunInstances", "InternalError");
    served.send("provision", json!({"job": "stuck", "profile": "web", "names": ["web2"]})).await?;
    let cloud_failing = ticks_in_five_seconds(&served.services).await?;

    served.stack.nats.as_mut().unwrap().kill(0);
    let bus_away = ticks_in_five_seconds(&served.services).await?;
    assert!(
        [idle, cloud_failing, bus_away].iter().all(|ticks| *ticks < 25),
        "{idle} {cloud_failing} {bus_away}"
    );
    assert!(served.services.is_running());
    Ok(())
}
