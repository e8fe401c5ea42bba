//! OpenStack: on the stand-in in `make test`, and on a real control plane in `make test-openstack`.

mod life;
mod login;
mod recordings;

use anyhow::Result;
use natron_lab::{openstack::Project, sim::Sim, stack::Stack};

/// `more` is further lines of the profile `srv`.
fn cloud(more: &str) -> Result<(Sim, Stack, Project)> {
    let sim = Sim::start()?;
    let stack = Stack::new(sim.env())?;
    stack.write("cloud", "natron: {openstack_settling_seconds: 8}")?;
    let project = Project::plain(&sim, &stack, more)?;
    Ok((sim, stack, project))
}

fn count(sim: &Sim, action: &str) -> usize {
    sim.calls().iter().filter(|call| call.action == action).count()
}
