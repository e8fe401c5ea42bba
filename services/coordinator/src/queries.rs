//! The read-only questions that the coordinator answers.

use futures::{StreamExt, stream};
use natron_bus::{Context, Listed, Unreadable};
use natron_schemas::{
    Failure, JobId, code,
    query::{self, DetailedPlan, DetailedPlanPage, Inspect, Inspected, JobPage, JobView, Jobs},
    request::{Action, Submission},
    subject,
};

use crate::{
    Coordinator,
    lifecycle::summary,
    plan::{Purpose, Task},
};

const INSPECTIONS_AT_ONCE: usize = 32;

pub async fn answer(context: &Context, coordinator: &Coordinator) -> Result<(), Failure> {
    let this = coordinator.clone();
    context.answer(subject::QUERY_JOBS, move |question| this.clone().list_jobs(question)).await?;
    let this = coordinator.clone();
    context.answer(subject::QUERY_PLAN, move |question| this.clone().show_plan(question)).await?;
    let this = coordinator.clone();
    context.answer(subject::QUERY_INSPECT, move |question| this.clone().inspect(question)).await
}

impl Coordinator {
    async fn list_jobs(self, question: Jobs) -> Result<JobPage, Failure> {
        let jobs = match &question.job {
            Some(id) => self.jobs.get(id).await?.iter().map(summary).collect(),
            None => {
                let Listed { records, unreadable } = self.jobs.store.records().await?;
                let readable = records.iter().map(|record| summary(&record.state));
                readable.chain(unreadable.into_iter().filter_map(unreadable_job)).collect()
            }
        };
        let newest_first = |job: &JobView| format!("{:020}.{}", u64::MAX - job.created.0, job.job);
        let (jobs, next) = query::page(jobs, newest_first, question.after.as_deref(), question.limit);
        Ok(JobPage { jobs, next })
    }

    async fn show_plan(self, question: DetailedPlan) -> Result<DetailedPlanPage, Failure> {
        if !matches!(question.request.job_kind(), "provision" | "apply" | "destroy" | "replace" | "retry") {
            return Err(Failure::new(
                code::BAD_REQUEST,
                "only requests that create, replace or destroy have plans",
            ));
        }
        question.request.check()?;
        let plan = self.plan(&question.request, Purpose::Show).await?;
        let by_name = |detailed: &query::DetailedChange| detailed.change.name.to_string();
        let (changes, next) = query::page(plan.changes(), by_name, question.after.as_deref(), question.limit);
        Ok(DetailedPlanPage { digest: plan.digest(), changes, warnings: plan.all_warnings(), next })
    }

    async fn inspect(self, question: Inspect) -> Result<Vec<Inspected>, Failure> {
        let Inspect { action, names, provider, location, args } = question;
        let job: JobId = "inspect".parse()?;
        let action = Action { job, action, names, provider, location, args, reply_key: None };
        let request = Submission::Action(action.clone());
        request.check()?;
        let plan = self.plan(&request, Purpose::Show).await?;
        let (this, action) = (&self, &action);
        let run = |(name, task)| async move {
            let outcome = match task {
                Task::Act(subject) => this.call_executor(action, &subject, None).await,
                Task::Fail(failure) => Err(failure),
                _ => Err(Failure::new(code::INTERNAL, "an action was planned as something else")),
            };
            match outcome {
                Ok(acted) => {
                    Inspected { name, placement: Some(acted.placement), result: acted.result, error: None }
                }
                Err(failure) => Inspected { name, placement: None, result: None, error: Some(failure) },
            }
        };
        Ok(stream::iter(plan.tasks).map(run).buffered(INSPECTIONS_AT_ONCE).collect().await)
    }
}

fn unreadable_job(Unreadable { name, stored, failure }: Unreadable) -> Option<JobView> {
    Some(JobView {
        job: name.parse().ok()?,
        kind: "unknown".into(),
        created: stored,
        finished: None,
        ok: None,
        total: 0,
        counts: Default::default(),
        error: Some(failure),
    })
}
