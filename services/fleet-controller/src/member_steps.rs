//! The steps of a machine's life cycle that need its balancers or its fleet's policy.

use std::{cmp::Ordering, sync::Arc, time::Duration};

use natron_bus::{Bucket, Bus, Start, Stream};
use natron_runtime::Shared;
use natron_schemas::{
    Code, Digest, Failure, JobId, Time,
    fleet::Health,
    internal::{
        balancer::Membership,
        bridge::RunJob,
        fact::{Answer, Fact},
        fleets::{Balance, MemberCommand, MemberStep},
        machine::MachineRecord,
    },
    salt::SaltEvent,
    subject::token,
};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    balancers::Change,
    drain::DrainJob,
    health_check::{self, BOOT_TIME, RECONNECT_TIME, Reachable},
    observe::Observer,
    record::{DrainNeed, Fleet, Mode, State},
};

const CHECK_EVERY: Duration = Duration::from_secs(2);
const REBOOT_TIMEOUT: Duration = Duration::from_secs(600);
/// For a machine that has no minion to say that it is up again.
const REBOOT_TIME: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Steps {
    pub observer: Observer,
    pub state_timeout: Duration,
    /// A batch of members would otherwise hold as many copies of its fleet's record.
    pub fleets: Shared<String, Option<Arc<Fleet>>>,
}

/// One command, with the records that it is about.
struct Step<'a> {
    bus: &'a Bus,
    command: &'a MemberCommand,
    machine: MachineRecord,
    fleet: Option<Arc<Fleet>>,
}

impl Steps {
    /// An error means that the command should come again.
    pub async fn carry_out(&self, command: MemberCommand) -> Result<(), Failure> {
        let bus = &self.observer.bus;
        let Some(machine) = bus.machine(&command.step_id.machine).await? else { return Ok(()) };
        match machine.step_id().cmp(&command.step_id) {
            Ordering::Greater => return Ok(()),
            Ordering::Less => {
                return Err(Failure::new(Code::Unavailable, "the machine's record lags"));
            }
            Ordering::Equal => {}
        }
        let fleet = match machine.owner().fleet_name() {
            Some(name) => {
                let read = async {
                    Ok::<_, Failure>(bus.store(Bucket::Fleets).record(&token(name)).await?.map(Arc::new))
                };
                self.fleets.get(name.to_owned(), Duration::ZERO, read).await?
            }
            None => None,
        };
        let step = Step { bus, command: &command, machine, fleet };
        let outcome = match &command.step {
            MemberStep::Drain { is_replaced } => step.drain(*is_replaced).await.map(|()| Answer::Drained),
            MemberStep::CheckHealth => step.await_health(Duration::ZERO).await.map(|()| Answer::Healthy),
            MemberStep::Balance(balance) => step.balance(&self.observer, balance).await,
            MemberStep::ApplyStates(state) => {
                step.apply_states(state.clone(), self.state_timeout).await.map(|()| Answer::StatesApplied)
            }
        };
        let answer = match outcome {
            Err(failure) if failure.is(Code::Unavailable) => return Err(failure),
            outcome => outcome.unwrap_or_else(Answer::Failed),
        };
        bus.publish(&Fact::answer(command.step_id.clone(), answer)).await
    }
}

impl Step<'_> {
    async fn drain(&self, is_replaced: bool) -> Result<(), Failure> {
        let Some((fleet, minion)) = self.fleet.as_ref().zip(Reachable::of(&self.machine)) else {
            return Ok(());
        };
        let name = &self.machine.name;
        let need = match fleet.members.get(name) {
            Some(member) if !member.state.is_in_service() => member.drain,
            // A person has asked. A destroy is how one gets rid of a member that cannot be drained.
            Some(member) if is_replaced && member.state == State::Healthy => DrainNeed::Required,
            Some(_) => DrainNeed::Attempted,
            None if fleet.interrupted.get(name).is_some_and(|it| !it.is_drained) => DrainNeed::Attempted,
            None => DrainNeed::None,
        };
        let Some(settings) = fleet.current.spec.drain.as_ref().filter(|_| need != DrainNeed::None) else {
            return Ok(());
        };
        let is_required = need == DrainNeed::Required && fleet.mode != Mode::Destroying;
        let answers = match need {
            DrainNeed::Required | DrainNeed::Awaited if fleet.mode != Mode::Destroying => {
                self.await_answer(&minion).await?
            }
            _ => minion.answers(self.bus).await.unwrap_or(false),
        };
        if !answers {
            return Ok(());
        }
        let job = DrainJob {
            minion,
            state: &settings.state,
            wait: settings.timeout.0,
            once: Digest::of(&("drain", &self.command.step_id)),
            report_to: Some((self.command.job.clone(), name.clone())),
        };
        match job.run(self.bus).await {
            Ok(Some(problem)) if is_required => {
                Err(Failure::new(Code::DrainFailed, format!("it could not be drained: {problem}")))
            }
            Err(failure) if is_required => Err(Failure::new(Code::Unavailable, failure.message)),
            _ => Ok(()),
        }
    }

    /// After a restart of the master, a sound minion takes a while to come back.
    async fn await_answer(&self, minion: &Reachable) -> Result<bool, Failure> {
        let deadline = Instant::now() + RECONNECT_TIME;
        while Instant::now() < deadline {
            if minion.answers(self.bus).await? {
                return Ok(true);
            }
            sleep(CHECK_EVERY).await;
        }
        Ok(false)
    }

    /// By its fleet's check, or else by a ping. While it is silent, it gets `boot_time` more.
    async fn await_health(&self, boot_time: Duration) -> Result<(), Failure> {
        let Some(minion) = Reachable::of(&self.machine) else { return Ok(()) };
        let health = self.fleet.as_ref().map_or_else(Health::default, |fleet| {
            let member = fleet.members.get(&self.machine.name);
            member.map_or(&fleet.current, |member| fleet.revision_of(member)).spec.health.clone()
        });
        let mut deadline = Instant::now() + health.timeout.0;
        let boot_deadline = Instant::now() + boot_time;
        while !self.bus.is_stale(&self.command.step_id).await? {
            let findings =
                health_check::run(self.bus, &health, &minion.masters, vec![minion.id.clone()]).await;
            let findings = findings.map_err(|failure| Failure::new(Code::Unavailable, failure.message))?;
            if !findings.silent.is_empty() {
                deadline = deadline.max(Instant::now().min(boot_deadline) + health.timeout.0);
            }
            match findings.problem(&minion.id) {
                None => return Ok(()),
                Some(why) if Instant::now() >= deadline => {
                    return Err(Failure::new(Code::Unhealthy, format!("it is not healthy: {why}")));
                }
                Some(_) => sleep(CHECK_EVERY).await,
            }
        }
        Err(Failure::new(Code::Superseded, "the machine has moved on"))
    }

    async fn balance(&self, observer: &Observer, balance: &Balance) -> Result<Answer, Failure> {
        let change = Change { observer, machine: &self.machine, job: &self.command.job };
        // Where it can, a machine joins its new balancers before it leaves the old, so that it always has clients.
        let is_in_the_way = |old: &Membership| {
            balance.join.is_empty() || balance.join.iter().any(|new| new.balancer.may_overlap(&old.balancer))
        };
        let (first, last): (Vec<_>, Vec<_>) = balance.leave.iter().cloned().partition(is_in_the_way);
        change.leave(&first).await?;
        if let Some(rebooted) = balance.rebooted {
            self.await_boot(rebooted).await?;
        }
        if balance.checks_health {
            self.await_health(BOOT_TIME).await?;
        }
        let joined = change.join(&balance.join).await?;
        change.leave(&last).await?;
        Ok(Answer::Balanced(joined))
    }

    /// A cloud only asks for a reboot, so for a while the machine can still answer as it was.
    async fn await_boot(&self, rebooted: Time) -> Result<(), Failure> {
        let Some(minion) = Reachable::of(&self.machine) else {
            sleep((rebooted + REBOOT_TIME).since(Time::now())).await;
            return Ok(());
        };
        let subject = SaltEvent::subject_of(&format!("salt/minion/{}/start", minion.id));
        let mut starts = self.bus.read(Stream::Salt, subject, Start::Time(rebooted));
        let minutes = REBOOT_TIMEOUT.as_secs() / 60;
        let silent = |_| {
            Failure::new(
                Code::Unhealthy,
                format!("its minion has not started in the {minutes} minutes since the reboot"),
            )
        };
        timeout(REBOOT_TIMEOUT, starts.next()).await.map(drop).map_err(silent)
    }

    async fn apply_states(&self, state: Option<String>, limit: Duration) -> Result<(), Failure> {
        let silent = || Failure::new(Code::Unhealthy, "its minion does not answer");
        let minion = Reachable::of(&self.machine).ok_or_else(silent)?;
        // A job for a minion that is away would be lost, and waited for in vain.
        let has_just_answered = self
            .fleet
            .as_ref()
            .and_then(|fleet| fleet.members.get(&self.machine.name))
            .is_some_and(|it| it.state == State::Healthy);
        if !has_just_answered && !self.await_answer(&minion).await? {
            return Err(silent());
        }
        let mut job = RunJob {
            once: Some(Digest::of(&("roll", &self.command.step_id))),
            report_to: Some((self.job_of_user(), self.machine.name.clone())),
            ..minion.state_job(state, limit)
        };
        job.kwargs.insert("state_events".into(), true.into());
        match minion.run(self.bus, job).await? {
            Some(returned) if returned.ok => Ok(()),
            Some(returned) => Err(Failure::new(Code::StateFailed, returned.problem.unwrap_or_default())),
            None => Err(Failure::new(
                Code::Timeout,
                format!("waited {} s (`natron.state_timeout`) for its states", limit.as_secs()),
            )),
        }
    }

    /// The command's own job is only one batch of the fleet's.
    fn job_of_user(&self) -> JobId {
        let waiting = self.fleet.iter().flat_map(|fleet| fleet.waiting_jobs()).find(|job| !job.is_scale);
        waiting.map_or(&self.command.job, |job| &job.id).clone()
    }
}
