//! An event says nothing about a machine that has been made since, although that has the same name.

use natron_bus::Records;
use natron_client::Client;
use natron_schemas::{Code, Failure, MachineName, Time, query::Machines, reactor::Firing};

use super::Reactor;
use crate::action::{Action, Actions};

impl Reactor {
    /// Before any action of the plan runs. A damaged record is left to the job, which says what is wrong with it.
    pub(super) async fn namesake_on_record(
        &self,
        plan: &Actions,
        firing: &Firing,
    ) -> Result<Option<Failure>, Failure> {
        let names = plan.0.iter().flat_map(|step| changed_by(&step.action)).cloned().collect();
        let records = Records::named(&self.context.bus, names).await?;
        let newer =
            records.values().find(|record| record.machine.is_some() && record.created() > happened(firing));
        Ok(newer.map(|record| left_alone(&record.name)))
    }

    /// Just before one action, which may come long after the event. The clouds also know instances that have no record.
    pub(super) async fn namesake_now(
        &self,
        plan: &Actions,
        index: usize,
        firing: &Firing,
    ) -> Result<Option<Failure>, Failure> {
        let is_own_doing =
            |name: &&MachineName| plan.0[..index].iter().any(|step| launched_by(&step.action).contains(name));
        let names = Vec::from_iter(
            changed_by(&plan.0[index].action).iter().filter(|name| !is_own_doing(name)).cloned(),
        );
        if names.is_empty() {
            return Ok(None);
        }
        let provider = match &plan.0[index].action {
            Action::Destroy { provider, .. } | Action::Machine { provider, .. } => provider.clone(),
            _ => None,
        };
        let question = Machines { names, provider, where_recorded: true, ..Machines::default() };
        let listed = Client::on(self.context.bus.clone()).machines(question).await?;
        if let Some(newer) = listed.machines.iter().find(|machine| machine.created > Some(happened(firing))) {
            return Ok(Some(left_alone(&newer.name)));
        }
        // The job might read what this could not, and find a namesake there.
        match Failure::join(listed.unreadable) {
            Some(cause) => {
                Err(Failure::new(Code::Unavailable, format!("could not rule out a namesake: {cause}")))
            }
            None => Ok(None),
        }
    }
}

fn changed_by(action: &Action) -> &[MachineName] {
    match action {
        Action::Destroy { names, .. } | Action::Machine { names, .. } => names,
        _ => &[],
    }
}

/// EC2 gives an instance a new time of launch at each start.
fn launched_by(action: &Action) -> &[MachineName] {
    match action {
        Action::Provision { names, .. } | Action::Retry { names } => names,
        Action::Machine { action, names, .. } if action == "start" => names,
        _ => &[],
    }
}

fn happened(firing: &Firing) -> Time {
    firing.waiting_since.unwrap_or(firing.time)
}

fn left_alone(name: &MachineName) -> Failure {
    Failure::new(Code::Superseded, format!("{name} was made after the event, so it is left alone"))
}
