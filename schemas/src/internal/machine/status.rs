//! How far a machine has come. Each variant holds just what its phase has.

use crate::{
    event::step,
    internal::{deploy::NewMaster, fact::Order},
    prelude::*,
    query::MachineStatus,
};

/// Where `earlier` is set, the order resumes a machine that failed for that reason.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// For the machines that it requires.
    Waiting {
        order: Order,
        existing: Option<Existing>,
    },
    Checking {
        order: Order,
        existing: Option<Existing>,
    },
    Queued {
        order: Order,
    },
    Launching {
        order: Order,
        launch: LaunchId,
    },
    /// No longer wanted, but only the launch knows whether there is an instance to end.
    Abandoning {
        teardown: Teardown,
        launch: LaunchId,
    },
    Starting {
        order: Order,
        instance: Instance,
        minion: Option<Minion>,
        earlier: Option<Failure>,
    },
    /// An existing host has no instance.
    Enrolling {
        order: Order,
        instance: Option<Instance>,
        minion: Minion,
        earlier: Option<Failure>,
        naming: Naming,
    },
    /// Its fleet checks its health.
    Verifying {
        order: Order,
        instance: Instance,
        minion: Minion,
    },
    /// It is added to its balancers.
    Joining {
        order: Order,
        instance: Instance,
        minion: Option<Minion>,
    },
    Ready(Assets),
    Failed {
        failure: Failure,
        assets: Option<Assets>,
    },
    /// It is taken out of its balancers.
    Leaving {
        teardown: Teardown,
        instance: Instance,
        minion: Option<Minion>,
    },
    /// It runs its fleet's drain state.
    Draining {
        teardown: Teardown,
        instance: Instance,
        minion: Minion,
    },
    /// It is stopped, so that it can be put back if its replacement fails.
    Parking {
        teardown: Teardown,
        instance: Instance,
        minion: Option<Minion>,
    },
    /// The key of the parked machine goes back on the master.
    RestoringKey {
        job: JobId,
        /// How many of its masters are done with.
        #[serde(default, skip_serializing_if = "is_default")]
        done: usize,
    },
    /// The parked instance gets its disks and address back, and runs again.
    Restoring {
        job: JobId,
        /// Why its key could not be put back.
        key_failure: Option<Failure>,
    },
    /// The machine is ready, and the parked instance is terminated.
    Retiring {
        job: JobId,
        assets: Assets,
    },
    /// It keeps its instance, and afterwards is ready or failed as before.
    Updating {
        job: JobId,
        assets: Assets,
        failure: Option<Failure>,
        work: Work,
    },
    Terminating {
        teardown: Teardown,
        instance: Instance,
        minion: Option<Minion>,
    },
    RemovingKey {
        teardown: Teardown,
        instance: Option<Instance>,
        minion: Minion,
        /// How many of its masters are done with.
        #[serde(default, skip_serializing_if = "is_default")]
        done: usize,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// Bring the cloud's tags in line with the record.
    Label,
    /// Carry out the order's `update`.
    Update(Box<Order>),
    /// The same, once only the minion's part of it is left.
    Grains(Box<Order>),
    Forget,
    /// Leave every balancer, and then go on with this.
    Leave(Option<Box<Work>>),
    /// Be in just the balancers that the spec names.
    Join,
    /// Apply this state, or the highstate.
    States(Option<String>),
    Reboot,
    /// The end of a roll: prove healthy, and then as `Join`.
    Return {
        rebooted: Option<Time>,
    },
}

impl Work {
    pub fn order(&self) -> Option<&Order> {
        match self {
            Self::Update(order) | Self::Grains(order) => Some(order),
            Self::Leave(next) => next.as_ref()?.order(),
            _ => None,
        }
    }
}

/// A batch is named one call at a time, so enrolment can begin while the executor is still at the step before.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Naming {
    #[default]
    Done,
    Pending,
    /// Enrolment has ended, with this failure or none. The machine comes to rest once it has its name.
    Awaited(Option<Failure>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Minion {
    pub id: String,
    /// Those that may have its key.
    pub masters: Vec<Master>,
    /// Whether the key came from before this record.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopted: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Master {
    /// Those of the machine's spec, each of which has a bridge.
    Local,
    /// A machine of its own map, which is reached over SSH.
    New(NewMaster),
}

impl Minion {
    pub fn new(id: String, has_local_master: bool, new_master: Option<NewMaster>) -> Self {
        let master = if has_local_master { Some(Master::Local) } else { new_master.map(Master::New) };
        Self { id, masters: Vec::from_iter(master), adopted: false }
    }

    pub fn has_local_master(&self) -> bool {
        self.masters.contains(&Master::Local)
    }
}

/// What there is to destroy.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "nearly every machine has an instance")]
pub enum Assets {
    Instance(Instance, Option<Minion>),
    Key(Minion),
}

/// A ready or failed machine that an order has found under its name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Existing {
    pub assets: Assets,
    pub failure: Option<Failure>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Teardown {
    pub cause: Cause,
    /// The destroy jobs that wait for it.
    pub jobs: Vec<JobId>,
    /// The create that is rolled back, or that goes on afterwards.
    pub order: Option<Order>,
    /// What the machine counts as having failed of, should it stay.
    pub failure: Option<Failure>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Destroy,
    /// A destroy of a machine that had no record. If it fails, no record stays.
    DestroyUnrecorded,
    /// The order failed or was withdrawn, for this reason.
    Rollback(Failure),
    /// The instance ended by itself.
    Vanished,
    /// It gives way to the order.
    Replace,
    Expired,
}

/// A status without its data.
#[derive(Debug, Clone, PartialEq)]
pub enum Phase {
    /// There is no machine of this name.
    Vacant,
    Waiting,
    Checking,
    Queued,
    Launching(LaunchId),
    Starting,
    Enrolling,
    Verifying,
    Joining,
    Ready,
    Failed,
    Leaving,
    Draining,
    Parking,
    RestoringKey,
    Restoring,
    Retiring,
    Updating,
    Terminating,
    RemovingKey,
}

impl Phase {
    pub fn name(&self) -> &'static str {
        self.names().0
    }

    /// As a listing shows it.
    pub fn shown(&self) -> MachineStatus {
        self.names().1
    }

    fn names(&self) -> (&'static str, MachineStatus) {
        match self {
            Self::Vacant => ("vacant", MachineStatus::Destroyed),
            Self::Waiting => (step::WAITING, MachineStatus::Waiting),
            Self::Checking => (step::CHECKING, MachineStatus::Checking),
            Self::Queued => (step::QUEUED, MachineStatus::Queued),
            Self::Launching(_) => (step::LAUNCHING, MachineStatus::Launching),
            Self::Starting => (step::STARTING, MachineStatus::Starting),
            Self::Enrolling => (step::ENROLLING, MachineStatus::Enrolling),
            Self::Verifying => (step::VERIFYING, MachineStatus::Verifying),
            Self::Joining => (step::JOINING, MachineStatus::Joining),
            Self::Leaving => (step::LEAVING, MachineStatus::Leaving),
            Self::Ready => ("ready", MachineStatus::Ready),
            Self::Failed => ("failed", MachineStatus::Failed),
            Self::Draining => (step::DRAINING, MachineStatus::Draining),
            Self::Parking => (step::PARKING, MachineStatus::Parking),
            Self::RestoringKey | Self::Restoring => (step::RESTORING, MachineStatus::Restoring),
            Self::Retiring => (step::RETIRING, MachineStatus::Retiring),
            Self::Updating => (step::UPDATING, MachineStatus::Updating),
            Self::Terminating => (step::TERMINATING, MachineStatus::Terminating),
            Self::RemovingKey => (step::REMOVING_KEY, MachineStatus::RemovingKey),
        }
    }

    /// Whether nothing is under way.
    pub fn is_at_rest(&self) -> bool {
        matches!(self, Self::Vacant | Self::Ready | Self::Failed)
    }
}

impl Assets {
    pub fn of(instance: Option<Instance>, minion: Option<Minion>) -> Option<Self> {
        match instance {
            Some(instance) => Some(Self::Instance(instance, minion)),
            None => minion.map(Self::Key),
        }
    }

    pub fn instance(&self) -> Option<&Instance> {
        self.parts().0
    }

    pub fn into_parts(self) -> (Option<Instance>, Option<Minion>) {
        match self {
            Self::Instance(instance, minion) => (Some(instance), minion),
            Self::Key(minion) => (None, Some(minion)),
        }
    }

    fn parts(&self) -> (Option<&Instance>, Option<&Minion>) {
        match self {
            Self::Instance(instance, minion) => (Some(instance), minion.as_ref()),
            Self::Key(minion) => (None, Some(minion)),
        }
    }
}

impl Status {
    /// None if there is nothing to keep a record of.
    pub fn at_rest(assets: Option<Assets>, failure: Option<Failure>) -> Option<Self> {
        match failure {
            Some(failure) => Some(Self::Failed { failure, assets }),
            None => assets.map(Self::Ready),
        }
    }

    /// The rest that it returns to, if all it does is balancing that no job waits for.
    pub fn apart_from_upkeep(&self) -> Option<Self> {
        match self {
            Self::Updating { job, assets, failure, work: Work::Join | Work::Leave(None) }
                if *job == JobId::system() =>
            {
                Self::at_rest(Some(assets.clone()), failure.clone())
            }
            _ => None,
        }
    }

    pub fn phase(&self) -> Phase {
        match self {
            Self::Waiting { .. } => Phase::Waiting,
            Self::Checking { .. } => Phase::Checking,
            Self::Queued { .. } => Phase::Queued,
            Self::Launching { launch, .. } | Self::Abandoning { launch, .. } => {
                Phase::Launching(launch.clone())
            }
            Self::Starting { .. } => Phase::Starting,
            Self::Enrolling { .. } => Phase::Enrolling,
            Self::Verifying { .. } => Phase::Verifying,
            Self::Joining { .. } | Self::Updating { work: Work::Join | Work::Return { .. }, .. } => {
                Phase::Joining
            }
            Self::Leaving { .. } | Self::Updating { work: Work::Leave(_), .. } => Phase::Leaving,
            Self::Ready(_) => Phase::Ready,
            Self::Draining { .. } => Phase::Draining,
            Self::Parking { .. } => Phase::Parking,
            Self::RestoringKey { .. } => Phase::RestoringKey,
            Self::Restoring { .. } => Phase::Restoring,
            Self::Retiring { .. } => Phase::Retiring,
            Self::Updating { .. } => Phase::Updating,
            Self::Failed { .. } => Phase::Failed,
            Self::Terminating { .. } => Phase::Terminating,
            Self::RemovingKey { .. } => Phase::RemovingKey,
        }
    }

    pub fn order(&self) -> Option<&Order> {
        match self {
            Self::Waiting { order, .. }
            | Self::Checking { order, .. }
            | Self::Queued { order }
            | Self::Launching { order, .. }
            | Self::Starting { order, .. }
            | Self::Enrolling { order, .. }
            | Self::Joining { order, .. }
            | Self::Verifying { order, .. } => Some(order),
            _ => self.teardown()?.order.as_ref(),
        }
    }

    pub fn teardown(&self) -> Option<&Teardown> {
        match self {
            Self::Leaving { teardown, .. }
            | Self::Parking { teardown, .. }
            | Self::Draining { teardown, .. }
            | Self::Abandoning { teardown, .. }
            | Self::Terminating { teardown, .. }
            | Self::RemovingKey { teardown, .. } => Some(teardown),
            _ => None,
        }
    }

    pub fn teardown_mut(&mut self) -> Option<&mut Teardown> {
        match self {
            Self::Leaving { teardown, .. }
            | Self::Parking { teardown, .. }
            | Self::Draining { teardown, .. }
            | Self::Abandoning { teardown, .. }
            | Self::Terminating { teardown, .. }
            | Self::RemovingKey { teardown, .. } => Some(teardown),
            _ => None,
        }
    }

    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Waiting { existing, .. } | Self::Checking { existing, .. } => {
                existing.as_ref()?.failure.as_ref()
            }
            Self::Starting { earlier, .. } | Self::Enrolling { earlier, .. } => earlier.as_ref(),
            Self::Failed { failure, .. } => Some(failure),
            Self::Updating { failure, .. } => failure.as_ref(),
            _ => self.teardown()?.failure.as_ref(),
        }
    }

    pub fn naming(&self) -> &Naming {
        match self {
            Self::Enrolling { naming, .. } => naming,
            _ => &Naming::Done,
        }
    }

    pub fn instance(&self) -> Option<&Instance> {
        self.parts().0
    }

    pub fn minion(&self) -> Option<&Minion> {
        self.parts().1
    }

    pub fn assets(&self) -> Option<Assets> {
        Assets::of(self.instance().cloned(), self.minion().cloned())
    }

    pub fn holds(&self, instance: &str) -> bool {
        self.instance().is_some_and(|held| held.id == instance)
    }

    /// The job that is working on it.
    pub fn job(&self) -> Option<&JobId> {
        if let Self::RestoringKey { job, .. }
        | Self::Restoring { job, .. }
        | Self::Retiring { job, .. }
        | Self::Updating { job, .. } = self
        {
            return Some(job);
        }
        let destroyer = self.teardown().and_then(|teardown| teardown.jobs.first());
        destroyer.or(self.order().map(|order| &order.job))
    }

    /// What to tell another job while this one is at work.
    pub fn busy(&self, name: &MachineName) -> Failure {
        let holder =
            self.job().map(|job| format!("; follow it with `natron watch {job}`")).unwrap_or_default();
        Failure::new(Code::Busy, format!("{name} is busy ({}){holder}", self.phase().name()))
    }

    fn parts(&self) -> (Option<&Instance>, Option<&Minion>) {
        match self {
            Self::Waiting { existing: Some(Existing { assets, .. }), .. }
            | Self::Checking { existing: Some(Existing { assets, .. }), .. }
            | Self::Ready(assets)
            | Self::Retiring { assets, .. }
            | Self::Updating { assets, .. }
            | Self::Failed { assets: Some(assets), .. } => assets.parts(),
            Self::Starting { instance, minion, .. }
            | Self::Joining { instance, minion, .. }
            | Self::Leaving { instance, minion, .. }
            | Self::Parking { instance, minion, .. }
            | Self::Terminating { instance, minion, .. } => (Some(instance), minion.as_ref()),
            Self::Enrolling { instance, minion, .. } | Self::RemovingKey { instance, minion, .. } => {
                (instance.as_ref(), Some(minion))
            }
            Self::Verifying { instance, minion, .. } | Self::Draining { instance, minion, .. } => {
                (Some(instance), Some(minion))
            }
            _ => (None, None),
        }
    }
}
