use natron_schemas::{Code, SecretSource};
use serde_json::json;

use super::*;

#[test]
fn a_request_reaches_no_credential_endpoint_or_file_of_the_server() {
    let etc = Etc::with_profile("file_map: {ops.pem: /root/key}");
    etc.write("cloud", "env: {driver: env}").write("cloud.deploy.d/own.sh", "true");
    let own = etc.path("ops.pem").display().to_string();
    let keys = "id key role_arn external_id endpoint service_url driver ssh_host ssh_gateway ssh_agent natron extends \
                ssh_gateway_private_key known_hosts_file deploy_scripts_search_path include anything script os \
                userdata_file private_key master_sign_pub_file win_installer";
    let single = keys.split_whitespace().map(|key| json!({ key: own }));
    let others = [
        json!({"script": "own"}),
        json!({"file_map": {&own: "/tmp/x"}}),
        json!({"file_map": {"ops.pem": "/tmp/x"}}),
        json!({"grains": {"deep": ["sdb://env/HOME"]}}),
        json!({"variables": {"a": "sdb://env/HOME"}}),
        json!({"defaults": {"ssh_host": "elsewhere"}}),
        json!({"defaults": {"userdata_file": own}}),
        json!({"balancers": [{"salt": {"target": "*", "join": "wipe", "leave": "wipe"}}]}),
        json!({"defaults": {"balancers": {"salt": {"target": "*", "join": "wipe", "leave": "wipe"}}}}),
    ];
    for overrides in single.chain(others) {
        assert_eq!(
            etc.web1(overrides.clone()).err().map(|failure| failure.code),
            Some(Code::Forbidden),
            "{overrides}"
        );
    }
}

#[test]
fn a_template_in_a_request_sees_no_secret_and_no_file() {
    let mut etc = Etc::with_profile(
        "password: login-canary\ngrains: {a: 'sdb://v/a', db_password: canary}\nown: canary",
    );
    etc.write("cloud", "v: {driver: vault}\nvault: {auth: canary}\nother: canary");
    etc.answer("sdb://v/a", json!("canary"));
    let render = |text: &str| etc.web1(json!({"userdata": text, "userdata_template": "jinja"}));
    let machine = render("{# grains password own other vault key #}{{ opts }}").unwrap();
    assert!(
        user_data(&machine).contains("web1") && !user_data(&machine).contains("canary"),
        "{}",
        user_data(&machine)
    );
    assert_fails(render(&format!("{{% include {:?} %}}", etc.path("ops.pem"))), &["not found"]);
}

#[test]
fn a_map_travels_with_its_files_and_loses_nothing() {
    let etc = Etc::with_profile("");
    etc.write("boot.j2", "{{ opts.colour }} {{ opts.name }}\r\n").write("other.pem", "another key");
    let settings = "{userdata_file: boot.j2, userdata_template: jinja, colour: red, private_key: other.pem, \
                    tag: {V: 1.10, Live: yes}, grains: {ports: {80: http, '81': x}, up: yes}, sudo: no}";
    let map = etc.map(&format!("web: {{a: {settings}, b: {settings}}}")).unwrap();
    assert_eq!(json!(map).to_string().matches("another key").count(), 1);
    for name in ["boot.j2", "other.pem"] {
        fs::remove_file(etc.path(name)).unwrap();
    }
    let second = etc.resolve(&map, |_| ()).unwrap().machines.remove(1);
    let again =
        etc.resolve(&declaration(&second), |request| request.again = true).unwrap().machines.remove(0);
    assert_eq!(again.digest(), second.digest());
    assert_eq!(user_data(&again), "red b\n");
    assert_eq!(json!(launch(&again).tags), json!({"V": "1.10", "Live": "yes"}));
    let deploy = again.deploy.unwrap();
    assert_eq!(deploy.login.key, Some(SecretSource::Inline(Secret::new("another key"))));
    assert_eq!(deploy.grains_file.unwrap().expose(), "ports:\n  80: http\n  \"81\": x\nup: true\n");
}

#[test]
fn a_map_is_refused_by_line_before_it_is_sent() {
    let text = "web:\n  - a:\n      role_arn: x\n      userdata_file: gone.sh";
    assert_fails(
        Etc::with_profile("").map(text),
        &["site.map:3", "`role_arn`", "site.map:4", "gone.sh does not exist"],
    );
}

#[test]
fn no_deploy_always_wins_and_script_args_only_fill_in() {
    let flags = |no_deploy| crate::flag_overrides(None, no_deploy, false, Some("flag")).into();
    let arguments = |etc: Etc| {
        etc.write("cloud", "script_args: cloud").web1(flags(false)).unwrap().deploy.unwrap().script_args
    };
    assert_eq!(arguments(Etc::with_profile("")), Some(Secret::new("flag")));
    assert_eq!(arguments(Etc::with_profile("script_args: own")), Some(Secret::new("own")));
    assert!(Etc::with_profile("deploy: True").web1(flags(true)).unwrap().files.is_none());
}
