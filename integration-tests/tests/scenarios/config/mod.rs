//! Configuration as users meet it: Salt itself as the judge of our YAML and Jinja, `natron check` and `natron explain`.

mod commands;
mod jinja;
mod operator;
mod settings;
mod yaml;

use std::io::Write;
use std::process::{Command, Stdio};

use natron_lab::master::Salt;
use serde_json::Value;

/// Runs a program in Salt's Python, with JSON in and a JSON list out.
fn ask_salt(program: &str, input: &Value) -> Vec<Value> {
    let mut python = Command::new(Salt::V3007.venv().unwrap().join("bin/python"))
        .args(["-c", program])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    python.stdin.take().unwrap().write_all(input.to_string().as_bytes()).unwrap();
    serde_json::from_slice(&python.wait_with_output().unwrap().stdout).unwrap()
}
