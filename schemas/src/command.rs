//! Everything that the coordinator can ask to have done.

use crate::prelude::*;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    LookUp(Box<inventory::LookUp>),
    Board(Box<Board>),
    Cloud(Box<cloud::CloudCommand>),
    Registrar(deploy::RegistrarCommand),
    RemoveKey(salt::RemoveKey),
}

/// A machine's wish for a seat in a launch. The coordinator's own replicas gather these into batches.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Board {
    pub ticket: Ticket,
    pub labels: Labels,
    pub launch: cloud::Prepared,
    pub choice: u32,
}

impl Stored for Board {
    fn subject(&self) -> String {
        subject::queue(subject::BOARDING_QUEUE)
    }

    fn id(&self) -> Option<String> {
        Some(format!("board:{}", self.ticket))
    }
}
