//! `make bench`: Natron beside the real salt-cloud and Terraform, on one simulated cloud with EC2's rate limits.

mod enrolment;
mod fleets;
mod gateway;
mod groups;
mod meter;
mod openstack;
mod peers;
mod profiles;
mod provisioning;
mod writes;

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
    Writes,
    FleetAtRest,
    Rollout,
    Notice,
    Joining,
    Page,
    Browser,
    Streams,
    Openstack,
    Profiles,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Options { cases, no_peers } = Options::parse();
    let with_peers = !no_peers;
    for case in if cases.is_empty() { Case::value_variants() } else { &cases } {
        match case {
            Case::Alike => provisioning::alike(with_peers).await?,
            Case::Thousand => provisioning::thousand().await?,
            Case::Different => provisioning::different().await?,
            Case::SeparateClients => provisioning::separate_clients().await?,
            Case::One => provisioning::one(with_peers).await?,
            Case::Scale => provisioning::scale().await?,
            Case::Neighbour => provisioning::neighbour().await?,
            Case::Registrars => enrolment::registrars().await?,
            Case::FleetAtRest => fleets::at_rest().await?,
            Case::Rollout => fleets::rollout().await?,
            Case::Notice => groups::notice().await?,
            Case::Joining => groups::joining().await?,
            Case::Page => gateway::page().await?,
            Case::Browser => gateway::browser().await?,
            Case::Streams => gateway::streams().await?,
            Case::Openstack => openstack::fifty(with_peers).await?,
            Case::Profiles => profiles::many().await?,
            Case::Writes => writes::one_create().await?,
            Case::Guests => enrolment::guests(with_peers).await?,
        }
    }
    Ok(())
}

fn names(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{prefix}{number}")).collect()
}
