//! Connecting.

use std::{path::PathBuf, sync::Arc, time::Duration};

use async_nats::{ConnectOptions, ServerAddr, jetstream};
use natron_schemas::{Code, Failure, Secret, access::Actor, internal::Worker};
use tokio::sync::broadcast;

use crate::{backoff, sealing::Keyring, unavailable};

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
    /// The store of a server on this host that cannot sync before it acknowledges. Each writer then does.
    pub store_to_sync: Option<PathBuf>,
}

impl Address {
    fn servers(&self) -> Result<Vec<ServerAddr>, Failure> {
        let servers: Result<_, _> = self.urls.expose().split(',').map(|url| url.trim().parse()).collect();
        servers.map_err(|error| Failure::new(Code::BadConfig, format!("the NATS URL is not valid: {error}")))
    }

    /// The user that a password is given for.
    pub fn user_name(&self) -> Option<String> {
        let with_password = |server: &ServerAddr| server.password().and(server.username()).map(String::from);
        let in_url = || self.servers().ok()?.iter().find_map(with_password);
        self.user.as_ref().map(|(user, _)| user.clone()).or_else(in_url)
    }

    async fn options(&self, servers: &[ServerAddr]) -> Result<ConnectOptions, Failure> {
        let unreadable = |path: &PathBuf, error| {
            Failure::new(
                Code::UnreadableFile,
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
    /// Whose subjects this handle speaks on, if it is a worker's.
    pub(crate) worker: Option<Worker>,
    /// As its spans name it.
    pub(crate) service: &'static str,
    pub(crate) actor: Arc<Actor>,
    /// The subjects on which the server has just refused to let us publish.
    pub(crate) refusals: broadcast::Sender<String>,
    pub(crate) store_to_sync: Option<Arc<std::path::Path>>,
}

impl Bus {
    pub async fn connect(address: &Address, name: &str) -> Result<Self, Failure> {
        // The WinRM client links a second TLS provider, and rustls then panics unless one is chosen.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let servers = address.servers()?;
        let refusals = broadcast::Sender::new(64);
        let heard = refusals.clone();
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
            .event_callback(move |event| {
                match event {
                    async_nats::Event::Disconnected => tracing::warn!("lost the bus; reconnecting"),
                    async_nats::Event::ServerError(error) => {
                        let error = error.to_string();
                        tracing::warn!("the bus says: {error}");
                        let _ = refused_subject(&error).map(|subject| heard.send(subject.into()));
                    }
                    event => tracing::debug!("bus: {event}"),
                }
                std::future::ready(())
            });
        let hosts: Vec<_> =
            servers.iter().map(|server| format!("{}:{}", server.host(), server.port())).collect();
        let connected = options.connect(servers).await;
        let client =
            connected.map_err(|error| unavailable(format!("join the bus at {}", hosts.join(", ")), error))?;
        let jetstream = jetstream::new(client.clone());
        let store_to_sync = address.store_to_sync.as_deref().map(Arc::from);
        Ok(Self {
            jetstream,
            client,
            keyring: Arc::default(),
            worker: None,
            service: "cli",
            actor: Arc::default(),
            refusals,
            store_to_sync,
        })
    }

    /// The same connection, speaking on this service's own subjects.
    pub fn speaking_as(self, service: &'static str) -> Self {
        Self { worker: Worker::named(service), service, ..self }
    }

    pub fn service(&self) -> &'static str {
        self.service
    }

    /// The same connection, sending requests under this name. It is for the server's permissions to hold a user to its own.
    pub fn acting_as(&self, actor: Actor) -> Self {
        Self { actor: Arc::new(actor), ..self.clone() }
    }

    pub fn actor(&self) -> &Actor {
        &self.actor
    }

    /// Resolves when the server refuses to let us publish there. It hears all that is refused from this call on.
    pub(crate) fn refusal_of<'a>(&self, subject: &'a str) -> impl Future<Output = ()> + use<'a> {
        let mut refusals = self.refusals.subscribe();
        async move { while refusals.recv().await.as_deref() != Ok(subject) {} }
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
}

/// The subject in a server's `Permissions Violation for Publish to "SUBJECT"`.
fn refused_subject(error: &str) -> Option<&str> {
    error.split_once("Violation for Publish to \"")?.1.split('"').next()
}
