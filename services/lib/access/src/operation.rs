//! What a plan would do, in the terms of the rules.

use std::{collections::BTreeMap, fmt};

use natron_schemas::access::Right;
use serde::{Deserialize, Serialize};

/// What is None is not asked about.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    pub right: Right,
    pub name: Option<String>,
    /// Empty for a machine that has none.
    pub profile: Option<String>,
    /// The settings that the request gives.
    pub overrides: Vec<String>,
    pub action: Option<String>,
    /// The fleet that the machine is counted under.
    pub fleet: Option<String>,
    /// How many machines it stands for.
    pub count: usize,
}

impl Operation {
    pub fn new(right: Right) -> Self {
        Self { right, name: None, profile: None, overrides: Vec::new(), action: None, fleet: None, count: 1 }
    }

    pub fn on(right: Right, name: impl ToString, profile: Option<&str>) -> Self {
        Self {
            name: Some(name.to_string()),
            profile: Some(profile.unwrap_or_default().into()),
            ..Self::new(right)
        }
    }

    /// What it adds to its actor's machines.
    pub(crate) fn holding(&self) -> Option<Holding> {
        let Self { name, profile, fleet, count, .. } = self.clone();
        let adds = matches!(self.right, Right::Create | Right::Adopt) && count > 0;
        Some(Holding { name: name?, profile: profile?, fleet, count }).filter(|_| adds)
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.action, self.right) {
            (Some(action), _) => {
                write!(out, "run `{action}`{}", if self.name.is_some() { " on" } else { "" })
            }
            (None, Right::Admin) => out.write_str("administer Natron"),
            (None, Right::Cancel) => out.write_str("cancel the jobs of others"),
            (None, Right::Protect) => out.write_str("change protection or expiry"),
            (None, right) => write!(out, "{right}"),
        }?;
        let of = if self.right == Right::Protect { " of" } else { "" };
        self.name.iter().try_for_each(|name| write!(out, "{of} {name}"))
    }
}

/// Machines that count towards an `at_most`. It is stored while their job runs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    /// For a fleet, that of one member.
    pub name: String,
    pub profile: String,
    pub fleet: Option<String>,
    pub count: usize,
}

impl Holding {
    /// A machine or a fleet that comes twice counts once, at its largest.
    pub(crate) fn total<'a>(holdings: impl Iterator<Item = &'a Self>) -> usize {
        let mut largest = BTreeMap::new();
        for Self { name, fleet, count, .. } in holdings {
            let known = largest.entry(fleet.as_ref().ok_or(name)).or_insert(0);
            *known = (*count).max(*known);
        }
        largest.values().sum()
    }
}
