//! Finding servers. A listing is dear to Nova, so those who ask together share one.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::future::try_join_all;
use natron_bus::{Batcher, Window};
use natron_schemas::{Failure, InstanceState, Placement, Time};

use crate::{
    client::{Api, Clients},
    error::if_present,
    request::{Request, Service},
    server::Server,
};

const WINDOW: Window =
    Window { quiet: Duration::from_millis(20), longest: Duration::from_millis(250), size: 10_000 };
/// Up to this many servers are asked for one by one. For more, the whole project is listed.
const FEW: usize = 2;
/// Longer than the time in which the inventory takes a missing server for one that has yet to show.
const DELETED_ARE_LISTED_FOR: Duration = Duration::from_secs(900);
const MAX_GAP_SECONDS: u64 = 4;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Query {
    All,
    Name(String),
    Id(String),
}

#[derive(Clone)]
pub struct Search(Batcher<Placement, Vec<Query>, Vec<Arc<Server>>>);

impl Search {
    pub fn new(clients: Arc<Clients>) -> Self {
        Self(Batcher::new(WINDOW, move |placement, searches| search(clients.to(&placement), searches)))
    }

    pub async fn find(&self, at: &Placement, queries: Vec<Query>) -> Result<Vec<Arc<Server>>, Failure> {
        self.0.submit(at.clone(), queries).await
    }

    pub async fn by_id(&self, at: &Placement, id: &str) -> Result<Option<Arc<Server>>, Failure> {
        Ok(self.find(at, vec![Query::Id(id.into())]).await?.pop())
    }
}

/// The gap doubles with the time waited. Polls fall on its multiples, so that all who wait share them.
pub fn until_next_poll(waited: Duration) -> Duration {
    let gap = 1000 * (waited.as_secs() / 4).next_power_of_two().min(MAX_GAP_SECONDS);
    Duration::from_millis(gap - Time::now().0 % gap)
}

async fn search(api: Api, searches: Vec<Vec<Query>>) -> Result<Vec<Vec<Arc<Server>>>, Failure> {
    let mut distinct: HashSet<_> = searches.iter().flatten().collect();
    if distinct.len() > FEW || distinct.contains(&Query::All) {
        distinct = [&Query::All].into();
    }
    let found = try_join_all(distinct.into_iter().map(|query| api.servers(query))).await?;
    let mut index = HashMap::<_, Vec<_>>::new();
    for server in found.into_iter().flatten().map(Arc::new) {
        for query in [Query::All, Query::Name(server.name.clone()), Query::Id(server.instance.id.clone())] {
            index.entry(query).or_default().push(server.clone());
        }
    }
    let answer = |search: &Vec<Query>| {
        let (matches, mut seen) =
            (search.iter().filter_map(|query| index.get(query)).flatten(), HashSet::new());
        matches.filter(|server| seen.insert(&server.instance.id)).cloned().collect()
    };
    Ok(searches.iter().map(answer).collect())
}

/// Nova takes a name as a regular expression, in its database's dialect. This one covers the name, and maybe more.
pub fn listing_of(name: &str) -> Request {
    let pattern: String = name.chars().map(|it| if it.is_ascii_alphanumeric() { it } else { '.' }).collect();
    Request::get(Service::Compute, "servers/detail", "servers").with("name", &pattern)
}

impl Api {
    async fn servers(&self, query: &Query) -> Result<Vec<Server>, Failure> {
        match query {
            Query::All => self.all(&Request::get(Service::Compute, "servers/detail", "servers")).await,
            Query::Name(name) => self.all(&listing_of(name)).await,
            Query::Id(id) => Ok(if_present(self.server(id).await)?.into_iter().collect()),
        }
    }

    /// A listing of changes has deleted servers too, until the cloud's operator archives them.
    pub async fn deleted_lately(&self) -> Result<Vec<Arc<Server>>, Failure> {
        let since = Time(Time::now().0.saturating_sub(DELETED_ARE_LISTED_FOR.as_secs() * 1000) / 1000 * 1000);
        let changes = Request::get(Service::Compute, "servers/detail", "servers")
            .with("changes-since", &since.to_string());
        let servers = self.all::<Server>(&changes).await?.into_iter();
        Ok(servers.filter(|it| it.instance.state == InstanceState::Terminated).map(Arc::new).collect())
    }

    pub async fn server(&self, id: &str) -> Result<Server, Failure> {
        self.fetch(&Request::get(Service::Compute, "servers/*", "server").of(id)).await
    }
}
