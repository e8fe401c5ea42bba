//! DigitalOcean's errors.

use crate::sim::AwsError;

pub fn error(status: u16, id: &str, message: &str) -> AwsError {
    AwsError { status, code: id.into(), message: message.into() }
}

pub fn not_found() -> AwsError {
    error(404, "not_found", "The resource you requested could not be found.")
}

pub fn unprocessable(message: &str) -> AwsError {
    error(422, "unprocessable_entity", message)
}
