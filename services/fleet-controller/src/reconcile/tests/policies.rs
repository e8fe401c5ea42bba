//! Rolls, spot shares, ages, ranges and revisions.

use natron_schemas::{
    Asset, Code, MachineName, Time,
    fleet::{FleetChange, MemberAction, Outcome, RollAction, Status},
};
use serde_json::json;

use super::{
    STYLES,
    world::{BROKEN, World},
};
use crate::{change::Obstacles, plan::plan, reconcile::Condition};

impl World {
    fn roll(&mut self, state: &str) {
        self.change(FleetChange::Roll(RollAction::State(state.into())), None).unwrap();
    }

    fn with_state(&self, state: &str) -> usize {
        self.machines.values().map(|it| it.states.iter().filter(|own| *own == state).count()).sum()
    }

    fn spot(&self) -> usize {
        self.machines.values().filter(|it| it.is_spot).count()
    }
}

#[test]
fn a_roll_goes_by_a_canary_and_batches_and_reaches_each_member_once() {
    let mut world = World::steady(&json!({"count": 8}));
    world.roll("one");
    let steps = [(); 6].map(|()| {
        world.run(5);
        world.with_state("one")
    });
    assert_eq!((steps, world.last_error(), world.launched), ([1, 3, 5, 7, 8, 8], None, 8));
    assert_eq!((world.fleet().current.number, &world.fleet().roll), (1, &None));
}

#[test]
fn a_failed_roll_costs_one_member_however_often_it_is_tried_and_the_next_begins_with_that() {
    let mut world = World::steady(&json!({"rollout": {"batch": "100%"}}));
    world.roll(BROKEN);
    world.run(3600);
    assert!(world.last_error().unwrap().message.contains("the roll has failed: web1"));
    world.change(FleetChange::Resume, None).unwrap();
    world.run(60);
    assert_eq!((world.fleet().summary().status, world.fleet().summary().ready), (Status::Paused, 5));

    world.roll("mended");
    world.run(5);
    assert_eq!((world.with_state("mended"), world.machines[&"web1".into()].is_left_out), (1, false));
    world.run(60);
    assert_eq!((world.with_state("mended"), world.last_error(), world.launched), (6, None, 6));
}

#[test]
fn a_member_that_falls_ill_in_the_soak_of_a_roll_is_taken_out_of_service() {
    let mut world = World::steady(&json!({"rollout": {"soak": "5m"}}));
    world.roll("one");
    world.run(60);
    world.set(0, Condition::Unhealthy("crashed".into()));
    world.run(600);
    assert_eq!((world.with_state("one"), world.machines[&"web1".into()].is_left_out), (1, true));
    assert_eq!(world.fleet().summary().status, Status::Paused);
}

#[test]
fn an_apply_does_not_go_on_with_a_roll_that_has_failed() {
    let mut world = World::steady(&json!({}));
    world.roll(BROKEN);
    world.run(60);
    world.apply(&json!({}), "first");
    world.run(900);
    assert_eq!((world.with_state(BROKEN), world.launched, world.fleet().is_steady()), (0, 7, true));
}

#[test]
fn a_roll_replaces_every_member_and_makes_no_revision() {
    for names in STYLES {
        let mut world = World::steady(&json!({"names": names}));
        world.change(FleetChange::Roll(RollAction::Replace), None).unwrap();
        world.run(300);
        assert!(world.machines.len() == 6 && world.machines.values().all(|it| it.id >= 6), "{names}");
        assert_eq!((world.last_error(), world.fleet().history.len(), &world.fleet().roll), (None, 1, &None));
    }
}

#[test]
fn spot_falls_back_to_on_demand_and_returns_and_scaling_in_keeps_the_base() {
    for names in STYLES {
        let settings = json!({"names": names, "count": 10, "spot": {"base": 2, "share": "75%"}});
        let mut world = World { lacks_spot: true, ..World::default() };
        world.apply(&settings, "first");
        world.run(7200);
        assert_eq!(
            (world.machines.len(), world.spot(), world.launched, world.last_error()),
            (10, 0, 10, None)
        );
        assert!(world.fleet().spot.failures < 10, "the tries grow rarer");

        world.lacks_spot = false;
        world.run(7200);
        assert_eq!((world.machines.len(), world.spot(), world.launched), (10, 6, 16), "{names}");
        world.change(FleetChange::Scale(3), None).unwrap();
        world.run(300);
        assert_eq!((world.machines.len(), world.spot()), (3, 0), "{names}");
    }
}

#[test]
fn an_old_member_waits_for_the_window_and_a_repair_does_not() {
    for names in STYLES {
        let window = json!({"cron": "0 3 * * *", "for": "1h"});
        let mut world = World::steady(&json!({"names": names, "max_age": "2h", "window": window}));
        world.run(9000);
        world.set(0, Condition::Terminated);
        world.run(1500);
        assert_eq!(world.launched, 7, "{names}");
        world.run(4 * 3600);
        assert_eq!(
            (world.launched, world.machines.len(), world.fleet().is_steady()),
            (12, 6, true),
            "{names}"
        );
    }
}

#[test]
fn age_costs_no_data_and_no_protected_member() {
    for settings in [json!({"names": "web-{id}"}), json!({"protect": true})] {
        let mut settings = settings;
        settings["max_age"] = "1h".into();
        let mut world = World { has_disks: true, ..World::steady(&settings) };
        world.run(2 * 3600);
        assert_eq!((world.launched, world.fleet().summary().status), (6, Status::Steady));
    }
}

#[test]
fn a_repair_does_not_cost_a_member_its_disks() {
    let mut world = World { has_disks: true, ..World::steady(&json!({"names": "web-{id}"})) };
    world.set(0, Condition::Unhealthy("silent".into()));
    world.run(3600);
    let summary = world.fleet().summary();
    assert_eq!((summary.status, world.launched, world.destroyed.len()), (Status::Halted, 6, 0));
    assert!(summary.reason.unwrap().contains("--discard-data"));
}

#[test]
fn a_roll_does_not_change_what_the_last_apply_allows_a_repair() {
    let settings = json!({"names": "web-{id}"});
    for is_allowed in [true, false] {
        let mut world = World { has_disks: true, discards_data: is_allowed, ..World::steady(&settings) };
        world.apply(&settings, "first");
        world.discards_data = true;
        world.change(FleetChange::Roll(RollAction::Replace), None).unwrap();
        assert_eq!(world.fleet().discards_data, is_allowed);
        world.run(3600);
        assert_eq!(world.destroyed.len(), 6);

        world.set(0, Condition::Unhealthy("silent".into()));
        world.run(3600);
        assert_eq!(world.destroyed.len(), 6 + usize::from(is_allowed));
    }
}

#[test]
fn the_plan_shows_the_repair_that_discard_data_sets_off() {
    let settings = json!({"names": "web-{id}"});
    let mut world = World { has_disks: true, ..World::steady(&settings) };
    world.set(0, Condition::Unhealthy("silent".into()));
    world.run(3600);
    let before = world.fleet().clone();
    let disk = |name: &MachineName| (name.clone(), vec![Asset::volume(format!("vol-{name}"), None, true)]);
    let obstacles = Obstacles { assets: before.members.keys().map(disk).collect(), ..Obstacles::default() };
    assert_eq!(plan(Some(&before), &before, None, &obstacles, Time(world.now)).replace, 0);

    world.discards_data = true;
    world.apply(&settings, "first");
    let planned = plan(Some(&before), world.fleet(), None, &obstacles, Time(world.now));
    world.run(3600);
    let [ended] = &world.destroyed[..] else { panic!("{:?}", world.destroyed) };
    assert_eq!(
        (planned.replace, Vec::from_iter(planned.drift.keys())),
        (1, vec![&"discard_data".to_owned()])
    );
    assert_eq!(planned.warnings[0], format!("{ended} may go: the volume vol-{ended} is deleted"));
}

#[test]
fn the_plan_of_a_smaller_count_keeps_a_protected_member() {
    let mut world = World::steady(&json!({"names": "web-{id}"}));
    let before = world.fleet().clone();
    world.change(FleetChange::Scale(5), None).unwrap();
    let protected = before.members.keys().take(1).cloned().collect();
    let obstacles = Obstacles { protected, ..Obstacles::default() };
    let planned = plan(Some(&before), world.fleet(), None, &obstacles, Time(world.now));
    let actions = Vec::from_iter(planned.members.iter().map(|member| member.action));
    assert_eq!(actions, [&[MemberAction::Keep][..], &[MemberAction::MayDestroy; 5]].concat());
}

#[test]
fn within_its_range_an_apply_keeps_the_count_that_a_scale_has_set() {
    let range = |max: u32| json!({"count": {"min": 2, "max": max}});
    let mut world = World::steady(&range(8));
    assert!(world.change(FleetChange::Scale(9), None).unwrap_err().message.contains("2 to 8"));
    let mut counts = vec![world.fleet().count()];
    world.change(FleetChange::ScaleBy { by: 20, min: 0, max: 100 }, None).unwrap();
    for max in [8, 5] {
        world.apply(&range(max), "first");
        counts.push(world.fleet().count());
    }
    assert_eq!(counts, [2, 8, 5]);
}

#[test]
fn a_paused_fleet_is_scaled_with_its_proven_revision_and_stays_paused() {
    for names in STYLES {
        let mut world = World::steady(&json!({"names": names}));
        world.apply(&json!({"names": names, "rollout": {"on_failure": "pause"}}), BROKEN);
        world.run(300);
        for count in [9, 3] {
            world.change(FleetChange::Scale(count), None).unwrap();
            world.run(120);
            assert_eq!(
                (world.images(), world.last_error()),
                (vec!["first"; count as usize], None),
                "{names}"
            );
        }
        assert_eq!(world.fleet().summary().status, Status::Paused);
    }
}

#[test]
fn each_revision_has_its_outcome_and_any_can_be_gone_back_to() {
    let mut world = World::steady(&json!({}));
    for image in ["second", BROKEN, "third"] {
        world.apply(&json!({}), image);
        world.run(300);
    }
    world.change(FleetChange::RollbackTo(1), None).unwrap();
    world.run(300);
    let outcomes = Vec::from_iter(world.fleet().history.iter().map(|entry| entry.outcome));
    assert_eq!(outcomes, [Outcome::RolledOut, Outcome::RolledOut, Outcome::Failed, Outcome::RolledBack]);
    assert_eq!(world.images(), ["first"; 6]);
    assert!(world.change(FleetChange::RollbackTo(9), None).unwrap_err().is(Code::NotFound));
}
