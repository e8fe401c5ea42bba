//! DigitalOcean's calls, as the executor asks for them.

use std::{sync::Arc, time::Duration};

use natron_bus::Bus;
use natron_cloud::{
    BakedImage, Boot, Cloud, Driver, Ended, Launched, PreparedLaunch,
    operation::{Invocation, Operations},
    rest::Query,
};
use natron_runtime::Context;
use natron_schemas::{
    Code, Failure, Instance, InstanceState, Labels, MachineName, Placement, Site, Time,
    internal::cloud::{Comparison, Handover, Launch, Selection, Terminate},
};

use crate::{
    actions::{Call, OPERATIONS},
    catalogue::Catalogue,
    client::Clients,
    dns::Notes,
    droplet::Droplet,
    launch, prepare,
    search::Search,
    spec::Settings,
    spent_tags::SpentTags,
    start::Starting,
    tags,
};

const DEFAULT_SETTLING_SECONDS: u64 = 120;

pub struct DigitalOcean {
    bus: Bus,
    installation: String,
    settling_time: Duration,
    clients: Arc<Clients>,
    catalogue: Arc<Catalogue>,
    search: Search,
    dns_notes: Notes,
    spent_tags: SpentTags,
}

impl Driver for DigitalOcean {
    type Settings = Settings;
    type Described = Droplet;
    type Call = Call;

    const OPERATIONS: Operations<Call> = OPERATIONS;

    fn new(cloud: &'static Cloud, context: &Context) -> anyhow::Result<Self> {
        let clients = Clients::new(cloud, context.bus.clone())?;
        let settling_seconds = context.settings.get("digitalocean_settling_seconds")?;
        Ok(Self {
            bus: context.bus.clone(),
            installation: context.installation.clone(),
            settling_time: Duration::from_secs(settling_seconds.unwrap_or(DEFAULT_SETTLING_SECONDS)),
            catalogue: Arc::default(),
            search: Search::new(clients.clone()),
            dns_notes: Notes::new(clients.clone()),
            spent_tags: SpentTags::new(clients.clone()),
            clients,
        })
    }

    fn lag(&self) -> Duration {
        self.settling_time
    }

    async fn locate(&self, site: Site, account: Option<String>) -> Result<Placement, Failure> {
        self.clients.connector.locate(site, account).await
    }

    async fn prepare(&self, site: Site, settings: &Settings) -> Result<PreparedLaunch<Settings>, Failure> {
        let placement = self.locate(site, None).await?;
        prepare::plan(&self.catalogue, &self.clients.to(&placement), placement, settings.clone()).await
    }

    async fn compare(
        &self,
        _: &Placement,
        settings: &Settings,
        found: &[Arc<Droplet>],
    ) -> Result<Vec<Comparison>, Failure> {
        Ok(found.iter().map(|droplet| crate::drift::compare(settings, droplet)).collect())
    }

    async fn inherit(
        &self,
        at: &Placement,
        old: &Instance,
        found: Option<&Droplet>,
        given: &Settings,
    ) -> Result<(Settings, Handover), Failure> {
        self.clients.to(at).inherit(found.map_or(old, |found| &found.instance), given).await
    }

    async fn unpark(
        &self,
        at: &Placement,
        _: &MachineName,
        old: &Droplet,
        successor: &Settings,
    ) -> Result<(), Failure> {
        self.clients.to(at).take_addresses(&old.instance.id, successor).await
    }

    async fn label(&self, at: &Placement, found: &Droplet, labels: Option<&Labels>) -> Result<(), Failure> {
        self.clients.to(at).label(&self.installation, found, labels).await
    }

    async fn update(
        &self,
        at: &Placement,
        found: &Droplet,
        settings: &Settings,
        keys: &[String],
    ) -> Result<(), Failure> {
        if keys.iter().any(|key| key == "tags") {
            for tag in settings.tags.iter().filter(|tag| !found.tags.contains(tag)) {
                self.clients.to(at).tag_droplet(&found.instance.id, tag).await?;
            }
        }
        Ok(())
    }

    /// Covers the whole account whichever region is named, as names do.
    async fn list(
        &self,
        at: &Placement,
        only: Option<Selection>,
        details: bool,
    ) -> Result<Vec<Instance>, Failure> {
        let queries = only.map_or_else(
            || vec![Query::All],
            |Selection { names, ids }| {
                // The ids of other clouds come here too.
                let ids = ids.into_iter().filter(|id| id.parse::<u64>().is_ok()).map(Query::Id);
                names.iter().map(|name| Query::Name(name.to_string())).chain(ids).collect()
            },
        );
        let instance = |droplet: &Arc<Droplet>| Instance {
            details: details.then(|| droplet.raw.clone()),
            ..droplet.instance.clone()
        };
        Ok(self.search.find(&self.clients.to(at), queries).await?.iter().map(instance).collect())
    }

    async fn describe(
        &self,
        at: &Placement,
        of: &Instance,
        _: Duration,
    ) -> Result<Option<Arc<Droplet>>, Failure> {
        Ok(self.search.find(&self.clients.to(at), vec![Query::Id(of.id.clone())]).await?.pop())
    }

    async fn launch(
        &self,
        launch: &Launch,
        members: &[Labels],
        settings: &Settings,
        before_sending: impl Future<Output = Result<(), Failure>> + Send,
    ) -> Result<Vec<Launched>, Failure> {
        let request = launch::request(launch, members, settings, &self.installation);
        let reply = self.clients.to(&launch.placement).call_after(before_sending, &request).await?;
        Ok(launch::created(&request, reply)?
            .into_iter()
            .map(|it| Launched { index: 0, instance: it.instance })
            .collect())
    }

    /// By name, because tags are applied only after a droplet is made.
    async fn find_launched(&self, launch: &Launch) -> Result<Vec<Launched>, Failure> {
        let names = launch.members.iter().map(|member| member.name.clone()).collect();
        let found = self.list(&launch.placement, Some(Selection { names, ids: Vec::new() }), false).await?;
        Ok(found
            .into_iter()
            .filter(|it| !it.state.is_over())
            .map(|instance| Launched { index: 0, instance })
            .collect())
    }

    async fn start(&self, boot: &Boot<'_, Droplet>, settings: &Settings) -> Result<Instance, Failure> {
        let api = self.clients.to(&boot.command.placement);
        Starting { boot, command: boot.command, settings, bus: &self.bus, api }.run().await
    }

    async fn terminate(&self, command: &Terminate) -> Result<Option<Ended<Droplet>>, Failure> {
        let Terminate { placement, instance, .. } = command;
        let described = self.describe(placement, instance, Duration::ZERO).await;
        let before = described.clone().ok().flatten();
        let previous = before.as_ref().map(|before| before.instance.state);
        if self.clients.to(placement).delete_droplet(&instance.id).await?
            || previous.is_some_and(InstanceState::is_over)
        {
            return Ok(Some(Ended { previous, before, kept: None }));
        }
        // Unreadable is not absent.
        let doubt = format!(
            "DigitalOcean shows droplet {}, but did not know it when asked to delete it",
            instance.id
        );
        described?.map_or(Ok(None), |_| Err(Failure::new(Code::NotVisibleYet, doubt)))
    }

    fn may_yet_appear(&self, instance: &Instance) -> bool {
        instance.state == InstanceState::Pending
            && instance.launched.is_some_and(|at| Time::now().since(at) < self.settling_time)
    }

    async fn clean_up(
        &self,
        command: &Terminate,
        before: Option<&Droplet>,
        _: Option<&Settings>,
    ) -> Result<(), Failure> {
        let api = self.clients.to(&command.placement);
        let instance = &command.instance;
        // With the droplet unseen, so is the tag that says whether it had records.
        if before.is_none_or(|before| before.tags.iter().any(|tag| tag == tags::DNS)) {
            self.dns_notes.remove_records_of(&api, &instance.id).await.map_err(|failure| {
                failure.context(format!("droplet {} has gone, but its DNS records may remain", instance.id))
            })?;
        }
        let tagged = before.map(|before| &before.instance).filter(|seen| seen.launch.is_some());
        self.spent_tags.clear_after(&api, tagged.unwrap_or(instance)).await;
        Ok(())
    }

    async fn begin_image(&self, at: &Placement, instance: &str, name: &str) -> Result<(), Failure> {
        self.clients.to(at).begin_snapshot(instance, name).await
    }

    async fn find_images(&self, at: &Placement, name: &str) -> Result<Vec<BakedImage>, Failure> {
        self.clients.to(at).snapshots_named(name).await
    }

    async fn remove_image(&self, at: &Placement, name: &str) -> Result<(), Failure> {
        self.clients.to(at).remove_snapshots(name).await
    }

    fn with_image(settings: &Settings, image: String) -> Settings {
        Settings { image, ..settings.clone() }
    }

    fn call(&self, Invocation { placement, args, instance, .. }: Invocation) -> Call {
        let catalogue = self.catalogue.clone();
        let search = self.search.clone();
        Call { api: self.clients.to(&placement), catalogue, search, args, instance }
    }
}
