//! Lengths of time, as people write them.

use std::time::Duration;

/// `30s`, `10m`, `2 hours`, `day`, or a number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    // The number is ours to read, since jiff takes no fraction of a day.
    let number = if number.is_empty() && !unit.is_empty() { Ok(1.0) } else { number.trim().parse::<f64>() };
    let unit = format!("1{}", if unit.is_empty() { "s" } else { unit }).parse::<jiff::Span>();
    let seconds =
        unit.and_then(|unit| unit.total((jiff::Unit::Second, jiff::SpanRelativeTo::days_are_24_hours())));
    let age = number
        .ok()
        .zip(seconds.ok())
        .and_then(|(number, unit)| Duration::try_from_secs_f64(number * unit).ok());
    age.ok_or_else(|| "a time is written like 30s, 10m or 2h".into())
}
