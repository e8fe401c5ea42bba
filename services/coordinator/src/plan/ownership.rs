//! Whose machines a plan may destroy: a map's own, and none that is protected or belongs to a group.

use natron_schemas::{Failure, Owner, code, internal::inventory::Target, request::Release};

use super::{Plan, Task};
use crate::{
    Coordinator,
    record::{membership_of, protection_of},
};

impl Coordinator {
    /// Destroys the owner's machines that the plan does not name.
    pub(super) async fn add_unnamed(&self, plan: &mut Plan, owner: &Owner) -> Result<(), Failure> {
        let listed = self.bus.machines().await?;
        plan.incomplete = Failure::join(listed.unreadable.into_iter().map(|record| record.failure));
        for machine in listed.records.into_iter().filter(|machine| machine.owner == *owner) {
            let Some(placement) = machine.placement else { continue };
            let (name, generation) = (machine.name, Some(machine.generation));
            let target = Target {
                name: name.clone(),
                generation,
                placement,
                instance: machine.instance,
                minion: None,
            };
            plan.tasks.entry(name).or_insert(Task::Destroy(target));
        }
        Ok(())
    }

    /// The record of a group's machine answers a destroy by letting the instance go.
    pub(super) async fn plan_release(&self, release: &Release) -> Result<Plan, Failure> {
        let mut plan = Plan::default();
        for (name, record) in self.records_of(release.names.clone()).await? {
            let task = record.and_then(|claim| match &claim.machine {
                None => Ok(Task::Absent),
                Some(machine) if machine.spec.is_in_group() => Ok(Task::Destroy(Target {
                    name: name.clone(),
                    generation: Some(claim.generation),
                    placement: machine.spec.placement.clone(),
                    instance: machine.status.instance().cloned(),
                    minion: None,
                })),
                Some(_) => Err(Failure::new(code::FORBIDDEN, format!("{name} belongs to no group"))),
            });
            plan.tasks.insert(name, task.unwrap_or_else(Task::Fail));
        }
        Ok(plan)
    }

    /// Each record checks this again when its turn comes. A hard map passes a group's machines over.
    pub(super) async fn spare_protected(&self, plan: &mut Plan, is_map: bool) -> Result<(), Failure> {
        let ends_a_record = |task: &Task| match task {
            Task::Destroy(target) => target.generation.is_some(),
            Task::Create(create) => create.order.replaces.is_some(),
            _ => false,
        };
        let doomed = plan.tasks.iter().filter(|(_, task)| ends_a_record(task)).map(|(name, _)| name.clone());
        for (name, record) in self.records_of(doomed.collect()).await? {
            let Ok(claim) = record else { continue };
            if claim.machine.as_ref().is_some_and(|machine| machine.spec.is_in_group()) {
                match plan.tasks.remove(&name) {
                    Some(Task::Destroy(_)) if is_map => continue,
                    _ => plan.tasks.insert(name.clone(), Task::Fail(membership_of(&name, &claim.owner()))),
                };
            } else if claim.machine.as_ref().is_some_and(|machine| machine.is_protected()) {
                plan.tasks.insert(name.clone(), Task::Fail(protection_of(&name)));
            }
            plan.owners.insert(name, claim.owner());
        }
        Ok(())
    }
}

impl Plan {
    /// A job that would end a protected machine does nothing at all.
    pub(super) fn unless_protected(mut self) -> Self {
        let is_refused = |task: &Task| matches!(task, Task::Fail(why) if why.is(code::PROTECTED));
        if self.tasks.values().any(is_refused) {
            self.tasks.retain(|_, task| is_refused(task));
            self.incomplete =
                Some(Failure::new(code::PROTECTED, "a machine is protected, so nothing was changed"));
        }
        self
    }
}
