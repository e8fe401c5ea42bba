//! The `minion`, `grains` and `master` files: what the user wrote and what enrolment needs, nothing else.

use natron_salt_config::{Node, Origin, Problem};
use natron_schemas::{MachineName, Masters};
use natron_settings::section::shown;
use serde_json::json;

use crate::subject::Subject;

const LOOPBACK: [&str; 3] = ["127.0.0.1", "localhost", "::1"];

/// A machine's part in a map that makes a master.
#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// There is no such map.
    Alone,
    NewMaster,
    MinionOf(MachineName),
}

#[derive(Clone)]
pub struct SaltFiles {
    /// The name of the minion's key.
    pub key_name: String,
    pub minion: Option<Node>,
    pub grains: Option<Node>,
    pub master: Option<Node>,
    /// Whether the key is accepted on masters that exist.
    pub local_master: bool,
    /// Which those are.
    pub masters: Masters,
    /// The new master that accepts it instead. If `minion` names no master, the registrar adds its address.
    pub new_master: Option<MachineName>,
}

impl SaltFiles {
    pub fn read(subject: &Subject, role: &Role) -> Self {
        let settings = &subject.settings;
        let default = Origin::named("default");
        let mapping =
            |key| settings.section(key).map_or_else(|| Node::empty_map(&default), |section| section.node);
        let makes_master = settings.flag("make_master").unwrap_or(false);
        let makes_minion = settings.flag("make_minion").unwrap_or(true);

        let mut own = mapping("minion");
        let stays_local =
            own.get("master").is_some() && own.get("local_master").and_then(Node::as_bool) == Some(true);
        let role = if stays_local { &Role::Alone } else { role };
        // The global master is where machines go that have no better one.
        let global_master = subject.config.base.get("minion").and_then(|minion| minion.get("master"));
        let is_global = |node: &Node| {
            global_master.is_some_and(|global| global.origin.to_string() == node.origin.to_string())
        };
        if own.get("master").is_none_or(|master| *role != Role::Alone && is_global(master)) {
            own.remove("master");
        }
        if *role != Role::Alone && own.get("master_finger").is_some_and(|_| own.get("master").is_none()) {
            own.remove("master_finger");
        }

        let mut grains = Node::empty_map(&default);
        let nested = own.remove("grains").filter(|nested| !nested.is_null());
        if let Some(nested) = nested.and_then(|nested| settings.within("`minion.grains`", &nested)) {
            grains = nested.node;
        }
        grains.update(mapping("grains"));

        let master = match role {
            Role::MinionOf(_) => None,
            _ if makes_master => Some("127.0.0.1"),
            _ => Some("salt"),
        };
        let mut minion = Node::from_json(&json!({"log_level": "info", "hash_type": "sha256"}), &default);
        minion
            .insert("id", Node::from_text(subject.entry.name.as_str(), &Origin::named("the machine's name")));
        if let Some(master) = master {
            minion.insert("master", Node::from_text(master, &default));
        }
        if let Some(finger) = settings.get("master_finger").filter(|_| *role == Role::Alone) {
            minion
                .insert("master_finger", Node::from_text(finger.text().unwrap_or_default(), &finger.origin));
        }
        if own.get("id").is_none() {
            own.remove("id");
        }
        minion.update(own);
        add_what_the_platform_needs(subject, &mut minion);

        let is_loopback = |master: &Node| master.as_str().is_some_and(|master| LOOPBACK.contains(&master));
        let own_master = makes_master && minion.get("master").is_some_and(is_loopback);
        let local_master = makes_minion && *role == Role::Alone && !own_master;
        let masters = match crate::masters::of_minion(subject.config, &minion) {
            Ok(masters) if local_master => masters,
            Err(problem) if local_master => {
                settings.report.add(problem);
                Default::default()
            }
            _ => Default::default(),
        };
        Self {
            key_name: identity(subject, &mut minion),
            local_master,
            masters,
            new_master: if let Role::MinionOf(name) = role { Some(name.clone()) } else { None },
            minion: makes_minion.then_some(minion),
            grains: makes_minion.then_some(grains),
            master: makes_master.then(|| mapping("master")),
        }
    }
}

fn add_what_the_platform_needs(subject: &Subject, minion: &mut Node) {
    let default = Origin::named("default");
    if subject.is_windows() {
        let defaults = json!({"ipc_mode": "tcp", "pki_dir": "/conf/pki/minion", "multiprocessing": true});
        let mut defaults = Node::from_json(&defaults, &default);
        defaults.update(minion.clone());
        *minion = defaults;
    } else if subject.settings.flag("enable_cloud_grains").unwrap_or(true) {
        let provider = subject.provider;
        let profile = &subject.entry.profile;
        let grain =
            json!({"salt-cloud": {"driver": provider.driver, "provider": provider.id(), "profile": profile}});
        minion.insert("grains", Node::from_json(&grain, &default));
    }
}

/// Makes the id text, whatever it looks like, and gives the name under which the minion will sign in.
fn identity(subject: &Subject, minion: &mut Node) -> String {
    let settings = &subject.settings;
    if settings.flag("use_fqdn") == Some(true)
        && let Some(domain) = settings.get("domain")
    {
        minion.insert("append_domain", domain);
    }
    let mut parts = Vec::new();
    for key in ["id", "append_domain"] {
        let Some(mut node) = minion.get(key).cloned() else { continue };
        let text = settings.text_of(&format!("minion.{key}"), &node).unwrap_or_default();
        node.set_text(&text);
        minion.insert(key, node.clone());
        if key == "append_domain" && text.is_empty() {
            continue;
        }
        parts.push(text);
        let is_the_name = parts == [subject.entry.name.as_str()];
        if !is_the_name && MachineName::from(parts.join(".")).check_new().is_err() {
            let problem = Problem::new(format!("{} cannot be part of a minion's id", shown(&node)));
            settings.refuse_with::<()>(&node, problem.help("use letters, digits, '.', '_' and '-'"));
        }
    }
    parts.join(".")
}
