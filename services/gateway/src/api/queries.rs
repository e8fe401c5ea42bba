//! `POST /v1/queries/NAME`: the bus's questions, as JSON. [`natron_schemas::calls`] says which can be asked.

use std::sync::LazyLock;

use axum::{
    Json,
    body::Body,
    response::{IntoResponse, Response},
};
use futures::{FutureExt, future::BoxFuture};
use natron_client::query_name;
use natron_schemas::{Call, Code, Failure, access::Intent, calls::names::*, codec};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::{Segment, read_json, text_of};
use crate::{
    caller::Caller,
    error::{Refusal, bad_request},
    reading::Readable,
};

pub struct Question {
    pub name: String,
    /// None for what only the command line needs, which the API does not promise.
    pub summary: Option<&'static str>,
    /// Of the body and of the answer.
    pub schemas: fn(&mut SchemaGenerator) -> [Schema; 2],
    /// Beside `read`, which its own kind of question checks. None where the coordinator judges.
    needs: Option<Right>,
    ask: Ask,
}

type Ask = fn(Caller, Value) -> BoxFuture<'static, Result<Response, Failure>>;

macro_rules! questions {
    (
        reads { $($read:ty => $a:ty: $a_subject:literal, $a_by:ident, $a_from:tt $(, $a_summary:literal)? $(, |$a_it:ident| $a_token:expr)?;)+ }
        passed { $($passed:ty => $b:ty: $b_subject:literal, $b_by:ident, $b_from:tt, $right:expr $(, $b_summary:literal)? $(, |$b_it:ident| $b_token:expr)?;)+ }
        bus_only $others:tt
    ) => {
        vec![$(read::<$read>(),)+ $(pass::<$passed>(),)+]
    };
}

pub static ALL: LazyLock<Vec<Question>> = LazyLock::new(|| natron_schemas::for_each_call!(questions));

/// A question that is answered within the caller's scope.
fn read<Q>() -> Question
where
    Q: Readable + Call<Reply: JsonSchema> + JsonSchema,
{
    let ask: Ask = |caller, body| {
        async move { Ok(Json(caller.read::<Q>(decode(body)?).await?).into_response()) }.boxed()
    };
    Question { ask, ..pass::<Q>() }
}

/// A question that goes to its service as it is.
fn pass<Q>() -> Question
where
    Q: Call<Reply: JsonSchema> + JsonSchema,
{
    Question {
        name: query_name(Q::ROUTE.unsigned()),
        summary: Q::ROUTE.http.and_then(|http| http.summary),
        needs: Q::ROUTE.http.and_then(|http| http.right),
        schemas: |generator| [generator.subschema_for::<Q>(), generator.subschema_for::<Q::Reply>()],
        ask: |caller, body| {
            async move { Ok(Json(caller.client.query::<Q>(&decode(body)?).await?).into_response()) }.boxed()
        },
    }
}

fn decode<Q: Call>(body: Value) -> Result<Q, Failure> {
    if body.is_object() {
        codec::decode(body.to_string().as_bytes())
    } else {
        serde_json::from_value(body).map_err(bad_request)
    }
}

pub async fn post(caller: Caller, name: Segment, body: Body) -> Result<Response, Refusal> {
    let name = text_of(name)?;
    let unknown =
        || Failure::new(Code::NotFound, format!("there is no query {name:.64}; see /v1/openapi.json"));
    let question = ALL.iter().find(|question| question.name == name).ok_or_else(unknown)?;
    if let Some(right) = question.needs {
        caller.client.can_i(Intent::Right(right)).await?.into_result()?;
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
    Ok((question.ask)(caller, body).await?)
}
