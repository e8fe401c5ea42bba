//! Sends a fleet's requests, and follows each to its end.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use natron_bus::trace::{Instrument, Span};
use natron_client::{Client, Report};
use natron_schemas::{JobId, request::Submission};
use tokio::{
    task::{AbortHandle, JoinSet},
    time::sleep,
};

use crate::reconcile::JobErrors;

const RETRY_AFTER: Duration = Duration::from_secs(2);

pub struct Jobs {
    client: Client,
    tasks: JoinSet<(JobId, JobErrors)>,
    followed: HashMap<JobId, AbortHandle>,
    pub finished: BTreeMap<JobId, JobErrors>,
}

impl Jobs {
    pub fn new(client: Client) -> Self {
        Self { client, tasks: JoinSet::new(), followed: HashMap::new(), finished: BTreeMap::new() }
    }

    /// Follows these, and forgets all others. A request that is sent again is the same job.
    pub fn follow<'a>(
        &mut self,
        requests: impl Iterator<Item = &'a Submission> + Clone,
        span: impl Fn() -> Span,
    ) {
        let is_open = |job: &JobId| requests.clone().any(|request| request.job() == job);
        self.finished.retain(|job, _| is_open(job));
        self.followed.extract_if(|job, _| !is_open(job)).for_each(|(_, task)| task.abort());
        for request in requests {
            if !self.followed.contains_key(request.job()) {
                let task = self.tasks.spawn(run(self.client.clone(), request.clone()).instrument(span()));
                self.followed.insert(request.job().clone(), task);
            }
        }
    }

    /// Returns when another has been added to `finished`.
    pub async fn next_end(&mut self) {
        loop {
            match self.tasks.join_next().await {
                Some(Ok((job, errors))) => return drop(self.finished.insert(job, errors)),
                Some(Err(_)) => {}
                None => std::future::pending().await,
            }
        }
    }
}

async fn run(client: Client, request: Submission) -> (JobId, JobErrors) {
    loop {
        match client.run(&request, |_| ()).await {
            Ok(report) => return (request.job().clone(), errors_of(report)),
            Err(failure) => tracing::warn!(job = %request.job(), "{failure}; sending the request again"),
        }
        sleep(RETRY_AFTER).await;
    }
}

fn errors_of(report: Report) -> JobErrors {
    let failure = report.failure();
    let machines: BTreeMap<_, _> =
        report.machines.into_iter().filter_map(|(name, event)| Some((name, event.error?))).collect();
    // The bus can lose the event that says which machine has failed.
    let job = if machines.is_empty() { failure } else { report.finished.error };
    JobErrors { job, machines }
}
