//! Baked images: using them for launches, and handing bakes to the fleet-controller.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use natron_schemas::{
    Code, Digest, Failure, JobId, TemplateId,
    access::Actor,
    images::Bake,
    internal::{
        fleets::Delegate,
        images::{AwaitImage, BakedImage, FindImage, RenewWish, UseImage, Wish},
        resolve::{Entries, Resolve, Wanted},
    },
    request::MapEntry,
};

use crate::{
    Coordinator,
    plan::{Create, Plan, Purpose, Task},
};

/// A map whose entries all differ must not launch a builder for each.
const MOST_BAKES_FOR_A_JOB: usize = 4;

/// An image is only a cache, so a launch does not wait long to hear of it.
const PATIENCE: Duration = Duration::from_secs(30);
const PATIENCE_FOR_A_REPLICA: Duration = Duration::from_secs(2);

/// Stands for any machine of a profile.
const SAMPLE: &str = "natron-builder";

impl Coordinator {
    /// Gives each launch its current image. It comes after the plan's digest, which an image must not change.
    pub(crate) async fn use_images(&self, actor: &Actor, job: &JobId, plan: &mut Plan) {
        let mut by_image = BTreeMap::<_, (Wish, Vec<&mut Create>)>::new();
        for (_, create) in plan.creates() {
            if let Some(wish) = create.wish.clone().filter(|_| create.may_use_image()) {
                by_image.entry(wish.key()).or_insert((wish, Vec::new())).1.push(create);
            }
        }
        if by_image.is_empty() {
            return;
        }
        let is_limited = self.rules.for_reading().await.limits(actor);
        let looking = by_image.into_values().enumerate().map(async |(position, (wish, creates))| {
            let may_bake = position < MOST_BAKES_FOR_A_JOB && !(is_limited && wish.recipe.is_overridden);
            let using = tokio::time::timeout(PATIENCE, self.use_image(&wish, may_bake, creates)).await;
            let late =
                |_| Err(Failure::new(Code::Timeout, "the master or the cloud has not answered in time"));
            let profile = &wish.profile;
            let message = match using.unwrap_or_else(late) {
                Ok(Some(image)) => format!("profile {profile}: using the baked image {image}"),
                Ok(None) => format!("profile {profile} has no current image, so its own is used"),
                Err(why) => format!(
                    "profile {profile}: its own image is used, since no other could be checked: {why}"
                ),
            };
            drop(self.note(job, message).await);
        });
        join_all(looking).await;
    }

    async fn use_image(
        &self,
        wish: &Wish,
        may_bake: bool,
        creates: Vec<&mut Create>,
    ) -> Result<Option<String>, Failure> {
        let question = FindImage { wish: wish.clone(), may_bake };
        let Some(image) = self.bus.call_within(&question, PATIENCE_FOR_A_REPLICA).await? else {
            return Ok(None);
        };
        let mut swapped = BTreeMap::<Digest, _>::new();
        for create in creates {
            let Some(launch) = &mut create.order.launch else { continue };
            if !swapped.contains_key(&launch.alike) {
                let driver = launch.placement.driver;
                let question = UseImage { driver, settings: launch.settings.clone(), image: image.clone() };
                swapped.insert(launch.alike.clone(), self.bus.call(&question).await?);
            }
            (launch.settings, launch.alike) = swapped[&launch.alike].clone();
            create.order.image = Some(BakedImage { id: image.clone(), base: wish.base.clone() });
        }
        Ok(Some(image))
    }

    pub(crate) async fn hand_over_bake(&self, bake: &Bake) -> Result<Delegate, Failure> {
        let no_recipe = || {
            let message = format!(
                "profile `{}` has nothing to bake: it needs `bake`, and a minion that enrols with this master",
                bake.profile
            );
            Failure::new(Code::BadConfig, message)
        };
        let overrides =
            bake.location.iter().map(|region| ("location".into(), region.as_str().into())).collect();
        let entry = MapEntry { profile: bake.profile.clone(), name: SAMPLE.into(), overrides };
        let wish = self.wish_of(entry, bake.template.clone(), Purpose::Run).await?.ok_or_else(no_recipe)?;
        let delegate = Delegate::Image { key: wish.key(), profile: wish.profile.clone() };
        self.bus.call(&AwaitImage { job: bake.job.clone(), wish }).await.map(|()| delegate)
    }

    pub(crate) async fn renew_wish(self, RenewWish(template): RenewWish) -> Result<Option<Wish>, Failure> {
        let entry = MapEntry { profile: String::new(), name: SAMPLE.into(), overrides: Default::default() };
        match self.wish_of(entry, Some(template), Purpose::Show).await {
            Err(failure) if matches!(failure.code, Code::UnknownProfile | Code::NotFound) => Ok(None),
            outcome => outcome,
        }
    }

    async fn wish_of(
        &self,
        entry: MapEntry,
        template: Option<TemplateId>,
        purpose: Purpose,
    ) -> Result<Option<Wish>, Failure> {
        let wanted = Wanted::Map(Entries { machines: vec![entry], template, ..Entries::default() });
        let mut resolved = self.bus.call(&Resolve { wanted, preview: purpose == Purpose::Show }).await?;
        resolved.machines.iter_mut().for_each(|machine| machine.balancers.clear());
        let plan = self.plan_creates(&JobId::system(), resolved).await?;
        Ok(plan
            .tasks
            .into_values()
            .find_map(|task| if let Task::Create(create) = task { create.wish } else { None }))
    }
}
