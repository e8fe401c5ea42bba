//! Actions on machines and functions of providers. Each is one call to an executor. Around one that stops or starts a
//! machine, the machine's life cycle takes it out of its balancers and puts it back.

use std::time::Duration;

use natron_schemas::{
    Code, Digest, Failure, Instance, InstanceState, JobId, MachineName, Time,
    event::{Event, Kind},
    internal::{
        cloud::{Act, Acted},
        fact::{JobFact, MachineFact},
        inventory::{CheckNames, NameCheck, NameStatus, Target},
        machine::{MachineRecord, Phase, Status, Work},
    },
    request::{Action, RollTask, Submission},
};

use crate::{Coordinator, plan::Subject};

/// How long a machine has to stop or start.
const POWER_TIMEOUT: Duration = Duration::from_secs(600);
const LOOK_EVERY: Duration = Duration::from_secs(2);
/// Beyond the hour for which a target group can let connections end.
const BALANCE_TIMEOUT: Duration = Duration::from_secs(70 * 60);
const LOOK_AT_RECORD_EVERY: Duration = Duration::from_millis(250);

impl Coordinator {
    /// With no token, the executor does only what is read-only.
    pub(crate) async fn call_executor(
        &self,
        action: &Action,
        subject: &Subject,
        token: Option<Digest>,
    ) -> Result<Acted, Failure> {
        let (site, account, instance) = match subject {
            Subject::Provider(site) => (site.clone(), None, None),
            Subject::Machine(target) => {
                (target.placement.site(), Some(target.placement.account.clone()), target.instance.clone())
            }
        };
        let Action { action, args, reply_key, .. } = action.clone();
        let _slot = self.action_slots.acquire().await;
        self.bus.call(&Act { site, account, instance, action, args, token, reply_key }).await
    }

    pub(crate) async fn act(
        &self,
        request: &Submission,
        name: MachineName,
        subject: Subject,
    ) -> Result<(), Failure> {
        let Submission::Action(action) = request else { return Ok(()) };
        let token = Digest::of(&(&self.installation, action, &name));
        let is_reboot = action.action == "reboot";
        let target = subject
            .target()
            .filter(|it| it.generation.is_some() && (is_reboot || wanted_state(action).is_some()));
        let before = match target {
            Some(target) => {
                self.bus.machine(&target.name).await?.filter(|record| has_instance_of(record, target))
            }
            None => None,
        };
        if let Some(status) =
            before.as_ref().and_then(MachineRecord::status).filter(|it| sets_power(it, &action.job))
        {
            let busy = status.busy(&name);
            return self.end_action(action, name, Err(busy)).await;
        }
        let outcome = match (before, target) {
            (Some(record), Some(target)) if is_reboot && is_behind_balancers(&record) => {
                let job = action.job.clone();
                let roll = MachineFact::Roll { job, target: target.clone(), task: RollTask::Reboot };
                return self.machines.apply(name, roll).await.map(drop);
            }
            (Some(record), _) if !is_reboot => self.switch_power(action, &subject, &record, token).await,
            _ => match self.call_executor(action, &subject, Some(token.clone())).await {
                Ok(acted) => self.announce(action, &name, &subject, acted, token).await,
                Err(failure) => Err(failure),
            },
        };
        self.end_action(action, name, outcome).await
    }

    async fn switch_power(
        &self,
        action: &Action,
        subject: &Subject,
        before: &MachineRecord,
        token: Digest,
    ) -> Result<(), Failure> {
        let stops = wanted_state(action) == Some(InstanceState::Stopped);
        // Beforehand, so that it leaves its balancers, and no fleet takes it for ill while it stops.
        self.note_power(before, stops).await?;
        let switching = async {
            if stops {
                self.wait_for_balancers(&before.name, true).await?;
            }
            self.call_executor(action, subject, Some(token.clone())).await
        };
        match switching.await {
            Ok(acted) => self.announce(action, &before.name, subject, acted, token).await?,
            Err(failure) => {
                self.note_power(before, before.spec().is_some_and(|spec| spec.is_off)).await?;
                return Err(failure);
            }
        }
        if !stops && is_behind_balancers(before) {
            // Again, since its record shows only now that it runs.
            self.note_power(before, false).await?;
            self.wait_for_balancers(&before.name, false)
                .await
                .map_err(|why| why.context("it runs, and is out of service"))?;
        }
        Ok(())
    }

    /// Until it has left them all if it `is_off`, and otherwise until it is in those that it should be in.
    async fn wait_for_balancers(&self, name: &MachineName, is_off: bool) -> Result<(), Failure> {
        let deadline = tokio::time::Instant::now() + BALANCE_TIMEOUT;
        while tokio::time::Instant::now() < deadline {
            let Some(record) = self.bus.machine(name).await? else { return Ok(()) };
            let is_at_rest = record.phase().is_at_rest();
            let has_left = record.service.memberships.is_empty();
            let has_joined = is_at_rest && record.is_balanced();
            let is_done = if is_off { has_left } else { has_joined };
            if is_done {
                return Ok(());
            }
            if record.spec().is_none_or(|spec| spec.is_off != is_off) || record.is_ending() {
                return Err(Failure::new(Code::Superseded, "another job has changed it meanwhile"));
            }
            if let Some(failure) = record.service.failure.filter(|_| is_at_rest) {
                return Err(failure);
            }
            tokio::time::sleep(LOOK_AT_RECORD_EVERY).await;
        }
        Err(Failure::new(Code::Timeout, "gave up waiting for the fleet-controller to change its balancers"))
    }

    async fn end_action(
        &self,
        action: &Action,
        name: MachineName,
        outcome: Result<(), Failure>,
    ) -> Result<(), Failure> {
        let event = match outcome {
            Ok(()) => {
                Event { machine: Some(name), ..Event::new(action.job.clone(), Kind::Acted, Time::now()) }
            }
            Err(failure) => Event::failed(action.job.clone(), name, failure, Time::now()),
        };
        self.tell_job(&action.job, JobFact::Settled(Box::new(event))).await.map(drop)
    }

    async fn note_power(&self, record: &MachineRecord, is_off: bool) -> Result<(), Failure> {
        if let Some(instance) = record.instance() {
            let power = MachineFact::Power { instance: instance.id.clone(), is_off };
            self.machines.apply(record.name.clone(), power).await?;
        }
        Ok(())
    }

    async fn announce(
        &self,
        action: &Action,
        name: &MachineName,
        subject: &Subject,
        Acted { placement, result, sealed_result }: Acted,
        token: Digest,
    ) -> Result<(), Failure> {
        let mut instance = subject.target().and_then(|target| target.instance.clone());
        if let Some(target) = subject.target() {
            if let Some(wanted) = wanted_state(action) {
                instance = Some(self.wait_for_state(target, wanted).await?);
            }
            self.follow_action(action, target).await?;
        }
        let event = Event {
            machine: Some(name.clone()),
            step: Some(action.action.clone()),
            placement: Some(placement),
            instance,
            result,
            sealed_result,
            ..Event::new(action.job.clone(), Kind::Acted, Time::now())
        };
        let announced =
            tokio::try_join!(self.history.record(&event), self.bus.publish_once(token.0, &event)).map(drop);
        announced.map_err(|failure| failure.context("the action was done, but its result is lost"))
    }

    /// None if the cloud cannot be asked just now.
    async fn look_at(&self, target: &Target) -> Option<Instance> {
        let own = Some((target.placement.clone(), target.instance.clone()?));
        let check =
            NameCheck { name: target.name.clone(), placement: target.placement.clone(), own, ended: None };
        let _slot = self.action_slots.acquire().await;
        match self.bus.call(&CheckNames(vec![check])).await.ok()?.pop()? {
            Ok(NameStatus::Own(instance) | NameStatus::OwnEnded(instance)) => Some(instance),
            _ => None,
        }
    }

    async fn wait_for_state(&self, target: &Target, wanted: InstanceState) -> Result<Instance, Failure> {
        let deadline = tokio::time::Instant::now() + POWER_TIMEOUT;
        let mut state = target.instance.as_ref().map(|instance| instance.state).unwrap_or_default();
        while tokio::time::Instant::now() < deadline && !state.is_over() {
            match self.look_at(target).await {
                Some(instance) if instance.state == wanted => return Ok(instance),
                Some(instance) => state = instance.state,
                None => {}
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
        Err(Failure::new(Code::Timeout, format!("{} is {state}, and did not become {wanted}", target.name)))
    }

    /// Brings the machine's record in line with what the action has done.
    async fn follow_action(&self, action: &Action, target: &Target) -> Result<(), Failure> {
        if target.generation.is_none() {
            return Ok(());
        }
        let Some(machine) = self.bus.machine(&target.name).await? else { return Ok(()) };
        let Some(instance) = machine.instance().cloned() else { return Ok(()) };
        if let Some(name) = new_name(action, target).filter(|name| *name != target.name) {
            self.machines
                .apply(target.name.clone(), MachineFact::Renamed { instance: instance.id.clone() })
                .await?;
            let moved = Target {
                name: name.clone(),
                generation: None,
                placement: target.placement.clone(),
                instance: Some(Instance { name: Some(name.clone()), ..instance }),
                minion: machine
                    .minion()
                    .filter(|minion| minion.has_local_master())
                    .map(|minion| minion.id.clone()),
            };
            return self
                .machines
                .apply(
                    name,
                    MachineFact::Adopt {
                        job: action.job.clone(),
                        target: moved,
                        policy: Some(machine.policy()),
                        created_by: machine.spec().and_then(|spec| spec.created_by.clone()),
                    },
                )
                .await
                .map(drop);
        }
        // If this look fails, the next sweep makes up for it.
        if let Some(instance) = self.look_at(target).await.filter(|instance| !instance.state.is_over()) {
            let seen = MachineFact::Seen { step_id: machine.step_id(), instance, provider: None };
            self.machines.apply(target.name.clone(), seen).await?;
        }
        Ok(())
    }
}

/// The name may have passed to another instance since the plan was made.
fn has_instance_of(record: &MachineRecord, target: &Target) -> bool {
    target.instance.as_ref().zip(record.status()).is_some_and(|(instance, status)| status.holds(&instance.id))
}

fn is_behind_balancers(record: &MachineRecord) -> bool {
    record.spec().is_some_and(|spec| !spec.balancers.is_empty())
}

/// Whether another job is stopping or starting the instance, and would undo a stop or a start.
fn sets_power(status: &Status, own: &JobId) -> bool {
    match status {
        Status::Updating { job, .. } if job == own => false,
        Status::Updating { work: Work::Reboot | Work::Leave(Some(_)), .. } => true,
        Status::Updating { work: Work::Update(order), .. } => {
            order.update.as_ref().is_some_and(|it| it.restarts)
        }
        status => matches!(status.phase(), Phase::Parking | Phase::Restoring),
    }
}

fn wanted_state(action: &Action) -> Option<InstanceState> {
    match action.action.as_str() {
        "stop" => Some(InstanceState::Stopped),
        "start" => Some(InstanceState::Running),
        _ => None,
    }
}

/// What the action names the machine, unless its arguments lead to something else.
pub fn new_name(action: &Action, machine: &Target) -> Option<MachineName> {
    let named = ["resource_id", "instance_id"].iter().find_map(|key| action.args.get(*key));
    if named.is_some_and(|id| machine.instance.as_ref().is_none_or(|instance| instance.id != *id)) {
        return None;
    }
    let key = match action.action.as_str() {
        "rename" => "newname",
        "set_tags" => "Name",
        _ => return None,
    };
    action.args.get(key).map(MachineName::from)
}
