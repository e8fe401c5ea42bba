//! salt-cloud's actions and functions through the command line, on the simulator and on moto.

use natron_lab::sim::{Calls, WINDOWS_PASSWORD};
use serde_json::{Value, json};

use crate::ec2_account::{Account, items, tags};

const PUBLIC_KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl test";

impl Account {
    /// The result of an action on `web1`.
    async fn action(&self, name: &str, args: &[&str]) -> Value {
        let output = self.json(&[&["cloud", "-y", "-a", name, "web1"], args].concat()).await;
        output["aws"]["ec2"]["web1"].clone()
    }

    async fn function(&self, name: &str, args: &[&str]) -> Value {
        self.json(&[&["cloud", "-f", name, "aws"], args].concat()).await["aws"]["ec2"].clone()
    }

    async fn with_web1(self) -> Self {
        self.profile("availability_zone: us-east-1b");
        self.create(&["web1"]).await;
        self
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

async fn instance_actions(account: &Account) {
    let node = account.action("show_instance", &[]).await;
    let id = text(&node["instanceId"]);
    assert_eq!(
        (&node["name"], &node["size"], &node["state"]),
        (&json!("web1"), &json!("t3.small"), &json!("running"))
    );
    assert_eq!(account.function("show_instance", &["name=web1"]).await["id"], id);
    assert_eq!(
        account.function("list_nodes_min", &[]).await,
        json!({"web1": {"id": id, "state": "running"}})
    );

    let stopped = account.action("stop", &[]).await;
    assert_eq!(
        (text(&stopped[0]["instanceId"]), text(&stopped[0]["previousState"]["name"])),
        (id, "running")
    );
    assert_eq!(
        account.action("start", &[]).await[0]["previousState"],
        json!({"code": "80", "name": "stopped"})
    );
    assert_eq!(account.action("reboot", &[]).await, json!({"Reboot": "Complete"}));

    let value_of = |listed: Value, key| {
        listed.as_array().unwrap().iter().find(|tag| tag["key"] == key).map(|tag| tag["value"].clone())
    };
    assert_eq!(
        value_of(account.action("set_tags", &["Role=a&b", "Old=1"]).await, "Role"),
        Some(json!("a&b"))
    );
    assert_eq!(value_of(account.action("del_tags", &["tags=Old"]).await, "Old"), None);
    assert_eq!(
        value_of(account.function("get_tags", &[&format!("resource_id={id}")]).await, "Role"),
        Some(json!("a&b"))
    );

    assert!(
        account.action("get_console_output", &[]).await["output_decoded"]
            .as_str()
            .is_some_and(|it| !it.is_empty())
    );

    assert_eq!(account.action("enable_term_protect", &[]).await, "true");
    assert_eq!(account.action("show_term_protect", &[]).await, "true");
    assert!(account.refused(&["destroy", "-y", "web1"]).await.contains("disable_term_protect"));
    assert_eq!(account.action("disable_term_protect", &[]).await, "false");

    account.action("rename", &["newname=web2"]).await;
    assert_eq!(account.node("web2").await["id"], id);
    account.destroy(&["web2"]).await;
}

async fn storage_functions(account: &Account) {
    let made = account
        .function("create_volume", &["zone=us-east-1b", "type=gp3", "iops=4000", "tags={Use: data}"])
        .await;
    assert_eq!((text(&made["size"]), text(&made["iops"])), ("10", "4000"));
    let volume = &*format!("volume_id={}", text(&made["volumeId"]));

    account.action("attach_volume", &[volume, "device=/dev/sdf"]).await;
    let shown = &account.function("show_volume", &[volume]).await[0][0];
    assert_eq!((text(&shown["attachmentSet"]["item"]["device"]), &*tags(shown)["Use"]), ("/dev/sdf", "data"));
    let deletion = |delete| json!([{"device_name": "/dev/sdf", "volume_id": made["volumeId"], "deleteOnTermination": delete}]);
    assert_eq!(account.action("delvol_on_destroy", &["device=/dev/sdf"]).await, deletion("true"));
    assert_eq!(account.action("show_delvol_on_destroy", &[volume]).await, deletion("true"));
    assert_eq!(account.action("keepvol_on_destroy", &[volume]).await, deletion("false"));
    account.action("detach_volume", &[volume]).await;

    let snapshot = account.function("create_snapshot", &[volume, "description=before upgrade"]).await;
    let id = text(&snapshot["snapshotId"]);
    let source = format!("source_snapshot_id={id}");
    let copy = account.function("copy_snapshot", &["source_region=us-east-1", &source]).await;
    account.function("delete_snapshot", &[&format!("snapshot_id={}", text(&copy[0][0]["snapshotId"]))]).await;
    let snapshot = &*format!("snapshot_id={id}");
    assert_eq!(
        account.function("describe_snapshots", &[snapshot]).await[0][0]["description"],
        "before upgrade"
    );
    let image =
        account.function("register_image", &["ami_name=saved", snapshot, "root_device_name=/dev/xvda"]).await;
    assert_eq!(
        account.function("show_image", &[&format!("image={}", text(&image["imageId"]))]).await[0]["name"],
        "saved"
    );
    assert_eq!(
        account.function("avail_images", &["owner=self"]).await[text(&image["imageId"])]["name"],
        "saved"
    );

    account.function("delete_volume", &[volume]).await;
    assert!(
        account
            .refused(&["cloud", "-f", "describe_volumes", "aws", volume])
            .await
            .contains("InvalidVolume.NotFound")
    );

    let volumes = "volumes=[{device: /dev/sdg, size: 7}]";
    let report = account.action("create_attach_volumes", &[volumes, "del_all_vols_on_destroy=True"]).await;
    assert!(text(&report[0]).ends_with("(aka web1) as device /dev/sdg"), "{report}");
    let mappings = items(&account.node("web1").await["blockDeviceMapping"]);
    assert!(
        mappings
            .iter()
            .any(|it| it["deviceName"] == "/dev/sdg" && it["ebs"]["deleteOnTermination"] == "true")
    );
}

async fn provider_functions(account: &Account) {
    let made = account.function("create_keypair", &["keyname=fresh"]).await;
    assert!(text(&made[0][0]["keyMaterial"]).contains("PRIVATE KEY"));
    let file = format!("file={}", account.write("laptop.pub", PUBLIC_KEY).display());
    account.function("import_keypair", &["keyname=laptop", &file]).await;
    assert_eq!(account.function("show_keypair", &["keyname=laptop"]).await[0][0]["keyName"], "laptop");
    account.function("delete_keypair", &["keyname=laptop"]).await;
    let gone = account.refused(&["cloud", "-f", "show_keypair", "aws", "keyname=laptop"]).await;
    assert!(gone.contains("InvalidKeyPair.NotFound"), "{gone}");

    assert_eq!(account.function("avail_locations", &[]).await["eu-west-1"]["name"], "eu-west-1");
    let small = json!({"id": "t3.small", "cores": "2", "disk": "EBS", "ram": "2 GiB"});
    assert_eq!(account.function("avail_sizes", &[]).await["t3"]["t3.small"], small);
}

#[tokio::test]
async fn every_action_and_function_on_the_simulator() {
    let account = Account::simulated().with_web1().await;
    assert_eq!(account.action("enable_detailed_monitoring", &[]).await, json!({"state": "enabled"}));
    assert_eq!(account.action("disable_detailed_monitoring", &[]).await, json!({"state": "disabled"}));
    storage_functions(&account).await;
    provider_functions(&account).await;
    instance_actions(&account).await;
    assert_eq!(account.sim().leftovers(), [""; 0]);
    account.assert_allowed_by(&["read", "provision", "operate"]);
}

#[tokio::test]
async fn every_action_and_function_on_moto() {
    let account = Account::on_moto().await.with_web1().await;
    storage_functions(&account).await;
    provider_functions(&account).await;
    instance_actions(&account).await;
}

#[tokio::test]
async fn the_windows_password_is_decrypted_with_a_key_that_the_files_name() {
    let account = Account::simulated();
    let private_key = account.sim().add_rsa_key_pair("windows").unwrap();
    let (named, other) =
        (account.write("windows.pem", &private_key), account.write("other.pem", &private_key));
    account.profile(&format!("keyname: windows\nprivate_key: {}", named.display()));
    account.create(&["web1"]).await;

    let data = account.action("get_password_data", &[&format!("key_file={}", named.display())]).await;
    assert_eq!(data["password"], WINDOWS_PASSWORD);
    let other = format!("key_file={}", other.display());
    assert!(
        !account
            .refused(&["cloud", "-y", "-a", "get_password_data", "web1", &other])
            .await
            .contains(WINDOWS_PASSWORD)
    );
    account.assert_allowed_by(&["read", "provision"]);
}

#[tokio::test]
async fn mistakes_are_refused_by_name_and_change_nothing() {
    let account = Account::simulated().with_web1().await;
    account.sim().take_calls();
    for (command, complaint) in [
        ("-f show_pricing aws profile=web", "leaves out show_pricing"),
        ("-a rebot web1", "no action or function named \"rebot\""),
        ("-a delete_volume web1 volume_id=vol-1", "is a function"),
        ("-a delvol_on_destroy web1 devcie=/dev/sdf", "does not take devcie="),
        ("-a del_tags web1 tags=,", "needs tags="),
        ("-a del_tags web1 tags=natron:installation", "cannot change natron:installation"),
        ("-a del_tags web1 tags=Name", "use the action rename"),
        ("-f create_volume aws zone=us-east-1a size=big", "whole number for size="),
        ("-a create_attach_volumes web1 volumes=[{device:", "cannot read volumes="),
    ] {
        let said =
            account.refused(&Vec::from_iter(["cloud", "-y"].into_iter().chain(command.split(' ')))).await;
        assert!(said.contains(complaint), "{command}: {said}");
    }
    let changes = account
        .sim()
        .calls()
        .into_iter()
        .map(|call| call.action)
        .filter(|action| !action.starts_with("Describe") && !action.starts_with("Get"));
    assert_eq!(Vec::from_iter(changes), [""; 0]);
}

#[tokio::test]
async fn a_lost_reply_makes_no_second_volume() {
    let account = Account::simulated();
    account.sim().lose_reply(Calls::to("CreateVolume").once());
    let made = account.function("create_volume", &["zone=us-east-1a"]).await;
    assert_eq!(account.sim().leftovers(), [text(&made["volumeId"])]);
}

#[tokio::test]
async fn salt_cloud_can_list_and_destroy_what_natron_made() {
    let account = Account::simulated().with_web1().await;
    let ours = account.json(&["cloud", "-F"]).await;
    assert_eq!(account.salt_cloud(&["-F"]).await, ours);

    let destroyed = account.salt_cloud(&["-y", "-d", "web1"]).await;
    assert_eq!(destroyed["aws"]["ec2"]["web1"]["instanceId"], ours["aws"]["ec2"]["web1"]["id"]);
    assert!(account.sim().live_instances().is_empty());
}
