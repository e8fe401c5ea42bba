//! Calls to the config-resolver.

use super::{cloud, deploy::Enrolment};
use crate::{
    prelude::*,
    query::{Drift, Preview},
    request::MapEntry,
};

/// The one setting of a minion that can change in place.
pub const GRAINS: &str = "grains";

/// Turns a request into specs. Any mistake fails the whole call, with every mistake in the message.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resolve {
    pub wanted: Wanted,
    /// Fill in each spec's `preview`, and store nothing.
    pub preview: bool,
}

/// All overrides here come from the bus, sealed or not, and must pass the allowlist.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Wanted {
    Map(Entries),
    /// Machines resolved before, against today's files. They require nothing.
    Again(Vec<(MachineName, TemplateId)>),
}

/// A provision request is a map of alike entries. See [`request::Apply`] for the fields.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Entries {
    pub machines: Vec<MapEntry>,
    pub sealed_machines: Option<Sealed<Vec<MapEntry>>>,
    pub only: Vec<MachineName>,
    pub overrides: Settings,
    pub sealed_overrides: Option<Sealed<Settings>>,
    pub template: Option<TemplateId>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resolved {
    /// With unique, valid names. `requires` names only other specs, and has no loop.
    pub machines: Vec<Spec>,
    /// Each distinct way to launch, which specs refer to by position.
    pub launches: Vec<UnpreparedLaunch>,
    pub hard_maps_enabled: bool,
    pub warnings: Vec<String>,
}

/// Launch settings that may still name images, subnets and groups instead of giving their ids.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UnpreparedLaunch {
    pub site: Site,
    pub settings: Sealed<cloud::LaunchSettings>,
}

/// One machine, resolved once.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Spec {
    pub name: MachineName,
    pub profile: String,
    pub site: Site,
    /// A position in [`Resolved::launches`]. Machines that differ only in name or deploy settings share one.
    /// None for an existing host.
    pub launch: Option<u32>,
    /// An instance that exists at `site`, to take over in place of a launch. Its launch settings may lack an image
    /// and a size.
    #[serde(default, skip_serializing_if = "is_default")]
    pub instance_id: Option<String>,
    /// That instance is a member of a group, and may be gone at any moment.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_in_group: bool,
    /// None with `deploy: False`.
    pub enrolment: Option<Enrolment>,
    pub requires: Vec<MachineName>,
    pub on_failure: OnFailure,
    #[serde(default, skip_serializing_if = "is_default")]
    pub protect: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub lifetime: Option<Span>,
    /// Each with where it is written.
    #[serde(default, skip_serializing_if = "is_default")]
    pub balancers: Vec<(super::balancer::Balancer, String)>,
    /// `ignore_drift`: the settings that are not compared.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignored: Vec<String>,
    /// The settings that the request has given, and not the files.
    pub overridden: Vec<String>,
    /// Not stored for a preview.
    pub template: TemplateId,
    /// That of the template.
    pub baseline: Sealed<Baseline>,
    /// With `bake`.
    pub bake: Option<(super::images::Recipe, super::images::Builder)>,
    /// Of everything above as it is before sealing: equal for equal machines, with or without a preview.
    pub digest: Digest,
    pub preview: Option<Preview>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    /// The machine stays, marked failed.
    #[default]
    Keep,
    Destroy,
}

/// Every place that a provider or profile with a supported cloud driver names.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sites {
    /// Only this alias, `alias:driver` or driver. An unknown one fails the call.
    pub provider: Option<String>,
    /// This region for each provider, in place of those in the files.
    pub location: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SiteList {
    /// Each provider's own region comes before those of its profiles.
    pub sites: Vec<Site>,
    /// Files and providers that could not be read, and so may hide a site.
    pub unreadable: Vec<Failure>,
}

/// Those of `natron.masters`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ListMasters {}

/// Each domain that the files append to the id of a minion under this provider. None stands for an id with none.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Domains {
    pub provider: String,
}

/// The settings that shape a machine, as they were asked for, so that a plan can show drift in what no cloud shows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Baseline {
    /// Nothing is compared across versions.
    pub version: u32,
    /// A digest of each value, and the value as it may be shown.
    pub settings: BTreeMap<String, (String, Value)>,
}

impl Sealable for Baseline {
    const AUDIENCE: Audience = Audience::Resolver;
}

/// How each stored template differs from what is wanted today. The answers come in order.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CompareTemplates(pub Vec<(TemplateId, Sealed<Baseline>, Driver)>);

/// Each setting of a machine, with where it was written.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExplainTemplate {
    pub name: MachineName,
    pub template: TemplateId,
}

/// Turns what formats 1 and 2 kept of a request into templates. The answers come in order.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MigrateTemplates {
    /// Those that machines' records held.
    Declarations(Vec<Sealed<Vec<MapEntry>>>),
    /// Those of fleets, by their digests.
    Snapshots(Vec<Digest>),
}

/// Makes a template with a copy of the profile and its files, so that later edits do not reach a fleet's machines.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pin {
    pub entry: MapEntry,
    pub sealed_overrides: Option<Sealed<Settings>>,
    /// False for a plan.
    pub store: bool,
    pub compare_with: Vec<TemplateId>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pinned {
    pub template: TemplateId,
    /// Whether its machines become minions of masters that have a bridge.
    pub has_minions: bool,
    pub masters: Masters,
    pub balancers: Vec<super::balancer::Balancer>,
    /// None if its cloud has no spot instances.
    pub markets: Option<Markets>,
    pub protect: bool,
    pub expires: bool,
    /// `ignore_drift`.
    pub ignored: Vec<String>,
    /// For each of its subnets or zones, the overrides that try that one first.
    pub places: Vec<Settings>,
    /// In the order in which they are tried.
    pub sizes: Vec<String>,
    /// The settings whose differences may need no new instance, though `differences` says so.
    pub resizable_keys: Vec<String>,
    /// One for each of `compare_with`.
    pub differences: Vec<Drift>,
}

/// The overrides that make a machine a spot instance, and those that make it none.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Markets {
    pub spot: Settings,
    pub on_demand: Settings,
}
