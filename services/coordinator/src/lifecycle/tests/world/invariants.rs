//! What must hold of the world, whatever has happened in it.

use super::*;

impl World {
    pub(super) fn assert_wanted(&self, command: &Command) {
        let Command::Cloud(command) = command else { return };
        let CloudCommand::Terminate(cloud::Terminate { instance, leftovers_only: false, .. }) = &**command
        else {
            return;
        };
        let ((generation, jobs), name) = (&self.history[&instance.id], instance.name.clone().unwrap());
        assert!(
            !self.guarded.contains(&instance.id),
            "{command:?} for a protected machine: {:?}",
            self.machines[&name]
        );
        let timed_out = |event: &Event| {
            event.machine.as_ref() == Some(&name)
                && event.error.as_ref().is_some_and(|error| error.is(Code::Timeout))
        };
        let arrived_too_late = jobs.is_empty() && self.events.iter().any(timed_out);
        let is_wanted =
            self.doomed.contains(&(name.clone(), *generation)) || !jobs.is_disjoint(&self.may_undo);
        assert!(is_wanted || arrived_too_late, "nobody asked to terminate {instance:?}");
    }

    /// Only a machine that has failed, or that never worked, may end while its balancer cannot be told.
    pub(super) fn assert_out_of_service(&self, command: &Command) {
        let Command::Cloud(command) = command else { return };
        let (CloudCommand::Adjust(cloud::Adjust {
            instance,
            adjustment: cloud::Adjustment::Park { .. } | cloud::Adjustment::Reboot,
            ..
        })
        | CloudCommand::Terminate(cloud::Terminate { instance, leftovers_only: false, .. })) = &**command
        else {
            return;
        };
        let record = &self.machines[instance.name.as_ref().unwrap()];
        let is_excused = record.failure().is_some() || self.cloud.instances[&instance.id].state.is_over();
        assert!(
            is_excused || !self.cloud.in_balancer.contains(&instance.id),
            "{command:?} while it has clients: {record:?}"
        );
    }

    pub(super) fn story_of(&self, name: &MachineName) -> String {
        let own = self.events.iter().filter(|event| event.machine.as_ref() == Some(name));
        let line = |it: &Event| {
            let id = it.instance.as_ref().map(|it| &it.id);
            let error = it.error.as_ref().map(|it| &it.message);
            format!("\n{} {} {:?} {id:?} {error:?}", it.job, it.kind, it.step)
        };
        own.map(line).collect()
    }

    /// The cloud would not end it, or its successor, and the job's error says how to.
    pub fn was_left_to_the_user(&self, instance: &str) -> bool {
        let advice = format!("`natron destroy {instance}`");
        self.events
            .iter()
            .filter_map(|event| event.error.as_ref())
            .any(|error| error.message.contains(&advice))
    }

    /// The master would not remove that of a successor which has failed, and the job's error says so.
    pub fn was_told_of_key(&self, name: &MachineName) -> bool {
        let own = self.events.iter().filter(|event| event.machine.as_ref() == Some(name));
        own.filter_map(|event| event.error.as_ref()).any(|error| error.message.contains("`natron keys`"))
    }

    pub fn assert_settled(&self) {
        for instance in &self.cloud.in_balancer {
            let record = &self.machines[self.cloud.instances[instance].name.as_ref().unwrap()];
            assert!(
                record.service.memberships.iter().any(|it| it.instance == *instance),
                "a stray target: {record:?}"
            );
        }
        for record in self.machines.values().filter(|record| record.service.failure.is_none()) {
            let wanted = record.machine.iter().flat_map(|machine| machine.wanted_memberships());
            assert!(
                wanted.into_iter().all(|it| self.cloud.in_balancer.contains(&it.instance)),
                "out of service: {record:?}"
            );
        }
        for instance in self.cloud.living().filter(|instance| !self.was_left_to_the_user(&instance.id)) {
            let held = instance_of(&self.machines[instance.name.as_ref().unwrap()]);
            assert_eq!(
                held.map(|held| &held.id),
                Some(&instance.id),
                "an orphan, after {}",
                self.story_of(instance.name.as_ref().unwrap())
            );
        }
        for (name, generation) in self.cloud.keys.iter().filter(|(name, _)| !self.was_told_of_key(name)) {
            assert!(
                self.machines[name].status().and_then(Status::minion).is_some()
                    // A machine that was put back may have kept the key of its earlier generation.
&& self.machines[name].generation >= *generation,
                "a stray key, after {}",
                self.story_of(name)
            );
        }
        for job in self.jobs.values() {
            let events: Vec<_> = self.events.iter().filter(|event| event.job == job.id).collect();
            let endings = events
                .iter()
                .filter(|event| event.kind.ends_machine())
                .filter_map(|event| event.machine.clone());
            let mut endings: Vec<_> = endings.collect();
            endings.sort();
            assert_eq!(
                endings,
                Vec::from_iter(job.members.0.iter().map(|(name, _)| name.clone())),
                "each member ends once"
            );
            assert_eq!(events.iter().filter(|event| event.kind == Kind::Finished).count(), 1);
            for event in events.iter().filter(|event| event.kind == Kind::Destroyed) {
                assert!(
                    event.instance.iter().all(|instance| self.cloud.instances[&instance.id].state.is_over())
                );
            }
        }
    }
}
