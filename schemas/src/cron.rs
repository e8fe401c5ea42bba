//! Times of day in a time zone, as cron writes them.

use std::fmt;

use croner::Cron;
use jiff::{Timestamp, tz::TimeZone};

use crate::Time;

/// A time that summer time skips comes at the end of the gap, and one that it repeats comes only the first time.
#[derive(Debug, Clone)]
pub struct Schedule {
    cron: Cron,
    zone: TimeZone,
    written: String,
}

/// The key that is wrong, and why.
pub type Mistake = (&'static str, String);

impl Schedule {
    pub fn new(cron: &str, timezone: &str) -> Result<Self, Mistake> {
        let wrong = |why: &dyn fmt::Display| ("cron", format!("`cron`: {why}"));
        if cron.split_whitespace().count() != 5 && !cron.starts_with('@') {
            return Err(wrong(&"it should have five fields, as in \"0 2 * * 2-4\""));
        }
        let unknown =
            |_| ("timezone", format!("there is no time zone {timezone:?}; name one like Europe/Berlin"));
        let schedule = Self {
            cron: cron.parse().map_err(|why| wrong(&why))?,
            zone: TimeZone::get(timezone).map_err(unknown)?,
            written: format!("{cron} ({timezone})"),
        };
        schedule.next_after(Time::now()).ok_or_else(|| wrong(&"that time never comes"))?;
        Ok(schedule)
    }

    pub fn next_after(&self, time: Time) -> Option<Time> {
        let mut from = Timestamp::from_second((time.0 / 1000) as i64).ok()?;
        // From within a repeated hour, the first of two alike times lies in the past.
        loop {
            let next =
                self.cron.find_next_occurrence(&from.to_zoned_datetime(self.zone.clone()), false).ok()?;
            let next = Time(next.timestamp().as_millisecond().unsigned_abs());
            if next > time {
                return Some(next);
            }
            from = from.checked_add(jiff::SignedDuration::from_mins(1)).ok()?;
        }
    }

    /// Its times after the first of these, up to and with the second.
    pub fn between(&self, start: Time, end: Time) -> impl Iterator<Item = Time> {
        std::iter::successors(self.next_after(start), |time| self.next_after(*time))
            .take_while(move |time| *time <= end)
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&self.written)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In UTC, from whichever minute of that night one asks.
    fn times(cron: &str, eve: &str) -> Vec<String> {
        let schedule = Schedule::new(cron, "Europe/Berlin").unwrap();
        let start: Time = format!("{eve}T23:00:00Z").parse().unwrap();
        let end = Time(start.0 + 4 * 3_600_000);
        let found = (0..240).flat_map(|minute| schedule.between(Time(start.0 + minute * 60_000), end));
        found
            .collect::<std::collections::BTreeSet<_>>()
            .iter()
            .map(|time| time.to_string()[11..16].into())
            .collect()
    }

    #[test]
    fn a_time_that_is_skipped_or_repeated_comes_once() {
        assert_eq!(times("30 2 * * *", "2027-03-27"), ["01:00"]);
        assert_eq!(times("30 2 * * *", "2027-10-30"), ["00:30"]);
        assert_eq!(times("0 * * * *", "2027-10-30"), ["00:00", "01:00", "02:00", "03:00"]);
    }
}
