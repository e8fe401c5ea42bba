//! From what a request would do to the terms of the access rules.

use natron_access::Operation;
use natron_schemas::{
    Code, Failure, MachineName, Owner,
    access::Right,
    fleet::{FleetChange, FleetRequest, FleetSpec, RollAction},
    images::Bake,
    internal::{
        fleets::{Review, ReviewFleet},
        resolve::{Entries, Resolve, Wanted},
    },
    request::{
        Action, Adopt, Amend, Apply, Destroy, Forget, MapEntry, Provision, Release, Replace, Retry,
        Submission,
    },
};

use crate::{
    Coordinator,
    plan::{Deed, Plan, PlannedEffect},
};

/// The least that a request of this kind needs. Without it, no cloud is asked and no error of a plan is told.
pub fn rights_for(request: &Submission) -> &'static [Right] {
    match request {
        // That would hand machines to the fleet-controller, which no rule binds.
        Submission::Apply(Apply { owner: Some(owner), .. })
            if owner.is_fleet() || owner.is_group() || owner.is_image() =>
        {
            &[Right::Admin]
        }
        Submission::Provision(_) | Submission::Apply(_) | Submission::Retry(_) => &[Right::Create],
        Submission::Bake(Bake { template: None, .. }) => &[Right::Create],
        Submission::Destroy(_) | Submission::Release(_) => &[Right::Destroy],
        Submission::Replace(_) => &[Right::Create, Right::Destroy],
        Submission::Fleet(FleetRequest { change: FleetChange::Destroy | FleetChange::Pause, .. }) => {
            &[Right::Destroy]
        }
        Submission::Fleet(FleetRequest {
            change: FleetChange::Roll(RollAction::Highstate | RollAction::State(_) | RollAction::Reboot),
            ..
        }) => &[Right::Act],
        Submission::Fleet(FleetRequest { adopt: true, .. }) => &[Right::Create, Right::Adopt],
        Submission::Fleet(_) => &[Right::Create],
        Submission::Action(_) => &[Right::Act],
        Submission::Amend(_) => &[Right::Protect],
        Submission::Adopt(_) | Submission::Forget(_) => &[Right::Adopt],
        Submission::Cancel(_) => &[Right::Cancel],
        _ => &[Right::Admin],
    }
}

/// As far as they can be read without a plan.
pub fn names_in(request: &Submission) -> Vec<MachineName> {
    match request {
        Submission::Provision(Provision { names, .. })
        | Submission::Destroy(Destroy { names, .. })
        | Submission::Retry(Retry { names, .. })
        | Submission::Replace(Replace { names, .. })
        | Submission::Release(Release { names, .. })
        | Submission::Amend(Amend { names, .. })
        | Submission::Forget(Forget { names, .. })
        | Submission::Adopt(Adopt { names, .. })
        | Submission::Action(Action { names, .. }) => names.clone(),
        Submission::Apply(Apply { machines, .. }) => {
            machines.iter().map(|entry| entry.name.clone()).collect()
        }
        Submission::Fleet(fleet) => vec![Owner::fleet(&fleet.name).as_str().into()],
        Submission::Bake(bake) => vec![Owner::image(&bake.profile).as_str().into()],
        _ => Vec::new(),
    }
}

fn operation(PlannedEffect { machine, deed, .. }: PlannedEffect) -> Operation {
    let on = |right| match &machine {
        Some(machine) => Operation::on(right, &machine.name, machine.profile.as_deref()),
        None => Operation::new(right),
    };
    match deed {
        Deed::Create { overrides } => Operation { overrides, ..on(Right::Create) },
        Deed::Resume => Operation { count: 0, ..on(Right::Create) },
        Deed::TakeOver => Operation { count: 0, ..on(Right::Adopt) },
        Deed::Adopt => on(Right::Adopt),
        Deed::End | Deed::Expire => on(Right::Destroy),
        Deed::Amend => on(Right::Protect),
        Deed::Act(action) => Operation { action: Some(action), ..on(Right::Act) },
    }
}

impl Coordinator {
    pub(super) async fn operations(
        &self,
        request: &Submission,
        plan: &Plan,
    ) -> Result<Vec<Operation>, Failure> {
        if let Submission::Fleet(fleet) = request {
            return self.fleet_operations(fleet).await;
        }
        if let Submission::Bake(Bake { profile, location, .. }) = request {
            // It launches a machine that no `names` or `at_most` covers, so a limited rule must list it in `actions`.
            return Ok(vec![Operation {
                profile: Some(profile.clone()),
                overrides: Vec::from_iter(location.as_ref().map(|_| "location".into())),
                action: Some("bake".into()),
                ..Operation::new(Right::Create)
            }]);
        }
        let records = self.records_of(plan.tasks.keys().cloned().collect()).await?;
        Ok(plan.effects(request, &records).into_iter().map(operation).collect())
    }

    async fn fleet_operations(&self, request: &FleetRequest) -> Result<Vec<Operation>, Failure> {
        let Review { present, wanted, present_count, wanted_count, template, protects } =
            self.bus.call(&ReviewFleet(request.clone())).await?;
        let on_members = |right, spec: &FleetSpec, profile: &str| -> Vec<Operation> {
            let names: Vec<_> = if spec.names.are_numbered() {
                (1..=if right == Right::Create { wanted_count } else { present_count }.max(1))
                    .map(|number| spec.names.with(number))
                    .collect()
            } else {
                vec![spec.names.with("{id}")]
            };
            let fleet = Some(request.name.clone());
            let on = |name| Operation {
                fleet: fleet.clone(),
                count: 0,
                ..Operation::on(right, name, Some(profile))
            };
            names.into_iter().map(on).collect()
        };
        if let FleetChange::Roll(roll) = &request.change
            && *roll != RollAction::Replace
        {
            // A named state can do anything that the master's files allow, so it is an action of its own.
            let action = match roll {
                RollAction::Reboot => "reboot",
                RollAction::State(_) => "state",
                _ => "highstate",
            };
            let members = present.iter().flat_map(|spec| on_members(Right::Act, spec, &spec.profile));
            return Ok(members.map(|member| Operation { action: Some(action.into()), ..member }).collect());
        }
        let mut operations: Vec<_> =
            present.iter().flat_map(|spec| on_members(Right::Destroy, spec, &spec.profile)).collect();
        let Some(spec) = wanted else { return Ok(operations) };

        let FleetSpec { profile, overrides, sealed_overrides, .. } = spec.clone();
        let machines = vec![MapEntry { profile, name: spec.names.with(1), overrides }];
        let wanted = Wanted::Map(Entries { machines, sealed_overrides, template, ..Entries::default() });
        let member = self.bus.call(&Resolve { wanted, preview: true }).await?.machines.pop();
        let member = member.ok_or_else(|| Failure::new(Code::Internal, "nothing was resolved"))?;
        if protects && !member.protect {
            operations
                .extend(present.iter().flat_map(|spec| on_members(Right::Protect, spec, &spec.profile)));
        }
        let mut overrides = member.overridden;
        // Both run what the request chooses on the members.
        overrides.extend(spec.health.function.as_ref().map(|_| "health".into()));
        overrides.extend(spec.drain.as_ref().map(|_| "drain".into()));
        let mut members = on_members(Right::Create, &spec, &member.profile);
        if let Some(first) = members.first_mut() {
            first.overrides = overrides;
            first.count = (wanted_count + spec.spare_count()) as usize;
        }
        operations.extend(members);
        Ok(operations)
    }
}
