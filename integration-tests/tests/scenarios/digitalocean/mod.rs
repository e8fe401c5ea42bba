//! Droplets, on the simulator.

mod actions;
mod faults;
mod wrong_answers;

use anyhow::Result;
use natron_lab::{
    cache::venv,
    sim::{
        Sim,
        digitalocean::{DOMAIN, TOKEN, VPC},
    },
    stack::{Process, Stack},
};
use serde_json::{Value, json};

/// The profile `drop`, with these further settings, and no other provider than its own.
fn team(more: &str) -> Result<(Sim, Stack)> {
    let sim = Sim::start()?;
    let stack = Stack::new(sim.env())?;
    stack.add_digitalocean(&sim, more)?;
    Ok((sim, stack))
}

fn names(count: usize) -> String {
    (1..=count).map(|number| format!("web{number} ")).collect()
}

/// Each machine's name, status and region.
async fn listed(stack: &Stack, flags: &str) -> Result<Vec<String>> {
    let machines = stack.run(&format!("ls --out json {flags}")).await?.ok().json()["machines"].take();
    let line = |row: &Value| ["name", "status", "region"].map(|key| row[key].as_str().unwrap()).join(" ");
    Ok(machines.as_array().unwrap().iter().map(line).collect())
}

#[tokio::test]
async fn every_setting_reaches_a_fleet_that_is_made_ten_at_a_time() -> Result<()> {
    let settings = "location: Amsterdam 3\nssh_key_name: ops\nssh_key_names: ci, spare\nvpc_name: backend\n\
                    backups_enabled: True\nipv6: True\nmonitoring: False\ntags: [web, 'tier:1']\nuserdata_file: boot.sh";
    let (sim, stack) = team(settings)?;
    stack.write("boot.sh", "#!/bin/sh\n")?;
    let keys = ["ci", "ops", "spare"].map(|name| sim.add_droplet_key(name));
    sim.behave(|cloud| cloud.page_size = 7);
    let _services = stack.up().await?;

    stack.run(&format!("create drop {}", names(25))).await?.ok();
    let (droplets, creates) = (sim.droplets(), sim.calls_to("POST droplets"));
    // Three, unless a busy machine lets some names miss their batch.
    assert!(droplets.len() == 25 && (3..=8).contains(&creates.len()), "{creates:?}");
    let mut request = droplets[0].request.clone();
    request.as_object_mut().unwrap().retain(|key, _| !["names", "tags"].contains(&key.as_str()));
    let expected = json!({
        "region": "ams3", "size": "s-1vcpu-1gb", "image": 1030, "ssh_keys": keys, "vpc_uuid": VPC,
        "backups": true, "ipv6": true, "monitoring": false, "user_data": "#!/bin/sh\n",
    });
    assert_eq!(request, expected);
    let tags = &droplets[0].tags;
    for tag in ["web", "tier:1", "natron:installation:default", "natron:profile:drop"] {
        assert!(tags.iter().any(|own| own == tag), "{tags:?}");
    }
    assert_eq!(listed(&stack, "").await?.len(), 25);

    stack.run("create drop web1 web26").await?;
    assert_eq!((sim.droplets().len(), sim.calls_to("GET account/keys").len()), (26, 1));
    stack.run(&format!("destroy -y {}", names(26))).await?.ok();
    assert!(sim.droplets().is_empty());
    Ok(())
}

#[tokio::test]
async fn the_whole_team_is_seen_beside_ec2_and_its_records_can_be_rebuilt() -> Result<()> {
    let sim = Sim::start()?;
    let (stack, second) = (Stack::plain(&sim)?, Stack::new(sim.env())?);
    stack.add_digitalocean(&sim, "")?;
    second.add_digitalocean(&sim, "")?;
    sim.add_droplet("trainer", "nyc3", "gpu-h100x1-80gb")?;
    stack.run("create drop drop1").await?.ok();
    stack.run("create web web1").await?.ok();

    assert_eq!(
        listed(&stack, "").await?,
        ["drop1 ready ams3", "trainer unmanaged nyc3", "web1 ready us-east-1"]
    );
    assert_eq!(listed(&stack, "-L nyc3").await?, ["trainer unmanaged nyc3"]);
    assert_eq!(listed(&stack, "-L us-east-1").await?, ["web1 ready us-east-1"]);
    stack.run("create drop trainer").await?;
    assert_eq!(sim.droplets().len(), 2, "a name is taken in every region");
    stack.run("doctor").await?;

    second.run("inventory rebuild").await?.ok();
    assert_eq!(listed(&second, "--records").await?, ["drop1 ready ams3"]);
    stack.run("destroy -y drop1 trainer").await?.ok();
    assert!(sim.droplets().is_empty());
    Ok(())
}

#[tokio::test]
async fn destroy_removes_only_the_dns_records_that_natron_made() -> Result<()> {
    let (sim, stack) = team("create_dns_record: True\nipv6: True")?;
    let own = format!(
        "cloud -f post_dns_record ocean dns_domain={DOMAIN} name=web1 record_type=A record_data=192.0.2.1"
    );
    stack.run(&own).await?.ok();

    stack.run("create drop web1.example.com web2.example.com").await?.ok();
    let web1 = sim.droplets().into_iter().find(|droplet| droplet.name.starts_with("web1")).unwrap();
    let records = sim.dns_records();
    assert!(records.len() == 5 && records.contains(&format!("web1 A {}", web1.public_ip)), "{records:?}");

    stack.run("destroy -y web1.example.com").await?.ok();
    assert_eq!(sim.dns_records(), ["web1 A 192.0.2.1", &records[3], &records[4]]);
    Ok(())
}

#[tokio::test]
async fn mistakes_are_named_before_anything_is_made() -> Result<()> {
    let (sim, stack) = team("")?;
    for (settings, name, complaints) in [
        (
            "image: debain\nsize: huge\nssh_key_name: lost",
            "web1",
            &["\"debain\"", "\"huge\"", "\"lost\""][..],
        ),
        ("location: nyc3\nvpc_name: backend", "web1", &["the VPC backend is in ams3"]),
        ("location: Atlantis", "web1", &["ams3, nyc3"]),
        ("tags: [a.b]", "web1", &["cannot be a tag"]),
        ("create_dns_record: True", "web1", &["`dns_domain`"]),
        ("deploy: True", "web1", &["`ssh_key_file`"]),
        ("", "web_1", &["cannot name a droplet"]),
    ] {
        stack.add_digitalocean(&sim, settings)?;
        stack.run(&format!("create drop {name}")).await?.fails_with(complaints);
    }
    stack.write("cloud.providers.d/ocean.conf", &{
        let provider = std::fs::read_to_string(stack.etc().join("cloud.providers.d/ocean.conf"))?;
        provider.replace(TOKEN, "revoked")
    })?;
    stack.run("create drop web1").await?.fails_with(&["`personal_access_token`"]);
    assert!(sim.calls_to("POST droplets").is_empty());
    Ok(())
}

#[tokio::test]
async fn digitaloceans_own_client_accepts_the_simulator() -> Result<()> {
    let (sim, stack) = team("")?;
    let script = include_str!("pydo_tour.py");
    let python = stack.tied(&venv("pydo").join("bin/python"), &["-c", script, &sim.endpoint(), TOKEN]);
    Process::spawn(python, "")?.finish().await?.ok();
    let actions: std::collections::BTreeSet<_> = sim.calls().into_iter().map(|call| call.action).collect();
    assert_eq!(actions.len(), 27, "every route: {actions:?}");
    Ok(())
}
