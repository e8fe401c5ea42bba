//! Judging returns without quoting a secret. Only the minion knows its pillar: Salt 3008 keeps none on the master.

use std::collections::BTreeMap;

use natron_schemas::{
    internal::bridge::{MinionReturn, RunJob},
    redact::Secrets,
};
use serde_json::{Value, json};

use super::outcome;
use crate::Bridge;

const PILLAR_SECONDS: u64 = 30;

/// What a job's own arguments could give away. A state's name is no secret.
pub fn in_arguments(job: &RunJob) -> Secrets {
    let mut secrets = Secrets::default();
    let mut named = job.kwargs.clone();
    if job.function.starts_with("state.") {
        named.remove("mods");
    } else {
        secrets.add_all(&job.args.clone().into());
    }
    secrets.add_all(&named.into());
    secrets
}

impl Bridge {
    /// A pillar is asked for only when states have failed.
    pub(super) async fn judge_all(
        &self,
        replies: &BTreeMap<String, Value>,
        known: &Secrets,
    ) -> BTreeMap<String, MinionReturn> {
        let failed =
            replies.iter().filter(|(_, reply)| outcome::needs_pillar(reply)).map(|(id, _)| id.clone());
        let pillars = self.pillars(failed.collect()).await;
        let judge = |(minion, reply): (&String, &Value)| {
            let secrets = if outcome::needs_pillar(reply) {
                pillars.get(minion).and_then(|pillar| known.with_pillar(&pillar["return"]))
            } else {
                Some(known.clone())
            };
            (minion.clone(), outcome::judge(reply, secrets.as_ref()))
        };
        replies.iter().map(judge).collect()
    }

    /// Salt 3008 hides a pillar's values unless it is asked not to, and earlier versions refuse that argument.
    async fn pillars(&self, mut minions: Vec<String>) -> BTreeMap<String, Value> {
        let mut pillars = BTreeMap::new();
        for args in [vec![json!({"unmask": true, "__kwarg__": true})], Vec::new()] {
            if minions.is_empty() {
                break;
            }
            let replies = self.ask(minions, "pillar.items", args, PILLAR_SECONDS).await.unwrap_or_default();
            let (given, refused): (BTreeMap<_, _>, _) =
                replies.into_iter().partition(|(_, reply)| reply["return"].is_object());
            pillars.extend(given);
            minions = refused.into_keys().collect();
        }
        pillars
    }
}
