//! One module for each command or family of commands. Each returns whether all ended as asked.

pub mod check;
pub mod cloud;
pub mod create;
pub mod dead_letters;
pub mod destroy;
pub mod doctor;
pub mod explain;
pub mod history;
pub mod inventory;
pub mod jobs;
pub mod ls;
mod operator;
pub mod permissions;
mod plan;
pub mod power;
pub mod reactor;
mod report;
mod salt_job;
