//! A fleet's plan, as it is printed and as it is saved.

use std::path::Path;

use anyhow::{Context as _, ensure};
use natron_schemas::{
    Settings, codec,
    fleet::{FleetRequest, MemberAction, PlannedFleet, StateTest},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    commands::plan,
    output::{self, Format},
    setup::Setup,
};

const PLAN_HEADINGS: [&str; 8] =
    ["FLEET", "REVISION", "COUNT", "CREATE", "REPLACE", "DESTROY", "UPDATE", "CHANGES"];

/// The file of `fleet plan --save`. It is a stored format.
#[derive(Serialize, Deserialize)]
struct Saved {
    /// For people: what `fleet plan --out json` has shown.
    plan: Value,
    fleets: Vec<FleetRequest>,
}

pub fn moves_machines(plan: &PlannedFleet) -> bool {
    plan.create + plan.replace + plan.destroy + plan.update > 0
}

pub fn print(setup: &Setup, plans: &[PlannedFleet]) -> anyhow::Result<()> {
    warn(plans);
    let output = setup.output();
    if output.format == Format::Table { output.write(&text(plans)) } else { output.print(&document(plans)) }
}

pub fn warn(plans: &[PlannedFleet]) {
    plans.iter().flat_map(|plan| &plan.warnings).for_each(|warning| eprintln!("warning: {warning}"));
}

fn document(plans: &[PlannedFleet]) -> Value {
    let entry = |planned: &PlannedFleet| {
        let mut entry = json!(planned);
        entry["drift"] = plan::drift_document(&planned.drift);
        (planned.name.clone(), entry)
    };
    json!({"fleets": plans.iter().map(entry).collect::<Settings>()})
}

/// The fleets, then each member that something happens to, and then what a test of states has found.
pub fn text(plans: &[PlannedFleet]) -> String {
    let mut text = output::table(PLAN_HEADINGS, plans.iter().map(plan_row));
    let members = plans.iter().flat_map(|plan| plan.members.iter().map(move |member| (plan, member)));
    let rows = Vec::from_iter(members.filter(|(_, member)| member.action != MemberAction::Keep).map(
        |(plan, member)| {
            [member.name.to_string(), plan.name.clone(), member.action.to_string(), member.changes.join(", ")]
        },
    ));
    if !rows.is_empty() {
        text += &format!("\n{}", output::table(["MEMBER", "FLEET", "ACTION", "CHANGES"], rows));
    }
    for StateTest { member, would_change, problem } in plans.iter().filter_map(|plan| plan.test.as_ref()) {
        let failure =
            problem.iter().flat_map(|problem| problem.lines()).map(|line| ["fail".into(), line.into()]);
        let rows = Vec::from_iter(would_change.iter().map(|id| ["change".into(), id.clone()]).chain(failure));
        if rows.is_empty() {
            text += &format!("\nWith test=True, nothing would change on {member}.\n");
        } else {
            text += &format!("\nWith test=True on {member}:\n{}", output::table(["WOULD", "STATE"], rows));
        }
    }
    text
}

/// Each request is held to its plan.
pub fn save(path: &Path, requests: Vec<FleetRequest>, plans: &[PlannedFleet]) -> anyhow::Result<()> {
    let hold = |(request, plan): (FleetRequest, &PlannedFleet)| FleetRequest {
        confirmed: Some(plan.digest.clone()),
        ..request
    };
    let saved = Saved { plan: document(plans), fleets: requests.into_iter().zip(plans).map(hold).collect() };
    std::fs::write(path, serde_json::to_vec_pretty(&saved)?)
        .with_context(|| format!("cannot write {}", path.display()))
}

pub fn load(path: &Path) -> anyhow::Result<Vec<FleetRequest>> {
    let decode = || {
        let Saved { fleets, .. } = codec::decode(natron_salt_config::file::read_text(path)?.as_bytes())?;
        ensure!(fleets.iter().all(|request| request.confirmed.is_some()), "it has no digest");
        Ok(fleets)
    };
    decode().with_context(|| format!("{} is no saved plan of fleets", path.display()))
}

fn plan_row(plan: &PlannedFleet) -> [String; 8] {
    let revision = match plan.from_revision {
        Some(from) if from != plan.revision => format!("{from} -> {}", plan.revision),
        _ => plan.revision.to_string(),
    };
    let [count, create, replace, destroy] =
        [plan.count, plan.create, plan.replace, plan.destroy].map(|it| it.to_string());
    [
        plan.name.clone(),
        revision,
        count,
        create,
        replace,
        destroy,
        match (plan.update, plan.restart) {
            (0, _) => String::new(),
            (update, 0) => update.to_string(),
            (update, restart) => format!("{update} ({restart} by a restart)"),
        },
        plan::differences(&plan.drift).collect::<Vec<_>>().join("; "),
    ]
}
