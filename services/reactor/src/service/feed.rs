//! The events of every stream, in the order in which they were stored.

use std::time::Duration;

use futures::future::{select_all, try_join_all};
use natron_bus::{Bus, Item, Reader, Start, Stream};
use natron_schemas::{Failure, Time};
use serde::{Deserialize, Serialize};

use crate::trigger::{STREAMS, Trigger};

/// After this long, the message that is awaited may have been removed.
const PATIENCE: Duration = Duration::from_secs(1);

/// The last event that was taken from each stream. It has the time too, since a stream that is made anew counts from 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Position([(Time, u64); STREAMS.len()]);

impl Position {
    pub fn at(time: Time) -> Self {
        Self([(time, 0); STREAMS.len()])
    }

    pub fn is_past(&self, event: &Fed) -> bool {
        self.0[event.stream] >= event.place
    }

    pub fn or_later(self, other: Self) -> Self {
        Self(std::array::from_fn(|stream| self.0[stream].max(other.0[stream])))
    }

    /// The time of the last event that was taken.
    pub fn latest(&self) -> Time {
        self.0.iter().map(|(time, _)| *time).max().unwrap_or_default()
    }
}

pub struct Fed {
    stream: usize,
    place: (Time, u64),
    /// None if it cannot be read. The reactor's intake makes a dead letter of that.
    pub trigger: Option<Trigger>,
}

pub struct Feed {
    bus: Bus,
    sources: Vec<Source>,
    pub position: Position,
}

struct Source {
    stream: Stream,
    reader: Reader,
    head: Option<Item>,
    /// Sequence numbers: up to where it has been read, and is to be.
    read: u64,
    end: u64,
}

impl Feed {
    pub fn from(bus: &Bus, position: Position) -> Self {
        let source = |(stream, (time, _)): (Stream, (Time, u64))| Source {
            stream,
            reader: bus.read(stream, stream.subjects(), Start::Time(time)),
            head: None,
            read: 0,
            end: 0,
        };
        Self {
            bus: bus.clone(),
            sources: STREAMS.into_iter().zip(position.0).map(source).collect(),
            position,
        }
    }

    /// From now on, [`Feed::next`] gives all that has been stored so far.
    pub async fn look(&mut self) -> Result<(), Failure> {
        let ends = try_join_all(STREAMS.map(|stream| self.bus.last_sequence(stream))).await?;
        for (source, end) in self.sources.iter_mut().zip(ends) {
            if end < source.end {
                let message = format!("{} has lost events, and is read anew", source.stream.name());
                return Err(Failure::new(natron_schemas::Code::Unavailable, message));
            }
            source.end = end;
        }
        Ok(())
    }

    pub async fn next(&mut self) -> Result<Option<Fed>, Failure> {
        for (source, (time, _)) in self.sources.iter_mut().zip(self.position.0) {
            source.fill(&self.bus, time).await?;
        }
        let heads = self.sources.iter().enumerate().filter_map(|(index, source)| {
            source.head.as_ref().filter(|head| head.sequence <= source.end).map(|head| (head.stored, index))
        });
        let Some((_, stream)) = heads.min() else { return Ok(None) };
        let Some(item) = self.sources[stream].head.take() else { return Ok(None) };
        let trigger = Trigger::decode(STREAMS[stream], &item.body, item.stored).ok();
        let trigger = trigger.map(|trigger| Trigger { trace: item.trace, ..trigger });
        let event = Fed { stream, place: (item.stored, item.sequence), trigger };
        // The first events may be from the very millisecond at which the last reading stopped.
        let is_repeat = self.position.is_past(&event) && self.position.0[stream].0 == item.stored;
        if is_repeat {
            return Ok(Some(Fed { trigger: None, ..event }));
        }
        self.position.0[stream] = event.place;
        Ok(Some(event))
    }

    /// Returns once any stream has an event. It can be dropped at any point.
    pub async fn arrival(&mut self) {
        if self.sources.iter().all(|source| source.head.is_none()) {
            let arrivals = self.sources.iter_mut().map(|source| {
                Box::pin(async move {
                    let item = source.reader.next().await;
                    source.take(item);
                })
            });
            select_all(arrivals).await;
        }
    }
}

impl Source {
    async fn fill(&mut self, bus: &Bus, since: Time) -> Result<(), Failure> {
        if self.head.is_some() || self.read >= self.end {
            return Ok(());
        }
        if self.read > 0
            && let Ok(item) = tokio::time::timeout(PATIENCE, self.reader.next()).await
        {
            self.take(item);
            return Ok(());
        }
        // Only a new reader knows whether anything is left.
        let start = if self.read == 0 { Start::Time(since) } else { Start::Sequence(self.read + 1) };
        self.reader = bus.read(self.stream, self.stream.subjects(), start);
        match self.reader.next_stored().await? {
            Some(item) => self.take(item),
            None => self.read = self.end,
        }
        Ok(())
    }

    fn take(&mut self, item: Item) {
        self.read = item.sequence;
        self.head = Some(item);
    }
}
