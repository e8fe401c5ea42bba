//! The records, and an unreliable bus between them and the workers.

mod invariants;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use natron_schemas::{
    Code, Content, Digest, Driver, Instance, InstanceState, JobId, LaunchId, MachineName, Owner, Placement,
    Sealed, Time, codec,
    event::{Event, Kind},
    internal::{
        cloud::{self, CloudCommand, Prepared},
        deploy::Enrolment,
        fact::{Fact, JobFact, LaunchFact, MachineFact, Member, Order},
        inventory::Target,
        machine::{MachineRecord, Phase, Status},
        resolve::OnFailure,
    },
};

use super::{order, workers::Cloud};
use crate::{
    lifecycle::Lifecycle,
    record::{Command, Effect, Job, JobPhase, Launch},
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fate {
    Once,
    /// It stays on the bus, to come again at any later time.
    Repeated,
    Lost,
}

/// `names` has a bit for each of four names.
#[derive(Debug, Clone)]
pub enum Move {
    Deliver { which: usize, fate: Fate, luck: u8 },
    Create { names: u8, deploy: bool, rolls_back: bool, in_order: bool },
    Destroy { names: u8, in_order: bool },
    Replace(u8),
    Protect(u8, bool),
    Cancel(usize),
    KillInstance(usize),
    Sweep(u8),
    PassAMinute,
}

#[derive(Default)]
pub struct World {
    now: Time,
    pub machines: BTreeMap<MachineName, MachineRecord>,
    launches: BTreeMap<LaunchId, Launch>,
    jobs: BTreeMap<JobId, Job>,
    pub bus: Vec<Effect>,
    pub events: Vec<Event>,
    pub cloud: Cloud,
    /// Each change of phase that any machine has made.
    pub transitions: BTreeSet<(&'static str, &'static str)>,
    /// The members that each job's request handler has still to tell.
    untold: BTreeMap<JobId, BTreeSet<MachineName>>,
    /// The generations that a destroy has resolved to.
    doomed: BTreeSet<(MachineName, u64)>,
    /// Jobs that may end what they work on: cancelled ones, and those that roll back.
    may_undo: BTreeSet<JobId>,
    /// For each instance, its generation and the jobs that have worked on it.
    history: BTreeMap<String, (u64, BTreeSet<JobId>)>,
    /// Instances that were protected while they were at rest.
    guarded: BTreeSet<String>,
    launches_opened: usize,
    amendments: usize,
}

fn names_in(bits: u8) -> Vec<MachineName> {
    (0..4).filter(|bit| bits & (1 << bit) != 0).map(|bit| format!("web{bit}").into()).collect()
}

fn job_id(number: usize) -> JobId {
    format!("job{number}").parse().unwrap()
}

fn sealed<T>() -> Sealed<T> {
    Sealed::new(String::new(), String::new(), Vec::new())
}

fn placement() -> Placement {
    Placement { driver: Driver::EC2, provider: "aws".into(), account: "1".into(), region: "here".into() }
}

fn instance_of(claim: &MachineRecord) -> Option<&Instance> {
    claim.status()?.instance()
}

/// Every state comes back whole from its stored form.
fn assert_storable(claim: &MachineRecord) {
    let stored = codec::encode(claim);
    assert_eq!(&codec::decode::<MachineRecord>(&stored).unwrap(), claim);
}

fn step<L: Lifecycle<Id: Ord>>(
    records: &mut BTreeMap<L::Id, L>,
    id: L::Id,
    fact: L::Fact,
    now: Time,
) -> Vec<Effect> {
    let (state, effects) = L::step(&id, records.remove(&id), fact, now);
    records.extend(state.map(|state| (id, state)));
    effects
}

fn due<L: Lifecycle>(records: &BTreeMap<L::Id, L>, before: Time, now: Time) -> Vec<L::Id> {
    records.values().filter(|record| record.due(before).is_some_and(|due| due <= now)).map(L::id).collect()
}

impl World {
    pub fn make(&mut self, one: Move) {
        match one {
            Move::Deliver { which, fate, luck } if !self.bus.is_empty() => {
                self.deliver(which % self.bus.len(), fate, luck)
            }
            Move::Create { names, deploy, rolls_back, in_order } => {
                self.create(names, deploy, rolls_back, in_order, false)
            }
            Move::Replace(names) => self.create(names, true, false, true, true),
            Move::Protect(names, protect) => self.protect(names, protect),
            Move::Destroy { names, in_order } => self.destroy(names, in_order),
            Move::Cancel(which) if !self.jobs.is_empty() => {
                let job = job_id(which % self.jobs.len());
                self.may_undo.insert(job.clone());
                self.apply(Fact::Job(job, JobFact::Cancel));
            }
            Move::KillInstance(which) if !self.cloud.instances.is_empty() => {
                self.cloud.end(&format!("i-{}", which % self.cloud.instances.len()));
            }
            Move::Sweep(names) => self.sweep(names),
            Move::PassAMinute => self.pass(Duration::from_secs(60)),
            Move::Deliver { .. } | Move::Cancel(_) | Move::KillInstance(_) => {}
        }
        let running = self.cloud.living().filter(|instance| instance.state != InstanceState::Stopped);
        let names: Vec<_> = running.map(|instance| &instance.name).collect();
        assert_eq!(names.len(), names.iter().collect::<BTreeSet<_>>().len(), "a name has two instances");
    }

    fn open_job(&mut self, members: BTreeMap<MachineName, Member>, facts: Vec<(MachineName, MachineFact)>) {
        let job = job_id(self.jobs.len());
        self.apply(Fact::Job(
            job.clone(),
            JobFact::Open { actor: None, kind: "any".into(), request: Digest(String::new()) },
        ));
        self.untold.insert(job.clone(), facts.iter().map(|(name, _)| name.clone()).collect());
        self.apply(Fact::Job(
            job.clone(),
            JobFact::Planned { members, roster: Content::Inline(Default::default()), incomplete: None },
        ));
        if facts.is_empty() {
            self.apply(Fact::Job(job, JobFact::Dispatched));
        }
        self.bus.extend(facts.into_iter().map(|(name, fact)| Effect::Fact(Fact::machine(name, fact))));
    }

    fn create(&mut self, names: u8, deploy: bool, rolls_back: bool, in_order: bool, replace: bool) {
        let job = job_id(self.jobs.len());
        let names = names_in(names);
        self.may_undo.extend((rolls_back || replace).then(|| job.clone()));
        let mut members = BTreeMap::new();
        let mut facts = Vec::new();
        for (position, name) in names.iter().enumerate() {
            let requires = if in_order { names[..position].to_vec() } else { Vec::new() };
            let old = self
                .machines
                .get(name)
                .filter(|_| replace)
                .and_then(|it| Some((it.generation, instance_of(it)?.id.clone())));
            self.doomed.extend(old.as_ref().map(|(generation, _)| (name.clone(), *generation)));
            let replaces = old.map(|(_, id)| id);
            let minion = name.to_string();
            let alike = Digest(String::new());
            let is_member = deploy && position % 2 == 1;
            let order = Order {
                owner: if is_member { Owner::fleet("web") } else { Default::default() },
                checks_health: is_member && replaces.is_some(),
                launch: Some(Prepared {
                    warnings: Vec::new(),
                    image: None,
                    pins: Default::default(),
                    handover: replaces
                        .as_ref()
                        .filter(|_| position < 2)
                        .map(|_| cloud::Handover { is_in_same_place: position == 0, ..Default::default() }),
                    placement: placement(),
                    settings: sealed(),
                    alike,
                    choices: 2,
                    batch: 100,
                }),
                enrolment: deploy.then(|| Enrolment {
                    minion,
                    keysize: 2048,
                    deploy: sealed(),
                    local_master: true,
                    masters: Default::default(),
                    new_master: None,
                }),
                on_failure: if rolls_back { OnFailure::Destroy } else { OnFailure::Keep },
                requires: requires.clone(),
                held: !requires.is_empty(),
                // Half of the names are behind a balancer.
                balancers: Vec::from_iter(name.as_str().ends_with(['1', '2']).then(|| {
                    use natron_schemas::internal::balancer::{Balancer, CloudBalancer, TargetGroup};
                    Balancer::Cloud(CloudBalancer::TargetGroup(TargetGroup {
                        name: "web".into(),
                        port: None,
                        timeout_seconds: 1,
                    }))
                })),
                replaces,
                ..order(job.as_str(), placement())
            };
            members.insert(name.clone(), Member { requires, ..Member::default() });
            facts.push((name.clone(), MachineFact::Admit(Box::new(order))));
        }
        self.open_job(members, facts);
    }

    fn destroy(&mut self, names: u8, in_order: bool) {
        let job = job_id(self.jobs.len());
        let mut members = BTreeMap::new();
        let mut facts = Vec::new();
        for name in names_in(names) {
            let Some(machine) = self.machines.get(&name).filter(|machine| machine.phase() != Phase::Vacant)
            else {
                continue;
            };
            self.doomed.insert((name.clone(), machine.generation));
            let generation = Some(machine.generation);
            let target = target_of(&name, generation);
            let requires: Vec<_> = members.keys().filter(|_| in_order).cloned().collect();
            if requires.is_empty() {
                facts.push((name.clone(), MachineFact::Destroy { job: job.clone(), target: target.clone() }));
            }
            members.insert(name, Member { requires, target: Some(target), ..Member::default() });
        }
        self.open_job(members, facts);
    }

    fn protect(&mut self, names: u8, protect: bool) {
        for name in names_in(names) {
            let Some(claim) = self.machines.get(&name) else { continue };
            let generation = Some(claim.generation);
            let id = instance_of(claim).map(|instance| instance.id.clone());
            match id {
                Some(id) if protect && claim.phase() == Phase::Ready => self.guarded.insert(id),
                Some(id) if !protect => self.guarded.remove(&id),
                _ => false,
            };
            self.amendments += 1;
            let target = target_of(&name, generation);
            let job = format!("amend{}", self.amendments).parse().unwrap();
            self.apply(Fact::machine(
                name,
                MachineFact::Amend { job, target, protect: Some(protect), lifetime: None },
            ));
        }
    }

    fn sweep(&mut self, names: u8) {
        for machine in names_in(names).iter().filter_map(|name| self.machines.get(name)) {
            let listed = instance_of(machine).map(|held| self.cloud.instances[&held.id].clone());
            if let Some(instance) = listed.filter(|instance| instance.state.is_over()) {
                let vanished = MachineFact::Vanished { generation: machine.generation, instance };
                self.bus.push(Effect::Fact(Fact::machine(machine.name.clone(), vanished)));
            }
        }
    }

    fn pass(&mut self, time: Duration) {
        let before = self.now;
        let now = self.now + time;
        self.now = now;
        let machines =
            due(&self.machines, before, now).into_iter().map(|name| Fact::machine(name, MachineRecord::TICK));
        let launches = due(&self.launches, before, now).into_iter().map(|id| Fact::Launch(id, Launch::TICK));
        let jobs = due(&self.jobs, before, now).into_iter().map(|id| Fact::Job(id, Job::TICK));
        machines.chain(launches).chain(jobs).for_each(|tick| self.apply(tick));
    }

    pub fn deliver_next(&mut self) {
        self.make(Move::Deliver { which: 0, fate: Fate::Once, luck: 0 });
    }

    fn deliver(&mut self, index: usize, fate: Fate, luck: u8) {
        let message = if fate == Fate::Repeated { self.bus[index].clone() } else { self.bus.remove(index) };
        match message {
            Effect::Fact(fact) if let Some((job, name)) = self.dispatch_in(&fact) => {
                // These come from the request's handler, which tries until it gets through.
                self.apply(fact);
                let untold = self.untold.entry(job.clone()).or_default();
                if untold.remove(&name) && untold.is_empty() {
                    self.apply(Fact::Job(job, JobFact::Dispatched));
                }
            }
            _ if fate == Fate::Lost => {}
            Effect::Fact(fact) => self.apply(fact),
            Effect::Enqueue(first) => {
                let choice = first.choice;
                let alike =
                    |message: &mut Effect| matches!(message, Effect::Enqueue(wish) if wish.choice == choice);
                let mut wishes = vec![*first];
                for other in self.bus.extract_if(.., alike).take(usize::from(!luck % 4)) {
                    if let Effect::Enqueue(wish) = other {
                        wishes.push(*wish);
                    }
                }
                self.launches_opened += 1;
                self.apply(Fact::Launch(
                    LaunchId(self.launches_opened.to_string()),
                    LaunchFact::Open(wishes),
                ));
            }
            Effect::Command(Command::Cloud(command)) if self.is_stale(&command) => {}
            Effect::Command(Command::Member(command))
                if self.machines[&command.step_id.machine].step_id() > command.step_id => {}
            Effect::Command(command) => {
                self.assert_wanted(&command);
                self.assert_out_of_service(&command);
                self.bus.extend(self.cloud.early_answer(&command, luck).map(Effect::Fact));
                let answer = self.cloud.work(command, luck);
                self.bus.extend(answer.map(Effect::Fact));
            }
            Effect::Event(_) | Effect::Tell(_) | Effect::Resubmit(_) => unreachable!(),
        }
    }

    /// The executor neither changes nor ends an instance whose machine has moved on.
    fn is_stale(&self, command: &CloudCommand) -> bool {
        let (CloudCommand::Adjust(cloud::Adjust { step_id, .. })
        | CloudCommand::Terminate(cloud::Terminate { step_id: Some(step_id), .. })) = command
        else {
            return false;
        };
        self.machines[&step_id.machine].step_id() > *step_id
    }

    /// The job and member, if the fact comes from a request's handler and not over the bus.
    fn dispatch_in(&self, fact: &Fact) -> Option<(JobId, MachineName)> {
        let Fact::Machine(name, fact) = fact else { return None };
        let job =
            fact.job().filter(|_| matches!(**fact, MachineFact::Admit(_) | MachineFact::Destroy { .. }))?;
        self.untold.get(job)?.contains(name).then(|| (job.clone(), name.clone()))
    }

    /// Delivers all that is sent, but loses the message at this position in that order. Returns what was lost.
    pub fn run_losing(&mut self, position: usize) -> Option<Effect> {
        for _ in 0..position {
            self.deliver_next();
        }
        let lost = self.bus.first().cloned();
        self.make(Move::Deliver { which: 0, fate: Fate::Lost, luck: 0 });
        self.calm_down();
        lost
    }

    pub fn apply(&mut self, fact: Fact) {
        let effects = match fact {
            Fact::Machine(name, fact) => {
                let phase = |world: &Self| {
                    world.machines.get(&name).map_or(Phase::Vacant, MachineRecord::phase).name()
                };
                let before = phase(self);
                let effects = step(&mut self.machines, name.clone(), *fact, self.now);
                self.transitions.insert((before, phase(self)));
                self.machines.get(&name).into_iter().for_each(assert_storable);
                effects
            }
            Fact::Launch(id, fact) => step(&mut self.launches, id, fact, self.now),
            Fact::Job(id, fact) => step(&mut self.jobs, id, fact, self.now),
        };
        for machine in self.machines.values() {
            if let Some(instance) = instance_of(machine) {
                let (_, jobs) =
                    self.history.entry(instance.id.clone()).or_insert((machine.generation, BTreeSet::new()));
                let is_at_work = !matches!(machine.phase(), Phase::Waiting | Phase::Checking);
                jobs.extend(
                    machine
                        .status()
                        .and_then(Status::order)
                        .iter()
                        .filter(|_| is_at_work)
                        .map(|order| order.job.clone()),
                );
            }
        }
        for effect in effects {
            match effect {
                Effect::Event(event) => self.events.push(*event),
                Effect::Tell(tell) => {
                    let roster = self.jobs[&tell.job].members.clone();
                    self.bus.extend(tell.facts(&roster).into_iter().map(Effect::Fact));
                }
                message => self.bus.push(message),
            }
        }
    }

    /// Takes the first launch command off the bus, undone.
    pub fn run_until_launch(&mut self) -> cloud::Launch {
        loop {
            if let Effect::Command(Command::Cloud(command)) = self.bus[0].clone()
                && let CloudCommand::Launch(launch) = *command
            {
                self.bus.remove(0);
                return launch;
            }
            self.deliver_next();
        }
    }

    /// The bus and the workers behave from now on. Whatever was lost before, all must be at rest in two minutes.
    pub fn calm_down(&mut self) {
        for _minute in 0..=2 {
            for _ in 0..10_000 {
                if self.bus.is_empty() {
                    break;
                }
                self.deliver_next();
            }
            let machines_rest = self.machines.values().all(|machine| machine.phase().is_at_rest());
            if machines_rest && self.jobs.values().all(|job| job.phase == JobPhase::Finished) {
                return;
            }
            self.make(Move::PassAMinute);
        }
        panic!("it is not at rest after two minutes: {:#?}", self.machines);
    }

    pub fn outcomes(&self, job: usize) -> Vec<Kind> {
        self.jobs[&job_id(job)].outcomes.ended().collect()
    }
}

fn target_of(name: &MachineName, generation: Option<u64>) -> Target {
    Target { name: name.clone(), generation, placement: placement(), instance: None, minion: None }
}
