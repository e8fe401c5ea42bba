//! `fleet`.

pub mod plans;
mod show;

use std::{path::PathBuf, time::Duration};

use anyhow::Context as _;
use clap::{Args, Subcommand};
use futures::{StreamExt, TryStreamExt, stream};
use natron_client::Report;
use natron_config_resolver::{Members, load_document, node_overrides};
use natron_salt_config::Origin;
use natron_schemas::{
    Code, Failure, Settings, Span, Time,
    access::Intent,
    event::{Event, Kind},
    fleet::{FleetChange, FleetPlan, FleetRequest, Fleets, PlannedFleet, RollAction},
    request::Submission,
};
use serde_json::json;

use self::plans::moves_machines;
use super::{operator, plan};
use crate::{
    client::{Client, new_job_id},
    flags::{Consent, ExitStatus},
    output::Format,
    setup::Setup,
};

/// Plans that are asked for together share one listing of the cloud.
const PLANS_AT_ONCE: usize = 64;

#[derive(Debug, Subcommand)]
pub enum Fleet {
    /// Show what applying a fleet file would do
    #[command(mut_arg("file", |file| file.required(true)))]
    Plan {
        #[command(flatten)]
        file: FleetFile,
        /// Save the plan for `natron fleet apply --plan`. Its secrets are sealed.
        #[arg(long, value_name = "FILE")]
        save: Option<PathBuf>,
        #[command(flatten)]
        status: ExitStatus,
    },
    /// Store each fleet of a file as a new revision, and roll it out
    #[command(mut_arg("file", |file| file.required_unless_present("plan")))]
    Apply {
        #[command(flatten)]
        file: FleetFile,
        /// Run what `natron fleet plan --save` has saved, without asking, unless anything has changed since
        #[arg(long, value_name = "FILE", conflicts_with_all = ["file", "adopt", "discard_data"])]
        plan: Option<PathBuf>,
        #[command(flatten)]
        manner: Manner,
    },
    /// Take a highstate through a fleet: a canary first, and then a batch at a time
    Roll(Roll),
    /// List a fleet's revisions, and what has come of each
    Revisions {
        /// The fleet
        name: String,
    },
    /// List the fleets
    Ls,
    /// Show a fleet and its machines
    Show {
        /// The fleet
        name: String,
    },
    /// Change a fleet's count. The next apply sets it back, unless it is within a range in the file.
    Scale {
        #[command(flatten)]
        fleet: Named,
        /// How many machines it is to have
        count: u32,
    },
    /// Stop a fleet from creating, repairing and replacing machines
    Pause(Named),
    /// Let a paused fleet go on
    Resume(Named),
    /// Go back to the revision that was rolled out before
    Rollback {
        #[command(flatten)]
        fleet: Named,
        /// Go back to this revision instead
        #[arg(long, value_name = "REVISION")]
        to: Option<u32>,
    },
    /// Destroy a fleet and all its machines
    Destroy(Named),
}

#[derive(Debug, Args)]
pub struct FleetFile {
    /// A fleet file
    file: Option<PathBuf>,
    /// Take in the machines whose names fit a fleet, and that have no owner
    #[arg(long)]
    adopt: bool,
    /// Replace a member even if a data disk or an address cannot pass to the new instance
    #[arg(long)]
    discard_data: bool,
}

#[derive(Debug, Args)]
pub struct Named {
    /// The fleet
    name: String,
    #[command(flatten)]
    manner: Manner,
}

#[derive(Debug, Clone, Copy, Args)]
pub struct Manner {
    #[command(flatten)]
    consent: Consent,
    /// Stop waiting after this long, such as 30m, and fail. The fleet goes on.
    #[arg(long, value_name = "TIME", value_parser = Span::parse)]
    timeout: Option<Duration>,
}

#[derive(Debug, Args)]
pub struct Roll {
    #[command(flatten)]
    fleet: Named,
    /// Apply this state instead
    #[arg(long, value_name = "SLS", group = "instead")]
    state: Option<String>,
    /// Reboot each member instead
    #[arg(long, group = "instead")]
    reboot: bool,
    /// Replace each member instead
    #[arg(long, group = "instead")]
    replace: bool,
    /// Replace a member even if a data disk or an address cannot pass to the new instance
    #[arg(long, conflicts_with_all = ["state", "reboot"], requires = "replace")]
    discard_data: bool,
}

impl Roll {
    fn action(&self) -> RollAction {
        match &self.state {
            Some(state) => RollAction::State(state.clone()),
            None if self.reboot => RollAction::Reboot,
            None if self.replace => RollAction::Replace,
            None => RollAction::Highstate,
        }
    }
}

/// A request, and what its file declares.
struct Asked {
    request: FleetRequest,
    declared: Option<Members>,
}

impl Asked {
    /// The services know no lines, so a mistake that they have found is sought in the file.
    fn locate(&self, setup: &Setup, failure: Failure) -> Failure {
        let Some(declared) = &self.declared else { return failure };
        let context = format!("fleet {}", self.request.name);
        let checked = declared.overrides.as_ref().filter(|_| failure.is(Code::BadConfig)).map(|_| {
            natron_config_resolver::check(&setup.config_dir, &[], std::slice::from_ref(declared)).problems
        });
        let own = checked.into_iter().flatten().filter(|problem| {
            let is_in_file = |origin: &Origin| origin.source.name == declared.origin.source.name;
            problem.origin.as_ref().is_some_and(is_in_file) && failure.message.contains(&problem.message)
        });
        match Failure::join(own.map(|problem| Failure::new(Code::BadConfig, problem.to_string()))) {
            Some(located) => located.context(context),
            None => failure.context(format!("{}: {context}", declared.origin)),
        }
    }
}

impl Fleet {
    pub async fn run(self, setup: &Setup) -> anyhow::Result<bool> {
        let discard_data = matches!(&self, Self::Roll(roll) if roll.discard_data);
        let (Named { name, manner }, wanted) = match self {
            Self::Plan { file, save, status } => {
                let (client, asked) = read(setup, &file).await?;
                let plans = plan_all(setup, &client, &asked, false).await?;
                plans::print(setup, &plans)?;
                if let Some(path) = save {
                    plans::save(&path, asked.into_iter().map(|it| it.request).collect(), &plans)?;
                }
                return status.of_plan(
                    true,
                    plans
                        .iter()
                        .any(|it| moves_machines(it) || it.from_revision.is_none() || !it.drift.is_empty()),
                );
            }
            Self::Apply { plan: Some(path), mut manner, .. } => {
                let mut asked = Vec::new();
                for request in plans::load(&path)? {
                    asked.push(Asked {
                        request: FleetRequest { job: new_job_id()?, ..request },
                        declared: None,
                    });
                }
                manner.consent.yes = true;
                return change(setup, &Client::connect(setup).await?, asked, manner).await;
            }
            Self::Apply { file, manner, .. } => {
                let (client, asked) = read(setup, &file).await?;
                return change(setup, &client, asked, manner).await;
            }
            Self::Ls => return show::list(setup).await,
            Self::Show { name } => return show::show(setup, name).await,
            Self::Revisions { name } => return show::revisions(setup, name).await,
            Self::Roll(roll) => {
                let action = roll.action();
                (roll.fleet, FleetChange::Roll(action))
            }
            Self::Scale { fleet, count } => (fleet, FleetChange::Scale(count)),
            Self::Pause(fleet) => (fleet, FleetChange::Pause),
            Self::Resume(fleet) => (fleet, FleetChange::Resume),
            Self::Rollback { fleet, to } => {
                (fleet, to.map_or(FleetChange::Rollback, FleetChange::RollbackTo))
            }
            Self::Destroy(fleet) => (fleet, FleetChange::Destroy),
        };
        let asked = Asked {
            request: FleetRequest { discard_data, ..FleetRequest::new(new_job_id()?, name, wanted) },
            declared: None,
        };
        change(setup, &Client::connect(setup).await?, vec![asked], manner).await
    }
}

async fn read(
    setup: &Setup,
    FleetFile { file, adopt, discard_data }: &FleetFile,
) -> anyhow::Result<(Client, Vec<Asked>)> {
    let file = file.as_ref().context("name a fleet file")?;
    let declared = natron_fleet_controller::file::read(&load_document(&setup.config_dir, file)?)?;
    let client = Client::connect(setup).await?;
    let mut asked = Vec::new();
    for mut fleet in declared {
        if let Some(written) = &fleet.overrides {
            let mut overrides = node_overrides(&setup.config_dir, file, written)?;
            operator::add_proof(setup, &client, vec![&mut overrides]).await?;
            fleet.spec.sealed_overrides = Some(client.seal(&overrides).await?);
        }
        if let Some(arguments) = fleet.spec.health.take_arguments() {
            fleet.spec.health.sealed_arguments = Some(client.seal(&arguments).await?);
        }
        let declared = Members {
            file: file.clone(),
            profile: fleet.spec.profile.clone(),
            overrides: fleet.overrides,
            origin: fleet.origin,
        };
        let request = FleetRequest {
            job: new_job_id()?,
            name: fleet.name,
            change: FleetChange::Apply(fleet.spec.into()),
            adopt: *adopt,
            discard_data: *discard_data,
            confirmed: None,
        };
        asked.push(Asked { request, declared: Some(declared) });
    }
    Ok((client, asked))
}

async fn plan_all(
    setup: &Setup,
    client: &Client,
    asked: &[Asked],
    test: bool,
) -> Result<Vec<PlannedFleet>, Failure> {
    let plan = async |asked: &Asked| {
        let planned = client.query(&FleetPlan { request: asked.request.clone(), test }).await;
        planned.map_err(|failure| asked.locate(setup, failure))
    };
    stream::iter(asked).map(plan).buffered(PLANS_AT_ONCE).try_collect().await
}

/// Says so if the access rules would refuse one.
async fn are_allowed(client: &Client, asked: &[Asked]) -> Result<bool, Failure> {
    for Asked { request, .. } in asked {
        let submission = Submission::Fleet(request.clone());
        if let Some(refusal) = client.can_i(Intent::Request(submission.into())).await?.reason {
            eprintln!("natron: this would be refused: {refusal}");
            return Ok(false);
        }
    }
    Ok(true)
}

fn needs_consent(change: &FleetChange, plan: &PlannedFleet) -> bool {
    let lifts_a_guard = [("paused", true), ("protect", true), ("discard_data", false)]
        .iter()
        .any(|(key, guarding)| plan.drift.get(*key).is_some_and(|it| it.is == *guarding));
    match change {
        FleetChange::Pause => false,
        // What it goes on with was agreed before the pause, but the disks may be others by now.
        FleetChange::Resume => plan.deletes_data,
        _ => plan.deletes_data || moves_machines(plan) || lifts_a_guard,
    }
}

/// All are planned before any is sent, so that a mistake in one changes nothing.
async fn change(
    setup: &Setup,
    client: &Client,
    mut asked: Vec<Asked>,
    Manner { consent, timeout }: Manner,
) -> anyhow::Result<bool> {
    let plans = match plan_all(setup, client, &asked, consent.dry_run || !consent.yes).await {
        Ok(plans) => plans,
        Err(failure) if setup.output().format == Format::Table || consent.dry_run => {
            return Err(failure.into());
        }
        Err(failure) => {
            setup.output().print(&json!({"job": null, "ok": false, "error": failure, "fleets": {}}))?;
            return Err(failure.into());
        }
    };
    if consent.dry_run {
        plans::print(setup, &plans)?;
        let passes = plans.iter().all(|plan| plan.test.as_ref().is_none_or(|test| test.problem.is_none()));
        return Ok(are_allowed(client, &asked).await? && passes);
    }
    plans::warn(&plans);
    if !consent.yes && asked.iter().zip(&plans).any(|(it, plan)| needs_consent(&it.request.change, plan)) {
        eprint!("{}", plans::text(&plans));
        plan::ask()?;
        for (asked, plan) in asked.iter_mut().zip(&plans) {
            asked.request.confirmed = Some(plan.digest.clone());
        }
    }
    let deadline = timeout.map(|timeout| tokio::time::Instant::now() + timeout);
    let run = async |Asked { request, .. }: &Asked| {
        let submission = Submission::Fleet(request.clone());
        match deadline {
            Some(deadline) => tokio::time::timeout_at(deadline, client.run(&submission))
                .await
                .unwrap_or_else(|_| Ok(too_late(request))),
            None => client.run(&submission).await,
        }
    };
    // What only adds machines goes together. What takes members out of service goes alone, and a failure stops the rest.
    let only_adds = |plan: &PlannedFleet| plan.replace + plan.destroy + plan.update == 0;
    let planned = Vec::from_iter(asked.iter().zip(&plans));
    let mut last = None;
    for together in planned.chunk_by(|(_, one), (_, next)| only_adds(one) && only_adds(next)) {
        let running = stream::iter(together).map(|(asked, _)| run(asked)).buffered(PLANS_AT_ONCE);
        let mut reports: Vec<_> = running.try_collect().await?;
        reports.sort_by_key(|report| !report.ok());
        last = reports.pop();
        if last.as_ref().is_some_and(|report| !report.ok()) {
            break;
        }
    }
    let last = last.context("there is no fleet to change")?;
    let mut fleets = client.query(&Fleets::default()).await?;
    fleets.retain(|fleet| asked.iter().any(|it| it.request.name == fleet.summary.name));
    if !fleets.is_empty() {
        client.warn_unless_kept_up("a fleet heals");
    }
    let by_name: Settings =
        fleets.iter().map(|fleet| (fleet.summary.name.clone(), json!(fleet.summary))).collect();
    let document =
        json!({"job": last.finished.job, "ok": last.ok(), "error": last.finished.error, "fleets": by_name});
    setup.output().print_with_table(&document, show::HEADINGS, fleets.iter().map(show::row))?;
    Ok(last.ok())
}

fn too_late(FleetRequest { job, name, .. }: &FleetRequest) -> Report {
    let message = format!(
        "--timeout has passed, and the fleet {name} goes on; follow it with `natron watch {job}`, or run `natron fleet pause {name}`"
    );
    eprintln!("natron: {message}");
    let error = Some(Failure::new(Code::Timeout, message));
    let finished = Event { ok: Some(false), error, ..Event::new(job.clone(), Kind::Finished, Time::now()) };
    Report { finished, machines: Default::default() }
}
