//! Whether a notice still means anything. Pure.

use std::time::Duration;

use natron_schemas::{Instance, InstanceState, Time, internal::notices::Notice, interruption::Reason};

/// For clocks that differ, and for a cloud that is a little late.
const SLACK: Duration = Duration::from_secs(60);
/// Of a notice that names no deadline.
const LIFETIME: Duration = Duration::from_secs(3600);

/// `instance` is as the cloud shows it now.
pub fn holds(notice: &Notice, instance: &Instance, now: Time) -> bool {
    let runs = matches!(instance.state, InstanceState::Pending | InstanceState::Running);
    let is_of_earlier_boot = instance.launched.is_some_and(|launched| launched > notice.time + SLACK);
    match notice.reason {
        Reason::StateChange => !runs,
        _ => runs && !is_of_earlier_boot && now < notice.deadline.unwrap_or(notice.time + LIFETIME) + SLACK,
    }
}

/// Whether there will be no later chance to drain in time. Notices are looked for again after `sweep`.
pub fn is_drain_due(notice: &Notice, takes: Duration, sweep: Duration, now: Time) -> bool {
    match (notice.reason, notice.deadline) {
        (Reason::SpotInterruption, _) => true,
        (Reason::Maintenance, Some(deadline)) => deadline.since(now) <= takes + 2 * sweep,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Time = Time(10_000_000);

    fn notice(reason: Reason, seconds_ago: u64, lasts: u64) -> Notice {
        let time = Time(NOW.0 - seconds_ago * 1000);
        Notice { instance: "i-1".into(), reason, time, deadline: Some(time + Duration::from_secs(lasts)) }
    }

    #[test]
    fn a_notice_that_is_late_or_that_the_cloud_contradicts_is_nothing() {
        let running = Instance { state: InstanceState::Running, ..Instance::default() };
        let stopped = Instance { state: InstanceState::Stopped, ..Instance::default() };
        let restarted = Instance { launched: Some(NOW), ..running.clone() };
        let on_each = |notice| [&running, &stopped, &restarted].map(|instance| holds(&notice, instance, NOW));
        assert_eq!(on_each(notice(Reason::SpotInterruption, 90, 120)), [true, false, false]);
        assert_eq!(on_each(notice(Reason::SpotInterruption, 600, 120)), [false; 3]);
        assert_eq!(on_each(notice(Reason::StateChange, 5, 0)), [false, true, false]);
    }

    #[test]
    fn maintenance_is_drained_for_only_when_it_is_near() {
        let minutes = |count: u64| Duration::from_secs(60 * count);
        let is_due =
            |lasts| is_drain_due(&notice(Reason::Maintenance, 0, lasts), minutes(5), minutes(2), NOW);
        assert_eq!([500, 600].map(is_due), [true, false]);
    }
}
