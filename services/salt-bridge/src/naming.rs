//! Which master this bridge speaks for.
//!
//! Machines that were made while their master had no name still ask for the unnamed one. When that master is given a
//! name, its bridge becomes the *heir*, and answers to both.

use std::time::Duration;

use anyhow::{Context as _, ensure};
use natron_bus::{Bucket, Bus, Written};
use natron_runtime::Context;
use natron_schemas::{Digest, Failure, MasterName, Settings, internal::bridge::DescribeMaster};
use serde::{Deserialize, Serialize};

use crate::{keys, master::Master};

const VARIABLE: &str = "NATRON_MASTER";
const OTHER_BRIDGE_TIMEOUT: Duration = Duration::from_secs(10);
/// In the bucket of keys, where no minion's key has a dot.
pub const NOTE: &str = "master.unnamed";

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Unnamed {
    identity: Option<Digest>,
    heir: Option<MasterName>,
}

pub struct Names {
    pub own: MasterName,
    /// Whether it answers for the master that has no name.
    pub serves_unnamed: bool,
}

impl Names {
    pub fn all(&self) -> Vec<MasterName> {
        self.own.shown().into_iter().chain(self.serves_unnamed.then(MasterName::default)).collect()
    }
}

/// None if the bus has named masters, and this host has no master at all.
pub async fn find(context: &Context, master: &Master) -> anyhow::Result<Option<Names>> {
    let listed = context.settings.get::<Settings>("masters")?.unwrap_or_default();
    let list = Vec::from_iter(listed.keys().map(String::as_str)).join(", ");
    let identity = master.identity().await;
    let own = match std::env::var(VARIABLE).ok().filter(|name| !name.is_empty()) {
        Some(name) => {
            ensure!(
                listed.is_empty() || listed.contains_key(&name),
                "{VARIABLE} is {name}, and `natron.masters` has only {list}"
            );
            MasterName::new(&name).map_err(anyhow::Error::msg).context(VARIABLE)?
        }
        None if listed.is_empty() => MasterName::default(),
        None if identity.is_none() => return Ok(None),
        None => anyhow::bail!("say which master this is: set {VARIABLE} to one of {list}"),
    };
    refuse_another_master(&context.bus, &own, identity.as_ref()).await?;
    let serves_unnamed = note(&context.bus, master, &own, identity).await?;
    Ok(Some(Names { own, serves_unnamed }))
}

/// Bridges of one name share their work, so that of another master would find every minion silent.
async fn refuse_another_master(bus: &Bus, name: &MasterName, own: Option<&Digest>) -> anyhow::Result<()> {
    let Some(own) = own else { return Ok(()) };
    let question = DescribeMaster { master: name.clone() };
    let other = tokio::time::timeout(OTHER_BRIDGE_TIMEOUT, bus.call_within(&question, Duration::ZERO)).await;
    let other = other.ok().and_then(Result::ok).and_then(|master| master.identity);
    let called = if name.is_named() { format!("the name {name}") } else { "no name".into() };
    ensure!(
        other.is_none_or(|other| other == *own),
        "a salt-bridge of another master serves this bus under {called}. List each master in `natron.masters`, and \
         start its bridge with {VARIABLE}=NAME"
    );
    Ok(())
}

/// Says whether this bridge answers for the master that has no name.
async fn note(
    bus: &Bus,
    master: &Master,
    own: &MasterName,
    identity: Option<Digest>,
) -> Result<bool, Failure> {
    let notes = bus.store::<Unnamed>(Bucket::Keys);
    loop {
        let entry = notes.get(NOTE).await?;
        let known = entry.value.unwrap_or_default();
        let wanted = match (&known.heir, &known.identity) {
            (Some(heir), _) => return Ok(!own.is_named() || heir == own),
            _ if identity.is_none() || (!own.is_named() && known.identity == identity) => {
                return Ok(!own.is_named());
            }
            _ if !own.is_named() => Unnamed { identity: identity.clone(), heir: None },
            (_, noted) if *noted == identity || keys::may_be_heir(bus, master, noted.is_none()).await? => {
                Unnamed { identity: identity.clone(), heir: Some(own.clone()) }
            }
            _ => return Ok(false),
        };
        if notes.update(NOTE, &wanted, entry.revision).await? != Written::Conflict {
            return Ok(true);
        }
    }
}
