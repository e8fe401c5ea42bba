//! The reactor: its guarantees on events put straight on the bus, and its examples on real Salt.

mod examples;
mod guarantees;
mod hooks;
mod time;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use axum::{
    Router,
    http::{HeaderMap, StatusCode, Uri},
};
use natron_bus::{Bus, lock};
use natron_lab::stack::{Stack, eventually};
use natron_schemas::{
    Digest, Time,
    reactor::{Firing, FiringStatus, Firings},
    salt::SaltEvent,
};
use serde_json::{Value, json};

/// As the bridge relays an `event.send` of the minion `m`.
pub async fn fire(bus: &Bus, tag: &str, data: Value) -> Result<()> {
    let (data, id) = (json!({"id": "m", "data": data}), Digest::of(&natron_bus::unique_id()));
    Ok(bus
        .publish(&SaltEvent {
            tag: tag.into(),
            data,
            sender: Some("m".into()),
            master: None,
            time: Time::now(),
            id,
        })
        .await?)
}

/// The rule's firings, oldest first, once at least `count` have ended and none is running.
pub async fn settled(bus: &Bus, rule: &str, count: usize) -> Result<Vec<Firing>> {
    let query = Firings { rule: Some(rule.into()), limit: Some(u32::MAX), ..Firings::default() };
    eventually(&format!("{count} firings of {rule}"), async || {
        let firings = bus.call(&query).await.ok()?.firings;
        let is_over = firings.iter().all(|firing| firing.status != FiringStatus::Running);
        (is_over && firings.len() >= count).then(|| firings.into_iter().rev().collect())
    })
    .await
}

/// `done`, or the code of what went wrong, for each.
pub fn endings(firings: &[Firing]) -> Vec<String> {
    firings
        .iter()
        .map(|firing| firing.error.as_ref().map_or("done".into(), |error| error.code.to_string()))
        .collect()
}

pub fn write_rules(stack: &Stack, rules: &str) -> Result<()> {
    stack.write("rules.draft", rules)?;
    std::fs::create_dir_all(stack.etc().join("natron.reactor.d"))?;
    Ok(std::fs::rename(stack.etc().join("rules.draft"), stack.etc().join("natron.reactor.d/rules.conf"))?)
}

#[derive(Clone, Debug)]
struct Request {
    uri: String,
    headers: HeaderMap,
    body: Value,
}

/// A webhook's receiver. `/flaky` fails twice, `/slow` never answers, `/stalls` only the second time, and `/gone` is not there.
struct Receiver {
    url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Receiver {
    async fn start() -> Result<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let receiver = Self { url: format!("http://{}", listener.local_addr()?), requests: Arc::default() };
        let requests = receiver.requests.clone();
        let answer = async move |uri: Uri, headers: HeaderMap, body: String| {
            let body = serde_json::from_str(&body).unwrap_or_default();
            lock(&requests).push(Request { uri: uri.to_string(), headers, body });
            let calls = lock(&requests).iter().filter(|request| request.uri == uri.to_string()).count();
            match uri.path() {
                "/flaky" if calls <= 2 => return StatusCode::SERVICE_UNAVAILABLE,
                "/gone" => return StatusCode::NOT_FOUND,
                "/slow" => tokio::time::sleep(Duration::from_secs(3600)).await,
                "/stalls" if calls == 1 => std::future::pending().await,
                _ => {}
            }
            StatusCode::OK
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        Ok(receiver)
    }

    fn calls_to(&self, path: &str) -> Vec<Request> {
        lock(&self.requests).iter().filter(|request| request.uri.starts_with(path)).cloned().collect()
    }
}
