//! The real `natron` binary, in a folder and an environment of its own.
//!
//! With nothing more done, each command uses the private local stack, as on an operator's host.
//! After [`Stack::start_bus`] there is a named bus, and [`Stack::up`] or [`Stack::serve`] run the services.

mod nats;
mod process;

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use natron_bus::{Address, Bus, Start, Stream};
use natron_schemas::{
    Secret,
    event::{Event, Kind},
    subject,
};
pub use nats::{Nats, free_port};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
pub use process::{Process, Ran};
use tempfile::TempDir;

use crate::sim::{self, Calls, Sim};

/// Generous, because tests share a small machine.
pub const TIMEOUT: Duration = Duration::from_secs(180);

pub const SERVICES: [&str; 12] = [
    "config-resolver",
    "credential-broker",
    "coordinator",
    "inventory",
    "ec2-executor",
    "digitalocean-executor",
    "openstack-executor",
    "minion-registrar",
    "salt-bridge",
    "reactor",
    "fleet-controller",
    "gateway",
];

pub struct Stack {
    env: BTreeMap<String, OsString>,
    pub nats: Option<Nats>,
    root: TempDir,
}

/// The `natron` that was built with the running test or tool.
pub fn binary() -> PathBuf {
    let sibling = std::env::var_os("CARGO_BIN_EXE_natron-sim").map(PathBuf::from);
    let sibling = sibling.or_else(|| std::env::current_exe().ok()).unwrap_or_default();
    sibling.with_file_name("natron")
}

/// Waits until `condition` gives something.
pub async fn eventually<T>(what: &str, mut condition: impl AsyncFnMut() -> Option<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match condition().await {
            Some(value) => return Ok(value),
            None if began.elapsed() > TIMEOUT => bail!("gave up waiting for {what}"),
            None => tokio::time::sleep(Duration::from_millis(10) + began.elapsed() / 30).await,
        }
    }
}

impl Stack {
    /// An empty configuration folder. `cloud` is the `env()` of a simulator or of moto.
    pub fn new(cloud: [(&'static str, String); 2]) -> Result<Self> {
        let root = tempfile::Builder::new().prefix("natron-").tempdir()?;
        let mut stack = Self { env: BTreeMap::new(), nats: None, root };
        fs::create_dir(stack.etc())?;
        stack.host_with(&Nats::program()?)?;
        stack.set_env("HOME", stack.root().to_owned());
        stack.set_env("SALT_CONFIG_DIR", stack.etc());
        stack.set_env("NATRON_STATE_DIR", stack.state());
        cloud.into_iter().for_each(|(name, value)| stack.set_env(name, value));
        // So that the bridge never finds a master that is installed on this host.
        stack.write("master", &format!("root_dir: {}\n", stack.root().join("no-master").display()))?;
        Ok(stack)
    }

    /// The provider `aws` in us-east-1 and its profile `web`, which deploys nothing.
    pub fn plain(sim: &Sim) -> Result<Self> {
        sim.add_key_pair("ops");
        sim.add_public_image(sim::IMAGE);
        let stack = Self::new(sim.env())?;
        stack.add_provider("aws", "location: us-east-1")?;
        stack.add_profile("web", "aws", "")?;
        Ok(stack)
    }

    /// With static keys, unless `more` has an `id`. `more` is further lines of YAML.
    pub fn add_provider(&self, alias: &str, more: &str) -> Result<()> {
        let usual = ["driver: ec2", "id: testing", "key: testing", "keyname: ops"];
        self.write(&format!("cloud.providers.d/{alias}.conf"), &block(alias, &usual, more))
    }

    /// The provider `ocean` in ams3 and its profile `drop`, which deploys nothing unless `more` says so.
    pub fn add_digitalocean(&self, sim: &Sim, more: &str) -> Result<()> {
        self.write(
            "cloud.providers.d/ocean.conf",
            &block("ocean", &["location: ams3"], &sim.digitalocean_provider()),
        )?;
        let image = format!("image: {}", sim::digitalocean::IMAGE_SLUG);
        let usual = ["provider: ocean", &image, "size: s-1vcpu-1gb", "deploy: False"];
        self.write("cloud.profiles.d/drop.conf", &block("drop", &usual, more))
    }

    /// With `deploy: False`, unless `more` says otherwise.
    pub fn add_profile(&self, name: &str, provider: &str, more: &str) -> Result<()> {
        let (provider, image) = (format!("provider: {provider}"), format!("image: {}", sim::IMAGE));
        let usual = [&provider, &image, "size: t3.small", "deploy: False"];
        self.write(&format!("cloud.profiles.d/{name}.conf"), &block(name, &usual, more))
    }

    pub fn root(&self) -> &Path {
        self.root.path()
    }

    /// The configuration folder, which is also the commands' working directory.
    pub fn etc(&self) -> PathBuf {
        self.root().join("etc")
    }

    pub fn state(&self) -> PathBuf {
        self.root().join("state")
    }

    /// Writes a file below the configuration folder. One named `*.pem` gets mode 0600.
    pub fn write(&self, path: &str, text: &str) -> Result<()> {
        let file = self.etc().join(path);
        fs::create_dir_all(file.parent().context("no file name")?)?;
        fs::write(&file, text)?;
        if path.ends_with(".pem") {
            fs::set_permissions(&file, fs::Permissions::from_mode(0o600))?;
        }
        Ok(())
    }

    /// The nats-server that a private stack finds.
    pub fn host_with(&mut self, server: &Path) -> Result<()> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let folders = server.parent().map(PathBuf::from).into_iter().chain(std::env::split_paths(&path));
        self.set_env("PATH", std::env::join_paths(folders)?);
        Ok(())
    }

    pub fn set_env(&mut self, name: &str, value: impl Into<OsString>) {
        self.env.insert(name.into(), value.into());
    }

    /// Any program, in the environment of this stack and no other.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(self.etc());
        command
    }

    /// Starts `natron`, which ends at the latest with the calling thread.
    pub fn spawn(&self, arguments: &[&str]) -> Result<Process> {
        Process::spawn(self.tied(&binary(), arguments), "")
    }

    /// Starts a create of two alike machines, and returns once one launch has made both. On a busy host they
    /// can miss each other, so a launch of one is refused, and the command is run again.
    pub async fn launch_together(&self, sim: &Sim, profile: &str, names: [&str; 2]) -> Result<Process> {
        sim.refuse(Calls::to("RunInstances").with("MaxCount", "1"), "InvalidParameterValue");
        let before = sim.instances().len();
        for _ in 0..5 {
            let mut create = self.spawn(&["create", profile, names[0], names[1]])?;
            let is_launched = || sim.instances().len() > before;
            let began = Instant::now();
            while !is_launched() && create.is_running() && began.elapsed() < TIMEOUT {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            if is_launched() {
                return Ok(create);
            }
        }
        bail!("{names:?} did not share a launch")
    }

    /// A command whose process ends at the latest with the thread that spawns it.
    pub fn tied(&self, program: &Path, arguments: &[&str]) -> Command {
        let mut command = self.command(binary());
        command.arg("tied").arg(program).arg("--").args(arguments);
        command
    }

    /// Runs `natron` to its end, with nothing on its standard input.
    pub async fn natron(&self, arguments: &[&str]) -> Result<Ran> {
        self.spawn(arguments)?.finish().await
    }

    /// [`Stack::natron`] for a command line that needs no quoting.
    pub async fn run(&self, line: &str) -> Result<Ran> {
        self.natron(&line.split_whitespace().collect::<Vec<_>>()).await
    }

    /// For the Salt that runs with this stack's environment.
    pub async fn install_salt_extension(&mut self) -> Result<()> {
        let packages = self.root().join("site-packages");
        let mut pip = self.command(crate::cache::venv("tools").join("bin/pip"));
        pip.args(["install", "--no-index", "--no-build-isolation", "--target"]).arg(&packages);
        pip.arg(std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/salt-extension"));
        Process::spawn(pip, "")?.finish().await?.ok();
        self.set_env("PYTHONPATH", packages);
        Ok(())
    }

    pub async fn start_bus(&mut self) -> Result<()> {
        self.use_bus(Nats::start(1).await?);
        Ok(())
    }

    pub fn use_bus(&mut self, nats: Nats) {
        self.set_env("NATS_URL", nats.url());
        self.nats = Some(nats);
    }

    /// Every service in one process, once it is ready.
    pub async fn up(&self) -> Result<Process> {
        self.spawn(&["up"])?.ready().await
    }

    /// These services in one process, once it is ready.
    pub async fn serve(&self, services: &[&str]) -> Result<Process> {
        self.spawn(&[&["serve"], services].concat())?.ready().await
    }

    /// Every service but these, in one process.
    pub async fn serve_all_but(&self, left_out: &[&str]) -> Result<Process> {
        self.serve(&SERVICES.into_iter().filter(|service| !left_out.contains(service)).collect::<Vec<_>>())
            .await
    }

    /// A client of the named bus.
    pub async fn bus(&self) -> Result<Bus> {
        let urls = Secret::new(self.nats.as_ref().context("no bus has been started")?.url());
        Ok(Bus::connect(&Address { urls, ..Address::default() }, "test").await?)
    }

    /// The process id of the local stack, while it serves.
    pub fn local_pid(&self) -> Option<Pid> {
        let folder = self.local_folder().filter(|folder| is_locked(&folder.join("stack.lock")))?;
        let card: serde_json::Value =
            serde_json::from_slice(&fs::read(folder.join("stack.json")).ok()?).ok()?;
        Some(Pid::from_raw(card["pid"].as_i64()?.try_into().ok()?))
    }

    pub fn local_folder(&self) -> Option<PathBuf> {
        Some(fs::read_dir(self.state().join("stacks")).ok()?.next()?.ok()?.path())
    }

    /// Waits until the local stack and its server have both ended.
    pub async fn local_leaves(&self) -> Result<()> {
        eventually("the stack to leave", async || self.local_is_gone().then_some(())).await
    }

    fn local_is_gone(&self) -> bool {
        let is_held =
            |folder: PathBuf| ["stack.lock", "server.lock"].iter().any(|lock| is_locked(&folder.join(lock)));
        !self.local_folder().is_some_and(is_held)
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log =
                self.local_folder().and_then(|folder| fs::read_to_string(folder.join("stack.log")).ok());
            eprintln!("--- the local stack's log\n{}", log.unwrap_or_default());
        }
        if let Some(pid) = self.local_pid() {
            let _ = kill(pid, Signal::SIGKILL);
        }
        let began = Instant::now();
        while !self.local_is_gone() && began.elapsed() < Duration::from_secs(30) {
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

/// The job's events, up to the first `finished`.
pub async fn events_of(bus: &Bus, job: &str) -> Result<Vec<Event>> {
    let mut reader = bus.read(Stream::Events, subject::events_of(&job.parse()?), Start::Beginning);
    let mut events: Vec<Event> = Vec::new();
    while events.last().is_none_or(|last| last.kind != Kind::Finished) {
        let item = tokio::time::timeout(TIMEOUT, reader.next()).await;
        events.push(item.with_context(|| format!("the job {job} did not finish: {events:#?}"))?.decode()?);
    }
    Ok(events)
}

fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| file.try_lock_shared().is_err())
}

/// A YAML mapping of the usual lines, except those whose key `more` sets, and then `more`.
pub(crate) fn block(name: &str, usual: &[&str], more: &str) -> String {
    let key = |line: &str| line.split(':').next().map(String::from);
    let kept = usual.iter().copied().filter(|line| !more.lines().any(|own| key(own) == key(line)));
    kept.chain(more.lines()).fold(format!("{name}:\n"), |text, line| format!("{text}  {line}\n"))
}
