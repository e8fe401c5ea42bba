//! Read-only questions for clients, on `natron.v1.query.*`.
//!
//! A reply is `{ok: ...}` or `{error: {code, message}}`, in JSON if the question was.

mod explain;
mod plan;

pub use self::{
    explain::{Explain, Explained, Written},
    plan::{AssetFate, Change, Difference, Drift, Fate, Plan, PlanPage, Preview, Remedy, Verb},
};
use crate::{event::Counts, prelude::*};

/// The body of every reply.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ReplyOf_{T}")]
pub enum Reply<T> {
    Ok(T),
    Error(Failure),
}

/// One page of `items` in the order of `key`, and the cursor of the next page if there is one.
///
/// With no limit, a page is what fits in one message. A caller that takes its reply in frames can ask for all.
pub fn page<T: Serialize>(
    mut items: Vec<T>,
    key: impl Fn(&T) -> String,
    after: Option<&str>,
    limit: Option<u32>,
) -> (Vec<T>, Option<String>) {
    // Half of a message, because JSON is longer than msgpack.
    const BUDGET: usize = 512 * 1024;
    items.retain(|item| after.is_none_or(|after| key(item).as_str() > after));
    items.sort_by_cached_key(&key);
    let mut spent = 0;
    let fits = |item: &&T| {
        spent += codec::encode(item).len();
        spent <= BUDGET
    };
    let count = limit.map_or_else(|| items.iter().take_while(fits).count(), |limit| limit as usize).max(1);
    let next = items.get(count).and(items.get(count - 1)).map(key);
    items.truncate(count);
    (items, next)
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
    /// If each of `names` is on record, ask only the places on record. A namesake elsewhere is then left out.
    pub where_recorded: bool,
    /// Include instances that have ended but are still listed.
    pub terminated: bool,
    /// Include each instance's `details`.
    pub details: bool,
    /// The `next` of the page before.
    pub after: Option<String>,
    /// With none, a page is what fits in one message.
    pub limit: Option<u32>,
}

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
    pub status: MachineStatus,
    pub placement: Placement,
    #[serde(default, skip_serializing_if = "is_default")]
    pub instance: Option<Instance>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub profile: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub minion: Option<String>,
    /// The job that is working on it or, once it is `ready` or `failed`, the one that left it so.
    #[serde(default, skip_serializing_if = "is_default")]
    pub job: Option<JobId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<Failure>,
    /// None if it has no record.
    #[serde(default, skip_serializing_if = "is_default")]
    pub owner: Option<Owner>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub created: Option<Time>,
    /// The actor of the job that launched or adopted it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub created_by: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub protected: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub expires: Option<Time>,
    /// Those that have its key, if they have names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub masters: Masters,
    /// Why it is not in the balancers that its settings name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub out_of_service: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum MachineStatus {
    Waiting,
    Checking,
    Queued,
    Launching,
    Starting,
    Enrolling,
    Verifying,
    Parking,
    Restoring,
    Retiring,
    Updating,
    Ready,
    Failed,
    Joining,
    Leaving,
    Draining,
    Terminating,
    RemovingKey,
    /// Something else made it, and it has no record.
    Unmanaged,
    /// It has this installation's tags, and no record.
    Orphan,
    OtherInstallation,
    /// Natron made it, and it has ended.
    Destroyed,
    /// Its cloud or its record could not be read, or the cloud does not show it.
    #[serde(other)]
    Unknown,
}

impl std::fmt::Display for MachineStatus {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.pad(&wire_name(self))
    }
}

impl MachineView {
    /// Its place in a listing.
    pub fn cursor(&self) -> String {
        let id = self.instance.as_ref().map_or("", |instance| &instance.id);
        format!("{} {} {id}", self.name, self.placement.partition())
    }
}

/// Jobs of the last seven days, newest first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Jobs {
    pub job: Option<JobId>,
    pub after: Option<String>,
    pub limit: Option<u32>,
}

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
    /// None if its record names nobody.
    #[serde(default)]
    pub actor: Option<String>,
    /// For people: its fleet, or its first machines.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target: Option<String>,
    /// While it waits for approval: until when it does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaits_approval: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub approved_by: Option<String>,
    /// The id of its trace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trace: Option<String>,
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
