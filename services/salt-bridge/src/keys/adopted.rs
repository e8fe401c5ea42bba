//! The key of a machine that Natron did not enrol. With `append_domain` it is not the machine's name, but begins with it.

use std::{collections::BTreeSet, time::Duration};

use natron_bus::Bucket;
use natron_schemas::{
    Digest, Failure, MachineName,
    event::Event,
    internal::{
        bridge::{KEEPING_KEYS, RemoveKey},
        machine::MachineRecord,
        resolve::Domains,
    },
};

use super::store::KeyStore;
use crate::Bridge;

/// How long a minion has to show that it is alive.
const PING_SECONDS: u64 = 10;
const RESOLVER_TIMEOUT: Duration = Duration::from_secs(5);
/// A machine that has just been told to end can still answer the first of them.
const PINGS: u32 = 6;
const PING_EVERY: Duration = Duration::from_secs(5);

/// An accepted key that may be the machine's.
#[derive(Debug)]
struct Candidate {
    id: String,
    /// The files would give the machine this id.
    is_expected: bool,
    /// The grains that the master has cached for it hold an address of the machine.
    has_address: bool,
}

/// None unless exactly one is best.
fn best(candidates: &[Candidate]) -> Option<&Candidate> {
    let rank = |candidate: &Candidate| (candidate.has_address, candidate.is_expected);
    let top = candidates.iter().map(rank).max().filter(|top| *top != (false, false))?;
    let mut leaders = candidates.iter().filter(|candidate| rank(candidate) == top);
    leaders.next().filter(|_| leaders.next().is_none())
}

impl Bridge {
    /// None if no key can be told to be the machine's. The choice is noted, since once that key has gone, a
    /// repeated command would choose among the namesakes.
    pub(super) async fn id_of_adopted(&self, ask: &RemoveKey) -> Result<Option<String>, Failure> {
        let choices = self.bus.store::<Vec<String>>(Bucket::Leases);
        let key = self
            .own_key(&format!("adopted-key.{}", Digest::of(&(&ask.step_id.machine, ask.step_id.generation))));
        // Nobody has said that the machine is this master's, and another master's minion can have the same id.
        let is_in_doubt = self.names.own.is_named() && !ask.master.is_named();
        let turn = self.key_turn.lock().await;
        let ids = match KeyStore::lock(&self.master).await? {
            Some(store) => store.accepted_under(&ask.minion).await?,
            None => Vec::new(),
        };
        drop(turn);
        if let Some(chosen) = choices.get(&key).await?.value {
            return Ok(chosen.into_iter().next());
        }
        if ids.is_empty() || (!is_in_doubt && ids.iter().all(|id| *id == ask.minion)) {
            return Ok(Some(ask.minion.clone()));
        }
        let machine = self.bus.machine(&ask.step_id.machine).await?;
        let Some(machine) = machine.filter(|machine| machine.generation == ask.step_id.generation) else {
            return Ok(None);
        };
        // Natron's own machines carry their whole id in a tag.
        if machine.instance().is_some_and(|instance| instance.minion.is_some()) {
            return Ok(Some(ask.minion.clone()));
        }
        let candidates = self.weigh(ids, &ask.minion, &machine).await?;
        let chosen = match best(&candidates) {
            Some(best)
                if best.has_address
                    || (!is_in_doubt && (best.id == ask.minion || self.stops_answering(&best.id).await)) =>
            {
                Some(best.id.clone())
            }
            _ => {
                self.announce_kept(&machine, &candidates).await;
                None
            }
        };
        choices.put(&key, &Vec::from_iter(chosen.clone())).await?;
        Ok(chosen)
    }

    async fn weigh(
        &self,
        ids: Vec<String>,
        name: &str,
        machine: &MachineRecord,
    ) -> Result<Vec<Candidate>, Failure> {
        let expected = self.expected_ids(name, machine).await;
        let addresses: Vec<_> =
            machine.instance().iter().flat_map(|own| own.private_ips.iter().chain(&own.public_ips)).collect();
        let mut candidates = Vec::new();
        for id in ids {
            let as_name = MachineName::from(&id);
            let is_another_machine = as_name != machine.name
                && self.bus.machine(&as_name).await?.is_some_and(|other| other.holds_something());
            if as_name.check_new().is_ok() && !is_another_machine {
                let has_address =
                    self.master.addresses_of(&id).await?.iter().any(|ip| addresses.contains(&ip));
                candidates.push(Candidate { is_expected: expected.contains(&id), has_address, id });
            }
        }
        Ok(candidates)
    }

    async fn expected_ids(&self, name: &str, machine: &MachineRecord) -> BTreeSet<String> {
        let provider = machine.placement().map(|placement| placement.provider.clone()).unwrap_or_default();
        let domains = self.bus.call_within(&Domains { provider }, RESOLVER_TIMEOUT).await;
        let domains = domains.inspect_err(|failure| tracing::warn!("`append_domain` is unknown: {failure}"));
        let id = |domain: Option<String>| domain.map_or(name.into(), |domain| format!("{name}.{domain}"));
        domains.unwrap_or_else(|_| [None].into()).into_iter().map(id).collect()
    }

    /// The machine has ended, so a minion that goes on answering is another's.
    async fn stops_answering(&self, minion: &str) -> bool {
        for _ in 0..PINGS {
            if self.ping(minion, PING_SECONDS).await != Ok(true) {
                return true;
            }
            tokio::time::sleep(PING_EVERY).await;
        }
        false
    }

    async fn announce_kept(&self, machine: &MachineRecord, candidates: &[Candidate]) {
        let ids: Vec<_> = candidates.iter().map(|candidate| candidate.id.as_str()).collect();
        let message =
            format!("left the keys that may be another machine's: {}; see `salt-key -d`", ids.join(", "));
        for job in machine.destroy_jobs().iter().filter(|_| !ids.is_empty()) {
            let event = Event::progress(job.clone(), machine.name.clone(), KEEPING_KEYS, message.clone());
            if let Err(failure) = self.bus.publish_once(Digest::of(&(job, &message)).0, &event).await {
                tracing::warn!(%job, machine = %machine.name, "a progress event was lost: {failure}");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_counts_for_more_than_the_files_and_a_tie_chooses_none() {
        let choice = |facts: &[(bool, bool)]| {
            let candidate = |(id, &(has_address, is_expected)): (u8, _)| Candidate {
                id: id.to_string(),
                is_expected,
                has_address,
            };
            best(&(0..).zip(facts).map(candidate).collect::<Vec<_>>()).map(|best| best.id.clone())
        };
        assert_eq!(choice(&[(false, false), (false, true)]).unwrap(), "1");
        assert_eq!(choice(&[(true, false), (false, true)]).unwrap(), "0");
        assert_eq!(choice(&[(true, false), (true, true)]).unwrap(), "1");
        assert_eq!(choice(&[(false, true), (false, true)]), None);
        assert_eq!(choice(&[(false, false)]), None);
    }
}
