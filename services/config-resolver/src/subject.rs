//! All that is known while one machine's settings are read.

use natron_salt_config::{Node, Origin, Provider};
use natron_schemas::internal::groups::GROUP_KEY;
use natron_settings::{
    CloudSettings, Section,
    sdb::{self, Sdb},
};

use crate::{
    config::Config,
    entry::Entry,
    inputs::{Input, Inputs},
};

pub struct Subject<'a> {
    pub config: &'a Config,
    pub inputs: &'a Inputs<'a>,
    pub sdb: &'a Sdb<'a>,
    pub entry: Entry,
    pub provider: &'a Provider,
    pub settings: Section<'a>,
    /// None for an existing host.
    pub cloud: Option<&'static CloudSettings>,
    /// Empty if it is not known, or there is none.
    pub region: String,
    /// With `bake`: the entry and the merged settings of its builder.
    pub builder: Option<(Entry, Node)>,
    /// Whether it is that builder.
    pub is_builder: bool,
}

impl Subject<'_> {
    pub fn lacks(&self, key: &str, help: &str) {
        natron_settings::lacks(&self.settings, &self.entry.profile, key, help);
    }

    pub fn deploys(&self) -> bool {
        self.settings.flag("deploy").unwrap_or(true)
    }

    /// Its instance, if a group of the cloud's has launched that.
    pub fn group_member(&self) -> Option<String> {
        self.settings.has(GROUP_KEY).then(|| self.settings.text("instance_id"))?
    }

    pub fn is_windows(&self) -> bool {
        self.settings.has("win_installer")
    }

    pub fn has_console(&self) -> bool {
        self.cloud.is_some_and(|cloud| cloud.has_console)
    }

    /// The path under `key`, and who wrote it.
    pub fn path(&self, key: &str) -> Option<(String, Origin)> {
        let node = self.settings.get(key).filter(|node| sdb::address(node).is_none())?;
        Some((self.settings.text(key)?, node.origin))
    }

    pub fn file(&self, key: &str) -> Option<Input> {
        let (path, origin) = self.path(key)?;
        self.inputs.read(key, &path, &origin)
    }
}
