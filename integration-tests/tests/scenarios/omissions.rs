//! A listing that leaves an instance out is not proof that it has gone.

use std::time::Duration;

use anyhow::Result;
use natron_lab::sim::Calls;

use crate::{bus_api::Served, main_job::column};

const A_DAY: Duration = Duration::from_secs(24 * 3600);

#[tokio::test]
async fn an_omitted_instance_is_neither_hidden_nor_made_again_nor_spared() -> Result<()> {
    let Served { sim, stack, services: _services, .. } = &Served::start().await?;
    sim.behave(|cloud| cloud.launch_age = A_DAY);
    stack.run("create web web1").await?.ok();
    let (own, foreign) = (sim.named("web1")[0].id.clone(), sim.add_instance("us-east-1", "old1")?);
    let omit = |id: &str, replies| sim.omit(Calls::to("DescribeInstances").times(replies), id);
    let statuses = async || column(&stack.run("ls web1 --out json").await.unwrap().ok().json(), "status");

    omit(&own, 2);
    assert_eq!(statuses().await, ["ready"]);
    sim.omit("DescribeInstances", &own);
    assert_eq!(statuses().await, ["unknown"]);
    sim.heal();

    omit(&own, 5);
    let again = stack.run("create web web1 --out json").await?.ok();
    assert!(again.stderr.contains(&format!("does not show {own}")), "{}", again.stderr);
    assert_eq!(again.json()["machines"]["web1"]["status"], "exists");
    omit(&foreign, 1);
    assert_eq!(
        stack.run("create web old1 --out json").await?.ok().json()["machines"]["old1"]["status"],
        "exists"
    );
    assert_eq!(sim.instances().len(), 2);

    stack.write("old.map", "web: [old1]")?;
    sim.omit(Calls::to("DescribeInstances").once(), &foreign);
    stack.run("destroy -y -m old.map").await?.ok();
    assert!(sim.named("old1").is_empty());
    Ok(())
}

#[tokio::test]
async fn the_sweep_gives_up_on_an_instance_only_when_it_stays_missing() -> Result<()> {
    let served = Served::with_cloud_file("natron: {sweep_seconds: 1}").await?;
    let Served { sim, stack, .. } = &served;
    sim.behave(|cloud| cloud.launch_age = A_DAY);
    stack.run("create web flickers gone").await?.ok();
    sim.omit(Calls::to("DescribeInstances").lasting(Duration::from_secs(10)), &sim.named("flickers")[0].id);
    sim.forget(&sim.named("gone")[0].id);

    assert_eq!(served.event("_system", "vanished", 0).await?.machine, Some("gone".into()));
    assert_eq!(column(&stack.run("ls --records --out json").await?.ok().json(), "name"), ["flickers"]);
    Ok(())
}
