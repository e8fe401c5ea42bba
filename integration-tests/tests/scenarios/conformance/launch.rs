//! Compares what reached the cloud with a case's machine: the result, not the calls that led to it.

use std::collections::{BTreeMap, BTreeSet};

use natron_lab::sim::{ACCOUNT, Instance, Params, Sim, Tags};
use serde_json::{Value, json};

use super::case::{entries, list, text};

/// Parameters that say how the launch was asked for, or that are checked on the resources themselves.
const CHECKED_OTHERWISE: [&str; 13] = [
    "Action",
    "Version",
    "ClientToken",
    "MinCount",
    "MaxCount",
    "InstanceCount",
    "TagSpecification",
    "UserData",
    "SpotPrice",
    "Type",
    "InstanceMarketOptions",
    "NetworkInterface",
    "BlockDeviceMapping",
];

pub fn check(sim: &Sim, instance: &Instance, expected: &Value) {
    assert_eq!(instance.region, expected["region"]);
    assert_eq!(instance.account, expected["account"].as_str().unwrap_or(ACCOUNT));
    assert_eq!(own(&instance.tags), expected["tags"]);

    let recorded = params(&expected["run_instances"]);
    assert_eq!(String::from_utf8_lossy(&instance.user_data), recorded.get("UserData").unwrap_or_default());
    assert_eq!(plain(&instance.request), plain(&recorded));
    check_storage(sim, instance, &recorded, expected);
    check_interfaces(sim, instance, &recorded, expected);

    let spot = sim.spot_requests().into_iter().find(|request| request.instance == instance.id);
    let spot = spot.map(|spot| json!([spot.max_price, spot.persistent, own(&spot.tags)]));
    let persistent = recorded.get("Type") == Some("persistent");
    assert_eq!(
        spot,
        expected.get("spot").map(|spot| json!([recorded.get("SpotPrice"), persistent, spot["request_tags"]]))
    );
}

fn params(recorded: &Value) -> Params {
    let pair = |(name, value): (&String, _)| {
        (name.trim_start_matches("LaunchSpecification.").to_owned(), text(value))
    };
    Params(entries(recorded).map(pair).collect())
}

/// Without the tags by which Natron knows its own.
fn own(tags: &Tags) -> Value {
    tags.iter()
        .filter(|(key, _)| !key.starts_with("natron:"))
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

/// With booleans in lower case, and lists as sets.
fn plain(params: &Params) -> BTreeMap<String, BTreeSet<String>> {
    let mut plain = BTreeMap::<_, BTreeSet<_>>::new();
    for (name, value) in
        params.0.iter().filter(|(name, _)| !CHECKED_OTHERWISE.contains(&name.split('.').next().unwrap()))
    {
        let name = name.trim_end_matches(|last: char| last.is_ascii_digit()).trim_end_matches('.');
        let value =
            if ["True", "False"].contains(&value.as_str()) { value.to_lowercase() } else { value.clone() };
        plain.entry(name.to_owned()).or_default().insert(value);
    }
    plain
}

/// The members of a list of structures, whether it is numbered from 0 or from 1.
fn members(params: &Params, name: &str) -> Vec<Params> {
    (0..32)
        .map(|index| params.under(&format!("{name}.{index}")))
        .filter(|member| !member.0.is_empty())
        .collect()
}

fn check_storage(sim: &Sim, instance: &Instance, recorded: &Params, expected: &Value) {
    let separate = list(&expected["volumes"]);
    let mappings = |params: &Params| -> BTreeSet<_> {
        let mapped = members(params, "BlockDeviceMapping").into_iter();
        mapped
            .filter(|mapping| {
                !separate.iter().any(|volume| volume["device"].as_str() == mapping.get("DeviceName"))
            })
            .map(|mapping| plain(&mapping))
            .collect()
    };
    assert_eq!(mappings(&instance.request), mappings(recorded));

    let attached = |device: &str| {
        let mut volumes = sim.volumes().into_iter();
        volumes
            .find(|volume| {
                volume.attachment.as_ref().is_some_and(|it| it.instance == instance.id && it.device == device)
            })
            .unwrap_or_else(|| panic!("no volume at {device}"))
    };
    for (device, tags) in entries(&expected["block_device_tags"]) {
        assert_eq!(own(&attached(device).tags), *tags, "the tags of {device}");
    }
    for wanted in separate {
        let (volume, created) = (attached(&text(&wanted["device"])), params(&wanted["create_volume"]));
        let actual = [
            ("AvailabilityZone", volume.zone),
            ("Size", volume.size.to_string()),
            ("VolumeType", volume.volume_type),
            ("Iops", volume.iops.unwrap_or_default().to_string()),
            ("Encrypted", volume.encrypted.to_string()),
            ("KmsKeyId", volume.kms_key.unwrap_or_default()),
            ("SnapshotId", volume.snapshot.unwrap_or_default()),
        ];
        let actual = actual.into_iter().filter(|(name, _)| created.get(name).is_some());
        assert_eq!(
            plain(&Params(actual.map(|(name, value)| (name.into(), value)).collect())),
            plain(&created)
        );
        assert_eq!(volume.attachment.unwrap().delete_on_termination, wanted["delete_on_termination"]);
        assert_eq!(own(&volume.tags), wanted["tags"]);
    }
}

fn check_interfaces(sim: &Sim, instance: &Instance, recorded: &Params, expected: &Value) {
    let mut attached = sim.interfaces();
    attached.retain(|interface| interface.attachment.as_ref().is_some_and(|it| it.instance == instance.id));
    let wanted = members(recorded, "NetworkInterface");
    assert_eq!(attached.len(), wanted.len().max(1));
    for inline in wanted {
        let index: u32 = inline.get("DeviceIndex").unwrap().parse().unwrap();
        let interface =
            attached.iter().find(|it| it.attachment.as_ref().unwrap().device_index == index).unwrap();
        // `@eni:MACHINE/N@` is the Nth of those that salt-cloud made beforehand.
        let position = inline
            .get("NetworkInterfaceId")
            .and_then(|id| id.trim_end_matches('@').rsplit_once('/')?.1.parse().ok());
        let made = position.map(|position: usize| &expected["network_interfaces"][position]);
        let settings = plain(&made.map_or(inline, |made| params(&made["create_network_interface"])));
        for (name, values) in settings {
            let actual = match name.as_str() {
                "DeviceIndex" => continue,
                "SubnetId" => vec![interface.subnet.clone()],
                "SecurityGroupId" => interface.groups.clone(),
                "Description" => vec![interface.description.clone()],
                "PrivateIpAddress" => vec![interface.private_ips[0].to_string()],
                "AssociatePublicIpAddress" => vec![instance.public_ip.is_some().to_string()],
                "DeleteOnTermination" => {
                    vec![interface.attachment.as_ref().unwrap().delete_on_termination.to_string()]
                }
                other => panic!("no check for an interface's {other}"),
            };
            assert_eq!(BTreeSet::from_iter(actual), values, "{name} of interface {index}");
        }
        if let Some(made) = made {
            let elastic = sim
                .addresses()
                .iter()
                .any(|it| it.association.as_ref().is_some_and(|it| it.interface == interface.id));
            assert_eq!(json!([elastic, own(&interface.tags)]), json!([made["elastic_ip"], made["tags"]]));
        }
    }
}
