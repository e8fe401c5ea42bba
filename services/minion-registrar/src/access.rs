//! How to reach one machine, and which host keys to believe.

use std::{path::PathBuf, time::Duration};

use natron_bus::Bucket;
use natron_schemas::{
    Audience, Code, Digest, Failure, Instance, Secret, SecretSource,
    internal::{
        broker::Want,
        cloud::{Console, ConsoleOutput},
        deploy::{self, AddressKind, Enrol, Login, step},
    },
};
use russh::keys::{PublicKey, known_hosts};
use tokio::time::Instant;

use crate::{
    enrolment::Enrolment,
    host_keys::{Announced, announced},
    new_master::RemoteMaster,
    ssh::{Credentials, Destination, Hop, HostKeys, Session, Timeouts},
};

/// A console that has no sign of cloud-init, and stays the same for so long once SSH answers, will show no host key.
const QUIET: Duration = Duration::from_secs(5);
/// As long as user data may take.
const CLOUD_INIT_TIMEOUT: Duration = Duration::from_mins(45);

/// Reads a console again and again. A failed call counts as an empty console, unless it can never succeed.
pub struct ConsoleWatch<'a> {
    enrolment: &'a Enrolment<'a>,
    failure: Option<Failure>,
}

impl<'a> ConsoleWatch<'a> {
    pub fn new(enrolment: &'a Enrolment<'a>) -> Self {
        Self { enrolment, failure: None }
    }

    pub async fn read(&mut self) -> Result<String, Failure> {
        let outcome = self.enrolment.console().await;
        let before = std::mem::replace(&mut self.failure, outcome.as_ref().err().cloned());
        match outcome {
            Err(failure) if !failure.code.is_denied() && !failure.is(Code::Unsupported) => {
                if before.is_none() {
                    let message = format!("could not read its console, and will try again: {failure}");
                    self.enrolment.announce(step::AWAITING_CONSOLE, message, None).await;
                }
                Ok(String::new())
            }
            outcome => outcome,
        }
    }

    /// Why the last reading failed, if it did.
    pub fn trouble(&self) -> Option<String> {
        self.failure.as_ref().map(|failure| format!("the console could not be read: {failure}"))
    }
}

fn address_of(instance: Option<&Instance>, kind: AddressKind) -> Option<&String> {
    match kind {
        AddressKind::Public => instance?.public_ips.first(),
        AddressKind::Private => instance?.private_ips.first(),
    }
}

impl Enrolment<'_> {
    /// The pause before the console is read again. All machines share one rate, so it grows with their number, and
    /// with the time waited.
    pub fn console_pause(&self, started: Instant) -> Duration {
        let least = Duration::from_millis(100) * self.registrar.enrolments.len().clamp(1, 10) as u32;
        (started.elapsed() / 4).clamp(least, Duration::from_secs(15))
    }

    pub fn host(&self) -> Result<String, Failure> {
        let Login { host, interface, .. } = &self.deploy.login;
        let address = address_of(self.order.instance.as_ref(), *interface);
        let (kind, other) = match interface {
            AddressKind::Public => ("public", "private"),
            AddressKind::Private => ("private", "public"),
        };
        host.as_ref().or(address).cloned().ok_or_else(|| {
            let message =
                format!("the machine has no {kind} address: set `ssh_interface: {other}_ips`, or `ssh_host`");
            Failure::new(Code::BadConfig, message)
        })
    }

    /// The first login takes only a host key from the console, if that shows any. The keys that it meets are pinned for every later one, by any registrar.
    pub async fn log_in(&self) -> Result<Session, Failure> {
        let login = &self.deploy.login;
        let destination = self.destination().await?;
        let timeouts = Timeouts {
            connect: Duration::from_secs(login.connect_timeout_seconds),
            login: Duration::from_secs(login.auth_timeout_seconds),
        };
        let pins = self.bus.store::<HostKeys>(Bucket::HostKeys);
        let pinned = pins.get(&self.pin_name()).await?.value;
        let trusted = match &pinned {
            Some(pinned) => pinned.clone(),
            None => {
                let mut keys = self.keys_on_console(&destination, timeouts).await?;
                if let Some(file) = &login.known_hosts_file {
                    keys = known_keys(&destination.machine, file.into(), keys).await?;
                }
                HostKeys { machine: keys.iter().map(PublicKey::to_string).collect(), gateway: Vec::new() }
            }
        };
        let (session, met) = destination.log_in(&trusted, timeouts).await?;
        if pinned.as_ref() != Some(&met) {
            pins.put(&self.pin_name(), &met).await?;
        }
        Ok(session.elevating(login.sudo, login.sudo_password.clone(), login.tty))
    }

    /// None unless the machine enrols with another machine of its map.
    pub async fn connect_to_new_master(&self) -> Result<Option<RemoteMaster>, Failure> {
        let Some(master) = &self.order.enrolment.new_master else { return Ok(None) };
        // A retry has no job that has just seen the master.
        let record = self.bus.machine(&master.name).await?;
        let instance = self.order.master_instance.clone().or_else(|| record.as_ref()?.instance().cloned());
        let mut order = Enrol {
            instance,
            enrolment: deploy::Enrolment { deploy: master.deploy.clone(), ..self.order.enrolment.clone() },
            ..self.order.clone()
        };
        // Its host key is pinned under its own name.
        (order.step_id.machine, order.step_id.generation) = (master.name.clone(), 0);
        if let Some(record) = record {
            order.step_id = record.step_id();
            order.placement = record.placement().cloned().unwrap_or(order.placement);
        }
        let reach = async {
            let theirs = Enrolment::open(self.registrar, &order).await?;
            let Login { host, salt_interface, .. } = &theirs.deploy.login;
            let address = address_of(order.instance.as_ref(), *salt_interface).or(host.as_ref()).cloned();
            let unknown =
                || Failure::new(Code::BadConfig, "it has no address of the kind that `salt_interface` names");
            Ok::<_, Failure>(RemoteMaster {
                address: address.ok_or_else(unknown)?,
                session: theirs.log_in().await?,
            })
        };
        reach.await.map(Some).map_err(|failure| failure.context(format!("the new master {}", master.name)))
    }

    /// Addresses pass from one machine to the next, so a pin goes by the machine.
    pub fn pin_name(&self) -> String {
        let step_id = &self.order.step_id;
        let instance = self.order.instance.as_ref();
        Digest::of(&(&step_id.machine, step_id.generation, instance.map(|instance| &instance.id))).0
    }

    async fn destination(&self) -> Result<Destination, Failure> {
        let login = &self.deploy.login;
        let credentials = async |key: &Option<SecretSource>, password: &Option<Secret>| {
            let key = match key {
                Some(SecretSource::File(path)) => {
                    Some(self.bus.ask_broker(Audience::Registrar, Want::KeyFile(path.clone())).await?)
                }
                Some(SecretSource::Inline(key)) => Some(key.clone()),
                None => None,
            };
            Credentials::new(key, login.agent, password.clone()).await
        };
        let gateway = match &login.gateway {
            Some(gateway) => Some(Hop {
                host: gateway.host.clone(),
                port: gateway.port,
                users: vec![gateway.username.clone()],
                credentials: credentials(&gateway.key, &gateway.password).await?,
            }),
            None => None,
        };
        let credentials = credentials(&login.key, &login.password).await?;
        let machine =
            Hop { host: self.host()?, port: login.port, users: login.usernames.clone(), credentials };
        Ok(Destination { machine, gateway })
    }

    /// Empty if the cloud cannot show them. Nothing that the host says counts here, since it may be a stranger.
    async fn keys_on_console(
        &self,
        destination: &Destination,
        timeouts: Timeouts,
    ) -> Result<Vec<PublicKey>, Failure> {
        if self.order.instance.is_none() {
            return Ok(Vec::new());
        }
        // One look spares the wait for the server, where the keys are there already or the cloud has no console.
        match self.console().await.map(|text| announced(&text)) {
            Ok(Announced::Keys(keys)) => return Ok(keys),
            Err(failure) if failure.is(Code::Unsupported) => return self.go_unchecked(failure),
            _ => {}
        }
        destination.await_server(timeouts).await?;
        let is_demanded = self.deploy.login.known_hosts_file.is_some();
        let started = Instant::now();
        let mut console = ConsoleWatch::new(self);
        let mut last_text = String::new();
        let mut changed = started;
        loop {
            let text = match console.read().await {
                Err(failure) if failure.is(Code::Unsupported) || !is_demanded => {
                    return self.go_unchecked(failure);
                }
                text => text?,
            };
            if text != last_text || console.trouble().is_some() {
                changed = Instant::now();
            }
            let limit = match announced(&text) {
                Announced::Keys(keys) => return Ok(keys),
                Announced::Later => CLOUD_INIT_TIMEOUT,
                _ if is_demanded || console.trouble().is_some() => timeouts.connect,
                Announced::Nothing if changed.elapsed() < QUIET && started.elapsed() < 12 * QUIET => {
                    Duration::MAX
                }
                Announced::Never | Announced::Nothing => return self.go_unchecked("its console shows none"),
            };
            if started.elapsed() >= limit {
                let cause = console.trouble().unwrap_or_else(|| "this image may not print them".into());
                let demand = if is_demanded { ", as `known_hosts_file` demands" } else { "" };
                let message =
                    format!("waited {} s for SSH host keys on the console{demand}; {cause}", limit.as_secs());
                return Err(Failure::new(Code::Timeout, message));
            }
            if started.elapsed() > 2 * QUIET {
                self.announce(step::AWAITING_CONSOLE, "waiting for its host key on the console".into(), None)
                    .await;
            }
            last_text = text;
            tokio::time::sleep(self.console_pause(started)).await;
        }
    }

    fn go_unchecked(&self, why: impl std::fmt::Display) -> Result<Vec<PublicKey>, Failure> {
        self.log.write("bootstrap", &format!("natron: the cloud does not add_proof for a host key: {why}"));
        Ok(Vec::new())
    }

    /// Empty for an existing host.
    pub async fn console(&self) -> Result<String, Failure> {
        Ok(self.ask_console(false).await?.text)
    }

    /// In the account and region where the machine is, whatever the files say by now.
    pub async fn ask_console(&self, password: bool) -> Result<ConsoleOutput, Failure> {
        let (placement, Some(instance)) = (&self.order.placement, &self.order.instance) else {
            return Ok(ConsoleOutput::default());
        };
        let account = placement.account.clone();
        let instance = instance.id.clone();
        self.bus.call(&Console { site: placement.site(), account, instance, password }).await
    }
}

/// Keys from the console go into the file. Where there are none, the file is the source.
async fn known_keys(hop: &Hop, file: PathBuf, announced: Vec<PublicKey>) -> Result<Vec<PublicKey>, Failure> {
    let host = hop.host.clone();
    let port = hop.port;
    let path = file.clone();
    let update = tokio::task::spawn_blocking(move || {
        let listed = known_hosts::known_host_keys_path(&host, port, &path)?;
        let listed: Vec<_> = listed.into_iter().map(|(_, key)| key).collect();
        for key in announced.iter().filter(|key| !listed.contains(key)) {
            known_hosts::learn_known_hosts_path(&host, port, key, &path)?;
        }
        anyhow::Ok(if announced.is_empty() { listed } else { announced })
    });
    update.await.unwrap_or_else(|error| Err(error.into())).map_err(|error| {
        Failure::new(Code::UnreadableFile, format!("`known_hosts_file` {}: {error}", file.display()))
    })
}
