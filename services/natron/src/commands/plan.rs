//! Showing a plan, asking for consent, and running exactly what was shown.

use std::io::IsTerminal;

use anyhow::bail;
use natron_schemas::{
    Code, Failure, Settings,
    internal::resolve::Sites,
    query::{AssetFate, Change, Difference, Drift, PlanPage, Remedy, Verb},
    request::{Apply, Destroy, Submission},
    wire_name,
};
use serde_json::{Value, json};

use crate::{
    client::{Client, Report},
    flags::Consent,
    output::{self, Output},
};

const HEADINGS: [&str; 11] =
    ["PLAN", "NAME", "PROFILE", "PROVIDER", "ACCOUNT", "REGION", "INSTANCE", "ZONE", "SIZE", "IMAGE", "NOTE"];

pub enum Outcome {
    /// A dry run, which has been printed; and whether all of it could be done.
    Shown(bool),
    Ran(Box<Report>),
}

impl Outcome {
    pub fn or_print(self, print: impl FnOnce(&Report) -> anyhow::Result<bool>) -> anyhow::Result<bool> {
        match self {
            Self::Shown(ok) => Ok(ok),
            Self::Ran(report) => print(&report),
        }
    }
}

pub async fn run(
    client: &Client,
    mut request: Submission,
    consent: Consent,
    output: &Output,
) -> anyhow::Result<Outcome> {
    if let Submission::Destroy(destroy) = &request {
        warn_of_unsearched_providers(client, destroy).await;
    }
    if consent.dry_run || !consent.yes {
        let plan = fetch(client, &request).await?;
        if consent.dry_run {
            return print(output, &plan).map(Outcome::Shown);
        }
        // A job that is refused, or has a protected machine in it, does nothing.
        if plan.has_work() && !plan.is_held_up() && plan.refusal.is_none() {
            plan.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
            eprint!("{}", table(&plan));
            ask()?;
        }
        request.confirmed_mut().into_iter().for_each(|confirmed| *confirmed = Some(plan.digest.clone()));
    }
    Ok(Outcome::Ran(Box::new(client.run(&request).await?)))
}

pub async fn fetch(client: &Client, request: &Submission) -> anyhow::Result<PlanPage> {
    let mut plan = client.plan(request).await?;
    plan.changes.iter_mut().for_each(note_refusal);
    if let Submission::Apply(Apply { hard: true, owner: Some(owner), .. }) = request {
        let victims = || plan.changes.iter().filter(|it| it.verb == Verb::Destroy);
        let all = victims().count();
        let strangers = victims().filter(|it| it.owner.as_ref() != Some(owner)).count();
        let warning = format!(
            "this map never owned {strangers} of the {all} machines that -H destroys; --prune spares those"
        );
        plan.warnings.extend((all > 0).then_some(warning));
    }
    if plan.is_held_up() {
        plan.warnings.push("a machine is protected, so nothing would be changed".into());
    }
    Ok(plan)
}

/// Whether all of it could be done.
pub fn print(output: &Output, plan: &PlanPage) -> anyhow::Result<bool> {
    plan.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    output.print_with_table(&document(plan), HEADINGS, plan.changes.iter().map(row))?;
    plan.refusal.iter().for_each(|refusal| eprintln!("natron: this would be refused: {refusal}"));
    Ok(plan.refusal.is_none() && plan.changes.iter().all(|it| it.verb != Verb::Fail && it.error.is_none()))
}

/// A machine that is found elsewhere is destroyed, though it may have a namesake with one of these.
async fn warn_of_unsearched_providers(client: &Client, destroy: &Destroy) {
    let sites = Sites { provider: destroy.provider.clone(), location: destroy.location.clone() };
    // Any other trouble is the job's to report.
    let hidden = client.query(&sites).await.map(|list| list.unreadable).unwrap_or_default();
    hidden
        .iter()
        .filter(|failure| failure.is(Code::Unsupported))
        .for_each(|failure| eprintln!("warning: {failure}"));
}

/// A machine that can be shown but not made has the reason among its settings.
fn note_refusal(change: &mut Change) {
    let refusal =
        change.preview.as_mut().and_then(|preview| preview.settings.remove(natron_config_resolver::REFUSAL));
    if let Some(Value::String(reason)) = refusal {
        change.error = Some(Failure::new(Code::Unsupported, reason));
    }
}

pub fn table(plan: &PlanPage) -> String {
    output::table(HEADINGS, plan.changes.iter().map(row))
}

pub fn ask() -> anyhow::Result<()> {
    eprint!("Proceed? [y/N] ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    if !std::io::stdin().is_terminal() {
        eprintln!();
    }
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ if answer.is_empty() => {
            bail!("there was no answer, so nothing was changed; use -y to go ahead without one")
        }
        _ => bail!("nothing was changed"),
    }
}

fn row(change: &Change) -> [String; 11] {
    let Change { replaces, size, image, zone, drift, .. } = change;
    let place =
        |part: fn(&natron_schemas::Placement) -> &String| change.placement.as_ref().map(part).cloned();
    let after = match &change.requires[..] {
        [] => None,
        [first, _, _, _, ..] => Some(format!("after {first} and {} more", change.requires.len() - 1)),
        few => Some(format!("after {}", few.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))),
    };
    let remedy = match drift.values().map(Difference::remedy).max().filter(|_| !replaces) {
        Some(Remedy::Restart) if change.verb == Verb::Update && change.restarts => {
            Some("it is stopped and started".into())
        }
        Some(Remedy::Replace | Remedy::Restart) => Some("needs --replace".into()),
        Some(Remedy::Update) if change.verb != Verb::Update => Some("needs --update".into()),
        _ => None,
    };
    let fate = |it: &AssetFate| format!("{} {} is {}", wire_name(&it.kind), it.id, wire_name(&it.fate));
    let notes: Vec<_> =
        differences(drift).chain(remedy).chain(change.assets.iter().map(fate)).chain(after).collect();
    [
        Some(if *replaces { "replace".into() } else { format!("{:?}", change.verb).to_lowercase() }),
        Some(change.name.to_string()),
        change.profile.clone(),
        place(|placement| &placement.provider),
        place(|placement| &placement.account),
        place(|placement| &placement.region),
        change.instance.clone(),
        zone.clone(),
        size.clone(),
        image.clone(),
        Some(change.error.as_ref().map_or_else(|| notes.join("; "), ToString::to_string)),
    ]
    .map(Option::unwrap_or_default)
}

fn needs_replacing(drift: &Drift) -> bool {
    drift.values().any(|difference| !difference.in_place)
}

pub fn differences(drift: &Drift) -> impl Iterator<Item = String> {
    let shown = |value: &Value| match value {
        Value::Null => "unset".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    drift.iter().map(move |(key, it)| format!("{key}: {} -> {}", shown(&it.is), shown(&it.wanted)))
}

pub fn drift_document(drift: &Drift) -> Value {
    drift
        .iter()
        .map(|(key, it)| (key.clone(), json!({"is": it.is, "wanted": it.wanted, "action": it.remedy()})))
        .collect()
}

pub fn document(plan: &PlanPage) -> Value {
    let names = |chosen: &dyn Fn(&Change) -> bool| -> Vec<_> {
        plan.changes.iter().filter(|it| chosen(it)).map(|it| &it.name).collect()
    };
    let by_name = |value: fn(&Change) -> Option<Value>| -> Settings {
        plan.changes.iter().filter_map(|it| Some((it.name.to_string(), value(it)?))).collect()
    };
    json!({
        "create": by_name(|it| matches!(it.verb, Verb::Create | Verb::Resume).then(|| creation(it))),
        "destroy": names(&|it| it.verb == Verb::Destroy),
        "keep": names(&|it| it.verb == Verb::Keep),
        "absent": names(&|it| it.verb == Verb::Absent),
        "errors": by_name(|it| it.error.as_ref().map(|error| json!(error))),
        "drift": by_name(|it| (!it.drift.is_empty()).then(|| drift_document(&it.drift))),
        "needs_replacement": names(&|it| needs_replacing(&it.drift)),
        "replace": names(&|it| it.replaces),
        "update": names(&|it| it.verb == Verb::Update),
        "assets": by_name(|it| (it.replaces || it.verb == Verb::Destroy || !it.assets.is_empty()).then(|| json!(it.assets))),
    })
}

fn creation(change: &Change) -> Value {
    let placement = change.placement.as_ref();
    let preview = change.preview.clone().unwrap_or_default();
    let mut creation = json!({
        "provider": placement.map(|placement| &placement.provider),
        "account": placement.map(|placement| &placement.account),
        "region": placement.map(|placement| &placement.region),
        "profile": change.profile,
        "resume": change.verb == Verb::Resume,
        "requires": change.requires,
        "minion": preview.minion,
        "grains": preview.grains,
        "master": preview.master,
    });
    if let Some(fields) = creation.as_object_mut() {
        preview.settings.into_iter().for_each(|(key, value)| _ = fields.entry(key).or_insert(value));
    }
    creation
}
