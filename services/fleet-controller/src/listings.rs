//! What the cloud shows of a fleet's sites.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use natron_bus::Bus;
use natron_runtime::Shared;
use natron_schemas::{
    Failure, Instance, MachineName, Site, Span, Time,
    internal::{
        cloud::{List, Selection},
        inventory::{ListShared, SharedListing},
    },
};
use tokio::time::Instant;

/// One call to the cloud finds so many. A larger fleet lists its whole site.
const MOST_ASKED_BY_NAME: usize = 200;

/// A site's instances, or those of them that one fleet has asked for.
pub struct Listing {
    /// Just before the cloud was asked.
    pub taken: Time,
    pub by_id: HashMap<String, Instance>,
    /// The ids of this installation's living instances.
    pub living: HashMap<MachineName, Vec<String>>,
}

#[derive(Clone)]
pub struct Lister {
    bus: Bus,
    installation: String,
    /// Many fleets look at one site, and its listing is large.
    shared: Shared<Site, Arc<Listing>>,
}

impl Lister {
    pub fn new(bus: Bus, installation: String) -> Self {
        Self { bus, installation, shared: Shared::default() }
    }

    async fn whole(&self, site: &Site, age: Duration) -> Result<Arc<Listing>, Failure> {
        // The inventory keeps a listing for a while too, so each may keep it for half of that time.
        let fetch = async {
            let question = ListShared { site: site.clone(), no_older_than: Span(age / 2) };
            let SharedListing { taken, instances, .. } = self.bus.call(&question).await?;
            Ok::<_, Failure>(self.index(taken, instances))
        };
        self.shared.get(site.clone(), age / 2, fetch).await
    }

    async fn named(&self, site: &Site, names: &BTreeSet<MachineName>) -> Result<Arc<Listing>, Failure> {
        if names.len() > MOST_ASKED_BY_NAME {
            return self.whole(site, Duration::ZERO).await;
        }
        let taken = Time::now();
        let only = Some(Selection { names: names.iter().cloned().collect(), ids: Vec::new() });
        let listed = self.bus.call(&List { site: site.clone(), account: None, only, details: false }).await;
        let listed = listed.map_err(|failure| failure.context(format!("could not list {site}")))?;
        Ok(self.index(taken, listed.instances))
    }

    fn index(&self, taken: Time, instances: Vec<Instance>) -> Arc<Listing> {
        let mut living = HashMap::<_, Vec<_>>::new();
        let is_ours =
            |it: &&Instance| !it.state.is_over() && it.installation.as_ref() == Some(&self.installation);
        for own in instances.iter().filter(is_ours) {
            own.name.iter().for_each(|name| living.entry(name.clone()).or_default().push(own.id.clone()));
        }
        let by_id = instances.into_iter().map(|instance| (instance.id.clone(), instance)).collect();
        Arc::new(Listing { taken, by_id, living })
    }
}

/// One fleet's listings since its record was last changed. Whoever changed it may know of something new in the cloud,
/// so the first look is a fresh one, at the fleet's own names. Later ones use the listings that all fleets share.
pub struct Listings {
    lister: Lister,
    /// How old a listing may be.
    age: Duration,
    fresh: Option<(Instant, Vec<Arc<Listing>>)>,
}

impl Listings {
    pub fn new(lister: &Lister, age: Duration) -> Self {
        Self { lister: lister.clone(), age, fresh: None }
    }

    pub async fn recent(
        &mut self,
        sites: &BTreeSet<Site>,
        names: &BTreeSet<MachineName>,
    ) -> Result<Vec<Arc<Listing>>, Failure> {
        match &self.fresh {
            None => self.renew(sites, names).await,
            // A shared listing could still be the older one.
            Some((since, fresh)) if since.elapsed() < self.age => Ok(fresh.clone()),
            Some(_) => {
                let mut listings = Vec::new();
                for site in sites {
                    listings.push(self.lister.whole(site, self.age).await?);
                }
                Ok(listings)
            }
        }
    }

    pub async fn renew(
        &mut self,
        sites: &BTreeSet<Site>,
        names: &BTreeSet<MachineName>,
    ) -> Result<Vec<Arc<Listing>>, Failure> {
        let mut listings = Vec::new();
        for site in sites {
            listings.push(self.lister.named(site, names).await?);
        }
        self.fresh = Some((Instant::now(), listings.clone()));
        Ok(listings)
    }
}
