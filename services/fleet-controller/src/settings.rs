//! What this service reads of the `natron:` block.

use std::{collections::BTreeMap, time::Duration};

use natron_bus::Bus;
use natron_schemas::{
    Code, Driver, Failure, Owner, Site,
    internal::{
        deploy::STATE_TIMEOUT_SECONDS,
        groups::{GroupSettings, ResolveGroup, ResolvedGroup},
        notices::QueueSettings,
        resolve::Sites,
    },
};
use tokio::sync::Notify;

pub struct Settings {
    pub groups: BTreeMap<String, FollowedGroup>,
    pub queues: Vec<QueueSettings>,
    pub sweep: Duration,
    pub state_timeout: Duration,
}

pub struct FollowedGroup {
    pub name: String,
    pub settings: GroupSettings,
    /// Asks for a look at it now.
    pub wake: Notify,
}

impl Settings {
    pub fn read(block: &natron_bus::Settings) -> Result<Self, Failure> {
        let refuse =
            |key: &str, why| Failure::new(Code::BadConfig, format!("natron.{key} in the cloud file: {why}"));
        let queues: Vec<QueueSettings> = block.get("notices")?.unwrap_or_default();
        queues.iter().try_for_each(QueueSettings::check).map_err(|why| refuse("notices", why))?;
        let mut groups = BTreeMap::new();
        for (name, settings) in block.get::<BTreeMap<String, GroupSettings>>("groups")?.unwrap_or_default() {
            settings.check(&name).map_err(|why| refuse(&format!("groups.{name}"), why))?;
            groups.insert(name.clone(), FollowedGroup { name, settings, wake: Notify::new() });
        }
        let sweep =
            Duration::from_secs(block.get("sweep_seconds")?.filter(|seconds| *seconds > 0).unwrap_or(120));
        let state_timeout =
            Duration::from_secs(block.get("state_timeout")?.unwrap_or(STATE_TIMEOUT_SECONDS).into());
        Ok(Self { groups, queues, sweep, state_timeout })
    }

    pub fn group_of(&self, owner: &Owner) -> Option<&FollowedGroup> {
        self.groups.get(owner.as_str().strip_prefix("group:")?)
    }
}

impl FollowedGroup {
    pub async fn resolve(&self, bus: &Bus) -> Result<ResolvedGroup, Failure> {
        bus.call(&ResolveGroup(self.settings.entry(&self.name, GroupSettings::SAMPLE))).await
    }
}

pub async fn site_of(bus: &Bus, queue: &QueueSettings) -> Result<Site, Failure> {
    let listed =
        bus.call(&Sites { provider: Some(queue.provider.clone()), location: queue.region() }).await?;
    let other =
        || Failure::new(Code::BadConfig, format!("the provider {} is not one of EC2", queue.provider));
    let site = listed.sites.into_iter().find(|site| site.driver == Driver::EC2);
    site.ok_or_else(|| Failure::join(listed.unreadable).unwrap_or_else(other))
}
