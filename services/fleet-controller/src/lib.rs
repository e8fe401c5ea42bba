//! Keeps fleets as they were declared. It asks for machines with the same requests as any client.
//!
//! `reconcile` decides, purely, from a fleet's record and what `observe` has seen. `control` stores that decision and
//! then sends its requests. `change` is what a user's request does to the record, and `calls` takes those in.

mod calls;
mod change;
mod control;
pub mod file;
mod lease;
mod observe;
mod reconcile;
mod record;
mod report;

use std::time::Duration;

use natron_bus::{Context, Delivery, Queue};
use natron_schemas::{fleet, internal::fleets};

use crate::calls::Calls;

pub async fn serve(context: Context) -> anyhow::Result<()> {
    let calls = Calls::new(&context.bus);
    let this = calls.clone();
    context.answer(fleets::CHANGE, move |question| this.clone().change(question)).await?;
    let this = calls.clone();
    context.answer(fleet::QUERY_FLEET_PLAN, move |question| this.clone().plan(question)).await?;
    let this = calls.clone();
    context.answer(fleet::QUERY_FLEETS, move |question| this.clone().list(question)).await?;
    context.consume(Queue::commands(fleets::QUEUE, 16), move |inquiry: Delivery<fleets::Inquire>| {
        let this = calls.clone();
        async move { Ok(this.answer(inquiry.body).await?) }
    });
    let sweep = context.settings.get("sweep_seconds")?.filter(|seconds| *seconds > 0).unwrap_or(120u64);
    let check_every = Duration::from_secs((sweep / 3).clamp(1, 40));
    context.spawn(control::run(context.clone(), check_every));
    context.serve_until_stopped().await
}
