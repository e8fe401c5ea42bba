//! What the bridge does on the master.

use super::StepId;
use crate::prelude::*;

/// The step that the bridge announces when it cannot tell which key was a destroyed machine's.
pub const KEEPING_KEYS: &str = "keeping-keys";

/// Accepts a minion's public key and notes whose it is.
///
/// Fails with `key_conflict` if the id is rejected, belongs to another machine, or has a key that Natron did not
/// issue. Fails with `superseded` after a [`RemoveKey`] or a later step id of this machine.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AcceptKey {
    pub master: MasterName,
    #[serde(rename = "ticket")]
    pub step_id: StepId,
    pub minion: String,
    /// PEM.
    pub public_key: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DescribeMaster {
    pub master: MasterName,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Master {
    /// Such as `3008.4`, if it can be told.
    pub version: Option<String>,
    /// Tells it from another master.
    pub identity: Option<Digest>,
    /// Why keys cannot be accepted, if so.
    pub key_store_error: Option<Failure>,
    /// Why events cannot be read, if so.
    pub event_socket_error: Option<Failure>,
}

/// Runs a function on minions and waits for their answers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunJob {
    pub master: MasterName,
    pub target: Target,
    pub function: String,
    pub args: Vec<Value>,
    pub kwargs: Settings,
    pub timeout_seconds: u64,
    /// The same key again follows the Salt job that it started, instead of starting another.
    pub once: Option<Digest>,
    /// Report each state as a `state` event of this job.
    pub report_to: Option<(JobId, MachineName)>,
}

/// Runs a short function, and says what is wrong with each minion that is silent, fails or returns False.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckMinions(pub RunJob);

/// Which of these minions answer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ping {
    pub master: MasterName,
    pub minions: Vec<String>,
}

/// The ids of all accepted keys.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ListKeys {
    pub master: MasterName,
}

/// Removes these keys, unless a minion answers or a machine is on record for one. Returns those that are gone.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PruneKeys {
    pub master: MasterName,
    pub minions: Vec<String>,
}

/// Follows a job that anyone started on the master. Fails with `not_found` if the job cache does not have it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WatchJob {
    pub master: MasterName,
    pub jid: String,
    /// Each state is reported as a `state` event under this id, with the minion as its machine.
    pub report_to: JobId,
}

impl RunJob {
    /// A function with no arguments, on exactly these minions.
    pub fn on(minions: Vec<String>, function: &str, timeout_seconds: u64) -> Self {
        Self {
            master: MasterName::default(),
            target: Target::Minions(minions),
            function: function.into(),
            args: Vec::new(),
            kwargs: Settings::new(),
            timeout_seconds,
            once: None,
            report_to: None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "SaltTarget")]
pub enum Target {
    /// Exactly these ids.
    Minions(Vec<String>),
    /// `kind` is Salt's `tgt_type`.
    Expression { expression: String, kind: String },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobResult {
    pub jid: String,
    pub returns: BTreeMap<String, MinionReturn>,
    /// Targeted, but did not answer in time.
    pub silent: Vec<String>,
}

/// What a minion returned is left out, since it can hold secrets.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MinionReturn {
    pub ok: bool,
    /// If not ok: the failed states, or the error.
    pub problem: Option<String>,
    /// With `test=True`: the ids of the states that would change something.
    #[serde(default, skip_serializing_if = "is_default")]
    pub would_change: Vec<String>,
}

/// Removes the key if it is still this machine's, and refuses later [`AcceptKey`] calls of that generation.
///
/// Answered by `KeyRemoved`, also when there is no such key or no key store at all, or by `Failed`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RemoveKey {
    #[serde(default, skip_serializing_if = "is_default")]
    pub master: MasterName,
    #[serde(rename = "ticket")]
    pub step_id: StepId,
    pub minion: String,
    /// The machine was adopted or restored, so a key with no known owner counts as its own. That key may be
    /// `minion` with a domain after it.
    pub adopted: bool,
    /// Keep a copy, for a [`RestoreKey`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub set_aside: bool,
}

/// Accepts the key again that was set aside for a replacement. Answered by `KeyRestored` or `Failed`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RestoreKey {
    pub master: MasterName,
    pub step_id: StepId,
    /// Its minion's id.
    pub id: String,
    /// The generation of the machine that had it.
    pub set_aside_in: u64,
}

/// What the bridge's queue holds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum KeyCommand {
    Remove(RemoveKey),
    Restore(RestoreKey),
}

/// The subject of a master's queue of [`KeyCommand`]s.
pub fn queue_of(master: &MasterName) -> String {
    let queue = subject::queue(subject::BRIDGE_QUEUE);
    if master.is_named() { format!("{queue}.{master}") } else { queue }
}

impl Stored for RestoreKey {
    fn subject(&self) -> String {
        queue_of(&self.master)
    }

    fn id(&self) -> Option<String> {
        Some(format!("restore-key:{}", self.step_id))
    }
}

impl Stored for RemoveKey {
    fn subject(&self) -> String {
        queue_of(&self.master)
    }

    fn id(&self) -> Option<String> {
        Some(format!("remove-key:{}", self.step_id))
    }
}

/// Asks the bridge to relay more tags. Kept in the `relay` bucket, under a key of the asker's choice.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RelayRequest {
    /// Globs over Salt tags.
    pub tags: Vec<String>,
    /// After this time the wish is ignored.
    pub until: Option<Time>,
}
