//! Plans from given answers, with no bus.

use natron_schemas::{
    Driver, Guards, JobId, TemplateId, Time,
    internal::{
        cloud::{Handover, Listing, Prepared},
        inventory::{Located, NameStatus},
        machine::MachineRecord,
        resolve::{Resolved, Spec},
    },
    query::Difference,
    request::Apply,
};

use super::*;

fn site() -> Site {
    Site { driver: Driver::EC2, provider: "aws".into(), region: "here".into() }
}

fn job() -> JobId {
    "j".parse().unwrap()
}

fn sealed<T>() -> Sealed<T> {
    Sealed::new(String::new(), String::new(), Vec::new())
}

fn prepared() -> Prepared {
    Prepared {
        placement: site().in_account("1"),
        settings: sealed(),
        alike: Digest::of(&"alike"),
        choices: 1,
        batch: 100,
        warnings: Vec::new(),
        image: None,
        pins: Default::default(),
        handover: None,
    }
}

fn draft(names: &[&str], prepared: Result<Prepared, Failure>) -> (Draft, Vec<Unlaunchable>) {
    let spec = |name: &&str| Spec {
        bake: None,
        name: (*name).into(),
        profile: "web".into(),
        site: site(),
        launch: Some(0),
        instance_id: None,
        is_in_group: false,
        enrolment: None,
        requires: Vec::new(),
        on_failure: Default::default(),
        protect: false,
        lifetime: None,
        balancers: Vec::new(),
        ignored: vec!["image".into()],
        overridden: Vec::new(),
        template: TemplateId(Digest::of(name)),
        baseline: sealed(),
        digest: Digest::of(name),
        preview: None,
    };
    let resolved = Resolved {
        machines: names.iter().map(spec).collect(),
        launches: vec![UnpreparedLaunch { site: site(), settings: sealed() }],
        hard_maps_enabled: false,
        warnings: Vec::new(),
    };
    Draft::new(&job(), resolved, vec![prepared])
}

fn instance(name: &str) -> Instance {
    Instance { id: format!("i-{name}"), name: Some(name.into()), ..Instance::default() }
}

fn no_records(names: Vec<MachineName>) -> KnownRecords {
    names.into_iter().map(|name| (name.clone(), Ok(MachineRecord::vacant(name, Time(0))))).collect()
}

/// A plan of machines that the cloud has, and Natron has no record of.
fn existing(names: &[&str]) -> Plan {
    let mut plan = draft(names, Ok(prepared())).0.finish().unwrap();
    for look_up in plan.predict_from_records(no_records(plan.claimed_names())) {
        plan.predict_from_cloud(&look_up, Ok(NameStatus::Namesake(instance(look_up.check.name.as_str()))));
    }
    plan
}

fn replace(plan: &mut Plan, instance: impl Fn(&str) -> Instance, handover: &Handover) {
    let chosen = plan.take_existing();
    let locate = |name: &MachineName| {
        let target = Target {
            name: name.clone(),
            generation: None,
            placement: site().in_account("1"),
            instance: Some(instance(name.as_str())),
            minion: None,
        };
        Located { asked: name.clone(), found: Ok(target) }
    };
    let located = chosen.keys().map(locate).collect();
    let mut successors = Vec::new();
    for (name, replacement) in plan.replacements(chosen, &KnownRecords::new(), located) {
        let mut replacement = replacement.unwrap();
        replacement
            .create
            .inherit(&replacement.old, Prepared { handover: Some(handover.clone()), ..prepared() });
        successors.push((name, replacement.into_create(false)));
    }
    plan.add_successors(successors).unwrap();
}

fn errors(plan: &Plan) -> Vec<Option<Code>> {
    plan.changes().into_iter().map(|change| change.error.map(|error| error.code)).collect()
}

#[test]
fn a_launch_that_cannot_be_prepared_matters_only_if_a_machine_is_missing() {
    let plan = |listed: &[&str]| {
        let (mut draft, mut unlaunchable) =
            draft(&["a", "b"], Err(Failure::new(Code::BadConfig, "no such image")));
        let instances = listed.iter().map(|name| instance(name)).collect();
        draft.keep_or_refuse(
            unlaunchable.remove(0),
            Some(Listing { placement: site().in_account("1"), instances }),
        );
        draft.finish()
    };
    assert_eq!(plan(&["a", "b"]).unwrap().kept_names(), ["a".into(), "b".into()]);
    assert_eq!(plan(&["a"]).err().unwrap().message, "profile web: no such image");
}

#[test]
fn an_executor_cannot_steer_a_launch_to_another_cloud() {
    let placement = Site { driver: "openstack".parse().unwrap(), ..site() }.in_account("1");
    let (mut draft, mut unlaunchable) = draft(&["a"], Ok(Prepared { placement, ..prepared() }));
    draft.keep_or_refuse(unlaunchable.remove(0), None);
    assert_eq!(draft.finish().err().unwrap().code, Code::Forbidden);
}

#[test]
fn each_machine_gets_its_own_drift_less_what_is_ignored() {
    let plan = existing(&["a", "b", "c"]);
    let search = DriftSearch::new(&plan, no_records(plan.kept_names()));
    assert_eq!(search.cloud_questions()[0].instances, ["a", "b", "c"].map(instance));
    let differs = |key: &str| [(key.to_owned(), Some(Difference::new(1, 2)))].into();
    let drift =
        search.conclude(Vec::new(), vec![differs("image"), differs("size"), [("size".into(), None)].into()]);
    assert_eq!(drift, [("b".into(), [("size".into(), Difference::new(1, 2))].into())].into());
}

#[test]
fn a_replacement_that_would_lose_a_disk_is_refused() {
    let disk = serde_json::from_value(serde_json::json!({"kind": "volume", "id": "vol-1"})).unwrap();
    let mut plan = existing(&["a"]);
    replace(&mut plan, instance, &Handover { lost: vec![disk], ..Handover::default() });
    assert_eq!(errors(&plan), [Some(Code::WouldLoseData)]);
}

#[test]
fn a_tag_protects_a_machine_with_no_record_and_the_others_get_a_canary() {
    let guarded = |name: &str| Instance {
        guards: Guards { protected: name == "a", ..Guards::default() },
        ..instance(name)
    };
    let request = Submission::Apply(Apply::new(job(), Vec::new()));
    let mut plan = existing(&["a", "b", "c"]);
    replace(&mut plan, guarded, &Handover::default());
    assert!(plan.recorded_ends(&request).is_empty());
    plan.spare_guarded(&request, KnownRecords::new());
    plan.split_into_batches(&request).unwrap();
    assert_eq!(errors(&plan), [Some(Code::Protected), None, None]);
    assert_eq!(plan.creates().map(|(_, create)| create.batch).collect::<Vec<_>>(), [Some(0), Some(1)]);
    assert_eq!(errors(&plan.for_running(&request).unwrap()), [Some(Code::Protected)]);
}
