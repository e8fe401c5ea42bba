//! What clients ask for, on `natron.v1.request.<kind>` or, under a name, `natron.v1.request.<kind>.<actor>`.
//!
//! Unknown fields are refused.

mod submission;

pub use self::submission::{
    Amend, ApplyMap, DestroyInOrder, Lifetime, Release, Replace, Requirements, Submission,
};
use crate::prelude::*;

pub const MAX_BYTES: usize = 768 * 1024;
pub const MAX_MACHINES: usize = 10_000;
pub const MAX_DEPTH: usize = 32;

/// Create machines from one profile.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Provision {
    pub job: JobId,
    pub profile: String,
    pub names: Vec<MachineName>,
    /// Merged over the profile. Credentials, endpoints, `ssh_host`, `sdb://` and files on a server are refused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overrides: Settings,
    /// More overrides, for values that must not be stored in clear.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sealed_overrides: Option<Sealed<Settings>>,
    /// The digest of a plan. The job is refused unless it would do exactly that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub confirmed: Option<Digest>,
}

/// Destroy machines, wherever they are.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Destroy {
    pub job: JobId,
    /// Names or instance ids.
    pub names: Vec<MachineName>,
    /// Look only under this provider.
    #[serde(default, skip_serializing_if = "is_default")]
    pub provider: Option<String>,
    /// Look only in this region, even if no profile names it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub location: Option<String>,
    /// Leave out a name that is nowhere, instead of failing it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub missing_ok: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub confirmed: Option<Digest>,
}

/// One machine of a rendered map.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MapEntry {
    pub profile: String,
    pub name: MachineName,
    /// As in a provision request, and also `requires`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overrides: Settings,
}

/// Create what a map lacks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Apply {
    pub job: JobId,
    #[serde(default, skip_serializing_if = "is_default")]
    pub machines: Vec<MapEntry>,
    /// More machines, for a map that must not be stored in clear.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sealed_machines: Option<Sealed<Vec<MapEntry>>>,
    /// Create only these, and what they require.
    #[serde(default, skip_serializing_if = "is_default")]
    pub only: Vec<MachineName>,
    /// Merged over every entry.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overrides: Settings,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sealed_overrides: Option<Sealed<Settings>>,
    /// Also destroy every machine that is not in the map. Needs `enable_hard_maps`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hard: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub confirmed: Option<Digest>,
}

/// Resume failed machines, or make those that have vanished again, with today's configuration.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Retry {
    pub job: JobId,
    pub names: Vec<MachineName>,
}

/// An action on machines or, with no names, a function of a provider.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Action {
    pub job: JobId,
    pub action: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub names: Vec<MachineName>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub provider: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub location: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub args: BTreeMap<String, String>,
    /// A public xkey. A result that holds a secret is sealed to it, and refused without it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reply_key: Option<String>,
}

/// Stop a job. Machines that it has launched but not finished are terminated.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cancel {
    pub job: JobId,
}

/// Bring records in line with the cloud. It changes nothing there.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Adopt {
    pub job: JobId,
    /// Which machines. Empty means all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub names: Vec<MachineName>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub provider: Option<String>,
    /// Take machines that Natron did not make, instead of those that carry this installation's tags.
    #[serde(default, skip_serializing_if = "is_default")]
    pub foreign: bool,
}

impl Sealable for Settings {
    const AUDIENCE: Audience = Audience::Resolver;
}

impl Sealable for Vec<MapEntry> {
    const AUDIENCE: Audience = Audience::Resolver;
}

/// Any request of release 0.1.0: see [`Submission`] for all. On the bus the subject gives the kind, and the body is the inner value alone.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Provision(Provision),
    Destroy(Destroy),
    Apply(Apply),
    Retry(Retry),
    Action(Action),
    Cancel(Cancel),
    Adopt(Adopt),
}

impl Request {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Provision(_) => "provision",
            Self::Destroy(_) => "destroy",
            Self::Apply(_) => "apply",
            Self::Retry(_) => "retry",
            Self::Action(_) => "action",
            Self::Cancel(_) => "cancel",
            Self::Adopt(_) => "adopt",
        }
    }

    pub fn job(&self) -> &JobId {
        match self {
            Self::Provision(Provision { job, .. })
            | Self::Destroy(Destroy { job, .. })
            | Self::Apply(Apply { job, .. })
            | Self::Retry(Retry { job, .. })
            | Self::Action(Action { job, .. })
            | Self::Cancel(Cancel { job })
            | Self::Adopt(Adopt { job, .. }) => job,
        }
    }

    pub fn subject(&self) -> String {
        format!("{}.{}", subject::REQUEST, self.kind())
    }

    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Provision(body) => codec::encode(body),
            Self::Destroy(body) => codec::encode(body),
            Self::Apply(body) => codec::encode(body),
            Self::Retry(body) => codec::encode(body),
            Self::Action(body) => codec::encode(body),
            Self::Cancel(body) => codec::encode(body),
            Self::Adopt(body) => codec::encode(body),
        }
    }

    /// Reads a request of the given kind, and holds it to the limits.
    pub fn decode(kind: &str, body: &[u8]) -> Result<Self, Failure> {
        check_body(body)?;
        let request = match kind {
            "provision" => Self::Provision(codec::decode(body)?),
            "destroy" => Self::Destroy(codec::decode(body)?),
            "apply" => Self::Apply(codec::decode(body)?),
            "retry" => Self::Retry(codec::decode(body)?),
            "action" => Self::Action(codec::decode(body)?),
            "cancel" => Self::Cancel(codec::decode(body)?),
            "adopt" => Self::Adopt(codec::decode(body)?),
            _ => {
                return Err(Failure::new(code::BAD_REQUEST, format!("there is no request of kind {kind:?}")));
            }
        };
        request.check()?;
        Ok(request)
    }

    /// The job id of a body that may be wrong in every other way.
    pub fn job_in(body: &[u8]) -> Option<JobId> {
        #[derive(Deserialize)]
        struct OnlyJob {
            job: JobId,
        }
        codec::decode(body).ok().map(|OnlyJob { job }| job)
    }

    /// The mistakes that can be seen without the configuration.
    pub fn check(&self) -> Result<(), Failure> {
        check_job(self.job())?;
        match self {
            Self::Provision(Provision { names, overrides, .. }) => {
                check_names(names, 1)?;
                check_depth(overrides)?;
                Failure::join(names.iter().filter_map(|name| name.check_new().err())).map_or(Ok(()), Err)
            }
            Self::Apply(Apply { machines, overrides, only, .. }) => {
                check_names(machines.iter().map(|entry| &entry.name), 0)?;
                check_names(only, 0)?;
                machines.iter().map(|entry| &entry.overrides).chain([overrides]).try_for_each(check_depth)
            }
            Self::Action(Action { names, provider: None, .. }) if names.is_empty() => {
                Err(Failure::new(code::BAD_REQUEST, "an action needs machine names or a provider"))
            }
            Self::Destroy(Destroy { names, .. }) | Self::Retry(Retry { names, .. }) => check_names(names, 1),
            Self::Action(Action { names, .. }) | Self::Adopt(Adopt { names, .. }) => check_names(names, 0),
            Self::Cancel(_) => Ok(()),
        }
    }
}

fn check_body(body: &[u8]) -> Result<(), Failure> {
    if body.len() > MAX_BYTES {
        let message = format!("the request has {} bytes; the limit is {MAX_BYTES}", body.len());
        return Err(Failure::new(code::TOO_LARGE, message));
    }
    // serde would also read a struct from a msgpack array, by position.
    if !codec::is_json(body) && !matches!(body.first(), Some(0x80..=0x8f | 0xde | 0xdf)) {
        return Err(Failure::new(code::BAD_REQUEST, "the body is neither a msgpack map nor a JSON object"));
    }
    Ok(())
}

fn check_job(job: &JobId) -> Result<(), Failure> {
    match *job == JobId::system() {
        true => Err(Failure::new(code::BAD_REQUEST, format!("the job id {job} is reserved"))),
        false => Ok(()),
    }
}

fn check_names<'a>(names: impl IntoIterator<Item = &'a MachineName>, at_least: usize) -> Result<(), Failure> {
    let mut seen = std::collections::HashSet::new();
    for name in names {
        if !(1..=256).contains(&name.as_str().chars().count()) {
            return Err(Failure::new(code::BAD_NAME, "a machine name is empty or over 256 characters long"));
        }
        if !seen.insert(name) {
            return Err(Failure::new(code::BAD_NAME, format!("the name {:?} is given twice", name.as_str())));
        }
        if seen.len() > MAX_MACHINES {
            return Err(Failure::new(
                code::TOO_LARGE,
                format!("a job can have at most {MAX_MACHINES} machines"),
            ));
        }
    }
    if seen.len() < at_least {
        return Err(Failure::new(code::BAD_REQUEST, "the request names no machine"));
    }
    Ok(())
}

fn check_depth(settings: &Settings) -> Result<(), Failure> {
    fn depth(value: &Value) -> usize {
        match value {
            Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
            Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
            _ => 0,
        }
    }
    if settings.values().any(|value| depth(value) >= MAX_DEPTH) {
        return Err(Failure::new(code::TOO_LARGE, format!("overrides can nest at most {MAX_DEPTH} deep")));
    }
    Ok(())
}

#[cfg(test)]
mod fuzz;
