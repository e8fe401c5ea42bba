//! A stored state, together with what follows from it.

use natron_schemas::{
    Stored, Time, codec,
    event::Event,
    internal::{
        bridge::RemoveKey,
        cloud::CloudCommand,
        deploy::RegistrarCommand,
        fact::{Enqueue, Fact, MachineFact},
        fleets::{Inquire, MemberCommand},
        inventory::LookUp,
    },
    is_default,
};
use serde::{Deserialize, Serialize};

/// Saved in one revision-checked write.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record<T> {
    pub state: T,
    /// Decided, but perhaps not yet sent. Whoever reads it here may send it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outbox: Vec<Outgoing>,
    /// When any replica should look at the record again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub due: Option<Time>,
    /// That of the job at work.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trace: Option<natron_bus::trace::Parent>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Outgoing {
    /// Keeps an event from being stored twice.
    pub id: String,
    pub effect: Effect,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Event(Box<Event>),
    Command(Command),
    /// A machine's wish for a place in a launch.
    Enqueue(Box<Enqueue>),
    Fact(Fact),
    Tell(Tell),
    /// The job has been approved, so its request is to be sent again.
    Resubmit(natron_schemas::JobId),
}

/// What a job has to say to many of its members.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tell {
    pub job: natron_schemas::JobId,
    /// In its roster.
    pub positions: Vec<usize>,
    /// None: destroy the member's target.
    pub fact: Option<Box<MachineFact>>,
}

impl Tell {
    pub fn facts(self, roster: &super::Roster) -> Vec<Fact> {
        let fact_for = |position: &usize| {
            let (name, member) = roster.0.get(*position)?;
            let destroy = || {
                Some(Box::new(MachineFact::Destroy { job: self.job.clone(), target: member.target.clone()? }))
            };
            Some(Fact::Machine(name.clone(), self.fact.clone().or_else(destroy)?))
        };
        self.positions.iter().filter_map(fact_for).collect()
    }
}

impl Effect {
    /// Whether it is for another of the coordinator's own records.
    pub fn is_internal(&self) -> bool {
        matches!(self, Self::Fact(_) | Self::Tell(_) | Self::Enqueue(_) | Self::Resubmit(_))
    }
}

/// Everything that the coordinator can ask to have done. On the bus, it is the inner message alone.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    LookUp(Box<LookUp>),
    Cloud(Box<CloudCommand>),
    Registrar(RegistrarCommand),
    RemoveKey(RemoveKey),
    RestoreKey(natron_schemas::internal::bridge::RestoreKey),
    Fleet(Inquire),
    Member(MemberCommand),
}

/// Evaluates `$body` on the message inside, whichever it is.
macro_rules! inner {
    ($command:expr, $message:ident => $body:expr) => {
        match $command {
            Command::LookUp($message) => $body,
            Command::Member($message) => $body,
            Command::Cloud($message) => $body,
            Command::Registrar($message) => $body,
            Command::RemoveKey($message) => $body,
            Command::RestoreKey($message) => $body,
            Command::Fleet($message) => $body,
        }
    };
}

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
}
