//! `approve` and `reject`.

use clap::Args;
use natron_schemas::Code;
use natron_schemas::{
    JobId,
    approval::{Decide, Proposal},
};

use super::{fleet::plans, plan, report};
use crate::{client::Client, flags::Consent, output::Format, progress::printable, setup::Setup};

#[derive(Debug, Args)]
pub struct Approve {
    /// The id that `natron jobs` shows
    job: JobId,
    #[command(flatten)]
    consent: Consent,
    /// Do not follow the job to its end
    #[arg(long)]
    no_wait: bool,
}

#[derive(Debug, Args)]
pub struct Reject {
    /// The id that `natron jobs` shows
    job: JobId,
    /// For whoever has asked, and for the history
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

impl Approve {
    pub async fn run(self, setup: &Setup) -> anyhow::Result<bool> {
        let Self { job, consent, no_wait } = self;
        let client = Client::connect(setup).await?;
        if consent.dry_run {
            let proposal = client.query(&Decide::Show(job)).await?;
            let output = setup.output();
            let printed = if output.format == Format::Table {
                output.write(&text(&proposal))
            } else {
                output.print(&proposal)
            };
            return printed.map(|()| true);
        }
        let proposal = client.query(&Decide::Review(job.clone())).await?;
        eprint!("{}", text(&proposal));
        if !consent.yes {
            plan::ask()?;
        }
        client.wake().await?;
        client.query(&Decide::Approve { job: job.clone(), digest: proposal.digest }).await?;
        eprintln!("Approved the job {job}");
        if no_wait {
            return Ok(true);
        }
        let visible =
            client.query(&natron_schemas::query::Jobs { job: Some(job.clone()), ..Default::default() }).await;
        let is_hidden = match visible {
            Ok(listed) => listed.jobs.is_empty(),
            Err(failure) => failure.is(Code::NotFound) || failure.is(Code::Forbidden),
        };
        if is_hidden {
            eprintln!("Your access rules do not let you read the job, so it is not followed.");
            return Ok(true);
        }
        report::print(&setup.output(), &client.follow(&job).await?)
    }
}

impl Reject {
    pub async fn run(self, setup: &Setup) -> anyhow::Result<bool> {
        let Self { job, reason } = self;
        let proposal = Client::connect(setup).await?.query(&Decide::Reject { job, reason }).await?;
        eprintln!("Rejected the job {} of {}", proposal.job, printable(&proposal.actor));
        Ok(true)
    }
}

fn text(Proposal { job, actor, expires, operations, plan, fleet, .. }: &Proposal) -> String {
    let mut text = format!("The job {job} waits until {expires}. {actor} asks to:\n");
    text.extend(operations.iter().map(|operation| format!("  {}\n", operation.replace('\n', " "))));
    let warnings =
        plan.iter().flat_map(|plan| &plan.warnings).chain(fleet.iter().flat_map(|fleet| &fleet.warnings));
    text.extend(warnings.map(|warning| format!("warning: {warning}\n")));
    text.extend(plan.as_ref().map(|plan| format!("\n{}", plan::table(plan))));
    text.extend(fleet.as_ref().map(|fleet| format!("\n{}", plans::text(std::slice::from_ref(fleet)))));
    printable(&text)
}
