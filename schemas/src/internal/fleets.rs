//! What the coordinator asks of the fleet-controller.

use crate::{call, fleet::FleetRequest, prelude::*};

pub const QUEUE: &str = "fleets";
pub const CHANGE: &str = "natron.v1.call.fleets.change";

/// Stores the change, or refuses it. `Concluded` follows when the fleet is as asked, or cannot be.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChangeFleet(pub FleetRequest);
call!(ChangeFleet => (), CHANGE);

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
