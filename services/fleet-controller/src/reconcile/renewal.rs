//! Sound members that are replaced all the same: for their age, or to bring the share of spot instances about.

use std::time::Duration;

use natron_schemas::{Failure, MachineName, fleet::Progress};

use super::{
    capacity::{Names, stays},
    pass::Pass,
};
use crate::record::{Fleet, Member, Renewal, Revision, State};

const FIRST_SPOT_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_SPOT_PAUSE: Duration = Duration::from_secs(3600);

impl Fleet {
    pub fn wanted_spot(&self, revision: &Revision) -> usize {
        revision.spec.spot.map_or(0, |spot| spot.of(self.count() as u32) as usize)
    }
}

impl Pass<'_> {
    /// A batch at a time, and only while the fleet has nothing else to do. The choice is stored, so that a member whose
    /// successor has been made still goes if the window closes meanwhile.
    pub fn choose_renewals(&mut self) {
        let fleet = &*self.fleet;
        if fleet.is_rolling_out() {
            return self.drop_renewals(|renewal| renewal != Renewal::Roll);
        }
        if !fleet.requests.is_empty()
            || fleet.members.len() != fleet.count()
            || fleet.tally(|it| !it.state.is_in_service()) > 0
        {
            return;
        }
        let mut due = if self.now < fleet.backoff.until { Vec::new() } else { self.aged() };
        let misplaced = self.in_wrong_market();
        if misplaced.is_empty() && self.now >= fleet.spot.until {
            self.fleet.spot = Default::default();
        }
        let fleet = &*self.fleet;
        if self.now >= fleet.backoff.until {
            let aged = Names::from_iter(due.iter().map(|(name, _)| name.clone()));
            due.extend(
                misplaced.into_iter().filter(|name| !aged.contains(name)).map(|name| (name, Renewal::Market)),
            );
        }
        let progress = Progress {
            count: fleet.count(),
            // After a failure, one is tried alone.
            canaries_have_passed: fleet.spot.failures == 0 && fleet.backoff.failures == 0,
            under_way: 0,
            out_of_service: fleet.tally(|member| matches!(member.state, State::Unhealthy { .. })),
        };
        let chosen = fleet.current.spec.rollout.next(progress, Vec::new(), due);
        self.drop_renewals(|_| true);
        for (name, renewal) in chosen {
            let why = if renewal == Renewal::Age {
                "is past `max_age`"
            } else {
                "gives way for the share of spot instances"
            };
            self.notes.push(format!("{name} {why}"));
            self.update(&[name], |member| member.renewal = Some(renewal));
        }
    }

    pub fn drop_renewals(&mut self, chosen: impl Fn(Renewal) -> bool) {
        for member in self.fleet.members.values_mut() {
            member.renewal.take_if(|renewal| chosen(*renewal));
        }
    }

    /// Oldest first.
    fn aged(&self) -> Vec<(MachineName, Renewal)> {
        let Some(max_age) = self.fleet.current.spec.max_age.filter(|_| self.fleet.window_is_open(self.now))
        else {
            return Vec::new();
        };
        let created =
            |name: &MachineName| self.seen.machines.get(name).map_or(self.now, |machine| machine.created);
        let mut aged = self.renewable(|_| true);
        aged.retain(|name| self.now.since(created(name)) >= max_age.0);
        aged.sort_by_key(created);
        aged.into_iter().map(|name| (name, Renewal::Age)).collect()
    }

    fn in_wrong_market(&self) -> Vec<MachineName> {
        let spot = self.fleet.tally(|member| member.is_spot);
        let wanted = self.fleet.wanted_spot(&self.fleet.current);
        if spot < wanted && self.now < self.fleet.spot.until {
            return Vec::new();
        }
        let mut members = self.renewable(|member| member.is_spot == (spot > wanted));
        members.truncate(spot.abs_diff(wanted));
        members
    }

    /// Neither protection nor data gives way to what can wait.
    fn renewable(&self, chosen: impl Fn(&Member) -> bool) -> Vec<MachineName> {
        let healthy = self.names_of(|member| member.state == State::Healthy && chosen(member));
        healthy.into_iter().filter(|name| !self.is_protected(name) && !self.would_lose_data(name)).collect()
    }

    /// How many of the revision's next members are on demand. Those come first, so that the base is never short.
    pub fn on_demand_lacking(&self, revision: &Revision) -> usize {
        let fleet = &*self.fleet;
        let wanted_spot = fleet.wanted_spot(revision);
        if wanted_spot == 0 || self.now < fleet.spot.until {
            return usize::MAX;
        }
        let fixed = fleet.fixed_names().map(Names::from_iter);
        let lasts = |(name, member): &(&MachineName, &Member)| {
            stays(member)
                && member.template == revision.template.id
                && member.renewal.is_none()
                && fixed.as_ref().is_none_or(|all| all.contains(*name))
        };
        let on_demand = fleet.members.iter().filter(lasts).filter(|(_, member)| !member.is_spot).count();
        (fleet.count() - wanted_spot).saturating_sub(on_demand)
    }

    /// It is no failure of the fleet's.
    pub fn fall_back_to_on_demand(&mut self, why: &Failure) {
        let shortage = &mut self.fleet.spot;
        if self.now >= shortage.until {
            shortage.until =
                self.now + (FIRST_SPOT_PAUSE * (1 << shortage.failures.min(10))).min(LONGEST_SPOT_PAUSE);
            shortage.failures += 1;
            self.notes.push(format!(
                "no spot instance can be had, so new members are on demand until {}: {why}",
                shortage.until
            ));
        }
        self.drop_renewals(|renewal| renewal == Renewal::Market);
    }
}
