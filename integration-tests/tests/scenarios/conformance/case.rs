//! Sets up what a case is given. `integration-tests/conformance/FORMAT.md` describes the files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use natron_lab::sim::{ACCOUNT, Place, Sim};
use natron_lab::stack::Stack;
use regex::Regex;
use serde_json::Value;

use super::guests::{DEFAULT_PORT, Guests};

pub const BOOTSTRAP: &str = "#!/bin/sh\n# Stands for Salt's own.\n";
pub const GATEWAY: &str = "gateway";

pub fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("conformance/cases")
}

pub struct Case {
    pub args: Vec<String>,
    /// With the placeholders filled in that can be known before the run.
    pub expected: Value,
    pub sim: Sim,
    pub guests: Guests,
    /// The names of the instances that exist first, by id.
    pub given_instances: BTreeMap<String, String>,
    pub stack: Stack,
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

impl Case {
    pub fn set_up(name: &str) -> Self {
        let source = folder().join(name);
        let read = |file: &str| fs::read_to_string(source.join(file)).unwrap();
        let given = serde_json::from_str::<Value>(&read("case.json")).unwrap()["given"].take();
        let recorded: Value = serde_json::from_str(&read("expected.json")).unwrap();
        let sim = Sim::start().unwrap();
        let mut stack = Stack::new(sim.env()).unwrap();
        let etc = stack.etc();

        let mut placeholders = seed(&sim, &given);
        placeholders.push(("@ETC@".into(), etc.display().to_string()));
        let key = write_keys(&etc, &given);
        let deploys = || entries(&recorded["machines"]).map(|(_, machine)| &machine["deploy"]);
        let own_ports =
            deploys().filter_map(|deploy| text(&deploy["port"]).parse().ok()).filter(|port| *port > 1023);
        let guests = Guests::new(&key, own_ports.chain([DEFAULT_PORT]).collect::<BTreeSet<_>>());
        // No name is ever looked up: the case's gateway is one of ours.
        if let Some(gateway) = deploys().find_map(|deploy| deploy["gateway"]["ssh_gateway"].as_str()) {
            placeholders
                .push((gateway.into(), guests.listen(GATEWAY, (Ipv4Addr::LOCALHOST, 0).into()).to_string()));
        }
        let fill = |text: String| placeholders.iter().fold(text, |text, (from, to)| text.replace(from, to));

        let image = Regex::new("ami-[0-9a-f]+").unwrap();
        for path in files(&source.join("etc")) {
            let content = fs::read(&path).unwrap();
            let content = String::from_utf8(content).map_or_else(
                |binary| binary.into_bytes(),
                |text| {
                    image.find_iter(&text).for_each(|id| sim.add_public_image(id.as_str()));
                    fill(text).into_bytes()
                },
            );
            write(&etc.join(path.strip_prefix(source.join("etc")).unwrap()), &content);
        }
        // The master's files are the weakest layer, so a case that sets either of these still wins.
        write(
            &etc.join("master.d/test.conf"),
            format!("ssh_port: {DEFAULT_PORT}\nkeysize: 2048\n").as_bytes(),
        );
        write(&etc.join("cloud.deploy.d/bootstrap-salt.sh"), BOOTSTRAP.as_bytes());

        let instance = |item: &Value| {
            (sim.add_instance(place(item), &text(&item["name"])).unwrap(), text(&item["name"]))
        };
        let given_instances = list(&given["instances"]).iter().map(instance).collect();
        sim.set_hosts(Arc::new(guests.clone()));
        let case: Value = serde_json::from_str(&fill(read("case.json"))).unwrap();
        entries(&case["given"]["env"]).for_each(|(name, value)| stack.set_env(name, text(value)));
        Self {
            args: list(&case["args"]).iter().map(text).collect(),
            expected: serde_json::from_str(&fill(read("expected.json"))).unwrap(),
            sim,
            guests,
            given_instances,
            stack,
        }
    }
}

fn place(item: &Value) -> Place {
    let of_zone = item["zone"].as_str().map(|zone| &zone[..zone.len() - 1]);
    (item["account"].as_str().unwrap_or(ACCOUNT), item["region"].as_str().or(of_zone).unwrap()).into()
}

/// Makes the given resources, and returns each one's placeholder with its id.
fn seed(sim: &Sim, given: &Value) -> Vec<(String, String)> {
    list(&given["key_pairs"]).iter().for_each(|name| sim.add_key_pair(&text(name)));
    list(&given["instance_profiles"]).iter().for_each(|name| sim.add_instance_profile(&text(name)));
    let mut placeholders = Vec::new();
    for kind in ["subnets", "security_groups", "images"] {
        for item in list(&given[kind]) {
            let (name, vpc) = (text(&item["name"]), item["vpc"].as_str());
            let in_vpc = vpc.map(|vpc| format!("{vpc}/")).unwrap_or_default();
            placeholders.push(match kind {
                "subnets" => (
                    format!("@subnet:{name}@"),
                    sim.add_subnet(place(item), &name, &text(&item["zone"]), vpc),
                ),
                "images" => (format!("@image:{name}@"), sim.add_image(place(item), &name)),
                _ => (format!("@sg:{in_vpc}{name}@"), sim.add_security_group(place(item), &name, vpc)),
            });
        }
    }
    placeholders
}

/// Writes one private key under each key pair's name, and returns a path to it.
fn write_keys(etc: &Path, given: &Value) -> PathBuf {
    let key = etc.join("keys/login");
    fs::create_dir_all(etc.join("keys")).unwrap();
    assert!(
        Command::new("ssh-keygen")
            .args(["-q", "-t", "ed25519", "-N", "", "-f"])
            .arg(&key)
            .status()
            .unwrap()
            .success()
    );
    for name in list(&given["key_pairs"]) {
        fs::copy(&key, etc.join(format!("keys/{}.pem", text(name)))).unwrap();
    }
    key
}

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(members) => members.flat_map(|member| files(&member.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

fn write(path: &Path, content: &[u8]) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}
