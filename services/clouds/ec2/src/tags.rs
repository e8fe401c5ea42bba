//! Tags and filters as the SDK wants them.

use aws_sdk_ec2::types::{Filter, ResourceType, Tag, TagSpecification};
use natron_schemas::{Failure, Labels, tag};

use crate::{
    client::Ec2,
    describe::Described,
    spec::{Settings, Tags},
};

/// Every tag of Natron's starts with this.
pub const PREFIX: &str = "natron:";

/// On an instance: what its end must be followed by, as words separated by spaces. A destroy has no settings to consult.
pub const ON_DESTROY: &str = "natron:on-destroy";
pub const RENAME: &str = "rename";
pub const KEEP_ADDRESS: &str = "keep-address";
pub const RELEASE_ADDRESSES: &str = "release-addresses";

/// On an elastic address: the instance that it was allocated for, and ends with. On a volume: the one that it outlived.
pub const INSTANCE: &str = "natron:instance";

/// On a volume: the name of the machine that it outlived.
pub const MACHINE: &str = "natron:machine";

/// On a snapshot, or a volume of an adopted instance: the request that made it, by which a repeat knows it.
pub const REQUEST: &str = "natron:request";
/// On a baked image and its snapshots: the image's name.
pub const IMAGE: &str = "natron:image";

/// EC2 takes this many filter values in one call, over all its filters.
pub const MAX_FILTER_VALUES: usize = 200;
const MAX_FILTER_VALUE: usize = 255;

pub fn one(key: &str, value: impl ToString) -> Tags {
    Tags::from([(key.into(), value.to_string())])
}

pub fn of_labels(labels: &Labels) -> Tags {
    let mut tags = one(tag::NAME, &labels.name);
    tags.insert(tag::PROFILE.into(), labels.profile.clone());
    tags.extend(labels.minion.clone().map(|minion| (tag::MINION.into(), minion)));
    tags.insert(tag::GUARDS.into(), labels.guards.to_tag());
    tags.retain(|_, value| !value.is_empty());
    tags
}

/// Those that all instances of one profile have.
pub fn of_settings(settings: &Settings, installation: &str) -> Tags {
    let mut tags = settings.tags.clone();
    tags.insert(tag::INSTALLATION.into(), installation.into());
    let steps = [
        (RENAME, settings.rename_on_destroy),
        (RELEASE_ADDRESSES, settings.allocates_addresses() || settings.owns_inherited_address),
        (KEEP_ADDRESS, settings.inherited_address.is_some() && !settings.owns_inherited_address),
    ];
    let steps: Vec<_> = steps.into_iter().filter(|(_, is_due)| *is_due).map(|(step, _)| step).collect();
    if !steps.is_empty() {
        tags.insert(ON_DESTROY.into(), steps.join(" "));
    }
    tags
}

pub fn value<'a>(tags: &'a [Tag], key: &str) -> Option<&'a str> {
    tags.iter().find(|tag| tag.key() == Some(key))?.value()
}

fn list(tags: &Tags) -> Option<Vec<Tag>> {
    Some(tags.iter().map(|(key, value)| Tag::builder().key(key).value(value).build()).collect())
}

/// None if there are no tags, since EC2 refuses an empty specification.
pub fn at_creation(resource: ResourceType, tags: &Tags) -> Option<TagSpecification> {
    (!tags.is_empty())
        .then(|| TagSpecification::builder().resource_type(resource).set_tags(list(tags)).build())
}

/// A filter whose values are text, not patterns. One that is too long matches by its start, so compare again.
pub fn filter(name: &str, values: impl IntoIterator<Item = impl AsRef<str>>) -> Filter {
    let values = values.into_iter().map(|value| escape(value.as_ref()));
    Filter::builder().name(name).set_values(Some(values.collect())).build()
}

pub fn filter_on(key: &str) -> String {
    format!("tag:{key}")
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if escaped.len() + character.len_utf8() + 2 > MAX_FILTER_VALUE {
            return escaped + "*";
        }
        if matches!(character, '*' | '?' | '\\') {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

impl Ec2 {
    pub async fn create_tags(&self, resource: &str, tags: &Tags) -> Result<(), Failure> {
        self.call("CreateTags", |ec2| ec2.create_tags().resources(resource).set_tags(list(tags)).send())
            .await?;
        Ok(())
    }

    pub async fn delete_tags(&self, resource: &str, keys: &[String]) -> Result<(), Failure> {
        // A request that names no tag would delete them all.
        if keys.is_empty() {
            return Ok(());
        }
        let send = |ec2: aws_sdk_ec2::Client| {
            let tags = keys.iter().map(|key| Tag::builder().key(key).build());
            ec2.delete_tags().resources(resource).set_tags(Some(tags.collect())).send()
        };
        self.call("DeleteTags", send).await.map(drop)
    }

    /// With no labels, Natron's tags are removed.
    pub async fn label(
        &self,
        installation: &str,
        found: &Described,
        labels: Option<&Labels>,
    ) -> Result<(), Failure> {
        let id = &found.instance.id;
        let Some(labels) = labels else {
            return self
                .delete_tags(
                    id,
                    &Vec::from_iter(found.tags.keys().filter(|key| key.starts_with(PREFIX)).cloned()),
                )
                .await;
        };
        let mut tags = of_labels(labels);
        tags.remove(tag::NAME);
        // An empty value lifts the guards. It is sent in any case, since the listing may be out of date.
        tags.insert(tag::GUARDS.into(), labels.guards.to_tag());
        if found.instance.installation.is_none() {
            tags.insert(tag::INSTALLATION.into(), installation.into());
            if self.has_elastic_address(found).await? {
                tags.insert(ON_DESTROY.into(), KEEP_ADDRESS.into());
            }
        }
        self.create_tags(id, &tags).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filter_values_stay_text_and_within_the_limit() {
        assert_eq!(escape(r"web*?\1"), r"web\*\?\\1");
        let cut = escape(&"*".repeat(200));
        assert_eq!(cut, r"\*".repeat(127) + "*");
    }
}
