//! Plans for machines that were asked for before, from what their records have kept of that.

use std::collections::{BTreeMap, BTreeSet};

use natron_schemas::{
    Failure, JobId, MachineName, Sealed, code,
    internal::resolve::{Resolve, Wanted},
    request::{MapEntry, Retry},
};

use super::{Plan, Purpose, Task};
use crate::{
    Coordinator,
    record::{Declaration, Status},
};

/// Keeps a call well within one message.
const BYTES_PER_CALL: usize = 512 * 1024;
/// Of the keys around each sealed value.
const SEAL_BYTES: usize = 160;

impl Coordinator {
    pub(super) async fn plan_retry(&self, retry: &Retry, purpose: Purpose) -> Result<Plan, Failure> {
        let mut plan = self.resolve_again(&retry.job, &retry.names, purpose).await?;
        self.restore_order(&mut plan).await?;
        if purpose != Purpose::Run {
            self.foresee_look_ups(&mut plan).await?;
            self.find_drift(&mut plan).await?;
        }
        Ok(plan)
    }

    /// Each machine as it was asked for, under today's files. It keeps its owner.
    pub(super) async fn resolve_again(
        &self,
        job: &JobId,
        names: &[MachineName],
        purpose: Purpose,
    ) -> Result<Plan, Failure> {
        let (mut plan, mut declarations) = (Plan::default(), BTreeMap::new());
        for (name, record) in self.records_of(names.to_vec()).await? {
            match record.map(|claim| claim.declaration().cloned()) {
                Ok(Some(declaration)) => drop(declarations.insert(name, declaration)),
                Ok(None) => {
                    let message = format!(
                        "Natron has no record of how {name} was asked for; create it again, or apply its map"
                    );
                    plan.tasks.insert(name, Task::Fail(Failure::new(code::NOT_FOUND, message)));
                }
                Err(failure) => drop(plan.tasks.insert(name, Task::Fail(failure))),
            }
        }
        for some in in_calls(declarations.values().map(|it| it.entries.clone()), sealed_size) {
            let resolved = self
                .bus
                .call(&Resolve { wanted: Wanted::Again(some), preview: purpose == Purpose::Show })
                .await?;
            let part = self.plan_specs(job, resolved).await?;
            plan.tasks.extend(part.tasks);
            plan.wanted.extend(part.wanted);
            plan.warnings.extend(part.warnings);
        }
        for (name, Declaration { requires, owner, .. }) in declarations {
            if let (Some(Task::Create(create)), _) | (_, Some(create)) =
                (plan.tasks.get_mut(&name), plan.wanted.get_mut(&name))
            {
                (create.order.requires, create.order.owner) = (requires, owner);
            }
        }
        Ok(plan)
    }

    /// Machines wait for what they require if that is retried too, and do not start while it has failed.
    async fn restore_order(&self, plan: &mut Plan) -> Result<(), Failure> {
        let requires: BTreeMap<_, _> =
            plan.creates().map(|(name, it)| (name.clone(), it.order.requires.clone())).collect();
        let members: BTreeSet<_> = plan.tasks.keys().cloned().collect();
        let others: BTreeSet<_> =
            requires.values().flatten().filter(|name| !members.contains(name)).cloned().collect();
        let others = self.records_of(others.into_iter().collect()).await?;
        let is_unready = |name: &&MachineName| {
            others.get(name).is_some_and(|record| {
                record.as_ref().is_ok_and(|other| !matches!(other.status(), None | Some(Status::Ready(_))))
            })
        };
        for (name, required) in requires {
            let Some(task) = plan.tasks.get_mut(&name) else { continue };
            if let Some(other) = required.iter().find(is_unready) {
                let message =
                    format!("it requires {other}, which is not ready; run `natron retry {other} {name}`");
                *task = Task::Fail(Failure::new(code::REQUIREMENT_FAILED, message));
            } else if let Task::Create(create) = task {
                create.requires = required.iter().filter(|other| members.contains(other)).cloned().collect();
            }
        }
        // Records from different versions of a map can require each other.
        super::order::sorted(&plan.members().collect()).map(drop)
    }
}

pub fn sealed_size(sealed: &Sealed<Vec<MapEntry>>) -> usize {
    sealed.bytes.0.len() + SEAL_BYTES
}

/// The items in order, in groups that each fit in one call.
pub fn in_calls<T>(items: impl IntoIterator<Item = T>, size_of: impl Fn(&T) -> usize) -> Vec<Vec<T>> {
    let (mut calls, mut room): (Vec<Vec<T>>, usize) = (Vec::new(), 0);
    for item in items {
        let size = size_of(&item);
        match calls.last_mut().filter(|_| size <= room) {
            Some(call) => call.push(item),
            None => {
                calls.push(vec![item]);
                room = BYTES_PER_CALL;
            }
        }
        room = room.saturating_sub(size);
    }
    calls
}
