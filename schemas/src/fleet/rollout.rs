//! The one rollout: which machines may be changed next. Replacements, restarts, updates, rolls and renewals all ask this.

use super::Share;
use crate::prelude::*;

/// How far a rollout has come.
#[derive(Debug, Clone, Copy, Default)]
pub struct Progress {
    /// The machines in all.
    pub count: usize,
    pub canaries_have_passed: bool,
    /// Those whose change has begun, and is not proved yet.
    pub under_way: usize,
    /// Those that do not serve, for any reason. They count against the batch.
    pub out_of_service: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rollout {
    /// Made first, beside the old members. At most a batch.
    pub canary: Share,
    /// At least one.
    pub batch: Share,
    /// How long a new member must stay healthy before it counts.
    pub soak: Span,
    pub on_failure: OnFailure,
}

impl Rollout {
    /// How many of `count` machines are changed at once.
    pub fn batch_size(&self, count: usize) -> usize {
        (self.batch.of(count as u32) as usize).min(count).max(1)
    }

    /// How many must have worked before any other is changed.
    pub fn canaries(&self, count: usize) -> usize {
        (self.canary.of(count as u32) as usize).min(count).min(self.batch_size(count))
    }

    /// Those to change now: the canaries, and after them a batch at a time. The `idle` go first, since that costs nothing.
    pub fn next<T>(&self, progress: Progress, idle: Vec<T>, serving: impl IntoIterator<Item = T>) -> Vec<T> {
        let batch = self.batch_size(progress.count);
        let at_once = match self.canaries(progress.count) {
            canaries @ 1.. if !progress.canaries_have_passed => canaries,
            _ => batch,
        };
        let serving = serving.into_iter().take(batch.saturating_sub(progress.out_of_service));
        idle.into_iter().chain(serving).take(at_once.saturating_sub(progress.under_way)).collect()
    }

    /// The whole rollout of machines that all serve, if each batch goes well.
    pub fn batches<T>(&self, machines: Vec<T>) -> Vec<Vec<T>> {
        let mut progress = Progress { count: machines.len(), ..Progress::default() };
        let mut left = machines.into_iter();
        let mut batches = Vec::new();
        while left.len() > 0 {
            batches.push(self.next(progress, Vec::new(), &mut left));
            progress.canaries_have_passed = true;
        }
        batches
    }
}

impl Default for Rollout {
    fn default() -> Self {
        let canary = Share::Count(1);
        let batch = Share::Percent(25);
        Self { canary, batch, soak: Span::default(), on_failure: OnFailure::Rollback }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "OnRolloutFailure")]
pub enum OnFailure {
    Rollback,
    Pause,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_canary_goes_alone_and_what_is_out_of_service_counts_against_a_batch() {
        let rollout = Rollout::default();
        assert_eq!(rollout.batches(Vec::from_iter(1..=8)), [&[1][..], &[2, 3], &[4, 5], &[6, 7], &[8]]);
        let progress = Progress { count: 12, canaries_have_passed: true, under_way: 0, out_of_service: 2 };
        assert_eq!(rollout.next(progress, vec![9], [1, 2, 3]), [9, 1]);
    }
}
