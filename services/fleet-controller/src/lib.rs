//! Keeps fleets as they were declared. It asks for machines with the same requests as any client.
//!
//! `reconcile` decides, purely, from a fleet's record and what `observe` has seen. `control` stores that decision and
//! then sends its requests. `change` is what a user's request does to the record, and `calls` takes those in.
//! `member_steps` drains and checks a member when its life cycle asks for that, whoever has begun it. In the same way
//! `balancers` takes any machine into and out of its balancers.
//!
//! `images` bakes images in the same way, as a client. It also follows machines that the cloud starts and takes away by itself: see `groups` and `notices`.

mod balancers;
mod calls;
mod change;
mod control;
mod drain;
mod examine;
mod fates;
pub mod file;
mod findings;
mod groups;
mod health_check;
mod images;
mod jobs;
mod listings;
mod member_steps;
mod news;
mod notices;
mod observe;
mod plan;
mod reconcile;
mod record;
mod remedies;
mod report;
pub mod restore;
mod revisions;
mod roll;
mod settings;
mod view;

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use natron_bus::{Bucket, Bus, reseal::Need};
use natron_runtime::{Context, Delivery, Lease, MachineWatch, Queue};
use natron_schemas::{
    Failure,
    internal::{
        fleets::{self, Delegate},
        groups::CheckGroups,
    },
};

use crate::{calls::Calls, observe::Observer, settings::Settings};

/// Drains and health checks only wait, so a whole batch can be under way.
const MEMBER_STEPS_AT_ONCE: usize = 1024;
const RETRY_AFTER: Duration = Duration::from_secs(2);

pub async fn serve(context: Context) -> anyhow::Result<()> {
    let settings = Arc::new(Settings::read(&context.settings)?);
    let records = MachineWatch::new(&context.bus);
    let calls = Calls::new(&context.bus, records.clone(), context.awake.clone(), settings.state_timeout);
    let images = images::Images::start(&context, &settings, records.clone()).await?;
    let both = (calls.clone(), images.clone());
    context
        .answer(move |fleets::TemplatesInUse {}| {
            let (calls, images) = both.clone();
            async move { Ok([calls.templates().await?, images.templates().await?].concat()) }
        })
        .await?;
    let this = calls.clone();
    context.answer(move |question| this.clone().change(question)).await?;
    let this = calls.clone();
    context.answer(move |question| this.clone().review(question)).await?;
    let this = calls.clone();
    context.answer(move |question| this.clone().plan(question)).await?;
    let this = calls.clone();
    context.answer(move |question| this.clone().list(question)).await?;
    let this = calls.clone();
    context.answer(move |question| this.clone().revisions(question)).await?;
    context.consume(Queue::commands(fleets::QUEUE, 16), move |inquiry: Delivery<fleets::Inquire>| {
        let (calls, images) = (calls.clone(), images.clone());
        let fleets::Inquire { job, delegate, cancel } = inquiry.body;
        async move {
            let _: () = match delegate {
                Delegate::Fleet(name) => calls.answer(job, name, cancel).await?,
                Delegate::Image { key, .. } => images.answer(&job, &key, cancel).await?,
            };
            Ok(())
        }
    });
    context.answer_reseal(&[(Bucket::Fleets, |_| Need::Kept)]).await?;
    let bus = context.bus.clone();
    let check_every = Duration::from_secs((settings.sweep.as_secs() / 3).clamp(1, 40));

    let installation = context.installation.to_string();
    let observer =
        Observer { bus: bus.clone(), records, lister: listings::Lister::new(bus.clone(), installation) };
    let steps = member_steps::Steps {
        observer: observer.clone(),
        state_timeout: settings.state_timeout,
        fleets: Default::default(),
    };
    let queue = Queue::commands(fleets::MEMBER_QUEUE, MEMBER_STEPS_AT_ONCE);
    context.consume(queue, move |command: Delivery<fleets::MemberCommand>| {
        let steps = steps.clone();
        async move { Ok(steps.carry_out(command.body).await?) }
    });
    context.spawn(balancers::sweep(observer.clone(), settings.sweep));
    context.spawn(observer.records.clone().follow());
    context.spawn(control::run(context.clone(), observer.clone(), check_every));
    let both = (bus.clone(), settings.clone());
    context.answer(move |question| examine::user_data(both.clone(), question)).await?;
    let both = (bus.clone(), settings.clone());
    context.answer(move |CheckGroups {}| examine::all(both.clone())).await?;
    context.spawn(notices::sweep(observer.clone(), settings.clone()));
    if !(settings.groups.is_empty() && settings.queues.is_empty()) {
        context.spawn(follow_the_cloud(observer, settings, check_every));
    }
    context.serve_until_stopped().await
}

/// Whether any fleet or bake needs looking after.
pub async fn has_work(bus: &Bus) -> Result<bool, Failure> {
    let fleets = bus.store::<record::Fleet>(Bucket::Fleets).records().await?.records;
    Ok(fleets.iter().any(|fleet| fleet.mode != record::Mode::Destroyed) || images::are_baking(bus).await?)
}

/// One replica has all groups and queues, so that a message can wake the group that it names.
async fn follow_the_cloud(observer: Observer, settings: Arc<Settings>, check_every: Duration) {
    loop {
        let Ok(mut lease) = Lease::acquire(&observer.bus, "groups.holder".into()).await else {
            tokio::time::sleep(RETRY_AFTER).await;
            continue;
        };
        let groups =
            join_all(settings.groups.values().map(|group| groups::follow(&observer, group, check_every)));
        let queues =
            join_all(settings.queues.iter().map(|queue| notices::listen(&observer, &settings, queue)));
        tokio::select! {
            _ = futures::future::join(groups, queues) => {}
            lost = lease.keep() => tracing::warn!("{lost}"),
        }
    }
}
