//! Reaching a host, directly or through a gateway, and finding the user that it lets in.

use std::{
    fmt,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use natron_schemas::{Code, Failure};
use russh::{
    ChannelOpenFailure,
    client::{self, Handle},
    keys::{HashAlg, PublicKey, PublicKeyOrCertificate},
};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite},
    net::TcpStream,
    time::{Instant, sleep, timeout},
};

use super::{Credentials, Session};

/// A booting machine's firewall drops packets, and TCP's own retries would soon be a minute apart.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const MAX_PAUSE: Duration = Duration::from_secs(3);
/// A try that finds no server costs nobody anything, and a long pause would be added to every boot.
const PAUSES_WHILE_UNREACHABLE: (Duration, Duration) =
    (Duration::from_millis(50), Duration::from_millis(500));

pub struct Hop {
    pub host: String,
    pub port: u16,
    pub users: Vec<String>,
    pub credentials: Credentials,
}

impl fmt::Display for Hop {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} port {}", self.host, self.port)
    }
}

pub struct Destination {
    pub machine: Hop,
    pub gateway: Option<Hop>,
}

/// Keys in OpenSSH's form. An empty list trusts whichever key is met.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostKeys {
    pub machine: Vec<String>,
    pub gateway: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Timeouts {
    /// For the SSH server to answer.
    pub connect: Duration,
    /// For it to let us in, counted from its first refusal.
    pub login: Duration,
}

enum LoginError {
    Unreachable(String),
    /// It took the connection, and ended it before any login.
    HungUp(String),
    Refused(String),
    Final(Failure),
}

impl Destination {
    /// Logs in as soon as the machine allows it. Gives the host keys that it met.
    pub async fn log_in(
        &self,
        trusted: &HostKeys,
        timeouts: Timeouts,
    ) -> Result<(Session, HostKeys), Failure> {
        let next_user = AtomicUsize::new(0);
        self.persist(timeouts, || self.try_each_user(trusted, &next_user)).await
    }

    /// Waits until an SSH server greets at the machine's address, and tells it nothing.
    pub async fn await_server(&self, timeouts: Timeouts) -> Result<(), Failure> {
        let hop = &self.machine;
        let greeting = || async {
            match &self.gateway {
                Some(gateway) => hop.greeting(hop.tunnel(&gateway.enter_gateway(&[]).await?.0).await?).await,
                None => hop.greeting(hop.dial().await?).await,
            }
        };
        self.persist(timeouts, greeting).await
    }

    async fn persist<T, F>(&self, timeouts: Timeouts, attempt: impl Fn() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, LoginError>>,
    {
        let started = Instant::now();
        let mut first_refusal = None;
        let mut pause = FIRST_PAUSE;
        loop {
            let outcome = match attempt().await {
                // OpenSSH 9.8 and later hang up for a while on a client that they have refused several times.
                Err(LoginError::HungUp(why)) if first_refusal.is_some() => Err(LoginError::Refused(why)),
                outcome => outcome,
            };
            match outcome {
                Ok(found) => return Ok(found),
                Err(LoginError::Final(failure)) => return Err(failure),
                Err(LoginError::Unreachable(why) | LoginError::HungUp(why))
                    if started.elapsed() >= timeouts.connect =>
                {
                    let seconds = timeouts.connect.as_secs();
                    let message = format!(
                        "waited {seconds} s (`ssh_connect_timeout`) for SSH on {why}; check the security \
                         group or firewall, `ssh_interface` and `ssh_port`"
                    );
                    return Err(Failure::new(Code::Timeout, message));
                }
                Err(LoginError::Unreachable(_)) if self.gateway.is_none() => {
                    let (least, most) = PAUSES_WHILE_UNREACHABLE;
                    sleep((started.elapsed() / 20).clamp(least, most)).await;
                    continue;
                }
                Err(LoginError::Unreachable(_) | LoginError::HungUp(_)) => {}
                Err(LoginError::Refused(why)) => {
                    if first_refusal.get_or_insert_with(Instant::now).elapsed() >= timeouts.login {
                        let seconds = timeouts.login.as_secs();
                        let message = format!(
                            "waited {seconds} s (`wait_for_passwd_timeout`) for a login, but {why}; \
                             check the user name and the key or password"
                        );
                        return Err(Failure::new(Code::EnrolmentFailed, message));
                    }
                }
            }
            sleep(pause).await;
            pause = MAX_PAUSE.min(pause * 3 / 2);
        }
    }

    /// Starts at `next_user`, so that a server that has cut the list short does not see the same names for ever.
    async fn try_each_user(
        &self,
        trusted: &HostKeys,
        next_user: &AtomicUsize,
    ) -> Result<(Session, HostKeys), LoginError> {
        let (gateway, gateway_key) = match &self.gateway {
            Some(hop) => Some(hop.enter_gateway(&trusted.gateway).await?).unzip(),
            None => (None, None),
        };
        let hop = &self.machine;
        // A server does not allow a second user name on one connection.
        let first = next_user.load(Ordering::Relaxed);
        let mut users = hop.users.iter().enumerate().skip(first);
        let mut hinted = None;
        while let Some((position, user)) =
            &hinted.take().or_else(|| users.next().map(|(at, name)| (at, name.clone())))
        {
            next_user.store(*position, Ordering::Relaxed);
            let entered = match &gateway {
                Some(gateway) => hop.enter(hop.tunnel(gateway).await?, user, &trusted.machine).await,
                None => hop.enter(hop.dial().await?, user, &trusted.machine).await,
            };
            let entered = match entered {
                Err(LoginError::HungUp(_)) if *position > 0 => {
                    let refused = hop.users[..*position].join(", ");
                    return Err(LoginError::Refused(format!("{hop} refused {refused}, and then hung up")));
                }
                entered => entered?,
            };
            let Some((server, key)) = entered else { continue };
            let mut session = Session::new(server, user);
            match timeout(LOGIN_TIMEOUT, session.try_command()).await {
                Ok(Ok(())) => {
                    let met = HostKeys { machine: vec![key], gateway: gateway_key.into_iter().collect() };
                    return Ok((session.through(gateway), met));
                }
                Ok(Err(printed)) if hop.users.contains(user) => {
                    hinted = default_user(&printed)
                        .filter(|name| !hop.users.contains(name))
                        .map(|name| (*position, name));
                }
                _ => {}
            }
        }
        next_user.store(0, Ordering::Relaxed);
        Err(hop.refused())
    }
}

/// The user that cloud-init names to one who logs in as another.
fn default_user(printed: &str) -> Option<String> {
    let (_, rest) = printed.split_once("Please login as the user \"")?;
    Some(rest.split_once('"')?.0.to_owned())
}

impl Hop {
    async fn enter_gateway(&self, trusted: &[String]) -> Result<(Handle<Verifier>, String), LoginError> {
        for user in &self.users {
            if let Some(entered) = self.enter(self.dial().await?, user, trusted).await? {
                return Ok(entered);
            }
        }
        Err(self.refused())
    }

    async fn greeting(&self, mut stream: impl AsyncRead + Unpin) -> Result<(), LoginError> {
        let first_byte = timeout(LOGIN_TIMEOUT, stream.read_u8()).await.map_err(|_| self.silent())?;
        first_byte.map(drop).map_err(|error| self.unreachable(error))
    }

    async fn dial(&self) -> Result<TcpStream, LoginError> {
        let connecting = timeout(CONNECT_TIMEOUT, TcpStream::connect((self.host.as_str(), self.port)));
        let stream = connecting.await.map_err(|_| self.silent())?.map_err(|error| self.unreachable(error))?;
        stream.set_nodelay(true).map_err(|error| self.unreachable(error))?;
        Ok(stream)
    }

    async fn tunnel(
        &self,
        gateway: &Handle<Verifier>,
    ) -> Result<russh::ChannelStream<client::Msg>, LoginError> {
        let opening = gateway.channel_open_direct_tcpip(&self.host, self.port.into(), "127.0.0.1", 0);
        match timeout(2 * CONNECT_TIMEOUT, opening).await.map_err(|_| self.silent())? {
            Ok(channel) => Ok(channel.into_stream()),
            Err(russh::Error::ChannelOpenFailure(ChannelOpenFailure::AdministrativelyProhibited)) => {
                let message =
                    format!("the gateway may not forward to {self}: it needs `AllowTcpForwarding yes`");
                Err(LoginError::Final(Failure::new(Code::EnrolmentFailed, message)))
            }
            Err(error) => Err(self.unreachable(format_args!("the gateway says: {error}"))),
        }
    }

    /// The connection and the host's key, or None if `user` is refused.
    async fn enter(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        user: &str,
        trusted: &[String],
    ) -> Result<Option<(Handle<Verifier>, String)>, LoginError> {
        let config = client::Config {
            keepalive_interval: Some(Duration::from_secs(15)),
            keepalive_max: 8,
            ..Default::default()
        };
        let met = Arc::new(OnceLock::new());
        let verifier = Verifier { trusted: trusted.to_vec(), met: met.clone() };
        let handshake = timeout(LOGIN_TIMEOUT, client::connect_stream(config.into(), stream, verifier));
        let (mut server, key) = match (handshake.await.map_err(|_| self.silent())?, met.get()) {
            (Ok(server), Some(key)) => (server, key.to_string()),
            (Ok(_), None) => return Err(self.unreachable("it showed no host key")),
            (Err(russh::Error::UnknownKey), Some(key)) => return Err(self.unknown_host_key(key)),
            (Err(error), _) => return Err(LoginError::HungUp(format!("{self} hung up: {error}"))),
        };
        let verdict = timeout(LOGIN_TIMEOUT, self.credentials.present(&mut server, user));
        // Some servers refuse by hanging up.
        let admitted = verdict.await.map_err(|_| self.silent())?.unwrap_or(false);
        Ok(admitted.then_some((server, key)))
    }

    fn unreachable(&self, why: impl fmt::Display) -> LoginError {
        LoginError::Unreachable(format!("{self}: {why}"))
    }

    fn silent(&self) -> LoginError {
        self.unreachable("no answer")
    }

    fn refused(&self) -> LoginError {
        LoginError::Refused(format!("{self} refused {}", self.users.join(", ")))
    }

    fn unknown_host_key(&self, key: &PublicKey) -> LoginError {
        let message = format!(
            "{self} showed the host key {}, which is not the one known for it from its console, `known_hosts_file` or an earlier login, so nothing was sent; if \
             the change is expected, destroy the machine and create it again",
            key.fingerprint(HashAlg::Sha256),
        );
        LoginError::Final(Failure::new(Code::EnrolmentFailed, message))
    }
}

pub struct Verifier {
    trusted: Vec<String>,
    met: Arc<OnceLock<PublicKey>>,
}

impl client::Handler for Verifier {
    type Error = russh::Error;

    async fn check_server_key(&mut self, shown: &PublicKeyOrCertificate) -> Result<bool, Self::Error> {
        let shown = shown.public_key();
        let is_shown =
            |text: &String| PublicKey::from_openssh(text).is_ok_and(|key| key.key_data() == shown.key_data());
        let known = self.trusted.is_empty() || self.trusted.iter().any(is_shown);
        let first = self.met.get_or_init(|| shown.clone());
        Ok(known && first.key_data() == shown.key_data())
    }
}
