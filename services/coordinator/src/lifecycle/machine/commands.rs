//! What each phase waits for. It follows from the record alone, so a reminder is the very same command.

use natron_schemas::{
    Labels,
    cloud::{CloudCommand, Start, Terminate},
    command::{Board, Command},
    deploy::{Enrol, RegistrarCommand},
    fact::{Fact, LaunchFact},
    inventory::LookUp,
    record::{Cause, Effect, Machine, Order, Phase},
    salt::RemoveKey,
};

pub fn for_phase(machine: &Machine) -> Vec<Effect> {
    if let Phase::Launching(launch) = &machine.phase {
        return vec![Effect::Fact(Fact::Launch(launch.clone(), LaunchFact::Inquire(machine.ticket())))];
    }
    [awaited(machine), key_hint(machine)].into_iter().flatten().map(Effect::Command).collect()
}

fn awaited(machine: &Machine) -> Option<Command> {
    let (ticket, order) = (machine.ticket(), machine.order.as_ref());
    Some(match machine.phase {
        Phase::Vacant | Phase::Waiting | Phase::Launching(_) | Phase::Ready | Phase::Failed => return None,
        Phase::Checking => {
            Command::LookUp(Box::new(LookUp { ticket, check: machine.name_check(order?.placement.clone()) }))
        }
        Phase::Queued => Command::Board(Box::new(Board {
            ticket,
            labels: labels(machine, order?),
            launch: order?.launch.clone()?,
            choice: order?.choice,
        })),
        Phase::Starting => Command::Cloud(Box::new(CloudCommand::Start(Start {
            ticket,
            job: order?.job.clone(),
            placement: machine.placement.clone()?,
            instance: machine.instance.clone()?,
            labels: labels(machine, order?),
            settings: order?.launch.as_ref()?.settings.clone(),
        }))),
        Phase::Enrolling => Command::Registrar(RegistrarCommand::Enrol(Box::new(Enrol {
            ticket,
            job: order?.job.clone(),
            placement: machine.placement.clone()?,
            instance: machine.instance.clone(),
            enrolment: order?.enrolment.clone()?,
            master_instance: order?.master_instance.clone(),
        }))),
        Phase::Terminating => Command::Cloud(Box::new(CloudCommand::Terminate(Terminate {
            ticket: Some(ticket),
            placement: machine.placement.clone()?,
            instance: machine.instance.clone()?,
            leftovers_only: machine.teardown.as_ref()?.cause == Cause::Vanished,
        }))),
        Phase::RemovingKey => {
            let minion = machine.minion.as_ref()?;
            Command::RemoveKey(RemoveKey { ticket, minion: minion.id.clone(), adopted: minion.adopted })
        }
    })
}

/// Lets the registrar generate the key while the machine boots.
fn key_hint(machine: &Machine) -> Option<Command> {
    let keysize = machine.order.as_ref()?.enrolment.as_ref()?.keysize;
    let hint = RegistrarCommand::Expect { ticket: machine.ticket(), keysize };
    (machine.phase == Phase::Starting).then_some(Command::Registrar(hint))
}

fn labels(machine: &Machine, order: &Order) -> Labels {
    Labels {
        name: machine.name.clone(),
        profile: order.profile.clone(),
        minion: order.enrolment.as_ref().map(|enrolment| enrolment.minion.clone()),
    }
}
