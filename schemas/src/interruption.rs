//! The event `interrupting`, with the fields that other events lack.

use std::fmt;

use crate::{event::Event, prelude::*};

/// On `natron.v1.event._system.interrupting`: the cloud is about to take a machine away, or has just done so.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Interrupting {
    pub job: JobId,
    /// Always `interrupting`.
    pub kind: event::Kind,
    pub time: Time,
    pub machine: MachineName,
    pub reason: Reason,
    /// None if the cloud names no time.
    pub deadline: Option<Time>,
    /// For people.
    pub message: String,
    pub owner: Owner,
    pub profile: Option<String>,
    pub placement: Placement,
    pub instance: Instance,
    pub minion: Option<String>,
    /// The machine's masters, if they have names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub masters: Masters,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "InterruptionReason")]
#[non_exhaustive]
pub enum Reason {
    SpotInterruption,
    /// A spot interruption has become likely.
    Rebalance,
    Maintenance,
    /// The instance is stopping or ending already.
    StateChange,
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::SpotInterruption => "a spot interruption",
            Self::Rebalance => "a rebalance recommendation",
            Self::Maintenance => "scheduled maintenance",
            Self::StateChange => "a change of state",
        })
    }
}

impl Interrupting {
    /// None for an event of another kind.
    pub fn decode(event: &[u8]) -> Option<Self> {
        codec::decode::<Self>(event).ok().filter(|event| event.kind == event::Kind::Interrupting)
    }
}

impl Stored for Interrupting {
    fn attributes(&self) -> Option<crate::event::Attributes> {
        Event { machine: Some(self.machine.clone()), ..Event::new(self.job.clone(), self.kind, self.time) }
            .attributes()
    }
    fn subject(&self) -> String {
        format!("{}.{}.{}", subject::EVENT, self.job, self.kind)
    }
}
