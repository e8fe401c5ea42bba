//! `natron.http` in the cloud file.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
    num::NonZeroU32,
    path::{Path, PathBuf},
};

use natron_schemas::{Code, Failure};
use serde::{Deserialize, Deserializer, de::Error};
use url::Url;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "address")]
    pub listen: SocketAddr,
    /// Where people reach it, if that is not `listen`.
    pub url: Option<Url>,
    pub tls: Option<Tls>,
    /// A proxy in front of it does TLS.
    #[serde(default)]
    pub behind_proxy: bool,
    pub oidc: Option<Oidc>,
    /// Requests a second, for each caller and replica.
    #[serde(default = "usual_rate")]
    pub rate: NonZeroU32,
    /// Open streams of events, for each caller and replica.
    #[serde(default = "usual_streams")]
    pub streams: usize,
    /// Those that take a signature in place of a token.
    #[serde(default)]
    pub hooks: BTreeMap<String, Hook>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hook {
    pub secret_file: PathBuf,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub cert: PathBuf,
    pub key: PathBuf,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Oidc {
    /// Compared as text with the provider's own name for itself.
    pub issuer: String,
    pub client_id: String,
    pub client_secret_file: Option<PathBuf>,
    pub name_claim: Option<String>,
    pub groups_claim: Option<String>,
    pub scopes: Option<Vec<String>>,
}

fn usual_rate() -> NonZeroU32 {
    const { NonZeroU32::new(50).expect("it is not zero") }
}

fn usual_streams() -> usize {
    512
}

/// A port alone means loopback.
fn address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    let written = serde_json::Value::deserialize(deserializer)?;
    let text = written.as_str().map_or_else(|| written.to_string(), String::from);
    let port = text.trim().trim_start_matches("localhost:").parse();
    let address = port.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.trim().parse());
    address.map_err(|_| D::Error::custom(format!("`listen` is written as 127.0.0.1:8480, not as {text}")))
}

impl Settings {
    pub fn on(listen: SocketAddr) -> Self {
        Self {
            listen,
            url: Default::default(),
            tls: Default::default(),
            behind_proxy: Default::default(),
            oidc: Default::default(),
            rate: usual_rate(),
            streams: usual_streams(),
            hooks: BTreeMap::new(),
        }
    }

    /// None if the gateway is off. Paths start at `config_dir`.
    pub fn read(all: &natron_bus::Settings, config_dir: &Path) -> Result<Option<Self>, Failure> {
        let Some(mut settings) = all.get::<Self>("http")? else { return Ok(None) };
        if let Some(why) = settings.mistake(all.written("access").is_some()) {
            return Err(Failure::new(Code::BadConfig, format!("natron.http in the cloud file: {why}")));
        }
        let tls = settings.tls.iter_mut().flat_map(|tls| [&mut tls.cert, &mut tls.key]);
        let secrets = settings.hooks.values_mut().map(|hook| &mut hook.secret_file);
        for path in tls
            .chain(secrets)
            .chain(settings.oidc.iter_mut().filter_map(|oidc| oidc.client_secret_file.as_mut()))
        {
            *path = config_dir.join(&path);
        }
        Ok(Some(settings))
    }

    fn mistake(&self, has_rules: bool) -> Option<&'static str> {
        let is_loopback = self.listen.ip().is_loopback();
        let is_odd = |url: &Url| !matches!(url.scheme(), "http" | "https") || url.path() != "/";
        Some(match self {
            Self { tls: None, behind_proxy: false, .. } if !is_loopback => {
                "beyond loopback, tokens would travel in clear; set `tls: {cert: FILE, key: FILE}`, or \
                 `behind_proxy: True` if a proxy does TLS"
            }
            Self { url: Some(url), .. } if is_odd(url) => {
                "`url` is written as https://natron.example.org, with no path"
            }
            Self { oidc: Some(_), .. } if !has_rules => {
                "with `oidc` and no natron.access, all who have an account with the provider could do everything"
            }
            Self { oidc: Some(_), url: None, .. } if !is_loopback || self.behind_proxy => {
                "`oidc` needs `url`, where the provider is to send people back"
            }
            _ => return None,
        })
    }

    /// Whether browsers reach it over TLS.
    pub fn is_secure(&self) -> bool {
        self.url.as_ref().map_or(self.tls.is_some() || self.behind_proxy, |url| url.scheme() == "https")
    }

    pub fn origin(&self) -> String {
        let own = || format!("{}://{}", if self.is_secure() { "https" } else { "http" }, self.listen);
        self.url.as_ref().map_or_else(own, |url| url.origin().ascii_serialization())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(http: Value) -> Result<String, String> {
        let all = natron_bus::Settings::new([("http".into(), http)].into_iter().collect());
        Settings::read(&all, Path::new("/"))
            .map(|settings| settings.unwrap().origin())
            .map_err(|it| it.message)
    }

    #[test]
    fn nothing_listens_beyond_loopback_in_clear() {
        for listen in [json!(8480), json!("localhost:8480"), json!("127.0.0.1:8480")] {
            assert_eq!(read(json!({"listen": listen})).unwrap(), "http://127.0.0.1:8480");
        }
        assert!(read(json!({"listen": "0.0.0.0:8480"})).unwrap_err().contains("behind_proxy"));
        assert!(read(json!({"listen": "[::]:8480", "behind_proxy": true})).unwrap().starts_with("https"));
        let oidc = json!({"issuer": "https://id.example.org", "client_id": "natron"});
        assert!(read(json!({"listen": 1, "oidc": oidc})).unwrap_err().contains("no natron.access"));
    }
}
