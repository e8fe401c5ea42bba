//! Who did what.

use anyhow::Result;
use natron_lab::{
    sim::Sim,
    stack::{Stack, eventually},
};
use serde_json::json;

use crate::bus_api::Served;

/// `ACTOR KIND` for each entry.
async fn history(stack: &Stack, name: &str) -> Result<Vec<String>> {
    let page = stack.run(&format!("history {name} --out json")).await?.ok().json();
    let line =
        |entry: &serde_json::Value| ["actor", "kind"].map(|key| entry[key].as_str().unwrap()).join(" ");
    Ok(page["entries"].as_array().unwrap().iter().map(line).collect())
}

#[tokio::test]
async fn a_local_stack_names_the_person_behind_sudo_and_remembers_past_the_machine() -> Result<()> {
    if !natron_lab::skip::can_run(nix::unistd::geteuid().is_root(), "root") {
        return Ok(());
    }
    let sim = Sim::start()?;
    let mut stack = Stack::plain(&sim)?;
    stack.write("cloud", "natron: {access: [{who: root, may: all}]}")?;
    stack.run("create web web1").await?.ok();
    stack.set_env("SUDO_USER", "ada");
    for line in [
        "create web web1",
        "stop -y web1",
        "protect web1",
        "unprotect web1",
        "cloud -y -a rename web1 newname=web2",
    ] {
        stack.run(line).await?.ok();
    }
    assert_eq!(stack.run("ls --out json").await?.ok().json()["machines"][0]["created_by"], "root");
    stack.run("destroy -y web2").await?.ok();
    stack.local_leaves().await?;

    assert_eq!(
        history(&stack, "web1").await?,
        ["root created", "ada changed", "ada changed", "ada changed", "ada changed"]
    );
    assert_eq!(history(&stack, "web2").await?.last().unwrap(), "ada destroyed");
    assert_eq!(history(&stack, "--actor root").await?, ["root created"]);
    assert_eq!(history(&stack, "--limit 1").await?, ["ada destroyed"]);
    let jobs = stack.run("jobs --out json").await?.ok().json();
    assert_eq!((&jobs["jobs"][0]["actor"], &jobs["jobs"][6]["actor"]), (&json!("ada"), &json!("root")));
    Ok(())
}

#[tokio::test]
async fn automation_acts_under_its_own_name() -> Result<()> {
    let served = Served::with_cloud_file("natron: {sweep_seconds: 2, history_days: 30}").await?;
    let Served { sim, stack, .. } = &served;
    let rule = "heal:\n  on: natron/vanished\n  do:\n    - retry: {names: ['{{ data.machine }}']}\n";
    stack.write("natron.reactor.d/heal.conf", rule)?;
    stack.write("shop.fleet", "shop: {profile: web, count: 1, names: 'shop{n}'}")?;
    stack.run("fleet apply -y shop.fleet").await?.ok();
    assert_eq!(history(stack, "shop1").await?, ["fleet:shop created"]);
    assert_eq!(history(stack, "fleet:shop").await?.len(), 1);

    served.send("provision", json!({"job": "j", "profile": "web", "names": ["web1"]})).await?;
    served.finished("j").await?;
    eventually("the rule", async || served.services.stderr().contains("rules in force: 1").then_some(()))
        .await?;
    sim.terminate(&sim.named("web1")[0].id);
    let entries =
        eventually("web1 to return", async || history(stack, "web1").await.ok().filter(|it| it.len() > 2))
            .await?;
    assert_eq!(entries, ["anonymous created", "natron vanished", "rule:heal created"]);

    let stream = async_nats::jetstream::new(served.bus.core().clone()).get_stream("NATRON_HISTORY").await?;
    assert_eq!(stream.cached_info().config.max_age.as_secs(), 30 * 86_400);
    Ok(())
}
