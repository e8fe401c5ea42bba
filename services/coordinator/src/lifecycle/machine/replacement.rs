//! A replacement that can be undone. The old instance is parked, and ends only once the new one is ready.
//!
//! In between, the new machine is made like any other. However that ends, [`Transition::end_replacement`] goes on from there.

use natron_schemas::{
    Code, Failure, Instance,
    internal::machine::{Assets, Machine, Minion, Parked, Spec, Status, Teardown},
};

use super::transition::Transition;

impl Transition {
    pub fn park(
        &mut self,
        spec: Spec,
        teardown: Teardown,
        instance: Instance,
        minion: Option<Minion>,
    ) -> Option<Machine> {
        let order = teardown.order.as_ref()?;
        self.claim.parked = Some(Box::new(Parked {
            job: order.job.clone(),
            generation: self.claim.generation,
            spec: spec.clone(),
            instance: instance.clone(),
            minion: minion.clone(),
            failure: teardown.failure.clone(),
            successor: order.as_successor(),
            is_given_up: false,
        }));
        self.enter(spec, Status::Parking { teardown, instance, minion })
    }

    /// `machine` has come to rest while another is parked.
    pub fn end_replacement(&mut self, machine: Option<Machine>) -> Option<Machine> {
        let Some(parked) = self.claim.parked.as_deref().cloned() else { return machine };
        // What follows can still change how the job ends.
        if let Some(outcome) = self.settled.extract_if(.., |event| event.job == parked.job).last() {
            self.claim.outcome = Some(outcome.into());
        }
        let has_new_instance =
            |machine: &Machine| machine.status.instance().is_some_and(|it| it.id != parked.instance.id);
        let Some(machine) = machine.filter(has_new_instance) else { return self.put_back(parked) };
        if let Status::Ready(assets) = machine.status {
            return self.enter(machine.spec, Status::Retiring { job: parked.job, assets });
        }
        if parked.is_given_up {
            let message = format!(
                "the old instance {0} stays stopped, since the new one could not be ended; `natron destroy {0}` ends it",
                parked.instance.id
            );
            self.fail_outcome(Failure::new(Code::Internal, message));
            self.claim.parked = None;
            return Some(machine);
        }
        let why = machine.status.failure()?.clone();
        self.roll_back(machine, why)
    }

    fn put_back(&mut self, Parked { job, spec, minion, .. }: Parked) -> Option<Machine> {
        // What the new machine has noted under its generation, such as its host key, is not the old one's.
        self.new_generation();
        if minion.is_some_and(|minion| minion.has_local_master()) {
            self.enter(spec, Status::RestoringKey { job, done: 0 })
        } else {
            self.enter(spec, Status::Restoring { job, key_failure: None })
        }
    }

    pub fn restored(
        &mut self,
        outcome: Result<Instance, Failure>,
        key_failure: Option<Failure>,
    ) -> Option<Machine> {
        let Parked { spec, instance, minion, failure, .. } = *self.claim.parked.take()?;
        let trouble = Failure::join(outcome.clone().err().into_iter().chain(key_failure)).map(|why| {
            why.context(format!("the old instance {} could not be put back as it was", instance.id))
        });
        match &trouble {
            Some(why) => self.fail_outcome(why.clone()),
            None => self.amend_outcome(|error| {
                error.message += &format!("; the old instance {} is back", instance.id)
            }),
        }
        let instance = outcome.unwrap_or(instance);
        if let Some(event) = &mut self.claim.outcome {
            (event.placement, event.instance) = (Some(spec.placement.clone()), Some(instance.clone()));
        }
        self.rest(spec, Some(Assets::Instance(instance, minion)), trouble.or(failure))
    }

    /// The new machine stays in any case, since the old instance may have ended after all.
    pub fn retired(&mut self, spec: Spec, assets: Assets, outcome: Result<(), Failure>) -> Option<Machine> {
        let old = self.claim.parked.take()?.instance.id;
        match outcome {
            Ok(()) => self.claim.ended = Some(old),
            Err(why) => self.fail_outcome(why.context(format!(
                "the new instance is ready, but the old one may remain; run `natron destroy {old}`"
            ))),
        }
        self.rest(spec, Some(assets), None)
    }
}
