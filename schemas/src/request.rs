//! What clients ask for, on `natron.v1.request.<kind>` or, under a name, `natron.v1.request.<kind>.<actor>`.
//!
//! Unknown fields are refused.

mod submission;

pub use self::submission::Submission;
use crate::prelude::*;

pub const MAX_BYTES: usize = 768 * 1024;
pub const MAX_MACHINES: usize = 10_000;
pub const MAX_DEPTH: usize = 32;

/// Create machines from one profile.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Provision {
    pub job: JobId,
    pub profile: String,
    pub names: Vec<MachineName>,
    /// Merged over the profile. Credentials, endpoints, `ssh_host`, `sdb://` and files on a server are refused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overrides: Settings,
    /// More overrides, for values that must not be stored in clear.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sealed_overrides: Option<Sealed<Settings>>,
    /// The digest of a plan. The job is refused unless it would do exactly that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub confirmed: Option<Digest>,
}

/// Destroy machines, wherever they are.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Destroy {
    pub job: JobId,
    /// Names or instance ids.
    pub names: Vec<MachineName>,
    /// Look only under this provider.
    #[serde(default, skip_serializing_if = "is_default")]
    pub provider: Option<String>,
    /// Look only in this region, even if no profile names it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub location: Option<String>,
    /// Leave out a name that is nowhere, instead of failing it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub missing_ok: bool,
    /// Each machine ends only after all that require it. If one of those stays, so does it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requires: Option<Requirements>,
    /// Leave out every machine that is not this owner's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub owner: Option<Owner>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub confirmed: Option<Digest>,
}

impl Destroy {
    pub fn new(job: JobId, names: Vec<MachineName>) -> Self {
        Self {
            job,
            names,
            provider: None,
            location: None,
            missing_ok: false,
            requires: None,
            owner: None,
            confirmed: None,
        }
    }
}

/// What each machine requires, as in its map.
pub type Requirements = BTreeMap<MachineName, Vec<MachineName>>;

/// One machine of a rendered map.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MapEntry {
    pub profile: String,
    pub name: MachineName,
    /// As in a provision request, and also `requires`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overrides: Settings,
}

/// Create what a map lacks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Apply {
    pub job: JobId,
    #[serde(default, skip_serializing_if = "is_default")]
    pub machines: Vec<MapEntry>,
    /// More machines, for a map that must not be stored in clear.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sealed_machines: Option<Sealed<Vec<MapEntry>>>,
    /// Create only these, and what they require.
    #[serde(default, skip_serializing_if = "is_default")]
    pub only: Vec<MachineName>,
    /// Merged over every entry.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overrides: Settings,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sealed_overrides: Option<Sealed<Settings>>,
    /// Also destroy every machine that is not in the map. Needs `enable_hard_maps`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hard: bool,
    /// Who owns the machines that it makes, such as `map:NAME`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub owner: Option<Owner>,
    /// Also destroy the owner's machines that the map no longer names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prune: bool,
    /// Where the map's file is, by which two maps of one name are told apart. With none, the owner's name is enough.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<String>,
    /// Also become the owner of the machines that it names, and that have none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopt: bool,
    /// Also make the changes that need no restart.
    #[serde(default, skip_serializing_if = "is_default")]
    pub update: bool,
    /// With `update`: those that need a restart too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restart: bool,
    /// Replace a machine even if one of its data disks or addresses cannot be carried.
    #[serde(default, skip_serializing_if = "is_default")]
    pub discard_data: bool,
    /// Also make every change, each by its gentlest action. A fleet replaces all that it names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replace: bool,
    /// For a fleet: its machines are to be spares, or are spares that go into service.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spare: Option<SpareStep>,
    /// A fleet's revision, whose copy of the profile stands in for today's files; or a builder's settings.
    #[serde(default, skip_serializing_if = "is_default")]
    pub template: Option<TemplateId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub confirmed: Option<Digest>,
}

impl Apply {
    pub fn new(job: JobId, machines: Vec<MapEntry>) -> Self {
        Self {
            job,
            machines,
            sealed_machines: None,
            only: Vec::new(),
            overrides: Settings::new(),
            sealed_overrides: None,
            hard: false,
            owner: None,
            prune: false,
            source: None,
            adopt: false,
            update: false,
            restart: false,
            discard_data: false,
            replace: false,
            spare: None,
            template: None,
            confirmed: None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SpareStep {
    Make,
    Take,
}

/// Make machines anew under their own names, with today's configuration: one first, then a quarter at a time.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Replace {
    pub job: JobId,
    pub names: Vec<MachineName>,
    /// Even if a data disk or an address cannot be carried.
    #[serde(default, skip_serializing_if = "is_default")]
    pub discard_data: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub confirmed: Option<Digest>,
}

/// One batch of a fleet's roll. Each member leaves its balancers for the task, and returns once it is healthy.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Roll {
    pub job: JobId,
    pub names: Vec<MachineName>,
    /// A machine that is not this owner's is left out.
    pub owner: Owner,
    pub task: RollTask,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RollTask {
    /// Apply this state, or the highstate.
    States(Option<String>),
    Reboot,
    /// Stay out of service, for this reason.
    StayOut(String),
}

/// Machines have left their group: remove their keys and records, and leave their instances alone.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Release {
    pub job: JobId,
    pub names: Vec<MachineName>,
}

/// Drop machines' records and Natron's tags, and leave the machines and their keys.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Forget {
    pub job: JobId,
    pub names: Vec<MachineName>,
}

/// Change what Natron has on record of machines. One that has no record is adopted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Amend {
    pub job: JobId,
    /// Names or instance ids.
    pub names: Vec<MachineName>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub protect: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub lifetime: Option<Lifetime>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Lifetime {
    /// Counted from when it would have expired, or else from now.
    Extend(Span),
    Unlimited,
}

/// Resume failed machines, or make those that have vanished again, with today's configuration.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Retry {
    pub job: JobId,
    pub names: Vec<MachineName>,
}

/// An action on machines or, with no names, a function of a provider. `stop` and `start` end when the machine is so.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Action {
    pub job: JobId,
    pub action: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub names: Vec<MachineName>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub provider: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub location: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub args: BTreeMap<String, String>,
    /// A public xkey. A result that holds a secret is sealed to it, and refused without it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reply_key: Option<String>,
}

/// Stop a job. Machines that it has launched but not finished are terminated.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cancel {
    pub job: JobId,
}

/// Bring records in line with the cloud. It changes nothing there.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Adopt {
    pub job: JobId,
    /// Which machines. Empty means all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub names: Vec<MachineName>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub provider: Option<String>,
    /// Take machines that Natron did not make, instead of those that carry this installation's tags.
    #[serde(default, skip_serializing_if = "is_default")]
    pub foreign: bool,
}

impl Sealable for Settings {
    const AUDIENCE: Audience = Audience::Resolver;
}

impl Sealable for Vec<MapEntry> {
    const AUDIENCE: Audience = Audience::Resolver;
}

#[cfg(test)]
mod fuzz;
