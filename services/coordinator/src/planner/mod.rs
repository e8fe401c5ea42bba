//! Gathers what a plan needs to know, step by step, and changes nothing. Every decision is in [`crate::plan`].

mod change;
mod create;

use futures::{StreamExt, TryStreamExt, stream};
use natron_schemas::{
    Code, Failure, MachineName, Owner, Time,
    internal::{
        inventory::{Locate, Located, Survey},
        machine::MachineRecord,
        resolve::Sites,
    },
    request::{Action, Apply, Destroy, Submission},
};

use crate::{
    Coordinator,
    plan::{KnownRecords, Plan, Purpose, as_map},
};

const AT_ONCE: usize = 64;
/// For more, it is quicker to keep a copy of all records. A fleet's requests stay below this.
const MOST_READ_SINGLY: usize = 256;

impl Coordinator {
    pub(crate) async fn plan(&self, request: &Submission, purpose: Purpose) -> Result<Plan, Failure> {
        let mut plan = match request {
            Submission::Provision(provision) => self.plan_map(&as_map(provision), purpose, false).await?,
            Submission::Apply(apply) => match &apply.owner {
                Some(owner) => self.plan_owned_map(apply, owner, purpose).await?,
                None => self.plan_map(apply, purpose, false).await?,
            },
            Submission::Retry(retry) => self.plan_retry(retry, purpose).await?,
            Submission::Replace(replace) => self.plan_replace(replace, purpose).await?,
            Submission::Destroy(destroy) => self.plan_destroy(destroy).await?,
            Submission::Release(release) => {
                return Ok(Plan::of_release(self.records_of(release.names.clone()).await?));
            }
            Submission::Roll(roll) => Plan::of_roll(roll, self.records_of(roll.names.clone()).await?),
            Submission::Forget(forget) => Plan::of_forgetting(self.records_of(forget.names.clone()).await?),
            Submission::Amend(amend) => Plan::of_amendment(self.locate(amend.names.clone()).await?),
            Submission::Action(action) => self.plan_action(action).await?,
            Submission::Adopt(adopt) => {
                let survey = self.bus.call(&Survey { provider: adopt.provider.clone() }).await?;
                Plan::of_adoption(adopt, &self.installation, survey)
            }
            _ => Plan::default(),
        };
        let claimed = self.records_of(plan.claimed_names()).await?;
        plan.spare_others_machines(&claimed);
        self.carry_what_is_left(&mut plan, &claimed).await?;
        let ended = self.records_of(plan.recorded_ends(request)).await?;
        plan.spare_guarded(request, ended);
        plan.split_into_batches(request)?;
        Ok(plan)
    }

    async fn plan_owned_map(&self, map: &Apply, owner: &Owner, purpose: Purpose) -> Result<Plan, Failure> {
        let mut plan = self.plan_map(map, purpose, map.replace || map.update || map.adopt).await?;
        plan.claim_for(owner, map);
        if map.replace && owner.is_fleet() {
            let members = plan.take_existing();
            self.replace(&mut plan, members, map.discard_data).await?;
            return Ok(plan);
        }
        self.find_drift(&mut plan).await?;
        if map.replace {
            let drifted = plan.take_drifted();
            self.replace(&mut plan, drifted, map.discard_data).await?;
        }
        if map.update || map.replace || map.adopt {
            self.update_kept(&mut plan, map).await?;
        }
        if !map.adopt {
            plan.spare_strangers(owner);
        }
        if map.prune {
            plan.prune(map, owner, &*self.all_machines.current().await?)?;
        }
        Ok(plan)
    }

    async fn plan_destroy(&self, destroy: &Destroy) -> Result<Plan, Failure> {
        let Destroy { names, provider, location, missing_ok, owner, .. } = destroy.clone();
        Ok(match owner {
            Some(owner) => Plan::of_own_destroy(&owner, self.records_of(names).await?),
            None => Plan::of_destroy(self.bus.call(&Locate { names, provider, location }).await?, missing_ok),
        })
    }

    async fn plan_action(&self, action: &Action) -> Result<Plan, Failure> {
        let Action { names, provider, location, .. } = action.clone();
        if names.is_empty() {
            let question = Sites { provider, location };
            let sites = self.bus.call(&question).await?;
            return Plan::of_function(&question.provider.unwrap_or_default(), sites);
        }
        let plan = Plan::of_action(self.bus.call(&Locate { names, provider, location }).await?);
        if let Some(rename) = plan.rename(action)? {
            rename.check_owner(self.bus.machine(&rename.target.name).await?)?;
            let namesake = self.bus.call(&rename.look_up()).await?.pop();
            rename.check_name(namesake, self.bus.machine(&rename.name).await?)?;
        }
        Ok(plan)
    }

    async fn locate(&self, names: Vec<MachineName>) -> Result<Vec<Located>, Failure> {
        self.bus.call(&Locate { names, provider: None, location: None }).await
    }

    /// One that is damaged fails only its own name.
    pub(crate) async fn records_of(&self, names: Vec<MachineName>) -> Result<KnownRecords, Failure> {
        if names.len() > MOST_READ_SINGLY {
            let all = self.all_machines.current().await?;
            let known = |name: MachineName| {
                let record = all
                    .unreadable
                    .get(&name)
                    .cloned()
                    .map_or_else(|| Ok(as_found(&name, all.get(&name).cloned())), Err);
                (name, record)
            };
            return Ok(names.into_iter().map(known).collect());
        }
        let read = |name: MachineName| async move {
            match self.machines.store.for_update(&name.token()).await {
                Ok(entry) => {
                    let record = as_found(&name, entry.value.map(|record| record.state));
                    Ok((name, Ok(record)))
                }
                Err(failure) if failure.is(Code::DamagedRecord) => Ok((name, Err(failure))),
                Err(failure) => Err(failure),
            }
        };
        stream::iter(names).map(read).buffered(AT_ONCE).try_collect().await
    }
}

/// The record as a job would find it.
fn as_found(name: &MachineName, record: Option<MachineRecord>) -> MachineRecord {
    record.map_or_else(|| MachineRecord::vacant(name.clone(), Time::now()), MachineRecord::without_upkeep)
}
