//! The one decision: from a fleet's record and what has been seen, to its next record. Pure.
//!
//! `health` takes in what has become of each member. `capacity` then decides which members come and go, and
//! `requests` writes that down. Whatever must be sent stays in the record until it has been answered.

mod canaries;
mod capacity;
mod health;
mod interruption;
mod pass;
mod renewal;
mod requests;
mod spares;
#[cfg(test)]
mod tests;
mod trial;
mod updates;

use std::time::Duration;

use natron_schemas::{Code, Failure, Time, fleet::Outcome};

use self::pass::Pass;
pub use self::{
    interruption::Warning,
    pass::{Condition, JobErrors, Machine, Observation},
};
use crate::record::{Fleet, Mode, Stage, State, Trial, Update};

/// How long a job waits for a halted fleet. A master's restart must not fail it.
const HALT_TIMEOUT: Duration = Duration::from_secs(120);
/// In a row, before a job gives up. The fleet goes on trying.
const MAX_FAILURES_IN_A_JOB: u32 = 2;

/// Returns what has happened, for people.
pub fn reconcile(fleet: &mut Fleet, seen: &Result<Observation, Failure>, now: Time) -> Vec<String> {
    let (halted, mut notes) = match seen {
        Ok(seen) => {
            let mut pass = Pass::new(fleet, seen, now);
            pass.follow_members();
            pass.follow_spares();
            pass.follow_updates();
            pass.follow_interrupted();
            if matches!(pass.fleet.mode, Mode::Active | Mode::Destroying) {
                pass.adjust_capacity();
                note_progress(pass.fleet);
                pass.keep_spares();
            } else if pass.fleet.scales_while_paused() {
                pass.scale_only();
            }
            (pass.halted, pass.notes)
        }
        Err(failure) => {
            // Whatever is wrong may be what made them look unhealthy, so their time starts again.
            for member in fleet.members.values_mut() {
                if let State::Unhealthy { since, .. } | State::Starting(Trial { since, .. }) =
                    &mut member.state
                {
                    *since = now;
                }
                if let Some(Update { stage: Stage::Checking(Trial { since, .. }), .. }) = &mut member.update {
                    *since = now;
                }
            }
            let mut notes = Vec::new();
            if failure.is(Code::BalancerFailed) && fleet.is_rolling_out() && fleet.mode == Mode::Active {
                notes.push(format!("paused: {failure}"));
                fleet.mode = Mode::Paused(failure.message.clone());
            }
            (Some(failure.clone().context("nothing is repaired or replaced")), notes)
        }
    };
    let before = fleet.halted.take();
    match (&before, &halted) {
        (None, Some(why)) => notes.push(format!("halted: {why}")),
        (Some(_), None) => notes.push("no longer halted".into()),
        _ => {}
    }
    fleet.halted = halted.map(|why| (why, before.map_or(now, |(_, since)| since)));
    if seen.is_ok() {
        note_progress(fleet);
    }
    end_jobs(fleet, seen.is_ok(), now);
    notes
}

fn note_progress(fleet: &mut Fleet) {
    let in_service = fleet.tally(|member| member.state.is_in_service());
    let is_first = fleet.stable.is_none() && in_service > 0;
    let has_same_machines =
        fleet.stable.as_ref().is_some_and(|it| it.template.id == fleet.current.template.id);
    let is_rolled_out =
        !fleet.is_rolling_out() && (is_first || has_same_machines || in_service >= fleet.count());
    if is_rolled_out && fleet.stable.as_ref() != Some(&fleet.current) {
        let replaced = fleet.stable.replace(fleet.current.clone());
        fleet.previous = replaced.filter(|it| it.number != fleet.current.number).or(fleet.previous.take());
    }

    if is_rolled_out {
        fleet.set_outcome(Outcome::RolledOut);
    }
    fleet.end_roll_if_done();
    if fleet.is_complete() {
        fleet.backoff.cause = None;
        if fleet.mode == Mode::Destroying && fleet.spares.machines.is_empty() {
            fleet.mode = Mode::Destroyed;
        }
    }
}

fn end_jobs(fleet: &mut Fleet, is_seen: bool, now: Time) {
    let is_busy = fleet.tally(|member| member.state.is_arriving()) > 0 || !fleet.requests.is_empty();
    let has_rolled_back = fleet.is_complete() && fleet.waiting_jobs().all(|job| job.error.is_some());
    // Another member's health is no business of a scale.
    let is_scaled = fleet.is_complete() && fleet.waiting_jobs().all(|job| job.is_scale);
    let stuck = fleet.stuck().filter(|(tries, _)| *tries >= MAX_FAILURES_IN_A_JOB && !is_busy);
    let spares = &fleet.spares.backoff;
    let is_paused_scale = fleet.scales_while_paused();
    let has_count =
        is_seen && !is_busy && fleet.tally(|member| member.state.is_in_service()) == fleet.count();
    let error = match (&fleet.mode, &fleet.halted, &fleet.backoff.cause) {
        _ if is_paused_scale && has_count => None,
        _ if is_paused_scale && !is_busy && fleet.backoff.failures >= MAX_FAILURES_IN_A_JOB => {
            let failure = fleet
                .backoff
                .cause
                .clone()
                .unwrap_or_else(|| Failure::new(Code::Unhealthy, "new members fail"));
            Some(failure.context("the fleet is paused, and tries no more"))
        }
        (Mode::Paused(why), ..) if !is_paused_scale => {
            Some(Failure::new(Code::Halted, format!("the fleet is paused: {why}")))
        }
        _ if is_seen && (has_rolled_back || is_scaled || (fleet.is_steady() && fleet.has_its_spares())) => {
            None
        }
        _ if let Some(why) = &spares.cause
            && spares.failures >= MAX_FAILURES_IN_A_JOB
            && fleet.is_steady() =>
        {
            Some(why.clone().context("the fleet goes on trying, with longer and longer pauses"))
        }
        // Only a person can lift these.
        (_, Some((why, _)), _) if (why.is(Code::Protected) || why.is(Code::Stopped)) && !is_busy => {
            Some(why.clone())
        }
        _ if let Some((_, why)) = stuck => {
            Some(why.context("the fleet goes on trying, with longer and longer pauses"))
        }
        (_, Some((why, since)), _) if now.since(*since) >= HALT_TIMEOUT && !(is_seen && is_busy) => {
            Some(why.clone())
        }
        (_, _, Some(cause)) if fleet.backoff.failures >= MAX_FAILURES_IN_A_JOB && !is_busy => {
            Some(cause.clone().context("the fleet goes on trying, with longer and longer pauses"))
        }
        _ => return,
    };
    fleet.conclude(error);
}
