//! What holds for every request and response, whatever the route.

use std::sync::Arc;

use axum::{
    extract::{MatchedPath, Request, State},
    http::{HeaderValue, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use natron_bus::trace::{self, Instrument, Parent, SpanKind};
use natron_schemas::{Code, Failure};

use crate::{app::App, error::Refusal, settings::Settings};

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub async fn check(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let host = request.uri().authority().cloned().or_else(|| header("host")?.parse::<Authority>().ok());
    let route = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str);
    let name = format!("{} {route}", request.method());
    let span = trace::span_in(
        "gateway",
        SpanKind::Server,
        name.trim().to_owned(),
        Parent::from_headers(header).as_ref(),
    );
    span.tag("http.request.method", request.method());
    span.tag("http.route", route);
    span.tag("url.path", request.uri().path());
    span.tag("url.scheme", if app.settings.tls.is_some() { "https" } else { "http" });
    let mut response = if is_own_host(&app.settings, host.as_ref().map_or("", Authority::host)) {
        next.run(request).instrument(span.clone()).await
    } else {
        let message = "the gateway does not go by that host name; set natron.http.url if it should";
        Refusal::from(Failure::new(Code::Forbidden, message)).into_response()
    };
    span.count("http.response.status_code", response.status().as_u16().into());
    if response.status().is_server_error() {
        span.fail(&Failure::new(Code::Internal, response.status().to_string()));
    }
    let always_tls = app.settings.is_secure().then_some(("strict-transport-security", "max-age=31536000"));
    for (name, value) in HEADERS.into_iter().chain(always_tls) {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Any site can point a name of its own at loopback, and would then count as our origin in its visitor's browser.
fn is_own_host(settings: &Settings, host: &str) -> bool {
    let is_loopback =
        host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback());
    let names = ["localhost"].into_iter().chain(settings.url.as_ref().and_then(url::Url::host_str));
    !settings.listen.ip().is_loopback()
        || is_loopback
        || names.into_iter().any(|name| name.eq_ignore_ascii_case(host))
}
