//! Keeps the rules in step with their files, and the bus in step with the rules.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use natron_bus::{Bucket, Written, lock};
use natron_schemas::{Code, Failure, Time, internal::bridge::RelayRequest};
use tokio::time::Instant;

use super::Reactor;
use crate::{
    Rules,
    rules::{Files, Rule},
    trigger::Trigger,
};

/// Polled, because a Kubernetes volume changes by a swap of links that file watchers miss.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// The bucket forgets what is not written again.
const ANNOUNCE_EVERY: Duration = Duration::from_secs(300);
const SINCE_KEY: &str = "rules";
const WISH_KEY: &str = "reactor";

/// When any replica first saw each rule, by its identity. Events from before are not for it.
type Since = BTreeMap<String, Time>;

#[derive(Default)]
pub struct InForce {
    pub rules: Rules,
    since: Since,
}

impl InForce {
    pub fn since_of(&self, rule: &Rule) -> Option<Time> {
        self.since.get(&rule.identity()).copied()
    }

    pub fn applies(&self, rule: &Rule, trigger: &Trigger) -> bool {
        rule.matches(trigger) && self.since_of(rule).is_some_and(|since| trigger.time >= since)
    }
}

pub struct Reloader {
    reactor: Arc<Reactor>,
    applied: Option<(Files, Instant)>,
    listening: bool,
}

impl Reloader {
    pub fn new(reactor: Arc<Reactor>) -> Self {
        Self { reactor, applied: None, listening: false }
    }

    pub async fn run(mut self) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            if let Err(failure) = self.refresh().await {
                tracing::warn!("the rules were not reloaded: {failure}");
            }
        }
    }

    pub async fn refresh(&mut self) -> Result<(), Failure> {
        let folder = self.reactor.context.config_dir.clone();
        let files = tokio::task::spawn_blocking(move || Files::read(&folder)).await;
        let files = files.map_err(|error| Failure::new(Code::Internal, error.to_string()))?;
        let unchanged = self.applied.as_ref().filter(|(applied, _)| *applied == files).map(|(_, at)| *at);
        if unchanged.is_some_and(|at| at.elapsed() < ANNOUNCE_EVERY) {
            return Ok(());
        }
        let before = self.reactor.in_force();
        let rules = before.rules.reloaded(&files);
        let since = self.register(&rules, &before.since).await?;
        let tags = rules.iter().flat_map(Rule::salt_tags).map(Into::into).collect();
        rules.problems.iter().for_each(|problem| tracing::error!("{problem}"));
        *lock(&self.reactor.in_force) = Arc::new(InForce { rules, since });
        self.reactor
            .context
            .bus
            .store(Bucket::Relay)
            .put(WISH_KEY, &RelayRequest { tags, until: None })
            .await?;

        let count = self.reactor.in_force().rules.names().count();
        if unchanged.is_none() && (count > 0 || self.listening) {
            tracing::info!("rules in force: {count}");
        }
        // A replica with no rules must not take events from those that have some.
        if count > 0 && !std::mem::replace(&mut self.listening, true) {
            self.reactor.listen();
        }
        self.applied = Some((files, Instant::now()));
        Ok(())
    }

    async fn register(&self, rules: &Rules, remembered: &Since) -> Result<Since, Failure> {
        let store = self.reactor.store::<Since>();
        loop {
            let entry = store.get(SINCE_KEY).await?;
            let mut since = entry.value.unwrap_or_default();
            // A rule that is absent only because its file is broken has not been removed.
            let names: std::collections::BTreeSet<_> = rules.iter().map(Rule::identity).collect();
            since.retain(|name, _| names.contains(name) || !rules.problems.is_empty());
            for name in &names {
                since
                    .entry(name.into())
                    .or_insert_with(|| remembered.get(name).copied().unwrap_or_else(Time::now));
            }
            if let Written::At(_) = store.update(SINCE_KEY, &since, entry.revision).await? {
                return Ok(since);
            }
        }
    }
}
