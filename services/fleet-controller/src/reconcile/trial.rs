//! How a member proves healthy, whether it is new or has been changed.

use std::time::Duration;

use natron_schemas::{Failure, Time};

use super::pass::{Condition, Machine};
use crate::record::Trial;

pub enum Verdict {
    Passed,
    Open(Trial),
    Failed(String),
}

impl Trial {
    pub fn begin(now: Time) -> Self {
        Self { since: now, healthy_since: None }
    }

    /// It has `patience` to become healthy, and must then stay so for `soak`.
    pub fn judge(self, machine: &Machine, patience: Duration, soak: Duration, now: Time) -> Verdict {
        match &machine.condition {
            Condition::Healthy => {
                let healthy_since = self.healthy_since.unwrap_or(now);
                if now.since(healthy_since) >= soak {
                    return Verdict::Passed;
                }
                Verdict::Open(Self { healthy_since: Some(healthy_since), ..self })
            }
            // A master's restart is no verdict, so a member that has merely fallen silent soaks anew.
            Condition::Unhealthy(_) if self.healthy_since.is_some() && machine.is_silent() => {
                Verdict::Open(Self::begin(now))
            }
            Condition::Unhealthy(why) | Condition::Failed(Failure { message: why, .. })
                if self.healthy_since.is_some() || now.since(self.since) >= patience =>
            {
                Verdict::Failed(why.clone())
            }
            _ => Verdict::Open(self),
        }
    }
}
