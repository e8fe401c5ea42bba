//! An action as a rule writes it. Its shape is fixed when the rule is read; an event fills in values only.

use natron_salt_config::{self as config, Node, Origin, Problem};
use natron_schemas::{Failure, MachineName, MasterName, Settings, internal::bridge::Target};
use serde_json::{Value, json};

use super::{
    Fields,
    number::{count, duration},
    template::{Guard, Scope, Template, unusable},
};
use crate::{Trigger, action::Step};

/// What a setting holds, which decides how it is guarded and checked.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Anything,
    Word,
    Names,
    Mapping,
    Texts,
    Headers,
    Target,
    Arguments,
    Subject,
    Url,
    Seconds,
    Number,
    /// Text that no event may choose: one of these, or any if there are none.
    Fixed(&'static [&'static str]),
}

const TARGET_TYPES: [&str; 10] = [
    "glob",
    "list",
    "pcre",
    "grain",
    "grain_pcre",
    "pillar",
    "pillar_pcre",
    "nodegroup",
    "compound",
    "ipcidr",
];

type Setting = (&'static str, Shape);

/// An action's name, the settings that it needs, and those that it may have.
type Form = (&'static str, &'static [Setting], &'static [Setting]);

#[rustfmt::skip]
const ACTIONS: [Form; 9] = [
    ("provision", &[("profile", Shape::Word), ("names", Shape::Names)], &[("overrides", Shape::Mapping)]),
    ("retry", &[("names", Shape::Names)], &[]),
    ("destroy", &[("names", Shape::Names)], &[("provider", Shape::Word)]),
    ("action", &[("action", Shape::Fixed(&[])), ("names", Shape::Names)],
        &[("provider", Shape::Word), ("args", Shape::Texts)]),
    ("scale", &[("fleet", Shape::Word)],
        &[("count", Shape::Number), ("by", Shape::Number), ("min", Shape::Number), ("max", Shape::Number)]),
    ("roll", &[("fleet", Shape::Word)],
        &[("state", Shape::Fixed(&[])), ("action", Shape::Fixed(&["highstate", "reboot", "replace"]))]),
    ("salt", &[("target", Shape::Target), ("function", Shape::Fixed(&[]))],
        &[("target_type", Shape::Fixed(&TARGET_TYPES)), ("args", Shape::Arguments), ("kwargs", Shape::Mapping), ("timeout", Shape::Seconds),
            ("master", Shape::Fixed(&[]))]),
    ("publish", &[("subject", Shape::Subject)], &[("data", Shape::Anything)]),
    ("webhook", &[("url", Shape::Url)],
        &[("method", Shape::Fixed(&["POST", "PUT", "PATCH", "DELETE", "GET"])), ("headers", Shape::Headers),
          ("body", Shape::Anything), ("timeout", Shape::Seconds)]),
];

pub struct ActionTemplate {
    pub kind: &'static str,
    origin: Origin,
    target_type: String,
    fields: Vec<Field>,
    retries: Option<u32>,
}

struct Field {
    name: &'static str,
    shape: Shape,
    origin: Origin,
    template: Template,
}

impl ActionTemplate {
    pub fn parse(node: &Node) -> Result<Self, Problem> {
        let ((kind, needed, optional), node) = choose(node)?;
        let settings = || needed.iter().chain(optional);
        let known: Vec<_> = settings().map(|(name, _)| *name).chain(["retries"]).collect();
        let what = format!("`{kind}`");
        let written = Fields::new(node, &what, &known)?;
        needed.iter().try_for_each(|(name, _)| written.require(name).map(drop))?;
        if kind == "scale" && written.get("count").is_some() == written.get("by").is_some() {
            return Err(Problem::at(node.key_origin(), "`scale` needs either `count` or `by`"));
        }

        if kind == "roll" && written.get("state").is_some() && written.get("action").is_some() {
            return Err(Problem::at(node.key_origin(), "`roll` takes `state` or `action`, not both"));
        }
        let text = |name| written.get(name).and_then(Node::text);
        let target_type = text("target_type").unwrap_or_else(|| "glob".into());
        let runs_shell = text("function").is_some_and(|function| function.starts_with("cmd."));
        let field = |&(name, shape): &Setting| {
            let guard = match shape {
                Shape::Target if target_type.ends_with("pcre") => Guard::Regex,
                Shape::Word | Shape::Names | Shape::Target | Shape::Subject => Guard::Word,
                Shape::Arguments | Shape::Mapping if runs_shell => Guard::Shell,
                Shape::Anything | Shape::Arguments | Shape::Mapping | Shape::Seconds => Guard::Free,
                Shape::Texts | Shape::Headers | Shape::Number | Shape::Fixed(_) => Guard::Text,
                Shape::Url => Guard::Url,
            };
            written.get(name).map(|node| Field::parse(name, shape, guard, node))
        };
        let fields = settings().filter_map(field).collect::<Result<_, _>>()?;
        let retries = written.get("retries").map(count).transpose()?;
        let template = Self { kind, origin: node.key_origin().clone(), target_type, fields, retries };
        template.check_literals().map(|()| template)
    }

    /// What holds no template is wrong for every event, so it is reported now.
    fn check_literals(&self) -> Result<(), Problem> {
        let nothing = Trigger::imagined(String::new(), Value::Null, None);
        let scope = Scope::new("", &nothing);
        for field in self.fields.iter().filter(|field| field.template.is_literal()) {
            field.finish(field.template.render(&scope).unwrap_or_default(), &self.target_type)?;
        }
        Ok(())
    }

    pub fn salt_function(&self) -> Option<&str> {
        self.fields.iter().find(|field| field.name == "function").map(|field| field.template.prefix())
    }

    pub fn render(&self, scope: &Scope) -> Result<Step, Failure> {
        let mut settings = Settings::new();
        for field in &self.fields {
            let value = field.finish(field.template.render(scope)?, &self.target_type).map_err(unusable)?;
            settings.insert(field.name.into(), value);
        }
        let Trigger { tag, data, sender, .. } = scope.trigger;
        let whole_event = || json!({"rule": scope.rule, "tag": tag, "sender": sender, "data": data});
        match self.kind {
            "publish" => drop(settings.entry("data").or_insert_with(whole_event)),
            "webhook" => drop(settings.entry("body").or_insert_with(whole_event)),
            "salt" => {
                let named = settings.remove("master").map(|master| json!([master]));
                settings.insert("masters".into(), named.unwrap_or_else(|| json!(scope.trigger.masters)));
            }
            _ => {}
        }
        let action = serde_json::from_value(Value::from_iter([(self.kind, settings)]));
        let action = action.map_err(|error| unusable(Problem::at(&self.origin, error.to_string())))?;
        Ok(Step { action, retries: self.retries })
    }
}

fn choose(node: &Node) -> Result<(Form, &Node), Problem> {
    let kinds = ACTIONS.map(|(kind, ..)| kind);
    let written = Fields::new(node, "an action", &kinds)?;
    let mut chosen = ACTIONS.into_iter().filter_map(|form| Some((form, written.get(form.0)?)));
    chosen.next().filter(|_| node.entries().count() == 1).ok_or_else(|| {
        Problem::at(&node.origin, "each item of `do` is one action, with its settings indented below it")
    })
}

impl Field {
    fn parse(name: &'static str, shape: Shape, guard: Guard, node: &Node) -> Result<Self, Problem> {
        let wrong = |why: &str| Err(Problem::at(&node.origin, format!("`{name}` {why}")));
        let is_flat = || node.entries().all(|(_, value)| value.text().is_some());
        let template = match shape {
            Shape::Seconds => Template::Literal(duration(node)?.as_secs_f64().into()),
            Shape::Arguments if !matches!(node.value, config::Value::List(_)) => {
                Template::List(vec![Template::compile(node, guard)?])
            }
            _ => Template::compile(node, guard)?,
        };
        match shape {
            Shape::Mapping | Shape::Texts | Shape::Headers if node.as_map().is_none() => {
                wrong("should be a mapping")
            }
            Shape::Texts | Shape::Headers if !is_flat() => wrong("should map names to text"),
            Shape::Names | Shape::Target if node.items().iter().any(|item| item.text().is_none()) => {
                wrong("should be text or a list of texts; put quotes around a value that starts with {{")
            }
            Shape::Word | Shape::Subject | Shape::Url | Shape::Fixed(_) if node.text().is_none() => {
                wrong("should be text; put quotes around a value that starts with {{")
            }
            Shape::Fixed(_) if !template.is_literal() => wrong("cannot come from an event"),
            Shape::Url if !template.is_literal() && !fixes_host(template.prefix()) => {
                wrong("must name its host in the rule: an event can fill in only the path and the query")
            }
            _ => Ok(Self { name, shape, origin: node.origin.clone(), template }),
        }
    }

    /// Checks a rendered value, and gives it the form that the action has.
    fn finish(&self, value: Value, target_type: &str) -> Result<Value, Problem> {
        let text = value.as_str().unwrap_or_default();
        let checked = match (self.shape, &self.template) {
            (Shape::Names | Shape::Target, Template::List(_)) if has_list_in_it(&value) => {
                Err("has a list where the rule has one name".into())
            }
            (Shape::Names, _) => return names(&value).map(Value::from).map_err(|why| self.wrong(why)),
            (Shape::Number, _) => {
                let number = value
                    .as_i64()
                    .or_else(|| text.trim().parse().ok())
                    .filter(|it| *it >= 0 || self.name == "by");
                let least = if self.name == "by" { "" } else { ", and not negative" };
                return number
                    .map(Value::from)
                    .ok_or_else(|| self.wrong(format!("should be a whole number{least}")));
            }
            (Shape::Target, _) => {
                return target(&value, target_type)
                    .map(|target| json!(target))
                    .map_err(|why| self.wrong(why));
            }
            (Shape::Fixed(choices), _) if !choices.is_empty() && !choices.contains(&text) => {
                Err(format!("should be one of {}", choices.join(", ")))
            }
            (Shape::Fixed(_), _) if self.name == "state" => natron_schemas::fleet::check_state_name(text),
            (Shape::Fixed(_), _) if self.name == "master" => MasterName::new(text).map(drop),
            (Shape::Subject, _) => check_subject(text),
            (Shape::Url, _) if !text.starts_with("sdb://") && !is_web_address(text) => {
                Err("should start with http://, https:// or sdb://".into())
            }
            (Shape::Headers, Template::Map(headers)) => {
                headers.iter().try_for_each(|(name, written)| check_header(name, written, &value[name]))
            }
            (Shape::Arguments, Template::List(written)) => written
                .iter()
                .enumerate()
                .try_for_each(|(index, written)| check_argument(written, &value[index])),
            _ => Ok(()),
        };
        checked.map(|()| value).map_err(|why| self.wrong(why))
    }

    fn wrong(&self, why: String) -> Problem {
        Problem::at(&self.origin, format!("`{}` {why}", self.name))
    }
}

fn has_list_in_it(list: &Value) -> bool {
    list.as_array().is_some_and(|items| items.iter().any(Value::is_array))
}

fn flatten(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => items.iter().flat_map(flatten).collect(),
        other => other.as_str().into_iter().collect(),
    }
}

fn names(value: &Value) -> Result<Vec<String>, String> {
    let names = flatten(value);
    for name in &names {
        MachineName::from(*name).check_new().map_err(|failure| format!("is refused: {failure}"))?;
    }
    if names.is_empty() { Err("is empty".into()) } else { Ok(names.into_iter().map(Into::into).collect()) }
}

/// Plain ids become a list, so that one which does not answer is missed by name.
fn target(value: &Value, kind: &str) -> Result<Target, String> {
    match (value, kind) {
        (Value::String(ids), "list") => names(&ids.split(',').map(str::trim).collect()).map(Target::Minions),
        (Value::String(expression), _) if kind != "glob" || expression.contains(['*', '?', '[']) => {
            Ok(Target::Expression { expression: expression.clone(), kind: kind.into() })
        }
        (_, "glob" | "list") => names(value).map(Target::Minions),
        _ => Err(format!("cannot be a list with `target_type: {kind}`")),
    }
}

fn is_web_address(text: &str) -> bool {
    url::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}

fn fixes_host(prefix: &str) -> bool {
    is_web_address(prefix) && prefix.split_once("://").is_some_and(|(_, rest)| rest.contains(['/', '?']))
}

fn check_subject(subject: &str) -> Result<(), String> {
    let is_token =
        |token: &str| !token.is_empty() && token.chars().all(|c| c.is_ascii_graphic() && !"*>".contains(c));
    if subject.len() > 1024 || !subject.split('.').all(is_token) {
        return Err("should be words joined by dots, without wildcards or spaces".into());
    }
    if subject.starts_with(['$', '_']) || subject.starts_with("natron.v1.") {
        return Err("cannot be one of Natron's or of the NATS server's own".into());
    }
    Ok(())
}

fn check_header(name: &str, written: &Template, value: &Value) -> Result<(), String> {
    let text = value.as_str().unwrap_or_default();
    if reqwest::header::HeaderName::try_from(name).is_err() || text.contains(char::is_control) {
        return Err(format!("has a character that HTTP does not allow in {name}"));
    }
    if text.starts_with("sdb://") && !written.is_literal() {
        return Err(format!("would look up an sdb address from the event for {name}"));
    }
    Ok(())
}

/// A minion reads `name=value`, and a mapping with `__kwarg__` or its YAML, as keyword arguments.
fn check_argument(written: &Template, value: &Value) -> Result<(), String> {
    let is_keyword = |text: &str| {
        let name = text.split_once('=').map(|(name, _)| name);
        name.is_some_and(|name| name.chars().all(|c| c.is_alphanumeric() || "._-".contains(c)))
    };
    let smuggled = match (written, value) {
        (Template::Whole(..), Value::Object(fields)) => fields.contains_key("__kwarg__"),
        (Template::Whole(..) | Template::Text(..), Value::String(text)) => {
            (is_keyword(text) && !is_keyword(written.prefix())) || text.trim_start().starts_with('{')
        }
        _ => false,
    };
    if smuggled {
        return Err(
            "has a value from the event that Salt would read as keywords; pass it under `kwargs`".into()
        );
    }
    Ok(())
}
