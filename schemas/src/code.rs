//! Why something failed, for programs.

use crate::prelude::*;

/// On the wire it is text: the variant's name in snake case, such as `bad_request`, or the cloud's own code.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(from = "String", into = "String")]
#[strum(serialize_all = "snake_case")]
pub enum Code {
    /// The request cannot be decoded, or asks for something impossible.
    BadRequest,
    BadName,
    TooLarge,
    JobConflict,
    UnknownProfile,
    UnknownProvider,
    /// A mistake in the files or overrides.
    BadConfig,
    UnreadableFile,
    /// The asker may not have or set this.
    Forbidden,
    /// Over HTTP: the token is missing, unknown, revoked or expired.
    Unauthenticated,
    /// Over HTTP: the caller has sent too many requests, or holds too many streams open.
    TooMany,
    /// The machine is protected, and nothing may destroy or replace it.
    Protected,
    /// A fleet has been paused, or has stopped by itself. The message says why.
    Halted,
    Unhealthy,
    /// A person has stopped a fleet's member, so the fleet leaves it as it is.
    Stopped,
    Unsupported,
    /// A later release has written the store, so this one does not start.
    NeedsUpgrade,
    /// A record cannot be read. That costs only its own machine or job.
    DamagedRecord,
    /// A replacement could not carry a data disk or a lasting address. `discard_data` allows that.
    WouldLoseData,
    /// The machine belongs to another map, fleet or group.
    OwnedByAnother,
    /// A member's drain state failed, so the member stays.
    DrainFailed,
    /// A balancer or a DNS zone could not be asked or changed. That says nothing of the machine.
    BalancerFailed,
    Credentials,
    /// The provider's credentials now lead to another account than the machine's.
    WrongAccount,
    /// Another job is working on this name.
    Busy,
    /// Every place to look has answered, and none has it.
    NotFound,
    Ambiguous,
    /// The cloud shows a machine under another name than Natron knows it by.
    Renamed,
    OtherInstallation,
    /// What would run is no longer what was confirmed.
    PlanChanged,
    RequirementFailed,
    Cancelled,
    /// The job needed approval, and someone has said no.
    Rejected,
    /// A destroy overtook this create.
    Superseded,
    Timeout,
    InstanceDied,
    EnrolmentFailed,
    KeyConflict,
    StateFailed,
    /// The action changes something or yields a secret, so it must be a job.
    NotReadOnly,
    /// A part of Natron or the bus did not answer. Trying again later can help.
    Unavailable,
    Internal,

    // Of a rule's firing.
    /// The event lacks a value that the rule needs, or has one that cannot be used.
    BadEvent,
    Debounce,
    Limit,
    MaxAge,
    MaxHops,
    /// The rule holds as many keys as it can, or the event is too large to hold.
    MemoryFull,
    /// A webhook's server has refused the call.
    Refused,

    // Of a call to a cloud.
    /// The cloud did not answer, or not in a way that can be read. The call may or may not have had its effect.
    CloudUnreachable,
    /// No connection was made, so the call had no effect.
    CloudNotConnected,
    /// A login met an outage or a wrong address. It is waited for as the one, and then reported as the other.
    Unreachable,
    /// The cloud does not show yet, or has not finished, what it has accepted.
    NotVisibleYet,
    TooManyRequests,
    /// The cloud's limit on requests will not lift for minutes.
    RateLimitSpent,
    /// The cloud does not take the token.
    Unauthorized,
    /// The cloud does not know what the call names. `not_found` says more: that a machine is nowhere.
    ResourceNotFound,
    /// The project may have no more. Only its quota, or a destroy, changes that.
    QuotaExceeded,
    /// The cloud has no room, whatever the project's quota.
    NoCapacity,
    /// No router leads from the server's subnet to the floating IP's network.
    NoExternalGateway,
    /// The resource is in another state, or has changed since it was read.
    Conflict,
    /// DigitalOcean has refused the call.
    UnprocessableEntity,
    /// OpenStack has refused the call.
    RequestRefused,
    /// The cloud's own code, such as `InsufficientInstanceCapacity`.
    #[strum(default)]
    Cloud(String),
}

impl Code {
    pub fn of_cloud(&self) -> Option<&str> {
        match self {
            Self::Cloud(code) => Some(code),
            _ => None,
        }
    }

    /// Whether a launch on demand may work where one of a spot instance has failed so.
    pub fn is_lack_of_spot(&self) -> bool {
        matches!(
            self.of_cloud(),
            Some(
                "InsufficientInstanceCapacity"
                    | "InsufficientCapacity"
                    | "UnfulfillableCapacity"
                    | "SpotMaxPriceTooLow"
                    | "MaxSpotInstanceCountExceeded"
            )
        )
    }

    /// Whether a permission is lacking, in Natron or in the cloud.
    pub fn is_denied(&self) -> bool {
        *self == Self::Forbidden
            || matches!(
                self.of_cloud(),
                Some("UnauthorizedOperation" | "AccessDenied" | "AccessDeniedException")
            )
    }
}

impl From<String> for Code {
    fn from(text: String) -> Self {
        text.parse().unwrap_or(Self::Cloud(text))
    }
}

impl From<Code> for String {
    fn from(code: Code) -> Self {
        code.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec;

    #[test]
    fn a_code_is_text_on_the_wire() {
        let cases = [
            (Code::BadRequest, "bad_request"),
            (Code::EnrolmentFailed, "enrolment_failed"),
            (Code::Unavailable, "unavailable"),
            (Code::Cloud("Unavailable".into()), "Unavailable"),
            (Code::Cloud("InvalidAMIID.NotFound".into()), "InvalidAMIID.NotFound"),
        ];
        for (code, text) in cases {
            assert_eq!(codec::encode(&code), codec::encode(&text));
            assert_eq!(codec::decode::<Code>(&codec::encode(&text)).unwrap(), code);
        }
    }
}
