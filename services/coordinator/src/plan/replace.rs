//! Plans that make machines anew under their own names, one batch after another.

use std::collections::{BTreeMap, BTreeSet};

use natron_schemas::{
    Asset, Code, Failure, Instance, MachineName,
    fleet::{Rollout, Share},
    internal::inventory::{Located, Target},
    query::Verb,
    request::{Apply, Submission},
};

use super::{Create, KnownRecords, Plan, Task, order};

const LARGEST_BATCH: usize = 20;

/// A machine that is to be replaced, and the create of its successor.
pub struct Replacement {
    pub create: Box<Create>,
    pub target: Target,
    pub old: Instance,
    /// Only the master beside the bridge can be given a key back.
    has_key_elsewhere: bool,
}

impl Replacement {
    /// Once the create has inherited what it can.
    pub fn into_create(self, discard_data: bool) -> Result<Box<Create>, Failure> {
        let Self { mut create, target, old, has_key_elsewhere } = self;
        if let Some(handover) = create.order.launch.as_mut().and_then(|launch| launch.handover.as_mut()) {
            if !handover.lost.is_empty() && !discard_data {
                let lost = Asset::in_words(&handover.lost);
                let cause = handover.obstacle.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
                let message = format!(
                    "{lost} cannot pass to the new instance{cause}; to do without, give --discard-data"
                );
                return Err(Failure::new(Code::WouldLoseData, message));
            }
            if has_key_elsewhere {
                handover.cannot_undo.get_or_insert("its key is on a master that Natron has made".into());
            }
            let ends_first = |why| format!("the old instance ends first, and cannot be put back: {why}");
            create.notes.extend(handover.cannot_undo.as_ref().map(ends_first));
        }
        create.verb = Verb::Create;
        create.kept = None;
        create.order.replaces = Some(old.id);
        create.order.checks_health = create.order.owner.is_fleet();
        create.existing = Some(target);
        Ok(create)
    }
}

impl Plan {
    /// The creates of machines that exist. A plain create would keep these, or resume them if they have failed.
    pub fn take_existing(&mut self) -> BTreeMap<MachineName, Box<Create>> {
        let mut existing = std::mem::take(&mut self.wanted);
        let failed = self.creates().filter(|(_, create)| create.verb == Verb::Resume);
        existing.extend(failed.map(|(name, create)| (name.clone(), Box::new(create.clone()))));
        existing
    }

    /// The creates of machines that have a difference which nothing gentler mends.
    pub fn take_drifted(&mut self) -> BTreeMap<MachineName, Box<Create>> {
        let needs_it = |name: &MachineName| {
            self.drift.get(name).is_some_and(|drift| drift.values().any(|it| !it.in_place))
        };
        self.wanted.extract_if(.., |name, create| needs_it(name) && create.launches()).collect()
    }

    pub fn replacements(
        &self,
        mut chosen: BTreeMap<MachineName, Box<Create>>,
        records: &KnownRecords,
        located: Vec<Located>,
    ) -> Vec<(MachineName, Result<Replacement, Failure>)> {
        let pair = |Located { asked, found }| {
            let create = chosen.remove(&asked)?;
            let replacement = found.and_then(|target| self.replacement(&asked, create, target, records));
            Some((asked, replacement))
        };
        located.into_iter().filter_map(pair).collect()
    }

    fn replacement(
        &self,
        name: &MachineName,
        create: Box<Create>,
        target: Target,
        records: &KnownRecords,
    ) -> Result<Replacement, Failure> {
        let Some(recorded) = target.instance.as_ref().filter(|_| create.launches()) else {
            return Err(Failure::new(
                Code::Unsupported,
                "only a machine that Natron can launch can be replaced",
            ));
        };
        // What the cloud has just shown is newer than the record.
        let seen = match self.tasks.get(name) {
            Some(Task::Keep { instance, .. }) => instance.as_ref(),
            _ => create.kept.as_ref(),
        };
        let old = seen.filter(|seen| seen.id == recorded.id).unwrap_or(recorded).clone();
        let minion = records.get(name).and_then(|record| record.as_ref().ok()?.minion());
        let has_key_elsewhere = minion.is_some_and(|it| !it.masters.is_empty() && !it.has_local_master());
        Ok(Replacement { create, target, old, has_key_elsewhere })
    }

    pub fn add_successors(
        &mut self,
        successors: Vec<(MachineName, Result<Box<Create>, Failure>)>,
    ) -> Result<(), Failure> {
        for (name, successor) in successors {
            let task = match successor {
                Ok(create) => Task::Create(create),
                Err(failure) if failure.is(Code::Unavailable) => return Err(failure),
                Err(failure) => Task::Fail(failure),
            };
            self.tasks.insert(name, task);
        }
        Ok(())
    }

    /// Whatever takes a machine out of service goes in the batches of a usual rollout, each after those that it requires.
    ///
    /// This is the last step, since a batch that has only refused machines would never end.
    pub fn split_into_batches(&mut self, request: &Submission) -> Result<(), Failure> {
        // A fleet sends one request for each of its own batches.
        if matches!(request, Submission::Apply(Apply { owner: Some(owner), .. }) if owner.is_fleet()) {
            return Ok(());
        }
        let interrupted: BTreeSet<_> =
            self.creates().filter(|(_, create)| create.interrupts()).map(|(name, _)| name.clone()).collect();
        if interrupted.is_empty() {
            return Ok(());
        }
        let members: BTreeSet<_> = self.tasks.keys().cloned().collect();
        for (_, create) in self.creates() {
            create.requires =
                create.order.requires.iter().filter(|name| members.contains(name)).cloned().collect();
        }
        let mut queue = order::sorted(&self.members().collect())?;
        queue.retain(|name| interrupted.contains(name));
        let batch = Rollout::default().batch_size(queue.len()).min(LARGEST_BATCH);
        let rollout = Rollout { batch: Share::Count(batch as u32), ..Rollout::default() };
        for (number, names) in (0..).zip(rollout.batches(queue)) {
            for name in names {
                if let Some(Task::Create(create)) = self.tasks.get_mut(&name) {
                    create.batch = Some(number);
                }
            }
        }
        Ok(())
    }
}

impl Create {
    fn launches(&self) -> bool {
        self.unprepared.is_some() && !self.takes_over
    }

    fn interrupts(&self) -> bool {
        self.order.replaces.is_some()
            || self.order.update.as_ref().is_some_and(|update| update.restarts || update.changes_balancers())
    }
}
