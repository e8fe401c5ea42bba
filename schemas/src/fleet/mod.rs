//! Fleets: numbers of alike machines that Natron keeps as they were declared.

mod policy;
mod rollout;
mod spec;

pub use self::{
    policy::{Count, SpareState, Spares, Spot, Window},
    rollout::{OnFailure, Progress, Rollout},
    spec::{Drain, FleetSpec, Health, HealthArguments, MAX_COUNT, Names, Repair, Share, check_state_name},
};
use crate::{prelude::*, query::Drift};

/// On `natron.v1.request.fleet`. Its job succeeds when the fleet is as asked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FleetRequest {
    pub job: JobId,
    pub name: String,
    pub change: FleetChange,
    /// With `apply`: machines that have no owner, and whose names fit, become members.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopt: bool,
    /// With `apply` or `roll`: replace members even if a data disk or an address cannot be carried.
    #[serde(default, skip_serializing_if = "is_default")]
    pub discard_data: bool,
    /// The digest of a plan. The job is refused unless it would do exactly that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub confirmed: Option<Digest>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FleetChange {
    /// Resolves the spec, and stores it as a new revision unless nothing differs.
    Apply(Box<FleetSpec>),
    Scale(u32),
    /// Adds to the count, and keeps it within the bounds.
    ScaleBy {
        by: i32,
        min: u32,
        max: u32,
    },
    Pause,
    Resume,
    /// To the last revision that was rolled out before the present one.
    Rollback,
    /// To the revision of this number.
    RollbackTo(u32),
    /// Takes every member through the fleet's rollout, and makes no revision.
    Roll(RollAction),
    Destroy,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RollAction {
    Highstate,
    State(String),
    Reboot,
    Replace,
}

impl std::fmt::Display for RollAction {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::State(state) => write!(out, "state {state}"),
            other => out.write_str(&wire_name(other)),
        }
    }
}

impl std::fmt::Display for FleetChange {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Apply(spec) => write!(out, "apply {} of {}", spec.count, spec.profile),
            Self::Scale(count) => write!(out, "scale to {count}"),
            Self::RollbackTo(number) => write!(out, "rollback to {number}"),
            Self::Roll(action) => write!(out, "roll {action}"),
            Self::ScaleBy { by, .. } => write!(out, "scale by {by:+}"),
            other => out.write_str(&wire_name(other)),
        }
    }
}

impl FleetRequest {
    pub fn check(&self) -> Result<(), Failure> {
        let refuse = |message: String| Err(Failure::new(Code::BadRequest, message));
        if self.name.parse::<JobId>().is_err() {
            return refuse("a fleet's name is 1 to 64 letters, digits, '_' or '-'".into());
        }
        match &self.change {
            FleetChange::ScaleBy { min, max, .. } if min > max => refuse("`min` is above `max`".into()),
            FleetChange::Scale(count) | FleetChange::ScaleBy { max: count, .. } => spec::check_count(*count),
            FleetChange::Apply(spec)
                if spec.health.sealed_arguments.is_some()
                    && spec.health.clone().take_arguments().is_some() =>
            {
                refuse("give the arguments of `health` sealed or in clear, not both".into())
            }
            FleetChange::Apply(spec) => {
                spec.check().or_else(|(_, why)| refuse(why))?;
                spec::check_count(spec.count.after_apply(u32::MAX))
            }
            FleetChange::Roll(RollAction::State(state)) => check_state_name(state).or_else(refuse),
            _ => Ok(()),
        }
    }

    pub(crate) fn overrides(&self) -> Option<&Settings> {
        if let FleetChange::Apply(spec) = &self.change { Some(&spec.overrides) } else { None }
    }
}

/// Every fleet, or the one of this name, as its controller last saw it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Fleets {
    pub name: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FleetView {
    #[serde(flatten)]
    pub summary: Summary,
    /// The pattern of its members' names.
    pub names: Names,
    pub members: Vec<MemberView>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "FleetSummary")]
pub struct Summary {
    pub name: String,
    pub profile: String,
    pub revision: u32,
    pub count: u32,
    /// Healthy members, of any revision.
    pub ready: u32,
    /// Those of them that need no replacing.
    pub updated: u32,
    /// Spares that are ready to be taken.
    #[serde(default)]
    pub spares: u32,
    pub status: Status,
    /// Why it is not steady, if something is wrong.
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "FleetStatus")]
pub enum Status {
    Steady,
    Converging,
    Paused,
    /// It holds back until the cause has passed.
    Halted,
}

impl std::fmt::Display for Status {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.pad(&wire_name(self))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MemberView {
    pub name: MachineName,
    /// The revision that made it.
    pub revision: u32,
    /// `creating`, `replacing`, `starting`, `healthy`, `unhealthy`, `updating`, `stopped`, `failed`, `interrupted`,
    /// `draining` or `destroying`; or for a spare `spare`, `creating spare`, `unhealthy spare` or `destroying spare`.
    pub health: String,
    /// Why it is unhealthy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    /// While the fleet has a rollout: `waiting`, `under way` or `done`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollout: Option<String>,
}

/// The revisions that a fleet still has, oldest first.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Revisions {
    pub name: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RevisionList {
    pub revisions: Vec<RevisionView>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RevisionView {
    pub number: u32,
    /// When it was applied, and by whom. None if that was not kept.
    pub time: Option<Time>,
    pub actor: Option<String>,
    pub outcome: Outcome,
    /// From the revision that was current then.
    pub changes: Drift,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "RevisionOutcome")]
pub enum Outcome {
    RollingOut,
    RolledOut,
    Failed,
    /// By a person.
    RolledBack,
    /// Another was applied before it was rolled out.
    Superseded,
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.pad(&wire_name(self).replace('_', " "))
    }
}

/// What a request would do. Its job id is not used.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FleetPlan {
    pub request: FleetRequest,
    /// For a roll of states: run them on one member with `test=True`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub test: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlannedFleet {
    pub name: String,
    /// None for a new fleet.
    pub from_revision: Option<u32>,
    pub revision: u32,
    pub count: u32,
    /// Numbers of machines.
    pub create: u32,
    pub replace: u32,
    /// Those that are changed in place, or adopted.
    #[serde(default)]
    pub update: u32,
    /// How many of those may be restarted.
    #[serde(default)]
    pub restart: u32,
    pub destroy: u32,
    /// Whether a data disk may be deleted, or an address released. `warnings` names each.
    #[serde(default)]
    pub deletes_data: bool,
    /// How the fleet differs from the request.
    pub drift: Drift,
    pub warnings: Vec<String>,
    /// Each that it has or will have. One that is yet to get its `{id}` goes by the pattern.
    pub members: Vec<PlannedMember>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub test: Option<StateTest>,
    /// Send it as the request's `confirmed`.
    pub digest: Digest,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlannedMember {
    pub name: MachineName,
    pub action: MemberAction,
    /// The settings that change, as keys of the plan's `drift`.
    pub changes: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MemberAction {
    Keep,
    Create,
    Adopt,
    Update,
    Restart,
    Replace,
    Destroy,
    /// The fleet has too many, and chooses among these by their health and zone.
    MayDestroy,
    ApplyStates,
    Reboot,
}

impl std::fmt::Display for MemberAction {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.pad(&wire_name(self).replace('_', " "))
    }
}

/// What `test=True` has said on one member.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StateTest {
    pub member: MachineName,
    /// The ids of the states that would change something.
    pub would_change: Vec<String>,
    /// Why the states would fail.
    pub problem: Option<String>,
}

impl FleetRequest {
    pub fn new(job: JobId, name: String, change: FleetChange) -> Self {
        Self { job, name, change, adopt: false, discard_data: false, confirmed: None }
    }
}
