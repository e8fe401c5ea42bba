//! Formats 1 and 2 stored a machine flat, with a phase beside optional parts, and with its sealed request inside.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use natron_bus::{Bucket, Bus, Item, decode_record};
use natron_schemas::{
    Code, Digest, Failure, Instance, JobId, LaunchId, MachineName, Owner, Placement, Sealed, TemplateId,
    Time,
    event::Kind,
    internal::{
        deploy::NewMaster,
        fact::Order,
        machine::{
            Assets, Cause, Declaration, Existing, Machine, MachineRecord, Minion, Naming, PastJob, Policy,
            Spec, Status, Teardown,
        },
        resolve::MigrateTemplates,
    },
    request::MapEntry,
};
use rmpv::Value;
use serde::{Deserialize, Serialize};

use super::{
    Pass, WRITES_AT_ONCE, items_of,
    value::{children, field, set, take, typed, untyped},
};
use crate::{
    plan::in_calls,
    record::{Due, Record},
};

type Recipe = Sealed<Vec<MapEntry>>;

const RECORDS_AT_ONCE: usize = 500;

pub(super) async fn migrate(bus: &Bus) -> Result<Pass, Failure> {
    let items = items_of(bus, Bucket::Machines).await?;
    let mut done = 0;
    let mut pass = Pass::Complete;
    for some in items.chunks(RECORDS_AT_ONCE) {
        pass = pass.max(migrate_some(bus, some).await?);
        done += some.len();
        tracing::info!("migrated {done} of {} machines", items.len());
    }
    Ok(pass)
}

async fn migrate_some(bus: &Bus, items: &[Item]) -> Result<Pass, Failure> {
    let store = &bus.store::<Record<MachineRecord>>(Bucket::Machines);
    let read = |item: &Item| decode_record::<Value>(store.key_of(&item.subject), &item.body).ok().flatten();
    let old: Vec<_> = items
        .iter()
        .filter_map(|item| Some((item, read(item)?)))
        .filter(|(_, record)| !record["format"].is_nil())
        .collect();

    let recipes =
        old.iter().flat_map(|(_, record)| [&record["state"]["recipe"], &record["state"]["order"]["recipe"]]);
    let recipes = recipes.filter_map(|recipe| typed::<Recipe>(recipe).ok());
    let recipes: BTreeMap<_, _> = recipes.map(|recipe| (Digest::of_bytes(&recipe.bytes.0), recipe)).collect();
    let mut templates = BTreeMap::new();
    for some in in_calls(recipes, |(_, recipe)| recipe.bytes.0.len() + 256) {
        let (digests, recipes): (Vec<_>, Vec<_>) = some.into_iter().unzip();
        templates.extend(digests.into_iter().zip(bus.call(&MigrateTemplates::Declarations(recipes)).await?));
    }

    let mut writes = Vec::new();
    for (item, record) in old {
        let key = store.key_of(&item.subject);
        let template_of = |recipe: &Recipe| templates.get(&Digest::of_bytes(&recipe.bytes.0)).cloned();
        match convert(record, template_of).and_then(|record| typed::<Record<MachineRecord>>(&record)) {
            Ok(record) => writes.push(async move {
                store.update_with_hint(key, &record, item.sequence, Some(Due::of(&record).hint())).await
            }),
            Err(failure) => tracing::warn!("the record of {key} is damaged, and stays as it is: {failure}"),
        }
    }
    let written: Vec<_> = stream::iter(writes).buffer_unordered(WRITES_AT_ONCE).try_collect().await?;
    Ok(written.into_iter().map(Pass::from).max().unwrap_or(Pass::Complete))
}

/// A whole stored record, given the template that each sealed request has become.
pub fn convert(
    mut record: Value,
    template_of: impl Fn(&Recipe) -> Option<TemplateId>,
) -> Result<Value, Failure> {
    let swap_recipe = |holder: &mut Value| {
        if let Some(template) = typed(&take(holder, "recipe")).ok().as_ref().and_then(&template_of) {
            set(holder, "template", untyped(&template));
        }
    };
    take(&mut record, "format");
    let mut state = take(&mut record, "state");
    swap_recipe(&mut state);
    field(&mut state, "order").into_iter().for_each(swap_recipe);
    let machine = typed::<Flat>(&state)?.into_record();
    let machine = machine.ok_or_else(|| Failure::new(Code::DamagedRecord, "it lacks a part of its phase"))?;
    // Its wish for a launch may have been in the queue that is gone.
    if matches!(machine.status(), Some(Status::Queued { .. })) {
        set(&mut record, "due", untyped(&Time::now()));
    }
    set(&mut record, "state", untyped(&machine));

    if let Some(Value::Array(outbox)) = field(&mut record, "outbox") {
        outbox.retain(|outgoing| outgoing["effect"]["command"]["registrar"]["expect"].is_nil());
    }
    for outgoing in children(field(&mut record, "outbox")) {
        let wish = outgoing["effect"]["command"]["board"].clone();
        if !wish.is_nil() {
            set(outgoing, "effect", Value::Map(vec![("enqueue".into(), wish)]));
        }
    }
    Ok(record)
}

#[derive(Serialize, Deserialize)]
struct Flat {
    name: MachineName,
    generation: u64,
    attempt: u32,
    phase: Phase,
    since: Time,
    #[serde(default)]
    reminders: u32,
    placement: Option<Placement>,
    instance: Option<Instance>,
    profile: Option<String>,
    minion: Option<FlatMinion>,
    template: Option<TemplateId>,
    #[serde(default)]
    requires: Vec<MachineName>,
    last_job: Option<JobId>,
    created_by: Option<String>,
    new_master: Option<NewMaster>,
    #[serde(default)]
    owner: Owner,
    #[serde(default)]
    policy: Policy,
    failure: Option<Failure>,
    order: Option<Order>,
    #[serde(default)]
    naming: Naming,
    teardown: Option<FlatTeardown>,
    ended: Option<String>,
    #[serde(default)]
    past: Vec<PastJob>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Phase {
    Vacant,
    Waiting,
    Checking,
    Queued,
    Launching(LaunchId),
    Starting,
    Enrolling,
    Ready,
    Failed,
    Terminating,
    RemovingKey,
}

#[derive(Serialize, Deserialize)]
struct FlatMinion {
    id: String,
    local_master: bool,
    #[serde(default)]
    adopted: bool,
}

#[derive(Serialize, Deserialize)]
struct FlatTeardown {
    cause: Cause,
    #[serde(default)]
    jobs: Vec<JobId>,
}

impl Flat {
    fn into_record(mut self) -> Option<MachineRecord> {
        let status = match self.phase {
            Phase::Vacant => None,
            _ => Some(self.take_status()?),
        };
        let Self {
            name, generation, attempt, since, reminders, template, owner, requires, ended, past, ..
        } = self;
        let mut record =
            MachineRecord { generation, attempt, reminders, ended, ..MachineRecord::vacant(name, since) };
        match status {
            Some(status) => {
                // Format 1 had only the recent jobs.
                let recent = || past.iter().rev().find(|past| past.outcome != Kind::Exists);
                let spec = Spec {
                    base_image: None,
                    is_spare: false,
                    placement: self.placement?,
                    profile: self.profile,
                    template,
                    owner,
                    requires,
                    last_job: self.last_job.or_else(|| Some(recent()?.job.clone())),
                    created_by: self.created_by,
                    policy: self.policy,
                    source: None,
                    updated_to: None,
                    lifetime: None,
                    is_off: false,
                    masters: Default::default(),
                    balancers: Vec::new(),
                    withdrawal: None,
                };
                record.machine = Some(Machine { spec, status });
            }
            None => {
                record.vanished =
                    template.map(|template| Declaration { template, owner, requires, source: None })
            }
        }
        Some(MachineRecord { past, ..record })
    }

    fn take_status(&mut self) -> Option<Status> {
        let instance = self.instance.take();
        let order = self.order.take();
        let failure = self.failure.take();
        let ordered_master = order.as_ref().and_then(|order| order.enrolment.as_ref()?.new_master.clone());
        let new_master = self.new_master.take().or(ordered_master);
        let minion = self.minion.take().map(|FlatMinion { id, local_master, adopted }| Minion {
            adopted,
            ..Minion::new(id, local_master, new_master)
        });
        if let Some(FlatTeardown { cause, jobs }) = self.teardown.take() {
            let teardown = Teardown { cause, jobs, order, failure };
            return match self.phase.clone() {
                Phase::Launching(launch) => Some(Status::Abandoning { teardown, launch }),
                Phase::Terminating => Some(Status::Terminating { teardown, instance: instance?, minion }),
                Phase::RemovingKey => {
                    Some(Status::RemovingKey { teardown, instance, minion: minion?, done: 0 })
                }
                _ => None,
            };
        }
        let existing =
            |instance, minion, failure| Some(Existing { assets: Assets::of(instance, minion)?, failure });
        Some(match self.phase.clone() {
            Phase::Waiting => {
                Status::Waiting { order: order?, existing: existing(instance, minion, failure) }
            }
            Phase::Checking => {
                Status::Checking { order: order?, existing: existing(instance, minion, failure) }
            }
            Phase::Queued => Status::Queued { order: order? },
            Phase::Launching(launch) => Status::Launching { order: order?, launch },
            Phase::Starting => {
                Status::Starting { order: order?, instance: instance?, minion, earlier: failure }
            }
            Phase::Enrolling => {
                let naming = std::mem::take(&mut self.naming);
                Status::Enrolling { order: order?, instance, minion: minion?, earlier: failure, naming }
            }
            Phase::Ready => Status::Ready(Assets::of(instance, minion)?),
            Phase::Failed => Status::Failed { failure: failure?, assets: Assets::of(instance, minion) },
            Phase::Vacant | Phase::Terminating | Phase::RemovingKey => return None,
        })
    }
}
