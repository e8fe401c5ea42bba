//! Alike machines from cold, by each tool.

use std::{fmt::Write, fs, path::Path, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use natron_lab::sim::Calls;

use crate::{
    meter::measure,
    names,
    peers::{Terraform, salt_cloud},
    provisioning::{from_cold, named, throttled},
};

const DELAY: Duration = Duration::from_millis(80);
const PLOT: &str = include_str!("plot.gp");

#[derive(Debug, Clone, Copy)]
enum Tool {
    Natron,
    SaltCloud,
    Terraform,
}

async fn seconds(tool: Tool, count: usize, delay: Duration) -> Result<f64> {
    let ((sim, stack), names) = (throttled()?, names("web", count));
    if !delay.is_zero() {
        sim.answer_late(Calls::all(), delay);
    }
    let (label, cost) = match tool {
        Tool::Natron => {
            ("Natron", from_cold(&sim, &stack, &format!("create web {}", names.join(" "))).await?)
        }
        Tool::SaltCloud => {
            stack.write("cloud", "pool_size: 10")?;
            stack.write("site.map", &format!("web: {names:?}"))?;
            let run = salt_cloud(&stack, &sim, &["-P", "-y", "-m", "site.map"]);
            ("salt-cloud -P, pool_size: 10", measure(&sim, run).await?)
        }
        Tool::Terraform => {
            let terraform = Terraform::prepare(&stack, &sim, count).await?;
            let run = terraform.run(&["apply", "-auto-approve", "-parallelism=100"]);
            ("Terraform -parallelism=100", measure(&sim, run).await?)
        }
    };
    println!("  {label:<28}  {cost}, {} of {count} named", named(&sim));
    Ok(cost.seconds)
}

/// The seconds of Natron, and then of each peer.
async fn compare(count: usize, delay: Duration, with_peers: bool) -> Result<Vec<f64>> {
    let mut all = vec![seconds(Tool::Natron, count, delay).await?];
    if with_peers {
        let (salt, terraform) =
            (seconds(Tool::SaltCloud, count, delay).await?, seconds(Tool::Terraform, count, delay).await?);
        println!("  {:.0} times as fast as the best peer", salt.min(terraform) / all[0]);
        all.extend([salt, terraform]);
    }
    Ok(all)
}

pub async fn hundred(with_peers: bool) -> Result<()> {
    println!("100 alike machines");
    compare(100, Duration::ZERO, with_peers).await.map(drop)
}

pub async fn delayed(with_peers: bool, plot: Option<&Path>) -> Result<()> {
    println!("Alike machines, with {DELAY:?} of delay on every call");
    let mut table = String::new();
    for count in [1, 10, 100, 300, 1000] {
        // A launch and one more call. CreateTags then names 100 at once, and 10 a second.
        let floor = 2.0 * DELAY.as_secs_f64() + (count as f64 - 100.0).max(0.0) / 10.0;
        // Beyond that, each peer takes many minutes.
        let measured = compare(count, DELAY, with_peers && count <= 100).await?;
        writeln!(table, "{count} {floor} {}", Vec::from_iter(measured.iter().map(f64::to_string)).join(" "))?;
    }
    let Some(plot) = plot else { return Ok(()) };
    let script = tempfile::NamedTempFile::new()?;
    fs::write(&script, format!("$seconds << END\n{table}END\n{PLOT}"))?;
    let drawn = Command::new("gnuplot").arg(script.path()).stdout(fs::File::create(plot)?).status();
    ensure!(drawn.context("run: scripts/setup gnuplot")?.success(), "gnuplot failed");
    Ok(())
}
