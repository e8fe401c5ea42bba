//! The one service on the master's host: minion keys, Salt jobs, and events in both directions.

mod baking;
mod cloud_events;
mod jobs;
mod keys;
mod master;
mod naming;
mod relay;

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use futures::future::BoxFuture;
use natron_bus::{Bus, Stream};
use natron_runtime::{Context, Delivery, HandlerError, Queue};
use natron_schemas::{
    Code, Failure, MasterName,
    event::{Event, Kind},
    internal::{
        bridge::{self, DescribeMaster, KeyCommand},
        fact::{Answer, Fact},
        firing::HearingSince,
    },
    subject,
};

use crate::{master::Master, relay::Relay};

const REMOVALS_AT_ONCE: usize = 16;
/// About a minute of backoff, which outlasts a master's restart.
const MAX_REMOVAL_TRIES: u32 = 10;

struct Bridge {
    bus: Bus,
    master: Master,
    names: naming::Names,
    shared: jobs::SharedJobs,
    /// Keeps all but one task from tying up a thread in the wait for the key store's lock.
    key_turn: tokio::sync::Mutex<()>,
    has_noted_rotation: AtomicBool,
}

pub async fn serve(context: Context) -> anyhow::Result<()> {
    let master = Master::new(&context.config_dir);
    let Some(names) = naming::find(&context, &master).await? else {
        tracing::info!("this host has no salt-master, so its salt-bridge has nothing to do");
        return context.serve_until_stopped().await;
    };
    let bridge = Arc::new_cyclic(|bridge| {
        let shared = jobs::SharedJobs::new(bridge.clone());
        Bridge {
            bus: context.bus.clone(),
            master,
            names,
            shared,
            key_turn: Default::default(),
            has_noted_rotation: Default::default(),
        }
    });

    let relay = Relay::new(
        context.bus.clone(),
        bridge.names.own.shown(),
        &context.settings.get::<Vec<String>>("relay")?.unwrap_or_default(),
    );
    let relay = Arc::new(relay);
    let filters = relay.load_filters().await?;
    context.spawn(relay.clone().run(bridge.master.subscribe(""), filters));
    let own = bridge.clone();
    let sign_ins = bridge.master.subscribe("salt/auth");
    context.spawn(async move { own.accept_issued_keys(sign_ins).await });
    let own = bridge.clone();
    context.spawn(async move { own.keep_rotating().await });

    // Calls need the master's events too, so this starts before the process is awake and outlasts its drain.
    let own = bridge.clone();
    let connection = bridge.master.open_event_socket().await;
    tokio::spawn(
        context.hang_up.clone().run_until_cancelled_owned(async move { own.master.listen(connection).await }),
    );

    for name in &bridge.names.all() {
        context.answer_for(name, with(&bridge, async |bridge, ask| bridge.accept_key(ask).await)).await?;
        context.answer_for(name, with(&bridge, async |bridge, ask| bridge.describe(ask).await)).await?;
        context.answer_for(name, with(&bridge, async |bridge, ask| bridge.check_minions(ask).await)).await?;
        context.answer_for(name, with(&bridge, async |bridge, ask| bridge.ping_all(ask).await)).await?;
        context.answer_for(name, with(&bridge, async |bridge, ask| bridge.list_keys(ask).await)).await?;
        context.answer_for(name, with(&bridge, async |bridge, ask| bridge.prune_keys(ask).await)).await?;
        context
            .answer_for(name, with(&bridge, async |bridge, ask| bridge.inspect_builder(ask).await))
            .await?;
        context
            .answer_for(name, with(&bridge, async |bridge, ask| bridge.read_ingredients(ask).await))
            .await?;
        context
            .answer_for(name, with(&bridge, async |bridge, ask| bridge.fingerprint_states(ask).await))
            .await?;
        context
            .answer_for(name, long(&context, &bridge, async |bridge, job| bridge.run_job(job).await))
            .await?;
        context
            .answer_for(name, long(&context, &bridge, async |bridge, job| bridge.watch_job(job).await))
            .await?;
        let relay = relay.clone();
        let hearing = move |bridge: Arc<Bridge>, _: HearingSince| {
            let relay = relay.clone();
            async move { relay.hearing_since(&bridge.master).await }
        };
        context.answer_for(name, with(&bridge, hearing)).await?;
        let consumer = consumer_of(subject::BRIDGE_QUEUE, name);
        let keys = Queue::new(Stream::Commands, consumer, bridge::queue_of(name), REMOVALS_AT_ONCE);
        context.consume(keys, with(&bridge, async |bridge, work| bridge.change_key(work).await));
    }

    // The heir goes on where the unnamed master has left off. Any other is spared what happened before its time.
    let is_newcomer = !bridge.names.serves_unnamed;
    let consumer =
        if is_newcomer { consumer_of("salt-bridge", &bridge.names.own) } else { "salt-bridge".into() };
    let events = Queue {
        only_new: is_newcomer,
        ..Queue::new(Stream::Events, consumer, format!("{}.>", subject::EVENT), 1)
    };
    let stopping = context.shutdown.clone();
    let announce = with(&bridge, move |bridge, event: Delivery<Event>| {
        let fired =
            stopping.clone().run_until_cancelled_owned(async move { bridge.follow(&event.body).await });
        async { fired.await.ok_or(HandlerError::Later(Duration::ZERO)) }
    });
    context.consume(Queue { in_order: true, ..events }, announce);

    let outcome = context.serve_until_stopped().await;
    bridge.rotate_before_leaving().await;
    outcome
}

/// The token of the minion that a note in the bucket of keys is about. None for the note of a master.
pub fn minion_in_key(key: &str) -> Option<&str> {
    (key != naming::NOTE).then(|| key.split_once(".at.").map_or(key, |(minion, _)| minion))
}

fn consumer_of(work: &str, master: &MasterName) -> String {
    if master.is_named() { format!("{work}_{master}") } else { work.into() }
}

/// A handler that is given its own hold on the bridge.
fn with<T, F, H: Fn(Arc<Bridge>, T) -> F>(bridge: &Arc<Bridge>, handle: H) -> impl Fn(T) -> F + use<T, F, H> {
    let bridge = bridge.clone();
    move |message| handle(bridge.clone(), message)
}

/// A call that can last an hour. It ends at shutdown, so that its caller asks another bridge.
fn long<T, R, F, H>(
    context: &Context,
    bridge: &Arc<Bridge>,
    handle: H,
) -> impl Fn(T) -> BoxFuture<'static, Result<R, Failure>> + use<T, R, F, H>
where
    R: 'static,
    F: Future<Output = Result<R, Failure>> + Send + 'static,
    H: Fn(Arc<Bridge>, T) -> F,
{
    let stopping = context.shutdown.clone();
    let bridge = bridge.clone();
    move |question| {
        let work = stopping.clone().run_until_cancelled_owned(handle(bridge.clone(), question));
        let stopped = || Err(Failure::new(Code::Unavailable, "the salt-bridge is stopping"));
        Box::pin(async move { work.await.unwrap_or_else(stopped) })
    }
}

impl Bridge {
    async fn describe(&self, _: DescribeMaster) -> Result<bridge::Master, Failure> {
        let key_store_error = self.master.config().await.and_then(|config| keys::check(&config)).err();
        let event_socket_error = self.master.open_event_socket().await.err();
        let version = if event_socket_error.is_none() { self.master.version().await } else { None };
        Ok(bridge::Master {
            version,
            identity: self.master.identity().await,
            key_store_error,
            event_socket_error,
        })
    }

    async fn follow(&self, event: &Event) {
        if event.kind == Kind::Finished {
            self.rotate_if_due(Duration::ZERO).await;
        }
        if event.masters.each().iter().any(|master| self.names.all().contains(master)) {
            self.announce(event).await;
        }
    }

    async fn change_key(&self, work: Delivery<KeyCommand>) -> Result<(), HandlerError> {
        // The machine does not wait for a named master, so nobody would hear of a failure.
        let may_give_up = work.tries >= MAX_REMOVAL_TRIES && !self.names.own.is_named();
        let (step_id, outcome, trouble) = match &work.body {
            KeyCommand::Remove(ask) => {
                let outcome = self.remove_key(ask).await.map(|()| Answer::KeyRemoved);
                (&ask.step_id, outcome, format!("the key of {} remains", ask.minion))
            }
            KeyCommand::Restore(ask) => {
                let outcome = self.restore_key(ask).await.map(|()| Answer::KeyRestored);
                (&ask.step_id, outcome, "its key is not on the master".into())
            }
        };
        let answer = match outcome {
            Err(failure) if failure.is(Code::Unavailable) && !may_give_up => {
                return Err(failure.into());
            }
            outcome => outcome.unwrap_or_else(|failure| Answer::Failed(failure.context(trouble))),
        };
        Ok(self.bus.publish(&Fact::answer(step_id.clone(), answer)).await?)
    }
}
