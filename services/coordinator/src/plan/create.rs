//! Plans for new machines. A mistake anywhere fails the whole plan, so that nothing is launched.

use std::collections::{BTreeMap, BTreeSet};

use natron_schemas::{
    Code, Failure, JobId, MachineName, codec,
    internal::{
        balancer::Balancer,
        cloud::{List, Listing, Prepared, Selection},
        fact::Order,
        images::Wish,
        machine::{MachineRecord, Status},
        resolve::{Entries, Resolve, Resolved, Spec, UnpreparedLaunch, Wanted},
    },
    query::Verb,
    request::{Apply, MAX_MACHINES, MapEntry, Provision},
};

use super::{Create, KnownRecords, Plan, Purpose, Task};

/// A record holds its order, and parts of it again in its state and in a command.
const MAX_ORDER_BYTES: usize = 320 * 1024;

pub fn as_map(provision: &Provision) -> Apply {
    let Provision { job, profile, names, overrides, sealed_overrides, confirmed } = provision.clone();
    let entry = |name| MapEntry { profile: profile.clone(), name, overrides: Default::default() };
    Apply {
        overrides,
        sealed_overrides,
        confirmed,
        ..Apply::new(job, names.into_iter().map(entry).collect())
    }
}

pub fn to_resolve(map: &Apply, purpose: Purpose) -> Result<Resolve, Failure> {
    let Apply { machines, sealed_machines, only, overrides, sealed_overrides, hard, template, .. } =
        map.clone();
    if hard && !only.is_empty() {
        return Err(Failure::new(Code::BadRequest, "a hard map cannot be narrowed to some of its machines"));
    }
    let entries = Entries { machines, sealed_machines, only, overrides, sealed_overrides, template };
    Ok(Resolve { wanted: Wanted::Map(entries), preview: purpose == Purpose::Show })
}

pub fn check_resolved(map: &Apply, resolved: &Resolved) -> Result<(), Failure> {
    if map.hard && !resolved.hard_maps_enabled {
        let message = "a hard map destroys every machine that it does not name; \
                       set `enable_hard_maps: True` in the cloud file to allow that";
        return Err(Failure::new(Code::Forbidden, message));
    }
    if resolved.machines.is_empty() {
        return Err(Failure::new(Code::BadRequest, "the map names no machine"));
    }
    Ok(())
}

/// A plan of creates, with the mistakes that have been found so far.
#[derive(Default)]
pub struct Draft {
    pub(super) plan: Plan,
    mistakes: Vec<Failure>,
    /// Of the machines that are given an `instance_id`.
    pub(super) instance_ids: Vec<(MachineName, String)>,
    in_group: BTreeSet<MachineName>,
}

/// The machines of one launch that the cloud has refused to prepare.
pub struct Unlaunchable {
    why: Failure,
    launch: UnpreparedLaunch,
    creates: Vec<(MachineName, Box<Create>)>,
}

impl Draft {
    /// `prepared` has the cloud's answer for each of the launches.
    pub fn new(
        job: &JobId,
        resolved: Resolved,
        prepared: Vec<Result<Prepared, Failure>>,
    ) -> (Self, Vec<Unlaunchable>) {
        let Resolved { machines, launches, warnings, .. } = resolved;
        let launches: Vec<_> = launches.into_iter().zip(prepared).map(from_own_cloud).collect();
        let mut draft = Self { plan: Plan { warnings, ..Plan::default() }, ..Self::default() };
        let mut cloud_warnings = BTreeSet::new();
        let mut unlaunchable = BTreeMap::new();
        for spec in machines {
            let name = spec.name.clone();
            draft.instance_ids.extend(spec.instance_id.clone().map(|id| (name.clone(), id)));
            if spec.is_in_group {
                draft.in_group.insert(name.clone());
            }
            let balancers = spec.balancers.clone();
            let create = match spec.launch.map(|index| (index, launches.get(index as usize).cloned())) {
                None => create(job, spec, None, None),
                Some((_, Some((unprepared, Ok(mut launch))))) => {
                    let notes = launch.warnings.drain(..);
                    cloud_warnings.extend(notes.map(|note| format!("profile {}: {note}", spec.profile)));
                    create(job, spec, Some(launch), Some(unprepared))
                }
                Some((index, Some((launch, Err(why))))) => {
                    let wanted = create(job, spec, None, Some(launch.clone()));
                    let group = Unlaunchable { why, launch, creates: Vec::new() };
                    unlaunchable.entry(index).or_insert(group).creates.push((name, wanted));
                    continue;
                }
                Some((_, None)) => {
                    draft.mistakes.push(Failure::new(Code::Internal, "the resolver left out a launch"));
                    continue;
                }
            };
            for (balancer, origin) in balancers {
                if let Balancer::Cloud(balancer) = balancer {
                    let place = draft.plan.balancers.entry((create.order.placement.clone(), balancer));
                    place.or_insert((origin, Vec::new())).1.push(name.clone());
                }
            }
            draft.mistakes.extend(too_large(&name, &create));
            draft.plan.tasks.insert(name, Task::Create(create));
        }
        draft.plan.warnings.extend(cloud_warnings);
        (draft, unlaunchable.into_values().collect())
    }

    /// Settings that can no longer launch, say for a retired image, do not matter if all their machines exist.
    pub fn keep_or_refuse(
        &mut self,
        Unlaunchable { why, creates, .. }: Unlaunchable,
        listing: Option<Listing>,
    ) {
        let causes =
            creates.iter().map(|(_, it)| why.clone().context(format!("profile {}", it.order.profile)));
        let kept = listing.and_then(|listing| {
            let living = listing.instances.into_iter().rev().filter(|instance| !instance.state.is_over());
            let mut by_name: BTreeMap<_, _> = living.filter_map(|it| Some((it.name.clone()?, it))).collect();
            let instances: Option<Vec<_>> = creates.iter().map(|(name, _)| by_name.remove(name)).collect();
            Some((listing.placement, instances?))
        });
        let Some((placement, instances)) = kept else { return self.mistakes.extend(causes) };
        self.plan
            .warnings
            .extend(causes.take(1).map(|cause| format!("{cause}; its machines exist, and stay")));
        for ((name, mut wanted), instance) in creates.into_iter().zip(instances) {
            wanted.order.placement = placement.clone();
            self.plan.wanted.insert(name.clone(), wanted);
            self.plan
                .tasks
                .insert(name, Task::Keep { placement: placement.clone(), instance: Some(instance) });
        }
    }

    pub(super) fn refuse(&mut self, name: MachineName, mistake: Failure) {
        // One that has just left its group must not hold up the others.
        if self.in_group.contains(&name) {
            self.plan.fail(name, mistake);
        } else {
            self.mistakes.push(mistake);
        }
    }

    pub fn finish(self) -> Result<Plan, Failure> {
        Failure::join(self.mistakes).map_or(Ok(self.plan), Err)
    }
}

impl Unlaunchable {
    pub fn names(&self) -> Vec<MachineName> {
        self.creates.iter().map(|(name, _)| name.clone()).collect()
    }

    /// None if the machines could not be kept, whatever the cloud shows.
    pub fn to_list(&self, records: &KnownRecords) -> Option<List> {
        let is_whole = |record: &MachineRecord| matches!(record.status(), None | Some(Status::Ready(_)));
        if self.why.is(Code::Unavailable)
            || !records.values().all(|record| record.as_ref().is_ok_and(is_whole))
        {
            return None;
        }
        let only = Some(Selection { names: self.names(), ids: Vec::new() });
        Some(List { site: self.launch.site.clone(), account: None, only, details: false })
    }
}

impl Plan {
    pub fn check_size(&self) -> Result<(), Failure> {
        if self.tasks.len() > MAX_MACHINES {
            return Err(Failure::new(
                Code::TooLarge,
                format!("a job can have at most {MAX_MACHINES} machines"),
            ));
        }
        Ok(())
    }
}

/// Else one cloud's executor could steer a launch to another cloud.
fn from_own_cloud(
    (launch, prepared): (UnpreparedLaunch, Result<Prepared, Failure>),
) -> (UnpreparedLaunch, Result<Prepared, Failure>) {
    match prepared {
        Ok(prepared) if prepared.placement.driver != launch.site.driver => {
            let message = format!("the executor of {} answered for another cloud", launch.site);
            (launch, Err(Failure::new(Code::Forbidden, message)))
        }
        prepared => (launch, prepared),
    }
}

fn too_large(name: &MachineName, create: &Create) -> Option<Failure> {
    let size = codec::encode(&create.order).len();
    (size > MAX_ORDER_BYTES).then(|| {
        let message = format!(
            "the settings of {name} take {} KiB to store, and the limit is {}; put large data in a file under `file_map`",
            size >> 10,
            MAX_ORDER_BYTES >> 10
        );
        Failure::new(Code::TooLarge, message)
    })
}

fn create(
    job: &JobId,
    spec: Spec,
    mut launch: Option<Prepared>,
    unprepared: Option<UnpreparedLaunch>,
) -> Box<Create> {
    let image = launch.as_mut().and_then(|launch| launch.image.take());
    let wish =
        spec.bake.zip(launch.as_ref().zip(image.clone())).map(|((recipe, builder), (launch, base))| Wish {
            profile: spec.profile.clone(),
            placement: launch.placement.clone(),
            base,
            recipe,
            masters: spec.enrolment.as_ref().map(|enrolment| enrolment.masters.clone()).unwrap_or_default(),
            builder,
        });
    let order = Order {
        job: job.clone(),
        actor: None,
        profile: spec.profile,
        placement: launch
            .as_ref()
            .map_or_else(|| spec.site.in_account(""), |launch| launch.placement.clone()),
        launch,
        enrolment: spec.enrolment,
        template: spec.template,
        on_failure: spec.on_failure,
        requires: spec.requires.clone(),
        again: false,
        held: false,
        master_instance: None,
        choice: 0,
        launched: false,
        owner: Default::default(),
        protect: spec.protect,
        lifetime: spec.lifetime,
        balancers: spec.balancers.into_iter().map(|(balancer, _)| balancer).collect(),
        replaces: None,
        checks_health: false,
        source: None,
        update: None,
        spare: None,
        image: None,
    };
    Box::new(Create {
        order,
        requires: spec.requires,
        existing: None,
        verb: Verb::Create,
        kept: None,
        spec: spec.digest,
        preview: spec.preview,
        batch: None,
        baseline: spec.baseline,
        ignored: spec.ignored,
        notes: Vec::new(),
        wish,
        unprepared,
        image,
        overridden: spec.overridden,
        takes_over: spec.instance_id.is_some(),
    })
}
