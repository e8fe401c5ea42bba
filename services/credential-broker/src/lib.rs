//! The only service that resolves a secret: sealed values, cloud credentials, key files and `sdb://` addresses.
//!
//! Each kind of service asks on a subject of its own, so NATS permissions decide who gets what. Every answer is
//! sealed to the asker, and no failure quotes a secret.

mod cache;
mod cloud;
mod key_file;
mod keyring;
mod password;
mod sdb;

use std::{error::Error, sync::Arc};

use natron_bus::{Bus, Context};
use natron_salt_config::{ConfigDir, Problem};
use natron_schemas::{
    Audience::{self, Executor, Reactor, Registrar, Resolver},
    Failure, Message, Sealed, SecretSource,
    broker::{Ask, Want},
    code,
    query::SealingKey,
    subject,
};

use crate::{cloud::Clouds, keyring::Keyring};
pub use crate::{keyring::sealing_key, sdb::Sdb};

pub async fn serve(context: Context) -> anyhow::Result<()> {
    let config = ConfigDir::new(&context.config_dir);
    let config = if context.on_demand { config } else { config.keeping_last_good() };
    let keyring = Keyring::open(&context)?;
    let (bus, sdb) = (context.bus.clone(), Sdb::new(config.clone()));
    let broker = Arc::new(Broker { bus, config, keyring, sdb, clouds: Clouds::default() });
    for asker in [Resolver, Executor, Registrar, Reactor] {
        let broker = broker.clone();
        context.answer(subject::broker(asker), move |ask: Ask| broker.clone().answer(asker, ask)).await?;
    }
    let sealing_key = move |_: SealingKey| std::future::ready(Ok(broker.keyring.current()));
    context.answer(subject::QUERY_SEALING_KEY, sealing_key).await?;
    context.serve_until_stopped().await
}

struct Broker {
    bus: Bus,
    config: ConfigDir,
    keyring: Keyring,
    sdb: Sdb,
    clouds: Clouds,
}

impl Broker {
    async fn answer(self: Arc<Self>, asker: Audience, ask: Ask) -> Result<Sealed<()>, Failure> {
        let to = &ask.reply_key;
        let forbidden = |what: &str| {
            let message = format!("the broker does not give {what} to the {asker:?}").to_lowercase();
            Err(Failure::new(code::FORBIDDEN, message))
        };
        match (ask.want, asker) {
            (Want::Open(sealed), _) => match self.keyring.unseal(&sealed)? {
                envelope if envelope.audience == asker => self.reply(to, envelope.value),
                _ => forbidden("what was sealed for another service"),
            },
            (Want::Cloud(site), Executor) => {
                self.reply(to, self.clouds.credentials(&self.config, &self.sdb, &site).await?)
            }
            (Want::KeyFile(path), Registrar) => {
                self.reply(to, key_file::read(&self.config, &self.sdb, &path).await?)
            }
            (Want::Password { key, encrypted }, Registrar | Executor) => {
                let key = match key {
                    SecretSource::File(path) => key_file::read(&self.config, &self.sdb, &path).await?,
                    SecretSource::Inline(key) => key,
                };
                self.reply(to, password::decrypt(&key, &encrypted.0)?)
            }
            (Want::Sdb(address), Resolver | Reactor) => self.reply(to, self.sdb.get(&address).await?),
            (Want::Cloud(_), _) => forbidden("cloud credentials"),
            (Want::KeyFile(_), _) => forbidden("key files"),
            (Want::Password { .. }, _) => forbidden("passwords"),
            (Want::Sdb(_), _) => forbidden("sdb values"),
        }
    }

    fn reply<T: Message>(&self, to: &str, value: T) -> Result<Sealed<()>, Failure> {
        self.bus.seal_reply(to, &value).map(Sealed::cast)
    }
}

/// Reads configuration files without holding up other answers.
async fn load<T: Send + 'static>(
    config: &ConfigDir,
    read: impl FnOnce(&ConfigDir) -> Result<T, Problem> + Send + 'static,
) -> Result<T, Failure> {
    let config = config.clone();
    let loaded = tokio::task::spawn_blocking(move || read(&config)).await;
    loaded.map_err(|error| Failure::new(code::INTERNAL, error.to_string()))?.map_err(bad_config)
}

fn bad_config(problem: Problem) -> Failure {
    Failure::new(code::BAD_CONFIG, problem.to_string())
}

fn unreadable(problem: Problem) -> Failure {
    Failure::new(code::UNREADABLE_FILE, problem.to_string())
}

/// The innermost cause, such as "Connection refused". The outer ones add little, and can hold a URL's password.
fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
