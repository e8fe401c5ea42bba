//! One call to the cloud for a batch of alike machines, stored before it is made.

use natron_schemas::{
    Labels, LaunchId, Time,
    internal::{StepId, cloud::Prepared, fact::LaunchOutcome},
    is_default,
};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub id: LaunchId,
    pub phase: LaunchPhase,
    pub since: Time,
    pub attempt: u32,
    pub prepared: Prepared,
    pub choice: u32,
    /// Once they are gathered, in the order of launch indexes.
    #[serde(rename = "seats")]
    pub members: Vec<LaunchMember>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LaunchPhase {
    #[serde(rename = "boarding")]
    Gathering,
    Calling,
    Settled,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LaunchMember {
    #[serde(rename = "ticket")]
    pub step_id: StepId,
    pub labels: Labels,
    #[serde(rename = "taken", default, skip_serializing_if = "is_default")]
    pub joined: bool,
    #[serde(rename = "landing", default, skip_serializing_if = "is_default")]
    pub outcome: Option<LaunchOutcome>,
}
