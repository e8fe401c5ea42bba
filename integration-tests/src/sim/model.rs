//! The resources of the simulated cloud, as tests read them.

use std::{
    collections::BTreeMap,
    net::Ipv4Addr,
    time::{Duration, Instant},
};

use jiff::Timestamp;

use super::{Host, Params};

/// The account behind the owner alias `amazon`.
pub(super) const AMAZON: &str = "137112412989";

pub type Tags = BTreeMap<String, String>;

/// An account and a region. A bare region name means the default account.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub account: String,
    pub region: String,
}

impl From<&str> for Place {
    fn from(region: &str) -> Self {
        (super::ACCOUNT, region).into()
    }
}

impl From<(&str, &str)> for Place {
    fn from((account, region): (&str, &str)) -> Self {
        Self { account: account.into(), region: region.into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Pending = 0,
    Running = 16,
    ShuttingDown = 32,
    Terminated = 48,
    Stopping = 64,
    Stopped = 80,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::ShuttingDown => "shutting-down",
            Self::Terminated => "terminated",
            Self::Stopping => "stopping",
            Self::Stopped => "stopped",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Instance {
    pub id: String,
    pub account: String,
    pub region: String,
    pub zone: String,
    pub state: State,
    /// The code of `StateReason`, such as `Client.UserInitiatedShutdown`.
    pub state_reason: Option<String>,
    pub image: String,
    pub size: String,
    pub key_name: Option<String>,
    /// An elastic address on the first interface replaces the automatic one.
    pub public_ip: Option<Ipv4Addr>,
    pub private_ip: Ipv4Addr,
    /// Decoded; empty if there is none.
    pub user_data: Vec<u8>,
    pub tags: Tags,
    pub subnet: String,
    pub vpc: String,
    /// Security group ids.
    pub groups: Vec<String>,
    pub iam_profile: Option<String>,
    pub termination_protection: bool,
    pub monitoring: bool,
    pub spot_request: Option<String>,
    pub launch_index: usize,
    pub launched: Timestamp,
    pub console: String,
    /// The RunInstances request that made it.
    pub request: std::sync::Arc<Params>,
    pub(super) reservation: String,
    pub(super) root_device: String,
    pub(super) volumes: Vec<String>,
    pub(super) interfaces: Vec<String>,
    /// Until then, calls that name the instance do not find it.
    pub(super) visible_from: Instant,
    /// Until that time, reads still show these tags.
    pub(super) stale_tags: Option<(Instant, Tags)>,
    /// The reason for which it will die instead of starting.
    pub(super) doom: Option<String>,
}

impl Instance {
    pub fn name(&self) -> Option<&str> {
        self.tags.get("Name").map(String::as_str)
    }

    pub fn host(&self) -> Host {
        let addresses = self.public_ip.into_iter().chain([self.private_ip]).map(Into::into).collect();
        Host { id: self.id.clone(), size: self.size.clone(), image: self.image.clone(), addresses }
    }

    /// Neither terminated nor on its way there.
    pub fn is_live(&self) -> bool {
        !matches!(self.state, State::ShuttingDown | State::Terminated)
    }

    pub(super) fn is_visible(&self) -> bool {
        self.visible_from <= Instant::now()
    }
}

#[derive(Clone, Debug)]
pub struct Volume {
    pub id: String,
    pub zone: String,
    pub size: u32,
    pub volume_type: String,
    pub iops: Option<u32>,
    pub throughput: Option<u32>,
    pub encrypted: bool,
    pub kms_key: Option<String>,
    pub snapshot: Option<String>,
    pub attachment: Option<VolumeAttachment>,
    pub tags: Tags,
    pub created: Timestamp,
}

#[derive(Clone, Debug)]
pub struct VolumeAttachment {
    pub instance: String,
    pub device: String,
    pub delete_on_termination: bool,
}

#[derive(Clone, Debug)]
pub struct Interface {
    pub id: String,
    pub subnet: String,
    pub description: String,
    /// Security group ids.
    pub groups: Vec<String>,
    /// The primary address comes first.
    pub private_ips: Vec<Ipv4Addr>,
    pub source_dest_check: bool,
    pub attachment: Option<InterfaceAttachment>,
    pub tags: Tags,
}

#[derive(Clone, Debug)]
pub struct InterfaceAttachment {
    pub instance: String,
    pub device_index: u32,
    pub delete_on_termination: bool,
}

/// An elastic IP address.
#[derive(Clone, Debug)]
pub struct Address {
    pub id: String,
    pub ip: Ipv4Addr,
    pub association: Option<Association>,
    pub tags: Tags,
}

#[derive(Clone, Debug)]
pub struct Association {
    pub id: String,
    pub interface: String,
    pub private_ip: Ipv4Addr,
}

#[derive(Clone, Debug)]
pub struct SpotRequest {
    pub id: String,
    pub instance: String,
    pub persistent: bool,
    pub max_price: Option<String>,
    /// `active`, `closed` or `cancelled`.
    pub state: &'static str,
    /// When EC2 decided to take it back.
    pub marked: Option<Timestamp>,
    pub tags: Tags,
}

impl SpotRequest {
    pub(super) fn status(&self) -> &'static str {
        // When EC2 wants its capacity back, it says so of an instance that runs for two more minutes.
        if self.marked.is_some() { "instance-terminated-no-capacity" } else { "fulfilled" }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Image {
    pub id: String,
    pub name: String,
    pub owner: String,
    pub is_public: bool,
    pub root_device: String,
    pub created: Timestamp,
    pub tags: Tags,
}

#[derive(Clone, Debug)]
pub(super) struct Snapshot {
    pub id: String,
    pub volume: String,
    pub size: u32,
    pub description: String,
    pub created: Timestamp,
    pub tags: Tags,
}

#[derive(Clone, Debug)]
pub(super) struct Vpc {
    pub id: String,
    pub is_default: bool,
    pub tags: Tags,
}

#[derive(Clone, Debug)]
pub(super) struct Subnet {
    pub id: String,
    pub vpc: String,
    pub zone: String,
    pub default_for_zone: bool,
    pub tags: Tags,
}

#[derive(Clone, Debug)]
pub(super) struct Group {
    pub id: String,
    pub name: String,
    pub vpc: String,
    pub tags: Tags,
}

#[derive(Clone, Debug)]
pub(super) struct KeyPair {
    pub name: String,
    /// DER, for an RSA pair that the simulator made. Windows passwords are encrypted to it.
    pub public_key: Option<Vec<u8>>,
}

#[derive(Clone, Debug)]
pub(super) struct LaunchTemplate {
    pub id: String,
    pub name: String,
    pub params: Params,
}

#[derive(Default)]
pub(super) struct ScalingGroup {
    pub template: String,
    pub user_data: String,
    /// By transition: the name, and the heartbeat timeout.
    pub hooks: BTreeMap<&'static str, (String, Duration)>,
    pub members: BTreeMap<String, Member>,
}

pub(super) struct Member {
    pub state: String,
    /// The transition whose hook waits, and until when.
    pub waits: Option<(&'static str, Instant)>,
}
