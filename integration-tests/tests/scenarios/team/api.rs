//! The HTTP API, as a program that knows only its contract uses it.

use std::time::Duration;

use anyhow::Result;
use natron_lab::{
    cache::venv,
    collector::Collector,
    gateway::{Caller, answer},
    sim::Sim,
    stack::{Process, Stack, eventually, free_port},
};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Team, spawn_as};
use crate::secure_bus::{identities::issue, lock_down_with, log_in};

const PROVISION: &str = "/v1/requests/provision";

fn code((status, body): (u16, Value)) -> (u16, String) {
    (status, body["error"]["code"].as_str().unwrap_or_default().into())
}

#[tokio::test]
async fn a_job_is_sent_once_followed_and_resumed() -> Result<()> {
    let team = Team::start("").await?;
    let (admin, ci) = (team.caller("admin").await?, team.caller("ci-dev").await?);
    let request = json!({"job": "j1", "profile": "dev-small", "names": ["dev-1"]});
    let (first, second) =
        tokio::try_join!(admin.post(PROVISION, request.clone()), admin.post(PROVISION, request.clone()))?;
    assert_eq!([first, second], [(); 2].map(|()| (202, json!({"job": "j1"}))));
    let events = admin.events("j1", None).await?;
    assert_eq!((&events[0].1["kind"], &events.last().unwrap().1["ok"]), (&json!("accepted"), &json!(true)));
    assert_eq!(admin.events("j1", Some(&events[1].0)).await?, events[2..]);
    assert_eq!((admin.post(PROVISION, request.clone()).await?.0, team.sim.instances().len()), (202, 1));

    for (caller, body, expected) in [
        (&ci, request, (409, "job_conflict")),
        (&admin, json!({"job": "j1", "profile": "web", "names": ["other"]}), (409, "job_conflict")),
        (&admin, json!({"profile": "web", "names": ["a"], "confirmed": "0"}), (409, "plan_changed")),
        (&admin, json!({"profile": "wbe", "names": ["a"]}), (400, "unknown_profile")),
        (&admin, json!({"profile": "web", "names": ["a b"]}), (400, "bad_name")),
        (&admin, json!({"profile": "web", "names": ["a"], "actor": "root"}), (400, "bad_request")),
        (&admin, json!([]), (400, "bad_request")),
        (&ci, json!({"profile": "web", "names": ["a"]}), (403, "forbidden")),
    ] {
        assert_eq!(
            code(caller.post(PROVISION, body.clone()).await?),
            (expected.0, expected.1.into()),
            "{body}"
        );
    }
    assert_eq!(code(admin.get("/v1/jobs/none/events").await?), (404, "not_found".into()));

    team.stack.write("shop.fleet", "shop: {profile: web, count: 1, names: 'shop{n}'}")?;
    team.run_as(&admin, "fleet apply -y shop.fleet").await?.ok();
    for (path, line) in [("jobs", "jobs"), ("jobs/j1", "jobs j1"), ("machines", "ls"), ("fleets", "fleet ls")]
    {
        let printed = team.stack.run(&format!("{line} --out json")).await?.ok().json();
        assert_eq!(admin.get(&format!("/v1/{path}")).await?, (200, printed.clone()));
        assert_eq!(team.run_as(&admin, &format!("{line} --out json")).await?.ok().json(), printed);
    }
    for line in [
        "logs dev-1",
        "history",
        "watch j1",
        "cloud -Q",
        "cloud -y -a show_instance dev-1",
        "reactor history",
    ] {
        team.run_as(&admin, line).await?.ok();
    }
    team.run_as(&admin, "events").await?.fails_with(&["needs the bus"]);
    Ok(())
}

#[tokio::test]
async fn a_token_is_stored_as_a_digest_and_stops_when_revoked_or_expired() -> Result<()> {
    let team = Team::start("").await?;
    let (stack, mut caller) = (&team.stack, team.caller("ci-dev").await?);
    assert_eq!(caller.get("/v1/jobs").await?.0, 200);
    assert_eq!(code(answer(caller.bare(Method::GET, "/v1/jobs")).await?), (401, "unauthenticated".into()));
    let found = |text: &str| {
        stack.command("grep").args(["-rq", text]).arg(stack.nats.as_ref().unwrap().folder()).status()
    };
    let id =
        stack.run("token ls --out json").await?.ok().json()["tokens"][0]["id"].as_str().unwrap().to_owned();
    assert!(found(&id)?.success() && !found(&caller.token)?.success());

    stack.run(&format!("token revoke {id}")).await?.ok();
    team.run_as(&caller, "ls").await?.fails_with(&["revoked"]);
    stack.run("token create group:ops").await?.fails_with(&["nobody can go by"]);
    stack.run("token create ci-dev --expires 30").await?.fails_with(&["needs a unit"]);
    caller.token = stack.run("token create ci-dev --expires 3s").await?.ok().stdout.trim().into();
    eventually("the token to expire", async || (caller.get("/v1/jobs").await.ok()?.0 == 401).then_some(()))
        .await?;
    assert!(stack.run("token ls").await?.ok().stdout.contains("(expired)"));
    assert_eq!(
        stack.run("history token:ci-dev --out json").await?.ok().json()["entries"][1]["kind"],
        "destroyed"
    );
    Ok(())
}

#[tokio::test]
async fn body_rate_streams_and_host_are_limited() -> Result<()> {
    let team = Team::start(", rate: 2, streams: 2").await?;
    let (admin, ci) = (team.caller("admin").await?, team.caller("ci-dev").await?);
    // The body is announced and never sent.
    let mut socket = tokio::net::TcpStream::connect(team.url.trim_start_matches("http://")).await?;
    let head =
        format!("Host: localhost\r\nAuthorization: Bearer {}\r\nContent-Length: 99999999", admin.token);
    socket.write_all(format!("POST {PROVISION} HTTP/1.1\r\n{head}\r\n\r\n").as_bytes()).await?;
    let mut status = [0; 12];
    socket.read_exact(&mut status).await?;
    assert_eq!(&status, b"HTTP/1.1 413");
    assert_eq!(
        code(answer(admin.request(Method::GET, "/v1/jobs").header("Host", "rebound.example")).await?).0,
        403
    );

    team.sim.behave(|cloud| cloud.boot_time = Duration::from_secs(600));
    admin.post(PROVISION, json!({"job": "slow", "profile": "web", "names": ["web1"]})).await?;
    let open = async || anyhow::Ok(admin.open_events("slow", None).await?.error_for_status()?);
    let held = [open().await?, open().await?];
    assert_eq!(code(admin.get("/v1/jobs/slow/events").await?), (429, "too_many".into()));
    drop(held);
    eventually("a stream to be free", async || open().await.ok()).await?;

    let flood =
        futures::future::try_join_all((0..80).map(|_| admin.request(Method::GET, "/v1/fleets").send()))
            .await?;
    let refused = flood.iter().find(|response| response.status() == 429).unwrap();
    assert_eq!((refused.headers()["retry-after"].to_str()?, ci.get("/v1/fleets").await?.0), ("1", 200));
    Ok(())
}

#[tokio::test]
async fn the_command_line_outlasts_a_restart_of_the_gateway_over_tls_on_a_locked_bus() -> Result<()> {
    let (sim, collector, port) = (Sim::start()?, Collector::start().await?, free_port()?);
    let mut stack = Stack::plain(&sim)?;
    let printed = stack.run("permissions").await?.ok().stdout;
    lock_down_with(&mut stack, &printed).await?;
    log_in(&mut stack, "admin");
    stack.set_env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.endpoint);
    stack.set_env("OTEL_BSP_SCHEDULE_DELAY", "100");
    stack.write("cloud", &format!("natron: {{http: {{listen: '0.0.0.0:{port}'}}}}"))?;
    assert!(stack.run("check").await?.stdout.contains("beyond loopback"));
    stack.run("serve gateway").await?.fails_with(&["beyond loopback", "behind_proxy"]);

    issue(&stack, "ca", "")?;
    issue(&stack, "server", "IP:127.0.0.1")?;
    stack.write(
        "cloud",
        &format!("natron: {{http: {{listen: {port}, tls: {{cert: server.crt, key: server.key}}}}}}"),
    )?;
    let others = stack.serve_all_but(&["gateway", "coordinator"]).await?;
    log_in(&mut stack, "coordinator");
    let coordinator = stack.serve(&["coordinator"]).await?;
    log_in(&mut stack, "client");
    let caller = Caller::new(&stack, &format!("https://127.0.0.1:{port}"), "ci").await?;
    log_in(&mut stack, "gateway");
    let gateway = stack.serve(&["gateway"]).await?;
    spawn_as(&stack, &caller, "jobs")?.finish().await?.fails_with(&["certificate"]);

    stack.set_env("NATRON_CA", "ca.crt");
    stack.set_env("TRACEPARENT", format!("00-{}-{}-01", "ab".repeat(16), "cd".repeat(8)));
    let hold = sim.hold_before("RunInstances");
    let mut creating = spawn_as(&stack, &caller, "create web web1 size=t3.large --out json")?;
    hold.reached().await;
    creating.says("launching").await?;
    drop(gateway);
    let gateway = stack.serve(&["gateway"]).await?;
    drop(hold);
    assert_eq!(creating.finish().await?.ok().json()["machines"]["web1"]["size"], "t3.large");
    for line in ["logs web1", "history", "token ls", "can-i destroy web1", "destroy -y web1"] {
        spawn_as(&stack, &caller, line)?.finish().await?.ok();
    }

    let is_traced = |service: &str| {
        let spans = collector.spans().unwrap_or_default();
        spans.iter().any(|(name, span)| name == service && span.trace_id == [0xab; 16])
    };
    let whole = async || {
        ["natron-gateway", "natron-coordinator", "natron-ec2-executor"]
            .into_iter()
            .all(is_traced)
            .then_some(())
    };
    eventually("the caller's trace to reach the executor", whole).await?;
    for log in [others, coordinator, gateway].iter().map(Process::stderr) {
        assert!(!log.contains("the bus says") && !log.contains(&caller.token), "{log}");
    }
    Ok(())
}

#[tokio::test]
async fn schemathesis_finds_nothing_against_the_description() -> Result<()> {
    let team = Team::start(", rate: 10000").await?;
    let admin = team.caller("admin").await?;
    team.stack.run("create web web1").await?.ok();
    let (description, token) =
        (format!("{}/v1/openapi.json", team.url), format!("Authorization: Bearer {}", admin.token));
    // A body can fit the schema and still name no profile that exists, so a 400 for one is right.
    let line = "--checks all --exclude-checks positive_data_acceptance --phases fuzzing --max-examples 8 --seed 1 \
                --suppress-health-check all --no-color --generation-database none";
    let arguments: Vec<_> =
        ["run", &description, "--header", &token].into_iter().chain(line.split_whitespace()).collect();
    let ran = Process::spawn(team.stack.tied(&venv("web").join("bin/schemathesis"), &arguments), "")?
        .finish()
        .await?
        .ok();
    assert!(ran.stdout.contains("Tested: 43"), "{}", ran.stdout);
    Ok(())
}
