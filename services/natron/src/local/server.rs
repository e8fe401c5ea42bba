//! The stack's own nats-server.

use std::{
    ffi::OsString,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use natron_schemas::Secret;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::process::{Child, Command};

use super::{Folder, poll};

const LOG: &str = "nats.log";
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Server {
    child: Child,
    folder: Folder,
    pub port: u16,
    pub token: Secret,
}

impl Server {
    /// Call it on the main thread: the server ends with the thread that started it.
    pub async fn start(folder: &Folder) -> anyhow::Result<Self> {
        // The server inherits the lock, so that no second one opens the store while it is still closing it.
        let lock = folder.open("server.lock")?;
        poll(PATIENCE, || Ok(lock.try_lock().ok())).await?.context("the last nats-server has not ended")?;
        let token = Secret::new(format!("t{}", natron_bus::unique_id()));
        folder.write("nats.conf", &configuration(folder, &token))?;
        folder.remove(LOG);
        let mut child = Command::new(std::env::current_exe()?)
            .arg("tied")
            .arg(program()?)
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
        let port = poll(PATIENCE, || match child.try_wait()? {
            Some(_) => bail!("nats-server did not start:\n{}", folder.tail(LOG)),
            None => Ok(port_in(&folder.path(&ports_file))),
        });
        let port = port.await?.context("nats-server did not start listening")?;
        folder.remove(&ports_file);
        Ok(Self { child, folder: folder.clone(), port, token })
    }

    /// Resolves only if the server ends by itself.
    pub async fn failure(&mut self) -> anyhow::Error {
        let _ = self.child.wait().await;
        anyhow!("nats-server has ended:\n{}", self.folder.tail(LOG))
    }

    pub async fn stop(mut self) {
        if let Some(pid) = self.child.id().and_then(|pid| pid.try_into().ok()) {
            let _ = kill(Pid::from_raw(pid), Signal::SIGINT);
        }
        let _ = tokio::time::timeout(Duration::from_secs(10), self.child.wait()).await;
    }
}

fn configuration(folder: &Folder, token: &Secret) -> String {
    let here = serde_json::Value::from(folder.0.to_string_lossy());
    let token = token.expose();
    format!(
        "listen: \"127.0.0.1:-1\"\nports_file_dir: {here}\nauthorization {{ token: \"{token}\" }}\n\
         jetstream {{ store_dir: {here}, max_file_store: 64G }}\n"
    )
}

/// Debian installs it in /usr/sbin, which is not on an ordinary user's path.
fn program() -> anyhow::Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/sbin".into(), "/usr/local/bin".into()]);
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
