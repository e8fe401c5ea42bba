//! salt-cloud's deploy keys, read into what the registrar needs.

pub mod boot_script;
pub mod common;
pub mod existing_host;
mod login;
mod salt_files;
pub mod script;
pub mod windows;

use std::path::Path;

use natron_salt_config::{Node, Problem, yaml};
use natron_schemas::{
    Secret,
    internal::deploy::{Deploy, Login, Method, Script, Upload},
};
use natron_settings::Section;

use self::common::{master_sign_pub, script_args, script_env};
use crate::{inputs, keys, mask, subject::Subject};

pub use salt_files::{Role, SaltFiles};

const SYNC_KINDS: &str = "all beacons clouds engines executors grains log matchers modules output pillar \
                          proxymodules renderers returners sdb serializers states thorium utils";

/// Masking anything shorter would garble the log and hide nothing.
const SHORTEST_SECRET: usize = 4;

/// None for a Windows machine that is not to be reached over WinRM.
pub fn settings(subject: &Subject, files: &SaltFiles) -> Option<Deploy> {
    let by_user_data = match subject.settings.choice("enroll", &["ssh", "user-data"]) {
        Some(method) => method == "user-data",
        None => subject.group_member().is_some() && !subject.is_windows(),
    };
    if by_user_data {
        Some(minion_only(subject, files, boot_script::method(subject, files), Login::default()))
    } else if subject.is_windows() {
        let (winrm, login) = windows::read(subject)?;
        Some(minion_only(subject, files, Method::Winrm(winrm), login))
    } else {
        Some(over_ssh(subject, files))
    }
}

fn over_ssh(subject: &Subject, files: &SaltFiles) -> Deploy {
    let settings = &subject.settings;
    let secrets = |key| settings.texts(key).into_iter().map(Secret::new).collect();
    let syndic_master = files.master.as_ref().and_then(|master| master.get("syndic_master"));
    let login = login::ssh(subject);
    Deploy {
        master_file: files.master.as_ref().map(written),
        make_syndic: settings.flag("make_syndic").unwrap_or(syndic_master.is_some()),
        script: script::read(subject, files),
        script_args: script_args(settings),
        script_env: script_env(settings).collect(),
        deploy_command: settings.text("deploy_command").map(Secret::new),
        force_minion_config: settings.flag("force_minion_config").unwrap_or(false),
        preflight_cmds: secrets("preflight_cmds"),
        inline_script: secrets("inline_script"),
        file_map: uploads(subject),
        ..minion_only(subject, files, Method::Ssh, login)
    }
}

/// What every method has: the minion's files and its first runs, with no script and no master.
fn minion_only(subject: &Subject, files: &SaltFiles, method: Method, login: Login) -> Deploy {
    let settings = &subject.settings;
    Deploy {
        method,
        login,
        minion_file: files.minion.as_ref().map(written),
        grains_file: files.grains.as_ref().filter(|grains| grains.entries().next().is_some()).map(written),
        master_file: None,
        make_syndic: false,
        master_sign_pub: master_sign_pub(subject),
        script: Script::Bootstrap(None),
        script_args: None,
        script_env: Default::default(),
        deploy_command: None,
        force_minion_config: false,
        preflight_cmds: Vec::new(),
        inline_script: Vec::new(),
        file_map: Vec::new(),
        tmp_dir: settings.text("tmp_dir").unwrap_or_else(|| "/tmp/.saltcloud".into()),
        keep_tmp: settings.flag("keep_tmp").unwrap_or(false),
        startup_states: files
            .minion
            .as_ref()
            .and_then(|minion| minion.get("startup_states")?.as_str())
            .filter(|states| !states.is_empty())
            .map(String::from),
        start_action: settings.text("start_action"),
        sync_after_install: sync_after_install(settings),
        redact: redactions(settings),
        recipe: None,
    }
}

fn written(file: &Node) -> Secret {
    Secret::new(yaml::to_string(file))
}

fn sync_after_install(settings: &Section) -> Option<String> {
    let key = "sync_after_install";
    match settings.get(key)?.as_bool() {
        Some(wanted) => wanted.then(|| "all".into()),
        None => settings.choice(key, &SYNC_KINDS.split_whitespace().collect::<Vec<_>>()).map(String::from),
    }
}

fn uploads(subject: &Subject) -> Vec<Upload> {
    let mut uploads = Vec::new();
    for (local, remote, node) in subject.settings.pairs("file_map") {
        if remote.is_empty() {
            subject
                .settings
                .report
                .add(Problem::at(node.key_origin(), format!("`file_map` does not say where {local} goes")));
        }
        // The path is the key, and whoever last set its value also named it.
        for (member, input) in subject.inputs.read_all("file_map", &local, &node.origin) {
            let mut remote_path = inputs::join(&remote, &member);
            if remote_path.ends_with('/') {
                remote_path += &Path::new(&local).file_name().unwrap_or_default().to_string_lossy();
            }
            uploads.push(Upload { content: subject.inputs.content(&input), remote_path });
        }
    }
    uploads
}

fn redactions(settings: &Section) -> Vec<Secret> {
    let reaches_machine =
        |key: &&str| keys::kind(key) == Some(keys::Kind::Deploy) && !key.starts_with("win_");
    let mut used = Node::empty_map(&settings.node.origin);
    for key in
        settings.node.entries().map(|(key, _)| key).filter(|key| reaches_machine(key) || *key == "password")
    {
        if let Some(node) = settings.get(key) {
            used.insert(key, node);
        }
    }
    let mut secrets = mask::secrets(&used);
    secrets.retain(|secret| secret.len() >= SHORTEST_SECRET);
    secrets.sort();
    secrets.dedup();
    secrets.into_iter().map(Secret::new).collect()
}
