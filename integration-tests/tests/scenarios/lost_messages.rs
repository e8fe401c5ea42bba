//! A message that the bus has acknowledged and then lost.

use anyhow::Result;
use futures::StreamExt;
use natron_bus::{Start, Stream};
use natron_lab::{
    sim::Sim,
    stack::{Stack, events_of, eventually},
};
use natron_schemas::event::Event;
use natron_schemas::{codec, internal::cloud::CloudCommand};

/// The stream remembers the command's id for an hour, and the answer is the only copy.
#[tokio::test]
async fn a_command_whose_answer_is_lost_is_sent_again_at_the_first_reminder() -> Result<()> {
    let sim = Sim::start()?;
    let mut stack = Stack::plain(&sim)?;
    stack.start_bus().await?;
    let (_workers, bus) = (stack.serve_all_but(&["coordinator"]).await?, stack.bus().await?);
    let mut coordinator = stack.serve(&["coordinator"]).await?;
    let mut commands = bus.core().subscribe("natron.v1.command.ec2.>").await?;
    let launch = sim.hold_after("RunInstances");
    let request = br#"{"job": "j", "profile": "web", "names": ["web1"]}"#;
    bus.publish_bytes("natron.v1.request.provision".into(), None, request.into()).await?;
    launch.reached().await;
    let is_empty = async |stream| (bus.backlog(stream).await.ok()? == 0).then_some(());
    eventually("the facts to be taken", async || is_empty(Stream::Facts).await).await?;
    coordinator.kill();
    launch.release();
    eventually("the answer", async || is_empty(Stream::Commands).await).await?;
    let stored =
        bus.read(Stream::Events, "natron.v1.event.j.finished", Start::Beginning).next_stored().await?;
    assert!(stored.is_none() && bus.backlog(Stream::Facts).await? > 0);
    bus.core().request(format!("$JS.API.STREAM.PURGE.{}", Stream::Facts.name()), "".into()).await?;

    let _coordinator = stack.serve(&["coordinator"]).await?;
    assert_eq!(events_of(&bus, "j").await?.pop().unwrap().ok, Some(true));
    assert_eq!(sim.instances().len(), 1);
    while let CloudCommand::Launch(launch) = codec::decode(&commands.next().await.unwrap().payload)? {
        assert_eq!(launch.attempt, 0, "it waited for the second reminder");
    }
    Ok(())
}

#[tokio::test]
async fn an_outcome_that_the_stream_has_lost_is_sent_again_before_its_job_ends() -> Result<()> {
    let sim = Sim::start()?;
    let mut stack = Stack::plain(&sim)?;
    stack.start_bus().await?;
    let (_services, bus) = (stack.up().await?, stack.bus().await?);
    stack.write("site.map", "web: [first, {second: {requires: [first], size: m5.large}}]")?;
    let second = sim.hold_before(natron_lab::sim::Calls::to("RunInstances").after(1));
    let applying = stack.spawn(&["apply", "-y", "site.map"])?;
    second.reached().await;
    let ready = || bus.read(Stream::Events, "natron.v1.event.*.ready", Start::Beginning);
    let lost = ready().next().await;
    bus.remove(Stream::Events, lost.sequence).await?;
    second.release();
    applying.finish().await?.ok();
    let mut stored = ready();
    let (lost, again): (Event, Event) =
        (lost.decode()?, [stored.next().await, stored.next().await][1].decode()?);
    assert_eq!(Event { time: lost.time, ..again }, lost);
    Ok(())
}
