//! Machines for the simulator's instances: a real sshd and an unmodified salt-minion, on loopback
//! addresses, in private mount, pid and uts namespaces.
//!
//! A guest's root is a temporary folder, so tests read its files directly, and it sees the host's
//! /usr read-only. It is a fixture, not a security boundary.

mod image;
pub mod stock;

use std::{
    collections::HashMap,
    fs,
    net::IpAddr,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use self::image::Identity;
use crate::sim::{Host, Hosts};

pub use self::image::{Image, PASSWORD};

const HOST_KEY: &str = "etc/ssh/ssh_host_ed25519_key";

/// A stand-in for bootstrap-salt.sh, to put on the search path for images that have no minion.
pub const INSTALLER: &str = include_str!("installer.sh");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Privilege {
    /// Real users and the real sudo.
    Root,
    /// One user id, mapped in a user namespace.
    Rootless,
}

impl Privilege {
    fn available() -> Result<Self> {
        let privilege = if nix::unistd::geteuid().is_root() { Self::Root } else { Self::Rootless };
        let probe =
            privilege.unshare().arg("true").output().context("unshare is missing: run scripts/setup")?;
        ensure!(
            probe.status.success(),
            "guests need namespaces, which this user may not create: {}\
             Run as root, or allow user namespaces (on Ubuntu: \
             sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0).",
            String::from_utf8_lossy(&probe.stderr),
        );
        Ok(privilege)
    }

    fn unshare(self) -> Command {
        let mut command = Command::new("unshare");
        if self == Self::Rootless {
            command.arg("--map-root-user");
        }
        command.args(["--mount", "--pid", "--uts", "--ipc", "--fork", "--kill-child"]);
        command
    }
}

/// The guests of one test. Each ends when it is halted, when this is dropped or when the test process dies.
pub struct Guests {
    image: Image,
    privilege: Privilege,
    ssh_port: u16,
    authorized_key: String,
    running: Mutex<HashMap<String, Child>>,
    folder: TempDir,
}

impl Guests {
    pub fn new(image: Image) -> Result<Arc<Self>> {
        image.salt.venv()?;
        let folder = tempfile::Builder::new().prefix("natron-guests-").tempdir()?;
        Ok(Arc::new(Self {
            image,
            privilege: Privilege::available()?,
            ssh_port: crate::stack::free_port()?,
            authorized_key: generate_ssh_key(&folder.path().join("login"))?,
            running: Mutex::default(),
            folder,
        }))
    }

    pub fn ssh_port(&self) -> u16 {
        self.ssh_port
    }

    /// The key that every guest lets in.
    pub fn private_key(&self) -> PathBuf {
        self.folder.path().join("login")
    }

    /// Where the guest's `path` is on the host. Its disk outlives a halt.
    pub fn path(&self, guest: &str, path: &str) -> PathBuf {
        self.folder.path().join(guest).join(path.trim_start_matches('/'))
    }

    pub fn read(&self, guest: &str, path: &str) -> Result<String> {
        fs::read_to_string(self.path(guest, path)).with_context(|| format!("reading {path} in {guest}"))
    }

    /// Boots a guest, without waiting for it. `guest` is its host name, and the instance id under the simulator.
    pub fn start(&self, guest: &str, addresses: &[IpAddr]) -> Result<()> {
        self.start_from(guest, addresses, "")
    }

    /// `image` counts only if a guest has been captured under that id.
    fn start_from(&self, guest: &str, addresses: &[IpAddr], image: &str) -> Result<()> {
        ensure!(!addresses.is_empty(), "a guest needs an address");
        ensure!(addresses.iter().all(IpAddr::is_loopback), "guests listen only on loopback: {addresses:?}");
        self.stop(guest);
        let disk = self.folder.path().join(guest);
        let identity = Identity {
            name: guest,
            addresses,
            ssh_port: self.ssh_port,
            authorized_key: &self.authorized_key,
        };
        if !disk.exists() {
            match self.folder.path().join(format!("image-{image}")) {
                captured if captured.exists() => copy_disk(&captured, &disk)?,
                _ => self.image.unpack(&disk, self.privilege)?,
            }
        }
        if !disk.join(HOST_KEY).exists() {
            generate_ssh_key(&disk.join(HOST_KEY))?;
        }
        self.image.configure_network(&disk, &identity)?;

        let console = fs::File::create(disk.join("var/log/console"))?;
        let mut init = self.privilege.unshare();
        init.args(["sh", "-c", include_str!("init.sh"), "init"])
            .arg(&disk)
            .arg(self.image.salt.venv()?)
            .arg(guest)
            .arg(if self.privilege == Privilege::Root { "privileged" } else { "rootless" })
            // Ctrl-C in the demo is for the demo, which then halts its guests itself.
            .process_group(0)
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .stdin(Stdio::piped())
            .stdout(console.try_clone()?)
            .stderr(console);
        self.running().insert(guest.to_owned(), init.spawn()?);
        Ok(())
    }

    pub fn stop(&self, guest: &str) {
        let init = self.running().remove(guest);
        init.into_iter().for_each(power_off);
    }

    pub fn running_count(&self) -> usize {
        self.running().len()
    }

    fn running(&self) -> MutexGuard<'_, HashMap<String, Child>> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Hosts for Guests {
    fn boot(&self, host: &Host) {
        if let Err(error) = self.start_from(&host.id, &host.addresses, &host.image) {
            eprintln!("the guest for {} did not boot: {error:#}", host.id);
        }
    }

    fn halt(&self, host: &Host) {
        self.stop(&host.id);
    }

    fn capture(&self, host: &Host, image: &str) {
        if let Err(error) = copy_disk(&self.path(&host.id, "/"), &self.path(&format!("image-{image}"), "/")) {
            eprintln!("the disk of {} was not copied: {error:#}", host.id);
        }
    }

    fn console(&self, id: &str) -> Option<String> {
        self.read(id, "/var/log/serial").ok()
    }
}

impl Drop for Guests {
    fn drop(&mut self) {
        let running = std::mem::take(&mut *self.running());
        for (guest, init) in running {
            power_off(init);
            if std::thread::panicking() {
                for log in ["/var/log/console", "/var/log/salt/minion"] {
                    eprintln!("--- {guest}:{log}\n{}", self.read(&guest, log).unwrap_or_default());
                }
            }
        }
    }
}

fn copy_disk(from: &Path, to: &Path) -> Result<()> {
    let status =
        Command::new("cp").args(["--archive", "--no-target-directory"]).arg(from).arg(to).status()?;
    ensure!(status.success(), "cp failed for {}", from.display());
    Ok(())
}

fn power_off(mut init: Child) {
    drop(init.stdin.take());
    let _ = init.wait();
}

/// Writes a new private key and gives its public half.
fn generate_ssh_key(path: &Path) -> Result<String> {
    let status = Command::new("ssh-keygen")
        .args(["-q", "-t", "ed25519", "-N", "", "-C", "", "-f"])
        .arg(path)
        .status()
        .context("ssh-keygen is missing: run scripts/setup")?;
    ensure!(status.success(), "ssh-keygen failed for {}", path.display());
    Ok(fs::read_to_string(path.with_extension("pub"))?.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use std::net::TcpStream;
    use std::time::{Duration, Instant};

    use super::*;
    use crate::master::Salt;

    #[test]
    fn root_in_a_guest_cannot_change_the_host() {
        let guests = Guests::new(Image::with_minion(Salt::V3008)).unwrap();
        let address = (IpAddr::from([127, 0, 0, 1]), guests.ssh_port());
        guests.start("guest", &[address.0]).unwrap();
        let started = Instant::now();
        while TcpStream::connect(address).is_err() {
            assert!(started.elapsed() < Duration::from_secs(60), "sshd did not start");
            std::thread::sleep(Duration::from_millis(50));
        }

        let script =
            "hostname; echo own >/etc/natron-guest; test -w /usr || test -w /opt/salt/bin || echo read-only";
        let output = Command::new("ssh")
            .args([
                "-F/dev/null",
                "-oUserKnownHostsFile=/dev/null",
                "-oStrictHostKeyChecking=no",
                "-oBatchMode=yes",
            ])
            .args(["-oIdentityAgent=none", "-p", &address.1.to_string(), "-i"])
            .arg(guests.private_key())
            .args(["ec2-user@127.0.0.1", &format!("sudo -n sh -c '{script}'")])
            .output()
            .unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), "guest\nread-only\n", "{output:?}");
        assert_eq!(guests.read("guest", "/etc/natron-guest").unwrap(), "own\n");
        assert!(!Path::new("/etc/natron-guest").exists());

        guests.stop("guest");
        assert!(TcpStream::connect(address).is_err());
    }
}
