//! What the coordinator keeps in KV. These are stored formats: see [`natron_schemas::internal::FORMAT`].
//!
//! Other services read the records of machines, so their types are in `natron_schemas`.

mod due;
mod job;
mod launch;
mod outbox;

pub use due::Due;
pub use job::{Approval, Job, JobPhase, Outcomes, Roster};
pub use launch::{Launch, LaunchMember, LaunchPhase};
pub use outbox::{Command, Effect, Outgoing, Record, Tell};
