//! How the cost of reading a configuration grows with its profiles.

use std::fmt::Write;

use anyhow::Result;
use natron_lab::{
    sim::{IMAGE, Sim},
    stack::Stack,
};

use crate::{
    meter::measure,
    provisioning::{median_seconds_for, natron},
};

pub async fn many() -> Result<()> {
    let sim = Sim::start()?;
    let (stack, mut seconds) = (Stack::plain(&sim)?, Vec::new());
    for count in [2_000, 20_000] {
        let mut text = String::new();
        for number in 0..count {
            writeln!(
                text,
                "p{number}:\n  provider: aws\n  image: {IMAGE}\n  size: t3.small\n  deploy: False"
            )?;
        }
        stack.write("cloud.profiles", &text)?;
        seconds.push(median_seconds_for(&stack, "check").await?);
    }
    let [few, many] = seconds[..] else { return Ok(()) };
    println!("check of 2,000 and 20,000 profiles: {few:.2} s and {many:.2} s, {:.1} times", many / few);
    let _services = stack.up().await?;
    let listed = measure(&sim, natron(&stack, "ls")).await?;
    println!(
        "ls with 20,000 profiles: {:.2} s, and {:.0} MB for the services",
        listed.seconds, listed.service_megabytes
    );
    Ok(())
}
