//! The only way to EC2 and AWS's other services: a client for one placement, with the broker's credentials.

use std::{
    sync::{Arc, LazyLock},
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
use natron_cloud::{Class, Cloud, Connector, Repeat, Session};
use natron_runtime::Context;
use natron_schemas::{Call, Failure, Placement, Site, internal::broker::CloudCredentials};
use tracing::{Dispatch, instrument::WithSubscriber, subscriber::NoSubscriber};

use crate::{
    error::{self, classify},
    pace::Pacer,
    whole::WholeReplies,
    xml::{Capture, Document},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(20);
const THROTTLE_TIMEOUT: Duration = Duration::from_secs(30);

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

/// Each SDK has a builder of its own, and they share no trait.
macro_rules! configure {
    ($sdk:ident, $http:expr, $region:expr, $credentials:expr, $endpoint:expr) => {{
        let CloudCredentials { access_key, secret, session_token, .. } = $credentials;
        let token = session_token.as_ref().map(|token| token.expose().to_owned());
        let mut config = $sdk::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new($region.clone()))
            .credentials_provider(Credentials::new(
                access_key.expose(),
                secret.expose(),
                token,
                None,
                "broker",
            ))
            .identity_cache(IdentityCache::no_cache())
            .http_client($http.clone())
            .retry_config(RetryConfig::disabled())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .timeout_config(TimeoutConfig::builder().operation_timeout(CALL_TIMEOUT).build());
        config.set_endpoint_url($endpoint);
        config
    }};
}

/// A client of one of AWS's services.
pub trait Sdk {
    fn of(ec2: &Ec2, session: Session<Client>) -> Self;
}

impl Sdk for Client {
    fn of(_: &Ec2, session: Session<Client>) -> Self {
        session.client
    }
}

/// For a service other than EC2, by the name of its endpoint.
macro_rules! other_sdk {
    ($sdk:ident, $name:literal $(, $interceptor:expr)?) => {
        impl Sdk for $sdk::Client {
            fn of(Ec2 { clients, placement }: &Ec2, Session { credentials, .. }: Session<Client>) -> Self {
                let endpoint = credentials.other_endpoints.get($name).cloned();
                let fips = credentials.fips && endpoint.is_none();
                let config = configure!($sdk, clients.http, placement.region, &*credentials, endpoint);
                Self::from_conf(config.use_fips(fips)$(.interceptor($interceptor))?.build())
            }
        }
    };
}

other_sdk!(aws_sdk_autoscaling, "autoscaling", WholeReplies);
other_sdk!(aws_sdk_elasticloadbalancingv2, "elasticloadbalancing", WholeReplies);
other_sdk!(aws_sdk_route53, "route53", WholeReplies);
other_sdk!(aws_sdk_sqs, "sqs");

pub struct Clients {
    pub connector: Connector<Client>,
    http: SharedHttpClient,
    pacer: Pacer,
}

#[derive(Clone)]
pub struct Ec2 {
    clients: Arc<Clients>,
    pub placement: Placement,
}

impl Clients {
    pub fn new(cloud: &'static Cloud, context: &Context) -> Result<Arc<Self>, Failure> {
        let connections =
            connections(HttpConnectorSettings::builder().connect_timeout(CONNECT_TIMEOUT).build(), true);
        let http = http_client_fn(move |_, _| connections.clone());
        let shared = http.clone();
        let connect = move |site: &Site, credentials: &CloudCredentials| {
            let config =
                configure!(aws_sdk_ec2, shared, site.region, credentials, credentials.endpoint.clone());
            Ok(Client::from_conf(config.interceptor(WholeReplies).build()))
        };
        let connector = Connector::new(cloud, context.bus.clone(), THROTTLE_TIMEOUT, connect);
        Ok(Arc::new(Self { connector, http, pacer: Pacer::new(context)? }))
    }

    /// In whatever account the provider leads to today.
    pub async fn at(self: &Arc<Self>, site: Site) -> Result<Ec2, Failure> {
        Ok(self.to(&self.connector.locate(site, None).await?))
    }

    /// Answers one of this cloud's calls.
    pub async fn answer<Q: Call, F>(
        self: &Arc<Self>,
        context: &Context,
        handler: fn(Arc<Self>, Q) -> F,
    ) -> Result<(), Failure>
    where
        F: Future<Output = Result<Q::Reply, Failure>> + Send + 'static,
    {
        let clients = self.clone();
        context.answer(move |question| handler(clients.clone(), question)).await
    }

    pub fn to(self: &Arc<Self>, placement: &Placement) -> Ec2 {
        Ec2 { clients: self.clone(), placement: placement.clone() }
    }
}

pub fn connections(settings: HttpConnectorSettings, may_use_proxy: bool) -> SharedHttpConnector {
    let connections = aws_smithy_http_client::Connector::builder()
        .connector_settings(settings)
        .proxy_config(if may_use_proxy { ProxyConfig::from_env() } else { ProxyConfig::disabled() })
        .pool_max_idle_per_host(32)
        .tls_provider(tls::Provider::Rustls(tls::rustls_provider::CryptoMode::AwsLc));
    SharedHttpConnector::new(connections.build())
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
        self.call_service(action, send).await
    }

    /// As [`Ec2::call`], for any service. The action of another than EC2 is written as in a policy: `sqs:ReceiveMessage`.
    pub async fn call_service<C: Sdk, T, E, F>(
        &self,
        action: &'static str,
        send: impl Fn(C) -> F + Sync,
    ) -> Result<T, Failure>
    where
        T: Send,
        E: ProvideErrorMetadata + std::error::Error + 'static,
        F: Future<Output = Result<T, SdkError<E, HttpResponse>>> + Send,
    {
        let attempt = |session| {
            let reply = send(C::of(self, session)).with_subscriber(SILENCE.clone());
            reply.map(|reply| reply.map_err(|error| error::from_sdk(action, &self.placement, &error))).boxed()
        };
        self.persist(action, &attempt).await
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
        let read =
            |session: Session<Client>| async move { Ok(session.credentials.image_owners.clone()) }.boxed();
        self.clients.connector.call(&self.placement, Repeat::Read, &read).await
    }

    /// Waits until EC2 would let an action have this many instances.
    pub async fn pace_instances(&self, action: &str, instances: usize) {
        let tokens = instances.try_into().unwrap_or(u32::MAX);
        self.clients.pacer.take_instances(&self.placement, action, tokens).await;
    }

    /// For a call that EC2 has refused.
    pub async fn give_back_instances(&self, action: &str, instances: usize) {
        let tokens = instances.try_into().unwrap_or(u32::MAX);
        self.clients.pacer.give_back_instances(&self.placement, action, tokens).await;
    }

    async fn persist<'a, T: Send>(
        &self,
        action: &str,
        attempt: &(dyn Fn(Session<Client>) -> BoxFuture<'a, Result<T, Failure>> + Sync),
    ) -> Result<T, Failure> {
        let (Clients { connector, pacer, .. }, placement) = (&*self.clients, &self.placement);
        let in_full = action;
        let action = action.rsplit(':').next().unwrap_or(action);
        let paced = |session: Session<Client>| {
            async move {
                pacer.take_call(placement, action).await;
                let outcome = connector.measure(placement, in_full, attempt(session)).await;
                if outcome.as_ref().is_err_and(|failure| classify(failure) == Class::Throttled) {
                    pacer.throttled(placement, action).await;
                }
                outcome
            }
            .boxed()
        };
        let repeat = match action {
            _ if ["Describe", "List", "GetChange", "GetHostedZone"]
                .iter()
                .any(|verb| action.starts_with(verb)) =>
            {
                Repeat::Read
            }
            _ if NOT_REPEATABLE.contains(&action) => Repeat::UnlessDone,
            _ => Repeat::Idempotent,
        };
        connector.call(placement, repeat, &paced).await
    }
}
