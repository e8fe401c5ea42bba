//! Rotating the sealing key as docs/deployment.md says, with no restart.

use std::fs;

use anyhow::Result;
use natron_lab::{
    sim::{Calls, Sim},
    stack::{Stack, eventually},
};
use natron_schemas::query::SealingKey;

#[tokio::test]
async fn the_key_is_rotated_during_a_job_and_the_old_one_is_missed_by_name() -> Result<()> {
    let sim = Sim::start()?;
    let mut stack = Stack::plain(&sim)?;
    stack.start_bus().await?;
    let _services = (stack.up().await?, stack.serve(&["credential-broker"]).await?);
    let (bus, file) = (stack.bus().await?, stack.state().join("sealing.key"));
    let (old, new) = (fs::read_to_string(&file)?, "c2l4dGVlbiBieXRlcyBhbmQgc2l4dGVlbiBtb3JlISE=\n");
    let old_public = bus.call(&SealingKey {}).await?;
    for name in ["early", "late"] {
        sim.refuse(Calls::to("RunInstances").once(), "InvalidParameterValue");
        stack.run(&format!("create web {name}")).await?.fails_with(&["InvalidParameterValue"]);
    }
    stack.write("site.map", "web: [db, {app: {requires: [db], size: t3.large}}]")?;
    let hold = sim.hold_before("RunInstances");
    let applying = stack.spawn(&["apply", "-y", "site.map"])?;
    hold.reached().await;

    fs::write(&file, format!("{old}{new}"))?;
    assert_eq!(bus.call(&SealingKey {}).await?, old_public);
    fs::write(&file, format!("{new}{old}"))?;
    assert_ne!(bus.call(&SealingKey {}).await?, old_public);
    hold.release();
    applying.finish().await?.ok();
    assert_eq!(sim.named("app")[0].size, "t3.large");
    stack.run("retry early").await?.ok();

    let seals_to_the_new_key = async || {
        stack.run("destroy -y fresh").await.ok()?;
        stack.run("create web fresh").await.ok()?.ok();
        crate::golden::private_field::<natron_schemas::Sealed<()>>(&bus, "fresh", "recipe")
            .await
            .filter(|declaration| declaration.to != old_public)
    };
    eventually("the services to take the new key", seals_to_the_new_key).await?;

    // Too soon for `late`, which failed before the rotation.
    fs::write(&file, new)?;
    stack.run("retry late").await?.fails_with(&["an old key must stay in it"]);
    stack.run("apply -y site.map").await?.ok();
    stack.run("create web late").await?.ok();
    stack.run("destroy -y early late fresh db app").await?.ok();
    assert!(sim.live_instances().is_empty());
    Ok(())
}
