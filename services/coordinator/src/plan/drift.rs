//! How machines that exist differ from what is declared. Where the cloud shows a setting, its word counts. For the
//! rest, today's settings are held against those that the machine was made with.

use std::collections::{BTreeMap, BTreeSet};

use natron_schemas::{
    Digest, Driver, Instance, MachineName, Placement, Sealed, Span, TemplateId,
    internal::{
        balancer::Balancer,
        cloud::{Compare, Comparison, LaunchSettings},
        fact::Order,
        machine::{MachineRecord, Spec},
        resolve::{Baseline, CompareTemplates, GRAINS},
    },
    query::{Difference, Drift},
};

use super::{Create, KnownRecords, NAMES_PER_CALL, Plan, Task};

/// Keeps a call well within one message.
const BYTES_PER_CALL: usize = 512 * 1024;
/// Of a template's id and the keys around a sealed baseline.
const BYTES_PER_QUESTION: usize = 256;

/// The differences that the records show, and what is left to ask. Machines that are alike share a question.
pub struct DriftSearch<'a> {
    plan: &'a Plan,
    drift: BTreeMap<MachineName, Drift>,
    /// By the template that was used, today's, and the cloud.
    templates: BTreeMap<(TemplateId, &'a TemplateId, Driver), TemplateChange<'a>>,
    launches: BTreeMap<(&'a Placement, &'a Digest), Alike<'a>>,
    /// The machines on which the master beside the bridge can run a job.
    minions: BTreeSet<MachineName>,
}

struct TemplateChange<'a> {
    baseline: &'a Sealed<Baseline>,
    /// Each with whether the template speaks for the settings that can change in place, or for the others.
    machines: Vec<(MachineName, bool)>,
}

struct Alike<'a> {
    settings: &'a Sealed<LaunchSettings>,
    machines: Vec<(MachineName, &'a Instance)>,
}

impl<'a> DriftSearch<'a> {
    pub fn new(plan: &'a Plan, records: KnownRecords) -> Self {
        let mut search = Self {
            plan,
            drift: BTreeMap::new(),
            templates: BTreeMap::new(),
            launches: BTreeMap::new(),
            minions: BTreeSet::new(),
        };
        for (name, record) in records {
            let (Some(wanted), Some(Task::Keep { placement, instance })) =
                (plan.wanted.get(&name), plan.tasks.get(&name))
            else {
                continue;
            };
            if record.as_ref().is_ok_and(|it| it.minion().is_some_and(|minion| minion.has_local_master())) {
                search.minions.insert(name.clone());
            }
            let balancers = record.as_ref().map(MachineRecord::balancers_in_effect).unwrap_or_default();
            let spec = record.ok().and_then(|record| Some(record.machine?.spec));
            // An instance that was given by its id was never made from the settings, and cannot be made anew.
            if wanted.takes_over {
                let mut drift = policy_changes(spec.as_ref(), &balancers, &wanted.order);
                drift.retain(|key, _| key != "expires");
                search.drift.insert(name, drift);
                continue;
            }
            let mut drift = moves(placement, &wanted.order.placement);
            if let (Some(launch), Some(instance)) = (&wanted.order.launch, instance)
                && drift.is_empty()
            {
                let alike = Alike { settings: &launch.settings, machines: Vec::new() };
                let alike = search.launches.entry((&launch.placement, &launch.alike)).or_insert(alike);
                alike.machines.push((name.clone(), instance));
            }
            drift.extend(policy_changes(spec.as_ref(), &balancers, &wanted.order));
            if let Some(spec) = spec {
                search.add_templates(&name, spec, wanted);
            }
            search.drift.insert(name, drift);
        }
        search
    }

    fn add_templates(&mut self, name: &MachineName, spec: Spec, wanted: &'a Create) {
        let Some(made_from) = spec.template else { return };
        let updated_to = spec.updated_to.unwrap_or(made_from.clone());
        for (was, in_place) in [(made_from, false), (updated_to, true)] {
            if was != wanted.order.template {
                let key = (was, &wanted.order.template, wanted.order.placement.driver);
                let change = TemplateChange { baseline: &wanted.baseline, machines: Vec::new() };
                self.templates.entry(key).or_insert(change).machines.push((name.clone(), in_place));
            }
        }
    }

    pub fn template_questions(&self) -> Vec<CompareTemplates> {
        let pairs =
            self.templates.iter().map(|((was, _, driver), it)| (was.clone(), it.baseline.clone(), *driver));
        let calls = in_calls(pairs, |(_, baseline, _)| baseline.bytes.0.len() + BYTES_PER_QUESTION);
        calls.into_iter().map(CompareTemplates).collect()
    }

    pub fn cloud_questions(&self) -> Vec<Compare> {
        let mut questions = Vec::new();
        for ((placement, _), alike) in &self.launches {
            questions.extend(alike.machines.chunks(NAMES_PER_CALL).map(|some| Compare {
                site: placement.site(),
                account: placement.account.clone(),
                settings: alike.settings.clone(),
                instances: some.iter().map(|(_, instance)| (*instance).clone()).collect(),
            }));
        }
        questions
    }

    /// Takes the answers in the order of the questions.
    pub fn conclude(
        self,
        by_template: Vec<Drift>,
        by_cloud: Vec<Comparison>,
    ) -> BTreeMap<MachineName, Drift> {
        let Self { plan, mut drift, templates, launches, minions } = self;
        for (change, found) in templates.into_values().zip(by_template) {
            for (name, in_place) in change.machines {
                let mut own = found.clone();
                if let Some(grains) = own.get_mut(GRAINS) {
                    grains.in_place &= minions.contains(&name);
                }
                let own = own.into_iter().filter(|(_, difference)| difference.in_place == in_place);
                drift.entry(name).or_default().extend(own);
            }
        }
        for ((name, _), shown) in launches.into_values().flat_map(|alike| alike.machines).zip(by_cloud) {
            let own = drift.entry(name).or_default();
            own.retain(|key, _| !shown.contains_key(key));
            own.extend(shown.into_iter().filter_map(|(key, difference)| Some((key, difference?))));
        }
        for (name, differences) in &mut drift {
            differences.retain(|key, _| !plan.wanted[name].ignored.contains(key));
        }
        drift.retain(|_, differences| !differences.is_empty());
        drift
    }
}

/// A map gives protection, and never lifts it.
fn policy_changes(spec: Option<&Spec>, balancers: &[Balancer], order: &Order) -> Drift {
    let mut drift = Balancer::drift(balancers, &order.balancers);
    if order.protect && !spec.is_some_and(|spec| spec.policy.protected) {
        drift.insert("protect".into(), Difference::new(false, true).in_place());
    }
    if let Some(spec) = spec.filter(|spec| spec.lifetime_differs(order)) {
        let shown = |lifetime: Option<Span>| lifetime.map_or("never".into(), |span| span.to_string());
        drift.insert(
            "expires".into(),
            Difference::new(shown(spec.lifetime), shown(order.lifetime)).in_place(),
        );
    }
    drift
}

/// Another provider for the same account and region is no move.
fn moves(is: &Placement, wanted: &Placement) -> Drift {
    let account = |placement: &Placement| format!("{}:{}", placement.driver, placement.account);
    let parts =
        [("location", is.region.clone(), wanted.region.clone()), ("account", account(is), account(wanted))];
    let differing = parts.into_iter().filter(|(_, is, wanted)| is != wanted);
    differing.map(|(key, is, wanted)| (key.into(), Difference::new(is, wanted))).collect()
}

/// The items in order, in groups that each fit in one call.
pub fn in_calls<T>(items: impl IntoIterator<Item = T>, size_of: impl Fn(&T) -> usize) -> Vec<Vec<T>> {
    let mut calls: Vec<Vec<T>> = Vec::new();
    let mut room = 0;
    for item in items {
        let size = size_of(&item);
        match calls.last_mut() {
            Some(call) if size <= room => call.push(item),
            _ => {
                calls.push(vec![item]);
                room = BYTES_PER_CALL;
            }
        }
        room = room.saturating_sub(size);
    }
    calls
}
