//! What is done about notices. All of it is safe to repeat.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use futures::future::join_all;
use natron_bus::{Bucket, Bus, Written};
use natron_schemas::{
    Digest, Failure, Instance, JobId, Placement, Time,
    event::Kind,
    fleet::Drain,
    internal::{
        balancer::Withdrawal,
        fact::{Fact, MachineFact},
        machine::{MachineRecord, Phase},
        notices::Notice,
    },
    interruption::{Interrupting, Reason},
    subject::token,
};

use super::judge::{holds, is_drain_due};
use crate::{
    drain,
    observe::{self, Observer},
    reconcile::Warning,
    record::Fleet,
    settings::Settings,
};

/// The state goes on running after this.
const DRAIN_WAIT: Duration = Duration::from_secs(1);
/// What a target group usually allows for connections to end.
const LEAVING_TIME: Duration = Duration::from_secs(300);
const SPOT_NOTICE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Queue,
    /// The cloud's own API, whose word is proof.
    Cloud,
}

/// A notice that holds, and its machine with the instance as it is now.
struct Case {
    notice: Notice,
    machine: MachineRecord,
    placement: Placement,
    instance: Instance,
}

/// Those on record that no job is ending, by instance id.
pub async fn machines(observer: &Observer) -> Result<HashMap<String, MachineRecord>, Failure> {
    let records = observer.records.current().await?;
    let staying = records.by_instance().into_iter().filter(|(_, machine)| !machine.is_ending());
    Ok(staying.map(|(id, machine)| (id.to_owned(), machine.clone())).collect())
}

pub async fn handle(
    observer: &Observer,
    settings: &Settings,
    notices: Vec<Notice>,
    source: Source,
) -> Result<(), Failure> {
    if notices.is_empty() {
        return Ok(());
    }
    let bus = &observer.bus;
    let known = machines(observer).await?;
    let mut by_place = BTreeMap::<_, Vec<_>>::new();
    for notice in notices {
        if let Some(machine) = known.get(&notice.instance)
            && let Some(placement) = machine.placement()
        {
            by_place.entry(placement).or_default().push((notice, machine));
        }
    }
    let (mut by_owner, mut failures) = (BTreeMap::<_, Vec<Case>>::new(), Vec::new());
    for (placement, notices) in by_place {
        let ids = notices.iter().map(|(notice, _)| notice.instance.clone()).collect();
        let shown =
            observe::instances(bus, placement, ids).await.map_err(|it| failures.push(it)).unwrap_or_default();
        let shown: HashMap<_, _> = shown.iter().map(|instance| (&instance.id, instance)).collect();
        for (notice, machine) in notices {
            if let Some(instance) = shown.get(&notice.instance).filter(|it| holds(&notice, it, Time::now())) {
                let placement = placement.clone();
                let instance = (*instance).clone();
                let case = Case { notice, machine: machine.clone(), placement, instance };
                by_owner.entry(machine.owner()).or_default().push(case);
            }
        }
    }
    for (owner, cases) in &by_owner {
        let drain_state = match (owner.fleet_name(), settings.group_of(owner)) {
            (Some(fleet), _) => tell_fleet(bus, settings, fleet, cases, source).await?,
            (None, Some(group)) => {
                group.wake.notify_one();
                group.settings.drain.clone()
            }
            (None, None) => None,
        };
        let acts = cases.iter().map(|case| act(bus, settings, case, drain_state.as_ref()));
        failures.extend(join_all(acts).await.into_iter().filter_map(Result::err));
    }
    Failure::join(failures).map_or(Ok(()), Err)
}

fn must_drain(settings: &Settings, case: &Case, drain: Option<&Drain>) -> bool {
    case.machine.phase() == Phase::Ready
        && drain.is_some_and(|drain| is_drain_due(&case.notice, drain.timeout.0, settings.sweep, Time::now()))
}

/// The write wakes the fleet's controller. Returns the fleet's drain.
async fn tell_fleet(
    bus: &Bus,
    settings: &Settings,
    name: &str,
    cases: &[Case],
    source: Source,
) -> Result<Option<Drain>, Failure> {
    let store = bus.store::<Fleet>(Bucket::Fleets);
    let key = token(name);
    loop {
        let entry = store.for_update(&key).await?;
        let Some(before) = entry.value else { return Ok(None) };
        let mut fleet = before.clone();
        let drain = before.current.spec.drain.clone();
        // One that is only stopped may be started again, so that is left to `repair`.
        let is_news =
            |case: &&Case| case.notice.reason != Reason::StateChange || case.instance.state.is_over();
        let window = before.current.spec.window.as_ref();
        for case in
            cases.iter().filter(is_news).filter(|it| !super::judge::can_wait(&it.notice, window, Time::now()))
        {
            let warning = Warning {
                notice: &case.notice,
                size: &case.instance.size,
                is_proved: source == Source::Cloud,
                is_drained: must_drain(settings, case, drain.as_ref()),
            };
            fleet.take_notice(&case.machine.name, &warning, Time::now());
        }
        if fleet == before || store.update(&key, &fleet, entry.revision).await? != Written::Conflict {
            return Ok(drain);
        }
    }
}

async fn act(
    bus: &Bus,
    settings: &Settings,
    case: &Case,
    drain_state: Option<&Drain>,
) -> Result<(), Failure> {
    announce(bus, case).await?;
    let takes = drain_state.map_or(Duration::ZERO, |drain| drain.timeout.0) + LEAVING_TIME;
    if !case.machine.service.memberships.is_empty()
        && is_drain_due(&case.notice, takes, settings.sweep, Time::now())
    {
        // Its life cycle has it leave its balancers, and only then is it drained.
        let withdrawal = Withdrawal {
            why: format!("the cloud has given notice of it: {}", case.notice.reason),
            deadline: Some(case.notice.deadline.unwrap_or(case.notice.time + SPOT_NOTICE)),
            drain: drain_state.cloned(),
        };
        let notice = MachineFact::Notice { instance: case.instance.id.clone(), withdrawal };
        return bus.publish(&Fact::machine(case.machine.name.clone(), notice)).await;
    }
    match drain_state.filter(|_| must_drain(settings, case, drain_state)) {
        Some(Drain { state, .. }) => {
            drain::before_the_cloud_ends(bus, &case.machine, &case.instance, state, DRAIN_WAIT).await
        }
        None => Ok(()),
    }
}

/// Once for each reason and boot. The note of it lasts a day.
async fn announce(bus: &Bus, Case { notice, machine, placement, instance }: &Case) -> Result<(), Failure> {
    let Notice { reason, deadline, .. } = notice.clone();
    let id = Digest::of(&(&instance.id, instance.launched, reason));
    let notes = bus.store::<Time>(Bucket::Leases);
    let key = format!("notice.{id}");
    if notes.get(&key).await?.value.is_some() {
        return Ok(());
    }
    let event = Interrupting {
        job: JobId::system(),
        kind: Kind::Interrupting,
        time: Time::now(),
        machine: machine.name.clone(),
        reason,
        deadline,
        message: match deadline {
            _ if reason == Reason::StateChange => format!("its instance is {}", instance.state),
            Some(deadline) => format!("{reason} at {deadline}"),
            None => reason.to_string(),
        },
        owner: machine.owner(),
        profile: machine.profile().map(Into::into),
        placement: placement.clone(),
        instance: instance.clone(),
        minion: machine.minion().map(|minion| minion.id.clone()),
        masters: machine.masters(),
    };
    bus.publish_once(id.to_string(), &event).await?;
    notes.put(&key, &Time::now()).await
}
