//! What a user's request does to a fleet's record. Pure.

use std::collections::{BTreeMap, BTreeSet};

use natron_schemas::{
    Asset, Code, Failure, JobId, MachineName, Time,
    fleet::{Count, FleetChange, FleetRequest, FleetSpec, Health, Names, Outcome},
    internal::{fleets::Review, machine::protection_of},
    query::Drift,
};

use crate::record::{
    Backoff, Fleet, Job, Member, Mode, Revision, Stage, State, Template, Update, UpdateKind,
};

const MAX_JOBS: usize = 64;

/// A spec that has been resolved. The template has its id if the fleet has made such machines before, and else 0.
#[derive(Clone)]
pub struct Resolved {
    pub template: Template,
    /// With its arguments sealed.
    pub health: Health,
    /// Of the machines' settings, from the current revision.
    pub drift: Drift,
    pub warnings: Vec<String>,
}

/// What stands in a change's way.
#[derive(Default)]
pub struct Obstacles {
    /// Members and spares that are protected.
    pub protected: BTreeSet<MachineName>,
    /// Members whose instances are stopped, which the fleet may not have noticed yet.
    pub stopped: BTreeSet<MachineName>,
    /// When each member was made.
    pub created: BTreeMap<MachineName, Time>,
    /// Machines that are not the fleet's, each with what it is.
    pub strangers: BTreeMap<MachineName, String>,
    /// Its members that have data disks or static addresses.
    pub assets: BTreeMap<MachineName, Vec<Asset>>,
    /// These hold no data that has served, so a plan shows them, and no change is refused for them.
    pub assets_of_spares: BTreeMap<MachineName, Vec<Asset>>,
    /// Machines that exist, and are to become members.
    pub found: BTreeMap<MachineName, Found>,
    /// Its spares that its record has lost. They are made anew, since nothing says what states they have had.
    pub stray_spares: BTreeSet<MachineName>,
}

impl Obstacles {
    /// The fleet lifts the protection that it gave, once its revision no longer asks for that.
    pub fn stays_protected(&self, fleet: &Fleet, name: &MachineName) -> bool {
        let is_the_fleets = fleet.members.get(name).is_some_and(|member| member.is_protected);
        self.protected.contains(name) && (fleet.current.template.protect || !is_the_fleets)
    }
}

pub struct Found {
    pub instance: String,
    /// Only a new machine would be as the fleet declares.
    pub is_outdated: bool,
}

pub fn unknown(name: &str) -> Failure {
    Failure::new(Code::NotFound, format!("there is no fleet {name}; `natron fleet ls` lists them"))
}

/// The record after the request, with its job waiting.
pub fn apply(
    before: Option<Fleet>,
    request: &FleetRequest,
    resolved: Option<&Resolved>,
    obstacles: &Obstacles,
    now: Time,
) -> Result<Fleet, Failure> {
    let (gone, before) = match before {
        Some(fleet) if fleet.mode == Mode::Destroyed => (Some(fleet), None),
        other => (None, other),
    };
    let name = &request.name;
    let mut fleet = match (&request.change, resolved, before.clone()) {
        (FleetChange::Apply(spec), Some(resolved), fleet) => {
            let health = resolved.health.clone();
            let spec =
                FleetSpec { overrides: Default::default(), sealed_overrides: None, health, ..*spec.clone() };
            let present = fleet.as_ref().map_or(0, |fleet| fleet.current.count);
            let count = spec.count.after_apply(present.max(room_for(&obstacles.found, &spec)));
            let revision = Revision { number: 0, spec, count, template: resolved.template.clone() };
            let mut fleet =
                revise(fleet.unwrap_or_else(|| new(name, revision.clone(), gone, now)), revision, now);
            fleet.discards_data = request.discard_data;
            take_in(&mut fleet, &obstacles.found, now);
            fleet
        }
        (change, _, Some(fleet)) => adjust(fleet, change, now)?,
        (_, _, None) => return Err(unknown(name)),
    };
    if let FleetChange::Roll(action) = &request.change {
        fleet.roll.iter_mut().for_each(|roll| roll.discards_data = request.discard_data);
        fleet.skip_stopped(action, &obstacles.stopped)?;
    }
    let is_pause = request.change == FleetChange::Pause;
    let is_roll = matches!(request.change, FleetChange::Roll(_));
    let aim = |fleet: &Fleet| {
        (fleet.current.number, fleet.count(), fleet.mode == Mode::Destroying, fleet.roll.is_some())
    };
    // A scale that comes between is no reason for a roll to fail.
    let is_scale = matches!(request.change, FleetChange::Scale(_) | FleetChange::ScaleBy { .. });
    if is_scale && fleet.roll.is_some() && fleet.mode == Mode::Active {
        let earlier = fleet.jobs.iter_mut().filter(|job| job.is_scale && !job.has_ended);
        earlier.for_each(|job| job.has_ended = true);
    } else if is_pause || is_roll || before.as_ref().is_some_and(|before| aim(before) != aim(&fleet)) {
        let message =
            format!("the job {} has {} the fleet", request.job, if is_pause { "paused" } else { "changed" });
        fleet.conclude(Some(Failure::new(Code::Superseded, message)));
    }
    if !is_pause {
        check(&fleet, obstacles)?;
        check_data(&fleet, obstacles)?;
        (fleet.backoff, fleet.halted) = (Backoff::default(), None);
        fleet.spares.backoff = Backoff::default();
        for member in fleet.members.values_mut().filter(|member| member.stuck.is_some()) {
            member.stuck = None;
            if matches!(member.state, State::Discarded(_)) {
                member.state = State::Discarded(now);
            }
        }
    }
    if fleet.jobs.len() >= MAX_JOBS
        && let Some(oldest) = fleet.jobs.iter().position(|job| job.has_ended)
    {
        fleet.jobs.remove(oldest);
    }
    let runs_while_paused = is_scale && matches!(fleet.mode, Mode::Paused(_));
    fleet.jobs.push(Job {
        id: request.job.clone(),
        has_ended: is_pause,
        is_scale,
        runs_while_paused,
        error: None,
    });
    Ok(fleet)
}

/// A person can shrink a paused fleet. A rule cannot, since the pause is there to keep things as they are.
pub fn check_rule(before: &Fleet, after: &Fleet) -> Result<(), Failure> {
    match &before.mode {
        Mode::Paused(why) if after.count() < before.count() => {
            let message = format!("no rule may shrink the fleet {}, which is paused: {why}", before.name);
            Err(Failure::new(Code::Halted, message))
        }
        _ => Ok(()),
    }
}

/// All that a change could end or make, for the access rules to judge.
pub fn review(fleet: Option<Fleet>, change: &FleetChange, name: &str) -> Result<Review, Failure> {
    let revisions = fleet.iter().flat_map(|fleet| [Some(&fleet.current), fleet.stable.as_ref()]).flatten();
    let present: Vec<_> = revisions.map(|revision| revision.spec.clone()).collect();
    let protects = fleet.as_ref().is_some_and(|fleet| fleet.current.template.protect);
    let present_count = fleet
        .iter()
        .flat_map(|it| [Some(&it.current), it.stable.as_ref()])
        .flatten()
        .map(|it| it.count)
        .max()
        .unwrap_or(0);
    let review = Review { present, wanted: None, present_count, wanted_count: 0, template: None, protects };
    let count = fleet.as_ref().map_or(0, |fleet| fleet.current.count);
    if let FleetChange::Apply(spec) = change {
        return Ok(Review {
            wanted: Some(*spec.clone()),
            wanted_count: spec.count.after_apply(count),
            ..review
        });
    }
    let after = adjust(fleet.ok_or_else(|| unknown(name))?, change, Time::default())?.current;
    let wanted_count = match change {
        FleetChange::Destroy | FleetChange::Pause => return Ok(review),
        // Several of these can be under way at once, and only `max` bounds their sum.
        FleetChange::ScaleBy { by: 1.., max, .. } => after.spec.count.bounds().1.min(*max),
        _ => after.count,
    };
    let only_adds =
        matches!(change, FleetChange::Scale(_) | FleetChange::ScaleBy { .. }) && after.count >= count;
    let present = if only_adds { Vec::new() } else { review.present };
    Ok(Review {
        present,
        wanted: Some(after.spec),
        wanted_count,
        template: Some(after.template.stored),
        ..review
    })
}

/// The pattern that a change other than an apply leaves the fleet with. None if the change is refused.
pub fn names_after(fleet: &Fleet, change: &FleetChange) -> Option<Names> {
    Some(adjust(fleet.clone(), change, Time::default()).ok()?.current.spec.names)
}

/// Whoever may scale a fleet need not be allowed to pause it.
pub fn cancel(fleet: &mut Fleet, job: &JobId) {
    if let Some(scale) = fleet.jobs.iter_mut().find(|it| it.id == *job && it.is_scale) {
        let message =
            format!("the job {job} was cancelled; the fleet keeps its new count until it is scaled again");
        (scale.has_ended, scale.error) = (true, Some(Failure::new(Code::Cancelled, message)));
        return;
    }
    fleet.mode = Mode::Paused(format!("the job {job} was cancelled"));
    fleet.conclude(Some(Failure::new(
        Code::Cancelled,
        format!("the job {job} was cancelled, and the fleet is paused"),
    )));
}

fn new(name: &str, current: Revision, gone: Option<Fleet>, now: Time) -> Fleet {
    Fleet {
        trace: None,
        news: gone.as_ref().map(|gone| gone.news.clone()).unwrap_or_default(),
        name: name.into(),
        created: now,
        mode: Mode::Active,
        current,
        stable: None,
        previous: None,
        revisions: 0,
        history: Vec::new(),
        roll: None,
        spot: Default::default(),
        canary_passed: false,
        aimed: now,
        discards_data: false,
        members: BTreeMap::new(),
        interrupted: BTreeMap::new(),
        avoided: Vec::new(),
        requests: Vec::new(),
        sequence: 0,
        backoff: Backoff::default(),
        halted: None,
        spares: Default::default(),
        jobs: gone.map(|fleet| fleet.jobs).unwrap_or_default(),
    }
}

/// The count at which all of these have a place. Numbered names can have gaps.
fn room_for(found: &BTreeMap<MachineName, Found>, spec: &FleetSpec) -> u32 {
    if spec.names.are_numbered() {
        let numbers = found.keys().filter_map(|name| spec.names.number_in(name));
        numbers.filter(|number| *number <= spec.count.bounds().1).max().unwrap_or(0)
    } else {
        found.len() as u32
    }
}

fn take_in(fleet: &mut Fleet, found: &BTreeMap<MachineName, Found>, now: Time) {
    for (place, (name, Found { instance, is_outdated })) in found.iter().enumerate() {
        let template = if *is_outdated { 0 } else { fleet.current.template.id };
        let member = Member::new(template, place, now, State::Adopting(None));
        fleet.members.entry(name.clone()).or_insert(Member { instance: Some(instance.clone()), ..member });
    }
}

fn revise(mut fleet: Fleet, mut revision: Revision, now: Time) -> Fleet {
    // Otherwise a routine apply would try a release again that has just failed.
    if std::mem::replace(&mut fleet.mode, Mode::Active) != Mode::Active {
        fleet.abandon_roll();
    }
    if revision.template.id != 0
        && (&revision.spec, &revision.template) == (&fleet.current.spec, &fleet.current.template)
    {
        if revision.count != fleet.current.count {
            fleet.scale(revision.count);
        }
        return fleet;
    }
    fleet.revisions += 1;
    revision.number = fleet.revisions;
    if revision.template.id == 0 {
        revision.template.id = revision.number;
    }
    fleet.aim_at(revision, now);
    fleet
}

fn adjust(mut fleet: Fleet, change: &FleetChange, now: Time) -> Result<Fleet, Failure> {
    let name = fleet.name.clone();
    let refuse = |why: &str| Err(Failure::new(Code::BadRequest, format!("the fleet {name} {why}")));
    let (least, most) = fleet.current.spec.count.bounds();
    match (change, &fleet.mode) {
        (FleetChange::Destroy, _) => {
            // Should it be paused and resumed, it must not be made anew.
            fleet.scale(0);
            fleet.abandon_roll();
            fleet.mode = Mode::Destroying;
        }
        (FleetChange::Pause, _) => {
            fleet.roll.iter_mut().for_each(|roll| roll.has_failed = false);
            fleet.mode = Mode::Paused("it was paused by hand".into());
        }
        (_, Mode::Destroying) => return refuse("is being destroyed"),
        (FleetChange::Resume, _) => {
            fleet.roll.iter_mut().for_each(|roll| roll.has_failed = false);
            fleet.mode = Mode::Active;
        }
        (FleetChange::Rollback, _) => {
            let unfinished = fleet.stable.clone().filter(|stable| stable.number != fleet.current.number);
            let Some(revision) = unfinished.or(fleet.previous.clone()) else {
                return refuse("has no earlier revision");
            };
            fleet.roll_back(revision, now);
        }
        (FleetChange::RollbackTo(number), _) if *number == fleet.current.number => {
            return refuse(&format!("is at revision {number} already"));
        }
        (FleetChange::RollbackTo(number), _) => fleet.roll_back(fleet.revision(*number)?, now),
        (FleetChange::Roll(action), _) => fleet.begin_roll(action, now)?,
        (FleetChange::Scale(count), _) if !(least..=most).contains(count) => {
            return refuse(&format!(
                "is declared with {least} to {most} members; to go beyond, apply its file with another `count`"
            ));
        }
        (FleetChange::Scale(count), _) => fleet.scale(*count),
        (&FleetChange::ScaleBy { by, min, max }, _) => {
            let count = fleet.current.count.saturating_add_signed(by).min(max).max(min);
            fleet.scale(count.min(most).max(least));
        }
        _ => return refuse("cannot be changed in that way"),
    }
    Ok(fleet)
}

impl Fleet {
    fn roll_back(&mut self, mut revision: Revision, now: Time) {
        // Today's count stays, and so do its bounds.
        if [&revision, &self.current].iter().any(|it| matches!(it.spec.count, Count::Range { .. })) {
            revision.spec.count = self.current.spec.count;
        }
        if self.outcome() != Some(Outcome::Failed) {
            self.set_outcome(Outcome::RolledBack);
        }
        self.mode = Mode::Active;
        self.aim_at(Revision { count: self.current.count, ..revision }, now);
    }

    /// An earlier revision needs a canary too, since its image may have gone meanwhile.
    pub fn aim_at(&mut self, revision: Revision, now: Time) {
        if self.outcome() == Some(Outcome::RollingOut) {
            self.set_outcome(Outcome::Superseded);
        }
        self.abandon_roll();
        if revision.template.id != self.current.template.id {
            (self.canary_passed, self.aimed) = (false, now);
        }
        let mut due = Vec::new();
        for (name, member) in &self.members {
            // A member of another template needs the proven settings, should the fleet come back to that.
            let wanted = [Some(&revision), self.stable.as_ref()].into_iter().flatten();
            let Some(wanted) = wanted.map(|it| &it.template).find(|it| it.id == member.template) else {
                continue;
            };
            let known = &self.revision_of(member).template;
            if known.stored != wanted.stored {
                let restarts = known.sizes.iter().any(|size| !wanted.sizes.contains(size))
                    || member.awaits(UpdateKind::Restart);
                let kind = if restarts { UpdateKind::Restart } else { UpdateKind::Settings };
                due.push((name.clone(), Update { kind, stage: Stage::Due }));
            }
        }
        for (name, update) in due {
            self.members.entry(name).and_modify(|member| member.update = Some(update));
        }
        self.current = revision;
        if !self.is_proven() {
            self.set_outcome(Outcome::RollingOut);
        }
    }

    /// A rollback does not undo it.
    pub fn scale(&mut self, count: u32) {
        let kept = [Some(&mut self.current), self.stable.as_mut(), self.previous.as_mut()];
        kept.into_iter().flatten().for_each(|revision| revision.count = count);
    }
}

fn check(fleet: &Fleet, obstacles: &Obstacles) -> Result<(), Failure> {
    let Obstacles { protected, strangers, .. } = obstacles;
    let fixed = fleet.fixed_names().map(BTreeSet::from_iter);
    if let Some((name, what)) =
        strangers.iter().find(|(name, _)| fixed.as_ref().is_some_and(|all| all.contains(*name)))
    {
        let message = format!(
            "the fleet needs the name {name}, which {what} has; destroy that, choose other `names` or, if it has no owner, apply the fleet's file with --adopt"
        );
        return Err(Failure::new(Code::Ambiguous, message));
    }
    let guarded = fleet.members.iter().filter(|(name, _)| obstacles.stays_protected(fleet, name));
    let must_go = |(position, (name, member)): &(usize, (&MachineName, &Member))| {
        fleet.is_outdated(member)
            || *position >= fleet.count()
            || fixed.as_ref().is_some_and(|all| !all.contains(*name))
    };
    let member = guarded.enumerate().find(must_go).map(|(_, (name, _))| name);
    match member.or_else(|| guarded_spare(fleet, protected)) {
        Some(name) => Err(protection_of(name).context("nothing was changed")),
        None => Ok(()),
    }
}

/// A protected spare that the change would end. One that is to go already holds up only the fleet's end.
fn guarded_spare<'a>(fleet: &'a Fleet, protected: &BTreeSet<MachineName>) -> Option<&'a MachineName> {
    let must_go = if fleet.mode == Mode::Destroying {
        fleet.spares.machines.keys().collect()
    } else {
        fleet.unwanted_spares(|name| protected.contains(name))
    };
    must_go.into_iter().find(|name| protected.contains(*name))
}

/// Data passes only to a successor of the same name.
fn check_data(fleet: &Fleet, obstacles: &Obstacles) -> Result<(), Failure> {
    let FleetSpec { names, max_age, spot, .. } = &fleet.current.spec;
    let is_replaced = |member: &Member| fleet.is_outdated(member) || max_age.is_some() || spot.is_some();
    let loses_its_name = |name: &MachineName| {
        !names.fit(name) || (!names.are_numbered() && fleet.members.get(name).is_some_and(is_replaced))
    };
    let at_risk =
        obstacles.assets.iter().find(|(name, _)| loses_its_name(name) && !fleet.may_discard_data_of(name));
    let Some((name, assets)) = at_risk.filter(|_| fleet.count() > 0) else {
        return Ok(());
    };
    let message = format!(
        "{name} would give way to a machine of another name, which cannot take over {}. Keep lasting `names` such as \
         web{{n}}, or give --discard-data",
        Asset::in_words(assets)
    );
    Err(Failure::new(Code::WouldLoseData, message))
}
