//! The coordinator's records from a backup. No work that was under way is taken up again, and the cloud outranks them.

use std::collections::BTreeMap;

use natron_bus::{Bucket, Bus, Written, decode_record};
use natron_schemas::{
    Failure, Instance, Time,
    internal::machine::{Assets, Expiry, Machine, MachineRecord, Status},
};

use crate::{
    lifecycle::Lifecycle,
    record::{Due, Job, JobPhase, Record},
};

/// `living` has every instance that the clouds show, by id. Returns the record, unless it is left out.
pub async fn machine(
    bus: &Bus,
    key: &str,
    body: &[u8],
    living: &BTreeMap<String, Instance>,
) -> Result<Option<MachineRecord>, Failure> {
    let stored = decode_record::<Record<MachineRecord>>(key, body)?;
    let Some(record) = stored.and_then(|stored| as_of_today(stored.state, living, Time::now())) else {
        return Ok(None);
    };
    let has_machine = |known: &MachineRecord| known.machine.is_some();
    Ok(write(bus, Bucket::Machines, key, record.clone(), has_machine).await?.then_some(record))
}

pub async fn job(bus: &Bus, key: &str, body: &[u8]) -> Result<(), Failure> {
    match decode_record::<Record<Job>>(key, body)?.filter(|job| job.state.phase == JobPhase::Finished) {
        Some(job) => write(bus, Bucket::Jobs, key, job.state, |_| true).await.map(drop),
        None => Ok(()),
    }
}

/// What the bus has already is newer than any backup, so it stays if it `matters`.
async fn write<L: Lifecycle>(
    bus: &Bus,
    bucket: Bucket,
    key: &str,
    state: L,
    matters: impl Fn(&L) -> bool,
) -> Result<bool, Failure> {
    let store = bus.store::<Record<L>>(bucket);
    let known = store.for_update(key).await?;
    if known.value.is_some_and(|known| matters(&known.state)) {
        return Ok(false);
    }
    let record = Record { due: state.due(Time::now()), state, outbox: Vec::new(), trace: None };
    Ok(store.update_with_hint(key, &record, known.revision, Some(Due::of(&record).hint())).await?
        != Written::Conflict)
}

/// None if it would speak for an instance that has gone, or hide another that has its name now.
fn as_of_today(
    record: MachineRecord,
    living: &BTreeMap<String, Instance>,
    now: Time,
) -> Option<MachineRecord> {
    let mut record = record.without_upkeep();
    if !record.phase().is_at_rest() || record.parked.is_some() {
        return None;
    }
    record.since = now;
    let Some(recorded) = record.instance().cloned() else {
        return living.values().all(|it| it.name.as_ref() != Some(&record.name)).then_some(record);
    };
    let seen = living.get(&recorded.id).filter(|seen| seen.name == recorded.name)?.clone();
    // It has been forgotten.
    if recorded.installation.is_some() && seen.installation.is_none() {
        return None;
    }
    let Machine { mut spec, status } = record.machine.take()?;
    let mut failure = status.failure().cloned();
    // Tags that have not changed since the backup may be older than it, and say nothing.
    if seen.guards != recorded.guards {
        spec.owner = seen.guards.owner.clone();
        if seen.guards.source != recorded.guards.source {
            spec.source = seen.guards.source.clone();
        }
        spec.policy.protected = seen.guards.protected;
        spec.is_spare = seen.guards.spare;
        spec.policy.expiry = seen.guards.expires.map(Expiry::at);
        failure.take_if(|_| !seen.guards.failed);
    }
    // Stopped or started since the backup, which only a person does.
    if seen.state != recorded.state {
        spec.is_off = seen.state.is_stopped();
    }
    // An end that has passed is announced anew.
    spec.policy.expiry =
        spec.policy.expiry.map(|expiry| Expiry::at(expiry.at.max(now + crate::lifecycle::NOTICE)));
    let status = Status::at_rest(Some(Assets::Instance(seen, status.minion().cloned())), failure)?;
    Some(MachineRecord { machine: Some(Machine { spec, status }), ..record })
}
