//! `bake`: which of a machine's settings its builder gets, and the recipe that they make.
//!
//! A disk keeps what has been deleted from it, so no secret may reach a builder in the first place.

use natron_salt_config::{Node, Origin, Problem, Severity, Value};
use natron_schemas::{
    Digest, Span,
    fleet::check_state_name,
    internal::{
        deploy::{Deploy, Method},
        images::Recipe,
    },
};
use natron_settings::{CloudSettings, Section, sdb};
use serde_json::json;

use crate::{
    deploy::SaltFiles,
    entry::{BOXES, Entry, wire_settings},
    mask,
    subject::Subject,
};

pub const KEY: &str = "bake";

/// Packages age, whatever the states say.
const USUAL_MAX_AGE: Span = Span::seconds(7 * 24 * 3600);
const SHORTEST_MAX_AGE: Span = Span::seconds(10);

/// What is installed, and how. The deploy script counts by its content.
const DISK_KEYS: &str = "script_args script_env deploy_command preflight_cmds minion grains";

/// A request may give a builder these, and its cloud's `disk_keys`. They make another image.
const SHAPING_OVERRIDES: &str = "bake script os script_args script_env deploy_command minion grains";

/// It may also say where the builder runs. For all else the profile speaks, so that no request can get into a builder.
const PLACING_OVERRIDES: &str = "provider location image owner size";

/// What belongs to one machine, or may hold a secret.
const LEFT_OUT: &str = "file_map inline_script preflight_cmds userdata userdata_file start_action sync_after_install \
    protect expires balancers dns requires ignore_drift keep_tmp use_fqdn domain rename_on_destroy instance_id \
    autoscaling_group force_minion_config";

/// What a minion needs to find its master, and the states.
const MINION_KEYS: &str = "master master_port publish_port master_finger master_type transport ipv6 random_master \
    verify_master_pubkey_sign saltenv environment pillarenv hash_type fips_mode encryption_algorithm \
    signing_algorithm renderer jinja_env jinja_sls_env features";

/// Among a builder's minion settings: where the keys of `bake.pillar` are read from.
const PROFILES_PILLARENV: &str = "natron_pillarenv";

fn is_among(list: &str, key: &str) -> bool {
    list.split_whitespace().any(|listed| listed == key)
}

fn retain(node: &mut Node, keep: impl Fn(&str, &Node) -> bool) {
    node.as_map_mut().into_iter().for_each(|map| map.retain(|key, value| keep(key, value)));
}

fn holds_secret(key: &str, value: &Node) -> bool {
    let mut pair = Node::empty_map(&value.origin);
    pair.insert(key, value.clone());
    !sdb::addresses(value).is_empty() || mask::for_display(&pair).to_json() != pair.to_json()
}

/// The entry with only the overrides that a builder takes. `files` has the settings without any.
pub fn builder_entry(entry: &Entry, files: &Node, cloud: &CloudSettings) -> Entry {
    let own = [SHAPING_OVERRIDES, PLACING_OVERRIDES, cloud.baking.disk_keys, cloud.spread_keys];
    let mut entry = entry.clone();
    for layer in [&mut entry.overrides, &mut entry.defaults] {
        retain(layer, |key, _| {
            own.iter().any(|list| is_among(list, key)) || cloud.regions.keys.contains(&key)
        });
        // A grain that only some machines have is theirs. One that they change may change what the states do.
        let is_declared = |name: &str| files.get("grains").is_some_and(|grains| grains.get(name).is_some());
        narrow(layer, "grains", |name, _| is_declared(name));
        narrow(layer, "minion", |key, _| is_among(MINION_KEYS, key));
    }
    retain(&mut entry.variables, |key, _| key == BOXES);
    entry
}

/// Keeps some entries of the mapping under `key`, and drops the key if none is left.
fn narrow(settings: &mut Node, key: &str, keep: impl Fn(&str, &Node) -> bool) {
    if let Some(mut section) = settings.remove(key) {
        retain(&mut section, keep);
        if section.entries().next().is_some() {
            settings.insert(key, section);
        }
    }
}

/// From the merged settings of a [`builder_entry`].
pub fn builder_settings(mut settings: Node, cloud: &CloudSettings) -> Node {
    retain(&mut settings, |key, _| !is_among(LEFT_OUT, key) && !is_among(cloud.baking.left_out, key));
    let own_commands = settings.get(KEY).and_then(|bake| bake.get("preflight_cmds")).cloned();
    own_commands.into_iter().for_each(|commands| settings.insert("preflight_cmds", commands));
    narrow(&mut settings, "minion", |key, _| is_among(MINION_KEYS, key));
    for key in ["grains", "script_env"] {
        narrow(&mut settings, key, |name, value| !holds_secret(name, value));
    }

    // No pillar file is in this environment. The states run with a pillar of their own in any case.
    let pillarenv = settings.get("minion").and_then(|minion| minion.get("pillarenv")?.text());
    let minion = json!({"pillarenv": "natron-builder", PROFILES_PILLARENV: pillarenv.unwrap_or_default()});
    // A reactor on the master may run a highstate on every minion that starts.
    let grains = json!({"state_runs_disabled": ["highstate"]});
    let forced = json!({"minion": minion, "grains": grains, "on_failure": "destroy"});
    settings.merge(Node::from_json(&forced, &Origin::named("a builder's settings")));
    settings
}

/// None without `bake`, and for a machine that is not launched or not deployed.
pub fn recipe(subject: &Subject, files: Option<&SaltFiles>, deploy: Option<&Deploy>) -> Option<Recipe> {
    let (builder, builder_settings) = subject.builder.as_ref()?;
    let settings = &subject.settings;
    let details = match settings.get(KEY)? {
        node if node.as_map().is_some() => settings.section(KEY)?,
        node => {
            settings.flag(KEY)?;
            settings.within(KEY, &Node::empty_map(&node.origin))?
        }
    };
    details.expect_keys("`bake`", "states pillar max_age preflight_cmds", Severity::Error);
    let states = details.texts("states");
    for why in states.iter().filter_map(|state| check_state_name(state).err()) {
        details.report.add(Problem::at(details.origin("states"), why));
    }
    let max_age = max_age(&details);
    let (cloud, deploy) = subject.cloud.zip(deploy).filter(|_| !settings.has("instance_id"))?;
    refuse_obstacles(subject, cloud, deploy, builder_settings);
    files.filter(|files| files.local_master)?;

    let pillar = details.texts("pillar");
    let mut shaping = wire_settings(builder_settings);
    shaping.retain(|key, _| is_among(DISK_KEYS, key) || is_among(cloud.baking.disk_keys, key));
    let of_minion = |key| builder_settings.get("minion")?.get(key)?.text();
    let shapes = |key: &str| {
        is_among(SHAPING_OVERRIDES, key) || is_among(cloud.baking.disk_keys, key) || key == "image"
    };
    Some(Recipe {
        digest: Digest::of(&(shaping, &deploy.script, &states, &pillar)),
        states,
        pillar,
        max_age,
        saltenv: of_minion("saltenv").or_else(|| of_minion("environment")),
        pillarenv: of_minion(PROFILES_PILLARENV).filter(|name| !name.is_empty()),
        names_a_version: deploy.names_a_version(),
        is_overridden: builder.overridden().iter().any(|key| shapes(key)),
    })
}

fn max_age(details: &Section) -> Span {
    let Some((node, text)) = details.get("max_age").zip(details.text("max_age")) else {
        return USUAL_MAX_AGE;
    };
    let age = match Span::parse_lifetime(&text) {
        Ok(None) => Some(Span::seconds(100 * 365 * 24 * 3600)),
        Ok(Some(age)) if age >= SHORTEST_MAX_AGE => Some(age),
        Ok(Some(_)) => details.refuse(&node, "`max_age` is shorter than any bake takes"),
        Err(why) => details.refuse(&node, format!("`max_age`: {why}")),
    };
    age.unwrap_or(USUAL_MAX_AGE)
}

fn refuse_obstacles(subject: &Subject, cloud: &CloudSettings, deploy: &Deploy, builder: &Node) {
    let settings = &subject.settings;
    let refuse = |why: String| settings.fail(KEY, why, "remove one of the two");
    if matches!(deploy.method, Method::Winrm(_)) {
        refuse("`bake` cannot make a Windows image, which `win_installer` asks for".into());
    }
    if deploy.master_file.is_some() || deploy.make_syndic || deploy.minion_file.is_none() {
        refuse("`bake` makes an image of a minion, and this machine has another role".into());
    }
    let is_set = |key: &&str| {
        settings.node.get(key).is_some_and(|node| !node.is_null() && node.value != Value::Bool(false))
    };
    for key in cloud.baking.refused.split_whitespace().filter(is_set) {
        refuse(format!("`bake` cannot be combined with `{key}`"));
    }
    for key in ["script_args", "deploy_command", "preflight_cmds", "minion"] {
        if builder.get(key).is_some_and(|value| holds_secret(key, value)) {
            let message =
                format!("`{key}` holds a secret or an sdb:// address, which `bake` would leave in the image");
            settings.fail(key, message, "take it out, or remove `bake`");
        }
    }
}
