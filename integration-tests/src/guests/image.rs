//! What is on a guest's disk when it first boots.

use std::{
    collections::BTreeMap,
    fs,
    net::IpAddr,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    process::Command,
};

use anyhow::{Context, Result, ensure};

use super::Privilege;
use crate::{cache, master::Salt};

/// The password of the guest's user, where the image lets it log in or use sudo with one.
pub const PASSWORD: &str = "open sesame";
const PASSWORD_HASH: &str =
    "$6$natronlab$wojXQMv1ueGb.Axd4Bz0QJEyPogCEOvnvQEgTrVw0.W3jo7N.k12dQn6Xw63y7VYP.e7QcXZC4KYFNR6j10oF.";

/// Files that programs in the host's /usr expect to find beside them.
const FROM_HOST: [&str; 4] = ["etc/ld.so.cache", "etc/os-release", "etc/debian_version", "etc/protocols"];

#[derive(Clone, Debug)]
pub struct Image {
    pub(super) salt: Salt,
    user: String,
    has_minion: bool,
    has_cloud_init: bool,
    strict_sudo: bool,
    files: BTreeMap<String, String>,
}

impl Image {
    /// An image with no minion. [`super::INSTALLER`] installs one of this release.
    pub fn bare(salt: Salt) -> Self {
        Self {
            salt,
            user: "ec2-user".into(),
            has_minion: false,
            has_cloud_init: false,
            strict_sudo: false,
            files: BTreeMap::new(),
        }
    }

    pub fn with_minion(salt: Salt) -> Self {
        Self { has_minion: true, ..Self::bare(salt) }
    }

    /// A snapshot of a machine that was another master's minion. That minion starts at boot.
    pub fn stale(salt: Salt) -> Self {
        let key = |label: &str| format!("-----BEGIN {label}-----\nc3RhbGU=\n-----END {label}-----\n");
        Self::with_minion(salt)
            .file("/etc/salt/minion", "master: old-master.invalid\n")
            .file("/etc/salt/minion_id", "golden-image")
            .file("/etc/salt/minion.d/id.conf", "id: golden-image\nappend_domain: old.invalid\n")
            .file("/etc/salt/pki/minion/minion.pem", &key("RSA PRIVATE KEY"))
            .file("/etc/salt/pki/minion/minion.pub", &key("PUBLIC KEY"))
            .file("/etc/salt/pki/minion/minion_master.pub", &key("PUBLIC KEY"))
            .file("/etc/rc.local", "salt-minion --daemon\n")
    }

    /// Runs the instance's user data at boot with Debian's cloud-init. It works only in a [`crate::testbed::Testbed`].
    pub fn with_cloud_init(self) -> Self {
        let image = Self { has_cloud_init: true, ..self };
        image
            .file("/etc/rc.local", include_str!("cloud-init.sh"))
            .file("/local-bin/curl", include_str!("curl.sh"))
    }

    /// The only user that can log in, in place of `ec2-user`.
    pub fn user(self, name: &str) -> Self {
        Self { user: name.into(), ..self }
    }

    /// Makes sudo ask for [`PASSWORD`] and insist on a terminal.
    pub fn strict_sudo(self) -> Self {
        Self { strict_sudo: true, ..self }
    }

    /// Adds a file. `/etc/rc.local` runs at every boot.
    pub fn file(mut self, path: &str, text: &str) -> Self {
        self.files.insert(path.trim_start_matches('/').into(), text.into());
        self
    }

    pub(super) fn unpack(&self, disk: &Path, privilege: Privilege) -> Result<()> {
        let home = format!("home/{}", self.user);
        for folder in ["dev", "etc/ssh", "local-bin", "opt", "proc", "root", "run", "tmp", "var/log", &home] {
            fs::create_dir_all(disk.join(folder))?;
        }
        fs::set_permissions(disk.join("tmp"), fs::Permissions::from_mode(0o1777))?;
        for path in FROM_HOST {
            if let Ok(content) = fs::read(Path::new("/").join(path)) {
                fs::write(disk.join(path), content)?;
            }
        }
        if self.has_minion {
            for program in ["salt-minion", "salt-call"] {
                symlink(Path::new("/opt/salt/bin").join(program), disk.join("local-bin").join(program))?;
            }
        }
        if self.has_cloud_init {
            let copied =
                Command::new("cp").arg("-r").arg(cache::path("cloud-init")).arg(disk.join("opt")).status()?;
            ensure!(copied.success(), "cloud-init is missing: run scripts/setup");
        }
        if privilege == Privilege::Rootless {
            write(disk, "local-bin/sudo", include_str!("sudo.sh"))?;
            if self.strict_sudo {
                write(disk, "etc/sudo-password", PASSWORD)?;
            }
        }
        for (path, text) in self.accounts() {
            write(disk, path, &text)?;
        }
        self.files.iter().try_for_each(|(path, text)| write(disk, path, text))
    }

    /// Written at every boot, because a restarted instance has new addresses.
    pub(super) fn configure_network(&self, disk: &Path, host: &Identity) -> Result<()> {
        let Identity { name, addresses, ssh_port, authorized_key } = host;
        let hosts: String =
            addresses.iter().map(|ip| format!("{ip} {name}.compute.invalid {name}\n")).collect();
        let listen: String = addresses.iter().map(|ip| format!("ListenAddress {ip}:{ssh_port}\n")).collect();
        let sshd = format!(
            "{listen}HostKey /etc/ssh/ssh_host_ed25519_key\nAuthorizedKeysFile /etc/ssh/authorized_keys\n\
             AllowUsers {}\nUsePAM no\nStrictModes no\nPidFile none\nInclude /etc/ssh/sshd_config.d/*\n",
            self.user,
        );
        write(disk, "etc/hosts", &format!("127.0.0.1 localhost\n{hosts}"))?;
        write(disk, "etc/ssh/authorized_keys", authorized_key)?;
        write(disk, "etc/ssh/sshd_config", &sshd)
    }

    fn accounts(&self) -> Vec<(&'static str, String)> {
        let user = &self.user;
        let sudoers = if self.strict_sudo {
            format!("Defaults requiretty\nDefaults timestamp_timeout=0\n{user} ALL=(ALL) ALL\n")
        } else {
            format!("{user} ALL=(ALL) NOPASSWD: ALL\n")
        };
        vec![
            (
                "etc/passwd",
                format!(
                    "root:x:0:0::/root:/bin/sh\nsshd:x:100:100::/run/sshd:/bin/false\n\
                     {user}:x:1000:1000::/home/{user}:/bin/sh\n"
                ),
            ),
            ("etc/group", format!("root:x:0:\nsshd:x:100:\n{user}:x:1000:\n")),
            ("etc/shadow", format!("root:*:20000::::::\n{user}:{PASSWORD_HASH}:20000::::::\n")),
            ("etc/nsswitch.conf", "passwd: files\ngroup: files\nshadow: files\nhosts: files\n".into()),
            ("etc/sudoers", sudoers),
            (
                "etc/pam.d/sudo",
                "auth required pam_unix.so nodelay\naccount required pam_permit.so\n\
                 session required pam_permit.so\n"
                    .into(),
            ),
        ]
    }
}

/// What differs between guests of one image.
pub(super) struct Identity<'a> {
    pub name: &'a str,
    pub addresses: &'a [IpAddr],
    pub ssh_port: u16,
    pub authorized_key: &'a str,
}

fn write(disk: &Path, path: &str, text: &str) -> Result<()> {
    let path = disk.join(path);
    fs::create_dir_all(path.parent().context("a file has a folder")?)?;
    fs::write(&path, text)?;
    let mode = if text.starts_with("#!") { 0o755 } else { 0o644 };
    Ok(fs::set_permissions(&path, fs::Permissions::from_mode(mode))?)
}
