//! Running a drain state on a machine that is about to go.

use std::time::Duration;

use natron_bus::Bus;
use natron_schemas::{
    Digest, Failure, Instance, JobId, MachineName,
    event::{Event, step},
    internal::{bridge::RunJob, machine::MachineRecord},
};

pub struct DrainJob<'a> {
    pub minion: crate::health_check::Reachable,
    pub state: &'a str,
    /// The state goes on running after this.
    pub wait: Duration,
    /// It runs once for each of these, however often it is asked for.
    pub once: Digest,
    pub report_to: Option<(JobId, MachineName)>,
}

impl DrainJob<'_> {
    /// Returns what went wrong on the minion.
    pub async fn run(self, bus: &Bus) -> Result<Option<String>, Failure> {
        let job = RunJob {
            once: Some(self.once),
            report_to: self.report_to,
            ..self.minion.state_job(Some(self.state.into()), self.wait)
        };
        Ok(self.minion.run(bus, job).await?.and_then(|returned| returned.problem))
    }
}

/// For an instance that the cloud takes away. It runs once in each boot and enrolment, whether a notice or a hook asks first.
pub async fn before_the_cloud_ends(
    bus: &Bus,
    machine: &MachineRecord,
    instance: &Instance,
    state: &str,
    wait: Duration,
) -> Result<(), Failure> {
    let Some(minion) = crate::health_check::Reachable::of(machine) else { return Ok(()) };
    let once = Digest::of(&("drain", &instance.id, instance.launched, machine.latest_job()));
    let progress = |message| Event::progress(JobId::system(), machine.name.clone(), step::DRAINING, message);
    bus.publish_once(once.to_string(), &progress(format!("applying {state}"))).await?;
    match (DrainJob { minion, state, wait, once, report_to: None }).run(bus).await? {
        Some(problem) => bus.publish(&progress(format!("{state} failed: {problem}"))).await,
        None => Ok(()),
    }
}
