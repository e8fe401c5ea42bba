//! A cloud with no idempotency key that loses replies, and limits requests.

use std::time::Duration;

use anyhow::Result;
use natron_lab::{
    sim::{Calls, Sim},
    stack::eventually,
};

use super::{listed, names, team};

const CREATE: &str = "POST droplets";

fn droplet_names(sim: &Sim) -> Vec<String> {
    let mut names: Vec<_> = sim.droplets().into_iter().map(|droplet| droplet.name).collect();
    names.sort();
    names
}

#[tokio::test]
async fn a_create_whose_reply_is_lost_is_found_though_its_tags_come_late() -> Result<()> {
    let (sim, stack) = team("")?;
    sim.behave(|cloud| cloud.consistency_lag = Duration::from_secs(3));
    sim.lose_reply(CREATE);
    stack.run("create drop web1 web2").await?.ok();
    assert_eq!(droplet_names(&sim), ["web1", "web2"]);
    assert_eq!(sim.calls_to(CREATE).len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_create_that_never_arrived_is_sent_again_only_after_the_settling_time() -> Result<()> {
    let (sim, stack) = team("")?;
    stack.write("cloud", "natron: {digitalocean_settling_seconds: 3}")?;
    sim.refuse(Calls::to(CREATE).once(), "InternalError");
    stack.run("create drop web1").await?.ok();
    assert_eq!(droplet_names(&sim), ["web1"]);
    let [first, second] = &sim.calls_to(CREATE)[..] else { panic!("not two creates") };
    assert!(second.at - first.at >= Duration::from_secs(3));
    Ok(())
}

#[tokio::test]
async fn another_executor_finishes_what_a_killed_one_began() -> Result<()> {
    const EXECUTOR: [&str; 1] = ["digitalocean-executor"];
    // The effect has happened, and the executor has not heard of it.
    let killed_at = async |action: &str| {
        let (sim, mut stack) = team("create_dns_record: True\ndns_domain: example.com")?;
        stack.write("cloud", "natron: {digitalocean_settling_seconds: 5}")?;
        stack.start_bus().await?;
        let _others = stack.serve_all_but(&EXECUTOR).await?;
        let (mut first, hold) = (stack.serve(&EXECUTOR).await?, sim.hold_after(action));
        let life = async {
            stack.run("create drop web1").await?.ok();
            assert_eq!((droplet_names(&sim), sim.dns_records().len()), (vec!["web1".into()], 1), "{action}");
            anyhow::Ok(stack.run("destroy -y web1").await?.ok())
        };
        let crash = async {
            hold.reached().await;
            first.kill();
            hold.discard();
            stack.serve(&EXECUTOR).await
        };
        tokio::try_join!(life, crash)?;
        assert!(sim.droplets().is_empty() && sim.dns_records().is_empty(), "{action}");
        assert_eq!(sim.calls_to(CREATE).len(), 1, "{action}");
        anyhow::Ok(())
    };
    let effects = [CREATE, "POST domains/*/records", "DELETE droplets/*", "DELETE domains/*/records/*"];
    futures::future::try_join_all(effects.map(killed_at)).await.map(drop)
}

#[tokio::test]
async fn a_429_is_waited_out_and_a_refusal_is_told() -> Result<()> {
    let (sim, stack) = team("")?;
    stack.run("create drop first").await?.ok();
    sim.limit_digitalocean_rate(6, Duration::from_secs(2));
    stack.run(&format!("create drop {}", names(12))).await?.ok();
    stack.run(&format!("destroy -y {}", names(12))).await?.ok();
    assert_eq!(droplet_names(&sim), ["first"]);
    let calls = sim.calls();
    let throttled = calls.iter().filter(|call| call.throttled).count();
    assert!(throttled > 0 && throttled < calls.len() * 2 / 3, "{throttled} of {}", calls.len());

    sim.limit_quota(1);
    stack.run("create drop second").await?.fails_with(&["exceed your droplet limit"]);
    Ok(())
}

#[tokio::test]
async fn the_droplet_limit_fails_only_those_that_do_not_fit() -> Result<()> {
    let (sim, stack) = team("")?;
    sim.limit_quota(7);
    let create = stack.run(&format!("create drop {}", names(10))).await?;
    create.fails_with(&["exceed your droplet limit", "7 ready, 3 failed"]);
    assert_eq!(sim.droplets().len(), 7);
    Ok(())
}

#[tokio::test]
async fn a_launchs_tag_goes_with_its_last_droplet() -> Result<()> {
    let (sim, stack) = team("")?;
    let launch_tags = || sim.droplet_tags().iter().filter(|tag| tag.starts_with("natron:launch:")).count();
    stack.run("create drop web1 web2 web3").await?.ok();
    stack.run("destroy -y web1").await?.ok();
    assert!(sim.droplets().iter().all(|it| it.tags.iter().any(|tag| tag.starts_with("natron:launch:"))));
    stack.run("destroy -y web2 web3").await?.ok();
    assert_eq!(launch_tags(), 0);

    sim.deny("DELETE tags/*");
    stack.run("create drop web1").await?.ok();
    stack.run("destroy -y web1").await?.ok();
    assert_eq!((launch_tags(), sim.droplets().len()), (1, 0));
    Ok(())
}

#[tokio::test]
async fn a_destroy_waits_for_a_droplet_that_is_still_being_made() -> Result<()> {
    let (sim, stack) = team("")?;
    sim.behave(|cloud| cloud.boot_time = Duration::from_secs(5));
    let creating = stack.spawn(&["create", "drop", "web1"])?;
    eventually("the droplet", async || sim.droplets().pop()).await?;
    stack.run("destroy -y web1").await?.ok();
    creating.finish().await?;
    assert!(sim.droplets().is_empty() && listed(&stack, "").await?.is_empty());
    Ok(())
}
