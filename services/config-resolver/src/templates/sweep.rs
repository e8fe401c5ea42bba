//! Removes the templates and files that no machine or fleet refers to.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use natron_bus::{Bucket, Bus, Records, Stream};
use natron_runtime::take_turn;
use natron_schemas::{Failure, internal::fleets::TemplatesInUse};

use super::{Stored, key_of};

/// Whatever can make a template unused is written to one of these.
const WATCHED: [Bucket; 4] = [Bucket::Templates, Bucket::Machines, Bucket::Fleets, Bucket::Images];

pub async fn run(bus: Bus, every: Duration) {
    let mut swept_at = Vec::new();
    loop {
        take_turn(&bus, "templates.sweep", every).await;
        if let Err(failure) = sweep_if_changed(&bus, &mut swept_at).await {
            tracing::debug!("unused templates stay for now: {failure}");
        }
    }
}

async fn sweep_if_changed(bus: &Bus, swept_at: &mut Vec<u64>) -> Result<(), Failure> {
    let positions = WATCHED.map(|bucket| bus.last_sequence(Stream::Of(bucket)));
    let positions = futures::future::try_join_all(positions).await?;
    if positions != *swept_at && bus.has_current_format().await? && sweep(bus).await? {
        *swept_at = positions;
    }
    Ok(())
}

/// False if it cannot be told yet what is in use.
async fn sweep(bus: &Bus) -> Result<bool, Failure> {
    let store = bus.store::<Stored>(Bucket::Templates);
    let mut reader = store.reader(">").without_bodies();
    let mut revisions = HashMap::new();
    while let Some(item) = reader.next_stored().await? {
        revisions.insert(store.key_of(&item.subject).to_owned(), item.sequence);
    }
    if revisions.is_empty() {
        return Ok(true);
    }
    // A request stays in its queue until the templates that it has stored are on record.
    if bus.backlog(Stream::Requests).await? > 0 {
        return Ok(false);
    }
    let records = Records::all(bus).await?;
    if !records.unreadable.is_empty() {
        return Ok(false);
    }
    let mut pending: Vec<_> = records.values().flat_map(|record| record.templates()).cloned().collect();
    if bus.backlog(Stream::Of(Bucket::Fleets)).await? + bus.backlog(Stream::Of(Bucket::Images)).await? > 0 {
        pending.extend(bus.call(&TemplatesInUse {}).await?);
    }

    let mut used = BTreeSet::new();
    while let Some(id) = pending.pop() {
        if used.insert(id.to_string()) {
            let Some(stored) = store.get(&key_of(&id)).await?.value else {
                // One that the migration could not open may need any file.
                if revisions.keys().any(|key| key.ends_with(id.0.as_str())) {
                    return Ok(false);
                }
                continue;
            };
            used.extend(stored.files.iter().map(ToString::to_string));
            pending.extend(stored.base);
        }
    }
    for (key, revision) in revisions {
        if !key.split('.').any(|token| used.contains(token)) {
            store.forget(&key, revision).await?;
        }
    }
    Ok(true)
}
