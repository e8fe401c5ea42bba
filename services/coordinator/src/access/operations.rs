//! From a plan to all that it would do, in the terms of the access rules.

use natron_access::Operation;
use natron_schemas::{
    Failure, MachineName, Owner,
    access::Right,
    code,
    fleet::{FleetChange, FleetRequest, FleetSpec},
    internal::{
        fleets::{Review, ReviewFleet},
        inventory::Target,
        resolve::{Resolve, Wanted},
    },
    request::{
        Action, Adopt, Amend, Apply, ApplyMap, Destroy, DestroyInOrder, MapEntry, Provision, Release,
        Replace, Retry, Submission,
    },
};

use crate::{
    Coordinator,
    plan::{Create, Plan, Subject, Task},
    record::Claim,
};

/// What a request of this kind needs, whatever its plan.
pub fn rights_for(request: &Submission) -> &'static [Right] {
    match request {
        // That would hand machines to the fleet-controller, which no rule binds.
        Submission::ApplyMap(map) if map.owner.is_fleet() || map.owner.is_group() => &[Right::Admin],
        Submission::Provision(_) | Submission::Apply(_) | Submission::ApplyMap(_) | Submission::Retry(_) => {
            &[Right::Create]
        }
        Submission::Destroy(_) | Submission::DestroyInOrder(_) | Submission::Release(_) => &[Right::Destroy],
        Submission::Replace(_) => &[Right::Create, Right::Destroy],
        Submission::Fleet(FleetRequest { change: FleetChange::Destroy | FleetChange::Pause, .. }) => {
            &[Right::Destroy]
        }
        Submission::Fleet(_) => &[Right::Create],
        Submission::Action(_) => &[Right::Act],
        Submission::Amend(_) => &[Right::Protect],
        Submission::Adopt(_) => &[Right::Adopt],
        Submission::Cancel(_) => &[Right::Cancel],
        _ => &[Right::Admin],
    }
}

/// As far as they can be read without a plan.
pub fn names_in(request: &Submission) -> Vec<MachineName> {
    match request {
        Submission::Provision(Provision { names, .. })
        | Submission::Destroy(Destroy { names, .. })
        | Submission::DestroyInOrder(DestroyInOrder { destroy: Destroy { names, .. }, .. })
        | Submission::Retry(Retry { names, .. })
        | Submission::Replace(Replace { names, .. })
        | Submission::Release(Release { names, .. })
        | Submission::Amend(Amend { names, .. })
        | Submission::Adopt(Adopt { names, .. })
        | Submission::Action(Action { names, .. }) => names.clone(),
        Submission::Apply(Apply { machines, .. })
        | Submission::ApplyMap(ApplyMap { apply: Apply { machines, .. }, .. }) => {
            machines.iter().map(|entry| entry.name.clone()).collect()
        }
        Submission::Fleet(fleet) => vec![Owner::fleet(&fleet.name).as_str().into()],
        _ => Vec::new(),
    }
}

impl Coordinator {
    pub(super) async fn operations(
        &self,
        request: &Submission,
        plan: &Plan,
    ) -> Result<Vec<Operation>, Failure> {
        let action = match request {
            Submission::Fleet(fleet) => return self.fleet_operations(fleet).await,
            Submission::Action(action) => Some(action.action.clone()),
            _ => None,
        };
        let records = self.records_of(plan.tasks.keys().cloned().collect()).await?;
        let mut operations = Vec::new();
        for (name, task) in &plan.tasks {
            let claim = records.get(name).and_then(|record| record.as_ref().ok());
            let on = |right, target: &Target| on_target(right, target, claim);
            match task {
                Task::Create(create) => operations.extend(of_create(name, create, claim)?),
                // It is given a record if it is to be protected.
                Task::Keep { .. } => {
                    if let Some(create) = plan.wanted.get(name).filter(|create| create.order.protect) {
                        operations.extend(of_create(name, create, claim)?);
                    }
                }
                Task::Destroy(target) => operations.push(on(Right::Destroy, target)),
                Task::Adopt(target) => operations.push(on(Right::Adopt, target)),
                Task::Amend(target) => operations.push(on(Right::Protect, target)),
                Task::Act(subject) => {
                    let operation = match subject {
                        Subject::Machine(target) => on(Right::Act, target),
                        Subject::Provider(_) => Operation::new(Right::Act),
                    };
                    operations.push(Operation { action: action.clone(), ..operation });
                }
                Task::Absent | Task::Fail(_) => {}
            }
        }
        Ok(operations)
    }

    async fn fleet_operations(&self, request: &FleetRequest) -> Result<Vec<Operation>, Failure> {
        let Review { present, wanted } = self.bus.call(&ReviewFleet(request.clone())).await?;
        let on_members = |right, spec: &FleetSpec, profile: &str| -> Vec<Operation> {
            let names: Vec<_> = match spec.names.are_numbered() {
                true => (1..=spec.count.max(1)).map(|number| spec.names.with(number)).collect(),
                false => vec![spec.names.with("{id}")],
            };
            let fleet = Some(request.name.clone());
            let on = |name| Operation {
                fleet: fleet.clone(),
                count: 0,
                ..Operation::on(right, name, Some(profile))
            };
            names.into_iter().map(on).collect()
        };
        let mut operations: Vec<_> =
            present.iter().flat_map(|spec| on_members(Right::Destroy, spec, &spec.profile)).collect();
        let Some(spec) = wanted else { return Ok(operations) };

        let FleetSpec { profile, overrides, sealed_overrides, .. } = spec.clone();
        let machines = vec![MapEntry { profile, name: spec.names.with(1), overrides }];
        let (sealed_machines, only, overrides) = Default::default();
        let wanted = Wanted::Map { machines, sealed_machines, only, overrides, sealed_overrides };
        let member = self.bus.call(&Resolve { wanted, preview: true }).await?.machines.pop();
        let member = member.ok_or_else(|| Failure::new(code::INTERNAL, "nothing was resolved"))?;
        let mut overrides = member.overridden.ok_or_else(old_resolver)?;
        // Both run what the request chooses on the members.
        overrides.extend(spec.health.function.as_ref().map(|_| "health".into()));
        overrides.extend(spec.drain.as_ref().map(|_| "drain".into()));
        let mut members = on_members(Right::Create, &spec, &member.profile);
        if let Some(first) = members.first_mut() {
            (first.overrides, first.count) = (overrides, spec.count as usize);
        }
        operations.extend(members);
        Ok(operations)
    }
}

fn of_create(name: &MachineName, create: &Create, claim: Option<&Claim>) -> Result<Vec<Operation>, Failure> {
    let overrides = create.overridden.clone().ok_or_else(old_resolver)?;
    let own = Operation { overrides, ..Operation::on(Right::Create, name, Some(&create.order.profile)) };
    let holder =
        claim.and_then(|claim| claim.machine.as_ref()).filter(|machine| machine.status.assets().is_some());
    let other = match (&create.existing, holder) {
        (Some(old), _) if create.order.replaces.is_some() => Some(on_target(Right::Destroy, old, claim)),
        (Some(taken), _) => Some(Operation { count: 0, ..on_target(Right::Adopt, taken, None) }),
        // It is resumed, and may have been made from another profile.
        (None, Some(machine)) => Some(Operation {
            count: 0,
            ..Operation::on(Right::Create, name, machine.spec.profile.as_deref())
        }),
        (None, None) => None,
    };
    Ok([own].into_iter().chain(other).collect())
}

/// A machine is judged by its own name and profile, whatever the request has called it.
fn on_target(right: Right, target: &Target, claim: Option<&Claim>) -> Operation {
    let instance = target.instance.as_ref();
    match claim.and_then(|claim| claim.machine.as_ref()).filter(|_| target.generation.is_some()) {
        Some(machine) => Operation::on(right, &target.name, machine.spec.profile.as_deref()),
        None => Operation::on(
            right,
            instance.and_then(|instance| instance.name.as_ref()).unwrap_or(&target.name),
            instance.and_then(|instance| instance.profile.as_deref()),
        ),
    }
}

fn old_resolver() -> Failure {
    Failure::new(
        code::NEEDS_UPGRADE,
        "access rules need a later config-resolver than the one that has answered",
    )
}
