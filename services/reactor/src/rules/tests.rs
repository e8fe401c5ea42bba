use natron_schemas::{Failure, Time};
use serde_json::{Value, json};

use super::*;
use crate::{DryRun, Verdict};

fn files(text: &str) -> Files {
    Files([("a.conf".into(), Ok(text.into()))].into())
}

fn event(value: Value) -> Trigger {
    Trigger::imagined("t".into(), json!({"id": "m", "x": value}), Some("m".into()))
}

/// The settings of the one action, for an event whose `data.x` is `value`.
fn render(action: &str, value: impl Into<Value>) -> Result<Value, Failure> {
    let rules = Rules::default().reloaded(&files(&format!("r:\n  on: t\n  do:\n    - {action}\n")));
    assert!(rules.problems.is_empty(), "{:?}", rules.problems);
    let plan = rules.get("r").unwrap().react(&event(value.into()), Time::now())?.unwrap().plan;
    Ok(json!(plan.0[0].action).as_object().unwrap().values().next().unwrap().clone())
}

fn verdicts(dry_run: &mut DryRun, trigger: &Trigger) -> String {
    let words = dry_run.play(trigger).into_iter().map(|outcome| match outcome.verdict {
        Verdict::Counts { count, .. } => format!("counts {count}"),
        Verdict::Waits { .. } => "waits".into(),
        Verdict::CallsOff { .. } => "calls off".into(),
        Verdict::Fires { .. } => "fires".into(),
        Verdict::Skipped => "skipped".into(),
        Verdict::Dropped { error } | Verdict::Fails { error } => error.code.to_string(),
    });
    words.collect::<Vec<_>>().join(" ")
}

#[test]
fn an_event_cannot_widen_a_name_a_target_or_a_subject() {
    let actions = [
        r#"provision: {profile: p, names: ["w-{{ data.x }}"]}"#,
        r#"provision: {profile: "{{ data.x }}", names: w}"#,
        r#"destroy: {names: "{{ data.x }}"}"#,
        r#"action: {action: stop, names: ["{{ data.x }}"]}"#,
        r#"salt: {target: "{{ data.x }}", function: test.ping}"#,
        r#"salt: {target: "{{ data.x }}*", function: test.ping}"#,
        r#"salt: {target: "G@role:{{ data.x }}", target_type: compound, function: test.ping}"#,
        r#"publish: {subject: "app.{{ data.x }}"}"#,
    ];
    let hostile =
        json!(["*", "a?", "[a]", "a,b", "a or b", "a\nb", "", "../a", ">", null, {"a": 1}, ["*"], []]);
    for action in actions {
        assert!(render(action, "web-1").is_ok(), "{action}");
        for value in hostile.as_array().unwrap() {
            let refusal = render(action, value.clone()).expect_err(&format!("{action} took {value}"));
            assert!(refusal.message.starts_with("a.conf:4: "), "{refusal}");
        }
    }
}

#[test]
fn an_event_gives_a_list_of_names_only_where_the_rule_has_left_the_whole_list_to_it() {
    let both = json!(["a", "b"]);
    assert_eq!(render(r#"destroy: {names: "{{ data.x }}"}"#, both.clone()).unwrap()["names"], both);
    for action in
        [r#"destroy: {names: ["{{ data.x }}"]}"#, r#"salt: {target: ["{{ data.x }}"], function: f}"#]
    {
        assert!(render(action, both.clone()).unwrap_err().message.contains("where the rule has one name"));
    }
}

#[test]
fn the_rule_itself_may_write_globs_and_lists() {
    let target = |target: &str, value: Value| {
        render(&format!("salt: {{function: f, {target}}}"), value).unwrap()["target"].clone()
    };
    let expression =
        |expression: &str, kind: &str| json!({"expression": {"expression": expression, "kind": kind}});
    assert_eq!(target(r#"target: "{{ data.x }}-*""#, json!("web")), expression("web-*", "glob"));
    assert_eq!(
        target(r#"target: "^{{ data.x }}.*", target_type: pcre"#, json!("a.b")),
        expression(r"^a\.b.*", "pcre")
    );
    assert_eq!(target(r#"target: "{{ sender }}""#, json!(0)), json!({"minions": ["m"]}));
    assert_eq!(target(r#"target: [007, "{{ data.x }}"]"#, json!(1)), json!({"minions": ["007", "1"]}));
}

#[test]
fn values_keep_their_type_and_are_not_rendered_twice() {
    let publish = r#"publish: {subject: s, data: {whole: "{{ data.x }}", text: "<{{ data.x }}>"}}"#;
    assert_eq!(render(publish, 3).unwrap()["data"], json!({"whole": 3, "text": "<3>"}));
    let sly = "{{ 6 * 7 }}\"}\nevil: 1";
    assert_eq!(render(publish, sly).unwrap()["data"], json!({"whole": sly, "text": format!("<{sly}>")}));
    let whole_event = json!({"rule": "r", "tag": "t", "sender": "m", "data": {"id": "m", "x": 1}});
    assert_eq!(render("publish: {subject: s}", 1).unwrap()["data"], whole_event);
    for missing in ["{{ data.y }}", "a{{ data.y }}", "{{ data.y.z }}"] {
        let refusal = render(&format!("publish: {{subject: s, data: '{missing}'}}"), 1).unwrap_err();
        assert!(refusal.message.contains("the event has no `data.y"), "{missing}: {refusal}");
    }
}

#[test]
fn an_event_stays_one_value_in_urls_headers_and_arguments() {
    let webhook = r#"webhook: {url: "http://h/{{ data.x }}?q={{ data.x | urlencode }}"}"#;
    assert_eq!(render(webhook, "a/b&c#").unwrap()["url"], "http://h/a%2Fb%26c%23?q=a%2Fb%26c%23");
    assert!(render(webhook, "..").is_err());

    let header = r#"webhook: {url: "http://h", headers: {A: "{{ data.x }}", B: "sdb://env/B"}}"#;
    assert_eq!(render(header, 1).unwrap()["headers"], json!({"A": "1", "B": "sdb://env/B"}));
    assert!(render(header, "sdb://env/KEY").is_err() && render(header, "a\r\nB: b").is_err());

    let state = r#"salt: {target: m, function: state.apply, args: ["{{ data.x }}", "saltenv={{ sender }}"]}"#;
    assert_eq!(render(state, "web").unwrap()["args"], json!(["web", "saltenv=m"]));
    for keywords in [json!("pillar={}"), json!("{__kwarg__: true}"), json!({"__kwarg__": true})] {
        assert!(render(state, keywords).is_err());
    }

    let shell =
        |word: &str| render(&format!("salt: {{target: m, function: cmd.run, args: 'ls {word}'}}"), "a; b");
    assert!(shell("{{ data.x }}").unwrap_err().message.contains("| quote"));
    assert_eq!(shell("{{ data.x | quote }}").unwrap()["args"], json!(["ls 'a; b'"]));
}

#[test]
fn each_mistake_names_its_line_and_spares_the_other_rules() {
    let mistakes = [
        ("limit: often", "5 per 10m"),
        ("limt: 1 per 1m", "did you mean `limit`"),
        ("when: data.id ==", "syntax error"),
        ("when: # sender == 'monitor'", "`when` is empty"),
        ("when: date.id", "no variable `date`"),
        ("debounce: {key: data.id, for: 1m}", "same for every event"),
        ("max_age: 2 fortnights", "30s, 10m"),
        ("on: natron/vanishd", "Natron has no event"),
        ("do: []", "`do` is empty"),
        ("do: [{provison: {}}]", "did you mean `provision`"),
        ("do: [{provision: {profile: p}}]", "needs `names`"),
        ("do: [{provision: {profile: p, names: w, overrides: '{{ data }}'}}]", "should be a mapping"),
        ("do: [{destroy: {names: 'web*'}}]", "not a usable machine name"),
        ("do: [{salt: {target: m, function: '{{ data.f }}'}}]", "cannot come from an event"),
        ("do: [{salt: {target: m, function: f, target_type: globe}}]", "one of glob"),
        ("do: [{publish: {subject: natron.v1.request.destroy}}]", "Natron's"),
        ("do: [{webhook: {url: 'http://h{{ data.x }}/'}}]", "must name its host"),
        ("do: [{webhook: {url: 'file:///etc/passwd'}}]", "http://"),
    ];
    for (line, expected) in mistakes {
        let rest =
            ["on: t", "do: {publish: {subject: s}}"].into_iter().filter(|other| other[..3] != line[..3]);
        let good = "good: {on: t, do: {publish: {subject: s}}}";
        let rest = rest.collect::<Vec<_>>().join("\n  ");
        let rules = Rules::default().reloaded(&files(&format!("{good}\nbad:\n  {line}\n  {rest}\n")));
        let problem = rules.problems.first().expect(line).to_string();
        assert!(
            problem.starts_with("a.conf:3: rule `bad`") && problem.contains(expected),
            "{line}: {problem}"
        );
        assert_eq!(rules.names().collect::<Vec<_>>(), ["good"]);
    }
}

#[test]
fn a_broken_edit_leaves_the_last_good_rule_and_a_removal_does_not() {
    let rules = Rules::default().reloaded(&files("r: {on: t, do: {publish: {subject: s}}}"));
    for broken in ["r: {on: t}", "r: {on: ["] {
        let rules = rules.reloaded(&files(broken));
        assert_eq!((rules.names().count(), rules.problems.len()), (1, 1));
    }
    assert_eq!(rules.reloaded(&files("# nothing")).names().count(), 0);
}

#[test]
fn a_minion_cannot_pose_as_natron() {
    let rules = Rules::default().reloaded(&files("r: {on: natron/*, do: {destroy: {names: w}}}"));
    let own = Trigger::imagined("natron/vanished".into(), json!({}), None);
    assert!(
        rules.listen_for(&own) && !rules.listen_for(&Trigger { source: crate::trigger::Source::Salt, ..own })
    );
}

#[test]
fn when_debounce_and_limit_apply_in_that_order() {
    let rule = r#"r: {on: t, when: data.x.key, debounce: {key: "{{ data.x.key }}", for: 1m}, limit: 2 per 10s,
                      do: {publish: {subject: s}}}"#;
    let rules = Rules::default().reloaded(&files(rule));
    let mut dry_run = DryRun::new(&rules);
    let mut at = |second: u64, key: Value| {
        let identity = natron_schemas::Digest::of(&(second, &key));
        let trigger = Trigger { time: Time(second * 1000), identity, ..event(json!({"key": key})) };
        verdicts(&mut dry_run, &trigger)
    };
    assert_eq!(at(0, Value::Null), "skipped");
    assert_eq!(at(1, json!("a")), "fires");
    assert_eq!(at(1, json!("a")), "fires", "a second delivery is the same firing");
    assert_eq!(at(2, json!("a")), "debounce");
    assert_eq!(at(3, json!("b")), "fires");
    assert_eq!(at(4, json!("c")), "limit");
    assert_eq!(at(11, json!("c")), "fires", "what the limit stopped does not count as a repeat");
    assert_eq!(at(60, json!("a")), "debounce");
    assert_eq!(at(61, json!("a")), "fires");
}

/// The verdicts on each event, which is `SECOND TAG SENDER`.
fn play(rule: &str, events: &[&str]) -> Vec<String> {
    let rules = Rules::default().reloaded(&files(&format!("r: {{{rule}, do: {{publish: {{subject: s}}}}}}")));
    assert!(rules.problems.is_empty(), "{:?}", rules.problems);
    let mut dry_run = DryRun::new(&rules);
    let verdict = |line: &&str| {
        let [second, tag, sender] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let time = Time(1_800_000_000_000 + second.parse::<u64>().unwrap() * 1000);
        verdicts(
            &mut dry_run,
            &Trigger { time, ..Trigger::imagined(tag.into(), json!({}), Some(sender.into())) },
        )
    };
    events.iter().map(verdict).collect()
}

#[test]
fn after_counts_each_key_in_a_sliding_window_and_starts_again_when_it_has_fired() {
    let rule = "on: t, after: {count: 3, within: 10s, key: '{{ sender }}'}";
    let verdicts = play(rule, &["0 t a", "1 t b", "5 t a", "10 t a", "11 t a", "12 t a"]);
    assert_eq!(verdicts, ["counts 1", "counts 1", "counts 2", "counts 2", "fires", "counts 1"]);
}

#[test]
fn unless_fires_for_a_silent_key_alone_and_a_heartbeat_starts_the_time_anew() {
    let rule = "on: down, unless: {on: up, within: 10s, key: '{{ sender }}'}";
    let verdicts = play(rule, &["0 down a", "0 down b", "9 up a", "9 down b", "10 other a", "99 up b"]);
    assert_eq!(verdicts, ["waits", "waits", "calls off", "waits", "fires", ""]);
    let verdicts =
        play("on: beat, unless: {on: beat, within: 10s}", &["0 beat a", "9 beat b", "18 x a", "19 x a"]);
    assert_eq!(verdicts, ["waits", "waits", "", "fires"]);
}

#[test]
fn a_rule_keeps_the_keys_that_it_has_when_it_is_flooded() {
    let flood = Vec::from_iter((0..40_000).chain([0]).map(|number| format!("0 t k{number}")));
    let flood = Vec::from_iter(flood.iter().map(String::as_str));
    let verdicts = play("on: t, after: {count: 2, within: 10s, key: '{{ sender }}'}", &flood);
    let kept = verdicts.iter().take_while(|verdict| *verdict == "counts 1").count();
    assert!(kept > 25_000 && verdicts[39_999] == "memory_full" && verdicts[40_000] == "fires", "{kept}");
    assert_eq!(
        play("on: t, after: {count: 2, within: 1s, key: '{{ sender * 300 }}'}", &["0 t a"]),
        ["bad_event"]
    );
}

#[test]
fn a_minion_cannot_pass_for_a_hook() {
    let rules = Rules::default().reloaded(&files("r: {on: hook/*, do: {publish: {subject: s}}}"));
    let posted = Trigger::imagined("hook/deploy".into(), json!({}), None);
    assert!(
        rules.listen_for(&posted)
            && !rules.listen_for(&Trigger { source: crate::trigger::Source::Salt, ..posted })
    );
}
