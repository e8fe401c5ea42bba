//! What services say to each other. Clients need none of it, and its Rust paths may change in any release.
//!
//! Queues and records hold these messages across an upgrade, so a change that an earlier store would not pass raises
//! [`FORMAT`], and brings a step in the coordinator's migration.

pub mod balancer;
pub mod bridge;
pub mod broker;
pub mod cloud;
pub mod deploy;
pub mod fact;
pub mod firing;
pub mod fleets;
pub mod gateway;
pub mod groups;
pub mod images;
pub mod inventory;
pub mod machine;
pub mod notices;
pub mod resolve;

mod step_id;
mod worker;

pub use step_id::StepId;
pub use worker::Worker;

/// Of all that is stored. Services run only on a store of this format.
pub const FORMAT: u32 = 3;
