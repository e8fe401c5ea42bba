//! The inventory says what exists. The cloud is the truth, and a place that could not be read is never taken as empty.

mod census;
mod locate;
mod names;
mod sweep;
mod view;

use std::time::Duration;

use natron_bus::{Context, Delivery, Queue};
use natron_schemas::{
    Instance, Time,
    fact::{Answer, Fact},
    inventory::{CheckNames, Locate, LookUp, Survey},
    query::Machines,
    subject,
};

/// How long a new instance can be missing from the cloud's listings.
const INVISIBLE_FOR_UP_TO: Duration = Duration::from_secs(600);

pub async fn serve(context: Context) -> anyhow::Result<()> {
    let names = names::Names::new(&context.bus);

    let this = context.clone();
    context
        .answer(subject::QUERY_MACHINES, move |question: Machines| view::machines(this.clone(), question))
        .await?;
    let this = context.clone();
    context.answer(subject::LOCATE, move |question: Locate| locate::locate(this.clone(), question)).await?;
    let this = context.clone();
    context.answer(subject::SURVEY, move |question: Survey| locate::survey(this.clone(), question)).await?;

    let checker = names.clone();
    let check_names = move |CheckNames(checks)| {
        let names = checker.clone();
        async move { Ok(futures::future::join_all(checks.iter().map(|check| names.check(check))).await) }
    };
    context.answer(subject::CHECK_NAMES, check_names).await?;

    let bus = context.bus.clone();
    let look_up = move |Delivery { body: LookUp { ticket, check }, tries, .. }| {
        let (bus, names) = (bus.clone(), names.clone());
        async move {
            let answer = match names.check(&check).await {
                Ok(status) => Answer::LookedUp(status),
                Err(failure) if names::is_worth_retrying(&failure, tries) => return Err(failure.into()),
                Err(failure) => Answer::Failed(failure),
            };
            Ok(bus.publish(&Fact::answer(ticket, answer)).await?)
        }
    };
    context.consume_lanes(Queue::commands(subject::INVENTORY_QUEUE, 400), look_up).await?;

    let every = Duration::from_secs(context.settings.get("sweep_seconds")?.unwrap_or(120));
    if !every.is_zero() {
        context.spawn(sweep::run(context.clone(), every));
    }
    context.serve_until_stopped().await
}

/// What has become of a recorded instance, given what a complete listing of its placement says. None if it lives.
fn ending_of(recorded: &Instance, listed: Option<&Instance>, now: Time) -> Option<Instance> {
    let had_time_to_show = recorded.launched.is_none_or(|launched| now.since(launched) > INVISIBLE_FOR_UP_TO);
    match listed {
        Some(listed) => listed.state.is_over().then(|| listed.clone()),
        None => had_time_to_show.then(|| Instance {
            state: natron_schemas::InstanceState::Terminated,
            state_reason: Some("the cloud no longer lists it".into()),
            ..recorded.clone()
        }),
    }
}
