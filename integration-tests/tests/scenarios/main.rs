//! Every integration test, in one binary: linking is slow.

#![allow(clippy::unwrap_used)]

mod config;
mod enrolment;
mod conformance;
mod ec2_account;
mod ec2_actions;
mod ec2_settings;
mod main_job;
mod salt_events;
mod simulator;
