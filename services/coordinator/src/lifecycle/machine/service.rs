//! Into service and out of it: joining and leaving balancers, and the rolls that are done in between.
//!
//! A teardown begins with `Leaving`, and an order ends with `Joining`. Whenever else a machine comes to rest with its
//! balancers not as its spec wants them, [`Transition::balance_if_needed`] goes on from there.

use natron_schemas::{
    Code, Failure, Instance, InstanceState, JobId, Time,
    event::{Event, Kind},
    internal::{
        balancer::{Balancer, Membership, NOTICE_GRACE, Withdrawal},
        fact::Order,
        inventory::Target,
        machine::{Assets, Cause, Machine, Minion, Spec, Status, Teardown, Work},
    },
    request::RollTask,
};

use super::{transition::Transition, update::has_changed};

impl Transition {
    /// The order's machine is set up and healthy.
    pub fn serve(&mut self, spec: Spec, order: Order, assets: Option<Assets>) -> Option<Machine> {
        match assets {
            Some(Assets::Instance(instance, minion)) if !spec.balancers.is_empty() && !spec.is_spare => {
                self.enter_balancing(spec, Status::Joining { order, instance, minion })
            }
            assets => self.succeed(spec, &order, assets),
        }
    }

    /// Notes each membership before it is added, so that none can outlive the machine unnoticed.
    pub fn enter_balancing(&mut self, spec: Spec, status: Status) -> Option<Machine> {
        let machine = Machine { spec, status };
        self.claim.service.aim_at(&machine.wanted_memberships());
        self.enter(machine.spec, machine.status)
    }

    /// Begins the work, but leaves every balancer first.
    pub fn work_out_of_service(
        &mut self,
        spec: Spec,
        job: JobId,
        assets: Assets,
        failure: Option<Failure>,
        work: Work,
    ) -> Option<Machine> {
        if self.claim.service.memberships.is_empty() {
            return self.enter(spec, Status::Updating { job, assets, failure, work });
        }
        self.enter_balancing(
            spec,
            Status::Updating { job, assets, failure, work: Work::Leave(Some(work.into())) },
        )
    }

    pub fn balanced(
        &mut self,
        Machine { spec, status }: Machine,
        now_in: Vec<Membership>,
    ) -> Option<Machine> {
        self.claim.service.memberships = now_in;
        match status {
            Status::Joining { order, instance, minion } => {
                self.succeed(spec, &order, Some(Assets::Instance(instance, minion)))
            }
            Status::Leaving { teardown, instance, minion } => self.drain(spec, teardown, instance, minion),
            Status::Updating { job, assets, failure, work: Work::Leave(Some(next)) } => {
                self.enter(spec, Status::Updating { job, assets, failure, work: *next })
            }
            Status::Updating { job, assets, failure, work } => {
                if let Work::Return { rebooted } = work {
                    self.settle_rolled(
                        &spec,
                        &assets,
                        &job,
                        if rebooted.is_some() { "reboot" } else { "roll" },
                    );
                }
                self.rest(spec, Some(assets), failure)
            }
            status => Some(Machine { spec, status }),
        }
    }

    /// A machine that serves stays if it cannot leave. Any other ends, and the sweep removes it from its balancers later.
    pub fn could_not_leave(
        &mut self,
        spec: Spec,
        teardown: Teardown,
        instance: Instance,
        minion: Option<Minion>,
        why: Failure,
    ) -> Option<Machine> {
        self.claim.service.failure = Some(why.clone());
        let is_deliberate = matches!(teardown.cause, Cause::Destroy | Cause::Replace | Cause::Expired);
        let may_serve = instance.state == InstanceState::Running && teardown.failure.is_none();
        if is_deliberate && may_serve && !spec.is_in_group() {
            return self.fail_teardown(
                Machine { spec, status: Status::Leaving { teardown, instance, minion } },
                why,
            );
        }
        self.drain(spec, teardown, instance, minion)
    }

    /// For each kind of work that this file begins.
    pub fn service_work_failed(&mut self, machine: Machine, why: Failure) -> Option<Machine> {
        let Status::Updating { job, assets, failure, work } = machine.status.clone() else {
            return Some(machine);
        };
        let is_upkeep = matches!(work, Work::Join | Work::Leave(None));
        if !is_upkeep {
            self.settle_failed(&machine, &job, why.clone());
        } else if job != JobId::system() {
            self.fail_outcome(why.clone());
        } else {
            let event = self.event(&machine, &job, Kind::Progress);
            let step = Some(machine.status.phase().name().into());
            self.publish(Event { step, message: Some(format!("failed: {why}")), ..event });
        }
        let mut spec = machine.spec;
        let has_harmed =
            matches!(work, Work::States(_) | Work::Return { .. }) && !why.is(Code::BalancerFailed);
        if has_harmed && spec.owner.is_fleet() {
            stay_out(&mut spec, format!("it has failed in the job {job}"));
        }
        self.claim.service.failure = Some(why);
        let machine = self.rest(spec, Some(assets), failure);
        // The sweep tries again. To do so at once would never end.
        self.may_need_balancing = !is_upkeep && (has_harmed || !matches!(work, Work::Return { .. }));
        machine
    }

    pub fn balance_if_needed(&mut self, machine: Machine) -> Option<Machine> {
        let wanted = machine.wanted_memberships();
        let is_due = self.may_need_balancing
            && machine.status.phase().is_at_rest()
            && !self.claim.service.is_in(&wanted);
        let Some(assets) = machine.status.assets().filter(|_| is_due) else { return Some(machine) };
        // A job that has changed or disturbed a sound machine ends only once that serves again.
        let is_concerned = |event: &&Event| {
            event.placement.is_some()
                && event.kind != Kind::Exists
                && matches!(machine.status, Status::Ready(_))
        };
        let concerned = self.claim.outcome.as_deref().into_iter().chain(&self.settled).rfind(is_concerned);
        let job = concerned.map_or_else(JobId::system, |event| event.job.clone());
        let work = if wanted.is_empty() { Work::Leave(None) } else { Work::Join };
        let failure = machine.status.failure().cloned();
        self.enter_balancing(machine.spec, Status::Updating { job, assets, failure, work })
    }

    /// Balancing that no job waits for gives way to whatever else is asked, and begins again afterwards.
    pub fn interrupt_upkeep(&mut self, machine: Machine) -> Option<Machine> {
        match machine.status.apart_from_upkeep() {
            Some(rest) => self.rest(machine.spec, rest.assets(), rest.failure().cloned()),
            None => Some(machine),
        }
    }

    pub fn set_power(&mut self, mut machine: Machine, instance: &str, is_off: bool) -> Option<Machine> {
        if !machine.status.holds(instance) {
            return Some(machine);
        }
        machine.spec.is_off = is_off;
        // A start is also how a person puts back a member that a roll has left out.
        machine.spec.withdrawal.take_if(|withdrawal| !is_off && withdrawal.deadline.is_none());
        self.claim.service.failure = None;
        self.may_need_balancing = true;
        self.interrupt_upkeep(machine)
    }

    pub fn take_notice(
        &mut self,
        mut machine: Machine,
        instance: &str,
        withdrawal: Withdrawal,
    ) -> Option<Machine> {
        let is_known = machine.spec.withdrawal.as_ref().is_some_and(|known| known.deadline.is_some());
        if !machine.status.holds(instance) || is_known {
            return Some(machine);
        }
        machine.spec.withdrawal = Some(withdrawal);
        self.claim.service.failure = None;
        self.may_need_balancing = true;
        self.interrupt_upkeep(machine)
    }

    pub fn mend(&mut self, mut machine: Machine, missing: &[Balancer]) -> Option<Machine> {
        if machine.status.phase().is_at_rest() {
            for membership in &mut self.claim.service.memberships {
                membership.is_confirmed &= !missing.contains(&membership.balancer);
            }
            let has_lapsed = |deadline: Time| self.now > deadline + NOTICE_GRACE;
            machine.spec.withdrawal.take_if(|withdrawal| withdrawal.deadline.is_some_and(has_lapsed));
            self.may_need_balancing = true;
        }
        Some(machine)
    }

    pub fn roll(
        &mut self,
        machine: Option<Machine>,
        job: JobId,
        target: Target,
        task: RollTask,
    ) -> Option<Machine> {
        let (mut spec, assets) = match machine {
            Some(machine) if !self.is_meant(&machine, &target) => {
                return self.refuse(Some(machine), &job, has_changed());
            }
            Some(Machine { spec, status: Status::Ready(assets @ Assets::Instance(..)) }) if !spec.is_off => {
                (spec, assets)
            }
            Some(machine) => {
                let why = match &machine.status {
                    Status::Failed { failure, .. } => failure.clone(),
                    Status::Ready(_) => Failure::new(Code::Stopped, "it is stopped"),
                    status => status.busy(&self.claim.name),
                };
                return self.refuse(Some(machine), &job, why);
            }
            None => return self.refuse(None, &job, has_changed()),
        };
        match task {
            RollTask::States(state) => self.work_out_of_service(spec, job, assets, None, Work::States(state)),
            RollTask::Reboot => self.work_out_of_service(spec, job, assets, None, Work::Reboot),
            RollTask::StayOut(why) => {
                stay_out(&mut spec, why);
                self.settle_rolled(&spec, &assets, &job, "roll");
                self.rest(spec, Some(assets), None)
            }
        }
    }

    /// The task of a roll is done.
    pub fn come_back(
        &mut self,
        mut spec: Spec,
        job: JobId,
        assets: Assets,
        has_rebooted: bool,
    ) -> Option<Machine> {
        spec.withdrawal.take_if(|withdrawal| withdrawal.deadline.is_none());
        let work = Work::Return { rebooted: has_rebooted.then_some(self.claim.since) };
        self.enter_balancing(spec, Status::Updating { job, assets, failure: None, work })
    }

    fn settle_rolled(&mut self, spec: &Spec, assets: &Assets, job: &JobId, step: &str) {
        self.settle(Event {
            step: Some(step.into()),
            ..self.event_of(spec, Some(assets.clone()), job, Kind::Acted)
        });
    }
}

/// A notice from the cloud outranks this.
fn stay_out(spec: &mut Spec, why: String) {
    spec.withdrawal.take_if(|withdrawal| withdrawal.deadline.is_none());
    let why = format!("{why}; `natron start` puts it back");
    spec.withdrawal.get_or_insert(Withdrawal { why, deadline: None, drain: None });
}
