//! The console in a real Chromium, which `console.py` drives.

use std::time::Duration;

use anyhow::Result;
use natron_lab::{
    cache::venv,
    child_guard::ChildGuard,
    guests::Image,
    master::{Master, Salt},
    stack::{Process, Stack, eventually, free_port},
    testbed::Testbed,
};
use reqwest::Method;

use super::Team;
use crate::day_two::living;

const HOSTILE: &str = "<img src=x onerror=alert(1)>\"'/&?#";

/// `NATRON_SCREENSHOTS` names a folder for pictures of the pages.
async fn browse(stack: &Stack, arguments: &[&str]) -> Result<()> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scenarios/team/console.py");
    let mut python = stack.tied(&venv("web").join("bin/python"), &[&[script], arguments].concat());
    python.envs(std::env::var_os("NATRON_SCREENSHOTS").map(|folder| ("NATRON_SCREENSHOTS", folder)));
    Process::spawn(python, "")?.finish().await?.ok();
    Ok(())
}

#[tokio::test]
async fn people_sign_in_with_a_provider_and_change_what_their_groups_may() -> Result<()> {
    let port = free_port()?.to_string();
    let _provider = ChildGuard::spawn(venv("web").join("bin/oidc-provider-mock"), |command| {
        command
            .args(["--port", &port])
            .stdout(std::process::Stdio::null())
            .stderr(std::process::Stdio::null());
    })?;
    let issuer = format!("http://localhost:{port}");
    let folder = tempfile::tempdir()?;
    let secret = folder.path().join("secret");
    std::fs::write(&secret, "secret\n")?;
    let team = Team::start(&format!(
        ", oidc: {{issuer: '{issuer}', client_id: natron, client_secret_file: {secret:?}}}"
    ))
    .await?;
    let (stack, sim) = (&team.stack, &team.sim);
    for (name, groups) in [("ada", ["ops", "other"]), ("bob", ["other", "opsx"])] {
        let claims = serde_json::json!({"email": format!("{name}@example.org"), "email_verified": true, "groups": groups});
        let put = || reqwest::Client::new().put(format!("{issuer}/users/{name}")).json(&claims).send();
        eventually("the provider", async || put().await.ok()).await?.error_for_status()?;
    }
    stack.write(
        "natron.reactor.d/tell.conf",
        "tell:\n  on: natron/ready\n  do:\n    - publish: {subject: natron.rules.ready}\n",
    )?;
    crate::reactor::write_rules(
        stack,
        "twice: {on: natron/ready, after: {count: 2, within: 1h, key: '{{ data.machine }}'}, do: {publish: {subject: x}}}",
    )?;
    stack.add_provider("europe", "location: eu-west-1")?;
    stack.add_profile("db", "europe", "size: m5.large")?;
    stack.write("shop.fleet", "shop: {profile: web, count: 3, names: 'shop{n}'}")?;
    stack.run("fleet apply -y shop.fleet").await?.ok();
    stack
        .write("shop.fleet", "shop: {profile: web, count: 3, names: 'shop{n}', overrides: {tag: {a: b}}}")?;
    stack.run("fleet apply -y shop.fleet").await?.ok();
    stack.run("create db db1 db2").await?.ok();
    stack.add_profile("db", "europe", "size: t3.large")?;
    sim.add_instance("us-east-1", HOSTILE)?;
    sim.doom_next(1, "Server.InternalError");
    stack.run("create web doomed").await?.fails_with(&[]);
    sim.behave(|cloud| cloud.boot_time = Duration::from_secs(6));

    let request = serde_json::json!({"job": "asked", "profile": "web", "names": ["granted", "web3"]});
    team.caller("junior").await?.post("/v1/requests/provision", request).await?;
    browse(stack, &["team", &team.url, HOSTILE]).await?;
    assert_eq!(living(sim), [HOSTILE, "db1", "db2", "doomed", "granted", "shop1", "shop2", "web2", "web3"]);
    let history = stack.run("history web1 --out json").await?.ok().json();
    assert_eq!(
        (&history["entries"][1]["actor"], &history["entries"][1]["kind"]),
        (&"ada@example.org".into(), &"destroyed".into())
    );
    Ok(())
}

#[tokio::test]
async fn natron_console_shows_a_minions_states_as_they_run() -> Result<()> {
    let testbed = Testbed::new(Master::start(Salt::V3008).await?, Image::with_minion(Salt::V3008))?;
    let states =
        "motd:\n  test.succeed_with_changes\n'<b>warm the cache</b>':\n  cmd.run:\n    - name: sleep 1\n";
    testbed.master.write("srv/salt/top.sls", "base:\n  '*': [web]\n")?;
    testbed.master.write("srv/salt/web.sls", states)?;
    testbed.add_profile(
        "web",
        "minion: {startup_states: highstate}\npreflight_cmds: [\"echo '<script>alert(1)</script>'\"]",
    )?;
    let mut console = testbed.stack.spawn(&["console"])?;
    console.says("signs you in once").await?;
    browse(&testbed.stack, &["local", console.stdout().trim()]).await?;
    assert_eq!(testbed.master.accepted_keys(), ["web1", "web2"]);
    Ok(())
}

#[tokio::test]
async fn a_form_needs_its_session_its_token_and_our_origin() -> Result<()> {
    let team = Team::start(", behind_proxy: True").await?;
    let admin = team.caller("admin").await?;
    let signed_in = admin.bare(Method::POST, "/login").form(&[("token", &admin.token)]).send().await?;
    let set_cookie = signed_in.headers()["set-cookie"].to_str()?;
    assert!(
        ["__Host-", "HttpOnly", "Secure", "SameSite=Lax"].iter().all(|part| set_cookie.contains(part)),
        "{set_cookie}"
    );
    assert!(!set_cookie.contains(&admin.token));
    let with_cookie =
        |method, path| admin.bare(method, path).header("cookie", set_cookie.split(';').next().unwrap());

    let page = with_cookie(Method::GET, "/").send().await?;
    assert!(
        page.headers()["content-security-policy"]
            .to_str()?
            .starts_with("default-src 'none'; script-src 'self';")
    );
    let page = page.text().await?;
    let csrf = &regex::Regex::new(r#"name="csrf" value="(\w+)""#)?.captures(&page).unwrap()[1];
    let request = r#"{"provision": {"job": "j", "profile": "web", "names": ["web1"]}}"#;
    let run = |csrf: &str| with_cookie(Method::POST, "/run").form(&[("request", request), ("csrf", csrf)]);
    for forged in [
        run("0"),
        run(csrf).header("origin", "http://other.example"),
        run(csrf).header("sec-fetch-site", "same-site"),
    ] {
        assert_eq!(forged.send().await?.status(), 403);
    }
    assert_eq!(with_cookie(Method::GET, "/v1/jobs").send().await?.status(), 401);
    assert_eq!(admin.get("/v1/jobs").await?.1["jobs"], serde_json::json!([]));
    assert_eq!(run(csrf).send().await?.headers()["location"], "/jobs/j");

    team.stack.run("token revoke admin").await?.ok();
    assert_eq!(with_cookie(Method::GET, "/jobs").send().await?.headers()["location"], "/login?next=%2Fjobs");
    Ok(())
}
