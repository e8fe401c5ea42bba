//! Read-only questions for clients, on `natron.v1.query.*`.
//!
//! A reply is `{ok: ...}` or `{error: {code, message}}`, in JSON if the question was.

use crate::{call, event::Counts, prelude::*, request::Request};

/// The body of every reply.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ReplyOf_{T}")]
pub enum Reply<T> {
    Ok(T),
    Error(Failure),
}

/// Machines, as the cloud has them now, joined with their records.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Machines {
    /// Empty means all.
    pub names: Vec<MachineName>,
    pub provider: Option<String>,
    pub location: Option<String>,
    /// Answer from the records alone, without asking any cloud.
    pub records_only: bool,
    /// Include instances that have ended but are still listed.
    pub terminated: bool,
    /// Include each instance's `details`.
    pub details: bool,
    /// The `next` of the page before.
    pub after: Option<String>,
    /// Fewer may come, so that a page fits in one message.
    pub limit: Option<u32>,
}
call!(Machines => MachinePage, subject::QUERY_MACHINES);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MachinePage {
    pub machines: Vec<MachineView>,
    /// Places that could not be read. Machines there may be missing from the list.
    pub unreadable: Vec<Failure>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub next: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MachineView {
    /// The instance id, if it has no name.
    pub name: MachineName,
    /// A step, `ready` or `failed`; with no record, `unmanaged`, `orphan` or `other-installation`.
    pub status: String,
    pub placement: Placement,
    #[serde(default, skip_serializing_if = "is_default")]
    pub instance: Option<Instance>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub profile: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub minion: Option<String>,
    /// The job that is working on it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub job: Option<JobId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<Failure>,
}

/// Jobs of the last seven days, newest first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Jobs {
    pub job: Option<JobId>,
    pub after: Option<String>,
    pub limit: Option<u32>,
}
call!(Jobs => JobPage, subject::QUERY_JOBS);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobPage {
    pub jobs: Vec<JobView>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub next: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobView {
    pub job: JobId,
    /// The kind of request.
    pub kind: String,
    pub created: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    pub finished: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ok: Option<bool>,
    pub total: u32,
    pub counts: Counts,
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<Failure>,
}

/// What a provision, apply or destroy request would do. Its job id is not used.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    pub request: Request,
    #[serde(default, skip_serializing_if = "is_default")]
    pub after: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub limit: Option<u32>,
}
call!(Plan => PlanPage, subject::QUERY_PLAN);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlanPage {
    /// Of the whole plan. Send it as the request's `confirmed`.
    pub digest: Digest,
    pub changes: Vec<Change>,
    pub warnings: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub next: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verb {
    Create,
    /// Go on with a machine that failed.
    Resume,
    Keep,
    Destroy,
    /// To be destroyed, but nowhere to be found.
    Absent,
    /// It would fail: see `error`.
    Fail,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub name: MachineName,
    pub verb: Verb,
    #[serde(default, skip_serializing_if = "is_default")]
    pub placement: Option<Placement>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub instance: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub profile: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub requires: Vec<MachineName>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub preview: Option<resolve::Preview>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<Failure>,
}

/// An action or function that only reads. Any other fails with `not_read_only`, and must be sent as a request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Inspect {
    pub action: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub names: Vec<MachineName>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub provider: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub location: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub args: BTreeMap<String, String>,
}
call!(Inspect => Vec<Inspected>, subject::QUERY_INSPECT);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Inspected {
    /// The machine or, for a function, the provider.
    pub name: MachineName,
    #[serde(default, skip_serializing_if = "is_default")]
    pub placement: Option<Placement>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub result: Option<Value>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<Failure>,
}

/// The providers and profiles that the resolver knows.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {}
call!(Config => ConfigView, subject::QUERY_CONFIG);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConfigView {
    /// Each alias with its drivers, supported or not.
    pub providers: BTreeMap<String, Vec<String>>,
    /// Each profile with its provider's alias.
    pub profiles: BTreeMap<String, String>,
}

/// The public xkey to seal things to.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SealingKey {}
call!(SealingKey => String, subject::QUERY_SEALING_KEY);
