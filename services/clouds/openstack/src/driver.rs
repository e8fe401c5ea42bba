//! OpenStack's calls, as the executor asks for them.

use std::{collections::HashSet, sync::Arc, time::Duration};

use natron_cloud::{
    BakedImage, Boot, Class, Cloud, Driver, Ended, Launched, PreparedLaunch,
    operation::{Invocation, Operations},
    rest::Query,
};
use natron_runtime::Context;
use natron_schemas::{
    Code, Failure, Instance, InstanceState, Labels, MachineName, Placement, Site, Time,
    internal::cloud::{Comparison, ConsoleOutput, Handover, Launch, Selection, Terminate},
};

use crate::{
    actions::{Call, OPERATIONS},
    catalogue::Catalogue,
    client::Clients,
    drift, error,
    floating::FloatingIps,
    launch, prepare,
    search::Search,
    server::Server,
    service::is_uuid,
    shapes,
    spec::Settings,
};

/// Longer than a call may take. Nova shows a server from the moment that it has answered the create.
const DEFAULT_SETTLING_SECONDS: u64 = 90;

pub struct OpenStack {
    installation: String,
    settling_time: Duration,
    catalogue: Catalogue,
    pub clients: Arc<Clients>,
    pub search: Search,
    pub floating_ips: FloatingIps,
}

impl Driver for OpenStack {
    type Settings = Settings;
    type Described = Server;
    type Call = Call;

    const OPERATIONS: Operations<Call> = OPERATIONS;

    fn new(cloud: &'static Cloud, context: &Context) -> anyhow::Result<Self> {
        let clients = Clients::new(cloud, context.bus.clone());
        let settling_seconds = context.settings.get("openstack_settling_seconds")?;
        Ok(Self {
            installation: context.installation.clone(),
            settling_time: Duration::from_secs(settling_seconds.unwrap_or(DEFAULT_SETTLING_SECONDS)),
            catalogue: Catalogue::default(),
            search: Search::new(clients.clone()),
            floating_ips: FloatingIps::new(clients.clone()),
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
        let api = self.clients.to(&self.locate(site, None).await?);
        prepare::plan(&self.catalogue, &api, settings.clone()).await
    }

    async fn compare(
        &self,
        _: &Placement,
        settings: &Settings,
        found: &[Arc<Server>],
    ) -> Result<Vec<Comparison>, Failure> {
        Ok(found.iter().map(|server| drift::compare(settings, server)).collect())
    }

    async fn inherit(
        &self,
        at: &Placement,
        old: &Instance,
        found: Option<&Server>,
        given: &Settings,
    ) -> Result<(Settings, Handover), Failure> {
        let api = self.clients.to(at);
        let old = found.map_or(old, |found| &found.instance);
        let prepared = prepare::plan(&self.catalogue, &api, given.clone()).await?.settings;
        let floating = match api.floating_ips_of(old).await {
            Err(failure) if has_no_floating_ips(&failure) => Vec::new(),
            outcome => outcome?,
        };
        crate::replacement::inherit(old, &floating, given, &prepared)
    }

    async fn hand_over(&self, command: &Terminate, successor: &Settings) -> Result<bool, Failure> {
        self.free_address(&command.placement, &command.instance, successor).await.map(|()| false)
    }

    async fn park(&self, at: &Placement, old: &Server, successor: &Settings) -> Result<(), Failure> {
        self.free_address(at, &old.instance, successor).await
    }

    async fn unpark(
        &self,
        at: &Placement,
        _: &MachineName,
        old: &Server,
        successor: &Settings,
    ) -> Result<(), Failure> {
        match successor.floating_ip.as_ref().filter(|wish| wish.is_inherited) {
            Some(wish) => self.floating_ips.attach(at, &old.instance.id, wish).await.map(drop),
            None => Ok(()),
        }
    }

    async fn label(&self, at: &Placement, found: &Server, labels: Option<&Labels>) -> Result<(), Failure> {
        self.clients.to(at).label(&self.installation, found, labels).await
    }

    async fn update(
        &self,
        at: &Placement,
        found: &Server,
        settings: &Settings,
        keys: &[String],
    ) -> Result<(), Failure> {
        self.clients.to(at).update(found, settings, keys).await
    }

    async fn list(
        &self,
        at: &Placement,
        only: Option<Selection>,
        details: bool,
    ) -> Result<Vec<Instance>, Failure> {
        // The ids of other clouds come here too.
        let ids: HashSet<_> = only.iter().flat_map(|only| &only.ids).filter(|id| is_uuid(id)).collect();
        let queries = only.as_ref().map_or(vec![Query::All], |only| {
            let names = only.names.iter().map(|name| Query::Name(name.to_string()));
            names.chain(ids.iter().map(|id| Query::Id(id.to_string()))).collect()
        });
        let mut servers = self.search.find(at, queries).await?;
        let shown: HashSet<_> = servers.iter().map(|server| server.instance.id.clone()).collect();
        let is_missing = |id: &String| !shown.contains(id) && (only.is_none() || ids.contains(id));
        // Without Nova's word that a server has ended, its absence is believed only after minutes.
        if only.is_none() || ids.iter().any(|id| is_missing(id)) {
            let deleted = self.clients.to(at).deleted_lately().await?;
            servers.extend(deleted.into_iter().filter(|server| is_missing(&server.instance.id)));
        }
        let mut instances: Vec<_> = servers.iter().map(|server| server.instance.clone()).collect();
        if details {
            let nodes = shapes::nodes(&self.catalogue, &self.clients.to(at), &servers).await?;
            instances.iter_mut().zip(nodes).for_each(|(instance, node)| instance.details = Some(node));
        }
        Ok(instances)
    }

    async fn describe(
        &self,
        at: &Placement,
        of: &Instance,
        _: Duration,
    ) -> Result<Option<Arc<Server>>, Failure> {
        self.search.by_id(at, &of.id).await
    }

    async fn launch(
        &self,
        launch: &Launch,
        members: &[Labels],
        settings: &Settings,
        before_sending: impl Future<Output = Result<(), Failure>> + Send,
    ) -> Result<Vec<Launched>, Failure> {
        let [member] = members else {
            return Err(Failure::new(Code::Internal, "a launch on OpenStack has one member"));
        };
        let api = self.clients.to(&launch.placement);
        let request =
            launch::request(&launch.id, member, settings, &self.installation, api.microversion().await?);
        let reply = api.call_after(before_sending, &request).await?;
        let id = reply["server"]["id"]
            .as_str()
            .ok_or_else(|| error::OPENSTACK.unreadable("POST servers", "it has no id"))?;
        let instance = launch::accepted(id.into(), &launch.id, member, settings, &self.installation);
        Ok(vec![Launched { index: 0, instance }])
    }

    /// Nova lets only administrators search by metadata.
    async fn find_launched(&self, launch: &Launch) -> Result<Vec<Launched>, Failure> {
        let names = launch.members.iter().map(|member| Query::Name(member.name.to_string())).collect();
        let found =
            self.search.find(&launch.placement, names).await?.into_iter().map(|it| it.instance.clone());
        let own = found.filter(|it| it.launch.as_ref() == Some(&launch.id) && !it.state.is_over());
        Ok(own.map(|instance| Launched { index: 0, instance }).collect())
    }

    async fn start(&self, boot: &Boot<'_, Server>, settings: &Settings) -> Result<Instance, Failure> {
        self.bring_up(boot, settings).await
    }

    async fn terminate(&self, command: &Terminate) -> Result<Option<Ended<Server>>, Failure> {
        self.delete(&command.placement, &command.instance, command.successor.is_some()).await
    }

    fn may_yet_appear(&self, instance: &Instance) -> bool {
        instance.state == InstanceState::Pending
            && instance.launched.is_some_and(|at| Time::now().since(at) < self.settling_time)
    }

    /// Nova removes the ports and volumes that it made.
    async fn clean_up(
        &self,
        Terminate { placement, instance, keeps_addresses, .. }: &Terminate,
        _: Option<&Server>,
        successor: Option<&Settings>,
    ) -> Result<(), Failure> {
        if *keeps_addresses {
            return Ok(());
        }
        match self
            .floating_ips
            .release(placement, instance, successor.and_then(inherited_address).cloned())
            .await
        {
            Err(failure) if has_no_floating_ips(&failure) => Ok(()),
            outcome => outcome.map_err(|failure| {
                failure.context(format!("server {} has gone, but its floating IP may remain", instance.id))
            }),
        }
    }

    async fn console(&self, at: &Placement, id: &str, _: bool) -> Result<ConsoleOutput, Failure> {
        match self.clients.to(at).console(id).await {
            Ok(reply) => Ok(ConsoleOutput {
                text: reply["output"].as_str().unwrap_or_default().into(),
                ..Default::default()
            }),
            Err(failure)
                if matches!(
                    error::classify(&failure),
                    Class::Throttled | Class::NotSent | Class::OutcomeUnknown | Class::NotYet
                ) =>
            {
                Err(failure)
            }
            // Not every hypervisor keeps a log, and a cloud's policy can withhold it.
            Err(failure) => {
                Err(Failure::new(Code::Unsupported, format!("Nova shows no console: {}", failure.message)))
            }
        }
    }

    async fn begin_image(&self, at: &Placement, instance: &str, name: &str) -> Result<(), Failure> {
        self.clients.to(at).create_image(instance, name, &self.installation).await
    }

    async fn find_images(&self, at: &Placement, name: &str) -> Result<Vec<BakedImage>, Failure> {
        self.clients.to(at).images_named(name).await
    }

    async fn remove_image(&self, at: &Placement, name: &str) -> Result<(), Failure> {
        self.clients.to(at).remove_images(name).await
    }

    fn with_image(settings: &Settings, image: String) -> Settings {
        Settings { image: Some(image), ..settings.clone() }
    }

    fn call(&self, Invocation { placement, args, instance, .. }: Invocation) -> Call {
        let catalogue = self.catalogue.clone();
        let search = self.search.clone();
        Call { api: self.clients.to(&placement), catalogue, search, args, instance }
    }
}

impl OpenStack {
    async fn free_address(
        &self,
        at: &Placement,
        holder: &Instance,
        successor: &Settings,
    ) -> Result<(), Failure> {
        match inherited_address(successor) {
            Some(address) => self.clients.to(at).detach_floating_ip(holder, address).await,
            None => Ok(()),
        }
    }
}

fn inherited_address(successor: &Settings) -> Option<&String> {
    successor.floating_ip.as_ref().filter(|wish| wish.is_inherited)?.address.as_ref()
}

/// A cloud with none has no such collection.
fn has_no_floating_ips(failure: &Failure) -> bool {
    failure.is(Code::Unsupported) || error::classify(failure) == Class::Missing
}
