//! Decide, store, then act: the only code that writes a record.
//!
//! A step costs one write. What it sends stays in the outbox until the record's next step drops it, or for a moment if
//! none comes. Whatever a dead replica has left there, another sends again.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use futures::future::{BoxFuture, join_all, try_join_all};
use natron_bus::{
    Batcher, Bucket, Store, Window, Written, lock,
    trace::{self, Instrument, Parent, Past, Span, SpanKind},
};
use natron_runtime::{Context, metrics};
use natron_schemas::{
    Code, Failure, Time,
    event::{Event, Kind},
};

use crate::{
    history::Recorder,
    lifecycle::Lifecycle,
    lost_events,
    record::{Due, Effect, Outgoing, Record},
};

/// Facts for one record that arrive together are saved in one write.
const FACTS_PER_WRITE: usize = 128;
/// How long a next step is awaited before the outbox is emptied by a write of its own.
const CLEAR_AFTER: Duration = Duration::from_secs(2);

/// A fact, or with none a look at the outbox and at whether the record is due; and the trace that it came in.
type Input<L> = (Option<<L as Lifecycle>::Fact>, Option<Parent>);

/// Hands an internal effect to the record that it is for. It is set once all three kinds of record exist.
pub type Router = Arc<OnceLock<Box<dyn Fn(Effect) -> BoxFuture<'static, Result<(), Failure>> + Send + Sync>>>;

#[derive(Clone)]
pub struct Records<L: Lifecycle> {
    pub store: Store<Record<L>>,
    batcher: Batcher<L::Id, Input<L>, Option<Arc<L>>>,
}

impl<L: Lifecycle> Records<L> {
    pub fn new(
        context: &Context,
        bucket: Bucket,
        router: &Router,
        history: &Recorder,
        rosters: &crate::rosters::Rosters,
    ) -> Self {
        let store = context.bus.store(bucket);
        let context = context.clone();
        let router = router.clone();
        let writer = Arc::new(Writer {
            context,
            router,
            history: history.clone(),
            rosters: rosters.clone(),
            store: store.clone(),
            sent: Mutex::default(),
            records: OnceLock::new(),
        });
        let shared = writer.clone();
        let batcher = Batcher::new(Window::eager(FACTS_PER_WRITE), move |id, inputs: Vec<Input<L>>| {
            let writer = shared.clone();
            async move { Ok(vec![writer.apply(&id, &inputs).await?.map(Arc::new); inputs.len()]) }
        });
        writer.records.get_or_init(|| Self { store, batcher }).clone()
    }

    /// Returns the state once it is saved, and its events and commands are published.
    pub async fn apply(&self, id: L::Id, fact: L::Fact) -> Result<Option<Arc<L>>, Failure> {
        self.batcher.submit(id, (Some(fact), Parent::current())).await
    }

    /// Sees to the outbox, and ticks the record if it is due.
    pub async fn revisit(&self, id: L::Id) -> Result<(), Failure> {
        self.batcher.submit(id, (None, None)).await.map(drop)
    }

    pub async fn get(&self, id: &L::Id) -> Result<Option<L>, Failure> {
        Ok(self.store.record(&L::key(id)).await?.map(|record| record.state))
    }
}

#[derive(PartialEq)]
enum Sending {
    UnderWay,
    Done,
}

struct Writer<L: Lifecycle> {
    context: Context,
    router: Router,
    history: Recorder,
    rosters: crate::rosters::Rosters,
    store: Store<Record<L>>,
    /// What this replica has taken on of the stored outboxes, by id.
    sent: Mutex<HashMap<String, Sending>>,
    records: OnceLock<Records<L>>,
}

impl<L: Lifecycle> Writer<L> {
    async fn apply(self: &Arc<Self>, id: &L::Id, inputs: &[Input<L>]) -> Result<Option<L>, Failure> {
        match self.apply_together(id, inputs).await {
            // What overflows may be the outbox, so that is sent first, and then each input is saved by itself.
            Err(failure) if failure.is(Code::TooLarge) => {
                let mut state = self.apply_together(id, &[]).await?;
                for input in inputs.chunks(1) {
                    state = self.apply_together(id, input).await?;
                }
                Ok(state)
            }
            outcome => outcome,
        }
    }

    async fn apply_together(self: &Arc<Self>, id: &L::Id, inputs: &[Input<L>]) -> Result<Option<L>, Failure> {
        let key = L::key(id);
        let mut conflicts = 0;
        loop {
            let mut stored = self.store.for_update(&key).await?;
            if let Some(job) = stored.value.as_mut().and_then(|record| record.state.unfinished_job()) {
                job.members = self.rosters.of(job).await?;
            }
            let is_done =
                |outgoing: &mut Outgoing| lock(&self.sent).get(&outgoing.id) == Some(&Sending::Done);
            let done: Vec<_> =
                stored.value.iter_mut().flat_map(|record| record.outbox.extract_if(.., is_done)).collect();
            let carried = stored.value.as_ref().map_or(0, |record| record.outbox.len());
            let step_before = stored.value.as_ref().and_then(|record| record.state.timed_step());
            let (record, unsaved) = decide(id, stored.value, inputs, Time::now());
            let Some(record) = record else {
                self.send(id, unsaved, None).await?;
                if stored.revision > 0 {
                    self.store.forget(&key, stored.revision).await?;
                }
                return Ok(None);
            };
            // Written even when nothing has changed: only a write proves that the read was current.
            let hint = Some(Due::of(&record).hint());
            if let Written::At(_) = self.store.update_with_hint(&key, &record, stored.revision, hint).await? {
                done.iter().for_each(|outgoing| _ = lock(&self.sent).remove(&outgoing.id));

                let mut outbox = record.outbox.clone();
                outbox.retain(|outgoing| !lock(&self.sent).contains_key(&outgoing.id));
                let span = span_of_step(&record, &outbox);
                span.in_scope(|| measure(&record, step_before, carried));
                self.send(id, outbox, Some(&record.state)).instrument(span).await?;
                return Ok(Some(record.state));
            }
            // Whoever wrote in between has carried the outbox on, and empties it in turn.
            if inputs.iter().all(|(fact, _)| fact.is_none()) {
                return Ok(None);
            }
            conflicts += 1;
            tokio::time::sleep(natron_bus::backoff(
                conflicts,
                Duration::from_millis(2),
                Duration::from_millis(200),
            ))
            .await;
        }
    }

    /// Publishes, and leaves the rest to a task: other records may answer, and this one must be free for that.
    async fn send(
        self: &Arc<Self>,
        id: &L::Id,
        outbox: Vec<Outgoing>,
        state: Option<&L>,
    ) -> Result<(), Failure> {
        if outbox.is_empty() {
            return Ok(());
        }
        let ids: Vec<_> = outbox.iter().map(|outgoing| outgoing.id.clone()).collect();
        let (internal, published): (Vec<_>, Vec<_>) =
            outbox.into_iter().partition(|it| it.effect.is_internal());
        self.publish(id, &published, state).await?;
        let unaccounted =
            Vec::from_iter(published.iter().filter(|it| lost_events::is_sent_twice(&it.effect)).cloned());
        lock(&self.sent).extend(published.into_iter().map(|outgoing| (outgoing.id, Sending::Done)));
        lock(&self.sent).extend(internal.iter().map(|outgoing| (outgoing.id.clone(), Sending::UnderWay)));
        let this = self.clone();
        let id = id.clone();
        let is_at_rest = state.map(L::is_at_rest);
        let rest = async move {
            join_all(internal.into_iter().map(|outgoing| this.route(outgoing))).await;
            if is_at_rest == Some(false) {
                this.context.shutdown.run_until_cancelled(tokio::time::sleep(CLEAR_AFTER)).await;
            }
            if !unaccounted.is_empty() {
                lost_events::send_again(&this.context, unaccounted);
            }
            let is_left =
                is_at_rest.is_some() && ids.iter().any(|id| lock(&this.sent).get(id) == Some(&Sending::Done));
            if let Some(records) = this.records.get().filter(|_| is_left) {
                // If this fails, the outbox is sent once more, which is safe.
                let _ = records.revisit(id).await;
            }
            ids.iter().for_each(|id| _ = lock(&this.sent).remove(id));
        };
        self.context.finish(rest.in_current_span());
        Ok(())
    }

    async fn route(&self, Outgoing { id, effect }: Outgoing) {
        let Some(route) = self.router.get() else { return };
        match route(effect).await {
            Ok(()) => drop(lock(&self.sent).insert(id, Sending::Done)),
            Err(failure) => tracing::warn!("a step will be repeated: {failure}"),
        }
    }

    /// Events go first, so that no consequence is announced before its cause, and `finished` goes last.
    async fn publish(
        &self,
        record_id: &L::Id,
        outbox: &[Outgoing],
        state: Option<&L>,
    ) -> Result<(), Failure> {
        let bus = &self.context.bus;
        let is_reminder = state.is_some_and(|state| state.has_waited(Time::now()));
        let publish = async |Outgoing { id, effect }: &Outgoing| match effect {
            Effect::Event(event) if event.kind == Kind::Finished => {
                if let Some(job) = state.and_then(L::as_job) {
                    Box::pin(lost_events::send_outcomes_again(bus, job)).await?;
                }
                bus.publish_once(id.clone(), &**event).await
            }
            Effect::Event(event) => {
                tokio::try_join!(self.history.record(event), bus.publish_once(id.clone(), &**event)).map(drop)
            }
            Effect::Command(command) => {
                let (subject, body) = (command.subject(), command.encode());
                let span = trace::producer("coordinator", &subject);
                span.tag(L::TAG, record_id);
                state.and_then(L::job).inspect(|job| span.tag("natron.job", job));
                if is_reminder {
                    bus.repeat_command(subject, id, body).instrument(span).await
                } else {
                    bus.publish_bytes(subject, Some(id.clone()), body).instrument(span).await
                }
            }
            Effect::Fact(_) | Effect::Tell(_) | Effect::Enqueue(_) | Effect::Resubmit(_) => Ok(()),
        };
        let goes_first = |outgoing: &&Outgoing| matches!(&outgoing.effect, Effect::Event(event) if event.kind != Kind::Finished);
        let (first, rest): (Vec<_>, Vec<_>) = outbox.iter().partition(goes_first);
        for stage in [first, rest] {
            let sending: Vec<_> = stage.into_iter().map(&publish).collect();
            try_join_all(sending).await?;
        }
        Ok(())
    }
}

/// A step has a span of its own only if its cause was in another job's trace.
fn span_of_step<L: Lifecycle>(record: &Record<L>, outbox: &[Outgoing]) -> Span {
    match record.trace.as_ref().filter(|trace| !outbox.is_empty() && !trace.is_in_current_trace()) {
        Some(trace) => {
            trace::span_in("coordinator", SpanKind::Internal, format!("step of a {}", L::NAME), Some(trace))
        }
        None => Span::current(),
    }
}

/// Counts the step that has ended, and the events that are new in the outbox.
fn measure<L: Lifecycle>(record: &Record<L>, step_before: Option<(&'static str, Time)>, carried: usize) {
    if let Some((step, since)) = step_before.filter(|_| record.state.timed_step() != step_before) {
        metrics::STEP_SECONDS.record([step], Time::now().since(since).as_secs_f64());
    }
    for outgoing in &record.outbox[carried..] {
        if let Effect::Event(event) = &outgoing.effect {
            metrics::count(event);
            trace_outcome(event);
        }
    }
}

/// A span by which a viewer finds the job, the machine and the error.
fn trace_outcome(event: &Event) {
    let Event { job, kind, machine, profile, instance, error, .. } = event;
    if !kind.ends_machine() && !matches!(kind, Kind::Finished | Kind::Vanished) {
        return;
    }
    let mut tags = vec![("natron.job", job.to_string())];
    tags.extend(machine.as_ref().map(|name| ("natron.machine", name.to_string())));
    tags.extend(profile.clone().map(|profile| ("natron.profile", profile)));
    tags.extend(instance.as_ref().map(|instance| ("host.id", instance.id.clone())));
    let name = format!("{} {kind}", if machine.is_some() { "machine" } else { "job" });
    let now = std::time::SystemTime::now();
    Past { name, began: now, ended: now, tags, failure: error.clone() }.record("coordinator");
}

/// The record to save. If there is none, what must be published without one.
fn decide<L: Lifecycle>(
    id: &L::Id,
    stored: Option<Record<L>>,
    inputs: &[Input<L>],
    now: Time,
) -> (Option<Record<L>>, Vec<Outgoing>) {
    let (mut state, mut outbox, due, mut trace) = match stored {
        Some(record) => (Some(record.state), record.outbox, record.due, record.trace),
        None => (None, Vec::new(), None, None),
    };
    let tick = (Some(L::TICK), None);
    for (fact, came_in) in
        inputs.iter().chain(due.is_some_and(|due| due <= now && !inputs.is_empty()).then_some(&tick))
    {
        let Some(fact) = fact else { continue };
        let job_before = state.as_ref().and_then(L::job).cloned();
        let effects;
        (state, effects) = L::step(id, state, fact.clone(), now);
        if state.as_ref().and_then(L::job).is_some_and(|job| Some(job) != job_before.as_ref()) {
            trace = came_in.clone();
        }
        let round = state.as_ref().map_or(0, L::round);
        outbox.extend(effects.into_iter().map(|effect| Outgoing { id: id_of(&effect, round), effect }));
    }
    match state {
        Some(state) => {
            let due = if inputs.is_empty() { due } else { state.due(now) };
            (Some(Record { due, state, outbox, trace }), Vec::new())
        }
        None => (None, outbox),
    }
}

/// A command that is repeated within one round keeps its id. Everything else is new each time.
fn id_of(effect: &Effect, round: u32) -> String {
    let own = match effect {
        Effect::Command(command) => command.id(),
        Effect::Event(_) | Effect::Fact(_) | Effect::Tell(_) | Effect::Enqueue(_) | Effect::Resubmit(_) => {
            None
        }
    };
    own.map_or_else(natron_bus::unique_id, |own| format!("{own}:{round}"))
}

#[cfg(test)]
mod tests {
    use natron_schemas::{
        Driver, Site,
        internal::machine::{Cause, Machine, MachineRecord, Minion, Spec, Status, Teardown},
    };

    use super::*;

    #[test]
    fn an_unanswered_command_gets_a_new_id_ever_more_rarely() {
        let placement =
            Site { driver: Driver::EC2, provider: "aws".into(), region: "here".into() }.in_account("1");
        let spec = Spec::adopted(placement);
        let minion = Minion::new("web1".into(), true, None);
        let teardown = Teardown { cause: Cause::Vanished, jobs: Vec::new(), order: None, failure: None };
        let machine =
            Some(Machine { spec, status: Status::RemovingKey { teardown, instance: None, minion, done: 0 } });
        let state = MachineRecord { machine, ..MachineRecord::vacant("web1".into(), Time(0)) };
        let mut record = Record { due: state.due(Time(0)), state, outbox: Vec::new(), trace: None };
        for minute in 1..=8 {
            record = decide(&"web1".into(), Some(record), &[(None, None)], Time(minute * 60_000)).0.unwrap();
        }
        let rounds: Vec<_> =
            record.outbox.iter().map(|one| one.id.trim_start_matches("remove-key:web1:0:0:")).collect();
        assert_eq!(rounds, ["0", "1", "1", "2", "2", "2", "2", "3"]);
    }
}
