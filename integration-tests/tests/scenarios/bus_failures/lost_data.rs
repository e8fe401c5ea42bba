//! Streams and buckets vanish under running services and a waiting client.

use std::fs;

use anyhow::Result;
use async_nats::jetstream;
use futures::StreamExt;
use natron_bus::{Bucket, Bus, Stream};
use natron_lab::{
    sim::{Hold, Sim},
    stack::Nats,
    stack::{Process, Stack, eventually},
};
use nix::sys::signal::Signal;

use crate::{bus_api::Served, release::local_bus};

const LOST: [&str; 2] = ["the bus has lost the job", "natron inventory rebuild"];

/// `web1` is ready, and a client waits for `web2`.
async fn waiting_client(sim: &Sim, stack: &Stack) -> Result<(Process, Hold)> {
    stack.run("create web web1").await?.ok();
    let hold = sim.hold_before("RunInstances");
    let mut creating = stack.spawn(&["create", "web", "web2"])?;
    hold.reached().await;
    creating.says("launching").await?;
    Ok((creating, hold))
}

async fn delete(bus: &Bus, streams: impl IntoIterator<Item = Stream>) -> Result<()> {
    for stream in streams {
        jetstream::new(bus.core().clone()).delete_stream(stream.name()).await?;
    }
    Ok(())
}

async fn works_again(sim: &Sim, stack: &Stack) -> Result<()> {
    stack.run("inventory rebuild").await?.ok();
    stack.run("create web web3").await?.ok();
    stack.run("destroy -y web1 web3").await?.ok();
    assert!(sim.named("web1").is_empty() && sim.named("web3").is_empty());
    Ok(())
}

#[tokio::test]
async fn a_named_bus_comes_back_empty() -> Result<()> {
    let Served { sim, mut stack, services: _services, .. } = Served::start().await?;
    let (creating, hold) = waiting_client(&sim, &stack).await?;
    let mut following = stack.spawn(&["events", "--since", "1h"])?;
    eventually("old events", async || following.stdout().contains("web2: launching").then_some(())).await?;
    let nats = stack.nats.as_mut().unwrap();
    nats.kill(0);
    fs::remove_dir_all(nats.store(0))?;
    nats.restart(0).await?;
    creating.finish().await?.fails_with(&LOST);
    hold.release();
    works_again(&sim, &stack).await?;
    eventually("new events", async || following.stdout().contains("web1: adopted").then_some(())).await?;
    assert!(following.is_running());
    Ok(())
}

/// As after a full disk or a power cut. The consumers of commands are then further on than their stream. Those of
/// requests are not, since more requests than before arrive while no coordinator runs. Newer servers mend this themselves.
#[tokio::test]
async fn queues_that_start_again_from_one_are_read_from_there() -> Result<()> {
    let sim = Sim::start()?;
    let mut stack = Stack::plain(&sim)?;
    stack.use_bus(Nats::of(Nats::release("2.10")?, 1, "").await?);
    let (mut services, bus) = (stack.up().await?, stack.bus().await?);
    stack.run("create web web1 web2 web3").await?.ok();
    let saved = stack.nats.as_ref().unwrap().store(0).join("jetstream/$G/streams");
    services.kill();
    // A server saves its consumers' progress only now and then, and when it is asked to stop.
    let nats = stack.nats.as_mut().unwrap();
    let server = nats.process(0).unwrap();
    server.signal(Signal::SIGINT)?;
    eventually("the server to stop", async || (!server.is_running()).then_some(())).await?;
    for queue in Stream::WORK_QUEUES {
        fs::remove_dir_all(saved.join(queue.name()).join("msgs"))?;
    }
    nats.restart(0).await?;

    let waiting = [stack.spawn(&["create", "web", "web4"])?, stack.spawn(&["create", "web", "web5"])?];
    eventually("both requests", async || {
        bus.backlog(Stream::Requests).await.ok().filter(|count| *count == 2)
    })
    .await?;
    let services = stack.up().await?;
    for creating in waiting {
        creating.finish().await?.ok();
    }
    assert_eq!(sim.live_instances().len(), 5);
    let log = services.stderr();
    assert!(
        ["REQUESTS", "FACTS"].iter().all(|queue| log.contains(&format!("{queue} has lost its last writes"))),
        "{log}"
    );
    Ok(())
}

#[tokio::test]
async fn the_streams_go_while_no_service_runs() -> Result<()> {
    let mut served = Served::start().await?;
    served.services.kill();
    let mut creating = served.stack.spawn(&["create", "web", "web1"])?;
    creating.says("waits for a coordinator").await?;
    delete(&served.bus, Stream::all()).await?;
    creating.finish().await?.fails_with(&LOST);
    served.stack.run("create web web1").await?.fails_with(&["lost its data"]);
    Ok(())
}

#[tokio::test]
async fn the_local_stack_loses_its_bucket_of_jobs() -> Result<()> {
    let sim = Sim::start()?;
    let stack = Stack::plain(&sim)?;
    let (creating, hold) = waiting_client(&sim, &stack).await?;
    delete(&local_bus(&stack).await?, [Stream::Of(Bucket::Jobs)]).await?;
    creating.finish().await?.fails_with(&LOST);
    hold.release();
    works_again(&sim, &stack).await
}

#[tokio::test]
async fn the_local_stacks_files_are_removed() -> Result<()> {
    let one = async |part: &str, words: &[&str]| {
        let sim = Sim::start()?;
        let stack = Stack::plain(&sim)?;
        let (creating, hold) = waiting_client(&sim, &stack).await?;
        let (folder, pid) = (stack.local_folder().unwrap(), stack.local_pid().unwrap());
        fs::rename(folder.join(part).canonicalize()?, stack.root().join("removed"))?;
        creating.finish().await?.fails_with(words);
        hold.release();
        works_again(&sim, &stack).await?;
        let status = || fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        eventually("the stack to leave", async || (!status().contains("VmRSS")).then_some(())).await
    };
    tokio::try_join!(one("jetstream", &LOST), one(".", &["has been removed", "natron inventory rebuild"]))
        .map(drop)
}

#[tokio::test]
async fn a_job_outlives_the_loss_of_its_events_and_of_its_request() -> Result<()> {
    let mut served = Served::start().await?;
    let (creating, hold) = waiting_client(&served.sim, &served.stack).await?;
    delete(&served.bus, [Stream::Events]).await?;
    hold.release();
    creating.finish().await?.ok();

    served.services.kill();
    let mut requests = served.bus.core().subscribe("natron.v1.request.>").await?;
    served.bus.backlog(Stream::Requests).await?;
    let creating = served.stack.spawn(&["create", "web", "web3"])?;
    requests.next().await;
    eventually("the request", async || {
        served.bus.backlog(Stream::Requests).await.ok().filter(|count| *count > 0)
    })
    .await?;
    jetstream::new(served.bus.core().clone()).get_stream(Stream::Requests.name()).await?.purge().await?;
    served.services = served.stack.up().await?;
    assert!(creating.finish().await?.ok().stderr.contains("sending it again"));
    assert_eq!(served.sim.instances().len(), 3);
    Ok(())
}
