//! Jobs that wait for another person's word.

use crate::{fleet::PlannedFleet, prelude::*, query::PlanPage};

/// Only a job's actor and those who can approve it may see it. Each reply has the job as it was waiting.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Decide {
    Show(JobId),
    /// As `show`, for a caller who means to approve. One who may not is refused, and the history says so.
    Review(JobId),
    Approve {
        job: JobId,
        /// That of the plan which the approver has read.
        digest: Digest,
    },
    Reject {
        job: JobId,
        #[serde(default)]
        reason: Option<String>,
    },
}

impl Decide {
    pub fn job(&self) -> &JobId {
        match self {
            Self::Show(job) | Self::Review(job) | Self::Approve { job, .. } | Self::Reject { job, .. } => job,
        }
    }
}

/// What a waiting job would do.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Proposal {
    pub job: JobId,
    pub actor: String,
    pub expires: Time,
    /// The job fails with `plan_changed` unless it would still do exactly this.
    pub digest: Digest,
    /// For people: a line for each thing that the access rules have judged.
    pub operations: Vec<String>,
    /// Of a request that creates, replaces, adopts or destroys.
    pub plan: Option<PlanPage>,
    /// Of a change to a fleet.
    pub fleet: Option<PlannedFleet>,
    /// Why the caller cannot approve it.
    pub objection: Option<Failure>,
}
