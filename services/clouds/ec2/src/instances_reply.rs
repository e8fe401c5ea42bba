//! Reads the replies that list instances. The SDK's own reader would take most of the time of a large listing.

use std::sync::{Arc, Mutex};

use aws_sdk_ec2::{
    config::{
        ConfigBag, Intercept, RuntimeComponents, interceptors::BeforeDeserializationInterceptorContextRef,
    },
    operation::{describe_instances::DescribeInstancesOutput, run_instances::RunInstancesOutput},
};
use aws_smithy_runtime_api::client::{
    interceptors::context::{Output, OutputOrError},
    orchestrator::{HttpResponse, Metadata, OrchestratorError},
    ser_de::{DeserializeResponse, SharedResponseDeserializer},
};
use aws_smithy_types::config_bag::{Storable, StoreReplace};
use natron_bus::lock;
use natron_schemas::{Guards, Instance, InstanceState, LaunchId, tag};

use crate::{
    describe::{self, Described, Interface, Volume},
    elements::{Elements, Read},
    spec::{MetadataOptions, Tags},
    whole::read_reply,
};

const DESCRIBE: &str = "DescribeInstances";
const RUN: &str = "RunInstances";

#[derive(Debug, Default)]
pub struct Page {
    pub instances: Vec<Described>,
    pub next_token: Option<String>,
}

/// An interceptor for one call. The SDK still reads a refusal, and gives an empty output for a success.
#[derive(Debug, Clone, Default)]
pub struct InstancesReply(Arc<Mutex<Page>>);

impl InstancesReply {
    pub fn take(&self) -> Page {
        std::mem::take(&mut lock(&self.0))
    }
}

impl Storable for InstancesReply {
    type Storer = StoreReplace<Self>;
}

impl Intercept for InstancesReply {
    fn name(&self) -> &'static str {
        "InstancesReply"
    }

    fn read_before_deserialization(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        config: &mut ConfigBag,
    ) -> Read {
        if context.response().status().is_success() {
            config
                .interceptor_state()
                .store_put(SharedResponseDeserializer::new(self.clone()))
                .store_put(self.clone());
        }
        Ok(())
    }
}

impl DeserializeResponse for InstancesReply {
    fn deserialize_nonstreaming_with_config(
        &self,
        reply: &HttpResponse,
        config: &ConfigBag,
    ) -> OutputOrError {
        let action = config.load::<Metadata>().map_or(DESCRIBE, Metadata::name);
        let xml = str::from_utf8(reply.body().bytes().unwrap_or_default()).map_err(Into::into);
        *lock(&self.0) = xml.and_then(|xml| page(xml, action)).map_err(OrchestratorError::response)?;
        Ok(match action {
            RUN => Output::erase(RunInstancesOutput::builder().build()),
            _ => Output::erase(DescribeInstancesOutput::builder().build()),
        })
    }
}

fn page(xml: &str, action: &str) -> Read<Page> {
    let mut page = Page::default();

    let mut reservation = |xml: &mut Elements, name: &str| match name {
        "instancesSet" => xml.children(|xml, _| instance(xml).map(|found| page.instances.push(found))),
        _ => Ok(()),
    };
    read_reply(xml, Some(action), |xml, name| match name {
        "nextToken" => xml.text().map(|token| page.next_token = token),
        "reservationSet" => xml.children(|xml, _| xml.children(&mut reservation)),
        _ => reservation(xml, name),
    })?;
    Ok(page)
}

fn instance(xml: &mut Elements) -> Read<Described> {
    let mut found = Described::default();
    xml.children(|xml, name| field(xml, name, &mut found))?;
    if found.instance.id.is_empty() {
        return Err("an instance in it has no id".into());
    }
    let tag = |key| found.tags.get(key).filter(|value| !value.is_empty()).cloned();
    found.instance = Instance {
        name: tag(tag::NAME).map(Into::into),
        installation: tag(tag::INSTALLATION),
        launch: tag(tag::LAUNCH).map(LaunchId),
        profile: tag(tag::PROFILE),
        minion: tag(tag::MINION),
        guards: Guards::from_tag(&tag(tag::GUARDS).unwrap_or_default()),
        group: tag("aws:autoscaling:groupName"),
        assets: found.assets(),
        ..found.instance
    };
    Ok(found)
}

fn field(xml: &mut Elements, name: &str, found: &mut Described) -> Read {
    let instance = &mut found.instance;
    match name {
        "instanceId" => instance.id = xml.text()?.unwrap_or_default(),
        "imageId" => instance.image = xml.text()?.unwrap_or_default(),
        "instanceType" => instance.size = xml.text()?.unwrap_or_default(),
        "instanceState" => instance.state = state(xml)?,
        "placement" => instance.zone = xml.text_of("availabilityZone")?,
        "privateIpAddress" => instance.private_ips.extend(xml.text()?),
        "ipAddress" => instance.public_ips.extend(xml.text()?),
        "instanceLifecycle" => instance.spot = xml.text()?.is_some_and(|kind| kind == "spot"),
        "launchTime" => instance.launched = xml.text()?.map(|text| text.parse()).transpose()?,
        "stateReason" => instance.state_reason = xml.texts(["message", "code"])?.into_iter().flatten().next(),
        "amiLaunchIndex" => found.launch_index = number(xml.text()?)?.unwrap_or_default(),
        "spotInstanceRequestId" => found.spot_request = xml.text()?,
        "networkInterfaceSet" => found.interfaces = xml.items(interface)?,
        "blockDeviceMapping" => found.volumes = xml.items(volume)?,
        "rootDeviceName" => found.root_device = xml.text()?,
        "subnetId" => found.subnet = xml.text()?,
        "vpcId" => found.vpc = xml.text()?,
        "metadataOptions" => found.metadata_options = Some(metadata_options(xml)?),
        "keyName" => found.key_name = xml.text()?,
        "iamInstanceProfile" => found.iam_profile = xml.text_of("arn")?,
        "groupSet" => found.security_groups = xml.items(|xml| pair(xml, ["groupId", "groupName"]))?,
        "tagSet" => found.tags = Tags::from_iter(xml.items(|xml| pair(xml, ["key", "value"]))?),
        _ => {}
    }
    Ok(())
}

fn state(xml: &mut Elements) -> Read<InstanceState> {
    Ok(describe::state(xml.text_of("name")?.map(|name| name.as_str().into()).as_ref()))
}

fn number<T: std::str::FromStr>(text: Option<String>) -> Read<Option<T>> {
    text.map(|text| text.parse().map_err(|_| format!("{text:.20} is not a number").into())).transpose()
}

/// The second may be empty.
fn pair(xml: &mut Elements, names: [&str; 2]) -> Read<Option<(String, String)>> {
    let [first, second] = xml.texts(names)?;
    Ok(first.map(|first| (first, second.unwrap_or_default())))
}

fn metadata_options(xml: &mut Elements) -> Read<MetadataOptions> {
    let [http_tokens, http_endpoint, hop_limit, http_protocol_ipv6, instance_metadata_tags] = xml.texts([
        "httpTokens",
        "httpEndpoint",
        "httpPutResponseHopLimit",
        "httpProtocolIpv6",
        "instanceMetadataTags",
    ])?;
    let http_put_response_hop_limit = number(hop_limit)?;
    Ok(MetadataOptions {
        http_tokens,
        http_endpoint,
        http_put_response_hop_limit,
        http_protocol_ipv6,
        instance_metadata_tags,
    })
}

fn interface(xml: &mut Elements) -> Read<Option<Interface>> {
    let (mut id, mut primary, mut public_ip, mut private_ips) = (None, None, None, Vec::new());
    let mut attachment = [None, None];
    xml.children(|xml, name| {
        match name {
            "networkInterfaceId" => id = xml.text()?,
            "privateIpAddress" => primary = xml.text()?,
            "privateIpAddressesSet" => private_ips = xml.items(|xml| xml.text_of("privateIpAddress"))?,
            "association" => public_ip = xml.text_of("publicIp")?,
            "attachment" => attachment = xml.texts(["attachmentId", "deviceIndex"])?,
            _ => {}
        }
        Ok(())
    })?;
    let [attachment, device_index] = attachment;
    let (Some(id), Some(primary), Some(device_index)) = (id, primary, number(device_index)?) else {
        return Ok(None);
    };
    private_ips.retain(|ip| *ip != primary);
    private_ips.insert(0, primary);
    Ok(Some(Interface {
        id,
        attachment: attachment.unwrap_or_default(),
        device_index,
        private_ips,
        public_ip,
    }))
}

fn volume(xml: &mut Elements) -> Read<Option<Volume>> {
    let (mut device, mut ebs) = (None, [None, None]);
    xml.children(|xml, name| {
        match name {
            "deviceName" => device = xml.text()?,
            "ebs" => ebs = xml.texts(["volumeId", "deleteOnTermination"])?,
            _ => {}
        }
        Ok(())
    })?;
    let [id, is_deleted] = ebs;
    let delete_on_termination = is_deleted.is_some_and(|text| text == "true");
    Ok(id.zip(device).map(|(id, device)| Volume { id, device, delete_on_termination }))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTING: &str = "<?xml version='1.0'?>\n<DescribeInstancesResponse xmlns='x'><reservationSet><item>
        <groupSet><item><groupId>sg-0</groupId></item></groupSet>
        <instancesSet><item>
          <instanceId>i-1</instanceId><keyName/><launchTime>2026-01-02T03:04:05.000Z</launchTime>
          <instanceState><code>80</code><name>stopped</name></instanceState>
          <operator><instanceId>i-other</instanceId></operator>
          <rootDeviceName>/dev/xvda</rootDeviceName>
          <blockDeviceMapping>
            <item><deviceName>/dev/xvda</deviceName><ebs><volumeId>vol-1</volumeId></ebs></item>
            <item><ebs><deleteOnTermination>true</deleteOnTermination><volumeId>vol-2</volumeId></ebs><deviceName>/dev/sdf</deviceName></item>
          </blockDeviceMapping>
          <networkInterfaceSet><item>
            <networkInterfaceId>eni-1</networkInterfaceId><attachment><deviceIndex>0</deviceIndex></attachment>
            <privateIpAddressesSet>
              <item><privateIpAddress>10.0.0.3</privateIpAddress></item><item><privateIpAddress>10.0.0.2</privateIpAddress></item>
            </privateIpAddressesSet>
            <privateIpAddress>10.0.0.2</privateIpAddress>
          </item></networkInterfaceSet>
          <tagSet><item><key>Name</key><value> a &amp; b&#33;</value></item><item><key>Empty</key><value/></item></tagSet>
        </item></instancesSet></item></reservationSet><nextToken>n</nextToken></DescribeInstancesResponse>";

    #[test]
    fn fields_are_read_by_their_place_in_any_order() {
        let Page { instances, next_token } = page(LISTING, DESCRIBE).unwrap();
        let [found] = &instances[..] else { panic!("{instances:?}") };
        assert_eq!((found.instance.id.as_str(), found.instance.state), ("i-1", InstanceState::Stopped));
        assert_eq!((next_token.as_deref(), &found.key_name), (Some("n"), &None));
        assert_eq!(found.tags, Tags::from([("Name".into(), " a & b!".into()), ("Empty".into(), "".into())]));
        assert_eq!(found.interfaces[0].private_ips, ["10.0.0.2", "10.0.0.3"]);
        assert_eq!(
            found.instance.assets,
            [natron_schemas::Asset::volume("vol-2", Some("/dev/sdf".into()), true)]
        );
        assert!(found.security_groups.is_empty());
    }

    #[test]
    fn no_part_of_a_listing_passes_for_the_whole() {
        assert_eq!((0..LISTING.len()).find(|length| page(&LISTING[..*length], DESCRIBE).is_ok()), None);
        assert_eq!(
            page("<DescribeInstancesResponse/>", DESCRIBE).unwrap_err().to_string(),
            "it has no reservationSet"
        );
    }
}
