//! What `natron doctor` and `natron user-data` ask about groups and queues. It changes nothing.

use std::sync::Arc;

use futures::future::join_all;
use natron_bus::Bus;
use natron_schemas::{
    Code, Failure,
    internal::{
        groups::{Check, DescribeGroup, GroupSettings, GroupUserData, ResolvedGroup, Signal},
        notices::{CheckQueue, QueueSettings},
    },
};

use crate::{
    groups::Hooks,
    settings::{FollowedGroup, Settings, site_of},
};

pub async fn user_data(
    (bus, settings): (Bus, Arc<Settings>),
    asked: GroupUserData,
) -> Result<ResolvedGroup, Failure> {
    let Some(group) = settings.groups.get(&asked.group) else {
        let known: Vec<_> = settings.groups.keys().map(String::as_str).collect();
        let message = format!(
            "`natron.groups` in the cloud file has no {}; it has [{}]",
            asked.group,
            known.join(", ")
        );
        return Err(Failure::new(Code::NotFound, message));
    };
    group.resolve(&bus).await
}

pub async fn all((bus, settings): (Bus, Arc<Settings>)) -> Result<Vec<Check>, Failure> {
    let check = |subject, found: Result<(String, Vec<String>), Failure>| {
        let warnings = found.as_ref().map(|(_, warnings)| warnings.clone()).unwrap_or_default();
        Check { subject, outcome: found.map(|(detail, _)| detail), warnings }
    };
    let groups = join_all(settings.groups.values().map(|it| group(&bus, it))).await;
    let queues = join_all(settings.queues.iter().map(|it| queue(&bus, it))).await;
    let groups = settings.groups.keys().map(|name| format!("group {name}")).zip(groups);
    let queues = settings.queues.iter().map(|it| format!("queue {}", it.queue)).zip(queues);
    let balancers = crate::balancers::check_all(&bus).await?.into_iter();
    let balancers = balancers.map(|(subject, found)| (subject, found.map(|detail| (detail, Vec::new()))));
    Ok(groups.chain(queues).chain(balancers).map(|(subject, found)| check(subject, found)).collect())
}

async fn queue(bus: &Bus, settings: &QueueSettings) -> Result<(String, Vec<String>), Failure> {
    let question = CheckQueue { site: site_of(bus, settings).await?, queue: settings.queue.clone() };
    Ok(("can be read".into(), bus.call(&question).await?))
}

async fn group(bus: &Bus, followed: &FollowedGroup) -> Result<(String, Vec<String>), Failure> {
    let (ResolvedGroup { site, user_data, mut warnings }, name) =
        (followed.resolve(bus).await?, &followed.name);
    let needs_user_data = user_data.is_some();
    let group = bus.call(&DescribeGroup { site, name: name.clone(), user_data }).await?;
    let hooks = Hooks::of(bus, followed, &group);
    let has = |is_for_launch| hooks.own.iter().any(|hook| hook.is_for_launch == is_for_launch);
    if needs_user_data && !group.has_user_data {
        warnings.push(format!("its launch template lacks what `natron user-data {name}` prints today"));
    }
    if !has(true) {
        let early = if group.has_warm_pool { "are stopped in the warm pool" } else { "go into service" };
        warnings.push(format!(
            "it has no launch hook for Natron, so its members {early} before they are configured"
        ));
    }
    if followed.settings.drain.is_some() && !has(false) {
        warnings
            .push("it has no termination hook for Natron, so members that it ends are not drained".into());
    }
    let unknown =
        followed.settings.hooks.iter().flatten().filter(|name| hooks.own.iter().all(|it| it.name != **name));
    warnings.extend(unknown.map(|name| format!("it has no hook {name}")));
    // No hook waits for this instance, so only the permissions are tried.
    for signal in [Signal::Heartbeat, Signal::Continue] {
        for is_for_launch in [true, false] {
            match hooks.signal(is_for_launch, GroupSettings::SAMPLE, signal).await {
                Err(failure) if failure.code.is_denied() => return Err(failure),
                outcome => warnings.extend(outcome.err().map(|failure| failure.message)),
            }
        }
    }
    let names: Vec<_> = hooks.own.iter().map(|hook| hook.name.as_str()).collect();
    Ok((format!("{} members; Natron's hooks: [{}]", group.members.len(), names.join(", ")), warnings))
}
