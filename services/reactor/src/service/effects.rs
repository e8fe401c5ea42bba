//! One try at one action. Trying again with the same record follows the same job instead of starting another.

use std::time::Duration;

use natron_client::Client;
use natron_schemas::{
    Code, Digest, Failure, JobId,
    access::Actor,
    fleet::{FleetChange, FleetRequest, MAX_COUNT},
    internal::bridge::{JobResult, RunJob},
    reactor::Firing,
    request::{self, Destroy, Provision, Retry, Submission},
};
use serde_json::Value;

use super::{Reactor, causes};
use crate::action::{Action, SaltJob};

const SALT_TIMEOUT: Duration = Duration::from_secs(1800);

pub struct Attempt {
    pub outcome: Result<(), Failure>,
    /// The id of the job that it started.
    pub job: Option<String>,
    /// The job is over, so another try needs a new one.
    pub job_ended: bool,
}

impl Attempt {
    pub fn plain(outcome: Result<(), Failure>) -> Self {
        Self { outcome, job: None, job_ended: false }
    }

    fn ended(job: String, failure: Option<Failure>) -> Self {
        Self { outcome: failure.map_or(Ok(()), Err), job: Some(job), job_ended: true }
    }
}

impl Reactor {
    pub(super) async fn perform(&self, action: &Action, firing: &Firing, index: usize) -> Attempt {
        self.try_action(action.clone(), firing, index)
            .await
            .unwrap_or_else(|failure| Attempt::plain(Err(failure)))
    }

    async fn try_action(&self, action: Action, firing: &Firing, index: usize) -> Result<Attempt, Failure> {
        let job = causes::job_id(firing, index)?;
        self.note_machines(action.machines(), firing.hops + 1).await?;
        let request = match action {
            Action::Provision { profile, names, overrides, sealed_overrides } => {
                Submission::Provision(Provision {
                    job,
                    profile,
                    names,
                    overrides,
                    sealed_overrides,
                    confirmed: None,
                })
            }
            Action::Retry { names } => Submission::Retry(Retry { job, names }),
            Action::Destroy { names, provider } => {
                Submission::Destroy(Destroy { provider, missing_ok: true, ..Destroy::new(job, names) })
            }
            Action::Machine { action, names, provider, args } => Submission::Action(request::Action {
                job,
                action,
                names,
                provider,
                args,
                location: None,
                reply_key: None,
            }),
            Action::Scale { fleet, count, by, min, max } => {
                let min = min.unwrap_or(0);
                let max = max.unwrap_or(MAX_COUNT);
                let change = match count {
                    Some(count) => FleetChange::Scale(count.min(max).max(min)),
                    None => FleetChange::ScaleBy { by: by.unwrap_or(0), min, max },
                };
                Submission::Fleet(FleetRequest::new(job, fleet, change))
            }
            Action::Roll { fleet, state, action } => {
                use natron_schemas::fleet::RollAction;
                let action = state.map(RollAction::State).or(action).unwrap_or(RollAction::Highstate);
                Submission::Fleet(FleetRequest::new(job, fleet, FleetChange::Roll(action)))
            }
            Action::Salt(salt) => return self.run_salt(&job, salt, firing.hops + 1).await,
            Action::Publish { subject, data } => {
                return Ok(Attempt::plain(self.publish(&job, subject, &data).await));
            }
            Action::Webhook(webhook) => return Ok(Attempt::plain(self.call_webhook(&job, &webhook).await)),
        };
        let client = Client::on(self.context.bus.acting_as(Actor::rule(&firing.rule)));
        let report = client.run(&request, |_| ()).await?;
        Ok(Attempt::ended(request.job().to_string(), report.failure()))
    }

    async fn run_salt(&self, once: &JobId, salt: SaltJob, hops: u32) -> Result<Attempt, Failure> {
        let SaltJob { masters, target, function, args, kwargs, timeout } = salt;
        let timeout_seconds = timeout.map_or(SALT_TIMEOUT.as_secs(), |seconds| seconds.ceil() as u64);
        let once = Some(Digest::of(once));
        let job = RunJob {
            master: Default::default(),
            target,
            function,
            args,
            kwargs,
            timeout_seconds,
            once,
            report_to: None,
        };
        let bus = &self.context.bus;
        // The events of a long job must be known as ours before it ends: asking again, without waiting, gives its id.
        let note_early = async {
            tokio::time::sleep(causes::SALT_JOB_NOTED_AFTER).await;
            if let Ok(started) = bus.run_job(&masters, RunJob { timeout_seconds: 0, ..job.clone() }).await {
                let _ = self.note_salt_job(&started.jid, hops).await;
            }
            std::future::pending().await
        };
        let result = tokio::select! { result = bus.run_job(&masters, job.clone()) => result?, never = note_early => never };
        self.note_salt_job(&result.jid, hops).await?;
        Ok(Attempt::ended(result.jid.clone(), salt_failure(result)))
    }

    async fn publish(&self, id: &JobId, subject: String, data: &Value) -> Result<(), Failure> {
        let mut headers = async_nats::HeaderMap::new();
        headers.insert(async_nats::header::NATS_MESSAGE_ID, id.as_str());
        let sent =
            self.context.bus.core().publish_with_headers(subject, headers, data.to_string().into()).await;
        sent.map_err(|error| match error.kind() {
            async_nats::client::PublishErrorKind::Send => Failure::new(Code::Unavailable, error.to_string()),
            _ => Failure::new(Code::BadRequest, error.to_string()),
        })
    }
}

fn salt_failure(JobResult { returns, silent, .. }: JobResult) -> Option<Failure> {
    if returns.is_empty() && silent.is_empty() {
        return Some(Failure::new(Code::NotFound, "no minion matches the target"));
    }
    let failed = returns.into_iter().filter(|(_, answer)| !answer.ok).map(|(minion, answer)| {
        Failure::new(Code::StateFailed, answer.problem.unwrap_or_else(|| "it failed".into())).context(minion)
    });
    Failure::join(
        failed.chain(
            silent.iter().map(|minion| Failure::new(Code::Timeout, format!("{minion} did not answer"))),
        ),
    )
}
