//! Plans for machines that were asked for before, from what their records have kept of that.

use std::collections::{BTreeMap, BTreeSet};

use natron_schemas::{
    Failure, MachineName, Sealed, code,
    internal::resolve::{Resolve, Wanted},
    request::{MapEntry, Retry},
};

use super::{Plan, Task};
use crate::{
    Coordinator,
    record::{Declaration, Status},
};

/// Keeps a call well within one message.
const DECLARATION_BYTES_PER_CALL: usize = 512 * 1024;
/// Of the keys around each declaration.
const SEAL_BYTES: usize = 160;

type SealedEntries = Sealed<Vec<MapEntry>>;

impl Coordinator {
    pub(super) async fn plan_retry(&self, retry: &Retry) -> Result<Plan, Failure> {
        let (mut plan, mut declarations, mut requires) = (Plan::default(), Vec::new(), BTreeMap::new());
        for (name, record) in self.records_of(retry.names.clone()).await? {
            match record.map(|claim| claim.declaration().cloned()) {
                Ok(Some(Declaration { entries, requires: required })) => {
                    declarations.push(entries);
                    requires.insert(name, required);
                }
                Ok(None) => {
                    let message =
                        format!("Natron has no record of how {name} was asked for; create it again");
                    plan.tasks.insert(name, Task::Fail(Failure::new(code::NOT_FOUND, message)));
                }
                Err(failure) => drop(plan.tasks.insert(name, Task::Fail(failure))),
            }
        }
        for declarations in in_calls(declarations) {
            let resolved =
                self.bus.call(&Resolve { wanted: Wanted::Again(declarations), preview: false }).await?;
            let part = self.plan_specs(&retry.job, resolved).await?;
            plan.tasks.extend(part.tasks);
            plan.warnings.extend(part.warnings);
        }
        self.restore_order(&mut plan, requires).await?;
        Ok(plan)
    }

    /// Machines wait for what they require if that is retried too, and do not start while it has failed.
    async fn restore_order(
        &self,
        plan: &mut Plan,
        requires: BTreeMap<MachineName, Vec<MachineName>>,
    ) -> Result<(), Failure> {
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
                (create.order.held, create.order.requires) = (!create.requires.is_empty(), required);
            }
        }
        // Records from different versions of a map can require each other.
        super::order::refuse_loops(&plan.members().collect())
    }
}

fn in_calls(declarations: Vec<SealedEntries>) -> Vec<Vec<SealedEntries>> {
    let (mut calls, mut room): (Vec<Vec<SealedEntries>>, usize) = (Vec::new(), 0);
    for declaration in declarations {
        let size = declaration.bytes.0.len() + SEAL_BYTES;
        match calls.last_mut().filter(|_| size <= room) {
            Some(call) => call.push(declaration),
            None => {
                calls.push(vec![declaration]);
                room = DECLARATION_BYTES_PER_CALL;
            }
        }
        room = room.saturating_sub(size);
    }
    calls
}
