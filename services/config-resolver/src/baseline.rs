//! The settings that shape a machine, as they were asked for. A template keeps them, so that a plan can show drift
//! in what no cloud shows.
//!
//! Only what users wrote counts, never a default, so a release that adds a setting makes no machine differ.

use std::collections::BTreeMap;

use natron_salt_config::Node;
use natron_schemas::{
    Digest, Driver,
    internal::resolve::{Baseline, GRAINS},
    query::{Difference, Drift},
};
use natron_settings::CloudSettings;
use serde_json::Value as Json;

use crate::{
    clouds,
    inputs::Input,
    keys::{self, Kind},
    mask,
};

/// Raised by any change to what is compared, or how. Nothing is compared across versions.
const VERSION: u32 = 1;
/// A longer value is shown by its digest.
const MAX_SHOWN: usize = 300;
/// These say where a machine is, how it is reached or what becomes of it.
const LAUNCH_KEYS_LEFT_OUT: &str = "provider location min_instance max_instance wait_for_ip_timeout on_failure requires \
    private_key key_filename ssh_keyfile ssh_key_file password instance_id rename_on_destroy protect expires ignore_drift \
    balancers dns";
const DEPLOY_KEYS: &str = "minion grains master make_master make_minion make_syndic script os script_args script_env \
    deploy_command preflight_cmds inline_script file_map start_action win_installer use_fqdn domain";

/// `files` has what each key named. A file counts by its content, since its path differs between checkouts.
pub fn of(
    settings: &Node,
    cloud: Option<&CloudSettings>,
    deploys: bool,
    files: &[(String, Input)],
    user_data: Option<&[u8]>,
) -> Baseline {
    let is_among = |list: &str, key: &str| list.split_whitespace().any(|listed| listed == key);
    let shapes_machine = |key: &str| match keys::kind(key) {
        _ if clouds::is_foreign(key, cloud) => false,
        Some(Kind::Launch) => !is_among(LAUNCH_KEYS_LEFT_OUT, key) && !key.starts_with("userdata"),
        _ => deploys && is_among(DEPLOY_KEYS, key),
    };
    let masked = mask::for_display(settings);
    let describe = |(key, node): (&str, &Node)| {
        let contents: Vec<_> =
            files.iter().filter(|(of, _)| of == key).map(|(_, file)| &file.digest).collect();
        let value = if key == GRAINS {
            grains_entry(node, masked.get(key))
        } else if contents.is_empty() {
            entry(Digest::of(&node.to_json()), masked.get(key).map(Node::to_json))
        } else {
            let destinations: Vec<_> = node.entries().map(|(_, remote)| remote.to_json()).collect();
            entry(Digest::of(&(contents, destinations)), None)
        };
        (key.to_owned(), value)
    };
    let written = settings.entries().filter(|(key, node)| shapes_machine(key) && !node.is_null());
    let mut settings: BTreeMap<_, _> = written.map(describe).collect();
    settings.insert("deploy".into(), entry(Digest::of(&deploys), Some(deploys.into())));
    settings.extend(user_data.map(|bytes| ("userdata".into(), entry(Digest::of_bytes(bytes), None))));
    Baseline { version: VERSION, settings }
}

pub fn drift(was: &Baseline, wanted: &Baseline, driver: Driver) -> Drift {
    let cloud = clouds::of_driver(driver);
    let in_place = |key: &str| {
        (key == GRAINS && can_set_grains(was))
            || cloud.is_some_and(|cloud| cloud.in_place_keys.contains(&key))
    };
    let difference = |key: &String| {
        let [is, wanted] = [was, wanted].map(|side| {
            let (digest, mut shown) = side.settings.get(key).cloned().unwrap_or_default();
            mask::hide_script(key, &mut shown);
            (digest, shown)
        });
        (is.0 != wanted.0)
            .then(|| (key.clone(), Difference { in_place: in_place(key), ..Difference::new(is.1, wanted.1) }))
    };
    if was.version != wanted.version {
        return Drift::new();
    }
    was.settings.keys().chain(wanted.settings.keys()).filter_map(difference).collect()
}

/// An update must know which grains to remove. And a custom script may have put them where they outrank any change.
fn can_set_grains(was: &Baseline) -> bool {
    let shown = |key: &str| was.settings.get(key).map(|(_, shown)| shown);
    let is_usual = |script: &Json| script.as_str().is_some_and(|name| name.starts_with("bootstrap-salt"));
    shown(GRAINS).is_none_or(Json::is_object) && ["script", "os"].into_iter().filter_map(shown).all(is_usual)
}

/// However long the values are, each grain's name is kept.
fn grains_entry(grains: &Node, masked: Option<&Node>) -> (String, Json) {
    let (digest, whole) = entry(Digest::of(&grains.to_json()), masked.map(Node::to_json));
    if whole.is_object() || grains.as_map().is_none() {
        return (digest, whole);
    }
    let names = grains.entries().map(|(name, _)| (name.to_owned(), whole.clone()));
    (digest, Json::Object(names.collect()))
}

fn entry(digest: Digest, shown: Option<Json>) -> (String, Json) {
    let shown = shown.filter(|value| value.to_string().len() <= MAX_SHOWN);
    (format!("{digest:.16}"), shown.unwrap_or_else(|| format!("<content {digest:.6}>").into()))
}
