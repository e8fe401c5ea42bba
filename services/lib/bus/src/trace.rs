//! One trace follows a job through every service, by W3C Trace Context in messages' headers and in records.
//!
//! Names and attributes follow OpenTelemetry's conventions. Natron's own attributes begin with `natron.`.

use std::{collections::HashMap, time::SystemTime};

use async_nats::HeaderMap;
use natron_schemas::Failure;
pub use opentelemetry::trace::SpanKind;
use opentelemetry::{
    KeyValue,
    propagation::TextMapPropagator,
    trace::{Span as _, Status, TraceContextExt, Tracer},
};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use serde::{Deserialize, Serialize};
use tracing::{Span, field::Empty};
use tracing_opentelemetry::OpenTelemetrySpanExt;

const TRACEPARENT: &str = "traceparent";
const TRACESTATE: &str = "tracestate";
/// The standard lets a longer one be dropped. It is stored in records.
const MAX_STATE_BYTES: usize = 512;

/// A place in a trace: its `traceparent` and then, after a space, its `tracestate` if it has one. A stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Parent(String);

impl Parent {
    /// `header` looks one up by its name in lower case.
    pub fn from_headers<T: AsRef<str>>(header: impl Fn(&'static str) -> Option<T>) -> Option<Self> {
        let parent = header(TRACEPARENT)?;
        let state = header(TRACESTATE).filter(|state| (1..=MAX_STATE_BYTES).contains(&state.as_ref().len()));
        let parent = parent.as_ref().trim();
        Some(Self(state.map_or_else(|| parent.into(), |state| format!("{parent} {}", state.as_ref()))))
    }

    pub fn of_message(headers: Option<&HeaderMap>) -> Option<Self> {
        Self::from_headers(|name| Some(headers?.get(name)?.as_str()))
    }

    pub fn current() -> Option<Self> {
        let mut carrier = HashMap::new();
        TraceContextPropagator::new().inject_context(&Span::current().context(), &mut carrier);
        Self::from_headers(|name| carrier.get(name))
    }

    pub fn headers(&self) -> impl Iterator<Item = (&'static str, &str)> {
        [TRACEPARENT, TRACESTATE].into_iter().zip(self.0.splitn(2, ' '))
    }

    pub fn trace_id(&self) -> Option<String> {
        self.0.split('-').nth(1).map(String::from)
    }

    pub fn is_in_current_trace(&self) -> bool {
        self.trace_id() == Some(trace_id_of(&Span::current()))
    }

    fn context(&self) -> opentelemetry::Context {
        let carrier: HashMap<_, _> =
            self.headers().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        TraceContextPropagator::new().extract(&carrier)
    }
}

/// A span of this service below `parent`, or at the root of a new trace.
pub fn span_in(service: &str, kind: SpanKind, name: &str, parent: Option<&Parent>) -> Span {
    let span = tracing::info_span!(parent: None, "work", otel.name = name, otel.kind = ?kind, service, trace_id = Empty);
    if let Some(parent) = parent {
        // This fails only when nothing records spans.
        let _ = span.set_parent(parent.context());
    }
    span.record("trace_id", trace_id_of(&span));
    span
}

fn trace_id_of(span: &Span) -> String {
    span.context().span().span_context().trace_id().to_string()
}

/// A span below the current one.
pub fn span(service: &str, kind: SpanKind, name: &str) -> Span {
    tracing::info_span!("work", otel.name = name, otel.kind = ?kind, service)
}

/// The handling of a message from a stream.
pub fn consumer(service: &str, queue: &str, message: &async_nats::Message) -> Span {
    let name = format!("process {}", template(&message.subject));
    let span =
        span_in(service, SpanKind::Consumer, &name, Parent::of_message(message.headers.as_ref()).as_ref());
    span.tag("messaging.consumer.group.name", queue);
    messaging(span, "process", &message.subject)
}

/// The storing of a message.
pub(crate) fn producer(service: &str, subject: &str) -> Span {
    messaging(span(service, SpanKind::Producer, &format!("send {}", template(subject))), "send", subject)
}

/// The answering of a call.
pub fn server(service: &str, question: &async_nats::Message) -> Span {
    let parent = Parent::of_message(question.headers.as_ref());
    let method = template(&question.subject);
    rpc(span_in(service, SpanKind::Server, &method, parent.as_ref()), &method)
}

pub(crate) fn client(service: &str, subject: &str) -> Span {
    let method = template(subject);
    rpc(span(service, SpanKind::Client, &method), &method)
}

fn messaging(span: Span, operation: &'static str, subject: &str) -> Span {
    span.set_attribute("messaging.system", "nats");
    span.set_attribute("messaging.operation.name", operation);
    span.set_attribute("messaging.operation.type", operation);
    span.tag("messaging.destination.name", subject);
    span
}

fn rpc(span: Span, method: &str) -> Span {
    span.set_attribute("rpc.system", "nats");
    span.tag("rpc.method", method);
    span
}

/// The subject's fixed tokens, without partitions, jobs, actors and tags.
fn template(subject: &str) -> String {
    let fixed = match subject.split('.').nth(2) {
        Some("call") => 5,
        Some("event" | "salt" | "hook" | "log" | "history" | "dead") => 3,
        _ => 4,
    };
    subject.split('.').take(fixed).collect::<Vec<_>>().join(".")
}

/// What goes into a span and not into the log's lines.
pub trait Tags {
    fn tag(&self, key: &'static str, value: impl ToString);
    fn count(&self, key: &'static str, value: i64);
    fn fail(&self, failure: &Failure);
}

impl Tags for Span {
    fn tag(&self, key: &'static str, value: impl ToString) {
        self.set_attribute(key, value.to_string());
    }

    fn count(&self, key: &'static str, value: i64) {
        self.set_attribute(key, value);
    }

    fn fail(&self, failure: &Failure) {
        self.tag("error.type", &failure.code);
        self.set_status(Status::error(format!("{:.1000}", failure.message)));
    }
}

/// Something that has been done elsewhere, such as a state on a minion.
pub struct Past {
    pub name: String,
    pub began: SystemTime,
    pub ended: SystemTime,
    pub tags: Vec<(&'static str, String)>,
    pub failure: Option<Failure>,
}

impl Past {
    /// Below the current span.
    pub fn record(self, service: &'static str) {
        let tracer = opentelemetry::global::tracer("natron");
        let error = self.failure.as_ref().map(|failure| ("error.type", failure.code.to_string()));
        let tags = self.tags.into_iter().chain(error).chain([("service", service.into())]);
        let attributes = tags.map(|(key, value)| KeyValue::new(key, value));
        let builder = tracer.span_builder(self.name).with_start_time(self.began).with_attributes(attributes);
        let mut span = builder.start_with_context(&tracer, &Span::current().context());
        if let Some(failure) = self.failure {
            span.set_status(Status::error(format!("{:.1000}", failure.message)));
        }
        span.end_with_timestamp(self.ended);
    }
}

pub(crate) fn headers() -> HeaderMap {
    let mut headers = HeaderMap::new();
    Parent::current().iter().flat_map(Parent::headers).for_each(|(name, value)| headers.insert(name, value));
    headers
}
