//! The three state machines. Nothing here reads a clock or touches the bus.

mod job;
mod launch;
mod machine;
#[cfg(test)]
pub mod tests;

use std::{fmt::Display, hash::Hash, time::Duration};

pub use job::{finished_event, summary};
pub use machine::{NOTICE, past_outcome, stays_as_it_is};
use natron_schemas::{JobId, Message, Time, subject};

use crate::record::Effect;

/// How often whatever is awaited is asked for again.
const REMIND_EVERY: Duration = Duration::from_secs(60);
/// How long a record that has done its work stays, to know stale facts when it sees them.
const LINGER: Duration = Duration::from_secs(24 * 3600);

pub trait Lifecycle: Message + Clone + PartialEq {
    type Id: Clone + Display + Eq + Hash + Send + Sync + 'static;
    type Fact: Clone + Send + Sync + 'static;

    /// The fact that [`Lifecycle::due`] has come.
    const TICK: Self::Fact;
    /// What spans call it, and the attribute that has its id.
    const NAME: &str;
    const TAG: &str;

    fn as_job(&self) -> Option<&crate::record::Job> {
        None
    }

    /// The record after the fact, and what follows from it. None is no record.
    fn step(id: &Self::Id, state: Option<Self>, fact: Self::Fact, now: Time) -> (Option<Self>, Vec<Effect>);

    fn due(&self, now: Time) -> Option<Time>;

    /// Whether no next step is to be expected.
    fn is_at_rest(&self) -> bool;

    /// How often the present command has been asked for anew: see [`rounds_after`].
    fn round(&self) -> u32 {
        0
    }

    /// Whether the present command has been sent before, and so may still be waiting or running.
    fn has_waited(&self, _now: Time) -> bool {
        false
    }

    fn id(&self) -> Self::Id;

    /// If it is a job that needs its members for the next step.
    fn unfinished_job(&mut self) -> Option<&mut crate::record::Job> {
        None
    }

    fn key(id: &Self::Id) -> String {
        subject::token(&id.to_string())
    }

    /// The job whose trace the record's work belongs to.
    fn job(&self) -> Option<&JobId>;

    /// The step under way and when it began, if steps are timed.
    fn timed_step(&self) -> Option<(&'static str, Time)> {
        None
    }
}

/// The first multiple of `period` after `since` that is still to come, so that other facts cannot put a tick off.
fn next_beat(since: Time, period: Duration, now: Time) -> Time {
    let beats = now.since(since).as_secs() / period.as_secs() + 1;
    since + Duration::from_secs(beats * period.as_secs())
}

/// A reminder is dropped while the queue holds its command, which a troubled cluster may never deliver. So after 2,
/// 4, 8... minutes a command goes out under a new id in any case, at the price of perhaps running twice.
fn rounds_after(minutes: u64) -> u32 {
    minutes.checked_ilog2().unwrap_or(0)
}
