//! What guards a machine, as its tag in the cloud says it, so that it outlives Natron's records.

use crate::prelude::*;

/// A longer owner is left out, since every cloud limits a tag.
const LONGEST_OWNER: usize = 170;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Guards {
    #[serde(default, skip_serializing_if = "is_default")]
    pub owner: Owner,
    /// The [`map_mark`](crate::internal::machine::map_mark) of the map that owns it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub protected: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub expires: Option<Time>,
    /// It was left half made.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed: bool,
    /// Those that have its key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub masters: Masters,
    /// If its image is a baked one: the [`base_mark`](crate::internal::images::base_mark) of the profile's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub base_image: Option<String>,
    /// It is one of its fleet's spares.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spare: bool,
}

impl Guards {
    /// A stored format: `protected failed spare base:MARK expires:MILLISECONDS masters:A,B from:MARK owner:map:site.map`.
    /// The owner may have spaces.
    pub fn to_tag(&self) -> String {
        let has_owner = self.owner.is_named() && self.owner.as_str().len() <= LONGEST_OWNER;
        let masters = format!("masters:{}", self.masters);
        let has_masters =
            !self.masters.0.is_empty() && masters.len() + self.owner.as_str().len() < LONGEST_OWNER;
        let words = [
            self.protected.then(|| "protected".to_owned()),
            self.failed.then(|| "failed".to_owned()),
            self.spare.then(|| "spare".to_owned()),
            self.base_image.as_ref().map(|mark| format!("base:{mark}")),
            self.expires.map(|at| format!("expires:{}", at.0)),
            has_masters.then_some(masters),
            self.source.as_ref().filter(|_| has_owner).map(|mark| format!("from:{mark}")),
            has_owner.then(|| format!("owner:{}", self.owner.as_str())),
        ];
        Vec::from_iter(words.into_iter().flatten()).join(" ")
    }

    pub fn from_tag(tag: &str) -> Self {
        let (words, owner) = tag.split_once("owner:").unwrap_or((tag, ""));
        let words = || words.split_whitespace();
        let masters =
            words().filter_map(|word| word.strip_prefix("masters:")).flat_map(|list| list.split(','));
        Self {
            masters: Masters(masters.filter_map(|name| MasterName::new(name).ok()).collect()),
            owner: Owner::parse(owner).unwrap_or_default(),
            source: words().find_map(|word| word.strip_prefix("from:")).map(String::from),
            protected: words().any(|word| word == "protected"),
            failed: words().any(|word| word == "failed"),
            spare: words().any(|word| word == "spare"),
            base_image: words().find_map(|word| word.strip_prefix("base:")).map(String::from),
            expires: words().find_map(|word| word.strip_prefix("expires:")?.parse().ok()).map(Time),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_owners_name_cannot_pass_for_a_guard() {
        let owned = Guards { owner: Owner::map("a protected expires:1 owner:b"), ..Guards::default() };
        let all = Guards {
            source: Some("0a1b2c3d".into()),
            protected: true,
            failed: true,
            expires: Some(Time(5)),
            masters: Masters(["a", "b"].map(|name| MasterName::new(name).unwrap()).into()),
            ..owned.clone()
        };
        for guards in [Guards::default(), owned, all] {
            assert_eq!(Guards::from_tag(&guards.to_tag()), guards);
        }
    }
}
