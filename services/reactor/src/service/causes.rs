//! How many firings led to an event, so that rules which feed each other come to an end.
//!
//! Natron's jobs carry the count in their id. Salt's jobs, and machines that start or vanish, have a note in the bucket.

use std::time::Duration;

use natron_runtime::HandlerError;
use natron_schemas::{Failure, JobId, MachineName, Time, reactor::Firing, subject::token};
use serde::{Deserialize, Serialize};

use super::Reactor;
use crate::{Trigger, trigger::Source};

const JOB_PREFIX: &str = "reactor-";
/// A machine that starts or vanishes later than this does so for reasons of its own.
const MACHINE_ECHOES_FOR: Duration = Duration::from_secs(900);
pub const SALT_JOB_NOTED_AFTER: Duration = Duration::from_secs(2);
const SALT_JOB_NOTED_BY: Duration = Duration::from_secs(4);

#[derive(Serialize, Deserialize)]
struct Cause {
    hops: u32,
    noted: Time,
}

pub fn job_id(firing: &Firing, index: usize) -> Result<JobId, Failure> {
    let Firing { id, hops, replays, .. } = firing;
    let failed_jobs = firing.actions.get(index).map_or(0, |action| action.failed_jobs);
    format!("{JOB_PREFIX}{id}-{index}-{replays}-{failed_jobs}-{}", hops + 1).try_into()
}

impl Reactor {
    pub(super) async fn hops(&self, trigger: &Trigger) -> Result<u32, HandlerError> {
        let Trigger { tag, data, .. } = trigger;
        if matches!(trigger.source, Source::Hook | Source::Clock) {
            return Ok(0);
        }
        if trigger.source == Source::Natron {
            return match (data["job"].as_str().unwrap_or_default(), data["machine"].as_str()) {
                (job, Some(machine)) if job == JobId::system().as_str() => {
                    self.machine_hops(machine, trigger).await
                }
                (job, _) => {
                    let hops = job
                        .strip_prefix(JOB_PREFIX)
                        .and_then(|job| job.rsplit('-').next()?.parse::<u16>().ok());
                    Ok(hops.unwrap_or(0).into())
                }
            };
        }
        if let Some(minion) = tag.strip_prefix("salt/minion/").and_then(|rest| rest.strip_suffix("/start")) {
            return self.machine_hops(minion, trigger).await;
        }
        // The second form is that of an event which a job fires with `event.send`.
        let field = |name| data[name].as_str().or(data["data"][format!("__pub_{name}")].as_str());
        let (Some(jid), Some(function)) = (field("jid"), field("fun")) else { return Ok(0) };
        if jid.len() > 64 || !self.in_force().rules.iter().any(|rule| rule.runs_salt_function(function)) {
            return Ok(0);
        }
        match self.store::<Cause>().get(&salt_job_key(jid)).await?.value {
            Some(cause) => Ok(cause.hops),
            None if Time::now().since(trigger.time) < SALT_JOB_NOTED_BY => {
                Err(HandlerError::Later(Duration::from_millis(250)))
            }
            None => Ok(0),
        }
    }

    async fn machine_hops(&self, name: &str, trigger: &Trigger) -> Result<u32, HandlerError> {
        let cause = self.store::<Cause>().get(&machine_key(name)).await?.value;
        Ok(cause
            .filter(|cause| trigger.time.since(cause.noted) < MACHINE_ECHOES_FOR)
            .map_or(0, |cause| cause.hops))
    }

    pub(super) async fn note_machines(&self, names: &[MachineName], hops: u32) -> Result<(), Failure> {
        for name in names {
            self.store().put(&machine_key(name.as_str()), &Cause { hops, noted: Time::now() }).await?;
        }
        Ok(())
    }

    pub(super) async fn note_salt_job(&self, jid: &str, hops: u32) -> Result<(), Failure> {
        self.store().put(&salt_job_key(jid), &Cause { hops, noted: Time::now() }).await
    }
}

fn machine_key(name: &str) -> String {
    format!("cause.machine.{}", token(name))
}

fn salt_job_key(jid: &str) -> String {
    format!("cause.salt.{}", token(jid))
}
