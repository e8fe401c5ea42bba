//! The counts of `after` and the timers of `unless`. Pure.
//!
//! Keys come from untrusted events, so a [`Memory`] is bounded. When it is full, the keys that it holds stay.

use std::collections::BTreeMap;

use natron_schemas::{Bytes, Code, Failure, Masters, Span, Time, codec, hook, reactor::PendingKey};
use serde::{Deserialize, Serialize};

use crate::{
    rules::{Unless, Wait},
    trigger::Trigger,
};

/// A rule's keys are spread over this many memories, each of which is one value in the bucket. A stored format.
pub const PARTS: u8 = 64;
const MAX_KEYS: usize = 512;
const MAX_BYTES: usize = 768 * 1024;
/// The largest body of a hook, with what a trigger adds to it.
const MAX_EVENT_BYTES: usize = hook::MAX_BYTES + 16 * 1024;
const BACKED_UP_BYTES: usize = 128 * 1024;
/// What an entry takes when it is stored, beside its key and its event.
const BYTES_PER_KEY: usize = 96;
const BYTES_PER_COUNT: usize = 20;

pub struct Sighting {
    pub key: String,
    /// It matches the rule's `on` and `when`.
    pub counts: bool,
    /// It is what `unless` waits for.
    pub calls_off: bool,
}

impl Sighting {
    pub fn part(&self) -> u8 {
        short_digest(&self.key) as u8 % PARTS
    }
}

/// A stored format.
#[derive(Default, Serialize, Deserialize)]
pub struct Memory {
    /// For each key, the milliseconds and the digest of each event that still counts.
    counts: BTreeMap<String, Vec<(u64, u64)>>,
    timers: BTreeMap<String, Timer>,
    /// The events for which the rule is to fire. They stay until their firings are stored.
    pub due: Vec<Packed>,
}

#[derive(Serialize, Deserialize)]
struct Timer {
    /// Since when the silence counts.
    since: Time,
    masters: Masters,
    event: Packed,
}

/// A [`Trigger`], which takes several times the room when it is decoded.
#[derive(Serialize, Deserialize)]
pub struct Packed(Bytes);

impl Packed {
    fn of(trigger: &Trigger) -> Self {
        Self(Bytes(codec::encode(trigger)))
    }

    pub fn unpack(&self) -> Result<Trigger, Failure> {
        codec::decode(&self.0.0)
    }

    fn len(&self) -> usize {
        self.0.0.len()
    }
}

/// What has come of an event.
#[derive(Debug, PartialEq)]
pub enum Effect {
    Nothing,
    Counted(usize),
    /// A timer runs until then, whether this event has started it or an earlier one.
    Waits(Time),
    CalledOff,
    Due,
}

impl Memory {
    /// An event that both calls off and counts starts the time anew, as a heartbeat does.
    pub fn take_in(
        &mut self,
        wait: &Wait,
        sighting: &Sighting,
        trigger: &Trigger,
    ) -> Result<Effect, Failure> {
        let Sighting { key, counts, calls_off } = sighting;
        let was_called_off = *calls_off && self.timers.remove(key).is_some();
        if !counts {
            return Ok(if was_called_off { Effect::CalledOff } else { Effect::Nothing });
        }
        if let Some((unless, timer)) = wait.unless.as_ref().zip(self.timers.get(key)) {
            return Ok(Effect::Waits(timer.since + unless.within));
        }
        if let Some(after) = &wait.after {
            let digest = short_digest(trigger.identity.as_str());
            let mut counted = self.counts.remove(key).unwrap_or_default();
            counted
                .retain(|(time, other)| trigger.time.since(Time(*time)) < after.within && *other != digest);
            let count = counted.len() + 1;
            if count < after.count {
                let room = self.check_room(key, count * BYTES_PER_COUNT);
                counted.extend(room.is_ok().then_some((trigger.time.0, digest)));
                self.counts.extend((!counted.is_empty()).then(|| (key.clone(), counted)));
                return room.map(|()| Effect::Counted(count));
            }
        }
        let event = Packed::of(trigger);
        if event.len() > MAX_EVENT_BYTES {
            let message =
                format!("the event has {} bytes, and a rule can hold at most {MAX_EVENT_BYTES}", event.len());
            return Err(Failure::new(Code::MemoryFull, message));
        }
        self.check_room(key, event.len())?;
        let Some(unless) = &wait.unless else {
            self.due.push(event);
            return Ok(Effect::Due);
        };
        self.timers
            .insert(key.clone(), Timer { since: trigger.time, masters: trigger.masters.clone(), event });
        Ok(Effect::Waits(trigger.time + unless.within))
    }

    fn check_room(&self, key: &str, bytes: usize) -> Result<(), Failure> {
        let counts = self.counts.iter().map(|(key, counted)| key.len() + counted.len() * BYTES_PER_COUNT);
        let timers = self.timers.iter().map(|(key, timer)| key.len() + timer.event.len());
        let keys = self.counts.len() + self.timers.len();
        let taken = counts.chain(timers).sum::<usize>() + keys * BYTES_PER_KEY + self.due_bytes();
        if keys < MAX_KEYS && taken + bytes <= MAX_BYTES {
            return Ok(());
        }
        let message =
            format!("the rule holds as much as it can, so the key {key:?} is dropped, and others may be");
        Err(Failure::new(Code::MemoryFull, message))
    }

    fn due_bytes(&self) -> usize {
        self.due.iter().map(Packed::len).sum()
    }

    /// Whether what is due should be fired before more events come in.
    pub fn is_backed_up(&self) -> bool {
        self.due_bytes() > BACKED_UP_BYTES
    }

    /// When each timer is up, with the masters of its event.
    pub fn deadlines(&self, unless: &Unless) -> impl Iterator<Item = (Time, &Masters)> {
        self.timers.values().map(|timer| (timer.since + unless.within, &timer.masters))
    }

    /// Makes due each timer whose whole time was silent. True if anything has changed.
    ///
    /// `heard_since` says since when the awaited event could have been heard, if it can be now. A timer that began
    /// before that starts again from there.
    pub fn expire(
        &mut self,
        unless: &Unless,
        now: Time,
        heard_since: impl Fn(&Masters) -> Option<Time>,
    ) -> bool {
        let is_up = |timer: &Timer| timer.since + unless.within <= now;
        let mut has_changed = false;
        let ended = self.timers.extract_if(.., |_, timer| {
            let Some(heard) = is_up(timer).then(|| heard_since(&timer.masters)).flatten() else {
                return false;
            };
            has_changed = true;
            timer.since = timer.since.max(heard);
            is_up(timer)
        });
        // `max_age` and `debounce` count from the end of the silence.
        let at_its_end = |timer: Timer| {
            let event: Trigger = timer.event.unpack().ok()?;
            Some(Trigger { time: timer.since + unless.within, waiting_since: Some(event.time), ..event })
        };
        self.due.extend(ended.filter_map(|(_, timer)| at_its_end(timer)).map(|trigger| Packed::of(&trigger)));
        has_changed
    }

    /// Drops what no longer counts as of this time, or under today's rule. True if there was any.
    pub fn forget_old(&mut self, wait: &Wait, now: Time) -> bool {
        let before = self.counts.len() + self.timers.len();
        let counts =
            |time: &u64| wait.after.as_ref().is_some_and(|after| now.since(Time(*time)) < after.within);
        self.counts.retain(|_, counted| counted.iter().any(|(time, _)| counts(time)));
        self.timers.retain(|_, _| wait.unless.is_some());
        before != self.counts.len() + self.timers.len()
    }

    pub fn is_empty(&self) -> bool {
        self.counts.is_empty() && self.timers.is_empty() && self.due.is_empty()
    }

    pub fn pending(&self, rule: &str, wait: &Wait, now: Time) -> Vec<PendingKey> {
        let entry = |key: &String, why, until| PendingKey { rule: rule.into(), key: key.clone(), why, until };
        let counts = self.counts.iter().filter_map(|(key, counted)| {
            let after = wait.after.as_ref()?;
            let ends = Vec::from_iter(
                counted.iter().map(|(time, _)| Time(*time) + after.within).filter(|end| *end > now),
            );
            let why = format!("{} of {} events within {}", ends.len(), after.count, Span(after.within));
            Some(entry(key, why, *ends.first()?))
        });
        let timers = self.timers.iter().filter_map(|(key, timer)| {
            let unless = wait.unless.as_ref()?;
            let until = timer.since + unless.within;
            let why = if until > now {
                format!("it waits for {}", unless.awaited())
            } else {
                format!("its time is up, and it waits until {} can be heard", unless.awaited())
            };
            Some(entry(key, why, until))
        });
        counts.chain(timers).collect()
    }
}

fn short_digest(text: &str) -> u64 {
    u64::from_str_radix(&natron_schemas::Digest::of_bytes(text.as_bytes()).0[..16], 16).unwrap_or_default()
}
