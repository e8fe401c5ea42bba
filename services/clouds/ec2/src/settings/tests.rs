use natron_salt_config::{ConfigDir, Loaded, Node, Origin, yaml};
use natron_settings::{
    NewMachine, Report, Section,
    sdb::{Answers, Sdb},
};
use serde_json::{Value, json};

use super::{region, review};

/// The result of `work` on these settings, and what it noted.
fn with_section<T>(text: &str, work: impl FnOnce(Section) -> T) -> (T, String) {
    let globals = Loaded { settings: Node::empty_map(&Origin::named("")), skipped: vec![], warnings: vec![] };
    let answers = Answers::new();
    let report = Report::default();
    let sdb = Sdb::new(&globals, &answers, &report);
    let result = work(Section::new(yaml::parse("profile", text).unwrap(), &sdb, &report));
    (result, report.problems().iter().map(|problem| format!("{problem}\n")).collect())
}

fn read(text: &str) -> (Value, String) {
    with_section(text, |settings| {
        json!(super::read(&NewMachine {
            is_builder: false,
            name: "web1",
            profile: "web",
            origin: None,
            settings: &settings,
            region: &region::of(&settings).unwrap_or_default(),
            user_data: None,
            deploy: None,
            boot_script: None,
        }))
    })
}

#[test]
fn every_mistake_is_reported_at_once_with_its_line() {
    let (_, noted) = read(
        "ebs_optimized: maybe\nsubnetid: app-a\nlocation: us-wset-2\n\
         volumes: [{size: 1, device: /dev/sdf, type: gp33}]\ntag: {aws:x: y}",
    );
    for phrase in [
        "profile:1: `ebs_optimized` should be True or False",
        "a name goes under `subnetname`",
        "did you mean `us-west-2`",
        "did you mean `gp3`",
        "reserved prefix",
        "profile `web` has no `image`",
    ] {
        assert!(noted.contains(phrase), "{noted} lacks {phrase}");
    }
    assert!(read("location: example.invalid/us-east-1").1.contains("should be a region"));
}

#[test]
fn values_are_read_as_people_write_them() {
    let (settings, noted) = read(
        "tag: {Version: 1.10, Account: 012345670123, on: yes, Blank: }\nsecuritygroupname: ssh\n\
         volumes: {size: '8', device: /dev/sdf}\nsize: [m5.large, m5a.large]\nsubnetname: [a, b]\n\
         metadata_options: {HttpTokens: required, http_endpoint: on}\n\
         launch_template: {name: base, version: 3}\nvolume_tags: {Backup: daily}",
    );
    assert_eq!(noted, "");
    assert_eq!(
        settings["tags"],
        json!({"Version": "1.10", "Account": "012345670123", "on": "yes", "Blank": ""})
    );
    assert_eq!(settings["security_groups"], json!([{"name": "ssh"}]));
    assert_eq!(settings["volumes"][0]["ebs"]["size"], 8);
    assert_eq!(settings["sizes"], json!(["m5.large", "m5a.large"]));
    assert_eq!(settings["subnets"], json!([{"name": "a"}, {"name": "b"}]));
    assert_eq!(settings["metadata_options"]["http_tokens"], "required");
    assert_eq!(settings["metadata_options"]["http_endpoint"], "enabled");
    assert_eq!(settings["launch_template"], json!({"template": {"name": "base"}, "version": "3"}));
    assert_eq!(settings["volume_tags"], json!({"Backup": "daily"}));
}

#[test]
fn half_a_key_is_a_mistake_and_the_kept_name_a_difference() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("cloud.providers"), "half: {driver: ec2}").unwrap();
    let provider = ConfigDir::new(&folder).providers().unwrap().all.remove(0);
    let globals = Node::empty_map(&provider.origin);
    let ((), noted) =
        with_section("id: x", |settings| review::check_providers(&[(&provider, settings)], &globals));
    assert!(
        noted.contains("has `id` but no `key`") && noted.contains("unless `rename_on_destroy` is set"),
        "{noted}"
    );
}
