//! An action with an event's values filled in.

use std::{collections::BTreeMap, fmt};

use natron_schemas::{
    Audience, MachineName, Masters, Sealable, Sealed, Settings, fleet::RollAction, internal::bridge::Target,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A rule's actions, in the order in which they run.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Actions(pub Vec<Step>);

impl Sealable for Actions {
    const AUDIENCE: Audience = Audience::Reactor;
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Step {
    pub action: Action,
    /// If the rule gives a number, it covers every failure. Otherwise only those that may pass are retried.
    pub retries: Option<u32>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Provision {
        profile: String,
        names: Vec<MachineName>,
        #[serde(default)]
        overrides: Settings,
        /// Sealed once, before the plan is stored, so that every try sends the very same request.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        sealed_overrides: Option<Sealed<Settings>>,
    },
    Retry {
        names: Vec<MachineName>,
    },
    Destroy {
        names: Vec<MachineName>,
        provider: Option<String>,
    },
    #[serde(rename = "action")]
    Machine {
        action: String,
        names: Vec<MachineName>,
        provider: Option<String>,
        #[serde(default)]
        args: BTreeMap<String, String>,
    },
    /// With `count`, or with `by` and its bounds.
    Scale {
        fleet: String,
        count: Option<u32>,
        by: Option<i32>,
        min: Option<u32>,
        max: Option<u32>,
    },
    /// A highstate, unless it has a `state` or another `action`.
    Roll {
        fleet: String,
        state: Option<String>,
        action: Option<RollAction>,
    },
    Salt(SaltJob),
    Publish {
        subject: String,
        data: Value,
    },
    Webhook(Webhook),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SaltJob {
    /// Any of them that reaches the target runs the job.
    #[serde(default)]
    pub masters: Masters,
    pub target: Target,
    pub function: String,
    #[serde(default)]
    pub args: Vec<Value>,
    #[serde(default)]
    pub kwargs: Settings,
    /// In seconds.
    pub timeout: Option<f64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Webhook {
    /// This and the values of `headers` may be `sdb://` addresses that the rule wrote.
    pub url: String,
    pub method: Option<String>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    pub body: Value,
    /// In seconds.
    pub timeout: Option<f64>,
}

impl Action {
    /// The machines that it makes, changes or ends.
    pub fn machines(&self) -> &[MachineName] {
        match self {
            Self::Provision { names, .. }
            | Self::Retry { names }
            | Self::Destroy { names, .. }
            | Self::Machine { names, .. } => names,
            Self::Scale { .. }
            | Self::Roll { .. }
            | Self::Salt(_)
            | Self::Publish { .. }
            | Self::Webhook(_) => &[],
        }
    }

    /// Whether it causes events that can fire rules in turn.
    pub fn has_echoes(&self) -> bool {
        !matches!(self, Self::Publish { .. } | Self::Webhook(_))
    }
}

/// Leaves out arguments and a URL's path, which is where secrets are.
impl fmt::Display for Action {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let machines = self.machines().iter().map(MachineName::as_str).collect::<Vec<_>>().join(", ");
        match self {
            Self::Provision { profile, .. } => write!(out, "provision {machines} from {profile}"),
            Self::Retry { .. } => write!(out, "retry {machines}"),
            Self::Destroy { .. } => write!(out, "destroy {machines}"),
            Self::Machine { action, .. } => write!(out, "{action} {machines}"),
            Self::Scale { fleet, count: Some(count), .. } => write!(out, "scale {fleet} to {count}"),
            Self::Scale { fleet, by, .. } => write!(out, "scale {fleet} by {:+}", by.unwrap_or(0)),
            Self::Roll { fleet, .. } => write!(out, "roll {fleet}"),
            Self::Salt(SaltJob { function, target, .. }) => match target {
                Target::Minions(ids) => write!(out, "{function} on {}", ids.join(", ")),
                Target::Expression { expression, .. } => write!(out, "{function} on {expression}"),
            },
            Self::Publish { subject, .. } => write!(out, "publish to {subject}"),
            Self::Webhook(Webhook { url, .. }) => match url::Url::parse(url).map(|url| url.origin()) {
                Ok(origin) if origin.is_tuple() => write!(out, "webhook to {}", origin.ascii_serialization()),
                _ => write!(out, "webhook to {url}"),
            },
        }
    }
}
