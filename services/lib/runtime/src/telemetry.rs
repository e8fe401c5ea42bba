//! Logs, traces and the export of metrics.

use std::{collections::HashMap, time::Duration};

use natron_bus::trace::SERVICE;
use opentelemetry_otlp::{Protocol, WithExportConfig};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    metrics::SdkMeterProvider,
    trace::{BatchConfig, BatchConfigBuilder, BatchSpanProcessor, SdkTracerProvider, SpanData, SpanExporter},
};
use tracing::level_filters::LevelFilter;

pub use crate::logs::LogFormat;

/// Sends the last spans and metrics when dropped.
pub struct Telemetry(SdkTracerProvider, Option<SdkMeterProvider>);

impl Drop for Telemetry {
    fn drop(&mut self) {
        // A collector that is down must not hold up the exit.
        let _ = self.0.shutdown_with_timeout(Duration::from_secs(3));
        let _ = self.1.as_ref().map(|meters| meters.shutdown_with_timeout(Duration::from_secs(3)));
    }
}

/// Call it before any async runtime starts: the exporter has a blocking HTTP client of its own.
pub fn init(level: LevelFilter, format: LogFormat) -> anyhow::Result<Telemetry> {
    let [traces, metrics] = ["TRACES", "METRICS"].map(export_protocol);
    let mut provider = SdkTracerProvider::builder();
    if let Ok(Some(protocol)) = traces {
        let exporter =
            opentelemetry_otlp::SpanExporter::builder().with_http().with_protocol(protocol).build()?;
        let batches = BatchSpanProcessor::builder(ByService(exporter.into())).with_batch_config(batching());
        provider = provider.with_span_processor(batches.build());
    }
    let provider = provider.build();
    opentelemetry::global::set_tracer_provider(provider.clone());
    crate::logs::init(level, format)?;
    [&traces, &metrics]
        .into_iter()
        .filter_map(|it| it.as_ref().err())
        .for_each(|why| tracing::warn!("{why}"));
    Ok(Telemetry(provider, metrics.ok().flatten().map(export_metrics).transpose()?))
}

/// A large job makes spans in bursts, which would overflow the library's queue of 2,048.
fn batching() -> BatchConfig {
    let size =
        |name: &str, usual| std::env::var(name).ok().and_then(|text| text.parse().ok()).unwrap_or(usual);
    BatchConfigBuilder::default()
        .with_max_queue_size(size("OTEL_BSP_MAX_QUEUE_SIZE", 16_384))
        .with_max_export_batch_size(size("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 2048))
        .build()
}

/// By OpenTelemetry's standard variables. The error is why nothing is sent, although they ask for it.
fn export_protocol(signal: &str) -> Result<Option<Protocol>, String> {
    let value =
        |name: &str| Some(std::env::var(name).ok()?.trim().to_lowercase()).filter(|value| !value.is_empty());
    let option = |name: &str| {
        value(&format!("OTEL_EXPORTER_OTLP_{signal}_{name}")).or(value(&format!("OTEL_EXPORTER_OTLP_{name}")))
    };
    let exporter = value(&format!("OTEL_{signal}_EXPORTER"));
    let is_disabled = value("OTEL_SDK_DISABLED").is_some_and(|word| word == "true");
    if is_disabled || exporter.as_ref().map_or(option("ENDPOINT").is_none(), |exporter| exporter == "none") {
        return Ok(None);
    }
    for (what, chosen, known) in [
        ("exporter", exporter, &["otlp"][..]),
        ("protocol", option("PROTOCOL"), &["http/protobuf", "http/json"]),
        ("compression", option("COMPRESSION"), &["gzip", "none"]),
    ] {
        if let Some(chosen) = chosen.filter(|chosen| !known.contains(&chosen.as_str())) {
            let signal = signal.to_lowercase();
            return Err(format!(
                "no {signal} are sent: Natron has no {what} `{chosen}`; use {}",
                known.join(" or ")
            ));
        }
    }
    // The library's own default is JSON, and the standard's is protobuf.
    let is_json = option("PROTOCOL").is_some_and(|protocol| protocol == "http/json");
    Ok(Some(if is_json { Protocol::HttpJson } else { Protocol::HttpBinary }))
}

fn export_metrics(protocol: Protocol) -> anyhow::Result<SdkMeterProvider> {
    let exporter =
        opentelemetry_otlp::MetricExporter::builder().with_http().with_protocol(protocol).build()?;
    // Replicas count apart, so a collector must be able to tell them apart.
    let instance = opentelemetry::KeyValue::new("service.instance.id", natron_bus::unique_id());
    let resource = Resource::builder().with_service_name(name_prefix()).with_attribute(instance).build();
    let meters = SdkMeterProvider::builder().with_resource(resource).with_periodic_exporter(exporter).build();
    opentelemetry::global::set_meter_provider(meters.clone());
    Ok(meters)
}

fn name_prefix() -> String {
    std::env::var("OTEL_SERVICE_NAME").unwrap_or_else(|_| "natron".into())
}

/// Gives each service's spans a resource of their own, so that a trace looks the same whether the services share a
/// process or not.
#[derive(Debug)]
struct ByService(tokio::sync::Mutex<opentelemetry_otlp::SpanExporter>);

impl SpanExporter for ByService {
    async fn export(&self, spans: Vec<SpanData>) -> OTelSdkResult {
        let mut by_service: HashMap<_, Vec<SpanData>> = HashMap::new();
        for mut span in spans {
            let service = span.attributes.extract_if(.., |pair| pair.key.as_str() == SERVICE).next();
            let service =
                service.map_or_else(|| "cli".into(), |pair| opentelemetry::StringValue::from(pair.value));
            by_service.entry(service).or_default().push(span);
        }
        let prefix = name_prefix();
        let mut exporter = self.0.lock().await;
        for (service, spans) in by_service {
            exporter
                .set_resource(&Resource::builder().with_service_name(format!("{prefix}-{service}")).build());
            exporter.export(spans).await?;
        }
        Ok(())
    }
}
