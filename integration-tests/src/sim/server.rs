//! HTTP: reads a request, applies the faults that catch it, and writes the reply.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    body::{Body, Bytes},
    extract::State,
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use natron_bus::lock;
use serde_json::{Value, json};

use super::{
    Core, Params,
    cloud::Cloud,
    error::{AwsError, Reply},
    faults::{Call, Fault, Garble, Omitted},
    xml::xml,
};

const REQUEST_ID: &str = "00000000-0000-4000-8000-000000000000";

pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// The access key, region and service of a SigV4 signature.
pub(super) fn scope(headers: &HeaderMap) -> Option<[&str; 3]> {
    let (_, credential) = header(headers, "authorization")?.split_once("Credential=")?;
    match credential.split('/').collect::<Vec<_>>()[..] {
        [access_key, _date, region, service, ..] => Some([access_key, region, service]),
        _ => None,
    }
}

pub(super) async fn query(
    State(core): State<Arc<Core>>,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
        .chain(form_urlencoded::parse(&body));
    let mut params = Params(pairs.map(|(key, value)| (key.into(), value.into())).collect());
    params.0.remove("Version");
    let action = params.0.remove("Action").unwrap_or_default();
    let Some(scope) = scope(&headers) else {
        let unsigned = AwsError::new("MissingAuthenticationToken", "The request is not signed");
        return respond(&Call::new(["", "", "ec2"], &action, params), Err(unsigned));
    };
    if let Some(action) = header(&headers, "x-amz-target").and_then(|it| it.strip_prefix("AmazonSQS.")) {
        let request = serde_json::from_slice(&body).unwrap_or_default();
        return serve_queue(core, Call::new(scope, action, Params::default()), request).await;
    }
    let token = header(&headers, "x-amz-security-token").map(String::from);
    let console = params.get("InstanceId").filter(|_| action == "GetConsoleOutput").map(String::from);
    let written = console.and_then(|id| Some((lock(&core.hosts).as_ref()?.console(&id)?, id)));
    let perform = move |cloud: &mut Cloud, call: &Call, refusal: Option<AwsError>| {
        cloud.identities.authenticate(&call.service, &call.access_key, token.as_deref())?;
        written.iter().for_each(|(text, id)| cloud.set_console(id, text));
        refusal.map_or_else(|| cloud.perform(call), Err)
    };
    answer(core, Call::new(scope, &action, params), perform, respond).await
}

/// `perform` is given the refusal that a fault asks for, if there is one.
pub(super) async fn answer<T: Send + 'static>(
    core: Arc<Core>,
    call: Call,
    perform: impl FnOnce(&mut Cloud, &Call, Option<AwsError>) -> Reply<T> + Send + 'static,
    respond: impl FnOnce(&Call, Reply<T>) -> Response,
) -> Response {
    let here = core.clone();
    let perform = move |call: Call, refusal, omitted| {
        std::future::ready(here.with(|cloud| {
            cloud.shared.omitted = omitted;
            let reply = perform(cloud, &call, refusal);
            cloud.shared.omitted = Omitted::default();
            reply
        }))
    };
    answer_later(core, call, perform, respond).await
}

/// The same for a call that takes its time, such as one that a real server performs.
pub(super) async fn answer_later<T: Send + 'static, F: Future<Output = Reply<T>> + Send + 'static>(
    core: Arc<Core>,
    call: Call,
    perform: impl FnOnce(Call, Option<AwsError>, Omitted) -> F + Send + 'static,
    respond: impl FnOnce(&Call, Reply<T>) -> Response,
) -> Response {
    // In a task of its own, because a call that has arrived takes effect even if its caller hangs up.
    let outcome = tokio::spawn(under_faults(core, call, perform)).await.ok().flatten();
    match outcome {
        Some((call, reply, None)) => respond(&call, reply),
        Some((call, reply, Some(how))) => garbled(respond(&call, reply), how).await,
        None => broken_connection(),
    }
}

async fn garbled(reply: Response, how: Garble) -> Response {
    let status = reply.status();
    let body = axum::body::to_bytes(reply.into_body(), usize::MAX).await.unwrap_or_default();
    let body = String::from_utf8_lossy(&body);
    match how {
        Garble::Truncated if !body.is_empty() => {
            let before_first_item = body.find("<item>").or(body.rfind("</"));
            (status, body[..before_first_item.unwrap_or(body.len() - 1)].to_owned()).into_response()
        }
        Garble::Truncated | Garble::Empty => StatusCode::OK.into_response(),
        Garble::OtherDocument if body.starts_with('<') => "<html><body>Welcome</body></html>".into_response(),
        Garble::OtherDocument => r#"{"status": "welcome"}"#.into_response(),
    }
}

/// `None` is a reply that never arrives.
async fn under_faults<T, F: Future<Output = Reply<T>>>(
    core: Arc<Core>,
    mut call: Call,
    perform: impl FnOnce(Call, Option<AwsError>, Omitted) -> F,
) -> Option<(Call, Reply<T>, Option<Garble>)> {
    let faults = core.with(|cloud| {
        call.account = cloud.identities.account(&call.access_key).into();
        cloud.faults_for(&call)
    });
    let (mut refusal, mut omitted, mut garble) = (None, Vec::new(), None);
    for fault in &faults {
        match fault {
            Fault::HoldBefore(gate) => gate.clone().pass().await.then_some(())?,
            Fault::Refuse(error) => refusal = Some(error.clone()),
            Fault::Deny => {
                let code = if call.service == "ec2" { "UnauthorizedOperation" } else { "AccessDenied" };
                let message = format!("You are not authorized to perform: {}:{}", call.service, call.action);
                refusal = Some(AwsError::new(code, message));
            }
            Fault::Omit(id) => omitted.push(id.clone()),
            Fault::Garble(how) => garble = Some(*how),
            Fault::HoldAfter(_) | Fault::AnswerLate(_) | Fault::LoseReply => {}
        }
    }
    let reply = perform(call.clone(), refusal, Omitted(omitted)).await;
    call.error = reply.as_ref().err().map(|error| error.code.clone());
    call.throttled =
        matches!(call.error.as_deref(), Some("RequestLimitExceeded" | "Throttling" | "too_many_requests"));
    core.with(|cloud| cloud.calls.push(call.clone()));
    for fault in faults {
        match fault {
            Fault::HoldAfter(gate) => gate.pass().await.then_some(())?,
            Fault::AnswerLate(delay) => tokio::time::sleep(delay).await,
            Fault::LoseReply => return None,
            Fault::HoldBefore(_) | Fault::Refuse(_) | Fault::Deny | Fault::Omit(_) | Fault::Garble(_) => {}
        }
    }
    Some((call, reply, garble))
}

fn broken_connection() -> Response {
    let reset = std::io::Error::from(std::io::ErrorKind::ConnectionReset);
    Body::from_stream(futures::stream::iter([Err::<Bytes, _>(reset)])).into_response()
}

fn respond(call: &Call, reply: Reply) -> Response {
    let status = reply.as_ref().err().and_then(|error| StatusCode::from_u16(error.status).ok());
    let status = status.unwrap_or(StatusCode::OK);
    let action = &call.action;
    let (root, namespace, content) = match (
        ["sts", "autoscaling", "elasticloadbalancing"].contains(&call.service.as_str()),
        reply,
    ) {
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

async fn serve_queue(core: Arc<Core>, call: Call, request: Value) -> Response {
    let until = Instant::now() + Duration::from_secs(request["WaitTimeSeconds"].as_u64().unwrap_or(0));
    while Instant::now() < until && core.with(|cloud| cloud.shared.queue.visible().next().is_none()) {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let perform = move |cloud: &mut Cloud, call: &Call, refusal: Option<AwsError>| {
        refusal.map_or_else(|| cloud.shared.queue.perform(&call.action, &request), Err)
    };
    let respond = |_: &Call, reply: Reply<Value>| match reply {
        Ok(body) => body.to_string().into_response(),
        Err(AwsError { status, code, message }) => {
            let status = StatusCode::from_u16(status).unwrap_or_default();
            (status, json!({"__type": code, "message": message}).to_string()).into_response()
        }
    };
    answer(core, call, perform, respond).await
}
