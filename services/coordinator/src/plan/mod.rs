//! Works out what a request means. Pure: [`crate::planner`] asks the questions that arise, and brings the answers.

mod adoption;
mod assets;
mod create;
mod drift;
mod effects;
mod existing;
mod look_up;
pub mod order;
mod ownership;
mod rename;
mod replace;
mod retry;
mod take_over;
#[cfg(test)]
mod tests;
mod update;

use std::collections::{BTreeMap, BTreeSet};

use natron_schemas::{
    Code, Digest, Failure, Instance, MachineName, Owner, Placement, Sealed, Site,
    internal::{
        balancer::CloudBalancer,
        fact::{Member, Order},
        images::Wish,
        inventory::Target,
        resolve::{Baseline, UnpreparedLaunch},
    },
    query::{AssetFate, Change, Drift, Fate, Preview, Verb},
    request::{RollTask, SpareStep, Submission},
};

use crate::lifecycle::stays_as_it_is;

pub use self::{
    assets::Heir,
    create::{Draft, Unlaunchable, as_map, check_resolved, to_resolve},
    drift::{DriftSearch, in_calls},
    effects::{Deed, KnownRecords, PlannedEffect},
    look_up::LookUp,
    replace::Replacement,
};

/// Keeps a call well within one message.
pub const NAMES_PER_CALL: usize = 500;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Show,
    Run,
    /// As `Run`, and it finds out which machines exist, so that only what will be done is judged.
    RunAfterLookUp,
}

#[derive(Default)]
pub struct Plan {
    pub tasks: BTreeMap<MachineName, Task>,
    pub warnings: Vec<String>,
    /// Why there may be machines that it has missed.
    pub incomplete: Option<Failure>,
    /// Of machines that exist.
    pub drift: BTreeMap<MachineName, Drift>,
    /// Of machines that are to be destroyed.
    pub owners: BTreeMap<MachineName, Owner>,
    /// What would have been made in place of each machine that is kept.
    pub wanted: BTreeMap<MachineName, Box<Create>>,
    /// What has given way to a refusal since the machine is protected. The access rules still judge it.
    pub guarded: BTreeMap<MachineName, Task>,
    /// The clouds' balancers that its machines would join, each with where it is written and those machines.
    pub balancers: BTreeMap<(Placement, CloudBalancer), (String, Vec<MachineName>)>,
    /// Whether it knows which of the machines to create exist.
    pub has_looked: bool,
}

pub enum Task {
    Create(Box<Create>),
    Keep {
        placement: Placement,
        instance: Option<Instance>,
    },
    Destroy(Target),
    Adopt(Target),
    Amend(Target),
    Forget(Target),
    Roll(Target, RollTask),
    Act(Subject),
    /// To be destroyed if it exists, and it does not.
    Absent,
    Fail(Failure),
}

#[derive(Clone)]
pub struct Create {
    pub order: Order,
    /// The members that it waits for.
    pub requires: Vec<MachineName>,
    /// Its place in a rollout.
    pub batch: Option<u32>,
    /// The instance to take over in place of a launch, or to replace.
    pub existing: Option<Target>,
    /// `Resume` once it is known that there is a machine to go on with.
    pub verb: Verb,
    /// That machine's instance.
    pub kept: Option<Instance>,
    pub spec: Digest,
    pub preview: Option<Preview>,
    /// The launch settings before they were prepared, and the id of their image.
    pub unprepared: Option<UnpreparedLaunch>,
    pub image: Option<String>,
    /// Whether its settings have an `instance_id`.
    pub takes_over: bool,
    /// See [`natron_schemas::internal::resolve::Spec::overridden`].
    pub overridden: Vec<String>,
    pub baseline: Sealed<Baseline>,
    /// `ignore_drift`.
    pub ignored: Vec<String>,
    /// What its user should know of what it takes over.
    pub notes: Vec<String>,
    /// With `bake`.
    pub wish: Option<Wish>,
}

impl Create {
    /// False if it is known to go on with an instance that exists.
    pub fn may_use_image(&self) -> bool {
        self.verb == Verb::Create && self.order.update.is_none() && self.order.spare != Some(SpareStep::Take)
    }
    /// An instance that is kept has the settings that it was launched with, not those of today's files.
    fn preview(&self) -> Option<Preview> {
        let mut preview = self.preview.clone()?;
        if let Some(Instance { image, size, zone, .. }) = self.kept.clone() {
            let actual = [("image", Some(image)), ("size", Some(size)), ("availability_zone", zone)];
            preview.settings =
                actual.into_iter().filter_map(|(key, value)| Some((key.into(), value?.into()))).collect();
        }
        Some(preview)
    }
}

/// What an action is for.
pub enum Subject {
    Machine(Box<Target>),
    Provider(Site),
}

impl Subject {
    pub fn target(&self) -> Option<&Target> {
        match self {
            Self::Machine(target) => Some(target),
            Self::Provider(_) => None,
        }
    }
}

impl Plan {
    /// Covers all that would be done, and nothing that changes by itself, such as an instance's state.
    pub fn digest(&self) -> Digest {
        let essence = |(name, task): (&MachineName, &Task)| {
            let create = match task {
                Task::Create(create) => {
                    Some((&create.spec, create.order.launch.as_ref().map(|launch| &launch.alike)))
                }
                _ => None,
            };
            let Change { verb, placement, instance, .. } = task.change(name);
            let digest = Digest::of(&(name, verb, placement, instance, create, task.fixed_target()));
            let digest =
                self.drift.get(name).map_or_else(|| digest.clone(), |drift| Digest::of(&(&digest, drift)));
            // Saved plans hold digests, so that of a plan which deletes nothing must stay as it is.
            let deleted = BTreeSet::from_iter(
                task.fates().into_iter().filter(|it| it.fate == Fate::Deleted).map(|it| it.id),
            );
            if deleted.is_empty() { digest } else { Digest::of(&(digest, deleted)) }
        };
        Digest::of(&self.tasks.iter().map(essence).collect::<Vec<_>>())
    }

    pub fn check_confirmed(&self, request: &Submission) -> Result<(), Failure> {
        if request
            .clone()
            .confirmed_mut()
            .and_then(Option::take)
            .is_some_and(|digest| digest != self.digest())
        {
            let message =
                "the machines or the configuration changed after the plan was shown; run the command again";
            return Err(Failure::new(Code::PlanChanged, message));
        }
        Ok(())
    }

    /// What is left to run, if this is the plan that the request has confirmed.
    pub fn for_running(mut self, request: &Submission) -> Result<Self, Failure> {
        self.check_confirmed(request)?;
        // Protection is stored in a record, so a kept machine that is to be protected must get one.
        let can_run = |create: &Create| create.order.launch.is_some() || create.unprepared.is_none();
        for (name, create) in
            std::mem::take(&mut self.wanted).into_iter().filter(|(_, it)| it.order.protect && can_run(it))
        {
            if let Some(kept @ Task::Keep { .. }) = self.tasks.get_mut(&name) {
                *kept = Task::Create(create);
            }
        }
        Ok(self.unless_protected())
    }

    /// Those that are to be created, or would have been.
    pub fn claimed_names(&self) -> Vec<MachineName> {
        let creates = self.tasks.iter().filter(|(_, task)| matches!(task, Task::Create(_)));
        creates.map(|(name, _)| name).chain(self.wanted.keys()).cloned().collect()
    }

    /// Those that exist, and would otherwise have been created.
    pub fn kept_names(&self) -> Vec<MachineName> {
        self.wanted.keys().cloned().collect()
    }

    pub fn extend(&mut self, part: Plan) {
        self.tasks.extend(part.tasks);
        self.wanted.extend(part.wanted);
        self.warnings.extend(part.warnings);
    }

    fn fail(&mut self, name: MachineName, why: Failure) {
        self.tasks.insert(name, Task::Fail(why));
    }

    pub fn creates(&mut self) -> impl Iterator<Item = (&MachineName, &mut Create)> {
        self.tasks.iter_mut().filter_map(|(name, task)| match task {
            Task::Create(create) => Some((name, &mut **create)),
            _ => None,
        })
    }

    /// With a warning for each machine that will not get what the files say.
    pub fn all_warnings(&self) -> Vec<String> {
        let resumed = self.tasks.iter().filter_map(|(name, task)| match task {
            Task::Create(create) if create.verb == Verb::Resume => {
                Some(format!("{name} is resumed: {}", stays_as_it_is(create.kept.as_ref()?)))
            }
            _ => None,
        });
        let notes = self.tasks.iter().flat_map(|(name, task)| {
            let notes = if let Task::Create(create) = task { &create.notes[..] } else { &[] };
            notes.iter().map(move |note| format!("{name}: {note}"))
        });
        self.warnings.iter().cloned().chain(notes).chain(resumed).collect()
    }

    pub fn changes(&self) -> Vec<Change> {
        let detail = |(name, task): (&MachineName, &Task)| {
            let (instance, create) = match task {
                Task::Create(create) => (create.kept.as_ref(), Some(create)),
                Task::Keep { instance, .. } | Task::Destroy(Target { instance, .. }) => {
                    (instance.as_ref(), None)
                }
                _ => (None, None),
            };
            let change = task.change(name);
            let asked = |key: &str| {
                let value = change.preview.as_ref()?.settings.get(key)?;
                Some(value.get(0).unwrap_or(value).as_str()?.to_owned())
            };
            let (size, image, zone) = match instance.cloned() {
                Some(Instance { size, image, zone, .. }) => (Some(size), Some(image), zone),
                None => (asked("size"), create.and_then(|it| it.image.clone()), asked("availability_zone")),
            };
            let launch = create.and_then(|create| create.order.launch.as_ref());
            Change {
                assets: task.fates(),
                pins: launch.map(|launch| launch.pins.clone()).unwrap_or_default(),
                replaces: create.is_some_and(|create| create.order.replaces.is_some()),
                restarts: create
                    .and_then(|create| create.order.update.as_ref())
                    .is_some_and(|update| update.restarts),
                owner: self.owners.get(name).cloned(),
                drift: self.drift.get(name).cloned().unwrap_or_default(),
                size,
                image,
                zone,
                ..change
            }
        };
        self.tasks.iter().map(detail).collect()
    }

    pub fn members(&self) -> impl Iterator<Item = (MachineName, Member)> {
        self.tasks.iter().filter(|(_, task)| !matches!(task, Task::Absent)).map(|(name, task)| {
            let mut member = Member { target: task.fixed_target(), ..Member::default() };
            if let Task::Create(create) = task {
                let new_master =
                    create.order.enrolment.as_ref().and_then(|enrolment| enrolment.new_master.as_ref());
                member.requires = create.requires.clone();
                member.master = new_master.map(|master| master.name.clone());
                member.batch = create.batch.unwrap_or(0);
                member.is_in_rollout = create.batch.is_some();
            }
            (name.clone(), member)
        })
    }
}

impl Task {
    /// What becomes of the data disks and static addresses of the instance that it ends or succeeds.
    fn fates(&self) -> Vec<AssetFate> {
        match self {
            Self::Destroy(target) => {
                target.instance.iter().flat_map(|it| &it.assets).map(|it| AssetFate::of(it, false)).collect()
            }
            Self::Create(create) => {
                let handover = create.order.launch.as_ref().and_then(|launch| launch.handover.as_ref());
                handover.map(|handover| handover.fates()).unwrap_or_default()
            }
            _ => Vec::new(),
        }
    }

    /// The least that singles the machine out, since a job's record holds one for each member.
    pub fn fixed_target(&self) -> Option<Target> {
        let target = match self {
            Self::Destroy(target)
            | Self::Adopt(target)
            | Self::Amend(target)
            | Self::Forget(target)
            | Self::Roll(target, _) => target,
            Self::Act(subject) => subject.target()?,
            Self::Create(_) | Self::Keep { .. } | Self::Absent | Self::Fail(_) => return None,
        };
        let unrecorded = target.instance.as_ref().filter(|_| target.generation.is_none());
        let instance = unrecorded.map(|instance| Instance { id: instance.id.clone(), ..Instance::default() });
        Some(Target { instance, ..target.clone() })
    }

    pub fn change(&self, name: &MachineName) -> Change {
        let bare = |verb| Change::new(name.clone(), verb);
        let existing = |verb, placement: &Placement, instance: &Option<Instance>| Change {
            placement: Some(placement.clone()),
            instance: instance.as_ref().map(|instance| instance.id.clone()),
            ..bare(verb)
        };
        match self {
            Self::Create(create) => Change {
                profile: Some(create.order.profile.clone()),
                requires: create.requires.clone(),
                preview: create.preview(),
                instance: create.order.replaces.clone().or(create.kept.as_ref().map(|kept| kept.id.clone())),
                ..existing(create.verb, &create.order.placement, &create.kept)
            },
            Self::Keep { placement, instance } => existing(Verb::Keep, placement, instance),
            Self::Destroy(target) => existing(Verb::Destroy, &target.placement, &target.instance),
            Self::Adopt(target) => existing(Verb::Update, &target.placement, &target.instance),
            Self::Amend(_) | Self::Forget(_) | Self::Roll(..) | Self::Act(_) => bare(Verb::Keep),
            Self::Absent => bare(Verb::Absent),
            Self::Fail(failure) => Change { error: Some(failure.clone()), ..bare(Verb::Fail) },
        }
    }
}
