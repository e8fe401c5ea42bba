//! The inventory says what exists. The cloud is the truth, and a place that could not be read is never taken as empty.

mod absence;
mod cache;
mod locate;
mod names;
mod records;
mod snapshot;
mod sweep;
mod view;

use std::time::Duration;

use natron_bus::{Context, Delivery, Queue};
use natron_schemas::{
    internal::{
        fact::{Answer, Fact},
        inventory::{CheckNames, Locate, LookUp, Survey},
    },
    query::DetailedMachines,
    subject,
};

pub async fn serve(context: Context) -> anyhow::Result<()> {
    let names = names::Names::new(&context);

    let (this, cache) = (context.clone(), cache::Cache::default());
    if !context.on_demand {
        context.spawn(cache.clone().keep_fresh(context.bus.clone()));
    }
    context
        .answer(subject::QUERY_MACHINES, move |DetailedMachines(question)| {
            view::machines(this.clone(), cache.clone(), question)
        })
        .await?;
    let this = context.clone();
    context.answer(subject::LOCATE, move |question: Locate| locate::locate(this.clone(), question)).await?;
    let this = context.clone();
    context.answer(subject::SURVEY, move |question: Survey| locate::survey(this.clone(), question)).await?;

    let checker = names.clone();
    let check_names = move |CheckNames(checks)| {
        let names = checker.clone();
        async move { Ok(futures::future::join_all(checks.iter().map(|check| names.forecast(check))).await) }
    };
    context.answer(subject::CHECK_NAMES, check_names).await?;

    let (bus, checker) = (context.bus.clone(), names.clone());
    let look_up = move |Delivery { body: LookUp { step_id, check }, tries, .. }| {
        let (bus, names) = (bus.clone(), checker.clone());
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
