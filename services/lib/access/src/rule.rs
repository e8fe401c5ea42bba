//! One rule, and what it has against an operation.

use std::{collections::BTreeSet, fmt};

use glob::Pattern;
use natron_schemas::access::{Actor, Right};

use crate::{Approval, Holding, Operation};

/// These change neither what a machine costs, nor what it runs, nor what it can reach in the cloud.
const USUAL_OVERRIDES: [&str; 5] = ["deploy", "grains", "keep_tmp", "on_failure", "requires"];
/// Any other can move a machine out of the rule's reach, or touch what is no machine.
const USUAL_ACTIONS: [&str; 3] = ["start", "stop", "reboot"];

/// Each list that is None allows anything, unless the rule [is limited](Rule::is_limited).
#[derive(Debug)]
pub struct Rule {
    /// From 1.
    pub number: usize,
    pub who: Globs,
    pub may: BTreeSet<Right>,
    pub profiles: Option<Globs>,
    pub names: Option<Globs>,
    pub overrides: Option<Globs>,
    pub actions: Option<Globs>,
    pub at_most: Option<usize>,
    /// It holds only for a job that one of these has approved.
    pub approved_by: Option<Globs>,
    pub approve_within: std::time::Duration,
}

#[derive(Debug, Clone)]
pub struct Globs(pub Vec<Pattern>);

impl Globs {
    fn has(&self, text: &str) -> bool {
        self.0.iter().any(|glob| glob.matches(text))
    }
    /// A wildcard stands for people alone: a group, a rule or `anonymous` must be asked for.
    pub fn knows(&self, name: &str) -> bool {
        let kind = |text: &str| text.split_once(':').map(|(kind, _)| kind.to_owned());
        self.0.iter().any(|glob| match name {
            Actor::ANONYMOUS => glob.as_str() == name,
            _ => glob.matches(name) && kind(glob.as_str()) == kind(name),
        })
    }

    pub fn name(&self, actor: &Actor) -> bool {
        [&actor.name].into_iter().chain(&actor.aliases).any(|name| self.knows(name))
    }
}

impl fmt::Display for Globs {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.iter().map(Pattern::as_str).collect::<Vec<_>>().join(", "))
    }
}

impl Rule {
    pub fn holds_with(&self, approval: Approval) -> bool {
        self.approved_by.as_ref().is_none_or(|approvers| match approval {
            Approval::None => false,
            Approval::Assumed => true,
            Approval::By(approver) => approvers.name(approver),
        })
    }

    pub fn allows_everything(&self) -> bool {
        self.approved_by.is_none() && !self.is_limited() && self.may.len() == Right::ALL.len()
    }

    pub fn is_limited(&self) -> bool {
        [&self.profiles, &self.names, &self.overrides, &self.actions].iter().any(|list| list.is_some())
            || self.at_most.is_some()
    }

    pub fn covers(&self, holding: &Holding) -> bool {
        outside(&self.names, Some(&holding.name))
            .or(outside(&self.profiles, Some(&holding.profile)))
            .is_none()
    }

    /// The rest of a sentence that starts with the rule. None if it allows the operation.
    pub fn objection(&self, operation: &Operation) -> Option<String> {
        let Operation { right, name, profile, overrides, action, .. } = operation;
        if !self.may.contains(right) {
            return Some(format!("does not have `{right}` in `may`"));
        }
        if let Some(profiles) = outside(&self.profiles, profile.as_deref()) {
            let profile = profile.as_deref().filter(|it| !it.is_empty()).unwrap_or("a machine with none");
            return Some(format!("allows only the profiles {profiles}, not {profile}"));
        }
        if let Some(names) = outside(&self.names, name.as_deref()) {
            return Some(format!("allows only the names {names}"));
        }
        let is_refused = |word: &str, usual: &[&str], listed: &Option<Globs>| {
            self.is_limited()
                && !usual.contains(&word)
                && !listed.as_ref().is_some_and(|listed| listed.has(word))
        };
        if let Some(action) =
            action.as_ref().filter(|action| is_refused(action, &USUAL_ACTIONS, &self.actions))
        {
            return Some(format!("does not have `{action}` in `actions`"));
        }
        let refused = overrides.iter().filter(|key| is_refused(key, &USUAL_OVERRIDES, &self.overrides));
        let refused: Vec<_> = refused.map(|key| format!("`{key}`")).collect();
        (!refused.is_empty()).then(|| format!("does not have {} in `overrides`", refused.join(", ")))
    }
}

/// The list, if there is one and it lacks the text.
pub fn outside<'a>(list: &'a Option<Globs>, text: Option<&str>) -> Option<&'a Globs> {
    list.as_ref().filter(|list| text.is_some_and(|text| !list.has(text)))
}

impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "access rule {} (who: {})", self.number, self.who)
    }
}
