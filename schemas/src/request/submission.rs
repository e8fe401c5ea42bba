//! The requests that came after release 0.1.0. A new variant of [`Request`] would break programs that match on it.

use super::{Action, Adopt, Apply, Cancel, Destroy, Provision, Request, Retry};
use super::{check_body, check_depth, check_job, check_names};
use crate::{fleet::FleetRequest, prelude::*};

/// A [`Destroy`] that ends each machine only after all that require it. If one of those stays, so does it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DestroyInOrder {
    #[serde(flatten)]
    pub destroy: Destroy,
    pub requires: Requirements,
}

/// What each machine requires, as in its map.
pub type Requirements = BTreeMap<MachineName, Vec<MachineName>>;

/// An [`Apply`] whose map owns the machines that it makes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ApplyMap {
    #[serde(flatten)]
    pub apply: Apply,
    pub owner: Owner,
    /// Also destroy the owner's machines that the map no longer names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prune: bool,
    /// Also replace the machines that differ from the map in a way that needs it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replace: bool,
}

/// Make machines anew under their own names, with today's configuration: one first, then a quarter at a time.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Replace {
    pub job: JobId,
    pub names: Vec<MachineName>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub confirmed: Option<Digest>,
}

/// Machines have left their group: remove their keys and records, and leave their instances alone.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Release {
    pub job: JobId,
    pub names: Vec<MachineName>,
}

/// Change what Natron has on record of machines. One that has no record is adopted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Amend {
    pub job: JobId,
    /// Names or instance ids.
    pub names: Vec<MachineName>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub protect: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub lifetime: Option<Lifetime>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Lifetime {
    /// Counted from when it would have expired, or else from now.
    Extend(Span),
    Unlimited,
}

/// Gives each kind of request its variant, and its name on the bus.
macro_rules! submission {
    ($($variant:ident($body:ty) = $kind:literal, $($job:ident).+;)+) => {
        /// Any request. On the bus the subject gives the kind, and the body is the inner value alone.
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[non_exhaustive]
        pub enum Submission {
            $(#[serde(rename = $kind)] $variant($body),)+
        }

        impl Submission {
            pub fn kind(&self) -> &'static str {
                match self { $(Self::$variant(_) => $kind,)+ }
            }

            pub fn job(&self) -> &JobId {
                match self { $(Self::$variant(body) => &body.$($job).+,)+ }
            }

            pub fn job_mut(&mut self) -> &mut JobId {
                match self { $(Self::$variant(body) => &mut body.$($job).+,)+ }
            }

            pub fn encode(&self) -> Vec<u8> {
                match self { $(Self::$variant(body) => codec::encode(body),)+ }
            }

            fn read(kind: &str, body: &[u8]) -> Result<Self, Failure> {
                match kind {
                    $($kind => codec::decode(body).map(Self::$variant),)+
                    _ => Err(Failure::new(code::BAD_REQUEST, format!("there is no request of kind {kind:?}"))),
                }
            }
        }
    };
}

submission! {
    Provision(Provision) = "provision", job;
    Destroy(Destroy) = "destroy", job;
    Apply(Apply) = "apply", job;
    Retry(Retry) = "retry", job;
    Action(Action) = "action", job;
    Cancel(Cancel) = "cancel", job;
    Adopt(Adopt) = "adopt", job;
    DestroyInOrder(DestroyInOrder) = "destroy-in-order", destroy.job;
    ApplyMap(ApplyMap) = "apply-map", apply.job;
    Replace(Replace) = "replace", job;
    Release(Release) = "release", job;
    Amend(Amend) = "amend", job;
    Fleet(FleetRequest) = "fleet", job;
}

impl From<Request> for Submission {
    fn from(request: Request) -> Self {
        match request {
            Request::Provision(body) => Self::Provision(body),
            Request::Destroy(body) => Self::Destroy(body),
            Request::Apply(body) => Self::Apply(body),
            Request::Retry(body) => Self::Retry(body),
            Request::Action(body) => Self::Action(body),
            Request::Cancel(body) => Self::Cancel(body),
            Request::Adopt(body) => Self::Adopt(body),
        }
    }
}

impl Submission {
    pub fn subject(&self) -> String {
        format!("{}.{}", subject::REQUEST, self.kind())
    }

    /// The `kind` that its job is listed under.
    pub fn job_kind(&self) -> &'static str {
        match self {
            Self::DestroyInOrder(_) => "destroy",
            Self::ApplyMap(_) => "apply",
            other => other.kind(),
        }
    }

    /// Reads a request of the given kind, and holds it to the limits.
    pub fn decode(kind: &str, body: &[u8]) -> Result<Self, Failure> {
        check_body(body)?;
        let request = Self::read(kind, body)?;
        request.check().map(|()| request)
    }

    /// The digest of the plan that it is held to, if its kind can have one.
    pub fn confirmed_mut(&mut self) -> Option<&mut Option<Digest>> {
        match self {
            Self::Provision(Provision { confirmed, .. })
            | Self::Apply(Apply { confirmed, .. })
            | Self::ApplyMap(ApplyMap { apply: Apply { confirmed, .. }, .. })
            | Self::Destroy(Destroy { confirmed, .. })
            | Self::DestroyInOrder(DestroyInOrder { destroy: Destroy { confirmed, .. }, .. })
            | Self::Replace(Replace { confirmed, .. }) => Some(confirmed),
            _ => None,
        }
    }

    /// The mistakes that can be seen without the configuration.
    pub fn check(&self) -> Result<(), Failure> {
        let refuse = |message| Err(Failure::new(code::BAD_REQUEST, message));
        check_job(self.job())?;
        match self.clone() {
            Self::ApplyMap(map) if !map.owner.is_named() => refuse("the owner is written `map:NAME`"),
            Self::ApplyMap(map) if map.prune && !map.apply.only.is_empty() => {
                refuse("a map that is pruned cannot be narrowed to some of its machines")
            }
            Self::Amend(Amend { protect: None, lifetime: None, .. }) => {
                refuse("give `protect` or `lifetime`")
            }
            Self::Replace(Replace { names, .. })
            | Self::Release(Release { names, .. })
            | Self::Amend(Amend { names, .. }) => check_names(&names, 1),
            Self::Fleet(request) => request.check().and(request.overrides().map_or(Ok(()), check_depth)),
            Self::Provision(body) => Request::Provision(body).check(),
            Self::Destroy(destroy) | Self::DestroyInOrder(DestroyInOrder { destroy, .. }) => {
                Request::Destroy(destroy).check()
            }
            Self::Apply(apply) | Self::ApplyMap(ApplyMap { apply, .. }) => Request::Apply(apply).check(),
            Self::Retry(body) => Request::Retry(body).check(),
            Self::Action(body) => Request::Action(body).check(),
            Self::Adopt(body) => Request::Adopt(body).check(),
            Self::Cancel(_) => Ok(()),
        }
    }
}
