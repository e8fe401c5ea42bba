//! Decide, store, then act: the only code that writes a record.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use natron_bus::{Batcher, Bucket, Bus, Entry, Store, Window, Written, metrics, telemetry};
use natron_schemas::{
    Failure, Time, code,
    event::Kind,
    fact::Fact,
    record::{Effect, FORMAT, Outgoing, Record},
};
use tracing::Instrument;

use crate::lifecycle::Lifecycle;

/// Facts for one record that arrive together are saved in one write.
const FACTS_PER_WRITE: usize = 128;
const PUBLISHES_AT_ONCE: usize = 128;

/// A fact, or with none a look at whether the record is due; and the trace that it came in.
type Input<L> = (Option<<L as Lifecycle>::Fact>, Option<String>);

#[derive(Clone)]
pub struct Records<L: Lifecycle> {
    pub store: Store<Record<L>>,
    batcher: Batcher<L::Id, Input<L>, Option<Arc<L>>>,
}

impl<L: Lifecycle> Records<L> {
    pub fn new(bus: &Bus, bucket: Bucket) -> Self {
        let writer = Arc::new(Writer::<L> { bus: bus.clone(), store: bus.store(bucket) });
        let batcher = Batcher::new(Window::eager(FACTS_PER_WRITE), move |id, inputs: Vec<Input<L>>| {
            let writer = writer.clone();
            async move { Ok(vec![writer.apply(&id, &inputs).await?.map(Arc::new); inputs.len()]) }
        });
        Self { store: bus.store(bucket), batcher }
    }

    /// Returns the state once it is saved and all that follows from it is published.
    pub async fn apply(&self, id: L::Id, fact: L::Fact) -> Result<Option<Arc<L>>, Failure> {
        self.batcher.submit(id, (Some(fact), telemetry::current())).await
    }

    /// Publishes what a dead replica left unpublished, and ticks the record if it is due.
    pub async fn revisit(&self, id: L::Id) -> Result<(), Failure> {
        self.batcher.submit(id, (None, None)).await.map(drop)
    }
}

struct Writer<L> {
    bus: Bus,
    store: Store<Record<L>>,
}

impl<L: Lifecycle> Writer<L> {
    async fn apply(&self, id: &L::Id, inputs: &[Input<L>]) -> Result<Option<L>, Failure> {
        match self.apply_together(id, inputs).await {
            // What overflows may be the outbox, so that is emptied before each input.
            Err(failure) if failure.is(code::TOO_LARGE) => {
                let (key, mut state) = (L::key(id), None);
                if let Entry { value: Some(mut record), revision } = self.store.for_update(&key).await? {
                    self.flush(&key, &mut record, revision).await?;
                }
                for input in inputs.chunks(1) {
                    state = self.apply_together(id, input).await?;
                }
                Ok(state)
            }
            outcome => outcome,
        }
    }

    async fn apply_together(&self, id: &L::Id, inputs: &[Input<L>]) -> Result<Option<L>, Failure> {
        let key = L::key(id);
        let mut conflicts = 0;
        loop {
            let stored = self.store.for_update(&key).await?;
            let only_looking = inputs.iter().all(|(fact, _)| fact.is_none());
            let carried = stored.value.as_ref().map_or(0, |record| record.outbox.len());
            let step_before = stored.value.as_ref().and_then(|record| record.state.timed_step());
            let (mut record, unsaved) = decide(id, stored.value, inputs, Time::now());
            let Some(record) = record.as_mut() else {
                self.publish(&unsaved, false).await?;
                if stored.revision > 0 {
                    self.store.forget(&key, stored.revision).await?;
                }
                return Ok(None);
            };
            // Written even when nothing has changed: only a write proves that the read was current.
            if let Written::At(revision) = self.store.update(&key, record, stored.revision).await? {
                if let Some((step, since)) = step_before.filter(|_| record.state.timed_step() != step_before)
                {
                    metrics::STEP_SECONDS.record([step], Time::now().since(since).as_secs_f64());
                }
                for outgoing in &record.outbox[carried..] {
                    if let Effect::Event(event) = &outgoing.effect {
                        metrics::count(event);
                    }
                }
                self.flush(&key, record, revision).await?;
                return Ok(Some(record.state.clone()));
            }
            if only_looking {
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

    async fn flush(&self, key: &str, record: &mut Record<L>, revision: u64) -> Result<(), Failure> {
        let outbox = std::mem::take(&mut record.outbox);
        if outbox.is_empty() {
            return Ok(());
        }
        let span = match &record.trace {
            Some(trace) => telemetry::span_in("coordinator", "step", Some(trace)),
            None => tracing::Span::current(),
        };
        self.publish(&outbox, record.state.has_waited(Time::now())).instrument(span).await?;
        // Whoever wrote in between has carried the outbox on, and empties it in turn.
        self.store.update(key, record, revision).await.map(drop)
    }

    /// Events go first, so that no consequence is announced before its cause, and `finished` goes last.
    async fn publish(&self, outbox: &[Outgoing], is_reminder: bool) -> Result<(), Failure> {
        let goes_first = |outgoing: &&Outgoing| matches!(&outgoing.effect, Effect::Event(event) if event.kind != Kind::Finished);
        let (first, rest): (Vec<_>, Vec<_>) = outbox.iter().partition(goes_first);
        for stage in [first, rest] {
            futures::future::try_join_all(
                stage.into_iter().map(|outgoing| self.publish_one(outgoing, is_reminder)),
            )
            .await?;
        }
        Ok(())
    }

    async fn publish_one(&self, outgoing: &Outgoing, is_reminder: bool) -> Result<(), Failure> {
        let bus = &self.bus;
        match &outgoing.effect {
            Effect::Event(event) => bus.publish_once(outgoing.id.clone(), &**event).await,
            Effect::Fact(fact) => bus.publish_once(outgoing.id.clone(), fact).await,
            Effect::Command(command) if is_reminder && command.is_answered() => {
                bus.repeat_command(command.subject(), &outgoing.id, command.encode()).await
            }
            Effect::Command(command) => {
                bus.publish_bytes(command.subject(), Some(outgoing.id.clone()), command.encode()).await
            }
            Effect::Broadcast(names, fact) => {
                let tell = |name| async move { bus.publish(&Fact::Machine(name, fact.clone())).await };
                stream::iter(names.clone()).map(tell).buffer_unordered(PUBLISHES_AT_ONCE).try_collect().await
            }
        }
    }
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
    for (fact, came_in) in inputs.iter().chain(due.is_some_and(|due| due <= now).then_some(&tick)) {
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
            (Some(Record { format: FORMAT, due: state.due(now), state, outbox, trace }), Vec::new())
        }
        None => (None, outbox),
    }
}

/// A command that is repeated within one round keeps its id. Everything else is new each time.
fn id_of(effect: &Effect, round: u32) -> String {
    let own = match effect {
        Effect::Command(command) => command.id(),
        Effect::Event(_) | Effect::Fact(_) | Effect::Broadcast(..) => None,
    };
    own.map_or_else(natron_bus::unique_id, |own| format!("{own}:{round}"))
}

#[cfg(test)]
mod tests {
    use natron_schemas::record::{Machine, Minion, Phase};

    use super::*;

    #[test]
    fn an_unanswered_command_gets_a_new_id_ever_more_rarely() {
        let minion = Some(Minion { id: "web1".into(), local_master: true, adopted: false });
        let state = Machine { phase: Phase::RemovingKey, minion, ..Machine::vacant("web1".into(), Time(0)) };
        let mut record =
            Record { format: FORMAT, due: state.due(Time(0)), state, outbox: Vec::new(), trace: None };
        for minute in 1..=8 {
            record = decide(&"web1".into(), Some(record), &[(None, None)], Time(minute * 60_000)).0.unwrap();
        }
        let rounds: Vec<_> =
            record.outbox.iter().map(|one| one.id.trim_start_matches("remove-key:web1:0:0:")).collect();
        assert_eq!(rounds, ["0", "1", "1", "2", "2", "2", "2", "3"]);
    }
}
