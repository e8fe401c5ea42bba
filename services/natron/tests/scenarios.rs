//! What the binary does with no configuration. The name is that of the main test binary in `integration-tests`,
//! so that `cargo test --test scenarios` also builds the `natron` which those tests run.

#![allow(clippy::unwrap_used)]

use std::{os::unix::process::CommandExt, process::Command};

fn run(called: &str, arguments: &[&str]) -> (Option<i32>, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_natron")).arg0(called).args(arguments).output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn completions_and_the_manual_cover_the_commands() {
    for arguments in
        [&["completions", "bash"][..], &["completions", "zsh"], &["completions", "fish"], &["man"]]
    {
        let (code, text) = run("natron", arguments);
        assert_eq!(code, Some(0));
        for word in ["destroy", "rebuild", "deploy"] {
            assert!(text.contains(word), "{arguments:?} lacks {word}");
        }
    }
}

#[test]
fn under_the_name_salt_cloud_it_takes_salt_clouds_flags() {
    let (code, help) = run("/usr/local/bin/salt-cloud", &["--help"]);
    assert!(code == Some(0) && help.contains("--list-profiles"), "{help}");
    assert_eq!(run("salt-cloud", &["--no-such-flag"]).0, Some(64));
}
