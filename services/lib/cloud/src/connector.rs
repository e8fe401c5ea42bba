//! Calls to a cloud: with the broker's credentials, in the right account, and again after a passing fault.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::future::BoxFuture;
use natron_bus::{
    Bus, backoff, lock,
    trace::{self, Instrument, Span, SpanKind},
};
use natron_runtime::metrics;
use natron_schemas::{
    Audience, Code, Failure, Placement, Site, Time,
    internal::broker::{CloudCredentials, Want},
};
use tokio::time::{Instant, sleep};

use crate::{
    class::Class,
    cloud::{Cloud, Terms},
};

/// How long one call goes on trying. A command that still fails goes back to its queue.
const RETRY_TIMEOUT: Duration = Duration::from_secs(5);
/// Most reads are for a question, which has no queue to go back to.
const READ_RETRY_TIMEOUT: Duration = Duration::from_secs(10);

/// When a call may be sent again.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Repeat {
    Read,
    Idempotent,
    /// Only if it is certain that it did nothing.
    UnlessDone,
    /// The caller has stored when it was sent.
    Never,
}

/// `C` is the driver's client for one set of credentials.
#[derive(Clone)]
pub struct Session<C> {
    pub client: C,
    pub credentials: Arc<CloudCredentials>,
    fetched: Instant,
}

type Connect<C> = dyn Fn(&Site, &CloudCredentials) -> Result<C, Failure> + Send + Sync;
type Slot<C> = Arc<tokio::sync::Mutex<Option<Session<C>>>>;

pub struct Connector<C> {
    cloud: &'static Cloud,
    bus: Bus,
    /// How long a call that is throttled goes on trying.
    throttle_timeout: Duration,
    connect: Box<Connect<C>>,
    sessions: Mutex<HashMap<Site, Slot<C>>>,
}

impl<C: Clone> Connector<C> {
    pub fn new(
        cloud: &'static Cloud,
        bus: Bus,
        throttle_timeout: Duration,
        connect: impl Fn(&Site, &CloudCredentials) -> Result<C, Failure> + Send + Sync + 'static,
    ) -> Self {
        Self { cloud, bus, throttle_timeout, connect: Box::new(connect), sessions: Mutex::default() }
    }

    /// Asks the broker where the provider leads today, so that an edit of its file counts at once.
    pub async fn locate(&self, site: Site, account: Option<String>) -> Result<Placement, Failure> {
        let mut placement = site.in_account("");
        let session = self.session(&placement, Some(Instant::now())).await?;
        placement.account = account.unwrap_or_else(|| session.credentials.account.clone());
        self.check_account(&placement, &session).map(|()| placement)
    }

    /// Each try checks that the provider still leads to the placement's account.
    pub async fn call<'a, T>(
        &self,
        placement: &Placement,
        repeat: Repeat,
        attempt: &(dyn Fn(Session<C>) -> BoxFuture<'a, Result<T, Failure>> + Sync),
    ) -> Result<T, Failure> {
        let mut failures = 0;
        let mut first_failure = None;
        let mut distrusted = None;
        loop {
            let mut session = self.session(placement, distrusted).await?;
            if self.check_account(placement, &session).is_err() {
                session = self.session(placement, Some(session.fetched)).await?;
            }
            self.check_account(placement, &session)?;
            let fetched = session.fetched;
            let failure = match attempt(session).await {
                Ok(output) => return Ok(output),
                Err(failure) => failure,
            };
            failures += 1;
            let waited = first_failure.get_or_insert_with(Instant::now).elapsed();
            let try_again = match ((self.cloud.classify)(&failure), repeat) {
                (Class::StaleCredentials, _) => distrusted.replace(fetched).is_none(),
                (_, Repeat::Never) => false,
                (Class::Throttled, _) => waited < self.throttle_timeout,
                (Class::NotSent | Class::OutcomeUnknown, Repeat::Read) => waited < READ_RETRY_TIMEOUT,
                (Class::NotSent, _) | (Class::OutcomeUnknown, Repeat::Idempotent) => waited < RETRY_TIMEOUT,
                _ => false,
            };
            if !try_again {
                return Err(failure);
            }
            tracing::debug!("will try again: {failure}");
            sleep(backoff(failures, Duration::from_millis(100), Duration::from_secs(5))).await;
        }
    }

    /// Records how long one exchange with the cloud takes, and how it ends.
    pub async fn measure<T>(
        &self,
        placement: &Placement,
        action: &str,
        exchange: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let sent = Instant::now();
        let span = self.span(placement, action);
        let outcome = exchange.instrument(span.clone()).await.inspect_err(|failure| span.fail(failure));
        let action = action.rsplit(':').next().unwrap_or(action);
        let ending = match outcome.as_ref().map_err(self.cloud.classify) {
            Ok(_) => "ok",
            Err(Class::Throttled) => "throttled",
            Err(_) => "error",
        };
        let driver = self.cloud.driver.to_string();
        metrics::CLOUD_CALL_SECONDS.record([&driver, action, ending], sent.elapsed().as_secs_f64());
        outcome
    }

    /// An action is `METHOD PATH`, or one of AWS's as a policy names it.
    fn span(&self, placement: &Placement, action: &str) -> Span {
        let client = |name: String| trace::span(self.bus.service(), SpanKind::Client, name);
        let span = if let Some((method, path)) = action.split_once(' ') {
            let span = client(action.into());
            span.tag("http.request.method", method);
            span.tag("url.template", path);
            span.tag("cloud.provider", placement.driver);
            span
        } else {
            let (service, method) = action.split_once(':').unwrap_or(("ec2", action));
            let span = client(format!("{service}.{method}"));
            span.label([("rpc.system", "aws-api"), ("cloud.provider", "aws")]);
            span.tag("rpc.service", service);
            span.tag("rpc.method", method);

            span
        };
        span.tag("cloud.region", &placement.region);
        span.tag("cloud.account.id", &placement.account);
        span
    }

    /// One task at a time asks the broker about a site, and the others share its answer.
    async fn session(
        &self,
        placement: &Placement,
        newer_than: Option<Instant>,
    ) -> Result<Session<C>, Failure> {
        let site = placement.listed_under();
        let arrived = Instant::now();
        let slot = lock(&self.sessions).entry(site.clone()).or_default().clone();
        let mut slot = slot.lock().await;
        let is_usable = |session: &&Session<C>| {
            let is_current = Time::now() < session.credentials.renew || session.fetched >= arrived;
            is_current && newer_than.is_none_or(|moment| session.fetched > moment)
        };
        if let Some(session) = slot.as_ref().filter(is_usable) {
            return Ok(session.clone());
        }
        let credentials = self.bus.ask_broker(Audience::Executor, Want::Cloud(site.clone())).await?;
        let client = (self.connect)(&site, &credentials)?;
        Ok(slot
            .insert(Session { client, credentials: Arc::new(credentials), fetched: Instant::now() })
            .clone())
    }

    fn check_account(&self, placement: &Placement, session: &Session<C>) -> Result<(), Failure> {
        let (Placement { provider, account: wanted, .. }, found) = (placement, &session.credentials.account);
        let Terms { account, login, .. } = self.cloud.terms;
        if wanted == found {
            return Ok(());
        }
        let message = format!(
            "provider {provider} now leads to {account} {found}, not to {account} {wanted}. Restore its {login}."
        );
        Err(Failure::new(Code::WrongAccount, message))
    }
}
