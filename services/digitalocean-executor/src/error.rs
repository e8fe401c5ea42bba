//! What a failure means, decided once: from a reply's status to a code, and from the code to a class.

use natron_schemas::{Failure, code};
use reqwest::StatusCode;

/// The request may or may not have had its effect.
pub const NO_REPLY: &str = "cloud_unreachable";
/// No connection was made, so the request had no effect.
pub const NOT_SENT: &str = "cloud_not_connected";
/// DigitalOcean has not finished with something that it has accepted.
pub const NOT_YET: &str = "not_visible_yet";
pub const THROTTLED: &str = "too_many_requests";
/// The limit will not lift for minutes.
pub const QUOTA_SPENT: &str = "rate_limit_spent";
pub const UNAUTHORIZED: &str = "unauthorized";
pub const UNPROCESSABLE: &str = "unprocessable_entity";
/// Not Natron's own `not_found`, which says that a machine is nowhere.
const MISSING: &str = "resource_not_found";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    OutcomeUnknown,
    /// Nothing was done, and the same request can succeed later.
    NotYet,
    Missing,
    Refused,
}

impl Class {
    pub fn of(failure: &Failure) -> Self {
        match failure.code.as_str() {
            NO_REPLY => Self::OutcomeUnknown,
            THROTTLED | QUOTA_SPENT | NOT_SENT | NOT_YET | code::UNAVAILABLE => Self::NotYet,
            MISSING => Self::Missing,
            _ => Self::Refused,
        }
    }
}

/// Whether waiting can mend it.
pub fn is_passing(failure: &Failure) -> bool {
    matches!(Class::of(failure), Class::OutcomeUnknown | Class::NotYet)
}

/// None if DigitalOcean does not know what the request names.
pub fn if_present<T>(outcome: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match outcome {
        Err(failure) if Class::of(&failure) == Class::Missing => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// `request` says what was asked, and of whom.
pub fn from_status(request: &str, status: StatusCode, explanation: Option<&str>) -> Failure {
    let (code, remedy) = match status {
        StatusCode::UNAUTHORIZED => (UNAUTHORIZED, " Check `personal_access_token`."),
        StatusCode::FORBIDDEN => (code::FORBIDDEN, " Check the token's scopes."),
        StatusCode::NOT_FOUND => (MISSING, ""),
        StatusCode::TOO_MANY_REQUESTS => (THROTTLED, ""),
        StatusCode::REQUEST_TIMEOUT => (NO_REPLY, ""),
        _ if status.is_client_error() => (UNPROCESSABLE, ""),
        _ if status.is_redirection() => (code::BAD_CONFIG, " Check `api_root`."),
        _ => (NO_REPLY, ""),
    };
    let explanation = explanation.unwrap_or("no reason given").trim_end_matches('.');
    Failure::new(code, format!("DigitalOcean answered {status} to {request}: {explanation:.500}.{remedy}"))
}

pub fn from_transport(request: &str, error: &reqwest::Error) -> Failure {
    let code = match error {
        _ if error.is_builder() => code::BAD_CONFIG,
        _ if error.is_connect() => NOT_SENT,
        _ => NO_REPLY,
    };
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    Failure::new(
        code,
        format!("DigitalOcean did not answer {request}: {cause}. Check the network and `api_root`."),
    )
}

pub fn not_whole(request: &str, status: StatusCode, cause: impl std::fmt::Display) -> Failure {
    Failure::new(
        NO_REPLY,
        format!("DigitalOcean's reply to {request}, with status {status}, is unreadable: {cause}."),
    )
}

/// Only the message tells this refusal from others.
pub fn is_over_droplet_limit(failure: &Failure) -> bool {
    Class::of(failure) == Class::Refused && failure.message.to_lowercase().contains("droplet limit")
}

/// A reply that says yes, but not in the documented shape.
pub fn unreadable(what: &str, cause: impl std::fmt::Display) -> Failure {
    Failure::new(NO_REPLY, format!("could not read {what} in DigitalOcean's reply: {cause}"))
}
