//! A key is removed from, or put back on, one master after another.

use natron_schemas::{
    MasterName,
    internal::machine::{Assets, Machine, Status},
};

use super::transition::Transition;

/// The master whose turn it is, unless that has no bridge.
pub fn awaited_master(machine: &Machine) -> Option<MasterName> {
    let done = match &machine.status {
        Status::RemovingKey { minion, done, .. } if minion.has_local_master() => *done,
        Status::RestoringKey { done, .. } => *done,
        _ => return None,
    };
    machine.spec.masters.each().into_iter().nth(done)
}

impl Transition {
    pub fn next_master(&mut self, Machine { spec, status }: Machine) -> Option<Machine> {
        let masters = spec.masters.each().len();
        match status {
            Status::RemovingKey { teardown, instance, minion, done } if done + 1 < masters => {
                self.enter(spec, Status::RemovingKey { teardown, instance, minion, done: done + 1 })
            }
            Status::RemovingKey { teardown, instance, minion, .. } => {
                self.end_teardown(spec, teardown, Assets::of(instance, Some(minion)))
            }
            Status::RestoringKey { job, done } if done + 1 < masters => {
                self.enter(spec, Status::RestoringKey { job, done: done + 1 })
            }
            Status::RestoringKey { job, .. } => {
                self.enter(spec, Status::Restoring { job, key_failure: None })
            }
            status => Some(Machine { spec, status }),
        }
    }

    pub fn awaits_named_master(&self, machine: &Machine) -> bool {
        awaited_master(machine).is_some_and(|master| master.is_named())
    }

    /// One master that is down must not hold a machine up. The command stays in its queue, however long that takes.
    pub fn remind_named_master(&mut self, machine: Machine) -> Option<Machine> {
        let master = awaited_master(&machine)?;
        self.send_commands(&machine);
        self.announce(
            &machine,
            Some(format!("the master {master} does not answer, and is told when it is back")),
        );
        self.next_master(machine)
    }
}
