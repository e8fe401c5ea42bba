//! The rule files, and what a rule makes of an event. Nothing here has an effect.

mod action_template;
mod comparison;
mod condition;
mod number;
mod rule;
mod tags;
mod template;
#[cfg(test)]
mod tests;
mod wait;

use std::{
    collections::BTreeMap,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::Arc,
};

use natron_salt_config::{Node, Problem, file, yaml};
use natron_schemas::Time;

pub use self::number::parse_duration;
pub(crate) use self::{
    rule::{Reaction, Rule},
    wait::{Unless, Wait},
};
use crate::Trigger;

const FOLDER: &str = "natron.reactor.d";

/// The text of each rule file, or why it cannot be read.
#[derive(PartialEq)]
pub(crate) struct Files(BTreeMap<PathBuf, Result<String, String>>);

impl Files {
    pub fn read(config_dir: &Path) -> Self {
        let folder = config_dir.join(FOLDER);
        let entries = match fs::read_dir(&folder) {
            Ok(entries) => entries.flatten(),
            Err(error) if error.kind() == ErrorKind::NotFound => return Self(BTreeMap::new()),
            Err(error) => {
                return Self([(folder.clone(), Err(file::unreadable(&folder, &error).to_string()))].into());
            }
        };
        let is_rules = |name: &str| name.ends_with(".conf") && !name.starts_with('.');
        let paths =
            entries.filter(|entry| is_rules(&entry.file_name().to_string_lossy())).map(|entry| entry.path());
        Self(
            paths.map(|path| (path.clone(), file::read_text(&path).map_err(|why| why.to_string()))).collect(),
        )
    }
}

#[derive(Default)]
pub struct Rules {
    /// By name, each with its file.
    all: BTreeMap<String, (PathBuf, Arc<Rule>)>,
    /// Each takes out one rule, or one file, and leaves the others.
    pub problems: Vec<Problem>,
}

impl Rules {
    /// Reads `natron.reactor.d/*.conf`.
    pub fn load(config_dir: &Path) -> Self {
        Self::default().reloaded(&Files::read(config_dir))
    }

    /// What an edit has broken stays as it was, so that a slip in an editor loses no event.
    pub(crate) fn reloaded(&self, files: &Files) -> Self {
        let mut next = Self::default();
        for (path, text) in &files.0 {
            match text.clone().map_err(Problem::new).and_then(|text| document(path, text)) {
                Ok(document) => document.entries().for_each(|(key, rule)| next.add(path, key, rule, self)),
                Err(problem) => {
                    next.problems.push(problem);
                    let before = self.all.iter().filter(|(_, (file, _))| file.starts_with(path));
                    next.all.extend(before.map(|(name, rule)| (name.clone(), rule.clone())));
                }
            }
        }
        next
    }

    fn add(&mut self, path: &Path, key: &str, node: &Node, before: &Self) {
        let name = node.key_text(key);
        if let Some((_, first)) = self.all.get(&name) {
            let message = format!("the rule `{name}` is already defined at {}", first.origin);
            return self.problems.push(Problem::at(node.key_origin(), message).help("rename one of them"));
        }
        let rule = Rule::parse(&name, node).map(Arc::new).map_err(|problem| {
            self.problems.push(Problem { message: format!("rule `{name}`: {}", problem.message), ..problem });
        });
        if let Some(rule) = rule.ok().or_else(|| before.get(&name).cloned()) {
            self.all.insert(name, (path.to_owned(), rule));
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.all.keys().map(String::as_str)
    }

    /// Whether any rule's `on` matches.
    pub fn listen_for(&self, trigger: &Trigger) -> bool {
        self.matching(trigger).next().is_some()
    }

    /// When the event with this tag next comes, if it is that of a rule's `cron`.
    pub fn next_time_of(&self, tag: &str) -> Option<Time> {
        self.get(tag.strip_prefix("cron/")?)?.schedule.as_ref()?.next_after(Time::now())
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Arc<Rule>> {
        self.all.get(name).map(|(_, rule)| rule)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Rule> {
        self.all.values().map(|(_, rule)| &**rule)
    }

    /// Those with `after` or `unless`.
    pub(crate) fn waiting(&self) -> impl Iterator<Item = (&Rule, &Wait)> {
        self.iter().filter_map(|rule| Some((rule, rule.wait.as_ref()?)))
    }

    pub(crate) fn matching(&self, trigger: &Trigger) -> impl Iterator<Item = &Rule> {
        self.iter().filter(|rule| rule.matches(trigger))
    }
}

fn document(path: &Path, text: String) -> Result<Node, Problem> {
    let document = yaml::parse(&path.display().to_string(), text)?;
    if document.as_map().is_none() && !document.is_null() {
        let message = format!("the file should map names to rules, but holds {}", document.kind());
        return Err(Problem::at(&document.origin, message));
    }
    Ok(document)
}

/// A mapping that may hold only the given keys.
struct Fields<'a> {
    node: &'a Node,
    what: &'a str,
}

impl<'a> Fields<'a> {
    fn new(node: &'a Node, what: &'a str, known: &[&str]) -> Result<Self, Problem> {
        let listed = || format!("it takes {}", known.join(", "));
        if node.as_map().is_none() {
            let message = format!("{what} should be a mapping, not {}", node.kind());
            return Err(Problem::at(node.key_origin(), message).help(listed()));
        }
        for (key, value) in node.entries() {
            let key = value.key_text(key);
            if !known.contains(&key.as_str()) {
                let problem = Problem::at(value.key_origin(), format!("{what} has no setting `{key}`"));
                return Err(problem.help(listed()).suggest(&key, known.iter().copied()));
            }
            // An empty `when:` or `limit:` must not quietly mean "always".
            if value.is_null() {
                let problem = Problem::at(value.key_origin(), format!("`{key}` is empty"));
                return Err(problem.help("fill it in, or remove it"));
            }
        }
        Ok(Self { node, what })
    }

    /// By the key as it was written: to YAML 1.1, `on` is a boolean.
    fn get(&self, name: &str) -> Option<&'a Node> {
        let mut values = self.node.entries().filter(|(key, value)| value.key_text(key) == name);
        values.next().map(|(_, value)| value).filter(|value| !value.is_null())
    }

    fn require(&self, name: &str) -> Result<&'a Node, Problem> {
        self.get(name)
            .ok_or_else(|| Problem::at(self.node.key_origin(), format!("{} needs `{name}`", self.what)))
    }
}
