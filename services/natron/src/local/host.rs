//! Being the local stack.

use std::{fs::File, sync::Arc, time::Duration};

use anyhow::Context;
use futures::StreamExt;
use natron_bus::Bus;
use natron_runtime::{Environment, MachineWatch};

use super::{
    Card, Folder, OCCUPIED, ONLY_ASKING, WAKE, WOKEN, fingerprint::Fingerprint, poll, server::Server,
    supervisor::supervise, turn::Turn,
};
use crate::{
    services::{self, Running, Service},
    setup::Setup,
};

/// For other clients, such as `nats pub`.
const URL_FILE: &str = "nats-url";

pub async fn host(setup: &Setup, on_demand: bool) -> anyhow::Result<()> {
    if on_demand {
        // It outlives the terminal of the command that started it.
        let _ = nix::unistd::setsid();
    }
    let termination = services::termination()?;
    let folder = Folder::of(setup)?;
    let environment = Arc::new(Environment { on_demand, ..setup.environment()? });
    let hosting = folder.open("stack.lock")?;
    // One that was started on demand may be just about to leave.
    poll(Duration::from_secs(3), || Ok(hosting.try_lock().ok())).await?.with_context(|| {
        let pid = folder.card().map(|card| format!(", as process {}", card.pid)).unwrap_or_default();
        format!("a stack for {} is running already{pid}", setup.config_dir.display())
    })?;
    folder.remove(Card::FILE);
    folder.check_room()?;

    let mut server = Server::start(&folder).await?;
    let fingerprint = Fingerprint::here(setup);
    let card = Card {
        pid: std::process::id(),
        port: server.port,
        token: server.token.clone(),
        on_demand,
        store_to_sync: (!server.syncs).then(|| folder.0.clone()),
        fingerprint,
    };
    if !on_demand {
        environment.awake.cancel();
    }
    let address = card.address();
    let running = tokio::select! {
        running = Running::start(Service::all(), &address, environment.clone()) => running?,
        () = start_is_overdue(&address) => anyhow::bail!("the services did not start"),
    };
    let bus = running.bus.clone();
    let turn = Arc::new(Turn::on(&setup.config_dir)?);
    answer_wake_calls(&bus, environment.clone(), turn.clone()).await?;
    folder.write(URL_FILE, &format!("{}\n", card.url()))?;
    folder.write(Card::FILE, &serde_json::to_string(&card)?)?;
    tracing::info!("the bus's URL is in {}", folder.path(URL_FILE).display());
    services::announce_ready();

    // Once taken, it is held to the end: a client that comes now waits, and then starts the next stack.
    let clients = folder.open("clients.lock")?;
    let stop = async {
        let outcome = tokio::select! {
            outcome = termination => outcome,
            outcome = supervise(&mut server, &folder, &hosting, &bus) => outcome,
            () = idleness(&bus, &environment, &clients), if on_demand => Ok(()),
            () = turn.yield_when_idle(&bus) => Ok(()),
        };
        if folder.still_holds("stack.lock", &hosting) {
            [Card::FILE, URL_FILE].into_iter().for_each(|name| folder.remove(name));
        }
        outcome
    };
    let outcome = running.until(stop).await;
    bus.leave().await;
    server.stop().await;
    drop(hosting);
    outcome
}

async fn answer_wake_calls(bus: &Bus, environment: Arc<Environment>, turn: Arc<Turn>) -> anyhow::Result<()> {
    let mut calls = bus.core().subscribe(WAKE).await?;
    let client = bus.core().clone();
    tokio::spawn(async move {
        while let Some(call) = calls.next().await {
            let mut reply = if environment.awake.is_cancelled() { "" } else { WOKEN };
            if call.payload != ONLY_ASKING {
                if turn.take() { environment.awake.cancel() } else { reply = OCCUPIED }
            }
            if let Some(to) = call.reply {
                let _ = client.publish(to, reply.into()).await;
            }
        }
    });
    Ok(bus.backlog(natron_bus::Stream::Requests).await.map(drop)?)
}

/// Resolves, holding `clients`, when there is no client, no job, no fleet and no machine that is to expire.
async fn idleness(bus: &Bus, environment: &Environment, clients: &File) {
    let machines = MachineWatch::new(bus);
    let is_needed = async || {
        let has_timers = natron_coordinator::has_timers(&*machines.current().await?);
        Ok::<_, natron_schemas::Failure>(
            has_timers
                || natron_fleet_controller::has_work(bus).await?
                || natron_coordinator::has_work(bus).await?,
        )
    };
    loop {
        if clients.try_lock().is_ok() {
            if !environment.awake.is_cancelled() || is_needed().await == Ok(false) {
                return;
            }
            let _ = clients.unlock();
            tokio::time::sleep(Duration::from_millis(900)).await;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// A migration may take as long as it needs.
async fn start_is_overdue(address: &natron_bus::Address) {
    const PATIENCE: Duration = Duration::from_secs(45);
    let is_migrating = async || natron_bus::Bus::connect(address, "natron").await?.awaits_migration().await;
    loop {
        tokio::time::sleep(PATIENCE).await;
        if !matches!(tokio::time::timeout(PATIENCE, is_migrating()).await, Ok(Ok(true))) {
            // It may have ended a moment ago.
            return tokio::time::sleep(Duration::from_secs(5)).await;
        }
    }
}
