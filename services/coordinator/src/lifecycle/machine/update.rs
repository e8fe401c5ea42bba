//! Changes that keep the instance: its settings, its owner, and the tags that say what guards it.

use natron_schemas::{
    Code, Failure, Instance, InstanceState, JobId,
    event::{Event, Kind},
    internal::{
        fact::Order,
        inventory::Target,
        machine::{Assets, Existing, Expiry, Machine, Spec, Status, Work, protection_of},
    },
};

use super::transition::Transition;

impl Transition {
    pub fn update(
        &mut self,
        mut spec: Spec,
        order: Order,
        Existing { assets, failure }: Existing,
    ) -> Option<Machine> {
        let update = order.update.clone().unwrap_or_default();
        if assets.instance().map(|instance| &instance.id) != update.instance.as_ref() {
            let machine = self.rest(spec, Some(assets), failure);
            return self.refuse(machine, &order.job, has_changed());
        }
        spec.policy.protected |= order.protect;
        if update.keys.iter().any(|key| key == "expires") {
            spec.lifetime = order.lifetime;
            spec.policy.expiry = order.lifetime.map(|lifetime| Expiry::at(self.now + lifetime.0));
        }
        if update.changes_balancers() {
            spec.balancers = order.balancers.clone();
        }
        if update.adopts {
            // Nobody has said which masters have the key of a machine that Natron did not make.
            if spec.masters.0.is_empty() {
                spec.masters = order.masters();
            }
            spec.owner = order.owner.clone();
            spec.source = order.source.clone();
            spec.created_by = spec.created_by.or(order.actor.clone());
            take_template(&mut spec, &order);
        }
        if assets.instance().is_none() || order.launch.is_none() {
            return self.update_grains(spec, assets, failure, order.into());
        }
        let job = order.job.clone();
        let work = Work::Update(order.into());
        if update.restarts {
            return self.work_out_of_service(spec, job, assets, failure, work);
        }
        self.enter(spec, Status::Updating { job, assets, failure, work })
    }

    fn update_grains(
        &mut self,
        spec: Spec,
        assets: Assets,
        failure: Option<Failure>,
        order: Box<Order>,
    ) -> Option<Machine> {
        if order.enrolment.is_none() || order.update.as_ref().is_none_or(|it| it.earlier_grains.is_none()) {
            return self.updated(spec, assets, failure, &order);
        }
        if assets.instance().is_some_and(|instance| instance.state == InstanceState::Stopped) {
            let why =
                Failure::new(Code::Stopped, "it is stopped, so its grains cannot be set; start it first");
            let event = self.event_of(&spec, Some(assets.clone()), &order.job, Kind::Failed);
            self.settle(Event { error: Some(why), ..event });
            return self.rest(spec, Some(assets), failure);
        }
        self.enter(
            spec,
            Status::Updating { job: order.job.clone(), assets, failure, work: Work::Grains(order) },
        )
    }

    pub fn updated(
        &mut self,
        mut spec: Spec,
        assets: Assets,
        failure: Option<Failure>,
        order: &Order,
    ) -> Option<Machine> {
        let update = order.update.clone().unwrap_or_default();
        if update.is_complete {
            take_template(&mut spec, order);
        } else if !update.keys.is_empty() {
            spec.updated_to = Some(order.template.clone());
        }
        if update.keys.is_empty() {
            let kind = if update.adopts { Kind::Adopted } else { Kind::Exists };
            self.settle(self.event_of(&spec, Some(assets.clone()), &order.job, kind));
        } else {
            let message = Some(format!("updated {}", update.keys.join(", ")));
            self.settle(Event {
                message,
                ..self.event_of(&spec, Some(assets.clone()), &order.job, Kind::Acted)
            });
        }
        self.rest(spec, Some(assets), failure)
    }

    pub fn forget(&mut self, machine: Option<Machine>, job: JobId, target: Target) -> Option<Machine> {
        let machine = match machine {
            Some(machine) if machine.status.job() == Some(&job) => return Some(machine),
            machine if target.generation != Some(self.claim.generation) => {
                return self.refuse(machine, &job, has_changed());
            }
            Some(machine) if !machine.status.phase().is_at_rest() => {
                let busy = machine.status.busy(&self.claim.name);
                return self.refuse(Some(machine), &job, busy);
            }
            Some(machine) if machine.is_protected() => {
                return self.refuse(Some(machine), &job, protection_of(&self.claim.name));
            }
            machine => machine,
        };
        match machine.map(|Machine { spec, status }| (spec, status.assets(), status.failure().cloned())) {
            Some((spec, Some(assets @ Assets::Instance(..)), failure)) => {
                self.enter(spec, Status::Updating { job, assets, failure, work: Work::Forget })
            }
            _ => self.forgotten(&job),
        }
    }

    fn forgotten(&mut self, job: &JobId) -> Option<Machine> {
        self.settle(Event { message: Some("forgotten".into()), ..self.bare_event(job, Kind::Acted) });
        self.claim.left = None;
        self.claim.vanished = None;
        // It is left as it is, and that goes for its balancers too.
        self.claim.service = Default::default();
        self.claim.attempt += 1;
        None
    }

    pub fn end_update(&mut self, machine: Machine, outcome: Result<Instance, Failure>) -> Option<Machine> {
        let Status::Updating { job, assets, failure, work } = machine.status.clone() else {
            return Some(machine);
        };
        let instance = match outcome {
            Ok(instance) => instance,
            Err(why) => {
                if work != Work::Label {
                    self.settle_failed(&machine, &job, why);
                } else if self.claim.outcome.as_ref().is_some_and(|event| event.kind == Kind::Acted) {
                    self.fail_outcome(why.context("it is on record, but the cloud's tags do not say so"));
                }
                self.has_tried_labelling = true;
                return self.rest(machine.spec, Some(assets), failure);
            }
        };
        let assets = Assets::Instance(instance, assets.into_parts().1);
        match work {
            Work::Label => self.rest(machine.spec, Some(assets), failure),
            Work::Update(order) | Work::Grains(order) => {
                self.update_grains(machine.spec, assets, failure, order)
            }
            Work::Forget => self.forgotten(&job),
            Work::Leave(_) | Work::Join | Work::States(_) | Work::Reboot | Work::Return { .. } => {
                Some(machine)
            }
        }
    }

    /// A job that has just dealt with the machine ends only once the tags say what the record does.
    pub fn label_if_needed(&mut self, machine: Machine) -> Option<Machine> {
        let job =
            self.settled.iter().rev().find(|event| event.placement.is_some()).map(|event| event.job.clone());
        let is_stale = |instance: &Instance| instance.guards.to_tag() != machine.guards().to_tag();
        match (job, machine.status.assets()) {
            (Some(job), Some(assets))
                if !self.has_tried_labelling && assets.instance().is_some_and(is_stale) =>
            {
                let failure = machine.status.failure().cloned();
                self.enter(machine.spec, Status::Updating { job, assets, failure, work: Work::Label })
            }
            _ => Some(machine),
        }
    }
}

fn take_template(spec: &mut Spec, order: &Order) {
    spec.profile = Some(order.profile.clone());
    spec.template = Some(order.template.clone());
    spec.updated_to = None;
    spec.requires = order.requires.clone();
}

pub fn has_changed() -> Failure {
    Failure::new(
        Code::PlanChanged,
        "the machine changed while the job was being started; run the command again",
    )
}
