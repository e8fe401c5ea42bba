//! Reading the master's events, through its restarts, for everyone in this process who wants some.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::Duration,
};

use natron_bus::{backoff, lock};
use natron_schemas::{Code, Digest, Failure, Time};
use serde_json::Value;
use tokio::{
    io::AsyncReadExt,
    sync::mpsc::{self, error::TrySendError},
};

use super::{
    Master, frame,
    socket::{End, EventSocket},
};

/// How many events may wait for one subscriber, as they do while NATS is away.
const BACKLOG: usize = 100_000;
const REMEMBERED_CLOUD_EVENTS: usize = 1024;

pub struct MasterEvent {
    pub tag: String,
    packed: Vec<u8>,
}

impl MasterEvent {
    /// Null if it cannot be read.
    pub fn data(&self) -> Value {
        frame::unpack(&self.packed).unwrap_or_default()
    }

    /// Salt stamps each event to the microsecond, so only the same event has the same digest.
    pub fn digest(&self) -> Digest {
        Digest::of_bytes(&[self.tag.as_bytes(), b"\n\n", &self.packed].concat())
    }
}

pub type Subscription = mpsc::Receiver<Arc<MasterEvent>>;

struct Subscriber {
    prefix: String,
    events: mpsc::Sender<Arc<MasterEvent>>,
    overflowing: bool,
}

#[derive(Default)]
pub(super) struct Subscribers {
    subscribers: Mutex<Vec<Subscriber>>,
    cloud_events: Mutex<VecDeque<Digest>>,
    /// Since when no event has been missed. None while the master cannot be heard.
    whole_since: Mutex<Option<Time>>,
}

impl Subscribers {
    /// Whether a `salt/cloud/` event with this digest has lately been on the master's bus.
    pub(super) fn has_seen(&self, digest: &Digest) -> bool {
        lock(&self.cloud_events).contains(digest)
    }

    fn dispatch(&self, event: MasterEvent) {
        if event.tag.starts_with("salt/cloud/") {
            let mut recent = lock(&self.cloud_events);
            recent.truncate(REMEMBERED_CLOUD_EVENTS);
            recent.push_front(event.digest());
        }
        let event = Arc::new(event);
        lock(&self.subscribers).retain_mut(|subscriber| {
            if event.tag.starts_with(&subscriber.prefix) {
                let full = matches!(subscriber.events.try_send(event.clone()), Err(TrySendError::Full(_)));
                if full && !subscriber.overflowing {
                    tracing::warn!("{BACKLOG} of the master's events are waiting, so newer ones are dropped");
                }
                subscriber.overflowing = full;
                if full {
                    *lock(&self.whole_since) = Some(Time::now());
                }
            }
            !subscriber.events.is_closed()
        });
    }
}

impl Master {
    /// Every event from now on whose tag starts with `prefix`.
    pub fn subscribe(&self, prefix: impl Into<String>) -> Subscription {
        let (events, subscription) = mpsc::channel(BACKLOG);
        lock(&self.subscribers.subscribers).push(Subscriber {
            prefix: prefix.into(),
            events,
            overflowing: false,
        });
        subscription
    }

    pub fn heard_since(&self) -> Option<Time> {
        *lock(&self.subscribers.whole_since)
    }

    pub async fn open_event_socket(&self) -> Result<EventSocket, Failure> {
        self.config().await?.connect_to_events(End::Read).await
    }

    /// Runs for ever, starting with the outcome of a first try to connect.
    pub async fn listen(&self, mut connection: Result<EventSocket, Failure>) {
        let mut failures = 0;
        let mut last_told = None;
        loop {
            match connection {
                Ok(socket) => {
                    tracing::info!("listening to the salt-master's events");
                    (failures, last_told) = (0, None);
                    *lock(&self.subscribers.whole_since) = Some(Time::now());
                    if let Err(error) = self.read_events(socket).await {
                        tracing::warn!("lost the salt-master's events: {error}");
                    }
                    *lock(&self.subscribers.whole_since) = None;
                    // It may come back as another release.
                    *lock(&self.version) = None;
                }
                Err(failure) if last_told.as_ref() == Some(&failure) => {}
                Err(failure) => {
                    // Having no master is no fault: machines with `deploy: False` need none.
                    if failure.is(Code::Unavailable) {
                        tracing::info!("{failure}")
                    } else {
                        tracing::warn!("{failure}")
                    }
                    last_told = Some(failure);
                }
            }
            failures += 1;
            tokio::time::sleep(backoff(failures, Duration::from_millis(100), Duration::from_secs(2))).await;
            connection = self.open_event_socket().await;
        }
    }

    async fn read_events(&self, mut socket: EventSocket) -> anyhow::Result<()> {
        let mut decoder = frame::Decoder::default();
        let mut packet = vec![0; 256 * 1024];
        loop {
            let length = socket.read(&mut packet).await?;
            if length == 0 {
                tracing::info!("the salt-master has stopped");
                return Ok(());
            }
            decoder.feed(&packet[..length]);
            while let Some(body) = decoder.next_body()? {
                if let Some((tag, packed)) = frame::split(body) {
                    self.subscribers.dispatch(MasterEvent { tag: tag.into(), packed: packed.into() });
                }
            }
        }
    }
}
