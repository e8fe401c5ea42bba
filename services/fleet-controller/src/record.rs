//! What is stored of a fleet. No other service reads it.

use std::collections::BTreeMap;

use natron_bus::trace::Parent;
use natron_schemas::{
    Failure, JobId, MachineName, Masters, Owner, Settings, Site, TemplateId, Time,
    fleet::{FleetSpec, RollAction, SpareState},
    internal::{balancer::Balancer, resolve::Markets},
    is_default,
    request::Submission,
};
use serde::{Deserialize, Serialize};

/// Saved in one revision-checked write.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Fleet {
    pub name: String,
    pub created: Time,
    pub mode: Mode,
    pub current: Revision,
    /// The last revision that was rolled out, which may be the current one.
    pub stable: Option<Revision>,
    /// The one that was stable before that.
    pub previous: Option<Revision>,
    pub revisions: u32,
    /// The latest revisions, oldest first, with what has come of each.
    pub history: Vec<crate::revisions::Entry>,
    #[serde(default)]
    pub roll: Option<Roll>,
    #[serde(default)]
    pub spot: SpotShortage,
    pub canary_passed: bool,
    /// When the current template became so. Only a member that is made since can be its canary.
    #[serde(default)]
    pub aimed: Time,
    /// Whether the last apply allowed members to lose what cannot be carried.
    #[serde(default)]
    pub discards_data: bool,
    pub members: BTreeMap<MachineName, Member>,
    /// Members that the cloud is about to take away. They count for nothing, so they are replaced at once.
    pub interrupted: BTreeMap<MachineName, Interrupted>,
    /// Where spot instances have lately been lost.
    pub avoided: Vec<Avoided>,
    /// Sent, and sent again, until their jobs have ended.
    pub requests: Vec<Submission>,
    /// Ids of jobs and members derive from it.
    pub sequence: u64,
    pub backoff: Backoff,
    /// Why it holds back, and since when.
    pub halted: Option<(Failure, Time)>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub spares: Spares,
    /// Recent jobs of users.
    pub jobs: Vec<Job>,
    /// That of the latest of them. What the fleet does while it waits belongs there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trace: Option<Parent>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub news: Vec<crate::news::News>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Active,
    Paused(String),
    Destroying,
    /// The record stays, to answer for its last jobs.
    Destroyed,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub number: u32,
    /// Without its overrides, which are in the template.
    pub spec: FleetSpec,
    /// As its spec and later scales have set it.
    pub count: u32,
    pub template: Template,
}

/// What `fleet roll` has asked for, until every member has had it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Roll {
    pub action: RollAction,
    pub canaries_have_passed: bool,
    /// It is what has paused the fleet.
    pub has_failed: bool,
    /// Whether the members that it replaces may lose what cannot be carried.
    #[serde(default)]
    pub discards_data: bool,
}

/// Until then, new members are on demand.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SpotShortage {
    pub failures: u32,
    pub until: Time,
}

/// What members are made from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Template {
    /// The revision that first had such machines. A member of another template is outdated.
    pub id: u32,
    /// The profile and its files, as the resolver keeps them.
    pub stored: TemplateId,
    pub image: Option<String>,
    pub site: Site,
    #[serde(default)]
    pub account: Option<String>,
    /// Overrides that fix what other names stood for when it was applied.
    #[serde(default)]
    pub pins: Settings,
    /// Overrides for each subnet or zone.
    pub places: Vec<Settings>,
    pub sizes: Vec<String>,
    pub has_minions: bool,
    #[serde(default)]
    pub masters: Masters,
    #[serde(default)]
    pub balancers: Vec<Balancer>,
    /// Only if the spec has `spot`.
    #[serde(default)]
    pub markets: Option<Markets>,
    pub protect: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub template: u32,
    pub place: usize,
    pub created: Time,
    /// By this it is known even after its record was lost and rebuilt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub instance: Option<String>,
    /// Whether the fleet has had it protected.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_protected: bool,
    /// A change in place that it has yet to get.
    #[serde(default, skip_serializing_if = "is_default")]
    pub update: Option<Update>,
    /// How often it could not be destroyed, and why.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stuck: Option<(u32, Failure)>,
    /// What is to happen before its instance ends.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drain: DrainNeed,
    /// Whether it is one of the spot instances that the fleet's `spot` asks for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_spot: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub renewal: Option<Renewal>,
    pub state: State,
}

/// Why a member is to be replaced, though it is sound and of the current template.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Renewal {
    Age,
    /// The fleet has too many spot instances, or too few.
    Market,
    /// `fleet roll --replace`.
    Roll,
}

/// The time in which a new or changed member must prove healthy.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub since: Time,
    pub healthy_since: Option<Time>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Update {
    pub kind: UpdateKind,
    pub stage: Stage,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UpdateKind {
    Settings,
    /// Settings for which it must be stopped and started.
    Restart,
    /// The fleet's roll.
    Roll,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Due,
    Sent {
        job: JobId,
        was_healthy: bool,
    },
    /// It has been changed, and has yet to prove healthy again.
    Checking(Trial),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DrainNeed {
    /// It has never served, or cannot run a state.
    #[default]
    None,
    /// It goes even if the drain fails.
    Attempted,
    /// The same, but it has only just fallen silent, as after a restart of the master, and gets time to answer.
    Awaited,
    /// It stays if the drain fails.
    Required,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// It exists already, and is to be taken in by this job.
    Adopting(Option<JobId>),
    Creating(JobId),
    /// It is ready, and has yet to prove healthy.
    Starting(Trial),
    Healthy,
    Unhealthy {
        since: Time,
        why: String,
    },
    /// By a person, so it is neither repaired nor replaced.
    Stopped,
    /// A new instance takes its name. If the old one outlasts the job, the member is as it was `before`.
    Replacing {
        job: JobId,
        before: Box<Member>,
    },
    /// To be destroyed, from this time on.
    Discarded(Time),
    Destroying(JobId),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Interrupted {
    pub member: Member,
    pub since: Time,
    /// If it still runs by then, the notice was false.
    pub lapses: Time,
    /// The cloud's own API shows maintenance for it, so the fleet ends it once it is replaced.
    pub is_to_retire: bool,
    pub is_drained: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Avoided {
    pub place: usize,
    pub size: String,
    pub until: Time,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Backoff {
    pub failures: u32,
    pub until: Time,
    /// Why the last new member failed. Until one succeeds, they are made one at a time.
    pub cause: Option<Failure>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub has_ended: bool,
    /// It changes only the count.
    #[serde(default)]
    pub is_scale: bool,
    /// It is a scale that was asked of a paused fleet.
    #[serde(default)]
    pub runs_while_paused: bool,
    /// It can be set while the job still waits for a rollback.
    pub error: Option<Failure>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Spares {
    pub machines: BTreeMap<MachineName, Spare>,
    pub requests: Vec<Submission>,
    pub backoff: Backoff,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Spare {
    pub template: u32,
    /// None if it is to be replaced, whatever it was made from.
    pub stored: Option<TemplateId>,
    pub place: usize,
    pub state: SpareState,
    pub stage: SpareStage,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SpareStage {
    Creating(JobId),
    /// It has yet to prove healthy, since this time.
    Checking(Time),
    DueToStop,
    Stopping(JobId),
    Ready,
    /// It was ready until this time.
    Ailing(Time),
    Discarded,
    Destroying(JobId),
}

impl SpareStage {
    pub fn job(&self) -> Option<&JobId> {
        match self {
            Self::Creating(job) | Self::Stopping(job) | Self::Destroying(job) => Some(job),
            _ => None,
        }
    }

    pub fn is_leaving(&self) -> bool {
        matches!(self, Self::Discarded | Self::Destroying(_))
    }
}

impl State {
    /// It has been healthy, and is not on its way out.
    pub fn is_in_service(&self) -> bool {
        matches!(self, Self::Healthy | Self::Unhealthy { .. } | Self::Stopped)
    }

    pub fn is_arriving(&self) -> bool {
        matches!(self, Self::Adopting(_) | Self::Creating(_) | Self::Replacing { .. } | Self::Starting { .. })
    }
}

impl Member {
    pub fn new(template: u32, place: usize, created: Time, state: State) -> Self {
        Self {
            template,
            place,
            created,
            instance: None,
            is_protected: false,
            update: None,
            stuck: None,
            drain: DrainNeed::None,
            is_spot: false,
            renewal: None,
            state,
        }
    }

    pub fn awaits(&self, kind: UpdateKind) -> bool {
        self.update.as_ref().is_some_and(|update| update.kind == kind)
    }

    /// Whether a change in place has begun, and is not yet proved.
    pub fn is_being_updated(&self) -> bool {
        self.update.as_ref().is_some_and(|update| update.stage != Stage::Due)
    }
}

impl Fleet {
    pub fn owner(&self) -> Owner {
        Owner::fleet(&self.name)
    }

    pub fn count(&self) -> usize {
        if matches!(self.mode, Mode::Destroying | Mode::Destroyed) { 0 } else { self.current.count as usize }
    }

    pub fn knows(&self, name: &MachineName) -> bool {
        self.members.contains_key(name)
            || self.interrupted.contains_key(name)
            || self.spares.machines.contains_key(name)
    }

    /// Those for its members, and those for its spares.
    pub fn all_requests(&self) -> impl Iterator<Item = &Submission> + Clone {
        self.requests.iter().chain(&self.spares.requests)
    }

    pub fn is_outdated(&self, member: &Member) -> bool {
        member.template != self.current.template.id || member.renewal == Some(Renewal::Roll)
    }

    /// A roll answers for the replacements that it alone causes, and the last apply for all others.
    pub fn may_discard_data_of(&self, name: &MachineName) -> bool {
        let is_only_rolled = |member: &Member| {
            member.renewal == Some(Renewal::Roll) && member.template == self.current.template.id
        };
        match &self.roll {
            Some(roll) if self.members.get(name).is_some_and(is_only_rolled) => roll.discards_data,
            _ => self.discards_data,
        }
    }

    /// Whether some members have yet to be changed or replaced.
    pub fn is_rolling_out(&self) -> bool {
        self.members.values().any(|member| self.is_outdated(member) || member.update.is_some())
    }

    /// Whether a scale goes on although the fleet is paused.
    pub fn scales_while_paused(&self) -> bool {
        matches!(self.mode, Mode::Paused(_)) && self.waiting_jobs().any(|job| job.runs_while_paused)
    }

    pub fn window_is_open(&self, now: Time) -> bool {
        self.current.spec.window.as_ref().is_none_or(|window| window.is_open(now))
    }

    /// Whether the current revision has been rolled out before.
    pub fn is_proven(&self) -> bool {
        self.stable.as_ref().is_some_and(|stable| stable.number == self.current.number)
    }

    pub fn has_outdated(&self) -> bool {
        self.members.values().any(|member| self.is_outdated(member))
    }

    /// The revision whose health check applies to the member.
    pub fn revision_of(&self, member: &Member) -> &Revision {
        self.kept_revisions()
            .find(|revision| revision.template.id == member.template)
            .unwrap_or(&self.current)
    }

    pub fn kept_revisions(&self) -> impl Iterator<Item = &Revision> {
        [Some(&self.current), self.stable.as_ref(), self.previous.as_ref()].into_iter().flatten()
    }

    /// Every template that it may yet make a machine from.
    pub fn templates(&self) -> Vec<TemplateId> {
        if self.mode == Mode::Destroyed {
            return Vec::new();
        }
        let requested = self.all_requests().filter_map(|request| match request {
            Submission::Apply(apply) => apply.template.clone(),
            _ => None,
        });
        let revisions = self.kept_revisions().chain(self.history.iter().map(|entry| &entry.revision));
        revisions.map(|revision| revision.template.stored.clone()).chain(requested).collect()
    }

    /// The names that its members are to have, in order. None if any will do.
    pub fn fixed_names(&self) -> Option<Vec<MachineName>> {
        let names = &self.current.spec.names;
        let free =
            (1_usize..).map(|number| names.with(number)).filter(|name| !self.interrupted.contains_key(name));
        names.are_numbered().then(|| free.take(self.count()).collect())
    }

    pub fn tally(&self, counts: impl Fn(&Member) -> bool) -> usize {
        self.members.values().filter(|member| counts(member)).count()
    }

    /// It has just the members that it should, whatever their health.
    pub fn is_complete(&self) -> bool {
        self.requests.is_empty()
            && self.members.len() == self.count()
            && self.members.values().all(|member| {
                member.state.is_in_service() && !self.is_outdated(member) && member.update.is_none()
            })
            && self.fixed_names().iter().flatten().all(|name| self.members.contains_key(name))
    }

    pub fn is_steady(&self) -> bool {
        self.is_complete()
            && self.members.values().all(|member| matches!(member.state, State::Healthy | State::Stopped))
    }

    /// A member that could not be destroyed, with how often that was tried.
    pub fn stuck(&self) -> Option<(u32, Failure)> {
        self.members
            .iter()
            .find_map(|(name, member)| member.stuck.clone().map(|(tries, why)| (tries, why.context(name))))
    }

    pub fn waiting_jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.iter().filter(|job| !job.has_ended)
    }

    /// Ends every job that waits. An error that one has already stands.
    pub fn conclude(&mut self, error: Option<Failure>) {
        for job in self.jobs.iter_mut().filter(|job| !job.has_ended) {
            (job.has_ended, job.error) =
                (true, Failure::join(job.error.take().into_iter().chain(error.clone())));
        }
    }
}
