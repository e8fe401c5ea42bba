//! A failure as a response.

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use natron_client::results::ErrorBody;
use natron_schemas::{Failure, code};

pub struct Refusal(pub ErrorBody);

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self(failure.into())
    }
}

impl Refusal {
    pub fn status(&self) -> StatusCode {
        match self.0.error.code.as_str() {
            code::UNAUTHENTICATED => StatusCode::UNAUTHORIZED,
            code::FORBIDDEN => StatusCode::FORBIDDEN,
            // What a job has not found is a mistake in its request.
            code::NOT_FOUND if self.0.job.is_none() => StatusCode::NOT_FOUND,
            code::JOB_CONFLICT | code::PLAN_CHANGED | code::PROTECTED | code::BUSY => StatusCode::CONFLICT,
            code::TOO_LARGE => StatusCode::PAYLOAD_TOO_LARGE,
            code::TOO_MANY => StatusCode::TOO_MANY_REQUESTS,
            code::INTERNAL => StatusCode::INTERNAL_SERVER_ERROR,
            code::UNAVAILABLE => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.status(), Json(&self.0)).into_response();
        let (name, value) = match response.status() {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => (header::RETRY_AFTER, "1"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}

pub fn bad_request(why: impl std::fmt::Display) -> Failure {
    Failure::new(code::BAD_REQUEST, why.to_string())
}
