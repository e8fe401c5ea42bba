//! Logs, traces and the export of metrics.

use opentelemetry_otlp::{Protocol, WithExportConfig};
use std::{collections::HashMap, time::Duration};

use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    metrics::SdkMeterProvider,
    trace::{BatchConfig, BatchConfigBuilder, BatchSpanProcessor, SdkTracerProvider, SpanData, SpanExporter},
};
use serde_json::{Map, Value};
use tracing::{Level, Subscriber, level_filters::LevelFilter};
use tracing_subscriber::{
    Layer,
    filter::{FilterExt, Targets, filter_fn},
    fmt::{
        FmtContext, FormatEvent, FormatFields, FormattedFields,
        format::{JsonFields, Writer},
    },
    layer::SubscriberExt,
    registry::LookupSpan,
    util::SubscriberInitExt,
};

#[derive(Debug, Clone, Copy)]
pub enum LogFormat {
    Text,
    Json,
}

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
    let spans = tracing_opentelemetry::layer()
        .with_tracer(provider.tracer("natron"))
        .with_location(false)
        .with_threads(false)
        .with_target(false)
        .with_tracked_inactivity(false)
        .with_filter(Targets::new().with_target("natron", Level::INFO));
    // Below warnings, the SDK and the SSH client log what they send, secrets included.
    let ours_only = Targets::new().with_default(level.min(LevelFilter::ERROR)).with_target("natron", level);
    // A line that cannot be written, to a closed pipe or a full disk, is dropped. Reporting that would panic.
    let logs = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let logs = match format {
        LogFormat::Text => logs
            .with_ansi(std::io::IsTerminal::is_terminal(&std::io::stderr()))
            .with_filter(ours_only)
            .boxed(),
        LogFormat::Json => {
            // A warning has its trace id even when the level hides the span that holds it.
            let our_spans =
                filter_fn(|metadata| metadata.is_span() && metadata.target().starts_with("natron"));
            logs.fmt_fields(JsonFields::new())
                .event_format(FlatJson)
                .with_filter(ours_only.or(our_spans))
                .boxed()
        }
    };
    tracing_subscriber::registry().with(spans).with(logs).try_init()?;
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

/// One object for each line, with the fields of every enclosing span, such as `trace_id`, at its top level.
struct FlatJson;

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, JsonFields> for FlatJson {
    fn format_event(
        &self,
        context: &FmtContext<'_, S, JsonFields>,
        mut writer: Writer<'_>,
        event: &tracing::Event<'_>,
    ) -> std::fmt::Result {
        let mut line = Map::new();
        line.insert("timestamp".into(), natron_schemas::Time::now().to_string().into());
        line.insert("level".into(), event.metadata().level().as_str().into());
        let mut add = |json: &str| line.extend(serde_json::from_str::<Map<_, _>>(json).unwrap_or_default());
        for span in context.event_scope().into_iter().flat_map(|scope| scope.from_root()) {
            add(span.extensions().get::<FormattedFields<JsonFields>>().map_or("{}", |fields| fields));
        }
        let mut own = String::new();
        context.format_fields(Writer::new(&mut own), event)?;
        add(&own);
        line.retain(|key, _| !key.starts_with("otel."));
        writeln!(writer, "{}", Value::Object(line))
    }
}

/// Gives each service's spans a resource of their own, so that a trace looks the same whether the services share a
/// process or not.
#[derive(Debug)]
struct ByService(tokio::sync::Mutex<opentelemetry_otlp::SpanExporter>);

impl SpanExporter for ByService {
    async fn export(&self, spans: Vec<SpanData>) -> OTelSdkResult {
        let mut by_service: HashMap<String, Vec<SpanData>> = HashMap::new();
        for mut span in spans {
            let service = service_of(&span);
            // The log needs these as fields. A span has them in its resource and its context.
            span.attributes.retain(|pair| !["service", "trace_id"].contains(&pair.key.as_str()));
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

fn service_of(span: &SpanData) -> String {
    let service = span.attributes.iter().find(|pair| pair.key.as_str() == "service");
    service.map_or_else(|| "cli".into(), |pair| pair.value.to_string())
}
