//! Compares what a guest received with a case's machine.

use std::collections::BTreeMap;

use natron_lab::sim::Instance;
use natron_salt_config::yaml;
use serde_json::{Value, json};

use super::case::{Case, GATEWAY, entries, text};
use super::guests::DEFAULT_PORT;

pub fn check(case: &Case, instance: &Instance, expected: &Value, accepted_keys: &BTreeMap<String, String>) {
    let received = case.guests.received(&instance.id);
    let Some(deploy) = expected.get("deploy") else { return assert!(received.is_none(), "{received:?}") };
    let received = received.expect("nobody logged in");
    let tmp =
        received.files.keys().find_map(|path| path.strip_suffix("/deploy.sh")).expect("no deploy script");
    let file = |name: &str| received.files.get(&format!("{tmp}/{name}"));

    let parsed = |name| file(name).map(|text| yaml::parse(name, text).unwrap().to_json());
    assert_eq!(parsed("minion").unwrap_or_default(), expected["minion"]);
    assert_eq!(parsed("grains").unwrap_or(json!({})), expected["grains"]);
    assert_eq!(parsed("master").unwrap_or_default(), expected["master"]);
    let id = ["id", "append_domain"].map(|key| expected["minion"][key].as_str()).into_iter().flatten();
    assert_eq!(file("minion.pub"), accepted_keys.get(&id.collect::<Vec<_>>().join(".")));

    let ip = if text(&deploy["host"]).starts_with("@public_ip") {
        instance.public_ip
    } else {
        Some(instance.private_ip)
    };
    let port =
        text(&deploy["port"]).parse().map(|port| if port == 22 { DEFAULT_PORT } else { port }).unwrap();
    let address = (ip.unwrap(), port).into();
    assert_eq!((received.address, &json!(received.user)), (Some(address), &deploy["username"]));
    if let Some(gateway) = deploy.get("gateway") {
        let seen = case.guests.received(GATEWAY).expect("the gateway was not used");
        assert_eq!(seen.user, gateway["ssh_gateway_user"].as_str().unwrap_or("root"));
        assert!(seen.tunnels.contains(&address.to_string()));
    }

    let ending_in = |last: &str| {
        let found =
            received.commands.iter().rfind(|(words, _)| words.last().is_some_and(|word| word == last));
        found.unwrap_or_else(|| panic!("no command ends in {last}"))
    };
    let (words, terminal) = ending_in("invocation");
    assert_eq!(json!([words[0] == "sudo", terminal]), json!([deploy["sudo"], deploy["tty"]]));
    let exports = entries(&deploy["script_env"])
        .flat_map(|(name, value)| ["export".into(), format!("{name}={}", text(value))]);
    let command = shlex::split(&text(&deploy["command"]).replace("@TMP@", tmp)).unwrap();
    assert_eq!(
        shlex::split(file("natron/invocation").unwrap()).unwrap(),
        exports.chain(command).collect::<Vec<_>>()
    );

    for (local, remote) in entries(&deploy["file_map"]) {
        let (words, _) = ending_in(&text(remote));
        assert_eq!(
            file(&format!("natron/{}", words[words.len() - 2])),
            Some(&std::fs::read_to_string(local).unwrap())
        );
    }
}
