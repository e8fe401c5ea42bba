//! What is left of one of the master's events when it may be stored. Pure.

use natron_schemas::redact::{MASK, passwords_in};
use serde_json::Value;

use crate::jobs::outcome::{program_of, without_arguments};

/// Half of NATS's default limit on a message.
const MAX_EVENT_BYTES: usize = 512 * 1024;
const MAX_SUMMARY_FIELD_BYTES: usize = 256;

/// Wherever they are.
const SECRET_NAMES: [&str; 10] = [
    "tok",
    "priv",
    "priv_key",
    "pillar",
    "userdata",
    "user_data",
    "script_env",
    "aes",
    "minion_pem",
    "master_pem",
];
const SECRET_PARTS: [&str; 9] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "credential",
    "private_key",
    "api_key",
    "access_key",
];

/// Of jobs and runners: their arguments, and the master's own key, which a refused job's event carries.
const CALL_FIELDS: [&str; 5] = ["arg", "fun_args", "kwarg", "kwargs", "key"];

/// Modules that exist to hand out configuration or secrets.
const SECRET_MODULES: [&str; 9] =
    ["pillar", "sdb", "vault", "config", "shadow", "environ", "x509", "gpg", "cloud"];

pub fn scrub(tag: &str, mut data: Value) -> Value {
    let family = tag.strip_prefix("salt/").and_then(|rest| rest.split('/').next()).unwrap_or_default();
    if let Some(fields) = data.as_object_mut() {
        let function =
            fields.get("fun").and_then(Value::as_str).unwrap_or_default().trim_start_matches("runner.");
        let returns_secrets = function.split_once('.').is_some_and(|(module, name)| {
            SECRET_MODULES.contains(&module)
                // These wrap the returns of any other function.
                || ["jobs", "salt"].contains(&module)
                || (module == "saltutil" && name == "find_job")
                // It returns its arguments.
                || (module == "grains" && name == "setvals")
        });
        fields.retain(|name, _| match family {
            "wheel" => ["fun", "jid", "user", "success", "_stamp"].contains(&name.as_str()),
            "job" | "run" => !(CALL_FIELDS.contains(&name.as_str()) || (name == "return" && returns_secrets)),
            "cloud" => name != "kwargs",
            _ => true,
        });
    }
    mask(&mut data);
    if natron_schemas::codec::encode(&data).len() > MAX_EVENT_BYTES { summary(data) } else { data }
}

fn mask(value: &mut Value) {
    match value {
        Value::String(text) if text.contains("PRIVATE KEY-----") => *value = MASK.into(),
        Value::Array(items) => items.iter_mut().for_each(mask),
        Value::Object(fields) => {
            if fields.contains_key("__run_num__") {
                scrub_state(fields);
            }
            if fields.keys().any(|name| name.contains("_|-")) {
                *fields = scrub_state_keys(std::mem::take(fields));
            }
            for (name, value) in fields {
                if is_secret(name) { *value = MASK.into() } else { mask(value) }
            }
        }
        _ => {}
    }
}

type Fields = serde_json::Map<String, Value>;

/// Its changes hold file contents and command output, and its name can be a whole command line.
fn scrub_state(state: &mut Fields) {
    state.retain(|name, _| name != "changes");
    let name = state.get("name").cloned();
    for (field, value) in state {
        let is_name = Some(&*value) == name.as_ref();
        if let Value::String(text) = value {
            *text = passwords_in(&if field == "comment" { without_arguments(text) } else { text.clone() });
            if is_name {
                *text = program_of(text);
            }
        }
    }
}

/// A key is `module_|-id_|-name_|-function`.
fn scrub_state_keys(states: Fields) -> Fields {
    let mut scrubbed = Fields::new();
    for (key, state) in states {
        let mut parts: Vec<_> = key.split("_|-").map(String::from).collect();
        if let [module, id, name, _] = &mut parts[..]
            && module == "cmd"
        {
            if id == name {
                *id = program_of(id);
            }
            *name = program_of(name);
        }
        let mut key = parts.iter().map(|part| passwords_in(part)).collect::<Vec<_>>().join("_|-");
        // Two commands of one program must stay two states.
        if scrubbed.contains_key(&key) {
            key = key.replacen("_|-", &format!("_|-{} ", scrubbed.len()), 1);
        }
        scrubbed.insert(key, state);
    }
    scrubbed
}

fn is_secret(name: &str) -> bool {
    let name = name.to_lowercase().replace('-', "_");
    // The key of a state's result is made of its id and name, which may well mention a password.
    !name.contains("_|_")
        && (SECRET_NAMES.contains(&name.as_str()) || SECRET_PARTS.iter().any(|part| name.contains(part)))
}

/// The short top-level values, and `_truncated`.
fn summary(data: Value) -> Value {
    let short =
        |(name, value): &(String, Value)| name.len() + value.to_string().len() <= MAX_SUMMARY_FIELD_BYTES;
    let fields = if let Value::Object(fields) = data { fields } else { Default::default() };
    fields.into_iter().filter(short).take(100).chain([("_truncated".into(), true.into())]).collect()
}

/// The minion that the master names as the sender. A beacon has no envelope, so its tag and its data must agree.
pub fn sender(tag: &str, data: &Value) -> Option<String> {
    let id = data["id"].as_str()?;
    let vouched = match data["cmd"].as_str().unwrap_or_default() {
        "" => tag.starts_with(&format!("salt/beacon/{id}/")),
        "_minion_event" => data["tag"] == tag,
        "_return" => tag.starts_with("salt/job/") && tag.ends_with(&format!("/ret/{id}")),
        _ => false,
    };
    vouched.then(|| id.into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_known_carrier_of_secrets_gets_through() {
        let key = "-----BEGIN RSA PRIVATE KEY-----\nhunter2";
        let state =
            json!({"file_|-db-password_|-/x_|-managed": {"__run_num__": 0, "changes": {"diff": "hunter2"}}});
        let command = json!({"cmd_|-load_|-mysql -phunter2_|-run":
            {"__run_num__": 0, "name": "mysql -phunter2", "comment": "Command \"mysql -phunter2\" run"}});
        let events = [
            ("salt/job/1/ret/web", json!({"fun": "state.apply", "return": command})),
            ("salt/wheel/1/ret", json!({"return": {"anything": "hunter2"}})),
            ("salt/cloud/web/deploying", json!({"kwargs": {"vm_": {"key": "hunter2"}}})),
            ("salt/job/1/error", json!({"key": "hunter2"})),
            ("salt/job/1/new", json!({"arg": ["mysql -phunter2"]})),
            ("salt/job/1/ret/web", json!({"fun": "pillar.items", "return": {"db": "hunter2"}})),
            ("salt/job/1/ret/web", json!({"fun": "state.apply", "return": state})),
            ("salt/run/1/ret", json!({"fun": "runner.jobs.list_job", "return": {"Result": "hunter2"}})),
            ("myapp/up", json!({"tok": "hunter2", "data": [{"DB-Password": "hunter2", "note": key}]})),
        ];
        for (tag, data) in events {
            let left = scrub(tag, data).to_string();
            assert!(!left.contains("hunter2"), "{tag}: {left}");
        }
    }

    #[test]
    fn ordinary_data_is_untouched() {
        let data = json!({"id": "web", "data": {"key": "queue", "n": 3}, "return": {"a_|-secret_|-b_|-c": {"result": true}}});
        assert_eq!(scrub("myapp/up", data.clone()), data);
    }

    #[test]
    fn a_huge_event_keeps_its_outline() {
        let data = json!({"id": "web", "return": "x".repeat(MAX_EVENT_BYTES), "retcode": 0});
        assert_eq!(scrub("salt/job/1/ret/web", data), json!({"id": "web", "retcode": 0, "_truncated": true}));
    }

    #[test]
    fn the_sender_is_the_id_in_the_envelope_not_in_the_tag() {
        let tag = "salt/minion/victim/start";
        assert_eq!(
            sender(tag, &json!({"id": "web", "cmd": "_minion_event", "tag": tag})),
            Some("web".into())
        );
        assert_eq!(sender(tag, &json!({"id": "victim"})), None);
        assert_eq!(sender("salt/beacon/web/load/", &json!({"id": "web"})), Some("web".into()));
        assert_eq!(sender("salt/beacon/web/load/", &json!({"id": "victim"})), None);
    }
}
