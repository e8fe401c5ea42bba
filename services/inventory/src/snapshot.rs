//! One look at every place where a machine can be.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use futures::{StreamExt, stream};
use natron_bus::{Bus, Records};
use natron_schemas::{
    Driver, Failure, Instance, Placement, Site, Time,
    internal::{
        cloud::{List, Selection},
        machine::MachineRecord,
        resolve::{SiteList, Sites},
    },
};

use crate::absence;

const AT_ONCE: usize = 64;

/// Whether the provider and region that a user narrowed the search to include this placement.
pub fn is_within(scope: &Sites, placement: &Placement) -> bool {
    let Placement { provider, driver, region, .. } = placement;
    let is_named = |asked: &String| {
        [provider.clone(), driver.to_string(), format!("{provider}:{driver}")].contains(asked)
    };
    scope.provider.as_ref().is_none_or(is_named)
        && scope.location.as_ref().is_none_or(|location| location == region)
}

#[derive(Debug, Clone)]
pub struct Observed {
    pub placement: Placement,
    pub instance: Instance,
}

#[derive(Debug, Default)]
pub struct Snapshot {
    /// By id, and once for each partition, so that two providers of one account do not count a machine twice.
    instances: BTreeMap<String, Vec<Observed>>,
    /// The partitions that answered in full.
    pub read: BTreeSet<String>,
    pub unreadable: Vec<Failure>,
    /// Those that the files name.
    pub providers: BTreeSet<String>,
}

impl Snapshot {
    /// Lists every site that the files name, and every placement that a record has.
    pub async fn take(
        bus: &Bus,
        scope: &Sites,
        records: &Records,
        only: Option<Selection>,
        details: bool,
    ) -> Result<Self, Failure> {
        Ok(Self::of(bus, bus.call(scope).await?, scope, records, only, details).await)
    }

    pub async fn of(
        bus: &Bus,
        configured: SiteList,
        scope: &Sites,
        records: &Records,
        only: Option<Selection>,
        details: bool,
    ) -> Self {
        let placements = records.values().filter_map(|machine| machine.placement());
        let recorded: BTreeSet<_> = placements
            .filter(|placement| placement.driver != Driver::SALTIFY && is_within(scope, placement))
            .collect();
        let providers = configured.sites.iter().map(|site| site.provider.clone()).collect();
        let mut sites = configured.sites;
        for site in recorded.iter().map(|placement| placement.listed_under()) {
            if !sites.contains(&site) {
                sites.push(site);
            }
        }
        let only = &only;
        let list = |site: Site| async move {
            let listing =
                bus.call(&List { site: site.clone(), account: None, only: only.clone(), details }).await;
            (site, listing)
        };
        let mut snapshot = Self { unreadable: configured.unreadable, providers, ..Self::default() };
        let mut failed = Vec::new();
        for (site, listing) in stream::iter(sites).map(list).buffered(AT_ONCE).collect::<Vec<_>>().await {
            match listing {
                // An executor speaks only for its own cloud.
                Ok(listing) if listing.placement.driver != site.driver => {
                    let message = format!("the executor of {site} answered for another cloud");
                    snapshot.unreadable.push(Failure::new(natron_schemas::Code::Forbidden, message));
                }
                Ok(listing) => snapshot.add(listing.placement, listing.instances),
                Err(failure) => {
                    snapshot.unreadable.push(failure.context(format!("could not list {site}")));
                    failed.push(site);
                }
            }
        }
        // A listing can cover more regions than were asked for.
        if let Some(location) = &scope.location {
            snapshot
                .instances
                .values_mut()
                .for_each(|all| all.retain(|seen| seen.placement.region == *location));
        }
        for placement in recorded {
            if !snapshot.read.contains(&placement.partition()) && !failed.contains(&placement.listed_under())
            {
                let message =
                    format!("could not list {placement}: the provider now leads to another account");
                snapshot.unreadable.push(Failure::new(natron_schemas::Code::WrongAccount, message));
            }
        }
        snapshot
    }

    /// As [`Snapshot::take`], for a decision that rests on what is not there. One reply can leave an instance out, so
    /// this is the sum of two.
    pub async fn take_twice(
        bus: &Bus,
        scope: &Sites,
        records: &Records,
        only: Option<Selection>,
    ) -> Result<Self, Failure> {
        let first = Self::take(bus, scope, records, only.clone(), false).await?;
        tokio::time::sleep(absence::SECOND_LOOK_AFTER).await;
        let mut second = Self::take(bus, scope, records, only, false).await?;
        second.include(first);
        Ok(second)
    }

    /// Adds the instances that only the other snapshot has.
    pub fn include(&mut self, other: Self) {
        other.instances.into_values().flatten().for_each(|seen| self.insert(seen));
    }

    fn insert(&mut self, seen: Observed) {
        let with_its_id = self.instances.entry(seen.instance.id.clone()).or_default();
        if !with_its_id.iter().any(|known| known.placement.partition_key() == seen.placement.partition_key())
        {
            with_its_id.reserve_exact(1);
            with_its_id.push(seen);
        }
    }

    pub fn add(&mut self, placement: Placement, instances: Vec<Instance>) {
        let partition = placement.partition();
        for instance in instances {
            let mut placement = placement.clone();
            if let Some(region) = instance.zone.as_ref().filter(|_| placement.region == Site::EVERY_REGION) {
                placement.region = region.clone();
            }
            self.insert(Observed { placement, instance });
        }
        self.read.insert(partition);
    }

    fn observed(&self, machine: &MachineRecord) -> Option<&Observed> {
        let partition = machine.placement()?.partition_key();
        self.instances
            .get(&machine.instance()?.id)?
            .iter()
            .find(|seen| seen.placement.partition_key() == partition)
    }

    pub fn seen(&self, machine: &MachineRecord) -> Option<&Instance> {
        Some(&self.observed(machine)?.instance)
    }

    /// Another provider that leads to the machine, if its own has gone from the files.
    pub fn new_provider_of(&self, machine: &MachineRecord) -> Option<String> {
        let seen = self.observed(machine)?;
        let old = &machine.placement()?.provider;
        let new = &seen.placement.provider;
        (!self.providers.contains(old) && self.providers.contains(new)).then(|| new.clone())
    }

    /// Whether the record's instance should have been listed, and was not. That alone does not mean that it has ended.
    pub fn lacks(&self, machine: &MachineRecord, now: Time) -> bool {
        !self.read.is_empty()
            && machine.instance().is_some_and(|instance| absence::had_time_to_show(instance, now))
            && self.seen(machine).is_none()
            && machine.placement().is_some_and(|placement| self.read.contains(&placement.partition()))
    }

    /// Instances that no record holds or is waiting for. Natron's own just-terminated ones count as ended.
    pub fn unrecorded(&self, records: &Records, now: Time) -> Vec<Observed> {
        if self.instances.is_empty() {
            return Vec::new();
        }
        let parked = records.values().filter_map(|machine| machine.parked.as_ref());
        let parked = parked.map(|parked| (&parked.spec.placement, &parked.instance));
        let present = records.values().filter_map(|machine| machine.placement().zip(machine.instance()));
        let held: HashSet<_> =
            present.chain(parked).map(|(at, instance)| (at.partition_key(), &instance.id)).collect();
        let is_held = |seen: &Observed| held.contains(&(seen.placement.partition_key(), &seen.instance.id));
        let is_recent = |machine: &&MachineRecord| now.since(machine.since) < absence::LAG;
        let ended: BTreeSet<_> =
            records.values().filter(is_recent).filter_map(|machine| machine.ended.as_ref()).collect();
        let launching = |machine: &'_ MachineRecord| match machine.phase() {
            natron_schemas::internal::machine::Phase::Launching(launch) => Some(launch.clone()),
            _ => None,
        };
        let awaited: BTreeSet<_> = records.values().filter_map(launching).collect();
        let mut unrecorded = Vec::new();
        for seen in self.instances.values().flatten().filter(|seen| !is_held(seen)) {
            if seen.instance.launch.as_ref().is_none_or(|launch| !awaited.contains(launch)) {
                let mut seen = seen.clone();
                if ended.contains(&seen.instance.id) && !seen.instance.state.is_over() {
                    seen.instance.state = natron_schemas::InstanceState::ShuttingDown;
                }
                unrecorded.push(seen);
            }
        }
        unrecorded
    }
}

#[cfg(test)]
mod tests {
    use natron_schemas::{
        InstanceState, LaunchId,
        internal::machine::{Assets, Cause, Machine, Spec, Status, Teardown},
    };

    use super::*;

    const MINUTE: u64 = 60_000;

    fn account(provider: &str) -> Placement {
        let account = "111111111111".into();
        let region = "us-east-1".into();
        Placement { driver: Driver::EC2, provider: provider.into(), account, region }
    }

    fn running(id: &str) -> Instance {
        Instance {
            id: id.into(),
            state: InstanceState::Running,
            launched: Some(Time(0)),
            ..Instance::default()
        }
    }

    fn record(name: &str, status: Status) -> MachineRecord {
        let machine = Some(Machine { spec: Spec::adopted(account("aws")), status });
        MachineRecord { machine, ..MachineRecord::vacant(name.into(), Time(0)) }
    }

    fn ready(name: &str, id: &str) -> MachineRecord {
        record(name, Status::Ready(Assets::Instance(running(id), None)))
    }

    fn ended(name: &str, id: &str) -> MachineRecord {
        let mut machine = MachineRecord::vacant(name.into(), Time(0));
        machine.ended = Some(id.into());
        machine
    }

    fn listing(instances: Vec<Instance>) -> Snapshot {
        let mut snapshot = Snapshot::default();
        snapshot.add(account("aws"), instances);
        snapshot
    }

    #[test]
    fn two_providers_of_one_account_count_a_machine_once() {
        let mut snapshot = listing(vec![running("i-1")]);
        snapshot.add(account("other"), vec![running("i-1")]);
        assert_eq!(snapshot.unrecorded(&Records::default(), Time(0)).len(), 1);
    }

    #[test]
    fn an_instance_is_missed_only_in_a_place_that_was_read_and_after_time_to_show() {
        let web1 = ready("web1", "i-1");
        let lacks = |snapshot: Snapshot, minutes| snapshot.lacks(&web1, Time(minutes * MINUTE));
        assert!(!lacks(Snapshot::default(), 11));
        assert!(!lacks(listing(Vec::new()), 9));
        assert!(!lacks(listing(vec![running("i-1")]), 11));
        assert!(lacks(listing(Vec::new()), 11));
    }

    #[test]
    fn a_terminated_instance_that_runs_on_is_not_hidden_for_long() {
        let records = [ended("web1", "i-1")].into_iter().collect();
        let state = |minutes| {
            listing(vec![running("i-1")]).unrecorded(&records, Time(minutes * MINUTE))[0].instance.state
        };
        assert_eq!((state(1), state(11)), (InstanceState::ShuttingDown, InstanceState::Running));
    }

    #[test]
    fn an_instance_that_a_record_holds_awaits_or_has_ended_is_no_stray() {
        let launch = LaunchId("launch".into());
        let teardown = Teardown { cause: Cause::Destroy, jobs: Vec::new(), order: None, failure: None };
        let awaited = record("awaited", Status::Abandoning { teardown, launch: launch.clone() });
        let machines = [ready("held", "i-held"), awaited, ended("ended", "i-ended")];
        let records = machines.into_iter().collect();
        let awaited = Instance { launch: Some(launch), ..running("i-awaited") };
        let snapshot = listing(vec![running("i-held"), awaited, running("i-ended"), running("i-stray")]);
        let unrecorded = snapshot.unrecorded(&records, Time(0));
        let states: Vec<_> =
            unrecorded.iter().map(|seen| (seen.instance.id.as_str(), seen.instance.state)).collect();
        assert_eq!(states, [("i-ended", InstanceState::ShuttingDown), ("i-stray", InstanceState::Running)]);
    }
}
