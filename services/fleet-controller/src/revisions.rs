//! A fleet's past revisions, and what has come of each.

use natron_schemas::{
    Code, Failure, Time,
    fleet::{Outcome, RevisionView},
    query::Drift,
};
use serde::{Deserialize, Serialize};

use crate::record::{Fleet, Revision};

const KEPT: usize = 20;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub revision: Revision,
    pub outcome: Outcome,
    #[serde(default)]
    pub time: Option<Time>,
    #[serde(default)]
    pub actor: Option<String>,
    #[serde(default)]
    pub changes: Drift,
}

impl Fleet {
    /// Notes the current revision, unless it is an earlier one.
    pub fn note_revision(&mut self, actor: &str, changes: Drift, now: Time) {
        if self.history.iter().any(|entry| entry.revision.number == self.current.number) {
            return;
        }
        let revision = self.current.clone();
        self.history.push(Entry {
            revision,
            outcome: Outcome::RollingOut,
            time: Some(now),
            actor: Some(actor.into()),
            changes,
        });
        let is_needed =
            |entry: &Entry| self.kept_revisions().any(|kept| kept.number == entry.revision.number);
        if let Some(oldest) =
            self.history.iter().position(|entry| !is_needed(entry)).filter(|_| self.history.len() > KEPT)
        {
            self.history.remove(oldest);
        }
    }

    /// Of the current revision.
    pub fn outcome(&self) -> Option<Outcome> {
        self.history
            .iter()
            .find(|entry| entry.revision.number == self.current.number)
            .map(|entry| entry.outcome)
    }

    pub fn set_outcome(&mut self, outcome: Outcome) {
        if let Some(entry) =
            self.history.iter_mut().find(|entry| entry.revision.number == self.current.number)
        {
            entry.outcome = outcome;
        }
    }

    pub fn revision(&self, number: u32) -> Result<Revision, Failure> {
        let found = self.history.iter().find(|entry| entry.revision.number == number);
        found.map(|entry| entry.revision.clone()).ok_or_else(|| {
            let name = &self.name;
            let message =
                format!("the fleet {name} has no revision {number}; see `natron fleet revisions {name}`");
            Failure::new(Code::NotFound, message)
        })
    }

    pub fn revision_views(&self) -> Vec<RevisionView> {
        let view = |Entry { revision, outcome, time, actor, changes }| RevisionView {
            number: revision.number,
            time,
            actor,
            outcome,
            changes,
        };
        self.history.iter().cloned().map(view).collect()
    }
}
