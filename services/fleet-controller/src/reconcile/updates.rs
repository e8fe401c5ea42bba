//! Members that keep their instances: those that are adopted, changed in place, or taken through a roll.

use std::time::Duration;

use natron_schemas::{
    Code, Failure, JobId, MachineName,
    fleet::Progress,
    request::{Apply, Roll, RollTask, Submission},
};

use super::{
    pass::{Condition, Pass},
    requests::MACHINES_PER_REQUEST,
    trial::Verdict,
};
use crate::{
    health_check::BOOT_TIME,
    record::{Member, Mode, Stage, State, Trial, Update, UpdateKind},
    roll,
};

impl Pass<'_> {
    /// A member whose change fails, or leaves it unhealthy, is never ended for that.
    pub fn follow_updates(&mut self) {
        let mut failure = None;
        for name in self.names_of(Member::is_being_updated) {
            let member = &self.fleet.members[&name];
            let Some(update) = member.update.clone() else { continue };
            let is_outdated = self.fleet.is_outdated(member);
            let stage = match self.next_stage(&name, member, &update) {
                Ok(stage) => stage,
                Err(why) => {
                    // Its own life cycle has put it back into service by the time that it soaks.
                    if update.kind == UpdateKind::Roll
                        && why.is(Code::Unhealthy)
                        && matches!(update.stage, Stage::Checking(_))
                    {
                        self.request_roll(
                            RollTask::StayOut("it has failed in a roll".into()),
                            std::slice::from_ref(&name),
                        );
                    }
                    if !is_outdated {
                        failure = Some((why, update.kind));
                    }
                    Some(Stage::Due)
                }
            };
            if let Some(roll) = self.fleet.roll.as_mut().filter(|_| {
                stage.is_none()
                    && self.seen.machines.get(&name).is_some_and(|it| it.condition == Condition::Healthy)
            }) {
                roll.canaries_have_passed = true;
            }
            self.update(&[name], |it| {
                it.update = stage.clone().map(|stage| Update { stage, ..update.clone() })
            });
        }
        // Not every other change can be taken back: a tag stays, and no volume shrinks.
        let way_back =
            self.fleet.stable.clone().filter(|_| !self.fleet.is_proven() && self.fleet.mode == Mode::Active);
        match (failure, way_back) {
            (None, _) => {}
            (Some((why, UpdateKind::Roll)), _) => self.fail_roll(&why),
            (Some((why, UpdateKind::Restart)), Some(stable)) if !why.is(Code::BalancerFailed) => {
                self.give_up_revision(stable, why)
            }
            (Some((why, _)), _) => self.pause(why.message),
        }
    }

    /// None once the update is over.
    fn next_stage(
        &self,
        name: &MachineName,
        member: &Member,
        update: &Update,
    ) -> Result<Option<Stage>, Failure> {
        match &update.stage {
            Stage::Sent { job, .. } if !self.seen.finished.contains_key(job) => {
                Ok(Some(update.stage.clone()))
            }
            // It has been lost meanwhile, or is on its way out.
            _ if !member.state.is_in_service() => Ok(None),
            Stage::Checking { .. } if member.state == State::Stopped => Ok(None),
            Stage::Sent { job, was_healthy } => match self.seen.error(job, name) {
                Some(why) if update.kind == UpdateKind::Roll => Err(why.context(name)),
                Some(why) => Err(why.context(format!("{name} could not be changed"))),
                None if *was_healthy || update.kind == UpdateKind::Roll => {
                    self.check(name, update.kind, Trial::begin(self.now))
                }
                None => Ok(None),
            },
            Stage::Checking(trial) => self.check(name, update.kind, *trial),
            Stage::Due => Ok(Some(Stage::Due)),
        }
    }

    fn check(&self, name: &MachineName, kind: UpdateKind, trial: Trial) -> Result<Option<Stage>, Failure> {
        let Some(machine) = self.seen.machines.get(name) else { return Ok(None) };
        let spec = &self.fleet.current.spec;
        let soaks = kind == UpdateKind::Roll || (kind == UpdateKind::Restart && !self.fleet.is_proven());
        let soak = if soaks { spec.rollout.soak.0 } else { Duration::ZERO };
        let is_booting = kind == UpdateKind::Restart && machine.is_silent();
        let patience = spec.health.timeout.0 + if is_booting { BOOT_TIME } else { Duration::ZERO };
        match trial.judge(machine, patience, soak, self.now) {
            Verdict::Passed => Ok(None),
            Verdict::Open(trial) => Ok(Some(Stage::Checking(trial))),
            Verdict::Failed(why) => {
                Err(Failure::new(Code::Unhealthy, format!("{name} is unhealthy since it was changed: {why}")))
            }
        }
    }

    /// Whether a member is down for a restart or a roll, or has yet to be seen healthy after a change.
    pub fn awaits_updated_members(&self) -> bool {
        let is_awaited = |member: &Member| {
            matches!(
                member.update,
                Some(Update { stage: Stage::Checking(Trial { healthy_since: None, .. }), .. })
            )
        };
        self.fleet.tally(is_awaited) > 0
            || self.fleet.requests.iter().any(|request| {
                matches!(request, Submission::Roll(_) | Submission::Apply(Apply { restart: true, .. }))
            })
    }

    /// True while that is under way.
    pub fn adopt(&mut self) -> bool {
        let names = Vec::from_iter(self.names_of(|member| member.state == State::Adopting(None)));
        for some in names[..names.len().min(self.room_for_entries())].chunks(MACHINES_PER_REQUEST) {
            let Some(job) = self.request_change(None, some) else { break };
            self.update(some, |member| member.state = State::Adopting(Some(job.clone())));
        }
        self.fleet.tally(|member| matches!(member.state, State::Adopting(_))) > 0
    }

    pub fn update_members(&mut self) {
        let fleet = &*self.fleet;
        // A new revision makes every update due again, even one whose job still runs.
        let is_update = |request: &Submission| {
            matches!(request, Submission::Roll(_) | Submission::Apply(Apply { update: true, .. }))
        };
        if fleet.tally(Member::is_being_updated) > 0 || fleet.requests.iter().any(is_update) {
            return;
        }
        let is_current = |member: &Member| member.state.is_in_service() && !fleet.is_outdated(member);
        let mut due = self.names_of(|member| is_current(member) && member.update.is_some());
        let kinds = [UpdateKind::Roll, UpdateKind::Restart, UpdateKind::Settings];
        let Some(kind) =
            kinds.into_iter().find(|kind| due.iter().any(|name| fleet.members[name].awaits(*kind)))
        else {
            return;
        };
        let has_begun = fleet.tally(|member| is_current(member) && member.update.is_none()) > 0;
        let stopped = due
            .extract_if(.., |name| kind == UpdateKind::Roll && fleet.members[name].state == State::Stopped);
        let stopped = Vec::from_iter(stopped);
        let (healthy, others): (Vec<_>, Vec<_>) =
            due.into_iter().partition(|name| fleet.members[name].state == State::Healthy);
        let serving = fleet.tally(|member| matches!(member.state, State::Healthy | State::Stopped));
        let progress = Progress {
            count: fleet.count(),
            canaries_have_passed: fleet
                .roll
                .as_ref()
                .map_or(has_begun || fleet.is_proven(), |roll| roll.canaries_have_passed),
            under_way: 0,
            out_of_service: if kind == UpdateKind::Settings {
                0
            } else {
                fleet.count().saturating_sub(serving)
            },
        };
        let rollout = &fleet.current.spec.rollout;
        let is_canary = !progress.canaries_have_passed && rollout.canaries(fleet.count()) > 0;
        let left_out = Vec::from_iter(others.iter().filter(|name| self.is_left_out(name)).cloned());
        let names = match rollout.next(progress, Vec::new(), healthy.clone()) {
            // The member that a roll has failed on shows whether the cause is mended, at no cost to another.
            _ if kind == UpdateKind::Roll && !left_out.is_empty() => rollout.next(progress, left_out, []),
            // Only a healthy member can show whether a change does harm.
            names if !names.is_empty() && (is_canary || kind == UpdateKind::Roll) => names,
            _ => rollout.next(progress, others, healthy),
        };
        self.update(&stopped, |member| member.update = None);
        for some in names[..names.len().min(self.room_for_entries())].chunks(MACHINES_PER_REQUEST) {
            let job = match self.fleet.roll.as_ref().and_then(|roll| roll::task_of(&roll.action)) {
                Some(task) => self.request_roll(task, some),
                None => self.request_change(Some(kind), some),
            };
            let Some(job) = job else { break };
            self.update(some, |member| {
                let stage = Stage::Sent { job: job.clone(), was_healthy: member.state == State::Healthy };
                member.update = Some(Update { kind, stage });
            });
        }
    }

    fn request_roll(&mut self, task: RollTask, names: &[MachineName]) -> Option<JobId> {
        let job = self.next_job()?;
        let doing = match task {
            RollTask::States(_) => "applying states to",
            RollTask::Reboot => "rebooting",
            RollTask::StayOut(_) => "taking out of service",
        };
        self.note(doing, names, &format!(" (job {job})"));
        let roll = Roll { job: job.clone(), names: names.into(), owner: self.fleet.owner(), task };
        self.fleet.requests.push(Submission::Roll(roll));
        Some(job)
    }

    /// With no `kind`, the members are adopted.
    fn request_change(&mut self, kind: Option<UpdateKind>, names: &[MachineName]) -> Option<JobId> {
        let job = self.next_job()?;
        let revision = self.fleet.current.clone();
        let entries = names.iter().map(|name| self.entry(&revision, name, &self.fleet.members[name]));
        let apply = Apply {
            update: true,
            adopt: kind.is_none(),
            restart: kind == Some(UpdateKind::Restart),
            ..Apply::new(job.clone(), entries.collect())
        };
        let doing = if apply.adopt { "adopting" } else { "updating" };
        self.apply(doing, &revision, apply);
        Some(job)
    }
}
