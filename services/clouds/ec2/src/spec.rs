//! The launch settings of EC2. They are stored. Names follow the API; salt-cloud's key is given where it differs.

use std::collections::BTreeMap;

use natron_schemas::{Bytes, is_default};
use serde::{Deserialize, Serialize};

pub type Tags = BTreeMap<String, String>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// An AMI id, or a name whose newest match is taken. Empty only with a launch template.
    pub image: String,
    /// `owner`, if the user set it: whose images a name may match.
    pub image_owners: Vec<String>,
    /// `size`, in order of preference. Empty only with a launch template.
    pub sizes: Vec<String>,
    pub key_name: Option<String>,
    /// `availability_zone`, in order of preference.
    pub zones: Vec<String>,
    /// `subnetid` or `subnetname`, in order of preference.
    pub subnets: Vec<Reference>,
    /// `securitygroupid` and `securitygroupname`. Names are looked up in the subnet's VPC.
    pub security_groups: Vec<Reference>,
    /// `securitygroup`: sent as names.
    pub security_group_names: Vec<String>,
    pub interfaces: Vec<Interface>,
    /// `block_device_mappings`.
    pub block_devices: Vec<BlockDevice>,
    pub volumes: Vec<Volume>,
    /// `del_root_vol_on_destroy`.
    pub delete_root_volume: Option<bool>,
    /// `del_all_vols_on_destroy`.
    pub delete_volumes: bool,
    /// A name or an ARN.
    pub iam_profile: Option<String>,
    pub placement_group: Option<String>,
    pub tenancy: Option<String>,
    pub ebs_optimized: Option<bool>,
    pub termination_protection: Option<bool>,
    pub spot: Option<Spot>,
    /// `tag`, without `Name`.
    pub tags: Tags,
    /// For every volume that the launch makes.
    pub volume_tags: Tags,
    /// Rendered, and not yet base64.
    pub user_data: Option<Bytes>,
    pub metadata_options: Option<MetadataOptions>,
    pub launch_template: Option<LaunchTemplate>,
    pub rename_on_destroy: bool,
    /// `wait_for_ip_timeout`.
    pub boot_timeout_seconds: u64,
    /// `enroll: user-data`, which needs the latest output of the console.
    #[serde(skip_serializing_if = "is_default")]
    pub reads_console: bool,
    /// `instance_id`: the instance exists, so only what follows a launch is done.
    #[serde(skip_serializing_if = "is_default")]
    pub adopts: bool,
    /// The allocation id of the primary address of the instance that this one replaces.
    #[serde(skip_serializing_if = "is_default")]
    pub inherited_address: Option<String>,
    /// Whether Natron allocated that address, so that it ends with this instance in turn.
    #[serde(skip_serializing_if = "is_default")]
    pub owns_inherited_address: bool,
    /// It is to become an image, and so has only the disks of its own image.
    #[serde(skip_serializing_if = "is_default")]
    pub is_builder: bool,
}

impl Settings {
    /// In the same network, with nothing that is one machine's or that would outlast it.
    pub fn for_builder(mut self) -> Self {
        self.interfaces.retain(|interface| interface.device_index == 0 && interface.id.is_none());
        for interface in &mut self.interfaces {
            interface.private_ips.clear();
            interface.delete_on_termination = Some(true);
            interface.elastic_ip = interface.elastic_ip.take().map(|_| ElasticIp::New);
        }
        Self { is_builder: true, delete_root_volume: Some(true), ..self }
    }
    /// Whether it names an interface or a private address, which no stopped instance gives up.
    pub fn has_fixed_interface(&self) -> bool {
        self.interfaces.iter().any(|it| it.id.is_some() || !it.private_ips.is_empty())
    }

    /// Whether it names a volume, interface or address, which only one instance can have.
    pub fn claims_something_unique(&self) -> bool {
        let has_address = |it: &Interface| matches!(it.elastic_ip, Some(ElasticIp::Existing(_)));
        self.inherited_address.is_some()
            || self.has_fixed_interface()
            || self.volumes.iter().any(|volume| volume.id.is_some())
            || self.interfaces.iter().any(has_address)
    }

    /// Whether each machine gets elastic addresses of its own, which must end with it.
    pub fn allocates_addresses(&self) -> bool {
        self.interfaces.iter().any(|it| matches!(it.elastic_ip, Some(ElasticIp::New | ElasticIp::NewForEach)))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reference {
    Id(String),
    Name(String),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Interface {
    pub device_index: u32,
    /// `NetworkInterfaceId`: an interface that exists already.
    pub id: Option<String>,
    pub subnet: Option<Reference>,
    pub security_groups: Vec<Reference>,
    pub description: Option<String>,
    /// The primary one first.
    pub private_ips: Vec<String>,
    pub secondary_private_ip_count: Option<u32>,
    /// This and `interface_type` come only from a launch template.
    #[serde(skip_serializing_if = "is_default")]
    pub ipv6_address_count: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub interface_type: Option<String>,
    pub associate_public_ip: Option<bool>,
    pub elastic_ip: Option<ElasticIp>,
    pub name: Option<String>,
    pub source_dest_check: Option<bool>,
    pub delete_on_termination: Option<bool>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ElasticIp {
    /// `associate_eip`: an allocation id. It is the user's, and outlives the machine.
    Existing(String),
    /// `allocate_new_eip`.
    New,
    /// `allocate_new_eips`: one for each private address.
    NewForEach,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BlockDevice {
    pub device: String,
    pub virtual_name: Option<String>,
    pub no_device: bool,
    pub ebs: Option<Ebs>,
    pub tags: Tags,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ebs {
    pub size: Option<u32>,
    pub volume_type: Option<String>,
    pub snapshot: Option<String>,
    pub iops: Option<u32>,
    pub throughput: Option<u32>,
    pub encrypted: Option<bool>,
    pub kms_key: Option<String>,
    pub delete_on_termination: Option<bool>,
}

/// An entry of `volumes`: an existing volume if it has an id, else a new one.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Volume {
    pub device: String,
    pub id: Option<String>,
    pub ebs: Ebs,
    pub tags: Tags,
    /// Where the instance that this one replaces has it.
    #[serde(skip_serializing_if = "is_default")]
    pub carried_from: Option<Attachment>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    pub device: String,
    pub delete_on_termination: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spot {
    pub max_price: Option<String>,
    pub persistent: bool,
    pub tags: Tags,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MetadataOptions {
    pub http_tokens: Option<String>,
    pub http_endpoint: Option<String>,
    pub http_put_response_hop_limit: Option<u32>,
    pub http_protocol_ipv6: Option<String>,
    pub instance_metadata_tags: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LaunchTemplate {
    pub template: Reference,
    pub version: Option<String>,
}
