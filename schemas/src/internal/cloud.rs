//! What every executor does: some calls, and four commands on a queue with a partition per placement.

use super::StepId;
use crate::{
    prelude::*,
    query::{AssetFate, Difference},
};

/// The steps of progress events that any executor may announce.
pub mod step {
    /// The cloud keeps failing a call, or does not know the instance. `message` has the cause.
    pub const RETRYING: &str = "retrying";
    /// For the job as a whole: `message` names a destroyed machine and the volumes that outlive it.
    pub const KEEPING_VOLUMES: &str = "keeping-volumes";
}

/// Everything that shapes an instance, other than its name, under the name of its driver. Only that can read it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LaunchSettings<S = Value>(pub BTreeMap<Driver, S>);

impl LaunchSettings {
    pub fn of(driver: Driver, settings: &impl Serialize) -> Self {
        Self([(driver, serde_json::json!(settings))].into())
    }
}

impl<S: Message> Sealable for LaunchSettings<S> {
    const AUDIENCE: Audience = Audience::Executor;
}

/// Turns names into ids and finds every mistake that can be found without changing anything.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Prepare {
    pub site: Site,
    pub settings: Sealed<LaunchSettings>,
    /// The instance whose volumes and address the new one takes over. If it is over, its `assets` are all that is known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replaces: Option<Instance>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Prepared {
    pub placement: Placement,
    /// Nothing is left to look up: the same settings, choice and count always make the very same request.
    pub settings: Sealed<LaunchSettings>,
    /// Of the settings before sealing. Machines with one placement and digest share launches.
    pub alike: Digest,
    /// How many combinations of size and subnet or zone there are to try in order. At least 1.
    pub choices: u32,
    /// The most instances in one call: 100, or 1 with a fixed address, interface or volume.
    pub batch: u32,
    /// Where the launch will differ from what the settings seem to say.
    #[serde(default, skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
    /// The id that the image's name stands for today.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image: Option<String>,
    /// Settings that fix what other names stand for today.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pins: Settings,
    /// If it takes another instance's place.
    #[serde(default, skip_serializing_if = "is_default")]
    pub handover: Option<Handover>,
}

/// What becomes of the data disks and static addresses of an instance that gives way to another.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Handover {
    pub carried: Vec<Asset>,
    /// They cannot be carried.
    pub lost: Vec<Asset>,
    /// Why, if the cloud has said.
    #[serde(default)]
    pub obstacle: Option<String>,
    /// The disks of the image, and what the settings name another in place of.
    pub unwanted: Vec<Asset>,
    /// Why the old instance must end before the new one starts.
    pub cannot_undo: Option<String>,
    /// Whether the old instance's executor can read the new one's settings.
    pub is_in_same_place: bool,
}

impl Handover {
    /// With nothing carried.
    pub fn of_nothing(old: &Instance) -> Self {
        let cannot_undo = old.spot.then(|| "a spot instance cannot be kept stopped".into());
        Self { lost: old.assets.clone(), cannot_undo, ..Self::default() }
    }

    pub fn fates(&self) -> Vec<AssetFate> {
        let others = self.lost.iter().chain(&self.unwanted).map(|asset| AssetFate::of(asset, false));
        self.carried.iter().map(|asset| AssetFate::of(asset, true)).chain(others).collect()
    }
}

/// Holds instances against prepared settings. The answers come in order, and are empty for one that is not shown.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Compare {
    pub site: Site,
    pub account: String,
    pub settings: Sealed<LaunchSettings>,
    pub instances: Vec<Instance>,
}

/// Each setting that the cloud shows, with its difference if it has one.
pub type Comparison = BTreeMap<String, Option<Difference>>;

/// The instances of one site, through every page, ended ones included. Any failure fails the whole call.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct List {
    pub site: Site,
    /// Fail with `wrong_account` if the provider leads elsewhere.
    pub account: Option<String>,
    /// None means all.
    pub only: Option<Selection>,
    pub details: bool,
}

/// Instances with exactly one of these names, or with one of these ids. An unknown id is no error.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Selection {
    pub names: Vec<MachineName>,
    pub ids: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Listing {
    pub placement: Placement,
    pub instances: Vec<Instance>,
}

/// One of salt-cloud's actions or, with no instance, functions. An unknown one fails with `unsupported`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Act {
    pub site: Site,
    pub account: Option<String>,
    pub instance: Option<Instance>,
    pub action: String,
    pub args: BTreeMap<String, String>,
    /// The same each time that this call is repeated, for clouds that take an idempotency token. With none,
    /// whatever changes something or yields a secret fails with `not_read_only`.
    pub token: Option<Digest>,
    pub reply_key: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Acted {
    pub placement: Placement,
    /// In salt-cloud's shape.
    pub result: Option<Value>,
    pub sealed_result: Option<Sealed<Value>>,
}

/// What an instance has printed on its console, and its encrypted Windows password if asked for and ready.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Console {
    pub site: Site,
    pub account: String,
    pub instance: String,
    pub password: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConsoleOutput {
    pub text: String,
    pub encrypted_password: Option<Bytes>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CloudCommand {
    Launch(Launch),
    Start(Start),
    Terminate(Terminate),
    Adjust(Adjust),
}

/// Changes an instance that exists. Answered by `Adjusted` or `Failed`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Adjust {
    pub step_id: StepId,
    pub placement: Placement,
    /// As last seen.
    pub instance: Instance,
    pub adjustment: Adjustment,
}

/// A `successor` is the prepared settings of the replacement, if that is in the same place.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Adjustment {
    /// Stop it, and free what its successor takes over.
    Park {
        successor: Option<Sealed<LaunchSettings>>,
    },
    /// Undo as much of `Park` as was done.
    Unpark {
        successor: Option<Sealed<LaunchSettings>>,
    },
    /// Its successor is ready, so terminate it.
    Retire {
        successor: Option<(Instance, Sealed<LaunchSettings>)>,
    },
    /// Set Natron's tags, other than the name. An empty profile is left out.
    Label(Labels),
    /// Bring these keys of the settings about, and set the tags.
    Update {
        labels: Labels,
        settings: Sealed<LaunchSettings>,
        keys: Vec<String>,
        restarts: bool,
    },
    /// Remove Natron's tags.
    Forget,
    Reboot,
}

/// Launches between one instance and one for each member, tagged with the installation and the launch.
///
/// Answered by a [`super::fact::LaunchFact`]. While the outcome is unknown there is no answer: try again, with backoff.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Launch {
    pub id: LaunchId,
    /// Grows when the coordinator asks again after a long silence. The request stays the same.
    pub attempt: u32,
    pub placement: Placement,
    pub settings: Sealed<LaunchSettings>,
    pub choice: u32,
    /// In the order of launch indexes. A lone member is labelled by the launch itself.
    pub members: Vec<Labels>,
}

/// Labels the instance unless it has the labels, waits until it runs, and does all that must follow a launch.
///
/// Answered by `Started` or `Failed`. A `Terminate` of the same instance can run at the same time.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Start {
    #[serde(rename = "ticket")]
    pub step_id: StepId,
    pub job: JobId,
    pub placement: Placement,
    /// As last seen.
    pub instance: Instance,
    pub labels: Labels,
    pub settings: Sealed<LaunchSettings>,
    /// Answer `Running` beforehand, if only the labels are keeping `Started` waiting.
    #[serde(default, skip_serializing_if = "is_default")]
    pub report_running: bool,
    /// The instance that it replaces is parked, and may yet get its disks back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_on_trial: bool,
    /// It is a spare, which may have to be switched on first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wakes: bool,
}

/// Ends the instance, and removes what Natron made for it alone: spot request, addresses, interfaces.
///
/// Answered by `Terminated` once the cloud has accepted that, or has not known the instance for longer than it can
/// lag; else by `Failed`. The call is made by id, whatever a listing says.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Terminate {
    /// None for an instance that no machine wanted. Then nobody awaits an answer, so never give up.
    #[serde(rename = "ticket")]
    pub step_id: Option<StepId>,
    pub placement: Placement,
    pub instance: Instance,
    /// The instance has ended by itself: remove its leftovers. If it turns out to live, fail and leave it alone.
    pub leftovers_only: bool,
    /// The prepared settings of its replacement. What those take over must outlive it, and be free by the answer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub successor: Option<Sealed<LaunchSettings>>,
    /// Its addresses stay allocated, for the next instance of its name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keeps_addresses: bool,
}

impl Terminate {
    /// For an instance that no machine wanted.
    pub fn stray(placement: Placement, instance: Instance) -> Self {
        Self {
            step_id: None,
            placement,
            instance,
            leftovers_only: false,
            successor: None,
            keeps_addresses: false,
        }
    }
}

impl CloudCommand {
    pub fn placement(&self) -> &Placement {
        match self {
            Self::Launch(Launch { placement, .. })
            | Self::Start(Start { placement, .. })
            | Self::Adjust(Adjust { placement, .. })
            | Self::Terminate(Terminate { placement, .. }) => placement,
        }
    }
}

impl Stored for CloudCommand {
    fn subject(&self) -> String {
        let placement = self.placement();
        format!("{}.{}", subject::queue(placement.driver), placement.partition())
    }

    fn id(&self) -> Option<String> {
        Some(match self {
            Self::Launch(launch) => format!("launch:{}:{}", launch.id, launch.attempt),
            Self::Adjust(adjust) => format!("adjust:{}", adjust.step_id),
            Self::Start(start) => format!("start:{}", start.step_id),
            Self::Terminate(Terminate { step_id: Some(step_id), .. }) => format!("terminate:{step_id}"),
            Self::Terminate(Terminate { instance, .. }) => format!("terminate:{}", instance.id),
        })
    }
}
