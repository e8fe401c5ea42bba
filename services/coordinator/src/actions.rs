//! Actions on machines and functions of providers. They have no life cycle: each is one call to an executor.

use natron_schemas::{
    Digest, Failure, Instance, MachineName, Time,
    event::{Event, Kind},
    internal::{
        cloud::{Act, Acted},
        fact::{JobFact, MachineFact},
        inventory::{CheckNames, NameCheck, NameStatus, Target},
    },
    request::{Action, Submission},
};

use crate::{Coordinator, plan::Subject};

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
        let outcome = match self.call_executor(action, &subject, Some(token.clone())).await {
            Ok(acted) => self.announce(action, &name, &subject, acted, token).await,
            Err(failure) => Err(failure),
        };
        let event = match outcome {
            Ok(()) => {
                Event { machine: Some(name), ..Event::new(action.job.clone(), Kind::Acted, Time::now()) }
            }
            Err(failure) => Event::failed(action.job.clone(), name, failure, Time::now()),
        };
        self.tell_job(&action.job, JobFact::Settled(Box::new(event))).await.map(drop)
    }

    async fn announce(
        &self,
        action: &Action,
        name: &MachineName,
        subject: &Subject,
        Acted { placement, result, sealed_result }: Acted,
        token: Digest,
    ) -> Result<(), Failure> {
        let instance = subject.target().and_then(|target| target.instance.clone());
        if let Some(target) = subject.target() {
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

    /// Brings the machine's record in line with what the action has done.
    async fn follow_action(&self, action: &Action, target: &Target) -> Result<(), Failure> {
        let Some(machine) = self.bus.machine(&target.name).await?.filter(|_| target.generation.is_some())
        else {
            return Ok(());
        };
        let Some(instance) = machine.instance.clone() else { return Ok(()) };
        if let Some(name) = new_name(action).filter(|name| *name != target.name) {
            self.machines
                .apply(target.name.clone(), MachineFact::Renamed { instance: instance.id.clone() })
                .await?;
            let moved = Target {
                name: name.clone(),
                generation: None,
                placement: target.placement.clone(),
                instance: Some(Instance { name: Some(name.clone()), ..instance }),
                minion: machine.minion.filter(|minion| minion.local_master).map(|minion| minion.id),
            };
            return self
                .machines
                .apply(
                    name,
                    MachineFact::Adopt {
                        job: action.job.clone(),
                        target: moved,
                        policy: machine.policy,
                        created_by: machine.created_by,
                    },
                )
                .await
                .map(drop);
        }
        // If this look fails, the next sweep makes up for it.
        let own = Some((target.placement.clone(), instance));
        let check =
            NameCheck { name: target.name.clone(), placement: target.placement.clone(), own, ended: None };
        if let Ok([Ok(NameStatus::Own(instance))]) = self.bus.call(&CheckNames(vec![check])).await.as_deref()
        {
            let seen = MachineFact::Seen { step_id: machine.step_id(), instance: instance.clone() };
            self.machines.apply(target.name.clone(), seen).await?;
        }
        Ok(())
    }
}

fn new_name(action: &Action) -> Option<MachineName> {
    let key = match action.action.as_str() {
        "rename" => "newname",
        "set_tags" => "Name",
        _ => return None,
    };
    action.args.get(key).map(MachineName::from)
}
