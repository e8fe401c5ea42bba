//! `history`.

use std::time::Duration;

use clap::Args;
use natron_schemas::{MachineName, Span, Time, history};

use crate::{client::Client, setup::Setup};

#[derive(Debug, Args)]
pub struct History {
    /// A machine, whether or not it still exists; or fleet:NAME, or token:WHO
    name: Option<MachineName>,
    /// Only what this actor did
    #[arg(long, value_name = "WHO")]
    actor: Option<String>,
    /// Only those of the last 2h, 30d...
    #[arg(long, value_name = "AGE", value_parser = Span::parse)]
    since: Option<Duration>,
    /// How many of the latest to show
    #[arg(long, default_value_t = 1000, value_name = "N")]
    limit: u32,
}

impl History {
    pub async fn run(self, setup: &Setup) -> anyhow::Result<bool> {
        let Self { name, actor, since, limit } = self;
        let since = since
            .map(|age| Time(Time::now().0.saturating_sub(age.as_millis().try_into().unwrap_or(u64::MAX))));
        let page = Client::connect(setup)
            .await?
            .query(&history::History { name, actor, since, limit: Some(limit) })
            .await?;
        let row = |entry: &history::Entry| {
            let history::Entry { time, actor, job, kind, name, instance, .. } = entry;
            let what = entry.error.as_ref().map(ToString::to_string).or(entry.message.clone());
            let approval = entry.approved_by.as_ref().map(|who| format!("approved by {who}"));
            let detail = Vec::from_iter(what.into_iter().chain(approval)).join("; ");
            let name = name.as_ref().map(ToString::to_string).unwrap_or_default();
            let instance = instance.clone().unwrap_or_default();
            [time.to_string(), actor.clone(), kind.to_string(), name, job.to_string(), instance, detail]
        };
        let headings = ["TIME", "ACTOR", "KIND", "NAME", "JOB", "INSTANCE", "DETAIL"];
        setup.output().print_with_table(&page, headings, page.entries.iter().map(row))?;
        if page.has_more {
            eprintln!("There are earlier entries; see --limit");
        } else if page.entries.is_empty() {
            eprintln!("The history has no such entry");
        }
        Ok(true)
    }
}
