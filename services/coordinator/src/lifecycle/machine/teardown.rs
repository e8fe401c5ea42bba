//! The one way out: the balancers, the drain, the instance, the key, and then the record.

use natron_schemas::{
    AssetKind, Code, Failure, Instance, InstanceState, JobId,
    event::{Event, Kind},
    internal::{
        inventory::Target,
        machine::{
            Assets, Cause, Expiry, Left, Machine, Minion, Phase, Spec, Status, Teardown, membership_of,
            protection_of,
        },
    },
};

use super::{policy::NOTICE, transition::Transition};

impl Transition {
    pub fn destroy(&mut self, machine: Option<Machine>, job: JobId, target: Target) -> Option<Machine> {
        let is_told = |machine: &Machine| machine.status.teardown().is_some_and(|it| it.jobs.contains(&job));
        let machine = match machine {
            Some(machine) if is_told(&machine) => return Some(machine),
            // The plan saw no record, so this is a destroy and no release.
            Some(it)
                if self.is_meant(&it, &target) && it.spec.is_in_group() && target.generation.is_none() =>
            {
                let owner = it.spec.owner.clone();
                return self.refuse(Some(it), &job, membership_of(&self.claim.name, &owner));
            }
            Some(it) if self.is_meant(&it, &target) && it.spec.is_in_group() => it,
            Some(it) if self.is_meant(&it, &target) && it.is_protected() && may_live_on(&it) => {
                return self.refuse(Some(it), &job, protection_of(&self.claim.name));
            }
            Some(machine) if self.is_meant(&machine, &target) => machine,
            other => return self.destroy_another(other, job, target),
        };
        if let Status::Updating { job: updating, .. } = &machine.status {
            self.settle_failed(&machine, updating, superseded_by(&job));
        }
        let failure = self.interrupt(&machine, superseded_by(&job));
        let (cause, mut jobs) = machine
            .status
            .teardown()
            .map_or((Cause::Destroy, Vec::new()), |it| (it.cause.clone(), it.jobs.clone()));
        jobs.push(job);
        // Only leftovers were being removed, and a destroy always terminates.
        let escalates = may_live_on(&machine) && cause == Cause::Vanished;
        let cause = if escalates || cause == Cause::Replace { Cause::Destroy } else { cause };
        let teardown = Teardown { cause, jobs, order: None, failure };
        let mut machine = machine;
        match machine.status.teardown_mut() {
            Some(under_way) if !escalates => *under_way = teardown,
            _ => return self.tear_down(machine, teardown),
        }
        Some(machine)
    }

    /// The target is not the machine that has the name now, if any has.
    fn destroy_another(&mut self, machine: Option<Machine>, job: JobId, target: Target) -> Option<Machine> {
        let wanted = target.instance.as_ref().map(|instance| instance.id.as_str());
        let was_terminated = wanted.is_some() && wanted == self.claim.ended.as_deref();
        let has_gone = match target.generation {
            Some(generation) if generation == self.claim.generation => wanted.is_none() || was_terminated,
            Some(generation) => generation < self.claim.generation,
            // If it is seen again and nothing stands in the way, it is terminated again.
            None => was_terminated && machine.is_some(),
        };
        if let Some(leftovers) = self.leftovers().filter(|_| has_gone && machine.is_none()) {
            let teardown =
                Teardown { cause: Cause::DestroyUnrecorded, jobs: vec![job], order: None, failure: None };
            return self.terminate(Spec::adopted(target.placement), teardown, Some(leftovers));
        }
        if has_gone {
            self.claim.left.take_if(|_| machine.is_none());
            let placement = Some(target.placement);
            let instance = target.instance;
            self.settle(Event { placement, instance, ..self.bare_event(&job, Kind::Destroyed) });
            return machine;
        }
        if target.generation.is_some() {
            let message = "its record changed while the job was being started; run the command again";
            return self.refuse(machine, &job, Failure::new(Code::PlanChanged, message));
        }
        if let Some(Machine { status, .. }) = &machine
            && (status.assets().is_some() || matches!(status.phase(), Phase::Launching(_)))
        {
            let busy = status.busy(&self.claim.name);
            return self.refuse(machine, &job, busy);
        }
        if target.instance.as_ref().is_some_and(|instance| instance.guards.protected) {
            return self.refuse(machine, &job, protection_of(&self.claim.name));
        }
        machine.iter().for_each(|machine| self.fail_order(machine, &superseded_by(&job)));
        let (spec, assets) = self.take_over(target, None);
        self.terminate(
            spec,
            Teardown { cause: Cause::DestroyUnrecorded, jobs: vec![job], order: None, failure: None },
            assets,
        )
    }

    pub fn vanish(&mut self, machine: Machine, generation: u64, instance: Instance) -> Option<Machine> {
        let Machine { spec, status } = &machine;
        if !(status.phase().is_at_rest() && generation == self.claim.generation && status.holds(&instance.id))
        {
            return Some(machine);
        }
        let teardown = Teardown {
            cause: Cause::Vanished,
            jobs: Vec::new(),
            order: None,
            failure: status.failure().cloned(),
        };
        let left = status.instance().and_then(|held| Left::after_crash(&spec.placement, held));
        self.claim.left = left.or(self.claim.left.take()).filter(|_| !spec.is_in_group());
        self.terminate(spec.clone(), teardown, Some(Assets::Instance(instance, status.minion().cloned())))
    }

    pub fn roll_back(&mut self, machine: Machine, why: Failure) -> Option<Machine> {
        self.claim.parked.iter_mut().for_each(|parked| parked.is_given_up = true);
        let order = machine.status.order().cloned();
        let failure = Some(why.clone());
        self.tear_down(machine, Teardown { cause: Cause::Rollback(why), jobs: Vec::new(), order, failure })
    }

    /// Lets the jobs end. The record keeps the name, and terminates the instance if one ever arrives.
    pub fn stop_waiting_for_launch(&mut self, machine: Machine, why: Failure) -> Option<Machine> {
        let failure = self.interrupt(&machine, why.clone());
        let under_way = machine.status.teardown();
        under_way
            .iter()
            .flat_map(|it| &it.jobs)
            .for_each(|job| self.settle_failed(&machine, job, why.clone()));
        let cause = under_way.map_or(Cause::Rollback(why), |it| it.cause.clone());
        self.tear_down(machine, Teardown { cause, jobs: Vec::new(), order: None, failure })
    }

    fn tear_down(&mut self, Machine { spec, status }: Machine, teardown: Teardown) -> Option<Machine> {
        match status.phase() {
            Phase::Launching(launch) => {
                Some(Machine { spec, status: Status::Abandoning { teardown, launch } })
            }
            _ if teardown.cause == Cause::Destroy => {
                self.terminate(spec, teardown, status.assets().or(self.leftovers()))
            }
            _ => self.terminate(spec, teardown, status.assets()),
        }
    }

    /// The instance that has gone, if an address was held back from its end for a successor that never came.
    fn leftovers(&self) -> Option<Assets> {
        let instance = &self.claim.left.as_ref()?.instance;
        let has_address =
            instance.assets.iter().any(|it| it.kind == AssetKind::Address && it.ends_with_instance);
        has_address.then(|| Assets::Instance(instance.clone(), None))
    }

    pub fn end_instance(
        &mut self,
        spec: Spec,
        teardown: Teardown,
        instance: Instance,
        minion: Option<Minion>,
    ) -> Option<Machine> {
        let successor = teardown.order.as_ref().filter(|_| teardown.cause == Cause::Replace);
        match successor.and_then(|order| order.handover()) {
            Some(handover) if handover.cannot_undo.is_none() => {
                return self.park(spec, teardown, instance, minion);
            }
            Some(handover) => {
                self.claim.left = Left::by(&spec.placement, &instance, handover.carried.clone())
            }
            None => {}
        }
        self.enter(spec, Status::Terminating { teardown, instance, minion })
    }

    pub fn terminate(&mut self, spec: Spec, teardown: Teardown, assets: Option<Assets>) -> Option<Machine> {
        match assets.map(Assets::into_parts).unwrap_or_default() {
            (Some(instance), minion) if !self.claim.service.memberships.is_empty() => {
                self.enter_balancing(spec, Status::Leaving { teardown, instance, minion })
            }
            (Some(instance), minion) => self.drain(spec, teardown, instance, minion),
            (None, minion) => self.remove_key(spec, teardown, None, minion),
        }
    }

    /// It has left its balancers.
    pub fn drain(
        &mut self,
        spec: Spec,
        teardown: Teardown,
        instance: Instance,
        minion: Option<Minion>,
    ) -> Option<Machine> {
        match minion {
            Some(minion) if is_drained_first(&spec, &teardown, &minion) => {
                self.enter(spec, Status::Draining { teardown, instance, minion })
            }
            minion if spec.is_in_group() => self.remove_key(spec, teardown, Some(instance), minion),
            minion => self.end_instance(spec, teardown, instance, minion),
        }
    }

    pub fn terminated(
        &mut self,
        spec: Spec,
        teardown: Teardown,
        instance: Instance,
        minion: Option<Minion>,
        previous: Option<InstanceState>,
    ) -> Option<Machine> {
        // One that was merely not found is not hidden, should it turn up again.
        if previous.is_some() || teardown.cause != Cause::Vanished {
            self.claim.ended = Some(instance.id.clone());
        }
        // An address that is held back ends with the last instance that had it.
        if let (Cause::Rollback(_), Some(left)) = (&teardown.cause, &mut self.claim.left) {
            left.instance.id = instance.id.clone();
        }
        let instance = Instance { state: previous.unwrap_or(instance.state), ..instance };
        self.remove_key(spec, teardown, Some(instance), minion)
    }

    pub fn remove_key(
        &mut self,
        spec: Spec,
        teardown: Teardown,
        instance: Option<Instance>,
        minion: Option<Minion>,
    ) -> Option<Machine> {
        match minion {
            Some(minion) if !minion.masters.is_empty() => {
                self.enter(spec, Status::RemovingKey { teardown, instance, minion, done: 0 })
            }
            minion => self.end_teardown(spec, teardown, Assets::of(instance, minion)),
        }
    }

    /// `ended` is what the machine had.
    pub fn end_teardown(&mut self, spec: Spec, teardown: Teardown, ended: Option<Assets>) -> Option<Machine> {
        let Teardown { cause, jobs, order, .. } = teardown;
        if !jobs.is_empty() || cause == Cause::Expired {
            self.claim.left = None;
        }
        for job in &jobs {
            self.settle(self.event_of(&spec, ended.clone(), job, Kind::Destroyed));
        }
        match cause {
            Cause::Vanished => self.report_vanished(&spec, ended.clone()),
            Cause::Expired if jobs.is_empty() => {
                let event = self.event_of(&spec, ended.clone(), &JobId::system(), Kind::Destroyed);
                self.publish(Event { message: Some("its time was up".into()), ..event });
            }
            _ => {}
        }
        if matches!(cause, Cause::Vanished | Cause::Replace) {
            self.claim.vanished = spec.declaration().filter(|_| jobs.is_empty() && !spec.is_in_group());
        }
        match (order, cause) {
            (Some(order), Cause::Rollback(why)) => {
                self.settle(Event {
                    error: Some(why),
                    ..self.event_of(&spec, ended, &order.job, Kind::Failed)
                });
            }
            (Some(order), _) if spec.is_in_group() => {
                let error = Some(Failure::new(Code::InstanceDied, "its instance has ended"));
                self.settle(Event { error, ..self.event_of(&spec, ended, &order.job, Kind::Failed) });
            }
            (Some(order), Cause::Replace) => return self.claim_anew(order, Some(&spec)),
            (Some(order), _) => return self.claim_anew(order, None),
            (None, _) => {}
        }
        self.rest(spec, None, None)
    }

    pub fn fail_teardown(&mut self, machine: Machine, mut why: Failure) -> Option<Machine> {
        let Teardown { cause, jobs, failure, .. } = machine.status.teardown()?.clone();
        if let Status::RemovingKey { .. } = machine.status {
            why = match &self.claim.parked {
                None => {
                    why.context("the machine is gone, but its key is still on the master; destroy it again")
                }
                // Putting the old instance back matters more than waiting for the master.
                Some(parked) if parked.generation != self.claim.generation => {
                    why.context("the new instance's key may remain; see `natron keys`")
                }
                Some(_) => why,
            };
        }
        jobs.iter().for_each(|job| self.settle_failed(&machine, job, why.clone()));
        let both = |first: &Failure| {
            Failure::new(first.code.clone(), format!("{first}; rolling back failed too: {why}"))
        };
        self.fail_order(
            &machine,
            &if let Cause::Rollback(first) = &cause { both(first) } else { why.clone() },
        );
        let Machine { mut spec, status } = machine;
        if cause == Cause::Expired {
            let event = self.event_of(&spec, status.assets(), &JobId::system(), Kind::Failed);
            self.publish(Event { error: Some(why.clone()), ..event });
            spec.policy.expiry = Some(Expiry { at: self.now + NOTICE, is_announced: true });
        }
        match (status.assets(), status) {
            (ended, Status::RemovingKey { minion, .. }) => {
                if cause == Cause::Vanished {
                    self.report_vanished(&spec, ended);
                }
                self.rest(spec, Some(Assets::Key(minion)), Some(why))
            }
            _ if cause == Cause::DestroyUnrecorded => self.rest(spec, None, None),
            (assets, _) => self.rest(spec, assets, failure),
        }
    }

    fn report_vanished(&mut self, spec: &Spec, ended: Option<Assets>) {
        let Some(Assets::Instance(Instance { state_reason: reason, .. }, _)) = &ended else { return };
        let taken_back = reason.as_deref().is_some_and(|reason| reason.starts_with("Server.SpotInstance"));
        // It is a group's business to end its members.
        let end = if spec.is_in_group() { Kind::Destroyed } else { Kind::Vanished };
        let kept = self
            .claim
            .left
            .iter()
            .flat_map(|left| &left.instance.assets)
            .map(|asset| format!("{asset} waits for the next {}", self.claim.name));
        let message = Some(Vec::from_iter(reason.clone().into_iter().chain(kept)).join("; "))
            .filter(|it| !it.is_empty());
        for kind in [Kind::Interrupted, end].into_iter().skip(usize::from(!taken_back)) {
            self.publish(Event {
                message: message.clone(),
                ..self.event_of(spec, ended.clone(), &JobId::system(), kind)
            });
        }
    }
}

/// One that has ended by itself, or that never came to be ready, has nothing to hand over.
fn is_drained_first(spec: &Spec, teardown: &Teardown, minion: &Minion) -> bool {
    let is_deliberate = matches!(teardown.cause, Cause::Destroy | Cause::Replace | Cause::Expired);
    spec.owner.is_fleet() && minion.has_local_master() && is_deliberate && teardown.failure.is_none()
}

/// False once it is being terminated in any case.
fn may_live_on(machine: &Machine) -> bool {
    machine.status.teardown().is_none_or(|teardown| {
        teardown.cause == Cause::Vanished
            && matches!(machine.status, Status::Leaving { .. } | Status::Terminating { .. })
    })
}

fn superseded_by(job: &JobId) -> Failure {
    Failure::new(Code::Superseded, format!("the job {job} destroys it"))
}
