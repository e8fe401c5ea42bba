//! The `yaml` driver: values in files that are merged in order.

use natron_salt_config::{ConfigDir, Node, file, yaml};
use natron_schemas::Failure;
use serde_json::Value;

use super::mistake;

/// `key` is a path such as `users:0:name`.
pub fn get(config: &ConfigDir, profile: &Node, key: &str) -> Result<Value, Failure> {
    let option = |name| profile.get("merge")?.get(name);
    let combine = match option("strategy").and_then(Node::as_str).unwrap_or("smart") {
        "overwrite" => Node::update,
        _ if option("merge_lists").and_then(Node::as_bool) == Some(true) => Node::join,
        _ => Node::merge,
    };
    let mut merged = Node::empty_map(&profile.origin);
    let mut missing = String::new();
    for name in profile.get("files").map_or(&[][..], Node::items).iter().filter_map(Node::text) {
        let path = file::locate(&name, config.path());
        // As in Salt, a file may be absent. One that cannot be read might have overridden the value.
        if path.try_exists().is_ok_and(|exists| !exists) {
            missing += &format!("; {} does not exist", path.display());
            continue;
        }
        let layer = yaml::read(&path).map_err(crate::bad_config)?;
        if layer.as_map().is_some() {
            combine(&mut merged, layer);
        }
    }
    let found = key.split(':').try_fold(&merged, descend);
    found.map(Node::to_json).ok_or_else(|| mistake(format!("the profile's files have no `{key}`{missing}")))
}

fn descend<'a>(node: &'a Node, step: &str) -> Option<&'a Node> {
    let natron_salt_config::Value::List(items) = &node.value else { return node.get(step) };
    items.iter().find_map(|item| item.get(step)).or_else(|| items.get(step.parse::<usize>().ok()?))
}
