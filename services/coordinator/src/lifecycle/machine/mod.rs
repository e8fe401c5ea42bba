//! A machine.
//!
//! ```text
//! vacant -> waiting -> checking -> queued -> launching -> starting -> enrolling -> ready | failed
//!    ^                                                                               |
//!    +------------------------------ removing-key <- terminating <-------------------+
//! ```
//!
//! Instances that Natron did not launch, or that change by themselves, are the matter of `existing`.
//!
//! An *order* drives it rightwards (`create`), and a *teardown* brings it back (`teardown`). Launching is the one
//! phase that a teardown cannot cut short, because only the launch knows whether there is an instance to end.

mod commands;
mod create;
mod existing;
mod teardown;

use std::time::Duration;

pub use create::stays_as_it_is;
use natron_schemas::{
    Failure, JobId, MachineName, Time, code,
    event::{Event, Kind},
    fact::{Answer, Fact, JobFact, MachineFact},
    record::{Effect, Machine, PastJob, Phase},
};

use super::{LINGER, Lifecycle, REMIND_EVERY, next_beat, rounds_after};

/// How long a machine that failed before it had an instance can still be retried.
const FAILURE_KEPT: Duration = Duration::from_secs(7 * 24 * 3600);
const MOST_PAST_JOBS: usize = 128;
const MAX_PAST_ERROR_BYTES: usize = 2048;

impl Lifecycle for Machine {
    type Id = MachineName;
    type Fact = MachineFact;

    const TICK: MachineFact = MachineFact::Tick;

    fn step(
        name: &MachineName,
        machine: Option<Self>,
        fact: MachineFact,
        now: Time,
    ) -> (Option<Self>, Vec<Effect>) {
        let blank = Machine::vacant(name.clone(), now);
        let mut turn = Turn { machine: machine.unwrap_or_else(|| blank.clone()), now, effects: Vec::new() };
        if fact == MachineFact::Tick && expiry(&turn.machine).is_some_and(|expiry| now >= expiry) {
            return (None, Vec::new());
        }
        turn.take(fact);
        (Some(turn.machine).filter(|machine| *machine != blank), turn.effects)
    }

    fn timed_step(&self) -> Option<(&'static str, Time)> {
        (!self.phase.is_at_rest()).then(|| (self.phase.name(), self.since))
    }

    fn due(&self, now: Time) -> Option<Time> {
        if self.phase.is_at_rest() { expiry(self) } else { Some(next_beat(self.since, REMIND_EVERY, now)) }
    }

    fn round(&self) -> u32 {
        rounds_after(self.reminders.into())
    }

    fn has_waited(&self, _now: Time) -> bool {
        self.reminders > 0
    }

    fn id(&self) -> MachineName {
        self.name.clone()
    }

    fn key(name: &MachineName) -> String {
        name.token()
    }

    fn job(&self) -> Option<&JobId> {
        Machine::job(self)
    }
}

/// When a record that holds nothing can go.
fn expiry(machine: &Machine) -> Option<Time> {
    let last_used = machine.past.last().map_or(machine.since, |past| past.time.max(machine.since));
    match machine.phase {
        Phase::Vacant => Some(last_used + LINGER),
        Phase::Failed if !machine.holds_something() => Some(last_used + FAILURE_KEPT),
        _ => None,
    }
}

/// One step in the making.
struct Turn {
    machine: Machine,
    now: Time,
    effects: Vec<Effect>,
}

impl Turn {
    fn take(&mut self, fact: MachineFact) {
        if let Some(past) = fact.job().and_then(|job| self.machine.past.iter().find(|past| past.job == *job))
        {
            let (job, name) = (past.job.clone(), Some(self.machine.name.clone()));
            let event = match past.outcome {
                Kind::Ready | Kind::Exists => self.event(job, past.outcome),
                // What the record holds now may be a later machine.
                outcome => {
                    Event { machine: name, error: past.error.clone(), ..Event::new(job, outcome, self.now) }
                }
            };
            return self.tell_job(event);
        }
        match fact {
            MachineFact::Admit(order) => self.admit(*order),
            MachineFact::TakeOver { order, target } => self.admit_existing(*order, target),
            MachineFact::Release { job, master } => self.release(&job, master),
            MachineFact::Withdraw { job, why, if_unknown } => self.withdraw(job, why, if_unknown),
            MachineFact::Destroy { job, target } => self.destroy(job, target),
            MachineFact::Adopt { job, target } => self.adopt(job, target),
            MachineFact::Seat { ticket, launch } => self.take_seat(ticket, launch),
            MachineFact::Vanished { generation, instance } => self.vanish(generation, instance),
            MachineFact::Seen { ticket, instance } => self.refresh(&ticket, instance),
            MachineFact::Renamed { instance } => self.let_go(&instance),
            MachineFact::Tick => self.remind(),
            MachineFact::Answer { ticket, answer } if ticket == self.machine.ticket() => self.answer(answer),
            MachineFact::Landed { ticket, launch, landing }
                if ticket == self.machine.ticket()
                    && self.machine.phase == Phase::Launching(launch.clone()) =>
            {
                self.land(landing);
            }
            MachineFact::Answer { .. } | MachineFact::Landed { .. } => {}
        }
    }

    fn answer(&mut self, answer: Answer) {
        match (&self.machine.phase, answer) {
            (Phase::Checking, Answer::LookedUp(status)) => self.looked_up(status),
            (Phase::Starting, Answer::Started(instance)) => {
                self.machine.instance = Some(instance);
                self.enrol();
            }
            (Phase::Enrolling, Answer::Enrolled) => self.succeed(),
            (Phase::Terminating, Answer::Terminated { previous }) => self.terminated(previous),
            (Phase::RemovingKey, Answer::KeyRemoved) => self.end_teardown(),
            (Phase::Checking | Phase::Starting | Phase::Enrolling, Answer::Failed(failure)) => {
                self.fail(failure)
            }
            (Phase::Terminating | Phase::RemovingKey, Answer::Failed(failure)) => self.fail_teardown(failure),
            // No worker gives these answers to these phases.
            _ => {}
        }
    }

    /// Workers have deadlines of their own. These are for when no worker answers at all.
    fn remind(&mut self) {
        let (minutes, awaited) = match self.machine.phase {
            Phase::Vacant | Phase::Ready | Phase::Failed => return,
            Phase::Waiting => (24 * 60, "the machines that it requires"),
            Phase::Checking => (30, "the inventory to look the name up"),
            Phase::Queued => (30, "a place in a launch"),
            Phase::Launching(_) => (60, "the cloud to say whether it has launched the instance"),
            Phase::Starting => (2 * 60, "the executor to start the instance"),
            Phase::Enrolling => (6 * 60, "the minion-registrar"),
            Phase::Terminating => (60, "the executor to terminate the instance"),
            Phase::RemovingKey => (10, "the salt-bridge to remove the key"),
        };
        self.machine.reminders += 1;
        self.send_commands();
        if !self.machine.reminders.is_multiple_of(minutes) {
            return;
        }
        let failure =
            Failure::new(code::TIMEOUT, format!("gave up after {minutes} minutes of waiting for {awaited}"));
        if matches!(self.machine.phase, Phase::Launching(_)) {
            return self.stop_waiting_for_launch(failure);
        }
        self.effects.clear();
        if self.machine.teardown.is_some() { self.fail_teardown(failure) } else { self.fail(failure) }
    }

    fn move_to(&mut self, phase: Phase) {
        (self.machine.phase, self.machine.since, self.machine.reminders) = (phase, self.now, 0);
    }

    /// Starts a step, under a new ticket.
    fn enter(&mut self, phase: Phase) {
        self.machine.attempt += 1;
        self.move_to(phase);
        self.announce();
        self.send_commands();
    }

    fn announce(&mut self) {
        self.announce_with(None);
    }

    fn announce_with(&mut self, message: Option<String>) {
        if let Some(job) = self.machine.job() {
            let step = Some(self.machine.phase.name().into());
            let event = Event { step, message, ..self.event(job.clone(), Kind::Progress) };
            self.effects.push(Effect::Event(Box::new(event)));
        }
    }

    fn holds(&self, instance: &str) -> bool {
        self.machine.instance.as_ref().is_some_and(|held| held.id == instance)
    }

    fn send_commands(&mut self) {
        self.effects.extend(commands::for_phase(&self.machine));
    }

    /// Ends whatever was under way. What the record holds decides the phase.
    fn rest(&mut self) {
        self.machine.attempt += 1;
        if self.machine.failure.is_some() {
            self.move_to(Phase::Failed);
        } else if self.machine.holds_something() {
            self.move_to(Phase::Ready);
        } else {
            self.clear();
            self.move_to(Phase::Vacant);
        }
    }

    /// Forgets the machine, but not the name's history.
    fn clear(&mut self) {
        let machine = &mut self.machine;
        (machine.placement, machine.instance, machine.profile) = (None, None, None);
        (machine.minion, machine.recipe, machine.failure) = (None, None, None);
        (machine.requires, machine.last_job) = (Vec::new(), None);
    }

    /// Taken from the clock, so that it still grows after the record has expired or been lost.
    fn new_generation(&mut self) {
        self.clear();
        self.machine.generation = self.now.0.max(self.machine.generation + 1);
    }

    fn event(&self, job: JobId, kind: Kind) -> Event {
        Event {
            machine: Some(self.machine.name.clone()),
            profile: self.machine.profile.clone(),
            placement: self.machine.placement.clone(),
            instance: self.machine.instance.clone(),
            minion: self.machine.minion.as_ref().map(|minion| minion.id.clone()),
            ..Event::new(job, kind, self.now)
        }
    }

    /// The job is done with this name, for good: whatever else it sends gets the same outcome again.
    fn settle(&mut self, event: Event) {
        let (past, now) = (&mut self.machine.past, self.now);
        past.retain(|past| now.since(past.time) < LINGER);
        if past.len() == MOST_PAST_JOBS {
            past.remove(0);
        }
        past.push(PastJob {
            job: event.job.clone(),
            time: now,
            outcome: event.kind,
            error: event.error.clone().map(|error| error.within(MAX_PAST_ERROR_BYTES)),
        });
        self.tell_job(event);
    }

    fn settle_failed(&mut self, job: JobId, failure: Failure) {
        self.settle(Event { error: Some(failure), ..self.event(job, Kind::Failed) });
    }

    /// Turns away a job that has had nothing to do with the machine.
    fn refuse(&mut self, job: JobId, failure: Failure) {
        self.settle(Event::failed(job, self.machine.name.clone(), failure, self.now));
    }

    fn tell_job(&mut self, event: Event) {
        self.effects.push(Effect::Fact(Fact::Job(event.job.clone(), JobFact::Settled(Box::new(event)))));
    }
}
