//! Counts and times in a rule.

use std::time::Duration;

use natron_salt_config::{Node, Problem};

/// The bucket forgets after this long.
const LONGEST: Duration = Duration::from_secs(7 * 24 * 3600);

pub(super) fn count(node: &Node) -> Result<u32, Problem> {
    let count = node.as_int().and_then(|count| count.try_into().ok());
    count.ok_or_else(|| Problem::at(&node.origin, "this should be a whole number, 0 or more"))
}

pub(super) fn duration(node: &Node) -> Result<Duration, Problem> {
    parse_duration(&node.text().unwrap_or_default()).map_err(|message| Problem::at(&node.origin, message))
}

/// A time within what a rule may wait.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration =
        natron_schemas::Span::parse(text).ok().filter(|duration| !duration.is_zero() && *duration <= LONGEST);
    duration.ok_or_else(|| "a time is written like 30s, 10m or 2h, and is above 0 and at most 7d".into())
}
