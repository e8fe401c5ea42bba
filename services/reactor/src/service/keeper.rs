//! Rules with `after` or `unless`. One replica at a time holds their memories, and reads every event in order.
//!
//! No event costs a write of its own. The streams keep the events, and each part of a memory is saved with the position
//! that it has reached, so the next keeper reads on from there. What is due is saved before it is fired.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, future::join_all, stream};
use natron_bus::{Store, Written};
use natron_runtime::Lease;
use natron_schemas::{Code, Digest, Failure, Time, subject};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use super::{
    Reactor,
    feed::{Fed, Feed, Position},
    hearing::Ways,
    reload::InForce,
};
use crate::{
    memory::{Effect, Memory},
    rules::Unless,
    trigger::Trigger,
};

const SAVE_EVERY: Duration = Duration::from_secs(1);
/// The bucket forgets what is not written again.
const REFRESH_EVERY: Duration = Duration::from_secs(3600);
/// Events and timers that come closer together than this share their round.
const SHORTEST_ROUND: Duration = Duration::from_millis(50);
const EVENTS_PER_ROUND: usize = 2000;
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(3);
const WRITES_AT_ONCE: usize = 64;
const POSITION_KEY: &str = "position";
pub const PARTS_FILTER: &str = "memory.>";

/// A stored format.
#[derive(Default, Serialize, Deserialize)]
pub struct Part {
    pub rule: String,
    pub memory: Memory,
    position: Position,
}

#[derive(Default)]
struct Held {
    part: Part,
    revision: u64,
    /// The part as it was loaded has these events in it already.
    loaded_at: Position,
    has_changed: bool,
}

struct Keeper<'a> {
    reactor: &'a Reactor,
    store: Store<Part>,
    feed: Feed,
    /// By their keys in the bucket.
    parts: BTreeMap<String, Held>,
    saved: (Position, Instant),
    refreshed: Option<Instant>,
    /// When each may be asked about again.
    closed: BTreeMap<Ways, Instant>,
}

impl Reactor {
    pub(super) async fn keep_memories(self: Arc<Self>) {
        let mut lease = None;
        let keeping = async {
            loop {
                if self.in_force().rules.waiting().next().is_some()
                    && let Err(failure) = self.keep_under_lease(&mut lease).await
                {
                    tracing::warn!("the rules' counts and timers wait: {failure}");
                }
                if let Some(lease) = lease.take() {
                    lease.release().await;
                }
                sleep(SAVE_EVERY / 4).await;
            }
        };
        let awake = async {
            self.context.awake.cancelled().await;
            keeping.await
        };
        self.context.shutdown.run_until_cancelled(awake).await;
        if let Some(lease) = lease {
            lease.release().await;
        }
    }

    async fn keep_under_lease(&self, held: &mut Option<Lease>) -> Result<(), Failure> {
        let lease = held.insert(Lease::acquire(&self.context.bus, "reactor.keeper".into()).await?);
        tokio::select! {
            outcome = async { Keeper::load(self).await?.run().await } => outcome,
            lost = lease.keep() => Err(lost),
        }
    }
}

impl<'a> Keeper<'a> {
    async fn load(reactor: &'a Reactor) -> Result<Self, Failure> {
        let store = reactor.store::<Part>();
        let in_force = reactor.in_force();
        // Before the parts, so that none of them is behind it.
        let position = reactor.store::<Position>().get(POSITION_KEY).await?.value;
        let first_rule = in_force.rules.waiting().filter_map(|(rule, _)| in_force.since_of(rule)).min();
        let position = position.unwrap_or(Position::at(first_rule.unwrap_or_else(Time::now)));
        let mut parts = BTreeMap::new();
        let mut reader = store.reader(PARTS_FILTER);
        while let Some(item) = reader.next_stored().await? {
            let damaged = |failure: &Failure| {
                tracing::error!("counts and timers in {} are lost: {failure}", item.subject)
            };
            let part: Part = item.decode().inspect_err(damaged).unwrap_or_default();
            let held = Held { loaded_at: part.position, part, revision: item.sequence, has_changed: false };
            parts.insert(store.key_of(&item.subject).to_owned(), held);
        }
        let feed = Feed::from(&reactor.context.bus, position);
        Ok(Self {
            reactor,
            store,
            feed,
            parts,
            saved: (position, Instant::now()),
            refreshed: None,
            closed: BTreeMap::new(),
        })
    }

    /// Until no rule waits any more.
    async fn run(mut self) -> Result<(), Failure> {
        loop {
            let began = Instant::now();
            let now = Time::now();
            let in_force = self.reactor.in_force();
            // In this order, every event that could call a timer off has been read before the timer is judged.
            let open = self.ask_about_hearing(&in_force, now).await;
            let has_caught_up = self.read(&in_force).await?;
            if has_caught_up {
                self.expire(&in_force, now, &open);
            }
            let is_last = in_force.rules.waiting().next().is_none();
            if is_last || self.saved.1.elapsed() >= SAVE_EVERY {
                self.tidy(&in_force, if has_caught_up { now } else { self.feed.position.latest() }).await?;
                self.save_all().await?;
            }
            self.fire_due(&in_force).await?;
            if is_last {
                return Ok(());
            }
            if has_caught_up {
                let next = self.timers(&in_force).map(|(time, ..)| time).filter(|time| *time > now).min();
                let pause = next.map_or(SAVE_EVERY, |next| next.since(Time::now()).min(SAVE_EVERY));
                let _ = timeout(pause, self.feed.arrival()).await;
                tokio::time::sleep_until(began + SHORTEST_ROUND).await;
            }
        }
    }

    fn timers<'b>(
        &'b self,
        in_force: &'b InForce,
    ) -> impl Iterator<Item = (Time, &'b Unless, &'b natron_schemas::Masters)> {
        self.parts.values().flat_map(move |Held { part, .. }| {
            let unless = unless_of(in_force, part).into_iter();
            unless.flat_map(|unless| {
                part.memory.deadlines(unless).map(move |(time, masters)| (time, unless, masters))
            })
        })
    }

    async fn ask_about_hearing(&mut self, in_force: &InForce, now: Time) -> BTreeMap<Ways, Time> {
        self.closed.retain(|_, until| *until > Instant::now());
        let due = self.timers(in_force).filter(|(time, ..)| *time <= now);
        let mut asked: BTreeSet<_> = due.map(|(_, unless, masters)| Ways::of(unless, masters)).collect();
        asked.retain(|ways| !self.closed.contains_key(ways));
        let answers = join_all(asked.iter().map(|ways| ways.open_since(&self.reactor.context.bus))).await;
        let mut open = BTreeMap::new();
        for (ways, answer) in asked.into_iter().zip(answers) {
            match answer {
                Some(since) => drop(open.insert(ways, since)),
                None => drop(self.closed.insert(ways, Instant::now() + ASK_AGAIN_AFTER)),
            }
        }
        open
    }

    /// False if it has stopped before the end.
    async fn read(&mut self, in_force: &InForce) -> Result<bool, Failure> {
        self.feed.look().await?;
        let mut refused = BTreeMap::new();
        let mut has_caught_up = false;
        for _ in 0..EVENTS_PER_ROUND {
            let Some(event) = self.feed.next().await? else {
                has_caught_up = true;
                break;
            };
            if !self.take_in(in_force, &event, &mut refused) {
                break;
            }
        }
        let recording =
            refused.into_values().map(|(rule, trigger, why)| self.reactor.record_refusal(rule, trigger, why));
        let outcomes: Vec<_> =
            stream::iter(Vec::from_iter(recording)).buffer_unordered(WRITES_AT_ONCE).collect().await;
        outcomes.into_iter().collect::<Result<(), _>>().map(|()| has_caught_up)
    }

    /// False if a part has no room for more that is due.
    fn take_in(
        &mut self,
        in_force: &InForce,
        event: &Fed,
        refused: &mut BTreeMap<String, (String, Trigger, Failure)>,
    ) -> bool {
        let Some(trigger) = &event.trigger else { return true };
        let mut has_room = true;
        for (rule, wait) in in_force.rules.waiting().filter(|(rule, _)| in_force.applies(rule, trigger)) {
            let outcome = rule.sight(wait, trigger).and_then(|sighting| {
                let Some(sighting) = sighting else {
                    self.reactor.note_skipped(rule, trigger);
                    return Ok(());
                };
                let held = self
                    .parts
                    .entry(format!("memory.{}.{}", subject::token(&rule.name), sighting.part()))
                    .or_default();
                if !held.loaded_at.is_past(event) {
                    held.part.rule.clone_from(&rule.name);
                    let effect = held.part.memory.take_in(wait, &sighting, trigger);
                    held.has_changed |= effect != Ok(Effect::Nothing);
                    has_room &= !held.part.memory.is_backed_up();
                    effect?;
                }
                Ok(())
            });
            if let Err(why) = outcome {
                let mut trigger = trigger.clone();
                // A flood of keys must not become one of firings, so it is told once a minute.
                if why.is(Code::MemoryFull) {
                    trigger.identity = Digest::of(&("full", trigger.time.0 / 60_000));
                }
                refused.entry(trigger.firing_id(&rule.name)).or_insert((rule.name.clone(), trigger, why));
            }
        }
        has_room
    }

    fn expire(&mut self, in_force: &InForce, now: Time, open: &BTreeMap<Ways, Time>) {
        for held in self.parts.values_mut().filter(|_| !open.is_empty()) {
            if let Some(unless) = unless_of(in_force, &held.part) {
                held.has_changed |= held
                    .part
                    .memory
                    .expire(unless, now, |masters| open.get(&Ways::of(unless, masters)).copied());
            }
        }
    }

    /// A rule that is absent only because its file is broken keeps its memory.
    async fn tidy(&mut self, in_force: &InForce, now: Time) -> Result<(), Failure> {
        let is_refresh = self.refreshed.is_none_or(|last| last.elapsed() >= REFRESH_EVERY);
        let mut removed = Vec::new();
        for (key, held) in &mut self.parts {
            match in_force.rules.get(&held.part.rule).map(|rule| &rule.wait) {
                Some(Some(wait)) => held.has_changed |= held.part.memory.forget_old(wait, now),
                None if !in_force.rules.problems.is_empty() => {}
                _ => removed.push((key.clone(), held.revision)),
            }
            held.has_changed |= is_refresh && !held.part.memory.is_empty();
        }
        for (key, revision) in removed {
            self.store.forget(&key, revision).await?;
            self.parts.remove(&key);
        }
        if is_refresh {
            self.refreshed = Some(Instant::now());
            self.saved.0 = Position::default();
        }
        Ok(())
    }

    async fn save_all(&mut self) -> Result<(), Failure> {
        self.save(|_| true).await?;
        if self.saved.0 != self.feed.position {
            self.reactor.store().put(POSITION_KEY, &self.feed.position).await?;
        }
        self.saved = (self.feed.position, Instant::now());
        Ok(())
    }

    async fn save(&mut self, is_chosen: fn(&Memory) -> bool) -> Result<(), Failure> {
        let Self { store, feed, parts, .. } = self;
        let mut saving = Vec::new();
        for (key, held) in
            parts.iter_mut().filter(|(_, held)| held.has_changed && is_chosen(&held.part.memory))
        {
            held.part.position = feed.position.or_later(held.loaded_at);
            saving.push(held.save(store, key));
        }
        let outcomes: Vec<_> = stream::iter(saving).buffer_unordered(WRITES_AT_ONCE).collect().await;
        outcomes.into_iter().collect()
    }

    /// What cannot be fired now stays due.
    async fn fire_due(&mut self, in_force: &InForce) -> Result<(), Failure> {
        self.save(|memory| !memory.due.is_empty()).await?;
        let mut firing = Vec::new();
        for held in self.parts.values_mut().filter(|held| !held.part.memory.due.is_empty()) {
            firing.push(held.fire(self.reactor, in_force));
        }
        if join_all(firing).await.contains(&false) {
            sleep(SAVE_EVERY / 4).await;
        }
        Ok(())
    }
}

impl Held {
    async fn save(&mut self, store: &Store<Part>, key: &str) -> Result<(), Failure> {
        let written = match store.update(key, &self.part, self.revision).await? {
            // The bucket has dropped a part that was empty for a week.
            Written::Conflict => store.update(key, &self.part, 0).await?,
            written => written,
        };
        let Written::At(revision) = written else {
            return Err(Failure::new(Code::Unavailable, "another replica has taken them over"));
        };
        (self.revision, self.has_changed) = (revision, false);
        Ok(())
    }

    /// Whether all that was due has been fired.
    async fn fire(&mut self, reactor: &Reactor, in_force: &InForce) -> bool {
        let Some(rule) = in_force.rules.get(&self.part.rule) else { return true };
        let due = &mut self.part.memory.due;
        let firing = due.iter().map(async |event| match event.unpack() {
            Ok(trigger) => reactor.fire_held(rule, &trigger).await.is_ok(),
            Err(_) => true,
        });
        let mut are_fired = join_all(firing).await.into_iter();
        let before = due.len();
        due.retain(|_| are_fired.next() != Some(true));
        self.has_changed |= due.len() < before;
        due.is_empty()
    }
}

fn unless_of<'a>(in_force: &'a InForce, part: &Part) -> Option<&'a Unless> {
    in_force.rules.get(&part.rule)?.wait.as_ref()?.unless.as_ref()
}
