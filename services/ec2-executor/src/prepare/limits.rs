//! The rules of EC2 that can be checked without asking it.

use std::collections::HashSet;

use natron_schemas::Failure;

use super::mistake;
use crate::{
    spec::{Settings, Tags},
    tags,
};

/// Of EC2's 50, six are for the name and Natron's own.
const MAX_TAGS: usize = 44;
const MAX_USER_DATA: usize = 16 * 1024;

pub fn check(settings: &Settings, region: &str) -> Result<(), Failure> {
    let mut problems = Vec::new();
    let mut forbid = |is_broken: bool, problem: &str| problems.extend(is_broken.then(|| problem.to_owned()));
    if let Some(data) = &settings.user_data {
        let problem = format!("the user data is {} bytes, and EC2 takes {MAX_USER_DATA}", data.0.len());
        forbid(data.0.len() > MAX_USER_DATA, &problem);
    }
    for zone in &settings.zones {
        forbid(!zone.starts_with(region), &format!("availability_zone {zone} is not in the region {region}"));
    }
    if settings.spot.is_some() {
        forbid(
            settings.termination_protection == Some(true),
            "a spot instance cannot have termination_protection",
        );
    }
    if !settings.interfaces.is_empty() {
        let indexes: HashSet<_> =
            settings.interfaces.iter().map(|interface| interface.device_index).collect();
        forbid(
            indexes.len() < settings.interfaces.len() || !indexes.contains(&0),
            "each of network_interfaces needs a DeviceIndex of its own, and one must have 0",
        );
        let is_automatic = settings.interfaces.iter().any(|it| it.associate_public_ip == Some(true));
        forbid(
            is_automatic
                && (settings.interfaces.len() > 1 || settings.interfaces.iter().any(|it| it.id.is_some())),
            "AssociatePublicIpAddress works only for a single new interface: use allocate_new_eip",
        );
    }
    let mut devices = HashSet::new();
    let mapped = settings.block_devices.iter().map(|it| &it.device);
    for device in mapped.chain(settings.volumes.iter().map(|it| &it.device)) {
        forbid(!devices.insert(device), &format!("the device {device} is given more than once"));
    }
    let tag_sets = [&settings.tags, &settings.volume_tags]
        .into_iter()
        .chain(settings.spot.iter().map(|it| &it.tags))
        .chain(settings.block_devices.iter().map(|it| &it.tags))
        .chain(settings.volumes.iter().map(|it| &it.tags));
    problems.extend(tag_sets.flat_map(tag_problems));
    Failure::join(problems.into_iter().map(mistake)).map_or(Ok(()), Err)
}

fn tag_problems(tags: &Tags) -> Vec<String> {
    let too_many = format!("there are {} tags, and room for {MAX_TAGS} beside Natron's own", tags.len());
    let each = tags.iter().filter_map(|(key, value)| {
        let problem = if key.to_lowercase().starts_with("aws:") || key.starts_with(tags::PREFIX) {
            "has a reserved prefix"
        } else if !(1..=128).contains(&key.chars().count()) {
            "needs a key of 1 to 128 characters"
        } else if value.chars().count() > 256 {
            "has a value of more than 256 characters"
        } else {
            return None;
        };
        Some(format!("the tag \"{key:.60}\" {problem}"))
    });
    each.chain((tags.len() > MAX_TAGS).then_some(too_many)).collect()
}

#[cfg(test)]
mod tests {
    use crate::spec::Interface;
    use natron_schemas::Bytes;

    use super::*;

    #[test]
    fn every_mistake_is_reported_at_once() {
        let settings = Settings {
            user_data: Some(Bytes(vec![0; 16_385])),
            zones: vec!["us-west-2a".into()],
            interfaces: vec![Interface { device_index: 1, ..Interface::default() }],
            tags: tags::one("natron:launch", "mine"),
            ..Settings::default()
        };
        let failure = check(&settings, "us-east-1").unwrap_err();
        assert_eq!(
            failure.message.lines().collect::<Vec<_>>(),
            [
                "the user data is 16385 bytes, and EC2 takes 16384",
                "availability_zone us-west-2a is not in the region us-east-1",
                "each of network_interfaces needs a DeviceIndex of its own, and one must have 0",
                "the tag \"natron:launch\" has a reserved prefix",
            ]
        );
    }

    #[test]
    fn settings_at_the_limits_pass() {
        let tags = (0..MAX_TAGS).map(|n| (format!("{n:0128}"), "é".repeat(256))).collect();
        let settings = Settings { user_data: Some(Bytes(vec![0; 16_384])), tags, ..Settings::default() };
        assert_eq!(check(&settings, "us-east-1"), Ok(()));
    }
}
