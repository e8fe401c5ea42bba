//! The names of Salt masters.

use std::fmt;

use crate::prelude::*;

/// The name of a master, or of a cluster. The default is the master of a bus that has only one.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct MasterName(String);

/// No name that a user can give starts so.
const UNNAMED: &str = "_unnamed";

impl MasterName {
    /// A name as a user gives it.
    pub fn new(name: &str) -> Result<Self, String> {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        if !is_plain || name.len() > 32 || !name.starts_with(|first: char| first.is_ascii_alphanumeric()) {
            return Err(format!(
                "{name:?} cannot name a master: use up to 32 letters, digits, '_' and '-', and begin with a letter or digit"
            ));
        }
        Ok(Self(name.into()))
    }

    pub fn is_named(&self) -> bool {
        self.0 != UNNAMED
    }

    /// As events and listings give it, which leave out a master that has no name.
    pub fn shown(&self) -> Option<Self> {
        self.is_named().then(|| self.clone())
    }

    /// For messages.
    pub fn in_words(&self) -> String {
        if self.is_named() { format!("the master {self}") } else { "the master".into() }
    }
}

impl Default for MasterName {
    fn default() -> Self {
        Self(UNNAMED.into())
    }
}

impl TryFrom<String> for MasterName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        if name == UNNAMED { Ok(Self(name)) } else { Self::new(&name) }
    }
}

impl fmt::Display for MasterName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&self.0)
    }
}

/// The named masters of a machine, or of a bus. With none, there is the one that has no name.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Masters(pub Vec<MasterName>);

impl Masters {
    /// At least one.
    pub fn each(&self) -> Vec<MasterName> {
        if self.0.is_empty() { vec![MasterName::default()] } else { self.0.clone() }
    }

    pub fn are_several(&self) -> bool {
        self.0.len() > 1
    }

    /// These, and after them those of `others` that are not among them.
    pub fn and(&self, others: &Self) -> Self {
        let more = others.0.iter().filter(|other| !self.0.contains(other));
        Self(self.0.iter().chain(more).cloned().collect())
    }
}

impl From<MasterName> for Masters {
    fn from(master: MasterName) -> Self {
        Self(Vec::from_iter(master.shown()))
    }
}

/// As `a,b`.
impl fmt::Display for Masters {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&Vec::from_iter(self.0.iter().map(|name| name.0.as_str())).join(","))
    }
}
