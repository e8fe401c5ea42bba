//! `enroll: user-data`: the script by which a machine makes itself a minion. `boot_script.sh` is its fixed part.
//!
//! It names no machine, so that a whole batch shares one launch: the executor fills in the ids of the launch's members.
//! It holds no secret, since every process on the machine can read it.

use natron_salt_config::{Node, Problem, yaml};
use natron_schemas::{
    Digest,
    internal::{
        deploy::{
            BOOTSTRAP_SHA256, BOOTSTRAP_URL, CONSOLE_MARK, FIRST_RUN_FILE, MEMBERS_LINE, Method,
            first_run_settings,
        },
        images::MARK_FILE,
    },
    tag,
};

use super::{common, salt_files::SaltFiles, script};
use crate::{mask, subject::Subject};

const METHOD: &str = "`enroll: user-data`";
const NEEDS_LOGIN: [&str; 4] = ["file_map", "preflight_cmds", "inline_script", "deploy_command"];
const IN_THE_SCRIPT: [&str; 4] = ["minion", "grains", "script_args", "script_env"];

pub fn method(subject: &Subject, files: &SaltFiles) -> Method {
    let settings = &subject.settings;
    if !subject.has_console() || subject.is_windows() {
        settings.fail("enroll", format!("{METHOD} works only for Linux on EC2"), "set `enroll: ssh` here");
    }
    common::refuse_other_roles(settings, METHOD);
    if let Some(master) = &files.new_master {
        let message = format!("{METHOD} cannot enrol with the new master {master}, which has no address yet");
        settings.fail("enroll", message, "set `enroll: ssh` in this map");
    }
    let is_own_script = |key: &&str| settings.text(key).is_some_and(|name| !script::is_built_in(&name));
    let own_script = ["script", "os"].into_iter().filter(is_own_script);
    for key in NEEDS_LOGIN.into_iter().filter(|key| settings.has(key)).chain(own_script) {
        let help = "do that in `userdata_file`, which runs before the minion is set up";
        settings.fail(key, format!("`{key}` needs a login, and {METHOD} has none"), help);
    }
    for (key, node) in IN_THE_SCRIPT.into_iter().filter_map(|key| Some((key, settings.get(key)?))) {
        if !mask::secrets(&node).is_empty() {
            let message =
                format!("`{key}` holds a secret, and {METHOD} would show it to every process on the machine");
            settings.report.add(Problem::at(settings.origin(key), message).help("move it to pillar"));
        }
    }
    Method::UserData {
        timeout_seconds: settings.seconds("enroll_timeout", 1800),
        may_change_key: subject.group_member().is_some(),
    }
}

/// On an image that was baked from `recipe`, it installs nothing.
pub fn write(subject: &Subject, files: &SaltFiles, recipe: Option<&Digest>) -> String {
    let settings = &subject.settings;
    // The tag has the whole id.
    let minion = files.minion.clone().map(|mut minion| {
        minion.remove("id");
        minion.remove("append_domain");
        minion
    });
    let text = |file: Option<&Node>| {
        file.filter(|file| file.entries().next().is_some()).map(yaml::to_string).unwrap_or_default()
    };
    let environment =
        common::script_env(settings).map(|(name, value)| format!("{name}={} ", quote(value.expose())));
    let environment: String = environment.collect();
    let bootstrap =
        common::script_args(settings).map(|words| format!("{environment}sh \"$1\" {}", words.expose()));
    let (url, sha256) = mirror(subject).map_or((BOOTSTRAP_URL, BOOTSTRAP_SHA256), |url| (url, ""));
    let variables = [
        ("mark", CONSOLE_MARK.to_owned()),
        ("id_tag", tag::MINION.to_owned()),
        ("keysize", common::keysize(settings).to_string()),
        ("minion_file", text(minion.as_ref())),
        ("grains_file", text(files.grains.as_ref())),
        ("master_sign_pub", common::master_sign_pub(subject).unwrap_or_default()),
        ("first_run_file", FIRST_RUN_FILE.to_owned()),
        ("first_run_settings", first_run_settings(common::keysize(settings))),
        ("bootstrap_url", url.to_owned()),
        ("bootstrap_sha256", sha256.to_owned()),
        ("bootstrap_command", bootstrap.unwrap_or_default()),
    ];
    let variables: String = variables
        .into_iter()
        .chain(id_pattern(subject, files))
        .map(|(name, value)| format!("{name}={}\n", quote(&value)))
        .collect();
    let unless_baked =
        |recipe| format!("[ \"$(cat {MARK_FILE} 2>/dev/null)\" != {recipe} ] || bootstrap_command=\n");
    let variables = variables + &recipe.map(unless_baked).unwrap_or_default();
    format!("#!/bin/sh\n{variables}{MEMBERS_LINE}\n\n{}", include_str!("boot_script.sh"))
}

/// A group's member works its id out for itself, so its launch template need not show it its tags.
fn id_pattern(subject: &Subject, files: &SaltFiles) -> Vec<(&'static str, String)> {
    let Some(instance) = subject.group_member() else { return Vec::new() };
    let Some((before, after)) = files.key_name.split_once(&instance) else {
        subject.settings.fail("minion", "a group's members cannot share one `minion.id`", "remove it");
        return Vec::new();
    };
    vec![("id_before", before.into()), ("id_after", after.into())]
}

/// `bootstrap_script_url`, unless it is no web address or may hold a password or token.
fn mirror<'a>(subject: &'a Subject) -> Option<&'a str> {
    let url = subject.config.globals.settings.get("bootstrap_script_url")?.as_str()?;
    let is_web = url.starts_with("https://") || url.starts_with("http://");
    (is_web && !url.contains(['@', '?'])).then_some(url)
}

/// As one word for a POSIX shell. A NUL cannot be in a word, and is dropped.
fn quote(text: &str) -> String {
    shlex::try_quote(&text.replace('\0', "")).unwrap_or_default().into_owned()
}
