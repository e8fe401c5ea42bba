//! What other services may know of the coordinator's machines and launches.
//!
//! These are read-only views of a few frozen fields in its buckets. They need no coordinator to be running, and no
//! permission that the first release's bus lacks.

use super::{StepId, inventory::name_mismatch};
use crate::{event::Kind, prelude::*};

/// Raised by a change to a record that an older release would misread. A record of a later format is never touched,
/// and one with unknown fields is only read.
///
/// Format 2 adds protection, expiry, replacement, fleets and groups, and only a record that has one of those is written in
/// it. Release 0.1.0 rewrites a record of format 1 without the fields that it does not know, so each of those must be
/// safe to lose.
pub const FORMAT: u32 = 2;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MachineSummary {
    pub name: MachineName,
    pub generation: u64,
    attempt: u32,
    pub phase: Phase,
    /// When the phase began.
    pub since: Time,
    /// None while the name is vacant.
    pub placement: Option<Placement>,
    pub instance: Option<Instance>,
    pub profile: Option<String>,
    pub minion: Option<Minion>,
    pub failure: Option<Failure>,
    /// The last instance that Natron ended under this name.
    pub ended: Option<String>,
    #[serde(default)]
    pub owner: Owner,
    #[serde(default)]
    pub policy: Policy,
    pub created_by: Option<String>,
    order: Option<JobAtWork>,
    teardown: Option<JobsAtWork>,
    last_job: Option<JobId>,
    #[serde(default)]
    past: Vec<JobDone>,
}

/// What may or must end a machine. It passes to the machine's replacement.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Policy {
    #[serde(default, skip_serializing_if = "is_default")]
    pub protected: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub expiry: Option<Expiry>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Expiry {
    pub at: Time,
    pub is_announced: bool,
}

impl Expiry {
    pub fn at(at: Time) -> Self {
        Self { at, is_announced: false }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct JobAtWork {
    job: JobId,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct JobsAtWork {
    #[serde(default)]
    jobs: Vec<JobId>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct JobDone {
    job: JobId,
    outcome: Kind,
}

impl MachineSummary {
    pub fn step_id(&self) -> StepId {
        StepId { machine: self.name.clone(), generation: self.generation, attempt: self.attempt }
    }

    /// A generation is taken from the clock. An adopted instance is older than its record.
    pub fn created(&self) -> Time {
        let launched = self.instance.as_ref().and_then(|instance| instance.launched);
        launched.unwrap_or(Time(u64::MAX)).min(Time(self.generation))
    }

    /// Whether there is anything to destroy.
    pub fn holds_something(&self) -> bool {
        self.instance.is_some() || self.minion.is_some()
    }

    /// Whether it is to be destroyed.
    pub fn is_ending(&self) -> bool {
        self.teardown.is_some()
    }

    pub fn destroy_jobs(&self) -> &[JobId] {
        self.teardown.as_ref().map_or(&[], |teardown| &teardown.jobs)
    }

    /// The job that is working on it.
    pub fn job(&self) -> Option<&JobId> {
        self.destroy_jobs().first().or(self.order.as_ref().map(|order| &order.job))
    }

    /// The job that made, adopted or failed to make it. Records of the first release have only their recent jobs.
    pub fn last_job(&self) -> Option<&JobId> {
        let recent = || self.past.iter().rev().find(|past| past.outcome != Kind::Exists);
        self.last_job.as_ref().or_else(|| Some(&recent()?.job))
    }

    pub fn name_mismatch(&self, seen: &Instance, now: Time) -> Option<String> {
        name_mismatch(&self.name, seen, now.since(self.since))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// There is no machine of this name.
    Vacant,
    Waiting,
    Checking,
    Queued,
    Launching(LaunchId),
    Starting,
    Enrolling,
    Ready,
    Failed,
    Terminating,
    RemovingKey,
}

impl Phase {
    pub fn name(&self) -> &'static str {
        use event::step;
        match self {
            Self::Vacant => "vacant",
            Self::Waiting => step::WAITING,
            Self::Checking => step::CHECKING,
            Self::Queued => step::QUEUED,
            Self::Launching(_) => step::LAUNCHING,
            Self::Starting => step::STARTING,
            Self::Enrolling => step::ENROLLING,
            Self::Ready => "ready",
            Self::Failed => "failed",
            Self::Terminating => step::TERMINATING,
            Self::RemovingKey => step::REMOVING_KEY,
        }
    }

    /// Whether nothing is under way.
    pub fn is_at_rest(&self) -> bool {
        matches!(self, Self::Vacant | Self::Ready | Self::Failed)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Minion {
    pub id: String,
    /// Whether its key is on the master beside the bridge.
    pub local_master: bool,
    /// Whether the key came from before this record.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopted: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LaunchSummary {
    phase: String,
}

impl LaunchSummary {
    /// Whether its members have been told what came of it.
    pub fn is_settled(&self) -> bool {
        self.phase == "settled"
    }
}
