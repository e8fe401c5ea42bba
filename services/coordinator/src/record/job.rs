//! One request and what has come of it.

use std::{collections::BTreeMap, sync::Arc};

use natron_schemas::{
    Content, Digest, Failure, Instance, JobId, MachineName, Time,
    access::Actor,
    event::Kind,
    internal::{fact::Member, fleets::Delegate},
    is_default,
};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub kind: String,
    /// None in a record of format 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub actor: Option<String>,
    /// Tells a repeat of the request from a conflict.
    pub request: Digest,
    pub phase: JobPhase,
    pub created: Time,
    /// Minutes spent before it ran, or since the fleet-controller last answered. They are counted, so that time with no service running is free.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reminders: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub finished: Option<Time>,
    /// Where its members are stored. They never change, and can be far more than a record holds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub roster: Option<Content>,
    /// Read from there before each step.
    #[serde(skip)]
    pub members: Arc<Roster>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub outcomes: Outcomes,
    /// For listings.
    #[serde(default, skip_serializing_if = "is_default")]
    pub first_member: Option<MachineName>,
    /// The instances of those members that are masters of others.
    #[serde(default, skip_serializing_if = "is_default")]
    pub masters: BTreeMap<MachineName, Instance>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_cancelled: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollout: RolloutProgress,
    /// The fleet or the image that it waits for.
    #[serde(rename = "fleet", default, skip_serializing_if = "is_default")]
    pub awaited: Option<Delegate>,
    /// The same, also once it waits no more.
    #[serde(rename = "changed_fleet", default, skip_serializing_if = "is_default")]
    pub delegate: Option<Delegate>,
    /// Why the job as a whole was refused or stopped.
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<Failure>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval: Option<Approval>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    /// The request, and the plan that is shown.
    pub proposal: Content,
    pub expires: Time,
    pub by: Option<Actor>,
}

/// A job's members, in the order of their names.
#[derive(Debug, Default, PartialEq)]
pub struct Roster(pub Vec<(MachineName, Member)>);

/// A letter for each member of the roster.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcomes(String);

const OPEN: char = '.';
const LETTERS: [(char, Kind); 6] = [
    ('r', Kind::Ready),
    ('e', Kind::Exists),
    ('d', Kind::Destroyed),
    ('a', Kind::Acted),
    ('o', Kind::Adopted),
    ('f', Kind::Failed),
];

impl Roster {
    pub fn position_of(&self, name: &MachineName) -> Option<usize> {
        self.0.binary_search_by(|(own, _)| own.cmp(name)).ok()
    }
}

impl From<BTreeMap<MachineName, Member>> for Roster {
    fn from(members: BTreeMap<MachineName, Member>) -> Self {
        Self(members.into_iter().collect())
    }
}

impl Outcomes {
    pub fn all_open(members: usize) -> Self {
        Self(OPEN.to_string().repeat(members))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, position: usize) -> Option<Kind> {
        let letter = char::from(*self.0.as_bytes().get(position)?);
        LETTERS.iter().find(|(own, _)| *own == letter).map(|(_, kind)| *kind)
    }

    pub fn set(&mut self, position: usize, outcome: Kind) {
        let letter = LETTERS.iter().find(|(_, kind)| *kind == outcome).map_or('f', |(letter, _)| *letter);
        self.0.replace_range(position..=position, &letter.to_string());
    }

    /// Of the members that have ended.
    pub fn ended(&self) -> impl Iterator<Item = Kind> {
        (0..self.count()).filter_map(|position| self.get(position))
    }

    pub fn are_complete(&self) -> bool {
        !self.0.contains(OPEN)
    }
}

impl Job {
    /// Until when.
    pub fn awaits_approval(&self) -> Option<Time> {
        self.approval
            .as_ref()
            .filter(|_| self.phase == JobPhase::AwaitingApproval)
            .map(|approval| approval.expires)
    }

    pub fn approver(&self) -> Option<&Actor> {
        self.approval.as_ref()?.by.as_ref()
    }
    /// Those that have not ended, each with its position.
    pub fn open_members(&self) -> impl Iterator<Item = (usize, &MachineName, &Member)> {
        let all =
            self.members.0.iter().enumerate().map(|(position, (name, member))| (position, name, member));
        all.filter(|(position, ..)| self.outcomes.get(*position).is_none())
    }

    /// One that is no member counts as failed.
    pub fn outcome_of(&self, name: &MachineName) -> Option<Kind> {
        self.members.position_of(name).map_or(Some(Kind::Failed), |position| self.outcomes.get(position))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobPhase {
    Planning,
    AwaitingApproval,
    /// The members are fixed, and are being told.
    Dispatching,
    Running,
    Finished,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RolloutProgress {
    /// The highest that may run.
    pub batch: u32,
    /// The member whose failure keeps later batches from running.
    pub stopped_by: Option<MachineName>,
}
