//! Single cases. `world` is the model that they run on.

mod policies;
mod properties;
mod world;

use natron_schemas::{
    Code, MachineName, Time,
    fleet::{FleetChange, Status},
    internal::notices::Notice,
    interruption::Reason,
    request::Submission,
};
use serde_json::json;

use self::world::{BROKEN, World};
use crate::reconcile::Condition;

const STYLES: [&str; 2] = ["web{n}", "web-{id}"];

#[test]
fn a_failed_canary_costs_no_old_machine_even_if_the_fleet_was_to_shrink() {
    for names in STYLES {
        let mut world = World::steady(&json!({"names": names}));
        world.apply(&json!({"names": names, "count": 2}), BROKEN);
        world.run(300);
        assert_eq!((world.images(), world.launched, world.destroyed.len()), (vec!["first"; 6], 7, 1));
        assert!(
            world.last_error().unwrap().message.starts_with("revision 2 failed, and is rolled back to 1")
        );
    }
}

/// A destroy would leave the name's disks behind.
#[test]
fn a_numbered_member_is_only_ever_replaced_under_its_name() {
    let settings = json!({"repair": {"after": "20s"}});
    let mut world = World { has_disks: true, ..World::steady(&settings) };
    for image in ["second", BROKEN] {
        world.apply(&settings, image);
        world.run(900);
    }
    world.set(0, Condition::Unhealthy("silent".into()));
    world.set(1, Condition::Terminated);
    world.run(900);
    assert_eq!((world.images(), world.fleet().summary().status), (vec!["second"; 6], Status::Steady));
    assert_eq!(world.destroyed, []);
}

#[test]
fn a_canary_must_last_through_its_soak() {
    let mut world = World::steady(&json!({}));
    world.apply(&json!({"rollout": {"soak": "5m", "on_failure": "pause"}}), "second");
    world.run(200);
    world.machines.get_mut(&"web7".into()).unwrap().condition = Condition::Unhealthy("crashed".into());
    world.run(600);
    assert_eq!(
        (world.fleet().summary().status, world.machines.len(), world.destroyed.len()),
        (Status::Paused, 7, 0)
    );
    world.change(FleetChange::Rollback, None).unwrap();
    world.run(60);
    assert_eq!((world.images(), world.last_error()), (vec!["first"; 6], None));
}

#[test]
fn nothing_is_repaired_while_too_many_are_ill_or_the_master_is_down() {
    let mut world = World::steady(&json!({}));
    (0..3).for_each(|which| world.set(which, Condition::Unhealthy("silent".into())));
    world.run(3600);
    let summary = world.fleet().summary();
    assert_eq!((summary.status, world.launched), (Status::Halted, 6));
    assert!(summary.reason.unwrap().starts_with("3 of 6 members are unhealthy"));

    world.set(0, Condition::Healthy);
    world.is_blind = true;
    world.run(3600);
    world.is_blind = false;
    world.run(500);
    assert_eq!(world.launched, 6, "their time starts again");
    world.run(200);
    assert_eq!((world.fleet().summary().status, world.launched), (Status::Steady, 8));
}

#[test]
fn machines_that_keep_failing_are_tried_ever_more_rarely_and_one_at_a_time() {
    let mut world = World::default();
    world.apply(&json!({"count": 50}), BROKEN);
    world.run(6 * 3600);
    assert!((55..=65).contains(&world.launched), "{}", world.launched);
    assert!(world.last_error().unwrap().message.contains("goes on trying"));
}

#[test]
fn the_spread_outlasts_a_rollout_and_scaling_in() {
    for names in STYLES {
        let mut world = World::steady(&json!({"names": names, "count": 12}));
        world.apply(&json!({"names": names, "count": 12}), "second");
        world.run(600);
        world.change(FleetChange::Scale(6), None).unwrap();
        world.run(60);
        let in_zone = |zone| world.machines.values().filter(|it| it.zone == zone).count();
        assert_eq!(([0, 1, 2].map(in_zone), world.images()), ([2; 3], vec!["second"; 6]));
    }
}

#[test]
fn a_fleet_that_is_scaled_in_while_its_first_members_are_ill_repairs_them() {
    let settings =
        json!({"count": 8, "rollout": {"batch": 1}, "repair": {"after": "20s", "at_most": "100%"}});
    let mut world = World::steady(&settings);
    (0..3).for_each(|which| world.set(which, Condition::Unhealthy("silent".into())));
    world.change(FleetChange::Scale(5), None).unwrap();
    world.run(900);
    assert_eq!(
        (world.fleet().summary().status, world.machines.len(), world.launched),
        (Status::Steady, 5, 11)
    );
}

#[test]
fn a_protected_fleet_is_neither_repaired_shrunk_nor_destroyed() {
    for names in STYLES {
        let mut world = World::steady(&json!({"names": names, "protect": true}));
        for change in [FleetChange::Scale(5), FleetChange::Destroy] {
            assert!(world.change(change, None).unwrap_err().is(Code::Protected));
        }
        world.set(0, Condition::Unhealthy("silent".into()));
        world.run(3600);
        assert_eq!((world.fleet().summary().status, world.launched), (Status::Halted, 6));
        world.apply(&json!({"names": names}), "second");
        world.run(600);
        assert_eq!((world.images(), world.last_error()), (vec!["second"; 6], None));
    }
}

impl World {
    /// Gives notice of the first machine, and returns its name.
    fn give_notice(&mut self, reason: Reason, is_proved: bool, is_drained: bool) -> MachineName {
        let name = self.machines.keys().next().unwrap().clone();
        let now = Time(self.now);
        let notice =
            Notice { instance: String::new(), reason, time: now, deadline: Some(Time(self.now + 120_000)) };
        let warning = crate::reconcile::Warning { notice: &notice, size: "small", is_proved, is_drained };
        (0..2).for_each(|_| self.fleet.as_mut().unwrap().take_notice(&name, &warning, now));
        name
    }
}

#[test]
fn a_spot_warning_is_replaced_at_once_elsewhere_and_only_the_cloud_ends_the_machine() {
    for names in STYLES {
        let mut world = World::steady(&json!({"names": names}));
        let name = world.give_notice(Reason::SpotInterruption, false, true);
        world.pass();
        let Submission::Apply(apply) = &world.bus[0] else { panic!("{:?}", world.bus) };
        let asked = json!(apply.machines[0].overrides);
        assert!(
            asked["size"] == json!(["large", "small"]) && asked["zone"] != world.machines[&name].zone,
            "{asked}"
        );
        world.run(7200);
        assert_eq!(
            (world.launched, world.destroyed.len(), world.fleet().summary().status),
            (7, 0, Status::Steady)
        );
        world.machines.get_mut(&name).unwrap().condition = Condition::Terminated;
        world.run(120);
        assert!(
            world.machines.len() == 6 && world.fleet().is_steady() && world.fleet().interrupted.is_empty()
        );
    }
}

#[test]
fn a_false_notice_costs_only_the_machine_that_was_made_for_it() {
    for (names, reason) in STYLES.into_iter().zip([Reason::SpotInterruption, Reason::Maintenance]) {
        let mut world = World::steady(&json!({"names": names}));
        let before: Vec<_> = world.machines.keys().cloned().collect();
        world.give_notice(reason, false, false);
        world.run(900);
        assert_eq!((Vec::from_iter(world.machines.keys().cloned()), world.launched), (before, 7));
    }
}

#[test]
fn maintenance_that_the_cloud_shows_retires_the_machine_once_it_is_replaced() {
    let mut world = World::steady(&json!({"names": "web-{id}"}));
    let name = world.give_notice(Reason::Maintenance, true, false);
    world.run(120);
    assert_eq!((world.destroyed, world.launched), (vec![name], 7));
}

#[test]
fn a_member_that_is_lost_during_a_soak_is_made_again_from_the_proven_revision() {
    for names in STYLES {
        let mut world = World::steady(&json!({"names": names}));
        world.apply(&json!({"names": names, "rollout": {"soak": "1h"}}), "second");
        world.run(30);
        let old = world.images().iter().position(|image| *image == "first").unwrap();
        world.set(old, Condition::Terminated);
        world.run(60);
        let count = |wanted| world.images().iter().filter(|image| **image == wanted).count();
        assert_eq!((count("first"), count("second"), world.launched), (6, 1, 8));
    }
}

#[test]
fn a_member_that_a_person_has_stopped_is_neither_repaired_nor_replaced() {
    for names in STYLES {
        let mut world = World::steady(&json!({"names": names}));
        world.set(0, Condition::Stopped);
        world.run(3600);
        assert_eq!((world.launched, world.fleet().summary().ready), (6, 5));
        world.apply(&json!({"names": names}), "second");
        world.run(900);
        assert!(world.machines.values().any(|it| it.condition == Condition::Stopped));
        assert!(world.last_error().unwrap().is(Code::Stopped));
    }
}

#[test]
fn a_rollback_keeps_the_count_of_today() {
    let mut world = World::steady(&json!({"count": 2}));
    world.apply(&json!({}), "second");
    world.run(300);
    world.change(FleetChange::Rollback, None).unwrap();
    world.run(300);
    assert_eq!(world.images(), ["first"; 6]);
}

#[test]
fn a_new_size_restarts_each_member_once_and_a_bad_one_only_the_canary() {
    for names in STYLES {
        let settings = json!({"names": names, "protect": true, "rollout": {"soak": "1m"}});
        let mut world = World { has_disks: true, ..World::steady(&settings) };
        world.size = Some("medium");
        world.apply(&settings, "first");
        world.run(60);
        assert_eq!(world.restarts, 1, "the canary soaks");
        world.run(600);
        assert_eq!((world.restarts, world.last_error()), (6, None));

        world.size = Some(BROKEN);
        world.apply(&settings, "first");
        world.run(600);
        assert!(
            world.last_error().unwrap().message.starts_with("revision 3 failed, and is rolled back to 2")
        );
        assert!(world.machines.values().all(|it| it.size == "medium" && it.condition == Condition::Healthy));
        assert_eq!((world.restarts, world.launched, world.fleet().is_steady()), (8, 6, true));
    }
}

#[test]
fn a_member_that_a_person_has_stopped_does_not_hold_up_a_scale() {
    let mut world = World::steady(&json!({"count": 3}));
    world.set(1, Condition::Stopped);
    world.change(FleetChange::Scale(2), None).unwrap();
    world.run(60);
    assert_eq!((world.last_error(), &world.destroyed[..]), (None, &["web3".into()][..]));
}

#[test]
fn the_record_of_the_largest_fleet_fits_in_one_message_throughout() {
    let names = format!("{}-{{n:04}}", "a-long-name".repeat(5));
    let settings = json!({"names": names, "count": 2000, "rollout": {"batch": "100%"}});
    let mut world = World::default();
    for image in ["first", "second"] {
        world.apply(&settings, image);
        while world.fleet().waiting_jobs().count() > 0 {
            world.run(5);
            assert!(natron_schemas::codec::encode(world.fleet()).len() < 900 * 1024);
        }
    }
    assert_eq!(world.images(), ["second"; 2000]);
}
