//! The stack's own nats-server.

use std::{
    ffi::OsString,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use natron_bus::server::ServerVersion;
use natron_schemas::Secret;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::process::{Child, Command};

use super::{Folder, poll};

const LOG: &str = "nats.log";
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Server {
    child: Child,
    folder: Folder,
    pub port: u16,
    pub token: Secret,
    /// Whether a write is on disk when it is acknowledged.
    pub syncs: bool,
}

impl Server {
    /// Call it on the main thread: the server ends with the thread that started it.
    pub async fn start(folder: &Folder) -> anyhow::Result<Self> {
        Self::start_on(folder, None, Secret::new(format!("t{}", natron_bus::unique_id()))).await
    }

    /// At the same address, so that its clients find it again. Also for the main thread.
    pub async fn restart(&mut self) -> anyhow::Result<()> {
        self.stop_within(Duration::from_secs(3)).await;
        *self = Self::start_on(&self.folder, Some(self.port), self.token.clone()).await?;
        Ok(())
    }

    async fn start_on(folder: &Folder, port: Option<u16>, token: Secret) -> anyhow::Result<Self> {
        // The server inherits the lock, so that no second one opens the store while it is still closing it.
        let lock = folder.open("server.lock")?;
        poll(TIMEOUT, || Ok(lock.try_lock().ok())).await?.context("the last nats-server has not ended")?;
        let program = program()?;
        let syncs = version_of(&program).await?.can_sync();
        folder.write("nats.conf", &configuration(folder, port, &token, syncs))?;
        if port.is_none() {
            folder.remove(LOG);
        }
        let mut child = Command::new(std::env::current_exe()?)
            .arg("tied")
            .arg(program)
            .args(["--", "-c"])
            .arg(folder.path("nats.conf"))
            .stdin(lock)
            .stdout(Stdio::null())
            .stderr(folder.open(LOG)?)
            // Ctrl-C must not reach it before the services have drained.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        let ports_file = format!("nats-server_{}.ports", child.id().unwrap_or_default());
        let port = poll(TIMEOUT, || match child.try_wait()? {
            Some(_) => bail!("nats-server did not start:\n{}", folder.tail(LOG)),
            None => Ok(port_in(&folder.path(&ports_file))),
        });
        let port = port.await?.context("nats-server did not start listening")?;
        folder.remove(&ports_file);
        Ok(Self { child, folder: folder.clone(), port, token, syncs })
    }

    /// Resolves only if the server ends by itself.
    pub async fn failure(&mut self) -> anyhow::Error {
        let _ = self.child.wait().await;
        anyhow!("nats-server has ended:\n{}", self.folder.tail(LOG))
    }

    pub async fn stop(mut self) {
        self.stop_within(Duration::from_secs(10)).await;
    }

    async fn stop_within(&mut self, patience: Duration) {
        if let Some(pid) = self.child.id().and_then(|pid| pid.try_into().ok()) {
            let _ = kill(Pid::from_raw(pid), Signal::SIGINT);
        }
        if tokio::time::timeout(patience, self.child.wait()).await.is_err() {
            self.kill().await;
        }
    }

    pub async fn kill(&mut self) {
        let _ = self.child.kill().await;
    }
}

fn configuration(folder: &Folder, port: Option<u16>, token: &Secret, syncs: bool) -> String {
    let sync = if syncs { ", sync_interval: always" } else { "" };
    let here = serde_json::Value::from(folder.0.to_string_lossy());
    let port = port.map_or(-1, i32::from);
    let token = token.expose();
    format!(
        "listen: \"127.0.0.1:{port}\"\nports_file_dir: {here}\nauthorization {{ token: \"{token}\" }}\n\
         jetstream {{ store_dir: {here}, max_file_store: 64G{sync} }}\n"
    )
}

async fn version_of(program: &Path) -> anyhow::Result<ServerVersion> {
    let output = Command::new(program).arg("--version").output().await;
    let output = output.with_context(|| format!("cannot run {}", program.display()))?;
    Ok(ServerVersion::parse(&String::from_utf8_lossy(&output.stdout)))
}

/// The one that the package or the tarball has brought, or else the host's. Debian's is not on an ordinary user's path.
fn program() -> anyhow::Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let beside = std::env::current_exe()?.with_file_name("");
    let folders = [beside.join("../lib/natron"), beside]
        .into_iter()
        .chain(std::env::split_paths(&path))
        .chain(["/usr/sbin".into(), "/usr/local/bin".into()]);
    folders.map(|folder| folder.join("nats-server")).find(|program| program.is_file()).context(
        "nats-server is not installed. Install it (on Debian and Ubuntu: apt-get install nats-server), \
         or name a bus with NATS_URL",
    )
}

fn port_in(ports_file: &Path) -> Option<u16> {
    let ports: serde_json::Value = serde_json::from_slice(&std::fs::read(ports_file).ok()?).ok()?;
    ports["nats"][0].as_str()?.rsplit(':').next()?.parse().ok()
}

/// Replaces this process with a program that gets SIGINT when our parent dies, even by SIGKILL.
pub fn exec_tied_to_parent(program: &Path, arguments: &[OsString]) -> anyhow::Result<bool> {
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_pdeathsig(Signal::SIGINT)?;
    let error = std::process::Command::new(program).args(arguments).exec();
    Err(error).with_context(|| format!("cannot run {}", program.display()))
}
