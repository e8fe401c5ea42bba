//! Reading records. One that is damaged hides no other.

use std::collections::BTreeMap;

use natron_schemas::{Code, Failure, Message, Time, codec, subject};

use crate::{Entry, Store};

/// Every record of a bucket.
pub struct Listed<T> {
    pub records: Vec<T>,
    pub unreadable: Vec<Unreadable>,
}

pub struct Unreadable {
    /// The name or id that it is stored under.
    pub name: String,
    pub stored: Time,
    pub failure: Failure,
}

impl<T: Message> Store<T> {
    pub async fn record(&self, key: &str) -> Result<Option<T>, Failure> {
        Ok(self.for_update(key).await?.value)
    }

    /// Fails with `damaged_record` if it cannot be read.
    pub async fn for_update(&self, key: &str) -> Result<Entry<T>, Failure> {
        let (body, revision) = self.get_body(key).await?;
        Ok(Entry { value: decode_record(key, &body)?, revision })
    }

    pub async fn records(&self) -> Result<Listed<T>, Failure> {
        let mut reader = self.reader(">");
        let mut latest = BTreeMap::new();
        while let Some(item) = reader.next_stored().await? {
            let key = self.key_of(&item.subject);
            let unreadable =
                |failure| Unreadable { name: subject::text_of(key), stored: item.stored, failure };
            latest.insert(key.to_owned(), decode_record(key, &item.body).map_err(unreadable));
        }
        let mut listed = Listed { records: Vec::new(), unreadable: Vec::new() };
        for outcome in latest.into_values() {
            match outcome {
                Ok(record) => listed.records.extend(record),
                Err(unreadable) => listed.unreadable.push(unreadable),
            }
        }
        Ok(listed)
    }
}

/// None for the empty body that `nats kv del` leaves.
pub fn decode_record<T: Message>(key: &str, body: &[u8]) -> Result<Option<T>, Failure> {
    if body.is_empty() {
        return Ok(None);
    }
    codec::decode(body).map(Some).map_err(|cause| {
        Failure::new(
            Code::DamagedRecord,
            format!("the record of {} is damaged: {cause}", subject::text_of(key)),
        )
    })
}
