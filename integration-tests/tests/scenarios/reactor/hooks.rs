//! Hooks, with bodies in the shapes that GitHub and Alertmanager document.

use anyhow::Result;
use natron_lab::{
    gateway::{Caller, answer},
    stack::{eventually, free_port},
};
use natron_schemas::reactor::Rules;
use reqwest::Method;
use serde_json::json;

use super::{endings, examples::install, fire, settled, write_rules};
use crate::bus_api::Served;

/// By another implementation than the gateway's.
fn signature(served: &Served, body: &str) -> Result<String> {
    served.stack.write("body", body)?;
    let output = served
        .stack
        .command("openssl")
        .args(["dgst", "-sha256", "-hmac", "a secret", "-r", "body"])
        .output()?;
    Ok(format!("sha256={}", &String::from_utf8(output.stdout)?[..64]))
}

#[tokio::test]
async fn a_signed_push_and_an_alert_with_a_token_each_fire_once() -> Result<()> {
    let port = free_port()?;
    let secret = tempfile::NamedTempFile::new()?;
    std::fs::write(&secret, "a secret\r\n")?;
    let cloud = format!(
        "natron:\n  http: {{listen: {port}, hooks: {{deploy: {{secret_file: {:?}}}}}}}\n  \
         access: [{{who: alertmanager, may: hook}}, {{who: ci, may: [read, create]}}, {{who: {}, may: all}}]",
        secret.path(),
        crate::team::own_user()
    );
    let served = Served::with_cloud_file(&cloud).await?;
    let Served { stack, bus, sim, .. } = &served;
    install(stack, "deploy-on-push.conf")?;
    let rule = "reboot:
  on: hook/alerts
  when: sender == 'alertmanager' and data.status == 'firing'
  do: {action: {action: stop, names: \"{{ data.alerts | map(attribute='labels.machine') | list }}\"}}";
    write_rules(stack, rule)?;
    eventually("the rules", async || bus.call(&Rules {}).await.ok().filter(|rules| rules.len() == 2)).await?;
    stack.run("create web db1").await?.ok();
    let url = format!("http://127.0.0.1:{port}");
    let (alertmanager, ci) =
        (Caller::new(stack, &url, "alertmanager").await?, Caller::new(stack, &url, "ci").await?);

    let push = |branch: &str| {
        json!({"ref": format!("refs/heads/{branch}"), "deleted": false, "commits": [{"message": "größer {{ 6 * 7 }}"}]}).to_string()
    };
    let ping = json!({"zen": "Be brief.", "hook_id": 1}).to_string();
    for (hook, delivery, body, signed, status) in [
        ("deploy", "1", push("main"), push("main"), 202),
        ("deploy", "1", push("main"), push("main"), 202),
        ("deploy", "2", push("topic"), push("topic"), 202),
        ("deploy", "3", ping.clone(), ping, 202),
        ("deploy", "4", push("main"), push("topic"), 401),
        ("alerts", "5", push("main"), push("main"), 401),
        ("deploy", "6", "payload=%7B%7D".into(), "payload=%7B%7D".into(), 400),
    ] {
        let request =
            ci.bare(Method::POST, &format!("/v1/hooks/{hook}")).header("X-GitHub-Delivery", delivery);
        let request = request.header("X-Hub-Signature-256", signature(&served, &signed)?).body(body);
        assert_eq!(answer(request).await?.0, status, "delivery {delivery}");
    }
    fire(bus, "hook/deploy", json!({"ref": "refs/heads/main"})).await?;

    let alert = |machine| json!({"version": "4", "status": "firing", "alerts": [{"status": "firing", "labels": {"machine": machine}}]});
    assert_eq!(answer(ci.bare(Method::POST, "/v1/hooks/alerts").json(&alert("db1"))).await?.0, 401);
    assert_eq!(ci.post("/v1/hooks/alerts", alert("db1")).await?.0, 403);
    for machine in ["*", "db1"] {
        assert_eq!(alertmanager.post("/v1/hooks/alerts", alert(machine)).await?.0, 202);
    }
    let deep = (0..120).fold(json!(1), |inner, _| json!([inner]));
    assert_eq!(
        alertmanager.post("/v1/hooks/other", json!("x".repeat(600_000))).await.map_or(413, |it| it.0),
        413
    );
    assert!([202, 400].contains(&alertmanager.post("/v1/hooks/other", deep).await?.0));

    assert_eq!(endings(&settled(bus, "reboot", 2).await?), ["bad_event", "done"]);
    assert_eq!(sim.named("db1")[0].state, natron_lab::sim::State::Stopped);
    assert_eq!(
        endings(&settled(bus, "deploy-on-push", 1).await?),
        ["not_found"],
        "there is no fleet to roll"
    );
    assert_eq!(bus.backlog(natron_bus::Stream::DeadLetters).await?, 0);
    Ok(())
}
