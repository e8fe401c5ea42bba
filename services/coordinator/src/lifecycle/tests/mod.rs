//! Random runs of the three state machines together, on a bus that repeats, reorders and loses messages.

mod workers;
mod world;

use std::collections::BTreeSet;

use natron_schemas::{
    Code, Digest, Failure, Instance, Placement, TemplateId,
    event::Kind,
    internal::{
        cloud::CloudCommand,
        fact::{Fact, LaunchFact, MachineFact, Order},
        machine::Phase,
        resolve::OnFailure,
    },
};
use proptest::prelude::*;

use self::world::{Fate, Move, World};
use crate::record::{Command, Effect};

/// One that launches and enrols nothing.
pub fn order(job: &str, placement: Placement) -> Order {
    Order {
        job: job.parse().unwrap(),
        actor: None,
        profile: "web".into(),
        placement,
        launch: None,
        enrolment: None,
        template: TemplateId(Digest::of(&job)),
        on_failure: OnFailure::Keep,
        requires: Vec::new(),
        again: false,
        held: false,
        master_instance: None,
        choice: 0,
        launched: false,
        owner: Default::default(),
        protect: false,
        lifetime: None,
        replaces: None,
        balancers: Vec::new(),
        checks_health: false,
        source: None,
        update: None,
        spare: None,
        image: None,
    }
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let fate = prop_oneof![16 => Just(Fate::Once), 3 => Just(Fate::Repeated), 1 => Just(Fate::Lost)];
    let one = prop_oneof![
        120 => (any::<usize>(), fate, any::<u8>()).prop_map(|(which, fate, luck)| Move::Deliver { which, fate, luck }),
        5 => (1u8..16, any::<bool>(), any::<bool>(), any::<bool>())
            .prop_map(|(names, deploy, rolls_back, in_order)| Move::Create { names, deploy, rolls_back, in_order }),
        3 => (1u8..16, any::<bool>()).prop_map(|(names, in_order)| Move::Destroy { names, in_order }),
        2 => (1u8..16).prop_map(Move::Replace),
        1 => (1u8..16, any::<bool>()).prop_map(|(names, protect)| Move::Protect(names, protect)),
        2 => any::<usize>().prop_map(Move::Cancel),
        1 => any::<usize>().prop_map(Move::KillInstance),
        1 => any::<u8>().prop_map(Move::Sweep),
        3 => Just(Move::PassAMinute),
    ];
    prop::collection::vec(one, 0..600)
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    /// `World` itself checks each move: one living instance per name, and no termination that nobody asked for.
    #[test]
    fn whatever_happens_every_job_ends_and_nothing_is_left_behind(moves in moves()) {
        let mut world = World::default();
        moves.into_iter().for_each(|one| world.make(one));
        world.calm_down();
        world.assert_settled();

        world.make(Move::Protect(15, false));
        world.make(Move::Destroy { names: 15, in_order: false });
        world.calm_down();
        world.assert_settled();
        prop_assert!(world.cloud.living().all(|instance| world.was_left_to_the_user(&instance.id)));
        prop_assert!(world.cloud.keys.keys().all(|name| world.was_told_of_key(name)));
    }
}

fn create(names: u8) -> Move {
    Move::Create { names, deploy: true, rolls_back: false, in_order: false }
}

#[test]
fn alike_machines_share_one_launch_and_become_ready() {
    let mut world = World::default();
    world.make(create(15));
    world.calm_down();
    assert_eq!(world.outcomes(0), [Kind::Ready; 4]);
    assert_eq!((world.cloud.launches.len(), world.cloud.keys.len()), (1, 4));
}

/// The name of a message's innermost variant.
fn kind_of(message: &Effect) -> String {
    match message {
        Effect::Fact(Fact::Machine(_, fact)) => match &**fact {
            MachineFact::Answer { answer, .. } => variant(answer),
            fact => variant(fact),
        },
        Effect::Fact(Fact::Launch(_, fact)) => variant(fact),
        Effect::Fact(Fact::Job(_, fact)) => variant(fact),
        Effect::Command(Command::Cloud(command)) => variant(command),
        Effect::Command(Command::Registrar(command)) => variant(command),
        Effect::Command(command) => variant(command),
        Effect::Enqueue(_) => "Enqueue".into(),
        Effect::Event(_) | Effect::Tell(_) | Effect::Resubmit(_) => unreachable!(),
    }
}

fn variant(value: &impl std::fmt::Debug) -> String {
    format!("{value:?}").chars().take_while(char::is_ascii_alphabetic).collect()
}

#[test]
fn losing_any_one_message_costs_at_most_two_minutes() {
    let in_order = Move::Create { names: 7, deploy: true, rolls_back: false, in_order: true };
    let mut kinds = BTreeSet::new();
    for position in 0..80 {
        let mut world = World::default();
        world.make(in_order.clone());
        kinds.extend(world.run_losing(position).as_ref().map(kind_of));
        assert_eq!(world.outcomes(0), [Kind::Ready; 3], "message {position}");
        world.make(Move::Destroy { names: 7, in_order: true });
        kinds.extend(world.run_losing(position).as_ref().map(kind_of));
        assert_eq!(world.outcomes(1), [Kind::Destroyed; 3], "message {position}");

        world.make(in_order.clone());
        (0..12).for_each(|_| world.deliver_next());
        world.make(Move::Cancel(2));
        kinds.extend(world.run_losing(position).as_ref().map(kind_of));
        assert_eq!(world.outcomes(2)[1..], [Kind::Failed; 2], "message {position}");
        world.assert_settled();
    }
    let expected = "Admit Balanced Destroy Drained Enqueue Enrol Enrolled Healthy Invite KeyRemoved Launch Launched LookUp LookedUp \
                    Member Release RemoveKey Replied Running Settled Start Started Terminate Terminated Withdraw";
    assert_eq!(Vec::from_iter(kinds).join(" "), expected);
}

#[test]
fn a_cancel_or_destroy_at_every_moment_leaves_nothing_half_made() {
    let mut interrupted_in = BTreeSet::new();
    for interruption in [Move::Cancel(0), Move::Destroy { names: 1, in_order: false }] {
        for moment in 0..20 {
            let mut world = World::default();
            world.make(create(1));
            (0..moment).for_each(|_| world.deliver_next());
            interrupted_in.extend(world.machines.values().map(|machine| machine.phase().name()));
            world.make(interruption.clone());
            world.calm_down();
            world.assert_settled();
            let was_spared = world.outcomes(0) == [Kind::Ready]
                && (moment == 0 || matches!(interruption, Move::Cancel(_)));
            assert_eq!(
                (world.cloud.living().count(), world.cloud.keys.len()),
                (was_spared.into(), was_spared.into())
            );
        }
    }
    assert_eq!(interrupted_in, ["checking", "queued", "launching", "starting", "enrolling", "ready"].into());
}

#[test]
fn an_instance_that_arrives_after_its_launch_was_rejected_is_terminated() {
    let mut world = World::default();
    world.make(create(1));
    let launch = world.run_until_launch();
    let failure = Failure::new(Code::Cloud("InsufficientInstanceCapacity".into()), "none left");
    world.apply(Fact::Launch(launch.id.clone(), LaunchFact::Rejected { failure, capacity: true }));
    world.calm_down();
    assert_eq!(world.outcomes(0), [Kind::Ready]);

    let late = Instance { id: "i-late".into(), ..Default::default() };
    world.apply(Fact::Launch(launch.id, LaunchFact::Launched(vec![late])));
    let [Effect::Command(Command::Cloud(command))] = &world.bus[..] else { panic!("{:?}", world.bus) };
    assert!(matches!(&**command, CloudCommand::Terminate(terminate) if terminate.instance.id == "i-late"));
}

#[test]
fn a_launch_that_never_settles_ends_its_job_but_keeps_the_name() {
    let mut world = World::default();
    world.make(create(1));
    let launch = world.run_until_launch();
    for _ in 0..61 {
        world.make(Move::PassAMinute);
        while world.bus.iter().any(|message| matches!(message, Effect::Fact(_))) {
            world.bus.retain(|message| matches!(message, Effect::Fact(_)));
            world.deliver_next();
        }
    }
    let error = world.events.iter().find_map(|event| event.error.as_ref()).unwrap();
    assert!(error.is(Code::Timeout) && error.message.contains("whether it has launched"), "{error}");
    assert!(world.machines.values().all(|machine| machine.phase() == Phase::Launching(launch.id.clone())));

    world.calm_down();
    assert_eq!((world.cloud.instances.len(), world.cloud.living().count()), (1, 0));
}

/// Every change of phase that seeded runs reach.
#[test]
fn generated_files_have_the_state_diagram() {
    use proptest::{strategy::ValueTree, test_runner::TestRunner};

    let mut runner = TestRunner::deterministic();
    let mut changes = BTreeSet::new();
    for _ in 0..400 {
        let mut world = World::default();
        moves().new_tree(&mut runner).unwrap().current().into_iter().for_each(|one| world.make(one));
        world.calm_down();
        changes.extend(world.transitions.into_iter().filter(|(from, to)| from != to));
    }
    let arrow =
        |(from, to): (&str, &str)| format!("    {} --> {}\n", from.replace('-', "_"), to.replace('-', "_"));
    let arrows: String = changes.into_iter().map(arrow).collect();

    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/architecture.md");
    let page = std::fs::read_to_string(path).unwrap();
    let (before, rest) = page.split_once("stateDiagram-v2\n").unwrap();
    let (drawn, after) = rest.split_once("```").unwrap();
    match std::env::var_os("NATRON_REGENERATE") {
        Some(_) => std::fs::write(path, format!("{before}stateDiagram-v2\n{arrows}```{after}")).unwrap(),
        None => assert_eq!(drawn, arrows, "the diagram has drifted: run `make schemas`"),
    }
}
