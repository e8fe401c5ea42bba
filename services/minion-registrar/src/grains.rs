//! Changing the grains of a minion that runs.

use natron_bus::Bus;
use natron_salt_config::yaml;
use natron_schemas::{
    Code, Failure, Settings,
    internal::{
        bridge::RunJob,
        deploy::SetGrains,
        fact::{Answer, Fact},
    },
};
use serde_json::Value;

use crate::MAX_TRIES;

/// Long enough for a minion that has just been restarted in a new size.
const TRIES_FOR_A_SILENT_MINION: u32 = 6;
const ANSWER_SECONDS: u64 = 15;

/// An error means that the command should come again.
pub async fn set(bus: &Bus, order: &SetGrains, tries: u32) -> Result<(), Failure> {
    if bus.is_stale(&order.step_id).await? {
        return Ok(());
    }
    let answer = match run(bus, order).await {
        Ok(()) => Answer::GrainsSet,
        Err(failure) if failure.is(Code::Unavailable) && tries < MAX_TRIES => return Err(failure),
        Err(failure) if failure.is(Code::Timeout) && tries < TRIES_FOR_A_SILENT_MINION => {
            return Err(failure);
        }
        Err(failure) => Answer::Failed(failure.context("its grains could not be set")),
    };
    bus.publish(&Fact::answer(order.step_id.clone(), answer)).await
}

async fn run(bus: &Bus, order: &SetGrains) -> Result<(), Failure> {
    let deploy = bus.open(&order.deploy).await?;
    // With `destructive`, Salt removes a grain that is given no value.
    let mut grains: Settings = order.earlier.iter().map(|name| (name.clone(), Value::Null)).collect();
    if let Some(file) = &deploy.grains_file {
        let file = yaml::parse("grains", file.expose())
            .map_err(|_| Failure::new(Code::Internal, "the file of grains is not YAML"))?;
        grains.extend(file.entries().map(|(name, value)| (name.to_owned(), value.to_json())));
    }
    let job = RunJob {
        kwargs: Settings::from_iter([("grains".into(), grains.into()), ("destructive".into(), true.into())]),
        ..RunJob::on(vec![order.minion.clone()], "grains.setvals", ANSWER_SECONDS)
    };
    let mut result = bus.run_job(&order.masters, job).await?;
    match result.returns.remove(&order.minion) {
        Some(returned) if returned.ok => Ok(()),
        // What the minion says may quote a grain.
        Some(_) => Err(Failure::new(Code::StateFailed, format!("the Salt job {} has failed", result.jid))),
        None => Err(Failure::new(Code::Timeout, format!("the minion {} does not answer", order.minion))),
    }
}
