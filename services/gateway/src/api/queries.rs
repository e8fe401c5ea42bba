//! `POST /v1/queries/NAME`: the bus's questions, as JSON. This list is all that can be asked.

use std::sync::LazyLock;

use axum::{
    Json,
    body::Body,
    response::{IntoResponse, Response},
};
use futures::{FutureExt, future::BoxFuture};
use natron_client::{Client, query_name};
use natron_schemas::{
    Call, Failure,
    access::{self, Intent, Right},
    code, codec, fleet, history,
    internal::{bridge, groups, resolve},
    query, reactor, subject,
};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::{Segment, read_json, text_of};
use crate::{
    caller::Caller,
    error::{Refusal, bad_request},
};

pub struct Question {
    pub name: String,
    /// None for what only the command line needs, which the API does not promise.
    pub summary: Option<&'static str>,
    /// Of the body and of the answer.
    pub schemas: fn(&mut SchemaGenerator) -> [Schema; 2],
    /// None where the coordinator judges, or there is nothing to guard.
    needs: Option<Right>,
    ask: fn(Client, Value) -> BoxFuture<'static, Result<Response, Failure>>,
}

pub static ALL: LazyLock<Vec<Question>> = LazyLock::new(|| {
    let (read, admin) = (Some(Right::Read), Some(Right::Admin));
    vec![
        of::<query::DetailedMachines>(subject::QUERY_MACHINES, read, Some("Machines, a page at a time")),
        of::<query::DetailedJobs>(subject::QUERY_JOBS, read, Some("Jobs, a page at a time")),
        of::<query::DetailedPlan>(subject::QUERY_PLAN, read, Some("What a request would do")),
        of::<query::Inspect>(subject::QUERY_INSPECT, read, Some("Run an action that only reads")),
        of::<query::Explain>(subject::QUERY_EXPLAIN, read, Some("A machine's settings and their origins")),
        of::<query::Config>(subject::QUERY_CONFIG, read, Some("The providers and profiles")),
        of::<query::SealingKey>(subject::QUERY_SEALING_KEY, None, Some("The key to seal secrets to")),
        of::<history::History>(history::QUERY_HISTORY, read, Some("Who did what")),
        of::<access::CanI>(access::QUERY_CAN_I, None, Some("What the access rules would say")),
        of::<access::ManageTokens>(access::TOKENS, None, Some("Add, list or revoke tokens")),
        of::<fleet::Fleets>(fleet::QUERY_FLEETS, read, Some("Fleets with their members")),
        of::<fleet::FleetPlan>(fleet::QUERY_FLEET_PLAN, read, Some("What a change to a fleet would do")),
        of::<reactor::Rules>(reactor::QUERY_RULES, read, Some("The reactor's rules")),
        of::<reactor::Firings>(reactor::QUERY_FIRINGS, read, Some("What the rules have fired")),
        of::<reactor::Replay>(reactor::REPLAY, admin, Some("Run a failed firing again")),
        of::<resolve::Sites>(subject::SITES, read, None),
        of::<groups::GroupUserData>(groups::GroupUserData::SUBJECT, read, None),
        of::<bridge::Ping>(&subject::bridge_call("ping"), read, None),
        of::<bridge::ListKeys>(&subject::bridge_call("keys"), read, None),
        of::<bridge::PruneKeys>(&subject::bridge_call("prune"), admin, None),
    ]
});

fn of<Q>(subject: &str, needs: Option<Right>, summary: Option<&'static str>) -> Question
where
    Q: Call<Reply: JsonSchema> + JsonSchema,
{
    Question {
        name: query_name(subject),
        summary,
        needs,
        schemas: |generator| [generator.subschema_for::<Q>(), generator.subschema_for::<Q::Reply>()],
        ask: |client, body| {
            let asking = async move {
                let question: Q = match body.is_object() {
                    true => codec::decode(body.to_string().as_bytes())?,
                    false => serde_json::from_value(body).map_err(bad_request)?,
                };
                Ok(Json(client.query(&question).await?).into_response())
            };
            asking.boxed()
        },
    }
}

pub async fn post(caller: Caller, name: Segment, body: Body) -> Result<Response, Refusal> {
    let name = text_of(name)?;
    let unknown =
        || Failure::new(code::NOT_FOUND, format!("there is no query {name:.64}; see /v1/openapi.json"));
    let question = ALL.iter().find(|question| question.name == name).ok_or_else(unknown)?;
    match question.needs {
        Some(Right::Read) => caller.check_read()?,
        Some(right) => caller.client.can_i(Intent::Right(right)).await?.into_result()?,
        None => {}
    }
    let mut body = read_json(body).await?;
    match body.as_object_mut() {
        Some(fields) if matches!(name.as_str(), "plan" | "can-i") => {
            drop(fields.insert("actor".into(), json!(caller.actor)))
        }
        None if question.summary.is_some() => {
            return Err(bad_request("the body should be a JSON object").into());
        }
        _ => {}
    }
    Ok((question.ask)(caller.client, body).await?)
}
