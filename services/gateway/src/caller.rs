//! Who is asking.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    extract::{ConnectInfo, FromRequestParts},
    http::{header::AUTHORIZATION, request::Parts},
};
use natron_client::{Client, digest_of};
use natron_schemas::{
    Digest, Failure, JobId, Secret,
    access::Actor,
    code,
    internal::gateway::{Authenticate, Identity, Recall},
};

use crate::{app::App, error::Refusal};

const COORDINATOR_TIMEOUT: Duration = Duration::from_secs(5);

/// As an extractor, it takes only a bearer token: no cookie opens the API, so no other site can call it.
#[derive(Clone)]
pub struct Caller {
    pub app: Arc<App>,
    pub actor: Actor,
    /// It acts as the caller.
    pub client: Client,
    /// Of its token or session.
    pub digest: Digest,
    may_read: Result<(), Failure>,
}

impl FromRequestParts<Arc<App>> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Refusal> {
        Ok(Self::authenticate(app, parts, bearer_token(parts)).await?)
    }
}

pub fn bearer_token(parts: &Parts) -> Option<Secret> {
    let (scheme, token) = parts.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| Secret::new(token.trim()))
}

/// Strangers are counted by address, apart from callers who are known.
pub fn check_strangers_rate(app: &App, parts: &Parts) -> Result<(), Failure> {
    let address = parts.extensions.get::<ConnectInfo<SocketAddr>>().map(|peer| peer.ip());
    app.limits.check_rate(&format!("address:{address:?}"))
}

impl Caller {
    /// Asked anew each time, so that a token stops working when it is revoked.
    pub async fn authenticate(
        app: &Arc<App>,
        parts: &Parts,
        secret: Option<Secret>,
    ) -> Result<Self, Failure> {
        let digest = secret.as_ref().map(digest_of);
        let identity = match (digest.clone(), &app.local_user) {
            (None, _) => None,
            (Some(digest), None) => {
                app.bus.call_within(&Authenticate { digest }, COORDINATOR_TIMEOUT).await?
            }
            // The bus lets this user read all of it in any case.
            (Some(digest), Some(user)) => {
                user.has_session(&digest).then(|| Identity { actor: user.actor.clone(), may_read: Ok(()) })
            }
        };
        let Some((Identity { actor, may_read }, digest)) = identity.zip(digest) else {
            check_strangers_rate(app, parts)?;
            let message = match secret {
                Some(_) => "the token is unknown, revoked or expired",
                None => "send a token from `natron token create` as `Authorization: Bearer`",
            };
            return Err(Failure::new(code::UNAUTHENTICATED, message));
        };
        app.limits.check_rate(&actor.name)?;
        Ok(Self {
            app: app.clone(),
            client: Client::on(app.bus.acting_as(actor.clone())),
            actor,
            digest,
            may_read,
        })
    }

    pub fn check_read(&self) -> Result<(), Failure> {
        self.may_read.clone()
    }

    /// Everyone may follow their own jobs.
    pub async fn check_job(&self, job: &str) -> Result<JobId, Failure> {
        let unknown = || {
            Failure::new(code::NOT_FOUND, format!("there is no job {job:.64}; jobs are kept for seven days"))
        };
        let id: JobId = job.parse().map_err(|_| unknown())?;
        if self.app.local_user.is_some() {
            return self.client.jobs(Some(id.clone())).await?.pop().map(|_| id).ok_or_else(unknown);
        }
        match self.client.query(&Recall { job: id.clone() }).await? {
            Some(known) if known.actor.as_ref() == Some(&self.actor.name) => Ok(id),
            known => self.check_read().and(known.map(|_| id).ok_or_else(unknown)),
        }
    }
}
