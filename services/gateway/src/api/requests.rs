//! `POST /v1/requests/KIND`. The answer waits for the plan, so that its status can say whether the job has begun.

use std::time::Duration;

use axum::{Json, body::Body, http::StatusCode};
use natron_client::{Follower, Step, new_job_id, results::ErrorBody};
use natron_schemas::{
    Digest, Failure, JobId, access::Intent, code, codec, event::Kind, internal::gateway::Recall,
    request::Submission,
};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Segment, read_json, text_of};
use crate::{
    caller::Caller,
    error::{Refusal, bad_request},
};

/// Under the minute after which proxies usually give up. The job's events tell the rest.
const PLAN_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Serialize, JsonSchema)]
pub struct Accepted {
    job: JobId,
}

pub async fn post(
    caller: Caller,
    kind: Segment,
    body: Body,
) -> Result<(StatusCode, Json<Accepted>), Refusal> {
    let request = decode(&text_of(kind)?, read_json(body).await?)?;
    let job = request.job().clone();
    if let Submission::Cancel(_) = request {
        cancel(&caller, request).await?;
        return Ok((StatusCode::ACCEPTED, Json(Accepted { job })));
    }
    if !is_repeat(&caller, &request).await? {
        caller.client.submit(&request).await?;
    }
    let refusal = refusal_of(&caller, &request).await?;
    // Another request may have taken the id at the same moment.
    is_repeat(&caller, &request).await?;
    match refusal {
        Some(error) => Err(Refusal(ErrorBody { error, job: Some(job) })),
        None => Ok((StatusCode::ACCEPTED, Json(Accepted { job }))),
    }
}

fn decode(kind: &str, mut body: Value) -> Result<Submission, Failure> {
    let fields = body.as_object_mut().ok_or_else(|| bad_request("the body should be a JSON object"))?;
    if kind != "cancel" && !fields.contains_key("job") {
        fields.insert("job".into(), json!(new_job_id()?));
    }
    codec::decode(json!({kind: body}).to_string().as_bytes())
}

/// Fails if the id is that of another request, or of another actor's.
async fn is_repeat(caller: &Caller, request: &Submission) -> Result<bool, Failure> {
    let job = request.job().clone();
    let Some(known) = caller.client.query(&Recall { job: job.clone() }).await? else { return Ok(false) };
    if known.request != Digest::of(request) || known.actor.is_some_and(|actor| actor != caller.actor.name) {
        return Err(Failure::new(
            code::JOB_CONFLICT,
            format!("the job id {job} was used for another request"),
        ));
    }
    Ok(true)
}

/// Waits until a submitted request is planned. Gives the error of a job that ends without having begun.
pub async fn refusal_of(caller: &Caller, request: &Submission) -> Result<Option<Failure>, Failure> {
    let mut follower = Follower::new(caller.client.bus()?, request.job(), Some(request));
    let planned = async {
        loop {
            match follower.next().await? {
                Step::Event { event, .. } if event.kind == Kind::Accepted => return Ok(None),
                Step::Event { event, .. } if event.kind == Kind::Finished => return Ok(event.error),
                _ => {}
            }
        }
    };
    tokio::time::timeout(PLAN_TIMEOUT, planned).await.unwrap_or(Ok(None))
}

/// A cancel has no job of its own to answer by, so the rules are asked first. It is sent in any case, so that a refusal
/// is on record.
pub async fn cancel(caller: &Caller, request: Submission) -> Result<(), Failure> {
    caller.check_job(request.job().as_str()).await?;
    let verdict = caller.client.can_i(Intent::Request(request.clone().into())).await?;
    caller.client.submit(&request).await.and(verdict.into_result())
}
