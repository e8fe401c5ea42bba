//! Plans for machines that are given an `instance_id`: that instance is named and enrolled, and nothing is launched.

use std::collections::BTreeMap;

use natron_schemas::{
    Failure, MachineName, Placement, code,
    internal::inventory::{CheckNames, Locate, NameCheck, NameStatus, Target},
};

use super::{Plan, Task};
use crate::Coordinator;

impl Coordinator {
    /// Gives each named task its instance, and returns what is wrong with any of them.
    pub(super) async fn find_instances(
        &self,
        plan: &mut Plan,
        wanted: Vec<(MachineName, String)>,
    ) -> Result<Vec<Failure>, Failure> {
        let (mut mistakes, mut takers) = (Vec::new(), BTreeMap::new());
        for (name, id) in wanted {
            let Some(Task::Create(create)) = plan.tasks.get_mut(&name) else { continue };
            if let Some(other) = takers.insert(id.clone(), name.clone()) {
                let message = format!("{other} and {name} have the same instance_id, {id}");
                mistakes.push(Failure::new(code::BAD_CONFIG, message));
                continue;
            }
            match self.find_instance(&name, &id, &create.order.placement).await {
                Ok(target) => {
                    create.kept = target.as_ref().and_then(|target| target.instance.clone());
                    create.existing = target;
                }
                Err(failure) if failure.is(code::UNAVAILABLE) => return Err(failure),
                Err(failure) => mistakes.push(failure.context(format!("the instance_id of {name}"))),
            }
        }
        Ok(mistakes)
    }

    /// None if the name's record holds it already.
    async fn find_instance(
        &self,
        name: &MachineName,
        id: &str,
        placement: &Placement,
    ) -> Result<Option<Target>, Failure> {
        let (provider, location) = (Some(placement.provider.clone()), Some(placement.region.clone()));
        let located = self.bus.call(&Locate { names: vec![id.into()], provider, location }).await?.pop();
        let missing = || Failure::new(code::NOT_FOUND, format!("there is no instance {id} in {placement}"));
        let target = match located.ok_or_else(missing)?.found {
            Ok(target) if target.instance.as_ref().is_some_and(|instance| instance.id == id) => target,
            Err(failure) if !failure.is(code::NOT_FOUND) => return Err(failure),
            _ => return Err(missing()),
        };
        if target.generation.is_some() {
            let taken = format!("{id} is Natron's machine {} already", target.name);
            return if target.name == *name { Ok(None) } else { Err(Failure::new(code::AMBIGUOUS, taken)) };
        }
        let check = NameCheck { name: name.clone(), placement: placement.clone(), own: None, ended: None };
        match self.bus.call(&CheckNames(vec![check])).await?.pop().transpose()? {
            Some(NameStatus::Namesake(other)) if other.id != id => {
                Err(Failure::new(code::AMBIGUOUS, format!("{} has that name already", other.id)))
            }
            _ => Ok(Some(target)),
        }
    }
}
