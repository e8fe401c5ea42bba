//! Instances that exist already: taking one on record, following what becomes of it, and letting it go.

use natron_schemas::{
    Failure, Instance, JobId, Ticket, code,
    event::{Event, Kind, step},
    inventory::Target,
    record::{Effect, Minion, Order},
    resolve::OnFailure,
};

use super::Turn;

impl Turn {
    pub(super) fn adopt(&mut self, job: JobId, target: Target) {
        if self.holds_target(&target) && self.machine.phase.is_at_rest() {
            self.settle(self.event(job, Kind::Exists));
        } else if let Some(obstacle) = self.obstacle_to(&target) {
            self.refuse(job, obstacle);
        } else {
            self.take_over(target);
            self.machine.last_job = Some(job.clone());
            self.settle(self.event(job, Kind::Adopted));
            self.rest();
        }
    }

    /// The instance goes on record as a failed machine, which the order then resumes as it would any other.
    pub(super) fn admit_existing(&mut self, order: Order, target: Target) {
        if !self.has_order_of(&order.job) && !self.holds_target(&target) {
            if let Some(obstacle) = self.obstacle_to(&target) {
                return self.refuse(order.job, obstacle);
            }
            self.take_over(Target { minion: None, ..target });
            self.machine.failure =
                Some(Failure::new(code::ENROLMENT, "it has been taken over, but is not set up yet"));
        }
        // What Natron did not launch, no failure may end.
        self.admit(Order { on_failure: OnFailure::Keep, ..order });
    }

    /// Makes the record speak for a machine that had none.
    pub(super) fn take_over(&mut self, target: Target) {
        self.new_generation();
        self.machine.profile = target.instance.as_ref().and_then(|instance| instance.profile.clone());
        self.machine.minion = target.minion.map(|id| Minion { id, local_master: true, adopted: true });
        (self.machine.placement, self.machine.instance) = (Some(target.placement), target.instance);
    }

    pub(super) fn refresh(&mut self, ticket: &Ticket, seen: Instance) {
        if *ticket == self.machine.ticket() && self.machine.phase.is_at_rest() && self.holds(&seen.id) {
            self.observe(seen);
        }
    }

    /// Stores what the cloud now says of the machine's instance, and reports a change of its name once.
    pub(super) fn observe(&mut self, mut seen: Instance) {
        let known = self.machine.instance.as_ref().and_then(|held| held.name.clone());
        let mismatch = self.machine.name_mismatch(&seen, self.now);
        if mismatch.is_none() {
            seen.name = seen.name.or(known.clone());
        }
        let news = mismatch.filter(|_| seen.name != known);
        self.machine.instance = Some(seen);
        if news.is_some() {
            let event = self.event(JobId::system(), Kind::Progress);
            self.effects.push(Effect::Event(Box::new(Event {
                step: Some(step::RENAMED.into()),
                message: news,
                ..event
            })));
        }
    }

    /// The instance goes on under another name, and is found by that.
    pub(super) fn let_go(&mut self, instance: &str) {
        if self.machine.phase.is_at_rest() && self.holds(instance) {
            self.clear();
            self.rest();
        }
    }

    fn holds_target(&self, target: &Target) -> bool {
        target.instance.as_ref().is_some_and(|instance| self.holds(&instance.id))
    }

    /// Why this record cannot speak for the target.
    fn obstacle_to(&self, target: &Target) -> Option<Failure> {
        if !self.machine.phase.is_at_rest() {
            Some(self.machine.busy())
        } else if target.instance.as_ref().map(|instance| &instance.id) == self.machine.ended.as_ref() {
            Some(Failure::new(code::NOT_FOUND, "it has just been destroyed"))
        } else {
            self.machine
                .holds_something()
                .then(|| Failure::new(code::AMBIGUOUS, "another machine has this name"))
        }
    }
}
