//! What the coordinator asks of the fleet-controller.

use crate::{
    fleet::{FleetRequest, FleetSpec},
    internal::StepId,
    prelude::*,
};

pub const QUEUE: &str = "fleets";
pub const MEMBER_QUEUE: &str = "members";

use super::balancer::Membership;

/// Stores the change, or refuses it. `Concluded` follows when the fleet is as asked, or cannot be.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChangeFleet {
    pub request: FleetRequest,
    pub actor: String,
}

/// What a change would touch, for the access rules. It stores nothing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReviewFleet(pub FleetRequest);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Review {
    /// What members have been made by.
    pub present: Vec<FleetSpec>,
    /// What members will be made by. None if none will.
    pub wanted: Option<FleetSpec>,
    /// How many members there are, and the most that there will be.
    pub present_count: u32,
    pub wanted_count: u32,
    /// That of `wanted`, if it is a stored revision.
    pub template: Option<TemplateId>,
    /// Whether the present revision protects its members.
    pub protects: bool,
}

/// Every template that a fleet may yet need. It fails if any fleet cannot be read.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TemplatesInUse {}

/// A step in a machine's life that needs its balancers, or the policy that its fleet has now. The machine's record
/// says the rest.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MemberCommand {
    pub step_id: StepId,
    pub job: JobId,
    pub step: MemberStep,
}

/// Each can be answered by `Failed` too.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MemberStep {
    /// Answered by `Drained`, or by `Failed` if the member is to stay.
    Drain { is_replaced: bool },
    /// Answered by `Healthy`.
    CheckHealth,
    /// Answered by `Balanced`.
    Balance(Balance),
    /// Applies this state, or the highstate. Answered by `StatesApplied`.
    ApplyStates(Option<String>),
}

/// Takes a machine out of some balancers, waits until it is healthy if it must, and puts it into others.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Balance {
    pub leave: Vec<Membership>,
    /// Those that are confirmed stay as they are.
    pub join: Vec<Membership>,
    pub checks_health: bool,
    /// It is not healthy before it has come up again after this time.
    pub rebooted: Option<Time>,
}

impl Stored for MemberCommand {
    fn subject(&self) -> String {
        subject::queue(MEMBER_QUEUE)
    }

    fn id(&self) -> Option<String> {
        Some(format!("member:{}", self.step_id))
    }
}

/// Answered by `Concluded` or `UnderWay`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Inquire {
    pub job: JobId,
    #[serde(rename = "fleet")]
    pub delegate: Delegate,
    /// The job has been cancelled, so the fleet is to pause or the bake to end.
    pub cancel: bool,
}

impl Stored for Inquire {
    fn subject(&self) -> String {
        subject::queue(QUEUE)
    }
}

/// What a job waits for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Delegate {
    Fleet(String),
    Image { key: Digest, profile: String },
}

impl Delegate {
    /// As the history and the list of jobs name it.
    pub fn owner(&self) -> Owner {
        match self {
            Self::Fleet(name) => Owner::fleet(name),
            Self::Image { profile, .. } => Owner::image(profile),
        }
    }
}
