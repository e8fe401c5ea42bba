//! What a fleet's command asks, and what a "yes" allows once things have changed.

use std::{
    fs::{File, read_to_string},
    process::Stdio,
};

use anyhow::Result;
use natron_lab::stack::{Stack, binary, eventually};
use serde_json::json;
use tokio::{io::AsyncWriteExt, process::Command};

use super::await_status;
use crate::{bus_api::Served, day_two::living};

const DISK: &str = "volumes: [{device: /dev/sdf, size: 5}]";
const DELETED_DISK: &str = "volumes: [{device: /dev/sdf, size: 5}]\ndel_all_vols_on_destroy: True";

/// Does `meanwhile` while the command's prompt waits, and then agrees. Gives whether it succeeded, and what it has said.
async fn agree_after(
    stack: &Stack,
    line: &str,
    meanwhile: impl Future<Output = Result<()>>,
) -> Result<(bool, String)> {
    let told = stack.root().join("told");
    let mut command = Command::from(stack.tied(&binary(), &Vec::from_iter(line.split(' '))));
    let mut asking =
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(File::create(&told)?).spawn()?;
    eventually("the prompt", async || read_to_string(&told).ok().filter(|text| text.contains("Proceed?")))
        .await?;
    meanwhile.await?;
    asking.stdin.take().unwrap().write_all(b"y\n").await?;
    Ok((asking.wait().await?.success(), read_to_string(&told)?))
}

async fn run(stack: &Stack, line: &str) -> Result<()> {
    stack.run(line).await?.ok();
    Ok(())
}

async fn assert_refused(
    stack: &Stack,
    line: &str,
    meanwhile: impl Future<Output = Result<()>>,
) -> Result<()> {
    let (succeeded, told) = agree_after(stack, line, meanwhile).await?;
    assert!(!succeeded && told.contains("changed after the plan"), "{told}");
    Ok(())
}

#[tokio::test]
async fn a_fleet_does_only_what_its_prompt_has_shown_of_the_disks() -> Result<()> {
    let Served { sim, stack, services: _services, .. } = &Served::start().await?;
    stack.add_profile("web", "aws", DISK)?;
    stack.write("kv.fleet", "kv: {profile: web, count: 2, names: 'kv-{id}', spares: {count: 1}}")?;
    run(stack, "fleet apply -y kv.fleet").await?;

    stack.add_profile("web", "aws", DELETED_DISK)?;
    stack.write("kv.fleet", "kv: {profile: web, count: 2, names: 'kv-{id}', max_age: 1s}")?;
    let warnings = eventually("a plan that renews", async || {
        let told = stack.run("fleet plan kv.fleet --discard-data").await.ok()?.stderr;
        told.contains("may go").then_some(told)
    })
    .await?;
    for part in ["unless the new settings have it deleted", "every later repair", "is a spare, and goes"] {
        assert!(warnings.contains(part), "{warnings}");
    }

    // The two members and the spare.
    for name in living(sim) {
        let doom = format!("cloud -y -a delvol_on_destroy {name} device=/dev/sdf");
        assert_refused(stack, "fleet destroy kv", run(stack, &doom)).await?;
    }
    assert_eq!(living(sim).len(), 3);

    let (succeeded, told) = agree_after(stack, "fleet destroy kv", async { Ok(()) }).await?;
    assert!(succeeded && living(sim).is_empty(), "{told}");
    assert_eq!(told.matches("is deleted").count(), 3, "{told}");
    Ok(())
}

#[tokio::test]
async fn an_adoption_asks_before_it_destroys_and_leaves_a_later_namesake_alone() -> Result<()> {
    let Served { sim, stack, services: _services, .. } = &Served::start().await?;
    run(stack, "create web web2").await?;
    stack.write("web.fleet", "web: {profile: web, count: 1, names: 'web{n}'}")?;
    let plan =
        stack.run("fleet plan web.fleet --adopt --out json").await?.ok().json()["fleets"]["web"].take();
    assert_eq!(json!([plan["create"], plan["replace"], plan["destroy"]]), json!([1, 0, 1]));
    stack.run("fleet apply web.fleet --adopt").await?.fails_with(&["there was no answer"]);

    let namesake = async {
        run(stack, "destroy -y web2").await?;
        run(stack, "create web web2").await
    };
    assert_refused(stack, "fleet apply web.fleet --adopt", namesake).await?;
    assert_eq!(living(sim), ["web2"]);
    Ok(())
}

#[tokio::test]
async fn a_resume_asks_before_it_deletes_a_disk() -> Result<()> {
    let Served { sim, stack, services: _services, .. } = &Served::start().await?;
    stack.add_profile("web", "aws", DELETED_DISK)?;
    stack.write("web.fleet", "web: {profile: web, count: 3, names: 'web{n}'}")?;
    for line in ["fleet apply -y web.fleet", "fleet pause web", "fleet resume web", "fleet pause web"] {
        run(stack, line).await?;
    }
    // With web1 gone, web3 has to stay for as long as the fleet is paused.
    run(stack, "destroy -y web1").await?;
    let has_two = async || super::show(stack).await.ok().filter(|fleet| fleet["ready"] == 2);
    eventually("the fleet to miss web1", has_two).await?;
    run(stack, "fleet scale web 2 -y").await?;

    stack.run("fleet resume web").await?.fails_with(&["web3 goes", "there was no answer"]);
    assert_eq!(living(sim), ["web2", "web3"]);
    run(stack, "fleet resume web -y").await?;
    assert_eq!(living(sim), ["web1", "web2"]);
    Ok(())
}

#[tokio::test]
async fn a_yes_outlasts_new_members_but_not_a_new_count() -> Result<()> {
    let Served { sim, stack, services: _services, .. } = &Served::start().await?;
    stack.write("web.fleet", "web: {profile: web, count: 2, names: 'web-{id}'}")?;
    run(stack, "fleet apply -y web.fleet").await?;
    stack.add_profile("web", "aws", "userdata: two")?;
    run(stack, "fleet apply -y web.fleet").await?;

    let (succeeded, told) =
        agree_after(stack, "fleet rollback web", run(stack, "fleet roll web --replace -y")).await?;
    assert!(succeeded, "{told}");
    assert_eq!(await_status(stack, "steady").await?["revision"], 1);

    assert_refused(stack, "fleet scale web 1", run(stack, "fleet scale web 4 -y")).await?;
    assert_eq!(living(sim).len(), 4);
    Ok(())
}
