//! The cloud simulator, test guests and scenarios.

pub mod fleet;
pub mod guests;
pub mod master;
pub mod moto;
pub mod query;
pub mod sim;
pub mod stack;
pub mod tether;
