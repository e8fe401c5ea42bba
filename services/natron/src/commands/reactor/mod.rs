//! `reactor history`, `pending` and `replay`.

mod test;

use std::time::Duration;

use anyhow::{Context, bail};
use clap::{Args, Subcommand};
use natron_reactor::parse_duration;
use natron_schemas::{
    Time,
    reactor::{Firing, FiringStatus, Firings, Pending, PendingKey, Replay},
};
use serde_json::json;

use crate::{
    client::{Client, UNPAGED},
    progress::printable,
    setup::Setup,
};

#[derive(Debug, Subcommand)]
pub enum Reactor {
    /// Show what the rules would do with an event, or with the stored ones, and do nothing
    Test(test::Test),
    /// Show the counts and timers that rules with `after` or `unless` hold
    Pending {
        /// Only those of this rule
        #[arg(long)]
        rule: Option<String>,
        /// How many to show
        #[arg(long, default_value_t = 50, value_name = "N")]
        limit: u32,
    },
    /// Show what fired and how it ended, newest first
    History(History),
    /// Run failed or dropped firings again with today's rules, and wait for them
    Replay {
        /// The ids that `reactor history` shows
        #[arg(required_unless_present = "failed")]
        ids: Vec<String>,
        /// Every failed firing
        #[arg(long, conflicts_with = "ids")]
        failed: bool,
        /// With --failed: only those of this rule
        #[arg(long, conflicts_with = "ids")]
        rule: Option<String>,
    },
}

#[derive(Debug, Args)]
pub struct History {
    /// One firing, with its event's data if that is kept
    id: Option<String>,
    /// Only those of this rule
    #[arg(long)]
    rule: Option<String>,
    /// Only those that are running, done, failed or dropped
    #[arg(long, value_parser = |text: &str| serde_json::from_value::<FiringStatus>(text.into()))]
    status: Option<FiringStatus>,
    /// Only those of the last 30m, 2h...
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    since: Option<Duration>,
    /// How many to show
    #[arg(long, default_value_t = 50, value_name = "N")]
    limit: u32,
}

impl Reactor {
    pub async fn run(self, setup: &Setup) -> anyhow::Result<bool> {
        match self {
            Self::Test(test) => test.run(setup).await,
            Self::Pending { rule, limit } => pending(setup, Pending { rule, limit: Some(limit) }).await,
            Self::History(history) => history.run(setup).await,
            Self::Replay { ids, rule, .. } => replay(setup, ids, rule).await,
        }
    }
}

async fn pending(setup: &Setup, query: Pending) -> anyhow::Result<bool> {
    let page = Client::connect(setup).await?.query(&query).await?;
    let row = |it: &PendingKey| [it.rule.clone(), printable(&it.key), it.until.to_string(), it.why.clone()];
    setup.output().print_with_table(
        &page,
        ["RULE", "KEY", "UNTIL", "WHY IT HAS NOT FIRED"],
        page.pending.iter().map(row),
    )?;
    if page.total > page.pending.len() as u64 {
        eprintln!("{} of {} are shown; see --limit", page.pending.len(), page.total);
    }
    Ok(true)
}

fn ago(time: Duration) -> Time {
    (std::time::SystemTime::now() - time).into()
}

impl History {
    async fn run(self, setup: &Setup) -> anyhow::Result<bool> {
        let Self { id, rule, status, since, limit } = self;
        let query = Firings { id, rule, status, since: since.map(ago), limit: Some(limit) };
        let page = Client::connect(setup).await?.query(&query).await?;
        page.problems.iter().for_each(|problem| eprintln!("warning: {problem}"));
        if let Some(id) = query.id.filter(|_| page.total == 0) {
            bail!("there is no firing {id}");
        }
        setup.output().print_with_table(&page, HEADINGS, page.firings.iter().map(row))?;
        if page.total > page.firings.len() as u64 {
            eprintln!("{} of {} are shown; see --limit", page.firings.len(), page.total);
        }
        Ok(true)
    }
}

const HEADINGS: [&str; 7] = ["ID", "TIME", "RULE", "TAG", "STATUS", "ACTIONS", "ERROR"];

fn row(firing: &Firing) -> [String; 7] {
    let Firing { id, time, rule, tag, status, actions, error, .. } = firing;
    let actions: Vec<_> = actions.iter().map(|action| action.summary.as_str()).collect();
    let status = status.to_string();
    let error = error.as_ref().map(ToString::to_string);
    [
        id.clone(),
        time.to_string(),
        rule.clone(),
        tag.clone(),
        status,
        actions.join("; "),
        error.unwrap_or_default(),
    ]
}

/// With no ids, every failed firing, oldest first.
async fn replay(setup: &Setup, ids: Vec<String>, rule: Option<String>) -> anyhow::Result<bool> {
    let client = Client::connect(setup).await?;
    let mut chosen = Vec::new();
    if ids.is_empty() {
        let failed =
            Firings { rule, status: Some(FiringStatus::Failed), limit: UNPAGED, ..Firings::default() };
        chosen.extend(client.query(&failed).await?.firings.into_iter().rev());
    }
    for id in &ids {
        chosen.push(firing(&client, id).await?);
    }
    client.wake().await?;
    let mut started = Vec::new();
    for Firing { id, replays, .. } in &chosen {
        match client.query(&Replay { id: id.clone(), replays: *replays }).await {
            Ok(()) => started.push(id),
            Err(failure) => eprintln!("natron: {id}: {failure}"),
        }
    }
    eprintln!(
        "Replaying {} of {}. A job that needs approval waits for it: see `natron jobs`.",
        started.len(),
        chosen.len()
    );
    let mut ended = Vec::new();
    for id in started {
        ended.push(loop {
            match firing(&client, id).await? {
                firing if firing.status != FiringStatus::Running => break firing,
                _ => tokio::time::sleep(Duration::from_millis(500)).await,
            }
        });
    }
    setup.output().print_with_table(&json!({"firings": ended}), HEADINGS, ended.iter().map(row))?;
    Ok(ended.iter().filter(|firing| firing.status == FiringStatus::Done).count() == chosen.len())
}

async fn firing(client: &Client, id: &str) -> anyhow::Result<Firing> {
    let mut page = client.query(&Firings { id: Some(id.into()), ..Firings::default() }).await?;
    page.firings.pop().with_context(|| format!("there is no firing {id}"))
}
