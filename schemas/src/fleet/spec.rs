//! One fleet of a fleet file.

use std::fmt;

use serde::{Deserializer, de::Error};

use crate::prelude::*;

/// All members of one job must fit in one request.
pub const MAX_COUNT: u32 = 2000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FleetSpec {
    pub profile: String,
    pub count: super::Count,
    pub names: Names,
    /// As in a provision request.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overrides: Settings,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sealed_overrides: Option<Sealed<Settings>>,
    #[serde(default)]
    pub health: Health,
    #[serde(default)]
    pub drain: Option<Drain>,
    #[serde(default)]
    pub rollout: super::Rollout,
    /// With none, or `false`, an unhealthy member stays.
    #[serde(default = "usual_repair", deserialize_with = "Repair::unless_off")]
    pub repair: Option<Repair>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub spot: Option<super::Spot>,
    /// An older member is replaced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_age: Option<Span>,
    /// With none, nothing waits.
    #[serde(default, skip_serializing_if = "is_default")]
    pub window: Option<super::Window>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub spares: Option<super::Spares>,
}

/// They are asked for in one request.
const MAX_SPARES: u32 = 100;

impl FleetSpec {
    pub fn spare_count(&self) -> u32 {
        self.spares.map_or(0, |spares| spares.count)
    }
    /// The mistakes that a type cannot rule out, each with the path of its key.
    pub fn check(&self) -> Result<(), (Vec<&'static str>, String)> {
        if let super::Count::Range { min, max } = self.count
            && min > max
        {
            return Err((vec!["count"], "`min` is above `max`".into()));
        }
        if self.max_age.is_some_and(|age| age.0.is_zero()) {
            return Err((
                vec!["max_age"],
                "`max_age` cannot be nothing; to keep members for good, remove it".into(),
            ));
        }
        if self.spare_count() > MAX_SPARES {
            return Err((vec!["spares", "count"], format!("a fleet can have at most {MAX_SPARES} spares")));
        }
        if self.spare_count() > 0 && self.names.are_numbered() {
            let why = "a spare keeps its name when it is taken, so `spares` needs `names` such as web-{id}";
            return Err((vec!["spares"], why.into()));
        }
        let window = self.window.as_ref().map_or(Ok(()), super::Window::check);
        window.map_err(|(key, why)| (vec!["window", key], why))
    }
}

/// Salt would read anything else as further arguments.
pub fn check_state_name(name: &str) -> Result<(), String> {
    let is_plain = name.chars().all(|letter| letter.is_alphanumeric() || "._-/,".contains(letter));
    if is_plain && name.starts_with(|first: char| first.is_alphanumeric() || first == '_') {
        return Ok(());
    }
    Err(format!("{name:?} is not the name of a state, such as web.release"))
}

fn usual_repair() -> Option<Repair> {
    Some(Repair::default())
}

pub(super) fn check_count(count: u32) -> Result<(), Failure> {
    if count > MAX_COUNT {
        Err(Failure::new(Code::TooLarge, format!("a fleet can have at most {MAX_COUNT} machines")))
    } else {
        Ok(())
    }
}

/// What counts beyond running and answering a ping.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Health {
    /// A Salt function. It fails by an error, a return code, or returning False.
    pub function: Option<String>,
    pub args: Vec<Value>,
    pub kwargs: Settings,
    /// In place of `args` and `kwargs`, which may hold a password. A fleet keeps them only in this form.
    #[serde(skip_serializing_if = "is_default")]
    pub sealed_arguments: Option<Sealed<HealthArguments>>,
    /// How long a new member has to become healthy once it is ready.
    pub timeout: Span,
}

impl Default for Health {
    fn default() -> Self {
        let args = Vec::new();
        let kwargs = Settings::new();
        let timeout = Span::seconds(60);
        Self { function: None, args, kwargs, sealed_arguments: None, timeout }
    }
}

impl Health {
    /// Takes out the arguments that are in clear, if there are any.
    pub fn take_arguments(&mut self) -> Option<HealthArguments> {
        let args = std::mem::take(&mut self.args);
        let kwargs = std::mem::take(&mut self.kwargs);
        Some(HealthArguments { args, kwargs }).filter(|arguments| !is_default(arguments))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HealthArguments {
    pub args: Vec<Value>,
    pub kwargs: Settings,
}

impl Sealable for HealthArguments {
    const AUDIENCE: Audience = Audience::FleetController;
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Drain {
    /// Applied to a member before it is destroyed.
    pub state: String,
    #[serde(default = "usual_drain_timeout")]
    pub timeout: Span,
}

impl Drain {
    pub const TIMEOUT: Span = Span::seconds(300);
}

fn usual_drain_timeout() -> Span {
    Drain::TIMEOUT
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Repair {
    /// How long a member is unhealthy before it is replaced.
    pub after: Span,
    /// With more than these unhealthy at once, none is replaced.
    pub at_most: Share,
}

impl Default for Repair {
    fn default() -> Self {
        Self { after: Span::seconds(600), at_most: Share::Percent(20) }
    }
}

impl Repair {
    fn unless_off<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Self>, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::Bool(is_on) => Ok(usual_repair().filter(|_| is_on)),
            written => Deserialize::deserialize(written).map_err(D::Error::custom),
        }
    }
}

/// A number of machines, or a percentage of the fleet's count.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Value", into = "String")]
#[schemars(with = "Value")]
pub enum Share {
    Count(u32),
    Percent(u32),
}

impl Share {
    /// Rounded up.
    pub fn of(self, count: u32) -> u32 {
        match self {
            Self::Count(number) => number,
            Self::Percent(percent) => count.saturating_mul(percent).div_ceil(100),
        }
    }
}

impl TryFrom<Value> for Share {
    type Error = &'static str;

    fn try_from(written: Value) -> Result<Self, Self::Error> {
        let text = written.as_str().map_or_else(|| written.to_string(), String::from);
        let share = match text.trim().strip_suffix('%') {
            Some(percent) => percent.trim().parse().ok().filter(|percent| *percent <= 100).map(Self::Percent),
            None => text.trim().parse().ok().map(Self::Count),
        };
        share.ok_or("this should be a number of machines, or a whole percentage up to 100%")
    }
}

impl From<Share> for String {
    fn from(share: Share) -> Self {
        match share {
            Share::Count(number) => number.to_string(),
            Share::Percent(percent) => format!("{percent}%"),
        }
    }
}

/// A pattern with one of `{n}`, `{n:02}` and `{id}`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Names {
    before: String,
    /// The least number of digits. None stands for `{id}`.
    digits: Option<usize>,
    after: String,
}

impl Names {
    /// Whether names stay, so that each member is replaced in place.
    pub fn are_numbered(&self) -> bool {
        self.digits.is_some()
    }

    /// Whether the pattern could have made this name.
    pub fn fit(&self, name: &MachineName) -> bool {
        match self.digits {
            Some(_) => self.number_in(name).is_some(),
            None => self
                .part_of(name)
                .is_some_and(|id| id.len() == 6 && id.bytes().all(|byte| byte.is_ascii_hexdigit())),
        }
    }

    /// The number from which the pattern makes this name.
    pub fn number_in(&self, name: &MachineName) -> Option<u32> {
        self.part_of(name)?.parse().ok().filter(|number| *number > 0 && self.with(number) == *name)
    }

    fn part_of<'a>(&self, name: &'a MachineName) -> Option<&'a str> {
        name.as_str().strip_prefix(&self.before)?.strip_suffix(&self.after)
    }

    /// With a member's number or id filled in.
    pub fn with(&self, part: impl fmt::Display) -> MachineName {
        format!("{}{part:0>digits$}{}", self.before, self.after, digits = self.digits.unwrap_or(0)).into()
    }
}

impl TryFrom<String> for Names {
    type Error = String;

    fn try_from(pattern: String) -> Result<Self, String> {
        let unclear = || "names need one of {n}, {n:02} and {id}, as in \"web{n:02}\"".to_owned();
        let (before, rest) = pattern.split_once('{').ok_or_else(unclear)?;
        let (field, after) =
            rest.split_once('}').filter(|(_, after)| !after.contains('{')).ok_or_else(unclear)?;
        let digits = match field {
            "id" => None,
            "n" => Some(1),
            _ => {
                let digits =
                    field.strip_prefix("n:0").and_then(|width| width.trim_end_matches('d').parse().ok());
                Some(digits.filter(|digits| (1..=9).contains(digits)).ok_or_else(unclear)?)
            }
        };
        let names = Self { before: before.into(), digits, after: after.into() };
        names.with("123456").check_new().map(|()| names).map_err(|failure| failure.message)
    }
}

impl From<Names> for String {
    fn from(Names { before, digits, after }: Names) -> Self {
        match digits {
            None => format!("{before}{{id}}{after}"),
            Some(1) => format!("{before}{{n}}{after}"),
            Some(digits) => format!("{before}{{n:0{digits}}}{after}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pattern_has_exactly_one_field() {
        let name =
            |pattern: &str| Names::try_from(pattern.to_owned()).map(|names| names.with(7).to_string()).ok();
        assert_eq!(
            ["web{n:03}.eu", "w{n}", "w-{id}"].map(name).map(Option::unwrap),
            ["web007.eu", "w7", "w-7"]
        );
        assert_eq!(["web", "{n}{id}", "w{x}", "w{n:2}", "w {n}", "-{n}"].map(name), [const { None }; 6]);
    }

    #[test]
    fn a_spec_means_the_same_once_it_is_stored() {
        let written = json!({"profile": "web", "count": 6, "names": "web{n:02}", "repair": false,
            "rollout": {"batch": "50 %", "soak": "1.5m"}, "drain": {"state": "web.drain"}});
        let spec: FleetSpec = codec::decode(written.to_string().as_bytes()).unwrap();
        assert_eq!(
            (spec.rollout.batch.of(5), spec.rollout.soak, &spec.repair),
            (3, Span::seconds(90), &None)
        );
        assert_eq!(codec::decode::<FleetSpec>(&codec::encode(&spec)).unwrap(), spec);
    }
}
