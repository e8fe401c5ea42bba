//! From resolved machines to specs that may be stored: files are stashed, and settings sealed.

use std::collections::{HashMap, hash_map::Entry as Slot};

use natron_bus::Bus;
use natron_schemas::{
    Content, Digest, Failure, Sealed, TemplateId,
    internal::{
        deploy::{Deploy, Enrolment, NewMaster},
        images::Builder,
        resolve::{Baseline, Resolved, Spec, UnpreparedLaunch},
    },
};

use crate::{inputs::Contents, machine::Machine, resolve::Resolution, templates::Drafts};

pub struct Sealer<'a> {
    bus: &'a Bus,
    preview: bool,
    resolved: Resolved,
    drafts: Drafts,
    baselines: HashMap<TemplateId, Sealed<Baseline>>,
    /// The position of each distinct launch, by its digest.
    launches: HashMap<Digest, u32>,
    /// What each stand-in for a file has become.
    stored: HashMap<Vec<u8>, Content>,
}

impl<'a> Sealer<'a> {
    pub fn new(bus: &'a Bus, preview: bool, resolved: Resolved) -> Self {
        Self {
            bus,
            preview,
            resolved,
            drafts: Drafts::default(),
            baselines: HashMap::new(),
            launches: HashMap::new(),
            stored: HashMap::new(),
        }
    }

    pub async fn finish(self) -> Result<Resolved, Failure> {
        if !self.preview {
            self.drafts.store(self.bus).await?;
        }
        Ok(self.resolved)
    }

    pub async fn resolution(
        &mut self,
        Resolution { machines, base, master_deploy, contents, .. }: Resolution,
    ) -> Result<(), Failure> {
        let master_deploy = match master_deploy {
            Some(deploy) => Some(self.deploy(deploy, &contents).await?),
            None => None,
        };
        for machine in machines {
            let spec = self.machine(machine, base.clone(), master_deploy.as_ref(), &contents).await?;
            self.resolved.machines.push(spec);
            // Sealing a large map must not starve the other services of this process.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    async fn machine(
        &mut self,
        machine: Machine,
        base: Option<TemplateId>,
        master_deploy: Option<&Sealed<Deploy>>,
        contents: &Contents,
    ) -> Result<Spec, Failure> {
        let digest = machine.digest();
        let preview = self.preview.then(|| machine.preview());
        let Machine {
            name,
            profile,
            site,
            launch,
            instance_id,
            is_in_group,
            is_builder,
            files,
            deploy,
            keysize,
            requires,
            on_failure,
            protect,
            lifetime,
            balancers,
            ignored,
            bake,
            baseline,
            overridden,
            parts,
            ..
        } = machine;
        let launch = match launch {
            None => None,
            Some(settings) => Some(match self.launches.entry(Digest::of(&(&site, &settings))) {
                Slot::Occupied(known) => *known.get(),
                Slot::Vacant(slot) => {
                    let position = *slot.insert(self.resolved.launches.len() as u32);
                    let settings = self.bus.seal(&settings).await?;
                    self.resolved.launches.push(UnpreparedLaunch { site: site.clone(), settings });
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
                masters: files.masters,
                new_master: files
                    .new_master
                    .zip(master_deploy.cloned())
                    .map(|(name, deploy)| NewMaster { name, deploy }),
            }),
        };
        let bake = bake.map(|(recipe, entry)| {
            let template = self.drafts.add_builder(entry, parts.first(), base.clone());
            (recipe, Builder { template, revision: base.clone() })
        });
        let template = match &bake {
            // So that it is a builder again when it is retried.
            Some((_, builder)) if is_builder => builder.template.clone(),
            _ => {
                let mut template = self.drafts.template_of(&parts, &baseline);
                template.base = base;
                self.drafts.add(template)
            }
        };
        let baseline = match self.baselines.entry(template.clone()) {
            Slot::Occupied(known) => known.get().clone(),
            Slot::Vacant(slot) => slot.insert(self.bus.seal(&baseline).await?).clone(),
        };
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
            template,
            baseline,
            bake,
            protect,
            lifetime,
            balancers,
            ignored,
            overridden,
            digest,
            preview,
        })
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
