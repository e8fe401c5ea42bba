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

/// Evaluates `$body` on the message inside, whichever it is.
macro_rules! inner {
    ($command:expr, $message:ident => $body:expr) => {
        match $command {
            Command::LookUp($message) => $body,
            Command::Board($message) => $body,
            Command::Cloud($message) => $body,
            Command::Registrar($message) => $body,
            Command::RemoveKey($message) => $body,
        }
    };
}

/// On the bus, a command is the inner message alone.
impl Command {
    pub fn subject(&self) -> String {
        inner!(self, message => message.subject())
    }

    pub fn id(&self) -> Option<String> {
        inner!(self, message => message.id())
    }

    pub fn encode(&self) -> Vec<u8> {
        inner!(self, message => codec::encode(message))
    }

    /// False for a mere hint.
    pub fn is_answered(&self) -> bool {
        !matches!(self, Self::Registrar(deploy::RegistrarCommand::Expect { .. }))
    }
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
