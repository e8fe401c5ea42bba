//! Every integration test, in one binary: linking is slow.

#![allow(clippy::unwrap_used)]

mod config;
mod enrolment;
mod conformance;
mod main_job;
mod salt_events;
mod simulator;
