//! A launch: one stored request to the cloud, for machines that have each agreed to be in it and in no other.

use natron_schemas::{
    Failure, Instance, JobId, LaunchId, Ticket, Time,
    cloud::{self, CloudCommand},
    code,
    command::{Board, Command},
    fact::{Fact, Landing, LaunchFact, MachineFact},
    record::{Effect, Launch, LaunchPhase, Seat},
};

use super::{LINGER, Lifecycle, REMIND_EVERY, next_beat, rounds_after};

impl Lifecycle for Launch {
    type Id = LaunchId;
    type Fact = LaunchFact;

    const TICK: LaunchFact = LaunchFact::Tick;

    fn step(
        id: &LaunchId,
        launch: Option<Launch>,
        fact: LaunchFact,
        now: Time,
    ) -> (Option<Launch>, Vec<Effect>) {
        use LaunchPhase::{Boarding, Calling, Settled};

        let Some(mut launch) = launch else { return without_record(id, fact, now) };
        let effects = match (launch.phase, fact) {
            (Boarding, LaunchFact::Seated { ticket, taken }) => {
                launch
                    .seats
                    .iter_mut()
                    .filter(|seat| seat.ticket == ticket)
                    .for_each(|seat| seat.taken |= taken);
                launch.seats.retain(|seat| seat.taken || seat.ticket != ticket);
                if launch.seats.is_empty() {
                    return (None, Vec::new());
                }
                if launch.seats.iter().any(|seat| !seat.taken) {
                    return (Some(launch), Vec::new());
                }
                (launch.phase, launch.since) = (Calling, now);
                vec![call(&launch)]
            }
            (Boarding, LaunchFact::Tick) => offers(&launch),
            (Calling, LaunchFact::Launched(instances)) if !instances.is_empty() => {
                let landings = instances.iter().map(|instance| Landing::Instance(Box::new(instance.clone())));
                let mut effects =
                    settle(&mut launch, landings.chain(std::iter::repeat(Landing::LeftOver)), now);
                effects.extend(end_strays(&launch, instances));
                effects
            }
            (Calling, LaunchFact::Rejected { failure, capacity }) => {
                let landing =
                    if capacity { Landing::NoCapacity(failure) } else { Landing::Rejected(failure) };
                settle(&mut launch, std::iter::repeat(landing), now)
            }
            (Calling, LaunchFact::Tick) => {
                launch.attempt = rounds_after(now.since(launch.since).as_secs() / 60);
                vec![call(&launch)]
            }
            (Settled, LaunchFact::Launched(instances)) => end_strays(&launch, instances),
            (Settled, LaunchFact::Inquire(ticket)) => launch
                .seats
                .iter()
                .filter(|seat| seat.ticket == ticket)
                .filter_map(|seat| tell(id, seat))
                .collect(),
            (Settled, LaunchFact::Tick) if now.since(launch.since) >= LINGER => return (None, Vec::new()),
            (Boarding | Calling | Settled, _) => Vec::new(),
        };
        (Some(launch), effects)
    }

    fn due(&self, now: Time) -> Option<Time> {
        Some(match self.phase {
            LaunchPhase::Boarding | LaunchPhase::Calling => next_beat(self.since, REMIND_EVERY, now),
            LaunchPhase::Settled => self.since + LINGER,
        })
    }

    fn has_waited(&self, now: Time) -> bool {
        self.phase == LaunchPhase::Calling && now.since(self.since) >= REMIND_EVERY
    }

    fn id(&self) -> LaunchId {
        self.id.clone()
    }

    fn key(id: &LaunchId) -> String {
        natron_schemas::subject::token(id.as_str())
    }

    fn job(&self) -> Option<&JobId> {
        None
    }
}

fn without_record(id: &LaunchId, fact: LaunchFact, now: Time) -> (Option<Launch>, Vec<Effect>) {
    match fact {
        LaunchFact::Open(boards) => {
            let launch = open(id, boards, now);
            let effects = launch.as_ref().map(offers).unwrap_or_default();
            (launch, effects)
        }
        LaunchFact::Inquire(ticket) => {
            let message =
                "the bus lost the record of this launch; `natron ls` shows any instance that it made";
            (None, vec![landed(id, ticket, Landing::Rejected(Failure::new(code::INTERNAL, message)))])
        }
        _ => (None, Vec::new()),
    }
}

fn open(id: &LaunchId, boards: Vec<Board>, now: Time) -> Option<Launch> {
    let Board { launch: prepared, choice, .. } = boards.first()?.clone();
    let seat = |Board { ticket, labels, .. }| Seat { ticket, labels, taken: false, landing: None };
    let mut seats: Vec<_> = boards.into_iter().map(seat).collect();
    seats.sort_by(|a, b| a.ticket.cmp(&b.ticket));
    seats.dedup_by(|a, b| a.ticket == b.ticket);
    Some(Launch {
        id: id.clone(),
        phase: LaunchPhase::Boarding,
        since: now,
        attempt: 0,
        prepared,
        choice,
        seats,
    })
}

fn offers(launch: &Launch) -> Vec<Effect> {
    let offer = |seat: &Seat| {
        let fact = MachineFact::Seat { ticket: seat.ticket.clone(), launch: launch.id.clone() };
        Effect::Fact(Fact::machine(seat.ticket.machine.clone(), fact))
    };
    launch.seats.iter().filter(|seat| !seat.taken).map(offer).collect()
}

fn call(launch: &Launch) -> Effect {
    command(CloudCommand::Launch(cloud::Launch {
        id: launch.id.clone(),
        attempt: launch.attempt,
        placement: launch.prepared.placement.clone(),
        settings: launch.prepared.settings.clone(),
        choice: launch.choice,
        members: launch.seats.iter().map(|seat| seat.labels.clone()).collect(),
    }))
}

fn settle(launch: &mut Launch, landings: impl Iterator<Item = Landing>, now: Time) -> Vec<Effect> {
    (launch.phase, launch.since) = (LaunchPhase::Settled, now);
    launch.seats.iter_mut().zip(landings).for_each(|(seat, landing)| seat.landing = Some(landing));
    launch.seats.iter().filter_map(|seat| tell(&launch.id, seat)).collect()
}

/// Instances of this launch that no seat holds: its members have gone on without them.
fn end_strays(launch: &Launch, instances: Vec<Instance>) -> Vec<Effect> {
    let holds =
        |seat: &Seat, id: &str| matches!(&seat.landing, Some(Landing::Instance(held)) if held.id == id);
    let strays =
        instances.into_iter().filter(|instance| !launch.seats.iter().any(|seat| holds(seat, &instance.id)));
    let terminate = |instance| {
        let placement = launch.prepared.placement.clone();
        command(CloudCommand::Terminate(cloud::Terminate {
            ticket: None,
            placement,
            instance,
            leftovers_only: false,
        }))
    };
    strays.map(terminate).collect()
}

fn tell(launch: &LaunchId, seat: &Seat) -> Option<Effect> {
    Some(landed(launch, seat.ticket.clone(), seat.landing.clone()?))
}

fn landed(launch: &LaunchId, ticket: Ticket, landing: Landing) -> Effect {
    let name = ticket.machine.clone();
    Effect::Fact(Fact::machine(name, MachineFact::Landed { ticket, launch: launch.clone(), landing }))
}

fn command(command: CloudCommand) -> Effect {
    Effect::Command(Command::Cloud(Box::new(command)))
}
