//! The `Terminate` command: ends the instance, makes sure of that, and clears up after it.

use std::time::Duration;

use natron_bus::Setback;
use natron_cloud::{Absence, LONGEST_LAG, Waiters};
use natron_schemas::{
    Digest, Failure, Instance, InstanceState, Time,
    cloud::{Terminate, step},
    fact::{Answer, Fact},
    tag,
};

use crate::{
    Executor,
    client::Ec2,
    error::{Class, NOT_VISIBLE_YET},
    kept_volumes, tags,
    terminator::{Doomed, Ended},
};

impl Executor {
    pub async fn terminate(
        &self,
        mut command: Terminate,
        is_repeat: bool,
        waiters: &Waiters,
    ) -> Result<(), Setback> {
        let bus = &self.context.bus;
        if let Some(ticket) = command.ticket.as_ref().filter(|_| is_repeat) {
            // Once a destroy has been given up, its machine may be wanted again.
            command.leftovers_only |= bus.is_stale(ticket).await?;
        }
        let outcome = self.end(&command, waiters).await;
        let Some(ticket) = command.ticket else { return Ok(outcome.map(drop)?) };
        let answer = match outcome {
            Ok(previous) => Answer::Terminated { previous },
            Err(failure) if Class::of(&failure).is_passing() => return Err(failure.into()),
            Err(failure) => Answer::Failed(failure),
        };
        Ok(bus.publish(&Fact::answer(ticket, answer)).await?)
    }

    /// Returns the state that the instance was in, if EC2 knew it.
    async fn end(&self, command: &Terminate, waiters: &Waiters) -> Result<Option<InstanceState>, Failure> {
        let (ec2, id) = (self.connector.to(&command.placement), &command.instance.id);
        let Ended { previous, before, kept } = self.await_end(&ec2, command, waiters).await?;
        if !kept.is_empty() {
            waiters.note(step::KEEPING_VOLUMES, &kept_volumes::describe(&kept)).await;
        }
        // With its tags unseen, it may have had addresses.
        if before.as_ref().is_none_or(|before| before.asks_for(tags::RELEASE_ADDRESSES)) {
            match ec2.release_addresses(id).await {
                // Who may not list them allocated none.
                Err(failure) if before.is_some() || Class::of(&failure) != Class::Forbidden => {
                    return Err(failure.context(format!("{id} has ended, but its addresses remain")));
                }
                _ => {}
            }
        }
        let renamed = before.filter(|before| before.asks_for(tags::RENAME) && !command.leftovers_only);
        if let Some(name) = renamed.and_then(|before| name_when_destroyed(&before.instance)) {
            ec2.create_tags(id, &tags::one(tag::NAME, name)).await.map_err(|failure| {
                match Class::of(&failure) {
                    Class::Missing => Failure::new(NOT_VISIBLE_YET, failure.message),
                    _ => failure,
                }
            })?;
        }
        Ok(previous)
    }

    /// Asks until EC2 says that the instance has ended, or has not known it for longer than it can lag.
    async fn await_end(&self, ec2: &Ec2, command: &Terminate, waiters: &Waiters) -> Result<Ended, Failure> {
        let Terminate { ticket, instance, placement, leftovers_only } = command;
        let doomed = Doomed {
            id: instance.id.clone(),
            name: ticket.as_ref().map(|ticket| ticket.machine.clone()).or(instance.name.clone()),
            is_spot: instance.spot,
            leftovers_only: *leftovers_only,
        };
        let mut absence = Absence::of(instance, LONGEST_LAG);
        loop {
            match self.terminator.end(placement, doomed.clone()).await {
                Ok(Some(ended)) => return Ok(ended),
                Ok(None) => {}
                // No machine wanted it, so its protection is only what our own launch gave it.
                Err(failure) if ticket.is_none() && failure.is("OperationNotPermitted") => {
                    return ec2.set_termination_protection(&instance.id, false).await.and(Err(failure));
                }
                Err(failure) => return Err(failure),
            }
            let (id, wait) = (&instance.id, time_left_to_appear(instance));
            if !wait.is_zero() {
                let message =
                    format!("EC2 does not know {id}, which may still show within {} s", wait.as_secs());
                return Err(Failure::new(NOT_VISIBLE_YET, message));
            }
            if !absence.has_begun() {
                let doubt = format!("EC2 does not know {id}; making sure that it has gone");
                waiters.retrying(&Failure::new(NOT_VISIBLE_YET, doubt)).await;
            }
            if absence.count() {
                return Ok(Ended::default());
            }
            absence.pause().await;
        }
    }
}

fn time_left_to_appear(instance: &Instance) -> Duration {
    let launched = instance.launched.filter(|_| !instance.state.is_over());
    launched.map_or(Duration::ZERO, |launched| (launched + LONGEST_LAG).since(Time::now()))
}

/// None if it has no name, or has been renamed already.
fn name_when_destroyed(instance: &Instance) -> Option<String> {
    let suffix = format!("-DEL{:.32}", Digest::of_bytes(instance.id.as_bytes()));
    let name = instance.name.as_ref().filter(|name| !name.as_str().ends_with(&suffix))?;
    Some(format!("{name:.220}{suffix}"))
}

impl Ec2 {
    pub async fn set_termination_protection(&self, id: &str, on: bool) -> Result<(), Failure> {
        let send = |ec2: aws_sdk_ec2::Client| {
            let value = aws_sdk_ec2::types::AttributeBooleanValue::builder().value(on).build();
            ec2.modify_instance_attribute().instance_id(id).disable_api_termination(value).send()
        };
        self.call("ModifyInstanceAttribute", send).await.map(drop)
    }
}
