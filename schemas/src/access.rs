//! Who asks, and what they may do.

use std::fmt;

use crate::{prelude::*, request::Submission};

/// Whoever a request comes from. It travels in the subject, which is all that NATS can vouch for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Actor {
    pub name: String,
    /// What else an access rule may know it by: `group:NAME`, and `root` behind sudo.
    #[serde(default, skip_serializing_if = "is_default")]
    pub aliases: Vec<String>,
}

impl Actor {
    /// Sends on a subject that names nobody.
    pub const ANONYMOUS: &str = "anonymous";
    /// Stands in the history for what no job did.
    pub const NATRON: &str = "natron";

    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), aliases: Vec::new() }
    }

    pub fn rule(name: &str) -> Self {
        Self::named(format!("rule:{name}"))
    }

    pub fn fleet(name: &str) -> Self {
        Self::named(format!("fleet:{name}"))
    }

    pub fn image(profile: &str) -> Self {
        Self::named(format!("image:{profile}"))
    }

    pub fn scaling_group(name: &str) -> Self {
        Self::named(format!("autoscaling:{name}"))
    }

    /// Whether it is one of the reactor's rules.
    pub fn is_rule(&self) -> bool {
        self.name.starts_with("rule:")
    }

    /// Whether it is the fleet-controller, which only carries out what has been allowed or configured.
    pub fn is_controller(&self) -> bool {
        matches!(self.name.split_once(':'), Some(("fleet" | "autoscaling" | "image", _)))
    }

    /// Whether a person or a token may go by this name, and so pass for no group and no part of Natron.
    pub fn check_name(name: &str) -> Result<(), Failure> {
        let is_plain =
            |letter: char| !(letter.is_control() || letter.is_whitespace() || ":*?[]".contains(letter));
        let why = match name {
            Self::ANONYMOUS | Self::NATRON => "it is reserved",
            _ if (1..=254).contains(&name.len()) && name.chars().all(is_plain) => return Ok(()),
            _ => "use up to 254 characters, with no space and none of : * ? [ ]",
        };
        Err(Failure::new(
            Code::BadName,
            format!("nobody can go by the name {:?}: {why}", format!("{name:.80}")),
        ))
    }

    /// The subject with this actor after it.
    pub fn sign(&self, subject: &str) -> String {
        let names = [&self.name].into_iter().chain(&self.aliases).filter(|_| self.name != Self::ANONYMOUS);
        names.fold(subject.into(), |subject, name| format!("{subject}.{}", subject::token(name)))
    }

    /// From the tokens that [`Actor::sign`] has added.
    pub fn from_tokens<'a>(tokens: impl IntoIterator<Item = &'a str>) -> Self {
        let mut names = tokens.into_iter().map(subject::text_of);
        names.next().map_or_else(Self::default, |name| Self { name, aliases: names.collect() })
    }
}

impl Default for Actor {
    fn default() -> Self {
        Self::named(Self::ANONYMOUS)
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&self.name)
    }
}

/// A word of an access rule's `may`.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Right {
    /// See machines, jobs, plans, logs and history over HTTP.
    Read,
    Create,
    Destroy,
    /// Run actions, such as `stop`.
    Act,
    /// Protect, unprotect and extend.
    Protect,
    /// Take instances that exist on record.
    Adopt,
    /// Cancel the jobs of others.
    Cancel,
    /// Manage tokens, prune keys and replay firings.
    Admin,
    /// Post to the gateway's hooks.
    Hook,
}

impl Right {
    pub const ALL: &[Self] = &[
        Self::Read,
        Self::Create,
        Self::Destroy,
        Self::Act,
        Self::Protect,
        Self::Adopt,
        Self::Cancel,
        Self::Admin,
        Self::Hook,
    ];
}

impl std::str::FromStr for Right {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        let known: Vec<_> = Self::ALL.iter().map(Self::to_string).collect();
        let position = known.iter().position(|right| right.eq_ignore_ascii_case(word));
        position
            .map(|at| Self::ALL[at])
            .ok_or_else(|| format!("`{word}` is no right; there are {}", known.join(", ")))
    }
}

/// What the access rules would say. It changes nothing and reserves nothing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CanI {
    /// Over HTTP, this is always the caller.
    #[serde(default)]
    pub actor: Actor,
    pub what: Intent,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Intent {
    /// For any machine at all.
    Right(Right),
    /// Create a machine of this profile, under some name.
    Profile(String),
    /// Judged by its plan, as its job would be.
    Request(Box<Submission>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verdict {
    pub actor: String,
    pub allowed: bool,
    /// Why not.
    pub reason: Option<String>,
    /// It is allowed, but its job would wait for someone to approve it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs_approval: bool,
}

impl Verdict {
    pub fn into_result(self) -> Result<(), Failure> {
        self.reason.map_or(Ok(()), |reason| Err(Failure::new(Code::Forbidden, reason)))
    }
}

/// Needs the right `admin`. The reply has the tokens that were added, listed or revoked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum ManageTokens {
    /// The asker makes the token, so only its SHA-256 ever travels.
    Add {
        digest: Digest,
        who: String,
        #[serde(default)]
        lifetime: Option<Span>,
    },
    List {},
    /// The token of this id, or all of this holder.
    Revoke(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TokenView {
    /// The start of its digest.
    pub id: String,
    pub who: String,
    pub created: Time,
    pub created_by: String,
    pub expires: Option<Time>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_actor_comes_out_of_a_subject_as_it_went_in() {
        let actor = Actor { name: "a.b@example.org".into(), aliases: vec!["group:on call.>".into()] };
        let subject = actor.sign("request");
        assert_eq!(subject.split('.').count(), 3);
        assert_eq!(Actor::from_tokens(subject.split('.').skip(1)), actor);
        assert_eq!(
            (Actor::default().sign("request"), Actor::from_tokens([])),
            ("request".into(), Actor::default())
        );
    }

    #[test]
    fn no_person_can_pass_for_a_group_or_for_natron() {
        assert!(["ci-dev", "zoë@example.org"].iter().all(|name| Actor::check_name(name).is_ok()));
        for name in ["", "fleet:web", "group:ops", "natron", "anonymous", "a b", "*"] {
            assert!(Actor::check_name(name).is_err(), "{name}");
        }
    }
}
