//! Showing a plan, asking for consent, and running exactly what was shown.

use std::{io::IsTerminal, ops::ControlFlow};

use anyhow::bail;
use natron_schemas::{
    Failure, Settings, code,
    internal::resolve::Sites,
    query::{Change, PlanPage, Verb},
    request::{Apply, Destroy, Provision, Request},
};
use serde_json::{Value, json};

use crate::{
    client::{Client, Report},
    flags::Consent,
    output::{self, Output},
};

const HEADINGS: [&str; 8] = ["PLAN", "NAME", "PROFILE", "PROVIDER", "ACCOUNT", "REGION", "INSTANCE", "NOTE"];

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
    request: Request,
    consent: Consent,
    output: &Output,
) -> anyhow::Result<Outcome> {
    Ok(match agree(client, request, consent, output).await? {
        ControlFlow::Break(shown) => shown,
        ControlFlow::Continue(request) => Outcome::Ran(Box::new(client.run(&request).await?)),
    })
}

/// Goes on with the request to send, or ends with a dry run.
pub async fn agree(
    client: &Client,
    mut request: Request,
    consent: Consent,
    output: &Output,
) -> anyhow::Result<ControlFlow<Outcome, Request>> {
    if let Request::Destroy(destroy) = &request {
        warn_of_unsearched_providers(client, destroy).await;
    }
    if consent.dry_run || !consent.yes {
        let mut plan = client.plan(&request).await?;
        plan.changes.iter_mut().for_each(note_refusal);
        if consent.dry_run {
            plan.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
            output.print_with_table(&document(&plan), HEADINGS, plan.changes.iter().map(row))?;
            return Ok(ControlFlow::Break(Outcome::Shown(
                plan.changes.iter().all(|change| change.verb != Verb::Fail && change.error.is_none()),
            )));
        }
        if plan
            .changes
            .iter()
            .any(|change| matches!(change.verb, Verb::Create | Verb::Resume | Verb::Destroy))
        {
            plan.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
            eprint!("{}", output::table(HEADINGS, plan.changes.iter().map(row)));
            ask()?;
        }
        if let Request::Provision(Provision { confirmed, .. })
        | Request::Apply(Apply { confirmed, .. })
        | Request::Destroy(Destroy { confirmed, .. }) = &mut request
        {
            *confirmed = Some(plan.digest);
        }
    }
    Ok(ControlFlow::Continue(request))
}

/// A machine that is found elsewhere is destroyed, though it may have a namesake with one of these.
async fn warn_of_unsearched_providers(client: &Client, destroy: &Destroy) {
    let sites = Sites { provider: destroy.provider.clone(), location: destroy.location.clone() };
    // Any other trouble is the job's to report.
    let hidden = client.bus.call(&sites).await.map(|list| list.unreadable).unwrap_or_default();
    hidden
        .iter()
        .filter(|failure| failure.is(code::UNSUPPORTED))
        .for_each(|failure| eprintln!("warning: {failure}"));
}

/// A machine that can be shown but not made has the reason among its settings.
fn note_refusal(change: &mut Change) {
    let refusal =
        change.preview.as_mut().and_then(|preview| preview.settings.remove(natron_config_resolver::REFUSAL));
    if let Some(Value::String(reason)) = refusal {
        change.error = Some(Failure::new(code::UNSUPPORTED, reason));
    }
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

fn row(change: &Change) -> [String; 8] {
    let place =
        |part: fn(&natron_schemas::Placement) -> &String| change.placement.as_ref().map(part).cloned();
    let requires: Vec<_> = change.requires.iter().map(ToString::to_string).collect();
    let after = (!requires.is_empty()).then(|| format!("after {}", requires.join(", ")));
    [
        Some(format!("{:?}", change.verb).to_lowercase()),
        Some(change.name.to_string()),
        change.profile.clone(),
        place(|placement| &placement.provider),
        place(|placement| &placement.account),
        place(|placement| &placement.region),
        change.instance.clone(),
        change.error.as_ref().map(ToString::to_string).or(after),
    ]
    .map(Option::unwrap_or_default)
}

fn document(plan: &PlanPage) -> Value {
    let of = |verbs: &'static [Verb]| plan.changes.iter().filter(move |change| verbs.contains(&change.verb));
    let names = |verbs| of(verbs).map(|change| &change.name).collect::<Vec<_>>();
    let by_name = |verbs, value: fn(&Change) -> Value| -> Settings {
        of(verbs).map(|change| (change.name.to_string(), value(change))).collect()
    };
    json!({
        "create": by_name(&[Verb::Create, Verb::Resume], creation),
        "destroy": names(&[Verb::Destroy]),
        "keep": names(&[Verb::Keep]),
        "absent": names(&[Verb::Absent]),
        "errors": plan.changes.iter().filter_map(|change| Some((change.name.to_string(), json!(change.error.as_ref()?)))).collect::<Settings>(),
    })
}

fn creation(change: &Change) -> Value {
    let (placement, preview) = (change.placement.as_ref(), change.preview.clone().unwrap_or_default());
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
