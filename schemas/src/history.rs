//! Who did what to each machine. Entries outlive the machine and its job.

use crate::prelude::*;

/// On `natron.v1.history.<name>`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "HistoryEntry")]
pub struct Entry {
    pub time: Time,
    pub actor: String,
    /// Who has let the actor do it, if the job waited for that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approved_by: Option<String>,
    pub job: JobId,
    pub kind: Kind,
    /// The machine, `fleet:NAME` or `token:WHO`. None for a refusal that concerns none.
    pub name: Option<MachineName>,
    /// The kind of the job.
    pub request: Option<String>,
    pub profile: Option<String>,
    pub placement: Option<Placement>,
    /// The instance's id.
    pub instance: Option<String>,
    /// For people.
    pub message: Option<String>,
    pub error: Option<Failure>,
}

impl Entry {
    pub fn new(
        actor: impl Into<String>,
        job: JobId,
        kind: Kind,
        name: Option<MachineName>,
        time: Time,
    ) -> Self {
        Self {
            time,
            actor: actor.into(),
            job,
            kind,
            name,
            approved_by: None,
            request: Default::default(),
            profile: Default::default(),
            placement: Default::default(),
            instance: Default::default(),
            message: Default::default(),
            error: Default::default(),
        }
    }
}

impl Stored for Entry {
    fn subject(&self) -> String {
        format!("{}.{}", subject::HISTORY, subject::token(self.name.as_ref().map_or("", MachineName::as_str)))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[schemars(rename = "HistoryKind")]
#[non_exhaustive]
pub enum Kind {
    Created,
    Adopted,
    Changed,
    Destroyed,
    Failed,
    /// The access rules did not allow it.
    Refused,
    /// It ended behind Natron's back.
    Vanished,
    /// The job has begun to wait for approval.
    Asked,
    Approved,
    /// By someone, or by Natron when its time was up.
    Rejected,
    /// A kind from a later release.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

/// The latest entries, oldest first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct History {
    pub name: Option<MachineName>,
    pub actor: Option<String>,
    pub since: Option<Time>,
    /// 1,000 unless given, and at most 100,000.
    pub limit: Option<u32>,
}

impl History {
    pub const USUAL_LIMIT: u32 = 1000;
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HistoryPage {
    pub entries: Vec<Entry>,
    /// Whether the limit has left earlier ones out.
    pub has_more: bool,
}
