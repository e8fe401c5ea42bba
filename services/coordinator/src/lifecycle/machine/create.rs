//! The way of an order, from the claim on the name to ready or failed.

use natron_schemas::{
    Code, Failure, Instance, JobId, LaunchId,
    event::{Event, Kind},
    internal::{
        StepId,
        fact::{Answer, Fact, LaunchFact, LaunchOutcome, Order},
        inventory::{NameStatus, Target},
        machine::{
            Assets, Cause, Existing, Left, Machine, Minion, Naming, Phase, Spec, Status, Teardown,
            protection_of,
        },
        resolve::OnFailure,
    },
    request::SpareStep,
};

use super::{transition::Transition, update::has_changed};
use crate::record::Effect;

/// What to tell whoever expects a resumed machine to get today's launch settings.
pub fn stays_as_it_is(Instance { id, image, size, .. }: &Instance) -> String {
    format!("it keeps the instance {id} ({image}, {size}); for another image or size, replace it")
}

impl Transition {
    pub fn admit(&mut self, machine: Option<Machine>, order: Order) -> Option<Machine> {
        let holder = machine.as_ref().filter(|machine| machine.status.assets().is_some());
        let refusal = match holder {
            Some(holder) if holder.status.job() == Some(&order.job) => None,
            Some(holder) => holder.spec.refusal_of(&self.claim.name, &order),
            None => order.update.as_ref().map(|_| has_changed()),
        };
        if let Some(why) = refusal {
            return self.refuse(machine, &order.job, why);
        }
        let Some(Machine { spec, status }) = machine else {
            return self.claim_anew(order, None);
        };
        let existing = match status {
            Status::Ready(assets) => Existing { assets, failure: None },
            Status::Failed { assets: Some(assets), failure } => Existing { assets, failure: Some(failure) },
            Status::Failed { assets: None, .. } => return self.claim_anew(order, None),
            status if status.order().is_some_and(|own| own.job == order.job) => {
                return Some(Machine { spec, status });
            }
            status => {
                let busy = status.busy(&self.claim.name);
                return self.refuse(Some(Machine { spec, status }), &order.job, busy);
            }
        };
        self.begin(spec, order, Some(existing))
    }

    pub fn claim_anew(&mut self, order: Order, replaced: Option<&Spec>) -> Option<Machine> {
        self.new_generation();
        let spec = Spec::of(&order, replaced, self.now);
        let order = Order { replaces: None, ..order };
        // It takes the place of its predecessor, whatever namesakes that had.
        if replaced.is_some() && order.handover().is_some_and(|handover| handover.is_in_same_place) {
            return self.enter(spec, Status::Queued { order });
        }
        self.begin(spec, order, None)
    }

    pub fn release(
        &mut self,
        Machine { spec, status }: Machine,
        job: &JobId,
        master: Option<Instance>,
    ) -> Option<Machine> {
        match status {
            Status::Waiting { order, existing } if order.job == *job => {
                self.begin(spec, Order { held: false, master_instance: master, ..order }, existing)
            }
            status => Some(Machine { spec, status }),
        }
    }

    fn begin(&mut self, spec: Spec, order: Order, existing: Option<Existing>) -> Option<Machine> {
        match existing {
            existing if order.held => self.enter(spec, Status::Waiting { order, existing }),
            Some(existing) if order.update.is_some() => self.update(spec, order, existing),
            Some(existing) if matches!(&existing.assets, Assets::Instance(old, _) if Some(&old.id) == order.replaces.as_ref()) => {
                self.replace(spec, order, existing)
            }
            // Only an instance can have ended meanwhile.
            Some(Existing { assets, failure: None })
                if order.launch.is_none() || matches!(assets, Assets::Key(_)) =>
            {
                self.exists(spec, &order, assets)
            }
            existing if order.launch.is_some() => self.enter(spec, Status::Checking { order, existing }),
            existing => self.resume(spec, order, existing),
        }
    }

    fn replace(
        &mut self,
        spec: Spec,
        order: Order,
        Existing { assets, failure }: Existing,
    ) -> Option<Machine> {
        if spec.policy.protected {
            let machine = self.rest(spec, Some(assets), failure);
            return self.refuse(machine, &order.job, protection_of(&self.claim.name));
        }
        self.terminate(
            spec,
            Teardown { cause: Cause::Replace, jobs: Vec::new(), order: Some(order), failure },
            Some(assets),
        )
    }

    pub fn looked_up(
        &mut self,
        spec: Spec,
        order: Order,
        existing: Option<Existing>,
        found: NameStatus,
    ) -> Option<Machine> {
        let (assets, failure) = existing.map(|it| (it.assets, it.failure)).unzip();
        let (failure, (held, minion)) =
            (failure.flatten(), assets.clone().map(Assets::into_parts).unwrap_or_default());
        let vanished = |order, failure| Teardown {
            cause: Cause::Vanished,
            jobs: Vec::new(),
            order: Some(order),
            failure,
        };
        match found {
            NameStatus::Free if assets.is_none() => self.enter(spec, Status::Queued { order }),
            // A key has outlived its machine.
            NameStatus::Free => self.terminate(spec, vanished(order, failure), assets),
            NameStatus::OwnEnded(instance) => {
                let left = held
                    .and_then(|held| Left::after_crash(&spec.placement, &held))
                    .filter(|_| !spec.is_in_group());
                // It has ended since the plan was made, and the new one would have blank disks.
                if left.is_some() && order.handover().is_none() {
                    let machine = self.rest(spec, assets, failure);
                    return self.refuse(machine, &order.job, has_changed());
                }
                self.claim.left = left.or(self.claim.left.take());
                self.terminate(spec, vanished(order, failure), Some(Assets::Instance(instance, minion)))
            }
            NameStatus::Namesake(other) if order.handover().is_some() && assets.is_none() => {
                let message = format!("{} has its name in {}", other.id, order.placement);
                let status = Status::Checking { order, existing: None };
                self.fail(Machine { spec, status }, Failure::new(Code::Ambiguous, message))
            }
            // Only a record can protect it.
            NameStatus::Namesake(other)
                if order.protect && assets.is_none() && other.installation.is_none() =>
            {
                let name = self.claim.name.clone();
                let placement = order.placement.clone();
                let target =
                    Target { name, generation: None, placement, instance: Some(other), minion: None };
                let (spec, assets) = self.take_over(target, Some(order.job.clone()));
                self.exists(spec, &order, assets?)
            }
            NameStatus::Namesake(other) => {
                let profile = other.profile.clone();
                let minion = other.minion.clone();
                let placement = Some(order.placement);
                self.settle(Event {
                    profile,
                    minion,
                    placement,
                    instance: Some(other),
                    ..self.bare_event(&order.job, Kind::Exists)
                });
                self.rest(spec, assets, failure)
            }
            NameStatus::Own(seen) => {
                let assets = self.observe(&spec, held.as_ref(), minion, seen);
                let is_repeat = spec.last_job.as_ref() == Some(&order.job);
                if failure.is_some() || (order.again && !is_repeat) {
                    self.resume(spec, order, Some(Existing { assets, failure }))
                } else {
                    self.exists(spec, &order, assets)
                }
            }
        }
    }

    /// Goes on with what there is, under today's settings.
    fn resume(&mut self, spec: Spec, order: Order, existing: Option<Existing>) -> Option<Machine> {
        let was = &spec.placement;
        let now = &order.placement;
        if was.partition() != now.partition() || was.region != now.region {
            let name = &self.claim.name;
            let message =
                format!("{name} failed in {was}, but its profile now leads to {now}; destroy it first");
            let status = Status::Checking { order, existing };
            return self.fail(Machine { spec, status }, Failure::new(Code::BadConfig, message));
        }
        let created_by = spec.created_by.clone().or(order.actor.clone());
        let mut resumed = Spec { created_by, ..Spec::of(&order, Some(&spec), self.now) };
        // The masters that it had may still have its key.
        resumed.masters = resumed.masters.and(&spec.masters);
        // It keeps its instance, whatever image a new one would have.
        resumed.base_image = spec.base_image;
        if !order.owner.is_named() {
            (resumed.owner, resumed.source) = (spec.owner, spec.source);
        }
        let spec = resumed;
        match existing {
            Some(Existing { assets: Assets::Instance(instance, minion), failure }) => {
                let kept = stays_as_it_is(&instance);
                let machine =
                    self.enter(spec, Status::Starting { order, instance, minion, earlier: failure })?;
                self.announce(&machine, Some(kept));
                Some(machine)
            }
            Some(Existing { assets: Assets::Key(minion), failure }) => {
                self.enrol(spec, order, None, Some(minion), failure, Naming::Done)
            }
            None => self.enrol(spec, order, None, None, None, Naming::Done),
        }
    }

    /// Joining keeps the step id: that is how the launch knows its member.
    pub fn join(&mut self, machine: Option<Machine>, step_id: StepId, launch: LaunchId) -> Option<Machine> {
        let is_current = step_id == self.claim.step_id();
        let machine = match machine {
            Some(Machine { spec, status: Status::Queued { order } }) if is_current => {
                let machine = Machine { spec, status: Status::Launching { order, launch: launch.clone() } };
                self.begin_phase(&machine);
                Some(machine)
            }
            machine => machine,
        };
        let joined = is_current
            && machine.as_ref().is_some_and(|it| it.status.phase() == Phase::Launching(launch.clone()));
        self.effects.push(Effect::Fact(Fact::Launch(launch, LaunchFact::Replied { step_id, joined })));
        machine
    }

    pub fn launched(
        &mut self,
        Machine { spec, status }: Machine,
        from: &LaunchId,
        outcome: LaunchOutcome,
    ) -> Option<Machine> {
        match (status, outcome) {
            (status, _) if status.phase() != Phase::Launching(from.clone()) => Some(Machine { spec, status }),
            (Status::Abandoning { teardown, .. }, LaunchOutcome::Instance(instance)) => {
                self.terminate(spec, teardown, Some(Assets::Instance(*instance, None)))
            }
            (Status::Abandoning { teardown, .. }, _) => self.terminate(spec, teardown, None),
            (Status::Launching { order, .. }, LaunchOutcome::Instance(instance)) => {
                let order = Order { launched: true, ..order };
                self.enter(spec, Status::Starting { order, instance: *instance, minion: None, earlier: None })
            }
            (Status::Launching { order, .. }, LaunchOutcome::LeftOver) => {
                self.enter(spec, Status::Queued { order })
            }
            (Status::Launching { order, .. }, LaunchOutcome::NoCapacity(_))
                if order.launch.as_ref().is_some_and(|launch| order.choice + 1 < launch.choices) =>
            {
                self.enter(spec, Status::Queued { order: Order { choice: order.choice + 1, ..order } })
            }
            (status, LaunchOutcome::NoCapacity(why) | LaunchOutcome::Rejected(why)) => {
                self.fail(Machine { spec, status }, why)
            }
            (status, _) => Some(Machine { spec, status }),
        }
    }

    pub fn enrol(
        &mut self,
        spec: Spec,
        order: Order,
        instance: Option<Instance>,
        minion: Option<Minion>,
        earlier: Option<Failure>,
        naming: Naming,
    ) -> Option<Machine> {
        let Some(enrolment) = &order.enrolment else {
            return self.serve(spec, order, Assets::of(instance, minion));
        };
        // Noted before any key exists, so that no key can outlive the machine unnoticed.
        let minion =
            Minion::new(enrolment.minion.clone(), enrolment.local_master, enrolment.new_master.clone());
        self.enter(spec, Status::Enrolling { order, instance, minion, earlier, naming })
    }

    pub fn enrolment_ended(&mut self, mut machine: Machine, failure: Option<Failure>) -> Option<Machine> {
        let assets = machine.status.assets();
        match (&mut machine.status, failure) {
            (Status::Enrolling { naming: naming @ Naming::Pending, .. }, failure) => {
                *naming = Naming::Awaited(failure);
                Some(machine)
            }
            (Status::Enrolling { naming: Naming::Done, .. }, Some(why)) => self.fail(machine, why),
            (
                Status::Enrolling { naming: Naming::Done, order, instance: Some(instance), minion, .. },
                None,
            ) if is_verified(order) && minion.has_local_master() => {
                let status = Status::Verifying {
                    order: order.clone(),
                    instance: instance.clone(),
                    minion: minion.clone(),
                };
                self.enter(machine.spec, status)
            }
            (Status::Enrolling { naming: Naming::Done, order, .. }, None) => {
                self.serve(machine.spec, order.clone(), assets)
            }
            _ => Some(machine),
        }
    }

    /// An answer to the step before the present one, which counts only while the name is outstanding.
    pub fn naming_ended(&mut self, mut machine: Machine, answer: Answer) -> Option<Machine> {
        let Status::Enrolling { instance, naming: naming @ (Naming::Pending | Naming::Awaited(_)), .. } =
            &mut machine.status
        else {
            return Some(machine);
        };
        match answer {
            Answer::Started(named) => *instance = Some(named),
            Answer::Failed(why) => return self.fail(machine, why),
            _ => return Some(machine),
        }
        match std::mem::take(naming) {
            Naming::Awaited(failure) => self.enrolment_ended(machine, failure),
            Naming::Pending | Naming::Done => Some(machine),
        }
    }

    pub fn succeed(&mut self, spec: Spec, order: &Order, assets: Option<Assets>) -> Option<Machine> {
        self.settle(self.event_of(&spec, assets.clone(), &order.job, Kind::Ready));
        self.rest(spec, assets, None)
    }

    fn exists(&mut self, mut spec: Spec, order: &Order, assets: Assets) -> Option<Machine> {
        spec.policy.protected |= order.protect;
        self.settle(self.event_of(&spec, Some(assets.clone()), &order.job, Kind::Exists));
        self.rest(spec, Some(assets), None)
    }

    pub fn fail(&mut self, machine: Machine, why: Failure) -> Option<Machine> {
        let may_end = |order: &Order| order.launched || !machine.spec.policy.protected;
        let rolls_back = self.claim.parked.is_some()
            || machine
                .status
                .order()
                .is_some_and(|order| order.on_failure == OnFailure::Destroy && may_end(order));
        let assets = machine.status.assets();
        let failure = match (&assets, has_begun_work(&machine.status)) {
            (Some(_), true) if rolls_back => return self.roll_back(machine, why),
            (None, _) if rolls_back => None,
            // A machine that was only looked at is no worse than before.
            (Some(_), false) => machine.status.failure().cloned(),
            (Some(_), true) | (None, _) => Some(why.clone()),
        };
        self.fail_order(&machine, &why);
        self.rest(machine.spec, assets, failure)
    }

    pub fn withdraw(
        &mut self,
        machine: Option<Machine>,
        job: &JobId,
        why: Failure,
        if_unknown: bool,
    ) -> Option<Machine> {
        let mut machine = match machine {
            Some(it) if it.status.teardown().is_some_and(|teardown| teardown.jobs.contains(job)) => {
                return Some(it);
            }
            Some(it) if it.status.order().is_some_and(|order| order.job == *job) => it,
            other => return self.refuse(other, job, why),
        };
        let has_launched = matches!(machine.status, Status::Launching { .. })
            || machine.status.order().is_some_and(|order| order.launched);
        match machine.status.teardown().map(|teardown| &teardown.cause) {
            _ if if_unknown => Some(machine),
            Some(Cause::Rollback(_)) => Some(machine),
            // The old instance has not been touched yet, so it stays.
            Some(Cause::Replace)
                if matches!(machine.status, Status::Leaving { .. } | Status::Draining { .. }) =>
            {
                self.fail_teardown(machine, why)
            }
            Some(_) => {
                self.fail_order(&machine, &why);
                machine.status.teardown_mut()?.order = None;
                Some(machine)
            }
            None if has_launched => self.roll_back(machine, why),
            // It stays on record as failed, to be seen and retried.
            None if why.is(Code::RequirementFailed) => self.fail(machine, why),
            None => {
                let failure = self.interrupt(&machine, why);
                self.rest(machine.spec, machine.status.assets(), failure)
            }
        }
    }

    /// Ends the order early, and returns the machine's failure: one that is left half made counts as failed.
    pub fn interrupt(&mut self, machine: &Machine, why: Failure) -> Option<Failure> {
        self.fail_order(machine, &why);
        machine.status.failure().cloned().or(has_begun_work(&machine.status).then_some(why))
    }
}

/// A fleet checks its other new members itself, once they are ready.
fn is_verified(order: &Order) -> bool {
    let has_balancers = !order.balancers.is_empty() && order.spare != Some(SpareStep::Make);
    order.checks_health || (order.owner.is_fleet() && has_balancers)
}

fn has_begun_work(status: &Status) -> bool {
    matches!(status, Status::Joining { .. })
        || matches!(
            status.phase(),
            Phase::Launching(_) | Phase::Starting | Phase::Enrolling | Phase::Verifying
        )
}
