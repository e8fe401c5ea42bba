//! One DigitalOcean team below `/v2`, after the API's OpenAPI description.
//!
//! It shares the simulator's faults, with actions such as `POST droplets` and `DELETE droplets/*`, and its boot
//! time and page size. `consistency_lag` is how long a new droplet shows without its tags.

mod catalogue;
mod droplets;
mod errors;
mod http;
mod routes;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use super::Sim;

pub use self::catalogue::{DOMAIN, IMAGE_SLUG, VPC};
pub use self::droplets::Droplet;
pub(super) use self::http::router;

/// The only token that is let in.
pub const TOKEN: &str = "testing-digitalocean";

#[derive(Default)]
pub(super) struct Team {
    droplets: BTreeMap<u64, Droplet>,
    tags: BTreeSet<String>,
    keys: Vec<Value>,
    /// Of [`DOMAIN`].
    records: Vec<Value>,
    reserved_ips: Vec<Value>,
    pub(super) snapshots: Vec<Value>,
    /// So many requests in so long a time.
    rate: Option<(usize, Duration)>,
    admitted: VecDeque<Instant>,
    serial: u64,
}

impl Team {
    fn new_id(&mut self) -> u64 {
        self.serial += 1;
        400_000_000 + self.serial
    }
}

impl Sim {
    /// The lines of a provider that leads here.
    pub fn digitalocean_provider(&self) -> String {
        format!("driver: digitalocean\npersonal_access_token: {TOKEN}\napi_root: {}/v2", self.endpoint())
    }

    /// Oldest first. A deleted droplet leaves no trace.
    pub fn droplets(&self) -> Vec<Droplet> {
        self.core.with(|cloud| cloud.team.droplets.values().cloned().collect())
    }

    /// One that something else made. Returns its id.
    pub fn add_droplet(&self, name: &str, region: &str, size: &str) -> anyhow::Result<u64> {
        let request = json!({"region": region, "size": size, "image": IMAGE_SLUG});
        let created = self.core.with(|cloud| cloud.team.create_one(name, &request, &mut cloud.shared));
        created.map_err(|error| anyhow::anyhow!(error.message))
    }

    /// Returns its fingerprint.
    pub fn add_droplet_key(&self, name: &str) -> String {
        let key = self.core.with(|cloud| cloud.team.add_key(name, &format!("ssh-ed25519 AAAA {name}")));
        key["fingerprint"].as_str().unwrap_or_default().into()
    }

    /// The team's tags, whether or not anything has them.
    pub fn droplet_tags(&self) -> Vec<String> {
        self.core.with(|cloud| cloud.team.tags.iter().cloned().collect())
    }

    /// Each as `NAME TYPE DATA`, sorted.
    pub fn dns_records(&self) -> Vec<String> {
        let line =
            |record: &Value| ["name", "type", "data"].map(|key| record[key].as_str().unwrap_or("")).join(" ");
        let lines: BTreeSet<_> = self.core.with(|cloud| cloud.team.records.iter().map(line).collect());
        lines.into_iter().collect()
    }

    pub fn limit_digitalocean_rate(&self, requests: usize, within: Duration) {
        self.core.with(|cloud| cloud.team.rate = Some((requests, within)));
    }
}
