//! A job: fixed members, whose outcomes make its own.

use std::collections::BTreeMap;

use natron_schemas::{
    Code, Failure, JobId, MachineName, Time,
    access::Actor,
    event::{Counts, Event, Kind},
    internal::{
        fact::{JobFact, MachineFact, Member},
        fleets::Inquire,
    },
    query::JobView,
};

use super::{Lifecycle, REMIND_EVERY, next_beat};
use crate::record::{Approval, Command, Effect, Job, JobPhase, Tell};

/// Only a request that the bus has lost midway takes this long. Actions are run while the job is dispatched.
const MAX_PLANNING_MINUTES: u32 = 30;
const MAX_DISPATCHING_MINUTES: u32 = 120;
const MAX_SILENT_MINUTES: u32 = 10;

impl Lifecycle for Job {
    type Id = JobId;
    type Fact = JobFact;

    const TICK: JobFact = JobFact::Tick;
    const NAME: &str = "job";
    const TAG: &str = "natron.job";

    fn as_job(&self) -> Option<&Job> {
        Some(self)
    }

    fn step(id: &JobId, job: Option<Job>, fact: JobFact, now: Time) -> (Option<Job>, Vec<Effect>) {
        let mut effects = Vec::new();
        let job = match (job, fact) {
            (None, JobFact::Open { kind, request, actor }) => Some(Job {
                id: id.clone(),
                kind,
                actor,
                request,
                phase: JobPhase::Planning,
                created: now,
                reminders: 0,
                finished: None,
                roster: None,
                members: Default::default(),
                outcomes: Default::default(),
                first_member: None,
                masters: BTreeMap::new(),
                is_cancelled: false,
                awaited: None,
                delegate: None,
                rollout: Default::default(),
                approval: None,
                error: None,
            }),
            (Some(mut job), fact) if job.phase != JobPhase::Finished => {
                take(&mut job, fact, now, &mut effects);
                if job.phase == JobPhase::Running && job.awaited.is_none() {
                    finish_if_done(&mut job, now, &mut effects);
                }
                Some(job)
            }
            (unchanged, _) => unchanged,
        };
        (job, effects)
    }

    fn due(&self, now: Time) -> Option<Time> {
        self.awaits_approval()
            .or((self.phase != JobPhase::Finished).then(|| next_beat(self.created, REMIND_EVERY, now)))
    }

    fn id(&self) -> JobId {
        self.id.clone()
    }

    fn unfinished_job(&mut self) -> Option<&mut Job> {
        (self.phase != JobPhase::Finished).then_some(self)
    }

    fn is_at_rest(&self) -> bool {
        self.phase == JobPhase::Finished
    }

    fn job(&self) -> Option<&JobId> {
        Some(&self.id)
    }
}

fn take(job: &mut Job, fact: JobFact, now: Time, effects: &mut Vec<Effect>) {
    match (job.phase, fact) {
        (JobPhase::Planning, JobFact::Planned { members, roster, incomplete }) => {
            job.phase = JobPhase::Dispatching;
            job.error = incomplete;
            job.roster = Some(roster);
            job.outcomes = crate::record::Outcomes::all_open(members.len());
            job.first_member = members.keys().next().cloned();
            job.members = std::sync::Arc::new(members.into());
            let accepted =
                Event { total: Some(total(job)), ..Event::new(job.id.clone(), Kind::Accepted, now) };
            effects.push(Effect::Event(Box::new(accepted)));
        }
        (JobPhase::Planning, JobFact::Refused(failure)) => {
            (job.phase, job.error) = (JobPhase::Running, Some(failure))
        }
        (JobPhase::Planning, JobFact::NeedsApproval { proposal, summary, expires })
            if job.approval.is_none() =>
        {
            job.phase = JobPhase::AwaitingApproval;
            job.approval = Some(Approval { proposal, expires, by: None });
            let event = Event::new(job.id.clone(), Kind::AwaitingApproval, now);
            let event =
                Event { actor: job.actor.clone(), message: Some(summary), expires: Some(expires), ..event };
            effects.push(Effect::Event(Box::new(event)));
        }
        (JobPhase::AwaitingApproval, _) if job.awaits_approval().is_some_and(|expires| expires <= now) => {
            let why = Failure::new(Code::Timeout, "nobody has approved the job in time");
            reject(job, Actor::NATRON.into(), why, now, effects);
        }
        (JobPhase::AwaitingApproval, JobFact::Approved(approver)) => {
            let event = Event {
                actor: Some(approver.name.clone()),
                ..Event::new(job.id.clone(), Kind::Approved, now)
            };
            job.approval.iter_mut().for_each(|approval| approval.by = Some(approver.clone()));
            (job.phase, job.reminders) = (JobPhase::Planning, 0);
            effects.extend([Effect::Event(Box::new(event)), Effect::Resubmit(job.id.clone())]);
        }
        (JobPhase::AwaitingApproval, JobFact::Rejected { by, why }) => reject(job, by, why, now, effects),
        (JobPhase::AwaitingApproval, JobFact::Tick) => {}
        (_, JobFact::NeedsApproval { .. } | JobFact::Approved(_) | JobFact::Rejected { .. }) => {}
        (JobPhase::Dispatching, JobFact::Dispatched) => {
            job.phase = JobPhase::Running;
            release(job, |_| true, effects);
        }
        (JobPhase::Planning, JobFact::Delegated(delegate)) => {
            job.delegate = Some(delegate.clone());
            (job.phase, job.awaited, job.reminders) = (JobPhase::Running, Some(delegate), 0);
            effects.push(Effect::Event(Box::new(Event::new(job.id.clone(), Kind::Accepted, now))));
            inquire(job, effects);
        }
        (_, JobFact::Concluded(failure)) if job.awaited.is_some() => {
            (job.awaited, job.error) = (None, failure)
        }
        (_, JobFact::UnderWay) if job.awaited.is_some() => job.reminders = 0,
        (_, JobFact::Tick) if job.awaited.is_some() && job.reminders == MAX_SILENT_MINUTES => {
            let message = format!(
                "no fleet-controller has answered for {MAX_SILENT_MINUTES} minutes; the work goes on when one runs"
            );
            (job.awaited, job.error) = (None, Some(Failure::new(Code::Timeout, message)));
        }
        (_, JobFact::Tick) if job.awaited.is_some() => {
            job.reminders += 1;
            inquire(job, effects);
        }
        (_, JobFact::Settled(event)) => settle(job, event, effects),
        (_, JobFact::Cancel) => {
            job.is_cancelled = true;
            job.phase = JobPhase::Running;
            job.error.get_or_insert_with(cancelled);
            withdraw_all(job, cancelled(), false, effects);
            inquire(job, effects);
        }
        (_, JobFact::Tick) if job.members.0.len() != job.outcomes.count() => {
            let open = Vec::from_iter(
                (0..job.outcomes.count()).filter(|position| job.outcomes.get(*position).is_none()),
            );
            open.into_iter().for_each(|position| job.outcomes.set(position, Kind::Failed));
            job.phase = JobPhase::Running;
            job.error =
                Some(Failure::new(Code::Internal, "the bus has lost the job's members; see `natron ls`"));
        }
        (JobPhase::Running, JobFact::Tick) => remind(job, effects),
        (phase, JobFact::Tick) => {
            job.reminders += 1;
            let limit =
                if phase == JobPhase::Planning { MAX_PLANNING_MINUTES } else { MAX_DISPATCHING_MINUTES };
            if job.reminders >= limit {
                let message = format!("the job was not started in {limit} minutes; run the command again");
                (job.phase, job.error) = (JobPhase::Running, Some(Failure::new(Code::Timeout, message)));
            }
        }
        (_, JobFact::Open { .. } | JobFact::Planned { .. } | JobFact::Refused(_) | JobFact::Dispatched) => {}
        (_, JobFact::Delegated(_) | JobFact::UnderWay | JobFact::Concluded(_)) => {}
    }
}

fn reject(job: &mut Job, by: String, why: Failure, now: Time, effects: &mut Vec<Effect>) {
    let event = Event {
        actor: Some(by),
        error: Some(why.clone()),
        ..Event::new(job.id.clone(), Kind::Rejected, now)
    };
    effects.push(Effect::Event(Box::new(event)));
    (job.phase, job.error) = (JobPhase::Running, Some(why));
}

fn inquire(job: &Job, effects: &mut Vec<Effect>) {
    let inquiry = |delegate| Inquire { job: job.id.clone(), delegate, cancel: job.error.is_some() };
    effects.extend(job.awaited.clone().map(|delegate| Effect::Command(Command::Fleet(inquiry(delegate)))));
}

fn cancelled() -> Failure {
    Failure::new(Code::Cancelled, "the job was cancelled")
}

/// Says again all that the members need to hear. One that has ended repeats its outcome.
fn remind(job: &Job, effects: &mut Vec<Effect>) {
    if job.is_cancelled {
        return withdraw_all(job, cancelled(), false, effects);
    }
    release(job, |_| true, effects);
    let lost =
        Failure::new(Code::Internal, "the bus lost this machine's record; see `natron inventory rebuild`");
    withdraw_all(job, lost, true, effects);
}

fn settle(job: &mut Job, event: Box<Event>, effects: &mut Vec<Effect>) {
    let Some(name) = event.machine.clone() else { return };
    let Some(position) =
        job.members.position_of(&name).filter(|position| job.outcomes.get(*position).is_none())
    else {
        return;
    };
    job.outcomes.set(position, event.kind);
    if job.members.0.iter().any(|(_, member)| member.master.as_ref() == Some(&name)) {
        job.masters.extend(event.instance.clone().map(|instance| (name.clone(), instance)));
    }
    let is_news = job.members.0[position].1.is_in_rollout && advance_rollout(job, &name, event.kind);
    // An action's result can be too large for a record, so whoever ran it has announced it.
    if event.kind != Kind::Acted {
        effects.push(Effect::Event(event));
    }
    if job.phase == JobPhase::Running {
        release(job, |member| member.requires.contains(&name) || (is_news && member.batch > 0), effects);
    }
}

/// With `if_unknown`, only members whose machine has never heard of the job are ended.
fn withdraw_all(job: &Job, why: Failure, if_unknown: bool, effects: &mut Vec<Effect>) {
    let asked = job.open_members().filter(|(.., member)| !(if_unknown && member.is_held_destroy()));
    let positions = Vec::from_iter(asked.map(|(position, ..)| position));
    if !positions.is_empty() {
        let fact = Some(Box::new(MachineFact::Withdraw { job: job.id.clone(), why, if_unknown }));
        effects.push(Effect::Tell(Tell { job: job.id.clone(), positions, fact }));
    }
}

/// Tells each of the `chosen` waiting members whether it can start, if that is known.
fn release(job: &Job, chosen: impl Fn(&Member) -> bool, effects: &mut Vec<Effect>) {
    let mut news: Vec<Tell> = Vec::new();
    for (position, _, member) in
        job.open_members().filter(|(.., member)| !job.is_cancelled && member.waits() && chosen(member))
    {
        let fact = match verdict(job, member) {
            None => continue,
            Some(MachineFact::Destroy { .. }) => None,
            Some(fact) => Some(Box::new(fact)),
        };
        match news.iter_mut().find(|tell| tell.fact == fact) {
            Some(tell) => tell.positions.push(position),
            None => news.push(Tell { job: job.id.clone(), positions: vec![position], fact }),
        }
    }
    effects.extend(news.into_iter().map(Effect::Tell));
}

/// Lets the next batch start once all before it have ended well. Says whether there is news for those that wait.
fn advance_rollout(job: &mut Job, ended: &MachineName, outcome: Kind) -> bool {
    if job.rollout.stopped_by.is_some() {
        return false;
    }
    if outcome == Kind::Failed {
        job.rollout.stopped_by = Some(ended.clone());
        return true;
    }
    let open = job.open_members().map(|(.., member)| member).filter(|member| member.is_in_rollout);
    let next = open.map(|member| member.batch).min().unwrap_or(0);
    let has_advanced = next > job.rollout.batch;
    job.rollout.batch = job.rollout.batch.max(next);
    has_advanced
}

fn verdict(job: &Job, member: &Member) -> Option<MachineFact> {
    let is_early = member.batch > job.rollout.batch;
    if is_early && let Some(failed) = &job.rollout.stopped_by {
        let why = Failure::new(
            Code::RequirementFailed,
            format!("the rollout stopped before it, since {failed} failed"),
        );
        return Some(MachineFact::Withdraw { job: job.id.clone(), why, if_unknown: false });
    }
    let outcome = |name: &MachineName| job.outcome_of(name);
    if let Some(failed) = member.requires.iter().find(|name| outcome(name) == Some(Kind::Failed)) {
        let message = match member.target {
            Some(_) => format!("{failed} requires it, and could not be destroyed"),
            None => format!("it requires {failed}, which failed"),
        };
        let why = Failure::new(Code::RequirementFailed, message);
        return Some(MachineFact::Withdraw { job: job.id.clone(), why, if_unknown: false });
    }
    if is_early || member.requires.iter().any(|name| outcome(name).is_none()) {
        return None;
    }
    Some(match member.target.clone() {
        Some(target) => MachineFact::Destroy { job: job.id.clone(), target },
        None => {
            let master = member.master.as_ref().and_then(|master| job.masters.get(master).cloned());
            MachineFact::Release { job: job.id.clone(), master }
        }
    })
}

fn finish_if_done(job: &mut Job, now: Time, effects: &mut Vec<Effect>) {
    if !job.outcomes.are_complete() {
        return;
    }
    let cancel_came_too_late = job.outcomes.count() > 0 && counts(job).failed == 0;
    job.error.take_if(|error| error.is(Code::Cancelled) && cancel_came_too_late);
    (job.phase, job.finished) = (JobPhase::Finished, Some(now));
    effects.push(Effect::Event(Box::new(finished_event(job, now))));
}

fn total(job: &Job) -> u32 {
    job.outcomes.count().try_into().unwrap_or(u32::MAX)
}

fn counts(job: &Job) -> Counts {
    job.outcomes.ended().collect()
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
        actor: job.actor.clone(),
        target: target(job),
        awaits_approval: job.awaits_approval(),
        approved_by: job.approver().map(|approver| approver.name.clone()),
        trace: None,
    }
}

fn target(job: &Job) -> Option<String> {
    if let Some(delegate) = &job.delegate {
        return Some(delegate.owner().to_string());
    }
    let first = job.first_member.as_ref()?;
    Some(match job.outcomes.count() {
        0 | 1 => first.to_string(),
        count => format!("{first} and {} more", count - 1),
    })
}

pub fn finished_event(job: &Job, now: Time) -> Event {
    let JobView { job, ok, total, counts, error, .. } = summary(job);
    Event { ok, total: Some(total), counts: Some(counts), error, ..Event::new(job, Kind::Finished, now) }
}
