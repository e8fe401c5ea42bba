//! The loop around [`reconcile`]: look, decide, store, and only then act.

use std::{collections::HashMap, time::Duration};

use natron_bus::{
    Bucket, Store, Written,
    trace::{self, SpanKind},
};
use natron_client::Client;
use natron_runtime::{Context, Lease};
use natron_schemas::{Failure, Time, access::Actor, subject};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use crate::{
    jobs::Jobs,
    news,
    observe::Observer,
    reconcile::{Observation, reconcile},
    record::{Fleet, Mode, SpareStage, State},
    report,
};

/// While a member has yet to prove healthy, or a user waits.
const CHECK_SOON: Duration = Duration::from_secs(2);
/// Between two looks at the machines' records, however many are written.
const WATCH_GAP: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(2);

/// Gives each fleet a task, and tells it of each write to its record.
pub async fn run(context: Context, observer: Observer, check_every: Duration) {
    let store = context.bus.store::<Fleet>(Bucket::Fleets);
    let mut writes = store.reader(">");
    let mut fleets = HashMap::new();
    loop {
        let item = writes.next().await;
        let key = store.key_of(&item.subject);
        let latest = fleets.entry(key.to_owned()).or_insert_with(|| {
            let (latest, written) = watch::channel(0);
            let client = Client::on(context.bus.acting_as(Actor::fleet(&subject::text_of(key))));
            let mut controller = Controller {
                observer: observer.clone(),
                store: store.clone(),
                key: key.to_owned(),
                written,
                check_every,
                jobs: Jobs::new(client),
            };
            let shutdown = context.shutdown.clone();
            context.finish(async move {
                let mut lease = None;
                shutdown.run_until_cancelled(controller.run(&mut lease)).await;
                if let Some(lease) = lease {
                    lease.release().await;
                }
            });
            latest
        });
        latest.send_replace(item.sequence);
    }
}

struct Controller {
    observer: Observer,
    store: Store<Fleet>,
    key: String,
    /// The revision of the record's latest write.
    written: watch::Receiver<u64>,
    check_every: Duration,
    jobs: Jobs,
}

/// Why [`Controller::work`] has returned.
enum Pause {
    /// Another has written the record.
    Changed,
    /// As of this revision, there is no fleet to look after.
    NoFleet(u64),
}

impl Controller {
    /// The lease is the caller's, so that it can be released when this is dropped.
    async fn run(&mut self, held: &mut Option<Lease>) {
        loop {
            let outcome = self.work_under_lease(held).await;
            if let Some(lease) = held.take() {
                lease.release().await;
            }
            match outcome {
                Ok(last) if self.written.wait_for(|latest| *latest != last).await.is_err() => return,
                Ok(_) => {}
                Err(failure) => {
                    tracing::warn!(fleet = self.key, "{failure}; still trying");
                    sleep(RETRY_AFTER).await;
                }
            }
        }
    }

    /// Returns a revision of the record when there is no fleet to look after.
    async fn work_under_lease(&mut self, held: &mut Option<Lease>) -> Result<u64, Failure> {
        let lease =
            held.insert(Lease::acquire(&self.observer.bus, format!("fleet.holder.{}", self.key)).await?);
        let work = async {
            loop {
                if let Pause::NoFleet(revision) = self.work().await? {
                    return Ok(revision);
                }
            }
        };
        tokio::select! {
            outcome = work => outcome,
            lost = lease.keep() => Err(lost),
        }
    }

    async fn work(&mut self) -> Result<Pause, Failure> {
        let known = *self.written.borrow_and_update();
        let entry = self.store.for_update(&self.key).await?;
        let (Some(mut fleet), mut revision) = (entry.value, entry.revision) else {
            return Ok(Pause::NoFleet(known));
        };
        let _gauges = report::Gauges::of(&fleet.name);
        let mut next_thorough = Instant::now();
        // The replacement of a member that has just been given notice does not wait for the others' health checks.
        if fleet.interrupted.values().any(|it| Time::now().since(it.since) < CHECK_SOON) {
            next_thorough += CHECK_SOON;
        }
        let mut listings = crate::listings::Listings::new(&self.observer.lister, self.check_every / 2);
        let mut machine_writes = self.observer.records.writes();
        while fleet.mode != Mode::Destroyed {
            self.follow_requests(&fleet);
            let has_sent_news = self.send_news(&fleet).await;
            let finished = self.jobs.finished.clone();
            let is_thorough =
                Instant::now() >= next_thorough || !finished.is_empty() || fleet.halted.is_some();
            let machines = self.observer.machines(&fleet, &mut listings, is_thorough).await;
            let before = fleet.clone();
            if has_sent_news {
                fleet.news.clear();
            }
            let notes = reconcile(
                &mut fleet,
                &machines.map(|machines| Observation { finished, machines }),
                Time::now(),
            );
            fleet.tell_since(&before, Time::now());
            report::measure(&fleet);
            if fleet != before {
                let Written::At(written) = self.store.update(&self.key, &fleet, revision).await? else {
                    return Ok(Pause::Changed);
                };
                revision = written;
                report::announce(&self.observer.bus, &before, &fleet, notes).await;
                self.send_news(&fleet).await;
            }
            self.follow_requests(&fleet);
            if fleet.mode == Mode::Destroyed {
                break;
            }

            if is_thorough {
                next_thorough = Instant::now() + self.check_every;
            }
            let is_awaited = fleet.waiting_jobs().next().is_some()
                || fleet.tally(|member| {
                    matches!(member.state, State::Starting { .. }) || member.is_being_updated()
                }) > 0;
            let is_awaited = is_awaited
                || fleet.spares.machines.values().any(|spare| matches!(spare.stage, SpareStage::Checking(_)));
            let pause = if is_awaited { CHECK_SOON.min(self.check_every) } else { self.check_every };
            let vacancy = async {
                while machine_writes.changed().await.is_ok() && !self.observer.has_vacancy(&fleet).await {
                    sleep(WATCH_GAP).await;
                }
            };
            tokio::select! {
            () = sleep(pause) => {}
            () = self.jobs.next_end() => {}
            () = vacancy, if fleet.halted.is_none() => {}
            Ok(_) = async { self.written.wait_for(|latest| *latest > revision).await.map(drop) } => {
                return Ok(Pause::Changed);
            } }
        }
        if !fleet.news.is_empty() {
            news::send(&self.observer.bus, &fleet).await?;
            fleet.news.clear();
            return self.store.update(&self.key, &fleet, revision).await.map(|_| Pause::Changed);
        }
        Ok(Pause::NoFleet(known))
    }

    /// Each piece is sent when it is saved, and once more before the next write drops it.
    async fn send_news(&self, fleet: &Fleet) -> bool {
        let sent = news::send(&self.observer.bus, fleet).await;
        sent.inspect_err(|failure| {
            tracing::warn!(fleet = fleet.name, "{failure}; its news will be sent again")
        })
        .is_ok()
    }

    fn follow_requests(&mut self, fleet: &Fleet) {
        let span = || {
            let parent = fleet.trace.as_ref().filter(|_| fleet.waiting_jobs().next().is_some());
            let span = trace::span_in("fleet-controller", SpanKind::Internal, "change members", parent);
            span.tag("natron.fleet", &fleet.name);
            span
        };
        self.jobs.follow(fleet.all_requests(), span);
    }
}
