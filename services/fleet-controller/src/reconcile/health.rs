//! What has become of each member, and what a failure means for the fleet.

use std::time::Duration;

use natron_schemas::{Code, Failure, MachineName, event::Kind, fleet::OnFailure};

use super::{
    pass::{Condition, Pass, pause_after},
    trial::Verdict,
};
use crate::record::{DrainNeed, Member, Mode, Renewal, Revision, State, Trial};

/// A member that is lost sooner than this counts as a failure, so that one that keeps dying is not made again and again.
pub const YOUNG: Duration = Duration::from_secs(600);

/// What the reasons of all members may take of the fleet's record.
const REASON_BYTES: usize = 160 * 1024;
const SHORTEST_REASON: usize = 64;

enum Outcome {
    Is(State),
    /// It never came into service.
    Failed(Failure),
    /// It has ended by itself.
    Lost,
    Destroyed,
    NotAdopted(Failure),
    NotDrained(Failure),
    /// Its old instance is still there.
    NotReplaced(Box<Member>, Failure),
    NotDestroyed(Failure),
}

impl Pass<'_> {
    pub fn follow_members(&mut self) {
        self.fleet.requests.retain(|request| !self.seen.finished.contains_key(request.job()));
        let soak =
            if self.fleet.has_outdated() { self.fleet.current.spec.rollout.soak.0 } else { Duration::ZERO };
        let mut failures = Vec::new();
        let mut arrived = Vec::new();
        let mut lost = Vec::new();
        let brief_bytes = (REASON_BYTES / self.fleet.members.len().max(1)).max(SHORTEST_REASON);
        let mut spot_shortage = None;
        let is_rolling_out = self.fleet.is_rolling_out();
        for (name, mut member) in std::mem::take(&mut self.fleet.members) {
            let machine = self.seen.machines.get(&name);
            let before = member.state.clone();
            let outcome = self.outcome(&name, &member, &before, soak);
            let is_put_back = matches!(outcome, Outcome::NotReplaced(..));
            member.state = match outcome {
                Outcome::Is(State::Unhealthy { since, mut why }) => {
                    why.truncate(why.floor_char_boundary(brief_bytes));
                    State::Unhealthy { since, why }
                }
                Outcome::Is(state) => state,
                Outcome::Destroyed => continue,
                Outcome::NotAdopted(why) => {
                    self.pause(why.context(&name).message);
                    continue;
                }
                Outcome::Failed(why) => {
                    self.fleet.tell_of_member(Kind::MemberFailed, &name, Some(&why), self.now);
                    if member.is_spot && why.code.is_lack_of_spot() {
                        spot_shortage = Some(why);
                    } else if why.is(Code::BalancerFailed) && is_rolling_out {
                        self.pause(why.context(&name).message);
                    } else if self.fleet.is_outdated(&member) {
                        self.back_off();
                    } else {
                        failures.push(why.context(&name));
                    }
                    State::Discarded(self.now)
                }
                Outcome::Lost => {
                    if self.now.since(member.created) < YOUNG {
                        self.back_off();
                    }
                    lost.push(name.clone());
                    self.fleet.tell_of_member(Kind::MemberLost, &name, None, self.now);
                    State::Discarded(self.now)
                }
                Outcome::NotDrained(why) => {
                    self.pause(why.context(&name).message);
                    State::Healthy
                }
                Outcome::NotReplaced(old, why) => {
                    self.fleet.tell_of_member(Kind::MemberFailed, &name, Some(&why), self.now);
                    if member.is_spot && why.code.is_lack_of_spot() {
                        spot_shortage = Some(why);
                    } else if why.is(Code::DrainFailed)
                        || (why.is(Code::BalancerFailed) && self.fleet.is_outdated(&old))
                    {
                        self.pause(why.context(&name).message);
                    } else if !self.fleet.is_outdated(&member) {
                        failures.push(why.context(&name));
                    } else {
                        self.back_off();
                    }
                    member = *old;
                    member.renewal.take_if(|renewal| *renewal != Renewal::Roll);
                    member.state.clone()
                }
                Outcome::NotDestroyed(why)
                    if why.is(Code::BalancerFailed)
                        && self.fleet.mode == Mode::Active
                        && self.fleet.is_outdated(&member) =>
                {
                    self.pause(why.context(&name).message);
                    State::Healthy
                }
                Outcome::NotDestroyed(why) => {
                    // It has a pause of its own, and so holds up no other.
                    let tries = member.stuck.take().map_or(1, |(tries, _)| tries + 1);
                    member.stuck = Some((tries, why.within(brief_bytes)));
                    member.state = State::Discarded(self.now + pause_after(tries));
                    self.fleet.members.insert(name, member);
                    continue;
                }
            };
            match (&before, &member.state) {
                (_, State::Discarded(_)) if machine.is_none() => continue,
                (_, State::Healthy) if before.is_arriving() && !is_put_back => {
                    arrived.push(name.clone());
                    self.fleet.tell_of_member(Kind::MemberHealthy, &name, None, self.now);
                }
                (State::Unhealthy { .. }, State::Healthy) if !member.is_being_updated() => {
                    self.fleet.tell_of_member(Kind::MemberHealthy, &name, None, self.now);
                }
                (State::Healthy, State::Unhealthy { why, .. }) if !member.is_being_updated() => {
                    self.notes.push(format!("{name} is unhealthy: {why}"));
                    let why = Failure::new(Code::Unhealthy, why);
                    self.fleet.tell_of_member(Kind::MemberUnhealthy, &name, Some(&why), self.now);
                    if self.fleet.revision_of(&member).template.has_minions
                        && machine.is_some_and(|it| it.is_silent())
                    {
                        self.fleet.tell_of_member(Kind::MinionSilent, &name, Some(&why), self.now);
                    }
                }
                _ => {}
            }
            if !matches!(member.state, State::Replacing { .. } | State::Destroying(_))
                && member.state != before
            {
                member.drain = DrainNeed::None;
            }
            if let Some(machine) =
                machine.filter(|_| member.state.is_in_service() && self.fleet.current.spec.spot.is_some())
            {
                member.is_spot = machine.is_spot;
            }
            member.instance = machine.and_then(|machine| machine.instance.clone()).or(member.instance);
            self.fleet.members.insert(name, member);
        }
        self.take_in_strays();
        if let Some(why) = spot_shortage {
            self.fall_back_to_on_demand(&why);
        }
        self.note("lost", &lost, "");
        self.note("healthy:", &arrived, "");
        if !arrived.is_empty() {
            self.fleet.backoff.cause = None;
        }
        if let Some(why) = Failure::join(failures) {
            self.new_member_failed(why);
        }
    }

    /// Machines that are on record as the fleet's own while it does not know them, as after a restore.
    fn take_in_strays(&mut self) {
        for (place, (name, machine)) in self.seen.machines.iter().enumerate() {
            let is_known = self.fleet.knows(name);
            if !is_known && machine.is_spare {
                self.take_in_spare(name);
            } else if !is_known
                && machine.instance.is_some()
                && !matches!(machine.condition, Condition::Terminated | Condition::Unknown)
            {
                let member = Member::new(self.fleet.current.template.id, place, self.now, State::Healthy);
                let is_protected = machine.is_protected && self.fleet.current.template.protect;
                self.fleet.members.insert(
                    name.clone(),
                    Member { instance: machine.instance.clone(), is_protected, ..member },
                );
            }
        }
    }

    fn outcome(&self, name: &MachineName, member: &Member, state: &State, soak: Duration) -> Outcome {
        let now = self.now;
        let machine = self.seen.machines.get(name);
        let condition = machine.map(|machine| &machine.condition);
        let unhealthy = |why: &str| Failure::new(Code::Unhealthy, why);
        let job_error = |job| self.seen.error(job, name);
        match (state, condition) {
            (
                State::Adopting(Some(job))
                | State::Creating(job)
                | State::Replacing { job, .. }
                | State::Destroying(job),
                _,
            ) if !self.seen.finished.contains_key(job) => Outcome::Is(state.clone()),
            // It was not made for the fleet, so it is not ended for failing a first check.
            (State::Adopting(Some(job)), _) => {
                job_error(job).map_or(Outcome::Is(State::Healthy), Outcome::NotAdopted)
            }
            (State::Replacing { job, before }, _) => {
                let has_old_instance = machine
                    .is_some_and(|machine| machine.instance.is_some() && machine.instance == before.instance);
                if !has_old_instance {
                    return self.outcome(name, member, &State::Creating(job.clone()), soak);
                }
                let message = format!("it was not replaced; see `natron watch {job}`");
                let why = job_error(job).unwrap_or_else(|| Failure::new(Code::Internal, message));
                Outcome::NotReplaced(before.clone(), why)
            }
            (State::Creating(job), None) => {
                let message =
                    format!("it was not made, or another machine has its name; see `natron watch {job}`");
                Outcome::Failed(job_error(job).unwrap_or_else(|| Failure::new(Code::NotFound, message)))
            }
            (State::Creating(job), Some(Condition::Terminated)) if let Some(why) = job_error(job) => {
                Outcome::Failed(why)
            }
            (State::Creating(_), _) => self.outcome(name, member, &State::Starting(Trial::begin(now)), soak),
            (State::Starting { .. }, Some(Condition::Failed(why))) => Outcome::Failed(why.clone()),
            (State::Starting { .. }, None | Some(Condition::Terminated)) => {
                Outcome::Failed(unhealthy("it has ended"))
            }
            (State::Starting(trial), _) if let Some(machine) = machine => {
                match trial.judge(machine, self.fleet.revision_of(member).spec.health.timeout.0, soak, now) {
                    Verdict::Passed => Outcome::Is(State::Healthy),
                    Verdict::Open(trial) => Outcome::Is(State::Starting(trial)),
                    Verdict::Failed(why) => Outcome::Failed(unhealthy(&why)),
                }
            }
            (_, None | Some(Condition::Terminated)) if state.is_in_service() => Outcome::Lost,
            (_, Some(Condition::Healthy)) if state.is_in_service() => Outcome::Is(State::Healthy),
            (_, Some(Condition::Stopped)) if state.is_in_service() => Outcome::Is(State::Stopped),
            (
                State::Healthy | State::Stopped,
                Some(Condition::Unhealthy(why) | Condition::Failed(Failure { message: why, .. })),
            ) => Outcome::Is(State::Unhealthy { since: now, why: why.clone() }),
            (State::Destroying(_), None) => Outcome::Destroyed,
            (State::Destroying(job), Some(_)) => {
                let message = format!("it could not be destroyed; see `natron watch {job}`");
                match job_error(job) {
                    Some(why) if why.is(Code::DrainFailed) => Outcome::NotDrained(why),
                    why => {
                        Outcome::NotDestroyed(why.unwrap_or_else(|| Failure::new(Code::Internal, message)))
                    }
                }
            }
            _ => Outcome::Is(state.clone()),
        }
    }

    fn new_member_failed(&mut self, why: Failure) {
        if self.fleet.members.values().any(|member| member.renewal == Some(Renewal::Roll))
            && self.fleet.mode == Mode::Active
        {
            return self.fail_roll(&why);
        }
        let way_back =
            self.fleet.stable.clone().filter(|stable| stable.template.id != self.fleet.current.template.id);
        if let Some(stable) = way_back.filter(|_| self.fleet.mode == Mode::Active) {
            return self.give_up_revision(stable, why);
        }
        self.notes.push(format!("failed: {why}"));
        self.back_off();
        self.fleet.backoff.cause = Some(why);
    }

    pub fn give_up_revision(&mut self, stable: Revision, why: Failure) {
        let revision = self.fleet.current.number;
        self.fleet.set_outcome(natron_schemas::fleet::Outcome::Failed);
        match self.fleet.current.spec.rollout.on_failure {
            OnFailure::Rollback => {
                let why = why
                    .context(format!("revision {revision} failed, and is rolled back to {}", stable.number));
                self.notes.push(why.message.clone());
                self.fleet.tell(Kind::FleetRolledBack, Some(why.clone()), self.now);
                let waiting = self.fleet.jobs.iter_mut().filter(|job| !job.has_ended);
                waiting.for_each(|job| job.error = Some(why.clone()));
                self.fleet.aim_at(stable, self.now);
            }
            OnFailure::Pause => self.pause(format!("revision {revision} failed: {why}")),
        }
    }

    pub fn fail_roll(&mut self, why: &Failure) {
        if let Some(roll) = self.fleet.roll.as_mut().filter(|_| self.fleet.mode == Mode::Active) {
            roll.has_failed = true;
            // Whoever goes on has changed something, which must be proved anew.
            roll.canaries_have_passed = false;
            self.pause(format!("the roll has failed: {why}"));
        }
    }

    pub fn pause(&mut self, why: String) {
        if self.fleet.mode == Mode::Active {
            self.notes.push(format!("paused: {why}"));
            self.fleet.mode = Mode::Paused(why);
        } else if self.fleet.scales_while_paused() {
            self.fleet.conclude(Some(Failure::new(Code::Halted, why)));
        }
    }
}
