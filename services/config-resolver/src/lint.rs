//! Keys that would be ignored without a word.

use natron_access::Access;
use natron_salt_config::{Node, Problem};
use natron_schemas::{
    Settings,
    internal::{groups::GroupSettings, notices::QueueSettings},
};
use natron_settings::{CloudSettings, Section, sdb, section::shown_key};
use serde::de::DeserializeOwned;

use crate::clouds;
use crate::keys::{self, Kind};

#[derive(Clone, Copy, PartialEq)]
pub enum Layer {
    Cloud,
    Provider,
    Machine,
}

/// A warning for each top-level key of `settings` that has no effect there.
pub fn keys(settings: &Node, layer: Layer) -> impl Iterator<Item = Problem> {
    settings.entries().filter_map(move |(key, node)| {
        let ignored =
            |help: &str| Problem::at(node.key_origin(), format!("`{key}` has no effect here")).help(help);
        let problem = match keys::kind(key) {
            _ if key == "master" && node.as_str().is_some() && sdb::address(node).is_none() => {
                ignored("the address of the master belongs under `minion:`")
            }
            Some(Kind::Ignored(why)) => ignored(why),
            Some(Kind::Provider) if layer != Layer::Provider => ignored("it belongs in a provider"),
            Some(Kind::Global) if layer != Layer::Cloud => ignored("it belongs in the cloud file"),
            Some(_) => return None,
            None if layer == Layer::Cloud && node.get("driver").is_some() => return None,
            None if layer == Layer::Cloud
                && keys::is_of_daemon(key)
                && !keys::MINION_OPTIONS.contains(&key) =>
            {
                return None;
            }
            None => unknown(key, node),
        };
        Some(problem.warning())
    })
}

/// The same for the `natron:` block of the cloud file.
pub fn natron_block(cloud: &Node) -> Vec<Problem> {
    let Some(block) = cloud.get("natron") else { return Vec::new() };
    if block.as_map().is_none() {
        return vec![Problem::at(
            &block.origin,
            format!("`natron` should be a mapping, not {}", block.kind()),
        )];
    }
    let unknown = block.entries().filter(|(key, _)| !keys::natron().any(|other| other == *key));
    let problem = |(key, node): (&str, &Node)| {
        Problem::at(node.key_origin(), format!("`{}` is not a setting of Natron", shown_key(key)))
            .suggest(key, keys::natron())
            .warning()
    };
    // `get` would pass over an empty one.
    let access = block.entries().find(|(key, _)| *key == "access").and_then(|(_, rules)| {
        Some(Problem::at(rules.key_origin(), Access::read(Some(&rules.to_json())).err()?.message))
    });
    unknown.map(problem).chain(groups_and_queues(block)).chain(access).collect()
}

/// The fleet-controller would refuse to start with these.
fn groups_and_queues(block: &Node) -> Vec<Problem> {
    fn judge<T: DeserializeOwned>(node: &Node, check: impl Fn(T) -> Result<(), String>) -> Option<Problem> {
        let read = serde_json::from_value(node.to_json()).map_err(|error| error.to_string());
        read.and_then(check).err().map(|why| Problem::at(node.key_origin(), why))
    }
    let (groups, queues) =
        (block.get("groups").filter(|it| !it.is_null()), block.get("notices").filter(|it| !it.is_null()));
    let mut problems = Vec::new();
    problems.extend(groups.and_then(|all| judge(all, |_: Settings| Ok(()))));
    for (name, group) in groups.iter().flat_map(|all| all.entries()) {
        problems.extend(judge(group, |settings: GroupSettings| settings.check(name)));
    }
    let check = |queues: Vec<QueueSettings>| queues.iter().try_for_each(QueueSettings::check);
    problems.extend(queues.and_then(|all| judge(all, check)));
    problems
}

fn unknown(key: &str, node: &Node) -> Problem {
    let is_minions = keys::MINION_OPTIONS.contains(&key);
    let what = match key {
        _ if is_minions => "is an option of the minion",
        _ if keys::is_of_other_driver(key) => "is read by drivers that Natron lacks",
        _ if keys::is_of_daemon(key) => "is an option of Salt's master or minion",
        _ => "is not a setting",
    };
    let problem =
        Problem::at(node.key_origin(), format!("`{}` {what}, so only templates see it", shown_key(key)));
    if is_minions {
        return problem.help("it belongs under `minion:`").warning();
    }
    problem.suggest(key, keys::names()).warning()
}

/// Those of [`keys`] that are probably slips, and so worth a word before every launch.
pub fn slips(settings: &Node) -> impl Iterator<Item = Problem> {
    let unknown_keys = settings.entries().filter(|(key, _)| keys::kind(key).is_none());
    unknown_keys.map(|(key, node)| unknown(key, node)).filter(|problem| problem.help.is_some())
}

/// Warns of other clouds' keys, such as `tag` for `tags`, which would be dropped without a word.
pub fn foreign_keys(settings: &Section, cloud: &CloudSettings) {
    let own = || cloud.keys.split_whitespace();
    let written = settings.node.entries().map(|(key, _)| key);
    for key in written.filter(|key| settings.has(key) && clouds::is_foreign(key, Some(cloud))) {
        let problem = Problem::at(settings.origin(key), format!("`{key}` has no effect on {}", cloud.title));
        settings.report.add(problem.suggest(key, own()).warning());
    }
}
