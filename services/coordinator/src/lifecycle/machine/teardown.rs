//! The way back: the instance, then the key, then the record.

use natron_schemas::{
    Failure, Instance, InstanceState, JobId, code,
    event::{Event, Kind},
    inventory::Target,
    record::{Cause, Effect, Phase, Teardown},
};

use super::Turn;

impl Turn {
    pub(super) fn destroy(&mut self, job: JobId, target: Target) {
        if self.is_destroyed_by(&job) {
            return;
        }
        let wanted = target.instance.as_ref().map(|instance| instance.id.as_str());
        let is_own = match target.generation {
            Some(generation) => generation == self.machine.generation && self.machine.phase != Phase::Vacant,
            None => wanted.is_some_and(|id| self.holds(id)),
        };
        let was_terminated = wanted.is_some() && wanted == self.machine.ended.as_deref();
        let has_gone = match target.generation {
            Some(generation) if generation == self.machine.generation => wanted.is_none() || was_terminated,
            Some(generation) => generation < self.machine.generation,
            // If it is seen again and nothing stands in the way, it is terminated again.
            None => was_terminated && self.machine.phase != Phase::Vacant,
        };
        if !is_own && has_gone {
            // Whatever has the name now is not ours to end.
            let gone = Event::new(job, Kind::Destroyed, self.now);
            let (machine, placement) = (Some(target.name), Some(target.placement));
            return self.settle(Event { machine, placement, instance: target.instance, ..gone });
        }
        if !is_own && target.generation.is_some() {
            let message = "its record changed while the job was being started; run the command again";
            return self.refuse(job, Failure::new(code::PLAN_CHANGED, message));
        }
        if !is_own && (self.machine.holds_something() || matches!(self.machine.phase, Phase::Launching(_))) {
            return self.refuse(job, self.machine.busy());
        }
        self.interrupt(Failure::new(code::SUPERSEDED, format!("the job {job} destroys it")));
        if let Some(teardown) = &mut self.machine.teardown {
            teardown.jobs.push(job);
            // Only leftovers were being removed, and a destroy always terminates.
            if teardown.cause == Cause::Vanished && self.machine.phase == Phase::Terminating {
                teardown.cause = Cause::Destroy;
                self.terminate();
            }
            return;
        }
        if !is_own {
            self.take_over(target);
        }
        let cause = if is_own { Cause::Destroy } else { Cause::DestroyUnrecorded };
        self.machine.teardown = Some(Teardown { cause, jobs: vec![job] });
        self.terminate_unless_launching();
    }

    pub(super) fn vanish(&mut self, generation: u64, instance: Instance) {
        if self.machine.phase.is_at_rest()
            && generation == self.machine.generation
            && self.holds(&instance.id)
        {
            self.machine.instance = Some(instance);
            self.begin_teardown(Cause::Vanished);
        }
    }

    pub(super) fn begin_teardown(&mut self, cause: Cause) {
        if let Cause::Rollback(why) = &cause {
            self.machine.failure = Some(why.clone());
        }
        self.machine.teardown = Some(Teardown { cause, jobs: Vec::new() });
        self.terminate_unless_launching();
    }

    /// Lets the jobs end. The record keeps the name, and terminates the instance if one ever arrives.
    pub(super) fn stop_waiting_for_launch(&mut self, failure: Failure) {
        self.interrupt(failure.clone());
        let rollback = Teardown { cause: Cause::Rollback(failure.clone()), jobs: Vec::new() };
        for job in std::mem::take(&mut self.machine.teardown.get_or_insert(rollback).jobs) {
            self.settle_failed(job, failure.clone());
        }
    }

    fn terminate_unless_launching(&mut self) {
        if !matches!(self.machine.phase, Phase::Launching(_)) {
            self.terminate();
        }
    }

    pub(super) fn terminate(&mut self) {
        if self.machine.instance.is_some() { self.enter(Phase::Terminating) } else { self.remove_key() }
    }

    pub(super) fn terminated(&mut self, previous: Option<InstanceState>) {
        if let Some(instance) = &mut self.machine.instance {
            instance.state = previous.unwrap_or(instance.state);
            // One that was merely not found is not hidden, should it turn up again.
            if previous.is_some()
                || self.machine.teardown.as_ref().is_some_and(|it| it.cause != Cause::Vanished)
            {
                self.machine.ended = Some(instance.id.clone());
            }
        }
        self.remove_key();
    }

    fn remove_key(&mut self) {
        match &self.machine.minion {
            Some(minion) if minion.local_master => self.enter(Phase::RemovingKey),
            _ => self.end_teardown(),
        }
    }

    pub(super) fn end_teardown(&mut self) {
        let Some(Teardown { cause, jobs }) = self.machine.teardown.take() else { return };
        let is_destroyed = !jobs.is_empty();
        for job in jobs {
            self.settle(self.event(job, Kind::Destroyed));
        }
        let has_vanished = cause == Cause::Vanished && !is_destroyed;
        let asked_as = (self.machine.recipe.clone(), self.machine.requires.clone());
        match cause {
            Cause::Destroy | Cause::DestroyUnrecorded => {}
            Cause::Rollback(why) => self.drop_order(why),
            Cause::Vanished => self.report_vanished(),
        }
        self.clear();
        if self.machine.order.is_some() {
            return self.claim();
        }
        self.rest();
        if has_vanished {
            (self.machine.recipe, self.machine.requires) = asked_as;
        }
    }

    pub(super) fn fail_teardown(&mut self, mut failure: Failure) {
        let Some(Teardown { cause, jobs }) = self.machine.teardown.take() else { return };
        let instance_is_gone = self.machine.phase == Phase::RemovingKey;
        if instance_is_gone {
            failure =
                failure.context("the machine is gone, but its key is still on the master; destroy it again");
        }
        for job in jobs {
            self.settle_failed(job, failure.clone());
        }
        self.drop_order(match &cause {
            Cause::Rollback(why) => {
                Failure::new(&why.code, format!("{why}; rolling back failed too: {failure}"))
            }
            _ => failure.clone(),
        });
        if instance_is_gone {
            if cause == Cause::Vanished {
                self.report_vanished();
            }
            (self.machine.instance, self.machine.failure) = (None, Some(failure));
        } else if cause == Cause::DestroyUnrecorded {
            self.clear();
        }
        self.rest();
    }

    fn report_vanished(&mut self) {
        let Some(instance) = &self.machine.instance else { return };
        let reason = instance.state_reason.clone();
        let taken_back = reason.as_deref().is_some_and(|reason| reason.starts_with("Server.SpotInstance"));
        for kind in [Kind::Interrupted, Kind::Vanished].into_iter().skip(usize::from(!taken_back)) {
            let event = Event { message: reason.clone(), ..self.event(JobId::system(), kind) };
            self.effects.push(Effect::Event(Box::new(event)));
        }
    }

    pub(super) fn is_destroyed_by(&self, job: &JobId) -> bool {
        self.machine.teardown.as_ref().is_some_and(|teardown| teardown.jobs.contains(job))
    }
}
