//! Instance metadata, version 2. `/latest` is that of Natron's own host, and `/instances/ID/latest` that of a guest.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, put};

use super::cloud::Cloud;
use super::identity::INSTANCE_ROLE;
use super::server::{answer, header};
use super::{AwsError, Call, Core, Params};

const TOKEN: &str = "sim-metadata-token";

pub(super) fn router() -> Router<Arc<Core>> {
    Router::new()
        .route("/latest/{*path}", get(of_own_host))
        .route("/instances/{id}/latest/{*path}", get(of_guest))
        .route_layer(from_fn(demand_token))
        .route("/latest/api/token", put(token))
        .route("/instances/{id}/latest/api/token", put(token))
}

async fn token(headers: HeaderMap) -> Response {
    const LIFETIME: &str = "x-aws-ec2-metadata-token-ttl-seconds";
    match header(&headers, LIFETIME) {
        Some(seconds) => ([(LIFETIME, seconds)], TOKEN).into_response(),
        None => StatusCode::BAD_REQUEST.into_response(),
    }
}

async fn demand_token(request: Request, next: Next) -> Response {
    match header(request.headers(), "x-aws-ec2-metadata-token") {
        Some(TOKEN) => next.run(request).await,
        _ => StatusCode::UNAUTHORIZED.into_response(),
    }
}

async fn of_own_host(State(core): State<Arc<Core>>, Path(path): Path<String>) -> Response {
    match path.strip_prefix("meta-data/iam/security-credentials").map(|role| role.trim_matches('/')) {
        Some("") => INSTANCE_ROLE.into_response(),
        Some(INSTANCE_ROLE) => {
            let issue = |cloud: &mut Cloud, _: &Call, refusal: Option<AwsError>| {
                let lifetime = cloud.shared.behaviour.credential_lifetime;
                refusal
                    .map_or_else(|| Ok(cloud.identities.instance_role_credentials(lifetime).to_string()), Err)
            };
            let status = |error: AwsError| StatusCode::from_u16(error.status).unwrap_or_default();
            let call = Call::new(["", "", "imds"], "Metadata", Params::default());
            answer(core, call, issue, |_, reply| reply.map_err(status).into_response()).await
        }
        _ => StatusCode::NOT_FOUND.into_response(),
    }
}

async fn of_guest(
    State(core): State<Arc<Core>>,
    Path((id, path)): Path<(String, String)>,
) -> Result<Vec<u8>, StatusCode> {
    let value = core.with(|cloud| {
        let instance = cloud.instance_mut(&id)?;
        let shows_tags = instance.request.get("MetadataOptions.InstanceMetadataTags") == Some("enabled");
        match path.as_str() {
            "user-data" => Some(instance.user_data.clone()),
            "meta-data/ami-launch-index" => Some(instance.launch_index.to_string().into()),
            "meta-data/instance-id" => Some(id.clone().into()),
            _ => {
                let tag = path.strip_prefix("meta-data/tags/instance/").filter(|_| shows_tags)?;
                instance.tags.get(tag).cloned().map(Into::into)
            }
        }
    });
    value.ok_or(StatusCode::NOT_FOUND)
}
