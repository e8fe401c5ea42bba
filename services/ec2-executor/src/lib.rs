//! Carries out commands on EC2. [`natron_schemas::cloud`] is the contract.
//!
//! Every request goes through [`client::Ec2::call`], which paces it, signs it with the broker's credentials
//! and classifies its failure. Every command may run twice, even at once, so each looks before it acts.

mod actions;
mod addresses;
mod client;
mod console;
mod describe;
mod error;
mod kept_volumes;
mod launch;
mod pace;
mod prepare;
mod request;
mod settings_cache;
mod start;
mod tags;
mod terminate;
mod terminator;
mod volumes;
mod watch;
mod whole;
mod xml;

use std::sync::Arc;

use natron_bus::{Context, Delivery, Queue, Setback};
use natron_cloud::Waiters;
use natron_schemas::{Driver, cloud::CloudCommand, subject};

use crate::{
    client::Connector, prepare::LookUps, settings_cache::SettingsCache, terminator::Terminator,
    watch::Watcher,
};

/// Commands in hand for each placement. They mostly wait, and those that are in hand together share calls.
const CONCURRENCY: usize = 2000;

/// What all handlers of one replica share.
struct Executor {
    context: Context,
    connector: Arc<Connector>,
    settings: SettingsCache,
    look_ups: LookUps,
    watcher: Watcher,
    terminator: Terminator,
}

pub async fn serve(context: Context) -> anyhow::Result<()> {
    let connector = Connector::new(&context)?;
    let executor = Arc::new(Executor {
        context: context.clone(),
        settings: SettingsCache::new(context.bus.clone()),
        look_ups: LookUps::new(connector.clone()),
        watcher: Watcher::new(connector.clone()),
        terminator: Terminator::new(connector.clone(), &context.installation),
        connector,
    });
    let call = |verb| subject::cloud_call(Driver::Ec2, verb);
    context.answer(call("prepare"), executor.handler(Executor::prepare)).await?;
    context.answer(call("list"), executor.handler(Executor::list)).await?;
    context.answer(call("act"), executor.handler(Executor::act)).await?;
    context.answer(call("console"), executor.handler(Executor::console)).await?;
    context
        .consume_lanes(Queue::commands(Driver::Ec2, CONCURRENCY), executor.handler(Executor::obey))
        .await?;
    context.serve_until_stopped().await
}

impl Executor {
    fn handler<M, F>(self: &Arc<Self>, method: fn(Arc<Self>, M) -> F) -> impl Fn(M) -> F + use<M, F> {
        let executor = self.clone();
        move |message| method(executor.clone(), message)
    }

    async fn obey(self: Arc<Self>, delivery: Delivery<CloudCommand>) -> Result<(), Setback> {
        let is_repeat = delivery.tries > 1;
        let waiters = Waiters::of(&self.context.bus, &delivery.body, delivery.stored);
        let outcome = match delivery.body {
            CloudCommand::Launch(launch) => Box::pin(self.launch(launch, is_repeat)).await,
            CloudCommand::Start(start) => Box::pin(self.start(start, delivery.stored, is_repeat)).await,
            CloudCommand::Terminate(terminate) => {
                Box::pin(self.terminate(terminate, is_repeat, &waiters)).await
            }
        };
        waiters.report(outcome).await
    }
}
