//! A fleet of format 2 named its templates `PROFILE@DIGEST`, drained its members itself, and kept its health check's
//! arguments in clear. It is edited as a value, since only the fleet-controller has its type.

use std::collections::BTreeMap;

use natron_bus::{Bucket, Bus, Written};
use natron_schemas::{
    Code, Digest, Failure, TemplateId, fleet::Health, internal::resolve::MigrateTemplates,
    request::Submission, subject,
};
use rmpv::Value;

use super::{
    Pass, items_of,
    value::{children, field, set, take, typed, untyped},
};
use crate::record::{Due, Job, Record};

pub(super) async fn migrate(bus: &Bus) -> Result<Pass, Failure> {
    let mut pass = Pass::Complete;
    let store = bus.store::<Value>(Bucket::Fleets);
    for item in items_of(bus, Bucket::Fleets).await? {
        let key = store.key_of(&item.subject);
        let Some(mut fleet) = super::unpacked(&item) else { continue };
        if take(&mut fleet, "format").is_nil() {
            continue;
        }
        let mut templates = Templates { bus, known: BTreeMap::new() };
        for name in ["current", "stable", "previous"] {
            if let Some(revision) = field(&mut fleet, name).filter(|revision| revision.is_map()) {
                convert_revision(revision, &mut templates).await?;
            }
        }
        add_history(&mut fleet);
        for request in children(field(&mut fleet, "requests")) {
            convert_request(request, &mut templates).await?;
        }
        children(field(&mut fleet, "members")).into_iter().for_each(convert_member);
        let written = store.update(key, &fleet, item.sequence).await.map_err(|failure| {
            match failure.code {
    Code::TooLarge => failure.context(format!(
        "the fleet {} has too many machines under way; let the old release finish its job, and upgrade then",
        subject::text_of(key)
    )),
    _ => failure,
}
        });
        pass = pass.max(written?.into());
        tracing::info!("migrated the fleet {}", subject::text_of(key));
    }
    Ok(pass)
}

struct Templates<'a> {
    bus: &'a Bus,
    known: BTreeMap<Digest, TemplateId>,
}

impl Templates<'_> {
    /// The profile and the template that `PROFILE@DIGEST` stands for.
    async fn split(&mut self, name: &str) -> Result<(String, TemplateId), Failure> {
        let (profile, digest) = name.rsplit_once('@').unwrap_or((name, "none"));
        let digest = Digest(digest.into());
        if !self.known.contains_key(&digest) {
            let migrated = self.bus.call(&MigrateTemplates::Snapshots(vec![digest.clone()])).await?;
            self.known.extend(migrated.into_iter().map(|template| (digest.clone(), template)));
        }
        let unanswered = || Failure::new(Code::Internal, "the resolver left out a template");
        Ok((profile.into(), self.known.get(&digest).ok_or_else(unanswered)?.clone()))
    }
}

/// Format 2 kept three revisions, and not when or by whom they were applied.
fn add_history(fleet: &mut Value) {
    let mut entries = BTreeMap::new();
    for (name, outcome) in [("current", "rolling_out"), ("stable", "rolled_out"), ("previous", "rolled_out")]
    {
        if let Some(number) = fleet[name]["number"].as_u64() {
            let entry = vec![("revision".into(), fleet[name].clone()), ("outcome".into(), outcome.into())];
            entries.insert(number, Value::Map(entry));
        }
    }
    set(fleet, "history", Value::Array(entries.into_values().collect()));
}

async fn convert_revision(revision: &mut Value, templates: &mut Templates<'_>) -> Result<(), Failure> {
    let count = revision["spec"]["count"].clone();
    set(revision, "count", count);
    if let Some(members) = field(revision, "template") {
        let (_, template) = templates.split(take(members, "profile").as_str().unwrap_or_default()).await?;
        set(members, "stored", untyped(&template));
    }
    if let Some(stored) = field(revision, "spec").and_then(|spec| field(spec, "health"))
        && let Ok(mut health) = typed::<Health>(stored)
        && let Some(arguments) = health.take_arguments()
    {
        health.sealed_arguments = Some(templates.bus.seal_repeatably(&arguments, "migration").await?);
        *stored = untyped(&health);
    }
    Ok(())
}

/// Its job gets the new digest first, or the request would be refused as another one when it is sent again.
async fn convert_request(stored: &mut Value, templates: &mut Templates<'_>) -> Result<(), Failure> {
    let Ok(Submission::Apply(mut apply)) = typed(stored) else { return Ok(()) };
    for entry in &mut apply.machines {
        let (profile, template) = templates.split(&entry.profile).await?;
        entry.profile = profile;
        apply.template = Some(template);
    }
    let request = Submission::Apply(apply);
    *stored = untyped(&request);
    let jobs = templates.bus.store::<Record<Job>>(Bucket::Jobs);
    let key = subject::token(request.job().as_str());
    loop {
        let entry = match jobs.for_update(&key).await {
            Err(failure) if failure.is(Code::DamagedRecord) => return Ok(()),
            entry => entry?,
        };
        let Some(mut job) = entry.value else { return Ok(()) };
        job.state.request = Digest::of(&request);
        if jobs.update_with_hint(&key, &job, entry.revision, Some(Due::of(&job).hint())).await?
            != Written::Conflict
        {
            return Ok(());
        }
    }
}

/// One that was being drained is destroyed, and its own life cycle drains it first.
fn convert_member(member: &mut Value) {
    if let Value::Map(fields) = member {
        fields.retain(|(_, value)| !value.is_nil() && value.as_bool() != Some(false));
    }
    let draining = member["state"]["draining"].clone();
    if !draining.is_nil() {
        let need = if draining["was_healthy"].as_bool() == Some(true) { "required" } else { "attempted" };
        set(member, "drain", need.into());
        set(member, "state", Value::Map(vec![("discarded".into(), draining["since"].clone())]));
    }
}
