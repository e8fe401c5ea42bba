//! Who may tell the records what. A fact's subject names its sender, and a locked-down bus enforces that.

use std::cmp::Ordering;

use natron_runtime::{Delivery, HandlerError};
use natron_schemas::{
    Code, Failure,
    internal::{
        StepId, Worker,
        fact::{Fact, JobFact, LaunchFact, MachineFact},
        machine::{MachineRecord, Phase, Status, Work},
    },
};

use crate::{Coordinator, record::Launch};

/// Some ten seconds, for a cluster's read to catch up with the write that issued a step id.
const TRIES_FOR_EARLY_ANSWER: u32 = 7;

/// Whether the fact is to be applied. One that its sender may not give becomes a dead letter.
pub async fn admits(coordinator: &Coordinator, delivery: &Delivery<Fact>) -> Result<bool, HandlerError> {
    let Some(sender) = Worker::sender_on(&delivery.subject).map_err(HandlerError::Permanent)? else {
        return Ok(true);
    };
    let verdict = match &delivery.body {
        Fact::Machine(name, fact) => {
            coordinator.bus.machine(name).await.map(|machine| about_machine(sender, fact, machine.as_ref()))
        }
        Fact::Launch(id, fact) => {
            let launch = coordinator.launches.get(id).await;
            launch.map(|launch| about_launch(sender, fact, launch.as_ref()))
        }
        Fact::Job(_, JobFact::UnderWay | JobFact::Concluded(_)) => {
            Ok(only_from(Some(Worker::FleetController), sender))
        }
        Fact::Job(..) => Ok(Verdict::Forbidden),
    };
    let verdict = verdict.map_err(|failure| {
        if failure.is(Code::DamagedRecord) {
            HandlerError::Permanent(failure)
        } else {
            HandlerError::Retry(failure)
        }
    })?;
    match verdict {
        Verdict::Allowed => Ok(true),
        Verdict::Early if delivery.tries < TRIES_FOR_EARLY_ANSWER => {
            let message = format!("the {sender} has answered a step that has not begun");
            Err(HandlerError::Retry(Failure::new(Code::Unavailable, message)))
        }
        Verdict::Early | Verdict::Stale => Ok(false),
        Verdict::Forbidden => {
            let message = format!("the {sender} has sent a fact that is not its to give");
            Err(HandlerError::Permanent(Failure::new(Code::Forbidden, message)))
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    Allowed,
    Forbidden,
    /// Nobody awaits it any more.
    Stale,
    /// Its step id has not been issued, so there is no telling who may answer it.
    Early,
}

fn only_from(wanted: Option<Worker>, sender: Worker) -> Verdict {
    if wanted == Some(sender) { Verdict::Allowed } else { Verdict::Forbidden }
}

/// A step id belongs to one step for good, so the verdict still holds when the fact is applied.
fn about_machine(sender: Worker, fact: &MachineFact, machine: Option<&MachineRecord>) -> Verdict {
    match (fact, machine) {
        (MachineFact::Answer { step_id, .. }, Some(machine)) => match step_id.cmp(&machine.step_id()) {
            Ordering::Less if may_be_naming(sender, step_id, machine) => Verdict::Allowed,
            Ordering::Less => Verdict::Stale,
            Ordering::Equal => only_from(awaited(machine), sender),
            Ordering::Greater => Verdict::Early,
        },
        (MachineFact::Answer { .. }, None) => Verdict::Early,
        (MachineFact::Vanished { .. } | MachineFact::Seen { .. }, _) => {
            only_from(Some(Worker::Inventory), sender)
        }
        (MachineFact::Notice { .. } | MachineFact::Mend { .. } | MachineFact::LeftBalancers(_), _) => {
            only_from(Some(Worker::FleetController), sender)
        }
        _ => Verdict::Forbidden,
    }
}

/// The executor can still be at the step before enrolment. The record knows whether it is.
fn may_be_naming(sender: Worker, step_id: &StepId, machine: &MachineRecord) -> bool {
    machine.phase() == Phase::Enrolling
        && *step_id == machine.step_id().previous()
        && machine.placement().is_some_and(|at| sender == Worker::Executor(at.driver))
}

/// The worker that has the command of the machine's present step.
fn awaited(machine: &MachineRecord) -> Option<Worker> {
    match machine.phase() {
        Phase::Verifying | Phase::Joining | Phase::Leaving | Phase::Draining => Some(Worker::FleetController),
        Phase::Updating if matches!(machine.status()?, Status::Updating { work: Work::States(_), .. }) => {
            Some(Worker::FleetController)
        }
        Phase::Checking => Some(Worker::Inventory),
        Phase::RestoringKey => Some(Worker::Bridge),
        Phase::Restoring => Some(Worker::Executor(machine.parked.as_ref()?.spec.placement.driver)),
        Phase::Retiring => Some(Worker::Executor(machine.parked.as_ref()?.spec.placement.driver)),
        Phase::Updating if matches!(machine.status()?, Status::Updating { work: Work::Grains(_), .. }) => {
            Some(Worker::Registrar)
        }
        Phase::Starting | Phase::Terminating | Phase::Parking | Phase::Updating => {
            Some(Worker::Executor(machine.placement()?.driver))
        }
        Phase::Enrolling => Some(Worker::Registrar),
        Phase::RemovingKey if machine.minion()?.has_local_master() => Some(Worker::Bridge),
        Phase::RemovingKey => Some(Worker::Registrar),
        _ => None,
    }
}

fn about_launch(sender: Worker, fact: &LaunchFact, launch: Option<&Launch>) -> Verdict {
    match (fact, launch) {
        (LaunchFact::Launched(_) | LaunchFact::Rejected { .. }, Some(launch)) => {
            only_from(Some(Worker::Executor(launch.prepared.placement.driver)), sender)
        }
        (LaunchFact::Launched(_) | LaunchFact::Rejected { .. }, None) => Verdict::Early,
        _ => Verdict::Forbidden,
    }
}

#[cfg(test)]
mod tests {
    use natron_schemas::{
        Driver, Instance, Site, Time,
        internal::{
            fact::Answer,
            machine::{Assets, Cause, Machine, Minion, Naming, Spec, Status, Teardown},
        },
    };

    use super::*;

    #[test]
    fn only_the_worker_that_was_asked_can_fail_a_step() {
        let site = Site { driver: Driver::EC2, provider: "aws".into(), region: "us-east-1".into() };
        let failed = |step_id| MachineFact::Answer {
            step_id,
            answer: Answer::Failed(Failure::new(Code::Internal, "x")),
        };
        let placement = site.in_account("1");
        let order = || crate::lifecycle::tests::order("job", placement.clone());
        let teardown = || Teardown { cause: Cause::Destroy, jobs: Vec::new(), order: None, failure: None };
        let minion = || Minion::new("web1".into(), true, None);
        let instance = Instance::default;
        for (status, asked) in [
            (Status::Checking { order: order(), existing: None }, Some(Worker::Inventory)),
            (
                Status::Starting { order: order(), instance: instance(), minion: None, earlier: None },
                Some(Worker::Executor(Driver::EC2)),
            ),
            (
                Status::Enrolling {
                    order: order(),
                    instance: None,
                    minion: minion(),
                    earlier: None,
                    naming: Naming::Done,
                },
                Some(Worker::Registrar),
            ),
            (
                Status::Draining { teardown: teardown(), instance: instance(), minion: minion() },
                Some(Worker::FleetController),
            ),
            (
                Status::Terminating { teardown: teardown(), instance: instance(), minion: None },
                Some(Worker::Executor(Driver::EC2)),
            ),
            (
                Status::RemovingKey { teardown: teardown(), instance: None, minion: minion(), done: 0 },
                Some(Worker::Bridge),
            ),
            (Status::Ready(Assets::Key(minion())), None),
        ] {
            let phase = status.phase();
            let machine = Some(Machine { spec: Spec::adopted(placement.clone()), status });
            let machine =
                MachineRecord { attempt: 2, machine, ..MachineRecord::vacant("web1".into(), Time(0)) };
            let verdict = |sender, attempt| {
                about_machine(sender, &failed(StepId { attempt, ..machine.step_id() }), Some(&machine))
            };
            let allowed: Vec<_> = [
                Worker::Inventory,
                Worker::Executor(natron_schemas::Driver::EC2),
                Worker::Executor(natron_schemas::Driver::DIGITALOCEAN),
                Worker::Registrar,
                Worker::Bridge,
                Worker::FleetController,
            ]
            .into_iter()
            .filter(|one| verdict(*one, 2) == Verdict::Allowed)
            .collect();
            assert_eq!(allowed, Vec::from_iter(asked));
            let is_heard_late = verdict(Worker::Executor(Driver::EC2), 1) == Verdict::Allowed;
            assert_eq!(is_heard_late, phase == Phase::Enrolling);
            assert_eq!(
                [1, 3].map(|attempt| verdict(Worker::Bridge, attempt)),
                [Verdict::Stale, Verdict::Early]
            );
        }
    }
}
