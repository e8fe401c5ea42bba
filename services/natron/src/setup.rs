//! What the `cloud` file and the environment say about Natron itself.

use std::path::PathBuf;

use anyhow::{Context, bail};
use natron_bus::{Address, Environment, Settings, permissions::is_inbox};
use natron_client::Gateway;
use natron_salt_config::{ConfigDir, Node};
use natron_schemas::Secret;
use nix::unistd::geteuid;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    flags::Common,
    output::{Format, Output},
};

pub struct Setup {
    pub config_dir: PathBuf,
    /// The whole `cloud` file.
    pub cloud: Value,
    pub settings: Settings,
    pub out: Option<Format>,
}

/// `natron.nats`, which may also be just the URL.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Nats {
    url: Option<String>,
    creds: Option<String>,
    nkey: Option<String>,
    ca: Option<String>,
    cert: Option<String>,
    key: Option<String>,
    inbox_prefix: Option<String>,
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Setup {
    pub fn load(common: &Common) -> anyhow::Result<Self> {
        let config_dir = std::path::absolute(&common.config_dir)?;
        // A pure client of a named bus or a gateway needs no files.
        let cloud = if !config_dir.exists() && variable("NATS_URL").or(variable("NATRON_URL")).is_some() {
            Value::Null
        } else {
            let loaded = ConfigDir::new(&config_dir).cloud()?;
            if let Some(skipped) = loaded.skipped.iter().find(|skipped| skipped.defines("natron")) {
                bail!("{}", skipped.problem);
            }
            Node::to_json(&loaded.settings)
        };
        let settings = match cloud.get("natron") {
            Some(Value::Object(block)) => Settings::new(block.clone()),
            None | Some(Value::Null) => Settings::default(),
            Some(_) => bail!("`natron:` in the cloud file must be a mapping"),
        };
        Ok(Self { config_dir, cloud, settings, out: common.out })
    }

    pub fn output(&self) -> Output {
        Output::new(self.out.unwrap_or(Format::Table))
    }

    pub fn state_dir(&self) -> anyhow::Result<PathBuf> {
        let in_home = || Some(std::env::home_dir()?.join(".local/state"));
        let usual = || Some(variable("XDG_STATE_HOME").map(PathBuf::from).or_else(in_home)?.join("natron"));
        // The package makes this folder, so that root's commands join the stack of its systemd unit.
        let packaged =
            || Some(PathBuf::from("/var/lib/natron")).filter(|folder| geteuid().is_root() && folder.is_dir());
        let folder = variable("NATRON_STATE_DIR").map(PathBuf::from).or_else(packaged).or_else(usual);
        Ok(std::path::absolute(folder.context("there is no home folder; set NATRON_STATE_DIR")?)?)
    }

    pub fn environment(&self) -> anyhow::Result<Environment> {
        Ok(Environment::new(self.config_dir.clone(), self.state_dir()?, self.settings.clone())?)
    }

    /// For commands it outranks any bus.
    pub fn gateway(&self) -> anyhow::Result<Option<Gateway>> {
        let Some(url) = variable("NATRON_URL") else { return Ok(None) };
        let token =
            variable("NATRON_TOKEN").context("NATRON_URL needs NATRON_TOKEN, from `natron token create`")?;
        let read =
            |path: String| std::fs::read(&path).with_context(|| format!("cannot read NATRON_CA, {path}"));
        let authority = variable("NATRON_CA").map(read).transpose()?;
        Ok(Some(Gateway::new(&url, Secret::new(token), authority.as_deref()).context("NATRON_URL")?))
    }

    /// None if no bus is named, which means the private local one. The environment outranks the file.
    pub fn named_bus(&self) -> anyhow::Result<Option<Address>> {
        let nats = match self.settings.get::<String>("nats") {
            Ok(url) => Nats { url, ..Nats::default() },
            Err(_) => self.settings.get("nats")?.unwrap_or_default(),
        };
        let file = |name, written: Option<String>| {
            variable(name).map(PathBuf::from).or_else(|| Some(self.config_dir.join(written?)))
        };
        let Some(urls) = variable("NATS_URL").or(nats.url) else {
            if self.settings.get::<Value>("nats")?.is_some() {
                bail!("natron.nats in the cloud file has no `url`");
            }
            return Ok(None);
        };
        let client_certificate = match (file("NATS_CERT", nats.cert), file("NATS_KEY", nats.key)) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => bail!("mutual TLS on the bus needs both a certificate and its key"),
        };
        let (creds_file, nkey_file) = (file("NATS_CREDS", nats.creds), file("NATS_NKEY", nats.nkey));
        let has_key = creds_file.is_some() || nkey_file.is_some() || client_certificate.is_some();
        let user = match (variable("NATS_USER"), variable("NATS_PASSWORD")) {
            (Some(user), Some(password)) => Some((user, Secret::new(password))),
            (None, None) => None,
            // It then only says what the server calls the holder of the key.
            (Some(_), None) if has_key => None,
            _ => bail!("NATS_USER and NATS_PASSWORD must be set together"),
        };
        let inbox_prefix = variable("NATS_INBOX_PREFIX").or(nats.inbox_prefix);
        if let Some(prefix) = inbox_prefix.as_ref().filter(|prefix| !is_inbox(&format!("{prefix}.x"))) {
            bail!("the inbox prefix {prefix:?} must start with _INBOX, since services reply nowhere else");
        }
        Ok(Some(Address {
            urls: Secret::new(urls),
            user,
            token: variable("NATS_TOKEN").map(Secret::new),
            creds_file,
            nkey_file,
            ca_file: file("NATS_CA", nats.ca),
            client_certificate,
            inbox_prefix,
        }))
    }
}
