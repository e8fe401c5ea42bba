//! The settings `balancers` and `dns`.

use std::time::Duration;

use natron_salt_config::{Node, Severity};
use natron_schemas::{
    MachineName, Span,
    internal::{
        balancer::{BALANCERS, Balancer, CloudBalancer, DNS, DnsRecord, SaltBalancer, TargetGroup},
        deploy::AddressKind,
    },
};
use natron_settings::{CloudSettings, Section, sdb, section::shown};

use crate::{config::Config, masters, subject::Subject};

/// A network balancer can take five minutes to begin checking a target.
const JOIN_TIMEOUT: Duration = Duration::from_secs(600);
const STATE_TIMEOUT: Duration = Duration::from_secs(300);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);
const TTL: u32 = 60;

/// Each with where it is written.
pub fn read(subject: &Subject) -> Vec<(Balancer, String)> {
    let settings = &subject.settings;
    // A fleet's stored profile can be from a time when these words were free to name variables.
    let is_variable =
        |key: &str| subject.entry.is_pinned && settings.items(key).iter().any(|it| it.as_map().is_none());
    let mut balancers: Vec<(Balancer, String)> = Vec::new();
    for key in [BALANCERS, DNS] {
        let Some(written) = settings.node.get(key).filter(|_| !is_variable(key)) else { continue };
        if !sdb::addresses(written).is_empty() {
            settings.fail(
                key,
                format!("`{key}` cannot come from sdb, since it is stored in clear"),
                "write it out",
            );
            continue;
        }
        for entry in settings.sections(key) {
            let Some(cloud) = subject.cloud else {
                settings.fail(key, format!("`{key}` needs a machine in a cloud"), "remove it");
                break;
            };
            let balancer = if key == DNS {
                dns(&entry, cloud, &subject.entry.name)
            } else {
                balancer(&entry, cloud, subject.config)
            };
            let new = balancer.filter(|new| balancers.iter().all(|(known, _)| known != new));
            balancers.extend(new.map(|new| (new, entry.node.origin.to_string())));
        }
    }
    balancers
}

fn balancer(entry: &Section, cloud: &CloudSettings, config: &Config) -> Option<Balancer> {
    if entry.node.as_map()?.contains_key("salt") {
        entry.expect_keys("this balancer; indent it under `salt`", "salt", Severity::Error);
        required(entry, "salt", |key| entry.node.get(key).map(drop))?;
        return salt(&entry.section("salt")?, config).map(Balancer::Salt);
    }
    entry.expect_keys("a balancer", "target_group salt port timeout", Severity::Error);
    let name = required(entry, "target_group", |key| entry.text(key))?.trim().to_owned();
    if !cloud.has_balancers {
        entry.fail("target_group", format!("{} has no target groups", cloud.title), "use a `salt` balancer");
        return None;
    }
    let is_name = name.len() <= 32 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    let is_arn = name.starts_with("arn:") && name.contains(":targetgroup/");
    if !is_name && !is_arn {
        let node = entry.get("target_group")?;
        return entry
            .refuse(&node, format!("{} is neither the name nor the ARN of a target group", shown(&node)));
    }
    let port = entry.number("port", 1..=u16::MAX);
    let timeout_seconds = timeout(entry, JOIN_TIMEOUT);
    Some(Balancer::Cloud(CloudBalancer::TargetGroup(TargetGroup { name, port, timeout_seconds })))
}

fn salt(section: &Section, config: &Config) -> Option<SaltBalancer> {
    section.expect_keys("a `salt` balancer", "target join leave address timeout master", Severity::Error);
    let [target, join, leave] =
        ["target", "join", "leave"].map(|key| required(section, key, |key| section.text(key)));
    for (key, state) in [("join", &join), ("leave", &leave)] {
        if let Some(Err(why)) = state.as_deref().map(natron_schemas::fleet::check_state_name) {
            section.fail(key, why, "name it as `state.apply` would");
        }
    }
    let master = section.text("master").and_then(|name| {
        let known = masters::all(config).unwrap_or_default().0.into_iter().find(|it| it.to_string() == name);
        if known.is_none() {
            section.fail("master", format!("there is no master `{name}`"), "add it under `natron.masters`");
        }
        known
    });
    Some(SaltBalancer {
        address: address(section),
        timeout_seconds: timeout(section, STATE_TIMEOUT),
        master,
        target: target?,
        join: join?,
        leave: leave?,
    })
}

fn dns(entry: &Section, cloud: &CloudSettings, machine: &MachineName) -> Option<Balancer> {
    entry.expect_keys("`dns`", "zone name address ttl", Severity::Error);
    if !cloud.has_balancers {
        entry.fail(
            "zone",
            format!("`dns` is for Route 53, and this machine is on {}", cloud.title),
            "use a `salt` balancer",
        );
        return None;
    }
    if entry.node.get("name").and_then(Node::as_map).is_some() {
        entry.fail("name", "`name` starts with {, and so reads as a mapping", "put quotes around it");
        return None;
    }
    let zone = required(entry, "zone", |key| entry.text(key))?;
    let zone = zone.trim().trim_start_matches("/hostedzone/");
    let is_id = !zone.contains('.') && zone.starts_with('Z');
    let zone = if is_id { zone.to_owned() } else { zone.trim_end_matches('.').to_lowercase() };
    let name = match entry.text("name") {
        Some(name) => name.trim().trim_end_matches('.').to_lowercase(),
        None if is_id => return required(entry, "name", |_| None),
        None => format!("{{name}}.{zone}"),
    };
    let record =
        DnsRecord { zone, name, address: address(entry), ttl: entry.number("ttl", 0..=3600).unwrap_or(TTL) };
    let own = record.name_of(machine);
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    if own.len() > 253 || !own.split('.').all(is_label) {
        entry.fail(
            "name",
            format!("`{own}` is no DNS name"),
            "the only field that `name` can have is {name}",
        );
    } else if !is_id && !format!(".{own}").ends_with(&format!(".{}", record.zone)) {
        entry.fail(
            "name",
            format!("`{}` is not in the zone {}", record.name, record.zone),
            "write the whole name",
        );
    }
    Some(Balancer::Cloud(CloudBalancer::Dns(record)))
}

fn required<T>(section: &Section, key: &str, read: impl Fn(&str) -> Option<T>) -> Option<T> {
    if !section.has(key) {
        section.fail(key, format!("this needs `{key}`"), "see the manual's page on balancers");
    }
    read(key)
}

fn address(section: &Section) -> AddressKind {
    match section.choice("address", &["private", "public"]) {
        Some("public") => AddressKind::Public,
        _ => AddressKind::Private,
    }
}

fn timeout(section: &Section, usual: Duration) -> u64 {
    let written = section.get("timeout").and_then(|node| match Span::parse(&section.text("timeout")?) {
        Ok(time) if (Duration::from_secs(1)..=LONGEST_TIMEOUT).contains(&time) => Some(time),
        Ok(_) => section.refuse(&node, "`timeout` should be from 1s to 1h"),
        Err(why) => section.refuse(&node, format!("`timeout`: {why}")),
    });
    written.unwrap_or(usual).as_secs()
}
