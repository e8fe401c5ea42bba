//! `fleet ls`, `show` and `revisions`.

use anyhow::Context as _;
use natron_client::results::{FleetList, Row};
use natron_schemas::{
    fleet::{FleetView, Fleets, RevisionView, Revisions, Summary},
    query::{MachinePage, Machines},
};
use serde_json::{Value, json};

use crate::{
    client::Client,
    commands::{ls, plan, row},
    output::{self, Format},
    setup::Setup,
};

pub const HEADINGS: [&str; 8] =
    ["FLEET", "STATUS", "PROFILE", "REVISION", "COUNT", "READY", "UPDATED", "REASON"];

pub fn row(fleet: &FleetView) -> [String; 8] {
    let Summary { name, profile, revision, count, ready, updated, status, reason, .. } =
        fleet.summary.clone();
    let [revision, count, ready, updated] =
        [revision, count, ready, updated].map(|number| number.to_string());
    [name, status.to_string(), profile, revision, count, ready, updated, reason.unwrap_or_default()]
}

pub async fn list(setup: &Setup) -> anyhow::Result<bool> {
    let fleets = Client::connect(setup).await?.query(&Fleets::default()).await?;
    let list = FleetList { fleets: fleets.iter().map(|fleet| fleet.summary.clone()).collect() };
    setup.output().print_with_table(&list, HEADINGS, fleets.iter().map(row))?;
    Ok(true)
}

pub async fn show(setup: &Setup, name: String) -> anyhow::Result<bool> {
    let client = Client::connect(setup).await?;
    let fleet = client.query(&Fleets { name: Some(name) }).await?.pop().context("there is no such fleet")?;
    let names: Vec<_> = fleet.members.iter().map(|member| member.name.clone()).collect();
    let mut page = MachinePage::default();
    if !names.is_empty() {
        let question = Machines { names, terminated: true, where_recorded: true, ..Machines::default() };
        page = client.machines(question).await?;
    }
    let mut machines = Vec::new();
    for machine in page.machines.into_iter().filter(|machine| machine.owner.is_some()) {
        if let Ok(position) = fleet.members.binary_search_by(|member| member.name.cmp(&machine.name)) {
            machines.push((&fleet.members[position], Row::from(machine)));
        }
    }
    let output = setup.output();
    if output.format == Format::Table {
        let headings =
            ["NAME", "HEALTH", "REVISION", "STATUS", "INSTANCE", "STATE", "ZONE", "SIZE", "IMAGE", "ADDRESS"];
        let cells = machines.into_iter().map(|(member, row)| {
            let zone = row.zone.clone().unwrap_or_default();
            let image = row.image.clone().unwrap_or_default();
            let [name, status, _, _, _, id, state, size, address, _] = row::cells(row, None);
            [
                name,
                member.health.clone(),
                member.revision.to_string(),
                status,
                id,
                state,
                zone,
                size,
                image,
                address,
            ]
        });
        output.write(&format!(
            "{}\n{}",
            output::table(HEADINGS, [row(&fleet)]),
            output::table(headings, cells)
        ))?;
    } else {
        let mut document = json!(fleet.summary);
        let with_health = machines.into_iter().map(|(member, row)| {
            let mut machine = json!(row);
            (machine["health"], machine["revision"]) = (json!(member.health), json!(member.revision));
            machine
        });
        document["machines"] = with_health.collect::<Value>();
        output.print(&document)?;
    }
    // The fleet has been shown, and its status says that it is halted.
    ls::is_complete(&page.unreadable);
    Ok(true)
}

pub async fn revisions(setup: &Setup, name: String) -> anyhow::Result<bool> {
    let list = Client::connect(setup).await?.query(&Revisions { name }).await?;
    let row = |RevisionView { number, time, actor, outcome, changes }: &RevisionView| {
        [
            number.to_string(),
            time.map(|time| time.to_string()).unwrap_or_default(),
            actor.clone().unwrap_or_default(),
            outcome.to_string(),
            Vec::from_iter(plan::differences(changes)).join("; "),
        ]
    };
    let mut document = json!(list);
    for (position, revision) in list.revisions.iter().enumerate() {
        document["revisions"][position]["changes"] = plan::drift_document(&revision.changes);
    }
    let headings = ["REVISION", "APPLIED", "BY", "OUTCOME", "CHANGES"];
    setup.output().print_with_table(&document, headings, list.revisions.iter().map(row))?;
    Ok(true)
}
