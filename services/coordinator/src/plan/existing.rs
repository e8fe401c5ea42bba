//! Plans for machines that exist: each name is resolved to exactly one target.

use natron_schemas::{
    Code, Failure, MachineName,
    internal::{
        inventory::{Located, Surveyed, Target},
        machine::MachineRecord,
        resolve::SiteList,
    },
    request::Roll,
};

use super::{KnownRecords, Plan, Subject, Task};

/// What an installation is called until somebody names it.
const UNNAMED: &str = "default";

impl Plan {
    pub fn of_destroy(located: Vec<Located>, missing_ok: bool) -> Self {
        let task = |found: Result<Target, Failure>| match found {
            Ok(target) => Task::Destroy(target),
            Err(failure) if missing_ok && failure.is(Code::NotFound) => Task::Absent,
            Err(failure) => Task::Fail(failure),
        };
        plan_of(located, task)
    }

    pub fn of_forgetting(records: KnownRecords) -> Self {
        let mut plan = Plan::default();
        for (name, record) in records {
            for membership in record.iter().flat_map(|record| &record.service.memberships) {
                plan.warnings.push(format!(
                    "{name} stays in {}, and Natron will not take it out",
                    membership.balancer
                ));
            }
            let target = record.and_then(|record| match record.owner() {
                owner if record.machine.is_some() && (owner.is_fleet() || owner.is_group()) => {
                    Err(Failure::new(Code::OwnedByAnother, format!("{name} is a member of {owner}")))
                }
                _ => record
                    .target_or_leftovers()
                    .ok_or_else(|| Failure::new(Code::NotFound, format!("Natron has no record of {name}"))),
            });
            plan.tasks.insert(name, target.map_or_else(Task::Fail, Task::Forget));
        }
        plan
    }

    pub fn of_roll(roll: &Roll, records: KnownRecords) -> Self {
        let task = |record: MachineRecord| match record.target() {
            Some(target) if record.owner() == roll.owner => Task::Roll(target, roll.task.clone()),
            _ => Task::Absent,
        };
        let tasks = records.into_iter().map(|(name, record)| (name, record.map_or_else(Task::Fail, task)));
        Plan { tasks: tasks.collect(), ..Plan::default() }
    }

    pub fn of_amendment(located: Vec<Located>) -> Self {
        plan_of(located, |found| found.map_or_else(Task::Fail, Task::Amend))
    }

    pub fn of_action(located: Vec<Located>) -> Self {
        let task = |found: Result<Target, Failure>| match found {
            Ok(target) if target.instance.is_some() => Task::Act(Subject::Machine(target.into())),
            Ok(target) => {
                Task::Fail(Failure::new(Code::NotFound, format!("{} has no instance", target.name)))
            }
            Err(failure) => Task::Fail(failure),
        };
        plan_of(located, task)
    }

    /// For an action on a provider, which the request has called `asked`.
    pub fn of_function(asked: &str, list: SiteList) -> Result<Self, Failure> {
        let Some(site) = list.sites.first() else {
            let none =
                Failure::new(Code::UnknownProvider, format!("the provider {asked} has no cloud to ask"));
            return Err(Failure::join(list.unreadable).unwrap_or(none));
        };
        if let Some(other) = list.sites.iter().find(|other| other.provider != site.provider) {
            let message =
                format!("{asked} means both {} and {}; name one provider", site.provider, other.provider);
            return Err(Failure::new(Code::Ambiguous, message));
        }
        let task = (MachineName::from(&site.provider), Task::Act(Subject::Provider(site.clone())));
        Ok(Plan { tasks: [task].into(), ..Plan::default() })
    }

    /// A hard map destroys every named machine that it lacks, other than another installation's or a group's.
    pub fn destroy_unmapped(&mut self, installation: &str, survey: Surveyed) -> Result<(), Failure> {
        if let Some(failure) = Failure::join(survey.unreadable) {
            return Err(failure.context("a hard map needs the whole list of machines"));
        }
        let is_unmapped = |target: &Target| match (&target.instance, target.generation) {
            (Some(instance), None) => {
                instance.installation.as_ref().is_none_or(|other| other == installation)
                    && instance.group.is_none()
                    && instance.name.as_ref().is_some_and(|name| !self.tasks.contains_key(name))
            }
            _ => !self.tasks.contains_key(&target.name),
        };
        let unmapped: Vec<_> = survey.targets.into_iter().filter(is_unmapped).collect();
        let is_in_doubt = |target: &&Target| {
            target.generation.is_none()
                && target.instance.as_ref().is_some_and(|it| it.installation.is_some())
        };
        if let Some(Target { name, .. }) =
            unmapped.iter().find(is_in_doubt).filter(|_| installation == UNNAMED)
        {
            let message = format!(
                "{name} has Natron's tags and no record here, so it may belong to another installation that has no name \
                 either. Set `natron.installation` or, if it is this one's, run `natron inventory rebuild`"
            );
            return Err(Failure::new(Code::Ambiguous, message));
        }
        self.tasks.extend(unmapped.into_iter().map(|target| (target.name.clone(), Task::Destroy(target))));
        Ok(())
    }
}

fn plan_of(located: Vec<Located>, task: impl Fn(Result<Target, Failure>) -> Task) -> Plan {
    let tasks = located.into_iter().map(|Located { asked, found }| {
        (found.as_ref().map_or(asked, |target| target.name.clone()), task(found))
    });
    Plan { tasks: tasks.collect(), ..Plan::default() }
}
