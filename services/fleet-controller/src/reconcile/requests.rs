//! Decisions, written into the record as the requests that carry them out.

use std::collections::BTreeMap;

use natron_schemas::{
    Digest, JobId, MachineName, Settings, Site,
    request::{Amend, Apply, ApplyMap, Destroy, MapEntry, Submission},
};

use super::{
    capacity::stays,
    health::YOUNG,
    pass::{Condition, Pass},
};
use crate::record::{Member, State};

impl Pass<'_> {
    pub fn create(&mut self, mut number: usize) {
        if self.fleet.backoff.cause.is_some() {
            number = number.min(usize::from(self.fleet.tally(|member| member.state.is_arriving()) == 0));
        }
        if number == 0 || self.now < self.fleet.backoff.until {
            return;
        }
        let Some(job) = self.next_job() else { return };
        let template = self.fleet.current.template.clone();
        let mut crowds = vec![0; template.places.len().max(1)];
        for member in self.fleet.members.values().filter(|it| stays(it) && !self.fleet.is_outdated(it)) {
            crowds[member.place % template.places.len().max(1)] += 1;
        }
        let avoided: Vec<_> = self.fleet.avoided.iter().filter(|it| it.until > self.now).cloned().collect();
        let is_avoided = |place: usize| avoided.iter().any(|it| it.place == place);
        let mut sizes = template.sizes.clone();
        sizes.sort_by_key(|size| avoided.iter().any(|it| it.size == *size));
        let (mut machines, mut serial) = (Vec::new(), 0);
        while machines.len() < number {
            serial += 1;
            let names = &self.fleet.current.spec.names;
            // Scaling in takes the highest numbers, so these go round the places in turn.
            let (name, place) = match names.are_numbered() {
                true => (names.with(serial), Some((serial - 1) % crowds.len())),
                false => (names.with(format!("{:.6}", Digest::of(&(&job, serial)))), None),
            };
            if self.fleet.members.contains_key(&name) || self.fleet.interrupted.contains_key(&name) {
                continue;
            }
            let emptiest = || (0..crowds.len()).min_by_key(|place| (is_avoided(*place), crowds[*place]));
            let place = place.filter(|place| !is_avoided(*place)).or_else(emptiest).unwrap_or(0);
            crowds[place] += 1;
            // It is protected once it is in service, so that one which fails can be cleared away.
            let mut overrides = Settings::from_iter([("protect".into(), false.into())]);
            overrides.extend(template.image.clone().map(|image| ("image".into(), image.into())));
            overrides.extend(template.places.get(place).cloned().unwrap_or_default());
            overrides.extend((sizes != template.sizes).then(|| ("size".into(), sizes.clone().into())));
            machines.push(MapEntry { profile: template.profile.clone(), name: name.clone(), overrides });
            let state = State::Creating(job.clone());
            let member = Member {
                template: template.id,
                place,
                created: self.now,
                instance: None,
                is_protected: false,
                state,
            };
            self.fleet.members.insert(name, member);
        }
        let names: Vec<_> = machines.iter().map(|entry| entry.name.clone()).collect();
        self.note("creating", &names, &format!(" (job {job})"));
        let (sealed_machines, only, overrides, sealed_overrides, hard, confirmed) = Default::default();
        let apply =
            Apply { job, machines, sealed_machines, only, overrides, sealed_overrides, hard, confirmed };
        let owner = self.fleet.owner();
        self.fleet.requests.push(Submission::ApplyMap(ApplyMap {
            apply,
            owner,
            prune: false,
            replace: false,
        }));
    }

    /// Takes members out of service, by way of the drain if there is one and they can run it.
    pub fn retire(&mut self, names: Vec<MachineName>) {
        let mut drained = Vec::new();
        for name in names {
            let drains = self.fleet.current.spec.drain.is_some();
            let minion =
                self.seen.machines.get(&name).and_then(|machine| machine.minion.clone()).filter(|_| drains);
            let current = self.fleet.current.template.id;
            let Some(member) = self.fleet.members.get_mut(&name) else { continue };
            let was_healthy = member.state == State::Healthy;
            drained.extend(minion.as_ref().map(|_| name));
            member.state = minion.map_or(State::Discarded(self.now), |minion| State::Draining {
                since: self.now,
                minion,
                was_healthy,
            });
            if !was_healthy && member.template == current && self.now.since(member.created) < YOUNG {
                self.back_off();
            }
        }
        self.note("draining", &drained, "");
    }

    pub fn destroy_discarded(&mut self) {
        let due = self.those(|member| matches!(member.state, State::Discarded(from) if from <= self.now));
        // The sweep clears a protected machine's record once its instance has ended.
        let is_left_to_sweep = |name: &MachineName| {
            self.seen
                .machines
                .get(name)
                .is_some_and(|it| it.is_protected && it.condition == Condition::Terminated)
        };
        let due = due.into_iter().filter(|name| !is_left_to_sweep(name)).collect();
        let mut by_site: BTreeMap<Site, Vec<MachineName>> = BTreeMap::new();
        for name in self.unprotected(due) {
            if let Some(machine) = self.seen.machines.get(&name) {
                by_site.entry(machine.site.clone()).or_default().push(name);
            }
        }
        for (Site { provider, region, .. }, names) in by_site {
            let Some(job) = self.next_job() else { return };
            self.note("destroying", &names, &format!(" (job {job})"));
            self.update(&names, |member| member.state = State::Destroying(job.clone()));
            let (provider, location) = (Some(provider), Some(region));
            let destroy = Destroy { job, names, provider, location, missing_ok: true, confirmed: None };
            self.fleet.requests.push(Submission::Destroy(destroy));
        }
    }

    /// True while that is under way.
    pub fn lift_protection(&mut self) -> bool {
        let is_wanted = self.fleet.current.template.protect;
        self.amend(Vec::from_iter(self.those(|member| member.is_protected && !is_wanted)), false);
        self.fleet.requests.iter().any(|request| matches!(request, Submission::Amend(_)))
    }

    pub fn give_protection(&mut self) {
        let fleet = &*self.fleet;
        if fleet.current.template.protect && !fleet.has_outdated() && fleet.members.len() <= fleet.count() {
            self.amend(
                Vec::from_iter(self.those(|member| member.state == State::Healthy && !member.is_protected)),
                true,
            );
        }
    }

    fn amend(&mut self, mut names: Vec<MachineName>, protect: bool) {
        self.update(&names, |member| member.is_protected = protect);
        names.retain(|name| self.seen.machines.contains_key(name));
        if !names.is_empty()
            && let Some(job) = self.next_job()
        {
            self.fleet.requests.push(Submission::Amend(Amend {
                job,
                names,
                protect: Some(protect),
                lifetime: None,
            }));
        }
    }

    fn update(&mut self, names: &[MachineName], change: impl Fn(&mut Member)) {
        for name in names {
            self.fleet.members.get_mut(name).map(&change);
        }
    }

    /// A fleet's name is checked as a job id is, so there always is one.
    fn next_job(&mut self) -> Option<JobId> {
        let fleet = &mut *self.fleet;
        fleet.sequence += 1;
        format!("{:.32}-{:.6}-{}", fleet.name, Digest::of(&(&fleet.name, fleet.created)), fleet.sequence)
            .parse()
            .ok()
    }
}
