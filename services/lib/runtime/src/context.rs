//! What a service is started with, and how it stops.

use std::{path::PathBuf, sync::Arc, time::Duration};

use natron_bus::{
    Bus, ReadSettings, Settings,
    trace::{Instrument, Span},
};
use natron_schemas::{Code, Failure};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::discovery::Endpoints;

/// Under Kubernetes' default grace period of 30 s.
const DRAIN: Duration = Duration::from_secs(20);

/// What all services of one process share.
pub struct Environment {
    pub config_dir: PathBuf,
    /// For the few files that a service keeps. It may not exist yet.
    pub state_dir: PathBuf,
    /// As they were at the start.
    pub settings: Settings,
    pub read_settings: ReadSettings,
    /// Tells apart installations that share a cloud account.
    pub installation: String,
    /// Whether a command started this process for its own sake. Its user expects the files as they are now.
    pub on_demand: bool,
    /// Cancelled when the process is asked to stop.
    pub shutdown: CancellationToken,
    /// Cancelled when calls are no longer taken. If this comes after the drain, work in hand can still ask the
    /// other services of the same process.
    pub hang_up: CancellationToken,
    /// Cancelled when the process may act. Until then it only answers calls, so that a read-only command resumes nothing.
    pub awake: CancellationToken,
}

impl Environment {
    pub fn new(
        config_dir: PathBuf,
        state_dir: PathBuf,
        read_settings: ReadSettings,
    ) -> Result<Self, Failure> {
        let settings = read_settings()?;
        let installation: String = settings.get("installation")?.unwrap_or_else(|| "default".into());
        let plain = installation.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        if !plain || !(1..=64).contains(&installation.len()) {
            let message = "natron.installation in the cloud file must be 1 to 64 letters, digits, '_' or '-'";
            return Err(Failure::new(Code::BadConfig, message));
        }
        let [shutdown, hang_up, awake] = std::array::from_fn(|_| CancellationToken::new());
        Ok(Self {
            config_dir,
            state_dir,
            settings,
            read_settings,
            installation,
            on_demand: false,
            shutdown,
            hang_up,
            awake,
        })
    }
}

/// One running service. It derefs to the process's [`Environment`].
#[derive(Clone)]
pub struct Context {
    pub service: &'static str,
    pub bus: Bus,
    environment: Arc<Environment>,
    serving: CancellationToken,
    /// Cancelled when draining has taken too long.
    pub(crate) abandon: CancellationToken,
    pub(crate) tasks: TaskTracker,
    pub(crate) endpoints: Endpoints,
}

impl std::ops::Deref for Context {
    type Target = Environment;

    fn deref(&self) -> &Environment {
        &self.environment
    }
}

impl Context {
    pub fn new(service: &'static str, bus: Bus, environment: Arc<Environment>) -> Self {
        let serving = CancellationToken::new();
        let abandon = CancellationToken::new();
        Self {
            service,
            bus: bus.speaking_as(service),
            environment,
            serving,
            abandon,
            tasks: TaskTracker::new(),
            endpoints: Endpoints::default(),
        }
    }

    /// Runs work of the service's own accord: once the process is awake, and until it is asked to stop.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let work = work.instrument(Span::none_in(self.service));
        let awake = self.awake.clone();
        let shutdown = self.shutdown.clone();
        self.tasks.spawn(shutdown.run_until_cancelled_owned(async move {
            awake.cancelled().await;
            work.await;
        }));
    }

    /// Runs the rest of some work in hand, which a shutdown waits for like any other.
    pub fn finish(&self, work: impl Future<Output = ()> + Send + 'static) {
        let work = work.instrument(Span::none_in(self.service));
        self.tasks.spawn(self.abandon.clone().run_until_cancelled_owned(work));
    }

    /// Reports the service as ready. On shutdown, lets work in hand end, and gives back what does not end in time.
    pub async fn serve_until_stopped(&self) -> anyhow::Result<()> {
        self.answer_discovery().await?;
        self.serving.cancel();
        self.shutdown.cancelled().await;
        self.tasks.close();
        if tokio::time::timeout(DRAIN, self.tasks.wait()).await.is_err() {
            tracing::warn!(service = self.service, "handing unfinished work back to its queue");
            self.abandon.cancel();
            self.tasks.wait().await;
        }
        // Acknowledgements are only buffered so far. With the bus gone they are lost, which is safe.
        let _ = tokio::time::timeout(Duration::from_secs(1), self.bus.core().flush()).await;
        Ok(())
    }

    /// Resolves once the service has registered all its handlers.
    pub async fn ready(&self) {
        self.serving.cancelled().await;
    }
}
