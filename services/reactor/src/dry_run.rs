//! What the rules would do, with nothing done.

use std::{collections::HashMap, fmt};

use natron_schemas::Failure;
use serde::Serialize;
use serde_json::Value;

use crate::{
    Rules, Trigger,
    gate::{Gate, Passes},
    rules::Rule,
};

#[derive(Debug, Serialize)]
#[serde(tag = "verdict", rename_all = "snake_case")]
pub enum Verdict {
    Fires {
        summary: Vec<String>,
        actions: Vec<Value>,
    },
    /// Its `when` is false.
    Skipped,
    Dropped {
        error: Failure,
    },
    Fails {
        error: Failure,
    },
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fires { summary, .. } => out.write_str(&summary.join("; ")),
            Self::Skipped => out.write_str("do nothing: `when` is false"),
            Self::Dropped { error } => write!(out, "drop it: {error}"),
            Self::Fails { error } => write!(out, "fail: {error}"),
        }
    }
}

/// Limits start empty, and count the events of the dry run by their own times.
pub struct DryRun<'a> {
    rules: &'a Rules,
    passes: HashMap<String, Passes>,
}

impl<'a> DryRun<'a> {
    pub fn new(rules: &'a Rules) -> Self {
        Self { rules, passes: HashMap::new() }
    }

    /// The verdict of each rule whose `on` matches, by its name.
    pub fn play(&mut self, trigger: &Trigger) -> Vec<(&'a str, Verdict)> {
        let rules = self.rules;
        let mut verdict = |rule| self.verdict(rule, trigger).unwrap_or_else(|error| Verdict::Fails { error });
        rules.matching(trigger).map(|rule| (rule.name.as_str(), verdict(rule))).collect()
    }

    fn verdict(&mut self, rule: &Rule, trigger: &Trigger) -> Result<Verdict, Failure> {
        let Some(reaction) = rule.react(trigger, trigger.time)? else { return Ok(Verdict::Skipped) };
        if let Some(error) = self.pass(&reaction.gates, &trigger.firing_id(&rule.name)) {
            return Ok(Verdict::Dropped { error });
        }
        let actions = reaction.plan.0.iter().map(|step| &step.action);
        Ok(Verdict::Fires {
            summary: actions.clone().map(ToString::to_string).collect(),
            actions: actions.map(|action| serde_json::json!(action)).collect(),
        })
    }

    fn pass(&mut self, gates: &[Gate], firing: &str) -> Option<Failure> {
        let closed = gates
            .iter()
            .position(|gate| !self.passes.entry(gate.key.clone()).or_default().admit(gate, firing))?;
        for gate in &gates[..closed] {
            self.passes.entry(gate.key.clone()).or_default().release(firing);
        }
        Some(gates[closed].refusal.clone())
    }
}
