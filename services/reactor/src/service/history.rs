//! Looking back at firings, and running one again.

use std::{collections::BTreeMap, sync::Arc};

use natron_bus::{Bucket, Start, Stream, Written};
use natron_schemas::{
    Code, Failure, Time,
    reactor::{Firing, FiringPage, FiringStatus, Firings, Pending, PendingPage, Replay},
};

use super::{
    Reactor, firing_key,
    intake::reports,
    keeper::{PARTS_FILTER, Part},
};
use crate::Trigger;

const PAGE: u32 = 50;

impl Reactor {
    pub(super) async fn history(self: Arc<Self>, query: Firings) -> Result<FiringPage, Failure> {
        let key = query.id.as_deref().map_or_else(|| "firing.*".into(), firing_key);
        let filter = format!("$KV.{}.{key}", Bucket::Reactor.name());
        let start = query.since.map_or(Start::Beginning, Start::Time);
        let mut reader = self.context.bus.read(Stream::Of(Bucket::Reactor), filter, start);
        let mut newest = BTreeMap::new();
        let mut left_out = 0;
        while let Some(item) = reader.next_stored().await? {
            let Ok(firing) = item.decode::<Firing>() else { continue };
            let position = (firing.time, firing.id.clone());
            // A firing that changes during the reading comes twice.
            newest.remove(&position);
            if query.rule.as_ref().is_none_or(|rule| *rule == firing.rule)
                && query.status.is_none_or(|status| status == firing.status)
            {
                let data = firing.data.filter(|_| query.id.is_some());
                newest.insert(position, Firing { plan: None, data, ..firing });
            }
            if newest.len() > query.limit.unwrap_or(PAGE) as usize {
                newest.pop_first();
                left_out += 1;
            }
        }
        Ok(FiringPage {
            total: newest.len() as u64 + left_out,
            firings: newest.into_values().rev().collect(),
            problems: self.in_force().rules.problems.iter().map(ToString::to_string).collect(),
        })
    }

    /// As they were last saved, which is at most a second ago.
    pub(super) async fn pending(self: Arc<Self>, query: Pending) -> Result<PendingPage, Failure> {
        let in_force = self.in_force();
        let mut by_part = BTreeMap::new();
        let mut reader = self.store::<Part>().reader(PARTS_FILTER);
        while let Some(item) = reader.next_stored().await? {
            if let Ok(Part { rule, memory, .. }) = item.decode()
                && query.rule.as_ref().is_none_or(|asked| *asked == rule)
                && let Some(wait) = in_force.rules.get(&rule).and_then(|rule| rule.wait.as_ref())
            {
                by_part.insert(item.subject, memory.pending(&rule, wait, Time::now()));
            }
        }
        let mut pending: Vec<_> = by_part.into_values().flatten().collect();
        let total = pending.len() as u64;
        pending.sort_by_key(|one| one.until);
        pending.truncate(query.limit.unwrap_or(PAGE) as usize);
        Ok(PendingPage { pending, total })
    }

    pub(super) async fn replay(self: Arc<Self>, replay: Replay) -> Result<(), Failure> {
        let key = firing_key(&replay.id);
        loop {
            let entry = self.firings().get(&key).await?;
            let unknown = || Failure::new(Code::NotFound, format!("there is no firing {:?}", replay.id));
            let firing = entry.value.ok_or_else(unknown)?;
            if firing.replays != replay.replays || firing.status == FiringStatus::Running {
                return self.dispatch(&firing).await;
            }
            let firing = self.planned_again(firing).await?;
            if let Written::At(_) = self.firings().update(&key, &firing, entry.revision).await? {
                return self.dispatch(&firing).await;
            }
        }
    }

    /// The actions that were done stay done, as long as today's rule still starts with them.
    async fn planned_again(&self, firing: Firing) -> Result<Firing, Failure> {
        let refuse =
            |why: &str| Failure::new(Code::BadRequest, format!("cannot replay {}: {why}", firing.id));
        let data = firing.data.clone().ok_or_else(|| match firing.status {
            FiringStatus::Done => refuse("it has succeeded"),
            _ => refuse("its event was not kept"),
        })?;
        let in_force = self.in_force();
        let rule = in_force.rules.get(&firing.rule).ok_or_else(|| refuse("its rule no longer exists"))?;
        let trigger = Trigger::imagined(firing.tag.clone(), data, firing.sender.clone());
        let reaction = rule.react(&trigger, Time::now())?;
        let plan = reaction.ok_or_else(|| refuse("the rule's `when` is now false for its event"))?.plan;

        let mut actions = reports(&plan);
        let same = actions
            .iter_mut()
            .zip(&firing.actions)
            .take_while(|(new, old)| old.done && old.summary == new.summary);
        same.for_each(|(new, old)| new.clone_from(old));
        let (status, plan) = if actions.iter().all(|action| action.done) {
            (FiringStatus::Done, None)
        } else {
            (FiringStatus::Running, Some(self.seal(plan).await?))
        };
        Ok(Firing { status, error: None, actions, replays: firing.replays + 1, plan, ..firing })
    }
}
