//! A job of format 1 or 2 held its members, each with its outcome, and was compressed if that did not fit.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use natron_bus::{Bucket, Bus, Item, Written};
use natron_schemas::{
    Bytes, Code, Content, Failure, Instance, MachineName, event::Kind, internal::fact::Member,
};
use rmpv::Value;

use super::{
    Pass, WRITES_AT_ONCE, items_of, unpacked,
    value::{field, take, typed},
};
use crate::{
    record::{Due, Job, Outcomes, Record},
    rosters::Rosters,
};

#[derive(serde::Serialize, serde::Deserialize)]
struct Progress {
    outcome: Option<Kind>,
    instance: Option<Instance>,
}

pub(super) async fn migrate(bus: &Bus) -> Result<Pass, Failure> {
    let store = &bus.store::<Record<Job>>(Bucket::Jobs);
    let rosters = &Rosters::new(bus);
    let rewrite = |item: Item| async move {
        let old = unpacked(&item).filter(|stored| !stored["state"]["members"].is_nil());
        // One that is damaged stays as it is, and costs only itself.
        let Some(Ok((mut record, members))) = old.map(convert) else { return Ok(Pass::Complete) };
        record.state.roster = Some(rosters.store(&members).await?);
        let hint = Some(Due::of(&record).hint());
        let written: Written =
            store.update_with_hint(store.key_of(&item.subject), &record, item.sequence, hint).await?;
        Ok(Pass::from(written))
    };
    let writes: Vec<_> = items_of(bus, Bucket::Jobs).await?.into_iter().map(rewrite).collect();
    let passes: Result<Vec<_>, Failure> =
        stream::iter(writes).buffer_unordered(WRITES_AT_ONCE).try_collect().await;
    Ok(passes?.into_iter().max().unwrap_or(Pass::Complete))
}

/// With its roster in line, for tests that prove that nothing of it is lost.
pub fn convert_whole(stored: Value) -> Result<Vec<u8>, Failure> {
    let (mut record, members) = convert(stored)?;
    record.state.roster = Some(Content::Inline(Bytes(natron_schemas::codec::encode(&members))));
    Ok(natron_schemas::codec::encode(&record))
}

fn convert(mut stored: Value) -> Result<(Record<Job>, BTreeMap<MachineName, Member>), Failure> {
    // The job says these again within a minute.
    if let Some(Value::Array(outbox)) = field(&mut stored, "outbox") {
        outbox.retain(|outgoing| outgoing["effect"]["broadcast"].is_nil());
    }
    let old = field(&mut stored, "state").map_or(Value::Nil, |state| take(state, "members"));
    let old = if old.is_nil() { Value::Map(Vec::new()) } else { old };
    let members: BTreeMap<MachineName, Member> = typed(&old)?;
    let mut record: Record<Job> = typed(&stored)?;
    let job = &mut record.state;
    job.is_cancelled = job.error.as_ref().is_some_and(|error| error.is(Code::Cancelled));
    job.first_member = members.keys().next().cloned();
    job.outcomes = Outcomes::all_open(members.len());
    for (position, (name, progress)) in
        typed::<BTreeMap<MachineName, Progress>>(&old)?.into_iter().enumerate()
    {
        progress.outcome.into_iter().for_each(|outcome| job.outcomes.set(position, outcome));
        job.masters.extend(progress.instance.map(|instance| (name, instance)));
    }
    Ok((record, members))
}
