//! What the coordinator keeps in KV. These are stored formats: see [`natron_schemas::internal::summary::FORMAT`].
//!
//! No other service may know these types. The others read a [`natron_schemas::internal::summary::MachineSummary`].

mod due;
mod job;
mod launch;
mod machine;
mod outbox;
mod stored;

pub use due::Due;
pub use job::{Job, JobPhase};
pub use launch::{Launch, LaunchMember, LaunchPhase};
pub use machine::{
    Assets, Cause, Claim, Declaration, Existing, Machine, Naming, PastJob, Spec, Status, Teardown,
    membership_of, protection_of,
};
pub use outbox::{Command, Effect, Outgoing, Record};
