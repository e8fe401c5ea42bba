//! Whose machines a plan may destroy: a map's own, and none that is protected or belongs to a group.

use natron_bus::Records;
use natron_schemas::{
    Code, Failure, MachineName, Owner,
    internal::{
        inventory::Target,
        machine::{Machine, MachineRecord, map_mark, membership_of, namesake_map, protection_of},
    },
    request::{Apply, SpareStep, Submission},
};

use super::{Deed, KnownRecords, Plan, Task};

impl Plan {
    /// Each machine becomes the owner's.
    pub fn claim_for(&mut self, owner: &Owner, map: &Apply) {
        let source = map.source.as_deref();
        for (_, create) in self.creates() {
            create.order.owner = owner.clone();
            create.order.source = source.map(String::from);
            create.order.spare = map.spare;
            // A group names only the members that need enrolling.
            create.order.again = owner.is_group() || map.spare == Some(SpareStep::Take);
        }
        for create in self.wanted.values_mut() {
            create.order.owner = owner.clone();
            create.order.source = source.map(String::from);
        }
    }

    /// Destroys the owner's machines that the plan does not name.
    pub fn prune(&mut self, map: &Apply, owner: &Owner, records: &Records) -> Result<(), Failure> {
        self.incomplete = Failure::join(records.unreadable.values().cloned());
        let owned = records.values().filter(|machine| {
            (machine.machine.is_some() || machine.left.is_some()) && machine.owner() == *owner
        });
        let (named, unnamed): (Vec<_>, Vec<_>) =
            owned.partition(|machine| self.tasks.contains_key(&machine.name));
        let source = |machine: &MachineRecord| match machine.spec() {
            Some(spec) => spec.source.clone(),
            None => machine.vanished.as_ref()?.source.clone(),
        };
        // For another checkout, or where nothing says which file has made them, a machine that this map names too
        // speaks for the rest.
        let is_own = |other: Option<String>| {
            let Some(own) = map.source.as_deref() else { return true };
            let is_alike = other.as_deref().is_none_or(|other| map_mark(other) == map_mark(own));
            other.as_deref() == Some(own) || (is_alike && !named.is_empty())
        };
        if let Some(doubtful) = unnamed.iter().find(|machine| !is_own(source(machine))) {
            let made_by = source(doubtful).unwrap_or_default();
            let message = namesake_map(&doubtful.name, &made_by, owner);
            return Err(Failure::new(Code::Ambiguous, message).context("nothing was pruned"));
        }
        let targets = unnamed.into_iter().filter_map(MachineRecord::target_or_leftovers);
        self.tasks.extend(targets.map(|target| (target.name.clone(), Task::Destroy(target))));
        Ok(())
    }

    /// Only records count here, so no namesake can be hit.
    pub fn of_own_destroy(owner: &Owner, records: KnownRecords) -> Self {
        let mut plan = Plan::default();
        for (name, record) in records {
            let task = record.map(|record| {
                // A record that was rebuilt from tags without an owner has no template either.
                let is_rebuilt =
                    record.spec().is_some_and(|spec| spec.template.is_none() && !spec.owner.is_named());
                let target = record.target_or_leftovers().filter(|_| record.owner() == *owner || is_rebuilt);
                target.map_or(Task::Absent, Task::Destroy)
            });
            plan.tasks.insert(name, task.unwrap_or_else(Task::Fail));
        }
        plan
    }

    /// The record of a group's machine answers a destroy by letting the instance go.
    pub fn of_release(records: KnownRecords) -> Self {
        let mut plan = Plan::default();
        for (name, record) in records {
            let task = record.and_then(|record| match record.target() {
                None => Ok(Task::Absent),
                Some(target) if record.owner().is_group() => Ok(Task::Destroy(target)),
                Some(_) => Err(Failure::new(Code::Forbidden, format!("{name} belongs to no group"))),
            });
            plan.tasks.insert(name, task.unwrap_or_else(Task::Fail));
        }
        plan
    }

    /// The machines on record that it would end.
    pub fn recorded_ends(&self, request: &Submission) -> Vec<MachineName> {
        self.ends(request).into_iter().filter(|name| self.unrecorded(name).is_none()).collect()
    }

    fn ends(&self, request: &Submission) -> Vec<MachineName> {
        let effects = self.effects(request, &KnownRecords::new()).into_iter();
        effects.filter(|effect| effect.deed == Deed::End).map(|effect| effect.task).collect()
    }

    fn unrecorded(&self, name: &MachineName) -> Option<&Target> {
        let target = match self.tasks.get(name)? {
            Task::Destroy(target) => target,
            Task::Create(create) => create.existing.as_ref()?,
            _ => return None,
        };
        target.generation.is_none().then_some(target)
    }

    /// A map or fleet leaves alone what is another's. Each machine checks this again when its turn comes.
    pub fn spare_others_machines(&mut self, records: &KnownRecords) {
        for (name, record) in records {
            let order = match (self.tasks.get(name), self.wanted.get(name)) {
                (Some(Task::Create(create)), _) | (_, Some(create)) => &create.order,
                _ => continue,
            };
            let holder =
                record.as_ref().ok().filter(|record| record.holds_something()).and_then(MachineRecord::spec);
            if let Some(refusal) = holder.and_then(|spec| spec.refusal_of(name, order)) {
                self.wanted.remove(name);
                self.drift.remove(name);
                self.tasks.insert(name.clone(), Task::Fail(refusal));
            }
        }
    }

    /// Without `adopt`, a map neither changes nor ends an instance that only has the name of one of its machines.
    pub fn spare_strangers(&mut self, owner: &Owner) {
        for (name, task) in &mut self.tasks {
            let Task::Create(create) = task else { continue };
            let changes = create.order.replaces.is_some() || create.order.update.is_some();
            let unrecorded = create.existing.as_ref().filter(|target| changes && target.generation.is_none());
            if let Some(instance) =
                unrecorded.and_then(|target| target.instance.as_ref()).filter(|it| it.guards.owner != *owner)
            {
                let message = format!(
                    "Natron has no record of {name} ({}); to make it this map's, give --adopt",
                    instance.id
                );
                *task = Task::Fail(Failure::new(Code::OwnedByAnother, message));
            }
        }
    }

    fn guard(&mut self, name: MachineName) {
        let refused = self.tasks.insert(name.clone(), Task::Fail(protection_of(&name)));
        self.guarded.extend(refused.map(|task| (name, task)));
    }

    /// Given the records of the machines that it would end. Each checks this again when its turn comes.
    pub fn spare_guarded(&mut self, request: &Submission, ended: KnownRecords) {
        for name in self.ends(request) {
            let unrecorded = self.unrecorded(&name).and_then(|target| target.instance.as_ref());
            if unrecorded.is_some_and(|instance| instance.guards.protected) {
                self.guard(name);
            }
        }
        let is_map = matches!(request, Submission::Apply(_));
        for (name, record) in ended {
            let Ok(record) = record else { continue };
            if record.spec().is_some_and(|spec| spec.is_in_group()) {
                match self.tasks.remove(&name) {
                    // A hard map passes a group's machines over.
                    Some(Task::Destroy(_)) if is_map => continue,
                    _ => self.tasks.insert(name.clone(), Task::Fail(membership_of(&name, &record.owner()))),
                };
            } else if record.machine.as_ref().is_some_and(Machine::is_protected) {
                self.guard(name.clone());
            } else if record.left.as_ref().is_some_and(|left| left.is_protected()) {
                let message = format!(
                    "{name} is protected, and has left disks or an address; make it again, or run `natron inventory forget {name}`"
                );
                self.guard(name.clone());
                self.tasks.insert(name.clone(), Task::Fail(Failure::new(Code::Protected, message)));
            }
            self.owners.insert(name, record.owner());
        }
    }

    /// A job that would end a protected machine does nothing at all.
    pub(super) fn unless_protected(mut self) -> Self {
        let is_refused = |task: &Task| matches!(task, Task::Fail(why) if why.is(Code::Protected));
        if self.tasks.values().any(is_refused) {
            self.tasks.retain(|_, task| is_refused(task));
            self.incomplete =
                Some(Failure::new(Code::Protected, "a machine is protected, so nothing was changed"));
        }
        self
    }
}
