//! DescribeInstances, and the XML of an instance.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Instant;

use super::Params;
use super::error::Reply;
use super::filter::{Resource, select};
use super::model::*;
use super::region::Ec2;
use super::xml::{Xml, tag_set, xml};

pub(super) fn state_xml(state: State) -> Xml {
    xml! { "code" => state as u32, "name" => state.name() }
}

impl Ec2<'_> {
    pub fn describe_instances(&mut self, params: &Params) -> Reply {
        let is_shown =
            |instance: &&Instance| instance.is_visible() && !self.shared.omitted.covers(&instance.id);
        let visible = self.here.instances.values().filter(is_shown);
        let page = select(visible, params, self.shared.behaviour.page_size)?;
        let mut reservations = BTreeMap::<_, Vec<_>>::new();
        for instance in page.items {
            reservations.entry(&instance.reservation).or_default().push(instance);
        }
        let items: Vec<_> = reservations.values().map(|instances| self.reservation_xml(instances)).collect();
        Ok(xml! { "reservationSet" => items, "nextToken" => page.next_token })
    }

    /// The instances come in the order of their ids, which is not that of their launch indexes.
    pub fn reservation_xml(&self, instances: &[&Instance]) -> Xml {
        let by_id: BTreeMap<_, _> = instances.iter().map(|it| (&it.id, self.instance_xml(it))).collect();
        xml! {
            "reservationId" => instances.first().map(|first| &first.reservation),
            "ownerId" => self.place.account,
            "groupSet" => "",
            "instancesSet" => by_id.into_values().collect::<Vec<_>>(),
        }
    }

    fn instance_xml(&self, instance: &Instance) -> Xml {
        let request = &instance.request;
        let networked = (instance.state != State::Terminated).then_some(instance);
        let public_ip = instance.public_ip.filter(|_| instance.state == State::Running);
        let interfaces: Vec<_> =
            instance.interfaces.iter().filter_map(|id| self.here.interfaces.get(id)).collect();
        let reason = instance.state_reason.as_ref();
        let profile = |name| {
            let arn = format!("arn:aws:iam::{}:instance-profile/{name}", instance.account);
            xml! { "arn" => arn, "id" => "AIPASIMULATED" }
        };
        xml! {
            "instanceId" => instance.id,
            "imageId" => instance.image,
            "instanceState" => state_xml(instance.state),
            "privateDnsName" => networked.map(|it| host_name("ip", it.private_ip)).unwrap_or_default(),
            "dnsName" => public_ip.map(|ip| host_name("ec2", ip)).unwrap_or_default(),
            "reason" => "",
            "keyName" => instance.key_name,
            "amiLaunchIndex" => instance.launch_index,
            "productCodes" => "",
            "instanceType" => instance.size,
            "launchTime" => instance.launched - self.shared.behaviour.launch_age,
            "placement" => xml! {
                "availabilityZone" => instance.zone,
                "groupName" => request.get("Placement.GroupName").unwrap_or_default(),
                "tenancy" => request.get("Placement.Tenancy").unwrap_or("default"),
            },
            "monitoring" => xml! { "state" => if instance.monitoring { "enabled" } else { "disabled" } },
            "subnetId" => networked.map(|it| &it.subnet),
            "vpcId" => networked.map(|it| &it.vpc),
            "privateIpAddress" => networked.map(|it| it.private_ip),
            "ipAddress" => public_ip,
            "sourceDestCheck" => interfaces.first().map(|first| first.source_dest_check),
            "groupSet" => self.group_set(networked.map_or(&[], |it| &it.groups)),
            "stateReason" => reason.map(|code| xml! { "code" => code, "message" => format!("{code}: simulated") }),
            "architecture" => "x86_64",
            "rootDeviceType" => "ebs",
            "rootDeviceName" => instance.root_device,
            "blockDeviceMapping" => self.mappings_xml(instance),
            "instanceLifecycle" => instance.spot_request.as_ref().map(|_| "spot"),
            "spotInstanceRequestId" => instance.spot_request,
            "virtualizationType" => "hvm",
            "clientToken" => request.get("ClientToken").unwrap_or_default(),
            "tagSet" => tag_set(instance.tags()),
            "hypervisor" => "xen",
            "networkInterfaceSet" => interfaces.iter().map(|it| self.interface_xml(it)).collect::<Vec<_>>(),
            "iamInstanceProfile" => instance.iam_profile.as_ref().map(profile),
            "ebsOptimized" => request.flag("EbsOptimized").unwrap_or(false),
            "enaSupport" => true,
            "cpuOptions" => xml! { "coreCount" => 1, "threadsPerCore" => 2 },
            "capacityReservationSpecification" => xml! { "capacityReservationPreference" => "open" },
            "hibernationOptions" => xml! { "configured" => false },
            "enclaveOptions" => xml! { "enabled" => false },
            "metadataOptions" => xml! {
                "state" => "applied",
                "httpTokens" => request.get("MetadataOptions.HttpTokens").unwrap_or("optional"),
                "httpPutResponseHopLimit" => request.get("MetadataOptions.HttpPutResponseHopLimit").unwrap_or("1"),
                "httpEndpoint" => request.get("MetadataOptions.HttpEndpoint").unwrap_or("enabled"),
                "httpProtocolIpv6" => request.get("MetadataOptions.HttpProtocolIpv6").unwrap_or("disabled"),
                "instanceMetadataTags" => request.get("MetadataOptions.InstanceMetadataTags").unwrap_or("disabled"),
            },
            "maintenanceOptions" => xml! { "autoRecovery" => "default" },
            "platformDetails" => "Linux/UNIX",
        }
    }

    /// As on EC2, a pending instance shows no volumes yet.
    fn mappings_xml(&self, instance: &Instance) -> Vec<Xml> {
        let mapping = |id| {
            let attachment = self.here.volumes.get(id)?.attachment.as_ref()?;
            Some(xml! {
                "deviceName" => attachment.device,
                "ebs" => xml! {
                    "volumeId" => id,
                    "status" => "attached",
                    "attachTime" => instance.launched,
                    "deleteOnTermination" => attachment.delete_on_termination,
                },
            })
        };
        instance.volumes.iter().filter(|_| instance.state != State::Pending).filter_map(mapping).collect()
    }
}

/// Under `.invalid`, so that it can never resolve.
fn host_name(prefix: &str, ip: Ipv4Addr) -> String {
    format!("{prefix}-{}.compute.invalid", ip.to_string().replace('.', "-"))
}

impl Resource for Instance {
    const ID_PARAMETER: &str = "InstanceId";
    const FILTERS: &[&str] = &[
        "instance-id",
        "instance-state-name",
        "client-token",
        "instance-type",
        "image-id",
        "availability-zone",
        "reservation-id",
    ];

    fn id(&self) -> &str {
        &self.id
    }

    fn field(&self, filter: &str) -> Option<String> {
        Some(match filter {
            "instance-state-name" => self.state.name().into(),
            "client-token" => self.request.text("ClientToken")?,
            "instance-type" => self.size.clone(),
            "image-id" => self.image.clone(),
            "availability-zone" => self.zone.clone(),
            "reservation-id" => self.reservation.clone(),
            _ => self.id.clone(),
        })
    }

    fn tags(&self) -> &Tags {
        match &self.stale_tags {
            Some((until, stale)) if Instant::now() < *until => stale,
            _ => &self.tags,
        }
    }
}
