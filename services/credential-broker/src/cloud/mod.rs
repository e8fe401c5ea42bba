//! From a provider's settings to credentials, and to the account that they belong to.

mod aws;
mod digitalocean;

use std::{collections::BTreeMap, time::Duration};

use natron_salt_config::{ConfigDir, Provider};
use natron_schemas::{Digest, Driver, Failure, Secret, Site, Time, broker::CloudCredentials, code};
use tokio::time::{Instant, sleep_until};

use crate::{
    Sdb,
    cache::{Cache, Lease},
};

/// How soon executors ask again, and so notice a changed provider.
const ASK_AGAIN: Duration = Duration::from_secs(60);
/// How often the account of a key that never expires is checked.
const LASTING: Duration = Duration::from_secs(3600);
const DEADLINE: Duration = Duration::from_secs(25);
/// Those who ask wait for this long into an outage of the source. After that they are told at once.
const PATIENCE: Duration = Duration::from_secs(20);
/// Either an outage or a wrong address: it is waited for as the one, and then reported as the other.
const UNREACHABLE: &str = "unreachable";

/// The settings of a provider that bear on its credentials, with `sdb://` resolved.
struct Login(BTreeMap<&'static str, Secret>);

impl Login {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|value| value.expose().trim()).filter(|value| !value.is_empty())
    }
}

#[derive(Default)]
pub struct Clouds {
    cache: Cache<CloudCredentials>,
}

impl Clouds {
    pub async fn credentials(
        &self,
        config: &ConfigDir,
        sdb: &Sdb,
        site: &Site,
    ) -> Result<CloudCredentials, Failure> {
        let about = |failure: Failure| failure.context(format!("no credentials for {site}"));
        let provider = provider(config, site).await.map_err(about)?;
        let login = login(&provider, sdb, site).await.map_err(about)?;
        let (key, asked) = (Digest::of(&(site, &login.0)), Instant::now());
        let get = || async { self.lease(&key, &login, site).await.map_err(about) };
        let mut lease = get().await?;
        // Executors keep what they get and come back early only when it is refused, so a look costs little.
        if lease.obtained < asked && aws::session_has_ended(&login, &site.region, &lease.value).await {
            self.cache.discard(&key, |cached| *cached == lease.value).await;
            lease = get().await?;
        }
        let renew = Time::now() + lease.renew.saturating_duration_since(Instant::now()).min(ASK_AGAIN);
        Ok(CloudCredentials {
            renew,
            image_owners: image_owners(config, &provider, sdb).await,
            ..lease.value
        })
    }

    async fn lease(
        &self,
        key: &Digest,
        login: &Login,
        site: &Site,
    ) -> Result<Lease<CloudCredentials>, Failure> {
        loop {
            let failure = match self.cache.get(key, fetch(login, site)).await {
                Err(failure) if failure.is(code::UNAVAILABLE) || failure.is(UNREACHABLE) => failure,
                outcome => return outcome,
            };
            match self.cache.next_attempt(key, PATIENCE).await {
                Some(time) => sleep_until(time).await,
                None if failure.is(UNREACHABLE) => return Err(refusal(failure.message)),
                None => return Err(failure),
            }
        }
    }
}

async fn fetch(login: &Login, site: &Site) -> Result<Lease<CloudCredentials>, Failure> {
    let lease = async {
        match site.driver {
            Driver::Ec2 => aws::credentials(login, &site.region).await,
            Driver::Digitalocean => digitalocean::credentials(login).await,
            Driver::Saltify => Err(Failure::new(code::UNSUPPORTED, "saltify has no cloud")),
        }
    };
    let late = |_| refusal(format!("no answer within {DEADLINE:?}; check this host's route to the cloud"));
    tokio::time::timeout(DEADLINE, lease).await.map_err(late)?
}

async fn provider(config: &ConfigDir, site: &Site) -> Result<Provider, Failure> {
    let name = format!("{}:{}", site.provider, site.driver);
    crate::load(config, move |config| config.providers()?.find(&name).cloned()).await
}

/// The provider's `owner`, or else the cloud file's. A mistake in it is for `check` to report: it must not keep
/// anyone from listing or destroying machines.
async fn image_owners(config: &ConfigDir, provider: &Provider, sdb: &Sdb) -> Vec<String> {
    let setting = match provider.settings.get("owner") {
        Some(own) => Some(own.clone()),
        None => crate::load(config, |config| Ok(config.cloud()?.settings.get("owner").cloned()))
            .await
            .ok()
            .flatten(),
    };
    let mut owners = Vec::new();
    for item in setting.iter().flat_map(|setting| setting.items()) {
        owners.extend(sdb.text(item).await.ok().filter(|owner| !owner.is_empty()));
    }
    owners
}

async fn login(provider: &Provider, sdb: &Sdb, site: &Site) -> Result<Login, Failure> {
    let keys = if site.driver == Driver::Ec2 { aws::SETTINGS } else { digitalocean::SETTINGS };
    let mut login = BTreeMap::new();
    for key in keys {
        if let Some(setting) = provider.settings.get(key) {
            login.insert(*key, Secret::new(sdb.text(setting).await?));
        }
    }
    Ok(Login(login))
}

fn refusal(message: impl Into<String>) -> Failure {
    Failure::new(code::CREDENTIALS, message)
}
