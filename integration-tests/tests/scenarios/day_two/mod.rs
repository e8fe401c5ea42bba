//! Machines that are kept: drift, pruning, replacement, protection, expiry and listings.

mod drift;
mod listing;
mod protection;
mod replacement;

use natron_lab::sim::Sim;

pub fn living(sim: &Sim) -> Vec<String> {
    let mut names: Vec<_> =
        sim.live_instances().iter().filter_map(|it| it.name().map(String::from)).collect();
    names.sort();
    names
}

fn id_of(sim: &Sim, name: &str) -> String {
    sim.named(name)[0].id.clone()
}
