//! The only way to EC2: a client for one placement, with the broker's credentials.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};

use aws_sdk_ec2::{
    Client,
    config::{
        BehaviorVersion, Credentials, IdentityCache, Region, SharedHttpClient, StalledStreamProtectionConfig,
        http::HttpResponse, retry::RetryConfig, timeout::TimeoutConfig,
    },
    error::{ProvideErrorMetadata, SdkError},
};
use aws_smithy_http_client::{proxy::ProxyConfig, tls};
use aws_smithy_runtime_api::client::http::{HttpConnectorSettings, SharedHttpConnector, http_client_fn};
use futures::{FutureExt, future::BoxFuture};
use natron_bus::{Bus, Context, backoff, lock, metrics};
use natron_schemas::{
    Audience, Failure, Placement, Site, Time,
    broker::{CloudCredentials, Want},
    code,
};
use tokio::time::Instant;
use tracing::{Dispatch, Instrument, instrument::WithSubscriber, subscriber::NoSubscriber};

use crate::{
    error::{self, Class},
    pace::{self, Pacer},
    whole::WholeReplies,
    xml::{Capture, Document},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(20);
/// How long one call goes on trying. A command that still fails goes back to its queue.
const PATIENCE_WHEN_THROTTLED: Duration = Duration::from_secs(30);
const PATIENCE_WITHOUT_REPLY: Duration = Duration::from_secs(5);
/// Most reads are for a question, which has no queue to go back to.
const PATIENCE_FOR_READS: Duration = Duration::from_secs(10);

/// Calls that must not be sent again unless it is certain that they did nothing: their callers look first.
const NOT_REPEATABLE: [&str; 10] = [
    "AllocateAddress",
    "AssociateAddress",
    "AttachVolume",
    "CopySnapshot",
    "CreateKeyPair",
    "CreateSnapshot",
    "DetachVolume",
    "ImportKeyPair",
    "RegisterImage",
    "RunInstances",
];

/// For the SDK's own logs, which hold user data, passwords and private keys.
/// There is one, because each new subscriber makes `tracing` visit every call site.
static SILENCE: LazyLock<Dispatch> = LazyLock::new(|| NoSubscriber::new().into());

pub struct Connector {
    bus: Bus,
    http: SharedHttpClient,
    pacer: Pacer,
    sessions: Mutex<HashMap<Site, Arc<tokio::sync::Mutex<Option<Session>>>>>,
}

#[derive(Clone)]
struct Session {
    client: Client,
    credentials: Arc<CloudCredentials>,
    fetched: Instant,
}

#[derive(Clone)]
pub struct Ec2 {
    connector: Arc<Connector>,
    pub placement: Placement,
}

impl Connector {
    pub fn new(context: &Context) -> Result<Arc<Self>, Failure> {
        let connections = aws_smithy_http_client::Connector::builder()
            .connector_settings(HttpConnectorSettings::builder().connect_timeout(CONNECT_TIMEOUT).build())
            .proxy_config(ProxyConfig::from_env())
            .pool_max_idle_per_host(32)
            .tls_provider(tls::Provider::Rustls(tls::rustls_provider::CryptoMode::AwsLc))
            .build();
        let connections = SharedHttpConnector::new(connections);
        Ok(Arc::new(Self {
            bus: context.bus.clone(),
            http: http_client_fn(move |_, _| connections.clone()),
            pacer: Pacer::new(context)?,
            sessions: Mutex::default(),
        }))
    }

    /// Each call checks that the provider still leads to this account.
    pub fn to(self: &Arc<Self>, placement: &Placement) -> Ec2 {
        Ec2 { connector: self.clone(), placement: placement.clone() }
    }

    /// Asks the broker where the provider leads today, so that an edit of its file counts at once.
    pub async fn locate(self: &Arc<Self>, site: Site, account: Option<String>) -> Result<Ec2, Failure> {
        let session = self.session(&site, Some(Instant::now())).await?;
        let ec2 = self.to(&site.in_account(account.unwrap_or_else(|| session.credentials.account.clone())));
        ec2.check_account(&session)?;
        Ok(ec2)
    }

    /// One task at a time asks the broker about a site, and the others share its answer.
    async fn session(&self, site: &Site, newer_than: Option<Instant>) -> Result<Session, Failure> {
        let arrived = Instant::now();
        let slot = lock(&self.sessions).entry(site.clone()).or_default().clone();
        let mut slot = slot.lock().await;
        let is_usable = |session: &&Session| {
            let is_current = Time::now() < session.credentials.renew || session.fetched >= arrived;
            is_current && newer_than.is_none_or(|moment| session.fetched > moment)
        };
        if let Some(session) = slot.as_ref().filter(is_usable) {
            return Ok(session.clone());
        }
        let credentials: CloudCredentials =
            self.bus.ask_broker(Audience::Executor, Want::Cloud(site.clone())).await?;
        let client = match slot.take().filter(|old| *old.credentials == credentials) {
            Some(old) => old.client,
            None => self.client(site, &credentials),
        };
        Ok(slot
            .insert(Session { client, credentials: Arc::new(credentials), fetched: Instant::now() })
            .clone())
    }

    fn client(&self, site: &Site, credentials: &CloudCredentials) -> Client {
        let CloudCredentials { access_key, secret, session_token, endpoint, .. } = credentials;
        let token = session_token.as_ref().map(|token| token.expose().to_owned());
        let mut config = aws_sdk_ec2::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new(site.region.clone()))
            .credentials_provider(Credentials::new(
                access_key.expose(),
                secret.expose(),
                token,
                None,
                "broker",
            ))
            .identity_cache(IdentityCache::no_cache())
            .http_client(self.http.clone())
            .interceptor(WholeReplies)
            .retry_config(RetryConfig::disabled())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .timeout_config(TimeoutConfig::builder().operation_timeout(CALL_TIMEOUT).build());
        config.set_endpoint_url(endpoint.clone());
        Client::from_conf(config.build())
    }
}

impl Ec2 {
    /// Sends the request that `send` builds when its turn has come, and again after a passing fault.
    pub async fn call<T, E, F>(
        &self,
        action: &'static str,
        send: impl Fn(Client) -> F + Sync,
    ) -> Result<T, Failure>
    where
        T: Send,
        E: ProvideErrorMetadata + std::error::Error + 'static,
        F: Future<Output = Result<T, SdkError<E, HttpResponse>>> + Send,
    {
        let attempt = |client| {
            let reply = send(client).with_subscriber(SILENCE.clone());
            reply.map(|reply| reply.map_err(|error| error::from_sdk(action, &self.placement, &error))).boxed()
        };
        self.persist(action, &attempt).instrument(tracing::info_span!("ec2", action)).await
    }

    /// As [`Ec2::call`], and also returns the XML of the reply, from which salt-cloud's results are shaped.
    pub async fn call_raw<T, E, F>(
        &self,
        action: &'static str,
        send: impl Fn(Client) -> F + Sync,
    ) -> Result<(T, Document), Failure>
    where
        T: Send,
        E: ProvideErrorMetadata + std::error::Error + 'static,
        F: Future<Output = Result<T, SdkError<E, HttpResponse>>> + Send,
    {
        let capture = Capture::default();
        let capturing = |client: Client| client.config().to_builder().interceptor(capture.clone()).build();
        let output = self.call(action, |client| send(Client::from_conf(capturing(client)))).await?;
        Ok((output, capture.document()?))
    }

    /// The provider's `owner`.
    pub async fn image_owners(&self) -> Result<Vec<String>, Failure> {
        Ok(self.session(None).await?.credentials.image_owners.clone())
    }

    /// Waits until EC2 would let an action have this many instances.
    pub async fn pace_instances(&self, action: &str, instances: usize) {
        let tokens = instances.try_into().unwrap_or(u32::MAX);
        self.connector.pacer.take(&self.placement, &pace::instances_of(action), tokens).await;
    }

    async fn persist<'a, T>(
        &self,
        action: &str,
        attempt: &(dyn Fn(Client) -> BoxFuture<'a, Result<T, Failure>> + Sync),
    ) -> Result<T, Failure> {
        let (mut failures, mut first_failure, mut distrusted) = (0, None, None);
        loop {
            self.connector.pacer.take(&self.placement, action, 1).await;
            let session = self.session(distrusted).await?;
            let (sent, outcome) = (Instant::now(), attempt(session.client).await);
            let ending = match outcome.as_ref().map_err(Class::of) {
                Ok(_) => "ok",
                Err(Class::Throttled) => "throttled",
                Err(_) => "error",
            };
            metrics::CLOUD_CALL_SECONDS.record(["ec2", action, ending], sent.elapsed().as_secs_f64());
            let failure = match outcome {
                Ok(output) => return Ok(output),
                Err(failure) => failure,
            };
            failures += 1;
            let waited = first_failure.get_or_insert_with(Instant::now).elapsed();
            let class = Class::of(&failure);
            let try_again = match class {
                Class::Throttled => waited < PATIENCE_WHEN_THROTTLED,
                Class::OutcomeUnknown if action.starts_with("Describe") => waited < PATIENCE_FOR_READS,
                Class::OutcomeUnknown => waited < PATIENCE_WITHOUT_REPLY && !NOT_REPEATABLE.contains(&action),
                Class::StaleCredentials => distrusted.replace(session.fetched).is_none(),
                _ => false,
            };
            if class == Class::Throttled {
                self.connector.pacer.throttled(&self.placement, action).await;
            }
            if !try_again {
                return Err(failure);
            }
            tracing::debug!("will try again: {failure}");
            tokio::time::sleep(backoff(failures, Duration::from_millis(100), Duration::from_secs(5))).await;
        }
    }

    async fn session(&self, newer_than: Option<Instant>) -> Result<Session, Failure> {
        let site = self.placement.site();
        let mut session = self.connector.session(&site, newer_than).await?;
        if self.check_account(&session).is_err() {
            session = self.connector.session(&site, Some(session.fetched)).await?;
        }
        self.check_account(&session).map(|()| session)
    }

    fn check_account(&self, session: &Session) -> Result<(), Failure> {
        let (Placement { provider, account, .. }, found) = (&self.placement, &session.credentials.account);
        if account == found {
            return Ok(());
        }
        let message = format!(
            "provider {provider} now leads to account {found}, not to account {account}. \
             Restore its credentials or role_arn."
        );
        Err(Failure::new(code::WRONG_ACCOUNT, message))
    }
}
