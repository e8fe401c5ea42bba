//! A rule's `after` and `unless`.

use std::time::Duration;

use natron_salt_config::{Node, Problem};
use natron_schemas::{Code, Failure, Span};
use serde_json::Value;

use super::{
    Fields,
    condition::Condition,
    number::{count, duration},
    tags::Tags,
    template::{Guard, Scope, Template},
};

const LARGEST_COUNT: u32 = 1000;
const MAX_KEY_BYTES: usize = 256;

/// What a rule waits for between an event and its firing. It has at least one of the two.
pub struct Wait {
    pub after: Option<After>,
    pub unless: Option<Unless>,
    key: Option<Template>,
}

pub struct After {
    pub count: usize,
    pub within: Duration,
}

pub struct Unless {
    pub on: Tags,
    when: Option<Condition>,
    pub within: Duration,
}

impl Wait {
    pub(super) fn parse(rule: &Fields) -> Result<Option<Self>, Problem> {
        let after = rule
            .get("after")
            .map(|node| Fields::new(node, "`after`", &["count", "within", "key"]))
            .transpose()?;
        let unless = rule
            .get("unless")
            .map(|node| Fields::new(node, "`unless`", &["on", "when", "within", "key"]))
            .transpose()?;
        let keys: Vec<_> = after.iter().chain(&unless).map(|fields| fields.get("key")).collect();
        let Some(first) = keys.first() else { return Ok(None) };
        if keys.iter().any(|key| key.map(Node::to_json) != first.map(Node::to_json)) {
            return Err(Problem::at(
                rule.require("unless")?.key_origin(),
                "`after` and `unless` need the same `key`",
            ));
        }
        let key = first.map(key).transpose()?;
        Ok(Some(Self {
            after: after.map(After::parse).transpose()?,
            unless: unless.map(Unless::parse).transpose()?,
            key,
        }))
    }

    /// With no `key`, all events have the same.
    pub(super) fn key(&self, scope: &Scope) -> Result<String, Failure> {
        let Some(template) = &self.key else { return Ok(String::new()) };
        let key = match template.render(scope)? {
            Value::Null => return Err(Failure::new(Code::BadEvent, "the event gives `key` no value")),
            Value::String(text) => text,
            other => other.to_string(),
        };
        if key.len() > MAX_KEY_BYTES {
            return Err(Failure::new(
                Code::BadEvent,
                format!("`key` has {} bytes, of at most {MAX_KEY_BYTES}", key.len()),
            ));
        }
        Ok(key)
    }

    pub(super) fn is_called_off_by(&self, scope: &Scope) -> Result<bool, Failure> {
        match self.unless.as_ref().filter(|unless| unless.on.matches(scope.trigger)) {
            Some(unless) => unless.when.as_ref().map_or(Ok(true), |when| when.holds(scope)),
            None => Ok(false),
        }
    }

    pub fn in_words(&self) -> String {
        let after = self.after.iter().map(|it| format!("after {} within {}", it.count, Span(it.within)));
        let unless =
            self.unless.iter().map(|it| format!("unless {} comes within {}", it.awaited(), Span(it.within)));
        after.chain(unless).collect::<Vec<_>>().join(", ")
    }
}

impl After {
    fn parse(fields: Fields) -> Result<Self, Problem> {
        let written = fields.require("count")?;
        let count = count(written)?;
        if !(1..=LARGEST_COUNT).contains(&count) {
            return Err(Problem::at(&written.origin, format!("`count` is from 1 to {LARGEST_COUNT}")));
        }
        Ok(Self { count: count as usize, within: duration(fields.require("within")?)? })
    }
}

impl Unless {
    fn parse(fields: Fields) -> Result<Self, Problem> {
        Ok(Self {
            on: Tags::parse(fields.require("on")?)?,
            when: fields.get("when").map(Condition::compile).transpose()?,
            within: duration(fields.require("within")?)?,
        })
    }

    pub fn awaited(&self) -> String {
        self.on.globs().collect::<Vec<_>>().join(" or ")
    }
}

/// Also that of a `debounce`.
pub(super) fn key(node: &Node) -> Result<Template, Problem> {
    let template = Template::compile(node, Guard::Free)?;
    if template.is_literal() {
        let problem = Problem::at(&node.origin, "this key is the same for every event");
        return Err(problem.help("write it as a template, such as \"{{ sender }}\""));
    }
    Ok(template)
}
