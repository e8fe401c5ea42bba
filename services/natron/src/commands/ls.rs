//! `ls`.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    io::IsTerminal,
};

use clap::Args;
use glob::Pattern;
use natron_client::results::MachineList;
use natron_schemas::{
    Failure, MachineName, MasterName, Time,
    internal::bridge::Ping,
    query::{MachineStatus, MachineView, Machines, Verb},
    request::{MAX_MACHINES, Retry, Submission},
};
use serde_json::Value;

use super::{globs, plan, row::Row};
use crate::{
    client::{Client, new_job_id},
    clouds,
    setup::Setup,
};

const COLUMNS: [&str; 26] = [
    "name",
    "status",
    "provider",
    "account",
    "region",
    "instance",
    "state",
    "size",
    "address",
    "error",
    "id",
    "image",
    "public_ips",
    "private_ips",
    "profile",
    "minion",
    "job",
    "zone",
    "owner",
    "created",
    "created_by",
    "age",
    "protected",
    "expires",
    "drift",
    "answers",
];
/// Scripts get just these, as in release 0.1.0, followed by `error`.
const USUAL: &str = "name status provider account region instance state size address";

#[derive(Debug, Args)]
pub struct Ls {
    /// Only these. A name may be a glob, such as 'web*'
    names: Vec<MachineName>,
    /// Only under this provider
    #[arg(long)]
    provider: Option<String>,
    /// Only in this region, even if no profile names it
    #[arg(short = 'L', long, value_name = "REGION")]
    location: Option<String>,
    /// Include instances that have ended but are still listed, and look for a name's namesakes everywhere
    #[arg(short, long)]
    all: bool,
    /// Ask no cloud: show Natron's own records as they stand
    #[arg(long)]
    records: bool,
    /// Also show each machine's owner and age, its drift, and whether its minion answers
    #[arg(short, long, conflicts_with = "columns")]
    wide: bool,
    /// Only machines whose column, or whose tag as in tag.Team=shop, matches the glob, or with != does not; may be repeated
    #[arg(long, value_name = "COLUMN=GLOB", value_parser = Filter::parse)]
    filter: Vec<Filter>,
    /// The columns to show, such as name,owner,age
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',', value_parser = column)]
    columns: Vec<&'static str>,
    /// The columns to sort by; a minus before one reverses it
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',', allow_hyphen_values = true, value_parser = sort_key)]
    sort: Vec<(&'static str, bool)>,
}

#[derive(Debug, Clone)]
struct Filter {
    column: &'static str,
    /// For the column `tag`.
    tag: Option<String>,
    pattern: Pattern,
    is_negated: bool,
}

impl Filter {
    fn parse(text: &str) -> Result<Self, String> {
        let (name, pattern) = text.split_once('=').ok_or("write it as status=failed or owner!='map:*'")?;
        let pattern = Pattern::new(pattern).map_err(|error| error.to_string())?;
        let is_negated = name.ends_with('!');
        let name = name.trim_end_matches('!');
        let tag = ["tag.", "tag:"].iter().find_map(|prefix| name.strip_prefix(prefix)).map(String::from);
        Ok(Self { column: if tag.is_some() { "tag" } else { column(name)? }, tag, pattern, is_negated })
    }

    fn admits_tags_of(&self, machine: &MachineView) -> bool {
        let Some(key) = &self.tag else { return true };
        let details = machine.instance.as_ref().and_then(|instance| instance.details.as_ref());
        let tags = clouds::of(machine.placement.driver)
            .zip(details)
            .map(|(cloud, details)| (cloud.shapes.tags)(details));
        tags.is_some_and(|tags| tags[key].as_str().is_some_and(|value| self.pattern.matches(value)))
            != self.is_negated
    }
}

fn column(name: &str) -> Result<&'static str, String> {
    let known = COLUMNS.into_iter().find(|column| column.eq_ignore_ascii_case(name.trim()));
    known.ok_or_else(|| format!("the columns are {}", COLUMNS.join(", ")))
}

fn sort_key(text: &str) -> Result<(&'static str, bool), String> {
    Ok((column(text.trim_start_matches('-'))?, text.starts_with('-')))
}

impl Ls {
    pub async fn run(self, setup: &Setup) -> anyhow::Result<bool> {
        let has_globs = self.names.iter().any(globs::is_glob);
        let details = self.filter.iter().any(|it| it.tag.is_some());
        anyhow::ensure!(!(details && self.records), "the records hold no tags, so leave out --records");
        let question = Machines {
            names: if has_globs { Vec::new() } else { self.names.clone() },
            provider: self.provider.clone(),
            location: self.location.clone(),
            terminated: self.all,
            records_only: self.records,
            where_recorded: !self.all && self.provider.is_none() && self.location.is_none(),
            details,
            ..Machines::default()
        };
        let client = Client::connect(setup).await?;
        let shown = self.shown_columns();
        let used = shown
            .iter()
            .copied()
            .chain(self.filter.iter().map(|it| it.column))
            .chain(self.sort.iter().map(|it| it.0));
        let used = BTreeSet::from_iter(used);
        let is_asked = |name: &str| !has_globs || self.names.iter().any(|glob| globs::matches(glob, name));
        let drift = async {
            if used.contains("drift") {
                find_drift(&client, &question, is_asked).await
            } else {
                Ok(BTreeMap::new())
            }
        };
        let (page, drift) = tokio::join!(client.machines(question.clone()), drift);
        let mut page = page?;
        page.machines.retain(|machine| self.filter.iter().all(|it| it.admits_tags_of(machine)));
        let mut rows: Vec<Row> = page.machines.into_iter().map(Row::from).collect();
        rows.retain(|row| is_asked(&row.name));
        match drift {
            Ok(mut drift) => {
                for row in rows.iter_mut().filter(|row| row.owner.is_some() && row.status == "ready") {
                    row.drift = drift.remove(&row.name);
                }
            }
            Err(failure) => page.unreadable.push(failure.context("drift is not known")),
        }
        if used.contains("answers") {
            page.unreadable.extend(
                add_answers(&client, &mut rows).await.err().map(|it| it.context("no minion could be pinged")),
            );
        }
        let now = Time::now();
        rows.retain(|row| {
            self.filter
                .iter()
                .all(|it| it.tag.is_some() || it.pattern.matches(&cell(row, it.column, now)) != it.is_negated)
        });
        for (column, is_reversed) in self.sort.iter().rev() {
            let key = |row: &Row| match *column {
                "age" => {
                    format!("{:020}", row.created.map_or(u128::MAX, |created| now.since(created).as_millis()))
                }
                column => cell(row, column, now),
            };
            match is_reversed {
                true => rows.sort_by_cached_key(|row| Reverse(key(row))),
                false => rows.sort_by_cached_key(key),
            }
        }
        if rows.is_empty() && (has_globs || !self.filter.is_empty()) {
            eprintln!("natron: no machine matches");
        }
        let headings: Vec<_> = shown.iter().map(|column| column.to_uppercase()).collect();
        let document = MachineList { machines: rows, unreadable: page.unreadable };
        let cells = document
            .machines
            .iter()
            .map(|row| shown.iter().map(|column| cell(row, column, now)).collect::<Vec<_>>());
        setup.output().print_with_table(
            &document,
            headings.iter().map(String::as_str).collect::<Vec<_>>(),
            cells,
        )?;
        Ok(is_complete(&document.unreadable))
    }

    fn shown_columns(&self) -> Vec<&'static str> {
        let more = match self.wide {
            _ if !self.columns.is_empty() => return self.columns.clone(),
            true => "owner age protected expires drift answers",
            false if std::io::stdout().is_terminal() => "owner age",
            false => "",
        };
        [USUAL, more, "error"].into_iter().flat_map(str::split_whitespace).collect()
    }
}

fn cell(row: &Row, column: &str, now: Time) -> String {
    let text = |value: &dyn ToString| Some(value.to_string());
    let yes_or_no = |truth| text(&if truth { "yes" } else { "no" });
    let cell = match column {
        "name" => text(&row.name),
        "status" => text(&row.status),
        "provider" => row.provider.clone(),
        "account" => row.account.clone(),
        "region" => row.region.clone(),
        "instance" | "id" => row.id.clone(),
        "state" => row.state.and_then(|state| text(&state)),
        "size" => row.size.clone(),
        "image" => row.image.clone(),
        "address" => row.address().cloned(),
        "public_ips" => text(&row.public_ips.join(",")),
        "private_ips" => text(&row.private_ips.join(",")),
        "profile" => row.profile.clone(),
        "minion" => row.minion.clone(),
        "job" => row.job.as_ref().and_then(|job| text(job)),
        "zone" => row.zone.clone(),
        "owner" => row.owner.as_ref().and_then(|owner| text(owner)),
        "created" => row.created.and_then(|time| text(&time)),
        "created_by" => row.created_by.clone(),
        "age" => row.created.map(|created| age(now.since(created).as_secs())),
        "protected" => row.protected.and_then(yes_or_no),
        "expires" => row.expires.and_then(|time| text(&time)),
        "drift" => row.drift.as_ref().and_then(Value::as_object).and_then(|drift| {
            if drift.is_empty() {
                text(&"none")
            } else {
                text(&drift.keys().cloned().collect::<Vec<_>>().join(","))
            }
        }),
        "answers" => row.answers.and_then(yes_or_no),
        _ => match &row.error {
            Some(error) => error.message.lines().next().map(String::from),
            None => row
                .out_of_service
                .as_ref()
                .and_then(|why| why.lines().next())
                .map(|why| format!("out of service: {why}")),
        },
    };
    cell.unwrap_or_default()
}

fn age(seconds: u64) -> String {
    let units = [(86_400, "d"), (3600, "h"), (60, "m")];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, "s"));
    format!("{}{unit}", seconds / length)
}

/// From today's profiles, and the overrides that each machine was made with.
async fn find_drift(
    client: &Client,
    listing: &Machines,
    is_asked: impl Fn(&str) -> bool,
) -> Result<BTreeMap<String, Value>, Failure> {
    // The records have the names at once, so the plan need not wait for the clouds' listing.
    let recorded =
        client.machines(Machines { records_only: true, details: false, ..listing.clone() }).await?;
    let ready = recorded.machines.into_iter().filter(|it| it.status == MachineStatus::Ready);
    let names = Vec::from_iter(ready.map(|it| it.name).filter(|name| is_asked(name.as_str())));
    let mut drift = BTreeMap::new();
    for some in names.chunks(MAX_MACHINES) {
        let planned =
            client.plan(&Submission::Retry(Retry { job: new_job_id()?, names: some.into() })).await?;
        let kept = planned.changes.iter().filter(|it| it.verb == Verb::Keep);
        drift.extend(kept.map(|it| (it.name.to_string(), plan::drift_document(&it.drift))));
    }
    Ok(drift)
}

/// A minion answers if any of its masters hears it.
async fn add_answers(client: &Client, rows: &mut [Row]) -> Result<(), Failure> {
    let mut by_master = BTreeMap::<_, Vec<_>>::new();
    for (row, minion) in rows.iter().filter_map(|row| Some((row, row.minion.clone()?))) {
        row.masters
            .each()
            .into_iter()
            .for_each(|master| by_master.entry(master).or_default().push(minion.clone()));
    }
    let ask = async |(master, minions): (MasterName, _)| {
        let answering = client.query(&Ping { master: master.clone(), minions }).await;
        (master, answering.map(BTreeSet::from_iter))
    };
    let heard = BTreeMap::from_iter(futures::future::join_all(by_master.into_iter().map(ask)).await);
    for row in rows.iter_mut() {
        let Some(minion) = &row.minion else { continue };
        let own = Vec::from_iter(row.masters.each().into_iter().filter_map(|master| heard.get(&master)));
        if let Some(Err(failure)) = own.first().filter(|_| own.iter().all(|answer| answer.is_err())) {
            return Err(failure.clone());
        }
        row.answers = Some(own.into_iter().flatten().any(|answering| answering.contains(minion)));
    }
    Ok(())
}

/// Names each place that could not be read.
pub fn is_complete(unreadable: &[Failure]) -> bool {
    unreadable.iter().for_each(|failure| eprintln!("natron: the list is incomplete: {failure}"));
    unreadable.is_empty()
}
