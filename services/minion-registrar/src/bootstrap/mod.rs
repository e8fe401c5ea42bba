//! How Salt's bootstrap-salt.sh is called.

mod copies;

use natron_schemas::internal::deploy::Deploy;

pub use self::copies::{Download, ScriptCopy, choose, installed_copies};
use crate::shell::quote;

/// As in salt-cloud, any script that mentions bootstrap-salt is taken to understand its flags.
pub fn takes_bootstrap_flags(script: &[u8]) -> bool {
    String::from_utf8_lossy(script).contains("bootstrap-salt")
}

/// What the user has added to the call.
fn own_words(deploy: &Deploy) -> impl Iterator<Item = String> {
    deploy
        .script_args
        .iter()
        .chain(&deploy.deploy_command)
        .flat_map(|words| shlex::Shlex::new(words.expose()))
}

fn has_any_flag(deploy: &Deploy, letters: &str) -> bool {
    own_words(deploy).any(|word| word.starts_with('-') && word.contains(|letter| letters.contains(letter)))
}

/// Whether the script would fetch packages from its own host, and not from git, a mirror or what the image has.
pub fn uses_default_host(deploy: &Deploy) -> bool {
    !has_any_flag(deploy, "bCrR") && !own_words(deploy).any(|word| word == "git")
}

/// Whether it is asked for no minion and nothing else, at which it fails.
pub fn has_nothing_to_install(deploy: &Deploy) -> bool {
    deploy.minion_file.is_none()
        && deploy.master_file.is_none()
        && !deploy.make_syndic
        && deploy.deploy_command.is_none()
        && !has_any_flag(deploy, "CMQSW")
}

/// What the kernel would put before the script's path. /tmp is often mounted `noexec`, so it cannot be left to that.
fn interpreter(script: &[u8]) -> Vec<String> {
    let first_line = String::from_utf8_lossy(script.split(|byte| *byte == b'\n').next().unwrap_or_default());
    match first_line.strip_prefix("#!") {
        Some(line) => line.trim().splitn(2, [' ', '\t']).map(|word| quote(word.trim())).collect(),
        None if script.starts_with(b"\x7fELF") => Vec::new(),
        None => vec!["sh".into()],
    }
}

/// A shell script that calls `DIR/deploy.sh`. `release` is the version of Salt to ask for.
pub fn invocation(
    deploy: &Deploy,
    dir: &str,
    script: &[u8],
    flags: bool,
    preseeds: bool,
    release: Option<&str>,
) -> String {
    let mut words = vec![match &deploy.deploy_command {
        // The command cannot know the random ending of the folder's name.
        Some(command) => {
            let named = format!("{}/", deploy.tmp_dir.trim_end_matches('/'));
            command.expose().trim().replace(&named, &format!("{dir}/"))
        }
        None => [interpreter(script), vec![quote(&format!("{dir}/deploy.sh"))]].concat().join(" "),
    }];
    if flags {
        words.push(format!("-c {}", quote(dir)));
        let switches = [
            (deploy.force_minion_config, "-F"),
            (deploy.make_syndic, "-S"),
            (deploy.master_file.is_some(), "-M"),
            (deploy.minion_file.is_none(), "-N"),
            (deploy.keep_tmp, "-K"),
        ];
        words.extend(switches.into_iter().filter(|(on, _)| *on).map(|(_, switch)| switch.to_owned()));
        words.extend(preseeds.then(|| format!("-k {}", quote(&format!("{dir}/{PRESEED_DIR}")))));
    }
    words.extend(deploy.script_args.iter().map(|arguments| arguments.expose().trim().to_owned()));
    words.extend(release.map(|release| format!("stable {}", quote(release))));

    let export = |(name, value): (&String, &natron_schemas::Secret)| {
        format!("export {}={}\n", quote(name), quote(value.expose()))
    };
    deploy.script_env.iter().map(export).chain([words.join(" "), "\n".into()]).collect()
}

/// Where a new master's deploy script finds the keys to accept.
pub const PRESEED_DIR: &str = "preseed-minion-keys";

#[cfg(test)]
mod tests {
    use natron_schemas::Secret;
    use serde_json::json;

    use super::*;

    fn deploy() -> Deploy {
        serde_json::from_value(json!({
            "login": {
                "interface": "public", "salt_interface": "public", "port": 22, "usernames": [], "agent": false,
                "tty": true, "connect_timeout_seconds": 1, "auth_timeout_seconds": 1,
            },
            "minion_file": "id: web1", "make_syndic": false, "script": {"bootstrap": null}, "script_env": {},
            "force_minion_config": false, "preflight_cmds": [], "inline_script": [], "file_map": [],
            "tmp_dir": "/tmp/.saltcloud", "keep_tmp": false, "redact": [],
        }))
        .unwrap()
    }

    #[test]
    fn flags_come_in_salt_clouds_order() {
        let deploy = Deploy {
            force_minion_config: true,
            keep_tmp: true,
            script_args: Some(Secret::new("-P stable 3007")),
            script_env: [("BS_CURL_ARGS".into(), Secret::new("--retry 5"))].into(),
            ..deploy()
        };
        assert!(deploy.names_a_version());
        assert_eq!(
            invocation(&deploy, "/tmp/x", b"#!/bin/sh -\n", true, false, None),
            "export BS_CURL_ARGS='--retry 5'\n/bin/sh - /tmp/x/deploy.sh -c /tmp/x -F -K -P stable 3007\n"
        );
    }

    #[test]
    fn the_masters_release_follows_the_users_flags() {
        let deploy = Deploy {
            script_args: Some(Secret::new("-R https://mirror.invalid/stable\n")),
            deploy_command: Some(Secret::new("sh /tmp/.saltcloud/deploy.sh")),
            ..deploy()
        };
        assert!(!deploy.names_a_version());
        assert_eq!(
            invocation(&deploy, "/tmp/x", b"", true, false, Some("3008")),
            "sh /tmp/x/deploy.sh -c /tmp/x -R https://mirror.invalid/stable stable 3008\n"
        );
    }

    #[test]
    fn the_users_flags_tell_where_packages_come_from_and_whether_any_are_wanted() {
        let with =
            |words: &str| Deploy { script_args: Some(Secret::new(words)), minion_file: None, ..deploy() };
        let uses_default = ["-P stable 3007", "-P -R mirror.invalid", "-Pr", "git v3007.1"];
        assert_eq!(uses_default.map(|words| uses_default_host(&with(words))), [true, false, false, false]);
        assert!(has_nothing_to_install(&with("-P stable 3007")));
        assert!(!has_nothing_to_install(&with("-M")) && !has_nothing_to_install(&deploy()));
    }
}
