//! What services say to each other. Clients need none of it, and its Rust paths may change in any release.
//!
//! The names on the wire may not: queues and records hold these messages across an upgrade.

pub mod bridge;
pub mod broker;
pub mod cloud;
pub mod deploy;
pub mod fact;
pub mod firing;
pub mod fleets;
pub mod gateway;
pub mod groups;
pub mod inventory;
pub mod notices;
pub mod resolve;
pub mod summary;

mod step_id;
mod worker;

pub use step_id::StepId;
pub use worker::Worker;
