//! The fencing token of a machine's commands.

use std::fmt;

use crate::prelude::*;

/// Names one step of one machine. An answer that carries any other id than the current one is stale.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct StepId {
    pub machine: MachineName,
    /// Grows each time the name passes to a new machine.
    pub generation: u64,
    /// Grows with each step.
    pub attempt: u32,
}

impl StepId {
    pub fn previous(&self) -> Self {
        Self { attempt: self.attempt.saturating_sub(1), ..self.clone() }
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}:{}", self.machine.token(), self.generation, self.attempt)
    }
}
