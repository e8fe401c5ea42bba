//! Typed access to a mapping of settings. A wrong value is noted and read as absent, so that reading goes on.

use std::{fmt::Display, ops::RangeInclusive};

use natron_salt_config::{Node, Origin, Problem, Severity, Value};

use crate::{
    report::Report,
    sdb::{self, Sdb},
};

/// Keys that become files on the machine, and so hold whatever the user likes.
pub const FREE_FORM: [&str; 3] = ["minion", "grains", "master"];

pub struct Section<'a> {
    pub node: Node,
    pub report: &'a Report,
    /// Absent below the top level, where addresses have been replaced already.
    sdb: Option<&'a Sdb<'a>>,
}

impl<'a> Section<'a> {
    pub fn new(node: Node, sdb: &'a Sdb<'a>, report: &'a Report) -> Self {
        Self { node, report, sdb: Some(sdb) }
    }

    /// `node` as a section of its own, if it is a mapping. Messages call it `what`.
    pub fn within(&self, what: &str, node: &Node) -> Option<Section<'a>> {
        if node.as_map().is_none() {
            return self.refuse(node, format!("{what} should be a mapping, not {}", node.kind()));
        }
        Some(Section { node: node.clone(), report: self.report, sdb: None })
    }

    pub fn section(&self, key: &str) -> Option<Section<'a>> {
        self.within(&format!("`{key}`"), &self.get(key)?)
    }

    /// The mappings listed under `key`.
    pub fn sections(&self, key: &str) -> Vec<Section<'a>> {
        let what = format!("an entry of `{key}`");
        self.items(key).iter().filter_map(|item| self.within(&what, item)).collect()
    }

    pub fn has(&self, key: &str) -> bool {
        self.node.get(key).is_some_and(|node| !node.items().is_empty() && node.as_str() != Some(""))
    }

    /// For a key that is True, False or a mapping of details: whether it is on.
    pub fn flag_or_section(&self, key: &str) -> bool {
        self.node.get(key).is_some_and(|node| node.as_bool().unwrap_or(!node.is_null()))
    }

    /// Only what is asked for is fetched from sdb.
    pub fn get(&self, key: &str) -> Option<Node> {
        let node = self.node.get(key)?;
        Some(self.sdb.map_or_else(|| node.clone(), |sdb| sdb.substitute(node, FREE_FORM.contains(&key))))
    }

    pub fn items(&self, key: &str) -> Vec<Node> {
        self.get(key).map(|node| node.items().to_vec()).unwrap_or_default()
    }

    /// Where `key` is set, or else where this section starts.
    pub fn origin(&self, key: &str) -> &Origin {
        self.node.get(key).map_or(self.node.key_origin(), Node::key_origin)
    }

    /// Notes a problem with `key`, or with its absence.
    pub fn fail(&self, key: &str, message: impl Into<String>, help: impl Into<String>) {
        self.report.add(Problem::at(self.origin(key), message).help(help));
    }

    /// Notes that `node` is wrong, unless it is an address whose value is not known.
    pub fn refuse<T>(&self, node: &Node, message: impl Into<String>) -> Option<T> {
        self.refuse_with(node, Problem::new(message))
    }

    pub fn refuse_with<T>(&self, node: &Node, problem: Problem) -> Option<T> {
        if sdb::address(node).is_none() {
            self.report.add(Problem { origin: Some(node.origin.clone()), ..problem });
        }
        None
    }

    pub fn text_of(&self, key: &str, node: &Node) -> Option<String> {
        node.text().or_else(|| self.refuse(node, format!("`{key}` should be text, not {}", node.kind())))
    }

    /// Empty text counts as absent, and a list of one as its member.
    pub fn text(&self, key: &str) -> Option<String> {
        let node = self.get(key)?;
        let node = if let [only] = node.items() { only } else { &node };
        self.text_of(key, node).filter(|text| !text.is_empty())
    }

    /// A list of texts, or a single one.
    pub fn texts(&self, key: &str) -> Vec<String> {
        let texts = self.items(key).into_iter().filter_map(|item| self.text_of(key, &item));
        texts.filter(|text| !text.is_empty()).collect()
    }

    /// Like [`Section::texts`], for ids that start with `prefix`. `instead` is the key that takes names.
    pub fn ids(&self, key: &str, prefix: &str, instead: Option<&str>) -> Vec<String> {
        let id = |item: &Node| {
            self.text_of(key, item)?
                .trim()
                .strip_prefix(prefix)
                .map(|rest| format!("{prefix}{rest}"))
                .or_else(|| {
                    let problem = Problem::new(format!(
                        "`{key}` takes an id such as {prefix}0abc, not {}",
                        shown(item)
                    ));
                    let help = instead.map(|instead| format!("a name goes under `{instead}`"));
                    self.refuse_with(item, Problem { help, ..problem })
                })
        };
        self.items(key).iter().filter_map(id).collect()
    }

    pub fn id(&self, key: &str, prefix: &str) -> Option<String> {
        self.text(key).and_then(|_| self.ids(key, prefix, None).pop())
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        let node = self.get(key)?;
        node.as_bool()
            .or_else(|| self.refuse(&node, format!("`{key}` should be True or False, not {}", shown(&node))))
    }

    pub fn number<T>(&self, key: &str, range: RangeInclusive<T>) -> Option<T>
    where
        T: TryFrom<i128> + PartialOrd + Display,
    {
        let node = self.get(key)?;
        let number = node.as_int().and_then(|number| T::try_from(number).ok());
        number.filter(|number| range.contains(number)).or_else(|| {
            let least = range.start();
            let most = range.end();
            let found = shown(&node);
            self.refuse(
                &node,
                format!("`{key}` should be a whole number from {least} to {most}, not {found}"),
            )
        })
    }

    pub fn seconds(&self, key: &str, default: u64) -> u64 {
        self.number(key, 1..=7 * 24 * 3600).unwrap_or(default)
    }

    pub fn choice(&self, key: &str, choices: &[&'static str]) -> Option<&'static str> {
        let text = self.text(key)?;
        let node = self.get(key)?;
        choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(text.trim())).or_else(|| {
            let message = format!("`{key}` should be one of {}, not {}", choices.join(", "), shown(&node));
            self.refuse_with(&node, Problem::new(message).suggest(&text, choices.iter().copied()))
        })
    }

    /// The entries of a mapping of text to text, each as it was written. A key with no value has empty text.
    pub fn pairs(&self, key: &str) -> Vec<(String, String, Node)> {
        let pair = |(name, node): (&str, &Node)| {
            let text =
                if node.is_null() { String::new() } else { self.text_of(&format!("{key}.{name}"), node)? };
            Some((node.key_text(name), text, node.clone()))
        };
        let sections = self.sections(key);
        sections.iter().flat_map(|section| section.node.entries().filter_map(pair)).collect()
    }

    /// The key that the user data comes from.
    pub fn user_data_key(&self) -> Option<&'static str> {
        ["userdata_file", "userdata"].into_iter().find(|key| self.has(key))
    }

    /// Notes each key that is not among the space-separated `known`.
    pub fn expect_keys(&self, what: &str, known: &str, severity: Severity) {
        let known = known.split_whitespace();
        for (key, node) in self.node.entries().filter(|(key, _)| !known.clone().any(|other| other == *key)) {
            let problem =
                Problem::at(node.key_origin(), format!("`{}` is not a setting of {what}", shown_key(key)));
            self.report.add(Problem { severity, ..problem.suggest(key, known.clone()) });
        }
    }
}

/// A value as messages may quote it.
pub fn shown(node: &Node) -> String {
    match (&node.value, node.text()) {
        _ if node.confidential => "the secret that sdb holds".into(),
        (Value::Text(text), _) if text.len() > 80 => "this long text".into(),
        (_, Some(text)) => format!("`{}`", text.escape_debug()),
        (_, None) => node.kind().into(),
    }
}

/// An unknown key as messages may quote it. With the space left out, as in `key:abc`, it holds its value too.
pub fn shown_key(written: &str) -> String {
    written.split_once([':', '=', ' ']).map_or_else(|| written.to_owned(), |(key, _)| format!("{key}..."))
}
