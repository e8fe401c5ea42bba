//! Opens sealed launch settings. The members of a launch carry the same box, so the broker is asked once.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use natron_bus::{Bus, lock};
use natron_schemas::{Failure, Sealed, cloud::LaunchSettings, code, ec2::Settings};
use tokio::sync::OnceCell;

const REMEMBERED: usize = 64;

type Entry = (Sealed<LaunchSettings>, Arc<OnceCell<Arc<Settings>>>);

pub struct SettingsCache {
    bus: Bus,
    recent: Mutex<VecDeque<Entry>>,
}

impl SettingsCache {
    pub fn new(bus: Bus) -> Self {
        Self { bus, recent: Mutex::default() }
    }

    pub async fn open(&self, sealed: &Sealed<LaunchSettings>) -> Result<Arc<Settings>, Failure> {
        let open = || async {
            let LaunchSettings::Ec2(settings) = self.bus.open(sealed).await? else {
                return Err(Failure::new(code::INTERNAL, "these launch settings are for another cloud"));
            };
            Ok(Arc::from(settings))
        };
        self.cell(sealed).get_or_try_init(open).await.cloned()
    }

    fn cell(&self, sealed: &Sealed<LaunchSettings>) -> Arc<OnceCell<Arc<Settings>>> {
        let mut recent = lock(&self.recent);
        if let Some((_, cell)) = recent.iter().find(|(known, _)| known == sealed) {
            return cell.clone();
        }
        let cell = Arc::<OnceCell<_>>::default();
        recent.push_front((sealed.clone(), cell.clone()));
        recent.truncate(REMEMBERED);
        cell
    }
}
