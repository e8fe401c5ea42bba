//! Records and messages that a release has stored must open whole in every later one.
//!
//! Each file in `golden/` has a line for each shape that a real life cycle left in JetStream. To add one for a new
//! release, run these tests with `NATRON_RECORD_GOLDEN=NAME.jsonl`.

use std::{collections::BTreeMap, fs, path::PathBuf};

use anyhow::{Result, bail, ensure};
use futures::{FutureExt, StreamExt};
use natron_bus::Bucket;
use natron_schemas::{
    Bytes, Digest, Message, Settings, TemplateId, codec,
    event::{DeadLetter, Event, LogEntry},
    internal::{
        bridge::{RelayRequest, RemoveKey},
        cloud::{CloudCommand, LaunchSettings},
        deploy::{Deploy, RegistrarCommand},
        fact::{Fact, Order},
        firing::RunFiring,
        inventory::LookUp,
        machine::MachineRecord,
    },
    reactor::Firing,
    request::{MapEntry, Submission},
    salt::SaltEvent,
};
use rmpv::Value;
use serde::{Deserialize, Serialize};

use crate::bus_api::Served;

/// What lies inside a sealed value has the subject `sealed.*`.
#[derive(Serialize, Deserialize)]
pub struct Sample {
    pub subject: String,
    pub msgpack: Bytes,
}

fn folder() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("golden")
}

fn again<T: Message>(body: &[u8]) -> Result<Vec<u8>> {
    Ok(codec::encode(&codec::decode::<T>(body)?))
}

impl Sample {
    /// Read as today's type, and written again.
    fn rewritten(&self) -> Result<Vec<u8>> {
        let body = &self.msgpack.0;
        match self.subject.trim_start_matches("natron.v1.").split('.').collect::<Vec<_>>()[..] {
            ["request", kind, ..] => Ok(Submission::decode(kind, body)?.encode()),
            ["event", ..] => again::<Event>(body),
            ["log", ..] => again::<LogEntry>(body),
            ["dead", ..] => again::<DeadLetter>(body),
            ["fact", ..] => again::<Fact>(body),
            ["command", "inventory", _] => again::<LookUp>(body),
            ["command", "ec2" | "digitalocean" | "openstack", _] => again::<CloudCommand>(body),
            ["command", "registrar"] => again::<RegistrarCommand>(body),
            ["command", "bridge"] => again::<RemoveKey>(body),
            ["command", "reactor"] => again::<RunFiring>(body),
            ["salt", ..] => again::<SaltEvent>(body),
            ["$KV", "natron_reactor", "firing", _] => again::<Firing>(body),
            ["$KV", "natron_relay", _] => again::<RelayRequest>(body),
            ["$KV", "natron_blobs", ..] => again::<Bytes>(body),
            ["sealed", "overrides"] => again::<Settings>(body),
            ["$KV", "natron_jobs", _] => Ok(natron_coordinator::rewrite(Bucket::Jobs, body)?),
            ["$KV", "natron_machines", _] => Ok(natron_coordinator::rewrite(Bucket::Machines, body)?),
            ["$KV", "natron_launches", _] => Ok(natron_coordinator::rewrite(Bucket::Launches, body)?),
            ["sealed", "launch"] if body.get(2..5) == Some(b"ec2") => {
                again::<LaunchSettings<natron_ec2_executor::Settings>>(body)
            }
            ["sealed", "launch"] => again::<LaunchSettings<natron_digitalocean_executor::Settings>>(body),
            ["sealed", "deploy"] => again::<Deploy>(body),
            ["sealed", "recipe"] => again::<Vec<MapEntry>>(body),
            _ => bail!("no type is known for {}", self.subject),
        }
    }

    pub fn check(&self) -> Result<()> {
        let stored: Value = codec::decode(&self.msgpack.0).unwrap_or(Value::Nil);
        // The migration drops these, and the records ask again.
        if self.subject == "natron.v1.command.coordinator" || !stored["expect"].is_nil() {
            return Ok(());
        }
        if self.subject.starts_with("$KV.natron_machines.") && !stored["format"].is_nil() {
            return check_migration(stored);
        }
        if self.subject.starts_with("$KV.natron_jobs.") && !stored["state"]["members"].is_nil() {
            return check_job_migration(stored);
        }
        let after = leaves(&self.rewritten()?)?;
        for (path, value) in leaves(&self.msgpack.0)?.into_iter().filter(|(path, _)| path != r#"/"format""#) {
            ensure!(
                after.get(&path) == Some(&value),
                "{}: {path} was {value}, and is {:?}",
                self.subject,
                after.get(&path)
            );
        }
        Ok(())
    }
}

fn convert(stored: Value) -> Result<Vec<u8>> {
    let converted =
        natron_coordinator::migration::convert_machine(stored, |_| Some(TemplateId(Digest::of(&()))))?;
    Ok(natron_coordinator::rewrite(Bucket::Machines, &codec::encode(&converted))?)
}

/// A machine's record of format 1 or 2, as the migration leaves it.
pub fn migrated(stored: Value) -> Result<MachineRecord> {
    Ok(codec::decode(&codec::encode(&codec::decode::<Value>(&convert(stored)?)?["state"]))?)
}

/// Its parts move, so each of its values need only be somewhere. The sealed request becomes a template.
fn check_migration(stored: Value) -> Result<()> {
    let before = leaves(&codec::encode(&stored["state"]))?;
    let after: Vec<_> = leaves(&convert(stored)?)?.into_values().collect();
    let has_moved = |path: &str| ["recipe", "phase", "local_master"].iter().any(|part| path.contains(part));
    for (path, value) in before.into_iter().filter(|(path, _)| !has_moved(path)) {
        ensure!(after.contains(&value), "{path} was {value}, and is gone");
    }
    Ok(())
}

/// Its members move to a roster, and their outcomes into one word. It says again what it had yet to broadcast.
fn check_job_migration(stored: Value) -> Result<()> {
    let converted = natron_coordinator::migration::convert_job(stored.clone())?;
    let state = codec::decode::<Value>(&converted)?["state"].clone();
    let mut after = leaves(&converted)?;
    let roster = leaves(state["roster"]["inline"].as_slice().unwrap_or_default())?;
    after.extend(roster.into_iter().map(|(path, value)| (format!(r#"/"state"/"members"{path}"#), value)));
    let members = stored["state"]["members"].as_map().unwrap();
    for ((name, _), letter) in members.iter().zip(state["outcomes"].as_str().unwrap().chars()) {
        let words = [
            ('r', "ready"),
            ('e', "exists"),
            ('d', "destroyed"),
            ('a', "acted"),
            ('o', "adopted"),
            ('f', "failed"),
        ];
        let outcome = words.iter().find(|(own, _)| *own == letter).map(|(_, word)| Value::from(*word));
        after.extend(outcome.map(|outcome| (format!(r#"/"state"/"members"/{name}/"outcome""#), outcome)));
        let instance = leaves(&codec::encode(&state["masters"][name.as_str().unwrap()]))?.into_iter();
        after.extend(
            instance.map(|(path, value)| (format!(r#"/"state"/"members"/{name}/"instance"{path}"#), value)),
        );
    }
    let has_broadcast = stored["outbox"].to_string().contains("broadcast");
    for (path, value) in leaves(&codec::encode(&stored))? {
        let is_dropped = path == r#"/"format""# || (has_broadcast && path.starts_with(r#"/"outbox""#));
        ensure!(
            is_dropped || after.get(&path) == Some(&value),
            "{path} was {value}, and is {:?}",
            after.get(&path)
        );
    }
    Ok(())
}

fn leaves(mut body: &[u8]) -> Result<BTreeMap<String, Value>> {
    fn walk(path: String, value: Value, found: &mut BTreeMap<String, Value>) {
        match value {
            Value::Map(fields) => {
                fields.into_iter().for_each(|(key, field)| walk(format!("{path}/{key}"), field, found))
            }
            Value::Array(items) => {
                (0..).zip(items).for_each(|(index, item)| walk(format!("{path}/{index}"), item, found))
            }
            leaf => drop(found.insert(path, leaf)),
        }
    }
    let mut found = BTreeMap::new();
    walk(String::new(), rmpv::decode::read_value(&mut body)?, &mut found);
    Ok(found)
}

#[test]
fn what_earlier_releases_stored_opens_whole() -> Result<()> {
    let mut checked = 0;
    for file in fs::read_dir(folder())? {
        for line in fs::read_to_string(file?.path())?.lines() {
            serde_json::from_str::<Sample>(line)?.check()?;
            checked += 1;
        }
    }
    assert!(checked > 50, "only {checked} samples");
    Ok(())
}

#[tokio::test]
async fn what_this_release_stores_opens_whole() -> Result<()> {
    let served = Served::start().await?;
    let Served { sim, stack, bus, .. } = &served;
    let mut wiretap = bus.core().subscribe(">").await?;
    stack.write("ops.pem", &sim.add_rsa_key_pair("ops")?)?;
    let closed = natron_lab::stack::free_port()?;
    let deploy = format!(
        "deploy: True\nprivate_key: ops.pem\nssh_port: {closed}\nssh_connect_timeout: 1\nkeysize: 2048"
    );
    stack.add_profile(
        "minion",
        "aws",
        &format!("{deploy}\nvolumes: [{{size: 10, device: /dev/sdf}}]\ntag: {{team: web}}"),
    )?;
    stack.write("site.map", "web: [db]\nminion: [{app: {requires: [db]}}]")?;
    sim.add_instance("us-east-1", "old")?;
    served.send_bytes("provision", b"garbage".to_vec()).await?;
    stack.run("create web web1").await?.ok();
    stack.run("apply -y site.map").await?.fails_with(&["app: failed"]);
    stack.run("retry app").await?.fails_with(&["app: failed"]);
    for line in ["inventory import -y", "cloud -a stop web1 -y", "destroy -y old web1 db app"] {
        stack.run(line).await?.ok();
    }

    let mut samples = Vec::new();
    let mut keep =
        |subject: &str, body: Vec<u8>| samples.push(Sample { subject: subject.into(), msgpack: Bytes(body) });
    let stored =
        ["request", "event", "log", "dead", "fact", "command"].map(|stream| format!("natron.v1.{stream}."));
    let records = ["jobs", "machines", "launches"].map(|bucket| format!("$KV.natron_{bucket}."));
    while let Some(Some(message)) = tokio::task::unconstrained(wiretap.next()).now_or_never() {
        if stored.iter().chain(&records).any(|start| message.subject.starts_with(start))
            && message.payload != "garbage"
            // Coordinators hear of each write with no body.
            && !message.payload.is_empty()
        {
            keep(&message.subject, message.payload.to_vec());
        }
        let order = order_in(&message.payload);
        if let Some((launch, enrolment)) = order.and_then(|order| order.launch.zip(order.enrolment)) {
            let executor = bus.clone().speaking_as("ec2-executor");
            keep("sealed.launch", codec::encode(&executor.open(&launch.settings).await?));
            keep("sealed.deploy", codec::encode(&bus.open(&enrolment.deploy).await?));
        }
    }
    assert!(samples.iter().any(|sample| sample.subject == "sealed.deploy"));
    samples.iter().try_for_each(Sample::check)?;

    if let Some(name) = std::env::var_os("NATRON_RECORD_GOLDEN") {
        let mut shapes = BTreeMap::new();
        for sample in &samples {
            let shape = leaves(&sample.msgpack.0)?.into_keys().collect::<Vec<_>>();
            shapes.entry(shape).or_insert(serde_json::to_string(sample)? + "\n");
        }
        fs::write(folder().join(name), shapes.into_values().collect::<String>())?;
    }
    Ok(())
}

fn order_in(record: &[u8]) -> Option<Order> {
    let state = &codec::decode::<Value>(record).ok()?["state"];
    codec::decode::<MachineRecord>(&codec::encode(state)).ok()?.status()?.order().cloned()
}
