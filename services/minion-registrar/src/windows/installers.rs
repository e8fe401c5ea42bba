//! An installer has some 50 MB, so the machines that are being sent one share a copy.

use std::sync::{Arc, Weak};

use natron_bus::Bus;
use natron_schemas::{Content, Digest, Failure};
use tokio::sync::Mutex;

pub struct Installer {
    pub bytes: Vec<u8>,
    pub sha256: Digest,
}

#[derive(Default)]
pub struct Installers(Mutex<Vec<(Content, Weak<Installer>)>>);

impl Installers {
    pub async fn get(&self, bus: &Bus, content: &Content) -> Result<Arc<Installer>, Failure> {
        let mut in_use = self.0.lock().await;
        in_use.retain(|(_, installer)| installer.strong_count() > 0);
        let known = in_use.iter().find(|(known, _)| known == content);
        if let Some(installer) = known.and_then(|(_, installer)| installer.upgrade()) {
            return Ok(installer);
        }
        let bytes = bus.fetch(content).await?;
        let installer = Arc::new(Installer { sha256: Digest::of_bytes(&bytes), bytes });
        in_use.push((content.clone(), Arc::downgrade(&installer)));
        Ok(installer)
    }
}
