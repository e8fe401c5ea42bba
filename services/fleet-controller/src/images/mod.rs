//! Images that cache what a profile installs. `control` looks after each, `bake` makes it, and `sweep` removes it.
//!
//! An image is keyed by its profile's settings. What the builder had from the master is stored with it, and is held
//! against the master at each use.

mod bake;
mod control;
mod record;
mod sweep;

use std::time::Duration;

use futures::{StreamExt, stream};
use natron_bus::{Bucket, Bus, Store};
use natron_runtime::{Context, MachineWatch, Shared};
use natron_schemas::{
    Code, Digest, Failure, JobId, TemplateId, Time,
    images::{self, ImageList, ImageStatus, ImageView},
    internal::{
        fact::{Fact, JobFact},
        images::{AwaitImage, DescribeImage, FindImage, ReadIngredients, Wish},
    },
};
use serde_json::Value;

pub use self::record::Slot;
use self::{
    record::{Image, change_between},
    sweep::Use,
};
use crate::settings::Settings;

/// Each check runs a process on the master.
const CHECKS_AT_ONCE: usize = 4;

#[derive(Clone)]
pub struct Images {
    bus: Bus,
    store: Store<Slot>,
    machines: MachineWatch,
    state_timeout: Duration,
    sweep_every: Duration,
    /// A stack that a command has started for its own sake begins no work that nobody has asked for.
    bakes_by_itself: bool,
    /// By the image's name. All who ask together share one.
    checks: Shared<String, Option<String>>,
}

impl Images {
    pub async fn start(
        context: &Context,
        settings: &Settings,
        machines: MachineWatch,
    ) -> Result<Self, Failure> {
        let images = Self {
            bus: context.bus.clone(),
            store: context.bus.store(Bucket::Images),
            machines,
            state_timeout: settings.state_timeout,
            sweep_every: settings.sweep,
            bakes_by_itself: !context.on_demand,
            checks: Shared::default(),
        };
        let this = images.clone();
        context.answer(move |question| this.clone().find(question)).await?;
        let this = images.clone();
        context.answer(move |question| this.clone().add_job(question)).await?;
        let this = images.clone();
        context.answer(move |images::Images {}| this.clone().list()).await?;
        context.spawn(control::run(context.clone(), images.clone()));
        context.spawn(images.clone().sweep_builders());
        Ok(images)
    }

    pub async fn templates(&self) -> Result<Vec<TemplateId>, Failure> {
        Ok(self.slots().await?.iter().flat_map(Slot::templates).cloned().collect())
    }

    /// For the coordinator, which asks after each of its jobs.
    pub async fn answer(&self, job: &JobId, key: &Digest, cancel: bool) -> Result<(), Failure> {
        let fact_for = |slot: &mut Option<Slot>| {
            let slot = slot.as_mut()?;
            if cancel {
                slot.cancel(job);
            }
            let outcome = slot.outcome_of(job).cloned().map(JobFact::Concluded);
            outcome.or(slot.waiting.contains(job).then_some(JobFact::UnderWay))
        };
        let lost = || {
            JobFact::Concluded(Some(Failure::new(Code::NotFound, "the bus has lost the bake; run it again")))
        };
        let fact = self.store.modify(key.as_str(), fact_for).await?.unwrap_or_else(lost);
        self.bus.publish(&Fact::Job(job.clone(), fact)).await
    }

    async fn slots(&self) -> Result<Vec<Slot>, Failure> {
        let listed = self.store.records().await?;
        Failure::join(listed.unreadable.into_iter().map(|record| record.failure))
            .map_or(Ok(listed.records), Err)
    }

    async fn find(self, FindImage { wish, may_bake }: FindImage) -> Result<Option<String>, Failure> {
        let key = wish.key();
        let image = if may_bake {
            self.note_use(&wish, Time::now(), true).await?
        } else {
            self.store.record(key.as_str()).await?.and_then(|slot| slot.image)
        };
        let Some(image) = image else { return Ok(None) };
        Ok(self.staleness(key.as_str(), &wish, &image).await?.is_none().then_some(image.id))
    }

    /// Returns the image that there is, current or not.
    async fn note_use(&self, wish: &Wish, time: Time, is_wanted: bool) -> Result<Option<Image>, Failure> {
        let note = |slot: &mut Option<Slot>| {
            let slot = slot.get_or_insert_with(|| Slot::new(wish.clone()));
            slot.note_use(wish, time);
            slot.is_wanted |= is_wanted;
            slot.image.clone()
        };
        self.store.modify(wish.key().as_str(), note).await
    }

    async fn add_job(self, AwaitImage { job, wish }: AwaitImage) -> Result<(), Failure> {
        let add = |slot: &mut Option<Slot>| {
            let slot = slot.get_or_insert_with(|| Slot::new(wish.clone()));
            slot.note_use(&wish, Time::now());
            slot.wish = wish.clone();
            slot.add_job(&job);
        };
        self.store.modify(wish.key().as_str(), add).await
    }

    /// Why the image may not be used now. The record notes it, and that has the next one baked.
    async fn staleness(&self, key: &str, wish: &Wish, image: &Image) -> Result<Option<String>, Failure> {
        let staleness = match image.excess_age(wish.recipe.max_age, Time::now()) {
            None => {
                self.checks.get(image.name.clone(), Duration::ZERO, self.change_since(wish, image)).await?
            }
            too_old => too_old,
        };
        if staleness != image.staleness {
            let note = |slot: &mut Option<Slot>| {
                let same =
                    slot.as_mut().and_then(|slot| slot.image.as_mut()).filter(|it| it.name == image.name);
                same.into_iter().for_each(|image| image.staleness = staleness.clone());
            };
            self.store.modify(key, note).await?;
        }
        Ok(staleness)
    }

    async fn change_since(
        &self,
        wish: &Wish,
        Image { id, name, contents, .. }: &Image,
    ) -> Result<Option<String>, Failure> {
        let was = &contents.ingredients;
        let named = natron_schemas::internal::images::NamedImage {
            placement: wish.placement.clone(),
            name: name.clone(),
        };
        let described = DescribeImage(named);
        let question = ingredients_of(wish, &contents.grains, was.files.keys().cloned().collect());
        let (shown, is) = tokio::try_join!(self.bus.call(&described), self.bus.call(&question))?;
        let has_gone = (shown.as_ref() != Some(id)).then(|| "the cloud no longer has it".into());
        Ok(has_gone.or_else(|| change_between(was, &is.ingredients, wish.recipe.names_a_version)))
    }

    async fn list(self) -> Result<ImageList, Failure> {
        let this = &self;
        let views = stream::iter(self.slots().await?).map(|slot| async move { this.views_of(&slot).await });
        let mut images = views.buffered(CHECKS_AT_ONCE).concat().await;
        images.sort_by(|a, b| (&a.profile, &a.region, a.created).cmp(&(&b.profile, &b.region, b.created)));
        Ok(ImageList { images })
    }

    async fn views_of(&self, slot: &Slot) -> Vec<ImageView> {
        let Wish { profile, placement, base, .. } = &slot.wish;
        let mut used_by = Vec::new();
        let mut doubt = None;
        for (template, user) in &slot.users {
            match self.use_by(slot, template, user).await {
                Ok(Use::Lasts(users)) => used_by.extend(users),
                Ok(Use::Moved(_) | Use::Ended) => {}
                Err(failure) => doubt = Some(format!("it cannot be checked: {failure}")),
            }
        }
        used_by.sort();
        used_by.dedup();
        let view = |id: Option<&String>, status, created, reason: Option<String>| ImageView {
            id: id.cloned(),
            profile: profile.clone(),
            provider: placement.provider.clone(),
            region: placement.region.clone(),
            status,
            created,
            used_by: used_by.clone(),
            base: base.clone(),
            reason,
        };
        let mut views = Vec::new();
        for retired in slot.retired.iter().filter(|retired| retired.id.is_some()) {
            let reason = Some("it is to be removed".into());
            views.push(ImageView {
                used_by: Vec::new(),
                ..view(retired.id.as_ref(), ImageStatus::Stale, retired.created, reason)
            });
        }
        if let Some(image) = &slot.image {
            let staleness = if used_by.is_empty() {
                doubt.or(Some("no profile or fleet has its settings any more".into()))
            } else {
                let checked = self.staleness(slot.wish.key().as_str(), &slot.wish, image).await;
                checked.unwrap_or_else(|failure| Some(format!("it cannot be checked: {failure}")))
            };
            let status = if staleness.is_some() { ImageStatus::Stale } else { ImageStatus::Current };
            views.push(view(Some(&image.id), status, image.created, staleness));
        }
        let has_current = views.iter().any(|view| view.status == ImageStatus::Current);
        match (&slot.bake, &slot.setback) {
            (Some(bake), _) => {
                views.push(view(None, ImageStatus::Baking, bake.began, Some(bake.step.in_words().into())))
            }
            (None, Some(setback)) if !has_current => views.push(view(
                None,
                ImageStatus::Failed,
                setback.time,
                Some(setback.failure.message.clone()),
            )),
            _ => {}
        }
        views
    }
}

fn ingredients_of(wish: &Wish, grains: &Value, files: Vec<String>) -> ReadIngredients {
    ReadIngredients {
        master: wish.masters.each().into_iter().next().unwrap_or_default(),
        id: wish.profile.clone(),
        grains: grains.clone(),
        saltenv: wish.recipe.saltenv.clone(),
        pillarenv: wish.recipe.pillarenv.clone(),
        pillar: wish.recipe.pillar.clone(),
        before_states: false,
        files,
    }
}

/// Whether a bake is under way.
pub async fn are_baking(bus: &Bus) -> Result<bool, Failure> {
    Ok(bus.store::<Slot>(Bucket::Images).records().await?.records.iter().any(Slot::is_at_work))
}
