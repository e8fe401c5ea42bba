//! Salt to NATS: the events that someone has asked for, without their secrets, each stored once.

mod scrub;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{StreamExt, stream};
use glob::Pattern;
use natron_bus::{
    Bucket, Bus, Item, Reader, backoff, lock,
    trace::{self, Instrument, SpanKind},
};
use natron_schemas::{Code, Failure, MasterName, Time, internal::bridge::RelayRequest, salt::SaltEvent};
use tokio::sync::broadcast;

use crate::{
    cloud_events,
    master::{Master, MasterEvent, Subscription},
};

const LIFE_CYCLE: [&str; 4] = ["salt/minion/*/start", "salt/auth", "salt/key", "salt/presence/change"];

/// Publishes that wait for the stream's word at once. They share a connection, so they keep their order.
const IN_FLIGHT: usize = 256;
const PROBE: &str = "natron/probe/";
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_TAG_BYTES: usize = 1024;

pub struct Relay {
    bus: Bus,
    master: Option<MasterName>,
    always: Vec<Pattern>,
    /// By their subject in the bucket.
    filters: Mutex<HashMap<String, TagFilter>>,
    /// The tag of each probe, once all that came before it is stored.
    passed: broadcast::Sender<String>,
}

struct TagFilter {
    tags: Vec<Pattern>,
    until: Option<Time>,
}

impl TagFilter {
    fn is_current(&self) -> bool {
        self.until.is_none_or(|until| until > Time::now())
    }
}

impl Relay {
    /// `tags` is the setting `natron.relay`.
    pub fn new(bus: Bus, master: Option<MasterName>, tags: &[String]) -> Self {
        let always = LIFE_CYCLE.into_iter().chain(tags.iter().map(String::as_str)).map(pattern).collect();
        Self { bus, master, always, filters: Mutex::default(), passed: broadcast::Sender::new(1024) }
    }

    /// Takes in the filters stored so far, so that no wanted event is missed at the start.
    pub async fn load_filters(&self) -> Result<Reader, Failure> {
        let mut filters = self.bus.store::<RelayRequest>(Bucket::Relay).reader(">");
        while let Some(item) = filters.next_stored().await? {
            self.update(item);
        }
        Ok(filters)
    }

    /// Sends a probe through the master and this relay, since an open socket alone does not prove that events flow.
    pub async fn hearing_since(&self, master: &Master) -> Result<Time, Failure> {
        let deaf = || Failure::new(Code::Unavailable, "the salt-master's events are not being heard");
        master.heard_since().ok_or_else(deaf)?;
        let tag = format!("{PROBE}{}", natron_bus::unique_id());
        let mut passed = self.passed.subscribe();
        let round_trip = async {
            master.fire(&tag, &serde_json::json!({"_stamp": crate::master::stamp(Time::now())})).await?;
            while passed.recv().await.as_ref() != Ok(&tag) {}
            master.heard_since().ok_or_else(deaf)
        };
        tokio::time::timeout(PROBE_TIMEOUT, round_trip).await.map_err(|_| deaf())?
    }

    pub async fn run(self: Arc<Self>, events: Subscription, mut filters: Reader) {
        let events = stream::unfold(events, async |mut events| Some((events.recv().await?, events)));
        let forwarded = events.map(async |event| {
            self.forward(&event).await;
            event
        });
        let forward = forwarded.buffered(IN_FLIGHT).for_each(async |event| {
            if event.tag.starts_with(PROBE) {
                let _ = self.passed.send(event.tag.clone());
            }
        });
        let watch = async {
            loop {
                self.update(filters.next().await);
            }
        };
        tokio::select! { () = forward => {}, never = watch => never }
    }

    fn update(&self, item: Item) {
        let mut filters = lock(&self.filters);
        filters.retain(|subject, filter| *subject != *item.subject && filter.is_current());
        if let Ok(RelayRequest { tags, until }) = item.decode() {
            filters.insert(
                item.subject.to_string(),
                TagFilter { tags: tags.iter().map(|tag| pattern(tag)).collect(), until },
            );
        }
    }

    fn wants(&self, tag: &str) -> bool {
        let filters = lock(&self.filters);
        let wanted = filters.values().filter(|filter| filter.is_current()).flat_map(|filter| &filter.tags);
        self.always.iter().chain(wanted).any(|pattern| pattern.matches(tag))
    }

    async fn forward(&self, heard: &MasterEvent) {
        let tag = &heard.tag;
        if tag.len() > MAX_TAG_BYTES || tag.starts_with(PROBE) || !self.wants(tag) {
            return;
        }
        let data = heard.data();
        if cloud_events::is_own(tag, &data) {
            return;
        }
        let sender = scrub::sender(tag, &data);
        let data = scrub::scrub(tag, data);
        let event = SaltEvent {
            tag: tag.clone(),
            data,
            sender,
            master: self.master.clone(),
            time: Time::now(),
            id: heard.digest(),
        };
        let span = trace::span_in("salt-bridge", SpanKind::Producer, "relay a Salt event", None);
        span.tag("natron.tag", tag);
        event.sender.iter().for_each(|sender| span.tag("natron.minion", sender));
        let mut failures = 0;
        while let Err(failure) = self.bus.publish(&event).instrument(span.clone()).await {
            if !failure.is(Code::Unavailable) {
                return tracing::warn!(tag, "an event was not relayed: {failure}");
            }
            failures += 1;
            tokio::time::sleep(backoff(failures, Duration::from_millis(100), Duration::from_secs(5))).await;
        }
    }
}

/// As Python's fnmatch reads it: `**` is `*`, and a `[` that is never closed is text.
fn pattern(glob: &str) -> Pattern {
    let mut glob = glob.to_owned();
    while glob.contains("**") {
        glob = glob.replace("**", "*");
    }
    Pattern::new(&glob).or_else(|_| Pattern::new(&glob.replace('[', "[[]"))).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::pattern;

    #[test]
    fn globs_mean_what_they_mean_to_salts_reactor() {
        assert!(pattern("salt/job/*").matches("salt/job/1/ret/web"));
        assert!(pattern("salt/a**b").matches("salt/a/x/b"));
        assert!(pattern("odd[/*").matches("odd[/x"));
        assert!(!pattern("salt/minion/*/start").matches("salt/minion/web/started"));
    }
}
