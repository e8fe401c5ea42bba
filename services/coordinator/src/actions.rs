//! Actions on machines and functions of providers. They have no life cycle: each is one call to an executor.

use natron_schemas::{
    Digest, Failure, MachineName, Time,
    cloud::{Act, Acted},
    event::{Event, Kind},
    fact::{JobFact, MachineFact},
    request::{Action, Request},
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
        request: &Request,
        name: MachineName,
        subject: Subject,
    ) -> Result<(), Failure> {
        let Request::Action(action) = request else { return Ok(()) };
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
        if let Some(instance) = instance.as_ref().filter(|_| gives_another_name(action, name)) {
            self.machines.apply(name.clone(), MachineFact::Renamed { instance: instance.id.clone() }).await?;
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
        let announced = self.bus.publish_once(token.0, &event).await;
        announced.map_err(|failure| failure.context("the action was done, but its result is lost"))
    }
}

fn gives_another_name(action: &Action, name: &MachineName) -> bool {
    let new_name = match action.action.as_str() {
        "rename" => action.args.get("newname"),
        "set_tags" => action.args.get("Name"),
        _ => None,
    };
    new_name.is_some_and(|new_name| new_name != name.as_str())
}
