//! Probes, metrics, logs and `natron doctor`.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use natron_lab::{
    sim::{ACCOUNT, Calls, Sim},
    stack::{Stack, eventually, free_port},
};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use prost::Message;
use serde_json::Value;

/// The body, once the path answers with this status.
async fn await_status(address: &str, path: &str, status: u16) -> Result<String> {
    eventually(&format!("{status} from {path}"), async || {
        let client = reqwest::Client::builder().no_proxy().build().ok()?;
        let response = client.get(format!("http://{address}{path}")).send().await.ok()?;
        (response.status() == status).then_some(response)?.text().await.ok()
    })
    .await
}

/// Starts an OTLP collector, and gives the names of the metrics that it gets.
async fn collect_metrics(stack: &mut Stack) -> Result<Arc<Mutex<Vec<String>>>> {
    let (names, listener) =
        (Arc::new(Mutex::new(Vec::new())), tokio::net::TcpListener::bind("127.0.0.1:0").await?);
    stack.set_env("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", format!("http://{}/", listener.local_addr()?));
    stack.set_env("OTEL_METRIC_EXPORT_INTERVAL", "500");
    let seen = names.clone();
    let take = async move |body: axum::body::Bytes| {
        let resources = ExportMetricsServiceRequest::decode(body).unwrap().resource_metrics;
        let metrics = resources.into_iter().flat_map(|all| all.scope_metrics).flat_map(|all| all.metrics);
        seen.lock().unwrap().extend(metrics.map(|metric| metric.name));
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(take)).into_future());
    Ok(names)
}

#[tokio::test]
async fn readiness_follows_the_bus_and_health_does_not() -> Result<()> {
    let mut stack = Stack::plain(&Sim::start()?)?;
    stack.start_bus().await?;
    stack.nats.as_mut().unwrap().kill(0);
    let address = format!("127.0.0.1:{}", free_port()?);
    let _service = stack.spawn(&["serve", "inventory", "--listen", &address])?;
    assert_eq!(await_status(&address, "/readyz", 503).await?, "starting\n");
    stack
        .run(&format!("serve inventory --listen {address}"))
        .await?
        .fails_with(&["cannot listen on", &address]);

    stack.nats.as_mut().unwrap().restart(0).await?;
    await_status(&address, "/readyz", 200).await?;
    stack.nats.as_mut().unwrap().kill(0);
    assert_eq!(await_status(&address, "/readyz", 503).await?, "the bus is lost\n");
    await_status(&address, "/healthz", 200).await.map(drop)
}

#[tokio::test]
async fn metrics_and_logs_tell_what_happened() -> Result<()> {
    const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
    let sim = Sim::start()?;
    let mut stack = Stack::plain(&sim)?;
    stack.start_bus().await?;
    let exported = collect_metrics(&mut stack).await?;
    let address = format!("127.0.0.1:{}", free_port()?);
    let services = stack.spawn(&["up", "--listen", &address, "--log-json", "-l", "debug"])?.ready().await?;

    sim.refuse(Calls::to("RunInstances").once(), "RequestLimitExceeded");
    stack.set_env("TRACEPARENT", format!("00-{TRACE}-00f067aa0ba902b7-01"));
    stack.run("create web web1 web2").await?.ok();
    sim.deny("RunInstances");
    stack.run("create web web3").await?.fails_with(&[]);

    stack.write("empty.fleet", "web: {profile: web, count: 0, names: 'w{n}'}")?;
    stack.run("fleet apply empty.fleet").await?.ok();

    let metrics = await_status(&address, "/metrics", 200).await?;
    for line in [
        r#"natron_fleet_status{fleet="web",status="steady"} 1"#,
        r#"natron_machines_total{outcome="ready"} 2"#,
        r#"natron_machines_total{outcome="failed"} 1"#,
        r#"natron_failures_total{code="UnauthorizedOperation"} 1"#,
        r#"natron_step_seconds_count{step="starting"} 2"#,
        r#"natron_cloud_call_seconds_count{driver="ec2",action="RunInstances",outcome="throttled"} 1"#,
        r#"natron_queue_depth{stream="dead_letters"} 0"#,
    ] {
        assert!(metrics.lines().any(|own| own == line), "{line} is not in:\n{metrics}");
    }
    let monitoring = [
        include_str!("../../../deploy/monitoring/alerts.yaml"),
        include_str!("../../../deploy/monitoring/dashboard.json"),
    ];
    for name in regex::Regex::new(r"natron_[a-z_]+")?.find_iter(&monitoring.concat()) {
        assert!(metrics.contains(&format!("\n{}{{", name.as_str())), "no metric is named {}", name.as_str());
    }
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        eventually(name, async || {
            exported.lock().unwrap().iter().any(|own| own.trim_end_matches("_total") == name).then_some(())
        })
        .await?;
    }

    let log = services.stderr();
    let lines = log.lines().filter(|line| *line != "natron: ready").map(serde_json::from_str);
    let lines: Vec<Value> = lines.collect::<Result<_, _>>()?;
    let is_retry = |line: &&Value| line["message"].as_str().unwrap().contains("try again: RunInstances");
    let retry = lines.iter().find(is_retry).expect(&log);
    assert_eq!((&retry["service"], &retry["trace_id"]), (&"ec2-executor".into(), &TRACE.into()), "{retry}");
    Ok(())
}

/// The status and the detail.
fn finding(report: &Value, check: &str) -> String {
    let found = report["checks"].as_array().unwrap().iter().find(|finding| finding["check"] == check);
    let found = found.unwrap_or_else(|| panic!("{check} is not in {report:#}"));
    format!("{} {}", found["status"].as_str().unwrap(), found["detail"].as_str().unwrap())
}

#[tokio::test]
async fn the_doctor_names_what_is_broken_and_changes_nothing() -> Result<()> {
    let sim = Sim::start()?;
    let mut stack = Stack::plain(&sim)?;
    stack.write("cloud", "vars:\n  driver: env\n")?;
    stack.set_env("SIZE", "t3.small");
    stack.add_profile("web", "aws", "size: sdb://vars/SIZE")?;
    stack.add_profile("db", "aws", "size: sdb://vars/UNSET")?;
    stack.add_provider("shut", "location: eu-west-1")?;
    sim.deny(Calls::all().in_region("eu-west-1"));

    let report = stack.run("doctor --out json").await?.fails_with(&[]).json();
    for (check, start) in [
        ("bus", "ok nats-server 2."),
        ("provider aws in us-east-1", &format!("ok account {ACCOUNT}")),
        ("provider shut in eu-west-1", "failed "),
        ("profile web", "ok "),
        ("profile db", "failed "),
        ("master's event socket", "failed "),
    ] {
        assert!(finding(&report, check).starts_with(start), "{check}: {report:#}");
    }
    assert!(
        sim.calls().iter().all(|call| call.action.starts_with("Describe") || call.action.starts_with("Get"))
    );

    stack.start_bus().await?;
    let _services = stack.serve_all_but(&["credential-broker"]).await?;
    let report = stack.run("doctor --out json").await?.fails_with(&[]).json();
    assert!(finding(&report, "credential-broker").contains("no replica is running"));
    Ok(())
}

#[tokio::test]
async fn an_edit_counts_at_once_and_after_a_bad_one_the_last_good_state_launches_nothing() -> Result<()> {
    let sim = Sim::start()?;
    let mut stack = Stack::plain(&sim)?;
    stack.start_bus().await?;
    let mut services = stack.up().await?;

    stack.run("create web web1").await?.ok();
    stack.write("cloud.profiles.d/web.conf", "web: [unclosed\n")?;
    stack.write("cloud.providers.d/aws.conf", "aws:\ndriver: ec2\n")?;
    services.says("web.conf:").await?;
    stack.run("create web web2").await?.fails_with(&["web.conf:"]);
    assert!(stack.run("ls").await?.stdout.contains("web1") && sim.live_instances().len() == 1);
    stack.run("destroy -y web1").await?.ok();
    stack.run("check").await?.fails_with(&[]);

    stack.add_provider("aws", "location: us-east-1")?;
    stack.add_profile("web", "aws", "location: us-west-2")?;
    assert!(!stack.run("create web web2").await?.ok().stderr.contains("warning"));
    assert_eq!(sim.named("web2")[0].region, "us-west-2");
    Ok(())
}
