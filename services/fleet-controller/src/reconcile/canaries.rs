//! The first members of a template, which must prove it before any other member is changed.

use natron_schemas::fleet::Progress;

use super::{
    capacity::{Names, stays},
    pass::Pass,
};
use crate::record::{Fleet, Member, State};

fn is_canary(fleet: &Fleet, member: &Member) -> bool {
    !fleet.is_outdated(member) && member.created >= fleet.aimed
}

impl Pass<'_> {
    pub fn awaits_canaries(&mut self, wanted: usize) -> bool {
        let fleet = &*self.fleet;
        let proven = fleet.tally(|member| member.state == State::Healthy && is_canary(fleet, member));
        let has_old = fleet.tally(|member| member.state.is_in_service() && fleet.is_outdated(member)) > 0;
        self.fleet.canary_passed |= wanted > 0 && proven >= wanted;
        wanted > 0 && has_old && !self.fleet.canary_passed
    }

    /// Those of a revision that was given up while they soaked.
    pub fn discard_abandoned_canaries(&mut self) {
        let fleet = &*self.fleet;
        let Some(stable) = &fleet.stable else { return };
        let abandoned = self.names_of(|it| {
            matches!(it.state, State::Starting { .. })
                && fleet.is_outdated(it)
                && it.template != stable.template.id
        });
        self.retire(Vec::from_iter(abandoned));
    }

    /// No old member goes for them, unless an earlier rollout has left no room, or the members have data.
    pub fn make_canaries(&mut self, wanted: usize, batch: usize) {
        let fleet = &*self.fleet;
        let current = self.fleet.current.clone();
        let count = self.count_during_canaries();
        // One that has fallen ill proves nothing, and would hold the rollout up for good.
        let ill = self.names_of(|it| matches!(it.state, State::Unhealthy { .. }) && is_canary(fleet, it));
        let lacking = wanted.saturating_sub(fleet.tally(|member| stays(member) && is_canary(fleet, member)));
        let outdated = self.names_of(|member| member.state.is_in_service() && fleet.is_outdated(member));
        let crowded = (fleet.tally(stays) + lacking).saturating_sub(count + batch);
        let ill = self.unprotected(ill);
        self.retire(Vec::from_iter(ill));
        let with_data = self.members_with_data(&outdated);
        if with_data.is_empty() {
            let room = self.room(count + batch);
            let victims = self.surplus(count, &outdated, &outdated).into_iter().take(crowded);
            self.retire(victims.collect());
            self.create(&current, lacking.min(room));
        } else {
            self.make_canaries_in_place(with_data, lacking, batch);
        }
    }

    /// A canary beside them would have blank disks, and leave those behind.
    fn make_canaries_in_place(&mut self, with_data: Names, lacking: usize, batch: usize) {
        let current = self.fleet.current.clone();
        let fixed = self.fleet.fixed_names().unwrap_or_default();
        // A name that has no working member costs nothing to try it on.
        let vacant = fixed.iter().filter(|name| !self.fleet.members.contains_key(name)).count();
        let free = self.awaiting_heirs().len() + vacant.min(self.room(self.count_during_canaries() + batch));
        if free > 0 {
            return self.create(&current, lacking.min(free));
        }
        let state = |name| self.fleet.members.get(name).map(|member| &member.state);
        let unhealthy =
            fixed.iter().filter(|name| state(name).is_some_and(|state| *state != State::Healthy)).count();
        let (healthy, ill): (Vec<_>, Vec<_>) =
            with_data.iter().partition(|it| state(it) == Some(&State::Healthy));
        let serving = self.fleet.tally(|member| member.state == State::Healthy);
        let rollout = &current.spec.rollout;
        let count = self.fleet.count();
        let progress = Progress {
            count,
            canaries_have_passed: false,
            under_way: rollout.canaries(count) - lacking,
            out_of_service: unhealthy.max(count.saturating_sub(serving)),
        };
        let chosen: Names = rollout.next(progress, ill, healthy).into_iter().cloned().collect();
        if chosen.is_empty() && lacking > 0 {
            // A stopped member counts against the batch, so the fleet says that it waits for that one.
            let stopped = self.names_of(|member| member.state == State::Stopped);
            self.unstopped(stopped, |_| false);
        } else if self.now >= self.fleet.backoff.until {
            let chosen = self.unprotected(chosen);
            self.replace(&current, Vec::from_iter(chosen));
        }
    }

    fn members_with_data(&self, outdated: &Names) -> Names {
        let fixed = self.fleet.fixed_names().unwrap_or_default().into_iter();
        fixed
            .filter(|name| {
                outdated.contains(name)
                    && self.has_assets(name)
                    && self.fleet.members[name].state != State::Stopped
            })
            .collect()
    }

    /// Until the new revision is proven, a member that is lost is made again from the one that was.
    pub fn heal_beside_canaries(&mut self, batch: usize) {
        let fleet = &*self.fleet;
        let Some(stable) = fleet.stable.clone().filter(|it| it.template.id != fleet.current.template.id)
        else {
            if fleet.roll.is_some() {
                self.heal(fleet.count(), batch);
            }
            return;
        };
        let fixed = Names::from_iter(fleet.fixed_names().unwrap_or_default());
        let serving = fleet
            .members
            .iter()
            .filter(|(name, it)| stays(it) && (!is_canary(fleet, it) || fixed.contains(name)));
        let lacking = fleet.count().min(stable.count as usize).saturating_sub(serving.count());
        if stable.spec.names == fleet.current.spec.names {
            self.create(&stable, lacking.min(self.room(self.count_during_canaries() + batch)));
        }
    }

    /// A fleet shrinks only once its canaries have passed.
    fn count_during_canaries(&self) -> usize {
        self.fleet.count().max(self.fleet.stable.as_ref().map_or(0, |stable| stable.count as usize))
    }
}
