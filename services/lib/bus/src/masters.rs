//! Asking about minions that have several masters, any one of which will do.

use std::time::Duration;

use futures::future::select_ok;
use natron_schemas::{
    Failure, MasterName, Masters,
    internal::bridge::{JobResult, RunJob, Target},
};

use crate::Bus;

/// For a master's bridge to be found, where another master can be asked in its place.
pub const PATIENCE_WITH_ONE_OF_SEVERAL: Duration = Duration::from_secs(2);
const PING_SECONDS: u64 = 10;

impl Bus {
    /// Runs the job through the first of the masters to reach its target. If none reaches it, any that can be asked
    /// runs the job, and so reports the target as silent.
    pub async fn run_job(&self, masters: &Masters, job: RunJob) -> Result<JobResult, Failure> {
        let master = match &masters.each()[..] {
            [only] => only.clone(),
            several => self.master_that_reaches(several, &job.target).await?,
        };
        self.call(&RunJob { master, ..job }).await
    }

    async fn master_that_reaches(
        &self,
        masters: &[MasterName],
        target: &Target,
    ) -> Result<MasterName, Failure> {
        let mut pings: Vec<_> =
            masters.iter().map(|master| Box::pin(self.ping_through(master, target))).collect();
        let mut best = None;
        while !pings.is_empty() {
            let ((master, result), others) = match (select_ok(pings).await, &best) {
                (Ok(first), _) => first,
                (Err(_), Some(_)) => break,
                (Err(failure), None) => return Err(failure),
            };
            if result.silent.is_empty() && !result.returns.is_empty() {
                return Ok(master);
            }
            // One that knows none of the targets would pass for having nothing to do.
            best = best.max(Some((result.returns.len(), result.silent.len(), master)));
            pings = others;
        }
        Ok(best.map(|(.., master)| master).unwrap_or_default())
    }

    async fn ping_through(
        &self,
        master: &MasterName,
        target: &Target,
    ) -> Result<(MasterName, JobResult), Failure> {
        let ping = RunJob {
            master: master.clone(),
            target: target.clone(),
            ..RunJob::on(Vec::new(), "test.ping", PING_SECONDS)
        };
        Ok((master.clone(), self.call_within(&ping, PATIENCE_WITH_ONE_OF_SEVERAL).await?))
    }
}
