//! An error reply.

/// A refusal as AWS words it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AwsError {
    pub status: u16,
    pub code: String,
    pub message: String,
}

pub(super) type Reply<T = super::xml::Xml> = Result<T, AwsError>;

impl AwsError {
    /// The HTTP status follows from the code, as it does on EC2.
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        let status = match code {
            "RequestLimitExceeded" | "Unavailable" | "ServiceUnavailable" => 503,
            "InternalError" | "InsufficientInstanceCapacity" => 500,
            "UnauthorizedOperation" | "AccessDenied" | "ExpiredToken" | "InvalidClientTokenId" => 403,
            "AuthFailure" => 401,
            _ => 400,
        };
        Self { status, code: code.into(), message: message.into() }
    }

    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self::new("InvalidParameterValue", message)
    }

    pub(super) fn combination(message: impl Into<String>) -> Self {
        Self::new("InvalidParameterCombination", message)
    }

    pub(super) fn missing(parameter: &str) -> Self {
        Self::new("MissingParameter", format!("The request must contain the parameter {parameter}"))
    }

    /// The code depends on the kind of resource, which the id's prefix gives.
    pub(super) fn not_found(id: &str) -> Self {
        let (code, noun) = match id.split('-').next().unwrap_or_default() {
            "i" => ("InvalidInstanceID", "instance ID"),
            "ami" => ("InvalidAMIID", "image id"),
            "vol" => ("InvalidVolume", "volume"),
            "snap" => ("InvalidSnapshot", "snapshot"),
            "subnet" => ("InvalidSubnetID", "subnet ID"),
            "sg" => ("InvalidGroup", "security group"),
            "vpc" => ("InvalidVpcID", "vpc ID"),
            "eni" => ("InvalidNetworkInterfaceID", "networkInterface ID"),
            "eipalloc" => ("InvalidAllocationID", "allocation ID"),
            "eipassoc" => ("InvalidAssociationID", "association ID"),
            "sir" => ("InvalidSpotInstanceRequestID", "spot instance request ID"),
            "lt" => ("InvalidLaunchTemplateId", "launch template"),
            _ => return Self::new("InvalidID", format!("The ID '{id}' is not valid")),
        };
        Self::new(&format!("{code}.NotFound"), format!("The {noun} '{id}' does not exist"))
    }
}

impl From<&str> for AwsError {
    fn from(code: &str) -> Self {
        Self::new(code, format!("The simulator was told to answer {code}"))
    }
}
