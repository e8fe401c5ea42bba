//! Bakes on the clouds other than EC2.

use anyhow::Result;
use natron_lab::{
    master::Salt,
    openstack::Project,
    sim::{Host, Hosts},
    stack::eventually,
    testbed::Testbed,
};
use reqwest::Method;
use serde_json::Value;

use super::{current_image, testbed};

#[tokio::test]
async fn digitalocean_bakes_and_launches_a_snapshot() -> Result<()> {
    let testbed = testbed(Salt::V3007).await?;
    let Testbed { stack, sim, guests, .. } = &testbed;
    sim.add_droplet_key("ops");
    let login = format!("ssh_key_file: {}\nssh_port: {}", guests.private_key().display(), guests.ssh_port());
    stack.add_digitalocean(
        sim,
        &format!("deploy: True\nssh_username: ec2-user\nssh_key_name: ops\nbake: True\n{login}"),
    )?;
    stack.run("bake drop").await?.ok();
    assert!(sim.droplets().is_empty());
    stack.write("site.map", "drop: [drop1]")?;
    stack.run("apply -y site.map").await?.ok();
    assert_eq!(sim.droplets()[0].host().image, current_image(stack).await?);
    stack.run("plan site.map --detailed-exitcode").await?.ok();
    Ok(())
}

#[tokio::test]
async fn openstack_bakes_into_glance_and_boots_from_there() -> Result<()> {
    let testbed = testbed(Salt::V3008).await?;
    let Testbed { stack, sim, guests, .. } = &testbed;
    let login = format!("ssh_key_file: {}\nssh_port: {}", guests.private_key().display(), guests.ssh_port());
    let more = format!("deploy: True\nbake: True\nssh_key_name: ops\nssh_username: ec2-user\n{login}");
    let project = Project::plain(sim, stack, &more)?;
    let get = |path: &str| project.call("natron", Method::GET, path, Value::Null);
    // Nova's stand-in boots nothing, so the test puts a guest at the server's address.
    let boot = async || {
        let floating = async || Some(get("network/v2.0/floatingips").ok()?["floatingips"].get(0)?.clone());
        let address = eventually("a floating IP", floating).await?["floating_ip_address"].take();
        let (id, addresses) = (project.servers()?.remove(0).1, vec![serde_json::from_value(address)?]);
        let host = Host { image: String::new(), id, size: "m1.small".into(), addresses };
        guests.boot(&host);
        anyhow::Ok(host)
    };
    let baking = stack.spawn(&["bake", "srv"])?;
    let builder = boot().await?;
    baking.finish().await?.ok();
    assert!(project.is_empty()?);
    guests.halt(&builder);

    let creating = stack.spawn(&["create", "srv", "web1"])?;
    let server = get(&format!("compute/v2.1/servers/{}", boot().await?.id))?;
    creating.finish().await?.ok();
    assert_eq!(server["server"]["image"]["id"], current_image(stack).await?);
    Ok(())
}
