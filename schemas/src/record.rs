//! What the coordinator keeps in KV. These are stored formats: see [`FORMAT`].

use crate::{
    cloud::Prepared,
    command::Command,
    event::{Event, Kind},
    fact::{Fact, Landing, MachineFact},
    inventory::Target,
    prelude::*,
    request::MapEntry,
    resolve::{Enrolment, OnFailure},
};

/// Raised by a change that an older release would misread. A record of a later format is never touched, and one with
/// unknown fields is only read.
///
/// The first release rewrites records without the fields that it does not know, so a field added within format 1
/// must be safe to lose.
pub const FORMAT: u32 = 1;

/// A state and what follows from it, saved in one revision-checked write.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}Record")]
pub struct Record<T> {
    pub format: u32,
    pub state: T,
    /// Decided, but perhaps not yet published. Whoever reads it here may publish it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outbox: Vec<Outgoing>,
    /// When any replica should look at the record again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub due: Option<Time>,
    /// The `traceparent` of the job at work.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trace: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Outgoing {
    /// Keeps an event from being stored twice.
    pub id: String,
    pub effect: Effect,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Event(Box<Event>),
    Command(Command),
    Fact(Fact),
    /// The same fact for many machines.
    Broadcast(Vec<MachineName>, Box<MachineFact>),
}

/// The claim on a name. It stays for a while after the machine has gone, to know stale facts when it sees them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Machine {
    pub name: MachineName,
    pub generation: u64,
    pub attempt: u32,
    pub phase: Phase,
    /// When the phase began.
    pub since: Time,
    /// How often the phase's command has been repeated. Deadlines count these, so time with no service running is free.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reminders: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub placement: Option<Placement>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub instance: Option<Instance>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub profile: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub minion: Option<Minion>,
    /// How it was asked for. It outlives a machine that vanishes, so that a retry can make that again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recipe: Option<Sealed<Vec<MapEntry>>>,
    /// The machines that its map made it wait for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requires: Vec<MachineName>,
    /// The job that made, adopted or failed to make it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_job: Option<JobId>,
    /// Set for as long as the machine counts as failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure: Option<Failure>,
    /// The create that is under way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub order: Option<Order>,
    /// The intent to end the machine.
    #[serde(default, skip_serializing_if = "is_default")]
    pub teardown: Option<Teardown>,
    /// The last instance that Natron ended under this name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended: Option<String>,
    /// Recent jobs that are done with this name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub past: Vec<PastJob>,
}

impl Machine {
    pub fn vacant(name: MachineName, now: Time) -> Self {
        Self {
            name,
            generation: 0,
            attempt: 0,
            phase: Phase::Vacant,
            since: now,
            reminders: 0,
            placement: None,
            instance: None,
            profile: None,
            minion: None,
            recipe: None,
            requires: Vec::new(),
            last_job: None,
            failure: None,
            order: None,
            teardown: None,
            ended: None,
            past: Vec::new(),
        }
    }

    pub fn ticket(&self) -> Ticket {
        Ticket { machine: self.name.clone(), generation: self.generation, attempt: self.attempt }
    }

    /// Whether there is anything to destroy.
    pub fn holds_something(&self) -> bool {
        self.instance.is_some() || self.minion.is_some()
    }

    /// The question of whether this name is free in `placement`.
    pub fn name_check(&self, placement: Placement) -> inventory::NameCheck {
        let own = self.placement.clone().zip(self.instance.clone());
        inventory::NameCheck { name: self.name.clone(), placement, own, ended: self.ended.clone() }
    }

    /// What to tell another job while this one is at work.
    pub fn busy(&self) -> Failure {
        let holder =
            self.job().map(|job| format!("; follow it with `natron watch {job}`")).unwrap_or_default();
        Failure::new(code::BUSY, format!("{} is busy ({}){holder}", self.name, self.phase.name()))
    }

    /// What to say if the cloud shows its instance under another name.
    pub fn name_mismatch(&self, seen: &Instance, now: Time) -> Option<String> {
        // For this long, a listing can lack the name that an instance has just been given.
        const NAME_LAG: std::time::Duration = std::time::Duration::from_secs(300);
        let Self { name, .. } = self;
        let shown = seen.name.as_ref().map_or("has no name".into(), |other| format!("is named {other}"));
        let differs = seen.name.as_ref() != Some(name) && seen.id != name.as_str();
        (differs && (seen.name.is_some() || now.since(self.since) > NAME_LAG)).then(|| {
            format!(
                "{} {shown} in the cloud, but Natron knows it as {name}; use that name, or settle on one with \
                 `natron cloud -a rename {name} newname=NAME`",
                seen.id
            )
        })
    }

    /// The job that is working on it.
    pub fn job(&self) -> Option<&JobId> {
        let destroyer = self.teardown.as_ref().and_then(|teardown| teardown.jobs.first());
        destroyer.or(self.order.as_ref().map(|order| &order.job))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// There is no machine of this name.
    Vacant,
    /// For the machines that it requires.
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

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Minion {
    pub id: String,
    /// Whether its key is on the master beside the bridge.
    pub local_master: bool,
    /// Whether the key came from before this record.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopted: bool,
}

/// A job's wish for a machine.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Order {
    pub job: JobId,
    pub profile: String,
    pub placement: Placement,
    /// None for an existing host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub launch: Option<Prepared>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub enrolment: Option<Enrolment>,
    pub recipe: Sealed<Vec<MapEntry>>,
    pub on_failure: OnFailure,
    #[serde(default, skip_serializing_if = "is_default")]
    pub requires: Vec<MachineName>,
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
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Teardown {
    pub cause: Cause,
    /// The destroy jobs that wait for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub jobs: Vec<JobId>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Destroy,
    /// A destroy of a machine that had no record. If it fails, no record stays.
    DestroyUnrecorded,
    /// The order failed or was withdrawn, for this reason.
    Rollback(Failure),
    /// The instance ended by itself.
    Vanished,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PastJob {
    pub job: JobId,
    pub time: Time,
    pub outcome: Kind,
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<Failure>,
}

/// One call to the cloud, stored before it is made.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "StoredLaunch")]
pub struct Launch {
    pub id: LaunchId,
    pub phase: LaunchPhase,
    pub since: Time,
    pub attempt: u32,
    pub prepared: Prepared,
    pub choice: u32,
    /// Once boarding is over, these are the members in the order of launch indexes.
    pub seats: Vec<Seat>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LaunchPhase {
    Boarding,
    Calling,
    Settled,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Seat {
    pub ticket: Ticket,
    pub labels: Labels,
    #[serde(default, skip_serializing_if = "is_default")]
    pub taken: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub landing: Option<Landing>,
}

/// One request and what has come of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Job {
    pub id: JobId,
    pub kind: String,
    /// Tells a repeat of the request from a conflict.
    pub request: Digest,
    pub phase: JobPhase,
    pub created: Time,
    /// Minutes spent before it ran. They are counted, so that time with no service running is free.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reminders: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub finished: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub members: BTreeMap<MachineName, Member>,
    /// Why the job as a whole was refused or stopped.
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<Failure>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobPhase {
    Planning,
    /// The members are fixed, and are being told.
    Dispatching,
    Running,
    Finished,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Member {
    #[serde(default, skip_serializing_if = "is_default")]
    pub outcome: Option<Kind>,
    /// Members that must end well before this one starts. Emptied when it has ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requires: Vec<MachineName>,
    /// The new master that it enrols with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub master: Option<MachineName>,
    /// Kept for a new master.
    #[serde(default, skip_serializing_if = "is_default")]
    pub instance: Option<Instance>,
    /// What is to be destroyed or acted on. It is resolved once, and kept until the member has been told or,
    /// if it waits for others, has ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target: Option<Target>,
}
