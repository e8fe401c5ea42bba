//! What all routes share: the token, the rate limit and the shape of errors.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::extract::{Path, RawQuery, State};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Json, Router};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::errors::error;
use super::routes::Request;
use super::{TOKEN, Team};
use crate::sim::cloud::Cloud;
use crate::sim::error::Reply;
use crate::sim::server::{answer, header};
use crate::sim::{AwsError, Call, Core, Params};

const HOURLY: usize = 5000;

pub(in crate::sim) fn router() -> Router<Arc<Core>> {
    Router::new().route("/v2/{*path}", any(handle))
}

async fn handle(
    State(core): State<Arc<Core>>,
    method: Method,
    Path(path): Path<String>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let query = Params(form_urlencoded::parse(query.unwrap_or_default().as_bytes()).into_owned().collect());
    let request =
        Request::new(&method, &path, query.clone(), serde_json::from_slice(&body).unwrap_or_default());
    let token = header(&headers, "authorization").and_then(|value| value.strip_prefix("Bearer "));
    let call = Call::new([token.unwrap_or_default(), "", "digitalocean"], &request.action, query);
    let perform = move |cloud: &mut Cloud, call: &Call, refusal: Option<AwsError>| {
        if call.access_key != TOKEN {
            return Err(error(401, "unauthorized", "Unable to authenticate you."));
        }
        cloud.team.admit()?;
        refusal.map_or_else(|| cloud.team.perform(&request, &mut cloud.shared), Err)
    };
    let (used, pause) = core.with(|cloud| (cloud.team.admitted.len(), cloud.team.pause()));
    answer(core, call, perform, |_, reply| respond(reply, used, pause)).await
}

impl Team {
    /// How long it is until another request is let in.
    fn pause(&self) -> Duration {
        let oldest_counted =
            |(requests, _)| self.admitted.iter().rev().nth(usize::saturating_sub(requests, 1));
        let until = self.rate.and_then(|rate| Some(*oldest_counted(rate)? + rate.1));
        until.map_or(Duration::ZERO, |until| until.saturating_duration_since(Instant::now()))
    }

    fn admit(&mut self) -> Reply<()> {
        if !self.pause().is_zero() {
            return Err(error(429, "too_many_requests", "API rate limit exceeded."));
        }
        self.admitted.push_back(Instant::now());
        Ok(())
    }
}

fn respond(reply: Reply<(u16, Value)>, used: usize, pause: Duration) -> Response {
    let (status, body) =
        reply.unwrap_or_else(|error| (error.status, json!({"id": error.code, "message": error.message})));
    let limits = [
        ("ratelimit-limit", HOURLY.to_string()),
        ("ratelimit-remaining", HOURLY.saturating_sub(used).max(1).to_string()),
        ("ratelimit-reset", (Timestamp::now().as_second() + 3600).to_string()),
    ];
    let retry = (status == 429).then(|| [("retry-after", (pause.as_secs() + 1).to_string())]);
    match StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR) {
        StatusCode::NO_CONTENT => (StatusCode::NO_CONTENT, limits).into_response(),
        status => (status, limits, retry, Json(body)).into_response(),
    }
}
