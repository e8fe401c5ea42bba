//! The parameters of a query request.

use std::collections::BTreeMap;
use std::str::FromStr;

use super::Tags;
use super::error::{AwsError, Reply};

/// Parameters by their dotted names, as sent. Lists may count from 0 or from 1.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Params(pub BTreeMap<String, String>);

impl Params {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// The values of `name.N`, in order. A bare `name` counts as a list of one.
    pub fn list(&self, name: &str) -> Vec<String> {
        let numbered = self.structures(name).into_iter().filter_map(|mut member| member.0.remove(""));
        self.text(name).into_iter().chain(numbered).collect()
    }

    /// The members of `name.N.*`, in order, each without that prefix.
    pub fn structures(&self, name: &str) -> Vec<Params> {
        let mut members = BTreeMap::<usize, Params>::new();
        for (key, value) in self.under(name).0 {
            let (index, field) = key.split_once('.').unwrap_or((&key, ""));
            if let Ok(index) = index.parse() {
                members.entry(index).or_default().0.insert(field.into(), value);
            }
        }
        members.into_values().collect()
    }

    /// Everything below `name.`, without that prefix.
    pub fn under(&self, name: &str) -> Params {
        let prefix = format!("{name}.");
        let below = self.0.range(prefix.clone()..);
        Params(
            below
                .map_while(|(key, value)| Some((key.strip_prefix(&prefix)?.into(), value.clone())))
                .collect(),
        )
    }

    pub(super) fn text(&self, name: &str) -> Option<String> {
        self.0.get(name).cloned()
    }

    pub(super) fn required(&self, name: &str) -> Reply<&str> {
        self.get(name).ok_or_else(|| AwsError::missing(name))
    }

    pub(super) fn parsed<T: FromStr>(&self, name: &str) -> Reply<Option<T>> {
        let parse = |text: &str| {
            text.to_lowercase()
                .parse()
                .map_err(|_| AwsError::invalid(format!("Invalid value '{text}' for {name}")))
        };
        self.get(name).map(parse).transpose()
    }

    pub(super) fn flag(&self, name: &str) -> Reply<bool> {
        Ok(self.parsed(name)?.unwrap_or(false))
    }

    /// The tags in `Tag.N`.
    pub(super) fn tags(&self) -> Reply<Tags> {
        let mut tags = Tags::new();
        for tag in self.structures("Tag") {
            let (key, value) = (tag.required("Key")?, tag.get("Value").unwrap_or_default());
            if key.starts_with("aws:") {
                return Err(AwsError::invalid("Tag keys starting with 'aws:' are reserved for internal use"));
            }
            if key.chars().count() > 128 || value.chars().count() > 256 {
                return Err(AwsError::invalid(format!("Tag '{key}' exceeds the maximum length")));
            }
            if tags.insert(key.into(), value.into()).is_some() {
                return Err(AwsError::invalid(format!("Duplicate tag key '{key}' specified")));
            }
        }
        super::tags::check_count(tags.len())?;
        Ok(tags)
    }

    /// The tags that `TagSpecification.N` gives to one type of resource.
    pub(super) fn tags_for(&self, resource_type: &str) -> Reply<Tags> {
        let specifications = self.structures("TagSpecification");
        let wanted = specifications.iter().find(|member| member.get("ResourceType") == Some(resource_type));
        wanted.map_or_else(|| Ok(Tags::new()), Params::tags)
    }
}
