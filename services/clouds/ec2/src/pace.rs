//! Keeps all replicas together within EC2's token buckets, so that calls wait here instead of being throttled.
//!
//! Each bucket is one KV entry that says when it will be full again. A replica books tokens by moving that
//! time on, in a revision-checked write, and then waits for its turn.

use std::{collections::BTreeMap, time::Duration};

use natron_bus::{Batcher, Bucket, Store, Window, Written};
use natron_runtime::Context;
use natron_schemas::{Code, Failure, Placement, Time};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until, timeout};

/// Bookings made in one write. Few, since those of a replica that dies are lost.
const BOOKED_AT_ONCE: usize = 25;
/// EC2 starts refilling when the first call of a burst arrives, which is later than it was booked.
const TRANSIT_MS: f64 = 300.0;
/// A booking that seems later than this was made before the clock was set back.
const MAX_SKEW_MS: f64 = 10_000.0;
const MAX_SLOWDOWN: f64 = 8.0;
/// After being throttled, the rate recovers by half in this time.
const RECOVERY_MS: f64 = 10_000.0;

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rate {
    burst: f64,
    per_second: f64,
}

/// The bucket that counts the instances of an action rather than its calls.
fn instances_of(action: &str) -> String {
    format!("{action}.instances")
}

/// EC2's published defaults. Auto Scaling publishes none, and gets those of EC2's other calls.
fn default_rate(bucket: &str) -> Rate {
    let (burst, per_second) = match bucket {
        "RunInstances" | "StartInstances" => (5.0, 2.0),
        "RunInstances.instances" | "StartInstances.instances" => (1000.0, 2.0),
        "TerminateInstances.instances" | "StopInstances.instances" => (1000.0, 20.0),
        "TerminateInstances" => (100.0, 5.0),
        // What SQS allows a FIFO queue. A standard one has no limit.
        "ReceiveMessage" | "DeleteMessageBatch" => (300.0, 300.0),
        "CreateTags" | "DeleteTags" => (100.0, 10.0),
        // Route 53 allows an account five calls a second in all.
        "ChangeResourceRecordSets" | "GetChange" => (1.0, 1.0),
        "ListResourceRecordSets" => (2.0, 2.0),
        "ListHostedZonesByName" | "GetHostedZone" => (1.0, 0.5),
        "RegisterTargets" | "DeregisterTargets" => (20.0, 4.0),
        "DescribeTargetGroups" | "DescribeTargetHealth" => (20.0, 5.0),
        _ if bucket.starts_with("Describe") || bucket.starts_with("Get") => (100.0, 20.0),
        _ => (50.0, 5.0),
    };
    Rate { burst, per_second }
}

/// The state of one bucket. Times are milliseconds since 1970.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
struct Level {
    #[serde(default)]
    booked_at: f64,
    full_at: f64,
    throttled_at: f64,
    /// By how much calls were spaced out further at `throttled_at`: 1 is twice the usual gap.
    caution: f64,
}

#[derive(Clone, Copy)]
enum Entry {
    Take(u32),
    GiveBack(u32),
    Throttled,
}

impl Level {
    fn caution(&self, now: f64) -> f64 {
        self.caution * 0.5_f64.powf((now - self.throttled_at).max(0.0) / RECOVERY_MS)
    }

    /// Returns how many milliseconds the caller must wait.
    fn book(&mut self, entry: Entry, rate: Rate, now: f64) -> f64 {
        if self.booked_at > now + MAX_SKEW_MS {
            *self = Self::default();
        }
        self.booked_at = now;
        let gap = 1000.0 / rate.per_second;
        match entry {
            Entry::Take(tokens) => {
                self.full_at = self.full_at.max(now) + f64::from(tokens) * gap * (1.0 + self.caution(now));
                let wait = self.full_at - rate.burst * gap - now;
                if wait > 1.0 { wait + TRANSIT_MS } else { 0.0 }
            }
            Entry::GiveBack(tokens) => {
                self.full_at -= f64::from(tokens) * gap;
                0.0
            }
            Entry::Throttled => {
                // Someone else has emptied the bucket. The refusals of one burst count as one warning.
                self.full_at = self.full_at.max(now + rate.burst * gap);
                if now - self.throttled_at > 1000.0 {
                    self.caution = (self.caution(now) * 1.5 + 0.25).min(MAX_SLOWDOWN - 1.0);
                    self.throttled_at = now;
                }
                0.0
            }
        }
    }
}

/// None when `natron.ec2_pacing` is off.
pub struct Pacer(Option<Queues>);

struct Queues {
    calls: Queue,
    /// Booked one call at a time, so that the next gains by what a refused one gives back.
    instances: Queue,
}

type Queue = Batcher<(String, String), Entry, Instant>;

impl Pacer {
    pub fn new(context: &Context) -> Result<Self, Failure> {
        let rates: BTreeMap<String, Rate> = context.settings.get("ec2_rates")?.unwrap_or_default();
        let is_usable = |rate: &Rate| rate.burst >= 1.0 && (0.001..=1e6).contains(&rate.per_second);
        if let Some((bucket, _)) = rates.iter().find(|(_, rate)| !is_usable(rate)) {
            let message = format!(
                "natron.ec2_rates.{bucket} in the cloud file needs a burst of at least 1 and a per_second above 0"
            );
            return Err(Failure::new(Code::BadConfig, message));
        }
        let store = context.bus.store(Bucket::Pace);
        let book = move |(partition, bucket): (String, String), entries| {
            let rate = rates.get(&bucket).copied().unwrap_or_else(|| default_rate(&bucket));
            take_turns(store.clone(), format!("{partition}.{bucket}"), rate, entries)
        };
        let is_on = context.settings.get("ec2_pacing")?.unwrap_or(true);
        let queue = |size| Batcher::new(Window::eager(size), book.clone());
        Ok(Self(is_on.then(|| Queues { calls: queue(BOOKED_AT_ONCE), instances: queue(1) })))
    }

    pub async fn take_call(&self, placement: &Placement, action: &str) {
        self.enter(|it| &it.calls, placement, action, Entry::Take(1)).await;
    }

    pub async fn take_instances(&self, placement: &Placement, action: &str, count: u32) {
        self.enter(|it| &it.instances, placement, &instances_of(action), Entry::Take(count)).await;
    }

    /// It does not queue behind those that wait for the instances.
    pub async fn give_back_instances(&self, placement: &Placement, action: &str, count: u32) {
        self.enter(|it| &it.calls, placement, &instances_of(action), Entry::GiveBack(count)).await;
    }

    pub async fn throttled(&self, placement: &Placement, action: &str) {
        self.enter(|it| &it.calls, placement, action, Entry::Throttled).await;
    }

    async fn enter(&self, queue: fn(&Queues) -> &Queue, placement: &Placement, bucket: &str, entry: Entry) {
        let Some(queues) = &self.0 else { return };
        match queue(queues).submit((placement.partition(), bucket.into()), entry).await {
            Ok(turn) => sleep_until(turn).await,
            // Pacing only saves time. Without it EC2 throttles, and the caller backs off.
            Err(failure) => tracing::debug!("calling {bucket} unpaced: {failure}"),
        }
    }
}

/// Returns when the first turn has come, so that the next batch is not booked far ahead.
async fn take_turns(
    store: Store<Level>,
    key: String,
    rate: Rate,
    entries: Vec<Entry>,
) -> Result<Vec<Instant>, Failure> {
    let book = async {
        loop {
            let stored = store.get(&key).await?;
            let (mut level, now, clock) =
                (stored.value.unwrap_or_default(), Instant::now(), Time::now().0 as f64);
            let turn =
                |entry: &Entry| now + Duration::from_secs_f64(level.book(*entry, rate, clock) / 1000.0);
            let turns: Vec<_> = entries.iter().map(turn).collect();
            if let Written::At(_) = store.update(&key, &level, stored.revision).await? {
                return Ok::<_, Failure>(turns);
            }
        }
    };
    let late = |_| Failure::new(Code::Unavailable, "the bus did not answer in time");
    let turns = timeout(Duration::from_secs(3), book).await.map_err(late)??;
    if let Some(first) = turns.iter().min() {
        sleep_until(*first).await;
    }
    Ok(turns)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: f64 = 1.7e12;

    fn waits(level: &mut Level, calls: usize, now: f64) -> Vec<f64> {
        (0..calls).map(|_| level.book(Entry::Take(1), default_rate("RunInstances"), now).round()).collect()
    }

    #[test]
    fn a_burst_costs_no_wait_and_the_rest_follow_at_the_refill_rate() {
        let mut level = Level::default();
        assert_eq!(waits(&mut level, 7, NOW), [0.0, 0.0, 0.0, 0.0, 0.0, 800.0, 1300.0]);
        assert_eq!(waits(&mut level, 6, NOW + 60_000.0), [0.0, 0.0, 0.0, 0.0, 0.0, 800.0]);
    }

    #[test]
    fn no_call_waits_for_a_clock_that_was_set_back() {
        let mut level = Level::default();
        waits(&mut level, 7, NOW + 3_600_000.0);
        assert_eq!(waits(&mut level, 1, NOW), [0.0]);
    }

    #[test]
    fn being_throttled_empties_the_bucket_and_slows_calls_for_a_while() {
        let mut level = Level::default();
        for _ in 0..20 {
            level.book(Entry::Throttled, default_rate("RunInstances"), NOW);
        }
        assert_eq!(waits(&mut level, 2, NOW), [925.0, 1550.0]);
        assert_eq!(waits(&mut level, 6, NOW + 300_000.0), [0.0, 0.0, 0.0, 0.0, 0.0, 800.0]);
    }
}
