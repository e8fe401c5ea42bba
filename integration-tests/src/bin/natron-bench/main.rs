//! `make bench`: Natron beside the real salt-cloud and Terraform, on one simulated cloud with EC2's rate limits.

mod enrolment;
mod fleets;
mod meter;
mod peers;

use anyhow::Result;
use clap::{Parser, ValueEnum};

#[derive(Parser)]
struct Options {
    /// All of them, if none is named
    cases: Vec<Case>,
    /// Measure Natron alone
    #[arg(long)]
    no_peers: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Case {
    Alike,
    Thousand,
    Different,
    SeparateClients,
    One,
    Scale,
    Neighbour,
    Registrars,
    Guests,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Options { cases, no_peers } = Options::parse();
    let with_peers = !no_peers;
    for case in if cases.is_empty() { Case::value_variants() } else { &cases } {
        match case {
            Case::Alike => fleets::alike(with_peers).await?,
            Case::Thousand => fleets::thousand().await?,
            Case::Different => fleets::different().await?,
            Case::SeparateClients => fleets::separate_clients().await?,
            Case::One => fleets::one(with_peers).await?,
            Case::Scale => fleets::scale().await?,
            Case::Neighbour => fleets::neighbour().await?,
            Case::Registrars => enrolment::registrars().await?,
            Case::Guests => enrolment::guests(with_peers).await?,
        }
    }
    Ok(())
}

fn names(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{prefix}{number}")).collect()
}
