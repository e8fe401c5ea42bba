//! The same files give the same servers as they gave salt-cloud 3007 on the real control plane.

use anyhow::Result;
use natron_lab::{
    openstack::{Project, folder},
    sim::Sim,
    stack::Stack,
};
use regex::Regex;
use serde_json::{Map, Value, json};

/// Where Natron does what the file says and salt-cloud does not: the profile, a field of its server and the value.
fn on_purpose(profile: &str) -> Option<(&'static str, Value)> {
    Some(match profile {
        "key-name" => ("key_name", json!("ops")),
        "userdata-file" => {
            ("user_data", json!(std::fs::read_to_string(folder().join("cases/userdata/user-data")).ok()?))
        }
        "network-name" => ("networks", json!(["private"])),
        "nics-name" => ("networks", json!(["backend"])),
        _ => return None,
    })
}

fn without_ids(value: &Value) -> Result<Value> {
    let id = Regex::new("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")?;
    Ok(serde_json::from_str(&id.replace_all(&value.to_string(), "ID"))?)
}

async fn matches_the_recording(case: &str) -> Result<()> {
    let recorded = std::fs::read_to_string(folder().join("cases").join(case).join("recorded.json"))?;
    let recorded: Map<String, Value> = serde_json::from_str(&recorded)?;
    assert!(!recorded.is_empty());
    let sim = Sim::start()?;
    let stack = Stack::new(sim.env())?;
    for (profile, salts) in recorded {
        let (project, mut salts) = (Project::stage(&sim, &stack, case)?, without_ids(&salts)?);
        let created = stack.run(&format!("cloud -p {profile} {profile}")).await?;
        let mut server = without_ids(&project.describe(&profile)?)?;
        if let Some(metadata) = server.get_mut("metadata").and_then(Value::as_object_mut) {
            assert_eq!(metadata["natron:profile"], profile);
            metadata.retain(|key, _| !key.starts_with("natron:"));
        }
        match on_purpose(&profile) {
            Some((field, value)) => {
                assert!(salts["server"][field] != value, "{profile} no longer differs");
                assert_eq!((created.ok().code, &server[field]), (Some(0), &value), "{profile}");
            }
            None => {
                assert_eq!(
                    created.code == Some(0),
                    salts["exit"] == 0,
                    "{profile}: {}{}",
                    created.stdout,
                    created.stderr
                );
                assert_eq!(server, salts["server"], "{profile}");
            }
        }
        if !server.is_null() {
            let destroyed = stack.run(&format!("cloud -d -y {profile} --out json")).await?.ok().json();
            assert_eq!(destroyed, json!({"lab": {"openstack": {&profile: true}}}));
        }
        // salt-cloud leaves the floating IPs that it has allocated.
        salts["leftovers"]["floating_ips"].as_array_mut().unwrap().retain(|it| it["given"] == true);
        assert_eq!(without_ids(&project.describe("--leftovers")?)?, salts["leftovers"], "{profile}");
    }
    Ok(())
}

macro_rules! cases {
    ($($case:ident)*) => {
        $(#[tokio::test]
        async fn $case() -> Result<()> {
            matches_the_recording(&stringify!($case).replace('_', "-")).await
        })*

        #[test]
        fn every_case_is_run() {
            assert_eq!(folder().join("cases").read_dir().unwrap().count(), [$(stringify!($case)),*].len());
        }
    };
}

cases! {
    block_device_mapping boot_from_volume boot_volume failures floating_given floating_new inline_auth network nics
    options plain security_groups userdata volumes
}

#[tokio::test]
async fn results_have_the_fields_of_salt_clouds() -> Result<()> {
    let (_sim, stack, _project) = super::cloud("ssh_key_name: ops")?;
    stack.run("create srv a").await?.ok();
    let recorded: Map<String, Value> =
        serde_json::from_str(&std::fs::read_to_string(folder().join("shapes.json"))?)?;
    assert!(!recorded.is_empty());
    for (arguments, shape) in recorded {
        let result = stack.run(&format!("cloud -y --out json {arguments}")).await?.ok().json();
        let item = result.pointer(shape["at"].as_str().unwrap()).and_then(Value::as_object);
        let item = item.unwrap_or_else(|| panic!("{arguments}: {result}"));
        let fields = shape["fields"].as_str().unwrap().split(' ');
        let lacking: Vec<_> = fields.filter(|field| !item.contains_key(*field)).collect();
        assert!(lacking.is_empty(), "{arguments} lacks {lacking:?}");
    }
    let node = stack.run("cloud -Q --out json").await?.ok().json()["lab"]["openstack"]["a"].take();
    assert_eq!([&node["state"], &node["size"], &node["image"]], ["ACTIVE", "m1.small", "debian-12"]);
    assert_eq!(node["private_ips"], json!([node["fixed_ips"][0], node["floating_ips"][0]]));
    assert_eq!(node.as_object().unwrap().len(), 9);
    Ok(())
}
