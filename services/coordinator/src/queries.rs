//! The read-only questions that the coordinator answers.

use futures::{StreamExt, stream};
use natron_access::Scope;
use natron_bus::{Listed, Records, Unreadable, trace::Parent};
use natron_runtime::Context;
use natron_schemas::{
    Code, Failure, JobId,
    internal::{
        gateway::{JobsInReach, Recall, Recalled},
        resolve::ExplainTemplate,
    },
    query::{self, Explain, Explained, Inspect, Inspected, JobPage, JobView, PlanPage},
    request::{Action, Submission},
};

use crate::{
    Coordinator,
    access::refusal_in,
    lifecycle::summary,
    plan::{Purpose, Task},
    record::{Job, Record},
};

const INSPECTIONS_AT_ONCE: usize = 32;

pub async fn answer(context: &Context, coordinator: &Coordinator) -> Result<(), Failure> {
    let this = coordinator.clone();
    context.answer(move |question| this.clone().list_jobs(question, None)).await?;
    let this = coordinator.clone();
    context.answer(move |question| this.clone().list_jobs_in_reach(question)).await?;
    let this = coordinator.clone();
    context.answer(move |question| this.clone().show_plan(question)).await?;
    let this = coordinator.clone();
    context.answer(move |question| this.clone().explain(question)).await?;
    let this = coordinator.clone();
    context.answer(move |question| this.clone().can_i(question)).await?;
    let this = coordinator.clone();
    context.answer(move |question| this.history.clone().read(question)).await?;
    let this = coordinator.clone();
    context.answer(move |question| this.clone().recall(question)).await?;
    let this = coordinator.clone();
    context.answer(move |question| this.clone().renew_wish(question)).await?;
    let this = coordinator.clone();
    context.answer(move |question| this.clone().inspect(question)).await
}

/// Of a reader that may not see everything.
struct Limits {
    reader: String,
    scope: Scope,
    machines: Records,
}

impl Coordinator {
    async fn list_jobs_in_reach(self, asked: JobsInReach) -> Result<JobPage, Failure> {
        let JobsInReach { reader, reach, question } = asked;
        let scope = Scope::new(&reach);
        let machines = Records::all(&self.bus).await?;
        self.list_jobs(question, Some(Limits { reader, scope, machines })).await
    }

    /// Its own jobs, and those whose machines are all within its scope.
    async fn may_see(&self, Limits { reader, scope, machines }: &Limits, job: &Job) -> Result<bool, Failure> {
        if job.actor.as_ref() == Some(reader) {
            return Ok(true);
        }
        let roster = self.rosters.of(job).await?;
        let mut names = roster.0.iter().map(|(name, _)| name);
        Ok(!roster.0.is_empty()
            && names
                .all(|name| scope.has_machine(name.as_str(), machines.get(name).and_then(|it| it.profile()))))
    }

    /// `is_shown` is given None for a job that cannot be read.
    async fn list_jobs(self, question: query::Jobs, limits: Option<Limits>) -> Result<JobPage, Failure> {
        let (records, unreadable) = match &question.job {
            Some(id) => (
                Vec::from_iter(self.jobs.store.record(&natron_schemas::subject::token(id.as_str())).await?),
                Vec::new(),
            ),
            None => {
                let Listed { records, unreadable } = self.jobs.store.records().await?;
                (records, unreadable)
            }
        };
        let summary = |record: &Record<Job>| JobView {
            trace: record.trace.as_ref().and_then(Parent::trace_id),
            ..summary(&record.state)
        };
        let mut jobs = Vec::new();
        match &limits {
            None => jobs
                .extend(records.iter().map(summary).chain(unreadable.into_iter().filter_map(unreadable_job))),
            Some(limits) => {
                for job in &records {
                    jobs.extend(self.may_see(limits, &job.state).await?.then(|| summary(job)));
                }
            }
        }
        let newest_first = |job: &JobView| format!("{:020}.{}", u64::MAX - job.created.0, job.job);
        let (jobs, next) = query::page(jobs, newest_first, question.after.as_deref(), question.limit);
        Ok(JobPage { jobs, next })
    }

    async fn recall(self, Recall { job }: Recall) -> Result<Option<Recalled>, Failure> {
        Ok(self.jobs.get(&job).await?.map(|Job { request, actor, .. }| Recalled { request, actor }))
    }

    async fn explain(self, Explain { name }: Explain) -> Result<Vec<Explained>, Failure> {
        let claim = if name.check_new().is_ok() { self.machines.get(&name).await? } else { None };
        let unknown =
            || Failure::new(Code::NotFound, format!("Natron has no record of how {name} was asked for"));
        let declaration = claim.and_then(|claim| claim.declaration()).ok_or_else(unknown)?;
        self.bus.call(&ExplainTemplate { name, template: declaration.template }).await
    }

    async fn show_plan(self, question: query::Plan) -> Result<PlanPage, Failure> {
        if !has_plan(&question.request) {
            return Err(Failure::new(
                Code::BadRequest,
                "only requests that create, replace, adopt or destroy have plans",
            ));
        }
        question.request.check()?;
        let plan = self.plan(&question.request, Purpose::Show).await?;
        let by_name = |change: &query::Change| change.name.to_string();
        let (changes, next) = query::page(plan.changes(), by_name, question.after.as_deref(), question.limit);
        let refusal = match &question.actor {
            Some(actor) => refusal_in(self.review(actor, &question.request, &plan).await.map(drop))?,
            None => None,
        };
        Ok(PlanPage { digest: plan.digest(), changes, warnings: plan.all_warnings(), refusal, next })
    }

    async fn inspect(self, question: Inspect) -> Result<Vec<Inspected>, Failure> {
        let Inspect { action, names, provider, location, args } = question;
        let job: JobId = "inspect".parse()?;
        let action = Action { job, action, names, provider, location, args, reply_key: None };
        let request = Submission::Action(action.clone());
        request.check()?;
        let plan = self.plan(&request, Purpose::Show).await?;
        let this = &self;
        let action = &action;
        let run = |(name, task)| async move {
            let outcome = match task {
                Task::Act(subject) => this.call_executor(action, &subject, None).await,
                Task::Fail(failure) => Err(failure),
                _ => Err(Failure::new(Code::Internal, "an action was planned as something else")),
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
        actor: None,
        target: None,
        awaits_approval: None,
        approved_by: None,
        trace: None,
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

/// Whether its plan can be shown.
pub fn has_plan(request: &Submission) -> bool {
    matches!(request.kind(), "provision" | "apply" | "destroy" | "replace" | "retry" | "adopt")
}
