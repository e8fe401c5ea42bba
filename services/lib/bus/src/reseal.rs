//! Moving stored secrets to a new sealing key. Each service does it for its own buckets, when the broker asks.
//!
//! Sealed values are found by their shape, so that a new field of a record cannot be forgotten here.

use futures::{StreamExt, TryStreamExt, stream};
use natron_schemas::{
    Code, Failure, Sealed, codec,
    internal::broker::{Envelope, Reseal, ResealRecords, Resealed},
    subject,
};
use rmpv::Value;

use crate::{Bucket, Bus, Item, Written};

const RECORDS_AT_ONCE: usize = 16;

/// What a record's sealed values are still needed for.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// They are kept for later, and can be sealed again now.
    Kept,
    /// Commands in the queues may hold copies, so the old key stays until the work has ended.
    UnderWay,
    Over,
}

pub type Judge = fn(&[u8]) -> Need;

/// Every sealed value in a decoded message, with its place there.
pub fn sealed_in(value: &mut Value) -> Vec<(Sealed<Envelope>, &mut Value)> {
    let has_shape = value.as_map().is_some_and(|fields| fields.len() == 3) && value["bytes"] != Value::Nil;
    if has_shape && let Ok(sealed) = codec::decode(&codec::encode(value)) {
        return vec![(sealed, value)];
    }
    match value {
        Value::Array(items) => items.iter_mut().flat_map(sealed_in).collect(),
        Value::Map(fields) => fields.iter_mut().flat_map(|(_, field)| sealed_in(field)).collect(),
        _ => Vec::new(),
    }
}

/// Keeps the form of what was there: among settings, which are JSON, the bytes are base64.
pub fn put(place: &mut Value, sealed: &Sealed<Envelope>) -> Result<(), Failure> {
    let encoded = match place["bytes"] {
        Value::String(_) => codec::encode(&serde_json::json!(sealed)),
        _ => codec::encode(sealed),
    };
    *place = decode(&encoded)?;
    Ok(())
}

pub fn decode(packed: &[u8]) -> Result<Value, Failure> {
    let read = rmpv::decode::read_value(&mut &*packed);
    read.map_err(|_| Failure::new(Code::BadRequest, "a stored value is not msgpack"))
}

impl Bus {
    pub async fn reseal_bucket(
        &self,
        bucket: Bucket,
        judge: Judge,
        keys: &ResealRecords,
        outcome: &mut Resealed,
    ) -> Result<(), Failure> {
        let store = self.store::<Value>(bucket);
        let mut reader = store.reader(">");
        let mut due = Vec::new();
        while let Some(item) = reader.next_stored().await? {
            let Ok(mut record) = decode(&item.body) else { continue };
            let mut others: Vec<_> =
                sealed_in(&mut record).into_iter().map(|(sealed, _)| sealed.to).collect();
            others.retain(|key| *key != keys.current);
            if others.is_empty() {
                continue;
            }
            let name = subject::text_of(store.key_of(&item.subject));
            match (judge(&item.body), others.iter().any(|key| keys.old.contains(key))) {
                (Need::Kept, true) => due.push(item),
                (Need::Kept, false) => outcome.lost.push(name),
                (Need::UnderWay, true) => outcome.waiting.push(name),
                (Need::UnderWay, false) | (Need::Over, _) => {}
            }
        }
        let resealing = stream::iter(due).map(|item| self.reseal_record(bucket, item, keys));
        let raced: Vec<_> = resealing.buffer_unordered(RECORDS_AT_ONCE).try_collect().await?;
        outcome.waiting.extend(raced.into_iter().flatten());
        Ok(())
    }

    /// Gives the record's name if another has written it meanwhile.
    async fn reseal_record(
        &self,
        bucket: Bucket,
        item: Item,
        keys: &ResealRecords,
    ) -> Result<Option<String>, Failure> {
        let store = self.store::<Value>(bucket);
        let mut record = decode(&item.body)?;
        let found = sealed_in(&mut record).into_iter().filter(|(sealed, _)| keys.old.contains(&sealed.to));
        let (old, places): (Vec<_>, Vec<_>) = found.unzip();
        for (place, new) in places.into_iter().zip(self.call(&Reseal(old)).await?) {
            put(place, &new)?;
        }
        let key = store.key_of(&item.subject);
        let written = store.update_with_hint(key, &record, item.sequence, item.hint.clone()).await?;
        Ok((written == Written::Conflict).then(|| subject::text_of(key)))
    }
}
