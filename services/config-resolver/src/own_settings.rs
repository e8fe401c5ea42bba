//! The `natron:` block of the cloud file. It holds the access rules, so whatever could hide a part of it is an error.

use std::path::Path;

use natron_access::Access;
use natron_salt_config::{ConfigDir, Loaded, Node, Problem, closest, yaml};
use natron_schemas::{
    Settings,
    internal::{groups::GroupSettings, notices::QueueSettings},
};
use natron_settings::section::shown_key;
use serde::de::DeserializeOwned;

use crate::keys;

const BLOCK: &str = "natron";
const RULES: &str = "access";
/// Endings that people give to YAML files, and that `cloud.conf.d/*.conf` passes over. Backups such as `.bak` are not meant.
const UNREAD_ENDINGS: [&str; 5] = ["", "yaml", "yml", "cfg", "txt"];

/// The whole cloud file, and every reason not to trust its `natron:` block.
pub fn load_cloud_file(config_dir: &Path) -> Result<(Node, Vec<Problem>), Problem> {
    let dir = ConfigDir::new(config_dir);
    let cloud = dir.cloud()?;
    let problems = problems(&dir, &cloud);
    Ok((cloud.settings, problems))
}

pub fn problems(dir: &ConfigDir, cloud: &Loaded) -> Vec<Problem> {
    let hiding = cloud.skipped.iter().filter(|file| file.may_mention(BLOCK) || file.may_mention(RULES));
    let mut problems: Vec<_> = hiding.map(|file| file.problem.clone()).collect();
    let block = cloud.settings.get(BLOCK);
    problems.extend(block.into_iter().flat_map(in_block));
    problems.extend(beside_block(&cloud.settings));
    if problems.is_empty() && block.and_then(|block| block.get(RULES)).is_none() {
        problems.extend(unread_rules(dir, &cloud.settings));
    }
    problems
}

/// Whether a top-level key of the cloud file is one that [`problems`] judges.
pub fn is_misplaced(cloud: &Node, key: &str, node: &Node) -> bool {
    // An sdb profile can have any name.
    if key == BLOCK || node.get("driver").is_some() {
        return false;
    }
    let is_outdented = (cloud.get(BLOCK).is_some() || key == RULES) && keys::natron().any(|own| own == key);
    is_outdented || (closest(key, [BLOCK]).is_some() && keys::natron().any(|own| node.get(own).is_some()))
}

fn beside_block(cloud: &Node) -> impl Iterator<Item = Problem> {
    cloud.entries().filter(|(key, node)| is_misplaced(cloud, key, node)).map(|(key, node)| {
        let problem = Problem::at(node.key_origin(), format!("`{key}` has no effect here"));
        problem.help(format!("indent it under `{BLOCK}:`")).suggest(key, [BLOCK])
    })
}

fn in_block(block: &Node) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (key, node) in block.entries() {
        let mistake = match key {
            RULES => Access::read(Some(&node.to_json())).err().map(|failure| failure.message),
            "groups" => {
                for (name, group) in node.entries() {
                    let mistake = mistake_in(group, |settings: GroupSettings| settings.check(name));
                    problems.extend(mistake.map(|why| Problem::at(group.key_origin(), why)));
                }
                mistake_in(node, |_: Settings| Ok(()))
            }
            "masters" => {
                problems.extend(crate::masters::read(node).err());
                None
            }
            "notices" => {
                mistake_in(node, |all: Vec<QueueSettings>| all.iter().try_for_each(QueueSettings::check))
            }
            _ if keys::natron().any(|known| known == key) => None,
            _ => {
                let message = format!("`{}` is not a setting of Natron", shown_key(key));
                problems.push(Problem::at(node.key_origin(), message).suggest(key, keys::natron()));
                None
            }
        };
        problems.extend(mistake.map(|why| Problem::at(node.key_origin(), why)));
    }
    problems
}

fn mistake_in<T: DeserializeOwned>(node: &Node, check: impl Fn(T) -> Result<(), String>) -> Option<String> {
    serde_json::from_value(node.to_json()).map_err(|error| error.to_string()).and_then(check).err()
}

/// Access rules that were written where nothing reads them, and so would leave Natron open.
fn unread_rules(dir: &ConfigDir, cloud: &Node) -> Vec<Problem> {
    let files = dir.path().join("cloud.conf.d").read_dir().into_iter().flatten().flatten();
    let passed_over = files.map(|file| file.path()).filter(|path| {
        let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let ending = path.extension().unwrap_or_default();
        !is_hidden && UNREAD_ENDINGS.iter().any(|unread| ending == *unread)
    });
    let mut documents: Vec<_> = passed_over.filter_map(|path| yaml::read(&path).ok()).collect();
    documents.extend(dir.master().ok().map(|master| master.settings));
    let help =
        format!("they belong under `{BLOCK}:` and `{RULES}:`, in the cloud file or in cloud.conf.d/*.conf");
    let found = documents.iter().chain([cloud]).filter_map(rules_in);
    found
        .map(|rules| Problem::at(rules.key_origin(), "these access rules are not in force").help(&help))
        .collect()
}

fn rules_in(node: &Node) -> Option<&Node> {
    if node.items().iter().any(|rule| rule.get("who").is_some() && rule.get("may").is_some()) {
        return Some(node);
    }
    node.entries().find_map(|(_, inner)| rules_in(inner))
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULE: &str = "[{who: [ada], may: all}]";

    /// The rules in force, or the problems.
    fn load(files: &[(&str, &[u8])]) -> Result<usize, String> {
        crate::register(vec![&crate::tests::cloud::SETTINGS]);
        let etc = tempfile::tempdir().unwrap();
        std::fs::create_dir(etc.path().join("cloud.conf.d")).unwrap();
        for (name, text) in files {
            let text = text.iter().flat_map(|byte| if *byte == b'R' { RULE.into() } else { vec![*byte] });
            std::fs::write(etc.path().join(name), text.collect::<Vec<u8>>()).unwrap();
        }
        let (cloud, problems) = load_cloud_file(etc.path()).map_err(|problem| problem.to_string())?;
        match problems.first() {
            Some(problem) => Err(problem.to_string()),
            None => {
                Ok(cloud.get(BLOCK).and_then(|block| block.get(RULES)).map_or(0, |all| all.items().len()))
            }
        }
    }

    #[test]
    fn a_slip_that_would_hide_the_rules_is_an_error() {
        let slips: [(&str, &[u8], &str); 11] = [
            ("cloud", b"natron: {acess: R}", "did you mean `access`"),
            ("cloud", b"natron:\naccess: R", "indent it"),
            ("cloud", b"natron: {sweep_seconds: 5}\ninstallation: prod", "indent it"),
            ("cloud", b"natorn: {access: R}", "did you mean `natron`"),
            ("cloud", b"natron: {http: {listen: 1, access: R}}", "not in force"),
            ("cloud", b"natron:\n  access:", "it is empty"),
            ("master", b"natron: {access: R}", "not in force"),
            ("cloud.conf.d/access.yaml", b"natron: {access: R}", "not in force"),
            ("cloud.conf.d/a.conf", b"# Zo\xeb\nnatron: {access: R}", "save the file as UTF-8"),
            ("cloud.conf.d/a.conf", b" natron:\n\taccess: R", "a.conf:2"),
            ("cloud.conf.d/a.conf", b"natron: R", "should be a mapping"),
        ];
        for (name, text, expected) in slips {
            let problem = load(&[(name, text)]).expect_err(expected);
            assert!(problem.contains(expected), "{problem}");
        }
    }

    #[test]
    fn a_later_file_erases_no_rule() {
        let rules = ("cloud.conf.d/a.conf", &b"natron: {access: R}"[..]);
        assert_eq!(load(&[rules, ("cloud.conf.d/b.conf", b"natron:\n#  sweep_seconds: 5")]), Ok(1));
        assert_eq!(load(&[("cloud", rules.1), ("cloud.conf.d/b.conf", b"natron:")]), Ok(1));
        let including = ("cloud.conf.d/a.conf", &b"include: ../more\nnatron: {access: R}"[..]);
        assert_eq!(load(&[including, ("more", b"natron: {sweep_seconds: 5}")]), Ok(1));
        assert_eq!(load(&[rules, ("cloud.conf.d/wip.conf", b"minion: [")]), Ok(1));
    }
}
