//! `make chaos`.

use clap::Parser;
use natron_lab::{chaos, docker};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = chaos::Options::parse();
    docker::docker(&["info"]).map_err(|error| error.context("partitions need a Docker engine"))?;
    tokio::select! {
        figures = chaos::run(options) => println!("{}", figures?),
        _ = tokio::signal::ctrl_c() => anyhow::bail!("interrupted"),
    }
    Ok(())
}
