//! Finding instances.

use std::collections::HashSet;

use aws_sdk_ec2::types::{Filter, InstanceStateName};
use futures::future::try_join_all;
use natron_schemas::{Asset, Failure, Instance, InstanceState, internal::cloud::Selection, tag};
use serde_json::{Value, json};

use crate::{
    client::Ec2,
    instances_reply::InstancesReply,
    spec::{MetadataOptions, Tags},
    tags::{self, MAX_FILTER_VALUES},
    xml::into_items,
};

pub const PAGE: i32 = 1000;

/// An instance, with the details that only this crate needs.
#[derive(Debug, Clone, Default)]
pub struct Described {
    pub instance: Instance,
    pub launch_index: i32,
    pub spot_request: Option<String>,

    pub interfaces: Vec<Interface>,
    pub volumes: Vec<Volume>,
    pub root_device: Option<String>,
    pub subnet: Option<String>,
    pub vpc: Option<String>,
    pub metadata_options: Option<MetadataOptions>,
    pub key_name: Option<String>,
    /// An ARN.
    pub iam_profile: Option<String>,
    /// Ids and names.
    pub security_groups: Vec<(String, String)>,
    pub tags: Tags,
}

#[derive(Debug, Clone)]
pub struct Interface {
    pub id: String,
    pub attachment: String,
    pub device_index: u32,
    /// The primary one first.
    pub private_ips: Vec<String>,
    pub public_ip: Option<String>,
}

#[derive(Debug, Clone)]
pub struct Volume {
    pub id: String,
    pub device: String,
    pub delete_on_termination: bool,
}

impl AsRef<Instance> for Described {
    fn as_ref(&self) -> &Instance {
        &self.instance
    }
}

impl Described {
    pub fn asks_for(&self, step_on_destroy: &str) -> bool {
        self.tags
            .get(tags::ON_DESTROY)
            .is_some_and(|steps| steps.split(' ').any(|step| step == step_on_destroy))
    }

    /// Whether an address is elastic is in Natron's tag, since a listing does not say so.
    pub fn assets(&self) -> Vec<Asset> {
        let data = self.volumes.iter().filter(|volume| Some(&volume.device) != self.root_device.as_ref());
        let volumes = data.map(|it| Asset::volume(&it.id, Some(it.device.clone()), it.delete_on_termination));
        let is_ours = self.asks_for(tags::RELEASE_ADDRESSES);
        let address = self.instance.public_ips.first().or_else(|| self.interface(0)?.public_ip.as_ref());
        let elastic = address.filter(|_| is_ours || self.asks_for(tags::KEEP_ADDRESS));
        volumes.chain(elastic.map(|address| Asset::address(address, is_ours))).collect()
    }

    pub fn interface(&self, device_index: u32) -> Option<&Interface> {
        self.interfaces.iter().find(|interface| interface.device_index == device_index)
    }

    pub fn volume(&self, device: &str) -> Option<&Volume> {
        self.volumes.iter().find(|volume| volume.device == device)
    }
}

pub fn state(name: Option<&InstanceStateName>) -> InstanceState {
    match name {
        Some(InstanceStateName::Running) => InstanceState::Running,
        Some(InstanceStateName::Stopping) => InstanceState::Stopping,
        Some(InstanceStateName::Stopped) => InstanceState::Stopped,
        Some(InstanceStateName::ShuttingDown) => InstanceState::ShuttingDown,
        Some(InstanceStateName::Terminated) => InstanceState::Terminated,
        _ => InstanceState::Pending,
    }
}

/// salt-cloud's full form of an instance: EC2's own item, and a few fields under its own names.
fn node(mut item: Value, instance: &Instance) -> Value {
    let address = |ips: &[String]| ips.first().map_or(json!([]), |ip| json!(ip));
    let name = instance.name.as_ref().map_or(instance.id.as_str(), |name| name.as_str());
    let added = [
        ("name", json!(name)),
        ("id", json!(instance.id)),
        ("image", json!(instance.image)),
        ("size", json!(instance.size)),
        ("state", json!(instance.state)),
        ("private_ips", address(&instance.private_ips)),
        ("public_ips", address(&instance.public_ips)),
    ];
    if let Some(fields) = item.as_object_mut() {
        fields.extend(added.map(|(key, value)| (key.into(), value)));
    }
    item
}

impl Ec2 {
    /// Every page. Ids go in a filter too, because one unknown id would fail a call that lists them.
    async fn describe(&self, filter: Option<Filter>, details: bool) -> Result<Vec<Described>, Failure> {
        let mut found = Vec::new();
        let (reply, mut token) = (InstancesReply::default(), None);
        loop {
            let send = |ec2: aws_sdk_ec2::Client| {
                let filters = filter.clone().map(|filter| vec![filter]);
                ec2.describe_instances()
                    .set_filters(filters)
                    .max_results(PAGE)
                    .set_next_token(token.clone())
                    .customize()
                    .interceptor(reply.clone())
                    .send()
            };
            let mut reservations = if details {
                self.call_raw("DescribeInstances", send).await?.1.items("reservationSet")
            } else {
                self.call("DescribeInstances", send).await.map(|_| Vec::new())?
            };
            let items =
                reservations.iter_mut().filter_map(|it| it.get_mut("instancesSet")).flat_map(into_items);
            let mut page = reply.take();
            for (described, item) in page.instances.iter_mut().zip(items) {
                described.instance.details = Some(node(item, &described.instance));
            }
            found.append(&mut page.instances);
            token = page.next_token;
            if token.is_none() {
                return Ok(found);
            }
        }
    }

    async fn describe_by(
        &self,
        filter: &str,
        values: &[&str],
        details: bool,
    ) -> Result<Vec<Described>, Failure> {
        let calls = values
            .chunks(MAX_FILTER_VALUES)
            .map(|some| self.describe(Some(tags::filter(filter, some)), details));
        Ok(try_join_all(calls).await?.into_iter().flatten().collect())
    }

    pub async fn instances_by_id(&self, ids: &[&str]) -> Result<Vec<Described>, Failure> {
        self.describe_by("instance-id", ids, false).await
    }

    pub async fn instances_by_launch(&self, launches: &[&str]) -> Result<Vec<Described>, Failure> {
        self.describe_by(&tags::filter_on(tag::LAUNCH), launches, false).await
    }

    pub async fn select(&self, only: Option<&Selection>, details: bool) -> Result<Vec<Instance>, Failure> {
        let found = match only {
            None => self.describe(None, details).await?,
            Some(Selection { names, ids }) => {
                let names: Vec<_> = names.iter().map(|name| name.as_str()).collect();
                let ids: Vec<_> = ids.iter().map(String::as_str).collect();
                let by_name = tags::filter_on(tag::NAME);
                let (mut named, numbered) = tokio::try_join!(
                    self.describe_by(&by_name, &names, details),
                    self.describe_by("instance-id", &ids, details),
                )?;
                let wanted: HashSet<_> = names.into_iter().collect();
                named.retain(|it| {
                    it.instance.name.as_ref().is_some_and(|name| wanted.contains(name.as_str()))
                });
                named.into_iter().chain(numbered).collect()
            }
        };
        let mut seen = HashSet::new();
        Ok(found
            .into_iter()
            .map(|it| it.instance)
            .filter(|instance| seen.insert(instance.id.clone()))
            .collect())
    }
}
