//! Rules that turn events into actions.
//!
//! ```text
//! event -> rules: pure; which rules match, and their actions with the event's values filled in
//!       -> intake: limits, then a record of the firing and a command to run it
//!       -> runner: each action in turn, followed to its end and retried with backoff
//! ```
//!
//! A rule with `after` or `unless` gets its events from the keeper instead, which holds them until they are due. One with
//! `cron` gets them from the clock.
//!
//! A firing's id derives from the rule and the event, and each job's id from the firing, so a second delivery of
//! an event, to whichever replica, finds the first one's work.

mod action;
mod dry_run;
mod gate;
mod memory;
mod rules;
mod service;
mod trigger;

pub use dry_run::{DryRun, Outcome, Verdict};
pub use rules::{Rules, parse_duration};
pub use service::serve;
pub use trigger::Trigger;
