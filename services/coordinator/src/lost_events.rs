//! A bus that does not sync can acknowledge an event and then lose it. A rule must not miss how a machine or a job has
//! ended, so the stream is held against the job's record, and what it lacks is sent again from the records.

use crate::lifecycle::past_outcome;
use std::{collections::BTreeSet, time::Duration};

use natron_bus::{Bus, Start, Stream};
use natron_runtime::Context;
use natron_schemas::{
    Failure, Time,
    event::{Event, Kind},
    subject,
};

use crate::record::{Effect, Job, Outgoing};

/// Before the job's `finished`, which is its last event.
pub async fn send_outcomes_again(bus: &Bus, job: &Job) -> Result<(), Failure> {
    if job.members.0.is_empty() {
        return Ok(());
    }
    let stored = bus.count_by_subject(Stream::Events, &subject::events_of(&job.id)).await?;
    // An action's result is in no record.
    for kind in job.outcomes.ended().filter(|kind| *kind != Kind::Acted).collect::<BTreeSet<_>>() {
        let filter = format!("{}.{}.{kind}", subject::EVENT, job.id);
        let members = job
            .members
            .0
            .iter()
            .enumerate()
            .filter(|(position, _)| job.outcomes.get(*position) == Some(kind));
        let mut missing: BTreeSet<_> = members.map(|(_, (name, _))| name).collect();
        if stored.iter().any(|(subject, count)| *subject == filter && *count >= missing.len()) {
            continue;
        }
        let mut reader = bus.read(Stream::Events, filter, Start::Beginning);
        while let Some(item) = reader.next_stored().await? {
            item.decode::<Event>().ok().and_then(|event| event.machine).map(|name| missing.remove(&name));
        }
        for name in missing {
            let record = bus.machine(name).await.ok().flatten();
            let recorded = record.and_then(|record| past_outcome(record, &job.id, Time::now()));
            let bare =
                || Event { machine: Some(name.clone()), ..Event::new(job.id.clone(), kind, Time::now()) };
            let event = recorded.filter(|event| event.kind == kind).unwrap_or_else(bare);
            tracing::warn!(job = %job.id, "the bus has lost the event `{kind}` of {name}; sending it again");
            bus.publish(&event).await?;
        }
    }
    Ok(())
}

/// Those that no job's end accounts for.
pub fn is_sent_twice(effect: &Effect) -> bool {
    matches!(effect, Effect::Event(event) if matches!(event.kind, Kind::Finished | Kind::Vanished | Kind::Interrupted | Kind::AwaitingApproval))
}

/// Under the same ids, and while the stream still drops a copy of what it has.
pub fn send_again(context: &Context, outbox: Vec<Outgoing>) {
    const AFTER: Duration = Duration::from_secs(30);
    let bus = context.bus.clone();
    context.spawn(async move {
        tokio::time::sleep(AFTER).await;
        for Outgoing { id, effect } in outbox {
            if let Effect::Event(event) = effect {
                let _ = bus.publish_once(id, &*event).await;
            }
        }
    });
}
