//! Listings that are shared, so that fleets in one region cost the cloud no more than one of them.

use natron_bus::Bus;
use natron_runtime::Shared;
use natron_schemas::{
    Failure, Site, Time,
    internal::{
        cloud::List,
        inventory::{ListShared, SharedListing},
    },
};

#[derive(Clone)]
pub struct Listings {
    bus: Bus,
    latest: Shared<Site, SharedListing>,
}

impl Listings {
    pub fn new(bus: &Bus) -> Self {
        Self { bus: bus.clone(), latest: Shared::default() }
    }

    pub async fn get(self, ListShared { site, no_older_than }: ListShared) -> Result<SharedListing, Failure> {
        let site = site.listed_under();
        self.latest.get(site.clone(), no_older_than.0, self.list(&site)).await
    }

    async fn list(&self, site: &Site) -> Result<SharedListing, Failure> {
        let taken = Time::now();
        let listed =
            self.bus.call(&List { site: site.clone(), account: None, only: None, details: false }).await;
        let listed = listed.map_err(|failure| failure.context(format!("could not list {site}")))?;
        Ok(SharedListing { placement: listed.placement, taken, instances: listed.instances })
    }
}
