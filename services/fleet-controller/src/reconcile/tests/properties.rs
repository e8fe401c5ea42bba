//! Random sequences of all that can happen to a fleet.

use natron_schemas::fleet::{FleetChange, RollAction, Status};
use proptest::prelude::*;
use serde_json::json;

use super::world::{BROKEN, World};
use crate::{reconcile::Condition, record::Mode};

#[derive(Debug, Clone)]
enum Move {
    Pass,
    Deliver { which: usize, is_repeated: bool },
    LoseAll,
    Apply { count: u32, image: &'static str, renames: bool },
    Size(&'static str),
    Change(FleetChange),
    Set(usize, Condition),
    Blind(bool),
    LackSpot(bool),
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let image = prop::sample::select(&["first", "second", "third", BROKEN]);
    let change = prop_oneof![
        (0..12u32).prop_map(FleetChange::Scale),
        prop::sample::select(vec![
            FleetChange::Pause,
            FleetChange::Resume,
            FleetChange::Resume,
            FleetChange::Rollback,
            FleetChange::RollbackTo(1),
            FleetChange::Roll(RollAction::Highstate),
            FleetChange::Roll(RollAction::State(BROKEN.into())),
            FleetChange::Roll(RollAction::Replace)
        ]),
    ];
    let condition = prop::sample::select(vec![Condition::Unhealthy("ill".into()), Condition::Terminated]);
    let one = prop_oneof![
        40 => Just(Move::Pass),
        60 => (any::<usize>(), any::<bool>()).prop_map(|(which, is_repeated)| Move::Deliver { which, is_repeated }),
        4 => Just(Move::LoseAll),
        3 => (0..12u32, image, prop::bool::weighted(0.1)).prop_map(|(count, image, renames)| Move::Apply { count, image, renames }),
        2 => prop::sample::select(&["small", "medium", BROKEN]).prop_map(Move::Size),
        2 => change.prop_map(Move::Change),
        2 => (any::<usize>(), condition).prop_map(|(which, condition)| Move::Set(which, condition)),
        1 => prop::bool::weighted(0.3).prop_map(Move::Blind),
        1 => any::<bool>().prop_map(Move::LackSpot),
    ];
    prop::collection::vec(one, 0..300)
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    /// `World::pass` checks the budget of healthy members and the ceiling after each decision.
    #[test]
    fn whatever_happens_the_budgets_hold_and_the_fleet_converges(
        moves in moves(),
        names in prop::sample::select(&[["web{n}", "app{n}"], ["web-{id}", "web{n}"], ["web{n}", "web-{id}"]]),
        canary in 0..3,
        batch in prop::sample::select(&["1", "25%", "3", "100%"]),
        on_failure in prop::sample::select(&["rollback", "pause"]),
        has_disks: bool,
        spot in prop::option::of(Just(json!({"base": 1, "share": "50%"}))),
    ) {
        let settings = |count: u32, renames: bool| json!({
            "count": count, "names": names[usize::from(renames)], "repair": {"after": "20s", "at_most": "100%"},
            "health": {"timeout": "10s"}, "spot": spot, "rollout": {"canary": canary, "batch": batch, "on_failure": on_failure},
        });
        let mut world = World { has_disks, ..World::steady(&settings(6, false)) };
        for one in moves {
            match one {
                Move::Pass => world.pass(),
                Move::Deliver { which, is_repeated } if !world.bus.is_empty() => {
                    let which = which % world.bus.len();
                    let request = if is_repeated { world.bus[which].clone() } else { world.bus.remove(which) };
                    world.deliver(request);
                }
                Move::Deliver { .. } => {}
                Move::LoseAll => world.bus.clear(),
                Move::Apply { count, image, renames } => world.apply(&settings(count, renames), image),
                Move::Size(size) => world.size = Some(size),
                Move::Change(change) => drop(world.change(change, None)),
                Move::Set(which, condition) => world.set(which, condition),
                Move::Blind(is_blind) => world.is_blind = is_blind,
                Move::LackSpot(lacks) => world.lacks_spot = lacks,
            }
        }
        (world.is_blind, world.lacks_spot) = (false, false);
        world.run(30);
        world.size = None;
        world.apply(&settings(5, false), "last");
        world.run(900);
        prop_assert_eq!(world.images(), ["last"; 5], "{:#?}", world.fleet());
        prop_assert_eq!(world.fleet().summary().status, Status::Steady);
        prop_assert_eq!(world.fleet().waiting_jobs().count(), 0);

        world.change(FleetChange::Destroy, None).unwrap();
        world.run(60);
        prop_assert!(world.machines.is_empty() && world.fleet().mode == Mode::Destroyed);
    }
}
