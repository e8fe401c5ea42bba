//! The launch settings of OpenStack. They are stored. Names follow the API; salt-cloud's key is given where it differs.

use std::collections::BTreeMap;

use natron_schemas::Secret;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// What is a name or an id here is an id once prepared.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// None if the server boots from a volume that exists.
    pub image: Option<String>,
    /// `size`.
    pub flavor: String,
    /// Once prepared. Nova shows a server's flavor by name alone.
    pub flavor_name: String,
    /// `ssh_key_name`.
    pub key_name: Option<String>,
    /// `nics` or `network`. With none, Nova chooses.
    pub networks: Vec<Nic>,
    /// Names, also once prepared, since Nova shows them so.
    pub security_groups: Vec<String>,
    /// Once prepared, the same as they were written: by name or by id.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub security_groups_as_sent: Vec<String>,
    pub availability_zone: Option<String>,
    /// `meta`.
    pub metadata: BTreeMap<String, String>,
    pub description: Option<String>,
    pub tags: Vec<String>,
    /// Rendered, in base64.
    pub user_data: Option<Secret>,
    pub config_drive: bool,
    pub disk_config: Option<String>,
    pub admin_pass: Option<Secret>,
    /// `group`.
    pub server_group: Option<String>,
    pub scheduler_hints: Map<String, Value>,
    pub disks: Disks,
    pub floating_ip: Option<FloatingIp>,
    pub address_choice: AddressChoice,
    pub wait_for_metadata: BTreeMap<String, String>,
    /// `wait_for_ip_timeout`.
    pub boot_timeout_seconds: u64,
}

impl Settings {
    /// In the same networks, with nothing that is one machine's.
    pub fn for_builder(mut self) -> Self {
        self.networks.retain(|nic| nic.network.is_some());
        self.networks.iter_mut().for_each(|nic| (nic.port, nic.fixed_ip) = (None, None));
        self.floating_ip.iter_mut().for_each(|wish| wish.address = None);
        Self { disks: Disks::default(), admin_pass: None, ..self }
    }
    pub fn security_groups_to_send(&self) -> &[String] {
        if self.security_groups_as_sent.is_empty() {
            &self.security_groups
        } else {
            &self.security_groups_as_sent
        }
    }
}

/// As Nova takes it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Nic {
    #[serde(rename = "uuid")]
    pub network: Option<String>,
    pub port: Option<String>,
    pub fixed_ip: Option<String>,
    pub tag: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Disks {
    pub boot_volume: Option<String>,
    /// With `boot_from_volume`, the `volume_size` in GiB.
    pub new_boot_volume: Option<u32>,
    pub terminate_volume: bool,
    pub volumes: Vec<String>,
    /// These two go to Nova as they were written.
    pub block_device_mapping: Vec<Value>,
    pub block_device_mapping_v2: Vec<Value>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FloatingIp {
    /// `ip_pool`. Once prepared it is None only beside `address`.
    pub pool: Option<String>,
    /// The first of `ips`, as in salt-cloud.
    pub address: Option<String>,
    /// With `auto_ip` alone: a server that cannot have one, or needs none, goes without.
    pub if_needed: bool,
    /// The networks from which a server is reached without one.
    pub routed_networks: Vec<String>,
    /// `reuse_ips`.
    pub reuse: bool,
    pub nat_destination: Option<String>,
    /// `address` comes from the server that this one replaces.
    #[serde(skip_serializing_if = "natron_schemas::is_default")]
    pub is_inherited: bool,
}

/// Which of a server's addresses Natron connects to.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AddressChoice {
    /// `protocol: ipv6`.
    pub ipv6: bool,
    /// `ignore_cidr`.
    pub ignored: Vec<String>,
    /// `ssh_interface` or `salt_interface` is `fixed_ips`, which may then be a public address.
    pub any_fixed: bool,
}
