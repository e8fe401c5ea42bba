//! Where the master keeps things, by its own configuration.

use std::path::{Path, PathBuf};

use natron_salt_config::{ConfigDir, Node};
use natron_schemas::{Code, Failure};

#[derive(Debug, PartialEq)]
pub struct Config {
    /// The folder that holds `minions`, `minions_pre` and the rest.
    pub keys: PathBuf,
    /// Whether keys are files there. Any other store is reached only through the running master.
    pub keys_are_files: bool,
    /// Whether it is one of a cluster whose members each have their own key store.
    pub has_isolated_peers: bool,
    pub cache: PathBuf,
    pub sockets: PathBuf,
    /// With `ipc_mode: tcp`, the ports that take the place of the sockets: to read events, and to write them.
    pub event_ports: Option<[u16; 2]>,
    pub is_ipv6: bool,
    pub user: String,
    pub transport: String,
    pub host: String,
    pub port: u16,
    /// Included files that could not be read, and so may have moved any of the above.
    unread: Vec<String>,
}

impl Config {
    pub fn load(dir: &ConfigDir) -> Result<Self, Failure> {
        let loaded = dir.master().map_err(|problem| Failure::new(Code::BadConfig, problem.to_string()))?;
        let unread = loaded.skipped.iter().map(|skipped| skipped.problem.to_string()).collect();
        Ok(Self { unread, ..Self::from_settings(&loaded.settings) })
    }

    fn from_settings(settings: &Node) -> Self {
        let text = |key: &str| settings.get(key).and_then(Node::text);
        let root = PathBuf::from(text("root_dir").unwrap_or_else(|| "/".into()));
        let path = |key, default: &str| text(key).unwrap_or_else(|| default.into());

        let cache = path("cachedir", "/var/cache/salt/master");
        let mut sockets = path("sock_dir", "/var/run/salt/master");
        // Salt's own rule, which keeps the sockets' paths short. It comes before `root_dir` is applied.
        if sockets.len() > cache.len() + 10 {
            sockets = format!("{cache}/.salt-unix");
        }
        let keys = match (text("cluster_id"), text("cluster_pki_dir")) {
            (Some(_), Some(shared)) => shared.into(),
            _ => under(&root, &path("pki_dir", "/etc/salt/pki/master")),
        };
        let host = match text("interface").as_deref() {
            None | Some("0.0.0.0") => "127.0.0.1",
            Some("::" | "[::]") => "::1",
            Some(address) => address.trim_matches(['[', ']']),
        }
        .to_owned();
        let port = |key, default| text(key).and_then(|port| port.parse().ok()).unwrap_or(default);
        let event_ports = [port("tcp_master_pub_port", 4512), port("tcp_master_pull_port", 4513)];
        Self {
            keys,
            has_isolated_peers: text("cluster_id").is_some()
                && settings.get("cluster_isolated_filesystem").and_then(Node::as_bool) == Some(true),
            event_ports: (text("ipc_mode").as_deref() == Some("tcp")).then_some(event_ports),
            is_ipv6: settings.get("ipv6").and_then(Node::as_bool) == Some(true),
            keys_are_files: text("keys.cache_driver").is_none_or(|driver| driver == "localfs_key"),
            cache: under(&root, &cache),
            sockets: under(&root, &sockets),
            user: text("user").unwrap_or_else(|| "root".into()),
            transport: text("transport").unwrap_or_else(|| "zeromq".into()),
            host,
            port: port("ret_port", 4506),
            unread: Vec::new(),
        }
    }

    /// Why one of the master's files or sockets cannot be used, and what to do about it.
    pub fn explain(&self, doing: &str, path: &Path, error: &std::io::Error) -> Failure {
        let (code, remedy) = match error.kind() {
            std::io::ErrorKind::PermissionDenied => {
                (Code::UnreadableFile, format!("run the salt-bridge as root or as the owner{}", owner(path)))
            }
            _ => (Code::Unavailable, "the salt-bridge needs a running salt-master on its host".into()),
        };
        let unread: String = self.unread.iter().map(|problem| format!("; not read: {problem}")).collect();
        Failure::new(code, format!("could not {doing} {}: {error}; {remedy}{unread}", path.display()))
    }
}

fn under(root: &Path, path: &str) -> PathBuf {
    if Path::new(path).starts_with(root) { path.into() } else { root.join(path.trim_start_matches('/')) }
}

/// Of the path, or of the nearest folder above it that can be seen.
fn owner(path: &Path) -> String {
    use std::os::unix::fs::MetadataExt;
    let Some(found) = path.ancestors().find_map(|path| path.metadata().ok()) else { return String::new() };
    match nix::unistd::User::from_uid(found.uid().into()) {
        Ok(Some(user)) => format!(", {}", user.name),
        _ => format!(", uid {}", found.uid()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(yaml: &str) -> Config {
        Config::from_settings(&natron_salt_config::yaml::parse("master", yaml).unwrap())
    }

    #[test]
    fn root_dir_goes_before_every_path_once() {
        let config = config("root_dir: /srv/m\ncachedir: /srv/m/c\npki_dir: /keys");
        assert_eq!(config.keys, Path::new("/srv/m/keys"));
        assert_eq!(config.cache, Path::new("/srv/m/c"));
        assert_eq!(config.sockets, Path::new("/srv/m/c/.salt-unix"));
    }

    #[test]
    fn a_master_with_no_settings_is_where_salt_puts_it() {
        let config = config("interface: 0.0.0.0");
        assert_eq!(config.sockets, Path::new("/var/run/salt/master"));
        assert_eq!((config.host.as_str(), config.port, config.keys_are_files), ("127.0.0.1", 4506, true));
    }

    #[test]
    fn a_cluster_shares_its_keys() {
        assert_eq!(config("cluster_id: a\ncluster_pki_dir: /shared").keys, Path::new("/shared"));
    }
}
