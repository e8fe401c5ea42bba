//! What EC2's settings make of a machine, on the simulator and on moto, and that a destroy leaves nothing.

mod adoption;
mod faults;
mod fleets;
mod logins;
mod look_ups;
mod policies;
mod wrong_answers;

use natron_lab::sim::IMAGE;
use serde_json::{Value, json};

use crate::ec2_account::{Account, items, tags};

async fn volume_at(account: &Account, node: &Value, device: &str) -> Value {
    let mappings = items(&node["blockDeviceMapping"]);
    let mapping = mappings
        .iter()
        .find(|it| it["deviceName"] == device)
        .unwrap_or_else(|| panic!("no {device} in {node}"));
    let id = format!("volume_id={}", mapping["ebs"]["volumeId"].as_str().unwrap());
    account.json(&["cloud", "-f", "show_volume", "aws", &id]).await["aws"]["ec2"][0][0].clone()
}

async fn names_become_ids_and_volumes_come_with_the_launch(account: &Account) {
    let (subnet, group) = account.add_network("app", "us-east-1b").await;
    let existing =
        account.ec2.create("CreateVolume", &[("AvailabilityZone", "us-east-1b"), ("Size", "5")], "volumeId");
    let existing = existing.await.unwrap();
    account.profile(&format!(
        "subnetname: app
securitygroup: app
tag: {{Team: shop, Cost: 42}}
volume_tags: {{Owner: shop}}
userdata: '#!/bin/sh'
metadata_options: {{http_tokens: required, http_put_response_hop_limit: 2}}
rename_on_destroy: True
del_all_vols_on_destroy: True
block_device_mappings:
  - {{DeviceName: /dev/sda1, Ebs.VolumeSize: 40, Ebs.DeleteOnTermination: True, tag: {{Backup: daily}}}}
volumes:
  - {{device: /dev/sdf, size: 100, type: gp3, tags: {{Use: data}}}}
  - {{device: /dev/sdg, volume_id: {existing}}}"
    ));
    account.create(&["db1"]).await;

    let node = account.node("db1").await;
    assert_eq!((&node["subnetId"], &items(&node["groupSet"])[0]["groupId"]), (&json!(subnet), &json!(group)));
    assert_eq!((&*tags(&node)["Team"], &*tags(&node)["Cost"]), ("shop", "42"));
    assert_eq!(node["metadataOptions"]["httpTokens"], "required");
    let (root, data) =
        (volume_at(account, &node, "/dev/sda1").await, volume_at(account, &node, "/dev/sdf").await);
    assert_eq!(
        (&root["size"], &*tags(&root)["Backup"], &*tags(&root)["Name"]),
        (&json!("40"), "daily", "db1")
    );
    assert_eq!(
        (&data["size"], &*tags(&data)["Use"], &*tags(&data)["Owner"]),
        (&json!("100"), "data", "shop")
    );
    assert_eq!(volume_at(account, &node, "/dev/sdg").await["volumeId"], existing);

    account.destroy(&["db1"]).await;
    assert_eq!(account.ec2.call("DescribeVolumes", &[]).await.unwrap().all("volumeId"), [existing]);
    let tags = account.ec2.call("DescribeInstances", &[]).await.unwrap().all("value");
    assert!(tags.iter().any(|value| value.starts_with("db1-DEL")), "{tags:?}");
}

async fn an_elastic_address_lives_as_long_as_its_machine(account: &Account) {
    account.add_network("edge", "us-east-1a").await;
    account.profile(
        "network_interfaces:
  - {DeviceIndex: 0, subnetname: edge, securitygroupname: edge, allocate_new_eip: True, Name: outside}
  - {DeviceIndex: 1, subnetname: edge, SourceDestCheck: False}",
    );
    let made = account.create(&["nat1"]).await;
    let addresses = async || account.ec2.call("DescribeAddresses", &[]).await.unwrap().all("publicIp");
    assert_eq!(json!([made["nat1"]["public_ips"]]), json!(addresses().await));
    let interfaces = account.ec2.call("DescribeNetworkInterfaces", &[]).await.unwrap();
    assert!(interfaces.all("value").contains(&"outside".into()));
    assert_eq!(interfaces.all("sourceDestCheck").iter().filter(|check| *check == "false").count(), 1);

    account.destroy(&["nat1"]).await;
    assert_eq!(addresses().await, [""; 0]);
}

async fn a_typo_launches_nothing(account: &Account) {
    let before = account.ec2.call("DescribeInstances", &[]).await.unwrap().all("instanceId");
    for (setting, complaint) in [
        ("subnetname: ap*", "no subnet is named \"ap*\""),
        ("securitygroupname: shh", "no security group is named \"shh\""),
        ("image: ami-0123456789abcdef0", "InvalidAMIID.NotFound"),
        ("image: debain-12", "no image is named \"debain-12\""),
        ("keyname: opps", "InvalidKeyPair.NotFound"),
        ("size: [t3.small, t3.smal]", "t3.smal"),
    ] {
        account.profile(setting);
        let said = account.refused(&["create", "web", "web1"]).await;
        assert!(said.contains(complaint), "{setting}: {said}");
    }
    assert_eq!(account.ec2.call("DescribeInstances", &[]).await.unwrap().all("instanceId"), before);
}

#[tokio::test]
async fn settings_on_the_simulator() {
    let account = Account::simulated();
    names_become_ids_and_volumes_come_with_the_launch(&account).await;
    an_elastic_address_lives_as_long_as_its_machine(&account).await;
    a_typo_launches_nothing(&account).await;
    assert_eq!(account.sim().calls_to("RunInstances").len(), 2);
    assert_eq!(account.sim().instances()[0].user_data, b"#!/bin/sh");
    assert!(account.sim().interfaces().is_empty());
    account.assert_allowed_by(&["read", "provision"]);
}

#[tokio::test]
async fn settings_on_moto() {
    let account = Account::on_moto().await;
    names_become_ids_and_volumes_come_with_the_launch(&account).await;
    an_elastic_address_lives_as_long_as_its_machine(&account).await;
    a_typo_launches_nothing(&account).await;

    account.profile("spot_config: {spot_price: 0.10}");
    account.create(&["spot1", "spot2"]).await;
    assert_eq!(account.node("spot2").await["instanceLifecycle"], "spot");
    account.destroy(&["spot1", "spot2"]).await;
}

#[tokio::test]
async fn a_persistent_spot_request_is_tagged_and_cancelled_before_its_instance_ends() {
    let account = Account::simulated();
    account.profile("spot_config: {spot_price: 0.10, type: persistent, tag: {Queue: nightly}}");
    account.create(&["batch1"]).await;
    let request = account.sim().spot_requests().remove(0);
    assert_eq!((request.persistent, request.max_price.as_deref()), (true, Some("0.1")));
    assert_eq!((&*request.tags["Queue"], &*request.tags["Name"]), ("nightly", "batch1"));

    account.destroy(&["batch1"]).await;
    assert_eq!((account.sim().instances().len(), account.sim().live_instances().len()), (1, 0));
    account.assert_allowed_by(&["read", "provision"]);
}

#[tokio::test]
async fn a_template_is_pinned_and_an_image_name_takes_the_newest_match() {
    let account = Account::simulated();
    let sim = account.sim();
    let template =
        sim.add_launch_template("us-east-1", "workers", &[("ImageId", IMAGE), ("EbsOptimized", "true")]);
    let images = ["base-1", "base-2", "other"].map(|name| sim.add_image("us-east-1", name));
    account.profile("launch_template: workers\nimage: base-*\ndel_root_vol_on_destroy: True");
    account.create(&["web1"]).await;

    let sent = sim.calls_to("RunInstances").remove(0).params;
    assert_eq!(sent.get("LaunchTemplate.LaunchTemplateId"), Some(&*template));
    assert_eq!(sent.get("LaunchTemplate.Version"), Some("1"));
    assert_eq!(sent.get("ImageId"), Some(&*images[1]));
    assert_eq!(sent.get("BlockDeviceMapping.1.DeviceName"), Some("/dev/sda1"));
    assert_eq!(sent.get("BlockDeviceMapping.1.Ebs.DeleteOnTermination"), Some("true"));
    account.assert_allowed_by(&["read", "provision"]);
}

#[tokio::test]
async fn what_the_user_brought_outlives_the_machine_and_is_never_taken_from_another() {
    let account = Account::simulated();
    let (sim, (subnet, _)) = (account.sim(), account.add_network("app", "us-east-1a").await);
    let (address, interface) =
        (sim.add_address("us-east-1").unwrap(), sim.add_interface("us-east-1", &subnet).unwrap());
    account.profile(&format!(
        "network_interfaces:
  - {{DeviceIndex: 0, NetworkInterfaceId: {interface}, associate_eip: {address}}}
  - {{DeviceIndex: 1, SubnetId: {subnet}, SecondaryPrivateIpAddressCount: 1, allocate_new_eips: True}}"
    ));
    account.create(&["gate1"]).await;
    assert_eq!(sim.addresses().iter().filter(|it| it.association.is_some()).count(), 3);

    account.profile(&format!(
        "network_interfaces: [{{DeviceIndex: 0, SubnetId: {subnet}, associate_eip: {address}}}]"
    ));
    assert!(account.refused(&["create", "web", "gate2"]).await.contains("Resource.AlreadyAssociated"));
    account.destroy(&["gate1", "gate2"]).await;
    assert_eq!(sim.leftovers(), [interface]);
    assert_eq!(Vec::from_iter(sim.addresses().into_iter().map(|it| it.id)), [address]);
    account.assert_allowed_by(&["read", "provision"]);
}

#[tokio::test]
async fn look_ups_that_only_check_may_be_denied() {
    let account = Account::simulated();
    let (subnet, group) = account.add_network("app", "us-east-1a").await;
    for action in [
        "DescribeImages",
        "DescribeInstanceTypes",
        "DescribeKeyPairs",
        "DescribeSubnets",
        "DescribeSecurityGroups",
    ] {
        account.sim().deny(action);
    }
    account.profile(&format!("subnetid: {subnet}\nsecuritygroupid: {group}"));
    account.create(&["web1"]).await;
    assert_eq!(account.sim().named("web1")[0].groups, [group]);
}
