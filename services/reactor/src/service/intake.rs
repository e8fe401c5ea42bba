//! From an event to the record of each firing. Once that is stored with its command, the event can be forgotten.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use natron_bus::{
    Stream, Written,
    trace::{self, Instrument, Span, SpanKind},
};
use natron_runtime::{Delivery, HandlerError};
use natron_schemas::{
    Code, Failure, Sealed, Time,
    internal::firing::RunFiring,
    reactor::{ActionReport, Firing, FiringStatus, Skipped},
};
use tokio::time::{sleep, timeout};

use super::{Reactor, firing_key, runner::note};
use crate::{
    Trigger,
    action::{Action, Actions},
    gate::{Gate, Passes},
    rules::{Reaction, Rule},
    trigger::Source,
};

const WAIT_FOR_A_TURN: Duration = Duration::from_millis(200);

impl Reactor {
    pub(super) async fn take_in(
        self: Arc<Self>,
        stream: Stream,
        event: Delivery<bytes::Bytes>,
    ) -> Result<(), HandlerError> {
        let trigger = Trigger::decode(stream, &event.body, event.stored).map_err(HandlerError::Permanent)?;
        // The Salt stream drops copies itself. Other events can repeat at any time.
        let may_be_known = event.tries > 1 || trigger.source != Source::Salt;
        let in_force = self.in_force();
        let mut firings = Vec::new();
        for rule in
            in_force.rules.iter().filter(|rule| rule.wait.is_none() && in_force.applies(rule, &trigger))
        {
            let span = trace::span("reactor", SpanKind::Internal, format!("rule {}", rule.name));
            firings.push(self.fire(rule, &trigger, may_be_known).instrument(span));
        }
        join_all(firings).await.into_iter().collect()
    }

    /// For an event that no stream delivers again. It is for the caller to try again.
    pub(super) async fn fire_held(&self, rule: &Rule, trigger: &Trigger) -> Result<(), Failure> {
        let span = trace::span_in(
            "reactor",
            SpanKind::Internal,
            format!("rule {}", rule.name),
            trigger.trace.as_ref(),
        );
        self.fire(rule, trigger, true).instrument(span).await.or_else(|error| match error {
            HandlerError::Retry(failure) => Err(failure),
            HandlerError::Later(_) => Err(Failure::new(Code::Unavailable, "its cause is not known yet")),
            HandlerError::Permanent(failure) => {
                tracing::error!(rule = rule.name, "a firing is lost: {failure}");
                Ok(())
            }
        })
    }

    /// Of an event that a rule could not count or wait for.
    pub(super) async fn record_refusal(
        &self,
        rule: String,
        trigger: Trigger,
        why: Failure,
    ) -> Result<(), Failure> {
        let mut firing = new_firing(&rule, &trigger);
        let status = if why.is(Code::MemoryFull) { FiringStatus::Dropped } else { FiringStatus::Failed };
        // A replay would act at once, without the wait.
        (firing.status, firing.error, firing.data) = (status, Some(why.clone()), None);
        if let Written::At(_) = self.firings().update(&firing_key(&firing.id), &firing, 0).await? {
            tracing::warn!(rule, firing = firing.id, "{why}");
        }
        Ok(())
    }

    pub(super) fn note_skipped(&self, rule: &Rule, trigger: &Trigger) {
        let mut skipped = natron_bus::lock(&self.skipped);
        let count = skipped.get(&rule.name).map_or(1, |before| before.count + 1);
        skipped.insert(rule.name.clone(), Skipped { tag: trigger.tag.clone(), time: trigger.time, count });
    }

    async fn fire(&self, rule: &Rule, trigger: &Trigger, may_be_known: bool) -> Result<(), HandlerError> {
        let Some(reaction) = rule.react(trigger, Time::now()).transpose() else {
            self.note_skipped(rule, trigger);
            return Ok(());
        };
        let mut firing = new_firing(&rule.name, trigger);
        let span = Span::current();
        span.tag("natron.firing", &firing.id);
        span.tag("natron.tag", &trigger.tag);
        if may_be_known && let Some(known) = self.firings().get(&firing_key(&firing.id)).await?.value {
            return Ok(self.dispatch(&known).await?);
        }
        match reaction {
            Ok(reaction) => self.admit(rule, trigger, reaction, may_be_known, &mut firing).await?,
            Err(failure) => end(&mut firing, FiringStatus::Failed, Some(failure)),
        }
        let written = match self.firings().update(&firing_key(&firing.id), &firing, 0).await {
            Err(failure) if failure.is(Code::TooLarge) => {
                end(&mut firing, FiringStatus::Failed, Some(failure));
                firing.data = None;
                self.firings().update(&firing_key(&firing.id), &firing, 0).await?
            }
            written => written?,
        };
        if written == Written::Conflict {
            firing = self.firings().get(&firing_key(&firing.id)).await?.value.unwrap_or(firing);
        }
        Ok(self.dispatch(&firing).await?)
    }

    async fn admit(
        &self,
        rule: &Rule,
        trigger: &Trigger,
        reaction: Reaction,
        may_be_known: bool,
        firing: &mut Firing,
    ) -> Result<(), HandlerError> {
        let Reaction { plan, gates } = reaction;
        firing.actions = reports(&plan);
        if plan.0.iter().any(|step| step.action.has_echoes()) {
            firing.hops = self.hops(trigger).await?;
        }
        let age = Time::now().since(trigger.time);
        let refusal = if age > rule.max_age {
            Some(Failure::new(
                Code::MaxAge,
                format!("the event is {}s old; max_age is {:?}", age.as_secs(), rule.max_age),
            ))
        } else if firing.hops > rule.max_hops {
            Some(Failure::new(
                Code::MaxHops,
                format!("{} firings in a row led to the event; is this a loop?", firing.hops),
            ))
        } else if let Some(namesake) = self.namesake_on_record(&plan, firing).await? {
            Some(namesake)
        } else {
            self.pass(&gates, &firing.id).await?
        };
        if refusal.is_some() {
            end(firing, FiringStatus::Dropped, refusal);
        } else if plan.0.iter().all(|step| matches!(step.action, Action::Publish { .. })) {
            self.publish_at_once(&plan, firing).await?;
        } else {
            if !may_be_known {
                self.call_at_once(&plan, firing).await;
            }
            if firing.status == FiringStatus::Running {
                firing.plan = Some(self.seal(plan).await?);
            }
        }
        Ok(())
    }

    /// A lone webhook's first try needs no sealed plan and no turn in the queue: after a crash, the event comes again.
    /// Only some events at a time may wait for one, so that a slow receiver cannot hold up other rules.
    async fn call_at_once(&self, plan: &Actions, firing: &mut Firing) {
        let [step] = &plan.0[..] else { return };
        if !matches!(&step.action, Action::Webhook(webhook) if webhook.timeout.is_none()) {
            return;
        }
        let Ok(_turn) = timeout(WAIT_FOR_A_TURN, self.first_tries.acquire()).await else { return };
        let attempt = self.perform(&step.action, firing, 0).await;
        if let Some(pause) = note(firing, 0, step.retries, attempt) {
            sleep(pause).await;
        }
    }

    /// Publishing waits for nothing, so it needs no turn in the queue. The record follows on the same connection,
    /// and its acknowledgement shows that the server has the messages too.
    async fn publish_at_once(&self, plan: &Actions, firing: &mut Firing) -> Result<(), Failure> {
        for (index, step) in plan.0.iter().enumerate() {
            firing.actions[index].tries = 1;
            match self.perform(&step.action, firing, index).await.outcome {
                Ok(()) => firing.actions[index].done = true,
                Err(failure) if failure.is(Code::Unavailable) => return Err(failure),
                Err(failure) => {
                    end(firing, FiringStatus::Failed, Some(failure));
                    return Ok(());
                }
            }
        }
        end(firing, FiringStatus::Done, None);
        Ok(())
    }

    pub(super) async fn seal(&self, mut plan: Actions) -> Result<Sealed<()>, Failure> {
        let bus = &self.context.bus;
        for step in &mut plan.0 {
            if let Action::Provision { overrides, sealed_overrides, .. } = &mut step.action
                && !overrides.is_empty()
            {
                *sealed_overrides = Some(bus.seal(&std::mem::take(overrides)).await?);
            }
        }
        Ok(bus.seal(&plan).await?.cast())
    }

    pub(super) async fn dispatch(&self, firing: &Firing) -> Result<(), Failure> {
        if firing.status != FiringStatus::Running {
            return Ok(());
        }
        self.context.bus.publish(&RunFiring { id: firing.id.clone(), replays: firing.replays }).await
    }

    /// The refusal of the first gate that is closed.
    async fn pass(&self, gates: &[Gate], firing: &str) -> Result<Option<Failure>, Failure> {
        for (index, gate) in gates.iter().enumerate() {
            if self.change_passes(gate, |passes| passes.admit(gate, firing)).await? {
                continue;
            }
            for passed in &gates[..index] {
                self.change_passes(passed, |passes| passes.release(firing)).await?;
            }
            return Ok(Some(gate.refusal.clone()));
        }
        Ok(None)
    }

    /// Stores the passes if `change` says that it changed them.
    async fn change_passes(
        &self,
        gate: &Gate,
        change: impl Fn(&mut Passes) -> bool,
    ) -> Result<bool, Failure> {
        let mut hasher = DefaultHasher::new();
        gate.key.hash(&mut hasher);
        let _turn = self.gatekeepers[hasher.finish() as usize % self.gatekeepers.len()].lock().await;
        loop {
            let entry = self.store::<Passes>().get(&gate.key).await?;
            let mut passes = entry.value.unwrap_or_default();
            if !change(&mut passes) {
                return Ok(false);
            }
            if let Written::At(_) = self.store().update(&gate.key, &passes, entry.revision).await? {
                return Ok(true);
            }
        }
    }
}

fn new_firing(rule: &str, trigger: &Trigger) -> Firing {
    Firing {
        id: trigger.firing_id(rule),
        rule: rule.into(),
        tag: trigger.tag.clone(),
        sender: trigger.sender.clone(),
        time: trigger.time,
        waiting_since: trigger.waiting_since,
        hops: 0,
        status: FiringStatus::Running,
        error: None,
        actions: Vec::new(),
        replays: 0,
        data: Some(trigger.data.clone()),
        plan: None,
    }
}

pub(super) fn reports(plan: &Actions) -> Vec<ActionReport> {
    plan.0
        .iter()
        .map(|step| ActionReport { summary: step.action.to_string(), ..Default::default() })
        .collect()
}

pub(super) fn end(firing: &mut Firing, status: FiringStatus, error: Option<Failure>) {
    if let Some(error) = error.as_ref().filter(|_| status == FiringStatus::Failed) {
        tracing::warn!(rule = firing.rule, firing = firing.id, "{error}");
        Span::current().fail(error);
    }
    firing.data.take_if(|_| status == FiringStatus::Done);
    (firing.status, firing.error, firing.plan) = (status, error, None);
}
