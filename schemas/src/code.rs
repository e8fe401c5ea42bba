//! Why something failed, for programs.

use crate::prelude::*;

/// On the wire it is text: the variant's name in snake case, such as `bad_request`, or the cloud's own code.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(from = "String", into = "String")]
#[strum(serialize_all = "snake_case")]
#[cfg_attr(test, derive(strum::EnumIter, strum::EnumMessage))]
pub enum Code {
    /// The request cannot be decoded, or asks for something impossible.
    BadRequest,
    /// A name has a character that it may not have, is too long, or is given twice.
    BadName,
    /// A request, a file or a reply is over a limit. The message gives the limit.
    TooLarge,
    /// The job's id has been used for another request.
    JobConflict,
    /// No file defines that profile.
    UnknownProfile,
    /// No file defines that provider.
    UnknownProvider,
    /// A mistake in the files or overrides.
    BadConfig,
    /// A file that the settings name cannot be read.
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
    /// A machine fails its fleet's health check.
    Unhealthy,
    /// A person has stopped a fleet's member, so the fleet leaves it as it is.
    Stopped,
    /// Natron, or this cloud's driver, cannot do that.
    Unsupported,
    /// A later release has written the store, so this one does not start.
    NeedsUpgrade,
    /// A record cannot be read. That costs only its own machine or job.
    DamagedRecord,
    /// A replacement could not carry a data disk or a static address. `discard_data` allows that.
    WouldLoseData,
    /// The machine belongs to another map, fleet or group.
    OwnedByAnother,
    /// A member's drain state failed, so the member stays.
    DrainFailed,
    /// A balancer or a DNS zone could not be asked or changed. That says nothing of the machine.
    BalancerFailed,
    /// The provider's credentials cannot be had, or the cloud does not take them.
    Credentials,
    /// The provider's credentials now lead to another account than the machine's.
    WrongAccount,
    /// Another job is working on this name.
    Busy,
    /// Every place to look has answered, and none has it.
    NotFound,
    /// Several machines have that name. Give an instance id, a provider or a region.
    Ambiguous,
    /// The cloud shows a machine under another name than Natron knows it by.
    Renamed,
    /// Another installation of Natron has made the machine.
    OtherInstallation,
    /// What would run is no longer what was confirmed.
    PlanChanged,
    /// A machine that this one requires, or that came before it in a rollout, has failed.
    RequirementFailed,
    /// Someone has cancelled the job.
    Cancelled,
    /// The job needed approval, and someone has said no.
    Rejected,
    /// A destroy overtook this create.
    Superseded,
    /// What was awaited has not happened in time.
    Timeout,
    /// The instance ended before it was ready.
    InstanceDied,
    /// The login or the installer has failed. `natron logs NAME` has the output.
    EnrolmentFailed,
    /// The master has a key for this minion that Natron did not issue.
    KeyConflict,
    /// A Salt state or function has failed.
    StateFailed,
    /// The action changes something or yields a secret, so it must be a job.
    NotReadOnly,
    /// A part of Natron or the bus did not answer. Trying again later can help.
    Unavailable,
    /// A fault in Natron. Please report it, with the message.
    Internal,

    // Of a rule's firing.
    /// The event lacks a value that the rule needs, or has one that cannot be used.
    BadEvent,
    /// The rule has fired for the same key within its `debounce`.
    Debounce,
    /// The rule has reached its `limit`.
    Limit,
    /// The event is older than the rule's `max_age`.
    MaxAge,
    /// More firings in a row than `max_hops` have led to the event, so rules may be feeding each other.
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
    /// The cloud is throttling requests.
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

    #[test]
    fn generated_files_list_every_code() {
        use strum::{EnumMessage, IntoEnumIterator};

        let row = |code: Code| {
            format!("| `{code}` | {} |\n", code.get_documentation().expect("a code needs a doc comment"))
        };
        let mut rows = Vec::from_iter(Code::iter().filter(|code| code.of_cloud().is_none()).map(row));
        rows.sort();
        let page = format!(
            "# Error codes\n\nEvery error is `{{code, message}}`. Programs should go by the code, and show people the message. A code that is \
             not here,\nsuch as `InsufficientInstanceCapacity`, is the cloud's own. `make schemas` writes this page.\n\n\
             | Code | Meaning |\n|---|---|\n{}",
            rows.concat()
        );
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/errors.md");
        if std::env::var_os("NATRON_REGENERATE").is_some() {
            std::fs::write(path, &page).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == page, "run `make schemas`");
    }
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
