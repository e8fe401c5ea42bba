//! An event of Salt, of Natron, of a hook or of the clock, as rules see it.

use natron_bus::{Bus, Start, Stream, trace::Parent};
use natron_schemas::{
    Code, Digest, Failure, Masters, Time, codec,
    event::{Event, Kind},
    hook::HookEvent,
    interruption::Interrupting,
    salt::SaltEvent,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Starts the tags of Natron's own events.
pub const OWN_TAGS: &str = "natron/";
const HOOK_TAGS: &str = "hook/";

pub const STREAMS: [Stream; 3] = [Stream::Salt, Stream::Events, Stream::Hooks];

/// An event's tag cannot tell this: a minion can fire `natron/vanished` or `hook/deploy` too.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Salt,
    Natron,
    Hook,
    Clock,
}

impl Source {
    /// The one that a rule means by this glob.
    pub fn of_tag(tag: &str) -> Self {
        if tag.starts_with(OWN_TAGS) {
            Self::Natron
        } else if tag.starts_with(HOOK_TAGS) {
            Self::Hook
        } else {
            Self::Salt
        }
    }
}

/// A stored format, since a timer holds one.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Trigger {
    pub tag: String,
    pub data: Value,
    /// The minion that the master names, or the holder of a hook's token.
    pub sender: Option<String>,
    /// The master that a Salt event comes from, or those of the machine that Natron's is about.
    pub masters: Masters,
    pub time: Time,
    /// When its event came, if `time` is the end of a timer that this began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_since: Option<Time>,
    pub source: Source,
    /// The same for every copy of the event.
    pub identity: Digest,
    pub trace: Option<Parent>,
}

impl Trigger {
    fn new(source: Source, tag: String, data: Value, identity: Digest, time: Time) -> Self {
        Self {
            tag,
            data,
            sender: None,
            masters: Masters::default(),
            time,
            waiting_since: None,
            source,
            identity,
            trace: None,
        }
    }

    /// An event that someone makes up to try the rules on.
    pub fn imagined(tag: String, data: Value, sender: Option<String>) -> Self {
        let identity = Digest::of(&natron_bus::unique_id());
        Self { sender, ..Self::new(Source::of_tag(&tag), tag, data, identity, Time::now()) }
    }

    pub(crate) fn of_clock(rule: &str, time: Time) -> Self {
        Self::new(
            Source::Clock,
            format!("cron/{rule}"),
            json!({"time": time}),
            Digest::of(&("cron", time)),
            time,
        )
    }

    /// The events of every stream since then, oldest first, that `wanted` keeps.
    pub async fn stored(
        bus: &Bus,
        since: Time,
        wanted: impl Fn(&Self) -> bool,
    ) -> Result<Vec<Self>, Failure> {
        let mut triggers = Vec::new();
        for stream in STREAMS {
            let mut reader = bus.read(stream, stream.subjects(), Start::Time(since));
            while let Some(item) = reader.next_stored().await? {
                triggers.extend(Self::decode(stream, &item.body, item.stored).ok().filter(&wanted));
            }
        }
        triggers.sort_by_key(|trigger| trigger.time);
        Ok(triggers)
    }

    pub(crate) fn decode(stream: Stream, body: &[u8], time: Time) -> Result<Self, Failure> {
        match stream {
            Stream::Salt => {
                let SaltEvent { tag, data, sender, master, id, .. } = codec::decode(body)?;
                let masters = master.unwrap_or_default().into();
                Ok(Self { sender, masters, ..Self::new(Source::Salt, tag, data, id, time) })
            }
            Stream::Hooks => {
                let HookEvent { name, data, sender, id, .. } = codec::decode(body)?;
                Ok(Self { sender, ..Self::new(Source::Hook, format!("{HOOK_TAGS}{name}"), data, id, time) })
            }
            _ => Self::decode_own(body, time),
        }
    }

    fn decode_own(body: &[u8], time: Time) -> Result<Self, Failure> {
        let event: Event = codec::decode(body)?;
        let masters = event.masters.clone();
        let tag = format!("{OWN_TAGS}{}", if is_slip(&event) { Kind::Refused } else { event.kind });
        let (identity, data) = if event.kind == Kind::Interrupting {
            let event: Interrupting = codec::decode(body)?;
            (Digest::of(&(&event.instance.id, event.instance.launched, event.reason)), json!(event))
        } else {
            (identity(&event), json!(Event { sealed_result: None, ..event }))
        };
        Ok(Self { masters, ..Self::new(Source::Natron, tag, data, identity, time) })
    }

    pub(crate) fn firing_id(&self, rule: &str) -> String {
        const LENGTH: usize = 20;
        Digest::of_bytes(format!("{}:{rule}", self.identity).as_bytes()).0[..LENGTH].to_owned()
    }
}

/// Whether a job has failed on a name only because of what was typed, and no machine has come to harm.
fn is_slip(event: &Event) -> bool {
    use Code::*;
    let is_mistake = |error: &Failure| {
        matches!(
            error.code,
            NotFound
                | Ambiguous
                | BadName
                | BadRequest
                | BadConfig
                | UnknownProfile
                | UnknownProvider
                | Unsupported
        )
    };
    event.kind == Kind::Failed && event.placement.is_none() && event.error.as_ref().is_some_and(is_mistake)
}

/// What can happen only once is the same event, even if it is announced again with another time.
fn identity(event: &Event) -> Digest {
    let Event { job, kind, machine, instance, fleet, time, .. } = event;
    match (kind, instance) {
        (Kind::Vanished | Kind::Interrupted | Kind::Orphan, Some(instance)) => {
            Digest::of(&(kind, &instance.id))
        }
        (Kind::Accepted | Kind::Finished, _) => Digest::of(&(kind, job)),
        _ if kind.ends_machine() => Digest::of(&(kind, job, machine)),
        _ if fleet.is_some() => Digest::of(&(kind, fleet, machine, time)),
        _ => Digest::of(event),
    }
}
