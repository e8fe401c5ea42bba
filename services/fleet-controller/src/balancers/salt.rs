//! Balancers that are steered by states on other minions.

use std::collections::BTreeMap;

use natron_bus::Bus;
use natron_schemas::{
    Code, Digest, Failure, Masters,
    internal::{
        balancer::{Membership, SaltBalancer},
        bridge::{RunJob, Target},
        machine::MachineRecord,
    },
};
use serde_json::json;

use crate::observe::Observer;

const PING_SECONDS: u64 = 10;

/// By minion id, each with a label that changes when Natron gives it a new instance.
pub type Hosts = BTreeMap<String, String>;

pub fn masters_for(machine: &MachineRecord, balancer: &SaltBalancer) -> Masters {
    balancer.master.clone().map_or_else(|| machine.masters(), Masters::from)
}

/// Those that answer, and the ids of those that do not. One that Natron has stopped or is ending is neither.
pub async fn find(
    observer: &Observer,
    masters: &Masters,
    target: &str,
) -> Result<(Hosts, Vec<String>), Failure> {
    let target = Target::Expression { expression: target.into(), kind: "compound".into() };
    let found = observer
        .bus
        .run_job(masters, RunJob { target, ..RunJob::on(Vec::new(), "test.ping", PING_SECONDS) })
        .await?;
    let records = observer.records.current().await?;
    let record_of =
        |id: &str| records.values().find(|record| record.minion().is_some_and(|minion| minion.id == id));
    let is_in_use = |id: &String| {
        record_of(id).is_none_or(|it| !it.is_ending() && it.spec().is_none_or(|spec| !spec.is_off))
    };
    let label = |id: String| {
        let instance = record_of(&id).and_then(MachineRecord::instance);
        let label = instance.map_or(id.clone(), |instance| format!("{id}@{}", instance.id));
        (id, label)
    };
    Ok((
        found.returns.into_keys().filter(is_in_use).map(label).collect(),
        found.silent.into_iter().filter(is_in_use).collect(),
    ))
}

/// One host is enough to join, since the sweep tells the others. To leave, all must hear of it.
pub async fn hosts_to_tell(
    observer: &Observer,
    machine: &MachineRecord,
    balancer: &SaltBalancer,
    joins: bool,
) -> Result<Hosts, Failure> {
    let (hosts, silent) = find(observer, &masters_for(machine, balancer), &balancer.target).await?;
    let why = match silent.first() {
        Some(id) if !joins || hosts.is_empty() => {
            format!("{id} does not answer; if it is gone for good, run `salt-key -d {id}`")
        }
        None if joins && hosts.is_empty() => "no minion matches".into(),
        _ => return Ok(hosts),
    };
    Err(Failure::new(Code::Unavailable, why))
}

/// Returns what has gone wrong on the hosts.
pub async fn run(
    bus: &Bus,
    machine: &MachineRecord,
    membership: &Membership,
    balancer: &SaltBalancer,
    hosts: &Hosts,
    joins: bool,
) -> Result<Option<String>, Failure> {
    if hosts.is_empty() {
        return Ok(None);
    }
    let state = if joins { &balancer.join } else { &balancer.leave };
    let member = json!({
        "name": machine.name,
        "instance": membership.instance,
        "address": membership.address,
        "minion": machine.minion().map(|minion| &minion.id),
        "profile": machine.profile(),
        "fleet": machine.owner().fleet_name(),
    });
    let job = RunJob {
        args: vec![state.as_str().into()],
        kwargs: [("queue".into(), true.into()), ("pillar".into(), json!({"natron": member}))]
            .into_iter()
            .collect(),
        // With no machine there is no step, and each sweep tries anew.
        once: machine
            .status()
            .filter(|it| !it.phase().is_at_rest())
            .map(|_| Digest::of(&(machine.step_id(), membership, joins))),
        ..RunJob::on(hosts.keys().cloned().collect(), "state.apply", balancer.timeout_seconds)
    };
    let result = bus.run_job(&masters_for(machine, balancer), job).await?;
    let failed = result
        .returns
        .into_iter()
        .find_map(|(host, it)| Some(format!("{state} failed on {host}: {}", it.problem?)));
    let late = result
        .silent
        .first()
        .map(|host| format!("{state} has not ended on {host} in {} s", balancer.timeout_seconds));
    Ok(failed.or(late))
}
