//! What there is to choose from, remembered for a while: SSH keys may be listed only ten times a minute.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use natron_bus::lock;
use natron_schemas::{Failure, Placement};
use serde_json::Value;
use tokio::time::Instant;

use crate::{client::Api, request::Request};

const REMEMBERED_FOR: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Collection {
    Domains,
    Images,
    Keys,
    Regions,
    Sizes,
    Vpcs,
}

impl Collection {
    /// Today's items, from every page.
    pub async fn fetch(self, api: &Api) -> Result<Vec<Value>, Failure> {
        let (route, key) = match self {
            Self::Domains => ("domains", "domains"),
            Self::Images => ("images", "images"),
            Self::Keys => ("account/keys", "ssh_keys"),
            Self::Regions => ("regions", "regions"),
            Self::Sizes => ("sizes", "sizes"),
            Self::Vpcs => ("vpcs", "vpcs"),
        };
        api.all(&Request::get(route), key).await
    }
}

/// The items, and when they came.
type Slot = Arc<tokio::sync::Mutex<Option<(Vec<Value>, Instant)>>>;

#[derive(Default)]
pub struct Catalogue(Mutex<HashMap<(Placement, Collection), Slot>>);

impl Catalogue {
    /// What `choose` makes of the items. A refusal counts only if they are fresh, so what is new is found at once.
    pub async fn pick<T>(
        &self,
        api: &Api,
        collection: Collection,
        choose: impl Fn(&[Value]) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let arrived = Instant::now();
        let slot = lock(&self.0).entry((api.account.clone(), collection)).or_default().clone();
        let mut slot = slot.lock().await;
        if let Some((items, fetched)) =
            slot.as_ref().filter(|(_, fetched)| fetched.elapsed() < REMEMBERED_FOR)
        {
            let chosen = choose(items);
            if chosen.is_ok() || *fetched >= arrived {
                return chosen;
            }
        }
        choose(&slot.insert((collection.fetch(api).await?, Instant::now())).0)
    }

    pub fn forget(&self, api: &Api, collection: Collection) {
        lock(&self.0).remove(&(api.account.clone(), collection));
    }
}
