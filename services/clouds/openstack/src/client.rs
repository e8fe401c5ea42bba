//! The only way to OpenStack: a client for one project in one region, with the broker's token.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::FutureExt;
use moka::future::Cache;
use natron_bus::Bus;
use natron_cloud::{Cloud, Connector, Repeat, Session, rest::if_present};
use natron_schemas::{Code, Digest, Failure, Placement, Site, internal::broker::CloudCredentials};
use reqwest::{Method, RequestBuilder, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::{
    error::{OPENSTACK, mistake},
    http,
    service::{Request, Service, is_version},
};

const THROTTLE_TIMEOUT: Duration = Duration::from_secs(60);
/// For each project. Reads and changes queue apart, so that a listing does not wait behind a thousand creates.
const IN_FLIGHT: usize = 8;
/// The latest microversion 2.x that Natron knows. Older clouds get their own latest.
const MICROVERSION: u32 = 79;
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);

struct Turns {
    reads: Semaphore,
    changes: Semaphore,
}

pub struct Clients {
    pub connector: Connector<reqwest::Client>,
    turns: Cache<String, Arc<Turns>>,
    /// By Nova's root. 0 is a Nova without microversions.
    microversions: Cache<Url, u32>,
}

#[derive(Clone)]
pub struct Api {
    clients: Arc<Clients>,
    pub placement: Placement,
}

impl Clients {
    pub fn new(cloud: &'static Cloud, bus: Bus) -> Arc<Self> {
        // Reading the system's certificates for each new token would be slow.
        let by_trust = Mutex::new(HashMap::new());
        let connect = move |_: &Site, credentials: &CloudCredentials| {
            let mut known = natron_bus::lock(&by_trust);
            known
                .entry(Digest::of(&credentials.tls))
                .or_insert_with(|| http::client(&credentials.tls))
                .clone()
        };
        Arc::new(Self {
            connector: Connector::new(cloud, bus, THROTTLE_TIMEOUT, connect),
            turns: Cache::builder().time_to_idle(REMEMBERED_FOR).build(),
            microversions: Cache::builder().time_to_live(REMEMBERED_FOR).build(),
        })
    }

    pub fn to(self: &Arc<Self>, placement: &Placement) -> Api {
        Api { clients: self.clone(), placement: placement.clone() }
    }
}

impl Api {
    /// The whole reply. The request is sent again after a passing fault, if that is safe.
    pub async fn call(&self, request: &Request) -> Result<Value, Failure> {
        self.call_after(async { Ok(()) }, request).await
    }

    /// `before_sending` runs once, when nothing is left to wait for.
    pub async fn call_after(
        &self,
        before_sending: impl Future<Output = Result<(), Failure>> + Send,
        request: &Request,
    ) -> Result<Value, Failure> {
        let new = async {
            Arc::new(Turns { reads: Semaphore::new(IN_FLIGHT), changes: Semaphore::new(IN_FLIGHT) })
        };
        let turns = self.clients.turns.get_with(self.placement.partition(), new).await;
        let queue = if request.method == Method::GET { &turns.reads } else { &turns.changes };
        let before_sending = &before_sending.boxed().shared();
        let attempt = |session: Session<reqwest::Client>| {
            async move {
                let sending = self.build(&session, request).await?;
                let _turn = queue.acquire().await;
                before_sending.clone().await?;
                self.exchange(sending, request).await
            }
            .boxed()
        };
        self.clients.connector.call(&self.placement, request.repeat, &attempt).await
    }

    /// The request's answer.
    pub async fn fetch<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Failure> {
        OPENSTACK.answer(request, &mut self.call(request).await?)
    }

    /// The items of every page.
    ///
    /// Only the marker is taken from a link: behind a proxy its host is often wrong, and the token must not go there.
    pub async fn all<T: DeserializeOwned>(&self, request: &Request) -> Result<Vec<T>, Failure> {
        let mut items = Vec::new();
        let mut markers = HashSet::new();
        let mut reply = self.call(request).await?;
        loop {
            items.extend(OPENSTACK.answer::<_, Vec<T>>(request, &mut reply)?);
            let Some(link) = next_page(&reply, request.answer.unwrap_or_default()) else { return Ok(items) };
            let marker = marker_of(link).filter(|marker| markers.insert(marker.clone()));
            let unreadable = |cause| OPENSTACK.unreadable(&request.describe(), cause);
            let marker = marker.ok_or_else(|| unreadable("its pages lead nowhere"))?;
            reply = if_present(self.call(&request.clone().with("marker", &marker)).await)
                .or_else(|failure| if failure.is(Code::RequestRefused) { Ok(None) } else { Err(failure) })?
                .ok_or_else(|| unreadable("an item went while its pages were read"))?;
        }
    }

    /// What clouds.yaml says of the project's networks.
    pub async fn network_roles(&self) -> Result<BTreeMap<String, Vec<String>>, Failure> {
        let attempt = |session: Session<reqwest::Client>| {
            async move { Ok(session.credentials.network_roles.clone()) }.boxed()
        };
        self.clients.connector.call(&self.placement, Repeat::Read, &attempt).await
    }

    /// The x of the microversion 2.x that requests to Nova have.
    pub async fn microversion(&self) -> Result<u32, Failure> {
        let attempt = |session| async move { self.negotiated(&session).await }.boxed();
        self.clients.connector.call(&self.placement, Repeat::Read, &attempt).await
    }

    async fn build(
        &self,
        session: &Session<reqwest::Client>,
        request: &Request,
    ) -> Result<RequestBuilder, Failure> {
        let root = self.root(session, request.service)?;
        let mut sending = signed(session, request.build(&session.client, &root)?);
        if request.service == Service::Compute {
            let minor = self.negotiated(session).await?;
            if minor > 0 {
                sending = sending
                    .header("openstack-api-version", format!("compute 2.{minor}"))
                    .header("x-openstack-nova-api-version", format!("2.{minor}"));
            }
        }
        Ok(sending)
    }

    fn root(&self, session: &Session<reqwest::Client>, service: Service) -> Result<Url, Failure> {
        let (name, Placement { provider, region, .. }) = (service.name(), &self.placement);
        let lacking = || {
            let message = format!("the catalogue of provider {provider} has no {name} service in {region}");
            Failure::new(Code::Unsupported, message)
        };
        let listed = session.credentials.other_endpoints.get(name).ok_or_else(lacking)?;
        service.root(listed).ok_or_else(|| mistake(format!("the {name} endpoint {listed:?} is no URL")))
    }

    async fn negotiated(&self, session: &Session<reqwest::Client>) -> Result<u32, Failure> {
        let root = self.root(session, Service::Compute)?;
        let known = self.clients.microversions.try_get_with_by_ref(&root, self.negotiate(session, &root));
        known.await.map_err(Arc::unwrap_or_clone)
    }

    async fn negotiate(&self, session: &Session<reqwest::Client>, root: &Url) -> Result<u32, Failure> {
        let segments: Vec<_> = root.path().split('/').collect();
        let end = segments.iter().rposition(|segment| is_version(segment)).unwrap_or_default();
        let mut url = root.clone();
        url.set_path(&format!("{}/", segments[..=end].join("/")));
        let request = Service::Compute.get("version", "version");
        let reply = self.exchange(signed(session, session.client.get(url)), &request).await?;
        let minor = |field| reply["version"][field].as_str()?.strip_prefix("2.")?.parse::<u32>().ok();
        Ok(minor("version").unwrap_or(0).min(MICROVERSION).max(minor("min_version").unwrap_or(0)))
    }

    async fn exchange(&self, sending: RequestBuilder, request: &Request) -> Result<Value, Failure> {
        let service = request.service.name();
        let provider = &self.placement.provider;
        let asked = format!("{} ({service}, provider {provider})", request.describe());
        let exchange = async { OPENSTACK.read(request, &asked, sending.send().await).await };
        self.clients.connector.measure(&self.placement, &request.action(), exchange).await
    }
}

fn signed(session: &Session<reqwest::Client>, sending: RequestBuilder) -> RequestBuilder {
    sending.header("accept", "application/json").header("x-auth-token", session.credentials.secret.expose())
}

/// Glance has a field for it, and the others a list of links.
fn next_page<'a>(reply: &'a Value, items: &str) -> Option<&'a str> {
    let mut links = reply[format!("{items}_links")].as_array().into_iter().flatten();
    links.find(|link| link["rel"] == "next").map_or(&reply["next"], |link| &link["href"]).as_str()
}

fn marker_of(link: &str) -> Option<String> {
    let url = Url::parse("http://relative").ok()?.join(link).ok()?;
    url.query_pairs().find(|(name, _)| name == "marker").map(|(_, marker)| marker.into())
}
