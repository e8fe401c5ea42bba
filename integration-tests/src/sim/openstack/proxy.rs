//! All that is done to a call whoever answers it: faults, smaller pages, and a catalogue that leads back here.

use std::sync::{Arc, LazyLock};

use axum::body::Bytes;
use axum::extract::{Path, RawQuery, State};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Json, Router};
use reqwest::Url;
use serde_json::{Value, json};

use super::{Answer, Request};
use crate::sim::error::Reply;
use crate::sim::faults::Omitted;
use crate::sim::server::answer_later;
use crate::sim::{AwsError, Call, Core, Params};

const PASSED_HEADERS: [&str; 6] = [
    "x-auth-token",
    "x-subject-token",
    "openstack-api-version",
    "x-openstack-nova-api-version",
    "if-match",
    "accept",
];

pub(in crate::sim) fn router() -> Router<Arc<Core>> {
    Router::new().route("/openstack/{way}/{*rest}", any(handle))
}

async fn handle(
    State(core): State<Arc<Core>>,
    method: Method,
    Path((way, rest)): Path<(String, String)>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let query = form_urlencoded::parse(query.unwrap_or_default().as_bytes()).into_owned().collect();
    let body = serde_json::from_slice(&body).unwrap_or_default();
    let (service, path) = rest.split_once('/').unwrap_or((&rest, ""));
    let request = Request { service: service.into(), method, path: format!("/{path}"), query, headers, body };
    let scheme = if way == "https" { "https" } else { "http" };
    let base = format!("{scheme}://{}/openstack/{way}", request.header("host").unwrap_or_default());
    if way == "direct" {
        return respond(perform(core, request, base, Omitted::default()).await);
    }
    let is_id = |segment: &str| segment.len() >= 32;
    let route: Vec<_> = request.segments().into_iter().map(|it| if is_id(it) { "*" } else { it }).collect();
    let action = format!("{} {}", request.method, route.join("/"));
    let mut params = Params(request.query.iter().cloned().collect());
    params
        .0
        .extend(request.header("x-openstack-nova-api-version").map(|it| ("microversion".into(), it.into())));
    let call =
        Call::new([request.header("x-auth-token").unwrap_or_default(), "", "openstack"], &action, params);
    let here = core.clone();
    let perform = |_, refusal: Option<AwsError>, omitted| async move {
        match refusal {
            Some(refusal) => Err(refusal),
            None => perform(here, request, base, omitted).await,
        }
    };
    answer_later(core, call, perform, |_, reply| respond(reply)).await
}

async fn perform(core: Arc<Core>, mut request: Request, base: String, omitted: Omitted) -> Reply<Answer> {
    let segments = request.segments();
    if matches!(segments[..], ["servers", id, ..] if id != "detail" && omitted.covers(id)) {
        return Err(AwsError {
            status: 404,
            ..AwsError::new("itemNotFound", "Instance could not be found.")
        });
    }
    let is_paged = matches!(
        segments[..],
        ["servers" | "flavors", "detail"] | ["images" | "networks" | "floatingips" | "ports"]
    );
    let (page_size, origin, microversion) = core.with(|cloud| {
        let origin = cloud.openstack.origins.get(&request.service).cloned();
        (cloud.shared.behaviour.page_size, origin, cloud.openstack.microversion.clone())
    });
    if is_paged && request.method == Method::GET && page_size < 1000 {
        request.query.retain(|(name, _)| name != "limit");
        request.query.push(("limit".into(), page_size.to_string()));
    }
    let mut answer = match origin {
        Some(origin) => pass_on(&origin, &request)
            .await
            .map_err(|error| AwsError::new("InternalError", error.to_string()))?,
        None => {
            core.with(|cloud| cloud.openstack.stand_in.perform(&request, cloud.shared.behaviour.boot_time))
        }
    };
    if let Some(servers) = answer.body.get_mut("servers").and_then(Value::as_array_mut) {
        servers.retain(|server| !omitted.covers(server["id"].as_str().unwrap_or_default()));
    }
    if let Some((version, latest)) = answer.body.pointer_mut("/version/version").zip(microversion) {
        *version = latest.into();
    }
    // Clients that discover versions follow these.
    let listed = answer.body["versions"].as_array().map_or(0, Vec::len);
    for field in (0..listed).map(|at| format!("/versions/{at}/links")).chain(["/version/links".into()]) {
        for link in answer.body.pointer_mut(&field).and_then(Value::as_array_mut).into_iter().flatten() {
            lead_here(&mut link["href"], &base, &request.service);
        }
    }
    for service in
        answer.body.pointer_mut("/token/catalog").and_then(Value::as_array_mut).into_iter().flatten()
    {
        let kind = service["type"].as_str().unwrap_or_default().to_owned();
        let endpoints = service["endpoints"].as_array_mut().into_iter().flatten();
        for endpoint in endpoints.filter(|endpoint| endpoint["interface"] == "public") {
            let origin = lead_here(&mut endpoint["url"], &base, &kind);
            core.with(|cloud| {
                let origins = &mut cloud.openstack.origins;
                origins.extend(origin.filter(|_| !origins.is_empty()).map(|origin| (kind.clone(), origin)));
            });
        }
    }
    Ok(answer)
}

/// Returns the origin that the URL had.
fn lead_here(url: &mut Value, base: &str, service: &str) -> Option<String> {
    let old: Url = url.as_str()?.parse().ok()?;
    *url = format!("{base}/{service}{}", old.path().trim_end_matches('/')).into();
    Some(old.origin().ascii_serialization())
}

async fn pass_on(origin: &str, request: &Request) -> reqwest::Result<Answer> {
    static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
        reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).build().unwrap_or_default()
    });
    let mut sending =
        CLIENT.request(request.method.clone(), format!("{origin}{}", request.path)).query(&request.query);
    for (name, value) in PASSED_HEADERS.into_iter().filter_map(|name| Some((name, request.header(name)?))) {
        sending = sending.header(name, value);
    }
    let reply = if request.body.is_null() { sending } else { sending.json(&request.body) }.send().await?;
    let token =
        reply.headers().get("x-subject-token").and_then(|token| token.to_str().ok()).map(String::from);
    let status = reply.status().as_u16();
    Ok(Answer { status, token, body: serde_json::from_slice(&reply.bytes().await?).unwrap_or_default() })
}

fn respond(reply: Reply<Answer>) -> Response {
    let Answer { status, token, body } = reply.unwrap_or_else(|AwsError { status, code, message }| Answer {
        status,
        token: None,
        body: json!({code: {"code": status, "message": message}}),
    });
    let (status, token) =
        (StatusCode::from_u16(status).unwrap_or_default(), token.map(|it| [("x-subject-token", it)]));
    if body.is_null() {
        (status, token, ()).into_response()
    } else {
        (status, token, Json(body)).into_response()
    }
}
