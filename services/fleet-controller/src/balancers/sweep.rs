//! Finds the machines that a balancer has lost, and the places that an instance which has gone still holds.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{StreamExt, stream};
use natron_schemas::{
    Failure, JobId, MachineName, Time,
    internal::{
        balancer::{Balancer, TargetState},
        fact::{Fact, MachineFact},
        machine::MachineRecord,
    },
};

use super::{Change, by_balancer, salt, states_of};
use crate::observe::Observer;

const REMOVALS_AT_ONCE: usize = 16;

type Missing = BTreeMap<MachineName, Vec<Balancer>>;

pub async fn sweep(observer: Observer, every: Duration) {
    loop {
        natron_runtime::take_turn(&observer.bus, "fleet.balancer-sweep", every).await;
        if let Err(failure) = sweep_once(&observer).await {
            tracing::warn!("the balancers were not swept: {failure}");
        }
    }
}

async fn sweep_once(observer: &Observer) -> Result<(), Failure> {
    let records = observer.records.current().await?;
    let at_rest = records.values().filter(|record| record.phase().is_at_rest());
    let (living, gone): (Vec<_>, Vec<_>) = at_rest.partition(|record| record.instance().is_some());
    let mut missing = Missing::new();
    find_in_clouds(observer, &living, &mut missing).await;
    find_on_minions(observer, &living, &mut missing).await;
    for machine in living {
        let missing = missing.remove(&machine.name).unwrap_or_default();
        let deadline = machine.spec().and_then(|spec| spec.withdrawal.as_ref()?.deadline);
        if !missing.is_empty() || !machine.is_balanced() || deadline.is_some_and(|it| it < Time::now()) {
            let mend = MachineFact::Mend { step_id: machine.step_id(), missing };
            observer.bus.publish(&Fact::machine(machine.name.clone(), mend)).await?;
        }
    }
    let leftovers =
        Vec::from_iter(gone.into_iter().filter(|record| !record.service.memberships.is_empty()).cloned());
    stream::iter(leftovers)
        .for_each_concurrent(REMOVALS_AT_ONCE, |record| remove_leftovers(observer, record))
        .await;
    Ok(())
}

/// A balancer that cannot be asked holds up no other.
async fn find_in_clouds(observer: &Observer, machines: &[&MachineRecord], missing: &mut Missing) {
    for (place, members) in by_balancer(machines) {
        let states = states_of(&observer.bus, place, &members).await;
        let states = states.inspect_err(|failure| tracing::warn!("a balancer was not swept: {failure}"));
        for ((name, membership), state) in members.into_iter().zip(states.unwrap_or_default()) {
            if matches!(state, TargetState::Absent | TargetState::Taken(_) | TargetState::Draining) {
                missing.entry(name.clone()).or_default().push(membership.balancer.clone());
            }
        }
    }
}

/// What a Salt balancer holds cannot be asked, but a host that is new to it has yet to hear of any member.
async fn find_on_minions(observer: &Observer, machines: &[&MachineRecord], missing: &mut Missing) {
    let mut known = BTreeMap::new();
    for machine in machines {
        for membership in machine.service.memberships.iter().filter(|membership| membership.is_confirmed) {
            let Balancer::Salt(balancer) = &membership.balancer else { continue };
            let key = (salt::masters_for(machine, balancer), &balancer.target);
            if !known.contains_key(&key) {
                let hosts =
                    salt::find(observer, &key.0, key.1).await.map(|(hosts, _)| hosts).unwrap_or_default();
                known.insert(key.clone(), BTreeSet::from_iter(hosts.into_values()));
            }
            if known[&key].iter().any(|host| !membership.hosts.contains(host)) {
                missing.entry(machine.name.clone()).or_default().push(membership.balancer.clone());
            }
        }
    }
}

async fn remove_leftovers(observer: &Observer, record: MachineRecord) {
    let memberships = &record.service.memberships;
    let removing = async {
        Change { observer, machine: &record, job: &JobId::system() }.leave(memberships).await?;
        observer
            .bus
            .publish(&Fact::machine(record.name.clone(), MachineFact::LeftBalancers(memberships.clone())))
            .await
    };
    if let Err(failure) = removing.await {
        tracing::warn!(machine = %record.name, "its last instance is still in a balancer: {failure}");
    }
}
