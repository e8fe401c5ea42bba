//! A fleet's spares.

use anyhow::Result;
use natron_lab::{
    master::Salt,
    sim::{Sim, State},
    stack::{Stack, eventually},
    testbed::Testbed,
};
use serde_json::Value;

use super::testbed;

/// The names of the fleet's machines that have this health.
async fn with_health(stack: &Stack, health: &str) -> Result<Vec<String>> {
    let shown: Value = serde_json::from_str(&stack.run("fleet show web --out json").await?.ok().stdout)?;
    let machines = shown["machines"].as_array().unwrap().iter().filter(|machine| machine["health"] == health);
    Ok(machines.map(|machine| machine["name"].as_str().unwrap().into()).collect())
}

async fn spares(stack: &Stack, count: usize) -> Result<Vec<String>> {
    eventually("the spares", async || with_health(stack, "spare").await.ok().filter(|all| all.len() == count))
        .await
}

#[tokio::test]
async fn a_spare_runs_its_states_again_only_if_they_have_changed() -> Result<()> {
    let testbed = testbed(Salt::V3008).await?;
    let Testbed { stack, master, .. } = &testbed;
    testbed.add_profile("web", "start_action: state.highstate")?;
    stack.write(
        "web.fleet",
        "web: {profile: web, count: 0, names: 'web-{id}', spares: {count: 1, state: running}}",
    )?;
    stack.run("fleet apply -y web.fleet").await?.ok();
    let first = with_health(stack, "spare").await?.remove(0);
    stack.run("fleet scale web 1 -y").await?.ok();
    assert_eq!(with_health(stack, "healthy").await?, [first.as_str()]);
    assert_eq!(testbed.read(&first, "/var/log/runs")?, "site\n");

    let second = spares(stack, 1).await?.remove(0);
    master.write("srv/pillar/web.sls", "web: {version: 2}")?;
    stack.run("fleet scale web 2 -y").await?.ok();
    assert_eq!(testbed.read(&second, "/var/log/runs")?, "site\nsite\n");
    stack.run("fleet destroy web -y").await?.ok();
    assert!(testbed.sim.live_instances().is_empty() && master.accepted_keys().is_empty());
    Ok(())
}

#[tokio::test]
async fn stopped_spares_stay_out_of_the_balancer_fill_a_gap_and_follow_the_revision() -> Result<()> {
    let sim = Sim::start()?;
    sim.target_group("web", |_| {});
    let stack = Stack::plain(&sim)?;
    stack.write("cloud", "natron: {sweep_seconds: 3}")?;
    stack.add_profile("web", "aws", "balancers: [target_group: web]")?;
    let declare = |more: &str| {
        stack.write("web.fleet", &format!("web: {{profile: web, count: 2, spares: {{count: 2}}, {more}}}"))
    };
    declare("names: 'web{n}'")?;
    stack.run("fleet apply -y web.fleet").await?.fails_with(&["`spares` needs `names`"]);
    declare("names: 'web-{id}'")?;
    let services = stack.up().await?;
    assert_eq!(stack.run("fleet plan web.fleet").await?.ok().stdout.matches("create  spare").count(), 2);
    stack.run("fleet apply -y web.fleet").await?.ok();
    stack.run("fleet plan web.fleet --detailed-exitcode").await?.ok();
    let ids = |names: &[String]| Vec::from_iter(names.iter().map(|name| sim.named(name)[0].id.clone()));
    let (members, waiting) = (with_health(&stack, "healthy").await?, with_health(&stack, "spare").await?);
    assert!(waiting.len() == 2 && waiting.iter().all(|name| sim.named(name)[0].state == State::Stopped));
    let is_target = |id: &String| {
        sim.calls().iter().any(|call| call.action == "RegisterTargets" && format!("{call:?}").contains(id))
    };
    assert!(ids(&members).iter().all(is_target) && !ids(&waiting).iter().any(is_target));

    sim.terminate(&ids(&members)[0]);
    let heir =
        async || with_health(&stack, "healthy").await.ok()?.into_iter().find(|name| waiting.contains(name));
    let heir = eventually("a spare to serve", heir).await?;
    assert!(is_target(&ids(&[heir])[0]));
    spares(&stack, 2).await?;

    declare("names: 'web-{id}', overrides: {userdata: new}")?;
    stack.run("fleet apply -y web.fleet").await?.ok();
    assert!(
        sim.live_instances().len() == 4
            && waiting.iter().chain(&members).all(|name| sim.named(name).is_empty())
    );

    // After a loss of all records, the tags say which machines were only spares.
    let members = with_health(&stack, "healthy").await?;
    drop(services);
    stack.local_leaves().await?;
    std::fs::remove_dir_all(stack.state())?;
    stack.run("inventory rebuild").await?.ok();
    stack.run("fleet apply -y web.fleet").await?.ok();
    assert_eq!((with_health(&stack, "healthy").await?, sim.live_instances().len()), (members, 4));
    Ok(())
}

#[tokio::test]
async fn a_spare_keeps_its_mark_and_its_protection_and_a_recovery_keeps_the_members() -> Result<()> {
    let sim = Sim::start()?;
    let stack = Stack::plain(&sim)?;
    let web =
        "web: {profile: web, count: {min: 1, max: 8}, names: 'web-{id}', spares: {count: 1, state: running}}";
    let numbered = "db: {profile: web, count: {min: 1, max: 8}, names: 'db{n}'}";
    stack.write("site.fleet", &format!("{web}\n{numbered}"))?;
    let services = stack.up().await?;
    for line in ["apply site.fleet", "scale web 3", "scale db 3", "pause db"] {
        stack.run(&format!("fleet {line}{}", if line == "pause db" { "" } else { " -y" })).await?.ok();
    }
    let spare = spares(&stack, 1).await?.remove(0);
    let members = with_health(&stack, "healthy").await?;
    stack.run(&format!("replace -y {spare}")).await?.ok();
    assert!(stack.run(&format!("ls {spare}")).await?.ok().stdout.contains("it is a spare"));

    stack.run(&format!("protect {spare}")).await?.ok();
    stack.run("fleet destroy web -y").await?.fails_with(&[&spare, "nothing was changed"]);
    stack.run(&format!("unprotect {spare}")).await?.ok();

    stack.run("destroy -y db2").await?.ok();
    let last = sim.named("db3")[0].id.clone();
    drop(services);
    stack.local_leaves().await?;
    std::fs::remove_dir_all(stack.state())?;
    stack.run("inventory rebuild").await?.ok();
    let plan = stack.run("fleet plan site.fleet").await?.ok().stdout;
    assert!(plan.lines().any(|line| line.contains(&spare) && line.contains("destroy")), "{plan}");
    stack.run("fleet apply -y site.fleet").await?.ok();
    assert_eq!((with_health(&stack, "healthy").await?, &sim.named("db3")[0].id), (members, &last));
    Ok(())
}

#[tokio::test]
async fn a_lower_count_of_spares_keeps_the_protected_one() -> Result<()> {
    let sim = Sim::start()?;
    let stack = Stack::plain(&sim)?;
    let declare = |count: usize| {
        let spares = format!("spares: {{count: {count}, state: running}}");
        stack.write("web.fleet", &format!("web: {{profile: web, count: 0, names: 'web-{{id}}', {spares}}}"))
    };
    let _services = stack.up().await?;
    declare(3)?;
    stack.run("fleet apply -y web.fleet").await?.ok();
    let last = spares(&stack, 3).await?.into_iter().max().unwrap();
    stack.run(&format!("protect {last}")).await?.ok();

    declare(1)?;
    stack.run("fleet apply -y web.fleet").await?.ok();
    assert_eq!(spares(&stack, 1).await?, [last]);
    Ok(())
}
