//! What an [operator](crate::operator) has vouched for.

use std::collections::BTreeSet;

use natron_salt_config::Node;
use natron_schemas::Digest;

pub enum Claim<'a> {
    Setting(&'a str, &'a Node),
    Address(&'a str),
    Template(&'a str),
    TemplatePath(&'a str),
}

impl Claim<'_> {
    /// Declarations keep these, so they must not change.
    pub fn digest(self) -> Digest {
        match self {
            Self::Setting(key, value) => Digest::of(&("setting", key, value.to_json())),
            Self::Address(address) => Digest::of(&("sdb", address)),
            Self::Template(text) => Digest::of(&("template", text)),
            Self::TemplatePath(path) => Digest::of(&("template path", path)),
        }
    }
}

#[derive(Clone, Default)]
pub struct Permits(pub BTreeSet<Digest>);

impl Permits {
    pub fn allow(&self, claim: Claim) -> bool {
        !self.0.is_empty() && self.0.contains(&claim.digest())
    }

    pub fn extend(&mut self, more: &Self) {
        self.0.extend(more.0.iter().cloned());
    }
}
