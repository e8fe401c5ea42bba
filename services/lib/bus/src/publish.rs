//! Publishing to streams.

use std::{error::Error, time::Duration};

use async_nats::{
    HeaderMap,
    jetstream::{
        self, ErrorCode,
        context::{PublishError, PublishErrorKind},
        publish::PublishAck,
    },
};
use backon::Retryable;
use natron_schemas::{
    Code, Failure, JobId, MachineName, Stored, codec,
    event::{Attributes, Event},
    internal::fact::{Answer, Fact, MachineFact},
    request::Submission,
    subject,
};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::{
    Bus, pauses, server,
    trace::{self, Instrument},
    unavailable,
};

/// A server hangs up on a line of over 4,096 bytes, which also holds the reply subject and the sizes.
const LONGEST_SUBJECT: usize = 3800;
/// A cluster of 2.11 or later answers so while it still replicates another write with that id, or to that key.
const SAME_ID_IN_FLIGHT: ErrorCode = ErrorCode(10158);
const SAME_KEY_IN_FLIGHT: ErrorCode = ErrorCode(10164);

impl Bus {
    /// Returns once the stream has the message.
    pub async fn publish<T: Stored>(&self, message: &T) -> Result<(), Failure> {
        self.publish_as_self(message.id(), message).await
    }

    /// As [`Bus::publish`], dropping repeats by this id.
    pub async fn publish_once<T: Stored>(&self, id: String, message: &T) -> Result<(), Failure> {
        self.publish_as_self(Some(id), message).await
    }

    /// A worker's facts go on its own subjects. An answer that is too large fails its step, which else would wait.
    async fn publish_as_self<T: Stored>(&self, id: Option<String>, message: &T) -> Result<(), Failure> {
        let subject = message.subject();
        let body = codec::encode(message);
        if let Some(attributes) = message.attributes() {
            let id = id.unwrap_or_else(crate::unique_id);
            return self.store_message(&subject, cloud_event_headers(&id, attributes), id, body).await;
        }
        let Some(worker) = self.worker.filter(|_| subject.starts_with(subject::FACT)) else {
            return self.publish_bytes(subject, id, body).await;
        };
        let subject = worker.fact_subject(&subject);
        match self.publish_bytes(subject.clone(), id, body.clone()).await {
            Err(failure) if failure.is(Code::TooLarge) => {
                let short = short_answer(&body, &failure).ok_or(failure)?;
                self.publish_bytes(subject, None, codec::encode(&short)).await
            }
            outcome => outcome,
        }
    }

    /// Hands in a request under this handle's actor, after the checks that need no service.
    pub async fn submit(&self, request: &Submission) -> Result<(), Failure> {
        let body = request.encode();
        Submission::decode(request.kind(), &body)?;
        let subject = self.actor.sign(&request.subject());
        let refused = self.refusal_of(&subject);
        let span = trace::producer(self.service, &subject);
        tokio::select! {
            outcome = self.publish_bytes(subject.clone(), None, body).instrument(span) => outcome,
            () = refused => Err(Failure::new(
                Code::Forbidden,
                format!("the bus's permissions do not let this user send requests as {}", self.actor),
            )),
        }
    }

    /// Announces a step. Work goes on even if nobody can be told.
    pub async fn progress(&self, job: &JobId, machine: &MachineName, step: &str, message: impl Into<String>) {
        if let Err(failure) =
            self.publish(&Event::progress(job.clone(), machine.clone(), step, message)).await
        {
            tracing::warn!(%job, %machine, "a progress event was lost: {failure}");
        }
    }

    pub async fn publish_bytes(
        &self,
        subject: String,
        id: Option<String>,
        body: Vec<u8>,
    ) -> Result<(), Failure> {
        let id = id.unwrap_or_else(crate::unique_id);
        self.store_message(&subject, trace::headers(), id, body).await
    }

    async fn store_message(
        &self,
        subject: &str,
        mut headers: HeaderMap,
        id: String,
        body: Vec<u8>,
    ) -> Result<(), Failure> {
        use PublishErrorKind::{MaxPayloadExceeded, Other};
        // Enough to see a cluster through the election of a new leader.
        const RETRIES: usize = 5;
        headers.insert(async_nats::header::NATS_MESSAGE_ID, id);
        let body = bytes::Bytes::from(body);
        let sent = (|| self.send(subject.into(), headers.clone(), body.clone()))
            .retry(pauses(Duration::from_millis(200), Duration::from_secs(3)).take(RETRIES))
            .when(|error| {
                !matches!(error.kind(), MaxPayloadExceeded | Other)
                    || code_of(error) == Some(SAME_ID_IN_FLIGHT)
            });
        sent.await.map(drop).map_err(|error| not_stored(subject, error))
    }

    /// The sequence number that the stream gave the message.
    pub(crate) async fn send(
        &self,
        subject: String,
        headers: HeaderMap,
        body: bytes::Bytes,
    ) -> Result<u64, PublishError> {
        Ok(self.send_for_receipt(subject, headers, body).await?.sequence)
    }

    /// Whatever limit on size the message exceeds, the error is `MaxPayloadExceeded`.
    pub(crate) async fn send_for_receipt(
        &self,
        subject: String,
        headers: HeaderMap,
        body: bytes::Bytes,
    ) -> Result<PublishAck, PublishError> {
        if subject.len() > LONGEST_SUBJECT {
            let cause = format!("its subject has {} bytes, of at most {LONGEST_SUBJECT}", subject.len());
            return Err(PublishError::with_source(PublishErrorKind::MaxPayloadExceeded, cause));
        }
        let stored = self.jetstream.publish_with_headers(subject, headers, body).await?.await;
        let receipt = stored.map_err(by_kind)?;
        if let Some(store) = self.store_to_sync.clone() {
            let stream = receipt.stream.clone();
            let synced = tokio::task::spawn_blocking(move || server::sync_stream(&store, &stream)).await;
            let synced = synced.unwrap_or_else(|error| Err(error.into()));
            synced.map_err(|error| PublishError::with_source(PublishErrorKind::Other, error))?;
        }
        Ok(receipt)
    }
}

pub(crate) fn not_stored(subject: &str, error: PublishError) -> Failure {
    let doing = format!("store a message on {subject:.200}");
    match error.kind() {
        PublishErrorKind::MaxPayloadExceeded => {
            Failure::new(Code::TooLarge, format!("could not {doing}: {error}"))
        }
        PublishErrorKind::StreamNotFound => unavailable(
            doing,
            "no stream takes it: no coordinator has run on this bus, or the bus has lost its data",
        ),
        _ => unavailable(doing, error),
    }
}

/// Sorts the server's errors that the client leaves as `Other`.
fn by_kind(error: PublishError) -> PublishError {
    match code_of(&error) {
        // An operator can give a stream a lower limit on one message than its server has.
        Some(ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM | ErrorCode::STREAM_HEADER_EXCEEDS_MAXIMUM) => {
            PublishError::with_source(PublishErrorKind::MaxPayloadExceeded, error)
        }
        Some(SAME_KEY_IN_FLIGHT) => PublishError::with_source(PublishErrorKind::WrongLastSequence, error),
        _ => error,
    }
}

fn code_of(error: &PublishError) -> Option<ErrorCode> {
    error.source().and_then(|cause| cause.downcast_ref()).map(jetstream::Error::error_code)
}

/// What to say in place of a fact that is too large, if it is an answer.
fn short_answer(fact: &[u8], too_large: &Failure) -> Option<Fact> {
    let Fact::Machine(_, fact) = codec::decode(fact).ok()? else { return None };
    let MachineFact::Answer { step_id, answer } = *fact else { return None };
    let failure = match answer {
        Answer::Failed(failure) => crate::shortened(failure),
        _ => too_large.clone(),
    };
    Some(Fact::answer(step_id, Answer::Failed(failure)))
}

/// The binary mode of CloudEvents' binding for NATS, which leaves the body as it is.
fn cloud_event_headers(id: &str, Attributes { kind, source, subject, time }: Attributes) -> HeaderMap {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');
    let mut headers = trace::headers();
    let required = [
        ("ce-specversion", "1.0".into()),
        ("ce-id", id.into()),
        ("ce-type", kind),
        ("ce-source", source),
        ("ce-time", time.to_string()),
        ("ce-datacontenttype", "application/msgpack".into()),
    ];
    for (name, value) in required.into_iter().chain(subject.map(|subject| ("ce-subject", subject))) {
        headers.insert(name, utf8_percent_encode(&value, ESCAPED).to_string());
    }
    headers
}
