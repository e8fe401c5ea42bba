//! `stop` and `start`: the cloud's actions of those names, followed until the machines are in that state.

use std::time::{Duration, Instant};

use clap::Args;
use natron_schemas::{
    Failure, InstanceState, MachineName, code,
    event::{Event, Kind},
    query::Machines,
    request::{Action, Submission},
};

use super::{plan, report};
use crate::{
    client::{Client, Report, new_job_id},
    setup::Setup,
};

const TIMEOUT: Duration = Duration::from_secs(600);
const LOOK_EVERY: Duration = Duration::from_secs(2);

#[derive(Debug, Args)]
pub struct Power {
    /// Names or instance ids
    #[arg(required = true)]
    names: Vec<MachineName>,
    /// Look only under this provider
    #[arg(long)]
    provider: Option<String>,
    /// Look only in this region, even if no profile names it
    #[arg(short = 'L', long, value_name = "REGION")]
    location: Option<String>,
    /// Do not ask before stopping
    #[arg(short, long, alias = "assume-yes")]
    yes: bool,
}

impl Power {
    pub async fn stop(self, setup: &Setup) -> anyhow::Result<bool> {
        if !self.yes {
            let names: Vec<_> = self.names.iter().map(MachineName::as_str).collect();
            eprintln!("These will be stopped: {}", names.join(", "));
            plan::ask()?;
        }
        self.run(setup, "stop", InstanceState::Stopped).await
    }

    pub async fn start(self, setup: &Setup) -> anyhow::Result<bool> {
        self.run(setup, "start", InstanceState::Running).await
    }

    async fn run(self, setup: &Setup, action: &str, wanted: InstanceState) -> anyhow::Result<bool> {
        let (Self { names, provider, location, .. }, client) = (self, Client::connect(setup).await?);
        let scope =
            Machines { provider: provider.clone(), location: location.clone(), ..Machines::default() };
        let (job, action, args) = (new_job_id()?, action.into(), Default::default());
        let request =
            Submission::Action(Action { job, action, names, provider, location, args, reply_key: None });
        let mut report = client.run(&request).await?;
        await_state(&client, &scope, &mut report, wanted).await?;
        report::print(&setup.output(), &report)
    }
}

/// Updates each instance in the report, and fails those that do not get there.
async fn await_state(
    client: &Client,
    scope: &Machines,
    report: &mut Report,
    wanted: InstanceState,
) -> anyhow::Result<()> {
    let mut pending: Vec<_> =
        report.machines.iter_mut().filter(|(_, event)| event.kind == Kind::Acted).collect();
    let began = Instant::now();
    while !pending.is_empty() && began.elapsed() < TIMEOUT {
        let names_of = |(name, event): &(&MachineName, &mut Event)| {
            [Some((*name).clone()), event.instance.as_ref().and_then(|instance| instance.name.clone())]
        };
        let names = pending.iter().flat_map(names_of).flatten().collect();
        let listed = client.machines(Machines { names, terminated: true, ..scope.clone() }).await?.machines;
        let shown =
            listed.into_iter().filter(|view| view.status != "unknown").filter_map(|view| view.instance);
        let shown: std::collections::HashMap<_, _> =
            shown.map(|instance| (instance.id.clone(), instance)).collect();
        pending.retain_mut(|(_, event)| {
            let Some(seen) = event.instance.as_ref().and_then(|instance| shown.get(&instance.id)) else {
                return true;
            };
            event.instance = Some(seen.clone());
            seen.state != wanted && !seen.state.is_over()
        });
        if !pending.is_empty() {
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
    for (name, event) in report.machines.iter_mut().filter(|(_, event)| event.kind == Kind::Acted) {
        if let Some(state) =
            event.instance.as_ref().map(|instance| instance.state).filter(|state| *state != wanted)
        {
            let failure =
                Failure::new(code::TIMEOUT, format!("{name} is {state}, and did not become {wanted}"));
            eprintln!("natron: {failure}");
            (event.kind, event.error, report.finished.ok) = (Kind::Failed, Some(failure), Some(false));
        }
    }
    report.finished.counts = Some(report.machines.values().map(|event| event.kind).collect());
    Ok(())
}
