//! What the executors of all clouds have in common.

mod absence;
mod waiters;

pub use absence::{ABSENCE, Absence, LONGEST_LAG, look_again};
pub use waiters::Waiters;
