//! A job: fixed members, whose outcomes make its own.

use std::{collections::BTreeMap, time::Duration};

use natron_schemas::{
    Failure, JobId, MachineName, Time, code,
    event::{Counts, Event, Kind},
    fact::{JobFact, MachineFact},
    query::JobView,
    record::{Effect, Job, JobPhase},
};

use super::{Lifecycle, next_beat};

const ROLL_CALL_EVERY: Duration = Duration::from_secs(300);

impl Lifecycle for Job {
    type Id = JobId;
    type Fact = JobFact;

    const TICK: JobFact = JobFact::Tick;

    fn step(id: &JobId, job: Option<Job>, fact: JobFact, now: Time) -> (Option<Job>, Vec<Effect>) {
        let mut effects = Vec::new();
        let job = match (job, fact) {
            (None, JobFact::Open { kind, request }) => Some(Job {
                id: id.clone(),
                kind,
                request,
                phase: JobPhase::Planning,
                created: now,
                finished: None,
                members: BTreeMap::new(),
                error: None,
            }),
            (Some(mut job), fact) if job.phase != JobPhase::Finished => {
                take(&mut job, fact, now, &mut effects);
                if job.phase == JobPhase::Running {
                    release(&mut job, &mut effects);
                    finish_if_done(&mut job, now, &mut effects);
                }
                Some(job)
            }
            (unchanged, _) => unchanged,
        };
        (job, effects)
    }

    fn due(&self, now: Time) -> Option<Time> {
        (self.phase == JobPhase::Running).then(|| next_beat(self.created, ROLL_CALL_EVERY, now))
    }

    fn id(&self) -> JobId {
        self.id.clone()
    }

    fn key(id: &JobId) -> String {
        natron_schemas::subject::token(id.as_str())
    }

    fn job(&self) -> Option<&JobId> {
        Some(&self.id)
    }
}

fn take(job: &mut Job, fact: JobFact, now: Time, effects: &mut Vec<Effect>) {
    match (job.phase, fact) {
        (JobPhase::Planning, JobFact::Planned { members, incomplete }) => {
            (job.phase, job.members, job.error) = (JobPhase::Dispatching, members, incomplete);
            let accepted =
                Event { total: Some(total(job)), ..Event::new(job.id.clone(), Kind::Accepted, now) };
            effects.push(Effect::Event(Box::new(accepted)));
        }
        (JobPhase::Planning, JobFact::Refused(failure)) => {
            (job.phase, job.error) = (JobPhase::Running, Some(failure))
        }
        (JobPhase::Dispatching, JobFact::Dispatched) => {
            job.phase = JobPhase::Running;
            job.members.values_mut().for_each(|member| member.target = None);
        }
        (_, JobFact::Settled(event)) => settle(job, event, effects),
        (_, JobFact::Cancel) => {
            let why = Failure::new(code::CANCELLED, "the job was cancelled");
            job.members.values_mut().for_each(|member| member.requires.clear());
            job.phase = JobPhase::Running;
            job.error.get_or_insert(why.clone());
            withdraw_all(job, why, false, effects);
        }
        // Members that know the job ignore this, or repeat their outcome.
        (JobPhase::Running, JobFact::Tick) => {
            let why = Failure::new(
                code::INTERNAL,
                "the bus lost this machine's record; see `natron inventory rebuild`",
            );
            withdraw_all(job, why, true, effects);
        }
        (_, JobFact::Open { .. } | JobFact::Planned { .. } | JobFact::Refused(_)) => {}
        (_, JobFact::Dispatched | JobFact::Tick) => {}
    }
}

fn settle(job: &mut Job, event: Box<Event>, effects: &mut Vec<Effect>) {
    let Some(name) = &event.machine else { return };
    let is_master = job.members.values().any(|member| member.master.as_ref() == Some(name));
    let Some(member) = job.members.get_mut(name).filter(|member| member.outcome.is_none()) else { return };
    member.outcome = Some(event.kind);
    member.requires.clear();
    member.target = None;
    if is_master {
        member.instance = event.instance.clone();
    }
    // An action's result can be too large for a record, so whoever ran it has announced it.
    if event.kind != Kind::Acted {
        effects.push(Effect::Event(event));
    }
}

fn withdraw_all(job: &Job, why: Failure, if_unknown: bool, effects: &mut Vec<Effect>) {
    let unsettled = job.members.iter().filter(|(_, member)| member.outcome.is_none());
    let names: Vec<_> = unsettled.map(|(name, _)| name.clone()).collect();
    if !names.is_empty() {
        effects.push(Effect::Broadcast(
            names,
            Box::new(MachineFact::Withdraw { job: job.id.clone(), why, if_unknown }),
        ));
    }
}

/// Tells each waiting member once it is known whether it can start.
fn release(job: &mut Job, effects: &mut Vec<Effect>) {
    let mut news: Vec<(MachineFact, Vec<MachineName>)> = Vec::new();
    for (name, member) in job.members.iter().filter(|(_, member)| !member.requires.is_empty()) {
        let outcome =
            |name: &MachineName| job.members.get(name).map_or(Some(Kind::Failed), |other| other.outcome);
        let fact = if let Some(failed) =
            member.requires.iter().find(|name| outcome(name) == Some(Kind::Failed))
        {
            let why = Failure::new(code::REQUIREMENT_FAILED, format!("it requires {failed}, which failed"));
            MachineFact::Withdraw { job: job.id.clone(), why, if_unknown: false }
        } else if member.requires.iter().all(|name| outcome(name).is_some()) {
            let master = member.master.as_ref().and_then(|master| job.members.get(master)?.instance.clone());
            MachineFact::Release { job: job.id.clone(), master }
        } else {
            continue;
        };
        match news.iter_mut().find(|(same, _)| *same == fact) {
            Some((_, names)) => names.push(name.clone()),
            None => news.push((fact, vec![name.clone()])),
        }
    }
    for (fact, names) in news {
        for name in &names {
            job.members.entry(name.clone()).and_modify(|member| member.requires.clear());
        }
        effects.push(Effect::Broadcast(names, Box::new(fact)));
    }
}

fn finish_if_done(job: &mut Job, now: Time, effects: &mut Vec<Effect>) {
    if job.members.values().any(|member| member.outcome.is_none()) {
        return;
    }
    let cancel_came_too_late = !job.members.is_empty() && counts(job).failed == 0;
    job.error.take_if(|error| error.is(code::CANCELLED) && cancel_came_too_late);
    (job.phase, job.finished) = (JobPhase::Finished, Some(now));
    effects.push(Effect::Event(Box::new(finished_event(job, now))));
}

fn total(job: &Job) -> u32 {
    job.members.len().try_into().unwrap_or(u32::MAX)
}

fn counts(job: &Job) -> Counts {
    job.members.values().filter_map(|member| member.outcome).collect()
}

pub fn summary(job: &Job) -> JobView {
    let counts = counts(job);
    JobView {
        job: job.id.clone(),
        kind: job.kind.clone(),
        created: job.created,
        finished: job.finished,
        ok: job.finished.map(|_| job.error.is_none() && counts.failed == 0),
        total: total(job),
        counts,
        error: job.error.clone(),
    }
}

pub fn finished_event(job: &Job, now: Time) -> Event {
    let JobView { job, ok, total, counts, error, .. } = summary(job);
    Event { ok, total: Some(total), counts: Some(counts), error, ..Event::new(job, Kind::Finished, now) }
}
