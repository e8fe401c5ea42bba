//! The one executor, for any driver. [`natron_schemas::internal::cloud`] is its contract.

mod adjust;
mod calls;
mod images;
mod intent;
mod launch;
mod state;
mod terminate;

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use natron_runtime::{Context, Delivery, HandlerError, Queue};
use natron_schemas::{
    Failure,
    internal::{
        StepId,
        cloud::{CloudCommand, Start},
        fact::{Answer, Fact},
    },
};

use self::state::Executor;
use crate::{
    boot::{Boot, Describe},
    cloud::Cloud,
    driver::Driver,
    progress::Progress,
};

/// Commands in hand for each account. They mostly wait, and those that are in hand together share calls.
const CONCURRENCY: usize = 2000;

pub fn serve<D: Driver>(cloud: &'static Cloud, context: Context) -> BoxFuture<'static, anyhow::Result<()>> {
    Box::pin(async move {
        let executor = Arc::new(Executor::<D>::new(cloud, &context)?);
        context.answer(executor.handler(Executor::prepare)).await?;
        context.answer(executor.handler(Executor::compare)).await?;
        context.answer(executor.handler(Executor::list)).await?;
        context.answer(executor.handler(Executor::act)).await?;
        context.answer(executor.handler(Executor::console)).await?;
        context.answer(executor.handler(Executor::capture_image)).await?;
        context.answer(executor.handler(Executor::describe_image)).await?;
        context.answer(executor.handler(Executor::remove_image)).await?;
        context.answer(executor.handler(Executor::use_image)).await?;
        executor.driver.answer_own_calls(&context).await?;
        context
            .consume_partitions(
                Queue::commands(cloud.driver, CONCURRENCY),
                executor.handler(Executor::carry_out),
            )
            .await?;
        context.serve_until_stopped().await
    })
}

impl<D: Driver> Describe<D::Described> for Executor<D> {
    fn poll<'a>(
        &'a self,
        command: &'a Start,
        age: Duration,
    ) -> BoxFuture<'a, Result<Option<Arc<D::Described>>, Failure>> {
        self.driver.describe(&command.placement, &command.instance, age).boxed()
    }
}

impl<D: Driver> Executor<D> {
    fn handler<M, F>(self: &Arc<Self>, method: fn(Arc<Self>, M) -> F) -> impl Fn(M) -> F + use<D, M, F> {
        let executor = self.clone();
        move |message| method(executor.clone(), message)
    }

    async fn carry_out(self: Arc<Self>, delivery: Delivery<CloudCommand>) -> Result<(), HandlerError> {
        let Delivery { body, tries, stored: began, .. } = delivery;
        let progress = Progress::of(&self.bus, &body, began);
        let is_repeat = tries > 1;
        let outcome = match body {
            CloudCommand::Launch(launch) => self.launch(&launch, is_repeat, &progress).boxed().await,
            CloudCommand::Start(mut command) => {
                if command.wakes {
                    match self.wake(&command).boxed().await {
                        Ok(instance) => command.instance = instance,
                        Err(failure) => return Ok(self.answer(Some(&command.step_id), Err(failure)).await?),
                    }
                }
                let lag = self.driver.lag();
                let terms = &self.cloud.terms;
                let boot = Boot { command: &command, is_repeat, began, lag, terms, source: &*self };
                let start = async {
                    let settings = self.open(&command.settings).await?;
                    let instance = self.driver.start(&boot, &settings).await?;
                    if !command.is_on_trial {
                        self.driver.settle(&command.placement, &instance, &settings).await?;
                    }
                    Ok(instance)
                };
                self.answer(Some(&command.step_id), start.boxed().await.map(Answer::Started)).await
            }
            // The machine has moved on, and its instance may be in service again.
            CloudCommand::Adjust(command) if self.bus.is_stale(&command.step_id).await? => Ok(()),
            CloudCommand::Adjust(command) => {
                let adjusted = self.adjust(&command, tries, &progress).boxed().await;
                self.answer(Some(&command.step_id), adjusted.map(Answer::Adjusted)).await
            }
            CloudCommand::Terminate(command) => {
                let step_id = command.step_id.clone();
                let previous = self.terminate(command, &progress).boxed().await;
                self.answer(step_id.as_ref(), previous.map(|previous| Answer::Terminated { previous })).await
            }
        };
        if let Err(failure) = &outcome {
            progress.failed(failure).await;
        }
        Ok(outcome?)
    }

    /// Fails if the command is to be tried again. With nobody to answer, it is never given up.
    async fn answer(&self, to: Option<&StepId>, outcome: Result<Answer, Failure>) -> Result<(), Failure> {
        let Some(step_id) = to else { return outcome.map(drop) };
        let answer = match outcome {
            Err(failure) if self.class(&failure).is_passing() => return Err(failure),
            outcome => outcome.unwrap_or_else(Answer::Failed),
        };
        self.bus.publish(&Fact::answer(step_id.clone(), answer)).await
    }
}
