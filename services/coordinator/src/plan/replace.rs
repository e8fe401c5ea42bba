//! Plans that make machines anew under their own names, one batch after another.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use natron_schemas::{
    Failure, MachineName, code,
    internal::{
        cloud::Prepare,
        inventory::{Locate, Located, Target},
        resolve::Template,
    },
    query::Verb,
    request::Replace,
};

use super::{Create, Plan, Purpose, Task, create::AT_ONCE, order};
use crate::Coordinator;

/// Each member waits for the whole batch before it, and the job's record holds those lists.
const MAX_BATCH: usize = 20;

impl Coordinator {
    pub(super) async fn plan_replace(&self, replace: &Replace, purpose: Purpose) -> Result<Plan, Failure> {
        let mut plan = self.resolve_again(&replace.job, &replace.names, purpose).await?;
        self.foresee_look_ups(&mut plan).await?;
        // A plain create would resume a machine that has failed.
        let failed = plan.creates().filter(|(_, create)| create.verb == Verb::Resume);
        let failed: Vec<_> = failed.map(|(name, create)| (name.clone(), Box::new(create.clone()))).collect();
        self.find_drift(&mut plan).await?;
        let chosen = std::mem::take(&mut plan.wanted).into_iter().chain(failed).collect();
        self.replace(&mut plan, chosen).await?;
        Ok(plan)
    }

    pub(super) async fn replace_drifted(&self, plan: &mut Plan) -> Result<(), Failure> {
        let needs_it = |name: &MachineName| {
            plan.drift.get(name).is_some_and(|drift| drift.values().any(|it| !it.in_place))
        };
        let chosen = plan.wanted.extract_if(.., |name, create| needs_it(name) && launches(create)).collect();
        self.replace(plan, chosen).await
    }

    async fn replace(
        &self,
        plan: &mut Plan,
        mut chosen: BTreeMap<MachineName, Box<Create>>,
    ) -> Result<(), Failure> {
        if chosen.is_empty() {
            return Ok(());
        }
        let located = self
            .bus
            .call(&Locate { names: chosen.keys().cloned().collect(), provider: None, location: None })
            .await?;
        let pairs = located
            .into_iter()
            .filter_map(|Located { asked, found }| Some((chosen.remove_entry(&asked)?, found)));
        let preparing: Vec<_> = pairs
            .map(|((name, create), found)| async move {
                (name, async { self.succeed(create, found?).await }.await)
            })
            .collect();
        for (name, outcome) in stream::iter(preparing).buffered(AT_ONCE).collect::<Vec<_>>().await {
            let task = match outcome {
                Ok((create, notes)) => {
                    plan.warnings.extend(notes.iter().map(|note| format!("{name}: {note}")));
                    Task::Create(create)
                }
                Err(failure) if failure.is(code::UNAVAILABLE) => return Err(failure),
                Err(failure) => Task::Fail(failure),
            };
            plan.tasks.insert(name, task);
        }
        in_batches(plan)
    }

    /// The create that follows `old`, and what its user should know.
    async fn succeed(
        &self,
        mut create: Box<Create>,
        old: Target,
    ) -> Result<(Box<Create>, Vec<String>), Failure> {
        let parts = create.template.clone().zip(old.instance.clone()).filter(|_| launches(&create));
        let Some((Template { site, settings }, instance)) = parts else {
            return Err(Failure::new(
                code::UNSUPPORTED,
                "only a machine that Natron can launch can be replaced",
            ));
        };
        let (is, wanted) = (&old.placement, &create.order.placement);
        let replaces =
            (is.partition() == wanted.partition() && is.region == wanted.region).then(|| instance.clone());
        let mut launch = self.bus.call(&Prepare { site, settings, replaces }).await?;
        let notes = std::mem::take(&mut launch.warnings);
        (create.image, create.verb, create.kept) = (launch.image.take(), Verb::Create, None);
        (create.order.launch, create.order.replaces, create.existing) =
            (Some(launch), Some(instance.id), Some(old));
        Ok((create, notes))
    }
}

fn launches(create: &Create) -> bool {
    create.template.is_some() && !create.takes_over
}

/// One machine first, then a quarter at a time, each after those that it requires. A failure stops the rest.
fn in_batches(plan: &mut Plan) -> Result<(), Failure> {
    let members: BTreeSet<_> = plan.tasks.keys().cloned().collect();
    for (_, create) in plan.creates() {
        create.requires =
            create.order.requires.iter().filter(|name| members.contains(name)).cloned().collect();
    }
    let replaced: BTreeSet<_> =
        plan.creates().filter(|(_, it)| it.order.replaces.is_some()).map(|(name, _)| name.clone()).collect();
    let mut queue = order::sorted(&plan.members().collect())?;
    queue.retain(|name| replaced.contains(name));
    let (first, rest) = queue.split_at(queue.len().min(1));
    let batches: Vec<_> =
        [first].into_iter().chain(rest.chunks(queue.len().div_ceil(4).clamp(1, MAX_BATCH))).collect();
    let before = batches
        .iter()
        .zip(&batches[1..])
        .flat_map(|(before, batch)| batch.iter().map(move |name| (name, *before)));
    let before: BTreeMap<_, _> = before.collect();
    for (name, create) in plan.creates() {
        create.requires.extend(before.get(name).copied().unwrap_or_default().iter().cloned());
        create.requires.sort();
        create.requires.dedup();
    }
    Ok(())
}
