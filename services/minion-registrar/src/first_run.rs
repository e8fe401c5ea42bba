//! What a new minion must run before its machine is ready. Pure.

use natron_salt_config::{Node, yaml};
use natron_schemas::internal::deploy::Deploy;
use serde_json::{Value, json};

/// The state functions that can report each state, and queue behind another run.
const REPORTING: [&str; 3] = ["state.highstate", "state.apply", "state.sls"];

#[derive(Debug, PartialEq)]
pub struct Call {
    pub function: String,
    pub args: Vec<Value>,
    pub kwargs: natron_schemas::Settings,
}

impl Call {
    fn new(function: &str, args: Vec<Value>) -> Self {
        let reporting = ["state_events", "queue"].map(|name| (name.to_owned(), true.into()));
        let kwargs = reporting.into_iter().filter(|_| REPORTING.contains(&function)).collect();
        Self { function: function.into(), args, kwargs }
    }
}

/// Modules are synced first, since states may use them.
pub fn calls(deploy: &Deploy) -> Vec<Call> {
    let minion_file = deploy.minion_file.as_ref().map_or("", |file| file.expose());
    let sync =
        deploy.sync_after_install.iter().map(|what| Call::new(&format!("saltutil.sync_{what}"), vec![]));
    let startup = deploy.startup_states.iter().map(|kind| startup(kind, minion_file));
    sync.chain(startup).chain(deploy.start_action.iter().filter_map(|line| start_action(line))).collect()
}

/// What the minion itself would have run.
fn startup(kind: &str, minion_file: &str) -> Call {
    let settings = yaml::parse("minion", minion_file).ok();
    let setting = |key| settings.as_ref().and_then(|file| file.get(key)).map(Node::to_json);
    match kind {
        "sls" => Call::new("state.sls", vec![setting("sls_list").unwrap_or(json!([]))]),
        "top" => Call::new("state.top", vec![setting("top_file").unwrap_or(json!(""))]),
        _ => Call::new("state.highstate", vec![]),
    }
}

/// A function with the words that would follow `salt-call`.
fn start_action(line: &str) -> Option<Call> {
    let mut words = shlex::Shlex::new(line);
    let mut call = Call::new(&words.next()?, vec![]);
    let value = |text: &str| {
        yaml::parse("start_action", text).ok().filter(|node| !node.is_null()).map(|node| node.to_json())
    };
    for word in words {
        match word.split_once('=').filter(|(name, _)| name.chars().all(|c| c.is_alphanumeric() || c == '_')) {
            Some((name, text)) => drop(call.kwargs.insert(name.into(), value(text).unwrap_or(text.into()))),
            None => call.args.push(word.into()),
        }
    }
    Some(call)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn startup_states_take_their_arguments_from_the_minion_file() {
        assert_eq!(startup("sls", "sls_list: [a, b]"), Call::new("state.sls", vec![json!(["a", "b"])]));
        assert_eq!(startup("top", "top_file: x.sls"), Call::new("state.top", vec![json!("x.sls")]));
        assert_eq!(startup("highstate", "").kwargs["state_events"], true);
    }

    #[test]
    fn a_start_action_may_have_arguments() {
        let call = start_action("state.apply web test=False 'pillar={a: 1}'").unwrap();
        assert_eq!(call.args, ["web"]);
        assert_eq!(
            json!(call.kwargs),
            json!({"state_events": true, "queue": true, "test": false, "pillar": {"a": 1}})
        );
        assert!(start_action("cmd.run 'echo a=b'").unwrap().kwargs.is_empty());
    }
}
