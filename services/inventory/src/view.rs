//! The list of machines: what the clouds have, joined with the records.

use std::{collections::BTreeMap, sync::Arc};

use natron_bus::Records;
use natron_runtime::{Context, MachineWatch};
use natron_schemas::{
    Code, Driver, Failure, MachineName, Time,
    internal::{
        cloud::Selection,
        machine::{MachineRecord, Status},
        resolve::{SiteList, Sites},
    },
    query::{self, MachinePage, MachineStatus, MachineView, Machines},
};

use crate::snapshot::{self, Observed, Snapshot};

/// Thousands of single reads can queue in a busy server until they time out.
const MOST_READ_SINGLY: usize = 32;

pub async fn machines(
    context: Context,
    watch: MachineWatch,
    question: Machines,
) -> Result<MachinePage, Failure> {
    let Machines {
        names,
        provider,
        location,
        records_only,
        where_recorded,
        terminated,
        details,
        after,
        limit,
    } = question;
    let bus = &context.bus;
    let scope = Sites { provider, location };
    let now = Time::now();
    let mut records = match names.len() {
        0 => watch.current().await?,
        1..=MOST_READ_SINGLY => Arc::new(Records::named(bus, names.clone()).await?),
        _ => Arc::new(watch.current().await?.only(&names)),
    };
    let mut snapshot = Snapshot::default();
    if !records_only {
        let is_narrowed = !names.is_empty();
        let has_instance = |name| records.get(name).is_some_and(|record| record.instance().is_some());
        let are_recorded = where_recorded && is_narrowed && names.iter().all(has_instance);
        let only = is_narrowed.then(|| Selection { names, ids: ids_of(records.values()) });
        let configured = if are_recorded { SiteList::default() } else { bus.call(&scope).await? };
        snapshot = Snapshot::of(bus, configured, &scope, &records, only, details).await;
        let missing = ids_of(records.values().filter(|machine| snapshot.lacks(machine, now)));
        if !missing.is_empty() {
            let only = Some(Selection { names: Vec::new(), ids: missing });
            snapshot.include(Snapshot::take(bus, &scope, &records, only, details).await?);
        }
        if is_narrowed && snapshot.unrecorded(&records, now).iter().any(|seen| !seen.instance.state.is_over())
        {
            let all = watch.current().await?;
            add_holders(&all, &snapshot, Arc::make_mut(&mut records));
        }
    }
    let recorded =
        records.values().filter_map(|machine| recorded_view(machine, &snapshot, &scope, records_only, now));
    let unrecorded = snapshot.unrecorded(&records, now).into_iter();
    let unrecorded = unrecorded.map(|seen| unrecorded_view(seen, &context.installation, &records.unreadable));
    let is_shown = |view: &MachineView| {
        terminated || view.error.is_some() || !view.instance.as_ref().is_some_and(|it| it.state.is_over())
    };
    let shown = recorded.chain(unrecorded).filter(is_shown);
    let (machines, next) = query::page(shown.collect(), MachineView::cursor, after.as_deref(), limit);
    let unreadable = snapshot.unreadable.into_iter().chain(records.unreadable.values().cloned()).collect();
    Ok(MachinePage { machines, unreadable, next })
}

fn ids_of<'a>(machines: impl Iterator<Item = &'a MachineRecord>) -> Vec<String> {
    machines.filter_map(|machine| Some(machine.instance()?.id.clone())).collect()
}

/// An instance that was found by its name can be on record under another.
fn add_holders(all: &Records, snapshot: &Snapshot, records: &mut Records) {
    let holders = all.values().filter(|machine| snapshot.seen(machine).is_some());
    records.machines.extend(holders.map(|machine| (machine.name.clone(), machine.clone())));
}

fn recorded_view(
    machine: &MachineRecord,
    snapshot: &Snapshot,
    scope: &Sites,
    records_only: bool,
    now: Time,
) -> Option<MachineView> {
    let spec = machine.spec()?;
    let placement = spec.placement.clone();
    let seen = snapshot.seen(machine);
    if seen.is_none() && !snapshot::is_within(scope, &placement) {
        return None;
    }
    let is_unverified = !records_only
        && seen.is_none()
        && placement.driver != Driver::SALTIFY
        && !snapshot.read.contains(&placement.partition());
    let is_at_rest = machine.phase().is_at_rest();
    let is_missing = is_at_rest && seen.is_none() && snapshot.lacks(machine, now);
    let missing = || {
        let message =
            "the cloud does not show its instance; if that has ended, create or destroy the machine again";
        is_missing.then(|| Failure::new(Code::NotFound, message))
    };
    let instance = seen.or(machine.instance());
    let renamed = || {
        let living = instance.filter(|instance| is_at_rest && !instance.state.is_over())?;
        Some(Failure::new(Code::Renamed, machine.name_mismatch(living, now)?))
    };
    Some(MachineView {
        name: machine.name.clone(),
        status: if is_unverified || is_missing { MachineStatus::Unknown } else { machine.phase().shown() },
        placement,
        instance: instance.cloned(),
        profile: spec.profile.clone(),
        minion: machine.minion().map(|minion| minion.id.clone()),
        job: machine.latest_job().cloned(),
        error: machine.failure().cloned().or_else(missing).or_else(renamed),
        owner: Some(spec.owner.clone()),
        created: Some(machine.created()),
        created_by: spec.created_by.clone(),
        masters: spec.masters.clone(),
        out_of_service: machine
            .out_of_service()
            .filter(|_| is_at_rest || machine.status().and_then(Status::apart_from_upkeep).is_some()),
        protected: spec.policy.protected,
        expires: spec.policy.expiry.map(|expiry| expiry.at),
    })
}

fn unrecorded_view(
    Observed { placement, instance }: Observed,
    installation: &str,
    unreadable: &BTreeMap<MachineName, Failure>,
) -> MachineView {
    let is_ours = instance.installation.as_deref() == Some(installation) && !instance.state.is_over();
    let error = instance.name.as_ref().filter(|_| is_ours).and_then(|name| unreadable.get(name)).cloned();
    let status = match &instance.installation {
        None => MachineStatus::Unmanaged,
        Some(other) if other != installation => MachineStatus::OtherInstallation,
        Some(_) if error.is_some() => MachineStatus::Unknown,
        Some(_) if instance.state.is_over() => MachineStatus::Destroyed,
        Some(_) => MachineStatus::Orphan,
    };
    MachineView {
        name: instance.name.clone().unwrap_or_else(|| instance.id.as_str().into()),
        status,
        owner: None,
        created: instance.launched,
        created_by: None,
        protected: false,
        expires: None,
        masters: instance.guards.masters.clone(),
        out_of_service: None,
        placement,
        profile: instance.profile.clone(),
        minion: instance.minion.clone(),
        instance: Some(instance),
        job: None,
        error,
    }
}
