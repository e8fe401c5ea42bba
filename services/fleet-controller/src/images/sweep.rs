//! Which images are still wanted, and removing the rest, and builders that no bake has.

use std::{collections::BTreeSet, time::Duration};

use natron_bus::{Bucket, Stream};
use natron_client::{Client, new_job_id};
use natron_runtime::take_turn;
use natron_schemas::{
    Failure, TemplateId, Time,
    access::Actor,
    internal::images::{RemoveImage, RenewWish, Wish},
    request::{Destroy, Submission},
};

use super::{
    Images,
    record::{Retired, Slot, User},
};
use crate::record::{Fleet, Mode};

/// An image that no fleet has, and that nobody has asked for in so long, is not baked again.
const UNUSED_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

/// How long after its builder has ended a half-made image may yet appear.
const LATEST_APPEARANCE: Duration = Duration::from_mins(15);

/// What has become of a template that has asked for an image.
pub enum Use {
    /// By this `profile:NAME`, or these `fleet:NAME`.
    Lasts(Vec<String>),
    /// Under today's files it needs another image.
    Moved(Box<Wish>),
    Ended,
}

impl Images {
    /// It fails if it cannot tell, since an image is not removed on a guess.
    pub async fn use_by(&self, slot: &Slot, template: &TemplateId, user: &User) -> Result<Use, Failure> {
        let users = match &user.revision {
            Some(revision) => self.fleets_with(revision).await?,
            None if Time::now().since(user.asked) > UNUSED_FOR => Vec::new(),
            None => vec![format!("profile:{}", slot.wish.profile)],
        };
        if users.is_empty() {
            return Ok(Use::Ended);
        }
        Ok(match self.bus.call(&RenewWish(template.clone())).await? {
            Some(wish) if wish.key() == slot.wish.key() => Use::Lasts(users),
            Some(wish) => Use::Moved(wish.into()),
            None => Use::Ended,
        })
    }

    async fn fleets_with(&self, revision: &TemplateId) -> Result<Vec<String>, Failure> {
        let listed = self.bus.store::<Fleet>(Bucket::Fleets).records().await?;
        Failure::join(listed.unreadable.into_iter().map(|record| record.failure)).map_or(Ok(()), Err)?;
        let has_it = |fleet: &&Fleet| {
            let mut revisions = fleet.stable.iter().chain([&fleet.current]);
            fleet.mode != Mode::Destroyed && revisions.any(|it| it.template.stored == *revision)
        };
        Ok(listed.records.iter().filter(has_it).map(|fleet| fleet.owner().to_string()).collect())
    }

    pub async fn sweep(&self, key: &str, slot: &Slot) -> Result<(), Failure> {
        self.remove_retired(key, slot).await;
        let mut ended = Vec::new();
        for (template, user) in &slot.users {
            match self.use_by(slot, template, user).await? {
                Use::Lasts(_) => continue,
                Use::Moved(wish) => drop(self.note_use(&wish, user.asked, slot.is_wanted).await?),
                Use::Ended => {}
            }
            ended.push((template, user));
        }
        let forget_users = |slot: &mut Option<Slot>| {
            let slot = slot.as_mut()?;
            slot.users.retain(|template, user| !ended.contains(&(template, user)));
            if slot.users.is_empty() && !slot.is_at_work() {
                slot.retire_image();
            }
            Some(slot.clone())
        };
        let Some(slot) = self.store.modify(key, forget_users).await? else { return Ok(()) };
        match &slot.image {
            Some(image) => self.staleness(key, &slot.wish, image).await.map(drop),
            None => {
                self.remove_retired(key, &slot).await;
                Ok(())
            }
        }
    }

    /// What cannot be removed now stays on record, for the next sweep.
    pub async fn remove_retired(&self, key: &str, slot: &Slot) {
        for retired in &slot.retired {
            let is_final = retired.id.is_some() || Time::now().since(retired.created) > LATEST_APPEARANCE;
            if self.may_be_launched(retired).await == Ok(false)
                && self.remove(slot, &retired.name).await
                && is_final
            {
                let forget = |slot: &mut Option<Slot>| {
                    slot.iter_mut().for_each(|it| it.retired.retain(|it| it != retired))
                };
                let _ = self.store.modify(key, forget).await;
            }
        }
    }

    /// Whether a job may have chosen the image, and has yet to launch it.
    async fn may_be_launched(&self, retired: &Retired) -> Result<bool, Failure> {
        let Some(id) = &retired.id else { return Ok(false) };
        // A request stays in its queue until its machines have their orders.
        if self.bus.backlog(Stream::Requests).await? > 0 {
            return Ok(true);
        }
        let records = self.machines.current().await?;
        let mut orders = records.values().filter_map(|record| record.status()?.order());
        Ok(orders.any(|order| order.image.as_ref().is_some_and(|image| image.id == *id)))
    }

    /// Says whether it has gone.
    pub async fn remove(&self, slot: &Slot, name: &str) -> bool {
        let removed = self.bus.call(&RemoveImage(slot.named(name))).await;
        removed
            .inspect_err(|failure| tracing::warn!("the image {name} could not be removed: {failure}"))
            .is_ok()
    }

    /// For a builder that its bake could not end, or whose bake the bus has lost.
    pub async fn sweep_builders(self) {
        loop {
            take_turn(&self.bus, "image.builders", self.sweep_every).await;
            if let Err(failure) = self.end_stray_builders().await {
                tracing::warn!("could not look for builders that are left over: {failure}");
            }
        }
    }

    async fn end_stray_builders(&self) -> Result<(), Failure> {
        // Machines come first, since a bake is on record before its builder is.
        let records = self.machines.current().await?;
        let is_builder = |name: &str| name.starts_with("natron-builder-");
        let builders = records.values().filter(|it| is_builder(it.name.as_str()) && it.owner().is_image());
        let builders = Vec::from_iter(builders.filter(|it| it.machine.is_some() && !it.policy().protected));
        if builders.is_empty() {
            return Ok(());
        }
        let slots = self.slots().await?;
        let at_work =
            BTreeSet::from_iter(slots.iter().filter_map(|slot| Some(slot.bake.as_ref()?.machine())));
        for builder in builders.into_iter().filter(|builder| !at_work.contains(&builder.name)) {
            let destroy = Destroy::new(new_job_id()?, vec![builder.name.clone()]);
            let destroy = Destroy { owner: Some(builder.owner()), missing_ok: true, ..destroy };
            let client = Client::on(self.bus.acting_as(Actor::image(builder.profile().unwrap_or_default())));
            client.submit(&Submission::Destroy(destroy)).await?;
        }
        Ok(())
    }
}
