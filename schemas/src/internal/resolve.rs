//! Calls to the config-resolver.

use super::{cloud, deploy::Enrolment};
// Release 0.1.0 has it here.
pub use crate::query::Preview;
use crate::{call, prelude::*, query::Drift, request::MapEntry};

/// Turns a request into specs. Any mistake fails the whole call, with every mistake in the message.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resolve {
    pub wanted: Wanted,
    /// Fill in each spec's `preview`, and store nothing.
    pub preview: bool,
}
call!(Resolve => Resolved, subject::RESOLVE);

/// All overrides here come from the bus, sealed or not, and must pass the allowlist.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Wanted {
    /// A provision request is a map of alike entries. See [`request::Apply`] for the fields.
    Map {
        machines: Vec<MapEntry>,
        sealed_machines: Option<Sealed<Vec<MapEntry>>>,
        only: Vec<MachineName>,
        overrides: Settings,
        sealed_overrides: Option<Sealed<Settings>>,
    },
    /// Machines resolved before, against today's files. They require nothing.
    Again(Vec<Sealed<Vec<MapEntry>>>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resolved {
    /// With unique, valid names. `requires` names only other specs, and has no loop.
    pub machines: Vec<Spec>,
    /// Each distinct way to launch, which specs refer to by position.
    pub launches: Vec<Template>,
    pub hard_maps_enabled: bool,
    pub warnings: Vec<String>,
}

/// Launch settings that may still name images, subnets and groups instead of giving their ids.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Template {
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
    /// The settings that the request has given, and not the files. None from a resolver of release 0.1.0.
    #[serde(default)]
    pub overridden: Option<Vec<String>>,
    /// This machine's one entry, with all overrides merged in, for [`Wanted::Again`].
    #[serde(rename = "recipe")]
    pub declaration: Sealed<Vec<MapEntry>>,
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
call!(Sites => SiteList, subject::SITES);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SiteList {
    /// Each provider's own region comes before those of its profiles.
    pub sites: Vec<Site>,
    /// Files and providers that could not be read, and so may hide a site.
    pub unreadable: Vec<Failure>,
}

/// Each domain that the files append to the id of a minion under this provider. None stands for an id with none.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Domains {
    pub provider: String,
}
call!(Domains => Vec<Option<String>>, Domains::SUBJECT);

impl Domains {
    pub const SUBJECT: &str = "natron.v1.call.resolver.domains";
}

/// How the settings in each first declaration differ from those in the second. The answers come in order.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CompareDeclarations(pub Vec<[Sealed<Vec<MapEntry>>; 2]>);
call!(CompareDeclarations => Vec<Drift>, CompareDeclarations::SUBJECT);

impl CompareDeclarations {
    pub const SUBJECT: &str = "natron.v1.call.resolver.compare";
}

/// Each setting of a declaration's machine, with where it was written.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExplainDeclaration(pub Sealed<Vec<MapEntry>>);
call!(ExplainDeclaration => Vec<query::Explained>, ExplainDeclaration::SUBJECT);

impl ExplainDeclaration {
    pub const SUBJECT: &str = "natron.v1.call.resolver.explain";
}

/// Takes a snapshot of a profile with its overrides and files, so that later edits do not reach a fleet's machines.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pin {
    pub entry: MapEntry,
    pub sealed_overrides: Option<Sealed<Settings>>,
    /// False for a plan.
    pub store: bool,
    /// Earlier [`Pinned::profile`]s.
    pub compare_with: Vec<String>,
}
call!(Pin => Pinned, Pin::SUBJECT);

impl Pin {
    pub const SUBJECT: &str = "natron.v1.call.resolver.pin";
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pinned {
    /// What requests name in place of the profile: `NAME@DIGEST`.
    pub profile: String,
    /// Whether its machines become minions of the master beside the bridge.
    pub has_minions: bool,
    pub protect: bool,
    /// For each of its subnets or zones, the overrides that try that one first.
    pub places: Vec<Settings>,
    /// In the order in which they are tried.
    pub sizes: Vec<String>,
    /// One for each of `compare_with`.
    pub differences: Vec<Drift>,
}
