//! The lines of the log, each with the service and the trace that it comes from.

use natron_bus::trace::Span;
use serde_json::{Map, Value};
use tracing::{Subscriber, level_filters::LevelFilter};
use tracing_subscriber::{
    Layer,
    field::RecordFields,
    filter::Targets,
    fmt::{
        FmtContext, FormatEvent, FormatFields,
        format::{DefaultFields, JsonFields, Writer},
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

pub(crate) fn init(level: LevelFilter, format: LogFormat) -> anyhow::Result<()> {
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
            .fmt_fields(TextFields { with_origin: level >= LevelFilter::INFO })
            .boxed(),
        LogFormat::Json => logs.fmt_fields(JsonFields::new()).event_format(FlatJson).boxed(),
    };
    Ok(tracing_subscriber::registry().with(logs).with(ours_only).try_init()?)
}

/// A command that shows only warnings does not add a trace's id to them.
struct TextFields {
    with_origin: bool,
}

impl<'a> FormatFields<'a> for TextFields {
    fn format_fields<R: RecordFields>(&self, mut writer: Writer<'a>, fields: R) -> std::fmt::Result {
        DefaultFields::new().format_fields(writer.by_ref(), fields)?;
        let mut origin = Span::current().log_fields().filter(|_| self.with_origin);
        origin.try_for_each(|(key, value)| write!(writer, " {key}={value}"))
    }
}

/// One object for each line, with every field at its top level.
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
        line.extend(Span::current().log_fields().map(|(key, value)| (key.into(), value.into())));
        let mut fields = String::new();
        context.format_fields(Writer::new(&mut fields), event)?;
        line.extend(serde_json::from_str::<Map<_, _>>(&fields).unwrap_or_default());
        writeln!(writer, "{}", Value::Object(line))
    }
}
