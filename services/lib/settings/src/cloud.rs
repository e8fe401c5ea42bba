//! All that the config-resolver knows of a cloud.

use natron_salt_config::{Node, Origin, Problem, Provider};
use natron_schemas::{
    Driver,
    internal::{cloud::LaunchSettings, deploy::Deploy},
};

use crate::{report::Report, section::Section};

/// The made-up name under which `natron check` judges a profile.
pub const EXAMPLE: &str = "example";

/// Each list of keys is separated by spaces.
pub struct CloudSettings {
    pub driver: Driver,
    /// What messages call the cloud.
    pub title: &'static str,
    /// The keys of a machine that mean something on this cloud only.
    pub keys: &'static str,
    /// Those of them that a preview shows.
    pub previewed: &'static str,
    /// Those that can list several subnets or zones, over which a fleet spreads.
    pub spread_keys: &'static str,
    /// Those that it can change on an instance that runs.
    pub in_place_keys: &'static [&'static str],
    /// Those of which only the instance can tell whether it needs a change in place, a restart or a successor.
    pub resizable_keys: &'static [&'static str],
    /// Credentials and endpoints, which count only in a provider.
    pub provider_keys: &'static str,
    /// More of those, under words that mean something else, or nothing, outside a provider of this cloud.
    pub local_provider_keys: &'static [&'static str],
    /// Its keys under `natron:`.
    pub natron_keys: &'static str,
    /// The usual key for the file of the SSH key.
    pub key_file: &'static str,
    /// Tried after those of `ssh_username`. With none here or there, it is root.
    pub ssh_users: &'static [&'static str],
    pub regions: Regions,
    /// Whether a name stands for an instance that exists, with `instance_id`.
    pub takes_over: bool,
    /// Whether an instance can report through the cloud, as `enroll: user-data` and `win_password: auto` need.
    pub has_console: bool,
    /// Whether its executor can change target groups and DNS records.
    pub has_balancers: bool,
    /// None if the cloud has no spot instances.
    pub spot: Option<SpotSetting>,
    /// Whether `userdata` can name a file, as `userdata_file` does.
    pub userdata_may_be_path: bool,
    pub baking: Baking,
    pub read: fn(&NewMachine) -> LaunchSettings,
    /// Notes the mistakes of the cloud's providers, given the global settings.
    pub check_providers: fn(&[(&Provider, Section)], &Node),
    /// Notes where a machine's settings give another result than in salt-cloud.
    pub note_differences: fn(&Node, &Report),
}

impl CloudSettings {
    pub fn has_key(&self, key: &str) -> bool {
        self.keys.contains(key) && self.keys.split_ascii_whitespace().any(|own| own == key)
    }

    pub fn has_provider_key(&self, key: &str) -> bool {
        let lists = self.local_provider_keys.iter().chain([&self.provider_keys]);
        lists.flat_map(|keys| keys.split_whitespace()).any(|own| own == key)
    }
}

/// What `bake` means for the cloud's own keys.
pub struct Baking {
    /// Those that shape the disk, so that an image is good for one value of them.
    pub disk_keys: &'static str,
    /// Those that a builder does without: what only one instance can have, and what would outlast it.
    pub left_out: &'static str,
    /// Those that rule an image out.
    pub refused: &'static str,
}

/// What makes a machine a spot instance.
#[derive(Clone, Copy)]
pub struct SpotSetting {
    pub key: &'static str,
    pub usual: fn() -> serde_json::Value,
}

pub struct Regions {
    /// The keys that name a region. A map's `location`, and -L, stand for the first.
    pub keys: &'static [&'static str],
    pub default: Option<&'static str>,
    /// The region of a machine. Nothing if it is wrong, or is an address whose value is not known.
    pub of: fn(&Section) -> Option<String>,
    /// Whether a region from the command line has the shape of this cloud's. None if any name can be one.
    pub check: Option<CheckRegion>,
    /// What stands for all regions, if one listing covers them.
    pub every: Option<&'static str>,
}

type CheckRegion = fn(&str) -> Result<(), Problem>;

/// One machine, with all that does not depend on its cloud read already.
pub struct NewMachine<'a> {
    pub name: &'a str,
    pub profile: &'a str,
    /// Where the profile is named, if that is in a file.
    pub origin: Option<&'a Origin>,
    pub settings: &'a Section<'a>,
    /// Empty if it is not known.
    pub region: &'a str,
    pub user_data: Option<Vec<u8>>,
    /// None with `deploy: False`.
    pub deploy: Option<&'a Deploy>,
    /// With `enroll: user-data`, what the instance must run after its own user data.
    pub boot_script: Option<String>,
    /// Whether it is to become an image.
    pub is_builder: bool,
}

impl NewMachine<'_> {
    pub fn lacks(&self, key: &str, help: &str) {
        lacks(self.settings, self.profile, key, help);
    }

    /// The user data, with a note if it is more than the cloud takes.
    pub fn user_data(&self, cloud: &str, max_bytes: usize, help: &str) -> Option<Vec<u8>> {
        let bytes = self.user_data.clone()?;
        if bytes.len() > max_bytes {
            let message = format!("the user data has {} bytes, and {cloud} takes {max_bytes}", bytes.len());
            self.settings.fail(self.settings.user_data_key()?, message, help);
        }
        Some(bytes)
    }
}

/// Notes that a machine of `profile` needs `key`.
pub fn lacks(settings: &Section, profile: &str, key: &str, help: &str) {
    settings.fail(key, format!("{} `{key}`", lacking(profile)), help);
}

/// How the message starts that says that a profile is incomplete.
pub fn lacking(profile: &str) -> String {
    format!("profile `{profile}` has no")
}
