//! What the coordinator asks of the fleet-controller.

use crate::{
    call,
    fleet::{FleetRequest, FleetSpec},
    prelude::*,
};

pub const QUEUE: &str = "fleets";
pub const CHANGE: &str = "natron.v1.call.fleets.change";
pub const REVIEW: &str = "natron.v1.call.fleets.review";

/// Stores the change, or refuses it. `Concluded` follows when the fleet is as asked, or cannot be.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChangeFleet(pub FleetRequest);
call!(ChangeFleet => (), CHANGE);

/// What a change would touch, for the access rules. It stores nothing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReviewFleet(pub FleetRequest);
call!(ReviewFleet => Review, REVIEW);

/// Each spec can be resolved as it is: that of a stored revision names the snapshot of its profile.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Review {
    /// What members have been made by.
    pub present: Vec<FleetSpec>,
    /// What members will be made by. None if none will.
    pub wanted: Option<FleetSpec>,
}

/// Answered by `Concluded` or `UnderWay`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Inquire {
    pub job: JobId,
    pub fleet: String,
    /// The job has been cancelled, so the fleet is to pause.
    pub cancel: bool,
}

impl Stored for Inquire {
    fn subject(&self) -> String {
        subject::queue(QUEUE)
    }
}
