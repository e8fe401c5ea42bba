//! The routes below `/v1`.

pub mod events;
pub mod hooks;
mod openapi;
mod queries;
pub mod requests;

use std::sync::Arc;

use axum::{
    Json, Router,
    body::Body,
    extract::{
        Path, Query,
        rejection::{PathRejection, QueryRejection},
    },
    http::StatusCode,
    routing::{get, post},
};
use natron_client::results::{ErrorBody, FleetList, JobList, Logs, MachineList, Row};
use natron_schemas::{Code, Failure, codec, fleet::Fleets, query::Machines};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    app::App,
    caller::Caller,
    error::{Refusal, bad_request},
    limits::{MAX_BODY, read_body},
};

type Answer<T> = Result<Json<T>, Refusal>;
/// One part of a path. It is taken as a result so that its refusal has our shape.
pub type Segment = Result<Path<String>, PathRejection>;

pub fn routes() -> Router<Arc<App>> {
    let wrong_method = || Json(ErrorBody::from(bad_request("this route takes another method")));
    Router::new()
        .route("/requests/{kind}", post(requests::post))
        .route("/queries/{name}", post(queries::post))
        .route("/hooks/{name}", post(hooks::post))
        .route("/jobs", get(jobs))
        .route("/jobs/{job}", get(job))
        .route("/jobs/{job}/events", get(events::get))
        .route("/machines", get(machines))
        .route("/machines/{name}", get(machine))
        .route("/machines/{name}/logs", get(logs))
        .route("/fleets", get(fleets))
        .route("/openapi.json", get(async || Json(&*openapi::DOCUMENT)))
        .method_not_allowed_fallback(async move || (StatusCode::METHOD_NOT_ALLOWED, wrong_method()))
        .fallback(async || {
            Refusal::from(Failure::new(Code::NotFound, "there is no such route; see /v1/openapi.json"))
        })
}

pub fn text_of(segment: Segment) -> Result<String, Failure> {
    segment.map(|Path(text)| text).map_err(bad_request)
}

/// Whatever its content type says. No body at all is `{}`.
async fn read_json(body: Body) -> Result<Value, Failure> {
    parse_json(&read_body(body, MAX_BODY).await?)
}

fn parse_json(body: &[u8]) -> Result<Value, Failure> {
    match body {
        [] => Ok(serde_json::json!({})),
        body if codec::is_json(body) => codec::decode(body),
        body => serde_json::from_slice(body)
            .map_err(|error| bad_request(format!("the body is not JSON: {error}"))),
    }
}

async fn jobs(caller: Caller) -> Answer<JobList> {
    Ok(Json(JobList { jobs: caller.jobs(None).await? }))
}

async fn job(caller: Caller, job: Segment) -> Answer<JobList> {
    let job = caller.check_job(&text_of(job)?).await?;
    Ok(Json(JobList { jobs: caller.client.jobs(Some(job)).await? }))
}

/// The flags of `natron ls`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct MachineFilter {
    /// Names, separated by commas.
    names: String,
    provider: String,
    location: String,
    /// Ask no cloud.
    records: bool,
    /// Include instances that have ended but are still listed.
    all: bool,
}

async fn machines(
    caller: Caller,
    filter: Result<Query<MachineFilter>, QueryRejection>,
) -> Answer<MachineList> {
    let Query(MachineFilter { names, provider, location, records, all }) = filter.map_err(bad_request)?;
    let names = names.split(',').filter(|name| !name.is_empty()).map(Into::into).collect();
    let [provider, location] = [provider, location].map(|given| Some(given).filter(|it| !it.is_empty()));
    let question =
        Machines { names, provider, location, records_only: records, terminated: all, ..Machines::default() };
    Ok(Json(caller.machines(question).await?.into()))
}

async fn machine(caller: Caller, name: Segment) -> Answer<Row> {
    let name = text_of(name)?;
    let question =
        Machines { names: vec![name.as_str().into()], where_recorded: true, ..Machines::default() };
    let mut page = caller.machines(question).await?;
    // Of namesakes, the one on record has the name.
    if page.machines.iter().any(|machine| machine.owner.is_some()) {
        page.machines.retain(|machine| machine.owner.is_some());
    }
    let failure = match (page.machines.pop(), page.machines.is_empty()) {
        (Some(machine), true) => return Ok(Json(machine.into())),
        (Some(_), false) => {
            Failure::new(Code::Ambiguous, format!("several machines are named {name:.256}; see /v1/machines"))
        }
        (None, _) => Failure::join(page.unreadable)
            .unwrap_or_else(|| Failure::new(Code::NotFound, format!("no machine is named {name:.256}"))),
    };
    Err(failure.into())
}

async fn logs(caller: Caller, name: Segment) -> Answer<Logs> {
    Ok(Json(caller.logs(&text_of(name)?.into()).await?))
}

async fn fleets(caller: Caller) -> Answer<FleetList> {
    let fleets = caller.read(Fleets::default()).await?;
    Ok(Json(FleetList { fleets: fleets.into_iter().map(|fleet| fleet.summary).collect() }))
}
