//! What sends clients to a machine: load balancers and DNS records. The fleet-controller changes them.

use std::{fmt, time::Duration};

use super::deploy::AddressKind;
use crate::prelude::*;

/// The settings that name a machine's balancers.
pub const BALANCERS: &str = "balancers";
pub const DNS: &str = "dns";

/// How long after its deadline a notice may yet come true.
pub const NOTICE_GRACE: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Balancer {
    Cloud(CloudBalancer),
    Salt(SaltBalancer),
}

/// One that the machine's own cloud has, in its account.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CloudBalancer {
    TargetGroup(TargetGroup),
    Dns(DnsRecord),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct TargetGroup {
    /// Or its ARN.
    pub name: String,
    /// None is the group's own.
    pub port: Option<u16>,
    /// How long the group has to find a new target healthy.
    pub timeout_seconds: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct DnsRecord {
    /// Its name or id.
    pub zone: String,
    /// In lower case, with no final dot. `{name}` stands for the machine's.
    pub name: String,
    pub address: AddressKind,
    pub ttl: u32,
}

/// States that run on other minions.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct SaltBalancer {
    /// A compound target, of which a glob is one.
    pub target: String,
    pub join: String,
    pub leave: String,
    pub address: AddressKind,
    /// For each run of a state.
    pub timeout_seconds: u64,
    /// None is any master of the machine.
    pub master: Option<MasterName>,
}

impl DnsRecord {
    pub fn name_of(&self, machine: &MachineName) -> String {
        self.name.replace("{name}", &machine.as_str().to_lowercase())
    }

    /// Whether several machines answer to it, so that a client can do without this one.
    pub fn is_shared(&self) -> bool {
        !self.name.contains("{name}")
    }
}

impl TargetGroup {
    /// An ARN ends in `targetgroup/NAME/ID`.
    fn plain_name(&self) -> &str {
        self.name.split('/').nth(1).unwrap_or(&self.name)
    }
}

impl Balancer {
    /// Whether both give a machine the same place, so that an edit from one to the other need not take it out.
    fn is_same_place(&self, other: &Self) -> bool {
        self.may_overlap(other)
            && match (self, other) {
                (
                    Self::Cloud(CloudBalancer::TargetGroup(one)),
                    Self::Cloud(CloudBalancer::TargetGroup(other)),
                ) => one.port == other.port,
                (Self::Cloud(CloudBalancer::Dns(one)), Self::Cloud(CloudBalancer::Dns(other))) => {
                    one.zone == other.zone
                }
                // One host can have several backends, each with states of its own.
                (Self::Salt(one), Self::Salt(other)) => {
                    one.master == other.master && (one.join == other.join || one.leave == other.leave)
                }
                _ => false,
            }
    }

    /// Whether leaving one could undo having joined the other.
    pub fn may_overlap(&self, other: &Self) -> bool {
        match (self, other) {
            (
                Self::Cloud(CloudBalancer::TargetGroup(one)),
                Self::Cloud(CloudBalancer::TargetGroup(other)),
            ) => one.plain_name() == other.plain_name(),
            (Self::Cloud(CloudBalancer::Dns(one)), Self::Cloud(CloudBalancer::Dns(other))) => {
                one.name == other.name
            }
            (Self::Salt(one), Self::Salt(other)) => one.target == other.target,
            _ => false,
        }
    }

    /// The setting that it is written under.
    pub fn key(&self) -> &'static str {
        if matches!(self, Self::Cloud(CloudBalancer::Dns(_))) { DNS } else { BALANCERS }
    }

    fn address_of(&self, instance: &Instance) -> Option<String> {
        let kind = match self {
            Self::Cloud(CloudBalancer::TargetGroup(_)) => AddressKind::Private,
            Self::Cloud(CloudBalancer::Dns(record)) => record.address,
            Self::Salt(salt) => salt.address,
        };
        let addresses =
            if kind == AddressKind::Private { &instance.private_ips } else { &instance.public_ips };
        addresses.first().cloned()
    }

    /// As a user would write it.
    fn as_written(&self) -> Value {
        match self {
            Self::Cloud(CloudBalancer::TargetGroup(TargetGroup { name, port, timeout_seconds })) => {
                serde_json::json!({"target_group": name, "port": port, "timeout": timeout_seconds})
            }
            Self::Cloud(CloudBalancer::Dns(record)) => serde_json::json!(record),
            Self::Salt(SaltBalancer { target, join, leave, address, timeout_seconds, master }) => {
                serde_json::json!({"salt": {
                    "target": target, "join": join, "leave": leave, "address": address, "timeout": timeout_seconds,
                    "master": master,
                }})
            }
        }
    }

    /// How two lists differ, by setting. No difference needs a new instance.
    pub fn drift(is: &[Self], wanted: &[Self]) -> query::Drift {
        let mut drift = query::Drift::new();
        for key in [BALANCERS, DNS] {
            let written = |all: &[Self]| {
                Value::from_iter(all.iter().filter(|it| it.key() == key).map(Self::as_written))
            };
            if written(is) != written(wanted) {
                drift.insert(key.into(), query::Difference::new(written(is), written(wanted)).in_place());
            }
        }
        drift
    }
}

impl fmt::Display for Balancer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cloud(CloudBalancer::TargetGroup(group)) => write!(out, "the target group {}", group.name),
            Self::Cloud(CloudBalancer::Dns(record)) => write!(out, "the DNS zone {}", record.zone),
            Self::Salt(salt) => write!(out, "the balancer {}", salt.target),
        }
    }
}

/// An instance's place in a balancer. It goes on record before it is added, and stays until it has been removed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Membership {
    pub balancer: Balancer,
    pub placement: Placement,
    pub instance: String,
    /// None if the instance has no address of the kind that the balancer wants.
    pub address: Option<String>,
    /// Whether the balancer has agreed. Otherwise the instance may or may not be in it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_confirmed: bool,
    /// The minions of a Salt balancer that have added it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hosts: Vec<String>,
}

impl Membership {
    pub fn new(balancer: &Balancer, placement: &Placement, instance: &Instance) -> Self {
        Self {
            address: balancer.address_of(instance),
            balancer: balancer.clone(),
            placement: placement.clone(),
            instance: instance.id.clone(),
            is_confirmed: false,
            hosts: Vec::new(),
        }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        (&self.balancer, &self.instance, &self.address) == (&other.balancer, &other.instance, &other.address)
    }

    /// Whether it differs from the other at most in settings such as a timeout.
    pub fn is_same_place(&self, other: &Self) -> bool {
        self.balancer.is_same_place(&other.balancer)
            && (&self.instance, &self.address) == (&other.instance, &other.address)
    }

    pub fn target(&self, machine: &MachineName) -> Target {
        Target { machine: machine.clone(), instance: self.instance.clone(), address: self.address.clone() }
    }
}

/// A machine as a cloud's balancer knows it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "BalancerTarget")]
pub struct Target {
    pub machine: MachineName,
    pub instance: String,
    pub address: Option<String>,
}

/// Adds a target or removes it, unless that is done. For DNS it returns once every name server has the change.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChangeTarget {
    pub placement: Placement,
    pub balancer: CloudBalancer,
    pub target: Target,
    pub joins: bool,
}

/// The answers come in order. It fails if there is no such balancer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DescribeTargets {
    pub placement: Placement,
    pub balancer: CloudBalancer,
    pub targets: Vec<Target>,
}

/// Proves that the balancer exists and may be changed, and changes nothing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckBalancer {
    pub placement: Placement,
    pub balancer: CloudBalancer,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TargetState {
    Absent,
    Serving,
    /// It is there and gets no clients, for this reason.
    Idle(String),
    /// It is absent, and what is in its place is not Natron's.
    Taken(Failure),
    /// It has been removed, and its connections are ending.
    Draining,
}

/// Why a sound machine is kept out of its balancers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Withdrawal {
    pub why: String,
    /// When the cloud takes the instance away. Some time after that, the notice counts as false.
    pub deadline: Option<Time>,
    /// To run once it has left.
    pub drain: Option<fleet::Drain>,
}
