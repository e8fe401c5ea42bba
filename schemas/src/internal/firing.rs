//! The reactor's own queue, and what it asks of other services.

use crate::prelude::*;

pub const QUEUE: &str = "reactor";

/// Carries a firing on from its first action that is not done.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunFiring {
    pub id: String,
    pub replays: u32,
}

impl Stored for RunFiring {
    fn subject(&self) -> String {
        subject::queue(QUEUE)
    }

    fn id(&self) -> Option<String> {
        Some(format!("firing:{}:{}", self.id, self.replays))
    }
}

/// Since when a bridge has heard every event of its master. When it answers, all those are stored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HearingSince {
    pub master: crate::MasterName,
}

/// Since when a replica of this service has been at work.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServingSince {
    pub service: String,
}
