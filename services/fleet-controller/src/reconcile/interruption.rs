//! Members that the cloud has given notice of. None is ended unless the cloud itself bears the notice out.

use std::time::Duration;

use natron_schemas::{
    MachineName, Time, internal::balancer::NOTICE_GRACE, internal::notices::Notice, interruption::Reason,
};

use super::pass::{Condition, Pass};
use crate::record::{Avoided, Fleet, Interrupted, Member, Mode, State};

const AVOID_FOR: Duration = Duration::from_secs(1800);
/// The longest that a second machine is paid for on a hint.
const MAX_WAIT: Duration = Duration::from_secs(3600);

pub struct Warning<'a> {
    pub notice: &'a Notice,
    pub size: &'a str,
    /// It comes from the cloud's API, and not from a queue.
    pub is_proved: bool,
    pub is_drained: bool,
}

impl Fleet {
    pub fn take_notice(&mut self, name: &MachineName, warning: &Warning, now: Time) {
        let Warning { notice, size, is_proved, is_drained } = *warning;
        let lapses =
            notice.deadline.map_or(now + MAX_WAIT, |deadline| (deadline + NOTICE_GRACE).min(now + MAX_WAIT));
        // However many messages come, they can at most double the fleet.
        let has_room = self.interrupted.len() < self.count() || notice.reason == Reason::StateChange;
        if has_room && self.members.get(name).is_some_and(|member| member.state.is_in_service()) {
            let entry =
                |member| Interrupted { member, since: now, lapses, is_to_retire: false, is_drained: false };
            self.interrupted.extend(self.members.remove(name).map(|member| (name.clone(), entry(member))));
        }
        let Some(known) = self.interrupted.get_mut(name) else { return };
        known.is_to_retire |= is_proved && notice.reason == Reason::Maintenance;
        known.is_drained |= is_drained;
        if notice.reason == Reason::SpotInterruption {
            known.lapses = known.lapses.max(lapses);
        }
        let place = known.member.place;
        self.avoided.retain(|it| it.until > now);
        if matches!(notice.reason, Reason::SpotInterruption | Reason::Rebalance)
            && !self.avoided.iter().any(|it| it.place == place && it.size == size)
        {
            self.avoided.push(Avoided { place, size: size.into(), until: now + AVOID_FOR });
        }
    }
}

impl Pass<'_> {
    pub fn follow_interrupted(&mut self) {
        let is_active = self.fleet.mode == Mode::Active;
        let is_replaced = self.fleet.tally(|member| member.state == State::Healthy) >= self.fleet.count();
        let mut retired = Vec::new();
        let mut void = Vec::new();
        // As many as the fleet has members can wait for the cloud, and after scaling in that is fewer.
        let mut excess = self.fleet.interrupted.len().saturating_sub(self.fleet.count());
        for (name, it) in std::mem::take(&mut self.fleet.interrupted) {
            let Some(machine) = self.seen.machines.get(&name) else { continue };
            let may_go = is_active && is_replaced && !machine.is_protected;
            let state = match machine.condition {
                Condition::Terminated => State::Discarded(self.now),
                // No minion is asked about these, so it is the cloud that shows it as stopped.
                Condition::Unhealthy(_) if may_go => State::Discarded(self.now),
                _ if self.fleet.mode == Mode::Destroying => State::Healthy,
                _ if (it.is_to_retire || excess > 0) && may_go => {
                    excess = excess.saturating_sub(1);
                    retired.push(name.clone());
                    State::Healthy
                }
                // Nothing undoes a drain, so one that was drained cannot come back.
                Condition::Healthy
                    if is_active && self.now >= it.lapses && !it.is_drained && !it.is_to_retire =>
                {
                    void.push((name.clone(), it.since));
                    State::Healthy
                }
                _ => {
                    self.fleet.interrupted.insert(name, it);
                    continue;
                }
            };
            self.fleet.members.insert(name, Member { state, ..it.member });
        }
        self.retire(retired);
        for (name, since) in void {
            self.notes.push(format!("the notice for {name} has not come true"));
            self.retire_stand_in(since);
        }
    }

    /// The surplus that a false notice leaves is the machine that was made for it. With numbered names that has a
    /// spare number, and goes by itself.
    fn retire_stand_in(&mut self, since: Time) {
        let fleet = &*self.fleet;
        let has_surplus = fleet.tally(|member| member.state == State::Healthy) > fleet.count();
        let later = fleet.members.iter().filter(|(_, it)| it.created >= since && it.state == State::Healthy);
        let stand_in = later.min_by_key(|(_, member)| member.created).map(|(name, _)| name.clone());
        let is_free = |name: &MachineName| self.seen.machines.get(name).is_some_and(|it| !it.is_protected);
        let stand_in = stand_in.filter(|name| has_surplus && fleet.fixed_names().is_none() && is_free(name));
        self.retire(Vec::from_iter(stand_in));
    }
}
