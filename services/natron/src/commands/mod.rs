//! One module for each command or family of commands. Each returns whether all ended as asked.

pub mod amend;
pub mod apply;
pub mod check;
pub mod cloud;
pub mod create;
pub mod dead_letters;
pub mod destroy;
pub mod doctor;
pub mod explain;
pub mod fleet;
pub mod history;
pub mod inventory;
pub mod jobs;
pub mod keys;
pub mod ls;
mod operator;
mod order;
pub mod permissions;
mod plan;
pub mod power;
pub mod reactor;
pub mod replace;
mod report;
mod row;
mod salt_job;
pub mod user_data;
