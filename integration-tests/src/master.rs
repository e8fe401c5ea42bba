//! An unmodified salt-master on loopback, with all its files under a temporary `root_dir`.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use tempfile::TempDir;

use crate::{cache, child_guard::ChildGuard, stack::free_port};

const START_DEADLINE: Duration = Duration::from_secs(180);

/// The Salt releases that `scripts/setup` installs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Salt {
    V3006,
    V3007,
    V3008,
}

impl Salt {
    pub fn major(self) -> u32 {
        match self {
            Self::V3006 => 3006,
            Self::V3007 => 3007,
            Self::V3008 => 3008,
        }
    }

    pub fn venv(self) -> Result<PathBuf> {
        let venv = cache::venv(&format!("salt-{}", self.major()));
        ensure!(venv.join("bin/salt-master").exists(), "no Salt in {}: run scripts/setup", venv.display());
        Ok(venv)
    }

    /// The bootstrap-salt.sh that this release ships.
    pub fn bootstrap_script(self) -> Result<PathBuf> {
        fs::read_dir(self.venv()?.join("lib"))?
            .flatten()
            .map(|python| python.path().join("site-packages/salt/cloud/deploy/bootstrap-salt.sh"))
            .find(|script| script.exists())
            .context("this Salt has no bootstrap-salt.sh")
    }
}

pub struct Master {
    salt: Salt,
    port: u16,
    process: Option<ChildGuard>,
    root: TempDir,
}

impl Master {
    /// Starts a master and waits until it answers.
    pub async fn start(salt: Salt) -> Result<Self> {
        let mut master = Self::configured(salt, "")?;
        master.run().await?;
        Ok(master)
    }

    /// A master that is not running yet. `settings` is YAML for its `master.d`.
    pub fn configured(salt: Salt, settings: &str) -> Result<Self> {
        let root = tempfile::Builder::new().prefix("natron-master-").tempdir()?;
        let master = Self { salt, port: free_port()?, process: None, root };
        let user = nix::unistd::User::from_uid(nix::unistd::getuid())?.context("this user has no name")?;
        let config = format!(
            "root_dir: {root}\nuser: {user}\nid: master\ninterface: 127.0.0.1\nret_port: {port}\n\
             publish_port: {publish_port}\nworker_threads: 3\nfile_roots: {{base: [{root}/srv/salt]}}\n\
             pillar_roots: {{base: [{root}/srv/pillar]}}\n",
            root = master.root().display(),
            user = user.name,
            port = master.port,
            publish_port = free_port()?,
        );
        master.write("etc/salt/master", &config)?;
        master.write("etc/salt/master.d/test.conf", settings)?;
        Ok(master)
    }

    pub async fn run(&mut self) -> Result<()> {
        self.stop();
        let log = fs::File::create(self.root().join("console.log"))?;
        let errors = log.try_clone()?;
        self.process = Some(ChildGuard::spawn(self.salt.venv()?.join("bin/salt-master"), |command| {
            command.arg("--config-dir").arg(self.config_dir()).stdout(log).stderr(errors);
        })?);

        let started = Instant::now();
        while !self.listening().await {
            ensure!(started.elapsed() < START_DEADLINE, "salt-master did not start:\n{}", self.log());
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    async fn listening(&self) -> bool {
        let events = self.root().join("var/run/salt/master/master_event_pub.ipc");
        let settings = fs::read_to_string(self.config_dir().join("master.d/test.conf")).unwrap_or_default();
        let event_port = settings.lines().find_map(|line| line.strip_prefix("tcp_master_pub_port: "));
        // The second peer of a cluster has an address of its own.
        let addresses =
            [[127, 0, 0, 1], [127, 0, 0, 2]].map(|host| std::net::SocketAddr::from((host, self.port)));
        tokio::net::TcpStream::connect(addresses.as_slice()).await.is_ok()
            && match event_port {
                Some(port) => tokio::net::TcpStream::connect(format!("127.0.0.1:{port}")).await.is_ok(),
                None => tokio::net::UnixStream::connect(events).await.is_ok(),
            }
    }

    /// Kills the master, as a crash would. Its keys and files stay for the next [`Master::run`].
    pub fn stop(&mut self) {
        self.process = None;
    }

    pub fn root(&self) -> &Path {
        self.root.path()
    }

    pub fn config_dir(&self) -> PathBuf {
        self.root().join("etc/salt")
    }

    /// The lines of a `cloud` file that point Natron, and the minions it makes, at this master.
    pub fn cloud_settings(&self) -> String {
        format!(
            "master_config: {}\nkeysize: 2048\nminion:\n  master: 127.0.0.1\n  master_port: {}\n",
            self.config_dir().join("master").display(),
            self.port,
        )
    }

    /// The port that minions and jobs are sent to.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Writes a file below the master's root, such as `srv/salt/top.sls`.
    pub fn write(&self, path: &str, text: &str) -> Result<()> {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().context("a file has a folder")?)?;
        Ok(fs::write(path, text)?)
    }

    /// The ids in the file key store, sorted.
    pub fn accepted_keys(&self) -> Vec<String> {
        let files = fs::read_dir(self.config_dir().join("pki/master/minions")).into_iter().flatten();
        let mut ids: Vec<_> = files.flatten().filter_map(|key| key.file_name().into_string().ok()).collect();
        ids.sort();
        ids
    }

    /// Runs `salt ARGS` and gives the answers by minion id.
    pub async fn salt(&self, args: &[&str]) -> Result<Value> {
        self.tool("salt", &[&["--static", "--timeout=60"], args].concat()).await
    }

    /// Runs one of Salt's commands against this master and gives its JSON output.
    pub async fn tool(&self, name: &str, args: &[&str]) -> Result<Value> {
        let output = tokio::process::Command::new(self.salt.venv()?.join("bin").join(name))
            .arg("--config-dir")
            .arg(self.config_dir())
            .arg("--out=json")
            .args(args)
            .kill_on_drop(true)
            .output()
            .await?;
        match serde_json::from_slice(&output.stdout) {
            Ok(answer) => Ok(answer),
            Err(_) => bail!(
                "{name} {args:?} printed no JSON:\n{}{}",
                String::from_utf8_lossy(&output.stdout),
                String::from_utf8_lossy(&output.stderr),
            ),
        }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.root().join("console.log")).unwrap_or_default()
    }
}

impl Drop for Master {
    fn drop(&mut self) {
        self.stop();
        if std::thread::panicking() {
            eprintln!("--- salt-master\n{}", self.log());
        }
    }
}
