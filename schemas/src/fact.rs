//! What the coordinator's records are told. Each fact is for one record, and may come twice, late or out of order.

use crate::{
    command::Board,
    event::Event,
    inventory::{NameStatus, Target},
    prelude::*,
    record::{Member, Order},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    Machine(MachineName, Box<MachineFact>),
    Launch(LaunchId, LaunchFact),
    Job(JobId, JobFact),
}

impl Fact {
    pub fn machine(name: MachineName, fact: MachineFact) -> Self {
        Self::Machine(name, Box::new(fact))
    }

    /// A worker's answer to the command that carried this ticket.
    pub fn answer(ticket: Ticket, answer: Answer) -> Self {
        Self::machine(ticket.machine.clone(), MachineFact::Answer { ticket, answer })
    }
}

impl Stored for Fact {
    fn subject(&self) -> String {
        let kind = match self {
            Self::Machine(..) => "machine",
            Self::Launch(..) => "launch",
            Self::Job(..) => "job",
        };
        format!("{}.{kind}", subject::FACT)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    LookedUp(NameStatus),
    Started(Instance),
    Enrolled,
    /// `previous` is the state that the instance was in.
    Terminated {
        previous: Option<InstanceState>,
    },
    KeyRemoved,
    Failed(Failure),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MachineFact {
    /// A job wants this machine.
    Admit(Box<Order>),
    /// A job wants an instance that exists to become this machine.
    TakeOver {
        order: Box<Order>,
        target: Target,
    },
    /// All that it requires is ready.
    Release {
        job: JobId,
        master: Option<Instance>,
    },
    /// The job gives this machine up, unless `if_unknown` and it is admitted already.
    Withdraw {
        job: JobId,
        why: Failure,
        if_unknown: bool,
    },
    Destroy {
        job: JobId,
        target: Target,
    },
    Adopt {
        job: JobId,
        target: Target,
    },
    Answer {
        ticket: Ticket,
        answer: Answer,
    },
    /// A launch offers it a seat.
    Seat {
        ticket: Ticket,
        launch: LaunchId,
    },
    /// What came of the launch for this seat.
    Landed {
        ticket: Ticket,
        launch: LaunchId,
        landing: Landing,
    },
    /// A sweep found that the instance has ended.
    Vanished {
        generation: u64,
        instance: Instance,
    },
    /// The cloud now describes the instance so. The ticket is the record's from before the cloud was asked.
    Seen {
        ticket: Ticket,
        instance: Instance,
    },
    /// The instance has been given another name, so this record no longer speaks for it.
    Renamed {
        instance: String,
    },
    /// The record's time is due.
    Tick,
}

impl MachineFact {
    /// The job that it comes from.
    pub fn job(&self) -> Option<&JobId> {
        match self {
            Self::Admit(order) | Self::TakeOver { order, .. } => Some(&order.job),
            Self::Release { job, .. }
            | Self::Withdraw { job, .. }
            | Self::Destroy { job, .. }
            | Self::Adopt { job, .. } => Some(job),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Landing {
    Instance(Box<Instance>),
    /// Fewer were launched than asked for.
    LeftOver,
    NoCapacity(Failure),
    Rejected(Failure),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LaunchFact {
    /// These machines are offered a seat.
    Open(Vec<Board>),
    Seated {
        ticket: Ticket,
        taken: bool,
    },
    /// In the order of launch indexes, with no gap.
    Launched(Vec<Instance>),
    /// It is certain that this launch has no living instance and never will.
    Rejected {
        failure: Failure,
        capacity: bool,
    },
    /// A machine has waited long for its landing.
    Inquire(Ticket),
    Tick,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobFact {
    Open {
        kind: String,
        request: Digest,
    },
    /// Planning has ended. With `incomplete`, the members go ahead but the job fails for what is missing.
    Planned {
        members: BTreeMap<MachineName, Member>,
        incomplete: Option<Failure>,
    },
    Refused(Failure),
    /// Every member has been told.
    Dispatched,
    /// A member has ended, as this event says.
    Settled(Box<Event>),
    Cancel,
    Tick,
}
