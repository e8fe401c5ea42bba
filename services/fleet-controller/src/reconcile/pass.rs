//! What one decision works with.

use std::{collections::BTreeMap, time::Duration};

use natron_schemas::{Failure, JobId, MachineName, Time};

use crate::record::Fleet;

const FIRST_PAUSE: Duration = Duration::from_secs(10);
const MAX_PAUSE: Duration = Duration::from_secs(3600);
/// After so long without one, a failure counts as the first.
const FAILURES_FORGOTTEN_AFTER: Duration = Duration::from_secs(1800);

/// The machines were looked at after the jobs had ended.
#[derive(Debug, Default)]
pub struct Observation {
    /// Of the fleet's requests.
    pub finished: BTreeMap<JobId, JobErrors>,
    /// Only the fleet's own.
    pub machines: BTreeMap<MachineName, Machine>,
}

#[derive(Debug, Clone, Default)]
pub struct JobErrors {
    /// What failed the job as a whole.
    pub job: Option<Failure>,
    pub machines: BTreeMap<MachineName, Failure>,
}

impl Observation {
    pub fn error(&self, job: &JobId, name: &MachineName) -> Option<Failure> {
        let errors = self.finished.get(job)?;
        errors.machines.get(name).or(errors.job.as_ref()).cloned()
    }
}

#[derive(Debug, Clone, Default)]
pub struct Machine {
    /// Its name has disks or addresses, which a destroy would part it from.
    pub has_assets: bool,
    pub is_running: bool,
    pub is_spot: bool,
    pub is_spare: bool,
    pub created: Time,
    /// A roll has left it out of service.
    pub is_left_out: bool,
    pub instance: Option<String>,
    pub zone: Option<String>,
    pub is_protected: bool,
    /// Unless it is known not to answer.
    pub minion: Option<String>,
    pub condition: Condition,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Condition {
    Healthy,
    /// By a person.
    Stopped,
    Unhealthy(String),
    /// Its creation failed.
    Failed(Failure),
    Terminated,
    /// A job is at work on it, the cloud does not show it, or it was not asked.
    #[default]
    Unknown,
}

impl Machine {
    pub fn is_silent(&self) -> bool {
        self.is_running && self.minion.is_none()
    }
}

pub struct Pass<'a> {
    pub fleet: &'a mut Fleet,
    pub seen: &'a Observation,
    pub now: Time,
    pub notes: Vec<String>,
    pub halted: Option<Failure>,
    has_backed_off: bool,
}

impl<'a> Pass<'a> {
    pub fn new(fleet: &'a mut Fleet, seen: &'a Observation, now: Time) -> Self {
        Self { fleet, seen, now, notes: Vec::new(), halted: None, has_backed_off: false }
    }

    /// All that fails in one pass counts once. The first failure is made good at once.
    pub fn back_off(&mut self) {
        let backoff = &mut self.fleet.backoff;
        if std::mem::replace(&mut self.has_backed_off, true) {
            return;
        }
        if self.now.since(backoff.until) > FAILURES_FORGOTTEN_AFTER {
            backoff.failures = 0;
        }
        backoff.failures += 1;
        backoff.until = self.now + pause_after(backoff.failures);
    }

    pub fn note(&mut self, doing: &str, names: &[MachineName], detail: &str) {
        const SHOWN: usize = 6;
        let shown: Vec<_> = names.iter().take(SHOWN).map(MachineName::as_str).collect();
        let more = names.len().checked_sub(SHOWN + 1).map(|more| format!(" and {} more", more + 1));
        if !names.is_empty() {
            self.notes.push(format!("{doing} {}{}{detail}", shown.join(", "), more.unwrap_or_default()));
        }
    }
}

pub fn pause_after(failures: u32) -> Duration {
    failures
        .checked_sub(2)
        .map(|doublings| FIRST_PAUSE * (1 << doublings.min(16)))
        .unwrap_or_default()
        .min(MAX_PAUSE)
}
