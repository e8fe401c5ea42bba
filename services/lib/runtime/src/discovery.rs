//! Answers NATS's service API. Each call that a service answers, and each queue that it takes from, is an endpoint.
//!
//! The client library's own services count only what goes through them, which no stream's consumer does.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{StreamExt, stream::select_all};
use natron_bus::{discovery::PREFIX, lock, unavailable};
use natron_schemas::{Failure, Time};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{Context, permissions};

#[derive(Default, Clone, Serialize)]
struct Counts {
    name: String,
    subject: String,
    queue_group: String,
    num_requests: u64,
    num_errors: u64,
    last_error: String,
    /// In nanoseconds.
    processing_time: u64,
    average_processing_time: u64,
    /// The API's place for a service's own figures. Natron has none, and nats-py needs the field.
    data: (),
}

#[derive(Clone)]
pub(crate) struct Endpoint(Arc<Mutex<Counts>>);

impl Endpoint {
    pub fn count(&self, took: Duration, failure: Option<&Failure>) {
        let mut counts = lock(&self.0);
        counts.num_requests += 1;
        counts.processing_time += took.as_nanos() as u64;
        counts.average_processing_time = counts.processing_time / counts.num_requests;
        if let Some(failure) = failure {
            counts.num_errors += 1;
            // Every client can ask for this, so it has the code and not the message.
            counts.last_error = failure.code.to_string();
        }
    }
}

/// By subject.
#[derive(Default, Clone)]
pub(crate) struct Endpoints(Arc<Mutex<BTreeMap<String, Endpoint>>>);

impl Endpoints {
    pub fn add(&self, subject: &str, queue_group: &str) -> Endpoint {
        let words = subject.split('.').skip(2).filter(|word| !matches!(*word, "*" | ">"));
        let name = words.collect::<Vec<_>>().join("-").replace('=', "_");
        let counts =
            Counts { name, subject: subject.into(), queue_group: queue_group.into(), ..Counts::default() };
        lock(&self.0).entry(subject.into()).or_insert_with(|| Endpoint(Arc::new(counts.into()))).clone()
    }

    fn counts(&self) -> Vec<Counts> {
        lock(&self.0).values().map(|endpoint| lock(&endpoint.0).clone()).collect()
    }
}

/// Those for every service, for this one, and for one of its replicas.
pub(crate) fn subjects(service: &str) -> [String; 3] {
    [format!("{PREFIX}.*"), format!("{PREFIX}.*.natron-{service}"), format!("{PREFIX}.*.natron-{service}.*")]
}

impl Context {
    pub(crate) async fn answer_discovery(&self) -> Result<(), Failure> {
        let mut subscriptions = Vec::new();
        for subject in subjects(self.service) {
            let subscribed = self.bus.core().subscribe(subject).await;
            subscriptions.push(subscribed.map_err(|error| unavailable("answer NATS's service API", error))?);
        }
        let mut questions = select_all(subscriptions);
        let id = natron_bus::unique_id();
        let started = Time::now();
        let context = self.clone();
        tokio::spawn(self.shutdown.clone().run_until_cancelled_owned(async move {
            while let Some(question) = questions.next().await {
                let tokens: Vec<_> = question.subject.split('.').collect();
                if tokens.get(3).is_none_or(|asked| *asked == id)
                    && let Some(to) = question.reply.clone().filter(|to| permissions::is_inbox(to))
                    && let Some(answer) = context.describe(tokens[1], &id, started)
                {
                    let _ = context.bus.core().publish(to, answer.to_string().into()).await;
                }
            }
        }));
        Ok(())
    }

    fn describe(&self, verb: &str, id: &str, started: Time) -> Option<Value> {
        let mut answer = json!({
            "type": format!("io.nats.micro.v1.{}_response", verb.to_lowercase()),
            "name": format!("natron-{}", self.service),
            "id": id,
            "version": env!("CARGO_PKG_VERSION"),
            "metadata": {"installation": self.installation},
        });
        match verb {
            "PING" => {}
            "INFO" => {
                let brief = |it: Counts| json!({"name": it.name, "subject": it.subject, "queue_group": it.queue_group, "metadata": {}});
                answer["description"] = format!("Natron's {}", self.service).into();
                answer["endpoints"] = self.endpoints.counts().into_iter().map(brief).collect();
            }
            "STATS" => {
                answer["started"] = json!(started);
                answer["endpoints"] = json!(self.endpoints.counts());
            }
            _ => return None,
        }
        Some(answer)
    }
}
