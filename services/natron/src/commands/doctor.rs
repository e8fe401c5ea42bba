//! `natron doctor`: proof that each part works, from the running services themselves. It changes no machine.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{StreamExt, future::join_all, stream};
use natron_bus::{Bus, Stream, discovery::Replica, server::ServerVersion};
use natron_schemas::{
    Code, Failure, JobId, MasterName,
    internal::{
        bridge::DescribeMaster,
        broker::{CheckRotation, Rotation},
        cloud::{List, Selection},
        groups::{Check, CheckGroups},
        resolve::{ListMasters, Sites},
    },
    query::{Config, Plan},
    request::{Provision, Submission},
};
use serde::Serialize;

use crate::{client::Client, setup::Setup};

/// The name that is looked up and planned for.
const PROBE: &str = "natron-doctor";
const TIMEOUT: Duration = Duration::from_secs(2);
const AT_ONCE: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
enum Status {
    Ok,
    Warning,
    Failed,
}

#[derive(Serialize)]
struct Finding {
    check: String,
    status: Status,
    detail: String,
}

impl Finding {
    fn new(check: impl Into<String>, outcome: Result<String, impl ToString>) -> Self {
        let (status, detail) = match outcome {
            Ok(detail) => (Status::Ok, detail),
            Err(cause) => (Status::Failed, cause.to_string()),
        };
        Self { check: check.into(), status, detail }
    }

    fn is_failure(&self) -> bool {
        self.status == Status::Failed
    }
}

pub async fn run(setup: &Setup) -> anyhow::Result<bool> {
    let findings = match Client::connect(setup).await {
        Ok(client) => examine(client.bus()?, has_groups(setup), setup.named_bus()?.is_some()).await?,
        Err(error) => vec![Finding::new("bus", Err(format!("{error:#}")))],
    };
    let ok = !findings.iter().any(Finding::is_failure);
    let rows = findings
        .iter()
        .map(|Finding { check, status, detail }| [check.clone(), status.to_string(), detail.clone()]);
    let result = serde_json::json!({"ok": ok, "checks": findings});
    setup.output().print_with_table(&result, ["CHECK", "STATUS", "DETAIL"], rows).map(|()| ok)
}

fn has_groups(setup: &Setup) -> bool {
    ["groups", "notices"].into_iter().any(|key| setup.settings.written(key).is_some())
}

/// A client cannot see a server's settings, so of a named bus only the version is known.
fn durability(version: &str, is_named: bool) -> Finding {
    let server = ServerVersion::parse(version);
    let (status, detail) = match (is_named, server.can_sync()) {
        (true, false) => (
            Status::Warning,
            "a power cut loses up to two minutes of acknowledged writes, such as a `protect`",
        ),
        (true, true) => (
            Status::Ok,
            "a power cut loses nothing if the server has `sync_interval: always`, and else up to two minutes",
        ),
        (false, _) => (Status::Ok, "each write is on disk before it is acknowledged"),
    };
    let check = "durability".into();
    if server.is_supported() {
        return Finding { check, status, detail: detail.into() };
    }
    let detail = format!("{detail}. nats-server {version} gets no more fixes: upgrade it to 2.15");
    Finding { check, status: if is_named { Status::Warning } else { status }, detail }
}

async fn examine(bus: &Bus, has_groups: bool, is_named: bool) -> anyhow::Result<Vec<Finding>> {
    let waiting = bus.backlog(Stream::Requests).await;
    let state =
        waiting.map(|count| format!("nats-server {}, {count} requests waiting", bus.server_version()));
    let mut findings = vec![Finding::new("bus", state), durability(&bus.server_version(), is_named)];
    let (services, master) = tokio::join!(services(bus), masters(bus));
    findings.extend(services);
    // Without these, every later check would only wait and then repeat the cause.
    if !findings.iter().any(Finding::is_failure) {
        findings.push(sealing_keys(bus).await);
        findings.extend(accounts(bus).await);
        findings.extend(profiles(bus).await?);
        findings.extend(groups(bus, has_groups).await);
    }
    findings.extend(master);
    Ok(findings)
}

/// Others may be left out of an installation. Those that its files need have checks of their own.
const NEEDED: [&str; 4] = ["config-resolver", "credential-broker", "coordinator", "inventory"];

async fn services(bus: &Bus) -> Vec<Finding> {
    let deadline = tokio::time::Instant::now() + TIMEOUT;
    let mut versions = BTreeMap::<_, Vec<_>>::from(NEEDED.map(|service| (service.to_owned(), Vec::new())));
    while versions.values().any(Vec::is_empty) && tokio::time::Instant::now() < deadline {
        versions.values_mut().for_each(Vec::clear);
        for Replica { name, version } in bus.running_services().await.unwrap_or_default() {
            if let Some(service) = name.strip_prefix("natron-") {
                versions.entry(service.to_owned()).or_default().push(version);
            }
        }
    }
    let all: BTreeSet<_> = versions.values().flatten().collect();
    let finding = |(service, own): (&String, &Vec<String>)| {
        let own_versions = Vec::from_iter(BTreeSet::from_iter(own.iter().map(String::as_str))).join(" and ");
        let outcome = match own.len() {
            0 => Err("no replica is running".to_owned()),
            _ if all.len() > 1 => Err(format!("version {own_versions}; all services must have one version")),
            1 => Ok(format!("1 replica, version {own_versions}")),
            count => Ok(format!("{count} replicas, version {own_versions}")),
        };
        Finding::new(service, outcome)
    };
    versions.iter().map(finding).collect()
}

async fn sealing_keys(bus: &Bus) -> Finding {
    let (status, detail) = match bus.call_within(&CheckRotation {}, TIMEOUT).await {
        Err(failure) => (Status::Warning, format!("cannot tell which are needed: {failure}")),
        Ok(Rotation { lost, .. }) if !lost.is_empty() => {
            let count = lost.len();
            let first = &lost[0];
            (
                Status::Failed,
                format!("{count} records, such as {first}, need a key that has left the file; put it back"),
            )
        }
        Ok(Rotation { old_keys: 0, .. }) => (Status::Ok, "one, which opens all that is stored".into()),
        Ok(Rotation { still_needed: Some(why), .. }) => {
            (Status::Warning, format!("the old key must stay: {why}"))
        }
        Ok(Rotation { .. }) => (Status::Ok, "all is sealed to the first; the old key may go".into()),
    };
    Finding { check: "sealing keys".into(), status, detail }
}

async fn accounts(bus: &Bus) -> Vec<Finding> {
    let known = match bus.call(&Sites::default()).await {
        Ok(known) => known,
        Err(failure) => return vec![Finding::new("providers", Err(failure))],
    };
    let only = Some(Selection { names: vec![PROBE.into()], ids: Vec::new() });
    let reached = known.sites.into_iter().map(async |site| {
        let list = List { site: site.clone(), account: None, only: only.clone(), details: false };
        let listing = bus.call_within(&list, TIMEOUT).await;
        Finding::new(
            site.to_string(),
            listing.map(|listing| format!("account {}", listing.placement.account)),
        )
    });
    let unreadable = known.unreadable.into_iter().map(|failure| Finding::new("providers", Err(failure)));
    join_all(reached).await.into_iter().chain(unreadable).collect()
}

/// Planning a machine fetches every `sdb://` value that it would need. Any other obstacle is only a warning,
/// since a profile may exist just to be extended, or be for a cloud that stays with salt-cloud.
async fn profiles(bus: &Bus) -> anyhow::Result<Vec<Finding>> {
    let job: JobId = PROBE.parse()?;
    let plan = async |profile: String| {
        let check = format!("profile {profile}");
        let provision = Provision {
            job: job.clone(),
            profile,
            names: vec![PROBE.into()],
            overrides: Default::default(),
            sealed_overrides: None,
            confirmed: None,
        };
        let planned = bus
            .call(&Plan { request: Submission::Provision(provision), actor: None, after: None, limit: None })
            .await;
        let obstacle = match planned {
            Ok(page) => page.changes.into_iter().find_map(|change| change.error),
            Err(failure) => Some(failure),
        };
        let is_grave =
            |failure: &Failure| failure.is(Code::Unavailable) || failure.message.contains("sdb://");
        match obstacle {
            None => Finding::new(check, Ok::<_, Failure>("resolves, with any sdb values".into())),
            Some(failure) if is_grave(&failure) => Finding::new(check, Err(failure)),
            Some(failure) => Finding { check, status: Status::Warning, detail: failure.message },
        }
    };
    let profiles = bus.call(&Config {}).await?.profiles.into_keys();
    Ok(stream::iter(profiles).map(plan).buffered(AT_ONCE).collect().await)
}

/// Where the files name no group or queue, the fleet-controller need not be running.
async fn groups(bus: &Bus, has_groups: bool) -> Vec<Finding> {
    let findings = |Check { subject, outcome, warnings }| {
        let warning = |detail| Finding { check: String::clone(&subject), status: Status::Warning, detail };
        [Finding::new(&subject, outcome)]
            .into_iter()
            .chain(warnings.into_iter().map(warning))
            .collect::<Vec<_>>()
    };
    match bus.call_within(&CheckGroups {}, TIMEOUT).await {
        Ok(checks) => checks.into_iter().flat_map(findings).collect(),
        Err(failure) => Vec::from_iter(has_groups.then(|| Finding::new("fleet-controller", Err(failure)))),
    }
}

async fn masters(bus: &Bus) -> Vec<Finding> {
    // If the resolver cannot be asked, that is a finding of its own.
    let masters = bus.call_within(&ListMasters {}, TIMEOUT).await.unwrap_or_default();
    futures::future::join_all(masters.each().into_iter().map(|name| master(bus, name)))
        .await
        .into_iter()
        .flatten()
        .collect()
}

async fn master(bus: &Bus, name: MasterName) -> Vec<Finding> {
    let of = name.shown().map(|name| format!(" ({name})")).unwrap_or_default();
    let master = match bus.call_within(&DescribeMaster { master: name }, TIMEOUT).await {
        Ok(master) => master,
        Err(failure) => return vec![Finding::new(format!("salt-bridge{of}"), Err(failure))],
    };
    let salt = format!("Salt {}", master.version.as_deref().unwrap_or("of unknown version"));
    vec![
        Finding::new(
            format!("master's key store{of}"),
            master.key_store_error.map_or(Ok("writable".into()), Err),
        ),
        Finding::new(format!("master's event socket{of}"), master.event_socket_error.map_or(Ok(salt), Err)),
    ]
}
