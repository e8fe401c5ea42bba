//! `ls` and `keys`.

use anyhow::Result;
use natron_lab::{
    guests::Image,
    master::{Master, Salt},
    testbed::Testbed,
};
use serde_json::json;

use crate::bus_api::Served;

#[tokio::test]
async fn ls_takes_globs_filters_columns_and_an_order() -> Result<()> {
    let Served { sim, stack, services: _services, .. } = &Served::start().await?;
    sim.add_instance("us-east-1", "old")?;
    stack.write("shop.map", "web: [worker1, {worker2: {size: m5.large}}]")?;
    stack.run("apply -y shop.map").await?.ok();
    stack.run("create web solo").await?.ok();
    stack.add_profile("web", "aws", "size: t3.large")?;
    let words = async |line: &str| {
        anyhow::Ok(stack.run(line).await?.ok().stdout.split_whitespace().collect::<Vec<_>>().join(" "))
    };
    assert_eq!(
        words("ls worker* old --columns name,owner").await?,
        "NAME OWNER old worker1 map:shop.map worker2 map:shop.map"
    );
    assert_eq!(words("ls --filter owner!=map:* --sort -name --columns name").await?, "NAME solo old");
    assert_eq!(
        words("ls --filter drift=*size* --sort age --columns name,drift").await?,
        "NAME DRIFT solo size worker1 size"
    );
    assert!(
        words("ls").await?.starts_with("NAME STATUS PROVIDER ACCOUNT REGION INSTANCE STATE SIZE ADDRESS old")
    );
    assert!(words("ls -w").await?.contains("ADDRESS OWNER AGE PROTECTED DRIFT"));
    stack.run("ls --columns nmae").await?.fails_with(&["the columns are name,"]);
    Ok(())
}

#[tokio::test]
async fn a_replaced_minion_has_a_new_key_and_only_dead_strays_are_pruned() -> Result<()> {
    let testbed = Testbed::new(Master::start(Salt::V3008).await?, Image::with_minion(Salt::V3008))?;
    let Testbed { stack, sim, master, guests } = &testbed;
    testbed.add_profile("web", "keysize: 2048\ngrains: {tier: front, password: hunter2}")?;
    stack.run("create web web1 web2").await?.ok();
    let key = || std::fs::read_to_string(master.root().join("etc/salt/pki/master/minions/web1"));
    let before = key()?;
    testbed.add_profile("web", "keysize: 2048\ngrains: {tier: back, password: hunter2}")?;
    let replaced = stack.run("replace web1 --dry-run --out json").await?.ok();
    assert_eq!(
        replaced.json()["drift"]["web1"]["grains"]["is"],
        json!({"tier": "front", "password": "<secret>"})
    );
    stack.run("replace -y web1").await?.ok();
    assert_ne!(key()?, before);
    assert_eq!(master.salt(&["web1", "grains.get", "tier"]).await?["web1"], "back");

    guests.stop(&sim.named("web2")[0].id);
    let listed = stack.run("ls -w --out json").await?.ok().json();
    assert_eq!([0, 1].map(|row| listed["machines"][row]["answers"].clone()), [json!(true), json!(false)]);

    master.write("etc/salt/pki/master/minions/gone.example.com", &before)?;
    sim.add_instance("us-east-1", "bare")?;
    let keys = stack.run("keys --out json").await?.ok().json();
    assert_eq!(
        (&keys["keys_without_machine"], &keys["machines_without_key"]),
        (&json!(["gone.example.com"]), &json!(["bare"]))
    );
    sim.deny("DescribeInstances");
    stack.run("keys --prune -y").await?.fails_with(&["no key is removed"]);
    sim.heal();
    stack.run("keys --prune -y").await?.ok();
    assert_eq!(master.accepted_keys(), ["web1", "web2"]);
    Ok(())
}
