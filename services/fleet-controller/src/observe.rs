//! Looking at a fleet's machines: their records, the inventory's listing of the cloud, and the master.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use natron_bus::{Bus, Records};
use natron_runtime::MachineWatch;
use natron_schemas::{
    Code, Failure, Instance, InstanceState, MachineName, MasterName, Owner, Placement, Site, Time,
    internal::{
        bridge::DescribeMaster,
        cloud::{List, Selection},
        machine::{MachineRecord, Status},
    },
};

use crate::{
    health_check,
    listings::{Lister, Listing, Listings},
    reconcile::{Condition, Machine},
    record::{Fleet, Member, Mode, SpareStage, State, Trial},
};

/// For so long after a record has changed, it knows more than a listing that lacks its instance.
const LISTING_LAG: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Observer {
    pub bus: Bus,
    pub records: MachineWatch,
    pub lister: Lister,
}

impl Observer {
    /// Unless it `is_thorough`, members that were healthy are not asked again.
    pub async fn machines(
        &self,
        fleet: &Fleet,
        source: &mut Listings,
        is_thorough: bool,
    ) -> Result<BTreeMap<MachineName, Machine>, Failure> {
        let (sites, names) = whereabouts(fleet, &*self.records.current().await?);
        let mut listings = source.recent(&sites, &names).await?;
        let mut records = self.records.current().await?;
        if self.orphan(fleet, &records, &listings).is_some() {
            listings = source.renew(&sites, &names).await?;
            records = self.records.current().await?;
        }
        if let Some(name) = self.orphan(fleet, &records, &listings) {
            let message = format!("{name} has lost its record; run `natron inventory rebuild`");
            return Err(Failure::new(Code::Halted, message));
        }
        let own: Vec<_> = own_records(fleet, &records).collect();
        let shown = self.instances_of(&own, &listings).await?;
        let mut machines: BTreeMap<_, _> =
            own.iter().filter_map(|record| Some((record.name.clone(), judge(record, &shown)?))).collect();
        // A damaged record holds up only its own member.
        let unreadable = records.unreadable.keys().filter(|name| fleet.knows(name));
        machines.extend(unreadable.map(|name| (name.clone(), Machine::default())));
        if fleet.mode != Mode::Destroying {
            ask_minions(&self.bus, fleet, &records, &mut machines, is_thorough).await?;
            let is_asked = |record: &&MachineRecord| {
                fleet.members.contains_key(&record.name)
                    && machines.get(&record.name).is_some_and(|it| it.condition == Condition::Healthy)
            };
            let healthy = Vec::from_iter(own.iter().copied().filter(is_asked));
            for (name, why) in crate::balancers::objections(&self.bus, &healthy).await? {
                machines.entry(name).and_modify(|machine| machine.condition = Condition::Unhealthy(why));
            }
        }
        Ok(machines)
    }

    /// Whether a member in service has lost its machine.
    pub async fn has_vacancy(&self, fleet: &Fleet) -> bool {
        self.records.current().await.is_ok_and(|records| {
            let is_vacant = |name| {
                records.get(name).is_none_or(|record| record.machine.is_none())
                    && !records.unreadable.contains_key(name)
            };
            fleet.members.iter().any(|(name, member)| member.state.is_in_service() && is_vacant(name))
        })
    }

    /// A member whose instance lives and is on no record. To make it again would double it.
    fn orphan<'a>(
        &self,
        fleet: &'a Fleet,
        records: &Records,
        listings: &[Arc<Listing>],
    ) -> Option<&'a MachineName> {
        let is_accounted_for = |name, id: &String| {
            records
                .get(name)
                .is_some_and(|record| record.machine.is_some() || record.ended.as_ref() == Some(id))
                || records.by_instance().contains_key(id.as_str())
        };
        let members = fleet.members.iter().filter(|(_, it)| !matches!(it.state, State::Adopting(_)));
        members.map(|(name, _)| name).filter(|name| !records.unreadable.contains_key(name)).find(|name| {
            let mut living = listings.iter().filter_map(|listing| listing.living.get(name)).flatten();
            living.any(|id| !is_accounted_for(name, id))
        })
    }

    /// The latest that is known of each machine's instance, by its id.
    async fn instances_of(
        &self,
        machines: &[&MachineRecord],
        listings: &[Arc<Listing>],
    ) -> Result<HashMap<String, Instance>, Failure> {
        let listed =
            |id: &str| listings.iter().find_map(|listing| Some((listing.taken, listing.by_id.get(id)?)));
        let (mut known, mut missing) = (Vec::new(), BTreeMap::<&Placement, Vec<String>>::new());
        for record in machines {
            let Some((recorded, placement)) = record.instance().zip(record.placement()) else { continue };
            let is_settled = Time::now().distance_to(record.since) > LISTING_LAG;
            match listed(&recorded.id) {
                Some((taken, instance)) if taken > record.since || is_settled => known.push(instance.clone()),
                None if is_settled => {
                    missing.entry(placement).or_default().push(recorded.id.clone());
                }
                _ => known.push(recorded.clone()),
            }
        }
        // Some clouds say that an instance has ended only when they are asked for it by its id.
        for (placement, ids) in missing {
            known.extend(instances(&self.bus, placement, ids).await?);
        }
        Ok(known.into_iter().map(|instance| (instance.id.clone(), instance)).collect())
    }
}

/// These instances, as far as the cloud shows them.
pub async fn instances(bus: &Bus, placement: &Placement, ids: Vec<String>) -> Result<Vec<Instance>, Failure> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let account = Some(placement.account.clone());
    let only = Some(Selection { names: Vec::new(), ids });
    Ok(bus.call(&List { site: placement.site(), account, only, details: false }).await?.instances)
}

/// Of a machine that has a record. One whose tags name no owner is known by its instance.
pub fn is_own(fleet: &Fleet, name: &MachineName, owner: &Owner, instance: Option<&str>) -> bool {
    let known = fleet.members.get(name).and_then(|member| member.instance.as_deref());
    owner.fleet_name() == Some(&fleet.name) || (known.is_some() && known == instance && !owner.is_named())
}

fn own_records<'a>(fleet: &Fleet, records: &'a Records) -> impl Iterator<Item = &'a MachineRecord> {
    records.values().filter(|record| {
        let instance = record.instance().map(|instance| instance.id.as_str());
        (record.machine.is_some() || record.left.is_some())
            && is_own(fleet, &record.name, &record.owner(), instance)
    })
}

/// Where it has members or would make one, and the names of its machines.
fn whereabouts(fleet: &Fleet, records: &Records) -> (BTreeSet<Site>, BTreeSet<MachineName>) {
    let own = Vec::from_iter(own_records(fleet, records));
    let is_in_use = fleet.mode != Mode::Destroying || own.len() < fleet.members.len();
    let sites = own.iter().filter_map(|record| Some(record.placement()?.site()));
    let names = own.iter().map(|record| &record.name).chain(fleet.members.keys());
    (sites.chain(is_in_use.then(|| fleet.current.template.site.clone())).collect(), names.cloned().collect())
}

fn judge(record: &MachineRecord, shown: &HashMap<String, Instance>) -> Option<Machine> {
    let Some(spec) = record.spec() else {
        return Some(Machine { has_assets: true, condition: Condition::Terminated, ..Machine::default() });
    };
    let recorded = record.instance();
    let instance = recorded.and_then(|recorded| shown.get(&recorded.id));
    let condition = match (record.status()?, instance.map(|instance| instance.state)) {
        (Status::Failed { failure, .. }, _) => Condition::Failed(failure.clone()),
        (Status::Ready(_), Some(state)) if spec.is_off && !state.is_over() => Condition::Stopped,
        (Status::Ready(_), Some(InstanceState::Running)) => Condition::Healthy,
        (Status::Ready(_), Some(state)) if state.is_over() => Condition::Terminated,
        (Status::Ready(_), Some(state)) => Condition::Unhealthy(format!("its instance is {state}")),
        _ => Condition::Unknown,
    };
    let may_answer = matches!(condition, Condition::Healthy | Condition::Unknown);
    Some(Machine {
        has_assets: record.has_assets(),
        is_spare: spec.is_spare,
        is_spot: recorded.is_some_and(|instance| instance.spot),
        created: record.created(),
        is_left_out: spec.withdrawal.as_ref().is_some_and(|withdrawal| withdrawal.deadline.is_none()),
        is_running: instance.is_some_and(|instance| instance.state == InstanceState::Running),
        instance: recorded.map(|instance| instance.id.clone()),
        zone: instance.or(recorded).and_then(|instance| instance.zone.clone()),
        is_protected: record.policy().protected,
        minion: record.minion().filter(|_| may_answer).map(|minion| minion.id.clone()),
        condition,
    })
}

/// Each revision's members are held to its own health check.
async fn ask_minions(
    bus: &Bus,
    fleet: &Fleet,
    records: &Records,
    machines: &mut BTreeMap<MachineName, Machine>,
    is_thorough: bool,
) -> Result<(), Failure> {
    let mut groups = BTreeMap::new();
    for (name, machine) in machines.iter_mut().filter(|(_, machine)| machine.condition == Condition::Healthy)
    {
        // A spare is held to the check of the member that it would be.
        let spare = fleet.spares.machines.get(name).filter(|spare| !spare.stage.is_leaving()).map(|spare| {
            let state = if spare.stage == SpareStage::Ready {
                State::Healthy
            } else {
                State::Starting(Trial::begin(machine.created))
            };
            Member::new(spare.template, spare.place, machine.created, state)
        });
        let Some((member, minion)) = fleet.members.get(name).or(spare.as_ref()).zip(machine.minion.clone())
        else {
            continue;
        };
        let revision = fleet.revision_of(member);
        match member.state {
            _ if !revision.template.has_minions => machine.minion = None,
            State::Healthy if !is_thorough && !member.is_being_updated() => {
                machine.condition = Condition::Unknown
            }
            State::Adopting(_) | State::Discarded(_) | State::Destroying(_) => {}
            _ => {
                let (_, asked) = groups
                    .entry((
                        revision.number,
                        records.get(name).map(MachineRecord::masters).unwrap_or_default(),
                    ))
                    .or_insert((&revision.spec.health, Vec::new()));
                asked.push((minion, machine));
            }
        }
    }
    // With no minion to ask, this still proves that the master is there for a new one.
    if groups.is_empty()
        && fleet.current.template.has_minions
        && is_thorough
        && fleet.tally(|it| it.is_being_updated()) == 0
    {
        let ask = async |master: MasterName| {
            let context = format!("{} cannot be asked", master.in_words());
            bus.call(&DescribeMaster { master })
                .await?
                .event_socket_error
                .map_or(Ok(()), |it| Err(it.context(context)))
        };
        futures::future::select_ok(
            fleet.current.template.masters.each().into_iter().map(|it| Box::pin(ask(it))),
        )
        .await?;
    }
    for ((_, masters), (health, asked)) in groups {
        let minions = asked.iter().map(|(minion, _)| minion.clone()).collect();
        let findings = health_check::run(bus, health, &masters, minions).await?;
        for (minion, machine) in asked {
            machine.minion.take_if(|_| findings.silent.contains_key(&minion));
            if let Some(why) = findings.problem(&minion) {
                machine.condition = Condition::Unhealthy(why.clone());
            }
        }
    }
    Ok(())
}
