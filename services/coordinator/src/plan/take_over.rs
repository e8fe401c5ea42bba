//! Plans for machines that are given an `instance_id`: that instance is named and enrolled, and nothing is launched.

use std::collections::BTreeMap;

use natron_schemas::{
    Failure, MachineName, Placement, code,
    internal::inventory::{CheckNames, Locate, NameCheck, NameStatus, Target},
};

use super::{Plan, Task, create::NAMES_PER_CALL};
use crate::Coordinator;

/// None if the name's record holds the instance already.
type Found = Result<Option<Target>, Failure>;

impl Coordinator {
    /// Gives each named task its instance, and returns what is wrong with any of them.
    pub(super) async fn find_instances(
        &self,
        plan: &mut Plan,
        wanted: Vec<(MachineName, String)>,
    ) -> Result<Vec<(MachineName, Failure)>, Failure> {
        let (mut mistakes, mut takers, mut by_place) =
            (Vec::new(), BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for (name, id) in wanted {
            let Some(Task::Create(create)) = plan.tasks.get(&name) else { continue };
            match takers.insert(id.clone(), name.clone()) {
                Some(other) => {
                    let message = format!("{other} and {name} have the same instance_id, {id}");
                    mistakes.push((name, Failure::new(code::BAD_CONFIG, message)));
                }
                None => by_place.entry(create.order.placement.clone()).or_default().push((name, id)),
            }
        }
        for (placement, wanted) in &by_place {
            for some in wanted.chunks(NAMES_PER_CALL) {
                for ((name, _), found) in some.iter().zip(self.find_in(placement, some).await?) {
                    match (found, plan.tasks.get_mut(name)) {
                        (Ok(target), Some(Task::Create(create))) => {
                            create.kept = target.as_ref().and_then(|target| target.instance.clone());
                            create.existing = target;
                        }
                        (Ok(_), _) => {}
                        (Err(failure), _) if failure.is(code::UNAVAILABLE) => return Err(failure),
                        (Err(failure), _) => mistakes
                            .push((name.clone(), failure.context(format!("the instance_id of {name}")))),
                    }
                }
            }
        }
        Ok(mistakes)
    }

    async fn find_in(
        &self,
        placement: &Placement,
        wanted: &[(MachineName, String)],
    ) -> Result<Vec<Found>, Failure> {
        let (provider, location) = (Some(placement.provider.clone()), Some(placement.region.clone()));
        let names = wanted.iter().map(|(_, id)| id.as_str().into()).collect();
        let located = self.bus.call(&Locate { names, provider, location }).await?;
        let mut found: Vec<_> =
            wanted.iter().zip(located).map(|((name, id), it)| judge(name, id, placement, it.found)).collect();
        let open: Vec<_> =
            wanted.iter().zip(&mut found).filter(|(_, found)| matches!(found, Ok(Some(_)))).collect();
        let check = |name: &MachineName| NameCheck {
            name: name.clone(),
            placement: placement.clone(),
            own: None,
            ended: None,
        };
        let statuses =
            self.bus.call(&CheckNames(open.iter().map(|((name, _), _)| check(name)).collect())).await?;
        for (((_, id), found), status) in open.into_iter().zip(statuses) {
            match status {
                Ok(NameStatus::Namesake(other)) if other.id != *id => {
                    *found = Err(Failure::new(code::AMBIGUOUS, format!("{} has that name already", other.id)))
                }
                Ok(_) => {}
                Err(failure) => *found = Err(failure),
            }
        }
        Ok(found)
    }
}

fn judge(name: &MachineName, id: &str, placement: &Placement, located: Result<Target, Failure>) -> Found {
    let target = match located {
        Ok(target) if target.instance.as_ref().is_some_and(|instance| instance.id == id) => target,
        Err(failure) if !failure.is(code::NOT_FOUND) => return Err(failure),
        _ => return Err(Failure::new(code::NOT_FOUND, format!("there is no instance {id} in {placement}"))),
    };
    match target.generation {
        None => Ok(Some(target)),
        Some(_) if target.name == *name => Ok(None),
        Some(_) => {
            Err(Failure::new(code::AMBIGUOUS, format!("{id} is Natron's machine {} already", target.name)))
        }
    }
}
