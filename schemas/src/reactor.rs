//! What the reactor's rules have done.

use crate::prelude::*;

/// One rule's answer to one event. It is kept for a week.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Firing {
    /// Derived from the rule's name and the event.
    pub id: String,
    pub rule: String,
    pub tag: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sender: Option<String>,
    /// When the event was stored.
    pub time: Time,
    /// When its timer began, for a rule with `unless`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waiting_since: Option<Time>,
    /// How many firings led to the event.
    pub hops: u32,
    pub status: FiringStatus,
    /// Why it was dropped, or how it failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<Failure>,
    pub actions: Vec<ActionReport>,
    /// How often it has been replayed.
    pub replays: u32,
    /// The event's data, for as long as a replay may need it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub data: Option<Value>,
    /// The rendered actions, while they run. A rule can hold secrets.
    #[serde(default, skip_serializing_if = "is_default")]
    pub plan: Option<Sealed<()>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FiringStatus {
    Running,
    Done,
    Failed,
    /// Held back by the rule's `limit`, `debounce`, `max_age` or `max_hops`: the error's code says which.
    Dropped,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ActionReport {
    /// For people, and free of secrets.
    pub summary: String,
    pub done: bool,
    /// Tries that have ended since the last replay.
    pub tries: u32,
    /// Jobs that ran and failed. The next job's id is derived from this.
    pub failed_jobs: u32,
    /// Natron's job id, or Salt's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub job: Option<String>,
}

/// Firings, newest first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Firings {
    pub id: Option<String>,
    pub rule: Option<String>,
    pub status: Option<FiringStatus>,
    /// Only those that have changed since then.
    pub since: Option<Time>,
    /// 50 unless given.
    pub limit: Option<u32>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FiringPage {
    pub firings: Vec<Firing>,
    /// How many there are without the limit.
    pub total: u64,
    /// What is wrong with the rule files, as the replica that answers has them.
    pub problems: Vec<String>,
}

/// Runs a failed or dropped firing again, with today's rule and whatever its limits say.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Replay {
    pub id: String,
    /// The firing's `replays` as the asker saw it, so that asking twice replays once.
    pub replays: u32,
}

/// The rules in force, as the replica that answers has them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rules {}

/// It leaves out conditions and arguments, which can hold secrets.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RuleView {
    pub name: String,
    /// Its file and line.
    pub origin: String,
    pub on: Vec<String>,
    /// The kind of each action.
    pub actions: Vec<String>,
    /// For people: what `after` and `unless` ask for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waits: Option<String>,
    /// The next time of its `cron`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub next: Option<Time>,
    /// The latest event that it has passed over because of its `when`, on the replica that answers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skipped: Option<Skipped>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Skipped {
    pub tag: String,
    pub time: Time,
    /// How many since the rule was loaded.
    pub count: u64,
}

/// The counts and timers of rules with `after` or `unless`, those that end first at the top.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Pending {
    pub rule: Option<String>,
    /// 50 unless given.
    pub limit: Option<u32>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PendingPage {
    pub pending: Vec<PendingKey>,
    /// How many there are without the limit.
    pub total: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PendingKey {
    pub rule: String,
    pub key: String,
    /// For people: why the rule has not fired yet.
    pub why: String,
    /// When the timer is up, or when the oldest event no longer counts.
    pub until: Time,
}
