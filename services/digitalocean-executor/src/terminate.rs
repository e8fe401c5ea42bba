//! The `Terminate` command: the droplet, then the DNS records and tags that Natron made for it.

use std::sync::Arc;

use natron_bus::Setback;
use natron_cloud::{ABSENCE, Absence, Waiters};
use natron_schemas::{
    Failure, Instance, InstanceState, Time,
    cloud::Terminate,
    code,
    fact::{Answer, Fact},
};

use crate::{
    Executor,
    client::Api,
    droplet::Droplet,
    error::{NOT_YET, UNPROCESSABLE, if_present, is_passing},
    request::Request,
    tags,
};

impl Executor {
    pub async fn terminate(
        &self,
        mut command: Terminate,
        is_repeat: bool,
        waiters: &Waiters,
    ) -> Result<(), Setback> {
        let bus = &self.context.bus;
        if let Some(ticket) = command.ticket.as_ref().filter(|_| is_repeat) {
            // Once a destroy has been given up, its machine may be wanted again.
            command.leftovers_only |= bus.is_stale(ticket).await?;
        }
        let outcome = self.end(&command, waiters).await;
        let Some(ticket) = command.ticket else { return Ok(outcome.map(drop)?) };
        let answer = match outcome {
            Ok(previous) => Answer::Terminated { previous },
            Err(failure) if is_passing(&failure) => return Err(failure.into()),
            Err(failure) => Answer::Failed(failure),
        };
        Ok(bus.publish(&Fact::answer(ticket, answer)).await?)
    }

    /// Returns the state that the droplet was in, if it was there.
    async fn end(&self, command: &Terminate, waiters: &Waiters) -> Result<Option<InstanceState>, Failure> {
        let (api, instance) = (self.connector.at(&command.placement), &command.instance);
        let before = match command.leftovers_only {
            true => self.confirm_end(&api, instance).await.map(|()| None)?,
            false => self.delete(&api, instance, waiters).await?,
        };
        // With the droplet unseen, so is the tag that says whether it had records.
        let has_records = before.as_ref().map(|before| before.tags.iter().any(|tag| tag == tags::DNS));
        if has_records != Some(false) {
            self.dns_notes.remove_records_of(&api, &instance.id).await.map_err(|failure| {
                failure.context(format!("droplet {} has gone, but its DNS records may remain", instance.id))
            })?;
        }
        let tagged = before.as_ref().map(|before| &before.instance).filter(|seen| seen.launch.is_some());
        self.spent_tags.clear_after(&api, tagged.unwrap_or(instance)).await;
        Ok(before.map(|before| before.instance.state))
    }

    /// Deletes by id, whatever a listing says. Returns the droplet as it was, if it was seen.
    async fn delete(
        &self,
        api: &Api,
        instance: &Instance,
        waiters: &Waiters,
    ) -> Result<Option<Arc<Droplet>>, Failure> {
        let id = &instance.id;
        let may_yet_show = instance.state == InstanceState::Pending
            && instance.launched.is_some_and(|at| Time::now().since(at) < self.settling_time);
        let (mut absence, mut before) = (Absence::of(instance, self.settling_time), None);
        loop {
            let seen = self.search.by_id(api, id).await;
            let shown = seen.clone().ok().flatten();
            let is_alive = shown.as_ref().is_some_and(|droplet| !droplet.instance.state.is_over());
            before = shown.or(before);
            if api.delete_droplet(id).await? {
                return Ok(before);
            }
            // Unreadable is not absent.
            seen?;
            let doubt = format!("DigitalOcean does not know droplet {id}; making sure that it has gone");
            let doubt = Failure::new(NOT_YET, doubt);
            if may_yet_show || is_alive {
                return Err(doubt);
            }
            if !absence.has_begun() {
                waiters.retrying(&doubt).await;
            }
            if absence.count() {
                return Ok(before);
            }
            absence.pause().await;
        }
    }

    /// For a droplet that is said to have ended by itself. Its key and records must not go on a guess.
    async fn confirm_end(&self, api: &Api, instance: &Instance) -> Result<(), Failure> {
        let (id, mut absence) = (&instance.id, Absence::of(instance, self.settling_time));
        loop {
            match self.search.by_id(api, id).await? {
                Some(droplet) if droplet.instance.state.is_over() => return Ok(()),
                Some(_) => {
                    let message =
                        format!("droplet {id} was missing from a listing, but it exists and is left alone");
                    return Err(Failure::new(code::PLAN_CHANGED, message));
                }
                None if absence.count() => return Ok(()),
                None => absence.pause().await,
            }
        }
    }

    /// For a droplet that has just been seen, and that no machine wants.
    pub async fn delete_stray(&self, api: &Api, id: &str) -> Result<(), Failure> {
        let mut absence = Absence::lasting(self.settling_time.min(ABSENCE));
        while !api.delete_droplet(id).await? && !absence.count() {
            absence.pause().await;
        }
        Ok(())
    }
}

impl Api {
    /// False if DigitalOcean does not know the droplet.
    async fn delete_droplet(&self, id: &str) -> Result<bool, Failure> {
        let failure = match if_present(self.call(&Request::delete("droplets/*").of(id)).await) {
            Ok(deleted) => return Ok(deleted.is_some()),
            Err(failure) if failure.is(UNPROCESSABLE) => failure,
            Err(failure) => return Err(failure),
        };
        // A droplet takes no orders while it is being made or changed. It may also have just finished.
        match self.droplet(id).await? {
            Some(droplet) if !droplet.is_busy => {
                Ok(if_present(self.call(&Request::delete("droplets/*").of(id)).await)?.is_some())
            }
            _ => Err(Failure::new(NOT_YET, failure.message)),
        }
    }
}
