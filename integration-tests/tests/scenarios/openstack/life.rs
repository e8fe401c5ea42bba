//! From a create to a destroy, and all that can go wrong between.

use anyhow::Result;
use natron_lab::{
    guests::Image,
    master::{Master, Salt},
    openstack::Project,
    sim::{Calls, Host, Hosts},
    stack::eventually,
    testbed::Testbed,
};
use reqwest::Method;
use serde_json::{Value, json};

use super::{cloud, count};

fn floating_ips(project: &Project) -> Result<Vec<Value>> {
    let mut listed = project.call("natron", Method::GET, "network/v2.0/floatingips", Value::Null)?;
    Ok(serde_json::from_value(listed["floatingips"].take())?)
}

#[tokio::test]
async fn a_guest_at_the_floating_ip_becomes_a_minion() -> Result<()> {
    let testbed = Testbed::new(Master::start(Salt::V3008).await?, Image::bare(Salt::V3008))?;
    let Testbed { stack, sim, guests, master } = &testbed;
    stack.write("cloud.deploy.d/install.sh", natron_lab::guests::INSTALLER)?;
    let login = format!("ssh_key_file: {}\nssh_port: {}", guests.private_key().display(), guests.ssh_port());
    let more = format!("deploy: True\nscript: install\nssh_key_name: ops\nssh_username: ec2-user\n{login}");
    let project = Project::plain(sim, stack, &more)?;
    let creating = stack.spawn(&["create", "srv", "web1"])?;
    let floating = eventually("a floating IP", async || floating_ips(&project).ok()?.pop()).await?;
    let address = floating["floating_ip_address"].as_str().unwrap().parse()?;
    guests.boot(&Host {
        image: String::new(),
        id: project.servers()?.remove(0).1,
        size: "m1.small".into(),
        addresses: vec![address],
    });
    creating.finish().await?.ok();
    assert_eq!(master.salt(&["web1", "test.ping"]).await?, json!({"web1": true}));

    stack.run("destroy -y web1").await?.ok();
    assert!(master.accepted_keys().is_empty() && project.is_empty()?);
    Ok(())
}

#[tokio::test]
async fn a_server_that_nova_cannot_build_fails_with_the_fault_and_is_deleted() -> Result<()> {
    let (_sim, stack, project) = cloud("size: m1.impossible")?;
    stack.run("create srv big1 big2").await?.fails_with(&["No valid host was found", "has been deleted"]);
    assert!(project.is_empty()?);
    let listed = stack.run("ls --records --out json").await?.ok().json();
    assert_eq!(listed["machines"][0]["error"]["code"], "no_capacity", "{listed}");

    stack.run("destroy -y big1").await?.ok();
    project.set_profile(&stack, "")?;
    stack.run("create srv big2").await?.ok();
    assert_eq!(project.describe("big2")?["flavor"], "m1.small");
    Ok(())
}

#[tokio::test]
async fn only_the_servers_beyond_the_quota_fail() -> Result<()> {
    let (_sim, stack, project) = cloud("auto_ip: False")?;
    let limit = |most: i32| {
        project.call(
            "admin",
            Method::PUT,
            "compute/v2.1/os-quota-sets/{project}",
            json!({"quota_set": {"instances": most}}),
        )
    };
    limit(1)?;
    let runs = [stack.run("create srv a").await, stack.run("create srv b").await];
    limit(-1)?;
    let [first, second] = runs;
    first?.ok();
    second?.fails_with(&["quota_exceeded", "Quota exceeded for instances"]);
    assert_eq!(project.servers()?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn floating_ips_are_neither_doubled_nor_left_behind_whatever_is_lost() -> Result<()> {
    let (sim, mut stack, project) = cloud("ip_pool: public")?;
    let networks = project.call("natron", Method::GET, "network/v2.0/networks?name=public", Value::Null)?;
    let spare =
        json!({"floatingip": {"floating_network_id": networks["networks"][0]["id"], "description": "given"}});
    project.call("natron", Method::POST, "network/v2.0/floatingips", spare)?;
    let executor = ["openstack-executor"];
    stack.start_bus().await?;
    let (_others, mut running) = (stack.serve_all_but(&executor).await?, stack.serve(&executor).await?);
    for action in ["PUT floatingips/*", "POST floatingips", "DELETE floatingips/*"] {
        sim.lose_reply(Calls::to(action).once());
    }
    let holds =
        [sim.hold_after(Calls::to("POST floatingips").after(1)), sim.hold_before("DELETE floatingips/*")];
    let crashes = async {
        for hold in holds {
            hold.reached().await;
            running.kill();
            hold.discard();
            running = stack.serve(&executor).await?;
        }
        anyhow::Ok(())
    };
    let life = async {
        stack.run("create srv a b c d").await?.ok();
        let floating = floating_ips(&project)?;
        assert!(floating.len() == 4 && floating.iter().all(|it| it["port_id"].is_string()), "{floating:?}");
        let listed = stack.run("ls --records --out json").await?.ok().stdout;
        assert!(
            floating.iter().all(|it| listed.contains(&it["floating_ip_address"].to_string())),
            "{listed}"
        );
        stack.run("destroy -y a b c d").await?.ok();
        anyhow::Ok(())
    };
    tokio::try_join!(life, crashes)?;
    assert_eq!(
        project.describe("--leftovers")?["floating_ips"],
        json!([{"network": "public", "given": true}])
    );
    Ok(())
}

#[tokio::test]
async fn a_floating_ip_that_is_in_use_is_not_taken() -> Result<()> {
    let (_sim, stack, project) = cloud("")?;
    stack.run("create srv holder").await?.ok();
    let before = floating_ips(&project)?.remove(0);
    project.set_profile(&stack, &format!("ips: [{}]", before["floating_ip_address"]))?;
    stack.run("create srv thief").await?.fails_with(&["is in use by another port"]);
    stack.run("destroy -y thief").await?.ok();
    assert_eq!(floating_ips(&project)?[0]["port_id"], before["port_id"]);
    Ok(())
}

#[tokio::test]
async fn all_wrong_names_are_reported_before_anything_is_made() -> Result<()> {
    let (sim, stack, _) =
        cloud("image: twin\nsize: m1.smal\nnetwork: nowhere\nsecurity_groups: web,sh\ngroup: x")?;
    let causes = [
        "more than one image",
        "did you mean \"m1.small\"",
        "no network",
        "no security group",
        "no server group",
    ];
    stack.run("create srv a").await?.fails_with(&causes);
    assert_eq!(count(&sim, "POST servers"), 0);
    Ok(())
}

#[tokio::test]
async fn drift_power_and_access_rules_work_as_on_any_cloud() -> Result<()> {
    let (_sim, stack, project) = cloud("security_groups: [web]\nmeta: {role: web}")?;
    stack.write("site.map", "srv: [a]")?;
    stack.run("apply -y site.map").await?.ok();
    stack.run("plan site.map --detailed-exitcode").await?.ok();
    for (command, status) in [("stop -y a", "SHUTOFF"), ("start a", "ACTIVE")] {
        stack.run(command).await?.ok();
        eventually(status, async || project.describe("a").ok().filter(|it| it["status"] == status)).await?;
    }

    project.set_profile(&stack, "size: m1.large\nsecurity_groups: [web, ssh]\nmeta: {role: web}")?;
    let drift = stack.run("plan site.map --out json").await?.ok().json()["drift"]["a"].take();
    assert_eq!(drift["size"], json!({"is": "m1.small", "wanted": "m1.large", "action": "replace"}));
    assert_eq!((&drift["security_groups"]["is"], &drift["meta"]), (&json!(["web"]), &Value::Null));
    stack.run("apply -y --replace site.map").await?.ok();
    assert_eq!(project.describe("a")?["flavor"], "m1.large");

    stack.write("cloud", "natron: {access: [{who: '*', may: all, profiles: [srv]}]}")?;
    stack.write("other.map", "srv: [{b: {security_groups: [ssh]}}]")?;
    stack.run("apply -y other.map").await?.fails_with(&["security_groups", "`overrides`"]);
    stack.run(&format!("destroy -y {}", project.servers()?[0].1)).await?.ok();
    assert!(project.is_empty()?);
    Ok(())
}

#[tokio::test]
async fn a_fleet_replaces_a_server_that_somebody_deleted() -> Result<()> {
    let (_sim, mut stack, project) = cloud("")?;
    stack.write("cloud", "natron: {sweep_seconds: 3, openstack_settling_seconds: 3}")?;
    stack.write("web.fleet", "web: {profile: srv, count: 2, names: 'web{n}'}")?;
    stack.start_bus().await?;
    let _services = stack.up().await?;
    stack.run("fleet apply -y web.fleet").await?.ok();
    let (_, lost) = project.servers()?.remove(0);
    project.call("natron", Method::DELETE, &format!("compute/v2.1/servers/{lost}"), Value::Null)?;
    let is_whole = |all: &Vec<(String, String)>| all.len() == 2 && all.iter().all(|(_, id)| *id != lost);
    eventually("a replacement", async || project.servers().ok().filter(is_whole)).await?;
    let are_all_attached =
        |all: &Vec<Value>| all.len() == 2 && all.iter().all(|it| it["port_id"].is_string());
    eventually("its floating IP", async || floating_ips(&project).ok().filter(are_all_attached)).await?;
    Ok(())
}

#[tokio::test]
async fn an_older_nova_is_asked_in_its_own_microversion() -> Result<()> {
    for latest in ["2.38", "2.1"] {
        let (sim, stack, project) = cloud("auto_ip: False")?;
        sim.limit_microversion(latest);
        stack.write("site.map", "srv: [a]")?;
        stack.run("apply -y site.map").await?.ok();
        stack.run("plan site.map --detailed-exitcode").await?.ok();
        assert_eq!(
            stack.run("cloud -Q --out json").await?.ok().json()["lab"]["openstack"]["a"]["size"],
            "m1.small"
        );
        stack.run("destroy -y a").await?.ok();
        let create = sim.calls().into_iter().find(|call| call.action == "POST servers").unwrap();
        assert!(create.params.get("microversion") == Some(latest) && project.is_empty()?);
    }
    Ok(())
}

/// A real control plane cannot be made to do these.
fn is_stand_in() -> bool {
    std::env::var_os(natron_lab::openstack::REAL).is_none()
}

#[tokio::test]
async fn a_name_in_a_cell_that_is_down_is_not_free_and_other_cells_still_work() -> Result<()> {
    if !is_stand_in() {
        return Ok(());
    }
    let (sim, stack, project) = cloud("")?;
    stack.run("create srv db1 web1").await?.ok();
    let (_, db1) = project.servers()?.into_iter().find(|(name, _)| name == "db1").unwrap();
    sim.set_cell_down(&db1, true);
    let plan = stack.run("create srv db2 --dry-run").await?.fails_with(&[]).stdout;
    assert!(plan.contains("a cell of Nova is down"), "{plan}");
    stack.run("stop -y web1").await?.ok();
    sim.set_cell_down(&db1, false);
    assert_eq!(project.servers()?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_host_that_is_not_the_one_on_the_console_is_told_nothing() -> Result<()> {
    if !is_stand_in() {
        return Ok(());
    }
    let testbed = Testbed::new(Master::start(Salt::V3008).await?, Image::bare(Salt::V3008))?;
    let Testbed { stack, sim, guests, master } = &testbed;
    stack.write("cloud.deploy.d/install.sh", natron_lab::guests::INSTALLER)?;
    let login = format!("ssh_key_file: {}\nssh_port: {}", guests.private_key().display(), guests.ssh_port());
    let more = format!("deploy: True\nscript: install\nssh_key_name: ops\nssh_username: ec2-user\n{login}");
    let project = Project::plain(sim, stack, &more)?;
    let creating = stack.spawn(&["create", "srv", "web1"])?;
    let floating = eventually("a floating IP", async || floating_ips(&project).ok()?.pop()).await?;
    let id = project.servers()?.remove(0).1;
    let key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB";
    sim.set_server_console(
        &id,
        &format!("-----BEGIN SSH HOST KEY KEYS-----\n{key}\n-----END SSH HOST KEY KEYS-----\n"),
    );
    let addresses = vec![floating["floating_ip_address"].as_str().unwrap().parse()?];
    guests.boot(&Host { image: String::new(), id, size: "m1.small".into(), addresses });
    creating.finish().await?.fails_with(&["host key"]);
    assert!(master.accepted_keys().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_paused_server_is_started_and_is_not_said_to_be_stopped() -> Result<()> {
    let (_sim, stack, project) = cloud("")?;
    stack.run("create srv web1").await?.ok();
    let path = format!("compute/v2.1/servers/{}", project.servers()?.remove(0).1);
    let becomes = async |status: &str| {
        let has_it = || {
            project
                .call("natron", Method::GET, &path, Value::Null)
                .ok()
                .filter(|it| it["server"]["status"] == status)
        };
        eventually(status, async || has_it()).await
    };
    project.call("natron", Method::POST, &format!("{path}/action"), json!({"pause": null}))?;
    becomes("PAUSED").await?;
    stack.run("stop -y web1").await?.fails_with(&["it is PAUSED"]);
    stack.run("start -y web1").await?.ok();
    becomes("ACTIVE").await.map(drop)
}
