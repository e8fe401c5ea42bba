//! The service: asks the broker for what resolution lacks, and seals what it yields.

use std::collections::hash_map::Entry as Slot;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures::future::join_all;
use natron_bus::{Bus, Context};
use natron_salt_config::ConfigDir;
use natron_schemas::{
    Audience, Content, Digest, Failure, MachineName, Sealed, Settings, code,
    internal::{
        broker::Want,
        deploy::{Deploy, Enrolment, NewMaster},
        resolve::{Domains, Resolve, Resolved, SiteList, Sites, Spec, Template, Wanted},
    },
    query,
    request::{MAX_MACHINES, MapEntry},
    subject,
};
use natron_settings::report::{Report, failure};
use natron_settings::sdb::Answers;

use crate::config::Config;
use crate::declaration::{Fetched, Part};
use crate::domains;
use crate::inputs::{Attachments, Contents};
use crate::machine::Machine;
use crate::operator::Proofs;
use crate::request::Request;
use crate::resolve::{self, Resolution};
use crate::sites;

#[derive(Clone)]
struct Resolver {
    bus: Bus,
    dir: ConfigDir,
}

pub async fn serve(context: Context) -> anyhow::Result<()> {
    let dir = ConfigDir::new(&context.config_dir);
    let dir = if context.on_demand { dir } else { dir.keeping_last_good() };
    let resolver = Resolver { bus: context.bus.clone(), dir };
    let shared = resolver.clone();
    context.answer(subject::RESOLVE, move |question| resolve(shared.clone(), question)).await?;
    let shared = resolver.clone();
    context.answer(subject::SITES, move |question| list_sites(shared.clone(), question)).await?;
    let shared = resolver.clone();
    context.answer(Domains::SUBJECT, move |question| list_domains(shared.clone(), question)).await?;
    context.answer(subject::QUERY_CONFIG, move |query::Config {}| list_config(resolver.clone())).await?;
    context.serve_until_stopped().await
}

async fn list_config(resolver: Resolver) -> Result<query::ConfigView, Failure> {
    with_sdb(&resolver, |config, _| Ok((config.view(), BTreeSet::new()))).await
}

async fn list_domains(resolver: Resolver, asked: Domains) -> Result<Vec<Option<String>>, Failure> {
    with_sdb(&resolver, move |config, _| Ok((domains::list(config, &asked.provider), BTreeSet::new()))).await
}

async fn list_sites(resolver: Resolver, asked: Sites) -> Result<SiteList, Failure> {
    with_sdb(&resolver, move |config, answers| sites::list(config, &asked, answers)).await
}

/// A request with its sealed parts opened.
#[derive(Default)]
struct Opened {
    machines: Vec<MapEntry>,
    overrides: Vec<Settings>,
    only: Vec<MachineName>,
    again: bool,
    /// The files that a declaration refers to.
    stored: Attachments,
}

async fn resolve(resolver: Resolver, Resolve { wanted, preview }: Resolve) -> Result<Resolved, Failure> {
    let requests = open(&resolver.bus, wanted).await?;
    let mut layers = Vec::new();
    for opened in &requests {
        layers.extend(opened.machines.iter().map(|entry| &entry.overrides).chain(&opened.overrides));
    }
    let proofs = Proofs::open(&resolver.bus, layers).await?;
    let (resolutions, hard_maps_enabled, warnings) = with_sdb(&resolver, move |config, answers| {
        let report = Report::default();
        config.review(&report);
        let resolve = |opened: &Opened| {
            let mut request =
                Request::admit(&opened.machines, &opened.overrides, &opened.only, &proofs, &report);
            request.attachments.extend(opened.stored.clone());
            resolve::resolve(config, &Request { again: opened.again, ..request }, answers, &report)
        };
        let resolutions: Vec<_> = requests.iter().map(resolve).collect();
        for problem in
            resolutions.iter().flat_map(|resolution| &resolution.machines).filter_map(Machine::obstacle)
        {
            // A preview still shows the machine, with the refusal among its settings.
            report.add_as(code::UNSUPPORTED, if preview { problem.warning() } else { problem });
        }
        let lacking = resolutions.iter().flat_map(|resolution| resolution.lacking.clone()).collect();
        Ok(((resolutions, config.hard_maps_enabled(), report.finish()), lacking))
    })
    .await?;

    let resolved =
        Resolved { machines: Vec::new(), launches: Vec::new(), hard_maps_enabled, warnings: warnings? };
    let mut sealer =
        Sealer { bus: &resolver.bus, preview, resolved, launches: HashMap::new(), stored: HashMap::new() };
    for resolution in resolutions {
        sealer.resolution(resolution).await?;
    }
    Ok(sealer.resolved)
}

async fn open(bus: &Bus, wanted: Wanted) -> Result<Vec<Opened>, Failure> {
    match wanted {
        Wanted::Map { mut machines, sealed_machines, only, overrides, sealed_overrides } => {
            let mut overrides = vec![overrides];
            if let Some(sealed) = sealed_machines {
                machines.extend(bus.open(&sealed).await?);
            }
            if let Some(sealed) = sealed_overrides {
                overrides.push(bus.open(&sealed).await?);
            }
            if machines.len() > MAX_MACHINES {
                return Err(Failure::new(
                    code::TOO_LARGE,
                    format!("a job can have at most {MAX_MACHINES} machines"),
                ));
            }
            Ok(vec![Opened { machines, overrides, only, ..Opened::default() }])
        }
        Wanted::Again(declarations) => {
            let (mut requests, mut fetched) = (Vec::new(), Fetched::default());
            for declaration in &declarations {
                let mut machines = bus.open(declaration).await?;
                let stored = fetched.files_of(bus, &mut machines).await?;
                requests.push(Opened { machines, again: true, stored, ..Opened::default() });
            }
            Ok(requests)
        }
    }
}

/// Runs `work` on today's files, off the async threads, until it lacks no `sdb://` value.
async fn with_sdb<T: Send + 'static>(
    resolver: &Resolver,
    work: impl Fn(&Config, &Answers) -> Result<(T, BTreeSet<String>), Failure> + Send + Sync + 'static,
) -> Result<T, Failure> {
    let work = Arc::new(work);
    let mut answers = Answers::new();
    loop {
        let (dir, work, known) = (resolver.dir.clone(), work.clone(), answers.clone());
        let task = tokio::task::spawn_blocking(move || work(&Config::load(&dir).map_err(failure)?, &known));
        let crashed = |error| Failure::new(code::INTERNAL, format!("the resolver failed: {error}"));
        let (result, lacking) = task.await.map_err(crashed)??;
        if lacking.is_empty() {
            return Ok(result);
        }
        let ask = |address: &String| resolver.bus.ask_broker(Audience::Resolver, Want::Sdb(address.clone()));
        let fetched = join_all(lacking.iter().map(ask)).await;
        answers.extend(lacking.into_iter().zip(fetched));
    }
}

struct Sealer<'a> {
    bus: &'a Bus,
    preview: bool,
    resolved: Resolved,
    /// The position of each distinct launch, by its digest.
    launches: HashMap<Digest, u32>,
    /// What each stand-in for a file has become.
    stored: HashMap<Vec<u8>, Content>,
}

impl Sealer<'_> {
    async fn resolution(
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
            files,
            deploy,
            keysize,
            requires,
            on_failure,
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
        let declaration = self.declaration(declaration).await?;
        Ok(Spec {
            name,
            profile,
            site,
            launch,
            instance_id,
            enrolment,
            requires,
            on_failure,
            declaration,
            digest,
            preview,
        })
    }

    async fn declaration(&mut self, parts: Vec<Part>) -> Result<Sealed<Vec<MapEntry>>, Failure> {
        let mut entries = Vec::new();
        for part in parts {
            let mut stored = HashMap::new();
            for file in part.large_files() {
                stored.insert(file.name.clone(), self.store(file.digest.as_str().into(), &file.bytes).await?);
            }
            entries.push(part.into_entry(&stored));
        }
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
