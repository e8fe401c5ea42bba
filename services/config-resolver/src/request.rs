//! What a request may say. Anyone who can publish can send one, so it passes an allowlist.
//!
//! Besides a machine's settings, overrides may hold:
//! - `defaults`: settings that apply only where no provider or profile has a value;
//! - `variables`: anything else that templates should see;
//! - `attachments`: the content of each file that the request names, as text or `{base64: ...}`. A path in a
//!   request never means a file on this host.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use natron_salt_config::{Node, Origin, Problem, Value, yaml};
use natron_schemas::request::MapEntry;
use natron_schemas::{MachineName, Settings, code};
use serde_json::Value as Json;

use crate::keys::{self, Kind};
use crate::report::Report;
use crate::sdb;

pub const DEFAULTS: &str = "defaults";
pub const VARIABLES: &str = "variables";
pub const ATTACHMENTS: &str = "attachments";
/// Goes before a key that is not text, such as `80`, which JSON could not otherwise carry.
pub const TYPED_KEY: &str = "!!yaml ";

/// Starts the name of every origin in a request. That of a file starts with `/`.
const ORIGIN: &str = "the request";

pub fn is_from_request(origin: &Origin) -> bool {
    origin.source.name.starts_with(ORIGIN)
}

/// One machine that is asked for.
#[derive(Clone)]
pub struct Entry {
    pub profile: String,
    pub name: MachineName,
    pub overrides: Node,
    pub defaults: Node,
    pub variables: Node,
    /// Where the profile is named, if that is in a file.
    pub origin: Option<Origin>,
}

impl Entry {
    pub fn new(profile: &str, name: &str, mut overrides: Node) -> Self {
        let mut part = |key| overrides.remove(key).unwrap_or_else(|| Node::empty_map(&overrides.origin));
        let (defaults, variables) = (part(DEFAULTS), part(VARIABLES));
        Self { profile: profile.to_owned(), name: name.into(), overrides, defaults, variables, origin: None }
    }

    /// The entry as a request would carry it, with `attachments`.
    pub fn to_wire(&self, attachments: Settings) -> MapEntry {
        let mut overrides: Settings =
            self.overrides.entries().map(|(key, node)| (key.to_owned(), to_wire(key, node))).collect();
        let parts = [
            (DEFAULTS, self.defaults.to_json()),
            (VARIABLES, self.variables.to_json()),
            (ATTACHMENTS, attachments.into()),
        ];
        for (key, part) in parts {
            if part.as_object().is_some_and(|part| !part.is_empty()) {
                overrides.insert(key.to_owned(), part);
            }
        }
        MapEntry { profile: self.profile.clone(), name: self.name.clone(), overrides }
    }
}

/// JSON that loses nothing: free-form data keeps the types of its keys, and other values their spelling.
fn to_wire(top_key: &str, node: &Node) -> Json {
    let free_form = keys::FREE_FORM.contains(&top_key);
    let entry = |(key, value): (&str, &Node)| match &value.key {
        Some(typed) if free_form && typed.as_str().is_none() => {
            (format!("{TYPED_KEY}{key}"), to_wire(top_key, value))
        }
        _ if top_key == "minion" && key == "id" => (key.to_owned(), to_wire(key, value)),
        _ => (value.key_text(key), to_wire(top_key, value)),
    };
    match (&node.value, node.text()) {
        (Value::List(items), _) => items.iter().map(|item| to_wire(top_key, item)).collect(),
        (Value::Map(_), _) => node.entries().map(entry).collect(),
        (Value::Bool(_), _) if keys::kind(top_key) == Some(Kind::Deploy) && top_key != "script_env" => {
            node.to_json()
        }
        (_, Some(spelling)) if !free_form && spelling != yaml::to_line(node) => spelling.into(),
        _ => node.to_json(),
    }
}

fn restore_keys(node: &mut Node) {
    match &mut node.value {
        Value::List(items) => items.iter_mut().for_each(restore_keys),
        Value::Map(map) => {
            for (name, mut value) in std::mem::take(map) {
                restore_keys(&mut value);
                let typed = name.strip_prefix(TYPED_KEY).and_then(|key| yaml::parse("", key).ok());
                let typed =
                    typed.filter(|key| key.as_str().is_none() && (key.is_null() || key.text().is_some()));
                let name = typed.as_ref().map_or(name, yaml::to_line);
                value.key = typed.map(|key| Arc::new(Node::new(key.value, &value.origin)));
                map.insert(name, value);
            }
        }
        _ => {}
    }
}

/// The machines of a request, and the files that came with it.
#[derive(Default)]
pub struct Request {
    pub entries: Vec<Entry>,
    /// If not empty, only these and what they require.
    pub only: Vec<MachineName>,
    /// Whether this is the recipe of one machine. Only that one is wanted, and it waits for no other.
    pub again: bool,
    pub attachments: HashMap<String, Arc<[u8]>>,
}

impl Request {
    /// Puts each of `overrides` over every machine. What is not allowed is noted and dropped.
    pub fn admit(
        machines: &[MapEntry],
        overrides: &[Settings],
        only: &[MachineName],
        report: &Report,
    ) -> Self {
        let mut request = Self { only: only.to_vec(), ..Self::default() };
        let shared: Vec<_> =
            overrides.iter().map(|layer| request.layer(layer, ORIGIN.into(), report)).collect();
        for machine in machines {
            let mut merged =
                request.layer(&machine.overrides, format!("{ORIGIN} for {}", machine.name), report);
            shared.iter().for_each(|layer| merged.merge(layer.clone()));
            request.entries.push(Entry::new(&machine.profile, machine.name.as_str(), merged));
        }
        request
    }

    fn layer(&mut self, settings: &Settings, origin: String, report: &Report) -> Node {
        let origin = Origin::named(origin);
        let mut layer = Node::empty_map(&origin);
        for (key, json) in settings {
            if key == ATTACHMENTS {
                self.attach(json, &origin, report);
            } else {
                layer.insert(key, Node::from_json(json, &origin));
            }
        }
        restore_keys(&mut layer);
        screen(&mut layer, true, report);
        layer
    }

    fn attach(&mut self, attachments: &Json, origin: &Origin, report: &Report) {
        let refuse = |message: String| report.add_as(code::BAD_REQUEST, Problem::at(origin, message));
        let Some(attachments) = attachments.as_object() else {
            return refuse(format!("`{ATTACHMENTS}` should map each path to its content"));
        };
        for (path, content) in attachments {
            let encoded = || BASE64_STANDARD.decode(content.get("base64")?.as_str()?).ok();
            match content.as_str().map(Vec::from).or_else(encoded) {
                Some(bytes) => drop(self.attachments.insert(path.clone(), bytes.into())),
                None => refuse(format!("the attachment {path:?} should be text or {{base64: ...}}")),
            }
        }
    }
}

pub fn attachment(bytes: &[u8]) -> Json {
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => serde_json::json!({ "base64": BASE64_STANDARD.encode(bytes) }),
    }
}

/// Removes from `layer`, and notes, all that a request may not set.
pub fn screen(layer: &mut Node, top_level: bool, report: &Report) {
    let Some(map) = layer.as_map_mut() else { return };
    map.retain(|key, node| {
        let origin = node.key_origin().clone();
        let forbid =
            |why: &str| Problem::at(&origin, format!("a map or request may not set `{key}`")).help(why);
        let problem = match keys::kind(key) {
            _ if holds_address(node) => Problem::at(&origin, format!("`{key}` holds an sdb:// address"))
                .help("a map or request may not use sdb; put the value in a profile"),
            None if top_level && [DEFAULTS, VARIABLES].contains(&key.as_str()) && node.as_map().is_some() => {
                if key == DEFAULTS {
                    screen(node, false, report);
                }
                return true;
            }
            Some(Kind::Launch | Kind::Deploy | Kind::Ignored(_) | Kind::Refused(_)) => return true,
            Some(Kind::Provider) => forbid("credentials and endpoints belong in a provider"),
            Some(Kind::Trusted) if key == "ssh_host" => forbid(
                "only a provider or profile says where Natron connects: give the host a profile, or list it \
                 under `allowed_hosts` and use its address as the machine's name",
            ),
            Some(Kind::Trusted) => {
                forbid("only a provider or profile says where Natron connects and what it reads")
            }
            Some(Kind::Global) => forbid("it belongs in the cloud file"),
            None => forbid(&format!("it is no setting; data for templates goes under `{VARIABLES}`"))
                .suggest(key, keys::names()),
        };
        report.add_as(code::FORBIDDEN, problem);
        false
    });
}

fn holds_address(node: &Node) -> bool {
    match &node.value {
        Value::List(items) => items.iter().any(holds_address),
        Value::Map(map) => map.values().any(holds_address),
        _ => sdb::address(node).is_some(),
    }
}
