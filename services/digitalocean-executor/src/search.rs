//! Finding droplets, and the `list` call. Requests are scarce, so those who ask together share them.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::future::try_join_all;
use natron_bus::{Batcher, Window};
use natron_schemas::{
    Failure, Instance,
    cloud::{List, Listing, Selection},
};

use crate::{
    Executor,
    client::{Account, Api, Connector},
    droplet::Droplet,
    error::if_present,
    request::Request,
};

const WINDOW: Window =
    Window { quiet: Duration::from_millis(20), longest: Duration::from_millis(250), size: 10_000 };
/// Up to this many droplets are asked for one by one. For more, the whole account is listed.
const FEW: usize = 2;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Sought {
    All,
    Named(String),
    Numbered(String),
}

impl Sought {
    fn covers(&self, droplet: &Droplet) -> bool {
        match self {
            Self::All => true,
            Self::Named(name) => droplet.name == *name,
            Self::Numbered(id) => droplet.instance.id == *id,
        }
    }
}

pub struct Search(Batcher<Account, Vec<Sought>, Vec<Arc<Droplet>>>);

impl Search {
    pub fn new(connector: Arc<Connector>) -> Self {
        Self(Batcher::new(WINDOW, move |account, searches| search(connector.to(account), searches)))
    }

    /// What DigitalOcean shows now, in any region.
    pub async fn find(&self, api: &Api, sought: Vec<Sought>) -> Result<Vec<Arc<Droplet>>, Failure> {
        self.0.submit(api.account.clone(), sought).await
    }

    pub async fn by_id(&self, api: &Api, id: &str) -> Result<Option<Arc<Droplet>>, Failure> {
        Ok(self.find(api, vec![Sought::Numbered(id.into())]).await?.pop())
    }
}

async fn search(api: Api, searches: Vec<Vec<Sought>>) -> Result<Vec<Vec<Arc<Droplet>>>, Failure> {
    let mut distinct: HashSet<_> = searches.iter().flatten().collect();
    if distinct.len() > FEW || distinct.contains(&Sought::All) {
        distinct = [&Sought::All].into();
    }
    let found = try_join_all(distinct.into_iter().map(|sought| api.droplets(sought))).await?;
    let mut seen = HashSet::new();
    let found = found.into_iter().flatten().filter(|droplet| seen.insert(droplet.instance.id.clone()));
    let found: Vec<_> = found.map(Arc::new).collect();
    let answer = |search: &Vec<Sought>| {
        found.iter().filter(|droplet| search.iter().any(|sought| sought.covers(droplet))).cloned().collect()
    };
    Ok(searches.iter().map(answer).collect())
}

impl Api {
    async fn droplets(&self, sought: &Sought) -> Result<Vec<Droplet>, Failure> {
        let ordinary = match sought {
            Sought::All => Request::get("droplets"),
            Sought::Named(name) => Request::get("droplets").with("name", name),
            Sought::Numbered(id) => return Ok(self.droplet(id).await?.into_iter().collect()),
        };
        // Unless they are asked for, GPU droplets are left out.
        let gpus = ordinary.clone().with("type", "gpus");
        let (mut droplets, gpus) =
            tokio::try_join!(self.all(&ordinary, "droplets"), self.all(&gpus, "droplets"))?;
        droplets.extend(gpus);
        Ok(droplets)
    }

    /// Asks for this very droplet, which settles whether it exists as no listing in pages can.
    pub async fn droplet(&self, id: &str) -> Result<Option<Droplet>, Failure> {
        if_present(self.fetch(&Request::get("droplets/*").of(id), "droplet").await)
    }
}

impl Executor {
    /// Covers the whole account whichever region is named, as names do.
    pub async fn list(self: Arc<Self>, question: List) -> Result<Listing, Failure> {
        let api = self.connector.locate(&question.site, question.account).await?;
        let sought = question.only.map_or_else(
            || vec![Sought::All],
            |Selection { names, ids }| {
                // The ids of other clouds come here too.
                let ids = ids.into_iter().filter(|id| id.parse::<u64>().is_ok()).map(Sought::Numbered);
                names.iter().map(|name| Sought::Named(name.to_string())).chain(ids).collect()
            },
        );
        let instance = |droplet: &Arc<Droplet>| Instance {
            details: question.details.then(|| droplet.raw.clone()),
            ..droplet.instance.clone()
        };
        let instances = self.search.find(&api, sought).await?.iter().map(instance).collect();
        Ok(Listing { placement: question.site.in_account(api.account.id), instances })
    }
}
