//! The names by which jobs, machines and launches are known.

use std::fmt;

use crate::prelude::*;

macro_rules! text_id {
    ($name:ident) => {
        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.pad(&self.0)
            }
        }
    };
}

/// Chosen by the client, so that it can subscribe to the job's events first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(extend("pattern" = "^[A-Za-z0-9_-]{1,64}$"))]
pub struct JobId(String);
text_id!(JobId);

impl JobId {
    /// Carries the events that belong to no job: a vanished machine, an unreadable request.
    pub fn system() -> Self {
        Self("_system".into())
    }
}

impl TryFrom<String> for JobId {
    type Error = Failure;

    fn try_from(text: String) -> Result<Self, Failure> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        if (1..=64).contains(&text.len()) && text.bytes().all(allowed) {
            return Ok(Self(text));
        }
        Err(Failure::new(Code::BadRequest, "a job id is 1 to 64 letters, digits, '_' or '-'"))
    }
}

impl std::str::FromStr for JobId {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        text.to_owned().try_into()
    }
}

/// Any text: machines that others made have any name. A new one must pass [`MachineName::check_new`].
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct MachineName(String);
text_id!(MachineName);

impl MachineName {
    /// Whether the name is safe as a minion id, a file name and a Salt target.
    pub fn check_new(&self) -> Result<(), Failure> {
        let mut bytes = self.0.bytes();
        let starts_well = bytes.next().is_some_and(|byte| byte.is_ascii_alphanumeric());
        let goes_on_well = bytes.all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        if starts_well && goes_on_well && self.0.len() <= 253 {
            return Ok(());
        }
        let shown: String = self.0.chars().take(80).collect();
        Err(Failure::new(
            Code::BadName,
            format!(
                "{shown:?} is not a usable machine name: use up to 253 letters, digits, '.', '_' or '-', \
                 starting with a letter or digit"
            ),
        ))
    }

    /// The name as one subject token or KV key.
    pub fn token(&self) -> String {
        subject::token(&self.0)
    }
}

impl<T: Into<String>> From<T> for MachineName {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

/// Minted once and stored before the cloud is called. On EC2 it is the ClientToken.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct LaunchId(pub String);
text_id!(LaunchId);

/// The hash under which the resolver keeps what was asked for a machine, or for a fleet's revision.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct TemplateId(pub Digest);

impl fmt::Display for TemplateId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

/// A SHA-256 digest in hex.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Digest(pub String);
text_id!(Digest);

impl Digest {
    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self(hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes)))
    }

    /// The same for equal values, whatever the order of their keys.
    pub fn of<T: Serialize>(value: &T) -> Self {
        let mut value = serde_json::to_value(value).unwrap_or_default();
        value.sort_all_objects();
        Self::of_bytes(value.to_string().as_bytes())
    }
}

/// What a machine belongs to: `job`, `map:NAME`, `fleet:NAME`, `group:NAME` or, for a builder, `image:PROFILE`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Owner(String);
text_id!(Owner);

impl Owner {
    pub fn map(name: &str) -> Self {
        Self(format!("map:{name}"))
    }

    pub fn fleet(name: &str) -> Self {
        Self(format!("fleet:{name}"))
    }

    pub fn is_fleet(&self) -> bool {
        self.fleet_name().is_some()
    }

    pub fn fleet_name(&self) -> Option<&str> {
        self.0.strip_prefix("fleet:")
    }

    pub fn image(profile: &str) -> Self {
        Self(format!("image:{profile:.200}"))
    }

    pub fn is_image(&self) -> bool {
        self.0.starts_with("image:")
    }

    pub fn group(name: &str) -> Self {
        Self(format!("group:{name}"))
    }

    pub fn is_group(&self) -> bool {
        self.0.starts_with("group:")
    }

    /// None unless it names a map, a fleet, a group or an image.
    pub fn parse(text: &str) -> Option<Self> {
        Some(Self(text.into())).filter(Self::is_named)
    }

    /// Whether it names a map, a fleet, a group or an image.
    pub fn is_named(&self) -> bool {
        self.0.len() <= 300
            && matches!(self.0.split_once(':'), Some(("map" | "fleet" | "group" | "image", name)) if !name.is_empty())
    }
}

impl Default for Owner {
    fn default() -> Self {
        Self("job".into())
    }
}
