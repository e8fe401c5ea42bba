//! Lengths of time, as people write them.

use std::{borrow::Cow, fmt, time::Duration};

use serde::{Deserializer, Serializer, de::Error};

use crate::prelude::*;

/// `30s`, `10m`, `2 hours`, `day`, or a number of seconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl Span {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub fn parse(text: &str) -> Result<Duration, String> {
        let text = text.trim();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        // The number is ours to read, since jiff takes no fraction of a day.
        let number =
            if number.is_empty() && !unit.is_empty() { Ok(1.0) } else { number.trim().parse::<f64>() };
        let unit = format!("1{}", if unit.is_empty() { "s" } else { unit }).parse::<jiff::Span>();
        let seconds =
            unit.and_then(|unit| unit.total((jiff::Unit::Second, jiff::SpanRelativeTo::days_are_24_hours())));
        let age = number
            .ok()
            .zip(seconds.ok())
            .and_then(|(number, unit)| Duration::try_from_secs_f64(number * unit).ok());
        age.ok_or_else(|| "a time is written like 30s, 10m or 2h".into())
    }

    /// For a machine's lifetime, where `8` must not be taken for seconds. None is `never`.
    pub fn parse_lifetime(text: &str) -> Result<Option<Self>, String> {
        match text.trim() {
            word if word.eq_ignore_ascii_case("never") => Ok(None),
            number if number.parse::<f64>().is_ok() => {
                Err(format!("{number} needs a unit, such as {number}h"))
            }
            text => Self::parse(text).map(|duration| Some(Self(duration))),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = i64::try_from(self.0.as_secs()).unwrap_or(i64::MAX);
        write!(out, "{:#}", jiff::SignedDuration::from_secs(seconds))
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.0.as_secs_f64())
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = Value::deserialize(deserializer)?;
        let text = written.as_str().map_or_else(|| written.to_string(), String::from);
        Self::parse(&text).map(Self).map_err(D::Error::custom)
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Span".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": ["number", "string"], "description": "Seconds, or text such as 10m"})
    }
}
