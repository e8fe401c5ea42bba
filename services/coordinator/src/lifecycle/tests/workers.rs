//! A cloud, a master and the workers between them, as far as the state machines can tell.

use std::collections::{BTreeMap, BTreeSet};

use natron_schemas::{
    Code, Failure, Instance, InstanceState, LaunchId, MachineName,
    internal::{
        StepId,
        balancer::Membership,
        cloud::{Adjust, Adjustment, CloudCommand, Launch},
        deploy::RegistrarCommand,
        fact::{Answer, Fact, LaunchFact},
        fleets::{MemberCommand, MemberStep},
        inventory::{NameCheck, NameStatus},
    },
};

use crate::record::Command;

#[derive(Default)]
pub struct Cloud {
    /// Each is named for the member that it was launched for.
    pub instances: BTreeMap<String, Instance>,
    /// A token always gets its first answer again.
    pub launches: BTreeMap<LaunchId, LaunchFact>,
    /// The generation that owns each key.
    pub keys: BTreeMap<MachineName, u64>,
    /// The instances that get clients.
    pub in_balancer: BTreeSet<String>,
    /// The generations whose keys have been set aside.
    set_aside: BTreeSet<(MachineName, u64)>,
    /// The bridge refuses keys up to the step id of the last removal.
    fences: BTreeMap<MachineName, StepId>,
}

/// One command in eight fails.
fn goes_wrong(luck: u8) -> bool {
    luck % 8 == 7
}

impl Cloud {
    pub fn living(&self) -> impl Iterator<Item = &Instance> {
        self.instances.values().filter(|instance| !instance.state.is_over())
    }

    pub fn end(&mut self, id: &str) {
        self.instances.get_mut(id).unwrap().state = InstanceState::Terminated;
    }

    /// What an executor says before its answer, when naming is slow.
    pub fn early_answer(&self, command: &Command, luck: u8) -> Option<Fact> {
        let Command::Cloud(command) = command else { return None };
        let CloudCommand::Start(start) = &**command else { return None };
        let running = Answer::Running(self.instances[&start.instance.id].clone());
        (start.report_running && luck < 128).then(|| Fact::answer(start.step_id.clone(), running))
    }

    pub fn work(&mut self, command: Command, luck: u8) -> Option<Fact> {
        let (step_id, outcome) = match command {
            Command::Fleet(_) => return None,
            Command::Member(member) if member.step == MemberStep::CheckHealth => {
                (member.step_id, Answer::Healthy)
            }
            Command::Member(MemberCommand { step_id, step: MemberStep::Balance(balance), .. }) => {
                // A failure comes halfway, when the balancer may have been told.
                if !goes_wrong(luck) || luck > 127 {
                    balance.leave.iter().for_each(|it| _ = self.in_balancer.remove(&it.instance));
                    self.in_balancer.extend(balance.join.iter().map(|it| it.instance.clone()));
                }
                let confirm = |it| Membership { is_confirmed: true, ..it };
                (step_id, Answer::Balanced(balance.join.into_iter().map(confirm).collect()))
            }
            Command::Member(member) if matches!(member.step, MemberStep::ApplyStates(_)) => {
                (member.step_id, Answer::StatesApplied)
            }
            Command::Member(member) => (member.step_id, Answer::Drained),
            Command::LookUp(look_up) => (look_up.step_id, Answer::LookedUp(self.look_up(&look_up.check))),
            Command::Registrar(RegistrarCommand::Enrol(enrol)) => {
                let step_id = enrol.step_id;
                if self.fences.get(&step_id.machine).is_none_or(|fence| *fence < step_id) {
                    self.keys.insert(step_id.machine.clone(), step_id.generation);
                }
                (step_id, Answer::Enrolled)
            }
            Command::Registrar(RegistrarCommand::RemoveKey(remove)) => (remove.step_id, Answer::KeyRemoved),
            Command::Registrar(RegistrarCommand::SetGrains(set)) => (set.step_id, Answer::GrainsSet),
            Command::RemoveKey(remove) => {
                let step_id = remove.step_id;
                if !goes_wrong(luck) {
                    if remove.set_aside && self.keys.get(&step_id.machine) == Some(&step_id.generation) {
                        self.set_aside.insert((step_id.machine.clone(), step_id.generation));
                    }
                    self.keys.retain(|name, owner| *name != step_id.machine || *owner > step_id.generation);
                    let fence = self.fences.entry(step_id.machine.clone()).or_insert(step_id.clone());
                    *fence = step_id.clone().max(fence.clone());
                }
                (step_id, Answer::KeyRemoved)
            }
            Command::RestoreKey(restore) => {
                let name = restore.step_id.machine.clone();
                let is_fenced = self.fences.get(&name).is_some_and(|fence| *fence > restore.step_id);
                let has_it = self.set_aside.contains(&(name.clone(), restore.set_aside_in))
                    || self.keys.get(&name) == Some(&restore.set_aside_in);
                if has_it && !is_fenced {
                    self.keys.insert(name, restore.step_id.generation);
                }
                return Some(Fact::answer(restore.step_id, Answer::KeyRestored));
            }
            Command::Cloud(command) => match *command {
                CloudCommand::Adjust(adjust) => return Some(self.adjust(adjust, luck)),
                CloudCommand::Launch(launch) => {
                    return Some(Fact::Launch(launch.id.clone(), self.launch(launch, luck)));
                }
                CloudCommand::Start(start) => {
                    (start.step_id, Answer::Started(self.instances[&start.instance.id].clone()))
                }
                CloudCommand::Terminate(terminate) => {
                    if !goes_wrong(luck) && !terminate.leftovers_only {
                        self.end(&terminate.instance.id);
                    }
                    (terminate.step_id?, Answer::Terminated { previous: None })
                }
            },
        };
        let failed = Answer::Failed(Failure::new(Code::Cloud("BadLuck".into()), "it went wrong"));
        Some(Fact::answer(step_id, if goes_wrong(luck) { failed } else { outcome }))
    }

    /// An old instance that cannot be ended is left to a person, so here that never fails.
    fn adjust(&mut self, Adjust { step_id, instance, adjustment, .. }: Adjust, luck: u8) -> Fact {
        let own = self.instances.get_mut(&instance.id).unwrap();
        let fails =
            goes_wrong(luck) && !matches!(adjustment, Adjustment::Retire { .. } | Adjustment::Unpark { .. });
        match adjustment {
            _ if fails => {
                return Fact::answer(
                    step_id,
                    Answer::Failed(Failure::new(Code::Cloud("BadLuck".into()), "it went wrong")),
                );
            }
            Adjustment::Label(labels) | Adjustment::Update { labels, .. } => own.guards = labels.guards,
            Adjustment::Reboot => {}
            Adjustment::Forget => own.guards = Default::default(),
            Adjustment::Retire { .. } => own.state = InstanceState::Terminated,
            _ if own.state.is_over() => {}
            Adjustment::Park { .. } => own.state = InstanceState::Stopped,
            Adjustment::Unpark { .. } => own.state = InstanceState::Running,
        }
        Fact::answer(step_id, Answer::Adjusted(own.clone()))
    }

    fn look_up(&self, check: &NameCheck) -> NameStatus {
        match check.own.as_ref().map(|(_, own)| self.instances[&own.id].clone()) {
            Some(own) if own.state.is_over() => NameStatus::OwnEnded(own),
            Some(own) => NameStatus::Own(own),
            // Blind on purpose: the claim alone must keep Natron's own machines apart.
            None => NameStatus::Free,
        }
    }

    fn launch(&mut self, launch: Launch, luck: u8) -> LaunchFact {
        if let Some(first_answer) = self.launches.get(&launch.id) {
            return first_answer.clone();
        }
        let answer = if goes_wrong(luck) {
            LaunchFact::Rejected {
                failure: Failure::new(Code::Cloud("Refused".into()), "no"),
                capacity: luck > 100,
            }
        } else {
            let count = if luck % 8 == 6 { 1 } else { launch.members.len() };
            let made = launch.members.into_iter().take(count).map(|labels| {
                let id = format!("i-{}", self.instances.len());
                let instance = Instance {
                    id: id.clone(),
                    state: InstanceState::Running,
                    name: Some(labels.name),
                    guards: labels.guards,
                    ..Instance::default()
                };
                self.instances.entry(id).or_insert(instance).clone()
            });
            LaunchFact::Launched(made.collect())
        };
        self.launches.entry(launch.id).or_insert(answer).clone()
    }
}
