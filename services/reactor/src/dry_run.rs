//! What the rules would do, with nothing done.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
};

use natron_schemas::{Failure, Time};
use serde::Serialize;
use serde_json::Value;

use crate::{
    Rules, Trigger,
    gate::{Gate, Passes},
    memory::{Effect, Memory},
    rules::{Rule, Wait},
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
    /// It is one of the events that `after` needs.
    Counts {
        key: String,
        count: usize,
    },
    /// The timer of `unless` runs.
    Waits {
        key: String,
        until: Time,
    },
    /// It is what `unless` waits for, and has stopped a timer.
    CallsOff {
        key: String,
    },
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
            Self::Counts { key, count } => write!(out, "count it: {count} for the key {key:?}"),
            Self::Waits { key, until } => write!(out, "wait until {until} for the key {key:?}"),
            Self::CallsOff { key } => write!(out, "stop waiting for the key {key:?}"),
            Self::Dropped { error } => write!(out, "drop it: {error}"),
            Self::Fails { error } => write!(out, "fail: {error}"),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub verdict: Verdict,
    pub rule: String,
    pub tag: String,
    pub time: Time,
}

/// Limits, counts and timers start empty, and go by the events' own times. Every event can be heard.
pub struct DryRun<'a> {
    rules: &'a Rules,
    passes: HashMap<String, Passes>,
    memories: BTreeMap<(&'a str, u8), Memory>,
    /// None until the first event.
    clock: Option<Time>,
}

impl<'a> DryRun<'a> {
    pub fn new(rules: &'a Rules) -> Self {
        Self { rules, passes: HashMap::new(), memories: BTreeMap::new(), clock: None }
    }

    /// What time brings up to the event, and then the verdict of each rule that it matches.
    pub fn play(&mut self, trigger: &Trigger) -> Vec<Outcome> {
        let mut outcomes = self.advance_to(trigger.time);
        for rule in self.rules.matching(trigger) {
            let verdict = match &rule.wait {
                Some(wait) => self.remember(rule, wait, trigger),
                None => self.verdict(rule, trigger).map(Some),
            };
            outcomes.extend(verdict.transpose().map(|verdict| outcome(rule, trigger, verdict)));
        }
        outcomes
    }

    /// The timers that end and the times of `cron` that come, in their order.
    pub fn advance_to(&mut self, time: Time) -> Vec<Outcome> {
        let from = self.clock.replace(time).unwrap_or(Time(time.0.saturating_sub(1)));
        let mut due = Vec::new();
        for rule in self.rules.iter() {
            let times = rule.schedule.iter().flat_map(|schedule| schedule.between(from, time));
            due.extend(times.map(|time| (rule, Trigger::of_clock(&rule.name, time))));
        }
        for ((name, _), memory) in &mut self.memories {
            if let Some(rule) = self.rules.get(name)
                && let Some(unless) = rule.wait.as_ref().and_then(|wait| wait.unless.as_ref())
            {
                memory.expire(unless, time, |_| Some(Time(0)));
                due.extend(memory.due.drain(..).filter_map(|event| Some((&**rule, event.unpack().ok()?))));
            }
        }
        due.sort_by_key(|(_, trigger)| trigger.time);
        due.iter().map(|(rule, trigger)| outcome(rule, trigger, self.verdict(rule, trigger))).collect()
    }

    /// What would follow if no further event came.
    pub fn let_timers_end(&mut self) -> Vec<Outcome> {
        let deadlines = self.memories.iter().filter_map(|((name, _), memory)| {
            memory
                .deadlines(self.rules.get(name)?.wait.as_ref()?.unless.as_ref()?)
                .map(|(time, _)| time)
                .max()
        });
        deadlines.max().map(|last| self.advance_to(last)).unwrap_or_default()
    }

    fn remember(
        &mut self,
        rule: &'a Rule,
        wait: &Wait,
        trigger: &Trigger,
    ) -> Result<Option<Verdict>, Failure> {
        let Some(sighting) = rule.sight(wait, trigger)? else { return Ok(Some(Verdict::Skipped)) };
        let memory = self.memories.entry((&rule.name, sighting.part())).or_default();
        memory.forget_old(wait, trigger.time);
        let effect = match memory.take_in(wait, &sighting, trigger) {
            Ok(effect) => effect,
            Err(error) => return Ok(Some(Verdict::Dropped { error })),
        };
        memory.due.clear();
        let key = sighting.key;
        Ok(match effect {
            Effect::Nothing => None,
            Effect::Counted(count) => Some(Verdict::Counts { key, count }),
            Effect::Waits(until) => Some(Verdict::Waits { key, until }),
            Effect::CalledOff => Some(Verdict::CallsOff { key }),
            Effect::Due => Some(self.verdict(rule, trigger)?),
        })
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

fn outcome(rule: &Rule, trigger: &Trigger, verdict: Result<Verdict, Failure>) -> Outcome {
    let verdict = verdict.unwrap_or_else(|error| Verdict::Fails { error });
    Outcome { verdict, rule: rule.name.clone(), tag: trigger.tag.clone(), time: trigger.time }
}
