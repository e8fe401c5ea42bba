//! What a caller may read. A rule with `profiles` or `names` shows only the machines that it covers.
//!
//! Every question that needs the right `read` is asked through [`Caller::read`], so none can skip its filter.

use std::collections::HashSet;

use natron_access::Scope;
use natron_client::{UNPAGED, results::Logs};
use natron_schemas::{
    Call, Code, Failure, JobId, MachineName,
    access::Intent,
    fleet::{FleetChange, FleetPlan, Fleets, Names, Revisions},
    history::History,
    images::Images,
    internal::{
        bridge::{ListKeys, Ping},
        gateway::JobsInReach,
        groups::GroupUserData,
        resolve::{ListMasters, Sites},
    },
    query::{
        Change, Config, Explain, Inspect, JobView, Jobs, MachinePage, MachineView, Machines, Plan, PlanPage,
    },
    reactor::{Firings, Rules},
    request::Submission,
};

use crate::caller::Caller;

/// How far back a limited reader's history is searched.
const HISTORY_SEARCHED: u32 = 100_000;

pub trait Readable: Call {
    /// For a caller whose scope is not everything. Unless a question says how, it is refused.
    fn read_within(
        self,
        caller: &Caller,
        _: &Scope,
    ) -> impl Future<Output = Result<Self::Reply, Failure>> + Send {
        std::future::ready(Err(caller.out_of_reach("this")))
    }
}

impl Caller {
    pub async fn read<Q: Readable>(&self, question: Q) -> Result<Q::Reply, Failure> {
        let scope = self.scope()?;
        if scope.is_everything() {
            self.client.query(&question).await
        } else {
            question.read_within(self, &scope).await
        }
    }

    pub async fn machines(&self, question: Machines) -> Result<MachinePage, Failure> {
        self.read(Machines { limit: UNPAGED, ..question }).await
    }

    pub async fn jobs(&self, job: Option<JobId>) -> Result<Vec<JobView>, Failure> {
        Ok(self.read(Jobs { job, after: None, limit: UNPAGED }).await?.jobs)
    }

    pub async fn plan(&self, request: &Submission) -> Result<PlanPage, Failure> {
        let request = request.clone();
        let actor = Some(self.actor.clone());
        self.read(Plan { request, actor, after: None, limit: UNPAGED }).await
    }

    pub async fn logs(&self, name: &MachineName) -> Result<Logs, Failure> {
        self.check_machine(name, &self.scope()?).await?;
        self.client.logs(name).await
    }

    /// By its record. With none, its profile is unknown.
    async fn check_machine(&self, name: &MachineName, scope: &Scope) -> Result<(), Failure> {
        if scope.has_machine(name.as_str(), None) {
            return Ok(());
        }
        let record = if name.check_new().is_ok() { self.app.bus.machine(name).await? } else { None };
        if scope.has_machine(name.as_str(), record.as_ref().and_then(|record| record.profile())) {
            return Ok(());
        }
        Err(self.out_of_reach(name))
    }

    fn out_of_reach(&self, what: impl std::fmt::Display) -> Failure {
        let message = format!(
            "{} may not read {what:.80}: their rules with `read` cover only some profiles or names",
            self.actor
        );
        Failure::new(Code::Forbidden, message)
    }
}

impl Readable for Rules {}
impl Readable for Firings {}
impl Readable for natron_schemas::reactor::Pending {}
impl Readable for GroupUserData {}
impl Readable for ListKeys {}

impl Readable for Sites {
    async fn read_within(self, caller: &Caller, _: &Scope) -> Result<Self::Reply, Failure> {
        caller.client.query(&self).await
    }
}

impl Readable for Config {
    async fn read_within(self, caller: &Caller, scope: &Scope) -> Result<Self::Reply, Failure> {
        let mut view = caller.client.query(&self).await?;
        view.profiles.retain(|profile, _| scope.has_profile(profile));
        Ok(view)
    }
}

impl Readable for Images {
    async fn read_within(self, caller: &Caller, scope: &Scope) -> Result<Self::Reply, Failure> {
        let mut list = caller.client.query(&self).await?;
        list.images.retain(|image| scope.has_profile(&image.profile));
        Ok(list)
    }
}

impl Readable for Machines {
    async fn read_within(self, caller: &Caller, scope: &Scope) -> Result<Self::Reply, Failure> {
        // Paged here, since a page's cursor is the name of a machine.
        let limit = self.limit;
        let mut all = caller.client.machines(self).await?;
        all.machines.retain(|it| scope.has_machine(it.name.as_str(), it.profile.as_deref()));
        (all.machines, all.next) =
            natron_schemas::query::page(all.machines, MachineView::cursor, None, limit);
        Ok(all)
    }
}

impl Readable for Jobs {
    async fn read_within(self, caller: &Caller, _: &Scope) -> Result<Self::Reply, Failure> {
        let reader = caller.actor.name.clone();
        let reach = caller.reads.clone()?;
        caller.client.query(&JobsInReach { reader, reach, question: self }).await
    }
}

impl Readable for Explain {
    async fn read_within(self, caller: &Caller, scope: &Scope) -> Result<Self::Reply, Failure> {
        caller.check_machine(&self.name, scope).await?;
        caller.client.query(&self).await
    }
}

impl Readable for Inspect {
    async fn read_within(self, caller: &Caller, scope: &Scope) -> Result<Self::Reply, Failure> {
        // An argument such as `instance_id` can lead anywhere, and so can a function that is no catalogue.
        if !self.args.is_empty() || (self.names.is_empty() && !self.action.starts_with("avail_")) {
            return Err(caller.out_of_reach(format!("`{}` in this form", self.action)));
        }
        if !self.names.is_empty() {
            let provider = self.provider.clone();
            let location = self.location.clone();
            let question = Machines { names: self.names.clone(), provider, location, ..Machines::default() };
            let found = caller.client.machines(question).await?.machines;
            for name in &self.names {
                // An instance id is no machine's name, and so has no namesake here.
                let mut namesakes = found.iter().filter(|it| it.name == *name).peekable();
                if namesakes.peek().is_none()
                    || !namesakes.all(|it| scope.has_machine(name.as_str(), it.profile.as_deref()))
                {
                    return Err(caller.out_of_reach(name));
                }
            }
        }
        caller.client.query(&self).await
    }
}

impl Readable for Plan {
    async fn read_within(self, caller: &Caller, scope: &Scope) -> Result<Self::Reply, Failure> {
        // Even a plan's errors tell of a profile.
        if let Submission::Provision(provision) = &self.request
            && !scope.has_profile(&provision.profile)
        {
            return Err(caller.out_of_reach(format!("the profile {}", provision.profile)));
        }
        let mut page = caller.client.query(&self).await?;
        for change in &mut page.changes {
            let Change { name, verb, profile, .. } = &*change;
            // An instance that exists may have been made from another profile than the one that is asked for.
            let is_new = change.instance.is_none();
            let is_shown = (profile.is_none() && !is_new
                || scope.has_machine(name.as_str(), profile.as_deref()))
                && (is_new || caller.check_machine(name, scope).await.is_ok());
            if !is_shown {
                let error = change.error.as_ref().map(|_| caller.out_of_reach(name));
                *change = Change { error, replaces: change.replaces, ..Change::new(name.clone(), *verb) };
                page.warnings.clear();
            }
        }
        Ok(page)
    }
}

impl Readable for History {
    async fn read_within(self, caller: &Caller, scope: &Scope) -> Result<Self::Reply, Failure> {
        let limit = self.limit.unwrap_or(History::USUAL_LIMIT) as usize;
        let mut page = caller.client.query(&History { limit: Some(HISTORY_SEARCHED), ..self }).await?;
        page.entries.retain(|entry| {
            entry.actor == caller.actor.name
                || entry
                    .name
                    .as_ref()
                    .is_some_and(|name| scope.has_machine(name.as_str(), entry.profile.as_deref()))
        });
        let left_out = page.entries.drain(..page.entries.len().saturating_sub(limit)).count();
        page.has_more |= left_out > 0;
        Ok(page)
    }
}

fn has_fleet(scope: &Scope, names: &Names, profile: &str) -> bool {
    scope.has_machine(names.with(if names.are_numbered() { "1" } else { "{id}" }).as_str(), Some(profile))
}

impl Readable for Fleets {
    async fn read_within(self, caller: &Caller, scope: &Scope) -> Result<Self::Reply, Failure> {
        let mut fleets = caller.client.query(&self).await?;
        fleets.retain(|fleet| has_fleet(scope, &fleet.names, &fleet.summary.profile));
        match self.name {
            Some(name) if fleets.is_empty() => Err(caller.out_of_reach(format!("the fleet {name}"))),
            _ => Ok(fleets),
        }
    }
}

impl Readable for ListMasters {
    async fn read_within(self, caller: &Caller, _: &Scope) -> Result<Self::Reply, Failure> {
        caller.client.query(&self).await
    }
}

impl Readable for Revisions {
    async fn read_within(self, caller: &Caller, scope: &Scope) -> Result<Self::Reply, Failure> {
        Fleets { name: Some(self.name.clone()) }.read_within(caller, scope).await?;
        caller.client.query(&self).await
    }
}

impl Readable for FleetPlan {
    async fn read_within(self, caller: &Caller, scope: &Scope) -> Result<Self::Reply, Failure> {
        let fleet = Fleets { name: Some(self.request.name.clone()) }.read_within(caller, scope).await;
        let hidden = match (fleet, &self.request.change) {
            (Err(failure), _) if !failure.is(Code::NotFound) => failure,
            (_, FleetChange::Apply(spec)) if !has_fleet(scope, &spec.names, &spec.profile) => {
                caller.out_of_reach(format!("such machines of the profile {}", spec.profile))
            }
            _ => return caller.client.query(&self).await,
        };
        // The change itself is most likely refused too, and that refusal names the rule.
        let change = Intent::Request(Submission::Fleet(self.request).into());
        caller.client.can_i(change).await?.into_result()?;
        Err(hidden)
    }
}

impl Readable for Ping {
    async fn read_within(mut self, caller: &Caller, scope: &Scope) -> Result<Self::Reply, Failure> {
        let records = Machines { records_only: true, limit: UNPAGED, ..Machines::default() };
        let own = records.read_within(caller, scope).await?.machines;
        let own: HashSet<_> = own.into_iter().filter_map(|it| it.minion).collect();
        self.minions.retain(|minion| own.contains(minion));
        caller.client.query(&self).await
    }
}
