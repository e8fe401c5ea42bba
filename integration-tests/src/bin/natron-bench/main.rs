//! `make bench`: Natron beside the real salt-cloud and Terraform, on one simulated cloud with EC2's rate limits.

mod alike;
mod day_two;
mod enrolment;
mod fleets;
mod gateway;
mod groups;
mod guests;
mod meter;
mod openstack;
mod peers;
mod profiles;
mod provisioning;
mod replicas;
mod rules;
mod scale;
mod serving;
mod stand_in;
mod wide;
mod writes;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};

#[derive(Parser)]
struct Options {
    /// All of them, if none is named
    cases: Vec<Case>,
    /// Measure Natron alone
    #[arg(long)]
    no_peers: bool,
    /// How many guests `guests` starts
    #[arg(long, default_value_t = 15)]
    guests: usize,
    /// The bits of their keys
    #[arg(long, default_value_t = 4096)]
    keysize: u32,
    /// Where `delayed` draws its times, as SVG
    #[arg(long)]
    plot: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Case {
    Alike,
    Delayed,
    Thousand,
    Enrollable,
    Different,
    SeparateClients,
    One,
    Scale,
    Coordinators,
    Neighbour,
    Replicas,
    Guests,
    Writes,
    Sync,
    Plans,
    Update,
    Backup,
    FleetAtRest,
    Rollout,
    StateRollout,
    Balanced,
    Notice,
    Joining,
    Page,
    Browser,
    Streams,
    Openstack,
    Profiles,
    Serving,
    Wide,
    Quota,
    Memory,
    Timers,
    Kills,
    Tracing,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Options { cases, no_peers, guests, keysize, plot } = Options::parse();
    let with_peers = !no_peers;
    for case in if cases.is_empty() { Case::value_variants() } else { &cases } {
        match case {
            Case::Alike => alike::hundred(with_peers).await?,
            Case::Delayed => alike::delayed(with_peers, plot.as_deref()).await?,
            Case::Enrollable => enrolment::enrollable().await?,
            Case::Thousand => provisioning::thousand().await?,
            Case::Different => provisioning::different().await?,
            Case::SeparateClients => provisioning::separate_clients().await?,
            Case::One => provisioning::one(with_peers).await?,
            Case::Scale => scale::machines().await?,
            Case::Coordinators => scale::coordinators().await?,
            Case::Neighbour => provisioning::neighbour().await?,
            Case::Replicas => replicas::one_beside_four().await?,
            Case::FleetAtRest => fleets::at_rest("").await?,
            Case::Rollout => fleets::rollout().await?,
            Case::StateRollout => fleets::state_rollout().await?,
            Case::Balanced => fleets::at_rest("balancers: [target_group: web]").await?,
            Case::Notice => groups::notice().await?,
            Case::Joining => groups::joining().await?,
            Case::Page => gateway::page().await?,
            Case::Browser => gateway::browser().await?,
            Case::Streams => gateway::streams().await?,
            Case::Openstack => openstack::fifty(with_peers).await?,
            Case::Profiles => profiles::many().await?,
            Case::Writes => writes::one_create().await?,
            Case::Sync => writes::cost_of_sync().await?,
            Case::Plans => day_two::plans().await?,
            Case::Update => day_two::update().await?,
            Case::Serving => serving::until_it_answers(with_peers).await?,
            Case::Wide => wide::every_command().await?,
            Case::Quota => day_two::quota().await?,
            Case::Memory => rules::rate().await?,
            Case::Timers => rules::timers().await?,
            Case::Kills => rules::kills().await?,
            Case::Tracing => rules::tracing().await?,
            Case::Backup => day_two::backup().await?,
            Case::Guests => guests::until_all_answer(guests, keysize, with_peers).await?,
        }
    }
    Ok(())
}

fn names(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{prefix}{number}")).collect()
}
