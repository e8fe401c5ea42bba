//! The periodic comparison of records and clouds. It reports; it never terminates anything.

use std::time::Duration;

use natron_bus::{
    Bucket, Records, Stream,
    trace::{self, Instrument},
};
use natron_runtime::{Context, take_turn};
use natron_schemas::{
    Failure, Instance, JobId, Time,
    event::{Event, Kind},
    internal::{
        fact::{Fact, MachineFact},
        machine::MachineRecord,
        resolve::Sites,
    },
    subject,
};

use crate::{
    names::Names,
    snapshot::{Observed, Snapshot},
};

const LAST_SWEEP: &str = "inventory.sweep";

pub async fn run(context: Context, names: Names, every: Duration) {
    loop {
        let is_first = take_turn(&context.bus, LAST_SWEEP, every).await;
        // On a new bus there is nothing to compare yet.
        if is_first && context.bus.backlog(Stream::Of(Bucket::Machines)).await == Ok(0) {
            continue;
        }
        if let Err(failure) = sweep(&context, &names)
            .instrument(trace::span_in("inventory", trace::SpanKind::Internal, "sweep", None))
            .await
        {
            tracing::warn!("the sweep failed: {failure}");
        }
    }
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
    let at_rest = || before.values().filter(|machine| machine.phase().is_at_rest());
    for (machine, seen) in at_rest().filter_map(|machine| Some((machine, snapshot.seen(machine)?))) {
        report_change(context, machine, seen.clone(), snapshot.new_provider_of(machine)).await?;
    }
    for seen in snapshot.unrecorded(&after, Time::now()) {
        let Instance { state, installation, name, .. } = &seen.instance;
        let has_record = name.as_ref().is_some_and(|name| after.unreadable.contains_key(name));
        if !state.is_over() && installation.as_ref() == Some(&context.installation) && !has_record {
            report_orphan(context, seen).await?;
        }
    }
    let ask_after = async |machine: &MachineRecord| {
        let Some((placement, recorded)) = machine.placement().zip(machine.instance()) else {
            return Ok(());
        };
        report_change(context, machine, names.wait_until_listed(placement, recorded).await?, None).await
    };
    let missing: Vec<_> =
        at_rest().filter(|machine| snapshot.lacks(machine, Time::now())).map(ask_after).collect();
    futures::future::join_all(missing).await.into_iter().collect()
}

async fn report_change(
    context: &Context,
    machine: &MachineRecord,
    instance: Instance,
    provider: Option<String>,
) -> Result<(), Failure> {
    let fact = match instance {
        _ if instance.state.is_over() => MachineFact::Vanished { generation: machine.generation, instance },
        _ if machine.instance() == Some(&instance) && provider.is_none() => return Ok(()),
        _ => MachineFact::Seen { step_id: machine.step_id(), instance, provider },
    };
    context.bus.publish(&Fact::machine(machine.name.clone(), fact)).await
}

/// Once a day, since that is how long the note of it lasts.
async fn report_orphan(context: &Context, Observed { placement, instance }: Observed) -> Result<(), Failure> {
    let notes = context.bus.store::<Time>(Bucket::Leases);
    let key = format!("orphan.{}", subject::token(&instance.id));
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
