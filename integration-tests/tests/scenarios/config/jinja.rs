use natron_salt_config::{jinja, yaml};
use serde_json::json;

const RENDERER: &str = "
import json, sys
from salt.utils.templates import render_jinja_tmpl
from salt.utils.yamlloader import safe_load
folder, templates = json.load(sys.stdin)
context = {'opts': {'site': 'dub'}, 'saltenv': None}
json.dump([safe_load(render_jinja_tmpl(text, context, tmplpath=folder + '/map')) for text in templates], sys.stdout)
";

#[test]
fn the_idioms_of_maps_render_as_in_salt() {
    let templates = [
        "{% import_yaml 'sites.yml' as sites %}a: {{ sites.dub.zones }}",
        "{%- load_yaml as own -%}\nb: [1, x]\n{%- endload -%}\na: {{ own.b | json }}",
        "{% raw %}a: '{% endload %}'{% endraw %}",
        "{% set l = [] %}{% for n in range(3) %}{% do l.append('w' ~ n) %}{% endfor %}a: {{ l }}\nb: {{ l | join('-') }}{{ l[-1] }}",
        "{% set l = [1] %}{% set _ = l.extend([2]) %}{% if l.append(3) %}{% endif %}a: {{ l | yaml }}\nb: {{ l | length }}",
        "{% set d = {'a': 1} %}{% do d.update({'b': [2], 'a': 3}) %}{% for k, v in d.items() %}{{ k }}: {{ v }}\n{% endfor %}",
        "a: w{{ '%02d' % 3 }}\nb: {{ '%s-%s' % ('x', 1) }}",
        "a: w{{ '{:02d}'.format(3) }}{{ '{}-{n}'.format(1, n=2) }}",
        "{% for n in [1] %}{% set x = 'w%d' % (n + 1) %}a: {{ x ~ '%s' % opts.site | upper ~ 5 % 3 }} '%s' % n{% endfor %}",
        "a: w{{ (3 | string).zfill(2) }}",
        "a: {{ 'a,b'.split(',') }}\nb: {{ 'a-b'.replace('-', '_').upper() }}\nc: {{ 'abc'[1:] }}",
        "a: {{ {'x': True, 'y': ['no', 1.5]} }}\nb: {{ 7 // 2 }} {{ 7 / 2 }} {{ 2 ** 3 }}",
        "a: {{ opts.get('nothing', 'x') }}{{ opts['site'] }}{{ nobody | default('y') }}{{ nobody is defined }}",
        "{% macro node(n) %}\n  - w{{ n }}\n{%- endmacro %}a:{% for n in [1, 2] %}{{ node(n) }}{% endfor %}",
        "a:\n{% for n in range(1, 9, 2) if n != 3 %}{% if n > 6 %}{% break %}{% endif %}  - {{ loop.cycle('x', 'y') }}{{ n }}\n{% endfor %}",
        "a: {{ 'a b' | regex_replace('(a) ', '\\\\1-') }}\nb: {{ 'yes' | to_bool }}\nc: {{ 'x: y' | yaml_dquote }}\nd: {{ 'x' | base64_encode }}",
        "a: {{ [3, 1, 3] | unique | sort | list }}\nb: {{ [1, 2] | max }}\nc: {{ {'k': 'v'} | tojson }}",
        "{% set ns = namespace(n=0) %}{% for _ in 'abc' %}{% set ns.n = ns.n + 1 %}{% endfor %}a: {{ ns.n }}",
        "a:\n  {{ {'b': {'c': 1}} | yaml(False) | indent(2) }}",
    ];
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("sites.yml"), "dub: {zones: [a, b]}").unwrap();
    let options = jinja::Options { folder: Some(folder.path()), lenient: false };
    let mut differing = Vec::new();
    for (template, theirs) in
        templates.iter().zip(super::ask_salt(RENDERER, &json!([folder.path(), templates])))
    {
        let rendered = jinja::render("map", template, &json!({"opts": {"site": "dub"}}), options);
        match rendered.and_then(|text| yaml::parse("map", text)).map(|node| node.to_json()) {
            Ok(ours) if ours == theirs => {}
            ours => differing.push(format!("{template:?}: Salt {theirs}, Natron {ours:?}")),
        }
    }
    assert!(differing.is_empty(), "{}", differing.join("\n"));
}
