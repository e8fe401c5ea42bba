//! The `Start` command: from an accepted create to an active droplet with its labels and DNS records.

use std::{sync::Arc, time::Duration};

use natron_bus::Setback;
use natron_cloud::Absence;
use natron_schemas::{
    Failure, Instance, InstanceState, Time,
    cloud::Start,
    code,
    digitalocean::{Dns, Settings},
    fact::{Answer, Fact},
};
use serde_json::Value;
use tokio::time::sleep;

use crate::{
    Executor,
    client::Api,
    dns::Record,
    droplet::Droplet,
    error::{if_present, is_passing},
    request::Request,
    tags,
};

const LONGEST_GAP_SECONDS: u64 = 8;
/// A droplet that is still new is asked this often whether its creation has failed.
const INQUIRE_EVERY: Duration = Duration::from_secs(120);

struct Starting<'a> {
    executor: &'a Executor,
    command: &'a Start,
    api: Api,
    settings: Settings,
    began: Time,
}

impl Executor {
    pub async fn start(&self, command: Start, began: Time) -> Result<(), Setback> {
        let outcome = async {
            let (api, settings) =
                (self.connector.at(&command.placement), self.open(&command.settings).await?);
            Starting { executor: self, command: &command, api, settings, began }.run().await
        };
        let answer = match outcome.await {
            Ok(instance) => Answer::Started(instance),
            Err(failure) if is_passing(&failure) => return Err(failure.into()),
            Err(failure) => Answer::Failed(failure),
        };
        Ok(self.context.bus.publish(&Fact::answer(command.ticket, answer)).await?)
    }
}

impl Starting<'_> {
    async fn run(&self) -> Result<Instance, Failure> {
        let (droplet, labels) = (self.await_active().await?, &self.command.labels);
        let mut instance = droplet.instance.clone();
        for tag in tags::of_labels(labels).iter().filter(|tag| !droplet.tags.contains(tag)) {
            self.api.tag_droplet(&instance.id, tag).await?;
        }
        instance.launch = instance.launch.or(self.command.instance.launch.clone());
        (instance.profile, instance.minion) = (Some(labels.profile.clone()), labels.minion.clone());
        if let Some(dns) = &self.settings.dns {
            self.publish_addresses(dns, &droplet).await?;
        }
        Ok(instance)
    }

    async fn await_active(&self) -> Result<Arc<Droplet>, Failure> {
        let id = &self.command.instance.id;
        let allowed = Duration::from_secs(self.settings.boot_timeout_seconds);
        let (mut has_shown, mut inquiry) = (false, INQUIRE_EVERY.min(allowed));
        let mut absence = Absence::of(&self.command.instance, self.executor.settling_time);
        loop {
            let found = self.executor.search.by_id(&self.api, id).await?;
            let waited = Time::now().since(self.began);
            let should_show = has_shown || waited >= self.executor.settling_time;
            if found.is_some() {
                absence.reset();
            }
            match found {
                Some(droplet) => match droplet.instance.state {
                    InstanceState::Running if !droplet.instance.public_ips.is_empty() => return Ok(droplet),
                    InstanceState::Running | InstanceState::Pending => has_shown = true,
                    state => return Err(died(id, format!("is {state} instead of running"))),
                },
                None if should_show && absence.count() && self.api.droplet(id).await?.is_none() => {
                    return Err(died(id, "has gone: it was deleted, or DigitalOcean could not create it"));
                }
                None => {}
            }
            if waited >= inquiry {
                self.check_creation().await?;
                inquiry = (waited + INQUIRE_EVERY).min(allowed);
            }
            if waited >= allowed {
                let message = format!(
                    "waited {} s for droplet {id} to be active in {}. wait_for_ip_timeout sets this limit.",
                    allowed.as_secs(),
                    self.command.placement,
                );
                return Err(Failure::new(code::TIMEOUT, message));
            }
            sleep(until_next_poll(waited, Time::now())).await;
        }
    }

    async fn check_creation(&self) -> Result<(), Failure> {
        let id = &self.command.instance.id;
        let actions = if_present(self.api.all(&Request::get("droplets/*/actions").of(id), "actions").await)?;
        let has_failed = |action: &Value| action["type"] == "create" && action["status"] == "errored";
        match actions.iter().flatten().any(has_failed) {
            true => Err(died(id, "could not be created: DigitalOcean reports an error, and gives no reason")),
            false => Ok(()),
        }
    }

    async fn publish_addresses(&self, dns: &Dns, droplet: &Droplet) -> Result<(), Failure> {
        let id = &droplet.instance.id;
        let record = |address: &String| Record {
            host: dns.host_of(&self.command.labels.name).to_lowercase(),
            domain: dns.domain.clone(),
            address: address.clone(),
        };
        // A retry can bring DNS settings that the launch did not have.
        if !dns.outlives_droplet && !droplet.tags.iter().any(|tag| tag == tags::DNS) {
            self.api.tag_droplet(id, tags::DNS).await?;
        }
        let owner = Some(id.as_str()).filter(|_| !dns.outlives_droplet);
        for record in droplet.instance.public_ips.iter().map(record) {
            let is_new = self.api.ensure_record(&record, owner).await?;
            // A terminate that overtook this cannot have seen a record that was made after it looked.
            if is_new && owner.is_some() && self.is_being_destroyed().await? {
                self.api.remove_record(&record, id).await?;
            }
        }
        Ok(())
    }

    async fn is_being_destroyed(&self) -> Result<bool, Failure> {
        let machine = self.executor.context.bus.machine(&self.command.ticket.machine).await?;
        let kept = machine.filter(|machine| !machine.is_ending()).and_then(|machine| machine.instance);
        Ok(kept.is_none_or(|instance| instance.id != self.command.instance.id))
    }
}

/// The gap doubles with the time waited. Polls fall on its multiples, so that all booting droplets share them.
fn until_next_poll(waited: Duration, now: Time) -> Duration {
    let gap = 1000 * (waited.as_secs() / 4).next_power_of_two().min(LONGEST_GAP_SECONDS);
    Duration::from_millis(gap - now.0 % gap)
}

fn died(id: &str, how: impl std::fmt::Display) -> Failure {
    Failure::new(code::INSTANCE_DIED, format!("droplet {id} {how}"))
}
