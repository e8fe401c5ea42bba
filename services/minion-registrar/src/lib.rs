//! Sees a running machine become a minion: over SSH, over WinRM, or by its own user data.

mod access;
mod bootstrap;
mod console_report;
mod deadline;
mod enrolment;
mod first_run;
mod grains;
mod host_keys;
mod install;
mod key_removal;
mod keys;
mod log;
mod new_master;
mod redact;
mod resume;
mod shell;
mod spares;
mod ssh;
mod user_data;
mod windows;

use std::{num::NonZero, sync::Arc, time::Duration};

use natron_bus::Bus;
use natron_runtime::{Context, Delivery, HandlerError, Lease, Queue};
use natron_schemas::{
    Code, Failure,
    internal::{
        StepId,
        deploy::{BOOTSTRAP_SHA256, BOOTSTRAP_URL, Enrol, RegistrarCommand, STATE_TIMEOUT_SECONDS},
        fact::{Answer, Fact},
    },
    subject,
};

use crate::{bootstrap::Download, enrolment::Enrolment, windows::Installers};

const DEFAULT_CONCURRENCY: usize = 200;
const DEFAULT_MINION_TIMEOUT: u32 = 300;
const STALE_CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// Of one command, when parts of Natron are away.
const MAX_TRIES: u32 = 20;

struct Registrar {
    bus: Bus,
    pinned_script: Download,
    installers: Installers,
    minion_timeout: Duration,
    state_timeout: Duration,
    /// Counts the enrolments under way.
    enrolments: tokio_util::task::TaskTracker,
}

pub async fn serve(context: Context) -> anyhow::Result<()> {
    let seconds = |key, default| {
        context.settings.get::<u32>(key).map(|set| Duration::from_secs(set.unwrap_or(default).into()))
    };
    let registrar = Arc::new(Registrar {
        bus: context.bus.clone(),
        pinned_script: Download::new(BOOTSTRAP_URL, BOOTSTRAP_SHA256),
        installers: Installers::default(),
        enrolments: Default::default(),
        minion_timeout: seconds("minion_timeout", DEFAULT_MINION_TIMEOUT)?,
        state_timeout: seconds("state_timeout", STATE_TIMEOUT_SECONDS)?,
    });
    let concurrency = context.settings.get("enrol_concurrency")?.map_or(DEFAULT_CONCURRENCY, NonZero::get);
    context.consume(Queue::commands(subject::REGISTRAR_QUEUE, concurrency), move |work: Delivery<_>| {
        let registrar = registrar.clone();
        async move {
            match work.body {
                RegistrarCommand::RemoveKey(order) => registrar.remove_key(&order).await?,
                RegistrarCommand::SetGrains(order) => grains::set(&registrar.bus, &order, work.tries).await?,
                RegistrarCommand::Enrol(order) => registrar.handle(&order, work.tries).await?,
            }
            Ok::<_, HandlerError>(())
        }
    });
    context.serve_until_stopped().await
}

impl Registrar {
    /// An error means that the command should come again.
    async fn handle(&self, order: &Enrol, tries: u32) -> Result<(), Failure> {
        let step_id = &order.step_id;
        let mut lease = tokio::select! {
            lease = Lease::acquire(&self.bus, format!("enrol.{}", step_id.machine.token())) => lease?,
            () = self.until_stale(step_id) => return Ok(()),
        };
        let outcome = tokio::select! {
            outcome = self.enrolments.track_future(Box::pin(self.enrol_and_answer(order, tries))) => outcome,
            () = self.until_stale(step_id) => Ok(()),
            lost = lease.keep() => Err(lost),
        };
        lease.release().await;
        outcome
    }

    async fn enrol_and_answer(&self, order: &Enrol, tries: u32) -> Result<(), Failure> {
        if self.bus.is_stale(&order.step_id).await? {
            return Ok(());
        }
        let answer = match async { Enrolment::open(self, order).await?.run().await }.await {
            Ok(()) => Answer::Enrolled,
            Err(failure) if failure.is(Code::Unavailable) && tries < MAX_TRIES => return Err(failure),
            Err(failure) => Answer::Failed(failure),
        };
        self.bus.publish(&Fact::answer(order.step_id.clone(), answer)).await
    }

    /// Resolves once the machine has moved on, as it does when it is cancelled or destroyed.
    async fn until_stale(&self, step_id: &StepId) {
        loop {
            tokio::time::sleep(STALE_CHECK_INTERVAL).await;
            if self.bus.is_stale(step_id).await == Ok(true) {
                return;
            }
        }
    }
}
