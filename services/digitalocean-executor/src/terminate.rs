//! The `Terminate` command: the droplet, then the DNS records that Natron made for it.

use natron_bus::Setback;
use natron_schemas::{
    Failure, Instance, InstanceState, Time,
    cloud::Terminate,
    code,
    fact::{Answer, Fact},
};

use crate::{
    Executor,
    client::Api,
    error::{NOT_YET, UNPROCESSABLE, if_present, is_passing},
    request::Request,
    tags,
};

impl Executor {
    pub async fn terminate(&self, mut command: Terminate, is_repeat: bool) -> Result<(), Setback> {
        let bus = &self.context.bus;
        if let Some(ticket) = command.ticket.as_ref().filter(|_| is_repeat) {
            // Once a destroy has been given up, its machine may be wanted again.
            command.leftovers_only |= bus.is_stale(ticket).await?;
        }
        let api = self.connector.at(&command.placement);
        let outcome = match command.leftovers_only {
            true => self.clear_up_after(&api, &command.instance).await,
            false => self.end(&api, &command.instance).await,
        };
        let Some(ticket) = command.ticket else { return Ok(outcome.map(drop)?) };
        let answer = match outcome {
            Ok(previous) => Answer::Terminated { previous },
            Err(failure) if is_passing(&failure) => return Err(failure.into()),
            Err(failure) => Answer::Failed(failure),
        };
        Ok(bus.publish(&Fact::answer(ticket, answer)).await?)
    }

    /// Returns the state that the droplet was in, if it was there.
    async fn end(&self, api: &Api, instance: &Instance) -> Result<Option<InstanceState>, Failure> {
        let id = &instance.id;
        let before = self.search.by_id(api, id).await?;
        let may_yet_show = instance.state == InstanceState::Pending
            && instance.launched.is_some_and(|at| Time::now().since(at) < self.settling_time);
        if !api.delete_droplet(id).await? && before.is_none() && may_yet_show {
            return Err(Failure::new(NOT_YET, format!("DigitalOcean does not show droplet {id} yet")));
        }
        // With the droplet gone already, so is the tag that says whether it had records.
        if before.as_ref().is_none_or(|before| before.tags.iter().any(|tag| tag == tags::DNS)) {
            self.remove_records(api, id).await?;
        }
        Ok(before.map(|before| before.instance.state))
    }

    /// Its absence from a listing is all that was known, so that is checked before its key and records go.
    async fn clear_up_after(&self, api: &Api, instance: &Instance) -> Result<Option<InstanceState>, Failure> {
        let id = &instance.id;
        if api.droplet(id).await?.is_some_and(|droplet| !droplet.instance.state.is_over()) {
            let message = format!("droplet {id} was missing from a listing, but it exists and is left alone");
            return Err(Failure::new(code::PLAN_CHANGED, message));
        }
        self.remove_records(api, id).await.map(|()| None)
    }

    async fn remove_records(&self, api: &Api, id: &str) -> Result<(), Failure> {
        let removed = self.dns_notes.remove_records_of(api, id).await;
        removed.map_err(|failure| {
            failure.context(format!("droplet {id} has gone, but its DNS records may remain"))
        })
    }
}

impl Api {
    /// False if there was no such droplet.
    pub async fn delete_droplet(&self, id: &str) -> Result<bool, Failure> {
        let failure = match if_present(self.call(&Request::delete("droplets/*").of(id)).await) {
            Ok(deleted) => return Ok(deleted.is_some()),
            Err(failure) if failure.is(UNPROCESSABLE) => failure,
            Err(failure) => return Err(failure),
        };
        // A droplet takes no orders while it is being made or changed. It may also have just finished.
        match self.droplet(id).await? {
            Some(droplet) if droplet.is_busy => Err(Failure::new(NOT_YET, failure.message)),
            _ => Ok(if_present(self.call(&Request::delete("droplets/*").of(id)).await)?.is_some()),
        }
    }
}
