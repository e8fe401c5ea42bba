//! What a minion's return means. Pure.

use natron_schemas::{event::StateResult, internal::bridge::MinionReturn, redact::Secrets};
use serde_json::Value;

const MAX_PROBLEMS: usize = 5;
const MAX_PROBLEM_LENGTH: usize = 500;
const STDERR_LINES: usize = 10;

/// Whether what [`judge`] says of it could quote the minion's pillar.
pub fn needs_pillar(reply: &Value) -> bool {
    let is_state_run = states_in(reply).next().is_some()
        || reply["return"].is_array()
        || reply["fun"].as_str().is_some_and(|function| function.starts_with("state."));
    is_state_run && !judge(reply, None).ok
}

/// `reply` is a `ret` event's data, or an entry of the job cache. If its secrets are not known, none of its text is quoted.
pub fn judge(reply: &Value, secrets: Option<&Secrets>) -> MinionReturn {
    let quote = |value: &Value| match secrets {
        Some(secrets) => brief(&secrets.mask(&text_of(value))),
        None => "<withheld, since the minion's pillar could not be read>".into(),
    };
    let failed: Vec<_> = states_in(reply).filter(|(_, state)| state["result"] == false).collect();
    let code = reply["retcode"].as_i64().unwrap_or(0);
    if failed.is_empty() && code == 0 && reply["success"] != false {
        return MinionReturn { ok: true, problem: None, would_change: would_change(reply) };
    }
    let mut problems: Vec<String> = match &reply["return"] {
        _ if !failed.is_empty() => {
            // What failed of itself ran before whatever required it.
            let mut failed = failed;
            failed.sort_by_key(|(_, state)| state["__run_num__"].as_u64());
            let describe = |(key, state): (&str, &Value)| {
                let sls = state["__sls__"].as_str().map(|sls| format!(" in {sls}")).unwrap_or_default();
                let comment = quote(&without_arguments(&text_of(&state["comment"])).into());
                let id =
                    secrets.map_or_else(|| id_of(key, state), |secrets| secrets.mask(&id_of(key, state)));
                format!("state {id}{sls}: {comment}{}", command_outcome(&state["changes"], secrets))
            };
            failed.into_iter().map(describe).collect()
        }
        Value::Array(errors) => errors.iter().map(quote).collect(),
        // Otherwise it is the function's output, which can hold secrets.
        Value::String(error) if is_salts_own(error) => vec![quote(&reply["return"])],
        _ => vec![format!("it ended with the return code {code}")],
    };
    if problems.len() > MAX_PROBLEMS {
        let more = problems.split_off(MAX_PROBLEMS).len();
        problems.push(format!("and {more} more"));
    }
    MinionReturn { ok: false, problem: Some(problems.join("\n")), would_change: would_change(reply) }
}

/// With `test=True`, a state that has something to do gives no result.
fn would_change(reply: &Value) -> Vec<String> {
    let mut pending: Vec<_> = states_in(reply).filter(|(_, state)| state["result"].is_null()).collect();
    pending.sort_by_key(|(_, state)| state["__run_num__"].as_u64());
    pending.into_iter().map(|(key, state)| id_of(key, state)).collect()
}

/// The return code and the end of the standard error of a state that ran a command, as further lines.
/// No line is cut or reflowed, since whoever masks secrets in it would not know a part of one.
fn command_outcome(changes: &Value, secrets: Option<&Secrets>) -> String {
    let code = changes["retcode"].as_i64().map(|code| format!("\n  return code: {code}"));
    let mut in_key = false;
    let stderr = secrets.zip(changes["stderr"].as_str()).map(|(secrets, text)| secrets.mask(text));
    let stderr = stderr.as_deref().unwrap_or_default().split(['\n', '\r']).filter_map(|line| {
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

/// Salt's `Command "mysql -pPASSWORD" run` with only the program. Its arguments can come from sdb or Vault too.
pub fn without_arguments(comment: &str) -> String {
    let command = comment.strip_prefix("Command \"").and_then(|rest| rest.rsplit_once('"'));
    command.map_or_else(
        || comment.into(),
        |(command, rest)| format!("Command \"{}\"{rest}", program_of(command)),
    )
}

pub fn program_of(command: &str) -> String {
    let mut words = command.split_whitespace().skip_while(|word| word.contains('='));
    match words.next() {
        Some(program) if program == command.trim() => program.into(),
        Some(program) if !program.contains(['\'', '"']) => format!("{program} ..."),
        _ => "...".into(),
    }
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
        sls: state["__sls__"].as_str().map(brief),
        ok: state["result"] != false,
        milliseconds: state["duration"].as_f64().unwrap_or_default() as u64,
    })
}

/// A state's key is `module_|-id_|-name_|-function`. A state with no `name` has its command as its id.
fn id_of(key: &str, state: &Value) -> String {
    let in_key = || key.split("_|-").nth(1).unwrap_or("unnamed").to_owned();
    let id = state.get("__id__").map_or_else(in_key, text_of);
    // An event of progress has no key, and so does not tell the module.
    let may_be_command = state["name"] == id && (key.is_empty() || key.starts_with("cmd_"));
    brief(&Secrets::default().mask(&if may_be_command { program_of(&id) } else { id }))
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// One bounded line. After `---`, Salt's rendering errors quote the template, secrets and all.
fn brief(text: &str) -> String {
    let text = text.split("\n---\n").next().unwrap_or_default();
    let words: Vec<_> =
        text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty()).collect();
    words.join(" ").chars().take(MAX_PROBLEM_LENGTH).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn judge(reply: &Value) -> MinionReturn {
        super::judge(reply, Some(&Secrets::default()))
    }

    #[test]
    fn a_failed_command_keeps_its_cause_and_loses_its_secrets() {
        let command = "PGPASS=x1 load -pfrom-vault";
        let changes = json!({"retcode": 2, "stderr": "denied for s3cr3t-pw on port 5432"});
        let comment = format!("Command \"{command}\" run");
        let state = json!({"result": false, "__id__": command, "name": command, "comment": comment, "changes": changes});
        let reply = json!({"return": {"cmd_|-x_|-x_|-run": state}});
        let mut pillar = Secrets::default();
        pillar.add_all(&json!({"db": {"login": "s3cr3t-pw", "port": 5432}}));
        assert_eq!(
            super::judge(&reply, Some(&pillar)).problem.unwrap(),
            "state load ...: Command \"load ...\" run\n  return code: 2\n  stderr: denied for <redacted> on port 5432"
        );
        let blind = super::judge(&reply, None).problem.unwrap();
        assert!(
            needs_pillar(&reply) && blind.ends_with("return code: 2") && !blind.contains("s3cr3t"),
            "{blind}"
        );
    }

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
        assert_eq!(
            judge(&reply),
            MinionReturn { ok: false, problem: Some(problem.into()), would_change: Vec::new() }
        );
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
