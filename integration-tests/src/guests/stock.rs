//! Plain Debian 12 under systemd-nspawn, as the simulator's instances. The scripts are in `integration-tests/stock`.

use std::{
    collections::HashMap,
    fs, io,
    net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
    thread,
};

use anyhow::{Context, Result};
use natron_bus::lock;
use tempfile::TempDir;

use super::{generate_ssh_key, power_off};
use crate::{
    guests::copy_disk,
    sim::{Host, Hosts, Sim},
};

/// The address at which guests reach the master, the mirror and their metadata.
pub const OUTSIDE: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
const BOOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/stock/boot");

pub struct StockGuests {
    /// The certificate that vouches for the mirror.
    pub authority: PathBuf,
    metadata: SocketAddr,
    authorized_key: String,
    running: Mutex<HashMap<String, Child>>,
    folder: TempDir,
}

impl StockGuests {
    /// From now on, `sim` boots one for each instance.
    pub fn attach(sim: &Sim) -> Result<Arc<Self>> {
        let built = std::env::var_os("NATRON_STOCK")
            .context("stock guests need their own network: run `make test-stock`")?;
        let folder = tempfile::Builder::new().prefix("natron-stock-").tempdir()?;
        let guests = Arc::new(Self {
            authority: PathBuf::from(built).join("mirror/authority.crt"),
            metadata: relay(sim.endpoint().trim_start_matches("http://").parse()?)?,
            authorized_key: generate_ssh_key(&folder.path().join("login"))?,
            running: Mutex::default(),
            folder,
        });
        sim.issue_private_addresses();
        sim.set_hosts(guests.clone());
        Ok(guests)
    }

    /// The key that cloud-init gives to the default user.
    pub fn private_key(&self) -> PathBuf {
        self.folder.path().join("login")
    }

    /// All that a guest has written, or with `image-ID` all that a captured image adds to the stock one.
    pub fn changes(&self, guest: &str) -> PathBuf {
        self.folder.path().join(guest).join(if guest.starts_with("image-") { "" } else { "changes" })
    }

    /// A file that the guest has written.
    pub fn read(&self, guest: &str, path: &str) -> Result<String> {
        let file = self.folder.path().join(guest).join("changes").join(path.trim_start_matches('/'));
        fs::read_to_string(file).with_context(|| format!("reading {path} in {guest}"))
    }

    fn start(&self, host: &Host) -> Result<Child> {
        let folder = self.folder.path().join(&host.id);
        fs::create_dir_all(&folder)?;
        let image = self.folder.path().join(format!("image-{}", host.image));
        if image.exists() && !folder.join("image").exists() {
            std::os::unix::fs::symlink(image, folder.join("image"))?;
        }
        let console = fs::File::options().create(true).append(true).open(folder.join("console"))?;
        let mut boot = Command::new("unshare");
        boot.args(["--mount", BOOT]).arg(folder).arg(&host.id);
        boot.arg(Vec::from_iter(host.addresses.iter().map(ToString::to_string)).join(","));
        boot.arg(format!("http://{}/instances/{}", self.metadata, host.id)).arg(&self.authorized_key);
        Ok(boot.stdin(Stdio::piped()).stdout(console.try_clone()?).stderr(console).spawn()?)
    }
}

impl Hosts for StockGuests {
    fn boot(&self, host: &Host) {
        self.halt(host);
        match self.start(host) {
            Ok(boot) => drop(lock(&self.running).insert(host.id.clone(), boot)),
            Err(error) => eprintln!("the guest for {} did not boot: {error:#}", host.id),
        }
    }

    fn halt(&self, host: &Host) {
        let boot = lock(&self.running).remove(&host.id);
        boot.into_iter().for_each(power_off);
    }

    /// What the guest has changed becomes a layer above the stock image. The seed stands for the cloud's metadata.
    fn capture(&self, host: &Host, image: &str) {
        let image = self.folder.path().join(format!("image-{image}"));
        let copied = copy_disk(&self.folder.path().join(&host.id).join("changes"), &image);
        if let Err(error) = copied.and_then(|()| Ok(fs::remove_dir_all(image.join("var/lib/cloud/seed"))?)) {
            eprintln!("the disk of {} was not copied: {error:#}", host.id);
        }
    }

    fn console(&self, id: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&fs::read(self.folder.path().join(id).join("console")).ok()?).into())
    }
}

impl Drop for StockGuests {
    fn drop(&mut self) {
        std::mem::take(&mut *lock(&self.running)).into_values().for_each(power_off);
        let guests =
            self.folder.path().read_dir().into_iter().flatten().flatten().filter(|_| thread::panicking());
        for guest in guests.flat_map(|entry| entry.file_name().into_string()) {
            let logs =
                ["/var/log/salt/minion", "/var/log/salt/master"].map(|log| self.read(&guest, log).ok());
            for text in [self.console(&guest)].into_iter().chain(logs).flatten() {
                let lines: Vec<_> = text.lines().collect();
                eprintln!("--- {guest}\n{}", lines[lines.len().saturating_sub(40)..].join("\n"));
            }
        }
    }
}

/// Makes a loopback port reachable for guests, until this process ends.
fn relay(to: SocketAddr) -> Result<SocketAddr> {
    let listener = TcpListener::bind((OUTSIDE, 0))?;
    let address = listener.local_addr()?;
    let pipe = |mut from: TcpStream, mut to: TcpStream| {
        thread::spawn(move || io::copy(&mut from, &mut to).and_then(|_| to.shutdown(Shutdown::Write)));
    };
    let join = move |guest: TcpStream| {
        let server = TcpStream::connect(to)?;
        pipe(guest.try_clone()?, server.try_clone()?);
        pipe(server, guest);
        io::Result::Ok(())
    };
    thread::spawn(move || listener.incoming().for_each(|guest| drop(guest.and_then(join))));
    Ok(address)
}
