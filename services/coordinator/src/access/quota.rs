//! `at_most`, under concurrent requests.
//!
//! An actor holds the machines on record that it has made, its fleets, and what its unfinished jobs have reserved. A
//! reservation is a write at the revision that the count was read under, so of two racing jobs one counts again.

use std::collections::BTreeMap;

use natron_access::{Holding, Limit};
use natron_bus::{Bucket, Written};
use natron_schemas::{Failure, JobId, access::Actor, fleet::Fleets, subject};
use serde::{Deserialize, Serialize};

use crate::{Coordinator, record::JobPhase};

/// A stored format.
#[derive(Default, Serialize, Deserialize)]
struct Quota {
    reserved: BTreeMap<JobId, Vec<Holding>>,
    /// Their machines are made by the fleet-controller, so no record names this actor.
    fleets: BTreeMap<String, Holding>,
}

impl Coordinator {
    pub(super) async fn check_limits(
        &self,
        actor: &Actor,
        limits: &[Limit<'_>],
        reserve_for: Option<&JobId>,
    ) -> Result<(), Failure> {
        let store = self.bus.store::<Quota>(Bucket::Access);
        let key = format!("quota.{}", subject::token(&actor.name));
        loop {
            let entry = store.get(&key).await?;
            let mut quota = entry.value.unwrap_or_default();
            // Jobs come first, since one that has finished has left all its machines on record.
            self.drop_finished(&mut quota).await?;
            let held = self.held_by(actor, &mut quota).await?;
            limits.iter().try_for_each(|limit| limit.check(actor, &held))?;
            let Some(job) = reserve_for else { return Ok(()) };
            let reserved = quota.reserved.entry(job.clone()).or_default();
            reserved.extend(limits.iter().flat_map(|limit| limit.wanted.clone()));
            if store.update(&key, &quota, entry.revision).await? != Written::Conflict {
                return Ok(());
            }
        }
    }

    async fn drop_finished(&self, quota: &mut Quota) -> Result<(), Failure> {
        for (id, holdings) in std::mem::take(&mut quota.reserved) {
            if self.jobs.get(&id).await?.is_some_and(|job| job.phase != JobPhase::Finished) {
                quota.reserved.insert(id, holdings);
            } else {
                quota.fleets.extend(holdings.into_iter().filter_map(|it| Some((it.fleet.clone()?, it))));
            }
        }
        Ok(())
    }

    async fn held_by(&self, actor: &Actor, quota: &mut Quota) -> Result<Vec<Holding>, Failure> {
        if !quota.fleets.is_empty() {
            let fleets = self.bus.call(&Fleets::default()).await?;
            quota.fleets.retain(|name, holding| {
                let fleet = fleets.iter().find(|fleet| fleet.summary.name == *name);
                fleet.map(|it| holding.count = it.members.len().max(it.summary.count as usize)).is_some()
            });
        }
        let records = self.all_machines.current().await?;
        let machines = records.values().filter(|machine| {
            machine.spec().is_some_and(|spec| spec.created_by.as_ref() == Some(&actor.name))
                && (machine.holds_something() || !machine.phase().is_at_rest())
        });
        let machines = machines.map(|machine| Holding {
            name: machine.name.to_string(),
            profile: machine.profile().unwrap_or_default().into(),
            fleet: None,
            count: 1,
        });
        Ok(machines.chain(quota.reserved.values().flatten().chain(quota.fleets.values()).cloned()).collect())
    }
}
