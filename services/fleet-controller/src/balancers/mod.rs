//! Takes machines into and out of their balancers, whoever owns them.
//!
//! A machine's record says where it is and where it should be, and its life cycle asks for each `change`. The `sweep`
//! finds where a balancer disagrees with the record.

mod change;
mod salt;
mod sweep;

use std::{collections::BTreeMap, time::Duration};

use natron_bus::{Bus, Records};
use natron_schemas::{
    Code, Failure, MachineName, Placement, Time,
    internal::{
        balancer::{
            Balancer, CheckBalancer, CloudBalancer, DescribeTargets, Membership, TargetState, Withdrawal,
        },
        fact::{Fact, MachineFact},
        machine::MachineRecord,
    },
};

pub use self::{change::Change, sweep::sweep};

/// Keeps a call well within one message.
const TARGETS_PER_CALL: usize = 2000;
/// The longest that a target group lets connections end.
const LONGEST_LEAVE: Duration = Duration::from_secs(3600);

fn failed(balancer: &Balancer, why: impl std::fmt::Display) -> Failure {
    Failure::new(Code::BalancerFailed, format!("{balancer}: {why}"))
}

type Members<'a> = Vec<(&'a MachineName, &'a Membership)>;

/// The confirmed memberships in each of the clouds' balancers.
fn by_balancer<'a>(
    machines: &[&'a MachineRecord],
) -> BTreeMap<(&'a Placement, &'a CloudBalancer), Members<'a>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for machine in machines {
        for membership in machine.service.memberships.iter().filter(|membership| membership.is_confirmed) {
            if let Balancer::Cloud(balancer) = &membership.balancer {
                all.entry((&membership.placement, balancer)).or_default().push((&machine.name, membership));
            }
        }
    }
    all
}

async fn states_of(
    bus: &Bus,
    (placement, balancer): (&Placement, &CloudBalancer),
    members: &Members<'_>,
) -> Result<Vec<TargetState>, Failure> {
    let mut states = Vec::new();
    for some in members.chunks(TARGETS_PER_CALL) {
        let targets = some.iter().map(|(name, membership)| membership.target(name)).collect();
        let question = DescribeTargets { placement: placement.clone(), balancer: balancer.clone(), targets };
        states.extend(bus.call(&question).await?);
    }
    Ok(states)
}

/// Why each of these machines is not in service, by its record or by the word of a target group.
pub async fn objections(
    bus: &Bus,
    machines: &[&MachineRecord],
) -> Result<BTreeMap<MachineName, String>, Failure> {
    let on_record =
        machines.iter().filter_map(|machine| Some((machine.name.clone(), machine.out_of_service()?)));
    let mut objections =
        BTreeMap::from_iter(on_record.map(|(name, why)| (name, format!("it is out of service: {why}"))));
    for (place, members) in by_balancer(machines) {
        // A name server checks nothing.
        if matches!(place.1, CloudBalancer::Dns(_)) {
            continue;
        }
        let balancer = Balancer::Cloud(place.1.clone());
        let states = states_of(bus, place, &members).await.map_err(|why| {
            // That is Natron's own executor, which may only be restarting.
            if why.is(Code::Unavailable) { why } else { failed(&balancer, why) }
        })?;
        for ((name, _), state) in members.into_iter().zip(states) {
            let why = match state {
                TargetState::Serving => continue,
                TargetState::Idle(why) => format!("{balancer} says: {why}"),
                TargetState::Absent | TargetState::Taken(_) | TargetState::Draining => {
                    format!("it is not in {balancer}")
                }
            };
            objections.entry(name.clone()).or_insert(why);
        }
    }
    Ok(objections)
}

/// For an instance that its cloud is about to end. Returns once it has left its balancers.
pub async fn take_out(bus: &Bus, machine: &MachineRecord, why: &str) -> Result<(), Failure> {
    let Some(instance) = machine.instance().filter(|_| !machine.service.memberships.is_empty()) else {
        return Ok(());
    };
    let deadline = Time::now() + LONGEST_LEAVE;
    let withdrawal = Withdrawal { why: why.into(), deadline: Some(deadline), drain: None };
    bus.publish(&Fact::machine(
        machine.name.clone(),
        MachineFact::Notice { instance: instance.id.clone(), withdrawal },
    ))
    .await?;
    while Time::now() < deadline {
        tokio::time::sleep(change::LOOK_EVERY).await;
        match bus.machine(&machine.name).await?.map(|machine| machine.service) {
            Some(service) if !service.memberships.is_empty() => service.failure.map_or(Ok(()), Err)?,
            _ => break,
        }
    }
    Ok(())
}

/// For `natron doctor`: each of the clouds' balancers that a machine is to be in.
pub async fn check_all(bus: &Bus) -> Result<Vec<(String, Result<String, Failure>)>, Failure> {
    let mut wanted = BTreeMap::<_, usize>::new();
    let records = Records::all(bus).await?;
    for spec in records.values().filter_map(MachineRecord::spec) {
        for balancer in &spec.balancers {
            if let Balancer::Cloud(balancer) = balancer {
                *wanted.entry((spec.placement.clone(), balancer.clone())).or_default() += 1;
            }
        }
    }
    let mut checks = Vec::new();
    for ((placement, balancer), machines) in wanted {
        let subject = Balancer::Cloud(balancer.clone()).to_string().replacen("the ", "", 1);
        let outcome = bus.call(&CheckBalancer { placement, balancer }).await;
        checks.push((subject, outcome.map(|()| format!("can be changed; {machines} machines name it"))));
    }
    Ok(checks)
}
