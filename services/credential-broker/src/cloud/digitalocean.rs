//! DigitalOcean: a token, and the team that it belongs to.

use natron_schemas::{Failure, Secret, Time, broker::CloudCredentials, code};
use reqwest::StatusCode;
use serde_json::Value;

use super::{LASTING, Login, refusal};
use crate::{cache::Lease, root_cause};

pub const SETTINGS: &[&str] = &["personal_access_token", "api_root"];

const API_ROOT: &str = "https://api.digitalocean.com/v2";

pub async fn credentials(login: &Login) -> Result<Lease<CloudCredentials>, Failure> {
    let token = login.get("personal_access_token");
    let token = token.ok_or_else(|| Failure::new(code::BAD_CONFIG, "it has no `personal_access_token`"))?;
    let root = login.get("api_root").unwrap_or(API_ROOT).trim_end_matches('/');
    let unreachable = |error: reqwest::Error| {
        refusal(format!(
            "could not reach DigitalOcean: {}; check `api_root` and the network",
            root_cause(&error)
        ))
    };
    let client = reqwest::Client::builder().build().map_err(unreachable)?;
    let reply = client.get(format!("{root}/account")).bearer_auth(token).send().await.map_err(unreachable)?;
    let status = reply.status();
    if !status.is_success() {
        let remedy = match status {
            StatusCode::UNAUTHORIZED => "check `personal_access_token`",
            StatusCode::FORBIDDEN => "give the token the scope account:read",
            StatusCode::NOT_FOUND => "check `api_root`",
            _ => "try again later",
        };
        return Err(refusal(format!("DigitalOcean answered {status} when asked for the account; {remedy}")));
    }
    let body: Value = reply.json().await.unwrap_or_default();
    // Droplets belong to the team, whichever member's token made them.
    let account = body["account"]["team"]["uuid"].as_str().or(body["account"]["uuid"].as_str());
    let value = CloudCredentials {
        account: account.ok_or_else(|| refusal("DigitalOcean named no account; check `api_root`"))?.into(),
        access_key: Secret::default(),
        secret: Secret::new(token),
        session_token: None,
        renew: Time::default(),
        endpoint: Some(root.into()),
    };
    Ok(Lease::expiring(value, LASTING))
}
