//! What happens, on `natron.v1.event.<job>.<kind>`. Events are stored and may repeat; ignore unknown fields and kinds.

use std::fmt;

use crate::prelude::*;

mod kind;

pub use self::kind::Kind;

/// CloudEvents' `type`, `source`, `subject` and `time`.
pub struct Attributes {
    pub kind: String,
    pub source: String,
    pub subject: Option<String>,
    pub time: Time,
}

/// The steps that the coordinator announces, in order. Workers announce finer ones in between.
pub mod step {
    pub const PLANNING: &str = "planning";
    pub const WAITING: &str = "waiting";
    pub const CHECKING: &str = "checking";
    /// The name is free, so a machine will be made.
    pub const QUEUED: &str = "queued";
    pub const LAUNCHING: &str = "launching";
    /// The instance exists; it is being named and is booting.
    pub const STARTING: &str = "starting";
    /// From the EC2 executor, for a machine that has `volumes`. `result` lists them.
    pub const ATTACHING_VOLUMES: &str = "attaching-volumes";
    pub const ENROLLING: &str = "enrolling";
    /// A fleet checks the health of a member that has been replaced.
    pub const VERIFYING: &str = "verifying";
    /// The machine is added to its balancers and to DNS, and waits until they send it clients.
    pub const JOINING: &str = "joining";
    /// The machine is taken out of them, and waits until its connections have ended.
    pub const LEAVING: &str = "leaving";
    /// The old instance of a replacement is stopped, and gives up its disks and address.
    pub const PARKING: &str = "parking";
    /// The replacement has failed, and the old instance is put back.
    pub const RESTORING: &str = "restoring";
    /// The replacement is ready, and the old instance is terminated.
    pub const RETIRING: &str = "retiring";
    pub const UPDATING: &str = "updating";
    pub const TERMINATING: &str = "terminating";
    pub const REMOVING_KEY: &str = "removing-key";
    /// Under the job `_system`: something else has changed the name that the cloud shows for a machine.
    pub const RENAMED: &str = "renamed";
    /// Under the job `_system`: the machine's time is nearly up. `result` has `expires`.
    pub const EXPIRING: &str = "expiring";
    /// A machine runs its drain state. Under the job `_system` if it is the cloud that takes it away.
    pub const DRAINING: &str = "draining";
    /// A fleet has got further. `result` is a [`crate::fleet::Summary`]. Under `_system` if no job awaits the fleet.
    pub const FLEET: &str = "fleet";
    /// A bake has got further. Its last such event has the image's `id` in `result`.
    pub const BAKING: &str = "baking";
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    pub job: JobId,
    pub kind: Kind,
    pub time: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    pub machine: Option<MachineName>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub step: Option<String>,
    /// For people.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub profile: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub placement: Option<Placement>,
    /// On `destroyed`, the instance as it was just before.
    #[serde(default, skip_serializing_if = "is_default")]
    pub instance: Option<Instance>,
    /// The minion id, if the machine has one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub minion: Option<String>,
    /// The machine's masters, if they have names. On `state`, the one that has reported it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub masters: Masters,
    #[serde(default, skip_serializing_if = "is_default")]
    pub state: Option<StateResult>,
    /// What an action returned, or what else a step has to report.
    #[serde(default, skip_serializing_if = "is_default")]
    pub result: Option<Value>,
    /// In place of `result` when that holds a secret. Sealed to the request's `reply_key`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sealed_result: Option<Sealed<Value>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<Failure>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub total: Option<u32>,
    /// On `finished`: whether every machine ended as asked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ok: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub counts: Option<Counts>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub fleet: Option<String>,
    /// Who has asked for approval, or has given or refused it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub actor: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub expires: Option<Time>,
}

impl Event {
    pub fn new(job: JobId, kind: Kind, time: Time) -> Self {
        Self {
            job,
            kind,
            time,
            machine: None,
            step: None,
            message: None,
            profile: None,
            placement: None,
            instance: None,
            minion: None,
            masters: Masters::default(),
            state: None,
            result: None,
            sealed_result: None,
            error: None,
            total: None,
            ok: None,
            counts: None,
            fleet: None,
            actor: None,
            expires: None,
        }
    }

    pub fn progress(job: JobId, machine: MachineName, step: &str, message: impl Into<String>) -> Self {
        Self {
            machine: Some(machine),
            step: Some(step.into()),
            message: Some(message.into()),
            ..Self::new(job, Kind::Progress, Time::now())
        }
    }

    pub fn failed(job: JobId, machine: MachineName, error: Failure, time: Time) -> Self {
        Self { machine: Some(machine), error: Some(error), ..Self::new(job, Kind::Failed, time) }
    }
}

impl Stored for Event {
    fn subject(&self) -> String {
        format!("{}.{}.{}", subject::EVENT, self.job, self.kind)
    }

    fn attributes(&self) -> Option<Attributes> {
        Some(Attributes {
            kind: format!("natron.{}", self.kind),
            source: format!("/natron/jobs/{}", self.job),
            subject: self.machine.as_ref().map(MachineName::to_string).or_else(|| self.fleet.clone()),
            time: self.time,
        })
    }
}

/// How many machines ended in each way.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Counts {
    pub ready: u32,
    pub exists: u32,
    pub destroyed: u32,
    pub acted: u32,
    pub adopted: u32,
    pub failed: u32,
}

impl FromIterator<Kind> for Counts {
    fn from_iter<I: IntoIterator<Item = Kind>>(kinds: I) -> Self {
        let mut counts = Self::default();
        for kind in kinds {
            match kind {
                Kind::Ready => counts.ready += 1,
                Kind::Exists => counts.exists += 1,
                Kind::Destroyed => counts.destroyed += 1,
                Kind::Acted => counts.acted += 1,
                Kind::Adopted => counts.adopted += 1,
                Kind::Failed => counts.failed += 1,
                _ => {}
            }
        }
        counts
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = [
            (self.ready, "ready"),
            (self.exists, "already there"),
            (self.destroyed, "destroyed"),
            (self.acted, "done"),
            (self.adopted, "adopted"),
            (self.failed, "failed"),
        ];
        let parts: Vec<_> =
            all.iter().filter(|(n, _)| *n > 0).map(|(n, what)| format!("{n} {what}")).collect();
        out.pad(&if parts.is_empty() { "no machines".into() } else { parts.join(", ") })
    }
}

/// One state of a state run. It leaves out `changes`, which can hold secrets.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StateResult {
    /// Counted from 1.
    pub number: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub of: Option<u32>,
    pub id: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sls: Option<String>,
    pub ok: bool,
    /// How long it ran.
    #[serde(default, skip_serializing_if = "is_default")]
    pub milliseconds: u64,
}

/// Redacted output from a machine, on `natron.v1.log.<machine>`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LogEntry {
    pub machine: MachineName,
    pub generation: u64,
    pub time: Time,
    /// `bootstrap`, `console` or `state`.
    pub source: String,
    /// Whole lines, at most 64 KiB.
    pub text: String,
}

impl Stored for LogEntry {
    fn subject(&self) -> String {
        subject::log_of(&self.machine)
    }
}

/// A message that no service could handle, on `natron.v1.dead.<consumer>`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeadLetter {
    pub consumer: String,
    /// Where it was published. A replay publishes `body` there again.
    pub subject: String,
    pub body: Bytes,
    pub time: Time,
    pub error: Failure,
}

impl Stored for DeadLetter {
    fn subject(&self) -> String {
        format!("{}.{}", subject::DEAD_LETTER, subject::token(&self.consumer))
    }
}
