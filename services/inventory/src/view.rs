//! The list of machines: what the clouds have, joined with the records.

use natron_bus::Context;
use natron_schemas::{
    Driver, Failure, Time,
    cloud::Selection,
    query::{self, MachinePage, MachineView, Machines},
    record::Machine,
    resolve::Sites,
};

use crate::census::{self, Census, Sighting};

pub async fn machines(context: Context, question: Machines) -> Result<MachinePage, Failure> {
    let Machines { names, provider, location, records_only, terminated, details, after, limit } = question;
    let (bus, scope) = (&context.bus, Sites { provider, location });
    let records = match names.is_empty() {
        true => census::all_records(bus).await?,
        false => census::records_named(bus, names.clone()).await?,
    };
    let mut census = Census::default();
    if !records_only {
        let ids =
            records.values().filter_map(|machine| Some(machine.instance.as_ref()?.id.clone())).collect();
        let only = (!names.is_empty()).then_some(Selection { names, ids });
        census = Census::take(bus, &scope, &records, only, details).await?;
    }
    let now = Time::now();
    let recorded =
        records.values().filter_map(|machine| recorded_view(machine, &census, &scope, records_only, now));
    let unrecorded =
        census.unrecorded(&records).into_iter().map(|seen| unrecorded_view(seen, &context.installation));
    let has_ended =
        |view: &MachineView| view.instance.as_ref().is_some_and(|instance| instance.state.is_over());
    let shown =
        recorded.chain(unrecorded).filter(|view| terminated || view.error.is_some() || !has_ended(view));
    let order = |view: &MachineView| {
        format!(
            "{} {} {}",
            view.name,
            view.placement.lane(),
            view.instance.as_ref().map_or("", |instance| &instance.id)
        )
    };
    let (machines, next) = query::page(shown.collect(), order, after.as_deref(), limit);
    Ok(MachinePage { machines, unreadable: census.unreadable, next })
}

fn recorded_view(
    machine: &Machine,
    census: &Census,
    scope: &Sites,
    records_only: bool,
    now: Time,
) -> Option<MachineView> {
    let placement = machine.placement.clone()?;
    let seen = Census::key_of(machine).and_then(|key| census.sightings.get(&key));
    if seen.is_none() && !census::is_within(scope, &placement) {
        return None;
    }
    let is_unverified =
        !records_only && placement.driver != Driver::Saltify && !census.read.contains(&placement.lane());
    let live = || seen.map(|seen| seen.instance.clone());
    Some(MachineView {
        name: machine.name.clone(),
        status: if is_unverified { "unknown" } else { machine.phase.name() }.into(),
        placement,
        instance: census.ending_of(machine, now).or_else(live).or_else(|| machine.instance.clone()),
        profile: machine.profile.clone(),
        minion: machine.minion.as_ref().map(|minion| minion.id.clone()),
        job: machine.job().cloned(),
        error: machine.failure.clone(),
    })
}

fn unrecorded_view(Sighting { placement, instance }: Sighting, installation: &str) -> MachineView {
    let status = match &instance.installation {
        None => "unmanaged",
        Some(other) if other != installation => "other-installation",
        Some(_) if instance.state.is_over() => "destroyed",
        Some(_) => "orphan",
    };
    MachineView {
        name: instance.name.clone().unwrap_or_else(|| instance.id.as_str().into()),
        status: status.into(),
        placement,
        profile: instance.profile.clone(),
        minion: instance.minion.clone(),
        instance: Some(instance),
        job: None,
        error: None,
    }
}
