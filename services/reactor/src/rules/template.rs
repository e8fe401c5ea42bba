//! Jinja, one value at a time. What an expression yields passes a [`Guard`]; what the rule wrote around it does not.

use std::sync::{Arc, LazyLock};

use minijinja::{
    AutoEscape, Environment, Error, ErrorKind, Expression, UndefinedBehavior, Value, context, value::Serde,
};
use natron_salt_config::{self as config, Node, Origin, Problem};
use natron_schemas::{Code, Failure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value as Json;

use crate::Trigger;

pub(super) const VARIABLES: [&str; 5] = ["tag", "data", "sender", "master", "rule"];
const MAX_STEPS: u64 = 100_000;
const RESERVED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

static STRICT: LazyLock<Environment> = LazyLock::new(|| environment(UndefinedBehavior::Strict));

pub(super) fn environment(undefined: UndefinedBehavior) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(undefined);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(MAX_STEPS));
    environment.set_debug(true);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_filter("quote", |value: String| {
        shlex::try_quote(&value).map(|word| Value::from_safe_string(word.into())).map_err(invalid)
    });
    environment
}

pub(super) fn invalid(message: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.to_string())
}

/// What templates see of an event.
pub struct Scope<'a> {
    pub rule: &'a str,
    pub trigger: &'a Trigger,
    pub(super) variables: Value,
}

impl<'a> Scope<'a> {
    pub fn new(rule: &'a str, trigger: &'a Trigger) -> Self {
        let Trigger { tag, data, sender, .. } = trigger;
        let sender = sender.as_deref().map_or(Value::from(()), Value::from);
        let master = trigger.masters.0.first().map_or(Value::from(()), |name| Value::from(name.to_string()));
        Self {
            rule,
            trigger,
            variables: context! { rule, tag => tag.as_str(), data => Serde(data), sender, master },
        }
    }
}

/// Keeps a value from an event from meaning anything in the place where it is put.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Guard {
    Free,
    /// Any scalar, as text.
    Text,
    /// Part of a name, a target or a subject: no wildcard or separator.
    Word,
    /// As `Word`, in a regular expression.
    Regex,
    /// Part of a command line: harmless as it is, or passed through `quote`.
    Shell,
    /// Percent-encoded.
    Url,
}

impl Guard {
    fn pass(self, value: &Value) -> Result<String, Error> {
        if value.is_undefined() {
            return Err(ErrorKind::UndefinedError.into());
        }
        let text = value.to_string();
        let only = |extra: &str| {
            !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
        };
        let refuse =
            |why: &str| Err(invalid(format!("{:?} {why}", text.chars().take(80).collect::<String>())));
        match self {
            Self::Free | Self::Text => Ok(text),
            _ if value.is_none() => Err(invalid("it has no value")),
            Self::Word if only("._-") => Ok(text),
            Self::Regex if only("._-") => Ok(text.replace('.', r"\.")),
            Self::Word | Self::Regex => refuse("must be letters, digits, '.', '_' or '-' here"),
            Self::Shell if value.is_safe() || (only("._-:/@+,") && !text.starts_with('-')) => Ok(text),
            Self::Shell => refuse("is not safe in a command; pass it through `| quote`"),
            Self::Url if matches!(text.as_str(), "." | "..") => refuse("would change the URL's path"),
            Self::Url => Ok(utf8_percent_encode(&text, RESERVED_IN_URLS).to_string()),
        }
    }

    /// For a value that is all of its field. It keeps its type, so a list of names stays a list.
    fn pass_whole(self, value: &Value) -> Result<Json, Error> {
        match self {
            Self::Free if !value.is_undefined() => serde_json::to_value(value).map_err(invalid),
            Self::Word | Self::Shell if value.kind() == minijinja::value::ValueKind::Seq => {
                value.try_iter()?.map(|item| self.pass(&item).map(Json::from)).collect()
            }
            _ => self.pass(value).map(Json::from),
        }
    }
}

pub enum Template {
    Literal(Json),
    /// Nothing but `{{ ... }}`.
    Whole(Box<Expression<'static, 'static>>, Guard, Source),
    Text(Arc<Environment<'static>>, Source),
    List(Vec<Template>),
    /// Keys are never rendered.
    Map(Vec<(String, Template)>),
}

pub struct Source {
    pub(super) text: String,
    pub(super) origin: Origin,
}

impl Template {
    pub fn compile(node: &Node, guard: Guard) -> Result<Self, Problem> {
        let compile = |node| Self::compile(node, guard);
        Ok(match &node.value {
            config::Value::List(items) => Self::List(items.iter().map(compile).collect::<Result<_, _>>()?),
            config::Value::Map(map) => {
                let entries = map.iter().map(|(key, value)| Ok((value.key_text(key), compile(value)?)));
                Self::Map(entries.collect::<Result<_, _>>()?)
            }
            config::Value::Text(text) if text.contains("{{") || text.contains("{%") => {
                Self::jinja(Source { text: text.clone(), origin: node.origin.clone() }, guard)?
            }
            _ if matches!(guard, Guard::Free | Guard::Shell) => Self::Literal(node.to_json()),
            _ => Self::Literal(node.text().into()),
        })
    }

    fn jinja(source: Source, guard: Guard) -> Result<Self, Problem> {
        if let Some(Ok(whole)) =
            braced(&source.text).map(|inner| STRICT.compile_expression_owned(inner.to_owned()))
        {
            source.check_variables(whole.undeclared_variables(false))?;
            return Ok(Self::Whole(Box::new(whole), guard, source));
        }
        let mut environment = STRICT.clone();
        environment.set_formatter(move |out, _, value| Ok(out.write_str(&guard.pass(value)?)?));
        if guard == Guard::Url {
            environment.add_filter("urlencode", |value: Value| value);
        }
        let variables = environment
            .add_template_owned("", source.text.clone())
            .and_then(|()| Ok(environment.get_template("")?.undeclared_variables(false)));
        source.check_variables(variables.map_err(|error| source.problem(&error))?)?;
        Ok(Self::Text(Arc::new(environment), source))
    }

    pub fn is_literal(&self) -> bool {
        match self {
            Self::Literal(_) => true,
            Self::Whole(..) | Self::Text(..) => false,
            Self::List(items) => items.iter().all(Self::is_literal),
            Self::Map(entries) => entries.iter().all(|(_, value)| value.is_literal()),
        }
    }

    /// The text that the rule itself starts this value with.
    pub fn prefix(&self) -> &str {
        match self {
            Self::Literal(Json::String(text)) => text,
            Self::Text(_, source) => source.text.split('{').next().unwrap_or_default(),
            _ => "",
        }
    }

    pub fn render(&self, scope: &Scope) -> Result<Json, Failure> {
        match self {
            Self::Literal(value) => Ok(value.clone()),
            Self::Whole(expression, guard, source) => {
                let value =
                    expression.eval(scope.variables.clone()).and_then(|value| guard.pass_whole(&value));
                value.map_err(|error| source.failure(&error))
            }
            Self::Text(environment, source) => {
                let text = environment.get_template("").and_then(|text| text.render(scope.variables.clone()));
                text.map(Json::from).map_err(|error| source.failure(&error))
            }
            Self::List(items) => items.iter().map(|item| item.render(scope)).collect(),
            Self::Map(entries) => {
                entries.iter().map(|(key, value)| Ok((key.clone(), value.render(scope)?))).collect()
            }
        }
    }
}

pub(super) fn braced(text: &str) -> Option<&str> {
    text.strip_prefix("{{")?.strip_suffix("}}").filter(|inner| !inner.contains("{{"))
}

impl Source {
    pub(super) fn check_variables(&self, used: impl IntoIterator<Item = String>) -> Result<(), Problem> {
        let is_known =
            |name: &str| VARIABLES.contains(&name) || STRICT.globals().any(|(global, _)| global == name);
        match used.into_iter().filter(|name| !is_known(name)).min() {
            Some(name) => Err(Problem::at(&self.origin, format!("there is no variable `{name}`"))
                .help(format!("rules see {}", VARIABLES.join(", ")))),
            None => Ok(()),
        }
    }

    /// It quotes expressions only: the text around them may be a secret.
    pub(super) fn problem(&self, error: &Error) -> Problem {
        let text = error.template_source().unwrap_or(&self.text);
        let expression = error.range().and_then(|range| {
            // The range of `a.b.c` starts at a dot.
            let before =
                text.get(..range.start)?.trim_end_matches(|c: char| c.is_alphanumeric() || "._".contains(c));
            text.get(before.len()..range.end)
        });
        let expression = expression.or(braced(&self.text));
        let message = match (error.kind(), error.detail(), expression) {
            (ErrorKind::UndefinedError, _, Some(name)) => format!("the event has no `{}`", name.trim()),
            (ErrorKind::InvalidOperation, Some(detail), _) => detail.to_owned(),
            (kind, Some(detail), _) => format!("{kind}: {detail}"),
            (kind, None, _) => kind.to_string(),
        };
        Problem::at(&self.origin, message)
    }

    pub(super) fn failure(&self, error: &Error) -> Failure {
        unusable(self.problem(error))
    }
}

/// The event does not fit the rule.
pub fn unusable(problem: Problem) -> Failure {
    Failure::new(Code::BadEvent, problem.to_string())
}
