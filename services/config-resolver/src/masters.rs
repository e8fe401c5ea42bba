//! `natron.masters`, and which of them a machine has.

use natron_salt_config::{Node, Problem};
use natron_schemas::{MasterName, Masters};

use crate::config::Config;

pub struct Known {
    name: MasterName,
    addresses: Vec<String>,
}

/// `block` is the value of `natron.masters`.
pub fn read(block: &Node) -> Result<Vec<Known>, Problem> {
    if block.as_map().is_none() && !block.is_null() {
        let problem =
            Problem::at(block.key_origin(), format!("`masters` should be a mapping, not {}", block.kind()));
        return Err(problem.help("write `NAME: {addresses: [salt.example.org]}` for each master"));
    }
    let mut all: Vec<Known> = Vec::new();
    for (key, node) in block.entries() {
        let mistake = |message: String| Problem::at(node.key_origin(), message);
        let name = MasterName::new(&node.key_text(key)).map_err(mistake)?;
        if let Some((other, value)) = node.entries().find(|(key, _)| *key != "addresses") {
            let problem = Problem::at(value.key_origin(), format!("a master has no setting `{other}`"));
            return Err(problem.suggest(other, ["addresses"]));
        }
        let written = node.get("addresses").map_or(&[][..], Node::items);
        let addresses: Option<Vec<_>> = written.iter().map(|address| Some(plain(&address.text()?))).collect();
        let addresses = addresses.filter(|addresses| !addresses.is_empty());
        let addresses = addresses
            .ok_or_else(|| mistake(format!("the master {name} needs `addresses`, as a list of texts")))?;
        if let Some(other) = all.iter().find(|other| other.addresses.iter().any(|it| addresses.contains(it)))
        {
            return Err(mistake(format!("the masters {} and {name} have the same address", other.name)));
        }
        all.push(Known { name, addresses });
    }
    Ok(all)
}

fn in_config(config: &Config) -> Result<Vec<Known>, Problem> {
    config.cloud.settings.get("natron").and_then(|own| own.get("masters")).map_or(Ok(Vec::new()), read)
}

pub fn all(config: &Config) -> Result<Masters, Problem> {
    Ok(Masters(in_config(config)?.into_iter().map(|master| master.name).collect()))
}

/// `minion` is the machine's minion file. An address that is no master's is an error, for its key would go to the wrong one.
pub fn of_minion(config: &Config, minion: &Node) -> Result<Masters, Problem> {
    let known = in_config(config)?;
    let mut masters = Masters::default();
    for address in minion.get("master").filter(|_| !known.is_empty()).map_or(&[][..], Node::items) {
        let text = plain(&address.text().unwrap_or_default());
        let with_port = minion.get("master_port").and_then(Node::text).map(|port| format!("{text}:{port}"));
        let host = text.rsplit_once(':').map(|(host, _)| host.to_owned());
        let spellings = [with_port, Some(text.clone()), host];
        let found = spellings
            .iter()
            .flatten()
            .find_map(|it| known.iter().find(|master| master.addresses.contains(it)));
        let Some(Known { name, .. }) = found else {
            let message = format!(
                "`minion.master` names {}, which is no master's address",
                natron_settings::section::shown(address)
            );
            return Err(Problem::at(&address.origin, message).help("add it under `natron.masters`"));
        };
        masters = masters.and(&name.clone().into());
    }
    masters.0.sort();
    Ok(masters)
}

fn plain(address: &str) -> String {
    address.trim().trim_end_matches('.').to_lowercase()
}
