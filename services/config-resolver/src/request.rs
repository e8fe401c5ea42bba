//! What a request may say. Anyone who can publish can send one, so it passes an allowlist.
//!
//! Besides a machine's settings, overrides may hold:
//! - `defaults`: settings that apply only where no provider or profile has a value;
//! - `variables`: anything else that templates should see;
//! - `attachments`: the content of each file that the request names, as text or `{base64: ...}`. A path in a
//!   request never means a file on this host.
//!
//! Only what an [operator](crate::operator) has vouched for may say where Natron connects, or use sdb.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use natron_salt_config::{Node, Origin, Problem, Value, yaml};
use natron_schemas::request::MapEntry;
use natron_schemas::{MachineName, Settings, code};
use serde_json::Value as Json;

use crate::inputs::Input;
use crate::keys::{self, Kind};
use crate::mask;
use crate::operator::{Permits, Proofs, addresses};
use crate::report::Report;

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
    pub permits: Permits,
}

impl Entry {
    pub fn new(profile: &str, name: &str, mut overrides: Node) -> Self {
        let mut part = |key| overrides.remove(key).unwrap_or_else(|| Node::empty_map(&overrides.origin));
        let (defaults, variables) = (part(DEFAULTS), part(VARIABLES));
        Self {
            profile: profile.to_owned(),
            name: name.into(),
            overrides,
            defaults,
            variables,
            origin: None,
            permits: Permits::default(),
        }
    }

    /// The entry as a request would carry it, with `attachments`.
    pub fn to_wire(&self, attachments: Settings) -> MapEntry {
        let mut overrides: Settings =
            self.overrides.entries().map(|(key, node)| (key.to_owned(), to_wire(key, node))).collect();
        let parts = [
            (
                DEFAULTS,
                self.defaults.entries().map(|(key, node)| (key.to_owned(), to_wire(key, node))).collect(),
            ),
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
    pub attachments: Attachments,
}

/// The files that came with a request, by path.
pub type Attachments = HashMap<String, Input>;

impl Request {
    /// Puts each of `overrides` over every machine. What is not allowed is noted and dropped.
    pub fn admit(
        machines: &[MapEntry],
        overrides: &[Settings],
        only: &[MachineName],
        proofs: &Proofs,
        report: &Report,
    ) -> Self {
        let mut request = Self { only: only.to_vec(), ..Self::default() };
        let mut shared = Vec::new();
        for layer in overrides {
            let permits = proofs.of(layer);
            shared.push((request.layer(layer, ORIGIN.into(), &permits, report), permits));
        }
        for machine in machines {
            let (origin, mut permits) =
                (format!("{ORIGIN} for {}", machine.name), proofs.of(&machine.overrides));
            let mut merged = request.layer(&machine.overrides, origin, &permits, report);
            for (layer, more) in &shared {
                merged.merge(layer.clone());
                permits.extend(more);
            }
            request
                .entries
                .push(Entry { permits, ..Entry::new(&machine.profile, machine.name.as_str(), merged) });
        }
        request
    }

    fn layer(&mut self, settings: &Settings, origin: String, permits: &Permits, report: &Report) -> Node {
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
        screen(&mut layer, true, Author::Client(permits), report);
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
                Some(bytes) => drop(self.attachments.insert(path.clone(), Input::new(path, bytes, None))),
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

/// Who wrote a layer of settings.
#[derive(Clone, Copy)]
pub enum Author<'a> {
    /// The user of this command line, who has yet to prove to the services that they are an operator.
    LocalUser,
    /// A client of the bus, with what an operator has permitted.
    Client(&'a Permits),
}

/// Removes from `layer`, and notes, all that its author may not set.
pub fn screen(layer: &mut Node, top_level: bool, author: Author, report: &Report) {
    let Some(map) = layer.as_map_mut() else { return };
    map.retain(|key, node| {
        let (may_use_sdb, may_set) = match author {
            Author::LocalUser => (true, true),
            Author::Client(permits) => (
                addresses(node).into_iter().all(|address| permits.allow_address(address)),
                keys::kind(key) == Some(Kind::Trusted) && permits.allow_setting(key, node),
            ),
        };
        let (origin, shown) = (node.key_origin().clone(), mask::key(key));
        let forbid =
            |why: &str| Problem::at(&origin, format!("a map or request may not set `{shown}`")).help(why);
        let problem = match keys::kind(key) {
            _ if !may_use_sdb => Problem::at(&origin, format!("`{shown}` holds an sdb:// address"))
                .help("a request may not use sdb; put the value in a profile"),
            None if top_level && [DEFAULTS, VARIABLES].contains(&key.as_str()) && node.as_map().is_some() => {
                if key == DEFAULTS {
                    screen(node, false, author, report);
                }
                return true;
            }
            Some(Kind::Launch | Kind::Deploy | Kind::Ignored(_) | Kind::Refused(_)) => return true,
            Some(Kind::Trusted) if may_set => return true,
            Some(Kind::Provider) => forbid("credentials and endpoints belong in a provider"),
            Some(Kind::Trusted) if key == "ssh_host" => forbid(
                "only a provider or profile, or an operator's own map, says where Natron connects: give the host a \
                 profile, or list it under `allowed_hosts` and use its address as the machine's name",
            ),
            Some(Kind::Trusted) => forbid(
                "only a provider or profile, or an operator's own map, says where Natron connects and what it reads",
            ),
            Some(Kind::Global) => forbid("it belongs in the cloud file"),
            None => forbid(&format!("it is no setting; data for templates goes under `{VARIABLES}`"))
                .suggest(key, keys::names()),
        };
        report.add_as(code::FORBIDDEN, problem);
        false
    });
}
