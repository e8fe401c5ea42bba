//! The cloud simulator, test guests and scenarios.

pub mod moto;
pub mod sim;
