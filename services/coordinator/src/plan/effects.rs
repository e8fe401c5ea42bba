//! All that a plan would do, as one list. Access rules and protection judge this, and not the kind of request. Pure.

use std::collections::BTreeMap;

use natron_schemas::{
    Failure, MachineName,
    internal::{inventory::Target, machine::MachineRecord},
    request::{Action, Amend, Lifetime, Submission},
};

use super::{Create, Plan, Subject, Task};
use crate::actions::new_name;

/// A vacant record stands in for a missing one.
pub type KnownRecords = BTreeMap<MachineName, Result<MachineRecord, Failure>>;

#[derive(Debug, PartialEq)]
pub struct PlannedEffect {
    /// The task that it comes from.
    pub task: MachineName,
    /// None for a function of a provider.
    pub machine: Option<Affected>,
    pub deed: Deed,
}

/// A machine by its own name and profile, whatever the request has called it.
#[derive(Debug, Clone, PartialEq)]
pub struct Affected {
    pub name: MachineName,
    pub profile: Option<String>,
}

#[derive(Debug, PartialEq)]
pub enum Deed {
    /// With the settings that the request gives.
    Create {
        overrides: Vec<String>,
    },
    /// A machine that exists gets today's settings. It may have been made from another profile.
    Resume,
    /// An instance that exists becomes the machine that is created.
    TakeOver,
    Adopt,
    End,
    /// A machine gets an end that it did not have.
    Expire,
    Amend,
    Act(String),
}

impl Plan {
    pub fn effects(&self, request: &Submission, records: &KnownRecords) -> Vec<PlannedEffect> {
        let mut effects = Vec::new();
        for (name, task) in self.tasks.iter().chain(&self.guarded) {
            let record = records.get(name).and_then(|record| record.as_ref().ok());
            let on = |target, deed| vec![(Some(affected(target, record)), deed)];
            let deeds = match (task, request) {
                (Task::Create(create), _) => of_create(name, create, record),
                // It is given a record if it is to be protected.
                (Task::Keep { .. }, _) => match self.wanted.get(name).filter(|create| create.order.protect) {
                    Some(create) => of_create(name, create, record),
                    None => Vec::new(),
                },
                (Task::Destroy(target), _) => on(target, Deed::End),
                (Task::Adopt(target) | Task::Forget(target), _) => on(target, Deed::Adopt),
                (
                    Task::Amend(target),
                    Submission::Amend(Amend { lifetime: Some(Lifetime::Extend(_)), .. }),
                ) if record.is_none_or(|record| record.policy().expiry.is_none()) => {
                    on(target, Deed::Amend).into_iter().chain(on(target, Deed::Expire)).collect()
                }
                (Task::Amend(target), _) => on(target, Deed::Amend),
                (Task::Roll(target, _), _) => on(target, Deed::Act("roll".into())),
                (Task::Act(Subject::Machine(target)), Submission::Action(action)) => {
                    let machine = affected(target, record);
                    // A rename is done to the new name too.
                    let renamed = new_name(action, target).map(|name| Affected { name, ..machine.clone() });
                    let both =
                        [machine].into_iter().chain(renamed).chain(named_by_arguments(action, Some(target)));
                    both.map(|machine| (Some(machine), Deed::Act(action.action.clone()))).collect()
                }
                (Task::Act(Subject::Provider(_)), Submission::Action(action)) => {
                    let reached = [None].into_iter().chain(named_by_arguments(action, None).map(Some));
                    reached.map(|machine| (machine, Deed::Act(action.action.clone()))).collect()
                }
                (Task::Act(_) | Task::Absent | Task::Fail(_), _) => Vec::new(),
            };
            effects.extend(deeds.into_iter().map(|(machine, deed)| PlannedEffect {
                task: name.clone(),
                machine,
                deed,
            }));
        }
        effects
    }
}

/// An argument can lead to any machine, so only a rule that covers the id itself allows it.
fn named_by_arguments<'a>(
    action: &'a Action,
    subject: Option<&'a Target>,
) -> impl Iterator<Item = Affected> + 'a {
    let own = subject.and_then(|target| target.instance.as_ref()).map(|instance| &instance.id);
    let is_own = move |id: &String| {
        own == Some(id)
            || subject.iter().flat_map(|it| &it.instance).flat_map(|it| &it.assets).any(|it| it.id == *id)
    };
    let ids = action.args.iter().filter(|(key, _)| key.ends_with("_id") || *key == "name").map(|(_, id)| id);
    ids.filter(move |id| !is_own(id)).map(|id| Affected { name: id.as_str().into(), profile: None })
}

fn of_create(
    name: &MachineName,
    create: &Create,
    record: Option<&MachineRecord>,
) -> Vec<(Option<Affected>, Deed)> {
    let named =
        |profile: Option<&str>| Some(Affected { name: name.clone(), profile: profile.map(String::from) });
    let own = (named(Some(&create.order.profile)), Deed::Create { overrides: create.overridden.clone() });
    if let Some(update) = &create.order.update {
        let holder = named(record.and_then(MachineRecord::profile));
        let ends = create.order.lifetime.is_some() && update.keys.iter().any(|key| key == "expires");
        let deeds =
            [Some(Deed::Resume), update.adopts.then_some(Deed::TakeOver), ends.then_some(Deed::Expire)];
        return [own]
            .into_iter()
            .chain(deeds.into_iter().flatten().map(|deed| (holder.clone(), deed)))
            .collect();
    }
    let other = match (&create.existing, record.filter(|record| record.holds_something())) {
        (Some(old), _) if create.order.replaces.is_some() => Some((Some(affected(old, record)), Deed::End)),
        (Some(taken), _) => Some((Some(affected(taken, None)), Deed::TakeOver)),
        (None, Some(holder)) => Some((named(holder.profile()), Deed::Resume)),
        (None, None) => None,
    };
    [own].into_iter().chain(other).collect()
}

fn affected(target: &Target, record: Option<&MachineRecord>) -> Affected {
    let instance = target.instance.as_ref();
    match record.and_then(MachineRecord::spec) {
        Some(spec) if target.generation.is_some() => {
            Affected { name: target.name.clone(), profile: spec.profile.clone() }
        }
        _ => Affected {
            name: instance.and_then(|instance| instance.name.as_ref()).unwrap_or(&target.name).clone(),
            profile: instance.and_then(|instance| instance.profile.clone()),
        },
    }
}

#[cfg(test)]
mod tests {
    use natron_schemas::{Driver, Instance, Site};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rename_by_id_is_done_to_the_old_name_and_to_the_new() {
        let placement =
            Site { driver: Driver::EC2, provider: "aws".into(), region: "here".into() }.in_account("1");
        let instance = Some(Instance { name: Some("dev-1".into()), ..Instance::default() });
        let target = Target { name: "i-1".into(), generation: None, placement, instance, minion: None };
        let plan = Plan {
            tasks: [("i-1".into(), Task::Act(Subject::Machine(target.into())))].into(),
            ..Plan::default()
        };
        let body = json!({"job": "j", "action": "rename", "names": ["i-1"], "args": {"newname": "prod-1"}});
        let request = Submission::decode("action", body.to_string().as_bytes()).unwrap();
        let effects = plan.effects(&request, &KnownRecords::new());
        let names: Vec<_> =
            effects.iter().map(|effect| effect.machine.as_ref().unwrap().name.as_str()).collect();
        assert_eq!(names, ["dev-1", "prod-1"]);
    }
}
