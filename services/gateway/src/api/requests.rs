//! `POST /v1/requests/KIND`. The answer waits for the plan, so that its status can say whether the job has begun.

use std::time::Duration;

use axum::{Json, body::Body, http::StatusCode};
use natron_bus::Bus;
use natron_client::{Follower, Step, new_job_id, results::ErrorBody};
use natron_schemas::{
    Code, Digest, Failure, JobId, Sealable, Sealed,
    access::Intent,
    codec,
    event::Kind,
    fleet::{FleetChange, FleetRequest},
    internal::gateway::Recall,
    request::{Provision, Submission},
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
    let as_sent = Digest::of(&request);
    let request = sealed(&caller.app.bus, request).await?;
    let digests = [Digest::of(&request), as_sent];
    if !is_repeat(&caller, &job, &digests).await? {
        caller.client.submit(&request).await?;
    }
    let refusal = refusal_of(&caller, &request).await?;
    // Another request may have taken the id at the same moment.
    is_repeat(&caller, &job, &digests).await?;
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

/// The request with all that may be secret sealed, since the bus writes it to disk.
///
/// A client that has sealed a part itself has chosen what may stay in clear beside it.
async fn sealed(bus: &Bus, mut request: Submission) -> Result<Submission, Failure> {
    request.check()?;
    let job = request.job().clone();
    match &mut request {
        Submission::Provision(Provision { overrides, sealed_overrides, .. }) => {
            seal(bus, &job, overrides, sealed_overrides).await?;
        }
        Submission::Apply(apply) => {
            seal(bus, &job, &mut apply.overrides, &mut apply.sealed_overrides).await?;
            if apply.machines.iter().any(|entry| !entry.overrides.is_empty()) {
                seal(bus, &job, &mut apply.machines, &mut apply.sealed_machines).await?;
            }
        }
        Submission::Fleet(FleetRequest { change: FleetChange::Apply(spec), .. }) => {
            seal(bus, &job, &mut spec.overrides, &mut spec.sealed_overrides).await?;
            let mut arguments = spec.health.take_arguments().unwrap_or_default();
            seal(bus, &job, &mut arguments, &mut spec.health.sealed_arguments).await?;
        }
        _ => {}
    }
    Ok(request)
}

async fn seal<T: Sealable + Default + PartialEq>(
    bus: &Bus,
    job: &JobId,
    clear: &mut T,
    sealed: &mut Option<Sealed<T>>,
) -> Result<(), Failure> {
    if sealed.is_none() && *clear != T::default() {
        *sealed = Some(bus.seal_repeatably(&std::mem::take(clear), job.as_str()).await?);
    }
    Ok(())
}

/// Fails if the id is that of another actor's request, or of one with none of these digests.
async fn is_repeat(caller: &Caller, job: &JobId, digests: &[Digest]) -> Result<bool, Failure> {
    let Some(known) = caller.client.query(&Recall { job: job.clone() }).await? else { return Ok(false) };
    if !digests.contains(&known.request) || known.actor.is_some_and(|actor| actor != caller.actor.name) {
        return Err(Failure::new(
            Code::JobConflict,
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
                Step::Event { event, .. }
                    if matches!(event.kind, Kind::Accepted | Kind::AwaitingApproval) =>
                {
                    return Ok(None);
                }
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
