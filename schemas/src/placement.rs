//! Where a machine lives, and what the cloud says about it.

use std::fmt;

use crate::prelude::*;

/// A provider and a region, as the files name them. Only the broker can say which account that is.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Site {
    pub driver: Driver,
    /// The provider's alias.
    pub provider: String,
    pub region: String,
}

impl Site {
    /// The region of a site that stands for a whole account: see [`Driver::is_global`].
    pub const EVERY_REGION: &str = "every region";

    /// The site whose listing covers this one.
    pub fn listed_under(self) -> Self {
        if self.driver.is_global() { Self { region: Self::EVERY_REGION.into(), ..self } } else { self }
    }

    pub fn in_account(self, account: impl Into<String>) -> Placement {
        Placement {
            driver: self.driver,
            provider: self.provider,
            account: account.into(),
            region: self.region,
        }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "provider {} in {}", self.provider, self.region)
    }
}

/// An account and region, with the provider that reaches them. Stored before launch and never looked up again.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Placement {
    pub driver: Driver,
    pub provider: String,
    pub account: String,
    pub region: String,
}

impl Placement {
    pub fn site(&self) -> Site {
        Site { driver: self.driver, provider: self.provider.clone(), region: self.region.clone() }
    }

    /// One token for all that shares a listing and a rate limit, whichever provider reaches it. Queues go by it.
    pub fn partition(&self) -> String {
        let Self { driver, account, region, .. } = self;
        subject::token(&if driver.is_global() {
            format!("{driver}_{account}")
        } else {
            format!("{driver}_{account}_{region}")
        })
    }

    /// Equal exactly when the partitions are, with nothing to allocate.
    pub fn partition_key(&self) -> (Driver, &str, &str) {
        (self.driver, &self.account, if self.driver.is_global() { "" } else { &self.region })
    }

    /// The site whose listing covers this placement.
    pub fn listed_under(&self) -> Site {
        self.site().listed_under()
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "account {} in {} (provider {})", self.account, self.region, self.provider)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum InstanceState {
    #[default]
    Pending,
    Running,
    Stopping,
    Stopped,
    ShuttingDown,
    Terminated,
}

impl InstanceState {
    /// Or about to be.
    pub fn is_stopped(self) -> bool {
        matches!(self, Self::Stopping | Self::Stopped)
    }

    /// Whether the instance can never run again, and so holds no name.
    pub fn is_over(self) -> bool {
        matches!(self, Self::ShuttingDown | Self::Terminated)
    }
}

impl fmt::Display for InstanceState {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Stopping => "stopping",
            Self::Stopped => "stopped",
            Self::ShuttingDown => "shutting-down",
            Self::Terminated => "terminated",
        })
    }
}

/// An instance as the cloud last described it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Instance {
    pub id: String,
    pub state: InstanceState,
    pub image: String,
    pub size: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub zone: Option<String>,
    pub private_ips: Vec<String>,
    pub public_ips: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub launched: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub spot: bool,
    /// Why it stopped or ended, in the cloud's words: `Server.SpotInstanceTermination: ...`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub state_reason: Option<String>,
    /// From the `Name` tag.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<MachineName>,
    /// From the tags of the same names. Absent on machines that Natron did not make.
    #[serde(default, skip_serializing_if = "is_default")]
    pub installation: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub launch: Option<LaunchId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub profile: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub minion: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub guards: Guards,
    /// The cloud's own group that has started it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: Option<String>,
    /// As far as the cloud's listing shows them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub assets: Vec<Asset>,
    /// All that the cloud says, in the shape of salt-cloud's full query. Only when asked for, and never stored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub details: Option<Value>,
}

/// A data disk or a static address.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Asset {
    pub kind: AssetKind,
    /// A volume's id, or the address itself.
    pub id: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub device: Option<String>,
    /// Whether a destroy deletes or releases it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ends_with_instance: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AssetKind {
    Volume,
    Address,
}

impl Asset {
    pub fn volume(id: impl Into<String>, device: Option<String>, ends_with_instance: bool) -> Self {
        Self { kind: AssetKind::Volume, id: id.into(), device, ends_with_instance }
    }

    pub fn address(address: impl Into<String>, ends_with_instance: bool) -> Self {
        Self { kind: AssetKind::Address, id: address.into(), device: None, ends_with_instance }
    }

    pub fn in_words(assets: &[Self]) -> String {
        Vec::from_iter(assets.iter().map(Self::to_string)).join(" and ")
    }

    /// Whether it is still there when the instance has ended by itself.
    pub fn outlives_a_crash(&self) -> bool {
        self.kind == AssetKind::Address || !self.ends_with_instance
    }
}

impl fmt::Display for Asset {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "the {} {}", wire_name(&self.kind), self.id)?;
        self.device.iter().try_for_each(|device| write!(out, " ({device})"))
    }
}

/// The tags that tell one member of a launch from the others, and let its record be rebuilt.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Labels {
    pub name: MachineName,
    pub profile: String,
    /// The minion id, if the machine is to be enrolled.
    #[serde(default, skip_serializing_if = "is_default")]
    pub minion: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub guards: Guards,
}

/// The tags that Natron puts on instances. They are a stored format.
pub mod tag {
    /// Set by the launch itself, so that no instance is ever anonymous.
    pub const INSTALLATION: &str = "natron:installation";
    pub const LAUNCH: &str = "natron:launch";
    /// Set from [`Labels`](super::Labels): by the launch if it has one member, else just after.
    pub const NAME: &str = "Name";
    /// After the name of a parked instance, so that only one instance has the machine's name.
    pub const PARKED: &str = "-replaced";
    pub const PROFILE: &str = "natron:profile";
    pub const MINION: &str = "natron:minion";
    /// See [`Guards::to_tag`](crate::Guards::to_tag).
    pub const GUARDS: &str = "natron:guards";
}
