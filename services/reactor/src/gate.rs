//! `limit` and `debounce`: both let only so many firings through in a sliding window. Pure.

use std::time::Duration;

use natron_schemas::{Failure, Time};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone)]
pub struct Gate {
    /// Where its [`Passes`] are kept.
    pub key: String,
    pub most: usize,
    pub window: Duration,
    /// The moment that a pass counts from.
    pub at: Time,
    pub refusal: Failure,
}

/// The firings that went through a gate lately.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Passes(Vec<(Time, String)>);

impl Passes {
    /// A firing that has passed before passes again, and counts once.
    pub fn admit(&mut self, gate: &Gate, firing: &str) -> bool {
        if self.0.iter().any(|(_, passed)| passed == firing) {
            return true;
        }
        self.0.retain(|(time, _)| gate.at.since(*time) < gate.window);
        let has_room = self.0.len() < gate.most;
        if has_room {
            self.0.push((gate.at, firing.into()));
        }
        has_room
    }

    /// Takes back the pass of a firing that a later gate has stopped. False if it had none.
    pub fn release(&mut self, firing: &str) -> bool {
        self.0.extract_if(.., |(_, passed)| passed == firing).count() > 0
    }
}
