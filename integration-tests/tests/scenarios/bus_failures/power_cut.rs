//! The state folder is on a loop device. A copy of its file, taken without a sync, is what a power cut leaves.

use std::{fs, path::Path, process::Command};

use anyhow::{Result, ensure};
use natron_lab::{
    sim::Sim,
    skip::can_run,
    stack::{Nats, Process, Stack, binary},
};

/// The disk is mounted in a namespace of its own, which ends with the process.
async fn mounted(stack: &Stack, disk: &Path) -> Result<Process> {
    let script = r#"mount -o loop "$0" "$NATRON_STATE_DIR" && echo mounted >&2 && exec sleep 900"#;
    let command = stack.tied("unshare".as_ref(), &["--mount", "sh", "-c", script, disk.to_str().unwrap()]);
    let mut holder = Process::spawn(command, "")?;
    holder.says("mounted").await?;
    Ok(holder)
}

fn on_disk(stack: &Stack, holder: &Process, line: &str) -> Result<Process> {
    let mut command = stack.tied("nsenter".as_ref(), &["--mount", "--target", &holder.id().to_string()]);
    command.arg(binary()).args(line.split(' '));
    Process::spawn(command, "")
}

/// The disk at one instant. A single reading could mix blocks from before and after a write, as no power cut does.
fn snapshot(disk: &Path) -> Result<Vec<u8>> {
    let mut earlier = fs::read(disk)?;
    loop {
        let later = fs::read(disk)?;
        if later == earlier {
            return Ok(later);
        }
        earlier = later;
    }
}

async fn protection_outlives_a_power_cut(release: &str) -> Result<()> {
    let has_loop_devices = nix::unistd::geteuid().is_root() && Path::new("/dev/loop-control").exists();
    if !can_run(has_loop_devices, "root and loop devices") {
        return Ok(());
    }
    let sim = Sim::start()?;
    let mut stack = Stack::plain(&sim)?;
    stack.host_with(&Nats::release(release)?)?;
    let (disk, after) = (stack.root().join("disk"), stack.root().join("disk-after-the-cut"));
    fs::create_dir(stack.state())?;
    ensure!(Command::new("/sbin/mkfs.ext4").arg("-q").arg(&disk).arg("64M").output()?.status.success());

    let holder = mounted(&stack, &disk).await?;
    let mut services = on_disk(&stack, &holder, "up")?;
    services.says("natron: ready").await?;
    for line in ["create web db1", "protect db1"] {
        on_disk(&stack, &holder, line)?.finish().await?.ok();
    }
    fs::write(&after, snapshot(&disk)?)?;
    drop((services, holder));

    let holder = mounted(&stack, &after).await?;
    let mut services = on_disk(&stack, &holder, "up")?;
    services.says("natron: ready").await?;
    on_disk(&stack, &holder, "destroy -y db1")?.finish().await?.fails_with(&["protected"]);
    assert_eq!(sim.live_instances().len(), 1);
    Ok(())
}

#[tokio::test]
async fn what_was_acknowledged_is_on_disk() -> Result<()> {
    protection_outlives_a_power_cut("current").await
}

#[tokio::test]
async fn even_with_a_server_that_cannot_sync() -> Result<()> {
    protection_outlives_a_power_cut("2.9").await
}
