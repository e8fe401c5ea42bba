//! A bus that is configured with what `natron permissions` prints.

mod confinement;
pub mod identities;

use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use natron_bus::{Address, Bucket, Bus, Stream};
use natron_lab::{
    guests::Image,
    master::{Master, Salt},
    sim::Sim,
    stack::{Nats, Process, SERVICES, Stack, TIMEOUT},
    testbed::Testbed,
};
use natron_schemas::{Audience, Code, Secret, internal::broker::Want};
use tokio::sync::mpsc;

/// Each user's password is its name.
async fn lock_down(stack: &mut Stack) -> Result<()> {
    let printed = stack.run("permissions").await?.ok().stdout;
    lock_down_with(stack, &printed).await
}

pub async fn lock_down_with(stack: &mut Stack, printed: &str) -> Result<()> {
    let variables = regex::Regex::new(r"\$NATRON_PASSWORD_(\w+)")?;
    let config = variables.replace_all(printed, |found: &regex::Captures| {
        format!("{:?}", found[1].to_lowercase().replace('_', "-"))
    });
    stack.use_bus(Nats::configured(1, &config).await?);
    Ok(())
}

pub fn log_in(stack: &mut Stack, user: &str) {
    stack.set_env("NATS_USER", user);
    stack.set_env("NATS_PASSWORD", user);
}

/// Each in a process and under a user of its own.
async fn serve(stack: &mut Stack, services: &[&str]) -> Result<Vec<Process>> {
    let mut processes = Vec::new();
    for service in services {
        log_in(stack, service);
        processes.push(stack.spawn(&["serve", service])?);
        // The others may not create streams, and say so if they come first.
        if *service == "coordinator" {
            processes.last_mut().unwrap().says("natron: ready").await?;
        }
    }
    futures::future::try_join_all(processes.into_iter().map(Process::ready)).await
}

async fn bus_of(stack: &Stack, user: &str) -> Result<Bus> {
    let address = Address {
        urls: Secret::new(stack.nats.as_ref().unwrap().url()),
        user: Some((user.into(), Secret::new(user))),
        inbox_prefix: Some(natron_runtime::permissions::inbox_prefix(user)),
        ..Address::default()
    };
    Ok(Bus::connect(&address, "test").await?.speaking_as(user.to_owned().leak()))
}

/// A plain NATS client, which hears the server's refusals.
pub struct User {
    client: async_nats::Client,
    refusals: mpsc::UnboundedReceiver<String>,
}

impl User {
    pub async fn connect(stack: &Stack, name: &str) -> Result<Self> {
        let (sender, refusals) = mpsc::unbounded_channel();
        let options = async_nats::ConnectOptions::with_user_and_password(name.into(), name.into());
        let options = options.event_callback(move |event| {
            if let async_nats::Event::ServerError(error) = event {
                let _ = sender.send(error.to_string().to_lowercase());
            }
            async {}
        });
        Ok(Self { client: options.connect(stack.nats.as_ref().unwrap().url()).await?, refusals })
    }

    async fn is_refused(&mut self, doing: &str, subject: &str) -> Result<()> {
        let refusal = tokio::time::timeout(TIMEOUT, self.refusals.recv()).await;
        let refusal = refusal.with_context(|| format!("{doing} {subject} was allowed"))?.unwrap();
        assert!(
            refusal.contains(&format!("violation for {doing} to \"{subject}\"").to_lowercase()),
            "{refusal}"
        );
        Ok(())
    }

    pub async fn may_not_publish(&mut self, subjects: &[&str]) -> Result<()> {
        for subject in subjects {
            self.client.publish(subject.to_string(), "{}".into()).await?;
            self.is_refused("publish", subject).await?;
        }
        Ok(())
    }

    async fn may_not_hear(&mut self, subject: &str) -> Result<()> {
        let _subscription = self.client.subscribe(subject.to_owned()).await?;
        self.is_refused("subscription", subject).await
    }
}

#[tokio::test]
async fn a_minions_whole_life_needs_no_more_than_each_service_is_granted() -> Result<()> {
    let mut testbed = Testbed::new(Master::start(Salt::V3008).await?, Image::with_minion(Salt::V3008))?;
    // Too large to travel inline, so it passes through the bucket of blobs.
    testbed.stack.write("large", &"x".repeat(10_000))?;
    testbed.add_profile("web", "start_action: test.ping\nfile_map: {large: /etc/large}")?;
    let rule = "tell:\n  on: natron/ready\n  do:\n    - publish: {subject: natron.rules.ready}\n";
    testbed.stack.write("natron.reactor.d/tell.conf", rule)?;
    let stack = &mut testbed.stack;
    lock_down(stack).await?;
    let mut processes = serve(stack, &["coordinator"]).await?;
    let others: Vec<_> = SERVICES.into_iter().filter(|service| *service != "coordinator").collect();
    processes.extend(serve(stack, &others).await?);
    let listener = User::connect(stack, "reader").await?;
    let mut ready = listener.client.subscribe("natron.v1.event.*.ready").await?;
    let mut told = listener.client.subscribe("natron.rules.ready").await?;

    log_in(stack, "client");
    stack.run("create web web1").await?.ok();
    tokio::time::timeout(TIMEOUT, ready.next()).await?;
    tokio::time::timeout(TIMEOUT, told.next()).await?;
    log_in(stack, "reader");
    for line in ["ls", "jobs", "logs web1", "events --no-follow", "destroy web1 --dry-run"] {
        let ran = stack.run(line).await?.ok();
        assert!(!ran.stdout.is_empty() && !ran.stderr.contains("the bus says"), "{line}: {ran:?}");
    }
    let report = stack.run("doctor").await?.ok().stdout;
    assert!(
        report.contains("Salt 3008") && report.contains("writable") && !report.contains("warning"),
        "{report}"
    );
    log_in(stack, "client");
    stack.run("destroy -y web1").await?.ok();

    assert!(testbed.sim.live_instances().is_empty() && testbed.master.accepted_keys().is_empty());
    for log in processes.iter().map(Process::stderr) {
        assert!(!log.contains("the bus says"), "{log}");
    }
    Ok(())
}

#[tokio::test]
async fn a_job_whose_roster_is_stored_apart_and_a_timer_need_no_more_either() -> Result<()> {
    let sim = Sim::start()?;
    let mut stack = Stack::plain(&sim)?;
    let rule = "late: {on: natron/finished, unless: {on: natron/vanished, within: 1s}, do: {publish: {subject: natron.rules.late}}}";
    stack.write("natron.reactor.d/late.conf", rule)?;
    stack.write("cloud", "natron: {ec2_pacing: false}")?;
    lock_down(&mut stack).await?;
    let mut processes = serve(&mut stack, &["coordinator"]).await?;
    let others =
        ["config-resolver", "credential-broker", "inventory", "ec2-executor", "reactor", "fleet-controller"];
    processes.extend(serve(&mut stack, &others).await?);
    let listener = User::connect(&stack, "reader").await?;
    let mut told = listener.client.subscribe("natron.rules.late").await?;
    let mut steady = listener.client.subscribe("natron.v1.event._system.fleet-steady").await?;
    log_in(&mut stack, "client");
    stack.write(
        "web.fleet",
        &format!("web: {{profile: web, count: 100, names: '{}-{{id}}'}}", "w".repeat(45)),
    )?;
    stack.run("fleet apply -y web.fleet").await?.ok();
    tokio::time::timeout(TIMEOUT, futures::future::join(told.next(), steady.next())).await?;
    for log in processes.iter().map(Process::stderr) {
        assert!(!log.contains("the bus says"), "{log}");
    }
    Ok(())
}

#[tokio::test]
async fn the_openstack_executor_needs_no_more_either() -> Result<()> {
    let sim = Sim::start()?;
    let mut stack = Stack::new(sim.env())?;
    let project = natron_lab::openstack::Project::plain(&sim, &stack, "")?;
    lock_down(&mut stack).await?;
    let services = ["coordinator", "config-resolver", "credential-broker", "inventory", "openstack-executor"];
    let processes = serve(&mut stack, &services).await?;
    log_in(&mut stack, "client");
    for line in ["create srv srv1", "stop -y srv1", "protect srv1", "unprotect srv1", "destroy -y srv1"] {
        stack.run(line).await?.ok();
    }
    assert!(
        project.is_empty()? && !processes.iter().any(|process| process.stderr().contains("the bus says"))
    );
    Ok(())
}

#[tokio::test]
async fn nobody_can_do_anothers_work() -> Result<()> {
    let sim = Sim::start()?;
    let mut stack = Stack::plain(&sim)?;
    lock_down(&mut stack).await?;
    let _services = serve(&mut stack, &["coordinator", "credential-broker"]).await?;

    let forbidden = [
        "natron.v1.call.broker.registrar",
        "natron.v1.call.bridge.run._unnamed",
        "natron.v1.command.ec2.lane",
        "natron.v1.event.job.finished",
        "$KV.natron_machines.web1",
        "$JS.API.STREAM.CREATE.copy",
        "$JS.API.STREAM.PURGE.KV_natron_machines",
        "$JS.API.STREAM.MSG.GET.NATRON_COMMANDS",
        "$JS.API.CONSUMER.CREATE.NATRON_COMMANDS",
        "$JS.API.CONSUMER.MSG.NEXT.NATRON_COMMANDS.registrar",
    ];
    for name in ["client", "reader", "ec2-executor"] {
        let mut user = User::connect(&stack, name).await?;
        user.may_not_publish(&forbidden).await?;
        user.may_not_hear("natron.v1.call.broker.registrar").await?;
        user.may_not_hear("_INBOX_minion-registrar.>").await?;
    }
    let mut client = User::connect(&stack, "client").await?;
    client.may_not_publish(&["natron.v1.call.broker.executor", "natron.v1.fact.machine"]).await?;
    User::connect(&stack, "reader").await?.may_not_publish(&["natron.v1.request.destroy"]).await?;

    let executor = bus_of(&stack, "ec2-executor").await?;
    let key = executor.ask_broker::<Secret>(Audience::Executor, Want::KeyFile("ops.pem".into())).await;
    assert_eq!(key.unwrap_err().code, Code::Forbidden);
    Ok(())
}

#[tokio::test]
async fn a_reply_subject_writes_nothing() -> Result<()> {
    const RECORD: &str = "$KV.natron_machines.web1";
    let sim = Sim::start()?;
    let mut stack = Stack::plain(&sim)?;
    lock_down(&mut stack).await?;
    let mut services = serve(&mut stack, &["coordinator", "credential-broker"]).await?;

    let executor = User::connect(&stack, "ec2-executor").await?.client;
    executor.publish_with_reply("natron.v1.query.sealing-key", RECORD, "{}".into()).await?;
    services[1].says("is not an inbox").await?;

    // The server's own replies obey no permissions, but these stay within the client's account.
    let reader = User::connect(&stack, "reader").await?.client;
    for question in ["natron.v1.query.jobs", "$JS.API.STREAM.INFO.NATRON_REQUESTS"] {
        reader.publish_with_reply(question, RECORD, "".into()).await?;
        let in_turn = async_nats::Request::new().timeout(Some(Duration::from_secs(60)));
        reader.send_request(question, in_turn).await?;
    }
    assert_eq!(bus_of(&stack, "admin").await?.backlog(Stream::Of(Bucket::Machines)).await?, 0);
    Ok(())
}
