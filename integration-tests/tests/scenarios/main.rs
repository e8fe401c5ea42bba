//! Every integration test, in one binary: linking is slow.

#![allow(clippy::unwrap_used)]

mod config;
mod main_job;
mod simulator;
