//! Protection and expiry.

use std::time::Duration;

use natron_schemas::{
    Code, Failure, JobId, Span, Time,
    event::{Event, Kind, step},
    internal::{
        inventory::Target,
        machine::{Cause, Expiry, Machine, Teardown},
    },
    request::Lifetime,
};

use super::transition::Transition;

/// How long before its end a machine's expiry is announced.
pub const NOTICE: Duration = Duration::from_secs(15 * 60);

const TOLERATED_DELAY: Duration = Duration::from_secs(60);

/// When a machine at rest next needs a look. A protected one does not expire.
pub fn due(machine: &Machine) -> Option<Time> {
    let Expiry { at, is_announced } =
        machine.spec.policy.expiry.filter(|_| !machine.spec.policy.protected)?;
    Some(if is_announced { at } else { Time(at.0.saturating_sub(NOTICE.as_millis() as u64)) })
}

impl Transition {
    pub fn expire_if_due(&mut self, mut machine: Machine) -> Option<Machine> {
        let is_due = due(&machine).is_some_and(|due| due <= self.now);
        let Some(Expiry { at, is_announced }) = machine.spec.policy.expiry.filter(|_| is_due) else {
            return Some(machine);
        };
        if !is_announced {
            // After downtime or a jump of the clock, it still gets all the notice that it was due.
            let late = self.now.since(due(&machine)?.max(self.claim.since));
            let at = if late > TOLERATED_DELAY { at + late } else { at };
            let name = &self.claim.name;
            let left = Span(at.since(self.now));
            let message =
                Some(format!("it is destroyed in {left}, at {at}; `natron extend {name} TIME` moves that"));
            let event = self.event(&machine, &JobId::system(), Kind::Progress);
            let result = Some(serde_json::json!({ "expires": at }));
            self.publish(Event { step: Some(step::EXPIRING.into()), message, result, ..event });
            machine.spec.policy.expiry = Some(Expiry { at, is_announced: true });
            return Some(machine);
        }
        let failure = machine.status.failure().cloned();
        let assets = machine.status.assets();
        self.terminate(
            machine.spec,
            Teardown { cause: Cause::Expired, jobs: Vec::new(), order: None, failure },
            assets,
        )
    }

    pub fn amend(
        &mut self,
        machine: Option<Machine>,
        job: &JobId,
        target: Target,
        protect: Option<bool>,
        lifetime: Option<Lifetime>,
    ) -> Option<Machine> {
        let mut machine = match machine {
            Some(machine) if self.is_meant(&machine, &target) => machine,
            other if target.generation.is_some() => {
                return self.refuse(other, job, Failure::new(Code::NotFound, "it has just been destroyed"));
            }
            other => match self.obstacle(other.as_ref(), &target) {
                Some(obstacle) => return self.refuse(other, job, obstacle),
                None => {
                    let (spec, assets) = self.take_over(target, Some(job.clone()));
                    self.rest(spec, assets, None)?
                }
            },
        };
        if machine.status.teardown().is_some() {
            let busy = machine.status.busy(&self.claim.name);
            return self.refuse(Some(machine), job, busy);
        }
        let policy = &mut machine.spec.policy;
        let ends = policy.expiry.map_or(self.now, |expiry| expiry.at.max(self.now));
        policy.expiry = match lifetime {
            Some(Lifetime::Extend(span)) => Some(Expiry::at(ends + span.0)),
            Some(Lifetime::Unlimited) => None,
            // Its time ran out while it was protected, and it must not go without notice.
            None if policy.expiry.is_some() && ends == self.now => Some(Expiry::at(self.now + NOTICE)),
            None => policy.expiry,
        };
        policy.protected = protect.unwrap_or(policy.protected);
        let expires = policy.expiry.map(|expiry| expiry.at);
        let protection = if policy.protected { "protected" } else { "not protected" };
        let message =
            expires.map_or_else(|| protection.into(), |at| format!("{protection}, expires at {at}"));
        let result = Some(serde_json::json!({ "protected": policy.protected, "expires": expires }));
        self.settle(Event { message: Some(message), result, ..self.event(&machine, job, Kind::Acted) });
        Some(machine)
    }
}
