//! What a failure means, decided once and from its code alone.

use aws_sdk_ec2::{
    config::http::HttpResponse,
    error::{ProvideErrorMetadata, SdkError},
};
use natron_cloud::{Class, root_cause};
use natron_schemas::{Code, Failure, Placement};

pub fn classify(failure: &Failure) -> Class {
    let Some(aws_code) = failure.code.of_cloud() else { return Class::of_common(failure) };
    match aws_code {
        "RequestLimitExceeded"
        | "EC2ThrottledException"
        | "Throttling"
        | "ThrottlingException"
        | "RequestThrottled"
        | "PriorRequestNotComplete"
        | "RequestResourceCountExceeded" => Class::Throttled,
        "InternalError" | "InternalFailure" | "ServerInternal" | "Unavailable" | "ServiceUnavailable" => {
            Class::OutcomeUnknown
        }
        "RequestExpired" | "ExpiredToken" | "AuthFailure" => Class::StaleCredentials,
        "InsufficientInstanceCapacity"
        | "InsufficientCapacity"
        | "InsufficientHostCapacity"
        | "InsufficientReservedInstanceCapacity"
        | "InsufficientVolumeCapacity"
        | "InsufficientFreeAddressesInSubnet"
        | "UnfulfillableCapacity"
        | "SpotMaxPriceTooLow"
        | "Unsupported" => Class::NoCapacity,
        "InstanceLimitExceeded" | "VcpuLimitExceeded" | "MaxSpotInstanceCountExceeded" => Class::OverQuota,
        _ if failure.code.is_denied() => Class::Forbidden,
        other if other.starts_with("Idempotent") => Class::TokenUsed,
        other if other.contains("NotFound") => Class::Missing,
        _ => Class::Refused,
    }
}

pub fn from_sdk<E>(action: &str, placement: &Placement, error: &SdkError<E, HttpResponse>) -> Failure
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    let Some(aws_code) = error.code() else {
        let cause = root_cause(error);
        let cause = match error.raw_response().map(HttpResponse::status) {
            Some(status) => format!("its reply, with HTTP status {status}, is unreadable: {cause:.200}"),
            None => cause,
        };
        let never_sent = matches!(error, SdkError::ConstructionFailure(_));
        return Failure::new(
            if never_sent { Code::BadConfig } else { Code::CloudUnreachable },
            format!(
                "{} did not answer {action} for {placement}: {cause}. Check the network and the region.",
                if action.contains(':') { "AWS" } else { "EC2" }
            ),
        );
    };
    let mut failure = refusal(action, placement, aws_code, error.message().unwrap_or_default());
    let is_server_fault = error.raw_response().is_some_and(|reply| reply.status().is_server_error());
    if is_server_fault && classify(&failure) == Class::Refused && !aws_code.starts_with("Insufficient") {
        failure.code = Code::CloudUnreachable;
    }
    failure
}

pub fn refusal(action: &str, placement: &Placement, aws_code: &str, said: &str) -> Failure {
    // The encoded part is a thousand characters that only sts:DecodeAuthorizationMessage can read.
    let said =
        said.split(" Encoded authorization failure message").next().unwrap_or(said).trim_end_matches('.');
    let mut failure = Failure::new(
        Code::Cloud(aws_code.into()),
        format!("{action} failed for {placement}: {aws_code}: {said}."),
    );
    if let Some(remedy) = remedy(action, &failure) {
        failure.message = format!("{} {remedy}", failure.message);
    }
    failure
}

fn remedy(action: &str, failure: &Failure) -> Option<String> {
    let advice = match (classify(failure), failure.code.of_cloud()?.split('.').next()?) {
        (Class::Forbidden, _) => {
            // Another service's action has its prefix already.
            let permission =
                if action.contains(':') { action.replace("Batch", "") } else { format!("ec2:{action}") };
            return Some(format!("Allow {permission} for this provider's credentials."));
        }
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
        let site = Site { driver: Driver::EC2, provider: "main".into(), region: "eu-west-1".into() };
        refusal("RunInstances", &site.in_account("1"), aws_code, said)
    }

    #[test]
    fn only_faults_that_waiting_mends_are_passing() {
        let is_passing = |aws_code| classify(&refused(aws_code, "")).is_passing();
        assert!(["RequestLimitExceeded", "InternalError"].into_iter().all(is_passing));
        assert!(classify(&Failure::new(Code::CloudUnreachable, "")).is_passing());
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
