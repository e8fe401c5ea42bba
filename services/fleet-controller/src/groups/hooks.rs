//! The life-cycle hooks that are Natron's to complete.

use std::time::Duration;

use natron_bus::Bus;
use natron_schemas::{
    Failure, Placement,
    fleet::Drain,
    internal::{
        groups::{Group, Hook, Signal, SignalHook},
        machine::MachineRecord,
    },
};
use tokio::time::{sleep, timeout};

use crate::{drain, health_check, settings::FollowedGroup};

const RETRY_AFTER: Duration = Duration::from_secs(2);
/// AWS ends a wait after a hundred times its timeout, so more frequent heartbeats gain nothing.
const HEARTBEATS_PER_TIMEOUT: u32 = 3;

#[derive(Clone)]
pub struct Hooks {
    bus: Bus,
    placement: Placement,
    group: String,
    drain: Option<Drain>,
    pub own: Vec<Hook>,
}

impl Hooks {
    pub fn of(bus: &Bus, followed: &FollowedGroup, group: &Group) -> Self {
        let drain = followed.settings.drain.clone();
        let own = own(&group.hooks, followed.settings.hooks.as_deref());
        Self {
            bus: bus.clone(),
            placement: group.placement.clone(),
            group: followed.name.clone(),
            drain,
            own,
        }
    }

    pub fn heartbeat_every(&self) -> Duration {
        let shortest = self.own.iter().map(|hook| hook.timeout.0).min().unwrap_or_default();
        (shortest / HEARTBEATS_PER_TIMEOUT).max(Duration::from_millis(500))
    }

    /// Says whether any of them was waiting for the instance.
    pub async fn signal(&self, is_for_launch: bool, instance: &str, signal: Signal) -> Result<bool, Failure> {
        let mut was_waiting = false;
        for hook in self.own.iter().filter(|hook| hook.is_for_launch == is_for_launch) {
            let site = self.placement.site();
            let account = self.placement.account.clone();
            let group = self.group.clone();
            let hook = hook.name.clone();
            let instance = instance.into();
            was_waiting |=
                self.bus.call(&SignalHook { site, account, group, hook, instance, signal }).await?;
        }
        Ok(was_waiting)
    }

    /// If a termination hook waits, drains the machine and lets it go, however the drain ends.
    pub async fn drain_and_complete(
        &self,
        instance: &str,
        machine: Option<&MachineRecord>,
    ) -> Result<bool, Failure> {
        if !self.signal(false, instance, Signal::Heartbeat).await? {
            return Ok(false);
        }
        if let Some(machine) = machine {
            let heartbeats = async {
                loop {
                    sleep(self.heartbeat_every()).await;
                    if let Err(failure) = self.signal(false, instance, Signal::Heartbeat).await {
                        tracing::warn!(group = self.group, "{failure}");
                    }
                }
            };
            let draining = async {
                if let Err(failure) =
                    crate::balancers::take_out(&self.bus, machine, "its group is ending it").await
                {
                    tracing::warn!(machine = %machine.name, "it may still be in a balancer: {failure}");
                }
                let Some(settings) = &self.drain else { return };
                let trying = async {
                    while let Err(failure) = self.drain_if_it_answers(machine, settings).await {
                        tracing::warn!(machine = %machine.name, "its drain waits: {failure}");
                        sleep(RETRY_AFTER).await;
                    }
                };
                let _ = timeout(settings.timeout.0, trying).await;
            };
            tokio::select! {
                () = draining => {}
                () = heartbeats => {}
            }
        }
        self.signal(false, instance, Signal::Continue).await.map(|_| true)
    }

    /// A group mostly ends those that are dead or stopped, and they should not be waited for.
    async fn drain_if_it_answers(&self, machine: &MachineRecord, settings: &Drain) -> Result<(), Failure> {
        let Some((minion, instance)) = health_check::Reachable::of(machine).zip(machine.instance()) else {
            return Ok(());
        };
        if minion.answers(&self.bus).await? {
            drain::before_the_cloud_ends(&self.bus, machine, instance, &settings.state, settings.timeout.0)
                .await?;
        }
        Ok(())
    }
}

/// To complete another tool's hook would cut its work short.
fn own(hooks: &[Hook], named: Option<&[String]>) -> Vec<Hook> {
    let is_own = |hook: &&Hook| match named {
        Some(names) => names.contains(&hook.name),
        None => hook.name.to_lowercase().contains("natron"),
    };
    hooks.iter().filter(is_own).cloned().collect()
}

#[cfg(test)]
mod tests {
    use natron_schemas::Span;

    use super::*;

    #[test]
    fn no_hook_of_another_tool_is_taken() {
        let chosen = |names: &[&str], named: Option<&[String]>| {
            let hook =
                |name: &&str| Hook { name: (*name).into(), is_for_launch: true, timeout: Span::seconds(30) };
            Vec::from_iter(
                own(&Vec::from_iter(names.iter().map(hook)), named).into_iter().map(|hook| hook.name),
            )
        };
        assert!(chosen(&["boot"], None).is_empty());
        assert_eq!(chosen(&["boot", "Natron-launch"], None), ["Natron-launch"]);
        assert_eq!(chosen(&["boot", "backup"], Some(&["backup".into()])), ["backup"]);
        assert!(
            chosen(&["boot", "backup"], None).is_empty()
                && chosen(&["CodeDeploy-managed-x"], None).is_empty()
        );
    }
}
