//! Two machines of one name would leave one of them with no record, and so with no protection.

use natron_schemas::{
    Code, Failure, MachineName,
    internal::{
        inventory::{Locate, Located, Target},
        machine::MachineRecord,
    },
    request::Action,
};

use super::{Plan, Subject, Task};
use crate::actions::new_name;

pub struct Rename<'a> {
    pub target: &'a Target,
    pub name: MachineName,
}

impl Plan {
    /// What the action would give another name, if anything.
    pub fn rename(&self, action: &Action) -> Result<Option<Rename<'_>>, Failure> {
        for task in self.tasks.values() {
            let Task::Act(Subject::Machine(target)) = task else { continue };
            let Some(name) = new_name(action, target).filter(|name| *name != target.name) else { continue };
            if self.tasks.len() > 1 {
                return Err(Failure::new(Code::BadRequest, format!("only one machine can be named {name}")));
            }
            return Ok(Some(Rename { target, name }));
        }
        Ok(None)
    }
}

impl Rename<'_> {
    /// Given the record of the old name.
    pub fn check_owner(&self, record: Option<MachineRecord>) -> Result<(), Failure> {
        let owner = record.as_ref().map(|record| record.owner()).unwrap_or_default();
        if self.target.generation.is_some() && record.is_some_and(|it| !it.service.memberships.is_empty()) {
            let message =
                format!("its balancers know {} by its name; take it out of them first", self.target.name);
            return Err(Failure::new(Code::Unsupported, message));
        }
        if self.target.generation.is_some() && (owner.is_fleet() || owner.is_group()) {
            return Err(Failure::new(
                Code::OwnedByAnother,
                format!("{owner} knows {} by its name", self.target.name),
            ));
        }
        Ok(())
    }

    pub fn look_up(&self) -> Locate {
        Locate {
            names: vec![self.name.clone()],
            provider: Some(self.target.placement.provider.clone()),
            location: Some(self.target.placement.region.clone()),
        }
    }

    /// Given what has the new name in the cloud, and on record.
    pub fn check_name(
        &self,
        namesake: Option<Located>,
        record: Option<MachineRecord>,
    ) -> Result<(), Failure> {
        let own = self.target.instance.as_ref().map(|instance| &instance.id);
        let is_taken = match namesake.map(|located| located.found) {
            Some(Ok(other)) => other.instance.is_some_and(|instance| Some(&instance.id) != own),
            Some(Err(failure)) if !failure.is(Code::NotFound) && !failure.is(Code::Renamed) => {
                return Err(failure);
            }
            _ => false,
        };
        if is_taken || record.is_some_and(|record| record.holds_something()) {
            return Err(Failure::new(
                Code::Ambiguous,
                format!("another machine is named {} already", self.name),
            ));
        }
        Ok(())
    }
}
