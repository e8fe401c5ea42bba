//! Snapshots of profiles, for fleets. A request names one as `PROFILE@DIGEST`.
//!
//! A snapshot has the merged settings of the files, the content of every file that they name, and a fleet's overrides.
//! Credentials, SSH keys and `sdb://` values are still read for each machine. Only this service writes the bucket, so
//! a snapshot is as trusted as the files were.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use natron_bus::{Bucket, Bus};
use natron_salt_config::{Node, Origin, Problem, Profile};
use natron_schemas::{
    Audience, Content, Digest, Failure, Sealable, Sealed, Settings, code, request::MapEntry,
};
use natron_settings::sdb;
use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::declared::Declared;
use crate::entry::{self, ATTACHMENTS, Entry};
use crate::inputs::Input;
use crate::{clouds, machine::Machine};

#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    profile: String,
    settings: Settings,
    /// They came with a request, and are screened again at each use.
    overrides: Settings,
    files: BTreeMap<PathBuf, Content>,
    pub declared: Declared,
}

impl Sealable for Snapshot {
    const AUDIENCE: Audience = Audience::Resolver;
}

/// A snapshot, ready for resolving.
#[derive(Clone)]
pub struct PinnedProfile {
    pub profile: Profile,
    pub files: HashMap<PathBuf, Input>,
}

impl Snapshot {
    pub fn of(config: &Config, machine: &Machine) -> Result<Self, Problem> {
        if machine.launch.is_none() || machine.instance_id.is_some() {
            return Err(Problem::new(format!(
                "profile `{}` launches nothing, so it cannot make a fleet",
                machine.profile
            )));
        }
        let profile = config.profiles.find(&machine.profile)?;
        let provider =
            config.providers.find(&format!("{}:{}", machine.site.provider, machine.site.driver))?;
        let bare = Entry::new("", "", Node::empty_map(&profile.origin));
        let own_files = machine
            .inputs
            .iter()
            .filter_map(|(_, file)| Some((file.path.clone()?, Bus::content_of(&file.bytes))));
        let request = machine.declaration.first().map(|part| part.clone().into_entry(&HashMap::new()));
        Ok(Self {
            profile: machine.profile.clone(),
            settings: entry::wire_settings(&config.merge(provider, profile, &bare)),
            overrides: request.map(|entry| entry.overrides).unwrap_or_default(),
            files: own_files.collect(),
            declared: machine.declared.clone(),
        })
    }

    pub fn name(&self) -> String {
        format!("{}@{}", self.profile, Digest::of(self))
    }

    pub async fn store(&self, bus: &Bus, machine: &Machine) -> Result<(), Failure> {
        for (_, file) in machine.inputs.iter().filter(|(_, file)| file.path.is_some()) {
            bus.stash_in(Bucket::Profiles, &file.bytes).await?;
        }
        bus.store(Bucket::Profiles).put(Digest::of(self).as_str(), &bus.seal(self).await?).await
    }

    pub async fn load(bus: &Bus, name: &str) -> Result<Self, Failure> {
        let (profile, digest) = entry::split_pin(name);
        let stored = bus.store::<Sealed<Self>>(Bucket::Profiles).get(digest.unwrap_or("none")).await?.value;
        let message = format!("the stored copy of profile `{profile}` is gone; apply its fleet again");
        let snapshot = match stored {
            Some(stored) => Some(bus.open(&stored).await?),
            None => None,
        };
        // The access rules go by the name, so another profile's digest must not pass under it.
        snapshot
            .filter(|it| it.profile == profile)
            .ok_or_else(|| Failure::new(code::UNKNOWN_PROFILE, message))
    }
}

/// If the entries name a snapshot, puts its overrides under theirs and returns the rest of it.
pub async fn expand(bus: &Bus, entries: &mut [MapEntry]) -> Result<Option<PinnedProfile>, Failure> {
    let Some(name) = entries.iter().map(|it| it.profile.clone()).find(|it| entry::split_pin(it).1.is_some())
    else {
        return Ok(None);
    };
    if entries.iter().any(|entry| entry.profile != name) {
        return Err(Failure::new(
            code::BAD_REQUEST,
            "a request that uses a fleet's stored profile can use no other",
        ));
    }
    let Snapshot { profile, settings, mut overrides, files: contents, .. } =
        Snapshot::load(bus, &name).await?;
    for entry in entries {
        let own = std::mem::replace(&mut entry.overrides, overrides.clone());
        entry.overrides.extend(own);
        // Once is enough for a whole request.
        overrides.remove(ATTACHMENTS);
    }
    let mut files = HashMap::new();
    for (path, content) in contents {
        let bytes = bus.fetch_from(Bucket::Profiles, &content).await?;
        files.insert(path.clone(), Input::new(&path.display().to_string(), bytes, Some(path)));
    }
    let origin = Origin::named(format!("the stored copy of profile {profile}"));
    let mut settings = Node::from_json(&settings.into(), &origin);
    entry::restore_keys(&mut settings);
    let provider = settings.get("provider").and_then(Node::text).unwrap_or_default();
    Ok(Some(PinnedProfile {
        profile: Profile { name: profile, provider, parent: None, settings, origin },
        files,
    }))
}

/// For each of the machine's subnets or zones, the overrides that try that one first.
pub fn places(machine: &Machine) -> Vec<Settings> {
    let cloud = clouds::all().filter(|cloud| cloud.driver == machine.site.driver);
    let mut lists = cloud
        .flat_map(|cloud| cloud.spread_keys.split_whitespace())
        .filter_map(|key| Some((key, machine.settings.get(key)?)));
    let Some((key, list)) = lists.find(|(_, list)| list.items().len() > 1 && sdb::addresses(list).is_empty())
    else {
        return Vec::new();
    };
    let items = list.items();
    let starting_at = |first| items.iter().cycle().skip(first).take(items.len()).map(Node::text).collect();
    (0..items.len()).map(|first| Settings::from_iter([(key.to_owned(), starting_at(first))])).collect()
}

/// Its list of sizes, if it has one that may be shown.
pub fn sizes(machine: &Machine) -> Vec<String> {
    let list = machine.settings.get("size").filter(|list| sdb::addresses(list).is_empty());
    list.map(|list| list.items().iter().filter_map(|size| size.text()).collect()).unwrap_or_default()
}
