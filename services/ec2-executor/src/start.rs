//! The `Start` command: from a launched instance to a running one with all that its settings ask for.

use std::{sync::Arc, time::Duration};

use aws_sdk_ec2::types::{AttributeBooleanValue, NetworkInterfaceAttachmentChanges};
use natron_bus::{Setback, backoff};
use natron_cloud::LONGEST_LAG;
use natron_schemas::{
    Failure, Instance, InstanceState, Time,
    cloud::Start,
    code,
    ec2::{self, Settings},
    event::{Event, step},
    fact::{Answer, Fact},
    tag,
};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    Executor,
    client::Ec2,
    describe::{Interface, Sighting},
    error::{Class, NOT_VISIBLE_YET},
    tags,
};

const DEFAULT_BOOT_TIMEOUT: Duration = Duration::from_secs(600);
/// The gap between polls grows with the time waited, so that a quick boot is seen at once and a slow one is cheap.
const SHORTEST_GAP: Duration = Duration::from_millis(500);
const LONGEST_GAP: Duration = Duration::from_secs(3);
/// A sighting this old will do to begin with. It spares a call for each member that asks late.
const FIRST_SIGHTING_AGE: Duration = Duration::from_secs(5);

struct Starting<'a> {
    executor: &'a Executor,
    command: &'a Start,
    ec2: Ec2,
    settings: Arc<Settings>,
    began: Time,
    is_repeat: bool,
}

impl Executor {
    pub async fn start(&self, command: Start, began: Time, is_repeat: bool) -> Result<(), Setback> {
        let outcome = async {
            let (ec2, settings) =
                (self.connector.to(&command.placement), self.settings.open(&command.settings).await?);
            Starting { executor: self, command: &command, ec2, settings, began, is_repeat }.run().await
        };
        let answer = match outcome.await {
            Ok(instance) => Answer::Started(instance),
            Err(failure) if Class::of(&failure).is_passing() => return Err(failure.into()),
            Err(failure) => Answer::Failed(failure),
        };
        Ok(self.context.bus.publish(&Fact::answer(command.ticket, answer)).await?)
    }
}

impl Starting<'_> {
    async fn run(&self) -> Result<Instance, Failure> {
        let mut elastic_ips = Vec::new();
        let outcome = self.bring_up(&mut elastic_ips).await;
        if outcome.is_ok() && !self.settings.allocates_addresses() {
            return outcome;
        }
        // A terminate that overtook this cannot have seen an address that was allocated after it looked.
        let now = self.see(Duration::ZERO).await?;
        let id = &self.command.instance.id;
        let ended = now.filter(|now| now.instance.state.is_over());
        match (self.settings.allocates_addresses(), &ended) {
            (true, Some(_)) => self.ec2.release_addresses(id).await?,
            (true, None) => self.ec2.release_spare_addresses(id, &elastic_ips).await?,
            (false, _) => {}
        }
        ended.map_or(outcome, |ended| Err(died(&ended.instance)))
    }

    async fn bring_up(&self, elastic_ips: &mut Vec<String>) -> Result<Instance, Failure> {
        let Start { labels, instance: Instance { id, .. }, .. } = self.command;
        let age = if self.is_repeat { Duration::ZERO } else { FIRST_SIGHTING_AGE };
        let first = self.wait_until("appear", age, self.time_to_appear(), |_| true).await?;
        let installation = &self.executor.context.installation;
        let is_foreign = self.settings.adopts || first.instance.launch.is_none();
        let needs_labels = is_foreign || first.instance.name.is_none() || first.instance.profile.is_none();
        if needs_labels {
            let mut tags =
                if is_foreign { tags::of_settings(&self.settings, installation) } else { ec2::Tags::new() };
            tags.extend(tags::of_labels(labels));
            self.once_visible(|| self.ec2.create_tags(id, &tags)).await?;
        }
        let running = match self.is_up(&first) {
            true => first,
            false => self.wait_until("run", self.gap(), self.time_allowed(), |now| self.is_up(now)).await?,
        };
        self.announce_volumes().await?;
        self.once_visible(|| self.set_up(&running)).await?;
        let mut instance = running.instance.clone();
        for wanted in &self.settings.interfaces {
            let Some(kind) = &wanted.elastic_ip else { continue };
            let interface = interface(&running, wanted)?;
            let associated = self.ec2.ensure_addresses(installation, id, interface, kind).await?;
            if wanted.device_index == 0 || instance.public_ips.is_empty() {
                instance.public_ips = associated.iter().take(1).cloned().collect();
            }
            elastic_ips.extend(associated);
        }
        if needs_labels {
            instance.name = Some(labels.name.clone());
            instance.profile = Some(labels.profile.clone());
            instance.minion = labels.minion.clone();
            instance.installation = Some(installation.clone());
        }
        Ok(instance)
    }

    async fn announce_volumes(&self) -> Result<(), Failure> {
        let (Start { job, ticket, .. }, volumes) = (self.command, &self.settings.volumes);
        if volumes.is_empty() {
            return Ok(());
        }
        let devices: Vec<_> = volumes.iter().map(|volume| volume.device.as_str()).collect();
        let listed: Vec<_> = volumes
            .iter()
            .map(|it| json!({"device": it.device, "volume_id": it.id, "size": it.ebs.size, "tags": it.tags}))
            .collect();
        let event =
            Event::progress(job.clone(), ticket.machine.clone(), step::ATTACHING_VOLUMES, devices.join(", "));
        let event = Event { result: Some(listed.into()), ..event };
        self.executor.context.bus.publish_once(format!("volumes:{ticket}"), &event).await
    }

    /// EC2 can show an instance as running before it shows its volumes.
    fn is_up(&self, now: &Sighting) -> bool {
        now.instance.state == InstanceState::Running
            && (self.settings.adopts
                || self.device_tags().iter().all(|(device, _)| now.volume(device).is_some()))
    }

    async fn see(&self, age: Duration) -> Result<Option<Arc<Sighting>>, Failure> {
        self.executor.watcher.see(&self.command.placement, &self.command.instance, age).await
    }

    fn gap(&self) -> Duration {
        (Time::now().since(self.began) / 4).clamp(SHORTEST_GAP, LONGEST_GAP)
    }

    fn time_allowed(&self) -> Duration {
        match self.settings.boot_timeout_seconds {
            0 => DEFAULT_BOOT_TIMEOUT,
            seconds => Duration::from_secs(seconds),
        }
    }

    /// A short limit on the boot must not leave an instance without its name.
    fn time_to_appear(&self) -> Duration {
        self.time_allowed().max(LONGEST_LAG)
    }

    /// What one part of EC2 has shown, another may not know for minutes.
    async fn once_visible<F: Future<Output = Result<(), Failure>>>(
        &self,
        step: impl Fn() -> F,
    ) -> Result<(), Failure> {
        let mut failures = 0;
        let failure = loop {
            match step().await {
                Err(failure) if Class::of(&failure) != Class::Missing => return Err(failure),
                Err(failure) if failures == 4 => break failure,
                Err(_) => failures += 1,
                Ok(()) => return Ok(()),
            }
            sleep(backoff(failures, SHORTEST_GAP, LONGEST_GAP)).await;
        };
        let mut brought = self.settings.volumes.iter().filter_map(|volume| volume.id.as_deref());
        let is_lag = Time::now().since(self.began) < self.time_to_appear()
            && !brought.any(|id| failure.message.contains(id));
        Err(if is_lag { Failure::new(NOT_VISIBLE_YET, failure.message) } else { failure })
    }

    async fn wait_until(
        &self,
        goal: &str,
        mut age: Duration,
        allowed: Duration,
        is_there: impl Fn(&Sighting) -> bool,
    ) -> Result<Arc<Sighting>, Failure> {
        let id = &self.command.instance.id;
        loop {
            match self.see(age).await? {
                Some(now) if now.instance.state.is_over() => return Err(died(&now.instance)),
                Some(now) if now.instance.state == InstanceState::Stopped => return Err(died(&now.instance)),
                Some(now) if is_there(&now) => return Ok(now),
                _ => {}
            }
            if Time::now().since(self.began) >= allowed {
                let message = format!(
                    "waited {} s for instance {id} to {goal} in {}. wait_for_ip_timeout sets this limit.",
                    allowed.as_secs(),
                    self.command.placement,
                );
                return Err(Failure::new(code::TIMEOUT, message));
            }
            age = self.gap();
            sleep(age).await;
        }
    }

    /// As in salt-cloud, a tagged entry of `block_device_mappings` is also named after the machine.
    fn device_tags(&self) -> Vec<(&str, ec2::Tags)> {
        let mapped = self.settings.block_devices.iter().filter(|it| !it.tags.is_empty()).map(|it| {
            let mut named = tags::one(tag::NAME, &self.command.labels.name);
            named.extend(it.tags.clone());
            (it.device.as_str(), named)
        });
        let of_launch = self.settings.volumes.iter().filter(|it| it.id.is_none() && !self.settings.adopts);
        let new_volumes = of_launch.filter(|it| !it.tags.is_empty());
        mapped.chain(new_volumes.map(|it| (it.device.as_str(), it.tags.clone()))).collect()
    }

    async fn set_up(&self, now: &Sighting) -> Result<(), Failure> {
        for (device, tags) in self.device_tags() {
            if let Some(volume) = now.volume(device) {
                self.ec2.create_tags(&volume.id, &tags).await?;
            }
        }
        if let (Some(request), Some(spot)) = (&now.spot_request, &self.settings.spot)
            && !spot.tags.is_empty()
        {
            self.ec2.create_tags(request, &tags::one(tag::NAME, &self.command.labels.name)).await?;
        }
        for wanted in &self.settings.interfaces {
            if !self.settings.adopts || now.interface(wanted.device_index).is_some() {
                self.set_up_interface(wanted, now).await?;
            }
        }
        for volume in &self.settings.volumes {
            let Some(id) = &volume.id else {
                if self.settings.adopts {
                    self.ec2.ensure_new_volume(now, volume, &self.settings).await?;
                }
                continue;
            };
            self.ec2.ensure_attached(id, &now.instance.id, &volume.device).await?;
            if !volume.tags.is_empty() {
                self.ec2.create_tags(id, &volume.tags).await?;
            }
        }
        Ok(())
    }

    async fn set_up_interface(&self, wanted: &ec2::Interface, now: &Sighting) -> Result<(), Failure> {
        const ACTION: &str = "ModifyNetworkInterfaceAttribute";
        let found = || interface(now, wanted);
        if let Some(name) = &wanted.name {
            self.ec2.create_tags(&found()?.id, &tags::one(tag::NAME, name)).await?;
        }
        let modify =
            |ec2: aws_sdk_ec2::Client, id| ec2.modify_network_interface_attribute().network_interface_id(id);
        if let Some(check) = wanted.source_dest_check {
            let (id, value) = (&found()?.id, AttributeBooleanValue::builder().value(check).build());
            self.ec2.call(ACTION, |ec2| modify(ec2, id).source_dest_check(value.clone()).send()).await?;
        }
        // A launch can set this only for the interfaces that it makes.
        if (wanted.id.is_some() || self.settings.adopts) && wanted.delete_on_termination == Some(true) {
            let Interface { id, attachment, .. } = found()?;
            let change = NetworkInterfaceAttachmentChanges::builder()
                .attachment_id(attachment)
                .delete_on_termination(true);
            self.ec2.call(ACTION, |ec2| modify(ec2, id).attachment(change.clone().build()).send()).await?;
        }
        Ok(())
    }
}

fn interface<'a>(now: &'a Sighting, wanted: &ec2::Interface) -> Result<&'a Interface, Failure> {
    now.interface(wanted.device_index).ok_or_else(|| {
        Failure::new(
            NOT_VISIBLE_YET,
            format!("{} shows no interface {}", now.instance.id, wanted.device_index),
        )
    })
}

fn died(Instance { id, state, state_reason, .. }: &Instance) -> Failure {
    let reason = state_reason.as_deref().unwrap_or("EC2 gives no reason");
    Failure::new(code::INSTANCE_DIED, format!("instance {id} is {state} instead of running: {reason}"))
}
