//! The only way to DigitalOcean: a client for one account, with the broker's token.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use natron_bus::{Bus, backoff, lock, metrics};
use natron_schemas::{
    Audience, Digest, Driver, Failure, Placement, Secret, Site, Time,
    broker::{CloudCredentials, Want},
    code,
    digitalocean::EVERY_REGION,
};
use reqwest::{Method, StatusCode, Url, redirect::Policy};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use crate::{
    error::{self, Class, QUOTA_SPENT, THROTTLED, UNAUTHORIZED},
    limits::Limits,
    request::Request,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(45);
/// Short, because a create that meets a dead connection has an unknown outcome, which takes minutes to settle.
const KEEP_CONNECTIONS_FOR: Duration = Duration::from_secs(10);
/// How long one call goes on trying. A command that still fails goes back to its queue.
const PATIENCE_WHEN_THROTTLED: Duration = Duration::from_secs(150);
const PATIENCE_WITHOUT_REPLY: Duration = Duration::from_secs(5);
/// Most reads are for a question, which has no queue to go back to.
const PATIENCE_FOR_READS: Duration = Duration::from_secs(10);
const PER_PAGE: u32 = 200;

pub struct Connector {
    bus: Bus,
    http: reqwest::Client,
    /// By provider.
    sessions: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Option<Session>>>>>,
    /// By the digest of the token.
    limits: Mutex<HashMap<Digest, Arc<Limits>>>,
}

#[derive(Clone)]
struct Session {
    account: String,
    root: Url,
    token: Secret,
    limits: Arc<Limits>,
    fetched: Instant,
    renew: Time,
}

/// A team, and the provider that reaches it. Regions are only a field of its droplets.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Account {
    pub provider: String,
    pub id: String,
}

#[derive(Clone)]
pub struct Api {
    connector: Arc<Connector>,
    pub account: Account,
}

impl Connector {
    pub fn new(bus: Bus) -> anyhow::Result<Arc<Self>> {
        let http = reqwest::Client::builder()
            .user_agent(concat!("natron/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(CALL_TIMEOUT)
            .pool_idle_timeout(KEEP_CONNECTIONS_FOR)
            .redirect(Policy::none())
            .build()?;
        Ok(Arc::new(Self { bus, http, sessions: Mutex::default(), limits: Mutex::default() }))
    }

    /// Each call checks that the provider still leads to this account.
    pub fn to(self: &Arc<Self>, account: Account) -> Api {
        Api { connector: self.clone(), account }
    }

    pub fn at(self: &Arc<Self>, placement: &Placement) -> Api {
        self.to(Account { provider: placement.provider.clone(), id: placement.account.clone() })
    }

    /// Asks the broker where the provider leads today, so that an edit of its file counts at once.
    pub async fn locate(self: &Arc<Self>, site: &Site, account: Option<String>) -> Result<Api, Failure> {
        let session = self.session(&site.provider, Some(Instant::now())).await?;
        let id = account.unwrap_or_else(|| session.account.clone());
        let api = self.to(Account { provider: site.provider.clone(), id });
        api.check_account(&session).map(|()| api)
    }

    /// One task at a time asks the broker about a provider, and the others share its answer.
    async fn session(&self, provider: &str, newer_than: Option<Instant>) -> Result<Session, Failure> {
        let arrived = Instant::now();
        let slot = lock(&self.sessions).entry(provider.into()).or_default().clone();
        let mut slot = slot.lock().await;
        let is_usable = |session: &&Session| {
            let is_current = Time::now() < session.renew || session.fetched >= arrived;
            is_current && newer_than.is_none_or(|moment| session.fetched > moment)
        };
        if let Some(session) = slot.as_ref().filter(is_usable) {
            return Ok(session.clone());
        }
        let site =
            Site { driver: Driver::Digitalocean, provider: provider.into(), region: EVERY_REGION.into() };
        let CloudCredentials { account, secret: token, endpoint, renew, .. } =
            self.bus.ask_broker(Audience::Executor, Want::Cloud(site)).await?;
        let no_url =
            || Failure::new(code::BAD_CONFIG, format!("the `api_root` of provider {provider} is no URL"));
        let root = endpoint.and_then(|root| root.parse().ok()).ok_or_else(no_url)?;
        let limits = lock(&self.limits).entry(Digest::of(&token)).or_default().clone();
        Ok(slot.insert(Session { account, root, token, limits, fetched: Instant::now(), renew }).clone())
    }
}

impl Api {
    /// Sends the request when its turn has come, and again after a passing fault if that is safe.
    pub async fn call(&self, request: &Request) -> Result<Value, Failure> {
        let (mut failures, mut first_failure) = (0, None);
        loop {
            let failure = match self.call_once(request, async { Ok(()) }).await {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            failures += 1;
            let patience = match Class::of(&failure) {
                _ if failure.is(QUOTA_SPENT) => Duration::ZERO,
                _ if failure.is(THROTTLED) => PATIENCE_WHEN_THROTTLED,
                Class::NotYet | Class::OutcomeUnknown if request.method == Method::GET => PATIENCE_FOR_READS,
                Class::NotYet => PATIENCE_WITHOUT_REPLY,
                Class::OutcomeUnknown if request.is_repeatable() => PATIENCE_WITHOUT_REPLY,
                Class::OutcomeUnknown | Class::Missing | Class::Refused => Duration::ZERO,
            };
            if first_failure.get_or_insert_with(Instant::now).elapsed() >= patience {
                return Err(failure);
            }
            tracing::debug!("will try again: {failure}");
            sleep(backoff(failures, Duration::from_millis(200), Duration::from_secs(5))).await;
        }
    }

    /// Has the request's effect at most once. `last_step` runs when nothing is left to wait for, and can call it off.
    pub async fn call_once(
        &self,
        request: &Request,
        last_step: impl Future<Output = Result<(), Failure>>,
    ) -> Result<Value, Failure> {
        let session = self.session(None).await?;
        let _turn = session.limits.take_turn(&request.method).await?;
        last_step.await?;
        match self.exchange(&session, request).await {
            // The provider may have been given a new token since.
            Err(failure) if failure.is(UNAUTHORIZED) => match self.session(Some(session.fetched)).await? {
                renewed if renewed.token != session.token => self.exchange(&renewed, request).await,
                _ => Err(failure),
            },
            outcome => outcome,
        }
    }

    /// What the reply holds under `key`.
    pub async fn fetch<T: DeserializeOwned>(
        &self,
        request: &Request,
        key: &'static str,
    ) -> Result<T, Failure> {
        field(&mut self.call(&request.expecting(key)).await?, key)
    }

    /// The items under `key`, from every page.
    ///
    /// Pages are asked for by number, so that the token goes to `api_root` and nowhere else.
    pub async fn all<T: DeserializeOwned>(
        &self,
        request: &Request,
        key: &'static str,
    ) -> Result<Vec<T>, Failure> {
        let page = async |number: u32| {
            self.call(&request.expecting(key).with("per_page", PER_PAGE).with("page", number)).await
        };
        let (mut items, mut total) = (Vec::<Value>::new(), None);
        for number in 1.. {
            let mut reply = page(number).await?;
            let here: Vec<Value> = field::<Option<_>>(&mut reply, key)?.unwrap_or_default();
            // A deletion moves later items forward, onto a page that has been read.
            if total.replace(reply["meta"]["total"].take()).is_some_and(|before| Some(before) != total) {
                items.extend(field::<Option<Vec<_>>>(&mut page(number - 1).await?, key)?.unwrap_or_default());
            }
            let is_last = here.is_empty() || !reply["links"]["pages"]["next"].is_string();
            items.extend(here);
            if is_last {
                break;
            }
        }
        let mut seen = HashSet::new();
        items.retain(|item| item.get("id").is_none_or(|id| seen.insert(id.to_string())));
        serde_json::from_value(items.into()).map_err(|cause| error::unreadable(key, cause))
    }

    async fn exchange(&self, session: &Session, request: &Request) -> Result<Value, Failure> {
        let action = format!("{} {}", request.method, request.route);
        let no_url = || Failure::new(code::BAD_REQUEST, format!("{action} needs a name or an id"));
        let url = request.url(&session.root).ok_or_else(no_url)?;
        let asked = format!("{} {} for provider {}", request.method, url.path(), self.account.provider);
        let mut sending =
            self.connector.http.request(request.method.clone(), url).bearer_auth(session.token.expose());
        if let Some(body) = &request.body {
            sending = sending.json(body);
        }
        let exchange = async {
            let broken = |cause| error::from_transport(&asked, &cause);
            let reply = sending.send().await.map_err(broken)?;
            let status = reply.status();
            session.limits.observe(status, reply.headers());
            let body = serde_json::from_slice::<Value>(&reply.bytes().await.map_err(broken)?);
            match (status, body) {
                (StatusCode::NO_CONTENT, _) if request.expects_no_content() => Ok(Value::Null),
                // DigitalOcean's own 404 has a body. That of something in between says nothing of the resource.
                (StatusCode::NOT_FOUND, Err(cause)) => Err(error::not_whole(&asked, status, cause)),
                (_, body) if !status.is_success() => {
                    Err(error::from_status(&asked, status, body.unwrap_or_default()["message"].as_str()))
                }
                _ if request.expects_no_content() => {
                    Err(error::not_whole(&asked, status, "it should be a 204"))
                }
                (_, Ok(body)) if request.expected.is_some_and(|field| body.get(field).is_none()) => {
                    Err(error::not_whole(&asked, status, "it is another document"))
                }
                (_, body) => body.map_err(|cause| error::not_whole(&asked, status, cause)),
            }
        };
        let sent = Instant::now();
        let outcome = exchange.instrument(tracing::info_span!("digitalocean", action)).await;
        let ending = match &outcome {
            Ok(_) => "ok",
            Err(failure) if failure.is(THROTTLED) => "throttled",
            Err(_) => "error",
        };
        metrics::CLOUD_CALL_SECONDS.record(["digitalocean", &action, ending], sent.elapsed().as_secs_f64());
        outcome
    }

    async fn session(&self, newer_than: Option<Instant>) -> Result<Session, Failure> {
        let provider = &self.account.provider;
        let mut session = self.connector.session(provider, newer_than).await?;
        if self.check_account(&session).is_err() {
            session = self.connector.session(provider, Some(session.fetched)).await?;
        }
        self.check_account(&session).map(|()| session)
    }

    fn check_account(&self, session: &Session) -> Result<(), Failure> {
        let (Account { provider, id }, found) = (&self.account, &session.account);
        if id == found {
            return Ok(());
        }
        let message = format!(
            "provider {provider} now leads to team {found}, not to team {id}. Restore its `personal_access_token`."
        );
        Err(Failure::new(code::WRONG_ACCOUNT, message))
    }
}

/// A reply that lacks the field is unreadable, and never taken as empty.
pub fn field<T: DeserializeOwned>(reply: &mut Value, key: &str) -> Result<T, Failure> {
    let value = reply.get_mut(key).ok_or_else(|| error::unreadable(key, "it is absent"))?;
    serde_json::from_value(value.take()).map_err(|cause| error::unreadable(key, cause))
}
