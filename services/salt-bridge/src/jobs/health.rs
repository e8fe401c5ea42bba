//! Asking many minions how they are.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use natron_schemas::{
    Failure,
    internal::bridge::{CheckMinions, Ping, RunJob, Target},
};

use super::secrets;
use crate::Bridge;

/// Bounds the burst of returns that the master gets.
const MINIONS_PER_JOB: usize = 250;
const JOBS_AT_ONCE: usize = 4;
const PING_SECONDS: u64 = 10;

impl Bridge {
    pub async fn check_minions(
        &self,
        CheckMinions(job): CheckMinions,
    ) -> Result<BTreeMap<String, String>, Failure> {
        let Target::Minions(minions) = &job.target else { return Ok(BTreeMap::new()) };
        let batch =
            |some: &[String]| RunJob { target: Target::Minions(some.to_vec()), once: None, ..job.clone() };
        let batches: Vec<_> = minions.chunks(MINIONS_PER_JOB).map(batch).collect();
        let asking = stream::iter(batches).map(|batch| async move { self.replies_to(&batch).await });
        let replies: Vec<_> = asking.buffer_unordered(JOBS_AT_ONCE).try_collect().await?;
        let replies: BTreeMap<_, _> = replies.into_iter().flatten().collect();
        let verdicts = self.judge_all(&replies, &secrets::in_arguments(&job)).await;
        let problem = |minion: &String| match replies.get(minion) {
            None => Some(format!("it did not answer {} in {} s", job.function, job.timeout_seconds)),
            Some(reply) if reply["return"] == false => Some(format!("{} returned False", job.function)),
            // Salt's `http` functions report a failure so, with a return code of 0. Its text could quote the arguments.
            Some(reply) if reports_error(&reply["return"]) => {
                let status = reply["return"]["status"].as_u64().filter(|status| *status > 0);
                let status = status.map(|status| format!(", with the status {status}")).unwrap_or_default();
                Some(format!("{} returned an error{status}", job.function))
            }
            Some(_) => Some(format!("{}: {}", job.function, verdicts.get(minion)?.problem.as_ref()?)),
        };
        Ok(minions.iter().filter_map(|minion| Some((minion.clone(), problem(minion)?))).collect())
    }

    pub async fn ping_all(&self, Ping { mut minions, .. }: Ping) -> Result<Vec<String>, Failure> {
        let silent =
            self.check_minions(CheckMinions(RunJob::on(minions.clone(), "test.ping", PING_SECONDS))).await?;
        minions.retain(|minion| !silent.contains_key(minion));
        Ok(minions)
    }
}

fn reports_error(returned: &serde_json::Value) -> bool {
    let has_error =
        |key| returned.get(key).is_some_and(|error| !error.is_null() && *error != false && *error != "");
    has_error("error") || has_error("Error") || returned["result"] == false
}
