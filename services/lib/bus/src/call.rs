//! Questions and answers over core NATS.
//!
//! Any client gets one reply. One that sends the header `Natron-Frames` gets the reply in as many frames as it
//! needs, after a sign of life every two seconds: a slow answer is then no different from a large one, and a dead
//! replica is noticed within seconds.

use std::time::Duration;

use async_nats::StatusCode;
use backon::Retryable;
use futures::StreamExt;
use natron_schemas::{Call, Code, Failure, MasterName, calls::Service, codec, query::Reply};
use tokio::time::Instant;

use crate::{
    Bus, pauses,
    trace::{self, Instrument},
    unavailable,
};

pub const FRAMES: &str = "Natron-Frames";
/// On a frame: how many bytes come before it. Absent on a sign of life.
pub const OFFSET: &str = "Natron-Offset";
pub const LENGTH: &str = "Natron-Length";
const LONGEST_SILENCE: Duration = Duration::from_secs(7);
/// Long enough for a replica to be restarted.
const TIMEOUT: Duration = Duration::from_secs(20);
const REFUSED: &str = "the bus's permissions do not let this user ask it";

impl Bus {
    /// Asks until some replica answers. Fails with `unavailable` if none does for 20 s.
    pub async fn call<Q: Call>(&self, question: &Q) -> Result<Q::Reply, Failure> {
        self.call_within(question, TIMEOUT).await
    }

    /// `patience` limits the search for a replica, not the time that a living one takes.
    pub async fn call_within<Q: Call>(&self, question: &Q, patience: Duration) -> Result<Q::Reply, Failure> {
        let subject =
            if Q::ROUTE.is_signed() { self.actor.sign(&question.subject()) } else { question.subject() };
        let body = bytes::Bytes::from(codec::encode(question));
        if body.len() + 1024 > self.client.server_info().max_payload {
            let message = format!("{} bytes are too many for one call to {subject}", body.len());
            return Err(Failure::new(Code::TooLarge, message));
        }
        let mut first_failure = None;
        let reply = (|| self.call_unless_refused(&subject, &body))
            .retry(pauses(Duration::from_millis(50), Duration::from_secs(2)))
            .when(|cause| {
                cause != REFUSED && first_failure.get_or_insert_with(Instant::now).elapsed() < patience
            });
        let span = trace::client(self.service, &subject);
        let reply = reply.instrument(span.clone()).await;
        let reply = reply.map_err(|cause| unavailable(format!("reach {}", responder(question)), cause));
        let reply = reply.inspect_err(|failure| span.fail(failure))?;
        match codec::decode(&reply).map_err(|failure| failure.context(format!("the reply on {subject}")))? {
            Reply::Ok(reply) => Ok(reply),
            Reply::Error(failure) => Err(failure),
        }
    }

    async fn call_unless_refused(&self, subject: &str, body: &bytes::Bytes) -> Result<Vec<u8>, String> {
        let refused = self.refusal_of(subject);
        tokio::select! {
            outcome = self.call_once(subject, body.clone()) => outcome,
            () = refused => Err(REFUSED.into()),
        }
    }

    async fn call_once(&self, subject: &str, body: bytes::Bytes) -> Result<Vec<u8>, String> {
        let inbox = self.client.new_inbox();
        let mut frames = self.client.subscribe(inbox.clone()).await.map_err(|error| error.to_string())?;
        let mut headers = trace::headers();
        headers.insert(FRAMES, "1");
        let sent = self.client.publish_with_reply_and_headers(subject.to_owned(), inbox, headers, body).await;
        sent.map_err(|error| error.to_string())?;
        let mut reply = Vec::new();
        loop {
            let frame = tokio::time::timeout(LONGEST_SILENCE, frames.next()).await;
            let frame = frame.ok().flatten().ok_or("it does not answer")?;
            if frame.status == Some(StatusCode::NO_RESPONDERS) {
                return Err("no replica is running".into());
            }
            let number = |name| frame.headers.as_ref()?.get(name)?.as_str().parse::<usize>().ok();
            let (Some(offset), Some(length)) = (number(OFFSET), number(LENGTH)) else { continue };
            if offset != reply.len() {
                return Err("a part of its reply was lost".into());
            }
            reply.extend_from_slice(&frame.payload);
            if reply.len() >= length {
                return Ok(reply);
            }
        }
    }
}

/// The service that people would have to start.
fn responder<Q: Call>(question: &Q) -> String {
    let subject = question.subject();
    let mut tokens = Q::ROUTE.subject.split('.').zip(subject.split('.'));
    let master = subject.rsplit('.').next().filter(|_| Q::ROUTE.subject.ends_with("{master}"));
    if let Some(master) = master.and_then(|name| MasterName::new(name).ok()) {
        return format!("the salt-bridge of {master}");
    }
    let named = tokens.find(|(declared, _)| *declared == "{responder}").map(|(_, token)| token);
    match (named, Q::ROUTE.responders) {
        (Some(driver), [Service::Executor]) => format!("the {driver}-executor"),
        (Some(service), _) => format!("the {service}"),
        (None, services) => format!("the {}", services[0].name()),
    }
}
