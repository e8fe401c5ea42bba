//! What each phase waits for. It follows from the record alone, so a reminder is the very same command.

use natron_schemas::{
    Labels,
    internal::{
        bridge::RemoveKey,
        cloud::{CloudCommand, Start, Terminate},
        deploy::{Enrol, RegistrarCommand},
        fact::{Enqueue, Fact, LaunchFact, Order},
        inventory::LookUp,
    },
};

use crate::record::{Cause, Claim, Command, Effect, Machine, Status};

pub fn awaited(claim: &Claim, machine: &Machine) -> Vec<Effect> {
    match &machine.status {
        Status::Launching { launch, .. } | Status::Abandoning { launch, .. } => {
            vec![Effect::Fact(Fact::Launch(launch.clone(), LaunchFact::Inquire(claim.step_id())))]
        }
        status => {
            command(claim, machine).into_iter().chain(key_hint(claim, status)).map(Effect::Command).collect()
        }
    }
}

fn command(claim: &Claim, machine: &Machine) -> Option<Command> {
    let (step_id, placement) = (claim.step_id(), machine.spec.placement.clone());
    let labels = |order: &Order| Labels {
        name: claim.name.clone(),
        profile: order.profile.clone(),
        minion: order.enrolment.as_ref().map(|enrolment| enrolment.minion.clone()),
    };
    Some(match &machine.status {
        Status::Checking { order, .. } => Command::LookUp(Box::new(LookUp {
            step_id,
            check: claim.name_check(Some(machine), order.placement.clone()),
        })),
        Status::Queued { order } => {
            let launch = order.launch.clone()?;
            Command::Enqueue(Box::new(Enqueue {
                step_id,
                labels: labels(order),
                launch,
                choice: order.choice,
            }))
        }
        Status::Starting { order, instance, .. } => Command::Cloud(Box::new(CloudCommand::Start(Start {
            step_id,
            job: order.job.clone(),
            placement,
            instance: instance.clone(),
            labels: labels(order),
            settings: order.launch.as_ref()?.settings.clone(),
        }))),
        Status::Enrolling { order, instance, .. } => {
            Command::Registrar(RegistrarCommand::Enrol(Box::new(Enrol {
                step_id,
                job: order.job.clone(),
                placement,
                instance: instance.clone(),
                enrolment: order.enrolment.clone()?,
                master_instance: order.master_instance.clone(),
            })))
        }
        Status::Terminating { teardown, instance, .. } => {
            let (instance, leftovers_only) = (instance.clone(), teardown.cause == Cause::Vanished);
            let successor = teardown.order.as_ref().filter(|_| teardown.cause == Cause::Replace);
            let successor = successor.and_then(|order| Some(order.launch.as_ref()?.settings.clone()));
            let terminate =
                Terminate { successor, step_id: Some(step_id), placement, instance, leftovers_only };
            Command::Cloud(Box::new(CloudCommand::Terminate(terminate)))
        }
        Status::RemovingKey { minion, .. } => {
            Command::RemoveKey(RemoveKey { step_id, minion: minion.id.clone(), adopted: minion.adopted })
        }
        Status::Waiting { .. } | Status::Launching { .. } | Status::Abandoning { .. } => return None,
        Status::Ready(_) | Status::Failed { .. } => return None,
    })
}

/// Lets the registrar generate the key while the machine boots.
fn key_hint(claim: &Claim, status: &Status) -> Option<Command> {
    let Status::Starting { order, .. } = status else { return None };
    let keysize = order.enrolment.as_ref()?.keysize;
    Some(Command::Registrar(RegistrarCommand::Expect { step_id: claim.step_id(), keysize }))
}
