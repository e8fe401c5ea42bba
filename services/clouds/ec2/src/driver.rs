//! EC2's calls, as the executor asks for them.

use std::{sync::Arc, time::Duration};

use natron_bus::Bus;
use natron_cloud::{
    BakedImage, Boot, Class, Cloud, Driver, Ended, LONGEST_LAG, Launched, PreparedLaunch,
    operation::{Invocation, Operations},
};
use natron_runtime::Context;
use natron_schemas::{
    Code, Failure, Instance, Labels, MachineName, Placement, Site, Time,
    internal::cloud::{Comparison, ConsoleOutput, Handover, Launch, Selection, Terminate},
};

use crate::{
    actions::{Call, OPERATIONS},
    client::Clients,
    describe::Described,
    prepare::LookUps,
    request,
    spec::Settings,
    start::Starting,
    terminator::Terminator,
    watch::Watcher,
};

pub struct Ec2Driver {
    bus: Bus,
    installation: String,
    clients: Arc<Clients>,
    look_ups: LookUps,
    watcher: Watcher,
    terminator: Terminator,
}

impl Driver for Ec2Driver {
    type Settings = Settings;
    type Described = Described;
    type Call = Call;

    const OPERATIONS: Operations<Call> = OPERATIONS;

    fn new(cloud: &'static Cloud, context: &Context) -> anyhow::Result<Self> {
        let clients = Clients::new(cloud, context)?;
        Ok(Self {
            bus: context.bus.clone(),
            installation: context.installation.clone(),
            look_ups: LookUps::new(clients.clone()),
            watcher: Watcher::new(clients.clone()),
            terminator: Terminator::new(clients.clone(), &context.installation),
            clients,
        })
    }

    async fn answer_own_calls(&self, context: &Context) -> Result<(), Failure> {
        crate::balancers::answer(context, &self.clients).await?;
        crate::groups::answer(context, &self.clients).await?;
        crate::notices::answer(context, &self.clients).await
    }

    fn lag(&self) -> Duration {
        LONGEST_LAG
    }

    async fn locate(&self, site: Site, account: Option<String>) -> Result<Placement, Failure> {
        self.clients.connector.locate(site, account).await
    }

    async fn prepare(&self, site: Site, settings: &Settings) -> Result<PreparedLaunch<Settings>, Failure> {
        self.look_ups.prepare(site, settings.clone()).await
    }

    async fn compare(
        &self,
        at: &Placement,
        settings: &Settings,
        found: &[Arc<Described>],
    ) -> Result<Vec<Comparison>, Failure> {
        self.clients.to(at).compare(settings, found).await
    }

    async fn inherit(
        &self,
        at: &Placement,
        old: &Instance,
        found: Option<&Described>,
        given: &Settings,
    ) -> Result<(Settings, Handover), Failure> {
        self.clients.to(at).inherit(old, found, given).await
    }

    async fn park(&self, at: &Placement, old: &Described, successor: &Settings) -> Result<(), Failure> {
        self.clients.to(at).park(old, successor).await
    }

    async fn unpark(
        &self,
        at: &Placement,
        name: &MachineName,
        old: &Described,
        successor: &Settings,
    ) -> Result<(), Failure> {
        self.clients.to(at).unpark(&self.installation, name, old, successor).await
    }

    async fn settle(&self, at: &Placement, heir: &Instance, settings: &Settings) -> Result<(), Failure> {
        self.clients.to(at).settle(&heir.id, settings).await
    }

    async fn label(&self, at: &Placement, found: &Described, labels: Option<&Labels>) -> Result<(), Failure> {
        self.clients.to(at).label(&self.installation, found, labels).await
    }

    async fn update(
        &self,
        at: &Placement,
        found: &Described,
        settings: &Settings,
        keys: &[String],
    ) -> Result<(), Failure> {
        self.clients.to(at).update(found, settings, keys).await
    }

    fn size_after_restart(settings: &Settings) -> Option<&str> {
        settings.sizes.first().map(String::as_str)
    }

    async fn resize(&self, at: &Placement, id: &str, size: &str) -> Result<(), Failure> {
        self.clients.to(at).resize(id, size).await
    }

    async fn hand_over(&self, command: &Terminate, successor: &Settings) -> Result<bool, Failure> {
        self.clients.to(&command.placement).hand_over(&command.instance.id, successor).await?;
        Ok(successor.claims_something_unique())
    }

    async fn list(
        &self,
        at: &Placement,
        only: Option<Selection>,
        details: bool,
    ) -> Result<Vec<Instance>, Failure> {
        self.clients.to(at).select(only.as_ref(), details).await
    }

    async fn describe(
        &self,
        at: &Placement,
        of: &Instance,
        age: Duration,
    ) -> Result<Option<Arc<Described>>, Failure> {
        self.watcher.see(at, of, age).await
    }

    /// The request always has all the launch's members, since a repeat under its ClientToken must be the same.
    async fn launch(
        &self,
        launch: &Launch,
        _: &[Labels],
        settings: &Settings,
        before_sending: impl Future<Output = Result<(), Failure>> + Send,
    ) -> Result<Vec<Launched>, Failure> {
        if settings.adopts {
            return Err(Failure::new(Code::BadConfig, "the instance that `instance_id` names has ended"));
        }
        let ec2 = self.clients.to(&launch.placement);
        ec2.pace_instances("RunInstances", launch.members.len()).await;
        before_sending.await?;
        let instances = crate::instances_reply::InstancesReply::default();
        let send = |ec2: aws_sdk_ec2::Client| {
            request::run_instances(ec2.run_instances(), launch, settings, &self.installation)
                .customize()
                .interceptor(instances.clone())
                .send()
        };
        let reply = ec2.call("RunInstances", send).await;
        if reply.as_ref().is_err_and(|failure| {
            matches!(crate::error::classify(failure), Class::Forbidden | Class::Refused)
        }) {
            ec2.give_back_instances("RunInstances", launch.members.len()).await;
        }
        let made = reply.map(|_| instances.take().instances)?;
        if made.is_empty() {
            let message = format!("EC2's reply to RunInstances for {} names no instance", launch.placement);
            return Err(Failure::new(Code::CloudUnreachable, message));
        }
        Ok(made.into_iter().map(launched).collect())
    }

    async fn find_launched(&self, launch: &Launch) -> Result<Vec<Launched>, Failure> {
        let found = self.clients.to(&launch.placement).instances_by_launch(&[launch.id.as_str()]).await?;
        Ok(found.into_iter().map(launched).collect())
    }

    async fn start(&self, boot: &Boot<'_, Described>, settings: &Settings) -> Result<Instance, Failure> {
        let (Self { bus, installation, .. }, command) = (self, boot.command);
        Starting { boot, command, settings, bus, installation, ec2: self.clients.to(&command.placement) }
            .run()
            .await
    }

    async fn terminate(&self, command: &Terminate) -> Result<Option<Ended<Described>>, Failure> {
        match self.terminator.end(command).await {
            // No machine wanted it, so its protection is only what our own launch gave it.
            Err(failure) if command.step_id.is_none() && failure.is_from_cloud("OperationNotPermitted") => {
                let ec2 = self.clients.to(&command.placement);
                ec2.set_termination_protection(&command.instance.id, false).await.and(Err(failure))
            }
            outcome => outcome,
        }
    }

    fn may_yet_appear(&self, instance: &Instance) -> bool {
        instance.launched.is_some_and(|at| Time::now().since(at) < LONGEST_LAG)
    }

    async fn clean_up(
        &self,
        command: &Terminate,
        before: Option<&Described>,
        successor: Option<&Settings>,
    ) -> Result<(), Failure> {
        self.clients.to(&command.placement).clean_up(command, before, successor).await
    }

    async fn begin_image(&self, at: &Placement, instance: &str, name: &str) -> Result<(), Failure> {
        self.clients.to(at).create_image(instance, name, &self.installation).await
    }

    async fn find_images(&self, at: &Placement, name: &str) -> Result<Vec<BakedImage>, Failure> {
        self.clients.to(at).images_named(name).await
    }

    async fn remove_image(&self, at: &Placement, name: &str) -> Result<(), Failure> {
        self.clients.to(at).remove_image(name).await
    }

    fn with_image(settings: &Settings, image: String) -> Settings {
        Settings { image, ..settings.clone() }
    }

    fn call(&self, Invocation { placement, args, instance, token }: Invocation) -> Call {
        Call { ec2: self.clients.to(&placement), bus: self.bus.clone(), args, instance, token }
    }

    async fn console(&self, at: &Placement, id: &str, password: bool) -> Result<ConsoleOutput, Failure> {
        self.clients.to(at).console(id, password).await
    }
}

fn launched(described: Described) -> Launched {
    Launched { index: described.launch_index, instance: described.instance }
}
