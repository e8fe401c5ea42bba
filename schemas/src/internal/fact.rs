//! What the coordinator's records are told. Each fact is for one record, and may come twice, late or out of order.

use super::{
    StepId,
    balancer::{BALANCERS, Balancer, DNS, Membership, Withdrawal},
    cloud::{Handover, Prepared},
    deploy::Enrolment,
    fleets::Delegate,
    images::BakedImage,
    inventory::{NameStatus, Target},
    machine::Policy,
    resolve::OnFailure,
};
use crate::{event::Event, prelude::*, request::Lifetime};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    Machine(MachineName, Box<MachineFact>),
    Launch(LaunchId, LaunchFact),
    Job(JobId, JobFact),
}

impl Fact {
    pub fn machine(name: MachineName, fact: MachineFact) -> Self {
        Self::Machine(name, Box::new(fact))
    }

    /// A worker's answer to the command that carried this step id.
    pub fn answer(step_id: StepId, answer: Answer) -> Self {
        Self::machine(step_id.machine.clone(), MachineFact::Answer { step_id, answer })
    }
}

impl Stored for Fact {
    fn subject(&self) -> String {
        let kind = match self {
            Self::Machine(..) => "machine",
            Self::Launch(..) => "launch",
            Self::Job(..) => "job",
        };
        format!("{}.{kind}", subject::FACT)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    LookedUp(NameStatus),
    /// It lacks only its labels. `Started` or `Failed` follows, under the same step id.
    Running(Instance),
    Started(Instance),
    Enrolled,
    GrainsSet,
    Healthy,
    Drained,
    StatesApplied,
    /// With the balancers that it is in now.
    Balanced(Vec<Membership>),
    /// `previous` is the state that the instance was in.
    Terminated {
        previous: Option<InstanceState>,
    },
    KeyRemoved,
    KeyRestored,
    /// With the instance as it is now.
    Adjusted(Instance),
    Failed(Failure),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MachineFact {
    /// A job wants this machine.
    Admit(Box<Order>),
    /// A job wants an instance that exists to become this machine or, with `replaces`, to give way to it.
    TakeOver {
        order: Box<Order>,
        target: Target,
    },
    /// All that it requires is ready.
    Release {
        job: JobId,
        master: Option<Instance>,
    },
    /// The job gives this machine up, unless `if_unknown` and it is admitted already.
    Withdraw {
        job: JobId,
        why: Failure,
        if_unknown: bool,
    },
    Destroy {
        job: JobId,
        target: Target,
    },
    Amend {
        job: JobId,
        target: Target,
        protect: Option<bool>,
        lifetime: Option<Lifetime>,
    },
    Adopt {
        job: JobId,
        target: Target,
        /// If it had a record under another name, that record's policy. Otherwise its tags say what guards it.
        #[serde(default, skip_serializing_if = "is_default")]
        policy: Option<Policy>,
        #[serde(default, skip_serializing_if = "is_default")]
        created_by: Option<String>,
    },
    Forget {
        job: JobId,
        target: Target,
    },
    /// It leaves its balancers for the task, and returns once it is healthy.
    Roll {
        job: JobId,
        target: Target,
        task: request::RollTask,
    },
    /// The cloud has given notice of the instance.
    Notice {
        instance: String,
        withdrawal: Withdrawal,
    },
    /// Its balancers may not be as its record wants them. These have been found to lack it.
    Mend {
        step_id: StepId,
        missing: Vec<Balancer>,
    },
    /// These, of an instance that has gone, have been removed.
    LeftBalancers(Vec<Membership>),
    /// A person is about to stop or start the instance.
    Power {
        instance: String,
        is_off: bool,
    },
    Answer {
        #[serde(rename = "ticket")]
        step_id: StepId,
        answer: Answer,
    },
    /// A launch offers it a place.
    #[serde(rename = "seat")]
    Invite {
        #[serde(rename = "ticket")]
        step_id: StepId,
        launch: LaunchId,
    },
    /// What came of the launch for this member.
    #[serde(rename = "landed")]
    Launched {
        #[serde(rename = "ticket")]
        step_id: StepId,
        launch: LaunchId,
        #[serde(rename = "landing")]
        outcome: LaunchOutcome,
    },
    /// A sweep found that the instance has ended.
    Vanished {
        generation: u64,
        instance: Instance,
    },
    /// The cloud now describes the instance so. The step id is the record's from before the cloud was asked.
    Seen {
        #[serde(rename = "ticket")]
        step_id: StepId,
        instance: Instance,
        /// The provider that leads to it now, if the one on record has gone from the files.
        #[serde(default, skip_serializing_if = "is_default")]
        provider: Option<String>,
    },
    /// The instance has been given another name, so this record no longer speaks for it.
    Renamed {
        instance: String,
    },
    /// The record's time is due.
    Tick,
}

impl MachineFact {
    /// The job that it comes from.
    pub fn job(&self) -> Option<&JobId> {
        match self {
            Self::Admit(order) | Self::TakeOver { order, .. } => Some(&order.job),
            Self::Release { job, .. }
            | Self::Withdraw { job, .. }
            | Self::Destroy { job, .. }
            | Self::Amend { job, .. }
            | Self::Forget { job, .. }
            | Self::Roll { job, .. }
            | Self::Adopt { job, .. } => Some(job),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LaunchOutcome {
    Instance(Box<Instance>),
    /// Fewer were launched than asked for.
    LeftOver,
    NoCapacity(Failure),
    Rejected(Failure),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LaunchFact {
    /// These machines are to be invited.
    Open(Vec<Enqueue>),
    #[serde(rename = "seated")]
    Replied {
        #[serde(rename = "ticket")]
        step_id: StepId,
        #[serde(rename = "taken")]
        joined: bool,
    },
    /// In the order of launch indexes, with no gap.
    Launched(Vec<Instance>),
    /// It is certain that this launch has no living instance and never will.
    Rejected {
        failure: Failure,
        capacity: bool,
    },
    /// A machine has waited long for its outcome.
    Inquire(StepId),
    Tick,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobFact {
    Open {
        kind: String,
        request: Digest,
        #[serde(default, skip_serializing_if = "is_default")]
        actor: Option<String>,
    },
    /// Planning has ended. With `incomplete`, the members go ahead but the job fails for what is missing.
    Planned {
        members: BTreeMap<MachineName, Member>,
        /// Where they are stored.
        roster: Content,
        incomplete: Option<Failure>,
    },
    Refused(Failure),
    /// The access rules want another person's word first.
    NeedsApproval {
        proposal: Content,
        summary: String,
        expires: Time,
    },
    Approved(crate::access::Actor),
    Rejected {
        by: String,
        why: Failure,
    },
    /// Every member has been told.
    Dispatched,
    /// A member has ended, as this event says.
    Settled(Box<Event>),
    /// The fleet-controller has taken the job on.
    Delegated(Delegate),
    /// The fleet-controller is still at it.
    UnderWay,
    /// The fleet or the image is as asked, or this is why not.
    Concluded(Option<Failure>),
    Cancel,
    Tick,
}

/// A job's wish for a machine.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Order {
    pub job: JobId,
    #[serde(default, skip_serializing_if = "is_default")]
    pub actor: Option<String>,
    pub profile: String,
    pub placement: Placement,
    /// None for an existing host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub launch: Option<Prepared>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub enrolment: Option<Enrolment>,
    pub template: TemplateId,
    pub on_failure: OnFailure,
    #[serde(default, skip_serializing_if = "is_default")]
    pub requires: Vec<MachineName>,
    /// Enrol it even if it is ready, as a group asks when a member comes back into service.
    #[serde(default, skip_serializing_if = "is_default")]
    pub again: bool,
    /// Wait for a `Release`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub held: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub master_instance: Option<Instance>,
    /// Which size and subnet or zone to try next.
    #[serde(default, skip_serializing_if = "is_default")]
    pub choice: u32,
    /// Whether this order made the instance. Only then may its failure or cancellation end it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub launched: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub owner: Owner,
    #[serde(default, skip_serializing_if = "is_default")]
    pub protect: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub lifetime: Option<Span>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub balancers: Vec<Balancer>,
    /// The id of the instance whose place it takes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replaces: Option<String>,
    /// It is ready only once it has passed its fleet's health check.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checks_health: bool,
    /// See [`crate::request::Apply::source`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<String>,
    /// It changes a machine that exists, and launches nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub update: Option<Update>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub spare: Option<request::SpareStep>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub image: Option<BakedImage>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Update {
    /// The id of the instance that the plan has seen.
    pub instance: Option<String>,
    /// The settings to bring about.
    pub keys: Vec<String>,
    pub restarts: bool,
    /// If the grains change: the names of those that the machine has been given.
    pub earlier_grains: Option<Vec<String>>,
    /// No difference is left afterwards, so the machine has the order's template from then on.
    pub is_complete: bool,
    /// The order's owner becomes the machine's.
    pub adopts: bool,
}

impl Update {
    pub fn changes_balancers(&self) -> bool {
        self.keys.iter().any(|key| [BALANCERS, DNS].contains(&key.as_str()))
    }
}

impl Order {
    /// Those that have a bridge.
    pub fn masters(&self) -> Masters {
        self.enrolment.as_ref().map(|enrolment| enrolment.masters.clone()).unwrap_or_default()
    }
    pub fn handover(&self) -> Option<&Handover> {
        self.launch.as_ref()?.handover.as_ref()
    }

    /// Its launch settings, if it can take anything over from the instance that it follows.
    pub fn as_successor(&self) -> Option<Sealed<super::cloud::LaunchSettings>> {
        let launch = self.launch.as_ref()?;
        launch.handover.as_ref()?.is_in_same_place.then(|| launch.settings.clone())
    }
}

/// A machine of a job, as it was planned.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Member {
    /// Members that must end well before this one starts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requires: Vec<MachineName>,
    /// In a rollout, it waits for every member of a lower batch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub batch: u32,
    /// Whether later batches wait for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_in_rollout: bool,
    /// The new master that it enrols with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub master: Option<MachineName>,
    /// What is to be destroyed or acted on. It is resolved once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target: Option<Target>,
}

impl Member {
    /// Whether the job says when it may start.
    pub fn waits(&self) -> bool {
        !self.requires.is_empty() || self.batch > 0
    }

    /// The job itself tells such a member's machine, when its turn has come.
    pub fn is_held_destroy(&self) -> bool {
        self.target.is_some() && !self.requires.is_empty()
    }
}

/// A machine's wish for a place in a launch. The coordinator gathers these into batches.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Enqueue {
    #[serde(rename = "ticket")]
    pub step_id: StepId,
    pub labels: Labels,
    pub launch: Prepared,
    pub choice: u32,
}
