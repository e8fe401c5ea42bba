//! The state folder is a small file system, in a mount namespace that the stack's commands enter.

use std::{fs, io::Write, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use natron_lab::{
    sim::Sim,
    stack::{Process, Stack, binary},
};

struct SmallDisk {
    /// Keeps the namespace alive.
    holder: Process,
    stack: Stack,
}

/// An ordinary user needs a user namespace to mount anything.
fn unless_root(flags: &'static [&'static str]) -> &'static [&'static str] {
    if nix::unistd::geteuid().is_root() { &[] } else { flags }
}

impl SmallDisk {
    async fn new(sim: &Sim) -> Result<Self> {
        let stack = Stack::plain(sim)?;
        fs::create_dir(stack.state())?;
        let script =
            r#"mount -t tmpfs -o size=16m tmpfs "$NATRON_STATE_DIR" && echo mounted >&2 && exec sleep 900"#;
        let arguments = [unless_root(&["--map-root-user"]), &["--mount", "sh", "-c", script]].concat();
        let mut holder = Process::spawn(stack.tied("unshare".as_ref(), &arguments), "")?;
        holder.says("mounted").await?;
        Ok(Self { holder, stack })
    }

    fn spawn(&self, line: &str) -> Result<Process> {
        let mut command =
            self.stack.tied("nsenter".as_ref(), &["--mount", "--target", &self.holder.id().to_string()]);
        command.args(unless_root(&["--user", "--preserve-credentials"])).arg(binary()).args(line.split(' '));
        Process::spawn(command, "")
    }

    fn filler(&self) -> PathBuf {
        format!("/proc/{}/root{}/filler", self.holder.id(), self.stack.state().display()).into()
    }

    fn fill(&self) -> Result<()> {
        let mut file = fs::OpenOptions::new().create(true).append(true).open(self.filler())?;
        let error = std::iter::repeat_with(|| file.write_all(&[0; 4096])).find_map(Result::err).unwrap();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
        Ok(())
    }
}

#[tokio::test]
async fn a_full_disk_at_the_start_is_named() -> Result<()> {
    let disk = SmallDisk::new(&Sim::start()?).await?;
    disk.fill()?;
    for line in ["create web web1", "ls", "up"] {
        disk.spawn(line)?
            .finish()
            .await?
            .fails_with(&["the disk is full", disk.stack.state().to_str().unwrap()]);
    }
    Ok(())
}

/// Past the minute at which every record is written again, which is what hangs nats-server 2.9.
#[tokio::test]
async fn a_job_goes_on_once_a_disk_that_was_full_for_70_seconds_has_room() -> Result<()> {
    let sim = Sim::start()?;
    let disk = SmallDisk::new(&sim).await?;
    let services = disk.spawn("up")?.ready().await?;
    let names: Vec<_> = (0..20).map(|number| format!("web{number}")).collect();
    let hold = sim.hold_after("RunInstances");
    let mut creating = disk.spawn(&format!("create web {}", names.join(" ")))?;
    hold.reached().await;
    disk.fill()?;
    hold.release();
    for _ in 0..70 {
        tokio::time::sleep(Duration::from_secs(1)).await;
        disk.fill()?;
    }
    creating.says("the disk is full").await?;

    fs::remove_file(disk.filler())?;
    creating.finish().await.with_context(|| services.stderr())?.ok();
    assert!(sim.instances().len() == 20 && names.iter().all(|name| sim.named(name).len() == 1));
    disk.spawn(&format!("destroy -y {}", names.join(" ")))?.finish().await?.ok();
    assert!(sim.live_instances().is_empty());

    let log = services.stderr();
    let has_time =
        |line: &str| line.split(' ').next().is_some_and(|time| time.parse::<jiff::Timestamp>().is_ok());
    assert!(
        log.contains("restarting nats-server")
            && log.lines().all(|line| has_time(line) || line == "natron: ready"),
        "{log}"
    );
    Ok(())
}
