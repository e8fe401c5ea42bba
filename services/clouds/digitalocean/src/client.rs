//! The only way to DigitalOcean: a client for one account, with the broker's token.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::FutureExt;
use natron_bus::{Bus, lock};
use natron_cloud::{
    Cloud, Connector, Session,
    rest::{self, Request},
};
use natron_schemas::{Code, Digest, Failure, Placement, Site, internal::broker::CloudCredentials};
use reqwest::Url;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{error::DIGITALOCEAN, limits::Limits};

const CALL_TIMEOUT: Duration = Duration::from_secs(45);
const KEEP_CONNECTIONS_FOR: Duration = Duration::from_secs(10);
const THROTTLE_TIMEOUT: Duration = Duration::from_secs(150);
const PER_PAGE: u32 = 200;

pub struct Clients {
    pub connector: Connector<(Url, Arc<Limits>)>,
    http: reqwest::Client,
}

#[derive(Clone)]
pub struct Api {
    clients: Arc<Clients>,
    /// A team in every region, since regions are only a field of its droplets.
    pub account: Placement,
}

impl Clients {
    pub fn new(cloud: &'static Cloud, bus: Bus) -> anyhow::Result<Arc<Self>> {
        let http = rest::client(CALL_TIMEOUT, KEEP_CONNECTIONS_FOR).build()?;
        let limits_by_token = Mutex::<HashMap<Digest, Arc<Limits>>>::default();
        let connect = move |Site { provider, .. }: &Site, credentials: &CloudCredentials| {
            let no_url =
                || Failure::new(Code::BadConfig, format!("the `api_root` of provider {provider} is no URL"));
            let root = credentials.endpoint.as_ref().and_then(|root| root.parse().ok()).ok_or_else(no_url)?;
            Ok((root, lock(&limits_by_token).entry(Digest::of(&credentials.secret)).or_default().clone()))
        };
        Ok(Arc::new(Self { connector: Connector::new(cloud, bus, THROTTLE_TIMEOUT, connect), http }))
    }

    pub fn to(self: &Arc<Self>, placement: &Placement) -> Api {
        Api { clients: self.clone(), account: placement.listed_under().in_account(&placement.account) }
    }
}

impl Api {
    /// Sends the request when its turn has come, and again after a passing fault if that is safe.
    pub async fn call(&self, request: &Request) -> Result<Value, Failure> {
        self.call_after(async { Ok(()) }, request).await
    }

    /// `before_sending` runs once, when nothing is left to wait for.
    pub async fn call_after(
        &self,
        before_sending: impl Future<Output = Result<(), Failure>> + Send,
        request: &Request,
    ) -> Result<Value, Failure> {
        let before_sending = &before_sending.boxed().shared();
        let attempt = |session: Session<(Url, Arc<Limits>)>| {
            async move {
                let _turn = session.client.1.take_turn(&request.method).await?;
                before_sending.clone().await?;
                self.exchange(&session, request).await
            }
            .boxed()
        };
        self.clients.connector.call(&self.account, request.repeat, &attempt).await
    }

    /// What the reply holds under `key`.
    pub async fn fetch<T: DeserializeOwned>(
        &self,
        request: &Request,
        key: &'static str,
    ) -> Result<T, Failure> {
        let request = request.clone().expecting(key);
        DIGITALOCEAN.answer(&request, &mut self.call(&request).await?)
    }

    /// The items under `key`, from every page.
    ///
    /// Pages are asked for by number, so that the token goes to `api_root` and nowhere else.
    pub async fn all<T: DeserializeOwned>(
        &self,
        request: &Request,
        key: &'static str,
    ) -> Result<Vec<T>, Failure> {
        let request = &request.clone().expecting(key).with("per_page", PER_PAGE);
        let page = async |number: u32| self.call(&request.clone().with("page", number)).await;
        let items_of = |reply: &mut Value| -> Result<Vec<Value>, Failure> {
            Ok(DIGITALOCEAN.answer::<_, Option<_>>(request, reply)?.unwrap_or_default())
        };
        let mut items = Vec::<Value>::new();
        let mut total = None;
        for number in 1.. {
            let mut reply = page(number).await?;
            let here = items_of(&mut reply)?;
            // A deletion moves later items forward, onto a page that has been read.
            if total.replace(reply["meta"]["total"].take()).is_some_and(|before| Some(before) != total) {
                items.extend(items_of(&mut page(number - 1).await?)?);
            }
            let is_last = here.is_empty() || !reply["links"]["pages"]["next"].is_string();
            items.extend(here);
            if is_last {
                break;
            }
        }
        let mut seen = HashSet::new();
        items.retain(|item| item.get("id").is_none_or(|id| seen.insert(id.to_string())));
        serde_json::from_value(items.into())
            .map_err(|cause| DIGITALOCEAN.unreadable(&request.describe(), cause))
    }

    async fn exchange(
        &self,
        session: &Session<(Url, Arc<Limits>)>,
        request: &Request,
    ) -> Result<Value, Failure> {
        let (root, limits) = &session.client;
        let sending =
            request.build(&self.clients.http, root)?.bearer_auth(session.credentials.secret.expose());
        let asked = format!(
            "{} {} for provider {}",
            request.method,
            request.url(root)?.path(),
            self.account.provider
        );
        let exchange = async {
            let reply = sending.send().await.inspect(|reply| limits.observe(reply.status(), reply.headers()));
            DIGITALOCEAN.read(request, &asked, reply).await
        };
        self.clients.connector.measure(&self.account, &request.action(), exchange).await
    }
}
