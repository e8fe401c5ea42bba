//! Instances that exist already: taking one on record, following what becomes of it, and letting it go.

use natron_schemas::{
    Code, Failure, Instance, InstanceState, JobId, Owner,
    event::{Event, Kind, step},
    internal::{
        fact::Order,
        inventory::{Target, name_mismatch},
        machine::{Assets, Expiry, Machine, Minion, Policy, Spec, Status},
        resolve::OnFailure,
    },
};

use super::{policy::NOTICE, transition::Transition};

impl Transition {
    pub fn adopt(
        &mut self,
        machine: Option<Machine>,
        job: &JobId,
        target: Target,
        policy: Option<Policy>,
        created_by: Option<String>,
    ) -> Option<Machine> {
        if let Some(own) = machine.as_ref().filter(|it| holds(it, &target)) {
            self.settle(self.event(own, job, Kind::Exists));
            return machine;
        }
        if let Some(obstacle) = self.obstacle(machine.as_ref(), &target) {
            return self.refuse(machine, job, obstacle);
        }
        let has_failed = target.instance.as_ref().is_some_and(|instance| instance.guards.failed);
        let (mut spec, assets) = self.take_over(target, Some(job.clone()));
        // Its map does not know it by its new name, and would prune it.
        if let Some(policy) = policy {
            (spec.policy, spec.owner, spec.source) = (policy, Owner::default(), None);
        }
        self.settle(self.event_of(&spec, assets.clone(), job, Kind::Adopted));
        let failure = Failure::new(
            Code::EnrolmentFailed,
            "it was never set up in full; create it again, or apply its map",
        );
        self.rest(Spec { created_by, ..spec }, assets, has_failed.then_some(failure))
    }

    /// The instance goes on record as a failed machine, which the order then resumes as it would any other. One that is
    /// to be replaced goes on record as it is.
    pub fn admit_existing(
        &mut self,
        mut machine: Option<Machine>,
        order: Order,
        target: Target,
    ) -> Option<Machine> {
        if !machine.as_ref().is_some_and(|it| holds(it, &target) || it.status.job() == Some(&order.job)) {
            if let Some(obstacle) = self.obstacle(machine.as_ref(), &target) {
                return self.refuse(machine, &order.job, obstacle);
            }
            let stays_as_it_is = order.replaces.is_some() || order.update.is_some();
            let minion = target.minion.clone().filter(|_| stays_as_it_is);
            let (spec, assets) = self.take_over(Target { minion, ..target }, None);
            let failure =
                Failure::new(Code::EnrolmentFailed, "it has been taken over, but is not set up yet");
            let status = Status::at_rest(assets, (!stays_as_it_is).then_some(failure));
            machine = status.map(|status| Machine { spec, status });
        }
        // What Natron did not launch, no failure may end.
        let on_failure = if order.replaces.is_some() { order.on_failure } else { OnFailure::Keep };
        self.admit(machine, Order { on_failure, ..order })
    }

    /// Whether this is the machine that the job has singled out.
    pub fn is_meant(&self, machine: &Machine, target: &Target) -> bool {
        target
            .generation
            .map_or_else(|| holds(machine, target), |generation| generation == self.claim.generation)
    }

    /// Makes the record speak for a machine that had none. Its tags say what guards it.
    pub fn take_over(&mut self, target: Target, last_job: Option<JobId>) -> (Spec, Option<Assets>) {
        self.new_generation();
        let Target { placement, instance, minion, .. } = target;
        let profile = instance.as_ref().and_then(|instance| instance.profile.clone());
        let minion = minion.map(|id| Minion { adopted: true, ..Minion::new(id, true, None) });
        let guards = instance.as_ref().map(|instance| instance.guards.clone()).unwrap_or_default();
        let expiry = guards.expires.map(|at| Expiry::at(at.max(self.now + NOTICE)));
        let policy = Policy { protected: guards.protected, expiry };
        // A group takes its members in by itself.
        let owner = Some(guards.owner).filter(|owner| !owner.is_group()).unwrap_or_default();
        self.claim.left = None;
        // With no record to say who has stopped it, it counts as stopped by a person.
        let is_off = instance.as_ref().is_some_and(|it| it.state.is_stopped());
        (
            Spec {
                is_off,
                profile,
                last_job,
                policy,
                owner,
                source: guards.source,
                masters: guards.masters,
                base_image: guards.base_image,
                is_spare: guards.spare,
                ..Spec::adopted(placement)
            },
            Assets::of(instance, minion),
        )
    }

    pub fn refresh(&mut self, machine: Machine, seen: Instance, provider: Option<String>) -> Option<Machine> {
        let Machine { mut spec, status } = machine;
        if !(status.phase().is_at_rest() && status.holds(&seen.id)) {
            return Some(Machine { spec, status });
        }
        spec.placement.provider = provider.unwrap_or(spec.placement.provider);
        // Somebody has started it without Natron.
        if seen.state == InstanceState::Running
            && status.instance().is_some_and(|held| held.state != seen.state)
        {
            spec.is_off = false;
        }
        let assets = self.observe(&spec, status.instance(), status.minion().cloned(), seen);
        Some(Machine { spec, status: Status::at_rest(Some(assets), status.failure().cloned())? })
    }

    /// Takes what the cloud now says of the machine's instance, and reports a change of its name once.
    pub fn observe(
        &mut self,
        spec: &Spec,
        held: Option<&Instance>,
        minion: Option<Minion>,
        mut seen: Instance,
    ) -> Assets {
        let known = held.and_then(|held| held.name.clone());
        let mismatch = name_mismatch(&self.claim.name, &seen, self.now.since(self.claim.since));
        if mismatch.is_none() {
            seen.name = seen.name.or(known.clone());
        }
        let message = mismatch.filter(|_| seen.name != known);
        let assets = Assets::Instance(seen, minion);
        if message.is_some() {
            let event = self.event_of(spec, Some(assets.clone()), &JobId::system(), Kind::Progress);
            self.publish(Event { step: Some(step::RENAMED.into()), message, ..event });
        }
        assets
    }

    /// The instance goes on under another name, and is found by that.
    pub fn give_up_instance(&mut self, machine: Machine, instance: &str) -> Option<Machine> {
        let is_meant = machine.status.phase().is_at_rest() && machine.status.holds(instance);
        if is_meant { self.rest(machine.spec, None, None) } else { Some(machine) }
    }

    /// Why this record cannot speak for the target.
    pub fn obstacle(&self, machine: Option<&Machine>, target: &Target) -> Option<Failure> {
        match machine.map(|machine| &machine.status) {
            Some(status) if !status.phase().is_at_rest() => Some(status.busy(&self.claim.name)),
            _ if target.instance.as_ref().map(|instance| &instance.id) == self.claim.ended.as_ref() => {
                Some(Failure::new(Code::NotFound, "it has just been destroyed"))
            }
            status => {
                status?.assets().map(|_| Failure::new(Code::Ambiguous, "another machine has this name"))
            }
        }
    }
}

fn holds(machine: &Machine, target: &Target) -> bool {
    target.instance.as_ref().is_some_and(|instance| machine.status.holds(&instance.id))
}
