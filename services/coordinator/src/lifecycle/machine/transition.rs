//! What every transition of a machine does: begin a phase, come to rest, and tell its job.

use natron_schemas::{
    Failure, JobId, Time,
    event::{Event, Kind},
    internal::{
        fact::{Fact, JobFact},
        machine::{Assets, Machine, MachineRecord, PastJob, Spec, Status},
    },
};

use super::commands;
use crate::{lifecycle::LINGER, record::Effect};

const MAX_PAST_JOBS: usize = 128;
const MAX_PAST_ERROR_BYTES: usize = 2048;

pub struct Transition {
    /// Its machine has been taken out, and is handed from step to step.
    pub claim: MachineRecord,
    pub now: Time,
    pub effects: Vec<Effect>,
    /// How jobs have ended in this transition. They are told by [`Transition::finish`].
    pub settled: Vec<Event>,
    pub has_tried_labelling: bool,
    /// Something has happened after which the machine's balancers may not be as they should.
    pub may_need_balancing: bool,
}

impl Transition {
    pub fn new(claim: MachineRecord, now: Time) -> Self {
        Self {
            claim,
            now,
            effects: Vec::new(),
            settled: Vec::new(),
            has_tried_labelling: false,
            may_need_balancing: false,
        }
    }

    /// Begins whatever must follow when a machine comes to rest, and tells each job that need not wait for that.
    pub fn finish(&mut self, machine: Option<Machine>) -> Option<Machine> {
        let machine = match machine {
            Some(busy) if !busy.status.phase().is_at_rest() => Some(busy),
            machine if self.claim.parked.is_some() => self.end_replacement(machine),
            machine => {
                let machine = machine.and_then(|machine| self.label_if_needed(machine));
                machine.and_then(|machine| self.balance_if_needed(machine))
            }
        };
        let waiting = match (&self.claim.parked, machine.as_ref().map(|machine| &machine.status)) {
            (Some(parked), _) => Some(parked.job.clone()),
            (None, Some(Status::Updating { job, .. })) => Some(job.clone()),
            _ => None,
        };
        let held = self.claim.outcome.take().map(|event| *event);
        for event in held.into_iter().chain(std::mem::take(&mut self.settled)) {
            if waiting.as_ref() == Some(&event.job) {
                self.claim.outcome = Some(event.into());
            } else {
                self.record_outcome(event);
            }
        }
        machine
    }

    /// For the outcome that is held back: what was to follow has failed.
    pub fn fail_outcome(&mut self, why: Failure) {
        if let Some(event) = &mut self.claim.outcome {
            event.kind = Kind::Failed;
            event.error = Failure::join(event.error.take().into_iter().chain([why]));
        }
    }

    pub fn amend_outcome(&mut self, change: impl FnOnce(&mut Failure)) {
        self.claim.outcome.as_mut().and_then(|event| event.error.as_mut()).map(change);
    }

    /// Starts a step, under a new step id.
    pub fn enter(&mut self, spec: Spec, status: Status) -> Option<Machine> {
        let machine = Machine { spec, status };
        self.claim.attempt += 1;
        self.begin_phase(&machine);
        self.send_commands(&machine);
        Some(machine)
    }

    pub fn begin_phase(&mut self, machine: &Machine) {
        (self.claim.since, self.claim.reminders) = (self.now, 0);
        self.announce(machine, None);
    }

    pub fn announce(&mut self, machine: &Machine, message: Option<String>) {
        if let Some(job) = machine.status.job() {
            let step = Some(machine.status.phase().name().into());
            self.publish(Event { step, message, ..self.event(machine, job, Kind::Progress) });
        }
    }

    pub fn send_commands(&mut self, machine: &Machine) {
        self.effects.extend(commands::awaited(&self.claim, machine));
    }

    /// Ends whatever was under way. With neither assets nor a failure, the name is free.
    pub fn rest(&mut self, spec: Spec, assets: Option<Assets>, failure: Option<Failure>) -> Option<Machine> {
        self.claim.attempt += 1;
        (self.claim.since, self.claim.reminders) = (self.now, 0);
        self.may_need_balancing = true;
        if assets.is_some() && failure.is_none() {
            self.claim.left = None;
        }
        Status::at_rest(assets, failure).map(|status| Machine { spec, status })
    }

    /// Taken from the clock, so that it still grows after the record has expired or been lost.
    pub fn new_generation(&mut self) {
        (self.claim.generation, self.claim.vanished) = (self.now.0.max(self.claim.generation + 1), None);
    }

    pub fn bare_event(&self, job: &JobId, kind: Kind) -> Event {
        Event { machine: Some(self.claim.name.clone()), ..Event::new(job.clone(), kind, self.now) }
    }

    pub fn event(&self, machine: &Machine, job: &JobId, kind: Kind) -> Event {
        self.event_of(&machine.spec, machine.status.assets(), job, kind)
    }

    pub fn event_of(&self, spec: &Spec, assets: Option<Assets>, job: &JobId, kind: Kind) -> Event {
        let (instance, minion) = assets.map(Assets::into_parts).unwrap_or_default();
        let profile = spec.profile.clone();
        let placement = Some(spec.placement.clone());
        Event {
            profile,
            placement,
            instance,
            minion: minion.map(|minion| minion.id),
            masters: spec.masters.clone(),
            ..self.bare_event(job, kind)
        }
    }

    pub fn publish(&mut self, event: Event) {
        self.effects.push(Effect::Event(Box::new(event)));
    }

    /// The job is done with this name, for good: whatever else it sends gets the same outcome again.
    pub fn settle(&mut self, event: Event) {
        let mut known = self.claim.outcome.as_deref().into_iter().chain(&self.settled);
        if !known.any(|earlier| earlier.job == event.job) {
            self.settled.push(event);
        }
    }

    fn record_outcome(&mut self, event: Event) {
        let past = &mut self.claim.past;
        let time = self.now;
        past.retain(|past| time.since(past.time) < LINGER);
        if past.len() == MAX_PAST_JOBS {
            past.remove(0);
        }
        let error = event.error.clone().map(|error| error.within(MAX_PAST_ERROR_BYTES));
        past.push(PastJob { job: event.job.clone(), time, outcome: event.kind, error });
        // The job publishes every other outcome. Not before now, since what follows a change can still fail it.
        if event.kind == Kind::Acted {
            self.publish(event.clone());
        }
        self.tell_job(event);
    }

    pub fn settle_failed(&mut self, machine: &Machine, job: &JobId, why: Failure) {
        self.settle(Event { error: Some(why), ..self.event(machine, job, Kind::Failed) });
    }

    /// Fails the job of the machine's order, if it has one.
    pub fn fail_order(&mut self, machine: &Machine, why: &Failure) {
        if let Some(order) = machine.status.order() {
            self.settle_failed(machine, &order.job, why.clone());
        }
    }

    /// Turns away a job that has had nothing to do with the machine, which stays as it is.
    pub fn refuse(&mut self, machine: Option<Machine>, job: &JobId, why: Failure) -> Option<Machine> {
        self.settle(Event { error: Some(why), ..self.bare_event(job, Kind::Failed) });
        machine
    }

    pub fn tell_job(&mut self, event: Event) {
        self.effects.push(Effect::Fact(Fact::Job(event.job.clone(), JobFact::Settled(Box::new(event)))));
    }
}
