//! DigitalOcean leaves things out, says 404 of what exists, cuts its replies short, or keeps failing.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use natron_lab::sim::{Calls, Garble};

use super::team;

const DNS: &str = "create_dns_record: True\ndns_domain: example.com";
const QUICK: &str = "natron: {digitalocean_settling_seconds: 5}";

#[tokio::test]
async fn a_404_or_two_end_neither_a_boot_nor_a_destroy() -> Result<()> {
    let (sim, stack) = team(DNS)?;
    stack.write("cloud", QUICK)?;
    sim.behave(|cloud| {
        (cloud.boot_time, cloud.launch_age) = (Duration::from_secs(4), Duration::from_secs(86_400))
    });
    sim.omit_all(Calls::to("GET droplets/*").after(1).times(2));
    stack.run("create drop web1").await?.ok();

    let deletion = sim.hold_before(Calls::to("DELETE droplets/*").once());
    sim.omit_all(Calls::to("DELETE droplets/*").times(2));
    let destroy = stack.spawn(&["destroy", "-y", "web1"])?;
    deletion.reached().await;
    for listing in ["GET droplets/*", "GET tags", "GET domains/*/records"] {
        sim.omit_all(Calls::to(listing).times(2));
    }
    deletion.release();
    destroy.finish().await?.ok();
    assert_eq!((sim.droplets().len(), sim.dns_records().len()), (0, 0));
    Ok(())
}

#[tokio::test]
async fn a_reply_that_is_not_whole_is_no_reply() -> Result<()> {
    let life = async |how| {
        let (sim, stack) = team(DNS)?;
        for action in ["GET account", "GET droplets", "POST droplets", "POST tags", "POST domains/*/records"]
        {
            sim.garble(Calls::to(action).once(), how);
        }
        stack.run("create drop web1").await?.ok();
        assert_eq!((sim.droplets().len(), sim.dns_records().len()), (1, 1), "{how:?}");

        sim.garble("GET droplets", how);
        stack.run("cloud -Q").await?.fails_with(&["DigitalOcean's reply"]);
        sim.heal();
        // Here the reply is all that there is: the call has had no effect.
        sim.garble(Calls::to("DELETE droplets/*").once(), how);
        sim.omit_all(Calls::to("DELETE droplets/*").once());
        stack.run("destroy -y web1").await?.ok();
        assert_eq!((sim.droplets().len(), sim.dns_records().len()), (0, 0), "{how:?}");
        anyhow::Ok(())
    };
    try_join_all([Garble::Truncated, Garble::Empty, Garble::OtherDocument].map(life)).await.map(drop)
}

#[tokio::test]
async fn a_droplet_that_a_lost_create_has_shown_once_is_not_made_again() -> Result<()> {
    let (sim, stack) = team("")?;
    stack.write("cloud", QUICK)?;
    let reply = sim.hold_after(Calls::to("POST droplets").once());
    let create = stack.spawn(&["create", "drop", "web1", "web2"])?;
    reply.reached().await;
    // No round of listings shows both.
    let named = |name| Calls::to("GET droplets").with("name", name);
    sim.omit_all(named("web1").after(2));
    sim.omit_all(named("web2").times(2));
    reply.discard();
    create.finish().await?.ok();
    assert_eq!((sim.droplets().len(), sim.calls_to("POST droplets").len()), (2, 1));
    Ok(())
}
