//! Typed access to KV buckets. A read only advises: ownership is decided by a write at a revision.

use std::{collections::BTreeMap, marker::PhantomData};

use async_nats::{
    HeaderMap,
    jetstream::{context::PublishErrorKind, stream::LastRawMessageErrorKind},
};
use natron_schemas::{Code, Failure, Message, codec};

use crate::{Bucket, Bus, Reader, Start, Stream, unavailable};

#[derive(Debug, Clone)]
pub struct Entry<T> {
    pub value: Option<T>,
    /// Zero if the key has never been written.
    pub revision: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub enum Written {
    At(u64),
    /// Someone else wrote first. Read again.
    Conflict,
}

/// Keys are subject tokens joined by dots: pass text from users through [`natron_schemas::subject::token`].
pub struct Store<T> {
    bus: Bus,
    bucket: Bucket,
    holds: PhantomData<fn() -> T>,
}

impl<T> Clone for Store<T> {
    fn clone(&self) -> Self {
        Self { bus: self.bus.clone(), ..*self }
    }
}

impl Bus {
    pub fn store<T: Message>(&self, bucket: Bucket) -> Store<T> {
        Store { bus: self.clone(), bucket, holds: PhantomData }
    }

    /// Writes a value as it was stored, unless the key has been written on this bus.
    pub async fn restore(&self, bucket: Bucket, key: &str, body: &[u8]) -> Result<(), Failure> {
        let mut headers = HeaderMap::new();
        headers.insert(async_nats::header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, "0");
        match self.send(bucket.subject(key), headers, body.to_vec().into()).await {
            Err(error) if error.kind() != PublishErrorKind::WrongLastSequence => {
                Err(unavailable(format!("write {key} to {}", bucket.name()), error))
            }
            _ => Ok(()),
        }
    }
}

impl<T: Message> Store<T> {
    /// Asks the stream's leader.
    pub async fn get(&self, key: &str) -> Result<Entry<T>, Failure> {
        let (body, revision) = self.get_body(key).await?;
        Ok(Entry { value: self.decode(key, &body)?, revision })
    }

    /// Empty if there is no value.
    pub(crate) async fn get_body(&self, key: &str) -> Result<(bytes::Bytes, u64), Failure> {
        let stream = self.bus.handle(Stream::Of(self.bucket)).await?;
        match stream.get_last_raw_message_by_subject(&self.bucket.subject(key)).await {
            Ok(message) => Ok((message.payload, message.sequence)),
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(Default::default()),
            Err(error) => Err(unavailable(format!("read {key} from {}", self.bucket.name()), error)),
        }
    }

    /// Writes only if the key is still at this revision. After an error it is unknown whether it was written.
    pub async fn update(&self, key: &str, value: &T, revision: u64) -> Result<Written, Failure> {
        self.update_with_hint(key, value, revision, None).await
    }

    /// The hint becomes [`crate::Item::hint`].
    pub async fn update_with_hint(
        &self,
        key: &str,
        value: &T,
        revision: u64,
        hint: Option<String>,
    ) -> Result<Written, Failure> {
        let mut headers = HeaderMap::new();
        headers.insert(async_nats::header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, revision.to_string());
        if let Some(hint) = hint {
            headers.insert(crate::reader::HINT, hint);
        }
        self.write(key, value, headers).await
    }

    /// Changes the value, and does so again if another has written first. With no value afterwards, nothing is written.
    pub async fn modify<R>(&self, key: &str, change: impl Fn(&mut Option<T>) -> R) -> Result<R, Failure>
    where
        T: Clone + PartialEq,
    {
        loop {
            let Entry { value: before, revision } = self.for_update(key).await?;
            let mut after = before.clone();
            let outcome = change(&mut after);
            match after.filter(|after| Some(after) != before.as_ref()) {
                Some(after) if self.update(key, &after, revision).await? == Written::Conflict => {}
                _ => return Ok(outcome),
            }
        }
    }

    /// Writes whatever is there.
    pub async fn put(&self, key: &str, value: &T) -> Result<(), Failure> {
        self.write(key, value, HeaderMap::new()).await.map(drop)
    }

    /// Removes the key unless it has been written since this revision. It leaves no marker, so readers are not told.
    pub async fn forget(&self, key: &str, revision: u64) -> Result<(), Failure> {
        let stream = self.bus.handle(Stream::Of(self.bucket)).await?;
        let purged = stream.purge().filter(self.bucket.subject(key)).sequence(revision + 1).await;
        purged
            .map(drop)
            .map_err(|error| unavailable(format!("remove {key} from {}", self.bucket.name()), error))
    }

    /// Every value whose key matches the filter (`>` for all), by key.
    pub async fn scan(&self, filter: &str) -> Result<BTreeMap<String, T>, Failure> {
        let mut reader = self.reader(filter);
        let mut values = BTreeMap::new();
        while let Some(item) = reader.next_stored().await? {
            let key = self.key_of(&item.subject);
            match self.decode(key, &item.body)? {
                Some(value) => values.insert(key.to_owned(), value),
                None => values.remove(key),
            };
        }
        Ok(values)
    }

    /// Every present value, then every write. An item's sequence is its revision.
    pub fn reader(&self, filter: &str) -> Reader {
        self.bus.read(Stream::Of(self.bucket), self.bucket.subject(filter), Start::Beginning)
    }

    pub fn key_of<'a>(&self, subject: &'a str) -> &'a str {
        subject.splitn(3, '.').nth(2).unwrap_or_default()
    }

    /// An empty body is the marker that `nats kv del` leaves.
    fn decode(&self, key: &str, body: &[u8]) -> Result<Option<T>, Failure> {
        let value = (!body.is_empty()).then(|| codec::decode(body)).transpose();
        value.map_err(|failure| {
            Failure::new(Code::Internal, format!("{key} in {}: {failure}", self.bucket.name()))
        })
    }

    async fn write(&self, key: &str, value: &T, headers: HeaderMap) -> Result<Written, Failure> {
        let doing = || format!("write {key} to {}", self.bucket.name());
        match self.bus.send(self.bucket.subject(key), headers, codec::encode(value).into()).await {
            Ok(revision) => Ok(Written::At(revision)),
            Err(error) => match error.kind() {
                PublishErrorKind::WrongLastSequence => Ok(Written::Conflict),
                PublishErrorKind::MaxPayloadExceeded => {
                    Err(Failure::new(Code::TooLarge, format!("could not {}: {error}", doing())))
                }
                _ => Err(unavailable(doing(), error)),
            },
        }
    }
}
