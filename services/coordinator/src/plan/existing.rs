//! Plans for machines that exist: each name is resolved to exactly one target.

use natron_schemas::{
    Failure, MachineName, code,
    internal::{
        inventory::{Locate, Located, Survey, Target},
        resolve::Sites,
    },
    request::{Action, Amend, Destroy},
};

use super::{Plan, Subject, Task};
use crate::Coordinator;

impl Coordinator {
    pub(super) async fn plan_destroy(&self, destroy: &Destroy) -> Result<Plan, Failure> {
        let Destroy { names, provider, location, missing_ok, .. } = destroy.clone();
        let task = |found: Result<Target, Failure>| match found {
            Ok(target) => Task::Destroy(target),
            Err(failure) if missing_ok && failure.is(code::NOT_FOUND) => Task::Absent,
            Err(failure) => Task::Fail(failure),
        };
        Ok(plan_of(self.bus.call(&Locate { names, provider, location }).await?, task))
    }

    pub(super) async fn plan_amendment(&self, amend: &Amend) -> Result<Plan, Failure> {
        let located =
            self.bus.call(&Locate { names: amend.names.clone(), provider: None, location: None }).await?;
        Ok(plan_of(located, |found| found.map_or_else(Task::Fail, Task::Amend)))
    }

    pub(super) async fn plan_action(&self, action: &Action) -> Result<Plan, Failure> {
        let Action { names, provider, location, .. } = action.clone();
        if names.is_empty() {
            return self.plan_function(Sites { provider, location }).await;
        }
        let task = |found: Result<Target, Failure>| match found {
            Ok(target) if target.instance.is_some() => Task::Act(Subject::Machine(target)),
            Ok(target) => {
                Task::Fail(Failure::new(code::NOT_FOUND, format!("{} has no instance", target.name)))
            }
            Err(failure) => Task::Fail(failure),
        };
        Ok(plan_of(self.bus.call(&Locate { names, provider, location }).await?, task))
    }

    async fn plan_function(&self, wanted: Sites) -> Result<Plan, Failure> {
        let list = self.bus.call(&wanted).await?;
        let asked = wanted.provider.unwrap_or_default();
        let Some(site) = list.sites.first() else {
            let none =
                Failure::new(code::UNKNOWN_PROVIDER, format!("the provider {asked} has no cloud to ask"));
            return Err(Failure::join(list.unreadable).unwrap_or(none));
        };
        if let Some(other) = list.sites.iter().find(|other| other.provider != site.provider) {
            let message =
                format!("{asked} means both {} and {}; name one provider", site.provider, other.provider);
            return Err(Failure::new(code::AMBIGUOUS, message));
        }
        let task = (MachineName::from(&site.provider), Task::Act(Subject::Provider(site.clone())));
        Ok(Plan { tasks: [task].into(), ..Plan::default() })
    }

    /// A hard map destroys every named machine that it lacks, other than another installation's.
    pub(super) async fn add_unmapped(&self, plan: &mut Plan) -> Result<(), Failure> {
        let survey = self.bus.call(&Survey { provider: None }).await?;
        if let Some(failure) = Failure::join(survey.unreadable) {
            return Err(failure.context("a hard map needs the whole list of machines"));
        }
        let is_unmapped = |target: &Target| match (&target.instance, target.generation) {
            (Some(instance), None) => {
                instance.installation.as_ref().is_none_or(|installation| *installation == self.installation)
                    && instance.name.as_ref().is_some_and(|name| !plan.tasks.contains_key(name))
            }
            _ => !plan.tasks.contains_key(&target.name),
        };
        let unmapped: Vec<_> = survey.targets.into_iter().filter(is_unmapped).collect();
        plan.tasks.extend(unmapped.into_iter().map(|target| (target.name.clone(), Task::Destroy(target))));
        Ok(())
    }
}

fn plan_of(located: Vec<Located>, task: impl Fn(Result<Target, Failure>) -> Task) -> Plan {
    let tasks = located.into_iter().map(|Located { asked, found }| {
        (found.as_ref().map_or(asked, |target| target.name.clone()), task(found))
    });
    Plan { tasks: tasks.collect(), ..Plan::default() }
}
