//! The salt-master on this host, which may be stopped, restarted or absent at any time.

mod config;
mod frame;
mod listener;
mod request;
mod socket;
mod writer;
mod zmtp;

use std::{path::Path, sync::Mutex, time::Duration};

use natron_bus::lock;
use natron_salt_config::ConfigDir;
use natron_schemas::{Code, Digest, Failure, Time};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

pub use self::{
    config::Config,
    listener::{MasterEvent, Subscription},
};

/// A master has five workers by default, and its minions need them too.
const REQUESTS_AT_ONCE: usize = 4;
const RUNNER_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Master {
    dir: ConfigDir,
    subscribers: listener::Subscribers,
    writer: tokio::sync::Mutex<Option<writer::EventWriter>>,
    requests: Semaphore,
    version: Mutex<Option<String>>,
    asking_version: tokio::sync::Mutex<()>,
}

impl Master {
    pub fn new(config_dir: &Path) -> Self {
        Self {
            dir: ConfigDir::new(config_dir),
            subscribers: Default::default(),
            writer: Default::default(),
            requests: Semaphore::new(REQUESTS_AT_ONCE),
            version: Default::default(),
            asking_version: Default::default(),
        }
    }

    /// Read anew each time, so that a master that is installed or moved later is found.
    pub async fn config(&self) -> Result<Config, Failure> {
        let dir = self.dir.clone();
        blocking(move || Config::load(&dir)).await
    }

    /// The members of a cluster are one master, and share a key. Other masters can share a key too, and are told apart by
    /// the folder that has their minions' keys.
    pub async fn identity(&self) -> Option<Digest> {
        let config = self.config().await.ok()?;
        if let Ok(key) = std::fs::read(config.keys.join("cluster.pub")) {
            return Some(Digest::of_bytes(key.trim_ascii()));
        }
        let key = std::fs::read(config.keys.join("master.pub")).ok()?;
        let folder = std::os::unix::fs::MetadataExt::ino(&config.keys.metadata().ok()?);
        Some(Digest::of(&(key.trim_ascii(), folder)))
    }

    pub async fn request(&self, load: Value) -> Result<Value, Failure> {
        let _turn = self.requests.acquire().await;
        request::send(&self.config().await?, load).await
    }

    pub async fn wheel(&self, function: &str, argument: &str) -> Result<Value, Failure> {
        let call = json!({"cmd": "wheel", "fun": function, "arg": [argument], "kwarg": {}});
        returned(function, &self.request(call).await?["data"])
    }

    pub async fn runner(&self, function: &str, argument: &str) -> Result<Value, Failure> {
        self.runner_with(function, argument, json!({})).await
    }

    pub async fn runner_with(&self, function: &str, argument: &str, named: Value) -> Result<Value, Failure> {
        let mut events = self.subscribe("salt/run/");
        let call = json!({"cmd": "runner", "fun": function, "kwarg": {"arg": [argument], "kwarg": named}});
        let started = self.request(call).await?;
        let tag = format!("{}/ret", started["tag"].as_str().unwrap_or_default());
        let deadline = tokio::time::Instant::now() + RUNNER_TIMEOUT;
        while let Ok(Some(event)) = tokio::time::timeout_at(deadline, events.recv()).await {
            if event.tag == tag {
                return returned(function, &event.data());
            }
        }
        Err(Failure::new(Code::Unavailable, format!("the salt-master's runner {function} did not return")))
    }

    /// From the minion's grains in the master's cache of files. Empty if it has none.
    pub async fn addresses_of(&self, minion: &str) -> Result<Vec<String>, Failure> {
        let cache = self.config().await?.cache;
        // Where Salt 3008 keeps them, and where earlier releases do.
        let places =
            [(format!("grains/{minion}.p"), "/ipv4"), (format!("minions/{minion}/data.p"), "/grains/ipv4")];
        for (file, pointer) in places {
            if let Ok(packed) = tokio::fs::read(cache.join(file)).await {
                let found = frame::unpack(&packed).ok().and_then(|data| data.pointer(pointer).cloned());
                return Ok(serde_json::from_value(found.unwrap_or_default()).unwrap_or_default());
            }
        }
        Ok(Vec::new())
    }

    /// Of the running master, wherever it is installed.
    pub async fn version(&self) -> Option<String> {
        let _alone = self.asking_version.lock().await;
        if lock(&self.version).is_none() {
            let answer = self.runner("salt.cmd", "test.version").await;
            let answer = answer
                .inspect_err(|failure| tracing::warn!("the master's version is unknown: {failure}"))
                .ok()?;
            *lock(&self.version) = answer.as_str().map(String::from);
        }
        lock(&self.version).clone()
    }
}

fn returned(function: &str, outcome: &Value) -> Result<Value, Failure> {
    if outcome["success"] == true {
        return Ok(outcome["return"].clone());
    }
    let cause =
        outcome["return"].as_str().and_then(|trace| trace.trim().lines().next_back()).unwrap_or_default();
    Err(Failure::new(Code::Internal, format!("{function} failed on the salt-master: {cause}")))
}

/// A time as Salt writes it in `_stamp`.
pub fn stamp(time: Time) -> String {
    time.to_string().replace('Z', "000")
}

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Failure::new(Code::Internal, error.to_string()))?
}
