//! Signing people in with OpenID Connect: the authorisation code flow, with PKCE.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use natron_schemas::{Digest, Failure, Secret, access::Actor, code};
use openidconnect::{
    AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet, EndpointNotSet, EndpointSet,
    HttpRequest, HttpResponse, IssuerUrl, Nonce, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope,
    TokenResponse,
    core::{CoreAuthenticationFlow, CoreClient, CoreProviderMetadata},
};
use serde_json::Value;

use crate::settings::Oidc;

pub const CALLBACK: &str = "/login/callback";
const SECRET_VARIABLE: &str = "NATRON_OIDC_CLIENT_SECRET";

type Discovered = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

pub struct Provider {
    http: reqwest::Client,
    issuer: IssuerUrl,
    client_id: ClientId,
    client_secret: Option<ClientSecret>,
    redirect: RedirectUrl,
    scopes: Vec<String>,
    name_claim: String,
    groups_claim: String,
}

/// All that one attempt must remember is derived from a secret in a cookie, so any replica can finish it.
fn derived(seed: &Secret, purpose: &str) -> String {
    Digest::of(&(purpose, seed.expose())).0
}

impl Provider {
    pub fn new(settings: &Oidc, origin: &str) -> Result<Self, Failure> {
        let mistake = |why: String| Failure::new(code::BAD_CONFIG, format!("natron.http.oidc: {why}"));
        let secret = match &settings.client_secret_file {
            Some(path) => Some(
                std::fs::read_to_string(path)
                    .map_err(|error| mistake(format!("cannot read {}: {error}", path.display())))?,
            ),
            None => std::env::var(SECRET_VARIABLE).ok(),
        };
        let http = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(Duration::from_secs(15));
        Ok(Self {
            http: http.build().map_err(|error| mistake(error.to_string()))?,
            issuer: IssuerUrl::new(settings.issuer.clone())
                .map_err(|error| mistake(format!("`issuer`: {error}")))?,
            client_id: ClientId::new(settings.client_id.clone()),
            client_secret: secret.map(|secret| ClientSecret::new(secret.trim().into())),
            redirect: RedirectUrl::new(format!("{origin}{CALLBACK}"))
                .map_err(|error| mistake(error.to_string()))?,
            scopes: settings.scopes.clone().unwrap_or_else(|| vec!["email".into(), "profile".into()]),
            name_claim: settings.name_claim.clone().unwrap_or_else(|| "email".into()),
            groups_claim: settings.groups_claim.clone().unwrap_or_else(|| "groups".into()),
        })
    }

    /// Where to send the browser.
    pub async fn begin(&self, seed: &Secret) -> Result<String, Failure> {
        let [state, nonce, verifier] = ["state", "nonce", "verifier"].map(|purpose| derived(seed, purpose));
        let client = self.discover().await?;
        let (url, ..) = client
            .authorize_url(
                CoreAuthenticationFlow::AuthorizationCode,
                || CsrfToken::new(state),
                || Nonce::new(nonce),
            )
            .add_scopes(self.scopes.iter().filter(|scope| *scope != "openid").cloned().map(Scope::new))
            .set_pkce_challenge(PkceCodeChallenge::from_code_verifier_sha256(&PkceCodeVerifier::new(
                verifier,
            )))
            .url();
        Ok(url.into())
    }

    pub async fn finish(&self, seed: &Secret, state: &str, code: &str) -> Result<Actor, Failure> {
        if state != derived(seed, "state") {
            return Err(refused("it was begun in another browser or tab"));
        }
        let client = self.discover().await?;
        let exchange =
            client.exchange_code(AuthorizationCode::new(code.into())).map_err(causes).map_err(refused)?;
        let exchange = exchange.set_pkce_verifier(PkceCodeVerifier::new(derived(seed, "verifier")));
        let response = exchange.request_async(&|request| send(self.http.clone(), request)).await;
        let response = response.map_err(causes).map_err(refused)?;
        let token = response.id_token().ok_or_else(|| refused("the provider has sent no ID token"))?;
        token
            .claims(&client.id_token_verifier(), &Nonce::new(derived(seed, "nonce")))
            .map_err(causes)
            .map_err(refused)?;
        // The token has been verified. Its claims are read again, since their names are the operator's to choose.
        let payload =
            token.to_string().split('.').nth(1).and_then(|part| BASE64_URL_SAFE_NO_PAD.decode(part).ok());
        let claims = payload.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        actor_in(&claims, &self.name_claim, &self.groups_claim)
    }

    /// For each attempt, so that the provider's keys are never out of date.
    async fn discover(&self) -> Result<Discovered, Failure> {
        let found = CoreProviderMetadata::discover_async(self.issuer.clone(), &|request| {
            send(self.http.clone(), request)
        })
        .await;
        let away = |error| {
            Failure::new(
                code::UNAVAILABLE,
                format!("the identity provider cannot be used: {}", causes(error)),
            )
        };
        let (id, secret) = (self.client_id.clone(), self.client_secret.clone());
        Ok(CoreClient::from_provider_metadata(found.map_err(away)?, id, secret)
            .set_redirect_uri(self.redirect.clone()))
    }
}

async fn send(http: reqwest::Client, request: HttpRequest) -> Result<HttpResponse, reqwest::Error> {
    let response = http.execute(request.try_into()?).await?;
    let (status, headers) = (response.status(), response.headers().clone());
    let mut reply = HttpResponse::new(response.bytes().await?.into());
    (*reply.status_mut(), *reply.headers_mut()) = (status, headers);
    Ok(reply)
}

fn actor_in(claims: &Value, name_claim: &str, groups_claim: &str) -> Result<Actor, Failure> {
    let name = claims[name_claim].as_str().ok_or_else(|| {
        refused(format!(
            "the ID token has no claim `{name_claim}`; see `name_claim` and `scopes` in natron.http.oidc"
        ))
    })?;
    let verified = &claims["email_verified"];
    if name_claim == "email" && (verified == false || verified == "false") {
        return Err(refused("the provider has not verified your email address"));
    }
    Actor::check_name(name)?;
    let groups = &claims[groups_claim];
    let groups = groups
        .as_array()
        .map_or(std::slice::from_ref(groups), Vec::as_slice)
        .iter()
        .filter_map(Value::as_str);
    Ok(Actor { name: name.into(), aliases: groups.map(|group| format!("group:{group}")).collect() })
}

pub fn refused(why: impl std::fmt::Display) -> Failure {
    Failure::new(code::FORBIDDEN, format!("the sign-in has failed: {why}"))
}

fn causes(error: impl std::error::Error + Send + Sync + 'static) -> String {
    format!("{:#}", anyhow::Error::new(error))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_name_must_be_verified_and_cannot_pass_for_a_group() {
        let actor = |claims| actor_in(&claims, "email", "groups").ok();
        assert_eq!(actor(json!({"email": "a@example.org", "groups": "ops"})).unwrap().aliases, ["group:ops"]);
        assert_eq!(actor(json!({"email": "a@example.org", "email_verified": false})), None);
        assert_eq!(actor(json!({"email": "group:ops"})), None);
        assert_eq!(actor(json!({"sub": "1"})), None);
    }
}
