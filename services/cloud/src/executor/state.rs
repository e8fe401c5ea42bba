//! What all handlers of one replica share.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex},
};

use natron_bus::{Bus, Context, lock};
use natron_schemas::{Audience, Failure, Message, Sealable, Sealed, cloud::LaunchSettings, code};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use crate::{class::Class, cloud::Cloud, driver::Driver};

const MAX_OPENED: usize = 64;

type Opened<S> = (Sealed<LaunchSettings>, Arc<OnceCell<Arc<S>>>);

pub struct Executor<D: Driver> {
    pub cloud: &'static Cloud,
    pub bus: Bus,
    pub driver: D,
    opened: Mutex<VecDeque<Opened<D::Settings>>>,
}

/// Launch settings as they are stored: under the name of their driver.
#[derive(Serialize, Deserialize)]
struct ByDriver<S>(BTreeMap<natron_schemas::Driver, S>);

impl<S: Message> Sealable for ByDriver<S> {
    const AUDIENCE: Audience = Audience::Executor;
}

impl<D: Driver> Executor<D> {
    pub fn new(cloud: &'static Cloud, context: &Context) -> anyhow::Result<Self> {
        Ok(Self {
            cloud,
            bus: context.bus.clone(),
            driver: D::new(cloud, context)?,
            opened: Mutex::default(),
        })
    }

    pub fn class(&self, failure: &Failure) -> Class {
        (self.cloud.classify)(failure)
    }

    pub async fn seal(&self, settings: D::Settings) -> Result<Sealed<LaunchSettings>, Failure> {
        self.bus.seal(&ByDriver([(self.cloud.driver, settings)].into())).await.map(Sealed::cast)
    }

    /// The members of a launch carry the same settings, so the broker is asked once.
    pub async fn open(&self, sealed: &Sealed<LaunchSettings>) -> Result<Arc<D::Settings>, Failure> {
        let open = || async {
            let ByDriver(mut settings) = self.bus.open(&sealed.clone().cast()).await?;
            let foreign = || Failure::new(code::INTERNAL, "these launch settings are for another cloud");
            settings.remove(&self.cloud.driver).map(Arc::new).ok_or_else(foreign)
        };
        self.cell(sealed).get_or_try_init(open).await.cloned()
    }

    fn cell(&self, sealed: &Sealed<LaunchSettings>) -> Arc<OnceCell<Arc<D::Settings>>> {
        let mut opened = lock(&self.opened);
        if let Some((_, cell)) = opened.iter().find(|(known, _)| known == sealed) {
            return cell.clone();
        }
        let cell = Arc::<OnceCell<_>>::default();
        opened.push_front((sealed.clone(), cell.clone()));
        opened.truncate(MAX_OPENED);
        cell
    }
}
