//! What can happen to an estate. A new command belongs here, and in the lot that `step` draws from.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde::{Deserialize, Serialize};

/// The developer may touch only those that begin with `dev-`.
const NAMES: [&str; 5] = ["db", "app", "test", "dev-1", "dev-2"];
/// The calls of a replacement, in their order.
const CALLS: [&str; 7] = [
    "DeregisterTargets",
    "StopInstances",
    "DetachVolume",
    "RunInstances",
    "AttachVolume",
    "RegisterTargets",
    "TerminateInstances",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Map {
    Prod,
    Staging,
    Dev,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Fleet {
    /// Lasting names, each with a disk and an address.
    Kafka,
    /// A new name for each machine, and no data.
    Pool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Actor {
    Operator,
    Developer,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    Plain,
    Update,
    Replace,
    Prune,
    Adopt,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Command {
    Apply(Map, Mode),
    Create(String),
    Destroy(String),
    Replace(String),
    Retry(String),
    Rename(String, String),
    Stop(String),
    Start(String),
    Protect(String),
    Unprotect(String),
    Extend(String),
    Forget(String),
    FleetApply(Fleet, usize),
    FleetScale(Fleet, usize),
    FleetRollback(Fleet),
    FleetRollbackTo(Fleet, usize),
    FleetRoll(Fleet),
    FleetPause(Fleet),
    FleetResume(Fleet),
    FleetDestroy(Fleet),
}

/// What goes wrong during a command.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Trouble {
    None,
    LaunchesRefused,
    /// The profiles have `protected` where `protect` is meant.
    Slip,
    /// While this call is under way.
    CancelledAt(String),
    KilledAt(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Step {
    Run(Actor, Command, Trouble),
    /// Puts a name into a map's file, or takes it out.
    Toggle(Map, String),
    NewImage,
    NewSize,
    NewTag,
    /// The fleets' files get their balancers, or lose them.
    ToggleBalancers,
    /// The file of `pool` gets a share of spot instances, or loses it.
    ToggleSpot,
    /// Somebody else launches an instance of this name.
    Stranger(String),
    Vanish(String),
    Backup,
    /// The bus is lost, and the last backup is restored on a new one.
    Restore,
    /// The bus is lost, and the records are rebuilt from tags.
    Rebuild,
}

impl Map {
    pub const ALL: [Self; 3] = [Self::Prod, Self::Staging, Self::Dev];

    pub fn path(self) -> &'static str {
        match self {
            Self::Prod => "prod/site.map",
            Self::Staging => "staging/site.map",
            Self::Dev => "dev.map",
        }
    }

    pub fn first_names(self) -> &'static [&'static str] {
        match self {
            Self::Prod => &NAMES[..2],
            Self::Staging => &NAMES[2..3],
            Self::Dev => &NAMES[3..4],
        }
    }
}

impl Fleet {
    pub const ALL: [Self; 2] = [Self::Kafka, Self::Pool];

    /// Also what the names of its members begin with.
    pub fn name(self) -> &'static str {
        match self {
            Self::Kafka => "kafka",
            Self::Pool => "pool",
        }
    }
}

impl Command {
    pub fn fleet(&self) -> Option<Fleet> {
        match self {
            Self::FleetApply(fleet, _)
            | Self::FleetScale(fleet, _)
            | Self::FleetRollback(fleet)
            | Self::FleetRollbackTo(fleet, _)
            | Self::FleetRoll(fleet)
            | Self::FleetPause(fleet)
            | Self::FleetResume(fleet)
            | Self::FleetDestroy(fleet) => Some(*fleet),
            _ => None,
        }
    }
}

/// It begins by making an estate, so that there is something to lose.
pub fn script(seed: u64, steps: usize) -> Vec<Step> {
    let applies = Map::ALL.map(|map| Command::Apply(map, Mode::Plain));
    let opening =
        applies.into_iter().chain([Command::FleetApply(Fleet::Kafka, 2), Command::Protect("db".into())]);
    let mut dice = Dice(StdRng::seed_from_u64(seed));
    let opening = opening.map(|command| Step::Run(Actor::Operator, command, Trouble::None));
    opening.chain(std::iter::repeat_with(|| dice.step())).take(steps).collect()
}

struct Dice(StdRng);

impl Dice {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.random_range(..choices.len())]
    }

    fn name(&mut self) -> String {
        self.pick(&NAMES).into()
    }

    fn name_or_member(&mut self) -> String {
        if self.0.random_bool(0.25) { self.pick(&["kafka1", "kafka2", "kafka3"]).into() } else { self.name() }
    }

    fn step(&mut self) -> Step {
        match self.0.random_range(0..100) {
            0 => Step::ToggleBalancers,
            1 => Step::ToggleSpot,
            2..7 => Step::Toggle(self.pick(&Map::ALL), self.name()),
            7..13 => Step::NewImage,
            13..15 => Step::NewSize,
            15..17 => Step::NewTag,
            17..20 => Step::Stranger(self.name_or_member()),
            20..25 => Step::Vanish(self.name_or_member()),
            25..28 => Step::Backup,
            28..31 => Step::Restore,
            31..34 => Step::Rebuild,
            34..42 => Step::Run(Actor::Developer, self.command(), Trouble::None),
            // The shortest way for a developer to another's machine.
            42..44 => {
                Step::Run(Actor::Developer, Command::Rename(self.name(), "dev-2".into()), Trouble::None)
            }
            _ => Step::Run(Actor::Operator, self.command(), self.trouble()),
        }
    }

    fn command(&mut self) -> Command {
        let modes =
            [Mode::Plain, Mode::Update, Mode::Replace, Mode::Replace, Mode::Prune, Mode::Prune, Mode::Adopt];
        let (fleet, count) =
            (self.pick(&[Fleet::Kafka, Fleet::Kafka, Fleet::Pool]), self.0.random_range(1..=3));
        match self.0.random_range(0..110) {
            0..30 => Command::Apply(self.pick(&Map::ALL), self.pick(&modes)),
            30..33 => Command::Create(self.name()),
            33..40 => Command::Destroy(self.name_or_member()),
            40..54 => Command::Replace(self.name_or_member()),
            54..57 => Command::Retry(self.name()),
            57..64 => Command::Rename(self.name(), self.name()),
            64..67 => Command::Stop(self.name_or_member()),
            67..70 => Command::Start(self.name_or_member()),
            70..74 => Command::Protect(self.name_or_member()),
            74..77 => Command::Unprotect(self.name_or_member()),
            77..79 => Command::Extend(self.name()),
            79..82 => Command::Forget(self.name()),
            82..93 => Command::FleetApply(fleet, count),
            93..96 => Command::FleetScale(fleet, count),
            96..99 => Command::FleetRollback(fleet),
            99 => Command::FleetDestroy(fleet),
            100..104 => Command::FleetRoll(fleet),
            104..106 => Command::FleetRollbackTo(fleet, count),
            106..108 => Command::FleetPause(fleet),
            _ => Command::FleetResume(fleet),
        }
    }

    fn trouble(&mut self) -> Trouble {
        match self.0.random_range(0..100) {
            0..18 => Trouble::LaunchesRefused,
            18..22 => Trouble::Slip,
            22..34 => Trouble::CancelledAt(self.pick(&CALLS).into()),
            34..40 => Trouble::KilledAt(self.pick(&CALLS).into()),
            _ => Trouble::None,
        }
    }
}
