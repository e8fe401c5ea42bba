//! An event of Salt or of Natron, as rules see it.

use natron_bus::{Bus, Start, Stream};
use natron_schemas::{
    Digest, Failure, Masters, Time, codec,
    event::{Event, Kind},
    interruption::Interrupting,
    salt::SaltEvent,
    subject,
};
use serde_json::Value;

/// Starts the tags of Natron's own events.
pub const OWN_TAGS: &str = "natron/";

pub const SOURCES: [(Stream, &str); 2] = [(Stream::Salt, subject::SALT), (Stream::Events, subject::EVENT)];

#[derive(Debug, Clone)]
pub struct Trigger {
    pub tag: String,
    pub data: Value,
    /// The minion that the master vouches for.
    pub sender: Option<String>,
    /// The master that a Salt event comes from, or those of the machine that Natron's is about.
    pub masters: Masters,
    pub time: Time,
    /// Whether it is Natron's. The tag cannot tell: a minion can fire `natron/vanished` too.
    pub own: bool,
    /// The same for every copy of the event.
    pub identity: Digest,
}

impl Trigger {
    /// An event that someone makes up to try the rules on.
    pub fn imagined(tag: String, data: Value, sender: Option<String>) -> Self {
        let own = tag.starts_with(OWN_TAGS);
        let identity = Digest::of(&(&tag, &data));
        Self { tag, data, sender, masters: Default::default(), time: Time::now(), own, identity }
    }

    /// The events of both streams since then, oldest first, that `wanted` keeps.
    pub async fn stored(
        bus: &Bus,
        since: Time,
        wanted: impl Fn(&Self) -> bool,
    ) -> Result<Vec<Self>, Failure> {
        let mut triggers = Vec::new();
        for (stream, prefix) in SOURCES {
            let mut reader = bus.read(stream, format!("{prefix}.>"), Start::Time(since));
            while let Some(item) = reader.next_stored().await? {
                triggers.extend(Self::decode(stream, &item.body, item.stored).ok().filter(&wanted));
            }
        }
        triggers.sort_by_key(|trigger| trigger.time);
        Ok(triggers)
    }

    pub(crate) fn decode(stream: Stream, body: &[u8], time: Time) -> Result<Self, Failure> {
        if stream == Stream::Salt {
            let SaltEvent { tag, data, sender, master, id, .. } = codec::decode(body)?;
            return Ok(Self {
                tag,
                data,
                sender,
                masters: master.unwrap_or_default().into(),
                time,
                own: false,
                identity: id,
            });
        }
        let event: Event = codec::decode(body)?;
        let masters = event.masters.clone();
        if event.kind == Kind::Interrupting {
            let event: Interrupting = codec::decode(body)?;
            let identity = Digest::of(&(&event.instance.id, event.instance.launched, event.reason));
            let tag = format!("{OWN_TAGS}{}", event.kind);
            let data = serde_json::json!(event);
            return Ok(Self { tag, data, sender: None, masters, time, own: true, identity });
        }
        let tag = format!("{OWN_TAGS}{}", event.kind);
        let identity = identity(&event);
        let data = serde_json::to_value(Event { sealed_result: None, ..event }).unwrap_or_default();
        Ok(Self { tag, data, sender: None, masters, time, own: true, identity })
    }

    pub(crate) fn firing_id(&self, rule: &str) -> String {
        const LENGTH: usize = 20;
        Digest::of_bytes(format!("{}:{rule}", self.identity).as_bytes()).0[..LENGTH].to_owned()
    }
}

/// What can happen only once is the same event, even if it is announced again with another time.
fn identity(event: &Event) -> Digest {
    let Event { job, kind, machine, instance, .. } = event;
    match (kind, instance) {
        (Kind::Vanished | Kind::Interrupted | Kind::Orphan, Some(instance)) => {
            Digest::of(&(kind, &instance.id))
        }
        (Kind::Accepted | Kind::Finished, _) => Digest::of(&(kind, job)),
        _ if kind.ends_machine() => Digest::of(&(kind, job, machine)),
        _ => Digest::of(event),
    }
}
