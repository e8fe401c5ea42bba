//! What the resolver, the clouds and the inventory are asked about machines that are to be made.

use futures::{StreamExt, future::try_join_all, stream};
use natron_schemas::{
    Failure, JobId, MachineName,
    internal::{
        balancer::{CloudBalancer, DescribeTargets, Target, TargetState},
        cloud::{Listing, Prepare},
        inventory::{CheckNames, Survey},
        resolve::{Resolve, Resolved, UnpreparedLaunch, Wanted},
    },
    request::{Apply, Retry},
};

use super::AT_ONCE;
use crate::{
    Coordinator,
    plan::{Draft, LookUp, NAMES_PER_CALL, Plan, Purpose, Task, Unlaunchable, check_resolved, to_resolve},
};

impl Coordinator {
    /// With `looks_ahead`, even a plan that is run at once finds out which machines exist.
    pub(super) async fn plan_map(
        &self,
        map: &Apply,
        purpose: Purpose,
        looks_ahead: bool,
    ) -> Result<Plan, Failure> {
        let resolved = self.bus.call(&to_resolve(map, purpose)?).await?;
        check_resolved(map, &resolved)?;
        let mut plan = self.plan_creates(&map.job, resolved).await?;
        // Each machine looks its own name up in any case, once it has claimed it.
        if purpose != Purpose::Run || map.confirmed.is_some() || looks_ahead {
            self.predict_look_ups(&mut plan).await?;
        }
        if map.hard {
            plan.destroy_unmapped(&self.installation, self.bus.call(&Survey { provider: None }).await?)?;
        }
        plan.check_size()?;
        Ok(plan)
    }

    pub(super) async fn plan_retry(&self, retry: &Retry, purpose: Purpose) -> Result<Plan, Failure> {
        let mut plan = self.resolve_again(&retry.job, &retry.names, purpose).await?;
        let required = self.records_of(plan.required_outside()).await?;
        plan.restore_order(&required)?;
        if purpose != Purpose::Run {
            self.predict_look_ups(&mut plan).await?;
            self.find_drift(&mut plan).await?;
        }
        Ok(plan)
    }

    /// Each machine as it was asked for, under today's files.
    pub(super) async fn resolve_again(
        &self,
        job: &JobId,
        names: &[MachineName],
        purpose: Purpose,
    ) -> Result<Plan, Failure> {
        let mut plan = Plan::default();
        let declarations = plan.declarations(self.records_of(names.to_vec()).await?);
        let asked: Vec<_> =
            declarations.iter().map(|(name, it)| (name.clone(), it.template.clone())).collect();
        for some in asked.chunks(NAMES_PER_CALL) {
            let question = Resolve { wanted: Wanted::Again(some.into()), preview: purpose == Purpose::Show };
            plan.extend(self.plan_creates(job, self.bus.call(&question).await?).await?);
        }
        plan.restore_declarations(declarations);
        Ok(plan)
    }

    pub(crate) async fn plan_creates(&self, job: &JobId, resolved: Resolved) -> Result<Plan, Failure> {
        let prepare = |UnpreparedLaunch { site, settings }| async move {
            self.bus.call(&Prepare { site, settings, replaces: None }).await
        };
        let prepared = stream::iter(resolved.launches.clone()).map(prepare).buffered(AT_ONCE).collect().await;
        let (mut draft, unlaunchable) = Draft::new(job, resolved, prepared);
        for machines in unlaunchable {
            let listing = self.list_unlaunchable(&machines).await;
            draft.keep_or_refuse(machines, listing);
        }
        for mut take_overs in draft.take_overs() {
            take_overs.judge_instances(self.bus.call(&take_overs.to_locate()).await?);
            take_overs.judge_names(self.bus.call(&take_overs.to_check()).await?);
            draft.take_over(take_overs)?;
        }
        let mut plan = draft.finish()?;
        self.find_balancers(&mut plan).await?;
        Ok(plan)
    }

    /// A machine must not be launched, or an old one taken away, for a balancer that is not there or a DNS name that is another's.
    async fn find_balancers(&self, plan: &mut Plan) -> Result<(), Failure> {
        for ((placement, balancer), (origin, mut names)) in plan.balancers.clone() {
            let ask = async |names: &[MachineName]| {
                let unlaunched = |name: &MachineName| Target {
                    machine: name.clone(),
                    instance: String::new(),
                    address: None,
                };
                let targets = names.iter().map(unlaunched).collect();
                let question =
                    DescribeTargets { placement: placement.clone(), balancer: balancer.clone(), targets };
                self.bus.call(&question).await.map_err(|failure| failure.context(&origin))
            };
            ask(&[]).await?;
            names.retain(|_| matches!(balancer, CloudBalancer::Dns(_)));
            for some in names.chunks(NAMES_PER_CALL) {
                for (name, state) in some.iter().zip(ask(some).await?) {
                    if let TargetState::Taken(why) = state {
                        plan.tasks.insert(name.clone(), Task::Fail(why.context(&origin)));
                    }
                }
            }
        }
        Ok(())
    }

    /// Any failure here gives way to the one that makes the machines unlaunchable.
    async fn list_unlaunchable(&self, machines: &Unlaunchable) -> Option<Listing> {
        let records = self.records_of(machines.names()).await.ok()?;
        self.bus.call(&machines.to_list(&records)?).await.ok()
    }

    /// Turns each create into what would come of it now.
    pub(super) async fn predict_look_ups(&self, plan: &mut Plan) -> Result<(), Failure> {
        let records = self.records_of(plan.claimed_names()).await?;
        let look_ups = plan.predict_from_records(records);
        let checks = |some: &[LookUp]| CheckNames(some.iter().map(|look_up| look_up.check.clone()).collect());
        let questions = Vec::from_iter(look_ups.chunks(NAMES_PER_CALL).map(checks));
        let answers = try_join_all(questions.iter().map(|question| self.bus.call(question))).await?;
        for (look_up, status) in look_ups.iter().zip(answers.into_iter().flatten()) {
            plan.predict_from_cloud(look_up, status);
        }
        Ok(())
    }
}
