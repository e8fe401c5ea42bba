//! Spares: machines of the current revision that wait, in no balancer, until the fleet needs a member.
//!
//! They have their own requests and their own pauses, so that no trouble with a spare holds up a member.

use natron_schemas::{
    Code, Digest, Failure, JobId, MachineName,
    fleet::SpareState,
    request::{Action, Apply, Destroy, SpareStep, Submission},
};

use super::pass::{Condition, Machine, Pass, pause_after};
use crate::record::{Fleet, Member, Mode, Revision, Spare, SpareStage, State};

impl Fleet {
    pub fn wanted_spares(&self) -> usize {
        if matches!(self.mode, Mode::Destroying | Mode::Destroyed) {
            0
        } else {
            self.current.spec.spare_count() as usize
        }
    }

    /// Whether it is made from the current revision, and kept as that says.
    pub fn is_fit(&self, spare: &Spare) -> bool {
        let Revision { spec, template, .. } = &self.current;
        spare.template == template.id
            && spare.stored.as_ref() == Some(&template.stored)
            && spec.spares.is_some_and(|spares| spares.state == spare.state)
    }

    pub fn ready_spares(&self) -> impl Iterator<Item = (&MachineName, &Spare)> {
        self.spares
            .machines
            .iter()
            .filter(|(_, spare)| spare.stage == SpareStage::Ready && self.is_fit(spare))
    }

    /// Those that have no place, and are not leaving yet. The places go first to protected spares, and then to ready ones.
    pub fn unwanted_spares(&self, is_protected: impl Fn(&MachineName) -> bool) -> Vec<&MachineName> {
        let staying = self.spares.machines.iter().filter(|(_, spare)| !spare.stage.is_leaving());
        let (mut fit, unfit): (Vec<_>, Vec<_>) = staying.partition(|(_, spare)| self.is_fit(spare));
        fit.sort_by_key(|(name, spare)| (!is_protected(name), spare.stage != SpareStage::Ready));
        unfit.into_iter().chain(fit.into_iter().skip(self.wanted_spares())).map(|(name, _)| name).collect()
    }

    pub fn has_its_spares(&self) -> bool {
        self.spares.machines.len() == self.wanted_spares()
            && self.ready_spares().count() == self.wanted_spares()
    }
}

impl Pass<'_> {
    pub fn follow_spares(&mut self) {
        self.fleet.spares.requests.retain(|request| !self.seen.finished.contains_key(request.job()));
        let mut failure = None;
        let mut ready = Vec::new();
        for (name, mut spare) in std::mem::take(&mut self.fleet.spares.machines) {
            let machine = self
                .seen
                .machines
                .get(&name)
                .filter(|machine| machine.instance.is_some() || machine.is_spare);
            let was_ready = spare.stage == SpareStage::Ready;
            spare.stage = match self.next_spare_stage(&name, &spare, machine) {
                Ok(stage) => stage,
                Err(why) => {
                    failure = Some(why.context(format!("the spare {name}")));
                    SpareStage::Discarded
                }
            };
            ready.extend((spare.stage == SpareStage::Ready && !was_ready).then(|| name.clone()));
            if spare.stage.job().is_some() || machine.is_some() {
                self.fleet.spares.machines.insert(name, spare);
            }
        }
        self.note("spare:", &ready, "");
        let backoff = &mut self.fleet.spares.backoff;
        if let Some(why) = failure {
            self.notes.push(format!("failed: {why}"));
            backoff.failures += 1;
            (backoff.until, backoff.cause) =
                (self.now + pause_after(backoff.failures), Some(why.within(2048)));
        } else if !ready.is_empty() {
            *backoff = Default::default();
        }
    }

    fn next_spare_stage(
        &self,
        name: &MachineName,
        spare: &Spare,
        machine: Option<&Machine>,
    ) -> Result<SpareStage, Failure> {
        if let Some(job) = spare.stage.job() {
            if !self.seen.finished.contains_key(job) {
                return Ok(spare.stage.clone());
            }
            self.seen.error(job, name).map_or(Ok(()), Err)?;
        }
        let Some(machine) = machine else { return Ok(SpareStage::Discarded) };
        let spec = &self.fleet.current.spec;
        let is_aged = spec.max_age.is_some_and(|age| self.now.since(machine.created) >= age.0);
        let patience = spec.repair.as_ref().map(|repair| repair.after.0);
        Ok(match (spare.stage.clone(), &machine.condition, spare.state) {
            (SpareStage::Discarded | SpareStage::Destroying(_), ..) | (_, Condition::Terminated, _) => {
                SpareStage::Discarded
            }
            (_, Condition::Failed(why), _) => return Err(why.clone()),
            (SpareStage::Ready, ..) if is_aged => SpareStage::Discarded,
            (SpareStage::Creating(_) | SpareStage::Stopping(_), Condition::Unknown, _) => {
                SpareStage::Checking(self.now)
            }
            (stage, Condition::Unknown, _) => stage,
            (_, Condition::Healthy, SpareState::Running) | (_, Condition::Stopped, _) => SpareStage::Ready,
            // A person who has started it may be at work on it.
            (SpareStage::Ready | SpareStage::Ailing(_), Condition::Healthy, SpareState::Stopped) => {
                SpareStage::Ready
            }
            (_, Condition::Healthy, SpareState::Stopped) => SpareStage::DueToStop,
            (SpareStage::Checking(since), Condition::Unhealthy(why), _)
                if self.now.since(since) >= spec.health.timeout.0 =>
            {
                return Err(Failure::new(Code::Unhealthy, why));
            }
            (SpareStage::Ailing(since), ..)
                if patience.is_some_and(|after| self.now.since(since) >= after) =>
            {
                SpareStage::Discarded
            }
            (stage @ (SpareStage::Checking(_) | SpareStage::Ailing(_)), ..) => stage,
            (SpareStage::Ready, ..) => SpareStage::Ailing(self.now),
            _ => SpareStage::Checking(self.now),
        })
    }

    /// A machine that is on record as one of its spares while the fleet does not know it, as after a restore.
    pub fn take_in_spare(&mut self, name: &MachineName) {
        let stage = SpareStage::Discarded;
        let spare = Spare { template: 0, stored: None, place: 0, state: SpareState::default(), stage };
        self.fleet.spares.machines.insert(name.clone(), spare);
    }

    /// Makes members of up to so many spares, and says of how many.
    pub fn take_spares(&mut self, revision: &Revision, number: usize) -> usize {
        // A successor that can wait is made anew: it may have to be younger, or a spot instance.
        let is_renewing = self.fleet.members.values().any(|member| member.renewal.is_some());
        if is_renewing || revision.template != self.fleet.current.template {
            return 0;
        }
        let crowds = self.crowds(revision);
        let mut taken =
            Vec::from_iter(self.fleet.ready_spares().map(|(name, spare)| (spare.place, name.clone())));
        taken.sort_by_key(|(place, _)| crowds.get(*place).copied());
        taken.truncate(number);
        let Some(job) = taken.first().and_then(|_| self.next_job()) else { return 0 };
        let mut entries = Vec::new();
        for (place, name) in &taken {
            self.fleet.spares.machines.remove(name);
            let member = Member::new(revision.template.id, *place, self.now, State::Creating(job.clone()));
            entries.push(self.entry(revision, name, &member));
            self.fleet.members.insert(name.clone(), member);
        }
        self.apply(
            "taking the spare",
            revision,
            Apply { spare: Some(SpareStep::Take), ..Apply::new(job, entries) },
        );
        taken.len()
    }

    pub fn keep_spares(&mut self) {
        // While a rollout may yet be taken back, the spares of the proven revision stay.
        let is_settled = self.fleet.is_proven() && !self.fleet.is_rolling_out();
        if is_settled || self.fleet.mode == Mode::Destroying {
            self.discard_unwanted_spares();
        }
        let in_stage = |pass: &Self, stage: SpareStage| {
            let spares = pass.fleet.spares.machines.iter();
            Vec::from_iter(spares.filter(|(_, spare)| spare.stage == stage).map(|(name, _)| name.clone()))
        };
        let has_paused = self.now >= self.fleet.spares.backoff.until;
        if has_paused {
            let discarded = self.unprotected(in_stage(self, SpareStage::Discarded).into_iter().collect());
            self.destroy_spares(Vec::from_iter(discarded));
        }
        self.stop_spares(in_stage(self, SpareStage::DueToStop));

        let kept = self.fleet.spares.machines.values().filter(|spare| !spare.stage.is_leaving()).count();
        let lacking = self.fleet.wanted_spares().saturating_sub(kept);
        // Members come first, since they share the master and the cloud's limits.
        let has_members =
            self.fleet.tally(|member| member.state.is_arriving()) == 0 && self.fleet.backoff.cause.is_none();
        // One that cannot be destroyed still costs money.
        let room = (2 * self.fleet.wanted_spares()).saturating_sub(self.fleet.spares.machines.len());
        if is_settled && has_members && has_paused {
            self.make_spares(lacking.min(room));
        }
    }

    fn discard_unwanted_spares(&mut self) {
        let is_protected =
            |name: &MachineName| self.seen.machines.get(name).is_some_and(|it| it.is_protected);
        for name in Vec::from_iter(self.fleet.unwanted_spares(is_protected).into_iter().cloned()) {
            if let Some(spare) =
                self.fleet.spares.machines.get_mut(&name).filter(|it| it.stage.job().is_none())
            {
                spare.stage = SpareStage::Discarded;
            }
        }
    }

    fn make_spares(&mut self, number: usize) {
        let revision = self.fleet.current.clone();
        let Some((job, wanted)) = (number > 0).then(|| self.next_job()).flatten().zip(revision.spec.spares)
        else {
            return;
        };
        let mut crowds = vec![0; self.crowds(&revision).len()];
        for spare in self.fleet.spares.machines.values().filter(|spare| !spare.stage.is_leaving()) {
            crowds.get_mut(spare.place).into_iter().for_each(|crowd| *crowd += 1);
        }
        let mut entries = Vec::new();
        for serial in 0..number {
            let name = revision.spec.names.with(format!("{:.6}", Digest::of(&(&job, serial))));
            if self.fleet.knows(&name) {
                continue;
            }
            let place = (0..crowds.len()).min_by_key(|place| crowds[*place]).unwrap_or(0);
            crowds[place] += 1;
            let template = revision.template.id;
            entries.push(self.entry(
                &revision,
                &name,
                &Member::new(template, place, self.now, State::Healthy),
            ));
            let stored = Some(revision.template.stored.clone());
            let stage = SpareStage::Creating(job.clone());
            self.fleet
                .spares
                .machines
                .insert(name, Spare { template, stored, place, state: wanted.state, stage });
        }
        let apply = Apply { spare: Some(SpareStep::Make), ..Apply::new(job, entries) };
        let request = self.as_own("creating the spare", &revision, apply);
        self.fleet.spares.requests.push(request);
    }

    fn stop_spares(&mut self, names: Vec<MachineName>) {
        if let Some(job) = self.begin_on_spares(&names, SpareStage::Stopping) {
            let (action, args) = ("stop".into(), Default::default());
            let stop = Action { job, action, names, provider: None, location: None, args, reply_key: None };
            self.fleet.spares.requests.push(Submission::Action(stop));
        }
    }

    fn destroy_spares(&mut self, names: Vec<MachineName>) {
        if let Some(job) = self.begin_on_spares(&names, SpareStage::Destroying) {
            self.note("destroying the spare", &names, &format!(" (job {job})"));
            let destroy =
                Destroy { owner: Some(self.fleet.owner()), missing_ok: true, ..Destroy::new(job, names) };
            self.fleet.spares.requests.push(Submission::Destroy(destroy));
        }
    }

    fn begin_on_spares(&mut self, names: &[MachineName], stage: fn(JobId) -> SpareStage) -> Option<JobId> {
        let job = names.first().and_then(|_| self.next_job())?;
        for name in names {
            self.fleet
                .spares
                .machines
                .entry(name.clone())
                .and_modify(|spare| spare.stage = stage(job.clone()));
        }
        Some(job)
    }
}
