//! Connecting, and publishing to streams.

use std::{path::PathBuf, sync::Arc, time::Duration};

use async_nats::{
    ConnectOptions, HeaderMap, ServerAddr,
    jetstream::{self, context::PublishErrorKind},
};
use natron_schemas::{
    Failure, JobId, MachineName, Secret, Stored, code, codec, event::Event, request::Request,
};

use crate::{backoff, sealing::Keyring, telemetry, unavailable};

/// Where the bus is, and how to prove who we are.
#[derive(Debug, Clone, Default)]
pub struct Address {
    /// One or more URLs, separated by commas. They may hold a user and password, or a token.
    pub urls: Secret,
    pub user: Option<(String, Secret)>,
    pub token: Option<Secret>,
    pub creds_file: Option<PathBuf>,
    pub nkey_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    /// A certificate and its key, for mutual TLS.
    pub client_certificate: Option<(PathBuf, PathBuf)>,
    /// Keeps replies to this user apart from those to others, so that permissions can confine them.
    pub inbox_prefix: Option<String>,
}

impl Address {
    fn servers(&self) -> Result<Vec<ServerAddr>, Failure> {
        let servers: Result<_, _> = self.urls.expose().split(',').map(|url| url.trim().parse()).collect();
        servers.map_err(|error| Failure::new(code::BAD_CONFIG, format!("the NATS URL is not valid: {error}")))
    }

    async fn options(&self, servers: &[ServerAddr]) -> Result<ConnectOptions, Failure> {
        let unreadable = |path: &PathBuf, error| {
            Failure::new(
                code::UNREADABLE_FILE,
                format!("could not use {} to join the bus: {error}", path.display()),
            )
        };
        let mut options = ConnectOptions::new();
        match servers.iter().find_map(|server| Some((server.username()?, server.password()))) {
            Some((user, Some(password))) => options = options.user_and_password(user.into(), password.into()),
            Some((token, None)) => options = options.token(token.into()),
            None => {}
        }
        if let Some((user, password)) = &self.user {
            options = options.user_and_password(user.clone(), password.expose().into());
        }
        if let Some(token) = &self.token {
            options = options.token(token.expose().into());
        }
        if let Some(path) = &self.creds_file {
            options = options.credentials_file(path).await.map_err(|error| unreadable(path, error))?;
        }
        if let Some(path) = &self.nkey_file {
            let seed = tokio::fs::read_to_string(path).await.map_err(|error| unreadable(path, error))?;
            options = options.nkey(seed.trim().into());
        }
        if let Some(path) = &self.ca_file {
            options = options.add_root_certificates(path.clone()).require_tls(true);
        }
        if let Some((certificate, key)) = &self.client_certificate {
            options = options.add_client_certificate(certificate.clone(), key.clone()).require_tls(true);
        }
        if let Some(prefix) = &self.inbox_prefix {
            options = options.custom_inbox_prefix(prefix);
        }
        Ok(options)
    }
}

/// A connection. It mends itself for as long as it lives, and is cheap to clone.
#[derive(Clone)]
pub struct Bus {
    pub(crate) client: async_nats::Client,
    pub(crate) jetstream: jetstream::Context,
    pub(crate) keyring: Arc<Keyring>,
}

impl Bus {
    pub async fn connect(address: &Address, name: &str) -> Result<Self, Failure> {
        // The WinRM client links a second TLS provider, and rustls then panics unless one is chosen.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let servers = address.servers()?;
        let options = address
            .options(&servers)
            .await?
            .name(name)
            // A connection that a partition has cut is noticed within about ten seconds.
            .ping_interval(Duration::from_secs(3))
            .reconnect_delay_callback(|failures| {
                backoff(
                    failures.try_into().unwrap_or(u32::MAX),
                    Duration::from_millis(10),
                    Duration::from_secs(2),
                )
            })
            .event_callback(|event| async move {
                match event {
                    async_nats::Event::Disconnected => tracing::warn!("lost the bus; reconnecting"),
                    async_nats::Event::ServerError(error) => tracing::warn!("the bus says: {error}"),
                    event => tracing::debug!("bus: {event}"),
                }
            });
        let hosts: Vec<_> =
            servers.iter().map(|server| format!("{}:{}", server.host(), server.port())).collect();
        let connected = options.connect(servers).await;
        let client =
            connected.map_err(|error| unavailable(format!("join the bus at {}", hosts.join(", ")), error))?;
        Ok(Self { jetstream: jetstream::new(client.clone()), client, keyring: Arc::default() })
    }

    /// Closes the connection for every clone, so that it does not try to mend itself.
    pub async fn leave(&self) {
        let _ = tokio::time::timeout(Duration::from_secs(1), self.client.drain()).await;
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == async_nats::connection::State::Connected
    }

    pub fn server_version(&self) -> String {
        self.client.server_info().version
    }

    /// For core NATS: hints that may be lost, and subjects that are not Natron's.
    pub fn core(&self) -> &async_nats::Client {
        &self.client
    }

    /// Returns once the stream has the message.
    pub async fn publish<T: Stored>(&self, message: &T) -> Result<(), Failure> {
        self.publish_bytes(message.subject(), message.id(), codec::encode(message)).await
    }

    /// As [`Bus::publish`], dropping repeats by this id.
    pub async fn publish_once<T: Stored>(&self, id: String, message: &T) -> Result<(), Failure> {
        self.publish_bytes(message.subject(), Some(id), codec::encode(message)).await
    }

    /// Hands in a request, after the checks that need no service.
    pub async fn submit(&self, request: &Request) -> Result<(), Failure> {
        let body = request.encode();
        Request::decode(request.kind(), &body)?;
        self.publish_bytes(request.subject(), None, body).await
    }

    /// Announces a step. Work goes on even if nobody can be told.
    pub async fn progress(&self, job: &JobId, machine: &MachineName, step: &str, message: impl Into<String>) {
        if let Err(failure) =
            self.publish(&Event::progress(job.clone(), machine.clone(), step, message)).await
        {
            tracing::warn!(%job, %machine, "a progress event was lost: {failure}");
        }
    }

    pub async fn publish_bytes(
        &self,
        subject: String,
        id: Option<String>,
        body: Vec<u8>,
    ) -> Result<(), Failure> {
        // Enough to see a cluster through the election of a new leader.
        const TRIES: u32 = 6;
        let mut headers = telemetry::headers();
        headers.insert(async_nats::header::NATS_MESSAGE_ID, id.unwrap_or_else(crate::unique_id));
        let body = bytes::Bytes::from(body);
        let mut failures = 0;
        loop {
            let Err(error) = self.send(subject.clone(), headers.clone(), body.clone()).await else {
                return Ok(());
            };
            failures += 1;
            let doing = format!("store a message on {subject}");
            match error.kind() {
                PublishErrorKind::MaxPayloadExceeded => {
                    return Err(Failure::new(code::TOO_LARGE, format!("could not {doing}: {error}")));
                }
                PublishErrorKind::StreamNotFound if failures == TRIES => {
                    return Err(unavailable(
                        doing,
                        "no stream takes it; has any Natron service run on this bus?",
                    ));
                }
                PublishErrorKind::Other => return Err(unavailable(doing, error)),
                _ if failures == TRIES => return Err(unavailable(doing, error)),
                _ => {
                    tokio::time::sleep(backoff(failures, Duration::from_millis(200), Duration::from_secs(3)))
                        .await
                }
            }
        }
    }

    /// The sequence number that the stream gave the message.
    pub(crate) async fn send(
        &self,
        subject: String,
        headers: HeaderMap,
        body: bytes::Bytes,
    ) -> Result<u64, jetstream::context::PublishError> {
        Ok(self.jetstream.publish_with_headers(subject, headers, body).await?.await?.sequence)
    }
}
