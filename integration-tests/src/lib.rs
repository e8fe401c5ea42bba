//! The cloud simulator, test guests and scenarios.

pub mod cache;
pub mod chaos;
pub mod child_guard;
pub mod collector;
pub mod docker;
pub mod gateway;
pub mod guests;
pub mod master;
pub mod moto;
pub mod openstack;
pub mod query;
pub mod sim;
pub mod skip;
pub mod stack;
pub mod tap;
pub mod testbed;
pub mod windows;
