//! The one consumer loop: only here are messages acknowledged, given back or given up.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use async_nats::jetstream::{
    self, AckKind,
    consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull},
};
use futures::{FutureExt, StreamExt};
use natron_bus::{
    PULL_EXPIRES, Stream, backoff, origin, shortened,
    trace::{self, Instrument, Span},
    unavailable,
};
use natron_schemas::{Bytes, Code, Failure, Message, Time, codec, event::DeadLetter, subject};
use tokio::sync::Semaphore;

use crate::{Context, discovery::Endpoint, metrics};

/// How long a dead replica's work waits before another takes it.
const ACK_WAIT: Duration = Duration::from_secs(8);
const STILL_WORKING_EVERY: Duration = Duration::from_secs(2);
const MAX_PANICS: u32 = 5;
/// The server gives a backlog to whoever asks first, so no replica asks for all that it could take.
const MOST_IN_ONE_PULL: usize = 32;

/// A durable consumer that all replicas of a service share.
#[derive(Debug, Clone)]
pub struct Queue {
    pub stream: Stream,
    pub name: String,
    pub filter: String,
    /// How many messages one replica handles at once.
    pub concurrency: usize,
    /// When first created, skip what the stream already holds. For histories only.
    pub only_new: bool,
    /// One message at a time across all replicas, so that their effects keep the stream's order.
    pub in_order: bool,
}

impl Queue {
    pub fn new(
        stream: Stream,
        name: impl Into<String>,
        filter: impl Into<String>,
        concurrency: usize,
    ) -> Self {
        Self {
            stream,
            name: name.into(),
            filter: filter.into(),
            concurrency: concurrency.max(1),
            only_new: false,
            in_order: false,
        }
    }

    /// One of the work queues in [`subject`].
    pub fn commands(name: impl std::fmt::Display, concurrency: usize) -> Self {
        Self::new(Stream::Commands, name.to_string(), subject::queue(name), concurrency)
    }
}

#[derive(Debug)]
pub struct Delivery<T> {
    pub body: T,
    pub subject: String,
    /// From 1. Above that, an earlier try may have had any part of its effect.
    pub tries: u32,
    /// When the stream stored it, and at what position.
    pub stored: Time,
    pub sequence: u64,
}

/// Why a handler is not done with a message. `?` on a [`Failure`] gives `Retry`, unless it is `too_large`.
#[derive(Debug)]
pub enum HandlerError {
    /// Deliver it again, later each time.
    Retry(Failure),
    /// Nothing is wrong; deliver it again after this long.
    Later(Duration),
    /// No try can succeed: move it to the dead letters.
    Permanent(Failure),
}

impl From<Failure> for HandlerError {
    fn from(failure: Failure) -> Self {
        if failure.is(Code::TooLarge) { Self::Permanent(failure) } else { Self::Retry(failure) }
    }
}

impl Context {
    /// Handles each message of the queue, at least once. A handler may take as long as it needs.
    pub fn consume<T, F>(&self, queue: Queue, handle: impl Fn(Delivery<T>) -> F + Send + Sync + 'static)
    where
        T: Message,
        F: Future<Output = Result<(), HandlerError>> + Send + 'static,
    {
        self.consume_bytes(queue, move |Delivery { body, subject, tries, stored, sequence }| {
            let work =
                codec::decode(&body).map(|body| handle(Delivery { body, subject, tries, stored, sequence }));
            async move { work.map_err(HandlerError::Permanent)?.await }
        });
    }

    /// As [`Context::consume`], for a handler that decodes for itself.
    pub fn consume_bytes<F>(
        &self,
        queue: Queue,
        handle: impl Fn(Delivery<bytes::Bytes>) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = Result<(), HandlerError>> + Send + 'static,
    {
        let handle: Handler = Arc::new(move |delivery| handle(delivery).boxed());
        let slots = Arc::new(Semaphore::new(queue.concurrency));
        let endpoint = self.endpoints.add(&queue.filter, &queue.name);
        self.spawn(Arc::new(Worker { context: self.clone(), queue, handle, slots, endpoint }).run());
    }
}

type Handler = Arc<
    dyn Fn(Delivery<bytes::Bytes>) -> futures::future::BoxFuture<'static, Result<(), HandlerError>>
        + Send
        + Sync,
>;

struct Worker {
    context: Context,
    queue: Queue,
    handle: Handler,
    slots: Arc<Semaphore>,
    endpoint: Endpoint,
}

impl Worker {
    async fn run(self: Arc<Self>) {
        let mut failures = 0;
        loop {
            let failure = match self.attach().await {
                Ok(consumer) => loop {
                    match self.pull(&consumer).await {
                        Ok(()) => failures = 0,
                        Err(failure) => break failure,
                    }
                },
                Err(failure) => failure,
            };
            failures += 1;
            if failures == 3 {
                tracing::warn!(queue = self.queue.name, "{failure}; still trying");
            }
            tokio::time::sleep(backoff(failures, Duration::from_millis(100), Duration::from_secs(4))).await;
        }
    }

    async fn attach(&self) -> Result<PullConsumer, Failure> {
        let Queue { stream, name, filter, only_new, in_order, .. } = &self.queue;
        let config = pull::Config {
            durable_name: Some(name.clone()),
            filter_subject: filter.clone(),
            deliver_policy: if *only_new { DeliverPolicy::New } else { DeliverPolicy::All },
            ack_policy: AckPolicy::Explicit,
            ack_wait: ACK_WAIT,
            // Each replica limits itself, so that more replicas do more.
            max_ack_pending: if *in_order { 1 } else { -1 },
            ..pull::Config::default()
        };
        let attached = self.context.bus.handle(*stream).await?.get_or_create_consumer(name, config).await;
        attached.map_err(|error| unavailable(format!("attach to the queue {name}"), error))
    }

    /// Asks for no more messages than there are free slots, so that none waits here while another replica idles.
    async fn pull(self: &Arc<Self>, consumer: &PullConsumer) -> Result<(), Failure> {
        let failed =
            |error: &dyn std::fmt::Display| unavailable(format!("read the queue {}", self.queue.name), error);
        drop(self.slots.acquire().await);
        let most = self.slots.available_permits().min(MOST_IN_ONE_PULL);
        let request = consumer.batch().max_messages(most).expires(PULL_EXPIRES);
        let mut messages = request.messages().await.map_err(|error| failed(&error))?;
        loop {
            // The server ends every pull itself, so silence means that it has lost ours.
            let next = tokio::time::timeout(PULL_EXPIRES + Duration::from_secs(2), messages.next()).await;
            let Some(message) = next.map_err(|error| failed(&error))? else { return Ok(()) };
            let message = message.map_err(|error| failed(&error))?;
            let worker = self.clone();
            let slot = self.slots.clone().acquire_owned().await;
            let span = trace::consumer(self.context.service, &self.queue.name, &message);
            let work = async move {
                worker.process(message).await;
                drop(slot);
            };
            self.context.tasks.spawn(work.instrument(span));
        }
    }

    async fn process(&self, message: jetstream::Message) {
        let Ok(info) = message.info() else { return };
        if !origin::is_genuine(self.queue.stream, &self.queue.filter, &message.subject, &message.payload) {
            tracing::warn!(
                queue = self.queue.name,
                "ignored a message that does not belong on {}",
                message.subject
            );
            return drop(message.ack().await);
        }
        let tries = info.delivered.try_into().unwrap_or(u32::MAX);
        let delivery = Delivery {
            body: message.payload.clone(),
            subject: message.subject.to_string(),
            tries,
            stored: std::time::SystemTime::from(info.published).into(),
            sequence: info.stream_sequence,
        };
        let keep_alive = async {
            loop {
                tokio::time::sleep(STILL_WORKING_EVERY).await;
                let _ = message.ack_with(AckKind::Progress).await;
            }
        };
        let began = std::time::Instant::now();
        let outcome = tokio::select! {
            outcome = AssertUnwindSafe(async { (self.handle)(delivery).await }).catch_unwind() => outcome,
            () = self.context.abandon.cancelled() => Ok(Err(HandlerError::Later(Duration::ZERO))),
            never = keep_alive => never,
        };
        let outcome = outcome.unwrap_or_else(|_| {
            let failure = Failure::new(Code::Internal, "the handler panicked");
            Err(if tries < MAX_PANICS {
                HandlerError::Retry(failure)
            } else {
                HandlerError::Permanent(failure)
            })
        });
        let (ending, failure) = match &outcome {
            Ok(()) => ("done", None),
            Err(HandlerError::Later(_)) => ("later", None),
            Err(HandlerError::Retry(failure)) => ("retry", Some(failure)),
            Err(HandlerError::Permanent(failure)) => ("dead", Some(failure)),
        };
        self.endpoint.count(began.elapsed(), failure);
        failure.inspect(|failure| Span::current().fail(failure));
        metrics::MESSAGES.add([self.context.service, ending], 1);
        let retry = |failure: Failure| {
            tracing::warn!(queue = self.queue.name, tries, "will try again: {failure}");
            AckKind::Nak(Some(backoff(tries, Duration::from_millis(250), Duration::from_secs(15))))
        };
        let verdict = match outcome {
            Ok(()) => AckKind::Ack,
            Err(HandlerError::Later(delay)) => AckKind::Nak(Some(delay)),
            Err(HandlerError::Retry(failure)) => retry(failure),
            Err(HandlerError::Permanent(failure)) => {
                self.dead_letter(&message, failure).await.map_or_else(retry, |()| AckKind::Ack)
            }
        };
        // A lost acknowledgement only means another delivery, which every handler expects.
        let _ = message.ack_with(verdict).await;
    }

    async fn dead_letter(&self, message: &jetstream::Message, error: Failure) -> Result<(), Failure> {
        // Room for the wrapping, within the server's limit on one message.
        let most = self.context.bus.core().server_info().max_payload.saturating_sub(16 * 1024);
        let error = shortened(error);
        tracing::error!(queue = self.queue.name, subject = %message.subject, "moved to the dead letters: {error}");
        let letter = DeadLetter {
            consumer: self.queue.name.clone(),
            subject: message.subject.to_string(),
            body: Bytes(message.payload.iter().copied().take(most).collect()),
            time: Time::now(),
            error,
        };
        match self.context.bus.publish(&letter).await {
            Err(failure) if failure.is(Code::TooLarge) => {
                self.context.bus.publish(&DeadLetter { body: Bytes::default(), ..letter }).await
            }
            outcome => outcome,
        }
    }
}
