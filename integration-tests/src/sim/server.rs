//! HTTP: reads a request, applies the faults that catch it, and writes the reply.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, put};

use super::error::{AwsError, Reply};
use super::faults::{Call, Fault};
use super::identity::INSTANCE_ROLE;
use super::xml::xml;
use super::{ACCOUNT, Core, Params};

const METADATA_TOKEN: &str = "sim-metadata-token";
const REQUEST_ID: &str = "00000000-0000-4000-8000-000000000000";

pub(super) fn router(core: Arc<Core>) -> Router {
    Router::new()
        .route("/latest/api/token", put(metadata_token))
        .route("/latest/{*path}", get(metadata))
        .fallback(query)
        .with_state(core)
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

async fn metadata_token(headers: HeaderMap) -> Response {
    const LIFETIME: &str = "x-aws-ec2-metadata-token-ttl-seconds";
    match header(&headers, LIFETIME) {
        Some(seconds) => ([(LIFETIME, seconds)], METADATA_TOKEN).into_response(),
        None => StatusCode::BAD_REQUEST.into_response(),
    }
}

async fn metadata(State(core): State<Arc<Core>>, uri: Uri, headers: HeaderMap) -> Response {
    if header(&headers, "x-aws-ec2-metadata-token") != Some(METADATA_TOKEN) {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    match uri
        .path()
        .strip_prefix("/latest/meta-data/iam/security-credentials")
        .map(|role| role.trim_matches('/'))
    {
        Some("") => INSTANCE_ROLE.into_response(),
        Some(INSTANCE_ROLE) => core.with(|cloud| {
            cloud.calls.push(new_call(["", "", "imds"], "Metadata", Params::default()));
            let lifetime = cloud.shared.behaviour.credential_lifetime;
            cloud.identities.instance_role_credentials(lifetime).to_string().into_response()
        }),
        _ => StatusCode::NOT_FOUND.into_response(),
    }
}

fn new_call([access_key, region, service]: [&str; 3], action: &str, params: Params) -> Call {
    Call {
        service: service.into(),
        action: action.into(),
        account: ACCOUNT.into(),
        region: region.into(),
        access_key: access_key.into(),
        params,
        throttled: false,
        error: None,
        at: Instant::now(),
    }
}

/// The access key, region and service of a SigV4 signature.
fn scope(headers: &HeaderMap) -> Option<[&str; 3]> {
    let (_, credential) = header(headers, "authorization")?.split_once("Credential=")?;
    match credential.split('/').collect::<Vec<_>>()[..] {
        [access_key, _date, region, service, ..] => Some([access_key, region, service]),
        _ => None,
    }
}

async fn query(State(core): State<Arc<Core>>, uri: Uri, headers: HeaderMap, body: Bytes) -> Response {
    let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
        .chain(form_urlencoded::parse(&body));
    let mut params = Params(pairs.map(|(key, value)| (key.into(), value.into())).collect());
    params.0.remove("Version");
    let action = params.0.remove("Action").unwrap_or_default();
    let Some(scope) = scope(&headers) else {
        let unsigned = AwsError::new("MissingAuthenticationToken", "The request is not signed");
        return respond(&new_call(["", "", "ec2"], &action, params), Err(unsigned));
    };
    let token = header(&headers, "x-amz-security-token").map(String::from);
    // In a task of its own, because a call that has arrived takes effect even if its caller hangs up.
    let answer = tokio::spawn(answer(core, new_call(scope, &action, params), token)).await;
    answer.ok().flatten().unwrap_or_else(broken_connection)
}

/// `None` is a reply that never arrives.
async fn answer(core: Arc<Core>, mut call: Call, token: Option<String>) -> Option<Response> {
    let faults = core.with(|cloud| {
        call.account = cloud.identities.account(&call.access_key).into();
        cloud.faults_for(&call)
    });
    let mut refusal = None;
    for fault in &faults {
        match fault {
            Fault::HoldBefore(gate) => gate.clone().pass().await.then_some(())?,
            Fault::Refuse(error) => refusal = Some(error.clone()),
            Fault::Deny => {
                let code = if call.service == "ec2" { "UnauthorizedOperation" } else { "AccessDenied" };
                let message = format!("You are not authorized to perform: {}:{}", call.service, call.action);
                refusal = Some(AwsError::new(code, message));
            }
            Fault::HoldAfter(_) | Fault::AnswerLate(_) | Fault::LoseReply => {}
        }
    }
    let reply = core.with(|cloud| {
        let authenticated = cloud.identities.authenticate(&call.service, &call.access_key, token.as_deref());
        let reply = authenticated.and_then(|()| refusal.map_or_else(|| cloud.perform(&call), Err));
        call.error = reply.as_ref().err().map(|error| error.code.clone());
        call.throttled = call.error.as_deref() == Some("RequestLimitExceeded");
        cloud.calls.push(call.clone());
        reply
    });
    for fault in faults {
        match fault {
            Fault::HoldAfter(gate) => gate.pass().await.then_some(())?,
            Fault::AnswerLate(delay) => tokio::time::sleep(delay).await,
            Fault::LoseReply => return None,
            Fault::HoldBefore(_) | Fault::Refuse(_) | Fault::Deny => {}
        }
    }
    Some(respond(&call, reply))
}

fn broken_connection() -> Response {
    let reset = std::io::Error::from(std::io::ErrorKind::ConnectionReset);
    Body::from_stream(futures::stream::iter([Err::<Bytes, _>(reset)])).into_response()
}

fn respond(call: &Call, reply: Reply) -> Response {
    let status = reply.as_ref().err().and_then(|error| StatusCode::from_u16(error.status).ok());
    let status = status.unwrap_or(StatusCode::OK);
    let action = &call.action;
    let (root, namespace, content) = match (call.service == "sts", reply) {
        (false, Ok(content)) => (
            format!("{action}Response"),
            r#" xmlns="http://ec2.amazonaws.com/doc/2016-11-15/""#,
            xml! { "requestId" => REQUEST_ID }.then(content),
        ),
        (false, Err(AwsError { code, message, .. })) => {
            let error = xml! { "Error" => xml! { "Code" => code, "Message" => message } };
            ("Response".into(), "", xml! { "Errors" => error, "RequestID" => REQUEST_ID })
        }
        (true, Ok(content)) => (
            format!("{action}Response"),
            r#" xmlns="https://sts.amazonaws.com/doc/2011-06-15/""#,
            xml! { &format!("{action}Result") => content, "ResponseMetadata" => xml! { "RequestId" => REQUEST_ID } },
        ),
        (true, Err(AwsError { code, message, .. })) => {
            let error = xml! { "Type" => "Sender", "Code" => code, "Message" => message };
            ("ErrorResponse".into(), "", xml! { "Error" => error, "RequestId" => REQUEST_ID })
        }
    };
    let body =
        format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<{root}{namespace}>{}</{root}>", content.0);
    (status, [("content-type", "text/xml;charset=UTF-8")], body).into_response()
}
