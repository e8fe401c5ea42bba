//! `keys`: the master's accepted keys, held against the machines.

use std::collections::BTreeSet;

use anyhow::ensure;
use clap::Args;
use natron_schemas::{
    MasterName,
    internal::{
        bridge::{ListKeys, Ping, PruneKeys},
        resolve::ListMasters,
    },
    query::{MachineStatus, MachineView, Machines},
};
use serde_json::json;

use super::{ls, plan};
use crate::{client::Client, setup::Setup};

#[derive(Debug, Args)]
pub struct Keys {
    /// Remove the keys that have no machine, unless their minions answer
    #[arg(long)]
    prune: bool,
    /// Which master's keys, where there are several
    #[arg(long, value_name = "NAME", value_parser = MasterName::new)]
    master: Option<MasterName>,
    /// Do not ask first
    #[arg(short = 'y', long, alias = "assume-yes")]
    yes: bool,
}

impl Keys {
    pub async fn run(self, setup: &Setup) -> anyhow::Result<bool> {
        let client = Client::connect(setup).await?;
        let masters = client.query(&ListMasters {}).await?;
        let master = match (self.master, &masters.each()[..]) {
            (None, [only]) => only.clone(),
            (Some(name), all) if all.contains(&name) => name,
            (Some(name), _) => anyhow::bail!("`natron.masters` has no {name}"),
            (None, _) => anyhow::bail!("there are several masters ({masters}); name one with --master"),
        };
        // The keys come first, since a machine has its record before its key.
        let keys = client.query(&ListKeys { master: master.clone() }).await?;
        let mut page = client.machines(Machines::default()).await?;
        page.machines.retain(|machine| machine.masters.0.is_empty() || machine.masters.0.contains(&master));
        let is_complete = ls::is_complete(&page.unreadable);
        ensure!(
            is_complete || !self.prune,
            "no key is removed while a place that may have its machine cannot be read"
        );
        let (stray, keyless) = compare(&keys, &page.machines);
        let answering = if stray.is_empty() {
            Vec::new()
        } else {
            client.query(&Ping { master: master.clone(), minions: stray.clone() }).await?
        };
        let silent: Vec<_> = stray.iter().filter(|key| !answering.contains(key)).cloned().collect();
        let mut pruned = Vec::new();
        if self.prune && !silent.is_empty() {
            if !self.yes {
                eprintln!(
                    "These keys have no machine, and their minions do not answer: {}",
                    silent.join(", ")
                );
                plan::ask()?;
            }
            pruned = client.query(&PruneKeys { master, minions: silent }).await?;
        }
        let finding = |key: &String| match () {
            () if pruned.contains(key) => "key with no machine: removed",
            () if answering.contains(key) => "key with no machine; its minion answers",
            () => "key with no machine",
        };
        let rows = stray.iter().map(|key| [key.clone(), finding(key).into()]);
        let rows = rows.chain(keyless.iter().map(|name| [name.clone(), "machine with no key".into()]));
        let document = json!({"keys_without_machine": stray, "answering": answering, "machines_without_key": keyless, "pruned": pruned});
        setup.output().print_with_table(&document, ["NAME", "FINDING"], rows)?;
        Ok(is_complete)
    }
}

/// The keys with no machine, and the machines with no key. A key may have a domain after its machine's name.
fn compare(keys: &[String], machines: &[MachineView]) -> (Vec<String>, Vec<String>) {
    let stems = |key: &str| -> Vec<String> {
        key.match_indices('.').map(|(dot, _)| &key[..dot]).chain([key]).map(String::from).collect()
    };
    let id = |machine: &MachineView| machine.minion.clone().unwrap_or_else(|| machine.name.to_string());
    let ids: BTreeSet<_> = machines.iter().map(id).collect();
    let keyed: BTreeSet<_> = keys.iter().flat_map(|key| stems(key)).collect();
    let stray = keys.iter().filter(|key| !stems(key).iter().any(|stem| ids.contains(stem)));
    let needs_key = |it: &&MachineView| {
        it.status == MachineStatus::Unmanaged || (it.status == MachineStatus::Ready && it.minion.is_some())
    };
    let keyless = machines.iter().filter(needs_key).filter(|machine| !keyed.contains(&id(machine)));
    (stray.cloned().collect(), keyless.map(|machine| machine.name.to_string()).collect())
}
