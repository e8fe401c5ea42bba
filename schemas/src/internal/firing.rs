//! The reactor's own queue.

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
