//! What a minion's return means. Pure.

use natron_schemas::{event::StateResult, internal::bridge::MinionReturn};
use serde_json::Value;

const MAX_PROBLEMS: usize = 5;
const MAX_PROBLEM_LENGTH: usize = 500;
const STDERR_LINES: usize = 10;

/// `reply` is a `ret` event's data, or an entry of the job cache.
pub fn judge(reply: &Value) -> MinionReturn {
    let failed: Vec<_> = states_in(reply).filter(|(_, state)| state["result"] == false).collect();
    let code = reply["retcode"].as_i64().unwrap_or(0);
    if failed.is_empty() && code == 0 && reply["success"] != false {
        return MinionReturn { ok: true, problem: None };
    }
    let mut problems: Vec<String> = match &reply["return"] {
        _ if !failed.is_empty() => {
            // What failed of itself ran before whatever required it.
            let mut failed = failed;
            failed.sort_by_key(|(_, state)| state["__run_num__"].as_u64());
            let describe = |(key, state): (&str, &Value)| {
                let sls = state["__sls__"].as_str().map(|sls| format!(" in {sls}")).unwrap_or_default();
                let (comment, command) = (brief(&state["comment"]), command_outcome(&state["changes"]));
                format!("state {}{sls}: {comment}{command}", id_of(key, state))
            };
            failed.into_iter().map(describe).collect()
        }
        Value::Array(errors) => errors.iter().map(brief).collect(),
        // Otherwise it is the function's output, which can hold secrets.
        Value::String(error) if is_salts_own(error) => vec![brief(&reply["return"])],
        _ => vec![format!("it ended with the return code {code}")],
    };
    if problems.len() > MAX_PROBLEMS {
        let more = problems.split_off(MAX_PROBLEMS).len();
        problems.push(format!("and {more} more"));
    }
    MinionReturn { ok: false, problem: Some(problems.join("\n")) }
}

/// The return code and the end of the standard error of a state that ran a command, as further lines.
/// No line is cut or reflowed, since whoever masks secrets in it would not know a part of one.
fn command_outcome(changes: &Value) -> String {
    let code = changes["retcode"].as_i64().map(|code| format!("\n  return code: {code}"));
    let mut in_key = false;
    let stderr = changes["stderr"].as_str().unwrap_or_default().split(['\n', '\r']).filter_map(|line| {
        if let Some(mark) = line.rfind("PRIVATE KEY-----") {
            in_key = line[..mark].rfind("-----BEGIN") > line[..mark].rfind("-----END");
            return Some("<redacted>");
        }
        let shown = if line.len() > MAX_PROBLEM_LENGTH { "<a long line>" } else { line };
        (!in_key && !line.trim().is_empty()).then_some(shown)
    });
    let lines: Vec<_> = stderr.collect();
    let tail = lines[lines.len().saturating_sub(STDERR_LINES)..].iter();
    code.into_iter().chain(tail.map(|line| format!("\n  stderr: {line}"))).collect()
}

fn is_salts_own(error: &str) -> bool {
    ["ERROR", "The minion function caused", "Passed invalid arguments"]
        .iter()
        .any(|start| error.starts_with(start))
        || error.contains("' is not available")
}

/// The state that a `prog` event reports.
pub fn progress(event: &Value) -> Option<StateResult> {
    let data = &event["data"];
    state_result("", &data["ret"], data["len"].as_u64())
}

/// Every state of a finished run, in the order in which they ran.
pub fn states(reply: &Value) -> Vec<StateResult> {
    let total = states_in(reply).count() as u64;
    let mut states: Vec<_> =
        states_in(reply).filter_map(|(key, state)| state_result(key, state, Some(total))).collect();
    states.sort_by_key(|state| state.number);
    states
}

fn states_in(reply: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let entries = reply["return"].as_object().into_iter().flatten();
    entries
        .filter(|(key, state)| key.contains("_|-") && state.is_object())
        .map(|(key, state)| (key.as_str(), state))
}

fn state_result(key: &str, state: &Value, total: Option<u64>) -> Option<StateResult> {
    Some(StateResult {
        number: state["__run_num__"].as_u64()?.checked_add(1)?.try_into().ok()?,
        of: total.and_then(|total| total.try_into().ok()),
        id: id_of(key, state),
        sls: state.get("__sls__").filter(|sls| sls.is_string()).map(brief),
        ok: state["result"] != false,
    })
}

/// A state's key is `module_|-id_|-name_|-function`.
fn id_of(key: &str, state: &Value) -> String {
    state.get("__id__").map_or_else(|| brief(&key.split("_|-").nth(1).unwrap_or("unnamed").into()), brief)
}

/// One bounded line. After `---`, Salt's rendering errors quote the template, secrets and all.
fn brief(value: &Value) -> String {
    let text = value.as_str().map_or_else(|| value.to_string(), String::from);
    let text = text.split("\n---\n").next().unwrap_or_default();
    let words: Vec<_> =
        text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty()).collect();
    words.join(" ").chars().take(MAX_PROBLEM_LENGTH).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_failed_state_fails_the_run_whatever_its_return_code() {
        let reply = json!({"retcode": 0, "success": true, "return": {
            "cmd_|-after_|-x_|-run": {"__run_num__": 2, "result": false, "comment": "a requisite failed"},
            "pkg_|-nginx_|-nginx_|-installed": {
                "__run_num__": 1, "__id__": "nginx", "__sls__": "web", "result": false, "comment": "no\npackage",
            },
            "test_|-fine_|-fine_|-nop": {"__run_num__": 0, "result": true},
        }});
        let problem = "state nginx in web: no package\nstate after: a requisite failed";
        assert_eq!(judge(&reply), MinionReturn { ok: false, problem: Some(problem.into()) });
        let order: Vec<_> =
            states(&reply).into_iter().map(|state| (state.number, state.id, state.ok)).collect();
        assert_eq!(order, [(1, "fine".into(), true), (2, "nginx".into(), false), (3, "after".into(), false)]);
    }

    #[test]
    fn a_failed_command_shows_its_return_code_and_the_end_of_its_standard_error() {
        let key = format!("-----BEGIN PRIVATE KEY-----\n{}-----END PRIVATE KEY-----", "MIIE\n".repeat(20));
        let stderr = format!("{}{key}\n{}\r\nno  space", "early\n".repeat(50), "x".repeat(501));
        let changes = json!({"retcode": 3, "stdout": "left out", "stderr": stderr});
        let state = json!({"result": false, "comment": "Command run", "changes": changes});
        let problem = judge(&json!({"return": {"cmd_|-make_|-make_|-run": state}})).problem.unwrap();
        let lines = [&["early"; 6][..], &["<redacted>", "<redacted>", "<a long line>", "no  space"]].concat();
        assert_eq!(
            problem,
            format!("state make: Command run\n  return code: 3\n  stderr: {}", lines.join("\n  stderr: "))
        );
    }

    #[test]
    fn output_and_template_text_are_left_out() {
        let problem = |returned| judge(&json!({"retcode": 1, "return": returned})).problem.unwrap();
        assert_eq!(
            problem(json!(["Rendering failed; line 3\n\n---\npassword: x\n---"])),
            "Rendering failed; line 3"
        );
        assert_eq!(problem(json!("token=abc")), "it ended with the return code 1");
        assert_eq!(problem(json!("'no.such' is not available.")), "'no.such' is not available.");
    }
}
