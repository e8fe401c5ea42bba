//! Reads a stream in order, without gaps or repeats, through restarts of the server.
//!
//! If the stream is lost and made anew, the reader goes on with the new one from its beginning.

use std::time::{Duration, SystemTime};

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull};
use futures::StreamExt;
use natron_schemas::{Failure, Message, Time, codec};

use crate::{Bus, Stream, backoff, origin, trace::Parent, unavailable};

pub const PULL_EXPIRES: Duration = Duration::from_secs(3);
pub(crate) const HINT: &str = "Natron-Hint";
const BATCH: usize = 500;
/// Well under what the server buffers for one connection before it cuts it off as slow.
const BATCH_BYTES: usize = 8 << 20;

#[derive(Debug, Clone, Copy)]
pub enum Start {
    Beginning,
    /// Whatever is stored after the reader's first use.
    New,
    Sequence(u64),
    Time(Time),
}

#[derive(Debug, Clone)]
pub struct Item {
    pub subject: String,
    pub body: bytes::Bytes,
    pub sequence: u64,
    pub stored: Time,
    /// What its writer said of it to those who read [`Reader::without_bodies`].
    pub hint: Option<String>,
    pub trace: Option<Parent>,
}

impl Item {
    pub fn decode<T: Message>(&self) -> Result<T, Failure> {
        codec::decode(&self.body)
    }
}

/// It acknowledges nothing and leaves nothing behind. Its futures can be dropped at any point.
pub struct Reader {
    bus: Bus,
    stream: Stream,
    filter: String,
    start: Start,
    headers_only: bool,
    session: Option<Session>,
    /// When the last session began, by the server's clock.
    opened: Option<SystemTime>,
}

/// One short-lived consumer. At the first sign of trouble it is replaced by one that starts where this one got to.
struct Session {
    consumer: PullConsumer,
    batch: Option<pull::Batch>,
    received: u64,
    pending: u64,
}

impl Bus {
    pub fn read(&self, stream: Stream, filter: impl Into<String>, start: Start) -> Reader {
        let bus = self.clone();
        let filter = filter.into();
        Reader { bus, stream, filter, start, headers_only: false, session: None, opened: None }
    }
}

impl Reader {
    pub fn without_bodies(self) -> Self {
        Self { headers_only: true, ..self }
    }

    /// Waits for the next message, for as long as it takes.
    pub async fn next(&mut self) -> Item {
        let mut failures = 0;
        loop {
            match self.poll().await {
                Ok(Some(item)) => return item,
                Ok(None) => failures = 0,
                Err(failure) => {
                    failures += 1;
                    tracing::debug!("{failure}");
                    tokio::time::sleep(backoff(failures, Duration::from_millis(100), Duration::from_secs(3)))
                        .await;
                }
            }
        }
    }

    /// The next message, or None once the reader has caught up.
    pub async fn next_stored(&mut self) -> Result<Option<Item>, Failure> {
        const TRIES: u32 = 4;
        let mut failures = 0;
        loop {
            let polled = match self.open().await.map(|session| session.pending) {
                Ok(0) => return Ok(None),
                Ok(_) => self.poll().await,
                Err(failure) => Err(failure),
            };
            match polled {
                Ok(Some(item)) => return Ok(Some(item)),
                Ok(None) => {}
                Err(failure) if failures == TRIES => return Err(failure),
                Err(_) => {
                    failures += 1;
                    tokio::time::sleep(backoff(failures, Duration::from_millis(200), Duration::from_secs(3)))
                        .await;
                }
            }
        }
    }

    async fn open(&mut self) -> Result<&mut Session, Failure> {
        let session = match self.session.take() {
            Some(session) => session,
            None => self.new_session().await?,
        };
        Ok(self.session.insert(session))
    }

    async fn new_session(&mut self) -> Result<Session, Failure> {
        if let Some(opened) = self.opened
            && self.bus.is_younger(self.stream, opened).await
        {
            self.start = Start::Beginning;
        }
        let deliver_policy = match self.start {
            Start::Beginning => DeliverPolicy::All,
            Start::New => DeliverPolicy::New,
            Start::Sequence(start_sequence) => DeliverPolicy::ByStartSequence { start_sequence },
            Start::Time(time) => DeliverPolicy::ByStartTime {
                start_time: (std::time::UNIX_EPOCH + Duration::from_millis(time.0)).into(),
            },
        };
        let config = pull::Config {
            filter_subject: self.filter.clone(),
            deliver_policy,
            ack_policy: AckPolicy::None,
            inactive_threshold: Duration::from_secs(10),
            headers_only: self.headers_only,
            memory_storage: true,
            num_replicas: 1,
            ..pull::Config::default()
        };
        let created = self.bus.jetstream.create_consumer_on_stream(config, self.stream.name()).await;
        let consumer = created.map_err(|error| unavailable(format!("read {}", self.stream.name()), error))?;
        let info = consumer.cached_info();
        self.opened = Some(info.created.into());
        if matches!(self.start, Start::New) {
            self.start = Start::Sequence(info.delivered.stream_sequence + 1);
        }
        Ok(Session { pending: info.num_pending, consumer, batch: None, received: 0 })
    }

    async fn poll(&mut self) -> Result<Option<Item>, Failure> {
        match self.open().await?.poll().await {
            Ok(Some(item)) => {
                self.start = Start::Sequence(item.sequence + 1);
                Ok(Some(item)
                    .filter(|item| origin::is_genuine(self.stream, &self.filter, &item.subject, &item.body)))
            }
            Ok(None) => Ok(None),
            Err(cause) => {
                self.session = None;
                Err(unavailable(format!("read {}", self.stream.name()), cause))
            }
        }
    }
}

impl Session {
    /// None at the end of each batch.
    async fn poll(&mut self) -> Result<Option<Item>, async_nats::Error> {
        let batch = match &mut self.batch {
            Some(batch) => batch,
            None => {
                let request =
                    self.consumer.batch().max_messages(BATCH).max_bytes(BATCH_BYTES).expires(PULL_EXPIRES);
                self.batch.insert(request.messages().await?)
            }
        };
        let Some(message) = tokio::time::timeout(PULL_EXPIRES + Duration::from_secs(2), batch.next()).await?
        else {
            self.batch = None;
            // A message lost at the very end leaves no gap to notice.
            let info = self.consumer.info().await?;
            self.pending = info.num_pending;
            return if info.delivered.consumer_sequence == self.received {
                Ok(None)
            } else {
                Err("a gap".into())
            };
        };
        let message = message?;
        let info = message.info()?;
        if info.consumer_sequence != self.received + 1 {
            return Err("a gap".into());
        }
        (self.received, self.pending) = (info.consumer_sequence, info.pending);
        Ok(Some(Item {
            subject: message.subject.to_string(),
            body: message.payload.clone(),
            sequence: info.stream_sequence,
            trace: Parent::of_message(message.headers.as_ref()),
            hint: message.headers.as_ref().and_then(|headers| headers.get(HINT)).map(ToString::to_string),
            stored: std::time::SystemTime::from(info.published).into(),
        }))
    }
}
