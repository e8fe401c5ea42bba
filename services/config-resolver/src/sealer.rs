//! From resolved machines to specs that may be stored: files are stashed, and settings sealed.

use std::collections::{HashMap, hash_map::Entry as Slot};

use natron_bus::Bus;
use natron_schemas::{
    Content, Digest, Failure, Sealed,
    internal::{
        deploy::{Deploy, Enrolment, NewMaster},
        resolve::{Resolved, Spec, Template},
    },
    request::MapEntry,
};

use crate::{declaration::Part, declared::Declared, inputs::Contents, machine::Machine, resolve::Resolution};

pub struct Sealer<'a> {
    bus: &'a Bus,
    preview: bool,
    pub resolved: Resolved,
    /// The position of each distinct launch, by its digest.
    launches: HashMap<Digest, u32>,
    /// What each stand-in for a file has become.
    stored: HashMap<Vec<u8>, Content>,
}

impl<'a> Sealer<'a> {
    pub fn new(bus: &'a Bus, preview: bool, resolved: Resolved) -> Self {
        Self { bus, preview, resolved, launches: HashMap::new(), stored: HashMap::new() }
    }

    pub async fn resolution(
        &mut self,
        Resolution { machines, master_deploy, contents, .. }: Resolution,
    ) -> Result<(), Failure> {
        let master_deploy = match master_deploy {
            Some(deploy) => Some(self.deploy(deploy, &contents).await?),
            None => None,
        };
        for machine in machines {
            let spec = self.machine(machine, master_deploy.as_ref(), &contents).await?;
            self.resolved.machines.push(spec);
            // Sealing a large map must not starve the other services of this process.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    async fn machine(
        &mut self,
        machine: Machine,
        master_deploy: Option<&Sealed<Deploy>>,
        contents: &Contents,
    ) -> Result<Spec, Failure> {
        let (digest, preview) = (machine.digest(), self.preview.then(|| machine.preview()));
        let Machine {
            name,
            profile,
            site,
            launch,
            instance_id,
            is_in_group,
            files,
            deploy,
            keysize,
            requires,
            on_failure,
            protect,
            lifetime,
            declared,
            overridden,
            declaration,
            ..
        } = machine;
        let launch = match launch {
            None => None,
            Some(settings) => Some(match self.launches.entry(Digest::of(&(&site, &settings))) {
                Slot::Occupied(known) => *known.get(),
                Slot::Vacant(slot) => {
                    let position = *slot.insert(self.resolved.launches.len() as u32);
                    let settings = self.bus.seal(&settings).await?;
                    self.resolved.launches.push(Template { site: site.clone(), settings });
                    position
                }
            }),
        };
        let enrolment = match files.zip(deploy) {
            None => None,
            Some((files, deploy)) => Some(Enrolment {
                minion: files.key_name,
                keysize,
                deploy: self.deploy(deploy, contents).await?,
                local_master: files.local_master,
                new_master: files
                    .new_master
                    .zip(master_deploy.cloned())
                    .map(|(name, deploy)| NewMaster { name, deploy }),
            }),
        };
        let declaration = self.declaration(declaration, &declared).await?;
        Ok(Spec {
            name,
            profile,
            site,
            launch,
            instance_id,
            is_in_group,
            enrolment,
            requires,
            on_failure,
            declaration,
            protect,
            lifetime,
            overridden: Some(overridden),
            digest,
            preview,
        })
    }

    async fn declaration(
        &mut self,
        parts: Vec<Part>,
        declared: &Declared,
    ) -> Result<Sealed<Vec<MapEntry>>, Failure> {
        let mut entries = Vec::new();
        for part in parts {
            let mut stored = HashMap::new();
            for file in part.large_files() {
                stored.insert(file.name.clone(), self.store(file.digest.as_str().into(), &file.bytes).await?);
            }
            entries.push(part.into_entry(&stored));
        }
        entries.iter_mut().take(1).for_each(|own| declared.add_to(own));
        self.bus.seal(&entries).await
    }

    /// Stores a file once, however many machines have it.
    async fn store(&mut self, digest: Vec<u8>, bytes: &[u8]) -> Result<Content, Failure> {
        Ok(match self.stored.entry(digest) {
            Slot::Occupied(known) => known.get().clone(),
            Slot::Vacant(slot) if self.preview => slot.insert(Bus::content_of(bytes)).clone(),
            Slot::Vacant(slot) => slot.insert(self.bus.stash(bytes).await?).clone(),
        })
    }

    /// Replaces each stand-in with the file's real content, and seals the whole.
    async fn deploy(&mut self, mut deploy: Deploy, contents: &Contents) -> Result<Sealed<Deploy>, Failure> {
        for content in deploy.contents_mut() {
            let Content::Inline(digest) = &*content else { continue };
            let Some(bytes) = contents.get(&digest.0) else { continue };
            *content = self.store(digest.0.clone(), bytes).await?;
        }
        self.bus.seal(&deploy).await
    }
}
