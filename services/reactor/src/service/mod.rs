//! The running service.

mod causes;
mod clock;
mod effects;
mod feed;
mod hearing;
mod history;
mod intake;
mod keeper;
mod namesakes;
mod reload;
mod runner;
mod webhook;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, OnceLock},
};

use natron_bus::{Bucket, Store, lock, reseal::Need};
use natron_runtime::{Context, Delivery, Queue};
use natron_schemas::{
    Message, codec,
    internal::firing::{self, RunFiring},
    reactor::{self, Firing, Firings, Pending, Replay, RuleView, Skipped},
    subject,
};
use tokio::sync::Semaphore;

use self::reload::{InForce, Reloader};
use crate::{rules::Rule, trigger::STREAMS};

const EVENTS_AT_ONCE: usize = 256;
/// Most of them only wait for a job to end.
const FIRINGS_AT_ONCE: usize = 512;

pub async fn serve(context: Context) -> anyhow::Result<()> {
    let first_tries = Semaphore::new(EVENTS_AT_ONCE / 2);
    let reactor = Arc::new(Reactor {
        context: context.clone(),
        in_force: Default::default(),
        gatekeepers: Default::default(),
        first_tries,
        http: Default::default(),
        skipped: Default::default(),
    });
    let mut reloader = Reloader::new(reactor.clone());
    reloader.refresh().await?;
    context.spawn(reloader.run());
    context.spawn(reactor.clone().keep_time());
    context.finish(reactor.clone().keep_memories());
    let this = reactor.clone();
    context.answer(move |query: Pending| this.clone().pending(query)).await?;

    let this = reactor.clone();
    context.answer(move |query: Firings| this.clone().history(query)).await?;
    let this = reactor.clone();
    context.answer(move |replay: Replay| this.clone().replay(replay)).await?;
    let this = reactor.clone();
    context.answer(move |reactor::Rules {}| std::future::ready(Ok(this.views()))).await?;
    context.answer_reseal(&[(Bucket::Reactor, need_of)]).await?;
    let firings = Queue::commands(firing::QUEUE, FIRINGS_AT_ONCE);
    context.consume(firings, move |work: Delivery<RunFiring>| reactor.clone().run(work.body));
    context.serve_until_stopped().await
}

/// A firing has sealed values only while it runs.
fn need_of(record: &[u8]) -> Need {
    let is_running = codec::decode(record).is_ok_and(|firing: Firing| firing.plan.is_some());
    if is_running { Need::UnderWay } else { Need::Over }
}

struct Reactor {
    context: Context,
    in_force: Mutex<Arc<InForce>>,
    /// Firings of one replica queue up here for a gate, so that only replicas race for its revision.
    gatekeepers: [tokio::sync::Mutex<()>; 32],
    first_tries: Semaphore,
    /// By rule.
    skipped: Mutex<HashMap<String, Skipped>>,
    /// Made on first use: loading the system's certificates takes a while.
    http: OnceLock<reqwest::Result<reqwest::Client>>,
}

impl Reactor {
    fn listen(self: &Arc<Self>) {
        for stream in STREAMS {
            let name = format!("reactor-{}", stream.name().trim_start_matches("NATRON_").to_lowercase());
            let queue = Queue::new(stream, name, stream.subjects(), EVENTS_AT_ONCE);
            let this = self.clone();
            self.context.consume_bytes(queue, move |event| this.clone().take_in(stream, event));
        }
    }

    fn views(&self) -> Vec<RuleView> {
        let view =
            |rule: &Rule| RuleView { skipped: lock(&self.skipped).get(&rule.name).cloned(), ..rule.view() };
        self.in_force().rules.iter().map(view).collect()
    }

    fn in_force(&self) -> Arc<InForce> {
        lock(&self.in_force).clone()
    }

    fn store<T: Message>(&self) -> Store<T> {
        self.context.bus.store(Bucket::Reactor)
    }

    fn firings(&self) -> Store<Firing> {
        self.store()
    }
}

fn firing_key(id: &str) -> String {
    format!("firing.{}", subject::token(id))
}
