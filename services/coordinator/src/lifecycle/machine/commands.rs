//! What each phase waits for. It follows from the record alone, so a reminder is the very same command.

use natron_schemas::{
    Instance, JobId, Labels, Placement,
    internal::{
        StepId,
        bridge::{RemoveKey, RestoreKey},
        cloud::{Adjust, Adjustment, CloudCommand, Start, Terminate},
        deploy::{Enrol, RegistrarCommand, RemoveKeyFromNewMaster, SetGrains},
        fact::{Enqueue, Fact, LaunchFact, Order},
        fleets::{Balance, MemberCommand, MemberStep},
        inventory::LookUp,
        machine::{Cause, Machine, MachineRecord, Master, Naming, Status, Work},
    },
    request::SpareStep,
};

use super::keys::awaited_master;
use crate::record::{Command, Effect};

pub fn awaited(claim: &MachineRecord, machine: &Machine) -> Vec<Effect> {
    match &machine.status {
        Status::Launching { launch, .. } | Status::Abandoning { launch, .. } => {
            vec![Effect::Fact(Fact::Launch(launch.clone(), LaunchFact::Inquire(claim.step_id())))]
        }
        Status::Queued { order } => {
            let enqueue = |launch| {
                let labels = labels(claim, machine, order);
                Effect::Enqueue(Box::new(Enqueue {
                    step_id: claim.step_id(),
                    labels,
                    launch,
                    choice: order.choice,
                }))
            };
            Vec::from_iter(order.launch.clone().map(enqueue))
        }
        _ => {
            let commands = [command(claim, machine), naming(claim, machine)];
            commands.into_iter().flatten().map(Effect::Command).collect()
        }
    }
}

fn labels(claim: &MachineRecord, machine: &Machine, order: &Order) -> Labels {
    Labels {
        guards: machine.guards(),
        name: claim.name.clone(),
        profile: order.profile.clone(),
        minion: order.enrolment.as_ref().map(|enrolment| enrolment.minion.clone()),
    }
}

/// A spare that has ended meanwhile is made anew, like any machine.
fn takes_spare(order: &Order) -> bool {
    order.spare == Some(SpareStep::Take) && !order.launched
}

fn start(claim: &MachineRecord, machine: &Machine, step_id: StepId) -> Option<Command> {
    let order = machine.status.order()?;
    Some(Command::Cloud(Box::new(CloudCommand::Start(Start {
        step_id,
        job: order.job.clone(),
        placement: machine.spec.placement.clone(),
        instance: machine.status.instance()?.clone(),
        labels: labels(claim, machine, order),
        settings: order.launch.as_ref()?.settings.clone(),
        report_running: order.launched && order.enrolment.is_some(),
        is_on_trial: claim.parked.is_some(),
        wakes: takes_spare(order),
    }))))
}

/// Only as a reminder: the executor that said `Running` is still at work on it.
fn naming(claim: &MachineRecord, machine: &Machine) -> Option<Command> {
    let is_late = claim.reminders > 0 && *machine.status.naming() != Naming::Done;
    is_late.then(|| start(claim, machine, claim.step_id().previous()))?
}

fn ask_fleet(step_id: StepId, machine: &Machine, step: MemberStep) -> Command {
    let job = machine.status.job().cloned().unwrap_or_else(JobId::system);
    Command::Member(MemberCommand { step_id, job, step })
}

fn balance(claim: &MachineRecord, machine: &Machine) -> Command {
    let wanted = machine.wanted_memberships();
    let (join, leave): (Vec<_>, Vec<_>) =
        claim.service.memberships.iter().cloned().partition(|own| wanted.iter().any(|it| it.is_same(own)));
    let (checks_health, rebooted) = match &machine.status {
        Status::Updating { work: Work::Return { rebooted }, .. } => (true, *rebooted),
        Status::Updating { work: Work::Join, .. } => (join.iter().any(|it| !it.is_confirmed), None),
        _ => (false, None),
    };
    let balance = Balance { leave, join, checks_health, rebooted };
    ask_fleet(claim.step_id(), machine, MemberStep::Balance(balance))
}

fn adjust(
    claim: &MachineRecord,
    placement: &Placement,
    instance: &Instance,
    adjustment: Adjustment,
) -> Command {
    let adjust = Adjust {
        step_id: claim.step_id(),
        placement: placement.clone(),
        instance: instance.clone(),
        adjustment,
    };
    Command::Cloud(Box::new(CloudCommand::Adjust(adjust)))
}

fn adjustment_for(claim: &MachineRecord, machine: &Machine, work: &Work) -> Option<Adjustment> {
    let labels = Labels {
        name: claim.name.clone(),
        profile: machine.spec.profile.clone().unwrap_or_default(),
        minion: machine.status.minion().map(|minion| minion.id.clone()),
        guards: machine.guards(),
    };
    Some(match work {
        Work::Label => Adjustment::Label(labels),
        Work::Forget => Adjustment::Forget,
        Work::Reboot => Adjustment::Reboot,
        Work::Grains(_) | Work::Leave(_) | Work::Join | Work::States(_) | Work::Return { .. } => return None,
        Work::Update(order) => {
            let settings = order.launch.as_ref()?.settings.clone();
            let update = order.update.clone()?;
            Adjustment::Update { labels, settings, keys: update.keys, restarts: update.restarts }
        }
    })
}

fn command(claim: &MachineRecord, machine: &Machine) -> Option<Command> {
    let step_id = claim.step_id();
    let placement = machine.spec.placement.clone();
    Some(match &machine.status {
        Status::Checking { order, .. } => Command::LookUp(Box::new(LookUp {
            step_id,
            check: claim.name_check(Some(machine), order.placement.clone()),
        })),
        Status::Verifying { .. } => ask_fleet(step_id, machine, MemberStep::CheckHealth),
        Status::Joining { .. }
        | Status::Leaving { .. }
        | Status::Updating { work: Work::Leave(_) | Work::Join | Work::Return { .. }, .. } => {
            balance(claim, machine)
        }
        Status::Updating { work: Work::States(state), .. } => {
            ask_fleet(step_id, machine, MemberStep::ApplyStates(state.clone()))
        }
        Status::Draining { teardown, .. } => {
            let is_replaced = teardown.cause == Cause::Replace;
            ask_fleet(step_id, machine, MemberStep::Drain { is_replaced })
        }
        Status::Starting { .. } => start(claim, machine, step_id)?,
        Status::Enrolling { naming: Naming::Awaited(_), .. } => return None,
        Status::Enrolling { order, instance, .. } => {
            Command::Registrar(RegistrarCommand::Enrol(Box::new(Enrol {
                step_id,
                job: order.job.clone(),
                placement,
                instance: instance.clone(),
                enrolment: order.enrolment.clone()?,
                master_instance: order.master_instance.clone(),
                spare: order.spare.filter(|step| *step == SpareStep::Make || takes_spare(order)),
            })))
        }
        Status::Terminating { teardown, instance, .. } => {
            let instance = instance.clone();
            let leftovers_only = teardown.cause == Cause::Vanished;
            // What the order takes over must outlive this instance, also if that is the order's own.
            let successor = teardown.order.as_ref().and_then(|order| order.as_successor());
            let successor = successor.or_else(|| claim.parked.as_ref()?.successor.clone());
            let keeps_addresses = leftovers_only && claim.left.is_some() && successor.is_none();
            let terminate = Terminate {
                successor,
                step_id: Some(step_id),
                placement,
                instance,
                leftovers_only,
                keeps_addresses,
            };
            Command::Cloud(Box::new(CloudCommand::Terminate(terminate)))
        }
        Status::Parking { .. } | Status::Restoring { .. } | Status::Retiring { .. } => {
            let parked = claim.parked.as_ref()?;
            let successor = parked.successor.clone();
            let adjustment = match &machine.status {
                Status::Parking { .. } => Adjustment::Park { successor },
                Status::Restoring { .. } => Adjustment::Unpark { successor },
                ready => Adjustment::Retire { successor: ready.instance().cloned().zip(successor) },
            };
            adjust(claim, &parked.spec.placement, &parked.instance, adjustment)
        }
        Status::RestoringKey { .. } => {
            let parked = claim.parked.as_ref()?;
            Command::RestoreKey(RestoreKey {
                master: awaited_master(machine)?,
                step_id,
                id: parked.minion.as_ref()?.id.clone(),
                set_aside_in: parked.generation,
            })
        }
        Status::Updating { work: Work::Grains(order), .. } => {
            Command::Registrar(RegistrarCommand::SetGrains(Box::new(SetGrains {
                step_id,
                minion: machine.status.minion()?.id.clone(),
                masters: machine.spec.masters.clone(),
                deploy: order.enrolment.as_ref()?.deploy.clone(),
                earlier: order.update.as_ref()?.earlier_grains.clone()?,
            })))
        }
        Status::Updating { assets, work, .. } => {
            adjust(claim, &placement, assets.instance()?, adjustment_for(claim, machine, work)?)
        }
        Status::RemovingKey { minion, .. } => match minion.masters.first()?.clone() {
            Master::New(master) => {
                let remove = RemoveKeyFromNewMaster { step_id, minion: minion.id.clone(), master };
                Command::Registrar(RegistrarCommand::RemoveKey(Box::new(remove)))
            }
            Master::Local => {
                let set_aside =
                    claim.parked.as_ref().is_some_and(|parked| parked.generation == claim.generation);
                Command::RemoveKey(RemoveKey {
                    master: awaited_master(machine)?,
                    step_id,
                    minion: minion.id.clone(),
                    adopted: minion.adopted,
                    set_aside,
                })
            }
        },
        Status::Waiting { .. } | Status::Launching { .. } | Status::Abandoning { .. } => return None,
        Status::Queued { .. } | Status::Ready(_) | Status::Failed { .. } => return None,
    })
}
