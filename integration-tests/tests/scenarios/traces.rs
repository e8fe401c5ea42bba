//! One trace follows a create through every service.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use natron_lab::{
    collector::Collector,
    gateway::Caller,
    guests::Image,
    master::{Master, Salt},
    sim::Sim,
    stack::{SERVICES, Stack, eventually, free_port},
    testbed::Testbed,
};
use opentelemetry_proto::tonic::{
    common::v1::any_value::Value,
    trace::v1::{Span, span::SpanKind},
};

use crate::reactor::{settled, write_rules};

#[tokio::test]
async fn the_trace_of_one_create_has_spans_from_every_service() -> Result<()> {
    let collector = Collector::start().await?;
    let mut testbed = Testbed::new(Master::start(Salt::V3008).await?, Image::with_minion(Salt::V3008))?;
    testbed.stack.set_env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.endpoint);
    testbed.stack.run("create web web1").await?.ok();
    testbed.stack.local_leaves().await?;

    // The stack lets go of its locks before it sends its last spans.
    let _ = eventually("the last spans", async || check_whole(&collector).ok()).await;
    check_whole(&collector)
}

fn check_whole(collector: &Collector) -> Result<()> {
    let spans = collector.spans()?;
    let (_, root) = spans.iter().find(|(_, span)| span.name == "natron create").context("no root span")?;
    let trace: Vec<_> = spans.iter().filter(|(_, span)| span.trace_id == root.trace_id).collect();
    let services: BTreeSet<_> =
        trace.iter().filter_map(|(service, _)| service.strip_prefix("natron-")).collect();
    // These have no part in a create on EC2 with no rules.
    let idle = ["digitalocean-executor", "openstack-executor", "reactor", "fleet-controller", "gateway"];
    let involved = SERVICES.into_iter().filter(|service| !idle.contains(service));
    ensure!(services == involved.chain(["cli"]).collect(), "the trace has spans from {services:?}");
    for (_, span) in trace.iter().filter(|(_, span)| span != root) {
        let has_parent = trace.iter().any(|(_, parent)| parent.span_id == span.parent_span_id);
        ensure!(has_parent, "{} has no parent", span.name);
    }
    Ok(())
}

fn attribute(span: &Span, key: &str) -> Option<String> {
    match span.attributes.iter().find(|pair| pair.key == key)?.value.clone()?.value? {
        Value::StringValue(text) => Some(text),
        _ => None,
    }
}

#[tokio::test]
async fn one_trace_runs_from_a_hook_through_a_rule_and_a_fleet_to_each_state() -> Result<()> {
    let (collector, port) = (Collector::start().await?, free_port()?);
    let mut testbed = Testbed::new(Master::start(Salt::V3008).await?, Image::with_minion(Salt::V3008))?;
    testbed.master.write("srv/salt/top.sls", "base: {'*': [web]}")?;
    testbed.master.write("srv/salt/web.sls", "nap: {cmd.run: [name: sleep 1]}")?;
    testbed.add_profile("web", "start_action: state.highstate")?;
    let stack = &mut testbed.stack;
    stack.set_env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.endpoint);
    stack.set_env("OTEL_BSP_SCHEDULE_DELAY", "100");
    stack.write("cloud.conf.d/natron.conf", &format!("natron: {{http: {{listen: {port}}}}}"))?;
    stack.write("web.fleet", "web: {profile: web, count: 0, names: 'web{n}'}")?;
    write_rules(
        stack,
        "grow: {on: hook/grow, after: {count: 1, within: 1m}, do: {scale: {fleet: web, count: 1}}}",
    )?;
    stack.start_bus().await?;
    let (_services, bus) = (stack.up().await?, stack.bus().await?);
    stack.run("fleet apply -y web.fleet").await?.ok();
    let caller = Caller::new(stack, &format!("http://127.0.0.1:{port}"), "ci").await?;
    let hook = caller.request(reqwest::Method::POST, "/v1/hooks/grow").header("tracestate", "vendor=kept");
    hook.header("traceparent", format!("00-{}-{}-01", "ab".repeat(16), "cd".repeat(8)))
        .send()
        .await?
        .error_for_status()?;

    let job = settled(&bus, "grow", 1).await?.remove(0).actions.remove(0).job.unwrap();
    assert!(stack.run(&format!("jobs {job}")).await?.ok().stderr.contains(&"ab".repeat(16)));
    let find = async |name: &str| {
        let is_it = |span: &Span| span.name == name && span.trace_id == [0xab; 16];
        eventually(name, async || collector.spans().ok()?.into_iter().map(|(_, span)| span).find(is_it)).await
    };
    assert_eq!(find("POST /v1/hooks/{name}").await?.kind(), SpanKind::Server);
    find("rule grow").await?;
    let launch = find("ec2.RunInstances").await?;
    assert_eq!((launch.kind(), launch.trace_state.as_str()), (SpanKind::Client, "vendor=kept"));
    assert_eq!(attribute(&find("machine ready").await?, "natron.machine").unwrap(), "web1");
    assert_eq!(find("process natron.v1.request.fleet").await?.kind(), SpanKind::Consumer);
    let state = find("state nap").await?;
    assert!(state.end_time_unix_nano - state.start_time_unix_nano >= 1_000_000_000);
    Ok(())
}

#[tokio::test]
async fn a_failed_create_names_its_cause_and_the_standard_variables_are_obeyed() -> Result<()> {
    let sim = Sim::start()?;
    sim.deny("RunInstances");
    let run = async |name: &str, value: &str| {
        let collector = Collector::start().await?;
        let mut stack = Stack::plain(&sim)?;
        stack.set_env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.endpoint);
        stack.set_env(name, value);
        let said = stack.run(if value == "otlp" { "create web web1" } else { "check" }).await?.stderr;
        anyhow::Ok((collector, said, stack))
    };
    let (collector, _, _stack) = run("OTEL_TRACES_EXPORTER", "otlp").await?;
    for name in ["machine failed", "ec2.RunInstances"] {
        let span = eventually(name, async || {
            collector.spans().ok()?.into_iter().find(|(_, span)| span.name == name)
        })
        .await?
        .1;
        assert_eq!(attribute(&span, "error.type").unwrap(), "UnauthorizedOperation");
        assert!(span.status.unwrap().message.contains("RunInstances"));
    }
    assert!(run("OTEL_SDK_DISABLED", "TRUE").await?.0.bytes().is_empty());
    assert!(run("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip").await?.0.bytes().starts_with(&[0x1f, 0x8b]));
    assert!(run("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json").await?.0.bytes().starts_with(b"{"));
    for (name, value) in [("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"), ("OTEL_TRACES_EXPORTER", "console")] {
        let (collector, said, _) = run(name, value).await?;
        assert!(collector.bytes().is_empty() && said.contains(&format!("`{value}`")), "{said}");
    }
    Ok(())
}
