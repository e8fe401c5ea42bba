//! CreateTags, DeleteTags and DescribeTags.

use std::time::Instant;

use super::error::{AwsError, Reply};
use super::filter::Filter;
use super::region::{Ec2, find_mut};
use super::xml::{done, xml};
use super::{Params, Tags};

pub(super) fn check_count(tags: usize) -> Reply<()> {
    match tags {
        0..=50 => Ok(()),
        _ => Err(AwsError::new("TagLimitExceeded", "The maximum number of tags for this resource is 50")),
    }
}

pub(super) fn named(name: &str) -> Tags {
    Tags::from([("Name".into(), name.into())])
}

impl Ec2<'_> {
    fn tags_of(&mut self, id: &str) -> Reply<&mut Tags> {
        Ok(match id.split('-').next().unwrap_or_default() {
            "i" => &mut self.instance(id)?.tags,
            "vol" => &mut find_mut(&mut self.here.volumes, id)?.tags,
            "snap" => &mut find_mut(&mut self.here.snapshots, id)?.tags,
            "ami" => &mut find_mut(&mut self.here.images, id)?.tags,
            "eni" => &mut find_mut(&mut self.here.interfaces, id)?.tags,
            "eipalloc" => &mut find_mut(&mut self.here.addresses, id)?.tags,
            "sir" => &mut find_mut(&mut self.here.spot_requests, id)?.tags,
            "subnet" => &mut find_mut(&mut self.here.subnets, id)?.tags,
            "sg" => &mut find_mut(&mut self.here.groups, id)?.tags,
            _ => return Err(AwsError::not_found(id)),
        })
    }

    /// Changes all of the named resources or none.
    fn change_tags(&mut self, params: &Params, change: impl Fn(&mut Tags)) -> Reply {
        let mut changed = Vec::new();
        for id in params.list("ResourceId") {
            let mut tags = self.tags_of(&id)?.clone();
            change(&mut tags);
            check_count(tags.len())?;
            changed.push((id, tags));
        }
        if changed.is_empty() {
            return Err(AwsError::missing("resourceIdSet"));
        }
        let visible_from = Instant::now() + self.shared.behaviour.consistency_lag;
        for (id, tags) in changed {
            let old = std::mem::replace(self.tags_of(&id)?, tags);
            if let Some(instance) = self.here.instances.get_mut(&id) {
                instance.stale_tags = Some((visible_from, old));
            }
        }
        Ok(done())
    }

    pub fn create_tags(&mut self, params: &Params) -> Reply {
        let added = params.tags()?;
        if added.is_empty() {
            return Err(AwsError::missing("tagSet"));
        }
        self.change_tags(params, |tags| tags.extend(added.clone()))
    }

    /// As on EC2, a request that names no tag deletes them all.
    pub fn delete_tags(&mut self, params: &Params) -> Reply {
        let doomed = params.structures("Tag");
        let is_doomed = |key: &str, value: &str| {
            let names =
                |tag: &Params| tag.get("Key") == Some(key) && tag.get("Value").is_none_or(|v| v == value);
            doomed.is_empty() || doomed.iter().any(names)
        };
        self.change_tags(params, |tags| tags.retain(|key, value| !is_doomed(key, value)))
    }

    pub fn describe_tags(&mut self, params: &Params) -> Reply {
        let filters = Filter::all(params)?;
        let passes = |name: &str, value: &str| {
            filters.iter().all(|filter| filter.name != name || filter.accepts(value))
        };
        let here = &*self.here;
        let resources = (here.instances.values().map(|it| ("instance", &it.id, &it.tags)))
            .chain(here.volumes.values().map(|it| ("volume", &it.id, &it.tags)))
            .chain(here.snapshots.values().map(|it| ("snapshot", &it.id, &it.tags)))
            .chain(here.images.values().map(|it| ("image", &it.id, &it.tags)))
            .chain(here.interfaces.values().map(|it| ("network-interface", &it.id, &it.tags)))
            .chain(here.addresses.values().map(|it| ("elastic-ip", &it.id, &it.tags)))
            .chain(here.spot_requests.values().map(|it| ("spot-instances-request", &it.id, &it.tags)))
            .chain(here.subnets.values().map(|it| ("subnet", &it.id, &it.tags)))
            .chain(here.groups.values().map(|it| ("security-group", &it.id, &it.tags)));
        let mut items = Vec::new();
        for (kind, id, tags) in
            resources.filter(|(kind, id, _)| passes("resource-id", id) && passes("resource-type", kind))
        {
            for (key, value) in
                tags.iter().filter(|(key, value)| passes("key", key) && passes("value", value))
            {
                items.push(
                    xml! { "resourceId" => id, "resourceType" => kind, "key" => key, "value" => value },
                );
            }
        }
        Ok(xml! { "tagSet" => items })
    }
}
