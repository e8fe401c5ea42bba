//! The templates of fleets' revisions. They hold a copy of the profile, so that later edits do not reach the members.

use std::{collections::HashMap, path::PathBuf};

use natron_salt_config::{Node, Origin, Problem, Profile};
use natron_schemas::{Code, Failure, Settings, TemplateId, internal::resolve::Markets, request::MapEntry};
use natron_settings::{SpotSetting, sdb};

use super::{Drafts, ProfileCopy, Reader, Template};
use crate::{
    clouds,
    config::Config,
    entry::{self, Entry},
    inputs::{Attachments, Input},
    machine::Machine,
};

/// A revision's template, ready for resolving.
#[derive(Clone)]
pub struct PinnedProfile {
    pub template: TemplateId,
    pub profile: Profile,
    pub files: HashMap<PathBuf, Input>,
    pub attachments: Attachments,
}

/// The template of a revision whose members are like this machine.
pub fn draft(config: &Config, machine: &Machine) -> Result<(TemplateId, Drafts), Problem> {
    if machine.launch.is_none() || machine.instance_id.is_some() {
        let message = format!("profile `{}` launches nothing, so it cannot make a fleet", machine.profile);
        return Err(Problem::new(message));
    }
    let profile = config.profiles.find(&machine.profile)?;
    let provider = config.providers.find(&format!("{}:{}", machine.site.provider, machine.site.driver))?;
    let bare = Entry::new("", "", Node::empty_map(&profile.origin));
    let mut drafts = Drafts::default();
    let own_files =
        machine.inputs.iter().filter_map(|(_, file)| Some((file.path.clone()?, drafts.add_file(file))));
    let copy = ProfileCopy {
        files: own_files.collect(),
        settings: entry::wire_settings(&config.merge(provider, profile, &bare)),
    };
    let own_part = &machine.parts[..machine.parts.len().min(1)];
    let template = Template { profile: Some(copy), ..drafts.template_of(own_part, &machine.baseline) };
    Ok((drafts.add(template), drafts))
}

/// Puts the revision's overrides under those of the entries, and returns the rest of it.
pub async fn expand(
    reader: &mut Reader<'_>,
    id: &TemplateId,
    entries: &mut [MapEntry],
) -> Result<PinnedProfile, Failure> {
    let template = reader.template(id).await?;
    let attachments = reader.attachments(&template).await?;
    let parts = template.entries.into_iter().next().zip(template.profile);
    // The access rules go by the profile's name, so another profile's template must not pass under it.
    let Some((MapEntry { profile, overrides, .. }, ProfileCopy { settings, files: contents })) =
        parts.filter(|(own, _)| entries.iter().all(|entry| entry.profile == own.profile))
    else {
        return Err(Failure::new(
            Code::BadRequest,
            "a request with a fleet's template can use only that fleet's profile",
        ));
    };
    for entry in entries {
        let own = std::mem::replace(&mut entry.overrides, overrides.clone());
        entry.overrides.extend(own);
    }
    let mut files = HashMap::new();
    for (path, content) in contents {
        files.insert(path.clone(), reader.file(&path.display().to_string(), &content, Some(path)).await?);
    }
    let origin = Origin::named(format!("the stored copy of profile {profile}"));
    let mut settings = Node::from_json(&settings.into(), &origin);
    entry::restore_keys(&mut settings);
    let provider = settings.get("provider").and_then(Node::text).unwrap_or_default();
    let profile = Profile { name: profile, provider, parent: None, settings, origin };
    Ok(PinnedProfile { template: id.clone(), profile, files, attachments })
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

/// A profile's own terms for spot instances, such as the highest price, hold for a fleet's too.
pub fn markets(machine: &Machine) -> Option<Markets> {
    let SpotSetting { key, usual } = clouds::of_driver(machine.site.driver)?.spot?;
    let mut spot = Settings::new();
    if machine.settings.get(key).is_none() {
        spot.insert(key.into(), usual());
    }
    let on_demand = Settings::from_iter([(key.into(), serde_json::Value::Null)]);
    Some(Markets { spot, on_demand })
}
