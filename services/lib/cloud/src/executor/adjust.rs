//! The `Adjust` command: changes to an instance that exists. Each looks before it acts, so any can run again.

use std::{sync::Arc, time::Duration};

use natron_schemas::{
    Code, Failure, Guards, Instance, InstanceState, Labels, Placement,
    internal::cloud::{Adjust, Adjustment, Start, Terminate},
};
use tokio::time::{Instant, sleep};

use super::state::Executor;
use crate::{args::Args, driver::Driver, operation::Invocation, progress::Progress};

const POWER_TIMEOUT: Duration = Duration::from_secs(600);
/// For a change that the cloud has accepted to show.
const SHOW_TIMEOUT: Duration = Duration::from_secs(120);
/// A job's outcome waits for its machine's tags, and must not wait out a whole outage.
const MAX_TRIES_FOR_TAGS: u32 = 3;
const MIN_GAP: Duration = Duration::from_millis(200);
const MAX_GAP: Duration = Duration::from_secs(3);

impl<D: Driver> Executor<D> {
    /// Returns the instance as it is afterwards.
    pub async fn adjust(
        &self,
        command: &Adjust,
        tries: u32,
        progress: &Progress,
    ) -> Result<Instance, Failure> {
        let Adjust { step_id, placement: at, instance, adjustment } = command;
        match adjustment {
            Adjustment::Park { successor } => {
                let stopped =
                    self.bring_to(&command.placement, &command.instance, InstanceState::Stopped).await?;
                if let Some(successor) = self.open_if_any(successor.as_ref()).await? {
                    self.driver.park(at, &stopped, &successor).await?;
                }
                Ok(instance_of::<D>(&stopped).clone())
            }
            Adjustment::Unpark { successor } => {
                if let Some(successor) = self.open_if_any(successor.as_ref()).await? {
                    self.driver
                        .unpark(
                            at,
                            &step_id.machine,
                            &*self.find(&command.placement, &command.instance).await?,
                            &successor,
                        )
                        .await?;
                }
                let now = self.restore_power(command).await?;
                // A listing can still show it as it was parked.
                Ok(Instance { name: instance.name.clone(), assets: instance.assets.clone(), ..now })
            }
            Adjustment::Retire { successor } => {
                let settings = self.open_if_any(successor.as_ref().map(|(_, settings)| settings)).await?;
                let terminate = Terminate {
                    step_id: Some(step_id.clone()),
                    ..Terminate::stray(at.clone(), instance.clone())
                };
                if let Some(((heir, _), settings)) = successor.as_ref().zip(settings.as_ref()) {
                    self.driver.settle(at, heir, settings).await?;
                }
                self.end(&terminate, settings.as_deref(), progress).await.map(|_| instance.clone())
            }
            Adjustment::Label(labels) => self.label(command, Some(labels), tries).await,
            Adjustment::Reboot => {
                self.operate(&command.placement, &command.instance, "reboot").await.map(|()| instance.clone())
            }
            Adjustment::Forget => self.label(command, None, tries).await,
            Adjustment::Update { labels, settings, keys, restarts } => {
                let settings = self.open(settings).await?;
                let found = self.find(&command.placement, &command.instance).await?;
                self.driver.label(at, &found, Some(labels)).await?;
                self.driver.update(at, &found, &settings, keys).await?;
                if let Some(size) = D::size_after_restart(&settings).filter(|_| *restarts) {
                    self.resize(command, size).await?;
                }
                Ok(labelled(self.await_change(command, &settings, keys).await?, Some(labels)))
            }
        }
    }

    async fn label(
        &self,
        command: &Adjust,
        labels: Option<&Labels>,
        tries: u32,
    ) -> Result<Instance, Failure> {
        let tagging = async {
            self.driver
                .label(&command.placement, &*self.find(&command.placement, &command.instance).await?, labels)
                .await
        };
        match tagging.await {
            // There is nothing left to guard.
            Err(failure) if failure.is(Code::InstanceDied) => Ok(()),
            Err(failure) if self.class(&failure).is_passing() && tries >= MAX_TRIES_FOR_TAGS => {
                Err(Failure::new(Code::Timeout, failure.message))
            }
            outcome => outcome,
        }?;
        Ok(labelled(command.instance.clone(), labels))
    }

    /// Switches a spare on, unless it runs.
    pub async fn wake(&self, Start { placement, instance, .. }: &Start) -> Result<Instance, Failure> {
        if instance.state == InstanceState::Running {
            return Ok(instance.clone());
        }
        Ok(instance_of::<D>(&*self.bring_to(placement, instance, InstanceState::Running).await?).clone())
    }

    /// If it cannot start in its new size, it runs in its old one again.
    async fn resize(&self, command: &Adjust, size: &str) -> Result<(), Failure> {
        let Adjust { placement: at, instance, .. } = command;
        let change_to = async |size: &str| {
            if instance_of::<D>(&*self.find(&command.placement, &command.instance).await?).size != size {
                self.bring_to(&command.placement, &command.instance, InstanceState::Stopped).await?;
                self.driver.resize(at, &instance.id, size).await?;
            }
            self.restore_power(command).await.map(drop)
        };
        match change_to(size).await {
            Err(failure) if !self.class(&failure).is_passing() => {
                let fate = match change_to(&instance.size).await {
                    Ok(()) => format!("it is {} again", instance.size),
                    Err(second) => format!("going back to {} failed too: {second}", instance.size),
                };
                Err(Failure::new(
                    failure.code.clone(),
                    format!("{}; {fate}", failure.message.trim_end_matches('.')),
                ))
            }
            outcome => outcome,
        }
    }

    /// So that the same plan is empty once the job has ended.
    async fn await_change(
        &self,
        command: &Adjust,
        settings: &D::Settings,
        keys: &[String],
    ) -> Result<Instance, Failure> {
        let began = Instant::now();
        loop {
            let found = [self.find(&command.placement, &command.instance).await?];
            let compared =
                self.driver.compare(&command.placement, settings, &found).await?.pop().unwrap_or_default();
            match keys.iter().find(|key| compared.get(*key).is_some_and(Option::is_some)) {
                None => return Ok(instance_of::<D>(&found[0]).clone()),
                Some(key) if began.elapsed() > SHOW_TIMEOUT => {
                    let message = format!(
                        "{} has accepted the change of `{key}`, but does not show it",
                        self.cloud.terms.cloud
                    );
                    return Err(Failure::new(Code::Timeout, message));
                }
                Some(_) => sleep(gap(began)).await,
            }
        }
    }

    /// One that was stopped before the command stays so.
    async fn restore_power(&self, command: &Adjust) -> Result<Instance, Failure> {
        let found = match command.instance.state {
            InstanceState::Stopped | InstanceState::Stopping => {
                self.find(&command.placement, &command.instance).await?
            }
            _ => self.bring_to(&command.placement, &command.instance, InstanceState::Running).await?,
        };
        Ok(instance_of::<D>(&found).clone())
    }

    async fn bring_to(
        &self,
        at: &Placement,
        instance: &Instance,
        wanted: InstanceState,
    ) -> Result<Arc<D::Described>, Failure> {
        let began = Instant::now();
        let mut has_asked = false;
        loop {
            let found = self.find(at, instance).await?;
            let Instance { id, state, .. } = instance_of::<D>(&found);
            if *state == wanted {
                return Ok(found);
            }
            if began.elapsed() > POWER_TIMEOUT {
                return Err(Failure::new(
                    Code::Timeout,
                    format!("{id} is {state}, and did not become {wanted}"),
                ));
            }
            if !has_asked && matches!(state, InstanceState::Running | InstanceState::Stopped) {
                self.operate(at, instance, if wanted == InstanceState::Running { "start" } else { "stop" })
                    .await?;
                has_asked = true;
            } else {
                sleep(gap(began)).await;
            }
        }
    }

    async fn operate(&self, placement: &Placement, instance: &Instance, action: &str) -> Result<(), Failure> {
        let operation = D::OPERATIONS.find(self.cloud.terms.cloud, action, true)?;
        let call = self.driver.call(Invocation {
            placement: placement.clone(),
            args: Args::new(operation.name, Default::default()),
            instance: Some(instance.clone()),
            token: None,
        });
        (operation.run)(&call).await.map(drop)
    }

    /// Fails with `instance_died` unless it lives.
    async fn find(&self, placement: &Placement, instance: &Instance) -> Result<Arc<D::Described>, Failure> {
        let described = self.look_for(placement, instance).await?;
        let cloud = self.cloud.terms.cloud;
        let id = &instance.id;
        match described {
            Some(found) if !instance_of::<D>(&found).state.is_over() => Ok(found),
            Some(_) => Err(Failure::new(Code::InstanceDied, format!("{id} has ended"))),
            None if self.driver.may_yet_appear(instance) => {
                Err(Failure::new(Code::NotVisibleYet, format!("{cloud} does not show {id} yet")))
            }
            None => Err(Failure::new(Code::InstanceDied, format!("{cloud} does not show {id}"))),
        }
    }
}

fn instance_of<D: Driver>(found: &D::Described) -> &Instance {
    found.as_ref()
}

fn labelled(instance: Instance, labels: Option<&Labels>) -> Instance {
    Instance { guards: labels.map_or_else(Guards::default, |labels| labels.guards.clone()), ..instance }
}

fn gap(began: Instant) -> Duration {
    (began.elapsed() / 4).clamp(MIN_GAP, MAX_GAP)
}
