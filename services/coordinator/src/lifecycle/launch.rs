//! A launch: one stored request to the cloud, for machines that have each agreed to be in it and in no other.

use natron_schemas::{
    Code, Failure, Instance, JobId, LaunchId, Time,
    internal::{
        StepId,
        cloud::{self, CloudCommand},
        fact::{Enqueue, Fact, LaunchFact, LaunchOutcome, MachineFact},
    },
};

use super::{LINGER, Lifecycle, REMIND_EVERY, next_beat, rounds_after};
use crate::record::{Command, Effect, Launch, LaunchMember, LaunchPhase};

impl Lifecycle for Launch {
    type Id = LaunchId;
    type Fact = LaunchFact;

    const TICK: LaunchFact = LaunchFact::Tick;
    const NAME: &str = "launch";
    const TAG: &str = "natron.launch";

    fn step(
        id: &LaunchId,
        launch: Option<Launch>,
        fact: LaunchFact,
        now: Time,
    ) -> (Option<Launch>, Vec<Effect>) {
        use LaunchPhase::{Calling, Gathering, Settled};

        let Some(mut launch) = launch else { return without_record(id, fact, now) };
        let effects = match (launch.phase, fact) {
            (Gathering, LaunchFact::Replied { step_id, joined }) => {
                launch
                    .members
                    .iter_mut()
                    .filter(|member| member.step_id == step_id)
                    .for_each(|member| member.joined |= joined);
                launch.members.retain(|member| member.joined || member.step_id != step_id);
                if launch.members.is_empty() {
                    return (None, Vec::new());
                }
                if launch.members.iter().any(|member| !member.joined) {
                    return (Some(launch), Vec::new());
                }
                (launch.phase, launch.since) = (Calling, now);
                vec![call(&launch)]
            }
            (Gathering, LaunchFact::Tick) => invitations(&launch),
            (Calling, LaunchFact::Launched(instances)) if !instances.is_empty() => {
                let outcomes =
                    instances.iter().map(|instance| LaunchOutcome::Instance(Box::new(instance.clone())));
                let mut effects =
                    settle(&mut launch, outcomes.chain(std::iter::repeat(LaunchOutcome::LeftOver)), now);
                effects.extend(end_strays(&launch, instances));
                effects
            }
            (Calling, LaunchFact::Rejected { failure, capacity }) => {
                let outcome = if capacity {
                    LaunchOutcome::NoCapacity(failure)
                } else {
                    LaunchOutcome::Rejected(failure)
                };
                settle(&mut launch, std::iter::repeat(outcome), now)
            }
            (Calling, LaunchFact::Tick) => {
                launch.attempt = rounds_after(now.since(launch.since).as_secs() / 60);
                vec![call(&launch)]
            }
            (Settled, LaunchFact::Launched(instances)) => end_strays(&launch, instances),
            (Settled, LaunchFact::Inquire(step_id)) => launch
                .members
                .iter()
                .filter(|member| member.step_id == step_id)
                .filter_map(|member| tell(id, member))
                .collect(),
            (Settled, LaunchFact::Tick) if now.since(launch.since) >= LINGER => return (None, Vec::new()),
            (Gathering | Calling | Settled, _) => Vec::new(),
        };
        (Some(launch), effects)
    }

    fn due(&self, now: Time) -> Option<Time> {
        Some(match self.phase {
            LaunchPhase::Gathering | LaunchPhase::Calling => next_beat(self.since, REMIND_EVERY, now),
            LaunchPhase::Settled => self.since + LINGER,
        })
    }

    fn has_waited(&self, now: Time) -> bool {
        self.phase == LaunchPhase::Calling && now.since(self.since) >= REMIND_EVERY
    }

    fn id(&self) -> LaunchId {
        self.id.clone()
    }

    fn is_at_rest(&self) -> bool {
        self.phase == LaunchPhase::Settled
    }

    fn job(&self) -> Option<&JobId> {
        None
    }
}

fn without_record(id: &LaunchId, fact: LaunchFact, now: Time) -> (Option<Launch>, Vec<Effect>) {
    match fact {
        LaunchFact::Open(wishes) => {
            let launch = open(id, wishes, now);
            let effects = launch.as_ref().map(invitations).unwrap_or_default();
            (launch, effects)
        }
        LaunchFact::Inquire(step_id) => {
            let message =
                "the bus lost the record of this launch; `natron ls` shows any instance that it made";
            (None, vec![report(id, step_id, LaunchOutcome::Rejected(Failure::new(Code::Internal, message)))])
        }
        _ => (None, Vec::new()),
    }
}

fn open(id: &LaunchId, wishes: Vec<Enqueue>, now: Time) -> Option<Launch> {
    let Enqueue { launch: prepared, choice, .. } = wishes.first()?.clone();
    let member =
        |Enqueue { step_id, labels, .. }| LaunchMember { step_id, labels, joined: false, outcome: None };
    let mut members: Vec<_> = wishes.into_iter().map(member).collect();
    members.sort_by(|a, b| a.step_id.cmp(&b.step_id));
    members.dedup_by(|a, b| a.step_id == b.step_id);
    Some(Launch {
        id: id.clone(),
        phase: LaunchPhase::Gathering,
        since: now,
        attempt: 0,
        prepared,
        choice,
        members,
    })
}

fn invitations(launch: &Launch) -> Vec<Effect> {
    let invite = |member: &LaunchMember| {
        let fact = MachineFact::Invite { step_id: member.step_id.clone(), launch: launch.id.clone() };
        Effect::Fact(Fact::machine(member.step_id.machine.clone(), fact))
    };
    launch.members.iter().filter(|member| !member.joined).map(invite).collect()
}

fn call(launch: &Launch) -> Effect {
    command(CloudCommand::Launch(cloud::Launch {
        id: launch.id.clone(),
        attempt: launch.attempt,
        placement: launch.prepared.placement.clone(),
        settings: launch.prepared.settings.clone(),
        choice: launch.choice,
        members: launch.members.iter().map(|member| member.labels.clone()).collect(),
    }))
}

fn settle(launch: &mut Launch, outcomes: impl Iterator<Item = LaunchOutcome>, now: Time) -> Vec<Effect> {
    (launch.phase, launch.since) = (LaunchPhase::Settled, now);
    launch.members.iter_mut().zip(outcomes).for_each(|(member, outcome)| member.outcome = Some(outcome));
    launch.members.iter().filter_map(|member| tell(&launch.id, member)).collect()
}

/// Instances of this launch that no member holds: the members have gone on without them.
fn end_strays(launch: &Launch, instances: Vec<Instance>) -> Vec<Effect> {
    let holds = |member: &LaunchMember, id: &str| matches!(&member.outcome, Some(LaunchOutcome::Instance(held)) if held.id == id);
    let strays = instances
        .into_iter()
        .filter(|instance| !launch.members.iter().any(|member| holds(member, &instance.id)));
    let terminate = |instance| {
        let placement = launch.prepared.placement.clone();
        command(CloudCommand::Terminate(cloud::Terminate::stray(placement, instance)))
    };
    strays.map(terminate).collect()
}

fn tell(launch: &LaunchId, member: &LaunchMember) -> Option<Effect> {
    Some(report(launch, member.step_id.clone(), member.outcome.clone()?))
}

fn report(launch: &LaunchId, step_id: StepId, outcome: LaunchOutcome) -> Effect {
    let name = step_id.machine.clone();
    Effect::Fact(Fact::machine(name, MachineFact::Launched { step_id, launch: launch.clone(), outcome }))
}

fn command(command: CloudCommand) -> Effect {
    Effect::Command(Command::Cloud(Box::new(command)))
}
