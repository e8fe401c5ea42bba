//! Carries out commands on DigitalOcean. [`natron_schemas::cloud`] is the contract.
//!
//! Every request goes through [`client::Api`], which waits out rate limits, adds the broker's token and classifies
//! failures. DigitalOcean takes no idempotency key, so whatever must not happen twice is noted on the bus first.

mod actions;
mod catalogue;
mod client;
mod dns;
mod droplet;
mod error;
mod launch;
mod limits;
mod prepare;
mod request;
mod search;
mod spent_tags;
mod start;
mod tags;
mod terminate;

use std::{sync::Arc, time::Duration};

use natron_bus::{Context, Delivery, Queue, Setback};
use natron_cloud::Waiters;
use natron_schemas::{
    Driver, Failure, Sealed,
    cloud::{CloudCommand, Console, ConsoleOutput, LaunchSettings},
    code,
    digitalocean::Settings,
    subject,
};

use crate::{catalogue::Catalogue, client::Connector, dns::Notes, search::Search, spent_tags::SpentTags};

/// Commands in hand for each account. They mostly wait, and those that are in hand together share listings.
const CONCURRENCY: usize = 2000;
const DEFAULT_SETTLING_SECONDS: u64 = 120;

/// What all handlers of one replica share.
struct Executor {
    context: Context,
    connector: Arc<Connector>,
    catalogue: Catalogue,
    search: Search,
    dns_notes: Notes,
    spent_tags: SpentTags,
    /// How long what DigitalOcean has accepted may take to show.
    settling_time: Duration,
}

pub async fn serve(context: Context) -> anyhow::Result<()> {
    let connector = Connector::new(context.bus.clone())?;
    let settling_seconds = context.settings.get("digitalocean_settling_seconds")?;
    let executor = Arc::new(Executor {
        context: context.clone(),
        catalogue: Catalogue::default(),
        search: Search::new(connector.clone()),
        dns_notes: Notes::new(connector.clone()),
        spent_tags: SpentTags::new(connector.clone()),
        settling_time: Duration::from_secs(settling_seconds.unwrap_or(DEFAULT_SETTLING_SECONDS)),
        connector,
    });
    let call = |verb| subject::cloud_call(Driver::Digitalocean, verb);
    context.answer(call("prepare"), executor.handler(Executor::prepare)).await?;
    context.answer(call("list"), executor.handler(Executor::list)).await?;
    context.answer(call("act"), executor.handler(Executor::act)).await?;
    context.answer(call("console"), console).await?;
    let commands = Queue::commands(Driver::Digitalocean, CONCURRENCY);
    context.consume_lanes(commands, executor.handler(Executor::obey)).await?;
    context.serve_until_stopped().await
}

async fn console(_: Console) -> Result<ConsoleOutput, Failure> {
    Err(Failure::new(code::UNSUPPORTED, "DigitalOcean's API does not show a droplet's console"))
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
            CloudCommand::Launch(launch) => Box::pin(self.launch(launch, is_repeat, &waiters)).await,
            CloudCommand::Start(start) => Box::pin(self.start(start, delivery.stored)).await,
            CloudCommand::Terminate(terminate) => {
                Box::pin(self.terminate(terminate, is_repeat, &waiters)).await
            }
        };
        waiters.report(outcome).await
    }

    async fn open(&self, sealed: &Sealed<LaunchSettings>) -> Result<Settings, Failure> {
        match self.context.bus.open(sealed).await? {
            LaunchSettings::Digitalocean(settings) => Ok(*settings),
            _ => Err(Failure::new(code::INTERNAL, "these launch settings are for another cloud")),
        }
    }
}
