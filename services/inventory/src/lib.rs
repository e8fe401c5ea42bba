//! The inventory says what exists. The cloud is the truth, and a place that could not be read is never taken as empty.

mod absence;
mod listing;
mod locate;
mod names;
mod snapshot;
mod sweep;
mod view;

use std::time::Duration;

use natron_runtime::{Context, Delivery, MachineWatch, Queue};
use natron_schemas::{
    internal::{
        fact::{Answer, Fact},
        inventory::{CheckNames, Locate, LookUp, Survey},
    },
    subject,
};

pub async fn serve(context: Context) -> anyhow::Result<()> {
    let watch = MachineWatch::new(&context.bus);
    let names = names::Names::new(&context, watch.clone());
    if !context.on_demand {
        context.spawn(keep_fresh(watch.clone()));
    }
    let this = context.clone();
    context.answer(move |question| view::machines(this.clone(), watch.clone(), question)).await?;
    let listings = listing::Listings::new(&context.bus);
    context.answer(move |question| listings.clone().get(question)).await?;
    let this = context.clone();
    context.answer(move |question: Locate| locate::locate(this.clone(), question)).await?;
    let this = context.clone();
    context.answer(move |question: Survey| locate::survey(this.clone(), question)).await?;

    let checker = names.clone();
    let check_names = move |CheckNames(checks)| {
        let names = checker.clone();
        async move { Ok(futures::future::join_all(checks.iter().map(|check| names.predict(check))).await) }
    };
    context.answer(check_names).await?;

    let bus = context.bus.clone();
    let checker = names.clone();
    let look_up = move |Delivery { body: LookUp { step_id, check }, tries, .. }| {
        let bus = bus.clone();
        let names = checker.clone();
        async move {
            let answer = match names.check(&check).await {
                Ok(status) => Answer::LookedUp(status),
                Err(failure) if names::is_worth_retrying(&failure, tries) => return Err(failure.into()),
                Err(failure) => Answer::Failed(failure),
            };
            Ok(bus.publish(&Fact::answer(step_id, answer)).await?)
        }
    };
    context.consume_partitions(Queue::commands(subject::INVENTORY_QUEUE, 400), look_up).await?;

    let every = Duration::from_secs(context.settings.get("sweep_seconds")?.unwrap_or(120));
    if !every.is_zero() {
        context.spawn(sweep::run(context.clone(), names, every));
    }
    context.serve_until_stopped().await
}

/// So that a listing after a large job has little left to read.
async fn keep_fresh(watch: MachineWatch) {
    loop {
        if let Err(failure) = watch.current().await {
            tracing::debug!("{failure}");
        }
        tokio::time::sleep(Duration::from_secs(3)).await;
    }
}
