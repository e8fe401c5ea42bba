//! Rules as people write them. Whatever is unclear is refused, since a slip must not widen a rule.

use std::{collections::BTreeSet, time::Duration};

use glob::Pattern;
use natron_schemas::{Span, access::Right};
use serde_json::Value;

use crate::rule::{Globs, Rule};

const KEYS: [&str; 9] =
    ["who", "may", "profiles", "names", "overrides", "actions", "at_most", "approved_by", "approve_within"];
const USUAL_WAIT: Duration = Duration::from_secs(24 * 3600);
/// A waiting job's request is stored for a week.
const LONGEST_WAIT: Duration = Duration::from_secs(6 * 24 * 3600);

pub fn rules(written: &Value) -> Result<Vec<Rule>, String> {
    let list = written.as_array().ok_or(match written {
        Value::Null => "it is empty; list the rules, or remove the key to allow everything",
        _ => "it should be a list of rules, such as `- {who: [root], may: all}`",
    })?;
    list.iter()
        .zip(1..)
        .map(|(one, number)| rule(one, number).map_err(|why| format!("rule {number}: {why}")))
        .collect()
}

fn rule(written: &Value, number: usize) -> Result<Rule, String> {
    let fields = written.as_object().ok_or("it should be a mapping with `who` and `may`")?;
    if let Some(key) = fields.keys().find(|key| !KEYS.contains(&key.as_str())) {
        return Err(format!("`{key}` is no setting of a rule; there are {}", KEYS.join(", ")));
    }
    let list = |key: &str| fields.get(key).map(|value| words(key, value)).transpose();
    let globs = |key: &str| list(key)?.map(|words| globs(key, &words)).transpose();
    let may = list("may")?.ok_or("it needs `may`")?;
    let mut rule = Rule {
        number,
        who: globs("who")?.ok_or("it needs `who`")?,
        may: BTreeSet::new(),
        profiles: globs("profiles")?,
        names: globs("names")?,
        overrides: globs("overrides")?,
        actions: globs("actions")?,
        at_most: fields.get("at_most").map(count).transpose()?,
        approved_by: globs("approved_by")?,
        approve_within: fields.get("approve_within").map_or(Ok(USUAL_WAIT), wait)?,
    };
    if rule.approved_by.as_ref().map_or(fields.contains_key("approve_within"), |who| who.0.is_empty()) {
        return Err("`approved_by` should name someone".into());
    }
    // With any of these, its holder could reach past the limits, or act with no job to approve.
    let is_too_wide = |right: &Right| {
        (rule.is_limited() || rule.approved_by.is_some())
            && matches!(right, Right::Admin | Right::Cancel | Right::Hook)
    };
    let mut rights = BTreeSet::new();
    for word in may.iter().flat_map(|words| words.split([',', ' '])).filter(|word| !word.is_empty()) {
        match word.parse() {
            _ if word.eq_ignore_ascii_case("all") => {
                rights.extend(Right::ALL.iter().filter(|it| !is_too_wide(it)))
            }
            Ok(right) if is_too_wide(&right) => {
                return Err(format!(
                    "`{right}` cannot be limited or wait for approval; give it a rule of its own"
                ));
            }
            right => drop(rights.insert(right.map_err(|why| format!("{why}, and all"))?)),
        }
    }
    rule.may = rights;
    Ok(rule)
}

/// A list, or one word alone.
fn words(key: &str, value: &Value) -> Result<Vec<String>, String> {
    let word = |item: &Value| match item {
        Value::String(text) if !text.trim().is_empty() => Ok(text.trim().to_owned()),
        Value::Number(number) => Ok(number.to_string()),
        Value::Object(_) => {
            Err(format!("`{key}` holds a mapping; write a group as \"group:ops\", with no space"))
        }
        Value::Bool(_) => Err(format!("`{key}` holds a word that YAML reads as true or false; quote it")),
        _ => Err(format!("`{key}` has an empty entry")),
    };
    match value {
        Value::Array(items) => items.iter().map(word).collect(),
        alone => Ok(vec![word(alone)?]),
    }
}

fn globs(key: &str, words: &[String]) -> Result<Globs, String> {
    let glob = |word: &String| match key {
        // A group from an identity provider can have a comma in its name.
        _ if word.contains(',') && !word.starts_with("group:") => {
            Err(format!("`{key}`: write `{word}` as a list, in [ ]"))
        }
        _ => Pattern::new(word).map_err(|error| format!("`{key}`: `{word}` is no glob: {}", error.msg)),
    };
    words.iter().map(glob).collect::<Result<_, _>>().map(Globs)
}

fn count(value: &Value) -> Result<usize, String> {
    let text = value.as_str().map_or_else(|| value.to_string(), String::from);
    text.trim().parse().map_err(|_| "`at_most` should be a number of machines".into())
}

fn wait(value: &Value) -> Result<Duration, String> {
    let wait = value.as_str().and_then(|text| Span::parse(text).ok());
    let wait = wait.filter(|wait| !wait.is_zero() && *wait <= LONGEST_WAIT);
    wait.ok_or_else(|| "`approve_within` is written like 30m or 4h, and is at most 6d".into())
}
