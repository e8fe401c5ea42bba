//! Salt's bootstrap-salt.sh: where it comes from when the search path has none, and how it is called.

use std::{path::PathBuf, sync::Arc, time::Duration};

use natron_schemas::{
    Digest, Failure, code,
    deploy::{BOOTSTRAP_SHA256, BOOTSTRAP_URL, Deploy},
};
use tokio::sync::OnceCell;

use crate::shell::quote;

const DOWNLOAD_LIMIT: Duration = Duration::from_secs(60);

/// Folders that hold a `python3.N` with Salt in it: Salt's own packages, then distributions', then pip's.
const PYTHON_HOMES: [&str; 3] = ["/opt/saltstack/salt/lib", "/usr/lib", "/usr/local/lib"];

/// The words by which `script_args` chooses what to install.
const INSTALL_TYPES: [&str; 7] = ["stable", "onedir", "onedir_rc", "git", "latest", "default", "testing"];

#[derive(Default)]
pub struct DefaultScript(OnceCell<Arc<[u8]>>);

impl DefaultScript {
    pub async fn get(&self) -> Result<Arc<[u8]>, Failure> {
        let find = async || match tokio::task::spawn_blocking(from_installed_salt).await {
            Ok(Some(script)) => Ok(script.into()),
            _ => download(BOOTSTRAP_URL, BOOTSTRAP_SHA256).await.map(Arc::from),
        };
        self.0.get_or_try_init(find).await.cloned()
    }
}

fn from_installed_salt() -> Option<Vec<u8>> {
    // A virtual environment has its `lib` beside its `bin`.
    let path = std::env::var_os("PATH").unwrap_or_default();
    let beside_master = std::env::split_paths(&path)
        .filter_map(|folder| folder.join("salt-master").canonicalize().ok())
        .filter_map(|master| Some(master.parent()?.parent()?.join("lib")));
    beside_master
        .chain(PYTHON_HOMES.map(PathBuf::from))
        .filter_map(|home| home.read_dir().ok())
        .flat_map(Iterator::flatten)
        .filter(|entry| entry.file_name().to_string_lossy().starts_with("python3"))
        .flat_map(|python| ["site-packages", "dist-packages"].map(|packages| python.path().join(packages)))
        .find_map(|packages| std::fs::read(packages.join("salt/cloud/deploy/bootstrap-salt.sh")).ok())
}

async fn download(url: &str, sha256: &str) -> Result<Vec<u8>, Failure> {
    let fail = |why: String| {
        let remedy = "put a copy of bootstrap-salt.sh in cloud.deploy.d";
        Failure::new(code::ENROLMENT, format!("could not download {url}: {why}; {remedy}"))
    };
    let fetch = async {
        let client = reqwest::Client::builder().timeout(DOWNLOAD_LIMIT).build()?;
        client.get(url).send().await?.error_for_status()?.bytes().await
    };
    let script =
        fetch.await.map_err(|error| fail(format!("{:#}", anyhow::Error::from(error.without_url()))))?;
    match Digest::of_bytes(&script) {
        digest if digest.as_str() == sha256 => Ok(script.to_vec()),
        digest => Err(fail(format!("its SHA-256 is {digest}, not {sha256}"))),
    }
}

/// As in salt-cloud, any script that mentions bootstrap-salt is taken to understand its flags.
pub fn takes_bootstrap_flags(script: &[u8]) -> bool {
    String::from_utf8_lossy(script).contains("bootstrap-salt")
}

pub fn chooses_version(deploy: &Deploy) -> bool {
    let arguments = deploy.script_args.as_ref().map_or("", |arguments| arguments.expose());
    shlex::Shlex::new(arguments).any(|word| INSTALL_TYPES.contains(&word.as_str()))
}

/// A shell script that calls `DIR/deploy.sh`. `release` is the major version of Salt to ask for.
pub fn invocation(deploy: &Deploy, dir: &str, flags: bool, preseeds: bool, release: Option<&str>) -> String {
    let mut words = vec![match &deploy.deploy_command {
        // The command cannot know the random ending of the folder's name.
        Some(command) => {
            let named = format!("{}/", deploy.tmp_dir.trim_end_matches('/'));
            command.expose().trim().replace(&named, &format!("{dir}/"))
        }
        None => quote(&format!("{dir}/deploy.sh")),
    }];
    if flags {
        words.push(format!("-c {}", quote(dir)));
        let switches = [
            (deploy.force_minion_config, "-F"),
            (deploy.make_syndic, "-S"),
            (deploy.master_file.is_some(), "-M"),
            (deploy.minion_file.is_none(), "-N"),
            (deploy.keep_tmp, "-K"),
        ];
        words.extend(switches.into_iter().filter(|(on, _)| *on).map(|(_, switch)| switch.to_owned()));
        words.extend(preseeds.then(|| format!("-k {}", quote(&format!("{dir}/{PRESEED_DIR}")))));
    }
    words.extend(deploy.script_args.iter().map(|arguments| arguments.expose().trim().to_owned()));
    words.extend(release.map(|release| format!("stable {}", quote(release))));

    let export = |(name, value): (&String, &natron_schemas::Secret)| {
        format!("export {}={}\n", quote(name), quote(value.expose()))
    };
    deploy.script_env.iter().map(export).chain([words.join(" "), "\n".into()]).collect()
}

/// Where a new master's deploy script finds the keys to accept.
pub const PRESEED_DIR: &str = "preseed-minion-keys";

#[cfg(test)]
mod tests {
    use natron_schemas::Secret;
    use serde_json::json;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;

    fn deploy() -> Deploy {
        serde_json::from_value(json!({
            "login": {
                "interface": "public", "salt_interface": "public", "port": 22, "usernames": [], "agent": false,
                "tty": true, "connect_timeout_seconds": 1, "auth_timeout_seconds": 1,
            },
            "minion_file": "id: web1", "make_syndic": false, "script": {"bootstrap": null}, "script_env": {},
            "force_minion_config": false, "preflight_cmds": [], "inline_script": [], "file_map": [],
            "tmp_dir": "/tmp/.saltcloud", "keep_tmp": false, "redact": [],
        }))
        .unwrap()
    }

    #[test]
    fn flags_come_in_salt_clouds_order() {
        let deploy = Deploy {
            force_minion_config: true,
            keep_tmp: true,
            script_args: Some(Secret::new("-P stable 3007")),
            script_env: [("BS_CURL_ARGS".into(), Secret::new("--retry 5"))].into(),
            ..deploy()
        };
        assert!(chooses_version(&deploy));
        assert_eq!(
            invocation(&deploy, "/tmp/x", true, false, None),
            "export BS_CURL_ARGS='--retry 5'\n/tmp/x/deploy.sh -c /tmp/x -F -K -P stable 3007\n"
        );
    }

    #[test]
    fn the_masters_release_follows_the_users_flags() {
        let deploy = Deploy {
            script_args: Some(Secret::new("-R https://mirror.invalid/stable\n")),
            deploy_command: Some(Secret::new("sh /tmp/.saltcloud/deploy.sh")),
            ..deploy()
        };
        assert!(!chooses_version(&deploy));
        assert_eq!(
            invocation(&deploy, "/tmp/x", true, false, Some("3008")),
            "sh /tmp/x/deploy.sh -c /tmp/x -R https://mirror.invalid/stable stable 3008\n"
        );
    }

    async fn serve_once(body: &'static str) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/bootstrap-salt.sh", listener.local_addr().unwrap());
        tokio::spawn(async move {
            let (mut client, _) = listener.accept().await.unwrap();
            assert!(client.read(&mut [0; 4096]).await.unwrap() > 0);
            let reply = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len());
            client.write_all(reply.as_bytes()).await.unwrap();
        });
        url
    }

    #[tokio::test]
    async fn a_download_must_have_the_pinned_checksum() {
        let pinned = Digest::of_bytes(b"genuine");
        assert_eq!(download(&serve_once("genuine").await, pinned.as_str()).await.unwrap(), b"genuine");
        let refusal = download(&serve_once("altered").await, pinned.as_str()).await.unwrap_err();
        assert!(refusal.message.contains("its SHA-256 is"), "{refusal}");
    }
}
