//! A name, and the machine that has it. The coordinator writes these records, and every service reads them as they are.

mod service;
mod spec;
mod status;

pub use self::{
    service::Service,
    spec::{Declaration, Expiry, Policy, Spec, map_mark, membership_of, namesake_map, protection_of},
    status::{Assets, Cause, Existing, Master, Minion, Naming, Phase, Status, Teardown, Work},
};
use super::{
    StepId,
    cloud::LaunchSettings,
    inventory::{NameCheck, Target, name_mismatch},
};
use crate::{
    event::{Event, Kind},
    prelude::*,
};

/// It stays for a while after the machine has gone, to know stale facts when it sees them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MachineRecord {
    pub name: MachineName,
    pub generation: u64,
    pub attempt: u32,
    /// When the phase began.
    pub since: Time,
    /// How often the phase's command has been repeated. Deadlines count these, so time with no service running is free.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reminders: u32,
    /// None while the name is vacant.
    pub machine: Option<Machine>,
    /// How the last machine was asked for, if it vanished, so that a retry can make it again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub vanished: Option<Declaration>,
    /// The last instance that Natron ended under this name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended: Option<String>,
    /// Recent jobs that are done with this name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub past: Vec<PastJob>,
    /// The machine that is being replaced, for as long as it may have to be put back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parked: Option<Box<Parked>>,
    /// What the name's last instance has left behind, for the next one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub left: Option<Box<Left>>,
    /// A job is told how it has ended only once what must follow is done.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outcome: Option<Box<Event>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub service: Service,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Parked {
    /// The job that replaces it.
    pub job: JobId,
    pub generation: u64,
    pub spec: Spec,
    pub instance: Instance,
    pub minion: Option<Minion>,
    pub failure: Option<Failure>,
    /// The prepared settings of its replacement, if that is in the same place.
    pub successor: Option<Sealed<LaunchSettings>>,
    /// Whether the replacement has been told to end.
    pub is_given_up: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Left {
    pub placement: Placement,
    /// It is over, and has as `assets` those that may have outlived it.
    pub instance: Instance,
}

impl Left {
    /// None if there are no such assets.
    pub fn by(placement: &Placement, instance: &Instance, assets: Vec<Asset>) -> Option<Box<Self>> {
        let instance = Instance { state: InstanceState::Terminated, assets, ..instance.clone() };
        (!instance.assets.is_empty()).then(|| Box::new(Self { placement: placement.clone(), instance }))
    }

    /// The protection of a machine holds for what it leaves. That of a member is its fleet's to give and to lift.
    pub fn is_protected(&self) -> bool {
        self.instance.guards.protected && !self.instance.guards.owner.is_fleet()
    }

    /// What an instance leaves if it ends by itself.
    pub fn after_crash(placement: &Placement, instance: &Instance) -> Option<Box<Self>> {
        let lasting = instance.assets.iter().filter(|asset| asset.outlives_a_crash());
        Self::by(placement, instance, lasting.cloned().collect())
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub spec: Spec,
    pub status: Status,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PastJob {
    pub job: JobId,
    pub time: Time,
    pub outcome: Kind,
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<Failure>,
}

impl MachineRecord {
    pub fn vacant(name: MachineName, since: Time) -> Self {
        Self {
            name,
            generation: 0,
            attempt: 0,
            since,
            reminders: 0,
            machine: None,
            vanished: None,
            ended: None,
            past: Vec::new(),
            parked: None,
            left: None,
            outcome: None,
            service: Service::default(),
        }
    }

    pub fn step_id(&self) -> StepId {
        StepId { machine: self.name.clone(), generation: self.generation, attempt: self.attempt }
    }

    pub fn spec(&self) -> Option<&Spec> {
        Some(&self.machine.as_ref()?.spec)
    }

    pub fn status(&self) -> Option<&Status> {
        Some(&self.machine.as_ref()?.status)
    }

    pub fn phase(&self) -> Phase {
        self.status().map_or(Phase::Vacant, Status::phase)
    }

    pub fn placement(&self) -> Option<&Placement> {
        Some(&self.spec()?.placement)
    }

    pub fn profile(&self) -> Option<&str> {
        self.spec()?.profile.as_deref()
    }

    pub fn instance(&self) -> Option<&Instance> {
        self.status()?.instance()
    }

    pub fn masters(&self) -> Masters {
        self.spec().map(|spec| spec.masters.clone()).unwrap_or_default()
    }

    pub fn minion(&self) -> Option<&Minion> {
        self.status()?.minion()
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.status()?.failure()
    }

    /// The job that is working on it.
    pub fn job(&self) -> Option<&JobId> {
        self.status()?.job()
    }

    /// The job that is working on it or, at rest, the one that made it.
    pub fn latest_job(&self) -> Option<&JobId> {
        self.job().or(self.spec()?.last_job.as_ref().filter(|_| self.phase().is_at_rest()))
    }

    pub fn policy(&self) -> Policy {
        self.spec().map(|spec| spec.policy).unwrap_or_default()
    }

    pub fn owner(&self) -> Owner {
        let of_vanished = || self.vanished.as_ref().map(|declaration| &declaration.owner);
        self.spec().map(|spec| &spec.owner).or_else(of_vanished).cloned().unwrap_or_default()
    }

    pub fn declaration(&self) -> Option<Declaration> {
        self.spec().map_or_else(|| self.vanished.clone(), Spec::declaration)
    }

    /// What singles out the machine that has the name now.
    pub fn target(&self) -> Option<Target> {
        Some(Target {
            name: self.name.clone(),
            generation: Some(self.generation),
            placement: self.placement()?.clone(),
            instance: self.instance().cloned(),
            minion: None,
        })
    }

    /// The same, also for a name that has only what its last instance has left.
    pub fn target_or_leftovers(&self) -> Option<Target> {
        self.target().or_else(|| {
            let placement = self.left.as_ref()?.placement.clone();
            Some(Target {
                name: self.name.clone(),
                generation: Some(self.generation),
                placement,
                instance: None,
                minion: None,
            })
        })
    }

    /// Every template that it may yet need.
    pub fn templates(&self) -> impl Iterator<Item = &TemplateId> {
        let own = self.spec().and_then(|spec| spec.template.as_ref());
        let ordered = self.status().and_then(Status::order).map(|order| &order.template);
        let updated = match self.status() {
            Some(Status::Updating { work, .. }) => work.order().map(|order| &order.template),
            _ => None,
        };
        let parked = self.parked.as_ref().and_then(|parked| parked.spec.template.as_ref());
        let vanished = self.vanished.as_ref().map(|declaration| &declaration.template);
        let specs = self.spec().into_iter().chain(self.parked.as_ref().map(|parked| &parked.spec));
        let in_part = specs.filter_map(|spec| spec.updated_to.as_ref());
        [own, ordered, updated, parked, vanished].into_iter().flatten().chain(in_part)
    }

    /// A generation is taken from the clock. An adopted instance is older than its record.
    pub fn created(&self) -> Time {
        let launched = self.instance().and_then(|instance| instance.launched);
        launched.unwrap_or(Time(u64::MAX)).min(Time(self.generation))
    }

    /// Whether there is anything to destroy.
    pub fn holds_something(&self) -> bool {
        self.instance().is_some() || self.minion().is_some() || self.parked.is_some()
    }

    /// Whether the name has disks or addresses that its next instance would take over.
    pub fn has_assets(&self) -> bool {
        self.left.is_some() || self.instance().is_some_and(|instance| !instance.assets.is_empty())
    }

    /// As a job would find it, since upkeep gives way to any job.
    #[must_use]
    pub fn without_upkeep(mut self) -> Self {
        if let Some(machine) = &mut self.machine
            && let Some(rest) = machine.status.apart_from_upkeep()
        {
            machine.status = rest;
        }
        self
    }

    /// Whether it is to be destroyed.
    pub fn is_ending(&self) -> bool {
        self.status().and_then(Status::teardown).is_some()
    }

    pub fn destroy_jobs(&self) -> &[JobId] {
        self.status().and_then(Status::teardown).map_or(&[], |teardown| &teardown.jobs)
    }

    pub fn name_mismatch(&self, seen: &Instance, now: Time) -> Option<String> {
        name_mismatch(&self.name, seen, now.since(self.since))
    }

    /// The question of whether this name is free in `placement`, given the machine that has it.
    pub fn name_check(&self, machine: Option<&Machine>, placement: Placement) -> NameCheck {
        let own = machine.and_then(|it| Some((it.spec.placement.clone(), it.status.instance()?.clone())));
        let parked = self.parked.as_ref().map(|parked| parked.instance.id.clone());
        NameCheck { name: self.name.clone(), placement, own, ended: parked.or(self.ended.clone()) }
    }
}

impl Machine {
    /// What its tags should say.
    pub fn guards(&self) -> Guards {
        let Spec { owner, policy, source, .. } = &self.spec;
        let failed = matches!(self.status, Status::Failed { .. } | Status::Updating { failure: Some(_), .. });
        let expires = policy.expiry.map(|expiry| expiry.at);
        Guards {
            owner: owner.clone(),
            source: source.as_deref().map(map_mark),
            protected: policy.protected,
            expires,
            failed,
            masters: self.spec.masters.clone(),
            base_image: self.spec.base_image.clone(),
            spare: self.spec.is_spare,
        }
    }

    /// One that failed before it had anything leaves nothing to protect.
    pub fn is_protected(&self) -> bool {
        self.spec.policy.protected && !matches!(self.status, Status::Failed { assets: None, .. })
    }
}
