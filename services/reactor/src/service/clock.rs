//! Rules with `cron`. Every replica fires each time, and the firing's id makes that one firing.

use std::{collections::HashMap, sync::Arc, time::Duration};

use natron_schemas::Time;

use super::Reactor;
use crate::trigger::Trigger;

/// A firing's record is kept so long, and nothing else says that an earlier time has fired.
const LOOK_BACK: Duration = Duration::from_secs(7 * 24 * 3600 - 60);
const LOOK_EVERY: Duration = Duration::from_secs(1);

impl Reactor {
    pub(super) async fn keep_time(self: Arc<Self>) {
        // By each rule's identity: up to when its times are done.
        let mut done = HashMap::new();
        loop {
            let in_force = self.in_force();
            let now = Time::now();
            for rule in in_force.rules.iter() {
                let (Some(schedule), Some(since)) = (&rule.schedule, in_force.since_of(rule)) else {
                    continue;
                };
                let earliest = since.max(Time(now.0.saturating_sub(LOOK_BACK.as_millis() as u64)));
                let done = done.entry(rule.identity()).or_insert(earliest);
                // Of those that were missed, only the last. If that is older than `max_age`, it is listed as dropped.
                let Some(time) = schedule.between(earliest.max(*done), now).last() else { continue };
                match self.fire_held(rule, &Trigger::of_clock(&rule.name, time)).await {
                    Ok(()) => *done = time,
                    Err(error) => tracing::warn!(
                        rule = rule.name,
                        "its time has come, and will be tried again: {error}"
                    ),
                }
            }
            // Each time is a whole minute, so the next look comes just as a second begins.
            tokio::time::sleep(LOOK_EVERY - Duration::from_millis(Time::now().0 % 1000)).await;
        }
    }
}
