//! `jobs`, `watch`, `cancel` and `retry`.

use std::{
    io::{IsTerminal, stdout},
    time::Duration,
};

use anyhow::bail;
use natron_bus::{Start, Stream};
use natron_client::results::JobList;
use natron_schemas::{
    Code, JobId, MachineName,
    access::{CanI, Intent},
    query::JobView,
    request::{Cancel, Retry, Submission},
    subject,
};

use super::{report, salt_job};
use crate::{
    client::{Client, new_job_id},
    setup::Setup,
};

pub async fn list(setup: &Setup, job: Option<JobId>) -> anyhow::Result<bool> {
    let client = Client::connect(setup).await?;
    let list = JobList { jobs: client.jobs(job.clone()).await? };
    if let Some(job) = job.as_ref().filter(|_| list.jobs.is_empty()) {
        return Err(unknown(job));
    }
    let row = |job: &JobView| {
        let actor = &job.actor;
        let status = match job.ok {
            Some(true) => "ok",
            Some(false) => "failed",
            None if job.error.as_ref().is_some_and(|error| error.is(Code::DamagedRecord)) => "unknown",
            None if job.awaits_approval.is_some() => "awaiting-approval",
            None => "running",
        };
        let took = job.finished.map(|finished| format!("{:.1}s", finished.since(job.created).as_secs_f64()));
        let error = job.error.as_ref().and_then(|error| error.message.lines().next());
        let outcome = error.map_or_else(|| job.counts.to_string(), String::from);
        [
            job.job.to_string(),
            job.kind.clone(),
            status.into(),
            job.created.to_string(),
            took.unwrap_or_default(),
            job.total.to_string(),
            actor.clone().filter(|_| stdout().is_terminal()).unwrap_or_default(),
            job.target.clone().filter(|_| stdout().is_terminal()).unwrap_or_default(),
            outcome,
        ]
    };
    // Scripts count on the other columns, so the actor and the target are for a terminal and for JSON.
    let headings = ["JOB", "KIND", "STATUS", "STARTED", "TOOK", "MACHINES", "ACTOR", "TARGET", "OUTCOME"];
    setup.output().print_with_table(&list, headings, list.jobs.iter().map(row))?;
    if let Some(trace) = job.and(list.jobs.first()).and_then(|job| job.trace.as_ref()) {
        eprintln!("Trace: {trace}");
    }
    Ok(true)
}

pub async fn watch(setup: &Setup, job: JobId) -> anyhow::Result<bool> {
    let client = Client::connect(setup).await?;
    match require_known(&client, &job).await {
        Err(_) if salt_job::is_jid(&job) => return salt_job::watch(setup, &client, job).await,
        known => known?,
    }
    if client.is_asleep().await {
        let listed = client.jobs(Some(job.clone())).await?;
        if listed.iter().any(|job| job.finished.is_none()) {
            bail!(
                "the job {job} was interrupted, and watching resumes nothing: run its command again, or `natron up`"
            );
        }
    }
    report::print(&setup.output(), &client.follow(&job).await?)
}

pub async fn cancel(setup: &Setup, job: JobId) -> anyhow::Result<bool> {
    let client = Client::connect(setup).await?;
    require_known(&client, &job).await?;
    // Stored before a local stack wakes, so that it does not get further with the job first.
    let request = Submission::Cancel(Cancel { job: job.clone() });
    client.submit(&request).await?;
    client.wake().await?;
    // The job's events cannot say whose cancel was refused. With no coordinator to ask, the request waits for one.
    if let Ok(bus) = client.bus() {
        let question = CanI { actor: bus.actor().clone(), what: Intent::Request(request.into()) };
        bus.call_within(&question, Duration::ZERO).await.map_or(Ok(()), |verdict| verdict.into_result())?;
    }
    let ended = client.follow(&job).await?;
    report::print(&setup.output(), &ended)?;
    let was_cancelled = ended.finished.error.is_some_and(|error| error.is(Code::Cancelled));
    if !was_cancelled {
        eprintln!("natron: the job ended before it could be cancelled");
    }
    Ok(was_cancelled)
}

pub async fn retry(setup: &Setup, names: Vec<MachineName>) -> anyhow::Result<bool> {
    let client = Client::connect(setup).await?;
    client.finish_interrupted_work_on(names.clone()).await?;
    report::print(
        &setup.output(),
        &client.run(&Submission::Retry(Retry { job: new_job_id()?, names })).await?,
    )
}

/// A job has events from the moment that it is planned. Until then its request is in the queue.
async fn require_known(client: &Client, job: &JobId) -> anyhow::Result<()> {
    // The gateway says so itself.
    let Ok(bus) = client.bus() else { return Ok(()) };
    let is_queued = bus.backlog(Stream::Requests).await? > 0;
    let mut events = bus.read(Stream::Events, subject::events_of(job), Start::Beginning);
    if !is_queued && events.next_stored().await?.is_none() {
        return Err(unknown(job));
    }
    Ok(())
}

fn unknown(job: &JobId) -> anyhow::Error {
    anyhow::anyhow!("there is no job {job}; `natron jobs` lists those of the last seven days")
}
