//! Works out what a request means, asking the other services and changing nothing.

mod adoption;
mod create;
mod existing;
pub mod order;
mod retry;
mod take_over;

use std::collections::BTreeMap;

use natron_schemas::{
    Digest, Failure, Instance, MachineName, Placement, Site, code,
    internal::{
        fact::{Member, Order},
        inventory::Target,
    },
    query::{Change, Preview, Verb},
    request::{Apply, Destroy, Provision, Request},
};

use crate::Coordinator;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Show,
    Run,
}

#[derive(Default)]
pub struct Plan {
    pub tasks: BTreeMap<MachineName, Task>,
    pub warnings: Vec<String>,
    /// Why there may be machines that it has missed.
    pub incomplete: Option<Failure>,
}

pub enum Task {
    Create(Box<Create>),
    Keep {
        placement: Placement,
        instance: Option<Instance>,
    },
    Destroy(Target),
    Adopt(Target),
    Act(Subject),
    /// To be destroyed if it exists, and it does not.
    Absent,
    Fail(Failure),
}

pub struct Create {
    pub order: Order,
    /// The members that it waits for.
    pub requires: Vec<MachineName>,
    /// The instance to take over, in place of a launch.
    pub existing: Option<Target>,
    /// `Resume` once it is known that there is a machine to go on with.
    pub verb: Verb,
    /// That machine's instance.
    pub kept: Option<Instance>,
    pub spec: Digest,
    pub preview: Option<Preview>,
}

impl Create {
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
    Machine(Target),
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

impl Coordinator {
    pub(crate) async fn plan(&self, request: &Request, purpose: Purpose) -> Result<Plan, Failure> {
        match request {
            Request::Provision(provision) => self.plan_map(&as_map(provision), purpose).await,
            Request::Apply(apply) => self.plan_map(apply, purpose).await,
            Request::Retry(retry) => self.plan_retry(retry).await,
            Request::Destroy(destroy) => self.plan_destroy(destroy).await,
            Request::Action(action) => self.plan_action(action).await,
            Request::Adopt(adopt) => self.plan_adoption(adopt).await,
            Request::Cancel(_) => Ok(Plan::default()),
        }
    }
}

fn as_map(provision: &Provision) -> Apply {
    let Provision { job, profile, names, overrides, sealed_overrides, confirmed } = provision.clone();
    let entry = |name| natron_schemas::request::MapEntry {
        profile: profile.clone(),
        name,
        overrides: Default::default(),
    };
    let machines = names.into_iter().map(entry).collect();
    Apply {
        job,
        machines,
        sealed_machines: None,
        only: Vec::new(),
        overrides,
        sealed_overrides,
        hard: false,
        confirmed,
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
            Digest::of(&(name, verb, placement, instance, create, task.fixed_target()))
        };
        Digest::of(&self.tasks.iter().map(essence).collect::<Vec<_>>())
    }

    pub fn if_confirmed(self, request: &Request) -> Result<Self, Failure> {
        match request {
            Request::Provision(Provision { confirmed: Some(confirmed), .. })
            | Request::Apply(Apply { confirmed: Some(confirmed), .. })
            | Request::Destroy(Destroy { confirmed: Some(confirmed), .. })
                if *confirmed != self.digest() =>
            {
                let message = "the machines or the configuration changed after the plan was shown; run the command again";
                Err(Failure::new(code::PLAN_CHANGED, message))
            }
            _ => Ok(self),
        }
    }

    pub fn members(&self) -> impl Iterator<Item = (MachineName, Member)> {
        self.tasks.iter().filter(|(_, task)| !matches!(task, Task::Absent)).map(|(name, task)| {
            let mut member = Member { target: task.fixed_target(), ..Member::default() };
            if let Task::Create(create) = task {
                let new_master =
                    create.order.enrolment.as_ref().and_then(|enrolment| enrolment.new_master.as_ref());
                (member.requires, member.master) =
                    (create.requires.clone(), new_master.map(|master| master.name.clone()));
            }
            (name.clone(), member)
        })
    }
}

impl Task {
    /// The least that singles the machine out, since a job's record holds one for each member.
    pub fn fixed_target(&self) -> Option<Target> {
        let target = match self {
            Self::Destroy(target) | Self::Adopt(target) => target,
            Self::Act(subject) => subject.target()?,
            Self::Create(_) | Self::Keep { .. } | Self::Absent | Self::Fail(_) => return None,
        };
        let unrecorded = target.instance.as_ref().filter(|_| target.generation.is_none());
        let instance = unrecorded.map(|instance| Instance { id: instance.id.clone(), ..Instance::default() });
        Some(Target { instance, ..target.clone() })
    }

    pub fn change(&self, name: &MachineName) -> Change {
        let bare = |verb| Change {
            name: name.clone(),
            verb,
            placement: None,
            instance: None,
            profile: None,
            requires: Vec::new(),
            preview: None,
            error: None,
        };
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
                ..existing(create.verb, &create.order.placement, &create.kept)
            },
            Self::Keep { placement, instance } => existing(Verb::Keep, placement, instance),
            Self::Destroy(target) => existing(Verb::Destroy, &target.placement, &target.instance),
            Self::Adopt(_) | Self::Act(_) => bare(Verb::Keep),
            Self::Absent => bare(Verb::Absent),
            Self::Fail(failure) => Change { error: Some(failure.clone()), ..bare(Verb::Fail) },
        }
    }
}
