//! One machine's way out of some balancers and into others. All of it is safe to repeat.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use natron_bus::Bus;
use natron_runtime::Lease;
use natron_schemas::{
    Code, Digest, Failure, InstanceState, JobId, Time,
    event::{Event, step},
    internal::{
        balancer::{Balancer, ChangeTarget, CloudBalancer, DescribeTargets, Membership, TargetState},
        machine::{Cause, MachineRecord, Status},
    },
};
use tokio::time::{Instant, sleep};

use super::{LONGEST_LEAVE, failed, salt};
use crate::{drain, observe::Observer};

pub const LOOK_EVERY: Duration = Duration::from_secs(2);
/// How long a balancer that does not answer is asked again.
const PATIENCE: Duration = Duration::from_secs(45);
/// Kept back from a notice's time, for the drain.
const TIME_TO_DRAIN: Duration = Duration::from_secs(30);
/// However late a notice comes, the balancers get this long to be told.
const LEAST_TIME_TO_LEAVE: Duration = Duration::from_secs(15);
const DRAIN_WAIT: Duration = Duration::from_secs(1);

pub struct Change<'a> {
    pub observer: &'a Observer,
    /// As it was when the change was asked for.
    pub machine: &'a MachineRecord,
    pub job: &'a JobId,
}

impl Change<'_> {
    /// Returns once the connections have ended, or a notice leaves no more time. The notice's drain comes after that.
    pub async fn leave(&self, memberships: &[Membership]) -> Result<(), Failure> {
        if memberships.is_empty() {
            return Ok(());
        }
        let outcome = self.remove_and_wait(memberships).await;
        let drain = self.machine.spec().and_then(|spec| spec.withdrawal.as_ref()?.drain.as_ref());
        if let Some((drain, instance)) =
            drain.zip(self.machine.instance()).filter(|_| !self.machine.is_ending())
        {
            drain::before_the_cloud_ends(self.bus(), self.machine, instance, &drain.state, DRAIN_WAIT)
                .await?;
        }
        outcome
    }

    async fn remove_and_wait(&self, memberships: &[Membership]) -> Result<(), Failure> {
        let removing = self.exclusively(async {
            // One balancer's failure must not keep the others from being told.
            let outcomes = join_all(memberships.iter().map(|membership| self.tell(membership, false))).await;
            Failure::join(outcomes.into_iter().filter_map(Result::err)).map_or(Ok(()), Err)
        });
        let out_of_time = async {
            sleep(LEAST_TIME_TO_LEAVE).await;
            self.time_is_up().await
        };
        tokio::select! {
            outcome = removing => outcome?,
            outcome = out_of_time => {
                return outcome.and(Err(Failure::new(Code::BalancerFailed, "the notice has left no time for its balancers")));
            }
        }
        let waits = memberships
            .iter()
            .filter(|it| self.may_have_connections(it))
            .map(|it| self.await_connections(it));
        tokio::select! {
            outcome = try_join_all(waits) => outcome.map(drop),
            outcome = self.time_is_up() => outcome,
        }
    }

    /// Returns them as they are once every balancer sends the machine clients.
    pub async fn join(&self, memberships: &[Membership]) -> Result<Vec<Membership>, Failure> {
        let mut memberships = memberships.to_vec();
        let mut new = Vec::from_iter(memberships.iter_mut().filter(|membership| !membership.is_confirmed));
        if !new.is_empty() {
            let hosts = self.exclusively(async {
                let outcomes = join_all(new.iter().map(|membership| self.tell(membership, true))).await;
                outcomes.into_iter().collect::<Result<Vec<_>, _>>()
            });
            let hosts = hosts.await?;
            try_join_all(new.iter().map(|membership| self.await_agreement(membership))).await?;
            for (membership, hosts) in new.iter_mut().zip(hosts) {
                (membership.is_confirmed, membership.hosts) = (true, hosts);
            }
        }
        Ok(memberships)
    }

    fn bus(&self) -> &Bus {
        &self.observer.bus
    }

    /// Otherwise a join that has been overtaken could add the machine again, just after it has left.
    async fn exclusively<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let mut lease =
            Lease::acquire(self.bus(), format!("fleet.balancer.{}", self.machine.name.token())).await?;
        let work = async {
            self.current().await?;
            work.await
        };
        let outcome = tokio::select! { outcome = work => outcome, lost = lease.keep() => Err(lost) };
        lease.release().await;
        outcome
    }

    /// Fails once the machine has moved on to another step.
    async fn current(&self) -> Result<MachineRecord, Failure> {
        let record = self.bus().machine(&self.machine.name).await?;
        let current = record.filter(|record| record.step_id() <= self.machine.step_id());
        current.ok_or_else(|| Failure::new(Code::Superseded, "the machine has moved on"))
    }

    /// Returns when a notice, which may come at any time, leaves no more time to wait.
    async fn time_is_up(&self) -> Result<(), Failure> {
        loop {
            let withdrawal = self.current().await?.machine.and_then(|machine| machine.spec.withdrawal);
            let left = withdrawal.and_then(|it| {
                let kept_back = it.drain.map_or(Duration::ZERO, |drain| drain.timeout.0.min(TIME_TO_DRAIN));
                Some(it.deadline?.since(Time::now() + kept_back))
            });
            match left {
                Some(Duration::ZERO) => return Ok(()),
                left => sleep(left.unwrap_or(LOOK_EVERY).min(LOOK_EVERY)).await,
            }
        }
    }

    /// Returns the hosts of a Salt balancer that have been told.
    async fn tell(&self, membership: &Membership, joins: bool) -> Result<Vec<String>, Failure> {
        let Membership { balancer, placement, .. } = membership;
        self.announce(if joins { step::JOINING } else { step::LEAVING }, balancer.to_string()).await;
        match balancer {
            Balancer::Salt(states) => {
                let hosts = self
                    .persist(balancer, || salt::hosts_to_tell(self.observer, self.machine, states, joins))
                    .await?;
                let problem = self.persist(balancer, || {
                    salt::run(self.bus(), self.machine, membership, states, &hosts, joins)
                });
                problem.await?.map_or(Ok(hosts.into_values().collect()), |why| Err(failed(balancer, why)))
            }
            Balancer::Cloud(cloud) => {
                let target = membership.target(&self.machine.name);
                let change =
                    ChangeTarget { placement: placement.clone(), balancer: cloud.clone(), target, joins };
                self.persist(balancer, || self.bus().call(&change)).await.map(|()| Vec::new())
            }
        }
    }

    /// Asks again for a while, unless the answer is a refusal.
    async fn persist<T, F>(&self, balancer: &Balancer, ask: impl Fn() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut first_failure = None;
        loop {
            let failure = match ask().await {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            let is_refusal = failure.code.is_denied()
                || matches!(failure.code, Code::NotFound | Code::BadConfig | Code::OwnedByAnother);
            if is_refusal || first_failure.get_or_insert_with(Instant::now).elapsed() >= PATIENCE {
                return Err(failed(balancer, failure));
            }
            sleep(LOOK_EVERY).await;
        }
    }

    fn may_have_connections(&self, membership: &Membership) -> bool {
        let runs = self
            .machine
            .instance()
            .is_some_and(|it| it.id == membership.instance && it.state == InstanceState::Running);
        runs && match self.machine.status().and_then(Status::teardown).map(|teardown| &teardown.cause) {
            Some(Cause::Vanished) => false,
            Some(Cause::Rollback(why)) => !why.is(Code::Unhealthy),
            _ => true,
        }
    }

    /// A Salt balancer's own state does the waiting.
    async fn await_connections(&self, membership: &Membership) -> Result<(), Failure> {
        match &membership.balancer {
            Balancer::Cloud(CloudBalancer::Dns(record)) if record.is_shared() => {
                self.announce(
                    step::LEAVING,
                    format!("waiting {} s for clients to forget its address", record.ttl),
                )
                .await;
                sleep(Duration::from_secs(record.ttl.into())).await;
            }
            Balancer::Cloud(group @ CloudBalancer::TargetGroup(_)) => {
                let deadline = Instant::now() + LONGEST_LEAVE + PATIENCE;
                while self.state_in(membership, group, true).await? != TargetState::Absent {
                    if Instant::now() >= deadline {
                        return Err(failed(&membership.balancer, "it still lists the machine"));
                    }
                    self.announce(
                        step::LEAVING,
                        format!("waiting for {} to let connections end", membership.balancer),
                    )
                    .await;
                    next_look().await;
                }
            }
            _ => {}
        }
        Ok(())
    }

    async fn await_agreement(&self, membership: &Membership) -> Result<(), Failure> {
        let Balancer::Cloud(balancer @ CloudBalancer::TargetGroup(group)) = &membership.balancer else {
            return Ok(());
        };
        let deadline = Instant::now() + Duration::from_secs(group.timeout_seconds);
        loop {
            let why = match self.state_in(membership, balancer, false).await? {
                TargetState::Serving => return Ok(()),
                TargetState::Idle(why) => why,
                TargetState::Taken(why) => return Err(why),
                TargetState::Absent | TargetState::Draining => "it is not listed".into(),
            };
            if Instant::now() >= deadline {
                let message = format!(
                    "{} has sent it no clients in {} s: {why}",
                    membership.balancer, group.timeout_seconds
                );
                return Err(Failure::new(Code::Unhealthy, message));
            }
            self.announce(step::JOINING, format!("{} says: {why}", membership.balancer)).await;
            next_look().await;
            self.current().await?;
        }
    }

    async fn state_in(
        &self,
        membership: &Membership,
        balancer: &CloudBalancer,
        is_leaving: bool,
    ) -> Result<TargetState, Failure> {
        let question = DescribeTargets {
            placement: membership.placement.clone(),
            balancer: balancer.clone(),
            targets: vec![membership.target(&self.machine.name)],
        };
        let ask = async || match self.bus().call(&question).await {
            Err(failure) if failure.is(Code::NotFound) && is_leaving => Ok(TargetState::Absent),
            outcome => Ok(outcome?.pop().unwrap_or(TargetState::Absent)),
        };
        self.persist(&membership.balancer, ask).await
    }

    /// Each message is sent once in a step.
    async fn announce(&self, step: &str, message: String) {
        let id = Digest::of(&(self.machine.step_id(), step, &message)).0;
        let event = Event::progress(self.job.clone(), self.machine.name.clone(), step, message);
        if let Err(failure) = self.bus().publish_once(id, &event).await {
            tracing::warn!(machine = %self.machine.name, "a progress event was lost: {failure}");
        }
    }
}

/// All machines look at the same moments, so that the executor answers them with one call.
async fn next_look() {
    let every = LOOK_EVERY.as_millis() as u64;
    sleep(Duration::from_millis(every - Time::now().0 % every)).await;
}
