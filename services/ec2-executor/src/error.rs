//! What a failure means, decided once and from its code alone.

use aws_sdk_ec2::{
    config::http::HttpResponse,
    error::{ProvideErrorMetadata, SdkError},
};
use natron_schemas::{Failure, Placement, code};

/// EC2 did not answer, or not in a way that can be read. The call may or may not have had its effect.
pub const NO_REPLY: &str = "cloud_unreachable";

/// EC2 does not show yet what it has just made.
pub const NOT_VISIBLE_YET: &str = "not_visible_yet";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Throttled,
    OutcomeUnknown,
    /// Nothing was done, and the same call can succeed later.
    NotYet,
    /// The broker may have better credentials.
    StaleCredentials,
    /// Another size, zone or subnet, or a smaller count, can succeed.
    NoCapacity,
    /// The account may have no more of this kind. Another size can count against another quota.
    OverQuota,
    /// A resource that the call names is unknown.
    Missing,
    Forbidden,
    Refused,
}

impl Class {
    pub fn of(failure: &Failure) -> Self {
        match failure.code.as_str() {
            "RequestLimitExceeded"
            | "EC2ThrottledException"
            | "Throttling"
            | "ThrottlingException"
            | "RequestThrottled"
            | "RequestResourceCountExceeded" => Self::Throttled,
            NO_REPLY | "InternalError" | "InternalFailure" | "ServerInternal" | "Unavailable"
            | "ServiceUnavailable" => Self::OutcomeUnknown,
            NOT_VISIBLE_YET | code::UNAVAILABLE => Self::NotYet,
            "RequestExpired" | "ExpiredToken" | "AuthFailure" => Self::StaleCredentials,
            "InsufficientInstanceCapacity"
            | "InsufficientCapacity"
            | "InsufficientHostCapacity"
            | "InsufficientReservedInstanceCapacity"
            | "InsufficientVolumeCapacity"
            | "InsufficientFreeAddressesInSubnet"
            | "UnfulfillableCapacity"
            | "SpotMaxPriceTooLow"
            | "Unsupported" => Self::NoCapacity,
            "InstanceLimitExceeded" | "VcpuLimitExceeded" | "MaxSpotInstanceCountExceeded" => Self::OverQuota,
            "UnauthorizedOperation" | "AccessDenied" | "AccessDeniedException" => Self::Forbidden,
            other if other.contains("NotFound") => Self::Missing,
            _ => Self::Refused,
        }
    }

    /// Whether waiting can mend it.
    pub fn is_passing(self) -> bool {
        matches!(self, Self::Throttled | Self::OutcomeUnknown | Self::NotYet)
    }
}

pub fn from_sdk<E>(action: &str, placement: &Placement, error: &SdkError<E, HttpResponse>) -> Failure
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    let Some(aws_code) = error.code() else {
        let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        let cause = match error.raw_response().map(HttpResponse::status) {
            Some(status) => format!("its reply, with HTTP status {status}, is unreadable: {cause:.200}"),
            None => cause,
        };
        let never_sent = matches!(error, SdkError::ConstructionFailure(_));
        return Failure::new(
            if never_sent { code::BAD_CONFIG } else { NO_REPLY },
            format!(
                "EC2 did not answer {action} for {placement}: {cause}. Check the network and the region."
            ),
        );
    };
    let mut failure = refusal(action, placement, aws_code, error.message().unwrap_or_default());
    let is_server_fault = error.raw_response().is_some_and(|reply| reply.status().is_server_error());
    if is_server_fault && Class::of(&failure) == Class::Refused && !aws_code.starts_with("Insufficient") {
        failure.code = NO_REPLY.into();
    }
    failure
}

pub fn refusal(action: &str, placement: &Placement, aws_code: &str, said: &str) -> Failure {
    // The encoded part is a thousand characters that only sts:DecodeAuthorizationMessage can read.
    let said =
        said.split(" Encoded authorization failure message").next().unwrap_or(said).trim_end_matches('.');
    let mut failure = Failure::new(aws_code, format!("{action} failed for {placement}: {aws_code}: {said}."));
    if let Some(remedy) = remedy(action, &failure) {
        failure.message = format!("{} {remedy}", failure.message);
    }
    failure
}

fn remedy(action: &str, failure: &Failure) -> Option<String> {
    let advice = match (Class::of(failure), failure.code.split('.').next().unwrap_or_default()) {
        (Class::Forbidden, _) => return Some(format!("Allow ec2:{action} for this provider's credentials.")),
        (Class::Throttled, _) => "Something else is using up the account's request rate; try again later.",
        (Class::StaleCredentials, _) => {
            "Check the provider's credentials, that the region is enabled, and this host's clock."
        }
        (Class::NoCapacity, _) => {
            "Try again later, or list other choices under size, availability_zone or the subnet."
        }
        (Class::OverQuota, _) | (_, "AddressLimitExceeded" | "VolumeLimitExceeded") => {
            "Raise the limit in Service Quotas, or destroy what is no longer needed."
        }
        (_, "InvalidAMIID") => "Check image: an id is valid in one region only.",
        (_, "InvalidKeyPair") if action != "CreateKeyPair" && action != "ImportKeyPair" => {
            "Check keyname: a key pair belongs to one region."
        }
        (_, "InvalidInstanceType") => "Check size.",
        (_, "InvalidSubnetID") => "Check subnetid.",
        (_, "InvalidGroup" | "InvalidGroupId") => "Check the security groups.",
        (_, "VPCIdNotSpecified") => "The region has no default VPC: set subnetid or subnetname.",
        (_, "OperationNotPermitted") if action == "TerminateInstances" => {
            "Lift the protection with the action disable_term_protect."
        }
        _ => return None,
    };
    Some(advice.into())
}

#[cfg(test)]
mod tests {
    use natron_schemas::{Driver, Site};

    use super::*;

    fn refused(aws_code: &str, said: &str) -> Failure {
        let site = Site { driver: Driver::Ec2, provider: "main".into(), region: "eu-west-1".into() };
        refusal("RunInstances", &site.in_account("1"), aws_code, said)
    }

    #[test]
    fn only_faults_that_waiting_mends_are_passing() {
        let is_passing = |aws_code| Class::of(&refused(aws_code, "")).is_passing();
        assert!(["RequestLimitExceeded", "InternalError", NO_REPLY].into_iter().all(is_passing));
        let lasting =
            ["InsufficientInstanceCapacity", "VcpuLimitExceeded", "InvalidAMIID.NotFound", "AuthFailure"];
        assert!(!lasting.into_iter().any(is_passing));
    }

    #[test]
    fn a_denial_names_the_permission_and_drops_the_encoded_message() {
        let failure =
            refused("UnauthorizedOperation", "Not authorized. Encoded authorization failure message: x9");
        assert_eq!(
            failure.message,
            "RunInstances failed for account 1 in eu-west-1 (provider main): UnauthorizedOperation: \
             Not authorized. Allow ec2:RunInstances for this provider's credentials."
        );
    }
}
