//! One trace follows a create through every service.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use natron_lab::{
    collector::Collector,
    guests::Image,
    master::{Master, Salt},
    stack::{SERVICES, eventually},
    testbed::Testbed,
};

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
    let (_, root) = spans.iter().find(|(service, _)| service == "natron-cli").context("no root span")?;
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
