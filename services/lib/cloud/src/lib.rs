//! The seam between Natron and a cloud.
//!
//! A cloud is one crate that exports a [`Cloud`]. Its [`Driver`] makes single calls and says what their failures
//! mean. All that makes those calls safe to repeat is written once, in the executor that [`serve`] runs: it stores the
//! intent, looks for a lost launch, confirms an absence and tells jobs why they wait.
//! `integration-tests/tests/scenarios/contract.rs` holds every driver to that.

mod absence;
mod args;
mod boot;
mod class;
mod cloud;
mod connector;
mod driver;
mod executor;
pub mod login;
pub mod operation;
mod progress;
pub mod rest;

pub use absence::{ABSENCE, Absence, LONGEST_LAG, look_again};
pub use args::Args;
pub use boot::Boot;
pub use class::{Class, root_cause};
pub use cloud::{Cloud, Shapes, Terms};
pub use connector::{Connector, Repeat, Session};
pub use driver::{BakedImage, Driver, Ended, ImageState, Launched, PreparedLaunch};
pub use executor::serve;
