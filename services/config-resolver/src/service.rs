//! The service: asks the broker for what resolution lacks, and seals what it yields.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, future::join_all, stream};
use natron_bus::{Bucket, Bus, reseal::Need};
use natron_runtime::Context;
use natron_salt_config::ConfigDir;
use natron_schemas::{
    Audience, Code, Failure, MachineName, Masters, Settings, TemplateId,
    internal::{
        broker::Want,
        groups::{ResolveGroup, ResolvedGroup},
        resolve::{
            CompareTemplates, Domains, Entries, ExplainTemplate, GRAINS, ListMasters, Pin, Pinned, Resolve,
            Resolved, SiteList, Sites, Wanted,
        },
    },
    query::{self, Difference, Drift},
    request::{MAX_MACHINES, MapEntry},
};
use natron_settings::{
    report::{Report, failure},
    sdb::Answers,
};

use crate::{
    baseline, clouds,
    config::Config,
    domains, explain,
    inputs::Attachments,
    machine::Machine,
    mask,
    operator::Proofs,
    request::Request,
    resolve::{self, Resolution},
    sealer::Sealer,
    sites,
    templates::{
        self,
        pin::{self, PinnedProfile},
    },
};

/// Each costs a call to the broker.
const OPENED_AT_ONCE: usize = 32;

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
    context.answer(move |question| resolve(shared.clone(), question)).await?;
    let shared = resolver.clone();
    context.answer(move |question| list_sites(shared.clone(), question)).await?;
    let shared = resolver.clone();
    context.answer(move |question| list_domains(shared.clone(), question)).await?;
    let shared = resolver.clone();
    context.answer(move |question| pin(shared.clone(), question)).await?;
    let shared = resolver.clone();
    context.answer(move |ListMasters {}| list_masters(shared.clone())).await?;
    let shared = resolver.clone();
    context.answer(move |question| resolve_group(shared.clone(), question)).await?;
    let shared = resolver.clone();
    context.answer(move |question| explain_machine(shared.clone(), question)).await?;
    context.answer_reseal(&[(Bucket::Templates, |_| Need::Kept)]).await?;
    let bus = context.bus.clone();
    context.answer(move |question| compare(bus.clone(), question)).await?;
    let bus = context.bus.clone();
    context.answer(move |question| templates::migration::migrate(bus.clone(), question)).await?;
    let sweep_every = Duration::from_secs(context.settings.get("sweep_seconds")?.unwrap_or(120));
    if !sweep_every.is_zero() {
        context.spawn(templates::sweep::run(context.bus.clone(), sweep_every));
    }
    context.answer(move |query::Config {}| list_config(resolver.clone())).await?;
    context.serve_until_stopped().await
}

impl Resolver {
    fn on_current_files(&self) -> Self {
        Self { bus: self.bus.clone(), dir: self.dir.current() }
    }
}

async fn list_config(resolver: Resolver) -> Result<query::ConfigView, Failure> {
    with_sdb(&resolver, |config, _| Ok((config.view(), BTreeSet::new()))).await
}

async fn list_masters(resolver: Resolver) -> Result<Masters, Failure> {
    with_sdb(&resolver, |config, _| Ok((crate::masters::all(config).map_err(failure)?, BTreeSet::new())))
        .await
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
    is_builder: bool,
    /// The files of its template.
    stored: Attachments,
    pinned: Option<PinnedProfile>,
}

impl Opened {
    /// Whether it only keeps a fleet or a group whole, which a slip in a file must not stop.
    fn is_upkeep(&self) -> bool {
        let is_in_group = |entry: &MapEntry| entry.overrides.contains_key("autoscaling_group");
        self.pinned.is_some() || (!self.machines.is_empty() && self.machines.iter().all(is_in_group))
    }
}

async fn resolve(resolver: Resolver, Resolve { wanted, preview }: Resolve) -> Result<Resolved, Failure> {
    let requests = open(&resolver.bus, wanted).await?;
    let resolver =
        if requests.iter().all(Opened::is_upkeep) { resolver } else { resolver.on_current_files() };
    let is_enabled = |config: &Config, _: &[Resolution]| config.hard_maps_enabled();
    let (resolutions, hard_maps_enabled, warnings) =
        resolve_all(&resolver, requests, preview, is_enabled).await?;
    let resolved = Resolved { machines: Vec::new(), launches: Vec::new(), hard_maps_enabled, warnings };
    let mut sealer = Sealer::new(&resolver.bus, preview, resolved);
    for resolution in resolutions {
        sealer.resolution(resolution).await?;
    }
    sealer.finish().await
}

async fn pin(
    resolver: Resolver,
    Pin { entry, sealed_overrides, store, compare_with }: Pin,
) -> Result<Pinned, Failure> {
    let bus = &resolver.bus;
    let wanted = Wanted::Map(Entries { machines: vec![entry], sealed_overrides, ..Entries::default() });
    let draft =
        |config: &Config, all: &[Resolution]| Some(pin::draft(config, all.first()?.machines.first()?));
    let requests = open(bus, wanted).await?;
    let (resolutions, draft, _) = resolve_all(&resolver.on_current_files(), requests, false, draft).await?;
    let machine = resolutions.iter().flat_map(|resolution| &resolution.machines).next();
    let (machine, draft) =
        machine.zip(draft).ok_or_else(|| Failure::new(Code::Internal, "nothing was resolved"))?;
    let (template, drafts) = draft.map_err(failure)?;
    if store {
        drafts.store(bus).await?;
    }
    let has_minions =
        machine.files.as_ref().is_some_and(|files| files.local_master && files.minion.is_some());
    let has_first_states =
        machine.deploy.as_ref().is_some_and(|it| it.startup_states.is_some() || it.start_action.is_some());
    let mut differences = Vec::new();
    for earlier in &compare_with {
        let was = templates::load(bus, earlier).await?.baseline;
        let mut drift =
            was.map(|was| baseline::drift(&was, &machine.baseline, machine.site.driver)).unwrap_or_default();
        // Members must stay alike, and a new one would run its first states with the new grains.
        if let Some(grains) = drift.get_mut(GRAINS) {
            grains.in_place &= has_minions && !has_first_states;
        }
        differences.push(drift);
    }
    let cloud = clouds::of_driver(machine.site.driver);
    Ok(Pinned {
        template,
        has_minions,
        masters: machine.files.as_ref().map(|files| files.masters.clone()).unwrap_or_default(),
        balancers: machine.balancers.iter().map(|(balancer, _)| balancer.clone()).collect(),
        markets: pin::markets(machine),
        protect: machine.protect,
        expires: machine.lifetime.is_some(),
        ignored: machine.ignored.clone(),
        places: pin::places(machine),
        sizes: pin::sizes(machine),
        resizable_keys: cloud.iter().flat_map(|it| it.resizable_keys).map(|key| key.to_string()).collect(),
        differences,
    })
}

async fn resolve_group(
    resolver: Resolver,
    ResolveGroup(entry): ResolveGroup,
) -> Result<ResolvedGroup, Failure> {
    let wanted = Wanted::Map(Entries { machines: vec![entry], ..Entries::default() });
    let requests = open(&resolver.bus, wanted).await?;
    let (resolutions, (), mut warnings) = resolve_all(&resolver, requests, false, |_, _| ()).await?;
    let machine = resolutions.into_iter().flat_map(|resolution| resolution.machines).next();
    let machine = machine.ok_or_else(|| Failure::new(Code::Internal, "nothing was resolved"))?;
    let own = ["userdata", "userdata_file"].into_iter().filter(|key| machine.settings.get(key).is_some());
    warnings
        .extend(own.map(|key| format!("the profile's `{key}` is left out; put it in the launch template")));
    Ok(ResolvedGroup { site: machine.site, user_data: machine.group_script, warnings })
}

async fn explain_machine(
    resolver: Resolver,
    ExplainTemplate { name, template }: ExplainTemplate,
) -> Result<Vec<query::Explained>, Failure> {
    let values = |config: &Config, all: &[Resolution]| {
        let mut values = explain::values_of(config, all.first()?.machines.first()?);
        for query::Explained { key, written, overrode } in &mut values {
            overrode.iter_mut().chain([written]).for_each(|it| mask::hide_script(key, &mut it.value));
        }
        Some(values)
    };
    let requests = open(&resolver.bus, Wanted::Again(vec![(name, template)])).await?;
    Ok(resolve_all(&resolver, requests, true, values).await?.1.unwrap_or_default())
}

async fn compare(bus: Bus, CompareTemplates(pairs): CompareTemplates) -> Result<Vec<Drift>, Failure> {
    let bus = &bus;
    let comparing = stream::iter(pairs).map(|(was, wanted, driver)| async move {
        let was = match templates::load(bus, &was).await {
            // It may differ in anything, but a lost key is no reason to replace a machine.
            Err(failure) if !failure.is(Code::Unavailable) => {
                let unknown = Difference::new("<sealed to a key that is gone>", "<today's>").in_place();
                return Ok(Drift::from([("settings".into(), unknown)]));
            }
            opened => opened?,
        };
        let wanted = bus.open(&wanted).await?;
        Ok(was.baseline.map(|was| baseline::drift(&was, &wanted, driver)).unwrap_or_default())
    });
    comparing.buffered(OPENED_AT_ONCE).try_collect().await
}

/// The machines, what `also` makes of them and the files, and the warnings.
async fn resolve_all<T: Send + 'static>(
    resolver: &Resolver,
    requests: Vec<Opened>,
    preview: bool,
    also: impl Fn(&Config, &[Resolution]) -> T + Send + Sync + 'static,
) -> Result<(Vec<Resolution>, T, Vec<String>), Failure> {
    let mut layers = Vec::new();
    for opened in &requests {
        layers.extend(opened.machines.iter().map(|entry| &entry.overrides).chain(&opened.overrides));
    }
    let proofs = Proofs::open(&resolver.bus, layers).await?;
    let (resolutions, more, warnings) = with_sdb(resolver, move |config, answers| {
        let report = Report::default();
        config.review(&report);
        let resolve = |opened: &Opened| {
            let mut request =
                Request::admit(&opened.machines, &opened.overrides, &opened.only, &proofs, &report);
            request.attachments.extend(opened.pinned.iter().flat_map(|pinned| pinned.attachments.clone()));
            request.attachments.extend(opened.stored.clone());
            request.entries.iter_mut().for_each(|entry| entry.is_pinned = opened.pinned.is_some());
            resolve::resolve(
                config,
                &Request {
                    again: opened.again,
                    is_builder: opened.is_builder,
                    pinned: opened.pinned.clone(),
                    ..request
                },
                answers,
                &report,
            )
        };
        let resolutions: Vec<_> = requests.iter().map(resolve).collect();
        for problem in
            resolutions.iter().flat_map(|resolution| &resolution.machines).filter_map(Machine::obstacle)
        {
            // A preview still shows the machine, with the refusal among its settings.
            report.add_as(Code::Unsupported, if preview { problem.warning() } else { problem });
        }
        let lacking = resolutions.iter().flat_map(|resolution| resolution.lacking.clone()).collect();
        let more = also(config, &resolutions);
        Ok(((resolutions, more, report.finish()), lacking))
    })
    .await?;
    Ok((resolutions, more, warnings?))
}

async fn open(bus: &Bus, wanted: Wanted) -> Result<Vec<Opened>, Failure> {
    let mut reader = templates::Reader::new(bus);
    match wanted {
        Wanted::Map(Entries {
            mut machines,
            sealed_machines,
            only,
            overrides,
            sealed_overrides,
            template,
        }) => {
            let mut overrides = vec![overrides];
            if let Some(sealed) = sealed_machines {
                machines.extend(bus.open(&sealed).await?);
            }
            if let Some(sealed) = sealed_overrides {
                overrides.push(bus.open(&sealed).await?);
            }
            if machines.len() > MAX_MACHINES {
                return Err(Failure::new(
                    Code::TooLarge,
                    format!("a job can have at most {MAX_MACHINES} machines"),
                ));
            }
            if let (Some(id), [builder]) = (&template, &machines[..])
                && reader.template(id).await?.is_builder
            {
                return Ok(vec![open_template(&mut reader, &builder.name, id).await?]);
            }
            let pinned = match &template {
                Some(id) => Some(pin::expand(&mut reader, id, &mut machines).await?),
                None => None,
            };
            Ok(vec![Opened { machines, overrides, only, pinned, ..Opened::default() }])
        }
        Wanted::Again(asked) => {
            let mut requests = Vec::new();
            for (name, id) in &asked {
                requests.push(open_template(&mut reader, name, id).await?);
            }
            Ok(requests)
        }
    }
}

async fn open_template(
    reader: &mut templates::Reader<'_>,
    name: &MachineName,
    id: &TemplateId,
) -> Result<Opened, Failure> {
    let template = reader.template(id).await.map_err(|failure| failure.context(name))?;
    let stored = reader.attachments(&template).await?;
    let mut machines = template.entries_for(name);
    let pinned = match &template.base {
        Some(base) => Some(pin::expand(reader, base, &mut machines).await?),
        None => None,
    };
    Ok(Opened { machines, again: true, is_builder: template.is_builder, stored, pinned, ..Opened::default() })
}

/// Runs `work` on today's files, off the async threads, until it lacks no `sdb://` value.
async fn with_sdb<T: Send + 'static>(
    resolver: &Resolver,
    work: impl Fn(&Config, &Answers) -> Result<(T, BTreeSet<String>), Failure> + Send + Sync + 'static,
) -> Result<T, Failure> {
    let work = Arc::new(work);
    let mut answers = Answers::new();
    loop {
        let dir = resolver.dir.clone();
        let work = work.clone();
        let known = answers.clone();
        let task = tokio::task::spawn_blocking(move || work(&Config::load(&dir).map_err(failure)?, &known));
        let crashed = |error| Failure::new(Code::Internal, format!("the resolver failed: {error}"));
        let (result, lacking) = task.await.map_err(crashed)??;
        if lacking.is_empty() {
            return Ok(result);
        }
        let ask = |address: &String| resolver.bus.ask_broker(Audience::Resolver, Want::Sdb(address.clone()));
        let fetched = join_all(lacking.iter().map(ask)).await;
        answers.extend(lacking.into_iter().zip(fetched));
    }
}
