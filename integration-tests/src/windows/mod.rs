//! Stand-ins for Windows machines: a WS-Management server with NTLM, in front of real PowerShell 7.
//!
//! Nothing here is Windows. A service is a shell script in `ProgramData`, and there is no registry.

use std::{
    collections::HashMap,
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use anyhow::{Result, ensure};
use natron_bus::lock;
use tempfile::TempDir;

use crate::{
    cache,
    child_guard::ChildGuard,
    sim::{Host, Hosts},
};

pub const USER: &str = "Administrator";

pub struct Listener {
    pub port: u16,
    pub tls: bool,
    pub password: String,
}

pub struct Windows {
    listener: Listener,
    running: Mutex<HashMap<String, ChildGuard>>,
    folder: TempDir,
}

fn powershell() -> PathBuf {
    cache::path("powershell/bin/pwsh")
}

/// False where PowerShell could not be installed: see [`crate::skip::can_run`].
pub fn is_available() -> bool {
    crate::skip::can_run(powershell().exists(), "PowerShell, from scripts/setup")
}

/// Stands in for Salt's Setup.exe, and is long enough to travel in pieces.
///
/// Its service runs the shell command `minion`, which finds Salt's folder in `$root`.
pub fn installer(minion: &str) -> String {
    include_str!("setup.sh").replace("@MINION@", minion) + &"# padding\n".repeat(30_000)
}

impl Windows {
    pub fn new(listener: Listener) -> Result<Arc<Self>> {
        let folder = tempfile::Builder::new().prefix("natron-windows-").tempdir()?;
        fs::create_dir_all(folder.path().join("Services"))?;
        fs::write(folder.path().join("Services/Services.psm1"), include_str!("Services.psm1"))?;
        fs::write(folder.path().join("wsman.py"), include_str!("wsman.py"))?;
        let mut openssl = std::process::Command::new("openssl");
        openssl.args(
            "req -x509 -newkey rsa:2048 -nodes -subj /CN=host -keyout key.pem -out cert.pem".split(' '),
        );
        ensure!(openssl.current_dir(&folder).output()?.status.success(), "openssl made no certificate");
        Ok(Arc::new(Self { listener, running: Mutex::default(), folder }))
    }

    /// Where a machine's `path` is on this host, such as `Temp` or `ProgramData/installer-arguments`.
    pub fn path(&self, id: &str, path: &str) -> PathBuf {
        self.folder.path().join(id).join(path)
    }

    /// A file in the minion's `conf` folder.
    pub fn conf(&self, id: &str, path: &str) -> Result<String> {
        Ok(fs::read_to_string(self.path(id, "ProgramData/Salt Project/Salt/conf").join(path))?)
    }

    fn start(&self, host: &Host) -> Result<ChildGuard> {
        let Listener { port, tls, password } = &self.listener;
        let path = |name| self.path(&host.id, name);
        ["ProgramData", "Temp"].map(path).iter().try_for_each(fs::create_dir_all)?;
        fs::write(path("users"), format!(":{USER}:{password}\n"))?;
        let log = fs::File::create(path("log"))?;
        Ok(ChildGuard::spawn(cache::venv("tools").join("bin/python"), |server| {
            server.arg("wsman.py").arg(host.addresses[0].to_string()).arg(port.to_string()).arg(powershell());
            server.args(tls.then_some(["cert.pem", "key.pem"]).into_iter().flatten());
            server.current_dir(&self.folder).stderr(log).env_clear().env("PATH", "/usr/bin:/bin");
            server.env("HOME", path("")).env("TMPDIR", path("Temp")).env("ProgramData", path("ProgramData"));
            server.env("NTLM_USER_FILE", path("users")).env("PSModulePath", self.folder.path());
            server.envs(POWERSHELL_ENV);
        })?)
    }
}

/// Keeps PowerShell from calling home.
const POWERSHELL_ENV: [(&str, &str); 3] = [
    ("POWERSHELL_TELEMETRY_OPTOUT", "1"),
    ("POWERSHELL_UPDATECHECK", "Off"),
    ("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1"),
];

impl Hosts for Windows {
    fn boot(&self, host: &Host) {
        match self.start(host) {
            Ok(server) => drop(lock(&self.running).insert(host.id.clone(), server)),
            Err(error) => eprintln!("the Windows stand-in for {} did not start: {error:#}", host.id),
        }
    }

    fn halt(&self, host: &Host) {
        lock(&self.running).remove(&host.id);
        if std::thread::panicking() {
            eprintln!(
                "--- {}\n{}",
                host.id,
                fs::read_to_string(self.path(&host.id, "log")).unwrap_or_default()
            );
        }
    }
}
