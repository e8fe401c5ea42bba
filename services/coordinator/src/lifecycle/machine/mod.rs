//! A machine. `docs/architecture.md` has the diagram of its phases.
//!
//! An *order* drives it towards ready (`create`), and a *teardown* brings it back (`teardown`). Instances that Natron
//! did not launch, or that change by themselves, are the matter of `existing`. Protection and expiry are in `policy`.
//! `replacement` keeps an old instance until the new one works, and `update` changes one in place. `service` has its
//! balancers, and `keys` its masters.
//!
//! Each transition takes the machine by value and returns what has the name afterwards.

mod commands;
mod create;
mod existing;
mod keys;
mod policy;
mod replacement;
mod service;
mod teardown;
mod transition;
mod update;

use std::time::Duration;

pub use create::stays_as_it_is;
use natron_schemas::{
    Code, Failure, JobId, MachineName, Time,
    event::{Event, Kind},
    internal::{
        fact::{Answer, MachineFact},
        machine::{Assets, Machine, MachineRecord, Naming, Phase, Status, Work},
    },
};
pub use policy::NOTICE;
use transition::Transition;

use super::{LINGER, Lifecycle, REMIND_EVERY, next_beat, rounds_after};
use crate::record::Effect;

/// How long a machine that failed before it had an instance can still be retried.
const FAILURE_KEPT: Duration = Duration::from_secs(7 * 24 * 3600);

/// How long a name that has no machine keeps the disks of its last one.
const ASSETS_KEPT: Duration = Duration::from_secs(90 * 24 * 3600);

impl Lifecycle for MachineRecord {
    type Id = MachineName;
    type Fact = MachineFact;

    const TICK: MachineFact = MachineFact::Tick;
    const NAME: &str = "machine";
    const TAG: &str = "natron.machine";

    fn step(
        name: &MachineName,
        claim: Option<Self>,
        fact: MachineFact,
        now: Time,
    ) -> (Option<Self>, Vec<Effect>) {
        let blank = MachineRecord::vacant(name.clone(), now);
        let mut claim = claim.unwrap_or_else(|| blank.clone());
        if fact == MachineFact::Tick && expiry(&claim).is_some_and(|expiry| now >= expiry) {
            return (None, Vec::new());
        }
        let machine = claim.machine.take();
        let mut transition = Transition::new(claim, now);
        let machine = transition.take(machine, fact);
        transition.claim.machine = transition.finish(machine);
        (Some(transition.claim).filter(|claim| *claim != blank), transition.effects)
    }

    fn timed_step(&self) -> Option<(&'static str, Time)> {
        (!self.phase().is_at_rest()).then(|| (self.phase().name(), self.since))
    }

    fn due(&self, now: Time) -> Option<Time> {
        if self.is_at_rest() {
            expiry(self).or_else(|| policy::due(self.machine.as_ref()?))
        } else {
            Some(next_beat(self.since, REMIND_EVERY, now))
        }
    }

    fn is_at_rest(&self) -> bool {
        self.phase().is_at_rest()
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

    fn job(&self) -> Option<&JobId> {
        self.status()?.job()
    }
}

/// When a record that holds nothing can go.
fn expiry(claim: &MachineRecord) -> Option<Time> {
    let last_used = claim.past.last().map_or(claim.since, |past| past.time.max(claim.since));
    match claim.status() {
        None | Some(Status::Failed { assets: None, .. }) if !claim.service.memberships.is_empty() => {
            Some(last_used + ASSETS_KEPT)
        }
        None | Some(Status::Failed { assets: None, .. }) if claim.left.is_some() => {
            Some(last_used + ASSETS_KEPT)
        }
        None => Some(last_used + LINGER),
        Some(Status::Failed { assets: None, .. }) => Some(last_used + FAILURE_KEPT),
        Some(_) => None,
    }
}

/// The event that has told `job` how this name has ended, made again from the record.
pub fn past_outcome(mut claim: MachineRecord, job: &JobId, now: Time) -> Option<Event> {
    let machine = claim.machine.take();
    Transition::new(claim, now).past_outcome(machine.as_ref(), job)
}

impl Transition {
    fn past_outcome(&self, machine: Option<&Machine>, job: &JobId) -> Option<Event> {
        let past = self.claim.past.iter().find(|past| past.job == *job)?;
        Some(match (past.outcome, machine) {
            (Kind::Ready | Kind::Exists, Some(machine)) => self.event(machine, job, past.outcome),
            // What the record holds now may be a later machine.
            (outcome, _) => Event { error: past.error.clone(), ..self.bare_event(job, outcome) },
        })
    }

    fn take(&mut self, machine: Option<Machine>, fact: MachineFact) -> Option<Machine> {
        if let Some(event) = fact.job().and_then(|job| self.past_outcome(machine.as_ref(), job)) {
            self.tell_job(event);
            return machine;
        }
        let machine = match machine {
            Some(machine) if fact.job().is_some() => self.interrupt_upkeep(machine),
            machine => machine,
        };
        if let Some((job, busy)) = fact.job().zip(machine.as_ref()) {
            // Its own job has nothing to add to these phases, and cannot cancel them.
            if busy.status.job() == Some(job)
                && busy.status.order().is_none()
                && busy.status.teardown().is_none()
            {
                return machine;
            }
            if self.claim.parked.as_ref().is_some_and(|parked| parked.job != *job) {
                let why = busy.status.busy(&self.claim.name);
                return self.refuse(machine, job, why);
            }
        }
        let current = self.claim.step_id();
        match fact {
            MachineFact::Admit(order) => self.admit(machine, *order),
            MachineFact::TakeOver { order, target } => self.admit_existing(machine, *order, target),
            MachineFact::Release { job, master } => self.release(machine?, &job, master),
            MachineFact::Withdraw { job, why, if_unknown } => self.withdraw(machine, &job, why, if_unknown),
            MachineFact::Destroy { job, target } => self.destroy(machine, job, target),
            MachineFact::Adopt { job, target, policy, created_by } => {
                self.adopt(machine, &job, target, policy, created_by)
            }
            MachineFact::Amend { job, target, protect, lifetime } => {
                self.amend(machine, &job, target, protect, lifetime)
            }
            MachineFact::Forget { job, target } => self.forget(machine, job, target),
            MachineFact::Power { instance, is_off } => self.set_power(machine?, &instance, is_off),
            MachineFact::Roll { job, target, task } => self.roll(machine, job, target, task),
            MachineFact::Notice { instance, withdrawal } => self.take_notice(machine?, &instance, withdrawal),
            MachineFact::Mend { step_id, missing } if step_id == current => self.mend(machine?, &missing),
            MachineFact::LeftBalancers(left) => {
                self.claim.service.memberships.retain(|own| !left.iter().any(|gone| gone.is_same(own)));
                machine
            }
            MachineFact::Invite { step_id, launch } => self.join(machine, step_id, launch),
            MachineFact::Vanished { generation, instance } => self.vanish(machine?, generation, instance),
            MachineFact::Seen { step_id, instance, provider } if step_id == current => {
                self.refresh(machine?, instance, provider)
            }
            MachineFact::Renamed { instance } => self.give_up_instance(machine?, &instance),
            MachineFact::Tick => self.remind(machine?),
            MachineFact::Answer { step_id, answer } if step_id == current => self.answer(machine?, answer),
            MachineFact::Answer { step_id, answer } if step_id == current.previous() => {
                self.naming_ended(machine?, answer)
            }
            MachineFact::Launched { step_id, launch, outcome } if step_id == current => {
                self.launched(machine?, &launch, outcome)
            }
            MachineFact::Answer { .. }
            | MachineFact::Mend { .. }
            | MachineFact::Launched { .. }
            | MachineFact::Seen { .. } => machine,
        }
    }

    fn answer(&mut self, Machine { spec, status }: Machine, answer: Answer) -> Option<Machine> {
        match (status, answer) {
            (Status::Checking { order, existing }, Answer::LookedUp(found)) => {
                self.looked_up(spec, order, existing, found)
            }
            (Status::Starting { order, minion, earlier, .. }, Answer::Started(instance)) => {
                self.enrol(spec, order, Some(instance), minion, earlier, Naming::Done)
            }
            (Status::Starting { order, minion, earlier, .. }, Answer::Running(instance))
                if order.enrolment.is_some() =>
            {
                self.enrol(spec, order, Some(instance), minion, earlier, Naming::Pending)
            }
            (status @ Status::Enrolling { .. }, Answer::Enrolled) => {
                self.enrolment_ended(Machine { spec, status }, None)
            }
            (status @ Status::Enrolling { .. }, Answer::Failed(why)) => {
                self.enrolment_ended(Machine { spec, status }, Some(why))
            }
            (Status::Verifying { order, instance, minion }, Answer::Healthy) => {
                self.serve(spec, order, Some(Assets::Instance(instance, Some(minion))))
            }
            (status, Answer::Balanced(now_in))
                if matches!(status.phase(), Phase::Joining | Phase::Leaving) =>
            {
                self.balanced(Machine { spec, status }, now_in)
            }
            (Status::Leaving { teardown, instance, minion }, Answer::Failed(why)) => {
                self.could_not_leave(spec, teardown, instance, minion, why)
            }
            (Status::Updating { job, assets, work: Work::States(_), .. }, Answer::StatesApplied) => {
                self.come_back(spec, job, assets, false)
            }
            (Status::Updating { job, assets, work: Work::Reboot, .. }, Answer::Adjusted(_)) => {
                self.come_back(spec, job, assets, true)
            }
            (
                status @ Status::Updating {
                    work: Work::Leave(_) | Work::Join | Work::States(_) | Work::Reboot | Work::Return { .. },
                    ..
                },
                Answer::Failed(why),
            ) => self.service_work_failed(Machine { spec, status }, why),
            (Status::Draining { teardown, instance, minion }, Answer::Drained) => {
                self.end_instance(spec, teardown, instance, Some(minion))
            }
            (Status::Parking { teardown, instance, minion }, Answer::Adjusted(_)) => {
                self.remove_key(spec, teardown, Some(instance), minion)
            }
            (status @ Status::RestoringKey { .. }, Answer::KeyRestored)
            | (status @ Status::RemovingKey { .. }, Answer::KeyRemoved) => {
                self.next_master(Machine { spec, status })
            }
            (Status::RestoringKey { job, .. }, Answer::Failed(why)) => {
                self.enter(spec, Status::Restoring { job, key_failure: Some(why) })
            }
            (Status::Restoring { key_failure, .. }, Answer::Adjusted(instance)) => {
                self.restored(Ok(instance), key_failure)
            }
            (Status::Restoring { key_failure, .. }, Answer::Failed(why)) => {
                self.restored(Err(why), key_failure)
            }
            (Status::Retiring { assets, .. }, Answer::Adjusted(_)) => self.retired(spec, assets, Ok(())),
            (Status::Retiring { assets, .. }, Answer::Failed(why)) => self.retired(spec, assets, Err(why)),
            (Status::Updating { assets, failure, work: Work::Grains(order), .. }, Answer::GrainsSet) => {
                self.updated(spec, assets, failure, &order)
            }
            (status @ Status::Updating { .. }, Answer::Adjusted(instance)) => {
                self.end_update(Machine { spec, status }, Ok(instance))
            }
            (status @ Status::Updating { .. }, Answer::Failed(why)) => {
                self.end_update(Machine { spec, status }, Err(why))
            }
            (status @ (Status::Verifying { .. } | Status::Joining { .. }), Answer::Failed(why)) => {
                self.fail(Machine { spec, status }, why)
            }
            (status @ (Status::Draining { .. } | Status::Parking { .. }), Answer::Failed(why)) => {
                self.fail_teardown(Machine { spec, status }, why)
            }
            (Status::Terminating { teardown, instance, minion }, Answer::Terminated { previous }) => {
                self.terminated(spec, teardown, instance, minion, previous)
            }
            (status @ (Status::Checking { .. } | Status::Starting { .. }), Answer::Failed(why)) => {
                self.fail(Machine { spec, status }, why)
            }
            (status @ (Status::Terminating { .. } | Status::RemovingKey { .. }), Answer::Failed(why)) => {
                self.fail_teardown(Machine { spec, status }, why)
            }
            // No worker gives these answers to these phases.
            (status, _) => Some(Machine { spec, status }),
        }
    }

    /// Workers have deadlines of their own. These are for when no worker answers at all.
    fn remind(&mut self, machine: Machine) -> Option<Machine> {
        let (minutes, awaited) = match machine.status {
            Status::Ready(_) | Status::Failed { .. } => return self.expire_if_due(machine),
            Status::Waiting { .. } => (24 * 60, "the machines that it requires"),
            Status::Checking { .. } => (30, "the inventory to look the name up"),
            Status::Queued { .. } => (30, "a place in a launch"),
            Status::Launching { .. } | Status::Abandoning { .. } => {
                (60, "the cloud to say whether it has launched the instance")
            }
            Status::Starting { .. } => (2 * 60, "the executor to start the instance"),
            Status::Enrolling { naming: Naming::Awaited(_), .. } => {
                (2 * 60, "the executor to name the instance")
            }
            Status::Enrolling { .. } => (6 * 60, "the minion-registrar"),
            Status::Verifying { .. } => (6 * 60, "the fleet-controller to check its health"),
            Status::Draining { .. } => (6 * 60, "the fleet-controller to drain it"),
            Status::Joining { .. }
            | Status::Leaving { .. }
            | Status::Updating { work: Work::Leave(_) | Work::Join | Work::Return { .. }, .. } => {
                (6 * 60, "the fleet-controller to change its balancers")
            }
            Status::Updating { work: Work::States(_), .. } => {
                (6 * 60, "the fleet-controller to apply its states")
            }
            Status::RestoringKey { .. } | Status::RemovingKey { .. }
                if self.awaits_named_master(&machine) =>
            {
                return self.remind_named_master(machine);
            }
            Status::Parking { .. } => (60, "the executor to stop the instance"),
            Status::RestoringKey { .. } => (10, "the salt-bridge to put the key back"),
            Status::Restoring { .. } => (6 * 60, "the executor to put the instance back"),
            Status::Updating { work: Work::Grains(_), .. } => (10, "the minion-registrar to set the grains"),
            Status::Updating { .. } => (60, "the executor to change the instance"),
            Status::Terminating { .. } | Status::Retiring { .. } => {
                (60, "the executor to terminate the instance")
            }
            Status::RemovingKey { .. } => {
                (10, "the salt-bridge, or for a new master the minion-registrar, to remove the key")
            }
        };
        self.claim.reminders += 1;
        let why =
            Failure::new(Code::Timeout, format!("gave up after {minutes} minutes of waiting for {awaited}"));
        let is_overdue = self.claim.reminders.is_multiple_of(minutes);
        let machine = match machine.status {
            Status::Launching { .. } | Status::Abandoning { .. } if is_overdue => {
                self.stop_waiting_for_launch(machine, why)?
            }
            Status::Draining { .. } | Status::Terminating { .. } | Status::RemovingKey { .. }
                if is_overdue =>
            {
                return self.fail_teardown(machine, why);
            }
            Status::Leaving { .. }
            | Status::Parking { .. }
            | Status::RestoringKey { .. }
            | Status::Restoring { .. }
            | Status::Retiring { .. }
            | Status::Updating { .. }
                if is_overdue =>
            {
                return self.answer(machine, Answer::Failed(why));
            }
            _ if is_overdue => return self.fail(machine, why),
            _ => machine,
        };
        self.send_commands(&machine);
        Some(machine)
    }
}
