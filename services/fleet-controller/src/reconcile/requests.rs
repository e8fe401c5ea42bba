//! Decisions, written into the record as the requests that carry them out.

use natron_schemas::{
    Digest, JobId, MachineName, Settings,
    request::{Amend, Apply, Destroy, MapEntry, Submission},
};

use super::{
    capacity::stays,
    health::YOUNG,
    pass::{Condition, Pass},
};
use crate::{
    health_check::RECONNECT_TIME,
    record::{Avoided, DrainNeed, Member, Revision, State},
};

/// Keeps a request within its limit, however many subnets each entry names.
pub const MACHINES_PER_REQUEST: usize = 250;

/// What the requests under way may take of the fleet's record, which must fit in one message with all its members.
const REQUEST_BYTES: usize = 384 * 1024;
/// Of a member's own state while it is being made or replaced.
const BYTES_PER_CHANGE: usize = 200;

fn places(revision: &Revision) -> usize {
    revision.template.places.len().max(1)
}

impl Pass<'_> {
    /// How many more machines can be asked for before some of the requests have ended.
    pub fn room_for_entries(&self) -> usize {
        let current = &self.fleet.current;
        let sample = Member::new(current.template.id, 0, self.now, State::Healthy);
        let size =
            natron_schemas::codec::encode(&self.entry(current, &current.spec.names.with("sample"), &sample))
                .len();
        let asked = self.fleet.requests.iter().map(|request| match request {
            Submission::Apply(apply) => apply.machines.len(),
            _ => 0,
        });
        (REQUEST_BYTES / (size + BYTES_PER_CHANGE)).max(1).saturating_sub(asked.sum())
    }

    pub fn create(&mut self, revision: &Revision, number: usize) {
        let mut number = number.min(self.room_for_entries());
        if self.fleet.backoff.cause.is_some() {
            number = number.min(usize::from(self.fleet.tally(|member| member.state.is_arriving()) == 0));
        }
        if number == 0 || self.now < self.fleet.backoff.until {
            return;
        }
        let heirs = Vec::from_iter(self.awaiting_heirs().into_iter().take(number));
        number -= heirs.len();
        self.replace(revision, heirs);
        number -= self.take_spares(revision, number);
        while number > 0 {
            let some = number.min(MACHINES_PER_REQUEST);
            self.create_anew(revision, some);
            number -= some;
        }
    }

    fn create_anew(&mut self, revision: &Revision, number: usize) {
        let Some(job) = self.next_job() else { return };
        let names = &revision.spec.names;
        let mut crowds = self.crowds(revision);
        let mut machines = Vec::new();
        let mut serial = 0;
        let on_demand = self.on_demand_lacking(revision);
        while machines.len() < number {
            serial += 1;
            // Scaling in takes the highest numbers, so these go round the places in turn.
            let (name, place) = if names.are_numbered() {
                (names.with(serial), Some((serial - 1) % crowds.len()))
            } else {
                (names.with(format!("{:.6}", Digest::of(&(&job, serial)))), None)
            };
            if self.fleet.knows(&name) {
                continue;
            }
            let is_avoided = |place: usize| self.avoided().any(|it| it.place == place);
            let emptiest = || (0..crowds.len()).min_by_key(|place| (is_avoided(*place), crowds[*place]));
            let place = place.filter(|place| !is_avoided(*place)).or_else(emptiest).unwrap_or(0);
            crowds[place] += 1;
            let member = Member {
                is_spot: machines.len() >= on_demand,
                ..Member::new(revision.template.id, place, self.now, State::Creating(job.clone()))
            };
            machines.push(self.entry(revision, &name, &member));
            self.fleet.members.insert(name, member);
        }
        self.apply("creating", revision, Apply::new(job, machines));
    }

    /// Each gets a new instance under its name and in its place, which takes over its disks and addresses.
    pub fn replace(&mut self, revision: &Revision, mut names: Vec<MachineName>) {
        names.truncate(self.room_for_entries());
        for some in names.chunks(MACHINES_PER_REQUEST) {
            let Some(job) = self.next_job() else { return };
            let mut machines = Vec::new();
            let discard_data = some.iter().all(|name| self.fleet.may_discard_data_of(name));
            let drains = Vec::from_iter(some.iter().map(|name| self.take_out_of_service(name)));
            let replaced = Vec::from_iter(some.iter().map(|name| self.fleet.members.remove(name)));
            let on_demand = self.on_demand_lacking(revision);
            for ((name, drain), before) in some.iter().zip(drains).zip(replaced) {
                let Some(before) = before else { continue };
                let place = before.place % places(revision);
                let instance = before.instance.clone();
                let state = State::Replacing { job: job.clone(), before: Box::new(before) };
                let is_spot = machines.len() >= on_demand;
                let member = Member {
                    instance,
                    drain,
                    is_spot,
                    ..Member::new(revision.template.id, place, self.now, state)
                };
                machines.push(self.entry(revision, name, &member));
                self.fleet.members.insert(name.clone(), member);
            }

            self.apply(
                "replacing",
                revision,
                Apply { replace: true, discard_data, ..Apply::new(job, machines) },
            );
        }
    }

    /// How many members of the revision each place has.
    pub fn crowds(&self, revision: &Revision) -> Vec<usize> {
        let mut crowds = vec![0; places(revision)];
        for member in
            self.fleet.members.values().filter(|it| stays(it) && it.template == revision.template.id)
        {
            crowds[member.place % places(revision)] += 1;
        }
        crowds
    }

    fn avoided(&self) -> impl Iterator<Item = &Avoided> {
        self.fleet.avoided.iter().filter(|it| it.until > self.now)
    }

    pub fn entry(
        &self,
        Revision { spec, template, .. }: &Revision,
        name: &MachineName,
        member: &Member,
    ) -> MapEntry {
        let mut sizes = template.sizes.clone();
        sizes.sort_by_key(|size| self.avoided().any(|it| it.size == *size));
        // It is protected once it is in service, so that one which fails can be cleared away.
        let mut overrides = Settings::from_iter([("protect".into(), false.into())]);
        overrides.extend(template.image.clone().map(|image| ("image".into(), image.into())));
        overrides.extend(template.pins.clone());
        overrides.extend(template.places.get(member.place).cloned().unwrap_or_default());
        if let Some(markets) = &template.markets {
            overrides.extend(if member.is_spot { &markets.spot } else { &markets.on_demand }.clone());
        }
        if sizes != template.sizes {
            overrides.insert("size".into(), sizes.into());
        }
        MapEntry { profile: spec.profile.clone(), name: name.clone(), overrides }
    }

    pub fn apply(&mut self, doing: &str, revision: &Revision, apply: Apply) {
        let request = self.as_own(doing, revision, apply);
        self.fleet.requests.push(request);
    }

    /// The request under the fleet's name, and from the revision's template.
    pub fn as_own(&mut self, doing: &str, revision: &Revision, apply: Apply) -> Submission {
        let names: Vec<_> = apply.machines.iter().map(|entry| entry.name.clone()).collect();
        self.note(doing, &names, &format!(" (job {})", apply.job));
        let owner = Some(self.fleet.owner());
        let template = Some(revision.template.stored.clone());
        Submission::Apply(Apply { owner, template, ..apply })
    }

    /// Marks members to be destroyed.
    pub fn retire(&mut self, names: Vec<MachineName>) {
        for name in names {
            let drain = self.take_out_of_service(&name);
            if let Some(member) = self.fleet.members.get_mut(&name) {
                (member.drain, member.state) = (drain, State::Discarded(self.now));
            }
        }
    }

    /// Says what the member needs before its instance ends. The machine's own life cycle asks for that.
    fn take_out_of_service(&mut self, name: &MachineName) -> DrainNeed {
        let Some(member) = self.fleet.members.get(name).filter(|member| member.state.is_in_service()) else {
            return DrainNeed::None;
        };
        let state = member.state.clone();
        if matches!(state, State::Unhealthy { .. })
            && !self.fleet.is_outdated(member)
            && self.now.since(member.created) < YOUNG
        {
            self.back_off();
        }
        let Some(machine) = self.seen.machines.get(name).filter(|_| self.fleet.current.spec.drain.is_some())
        else {
            return DrainNeed::None;
        };
        match (&machine.minion, &state) {
            (Some(_), State::Healthy) => DrainNeed::Required,
            (Some(_), _) => DrainNeed::Attempted,
            (None, State::Unhealthy { since, .. })
                if machine.is_running && self.now.since(*since) < RECONNECT_TIME =>
            {
                DrainNeed::Awaited
            }
            (None, _) => DrainNeed::None,
        }
    }

    pub fn destroy_discarded(&mut self) {
        let due = self.names_of(|member| matches!(member.state, State::Discarded(from) if from <= self.now));
        // The sweep clears a protected machine's record once its instance has ended.
        let is_left_to_sweep = |name: &MachineName| {
            self.seen
                .machines
                .get(name)
                .is_some_and(|it| it.is_protected && it.condition == Condition::Terminated)
        };
        let kept = self.awaiting_heirs();
        let due = due.into_iter().filter(|name| !is_left_to_sweep(name) && !kept.contains(name)).collect();
        let names = Vec::from_iter(self.unprotected(due));
        if !names.is_empty()
            && let Some(job) = self.next_job()
        {
            let is_drained = |name: &&MachineName| self.fleet.members[*name].drain != DrainNeed::None;
            self.note("draining", &Vec::from_iter(names.iter().filter(is_drained).cloned()), "");
            self.note("destroying", &names, &format!(" (job {job})"));
            self.update(&names, |member| member.state = State::Destroying(job.clone()));
            let destroy =
                Destroy { owner: Some(self.fleet.owner()), missing_ok: true, ..Destroy::new(job, names) };
            self.fleet.requests.push(Submission::Destroy(destroy));
        }
    }

    /// True while that is under way.
    pub fn lift_protection(&mut self) -> bool {
        let is_wanted = self.fleet.current.template.protect;
        self.amend(Vec::from_iter(self.names_of(|member| member.is_protected && !is_wanted)), false);
        self.fleet.requests.iter().any(|request| matches!(request, Submission::Amend(_)))
    }

    pub fn give_protection(&mut self) {
        let fleet = &*self.fleet;
        // A stand-in must be free to go again, should the notice be false.
        let has_open_notice = fleet.interrupted.values().any(|it| !it.is_drained && !it.is_to_retire);
        if fleet.current.template.protect
            && !has_open_notice
            && !fleet.has_outdated()
            && fleet.members.len() <= fleet.count()
        {
            self.amend(
                Vec::from_iter(
                    self.names_of(|member| member.state == State::Healthy && !member.is_protected),
                ),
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

    pub fn update(&mut self, names: &[MachineName], change: impl Fn(&mut Member)) {
        for name in names {
            self.fleet.members.get_mut(name).map(&change);
        }
    }

    /// A fleet's name is checked as a job id is, so there always is one.
    pub fn next_job(&mut self) -> Option<JobId> {
        let fleet = &mut *self.fleet;
        fleet.sequence += 1;
        format!("{:.32}-{:.6}-{}", fleet.name, Digest::of(&(&fleet.name, fleet.created)), fleet.sequence)
            .parse()
            .ok()
    }
}
