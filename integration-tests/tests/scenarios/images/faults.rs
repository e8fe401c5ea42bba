//! Bakes that are killed, cancelled, refused or that fail.

use anyhow::Result;
use natron_lab::{
    master::Salt,
    sim::{IMAGE, Sim},
    stack::{Stack, eventually},
    testbed::Testbed,
};

use super::{current_image, images, testbed};

#[tokio::test]
async fn a_bake_outlives_a_kill_at_each_step_and_leaves_one_image() -> Result<()> {
    let mut testbed = testbed(Salt::V3008).await?;
    testbed.stack.start_bus().await?;
    let Testbed { stack, sim, master, .. } = &testbed;
    master
        .write("srv/salt/web/packages.sls", "slow: {cmd.run: [name: 'echo once >>/opt/package; sleep 3']}")?;
    let calls = ["RunInstances", "StopInstances", "CreateImage", "TerminateInstances"];
    let [launch, stop, capture, end] = calls.map(|call| sim.hold_after(call));
    let mut services = stack.up().await?;
    let bake = stack.spawn(&["bake", "web"])?;
    for (position, hold) in [launch, stop, capture, end].into_iter().enumerate() {
        if position == 1 {
            let builder = eventually("a builder", async || sim.live_instances().pop()).await?.id;
            eventually("its state", async || testbed.guests.read(&builder, "/opt/package").ok()).await?;
            drop(services);
            services = stack.up().await?;
        }
        hold.reached().await;
        drop((services, hold));
        services = stack.up().await?;
    }
    bake.finish().await?.ok();
    let image = current_image(stack).await?;
    assert_eq!(testbed.guests.read(&format!("image-{image}"), "/opt/package")?, "once\n");
    assert_eq!((sim.instances().len(), sim.images_and_snapshots().len()), (1, 2));
    assert!(sim.live_instances().is_empty() && master.accepted_keys().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_bake_that_fails_or_is_cancelled_leaves_nothing_and_a_lost_image_is_not_used() -> Result<()> {
    let testbed = testbed(Salt::V3008).await?;
    let Testbed { stack, sim, master, .. } = &testbed;
    let is_clean = || {
        sim.live_instances().is_empty()
            && master.accepted_keys().is_empty()
            && sim.images_and_snapshots().is_empty()
    };
    master.write("srv/salt/web/packages.sls", "broken: {cmd.run: [name: 'exit 3']}")?;
    stack.run("bake web").await?.fails_with(&["state broken in web.packages"]);
    assert!(is_clean() && images(stack).await?[0].0.starts_with("failed: running the states"));

    testbed.add_profile("web", "bake: {states: [web.pakages]}")?;
    stack.run("bake web").await?.fails_with(&["'web.pakages'"]);

    master.write("srv/salt/slow.sls", "slow: {cmd.run: [name: 'touch /begun; sleep 3000']}")?;
    testbed.add_profile("web", "bake: {states: [slow]}")?;
    let bake = stack.spawn(&["bake", "web"])?;
    let builder = eventually("a builder", async || sim.live_instances().pop()?.tags.remove("Name")).await?;
    testbed.await_file(&builder, "/begun").await?;
    stack.run(&format!("destroy -y {builder}")).await?.ok();
    bake.finish().await?.fails_with(&["has gone"]);

    let late = "late: {cmd.run: [name: 'touch /begun; sleep 3']}";
    master.write("srv/salt/late/init.sls", late)?;
    testbed.add_profile("web", "bake: {states: [late]}")?;
    let bake = stack.spawn(&["bake", "web"])?;
    let builder = eventually("a builder", async || sim.live_instances().pop()?.tags.remove("Name")).await?;
    testbed.await_file(&builder, "/begun").await?;
    master.write("srv/salt/late.sls", "")?;
    bake.finish().await?.fails_with(&["salt://late.sls has taken the place of an init.sls"]);

    testbed.add_profile("web", "bake: True")?;
    let hold = sim.hold_after("CreateImage");
    let bake = stack.spawn(&["bake", "web"])?;
    hold.reached().await;
    let jobs = stack.run("jobs").await?.ok().stdout;
    let job = jobs.lines().find(|line| line.contains(" bake ") && line.contains("running")).unwrap();
    stack.run(&format!("cancel {}", job.split(' ').next().unwrap())).await?.ok();
    drop(hold);
    bake.finish().await?.fails_with(&["cancelled"]);
    assert!(is_clean());

    stack.run("bake web").await?.ok();
    sim.deregister_image(&current_image(stack).await?);
    stack.run("create web web1").await?.ok();
    assert_eq!(sim.named("web1")[0].image, IMAGE);
    Ok(())
}

#[tokio::test]
async fn what_cannot_be_baked_safely_is_refused_before_anything_is_launched() -> Result<()> {
    let sim = Sim::start()?;
    let stack = Stack::plain(&sim)?;
    stack.write("ops.pem", "key")?;
    stack.write("cloud.deploy.d/own.sh", "echo {{ vm.name }}")?;
    for (settings, cause) in [
        ("", "has nothing to bake"),
        ("bake: {state: [web]}", "`state` is not a setting of `bake`"),
        ("bake: {states: ['web pillar=x']}", "is not the name of a state"),
        ("bake: {max_age: 7}", "needs a unit"),
        ("bake: yes please", "should be True or False"),
        ("bake: True\nscript_args: -R https://me:hunter22@mirror.invalid", "would leave in the image"),
        ("bake: True\nscript: own", "is a template"),
        ("bake: True\nmake_master: True", "has another role"),
        ("bake: True\nlaunch_template: web", "cannot be combined with `launch_template`"),
    ] {
        stack.add_profile("web", "aws", &format!("deploy: True\nssh_agent: True\n{settings}"))?;
        stack.run("bake web").await?.fails_with(&[cause]);
    }
    stack.add_profile("web", "aws", "deploy: True\nssh_agent: True\nbake: True")?;
    stack.local_leaves().await?;
    for (rule, cause) in
        [("may: [read]", "does not have `create`"), ("may: [create], profiles: [web]", "`bake` in `actions`")]
    {
        stack.write("cloud", &format!("natron: {{access: [{{who: ['*'], {rule}}}]}}"))?;
        stack.run("can-i bake web").await?.fails_with(&[cause]);
        stack.run("bake web").await?.fails_with(&[cause]);
    }
    assert!(sim.instances().is_empty());
    Ok(())
}
