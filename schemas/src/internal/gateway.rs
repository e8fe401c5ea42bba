//! What the gateway asks of the coordinator, so that it needs no state of its own.

use crate::{access::Actor, call, prelude::*};

pub const AUTHENTICATE: &str = "natron.v1.call.access.authenticate";
pub const SESSION: &str = "natron.v1.call.access.session";
pub const RECALL: &str = "natron.v1.call.access.recall";

/// Whose token or session has this digest. None if it is unknown, revoked or expired.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Authenticate {
    pub digest: Digest,
}
call!(Authenticate => Option<Identity>, AUTHENTICATE);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    pub actor: Actor,
    /// Whether it has the right `read`.
    pub may_read: Result<(), Failure>,
}

/// Sessions of the console, by the digests of their cookies.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Session {
    Open { digest: Digest, holder: Holder },
    Close { digest: Digest },
}
call!(Session => (), SESSION);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Holder {
    /// As the identity provider has named them.
    Person(Actor),
    /// The session ends with the token.
    Token(Digest),
}

/// What a job id has been used for, if it has.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Recall {
    pub job: JobId,
}
call!(Recall => Option<Recalled>, RECALL);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Recalled {
    pub request: Digest,
    pub actor: Option<String>,
}
