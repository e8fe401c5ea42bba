//! Plans, changes in place, and backups.

use anyhow::Result;
use natron_lab::{sim::Sim, stack::Stack};
use serde_json::json;

use crate::{
    meter::measure,
    names,
    provisioning::{create_in, median_seconds_for, natron, seconds_for, throttled},
    scale::{ACCOUNTS, accounts},
};

pub async fn update() -> Result<()> {
    const COUNT: usize = 300;
    // The bucket of CreateTags holds 100, and gains 10 a second.
    const FLOOR: f64 = (COUNT - 100) as f64 / 10.0;
    println!("A new tag on {COUNT} machines; the floor is one CreateTags for each, {FLOOR} s");
    let (sim, stack) = throttled()?;
    stack.write("site.map", &json!({"web": names("web", COUNT)}).to_string())?;
    let _services = stack.up().await?;
    natron(&stack, "apply -y site.map").await?;
    stack.add_profile("web", "aws", "tag: {Team: shop}")?;
    tokio::time::sleep(std::time::Duration::from_secs(10)).await;
    let cost = measure(&sim, natron(&stack, "apply -y --update site.map")).await?;
    let tagged = sim.live_instances().iter().filter(|it| it.tags.contains_key("Team")).count();
    println!("  {cost}, {tagged} tagged; {:.2} times the floor", cost.seconds / FLOOR);
    Ok(())
}

pub async fn backup() -> Result<()> {
    println!("A backup, and its restore on a new bus, beside `ls` of the same machines");
    for total in [100, 10_000] {
        let (_sim, mut stack) = accounts()?;
        stack.start_bus().await?;
        let services = stack.up().await?;
        create_in(&stack, 0..ACCOUNTS, total / ACCOUNTS).await?;
        let (listing, backup) =
            (seconds_for(&stack, "ls").await?, seconds_for(&stack, "backup saved").await?);
        drop(services);
        stack.start_bus().await?;
        let _services = stack.up().await?;
        let restore = seconds_for(&stack, "restore saved").await?;
        let megabytes = std::fs::metadata(stack.etc().join("saved"))?.len() as f64 / 1e6;
        println!(
            "  {total:5}: backup {backup:.2} s and {megabytes:.1} MB, restore {restore:.2} s, ls {listing:.2} s"
        );
    }
    Ok(())
}

pub async fn plans() -> Result<()> {
    println!("Plans that find nothing to do, beside `ls` of the same estate");
    for (machines, fleets) in [(200, 4), (2000, 40)] {
        let sim = Sim::start()?;
        let stack = Stack::plain(&sim)?;
        stack.write("cloud", "natron: {ec2_pacing: false}")?;
        stack.write("site.map", &json!({"web": names("web", machines)}).to_string())?;
        let fleet = |name| format!("{name}: {{profile: web, count: 4, names: '{name}-{{id}}'}}\n");
        stack.write("site.fleet", &String::from_iter(names("app", fleets).into_iter().map(fleet)))?;
        let _services = stack.up().await?;
        natron(&stack, "apply -y site.map").await?;
        stack.write("more.map", &json!({"web": names("more", 4 * fleets)}).to_string())?;
        let plain = seconds_for(&stack, "apply -y more.map").await?;
        natron(&stack, "destroy -y -m more.map").await?;
        let applying = seconds_for(&stack, "fleet apply -y site.fleet").await?;
        let listing = median_seconds_for(&stack, "ls").await?;
        println!("  {machines} machines and {fleets} fleets: ls {listing:.2} s");
        println!("    fleet apply: {applying:.2} s, {:.1} times a map of as many machines", applying / plain);
        for line in ["plan site.map", "ls -w", "fleet plan site.fleet"] {
            let seconds = median_seconds_for(&stack, line).await?;
            println!("    {line}: {seconds:.2} s, {:.1} times ls", seconds / listing);
        }
    }
    Ok(())
}

pub async fn quota() -> Result<()> {
    println!("Refusing 10,000 names over an `at_most`, beside their plan");
    let (_sim, stack) = accounts()?;
    stack.write("site.map", &json!({"web": names("web", 10_000)}).to_string())?;
    stack.write(
        "cloud.conf.d/access.conf",
        "natron: {access: [{who: '*', may: [read, create], at_most: 5}]}",
    )?;
    let _services = stack.up().await?;
    let mut seconds = Vec::new();
    for line in ["plan site.map", "apply -y site.map"] {
        let began = std::time::Instant::now();
        let refusal = natron(&stack, line).await.err().map(|error| error.to_string()).unwrap_or_default();
        anyhow::ensure!(refusal.contains("at most 5"), "{line}: {refusal}");
        seconds.push(began.elapsed().as_secs_f64());
    }
    println!("  {:.2} s, beside {:.2} s", seconds[1], seconds[0]);
    Ok(())
}
