//! Whether a notice still means anything. Pure.

use std::time::Duration;

use natron_schemas::{
    Instance, InstanceState, Time, fleet::Window, internal::notices::Notice, interruption::Reason,
};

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

/// Whether it is maintenance that the fleet's next window leaves time for. The cloud goes on showing it until then.
pub fn can_wait(notice: &Notice, window: Option<&Window>, now: Time) -> bool {
    let Some(window) = window.filter(|window| notice.reason == Reason::Maintenance && !window.is_open(now))
    else {
        return false;
    };
    let closes = window.next_opening(now).map(|opening| opening + window.length.0);
    closes.is_some_and(|closes| notice.deadline.is_none_or(|deadline| closes <= deadline))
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
    fn only_maintenance_waits_for_a_window_and_only_for_one_that_ends_in_time() {
        let window = |cron: &str| natron_schemas::fleet::Window {
            cron: cron.into(),
            length: natron_schemas::Span::seconds(3600),
            timezone: "UTC".into(),
        };
        let waits =
            |reason, hours: u64, cron| can_wait(&notice(reason, 0, hours * 3600), Some(&window(cron)), NOW);
        // It is a quarter to three.
        assert!(waits(Reason::Maintenance, 24, "0 5 * * *"));
        assert!(!waits(Reason::Maintenance, 3, "0 5 * * *"));
        assert!(!waits(Reason::Maintenance, 48, "0 2 * * *"));
        assert!(!waits(Reason::SpotInterruption, 24, "0 5 * * *"));
    }

    #[test]
    fn maintenance_is_drained_for_only_when_it_is_near() {
        let minutes = |count: u64| Duration::from_secs(60 * count);
        let is_due =
            |lasts| is_drain_due(&notice(Reason::Maintenance, 0, lasts), minutes(5), minutes(2), NOW);
        assert_eq!([500, 600].map(is_due), [true, false]);
    }
}
