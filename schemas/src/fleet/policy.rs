//! How many members a fleet has, how many of them are spot instances, and when it may do what can wait.

use std::fmt;

use super::{MAX_COUNT, Share};
use crate::{
    cron::{Mistake, Schedule},
    prelude::*,
};

/// A number, or `{min, max}`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "`count` should be a whole number, or a mapping of `min` and `max`"
)]
pub enum Count {
    Fixed(u32),
    Range { min: u32, max: u32 },
}

impl Count {
    /// What an apply makes of the count that the fleet has.
    pub fn after_apply(self, present: u32) -> u32 {
        match self {
            Self::Fixed(count) => count,
            Self::Range { min, max } => present.min(max).max(min),
        }
    }

    /// The least and the most that a scale may set.
    pub fn bounds(self) -> (u32, u32) {
        match self {
            Self::Fixed(_) => (0, MAX_COUNT),
            Self::Range { min, max } => (min, max),
        }
    }
}

impl fmt::Display for Count {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(count) => write!(out, "{count}"),
            Self::Range { min, max } => write!(out, "{min} to {max}"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Spot {
    /// So many are always on demand.
    pub base: u32,
    /// Of the rest. Rounded down.
    pub share: Share,
}

impl Default for Spot {
    fn default() -> Self {
        Self { base: 0, share: Share::Percent(100) }
    }
}

impl Spot {
    /// How many of `count` members are spot instances.
    pub fn of(self, count: u32) -> u32 {
        let rest = count.saturating_sub(self.base);
        match self.share {
            Share::Count(number) => number.min(rest),
            Share::Percent(percent) => rest * percent / 100,
        }
    }
}

/// Machines that are kept enrolled and configured, and in no balancer, until the fleet needs a member.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spares {
    pub count: u32,
    #[serde(default)]
    pub state: SpareState,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SpareState {
    Running,
    #[default]
    Stopped,
}

/// When a fleet may do what can wait.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Window {
    /// When it opens, in cron's five fields.
    pub cron: String,
    #[serde(rename = "for")]
    pub length: Span,
    /// Such as `Europe/Berlin`.
    #[serde(default = "utc")]
    pub timezone: String,
}

fn utc() -> String {
    "UTC".into()
}

impl Window {
    /// A shorter one could pass between two looks at the fleet.
    const SHORTEST: Span = Span::seconds(60);

    /// The key that is wrong, and why.
    pub fn check(&self) -> Result<(), Mistake> {
        if self.length.0 < Self::SHORTEST.0 {
            return Err(("for", "`for` should be a minute or more".into()));
        }
        Schedule::new(&self.cron, &self.timezone).map(drop)
    }

    pub fn is_open(&self, now: Time) -> bool {
        let earliest = Time(now.0.saturating_sub(self.length.0.as_millis() as u64));
        self.next_opening(earliest).is_some_and(|opening| opening <= now)
    }

    pub fn next_opening(&self, now: Time) -> Option<Time> {
        Schedule::new(&self.cron, &self.timezone).ok()?.next_after(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The minutes of a day, in UTC, at which the window opens or closes.
    fn edges(cron: &str, day: &str) -> Vec<String> {
        let window =
            Window { cron: cron.into(), length: Span::seconds(2 * 3600), timezone: "Europe/Berlin".into() };
        let eve: Time = format!("{day}T21:00:00Z").parse().unwrap();
        let minutes = (0..12 * 60).map(|minute| Time(eve.0 + minute * 60_000));
        let is_edge = |time: &Time| window.is_open(*time) != window.is_open(Time(time.0 - 60_000));
        minutes.filter(is_edge).map(|time| time.to_string()[11..16].to_owned()).collect()
    }

    #[test]
    fn a_window_keeps_its_local_time_and_its_length_when_the_clocks_change() {
        assert_eq!(edges("30 2 * * *", "2027-01-09"), ["01:30", "03:30"]);
        assert_eq!(edges("30 2 * * *", "2027-07-10"), ["00:30", "02:30"]);
        // There is no 02:30 that night, and then there are two.
        assert_eq!(edges("30 2 * * *", "2027-03-27"), ["01:00", "03:00"]);
        assert_eq!(edges("30 2 * * *", "2027-10-30"), ["00:30", "02:30"]);
        assert_eq!(edges("0 2 * * 2-4", "2027-01-09"), [""; 0]);
    }

    #[test]
    fn the_share_of_spot_is_of_those_above_the_base_and_is_rounded_down() {
        let spot = Spot { base: 2, share: Share::Percent(75) };
        assert_eq!([0, 2, 3, 4, 6, 20].map(|count| spot.of(count)), [0, 0, 0, 1, 3, 13]);
    }
}
