//! `POST /v1/hooks/NAME`: an event from another system, for the reactor's rules.

use std::{path::Path, sync::Arc};

use aws_lc_rs::hmac;
use axum::{
    Json,
    body::Body,
    extract::State,
    http::{StatusCode, request::Parts},
};
use natron_schemas::{
    Code, Digest, Failure, Time,
    access::{Intent, Right},
    codec,
    hook::{self, HookEvent},
};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Segment, text_of};
use crate::{
    app::App,
    caller::{Caller, bearer_token, check_strangers_rate},
    error::{Refusal, bad_request},
    limits::read_body,
};

const SIGNATURE: &str = "x-hub-signature-256";
const DELIVERY_KEYS: [&str; 2] = ["idempotency-key", "x-github-delivery"];

#[derive(Serialize, JsonSchema)]
pub struct StoredHook {
    tag: String,
    /// The same for a repeated delivery.
    id: Digest,
}

pub async fn post(
    State(app): State<Arc<App>>,
    name: Segment,
    parts: Parts,
    body: Body,
) -> Result<(StatusCode, Json<StoredHook>), Refusal> {
    let name = text_of(name)?;
    hook::check_name(&name).map_err(bad_request)?;
    let (sender, body) = match (bearer_token(&parts), parts.headers.get(SIGNATURE)) {
        (None, Some(signature)) => {
            check_strangers_rate(&app, &parts)?;
            let body = read_body(body, hook::MAX_BYTES).await?;
            check_signature(&app, &name, signature.as_bytes(), &body).await?;
            (None, body)
        }
        (token, _) => {
            let caller = Caller::authenticate(&app, &parts, token).await?;
            caller.client.can_i(Intent::Right(Right::Hook)).await?.into_result()?;
            (Some(caller.actor.name), read_body(body, hook::MAX_BYTES).await?)
        }
    };
    let data =
        super::parse_json(&body).map_err(|failure| failure.context("send a hook as application/json"))?;
    // With the sender in it, nobody can use up another's key.
    let key = DELIVERY_KEYS.iter().find_map(|name| parts.headers.get(*name).filter(|key| !key.is_empty()));
    let key = key.map_or_else(|| natron_bus::unique_id().into_bytes(), |key| key.as_bytes().to_vec());
    let event = HookEvent { id: Digest::of(&(&name, &sender, key)), name, data, sender, time: Time::now() };
    // What nests too deeply for the reactor is refused while its sender can still be told.
    codec::decode::<HookEvent>(&codec::encode(&event))?;
    app.bus.publish(&event).await?;
    Ok((StatusCode::ACCEPTED, Json(StoredHook { tag: format!("hook/{}", event.name), id: event.id })))
}

/// A stranger is not told which hooks have secrets.
async fn check_signature(app: &App, name: &str, header: &[u8], body: &[u8]) -> Result<(), Failure> {
    let signature = header.strip_prefix(b"sha256=").and_then(|digits| hex::decode(digits).ok());
    if let Some((hook, signature)) = app.settings.hooks.get(name).zip(signature) {
        let secret = read_secret(&hook.secret_file).await.map_err(|failure| {
            tracing::error!("{failure}");
            Failure::new(Code::Unavailable, "the hook's secret cannot be read; see the gateway's log")
        })?;
        if hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), body, &signature).is_ok() {
            return Ok(());
        }
    }
    let message =
        format!("the signature is not that of this body under natron.http.hooks.{name}.secret_file");
    Err(Failure::new(Code::Unauthenticated, message))
}

/// Read for each delivery, so that a new secret needs no restart.
pub async fn read_secret(path: &Path) -> Result<String, Failure> {
    let refuse = |why: &str| {
        Failure::new(Code::UnreadableFile, format!("a hook's secret_file {}: {why}", path.display()))
    };
    let text = tokio::fs::read_to_string(path).await.map_err(|error| refuse(&error.to_string()))?;
    Some(text.trim_start_matches('\u{feff}').trim().to_owned())
        .filter(|it| !it.is_empty())
        .ok_or_else(|| refuse("it is empty"))
}
