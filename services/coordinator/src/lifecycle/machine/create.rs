//! The way of an order, from the claim on the name to ready or failed.

use natron_schemas::{
    Failure, Instance, JobId, LaunchId, Ticket, code,
    event::Kind,
    fact::{Fact, Landing, LaunchFact},
    inventory::NameStatus,
    record::{Cause, Effect, Minion, Order, Phase},
    resolve::OnFailure,
};

use super::Turn;

/// What to tell whoever expects a resumed machine to get today's launch settings.
pub fn stays_as_it_is(Instance { id, image, size, .. }: &Instance) -> String {
    format!("it keeps the instance {id} ({image}, {size}); for another image or size, destroy it first")
}

impl Turn {
    pub(super) fn admit(&mut self, order: Order) {
        if self.has_order_of(&order.job) {
            return;
        }
        if !self.machine.phase.is_at_rest() {
            return self.refuse(order.job, self.machine.busy());
        }
        self.machine.order = Some(order);
        self.claim();
    }

    /// Starts the order, as a new generation unless there is a machine already.
    pub(super) fn claim(&mut self) {
        if !self.machine.holds_something() {
            self.new_generation();
            self.take_on_order();
        }
        match &self.machine.order {
            Some(order) if order.held => self.enter(Phase::Waiting),
            _ => self.begin(),
        }
    }

    pub(super) fn release(&mut self, job: &JobId, master: Option<Instance>) {
        if let Some(order) = self.machine.order.as_mut().filter(|order| order.job == *job && order.held) {
            (order.held, order.master_instance) = (false, master);
            self.begin();
        }
    }

    fn begin(&mut self) {
        let launches = self.machine.order.as_ref().is_some_and(|order| order.launch.is_some());
        let is_ready = self.machine.holds_something() && self.machine.failure.is_none();
        let is_existing_host = self.machine.instance.is_none();
        match (launches, is_ready, is_existing_host) {
            (true, true, true) | (false, true, _) => self.exists(None),
            (true, _, _) => self.enter(Phase::Checking),
            (false, false, _) => self.resume(),
        }
    }

    pub(super) fn looked_up(&mut self, status: NameStatus) {
        match status {
            // A key has outlived its machine.
            NameStatus::Free if self.machine.holds_something() => self.begin_teardown(Cause::Vanished),
            NameStatus::Free => self.enter(Phase::Queued),
            NameStatus::Namesake(instance) => self.exists(Some(instance)),
            NameStatus::OwnEnded(instance) => {
                self.machine.instance = Some(instance);
                self.begin_teardown(Cause::Vanished);
            }
            NameStatus::Own(instance) => {
                self.observe(instance);
                if self.machine.failure.is_some() { self.resume() } else { self.exists(None) }
            }
        }
    }

    /// Goes on with what there is, under today's settings.
    fn resume(&mut self) {
        let (Some(order), Some(placement)) = (&self.machine.order, &self.machine.placement) else { return };
        if order.placement.lane() != placement.lane() || order.placement.region != placement.region {
            let message = format!(
                "{} failed in {placement}, but its profile now leads to {}; destroy it first",
                self.machine.name, order.placement
            );
            return self.fail(Failure::new(code::BAD_CONFIG, message));
        }
        self.take_on_order();
        let Some(kept) = self.machine.instance.as_ref().map(stays_as_it_is) else { return self.enrol() };
        self.announce_with(Some(kept));
        self.enter(Phase::Starting);
    }

    fn take_on_order(&mut self) {
        if let Some(order) = &self.machine.order {
            self.machine.placement = Some(order.placement.clone());
            self.machine.profile = Some(order.profile.clone());
            self.machine.recipe = Some(order.recipe.clone());
            self.machine.requires = order.requires.clone();
            self.machine.last_job = Some(order.job.clone());
        }
    }

    /// A seat keeps the ticket: that is how the launch knows its member.
    pub(super) fn take_seat(&mut self, ticket: Ticket, launch: LaunchId) {
        let is_current = ticket == self.machine.ticket();
        if is_current && self.machine.phase == Phase::Queued {
            self.move_to(Phase::Launching(launch.clone()));
            self.announce();
        }
        let taken = is_current && self.machine.phase == Phase::Launching(launch.clone());
        self.effects.push(Effect::Fact(Fact::Launch(launch, LaunchFact::Seated { ticket, taken })));
    }

    pub(super) fn land(&mut self, landing: Landing) {
        if let Landing::Instance(instance) = &landing {
            self.machine.instance = Some((**instance).clone());
        }
        let Some(order) = self.machine.order.as_mut().filter(|_| self.machine.teardown.is_none()) else {
            return self.terminate();
        };
        let choices = order.launch.as_ref().map_or(1, |launch| launch.choices);
        match landing {
            Landing::Instance(_) => {
                order.launched = true;
                self.enter(Phase::Starting);
            }
            Landing::LeftOver => self.enter(Phase::Queued),
            Landing::NoCapacity(_) if order.choice + 1 < choices => {
                order.choice += 1;
                self.enter(Phase::Queued);
            }
            Landing::NoCapacity(failure) | Landing::Rejected(failure) => self.fail(failure),
        }
    }

    pub(super) fn enrol(&mut self) {
        let Some(enrolment) = self.machine.order.as_ref().and_then(|order| order.enrolment.as_ref()) else {
            return self.succeed();
        };
        // Noted before any key exists, so that no key can outlive the machine unnoticed.
        let minion =
            Minion { id: enrolment.minion.clone(), local_master: enrolment.local_master, adopted: false };
        self.machine.minion = Some(minion);
        self.enter(Phase::Enrolling);
    }

    pub(super) fn succeed(&mut self) {
        self.machine.failure = None;
        if let Some(order) = self.machine.order.take() {
            self.settle(self.event(order.job, Kind::Ready));
        }
        self.rest();
    }

    fn exists(&mut self, namesake: Option<Instance>) {
        if let Some(order) = self.machine.order.take() {
            let mut event = self.event(order.job, Kind::Exists);
            if let Some(namesake) = namesake {
                (event.profile, event.minion) = (namesake.profile.clone(), namesake.minion.clone());
                (event.placement, event.instance) = (Some(order.placement), Some(namesake));
            }
            self.settle(event);
        }
        self.rest();
    }

    pub(super) fn fail(&mut self, failure: Failure) {
        let Some(order) = &self.machine.order else { return };
        let rolls_back = order.on_failure == OnFailure::Destroy;
        let has_worked_on_it = self.has_begun_work();
        if rolls_back && has_worked_on_it && self.machine.holds_something() {
            return self.begin_teardown(Cause::Rollback(failure));
        }
        // A machine that was only looked at is no worse than before.
        if self.machine.holds_something() && has_worked_on_it
            || !self.machine.holds_something() && !rolls_back
        {
            self.machine.failure = Some(failure.clone());
        }
        self.drop_order(failure);
        self.rest();
    }

    pub(super) fn withdraw(&mut self, job: JobId, why: Failure, if_unknown: bool) {
        if self.is_destroyed_by(&job) {
            return;
        }
        let Some(order) = self.machine.order.as_ref().filter(|order| order.job == job) else {
            return self.refuse(job, why);
        };
        match self.machine.teardown.as_ref().map(|teardown| &teardown.cause) {
            _ if if_unknown => {}
            Some(Cause::Rollback(_)) => {}
            Some(_) => self.drop_order(why),
            None if order.launched || matches!(self.machine.phase, Phase::Launching(_)) => {
                self.begin_teardown(Cause::Rollback(why));
            }
            // It stays on record as failed, to be seen and retried.
            None if why.is(code::REQUIREMENT_FAILED) => self.fail(why),
            None => {
                self.interrupt(why);
                self.rest();
            }
        }
    }

    /// Ends the order early. A machine that it leaves half made counts as failed.
    pub(super) fn interrupt(&mut self, why: Failure) {
        if self.has_begun_work() {
            self.machine.failure.get_or_insert(why.clone());
        }
        self.drop_order(why);
    }

    pub(super) fn drop_order(&mut self, why: Failure) {
        if let Some(order) = self.machine.order.take() {
            self.settle_failed(order.job, why);
        }
    }

    pub(super) fn has_order_of(&self, job: &JobId) -> bool {
        self.machine.order.as_ref().is_some_and(|order| order.job == *job)
    }

    fn has_begun_work(&self) -> bool {
        matches!(self.machine.phase, Phase::Launching(_) | Phase::Starting | Phase::Enrolling)
    }
}
