//! The access rules of `natron.access`. Nothing here reads a file or touches the bus.
//!
//! The coordinator turns each plan into [`Operation`]s, and runs it only if some rule of the actor allows each one.

mod operation;
mod read;
mod rule;
mod scope;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Duration};

use natron_schemas::{
    Code, Failure,
    access::{Actor, Right},
    internal::gateway::Reach,
};
use serde_json::Value;

use crate::rule::{Globs, Rule};

pub use crate::{
    operation::{Holding, Operation},
    scope::Scope,
};

/// With no rules at all, everyone may do everything.
#[derive(Debug, Default)]
pub struct Access(Option<Vec<Rule>>);

/// Which of the rules with `approved_by` hold.
#[derive(Debug, Clone, Copy)]
pub enum Approval<'a> {
    None,
    /// All: what could be done if the right person said yes.
    Assumed,
    By(&'a Actor),
}

/// An `at_most` that a request is held to, and what the request adds to it.
#[derive(Debug)]
pub struct Limit<'a> {
    rule: &'a Rule,
    at_most: usize,
    pub wanted: Vec<Holding>,
}

impl Access {
    /// From the value of `natron.access`, if the key is there.
    pub fn read(written: Option<&Value>) -> Result<Self, Failure> {
        let rules = written.map(read::rules).transpose();
        rules.map(Self).map_err(|why| Failure::new(Code::BadConfig, format!("natron.access: {why}")))
    }

    pub fn has_rules(&self) -> bool {
        self.0.is_some()
    }

    /// What the actor may read, for a [`Scope`]. It fails if that is nothing.
    pub fn reach_of(&self, actor: &Actor) -> Result<Vec<Reach>, Failure> {
        self.check_right(actor, Right::Read)?;
        let Some(rules) = self.rules_of(actor) else { return Ok(vec![Reach::default()]) };
        let texts = |globs: &Globs| globs.0.iter().map(ToString::to_string).collect();
        let reach = |rule: &Rule| Reach {
            profiles: rule.profiles.as_ref().map(texts),
            names: rule.names.as_ref().map(texts),
        };
        Ok(rules.into_iter().filter(|rule| rule.may.contains(&Right::Read)).map(reach).collect())
    }

    pub fn limits(&self, actor: &Actor) -> bool {
        self.rules_of(actor).is_some_and(|rules| !rules.iter().any(|rule| rule.allows_everything()))
    }

    /// The actor with only the aliases that some rule goes by, since they must fit in a subject.
    pub fn trimmed(&self, mut actor: Actor) -> Actor {
        let lists = || self.0.iter().flatten().flat_map(|rule| rule.approved_by.iter().chain([&rule.who]));
        actor.aliases.retain(|alias| lists().any(|list| list.knows(alias)));
        actor
    }

    /// Whether the actor has the right for any machine at all.
    pub fn check_right(&self, actor: &Actor, right: Right) -> Result<(), Failure> {
        self.check(actor, &[Operation::new(right)], Approval::Assumed).map(drop)
    }

    /// Who can approve these operations, and how long they have. None if no rule of the actor has `approved_by`.
    pub fn approvers(&self, actor: &Actor, operations: &[Operation]) -> Option<(String, Duration)> {
        let mut rules = self.rules_of(actor)?;
        rules.retain(|rule| rule.approved_by.is_some());
        let is_needed = |rule: &&Rule| operations.iter().any(|operation| rule.objection(operation).is_none());
        if rules.iter().any(is_needed) {
            rules.retain(is_needed);
        }
        let lists = rules.iter().flat_map(|rule| &rule.approved_by).map(Globs::to_string);
        let approvers = Vec::from_iter(lists.collect::<std::collections::BTreeSet<_>>()).join(", ");
        Some((approvers, rules.iter().map(|rule| rule.approve_within).min()?))
    }

    /// Whether the approver's word is enough for all of the actor's operations.
    pub fn check_approver(
        &self,
        actor: &Actor,
        operations: &[Operation],
        approver: &Actor,
    ) -> Result<(), Failure> {
        let refuse =
            |why: String| Err(Failure::new(Code::Forbidden, format!("{approver} may not approve it: {why}")));
        if approver.name == actor.name {
            return refuse("nobody approves their own job".into());
        }
        if Actor::check_name(&approver.name).is_err() {
            return refuse("only a person or a token can".into());
        }
        let rules = self.rules_of(actor).unwrap_or_default();
        let is_listed = rules.iter().flat_map(|rule| &rule.approved_by).any(|list| list.name(approver));
        match self.approvers(actor, operations) {
            _ if is_listed && self.check(actor, operations, Approval::By(approver)).is_ok() => Ok(()),
            Some((approvers, _)) => refuse(format!("it needs one of {approvers}")),
            None => refuse(format!("no access rule of {actor} has `approved_by` any more")),
        }
    }

    /// Refuses all the operations if one is not allowed. The limits that it returns are yet to be checked.
    pub fn check(
        &self,
        actor: &Actor,
        operations: &[Operation],
        approval: Approval,
    ) -> Result<Vec<Limit<'_>>, Failure> {
        let Some(mut rules) = self.rules_of(actor) else { return Ok(Vec::new()) };
        rules.retain(|rule| rule.holds_with(approval));
        let mut limits = BTreeMap::new();
        let mut refusals = Vec::new();
        for operation in operations {
            let allowing = rules.iter().filter(|rule| rule.objection(operation).is_none());
            match allowing.max_by_key(|rule| rule.at_most.unwrap_or(usize::MAX)) {
                None => refusals.push(refusal(actor, operation, &rules)),
                Some(rule) => {
                    if let Some((at_most, holding)) = rule.at_most.zip(operation.holding()) {
                        let new = || Limit { rule, at_most, wanted: Vec::new() };
                        limits.entry(rule.number).or_insert_with(new).wanted.push(holding);
                    }
                }
            }
        }
        Failure::join(refusals).map_or_else(|| Ok(limits.into_values().collect()), Err)
    }

    /// None if no rule binds it. The reactor's rules are the operator's own, so they are bound only if named.
    fn rules_of(&self, actor: &Actor) -> Option<Vec<&Rule>> {
        let all = self.0.as_ref().filter(|_| !actor.is_controller())?;
        let own: Vec<_> = all.iter().filter(|rule| rule.who.name(actor)).collect();
        Some(own).filter(|own| !(own.is_empty() && actor.is_rule()))
    }
}

/// Speaks of the rules that have the right, if any does.
fn refusal(actor: &Actor, operation: &Operation, rules: &[&Rule]) -> Failure {
    let is_near = |rule: &Rule| rule.may.contains(&operation.right);
    let has_near = rules.iter().any(|rule| is_near(rule));
    let objections: Vec<_> = rules
        .iter()
        .filter(|rule| is_near(rule) || !has_near)
        .filter_map(|rule| Some(format!("{rule} {}", rule.objection(operation)?)))
        .collect();
    let why = if rules.is_empty() {
        format!("no rule in natron.access names {actor}")
    } else {
        objections.join("; ")
    };
    Failure::new(Code::Forbidden, format!("{actor} may not {operation}: {why}"))
}

impl Limit<'_> {
    /// `held` is all that the actor has or has been promised. A request that adds nothing always passes.
    pub fn check(&self, actor: &Actor, held: &[Holding]) -> Result<(), Failure> {
        let held = || held.iter().filter(|holding| self.rule.covers(holding));
        let before = Holding::total(held());
        let after = Holding::total(held().chain(&self.wanted));
        if after <= self.at_most.max(before) {
            return Ok(());
        }
        let Self { rule, at_most, .. } = self;
        let message = format!(
            "{actor} may not have {after} machines: {rule} allows at most {at_most}, and {actor} has {before}"
        );
        Err(Failure::new(Code::Forbidden, message))
    }
}
