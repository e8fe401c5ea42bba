//! The periodic comparison of records and clouds. It reports; it never terminates anything.

use std::time::Duration;

use natron_bus::{Bucket, Context, Written, telemetry};
use natron_schemas::{
    Failure, Instance, JobId, Time,
    event::{Event, Kind},
    internal::{
        fact::{Fact, MachineFact},
        resolve::Sites,
        summary::MachineSummary,
    },
    subject,
};
use tracing::Instrument;

use crate::{
    names::Names,
    records::Records,
    snapshot::{Observed, Snapshot},
};

const LAST_SWEEP: &str = "inventory.sweep";

pub async fn run(context: Context, names: Names, every: Duration) {
    loop {
        let wait = match take_turn(&context, every).await {
            Ok(Some(wait)) => wait,
            Ok(None) => {
                if let Err(failure) =
                    sweep(&context, &names).instrument(telemetry::span_in("inventory", "sweep", None)).await
                {
                    tracing::warn!("the sweep failed: {failure}");
                }
                every
            }
            Err(_bus_is_away) => every,
        };
        tokio::time::sleep(wait).await;
    }
}

/// None if this replica is to sweep now, else how long until the next sweep.
async fn take_turn(context: &Context, every: Duration) -> Result<Option<Duration>, Failure> {
    let turns = context.bus.store::<Time>(Bucket::Leases);
    let (last, now) = (turns.get(LAST_SWEEP).await?, Time::now());
    if let Some(next) = last.value.map(|last| last + every).filter(|next| *next > now) {
        return Ok(Some(next.since(now).min(every)));
    }
    let won = turns.update(LAST_SWEEP, &now, last.revision).await? != Written::Conflict;
    // On a new bus there is nothing to compare yet.
    let is_new =
        last.value.is_none() && context.bus.backlog(natron_bus::Stream::Of(Bucket::Machines)).await? == 0;
    Ok((!won || is_new).then_some(every))
}

async fn sweep(context: &Context, names: &Names) -> Result<(), Failure> {
    let bus = &context.bus;
    // Only a record from before the listing can be judged by it, and only one from after can clear an instance.
    let before = Records::all(bus).await?;
    let snapshot = Snapshot::take(bus, &Sites::default(), &before, None, false).await?;
    let after = Records::all(bus).await?;
    for failure in &snapshot.unreadable {
        tracing::warn!("the sweep is incomplete: {failure}");
    }
    let at_rest = || before.values().filter(|machine| machine.phase.is_at_rest());
    for (machine, seen) in at_rest().filter_map(|machine| Some((machine, snapshot.seen(machine)?))) {
        report_change(context, machine, seen.clone()).await?;
    }
    for seen in snapshot.unrecorded(&after, Time::now()) {
        let Instance { state, installation, name, .. } = &seen.instance;
        let has_record = name.as_ref().is_some_and(|name| after.unreadable.contains_key(name));
        if !state.is_over() && installation.as_ref() == Some(&context.installation) && !has_record {
            report_orphan(context, seen).await?;
        }
    }
    let ask_after = async |machine: &MachineSummary| {
        let Some((placement, recorded)) = machine.placement.as_ref().zip(machine.instance.as_ref()) else {
            return Ok(());
        };
        report_change(context, machine, names.await_fate(placement, recorded).await?).await
    };
    let missing: Vec<_> =
        at_rest().filter(|machine| snapshot.lacks(machine, Time::now())).map(ask_after).collect();
    futures::future::join_all(missing).await.into_iter().collect()
}

async fn report_change(
    context: &Context,
    machine: &MachineSummary,
    instance: Instance,
) -> Result<(), Failure> {
    let fact = match instance {
        _ if instance.state.is_over() => MachineFact::Vanished { generation: machine.generation, instance },
        _ if machine.instance.as_ref() == Some(&instance) => return Ok(()),
        _ => MachineFact::Seen { step_id: machine.step_id(), instance },
    };
    context.bus.publish(&Fact::machine(machine.name.clone(), fact)).await
}

/// Once a day, since that is how long the note of it lasts.
async fn report_orphan(context: &Context, Observed { placement, instance }: Observed) -> Result<(), Failure> {
    let (notes, key) =
        (context.bus.store::<Time>(Bucket::Leases), format!("orphan.{}", subject::token(&instance.id)));
    if notes.get(&key).await?.value.is_some() {
        return Ok(());
    }
    let message = format!(
        "{} in {placement} has no record; run `natron inventory rebuild`, or destroy it by its id",
        instance.id
    );
    tracing::warn!("{message}");
    let event = Event {
        machine: Some(instance.name.clone().unwrap_or_else(|| instance.id.as_str().into())),
        message: Some(message),
        placement: Some(placement),
        instance: Some(instance),
        ..Event::new(JobId::system(), Kind::Orphan, Time::now())
    };
    context.bus.publish(&event).await?;
    notes.put(&key, &Time::now()).await
}
