//! Which members come and go.
//!
//! With `{id}` names, a healthy member goes only while `count` others are healthy. With `{n}` names, at most a batch
//! of the places is out of service by the fleet's own doing, and each is replaced under its name, so that it keeps its
//! disks and addresses. Either way, there are at most `count` plus a batch.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use natron_schemas::{Code, Failure, MachineName, fleet::Progress, internal::machine::protection_of};

use super::pass::Pass;
use crate::record::{Member, Mode, State};

pub type Names = BTreeSet<MachineName>;

impl Pass<'_> {
    pub fn adjust_capacity(&mut self) {
        if self.adopt() || self.lift_protection() {
            return;
        }
        let count = self.fleet.count();
        let rollout = &self.fleet.current.spec.rollout;
        let batch = rollout.batch_size(count);
        let canaries = rollout.canaries(count);
        self.discard_abandoned_canaries();
        self.choose_renewals();
        if self.awaits_updated_members() {
            // Nothing else is taken out of service meanwhile.
            if !self.fleet.has_outdated() {
                self.heal(count, batch);
            }
        } else if self.awaits_canaries(canaries) {
            // In this order, since a proven revision that fails today must not keep its successor from being tried.
            self.make_canaries(canaries, batch);
            self.heal_beside_canaries(batch);
        } else {
            self.converge(count, batch);
        }
        self.update_members();
        self.destroy_discarded();
        self.give_protection();
    }

    /// For a paused fleet: only the count changes, and new members are of the revision that is proven.
    pub fn scale_only(&mut self) {
        let fleet = &*self.fleet;
        let count = fleet.count();
        let proven = fleet.stable.clone().filter(|stable| stable.spec.names == fleet.current.spec.names);
        let revision = proven.unwrap_or_else(|| fleet.current.clone());
        let in_service = self.names_of(|member| member.state.is_in_service());
        let lacking = count.saturating_sub(fleet.tally(stays));
        let (candidates, unwanted) = match fleet.fixed_names().map(Names::from_iter) {
            Some(fixed) => {
                let extras: Names = in_service.difference(&fixed).cloned().collect();
                (extras.clone(), extras)
            }
            None => (in_service, self.names_of(|member| member.template != revision.template.id)),
        };
        let victims = self.surplus(count, &candidates, &unwanted);
        if victims.is_empty()
            && lacking == 0
            && self.fleet.requests.is_empty()
            && self.fleet.tally(|it| it.state.is_in_service()) > count
        {
            self.pause(format!(
                "the count is now {count}, but no more can go while some members are protected or unhealthy"
            ));
        }
        self.retire(victims);
        let batch = self.fleet.current.spec.rollout.batch_size(count);
        self.create(&revision, lacking.min(self.room(count + batch)));
        self.destroy_discarded();
    }

    fn converge(&mut self, count: usize, batch: usize) {
        let fixed = self.fleet.fixed_names().map(Names::from_iter);
        let is_extra = |name: &MachineName| fixed.as_ref().is_some_and(|all| !all.contains(name));
        let mut unwanted = self.due_for_repair(count);
        let in_service = self.names_of(|member| member.state.is_in_service());
        unwanted.extend(
            in_service
                .iter()
                .filter(|it| {
                    let member = &self.fleet.members[*it];
                    is_extra(it) || self.fleet.is_outdated(member) || member.renewal.is_some()
                })
                .cloned(),
        );
        let unwanted = self.unprotected(unwanted);
        let unwanted = self.unstopped(unwanted, is_extra);
        let (victims, lacking) = match &fixed {
            Some(fixed) => {
                self.replace_in_place(fixed, &unwanted, batch);
                let extras = unwanted.difference(fixed).cloned().collect();
                let missing = fixed.iter().filter(|name| !self.fleet.members.contains_key(name)).count();
                (self.surplus(count, &extras, &unwanted), missing + self.awaiting_heirs().len())
            }
            None => {
                let victims = self.surplus(count, &in_service, &unwanted);
                if victims.is_empty() && in_service.len() > count {
                    self.unprotected(in_service);
                }
                (victims, count.saturating_sub(self.fleet.tally(stays) - unwanted.len()))
            }
        };
        self.retire(victims);
        self.create(&self.fleet.current.clone(), lacking.min(self.room(count + batch)));
    }

    /// Makes only the members that are lacking.
    pub fn heal(&mut self, count: usize, batch: usize) {
        let lacking = count.saturating_sub(self.fleet.tally(stays));
        self.create(&self.fleet.current.clone(), lacking.min(self.room(count + batch)));
    }

    /// One that cannot be destroyed takes no place from another.
    pub fn room(&self, ceiling: usize) -> usize {
        let heirs = self.awaiting_heirs();
        let present = self
            .fleet
            .members
            .iter()
            .filter(|(name, member)| member.stuck.is_none() && !heirs.contains(name));
        ceiling.saturating_sub(present.count())
    }

    /// Members that have failed or ended, and whose names keep their disks and addresses for the next instance.
    pub fn awaiting_heirs(&self) -> Names {
        let is_discarded =
            |name| self.fleet.members.get(name).is_some_and(|it| matches!(it.state, State::Discarded(_)));
        let fixed = self.fleet.fixed_names().unwrap_or_default();
        fixed
            .iter()
            .filter(|name| is_discarded(*name) && self.has_assets(name) && !self.is_protected(name))
            .cloned()
            .collect()
    }

    pub fn is_left_out(&self, name: &MachineName) -> bool {
        self.seen.machines.get(name).is_some_and(|machine| machine.is_left_out)
    }

    pub fn has_assets(&self, name: &MachineName) -> bool {
        self.seen.machines.get(name).is_some_and(|machine| machine.has_assets)
    }

    /// A member that a person has stopped goes only if the fleet has no place for it.
    pub fn unstopped(&mut self, mut names: Names, is_extra: impl Fn(&MachineName) -> bool) -> Names {
        let stopped =
            names.extract_if(.., |name| self.fleet.members[name].state == State::Stopped && !is_extra(name));
        if let Some(name) = stopped.last().filter(|_| self.fleet.count() > 0) {
            let message =
                format!("{name} has been stopped by hand, and is not replaced; start it or destroy it");
            self.halted.get_or_insert(Failure::new(Code::Stopped, message));
        }
        names
    }

    /// If too many are unhealthy, the cause is hardly in the machines, and new ones would not help.
    fn due_for_repair(&mut self, count: usize) -> Names {
        let fleet = &*self.fleet;
        let ill = fleet.members.iter().filter_map(|(name, member)| match &member.state {
            // The roll that has left it out of service tries it again.
            State::Unhealthy { .. } if member.awaits_roll() && self.is_left_out(name) => None,
            State::Unhealthy { since, why } if !fleet.is_outdated(member) => Some((name, *since, why)),
            _ => None,
        });
        let ill: Vec<_> = ill.collect();
        let Some((name, _, why)) = ill.first().filter(|_| fleet.mode == Mode::Active) else {
            return Names::new();
        };
        let cause = match &fleet.current.spec.repair {
            None => "`repair` is off".into(),
            Some(repair) if ill.len() > repair.at_most.of(count as u32) as usize => {
                format!("that is more than `at_most` ({}), so none is repaired", String::from(repair.at_most))
            }
            Some(repair) => {
                let due = ill.iter().filter(|(_, since, _)| self.now.since(*since) >= repair.after.0);
                let due = due.map(|(name, ..)| (*name).clone()).collect();
                return self.without_data_to_lose(due);
            }
        };
        let message = format!("{} of {count} members are unhealthy, and {cause}; {name}: {why}", ill.len());
        self.halted = Some(Failure::new(Code::Halted, message));
        Names::new()
    }

    /// A successor with another name gets none of a member's disks and addresses.
    pub fn would_lose_data(&self, name: &MachineName) -> bool {
        !self.fleet.current.spec.names.are_numbered()
            && !self.fleet.may_discard_data_of(name)
            && self.has_assets(name)
    }

    /// Those of the unhealthy members that may be replaced. If one may not, the fleet is halted.
    fn without_data_to_lose(&mut self, mut names: Names) -> Names {
        let kept: Vec<_> = names.extract_if(.., |name| self.would_lose_data(name)).collect();
        if let Some(name) = kept.first() {
            let message = format!(
                "{name} is unhealthy, and no other name can take over its disks and addresses. Mend or destroy it, or \
                 apply the fleet with --discard-data"
            );
            self.halted = Some(Failure::new(Code::WouldLoseData, message));
        }
        names
    }

    fn replace_in_place(&mut self, fixed: &Names, unwanted: &Names, batch: usize) {
        let state = |name| self.fleet.members.get(name).map(|member| &member.state);
        let vacant = fixed.iter().filter(|name| !state(name).is_some_and(State::is_in_service)).count();
        let unhealthy = fixed.iter().filter(|name| state(name) != Some(&State::Healthy)).count();
        let (healthy, ill): (Vec<_>, Vec<_>) =
            unwanted.intersection(fixed).partition(|it| state(it) == Some(&State::Healthy));
        // After scaling in, healthy members beyond the count can leave no room to fill a name. They go once others heal.
        let coming_or_going =
            self.fleet.tally(|member| !member.state.is_in_service()) - self.awaiting_heirs().len();
        let is_stuck = vacant > 0 && coming_or_going == 0;
        let progress = Progress {
            count: fixed.len(),
            canaries_have_passed: true,
            under_way: if is_stuck && !ill.is_empty() { vacant.min(batch - 1) } else { vacant },
            out_of_service: unhealthy,
        };
        let mut chosen = self.fleet.current.spec.rollout.next(progress, ill, healthy);
        match self.fleet.backoff.cause {
            _ if self.now < self.fleet.backoff.until => chosen.clear(),
            // No second name is vacated while there is no telling whether it can be filled.
            Some(_) => chosen.truncate(usize::from(vacant == 0)),
            None => {}
        }
        self.replace(&self.fleet.current.clone(), chosen.into_iter().cloned().collect());
    }

    /// Those of `candidates` that can go while `count` stay in service: the `unwanted` first, and of those the
    /// unhealthy, each from the zone that has most.
    pub fn surplus(&self, count: usize, candidates: &Names, unwanted: &Names) -> Vec<MachineName> {
        let members = &self.fleet.members;
        let zone = |name| self.seen.machines.get(name).and_then(|machine| machine.zone.as_deref());
        let (mut zones, mut places) = (BTreeMap::<_, usize>::new(), BTreeMap::<_, usize>::new());
        for (name, member) in members.iter().filter(|(_, member)| stays(member)) {
            *zones.entry(zone(name)).or_default() += 1;
            *places.entry(member.place).or_default() += 1;
        }
        let fixed = Names::from_iter(self.fleet.fixed_names().unwrap_or_default());
        let is_healthy = |name| members[name].state == State::Healthy;
        // A person has chosen to do without a member that is stopped, and it keeps its place.
        let keeps_place = |name: &MachineName| {
            fixed.contains(name) && members.get(name).is_some_and(|it| it.state == State::Stopped)
        };
        let stopped = fixed.iter().filter(|name| keeps_place(name)).count();
        let mut spare_healthy =
            (self.fleet.tally(|member| member.state == State::Healthy) + stopped).saturating_sub(count);
        let mut left: Vec<_> = candidates.iter().filter(|name| !self.is_protected(name)).collect();
        let mut victims = Vec::new();
        let on_demand = count.saturating_sub(self.fleet.wanted_spot(&self.fleet.current));
        let mut spare_on_demand =
            self.fleet.tally(|member| stays(member) && !member.is_spot).saturating_sub(on_demand);
        for _ in count..self.fleet.tally(|member| member.state.is_in_service()) {
            // A member that is wanted goes only if there are too many of those.
            let wanted_left = left.iter().filter(|name| !unwanted.contains(name)).count();
            let guarded = candidates.len() - victims.len() - left.len();
            let may_go = |name| {
                (spare_healthy > 0 || !is_healthy(name))
                    && (unwanted.contains(name) || wanted_left + guarded > count)
            };
            let rank = |name| {
                let crowd = Reverse((zones[&zone(name)], places[&members[name].place]));
                (
                    !unwanted.contains(name),
                    is_healthy(name),
                    fixed.contains(name),
                    members[name].is_spot == (spare_on_demand > 0),
                    crowd,
                    Reverse(members[name].created),
                )
            };
            let Some(position) =
                (0..left.len()).filter(|at| may_go(left[*at])).min_by_key(|at| rank(left[*at]))
            else {
                break;
            };
            let name = left.swap_remove(position);
            spare_healthy -= usize::from(is_healthy(name));
            spare_on_demand = spare_on_demand.saturating_sub(usize::from(!members[name].is_spot));
            zones.entry(zone(name)).and_modify(|crowd| *crowd -= 1);
            places.entry(members[name].place).and_modify(|crowd| *crowd -= 1);
            victims.push(name.clone());
        }
        victims
    }

    pub fn names_of(&self, chosen: impl Fn(&Member) -> bool) -> Names {
        self.fleet.members.iter().filter(|(_, member)| chosen(member)).map(|(name, _)| name.clone()).collect()
    }

    pub fn is_protected(&self, name: &MachineName) -> bool {
        self.seen.machines.get(name).is_some_and(|machine| machine.is_protected)
    }

    /// Those of the members that may go. If one may not, the fleet is halted.
    pub fn unprotected(&mut self, mut names: Names) -> Names {
        let protected: Vec<_> = names.extract_if(.., |name| self.is_protected(name)).collect();
        self.halted = self.halted.take().or(protected.first().map(protection_of));
        names
    }
}

pub fn stays(member: &Member) -> bool {
    member.state.is_in_service() || member.state.is_arriving()
}
