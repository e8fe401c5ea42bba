//! When an instance that the cloud does not show counts as ended.

use std::time::Duration;

use natron_schemas::{Instance, InstanceState, Time};

/// How long listings can lag behind a launch or a termination.
pub const LAG: Duration = Duration::from_secs(600);
/// How long any instance must be missing from every listing.
pub const CERTAIN_AFTER: Duration = Duration::from_secs(60);
pub const LOOK_EVERY: Duration = Duration::from_secs(2);
pub const SECOND_LOOK_AFTER: Duration = Duration::from_millis(50);

pub fn had_time_to_show(instance: &Instance, now: Time) -> bool {
    instance.launched.is_none_or(|launched| now.since(launched) > LAG)
}

pub fn as_ended(recorded: &Instance) -> Instance {
    let state_reason = Some("the cloud no longer lists it".into());
    Instance { state: InstanceState::Terminated, state_reason, ..recorded.clone() }
}
