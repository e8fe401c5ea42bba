//! `reactor test`: what the rules would do with one event, with a timed list, or with the stored ones.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use clap::Args;
use natron_reactor::{DryRun, Outcome, Rules, Trigger, Verdict, parse_duration};
use natron_salt_config::{Node, Problem, file, yaml};
use natron_schemas::{Span, Time};
use serde_json::{Value, json};

use super::ago;
use crate::{client::Client, progress::printable, setup::Setup};

const ENTRY_KEYS: [&str; 4] = ["at", "tag", "data", "sender"];
/// A rule for each minute has half a million times in it.
const LONGEST_LIST: Duration = Duration::from_secs(366 * 24 * 3600);

#[derive(Debug, Args)]
pub struct Test {
    /// The event's tag; without one or --events, the stored events are tried
    tag: Option<String>,
    /// The event's data, as JSON or YAML
    data: Option<String>,
    /// The minion that sent it, if not the `id` in its data
    #[arg(long, requires = "tag", value_name = "ID")]
    sender: Option<String>,
    /// A YAML list of events, each with `at` (such as 90s, or a date and time), `tag`, `data` and `sender`
    #[arg(long, conflicts_with_all = ["tag", "since"], value_name = "FILE")]
    events: Option<PathBuf>,
    /// How far back to take stored events
    #[arg(long, conflicts_with = "tag", default_value = "1h", value_name = "TIME", value_parser = parse_duration)]
    since: Duration,
}

enum Moment {
    Event(Box<Trigger>),
    /// Time passes until then.
    Clock(Time),
}

impl Test {
    pub async fn run(self, setup: &Setup) -> anyhow::Result<bool> {
        let rules = Rules::load(&setup.config_dir);
        rules.problems.iter().for_each(|problem| eprintln!("natron: {problem}"));
        if rules.names().next().is_none() {
            bail!("there is no usable rule in {}/natron.reactor.d/*.conf", setup.config_dir.display());
        }
        let is_imagined = self.tag.is_some() || self.events.is_some();
        let mut dry_run = DryRun::new(&rules);
        let mut outcomes = Vec::new();
        for moment in self.moments(setup, &rules).await? {
            outcomes.extend(match moment {
                Moment::Event(trigger) => dry_run.play(&trigger),
                Moment::Clock(time) => dry_run.advance_to(time),
            });
        }
        if is_imagined {
            outcomes.extend(dry_run.let_timers_end());
        }
        if outcomes.is_empty() {
            eprintln!("No event matches a rule's `on`");
        }
        let row = |Outcome { verdict, rule, tag, time }: &Outcome| {
            [time.to_string(), printable(tag), rule.clone(), printable(&verdict.to_string())]
        };
        let headings = ["TIME", "TAG", "RULE", "WOULD"];
        setup.output().print_with_table(&json!({"results": outcomes}), headings, outcomes.iter().map(row))?;
        Ok(rules.problems.is_empty()
            && !outcomes.iter().any(|it| matches!(it.verdict, Verdict::Fails { .. })))
    }

    async fn moments(self, setup: &Setup, rules: &Rules) -> anyhow::Result<Vec<Moment>> {
        if let Some(path) = &self.events {
            return read_list(path);
        }
        if let Some(time) = self.tag.as_ref().and_then(|tag| rules.next_time_of(tag)) {
            return Ok(vec![Moment::Clock(time)]);
        }
        if let Some(tag) = self.tag {
            let data = yaml::parse("the data", self.data.unwrap_or_else(|| "{}".into()))?.to_json();
            return Ok(vec![Moment::Event(imagined(tag, data, self.sender)?.into())]);
        }
        let since = ago(self.since);
        let client = Client::connect(setup).await?;
        let stored = Trigger::stored(client.bus()?, since, |trigger| rules.listen_for(trigger)).await?;
        let events = stored.into_iter().map(|trigger| Moment::Event(trigger.into()));
        Ok([Moment::Clock(since)].into_iter().chain(events).chain([Moment::Clock(Time::now())]).collect())
    }
}

fn imagined(tag: String, mut data: Value, sender: Option<String>) -> anyhow::Result<Trigger> {
    if tag.starts_with("hook/") {
        return Ok(Trigger::imagined(tag, data, sender));
    }
    let fields =
        data.as_object_mut().context("the data should be a mapping, such as '{\"id\": \"web1\"}'")?;
    if let Some(sender) = sender {
        fields.insert("id".into(), sender.into());
    }
    let sender = fields.get("id").and_then(Value::as_str).map(String::from);
    Ok(Trigger::imagined(tag, data, sender))
}

/// An `at` such as `90s` counts from the last date above it, or else from now. An entry with no `tag` lets time pass.
fn read_list(path: &Path) -> anyhow::Result<Vec<Moment>> {
    let list = yaml::parse(&path.display().to_string(), file::read_text(path)?)?;
    ensure!(
        list.to_json().is_array(),
        "{} should hold a list, such as `- {{at: 90s, tag: salt/x}}`",
        path.display()
    );
    let mut start = Time(Time::now().0 / 1000 * 1000);
    let mut span: Option<(Time, Time)> = None;
    let mut moments = Vec::new();
    for entry in list.items() {
        let wrong = |why: &str| Problem::at(&entry.origin, why);
        let get = |key: &str| entry.entries().find(|(own, _)| *own == key).map(|(_, value)| value);
        if entry.as_map().is_none() || entry.entries().any(|(key, _)| !ENTRY_KEYS.contains(&key)) {
            bail!(wrong("an event is a mapping of `at`, `tag`, `data` and `sender`"));
        }
        let time = match get("at").map(|at| at.text().unwrap_or_default()) {
            None => span.map_or(start, |(_, last)| last),
            Some(text) if let Ok(date) = text.parse() => {
                start = date;
                date
            }
            Some(text) => {
                start
                    + Span::parse(&text)
                        .map_err(|_| wrong("`at` is written like 90s, or 2027-03-28T07:00:00+02:00"))?
            }
        };

        let (first, last) = span.unwrap_or((time, time));
        ensure!(time >= last, wrong("this is earlier than the event above it"));
        ensure!(time.since(first) <= LONGEST_LIST, wrong("a list can span at most a year"));
        span = Some((first, time));
        let Some(tag) = get("tag").and_then(Node::text) else {
            ensure!(entry.entries().count() == 1, wrong("the event needs a `tag`"));
            moments.push(Moment::Clock(time));
            continue;
        };
        let data = get("data").map_or(json!({}), Node::to_json);
        let trigger =
            imagined(tag, data, get("sender").and_then(Node::text)).map_err(|why| wrong(&why.to_string()))?;
        moments.push(Moment::Event(Trigger { time, ..trigger }.into()));
    }
    Ok(moments)
}
