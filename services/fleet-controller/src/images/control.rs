//! The loop that looks after one image: it carries its bake on, answers its jobs, and sweeps.

use std::{collections::HashMap, time::Duration};

use natron_bus::{Bucket, unique_id};
use natron_client::Client;
use natron_runtime::{Context, Lease};
use natron_schemas::{
    Code, Failure, JobId, Time,
    access::Actor,
    event::{Event, Kind, step},
    images,
    internal::fact::{Fact, JobFact},
    request::Submission,
};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use super::{
    Images,
    bake::Baker,
    record::{Bake, Slot, Step},
};

const RETRY_AFTER: Duration = Duration::from_secs(2);

/// A builder is paid for, so a bake does not wait for ever for a service, the master or the cloud.
const OUTAGE_TIMEOUT: Duration = Duration::from_mins(15);

/// Gives each image a task, and tells it of each write to its record.
pub async fn run(context: Context, images: Images) {
    let mut writes = context.bus.store::<Slot>(Bucket::Images).reader(">").without_bodies();
    let mut slots = HashMap::new();
    loop {
        let item = writes.next().await;
        let key = images.store.key_of(&item.subject);
        let latest = slots.entry(key.to_owned()).or_insert_with(|| {
            let (latest, written) = watch::channel(0);
            let next_sweep = Instant::now();
            let mut keeper = Keeper { images: images.clone(), key: key.to_owned(), written, next_sweep };
            let shutdown = context.shutdown.clone();
            context.finish(async move {
                let mut lease = None;
                shutdown.run_until_cancelled(keeper.run(&mut lease)).await;
                if let Some(lease) = lease {
                    lease.release().await;
                }
            });
            latest
        });
        latest.send_replace(item.sequence);
    }
}

struct Keeper {
    images: Images,
    key: String,
    written: watch::Receiver<u64>,
    next_sweep: Instant,
}

impl Keeper {
    /// The lease is the caller's, so that it can be released when this is dropped.
    async fn run(&mut self, held: &mut Option<Lease>) {
        loop {
            let working = async {
                let lease = held
                    .insert(Lease::acquire(&self.images.bus, format!("image.holder.{}", self.key)).await?);
                tokio::select! { outcome = self.work() => outcome, lost = lease.keep() => Err(lost) }
            };
            let outcome = working.await;
            if let Some(lease) = held.take() {
                lease.release().await;
            }
            match outcome {
                Ok(()) if self.written.changed().await.is_err() => return,
                Ok(()) => {}
                Err(failure) => {
                    tracing::warn!(image = self.key, "{failure}; still trying");
                    sleep(RETRY_AFTER).await;
                }
            }
        }
    }

    /// Returns when the record has gone.
    async fn work(&mut self) -> Result<(), Failure> {
        loop {
            self.written.mark_unchanged();
            let entry = self.images.store.for_update(&self.key).await?;
            let Some(slot) = entry.value else { return Ok(()) };
            let client = Client::on(self.images.bus.acting_as(Actor::image(&slot.wish.profile)));
            if let Some(bake) = &slot.bake {
                self.carry_on(Baker { images: &self.images.clone(), client: &client, slot: &slot, bake })
                    .await?;
            } else if !slot.waiting.is_empty() {
                self.serve_jobs(&slot).await?;
            } else if slot.is_empty() {
                self.images.store.forget(&self.key, entry.revision).await?;
            } else if Instant::now() >= self.next_sweep {
                self.next_sweep = Instant::now() + self.images.sweep_every;
                if let Err(failure) = self.images.sweep(&self.key, &slot).await {
                    tracing::warn!(profile = slot.wish.profile, "its image could not be swept: {failure}");
                }
            } else {
                if slot.is_bake_due(Time::now()) && self.images.bakes_by_itself {
                    self.ask_for_bake(&client, &slot).await?;
                }
                tokio::select! { _ = self.written.changed() => {}, () = sleep_until(self.next_sweep) => {} }
            }
        }
    }

    /// As a job like any other, which can be watched and cancelled.
    async fn ask_for_bake(&self, client: &Client, slot: &Slot) -> Result<(), Failure> {
        let job: JobId = format!("bake-{:.8}", unique_id()).parse()?;
        let template =
            slot.users.iter().max_by_key(|(_, user)| user.asked).map(|(template, _)| template.clone());
        let request =
            images::Bake { job: job.clone(), profile: slot.wish.profile.clone(), location: None, template };
        let is_taken_on = async {
            let mut written = self.written.clone();
            while !self.images.store.record(&self.key).await?.is_none_or(|slot| slot.waiting.contains(&job)) {
                let _ = written.changed().await;
            }
            Ok(())
        };
        let request = Submission::Bake(request);
        let report = tokio::select! { outcome = is_taken_on => return outcome, report = client.run(&request, |_| ()) => report? };
        // It was refused, or the profile has changed and so its job was for another image.
        let failure =
            report.failure().unwrap_or_else(|| Failure::new(Code::Superseded, "the profile has changed"));
        self.change(|slot| slot.fail(failure.clone(), Time::now())).await
    }

    async fn serve_jobs(&self, slot: &Slot) -> Result<(), Failure> {
        let staleness = match &slot.image {
            Some(image) => persist(|| self.images.staleness(&self.key, &slot.wish, image)).await,
            None => Ok(Some("there is no image yet".into())),
        };
        match (staleness, &slot.image) {
            (Ok(None), Some(image)) => {
                self.images.remove_retired(&self.key, slot).await;
                let message = format!("the image {} is current", image.id);
                self.announce(&slot.waiting, &message, Some(json!({"id": image.id}))).await;
                self.change(|now| {
                    now.setback = None;
                    now.end_jobs(&slot.waiting, None);
                })
                .await
            }
            (Ok(why), _) if slot.has_baked => {
                let why = why.unwrap_or_default();
                let failure =
                    Failure::new(Code::Superseded, format!("the new image is stale already: {why}"));
                self.change(|slot| slot.fail(failure.clone(), Time::now())).await
            }
            (Ok(why), _) => {
                self.announce(&slot.waiting, &why.unwrap_or_default(), None).await;
                let id = format!("{:.12}", unique_id());
                let begin =
                    |slot: &mut Slot| slot.is_at_work().then(|| slot.begin_bake(id.clone(), Time::now()));
                self.change(|slot| _ = begin(slot)).await
            }
            (Err(failure), _) => self.change(|slot| slot.fail(failure.clone(), Time::now())).await,
        }
    }

    async fn carry_on(&mut self, baker: Baker<'_>) -> Result<(), Failure> {
        let Baker { slot, bake, .. } = baker;
        if bake.failure.is_some() || bake.step == Step::CleanUp {
            return self.clean_up(baker).await;
        }
        self.announce(&slot.waiting, bake.step.in_words(), None).await;
        let (store, key, written) = (&self.images.store, &self.key, &mut self.written);
        let is_called_off = async {
            while written.changed().await.is_ok() {
                if store.record(key).await?.and_then(|slot| slot.bake).as_ref() != Some(bake) {
                    break;
                }
            }
            Ok(())
        };
        let advanced = tokio::select! { advanced = persist(|| baker.advance()) => advanced, outcome = is_called_off => return outcome };
        let failed = |why: Failure| Bake {
            failure: Some(why.context(bake.step.in_words()).within(4096)),
            ..bake.clone()
        };
        let next = advanced.unwrap_or_else(failed);
        self.change(|slot| {
            if let Some(now) = slot.bake.as_mut().filter(|now| now.id == bake.id) {
                *now = Bake { failure: now.failure.take().or(next.failure.clone()), ..next.clone() };
            }
        })
        .await
    }

    /// No job hears of a failure before the builder and its half-made image have gone.
    async fn clean_up(&self, baker: Baker<'_>) -> Result<(), Failure> {
        let Baker { slot, bake, .. } = baker;
        self.announce(&slot.waiting, Step::CleanUp.in_words(), None).await;
        if let Err(failure) = baker.end_builder().await {
            let message =
                format!("{} could not be ended, and the sweep will try again: {failure}", bake.machine());
            self.announce(&slot.waiting, &message, None).await;
        }
        let has_captured = bake.step >= Step::Capture;
        if has_captured && bake.failure.is_some() {
            self.images.remove(slot, &bake.image_name(&slot.wish.profile)).await;
        }
        self.change(|slot| slot.end_bake(has_captured, Time::now())).await
    }

    /// Then tells the coordinator of each job that the change has ended. If that is lost, it asks.
    async fn change(&self, change: impl Fn(&mut Slot)) -> Result<(), Failure> {
        let ending = |slot: &mut Option<Slot>| {
            let slot = slot.as_mut()?;
            let waiting = slot.waiting.clone();
            change(slot);
            Some(Vec::from_iter(slot.ended.iter().filter(|(job, _)| waiting.contains(job)).cloned()))
        };
        for (job, outcome) in self.images.store.modify(&self.key, ending).await?.unwrap_or_default() {
            self.images.bus.publish(&Fact::Job(job, JobFact::Concluded(outcome))).await?;
        }
        Ok(())
    }

    async fn announce(&self, jobs: &[JobId], message: &str, result: Option<Value>) {
        for job in jobs {
            let event = Event {
                step: Some(step::BAKING.into()),
                message: Some(message.into()),
                result: result.clone(),
                ..Event::new(job.clone(), Kind::Progress, Time::now())
            };
            if let Err(failure) = self.images.bus.publish(&event).await {
                tracing::warn!(%job, "a progress event was lost: {failure}");
            }
        }
    }
}

/// Tries again while a service, the master or the cloud is away.
async fn persist<T, F: Future<Output = Result<T, Failure>>>(attempt: impl Fn() -> F) -> Result<T, Failure> {
    let mut away_since = None;
    loop {
        match attempt().await {
            Err(failure)
                if failure.is(Code::Unavailable)
                    && away_since.get_or_insert_with(Instant::now).elapsed() < OUTAGE_TIMEOUT =>
            {
                sleep(RETRY_AFTER).await
            }
            outcome => return outcome,
        }
    }
}
