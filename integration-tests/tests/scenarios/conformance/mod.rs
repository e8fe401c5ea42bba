//! Every recorded salt-cloud run, replayed through `natron cloud`: first as a dry run, then for real.

mod case;
mod deploy;
mod guests;
mod launch;
mod listed;
mod master;
mod winrm;

use std::collections::BTreeSet;

use natron_lab::sim::Instance;
use natron_lab::stack::Ran;
use serde_json::{Value, json};

use self::case::{Case, entries, list, text};

/// Cases whose dry run shows the right machines, and which it and the real run must refuse in these words.
const REFUSED: [(&str, &str); 2] = [
    ("windows-auto-password", "relies on SMB and PsExec"),
    ("windows-auto-password-profile-location", "relies on SMB and PsExec"),
];

#[tokio::test]
async fn cases_that_are_not_listed_conform_too() {
    let folders = std::fs::read_dir(case::folder())
        .unwrap()
        .map(|folder| folder.unwrap().file_name().into_string().unwrap());
    let unlisted: Vec<_> =
        folders.filter(|name| !listed::NAMES.contains(&name.replace('-', "_").as_str())).collect();
    assert!(!unlisted.is_empty(), "every case is listed, so this test would run none");
    for name in unlisted {
        eprintln!("case {name}");
        run(&name).await;
    }
}

async fn run(name: &str) {
    let mut case = Case::set_up(name);
    case.stack.start_bus().await.unwrap();
    let _services = case.stack.serve_all_but(&["salt-bridge"]).await.unwrap();
    let keys = master::start(case.stack.bus().await.unwrap()).await;

    let refusal = REFUSED.iter().find(|(refused, _)| *refused == name).map(|(_, words)| *words);
    let mut previewed = natron_cloud(&case, &["--dry-run", "--out", "json"]).await;
    match refusal {
        Some(words) => previewed = previewed.fails_with(&[words]),
        None => check_exit(&case, &previewed),
    }
    check_dry_run(&case, &previewed);
    assert_untouched(&case);

    let windows = winrm::set_up(&case);
    if windows.is_some() && !natron_lab::windows::is_available() {
        return;
    }
    let ran = natron_cloud(&case, &[]).await;
    if let Some(words) = refusal {
        ran.fails_with(&[words]);
        return assert_untouched(&case);
    }
    check_exit(&case, &ran);
    let (Case { sim, expected, given_instances, .. }, keys) = (&case, keys.lock().unwrap().clone());
    // salt-cloud leaves keys behind when it fails. Natron must not.
    let wanted_keys = if expected["exit"] == 0 { expected["accepted_keys"].clone() } else { json!([]) };
    assert_eq!(json!(keys.keys().collect::<Vec<_>>()), wanted_keys);

    let (given, launched): (Vec<_>, Vec<_>) =
        sim.instances().into_iter().partition(|instance| given_instances.contains_key(&instance.id));
    let destroyed = given
        .iter()
        .filter(|instance| !instance.is_live())
        .map(|instance| given_instances[&instance.id].clone());
    assert_eq!(destroyed.collect::<BTreeSet<_>>(), names(&expected["destroyed"]));
    assert_eq!(launched.len(), entries(&expected["machines"]).count());
    let named = |name: &str| {
        launched.iter().find(|instance| instance.is_live() && instance.name() == Some(name)).expect(name)
    };
    for (name, machine) in entries(&expected["machines"]) {
        launch::check(sim, named(name), machine);
        match &windows {
            Some(windows) => winrm::check(windows, named(name), machine, &keys[name]),
            None => deploy::check(&case, named(name), machine, &keys),
        }
    }
    let levels: Vec<Vec<_>> = list(&expected["order"])
        .iter()
        .map(|level| list(level).iter().map(|name| named(&text(name))).collect())
        .collect();
    check_order(&case, &levels);
}

async fn natron_cloud(case: &Case, more: &[&str]) -> Ran {
    let etc = case.stack.etc();
    let arguments = ["cloud", "-c", etc.to_str().unwrap()].into_iter().chain(more.iter().copied());
    case.stack
        .natron(&arguments.chain(case.args.iter().map(String::as_str)).collect::<Vec<_>>())
        .await
        .unwrap()
}

fn names(listed: &Value) -> BTreeSet<String> {
    list(listed).iter().map(text).collect()
}

fn check_exit(case: &Case, ran: &Ran) {
    assert!(ran.code.is_some() && !ran.stderr.contains("panicked"), "{}", ran.stderr);
    assert_eq!(ran.code == Some(0), case.expected["exit"] == 0, "{}\n{}", ran.stdout, ran.stderr);
}

fn assert_untouched(case: &Case) {
    let reads = ["Describe", "Get"];
    let mut calls = case.sim.calls();
    calls.retain(|call| call.service == "ec2");
    let writes: Vec<_> = calls
        .iter()
        .map(|call| &call.action)
        .filter(|action| !reads.iter().any(|read| action.starts_with(read)))
        .collect();
    assert!(writes.is_empty(), "{writes:?}");
}

fn check_dry_run(case: &Case, ran: &Ran) {
    if case.expected["exit"] != 0 {
        return;
    }
    let plan = ran.json();
    assert_eq!(names(&plan["destroy"]), names(&case.expected["destroyed"]));
    let summary = |(name, machine): (&String, &Value)| {
        let mut summary = Value::from_iter(
            ["provider", "region", "minion", "grains", "master"].map(|key| (key, machine[key].clone())),
        );
        // A new master has neither an address nor a fingerprint before it is made.
        if let Some(minion) = summary["minion"].as_object_mut() {
            minion.retain(|_, value| value != "@master_finger@");
            if let Some((_, master)) =
                minion["master"].as_str().and_then(|master| master.strip_suffix('@')?.split_once(':'))
            {
                minion["master"] = format!("<address of {master}>").into();
            }
        }
        (name.clone(), summary)
    };
    let summaries = |machines| entries(machines).map(summary).collect::<Value>();
    assert_eq!(summaries(&plan["create"]), summaries(&case.expected["machines"]));
}

/// No machine may be launched until those of the level before have been deployed.
fn check_order(case: &Case, levels: &[Vec<&Instance>]) {
    for (earlier, later) in levels.iter().zip(levels.iter().skip(1)) {
        let done = |instance: &&Instance| {
            case.guests.received(&instance.id).and_then(|it| it.last_command).unwrap_or(instance.launched)
        };
        assert!(earlier.iter().map(done).max() <= later.iter().map(|instance| instance.launched).min());
    }
}
