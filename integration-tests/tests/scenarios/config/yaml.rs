use natron_salt_config::yaml;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

const LOADER: &str = "
import json, sys
from salt.utils.yamlloader import safe_load
def load(text):
    try:
        return json.loads(json.dumps({'value': safe_load(text)}, allow_nan=False))
    except Exception:
        return 'refused'
json.dump([load(text) for text in json.load(sys.stdin)], sys.stdout)
";

/// What Salt makes of each document: `{"value": ...}` or `"refused"`.
fn read_by_salt(documents: &[String]) -> Vec<Value> {
    super::ask_salt(LOADER, &json!(documents))
}

fn samples<S: Strategy>(strategy: S, count: usize) -> Vec<S::Value> {
    let mut runner = TestRunner::deterministic();
    (0..count).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect()
}

/// Natron may read what Salt refuses, but whatever Salt reads, Natron must read alike.
fn assert_read_alike(documents: &[String], least_accepted: usize) {
    let accepted: Vec<_> =
        documents.iter().zip(read_by_salt(documents)).filter(|(_, read)| read != "refused").collect();
    assert!(accepted.len() >= least_accepted, "Salt read only {} documents", accepted.len());
    let differing: Vec<_> = accepted
        .into_iter()
        .filter_map(|(text, theirs)| {
            let ours = yaml::parse("text", text).map(|node| node.to_json());
            let alike = ours.as_ref().is_ok_and(|ours| *ours == theirs["value"]);
            (!alike).then(|| {
                format!(
                    "{text:?}: Salt {}, Natron {:?}",
                    theirs["value"],
                    ours.map(|ours| ours.to_string()).map_err(|problem| problem.message)
                )
            })
        })
        .collect();
    assert!(differing.is_empty(), "{}", differing.join("\n"));
}

#[test]
fn scalars_mean_what_they_mean_to_salt() {
    let scalar = prop_oneof![
        "[-+]?[0-9_]{1,5}",
        "[-+]?0[xbo][01a_]{0,3}",
        "[-+]?[0-9_]{0,2}\\.[0-9_]{0,2}([eE][-+]?[0-9])?",
        "[-+]?[0-9]{1,2}(:[0-9]{1,2}){1,2}(\\.[0-9]?)?",
        "(?i-u)(y|n|yes|no|on|off|true|false|null|none|~)",
        "20[0-9]{2}-[01][0-9]-[0-3][0-9]( 12:30:00)?",
    ];
    assert_read_alike(&samples(scalar.prop_map(|scalar| format!("key: {scalar}\n")), 3000), 2500);
}

#[test]
fn documents_mean_what_they_mean_to_salt() {
    let documents = [
        "a: [\n  1,\n  2\n]\n",
        "a:\n  b: [\n    1,\n  ]\n  c: {\n    d: 1\n  }\n",
        "a:\n  b: [1,\n  2,\n3]\n",
        "a:\n  - {b: 1,\n  c: 2}\n",
        "a:\n  b: \"one\n  two\"\n",
        "a:\n  b: 'one\ntwo\n\nthree'\n",
        "a:\n  key: '-----BEGIN\n  abc\n  -----END'\n  other: 1\n",
        "a:\tb\nc: d\t# e\nf: [g,\th]\n",
        "a: b  \n   \nc:   \n  - d  \n",
        "a:\n- b\n-   c: 1\n    d: 2\n",
        "a: |\n  one\n  \ttwo\n\n  three\nb: >-\n  one\n  two\nc: |+\n  one\n\nd: |2\n    one\n",
        "a: |\n  no newline",
        "a: >\n  no newline",
        "a: |\nb: 1\n",
        "a: |\n  text\nb: 1",
        "a: |\n  text\n# comment",
        "a:\n  b: 'it''s\n  \"'\n  c: \"\\\"\n  d\"\n",
        "a: |\n  text\n# comment\nb: 1\n",
        "a: one\n  two\n",
        "a: 'b'#c\n",
        "a: [b]#c\n",
        "a: {b: http://c:80/d, e: [f:g]}\n",
        "a: {b:1, c: 2}\n",
        "a: {'b':1, \"c\":[2]}\n",
        "a: {b, c: }\n",
        "a: [b: 1, c]\n",
        "a: -P -x python3\nb: c#d\ne: ?f\ng: :h\n",
        "a: &x {b: 1}\nc: *x\nd:\n  <<: *x\n  b: 2\n",
        "a: &x.y 1\n",
        "a: &x 1\nb: {c: *x}\nd: [*x,*x]\n",
        "a: &x\nb: *x\n",
        "a: !!str 1\nb: !!int '2'\nc: !!float 3\nd: !!bool yes\ne: !!str\n",
        "? a\n: b\n",
        "80: a\ntrue: b\n~: c\n1.5: d\n",
        "a: \"\\u00fc\\x41\\t\\e\\/\\ \"\nb: 'it''s'\nc: Grüße 🙂\n",
        "a: \"one\\\n  two\"\n",
        "%YAML 1.1\n---\na: 1\n...\n",
        "--- # note\n  a: 1\n  b: 2\n",
        "{\n\t\"a\": {\n\t\t\"b\": [1, 2]\n\t}\n}\n",
        "# only a comment",
        "a:\n# b: 1\n  # c: 2\n    d: 3\n",
        "a: b\u{a0}c\n",
    ];
    assert_read_alike(&documents.map(String::from), documents.len() - 3);
}

#[test]
fn salt_reads_back_what_is_written() {
    let text = prop_oneof![
        any::<String>(),
        "[-+0-9.:_xbe]{0,6}",
        "(?i)(yes|no|on|null|~|<<|=)",
        "[ -~\n\t\r\u{85}]{0,8}",
        "a{1100}"
    ];
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        (-999..999, -20..20)
            .prop_map(|(digits, power)| json!(format!("{digits}e{power}").parse::<f64>().unwrap())),
        text.clone().prop_map(Value::from),
    ];
    let tree = leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((text.clone(), inner), 0..4).prop_map(Value::from_iter),
        ]
    });
    let values = samples(tree, 500);
    let documents: Vec<_> = values.iter().map(yaml::from_json).collect();
    for ((value, document), read) in values.iter().zip(&documents).zip(read_by_salt(&documents)) {
        // Through JSON text on both sides, since serde_json may round the last digit of what it reads.
        let expected: Value = serde_json::from_str(&json!({ "value": value }).to_string()).unwrap();
        assert_eq!(read, expected, "{document}");
    }
}
