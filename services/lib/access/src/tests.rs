#![allow(clippy::unwrap_used)]

use serde_json::json;

use super::*;

fn team() -> Access {
    let rules = json!([
        {"who": ["root", "group:ops"], "may": "all"},
        {"who": "ci", "may": "read, create, destroy, act", "profiles": "dev-*", "names": ["dev-*"], "at_most": "3"},
        {"who": ["ci"], "may": ["create"], "profiles": ["gpu"], "overrides": ["size"], "at_most": 1},
        {"who": ["*"], "may": ["read"]},
        {"who": ["rule:heal"], "may": ["create"]},
    ]);
    Access::read(Some(&rules)).unwrap()
}

fn create(name: &str, profile: &str, overrides: &[&str]) -> Operation {
    let overrides = overrides.iter().map(|key| key.to_string()).collect();
    Operation { overrides, ..Operation::on(Right::Create, name, Some(profile)) }
}

fn refusal(who: &str, operation: Operation) -> String {
    team()
        .check(&Actor::named(who), &[operation], Approval::None)
        .err()
        .map(|failure| failure.message)
        .unwrap_or_default()
}

#[test]
fn one_rule_must_allow_the_whole_of_an_operation() {
    assert_eq!(refusal("ci", create("dev-1", "dev-small", &["grains"])), "");
    assert_eq!(refusal("ci", create("g1", "gpu", &["size"])), "");
    assert_eq!(
        refusal("ci", create("dev-1", "dev-small", &["size", "provider"])),
        "ci may not create dev-1: access rule 2 (who: ci) does not have `size`, `provider` in `overrides`; \
         access rule 3 (who: ci) allows only the profiles gpu, not dev-small"
    );
    assert!(
        refusal("ci", Operation::on(Right::Destroy, "db", Some("dev-small")))
            .ends_with("only the names dev-*")
    );
    assert!(refusal("ci", Operation::on(Right::Destroy, "dev-1", None)).ends_with("not a machine with none"));
    let act = |action: &str| Operation {
        action: Some(action.into()),
        ..Operation::on(Right::Act, "dev-1", Some("dev-a"))
    };
    assert_eq!(refusal("ci", act("stop")), "");
    assert!(refusal("ci", act("rename")).ends_with("does not have `rename` in `actions`"));
}

#[test]
fn a_wildcard_stands_for_people_and_automation_is_bound_only_if_named() {
    let may = |who: &str, right| team().check_right(&Actor::named(who), right).is_ok();
    assert!(may("someone", Right::Read) && !may("someone", Right::Create) && !may("anonymous", Right::Read));
    assert!(may("rule:other", Right::Destroy) && may("fleet:web", Right::Destroy));
    assert!(may("rule:heal", Right::Create) && !may("rule:heal", Right::Destroy));
    let member =
        team().trimmed(Actor { name: "ada".into(), aliases: vec!["group:ops".into(), "group:x".into()] });
    assert_eq!(member.aliases, ["group:ops"]);
    assert!(!team().limits(&member) && team().limits(&Actor::named("ada")));
    assert!(!Access::default().limits(&Actor::default()));
}

#[test]
fn at_most_counts_what_its_rule_covers_once() {
    let access = team();
    let ci = Actor::named("ci");
    let fits = |wanted: &[Operation], held: &[Operation]| {
        let held: Vec<_> = held.iter().filter_map(Operation::holding).collect();
        access.check(&ci, wanted, Approval::None).unwrap().iter().all(|limit| limit.check(&ci, &held).is_ok())
    };
    let dev = |number: u8| create(&format!("dev-{number}"), "dev-small", &[]);
    let fleet = |count| Operation { fleet: Some("f".into()), count, ..dev(0) };
    assert!(fits(&[dev(2), dev(3)], &[dev(1), dev(2), create("g1", "gpu", &[])]));
    assert!(!fits(&[dev(3), dev(4)], &[dev(1), dev(2)]));
    assert!(!fits(&[create("g2", "gpu", &[])], &[create("g1", "gpu", &[])]));
    assert!(fits(&[fleet(2)], &[dev(1), fleet(1)]) && !fits(&[fleet(3)], &[dev(1), fleet(1)]));
    // Someone who is over the limit can still scale in.
    assert!(fits(&[fleet(5)], &[fleet(9)]));
}

#[test]
fn a_slip_is_refused_and_never_widens_a_rule() {
    for (written, cause) in [
        (json!(null), "it is empty"),
        (json!({"who": "ci", "may": "all"}), "a list of rules"),
        (json!([{"who": "ci", "may": "all", "profile": "dev"}]), "rule 1: `profile` is no setting"),
        (json!([{"who": "ci", "may": "all", "names": null}]), "`names` has an empty entry"),
        (json!([{"who": "ci", "may": "all", "at_most": null}]), "a number of machines"),
        (json!([{"who": [{"group": "ops"}], "may": "all"}]), "with no space"),
        (json!([{"who": "ci, cd", "may": "all"}]), "as a list"),
        (json!([{"who": "ci", "may": ["delete"]}]), "`delete` is no right"),
        (json!([{"who": "ci", "may": ["admin"], "at_most": 1}]), "cannot be limited"),
    ] {
        let refused = Access::read(Some(&written)).unwrap_err().message;
        assert!(refused.contains(cause), "{refused}");
    }
    let limited = Access::read(Some(&json!([{"who": "ci", "may": "all", "names": "dev-*"}]))).unwrap();
    assert!(limited.check_right(&Actor::named("ci"), Right::Admin).is_err());
}
