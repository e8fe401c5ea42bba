//! Brings a store of format 1 or 2 to today's, before any service acts on it.
//!
//! Only this module and the resolver's `templates::migration` know those formats. Each record is rewritten by itself
//! at its revision, and the store is marked last. So it can be killed at any write, and replicas can run it together.

mod fleet;
mod job;
mod machine;
mod queues;
mod value;

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use natron_bus::{Bucket, Bus, Item, Written, decode_record};
use natron_schemas::{Code, Failure, Message, query::Jobs};

pub use self::{job::convert_whole as convert_job, machine::convert as convert_machine};
use crate::record::{Due, Job, Launch, Record};

const WRITES_AT_ONCE: usize = 64;

/// How it went with all the records of a bucket.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Pass {
    Complete,
    Conflicted,
}

impl From<Written> for Pass {
    fn from(written: Written) -> Self {
        if written == Written::Conflict { Self::Conflicted } else { Self::Complete }
    }
}

pub(crate) async fn run(bus: &Bus) -> Result<(), Failure> {
    if bus.has_current_format().await? {
        return Ok(());
    }
    if bus.awaits_migration().await? {
        check_no_coordinator_runs(bus).await?;
        tracing::info!("migrating the store of an earlier release");
    }
    queues::drop_obsolete(bus).await?;
    // After a conflict, either another replica has done it or an old service has made its last write.
    while job::migrate(bus).await? == Pass::Conflicted {}
    while fleet::migrate(bus).await? == Pass::Conflicted {}
    while machine::migrate(bus).await? == Pass::Conflicted {}
    add_due_hints::<Job>(bus, Bucket::Jobs).await?;
    add_due_hints::<Launch>(bus, Bucket::Launches).await?;
    bus.mark_format().await
}

/// Today's answer only once the store is marked, so one that answers now would go on writing the old format.
async fn check_no_coordinator_runs(bus: &Bus) -> Result<(), Failure> {
    let question = Jobs { job: Some("migration".parse()?), ..Jobs::default() };
    if bus.call_within(&question, Duration::ZERO).await.is_err() {
        return Ok(());
    }
    Err(Failure::new(
        Code::Unavailable,
        "the services of an earlier release still run on this bus; stop them all",
    ))
}

/// Formats 1 and 2 compressed a record that would not fit otherwise. None if it is damaged.
fn unpacked(item: &Item) -> Option<rmpv::Value> {
    natron_schemas::codec::decode(&natron_bus::compression::unpack(&item.body).ok()?).ok()
}

async fn items_of(bus: &Bus, bucket: Bucket) -> Result<Vec<Item>, Failure> {
    let mut reader = bus.store::<()>(bucket).reader(">");
    let mut items = Vec::new();
    while let Some(item) = reader.next_stored().await? {
        items.push(item);
    }
    Ok(items)
}

/// Format 1 did not say in a header when a record is due.
async fn add_due_hints<T: Message>(bus: &Bus, bucket: Bucket) -> Result<(), Failure> {
    let store = &bus.store::<Record<T>>(bucket);
    let items = items_of(bus, bucket).await?.into_iter().filter(|item| item.hint.is_none());
    let rewrite = |item: Item| async move {
        let key = store.key_of(&item.subject);
        match decode_record::<Record<T>>(key, &item.body) {
            Ok(Some(record)) if Due::of(&record) != Due::Never => store
                .update_with_hint(key, &record, item.sequence, Some(Due::of(&record).hint()))
                .await
                .map(drop),
            _ => Ok(()),
        }
    };
    let writes: Vec<_> = items.map(rewrite).collect();
    stream::iter(writes).buffer_unordered(WRITES_AT_ONCE).try_collect().await
}
