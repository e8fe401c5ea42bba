//! One rule: when it fires, how often, and with what.

use std::time::Duration;

use natron_salt_config::{Node, Origin, Problem};
use natron_schemas::{Code, Digest, Failure, Time, cron::Schedule, reactor::RuleView, subject};

use super::{
    Fields,
    action_template::ActionTemplate,
    condition::Condition,
    number::{count, duration, parse_duration},
    tags::{self, Tags},
    template::{Scope, Template},
    wait::{self, Wait},
};
use crate::{Trigger, action::Actions, gate::Gate, memory::Sighting, trigger::Source};

const MAX_AGE: Duration = Duration::from_secs(3600);
const MAX_HOPS: u32 = 8;
/// A limit's passes are one value in the bucket.
const LARGEST_LIMIT: usize = 10_000;

pub struct Rule {
    pub name: String,
    pub origin: Origin,
    pub max_age: Duration,
    pub max_hops: u32,
    pub schedule: Option<Schedule>,
    pub wait: Option<Wait>,
    on: Tags,
    when: Option<Condition>,
    limit: Option<(usize, Duration)>,
    debounce: Option<(Option<Template>, Duration)>,
    templates: Vec<ActionTemplate>,
}

/// What a rule wants done about an event, and the gates that it must pass first.
pub struct Reaction {
    pub plan: Actions,
    pub gates: Vec<Gate>,
}

impl Rule {
    pub fn parse(name: &str, node: &Node) -> Result<Self, Problem> {
        let fields = Fields::new(
            node,
            "a rule",
            &["on", "when", "after", "unless", "limit", "debounce", "max_age", "max_hops", "do"],
        )?;
        let some_of = |key| match fields.require(key)? {
            list if list.items().is_empty() => Err(Problem::at(&list.origin, format!("`{key}` is empty"))),
            list => Ok(list.items().iter()),
        };
        let on = fields.require("on")?;
        let schedule = on.as_map().map(|_| tags::schedule(on)).transpose()?;
        let wait = Wait::parse(&fields)?;
        if schedule.is_some() && wait.is_some() {
            return Err(Problem::at(&on.origin, "a rule with `cron` cannot have `after` or `unless`"));
        }
        Ok(Self {
            name: name.to_owned(),
            origin: node.key_origin().clone(),
            on: if schedule.is_some() { Tags::default() } else { Tags::parse(on)? },
            schedule,
            wait,
            when: fields.get("when").map(Condition::compile).transpose()?,
            limit: fields.get("limit").map(limit).transpose()?,
            debounce: fields.get("debounce").map(debounce).transpose()?,
            max_age: fields.get("max_age").map_or(Ok(MAX_AGE), duration)?,
            max_hops: fields.get("max_hops").map_or(Ok(MAX_HOPS), count)?,
            templates: some_of("do")?.map(ActionTemplate::parse).collect::<Result<_, _>>()?,
        })
    }

    pub fn view(&self) -> RuleView {
        RuleView {
            name: self.name.clone(),
            origin: self.origin.to_string(),
            on: self
                .on
                .globs()
                .map(String::from)
                .chain(self.schedule.iter().map(|it| format!("cron {it}")))
                .collect(),
            waits: self.wait.as_ref().map(Wait::in_words),
            next: self.schedule.as_ref().and_then(|schedule| schedule.next_after(Time::now())),
            skipped: None,
            actions: self.templates.iter().map(|template| template.kind.into()).collect(),
        }
    }

    /// Under another, it is a new rule, for which earlier events and times do not count.
    pub fn identity(&self) -> String {
        self.schedule
            .as_ref()
            .map_or_else(|| self.name.clone(), |schedule| format!("{} at {schedule}", self.name))
    }

    fn tags(&self) -> impl Iterator<Item = &Tags> {
        self.wait.iter().flat_map(|wait| &wait.unless).map(|unless| &unless.on).chain([&self.on])
    }

    /// By its `on`, or by that of its `unless`.
    pub fn matches(&self, trigger: &Trigger) -> bool {
        self.tags().any(|tags| tags.matches(trigger))
    }

    pub fn salt_tags(&self) -> impl Iterator<Item = &str> {
        self.tags().flat_map(Tags::globs).filter(|glob| Source::of_tag(glob) == Source::Salt)
    }

    /// What an event means to a rule that waits. None if it means nothing.
    pub fn sight(&self, wait: &Wait, trigger: &Trigger) -> Result<Option<Sighting>, Failure> {
        let scope = Scope::new(&self.name, trigger);
        let counts =
            self.on.matches(trigger) && self.when.as_ref().map_or(Ok(true), |when| when.holds(&scope))?;
        let calls_off = wait.is_called_off_by(&scope)?;
        (counts || calls_off).then(|| Ok(Sighting { key: wait.key(&scope)?, counts, calls_off })).transpose()
    }

    pub fn runs_salt_function(&self, function: &str) -> bool {
        self.templates.iter().any(|template| template.salt_function() == Some(function))
    }

    /// None if `when` is false. One value that cannot be used stops every action, so none is done by half.
    pub fn react(&self, trigger: &Trigger, now: Time) -> Result<Option<Reaction>, Failure> {
        let scope = Scope::new(&self.name, trigger);
        if !self.when.as_ref().map_or(Ok(true), |when| when.holds(&scope))? {
            return Ok(None);
        }
        let steps = self.templates.iter().map(|template| template.render(&scope));
        Ok(Some(Reaction {
            plan: Actions(steps.collect::<Result<_, _>>()?),
            gates: self.gates(&scope, now)?,
        }))
    }

    /// Repeats are told by when they happened. The limit goes by the clock, so that it holds for a backlog too.
    fn gates(&self, scope: &Scope, now: Time) -> Result<Vec<Gate>, Failure> {
        let rule = subject::token(&self.name);
        let mut gates = Vec::new();
        if let Some((key, window)) = &self.debounce {
            let key = key
                .as_ref()
                .map_or_else(|| Ok(scope.trigger.tag.as_str().into()), |key| key.render(scope))?;
            gates.push(Gate {
                key: format!("debounce.{rule}.{}", Digest::of(&key)),
                most: 1,
                window: *window,
                at: scope.trigger.time,
                refusal: Failure::new(Code::Debounce, format!("it fired for the same key within {window:?}")),
            });
        }
        if let Some((most, window)) = self.limit {
            let refusal =
                Failure::new(Code::Limit, format!("it has reached its limit of {most} per {window:?}"));
            gates.push(Gate { key: format!("limit.{rule}"), most, window, at: now, refusal });
        }
        Ok(gates)
    }
}

fn limit(node: &Node) -> Result<(usize, Duration), Problem> {
    let text = node.text().unwrap_or_default();
    let parsed = text.split_once(" per ").and_then(|(most, window)| {
        let most = most.trim().parse().ok().filter(|most| (1..=LARGEST_LIMIT).contains(most))?;
        Some((most, parse_duration(window).ok()?))
    });
    let message = format!("`limit` is written `5 per 10m`, with 1 to {LARGEST_LIMIT} per at most 7d");
    parsed.ok_or_else(|| Problem::at(&node.origin, message))
}

fn debounce(node: &Node) -> Result<(Option<Template>, Duration), Problem> {
    if node.text().is_some() {
        return Ok((None, duration(node)?));
    }
    let fields = Fields::new(node, "`debounce`", &["key", "for"])?;
    Ok((fields.get("key").map(wait::key).transpose()?, duration(fields.require("for")?)?))
}
