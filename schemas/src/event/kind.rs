//! The one list of events' kinds. The subjects, the rules' tags and the manual's table derive from it.

use std::fmt;

use crate::prelude::*;

macro_rules! kinds {
    ($($variant:ident = $name:literal, [$($field:literal),*], $meaning:literal;)+) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        pub enum Kind {
            $(#[doc = $meaning] #[serde(rename = $name)] $variant,)+
            /// A kind from a later release.
            #[serde(other, rename = "unknown")]
            #[schemars(skip)]
            Unknown,
        }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                    Self::Unknown => "unknown",
                }
            }

            /// What it says, and the fields that it has beside `job`, `kind` and `time`.
            pub fn description(self) -> (&'static str, &'static [&'static str]) {
                match self {
                    $(Self::$variant => ($meaning, &[$($field),*]),)+
                    Self::Unknown => ("", &[]),
                }
            }
        }
    };
}

kinds! {
    AwaitingApproval = "awaiting-approval", ["actor", "message", "expires"], "The job waits for someone to approve it.";
    Approved = "approved", ["actor"], "The job has been approved, and goes on.";
    Rejected = "rejected", ["actor", "error"], "The job has been rejected, or nobody has approved it in time.";
    Accepted = "accepted", ["total"], "The job is planned.";
    Progress = "progress", ["machine", "step", "message"], "A machine, or the job itself, has reached a step.";
    State = "state", ["machine", "minion", "state"], "One of Salt's states has run.";
    Ready = "ready", ["machine", "profile", "placement", "instance", "minion"], "The job has made a machine.";
    Exists = "exists", ["machine", "placement", "instance"], "The machine was there already.";
    Destroyed = "destroyed", ["machine", "placement", "instance"], "The job has ended a machine.";
    Acted = "acted", ["machine", "step", "result"], "An action or a change in place is done.";
    Adopted = "adopted", ["machine", "placement", "instance"], "A machine that existed is now on record.";
    Failed = "failed", ["machine", "profile", "error"], "The job has failed on a machine.";
    Finished = "finished", ["ok", "total", "counts", "error"], "The job is over. This is its last event, also if it was refused.";
    Refused = "refused", ["error"], "A request was turned away and no job has ended: it was unreadable, or it reused a running job's id.";
    Vanished = "vanished", ["machine", "profile", "instance"], "A machine has ended behind Natron's back. Its key is gone, and its name is free.";
    Interrupted = "interrupted", ["machine", "profile", "instance"], "The cloud has taken a spot instance back. `vanished` follows.";
    Interrupting = "interrupting", ["machine", "instance", "reason", "deadline"], "The cloud has given notice of a machine.";
    Orphan = "orphan", ["machine", "placement", "instance"], "An instance has this installation's tags, and no record.";
    FleetSteady = "fleet-steady", ["fleet", "result"], "A fleet has all its members, and they are healthy and up to date.";
    FleetHalted = "fleet-halted", ["fleet", "result", "error"], "A fleet holds back by itself, and goes on when the cause has passed.";
    FleetPaused = "fleet-paused", ["fleet", "result", "error"], "A person or a failure has paused a fleet. It waits for `fleet resume`.";
    FleetResumed = "fleet-resumed", ["fleet", "result"], "A fleet is no longer halted or paused.";
    FleetRolledBack = "fleet-rolled-back", ["fleet", "result", "error"], "A fleet's revision has failed, and the fleet goes back to the one before.";
    FleetDestroyed = "fleet-destroyed", ["fleet", "result"], "A fleet's last machine has gone.";
    MemberHealthy = "member-healthy", ["fleet", "machine"], "A member has come into service, or has recovered.";
    MemberUnhealthy = "member-unhealthy", ["fleet", "machine", "error"], "A member that was healthy fails its check.";
    MemberFailed = "member-failed", ["fleet", "machine", "error"], "A new member has not come into service.";
    MemberLost = "member-lost", ["fleet", "machine"], "A member's instance has ended by itself.";
    MinionSilent = "minion-silent", ["fleet", "machine", "error"], "A member runs, and its minion has stopped answering. `member-unhealthy` comes too.";
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

impl Kind {
    /// The news that the fleet-controller gives, under the job `_system`.
    pub fn of_fleets() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(|kind| kind.description().1.contains(&"fleet"))
    }

    /// Whether a job has nothing more to say about the machine.
    pub fn ends_machine(self) -> bool {
        matches!(
            self,
            Self::Ready | Self::Exists | Self::Destroyed | Self::Acted | Self::Adopted | Self::Failed
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_kind_with_its_fields() {
        let manual = include_str!("../../../docs/events.md");
        let row = |kind: &Kind| {
            let (meaning, fields) = kind.description();
            format!("| `{kind}` | {meaning} | `{}` |\n", fields.join("`, `"))
        };
        let table: String = Kind::ALL.iter().map(row).collect();
        assert!(manual.contains(&table), "docs/events.md should have these rows:\n{table}");
    }
}
