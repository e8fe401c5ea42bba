//! One trace follows a job through every service, by W3C Trace Context in messages' headers and in records.
//!
//! Names and attributes follow OpenTelemetry's conventions. Natron's own attributes begin with `natron.`.
//! Spans are OpenTelemetry's own: those of the `tracing` crate cost several times as much, at every poll.

use std::{borrow::Cow, sync::LazyLock, time::SystemTime};

use async_nats::HeaderMap;
use natron_schemas::Failure;
pub use opentelemetry::trace::SpanKind;
use opentelemetry::{
    Context, KeyValue,
    context::{FutureExt, WithContext},
    global::BoxedTracer,
    propagation::{Extractor, Injector, TextMapPropagator},
    trace::{SpanBuilder, Status, TraceContextExt, TraceId, Tracer},
};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use serde::{Deserialize, Serialize};

const TRACEPARENT: &str = "traceparent";
const TRACESTATE: &str = "tracestate";
/// The standard lets a longer one be dropped. It is stored in records.
const MAX_STATE_BYTES: usize = 512;
/// The attribute by which the exporter sorts spans. It is not sent.
pub const SERVICE: &str = "service";
/// Room for most spans' attributes, so that their list is allocated once.
const USUAL_ATTRIBUTES: usize = 8;

/// Telemetry is set up before the first span.
static TRACER: LazyLock<BoxedTracer> = LazyLock::new(|| opentelemetry::global::tracer("natron"));

/// A place in a trace: its `traceparent` and then, after a space, its `tracestate` if it has one. A stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Parent(String);

impl Parent {
    /// `header` looks one up by its name in lower case.
    pub fn from_headers<T: AsRef<str>>(header: impl Fn(&'static str) -> Option<T>) -> Option<Self> {
        let mut parent = Self(header(TRACEPARENT)?.as_ref().trim().into());
        if let Some(state) = header(TRACESTATE) {
            parent.set(TRACESTATE, state.as_ref().into());
        }
        Some(parent)
    }

    pub fn of_message(headers: Option<&HeaderMap>) -> Option<Self> {
        Self::from_headers(|name| Some(headers?.get(name)?.as_str()))
    }

    pub fn current() -> Option<Self> {
        let mut parent = Self(String::new());
        TraceContextPropagator::new().inject(&mut parent);
        Some(parent).filter(|parent| !parent.0.is_empty())
    }

    pub fn headers(&self) -> impl Iterator<Item = (&'static str, &str)> {
        [TRACEPARENT, TRACESTATE].into_iter().zip(self.0.splitn(2, ' '))
    }

    pub fn trace_id(&self) -> Option<String> {
        self.0.split('-').nth(1).map(String::from)
    }

    pub fn is_in_current_trace(&self) -> bool {
        let id = self.0.split('-').nth(1).and_then(|id| TraceId::from_hex(id).ok());
        id == Some(Context::map_current(|context| context.span().span_context().trace_id()))
    }
}

impl Injector for Parent {
    fn set(&mut self, name: &str, value: String) {
        match name {
            TRACEPARENT => self.0 = value,
            TRACESTATE if (1..=MAX_STATE_BYTES).contains(&value.len()) => self.0.extend([" ", &value]),
            _ => {}
        }
    }
}

impl Extractor for Parent {
    fn get(&self, name: &str) -> Option<&str> {
        self.headers().find(|(own, _)| *own == name).map(|(_, value)| value)
    }

    fn keys(&self) -> Vec<&str> {
        self.headers().map(|(name, _)| name).collect()
    }
}

/// It ends when its last clone is dropped.
#[derive(Debug, Clone)]
pub struct Span(Context);

struct Service(&'static str);

impl Span {
    pub fn current() -> Self {
        Self(Context::current())
    }

    pub fn none() -> Self {
        Self(Context::new())
    }

    /// For a service's work that belongs to no trace.
    pub fn none_in(service: &'static str) -> Self {
        Self(Context::new().with_value(Service(service)))
    }

    fn start(service: &'static str, mut builder: SpanBuilder, parent: &Context) -> Self {
        let attributes = builder.attributes.insert(Vec::with_capacity(USUAL_ATTRIBUTES));
        attributes.push(KeyValue::new(SERVICE, service));
        let context = parent.with_span(TRACER.build_with_context(builder, parent));
        let is_same = context.get::<Service>().is_some_and(|it| it.0 == service);
        Self(if is_same { context } else { context.with_value(Service(service)) })
    }

    pub fn in_scope<T>(&self, work: impl FnOnce() -> T) -> T {
        let _scope = self.0.clone().attach();
        work()
    }

    /// What a line of the log says of where it comes from.
    pub fn log_fields(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let service = self.0.get::<Service>().map(|service| (SERVICE, service.0.to_owned()));
        let trace_id = Some(self.0.span().span_context().trace_id()).filter(|id| *id != TraceId::INVALID);
        service.into_iter().chain(trace_id.map(|id| ("trace_id", id.to_string())))
    }

    pub fn tag(&self, key: &'static str, value: impl ToString) {
        let span = self.0.span();
        if span.is_recording() {
            span.set_attribute(KeyValue::new(key, value.to_string()));
        }
    }

    /// As [`Span::tag`], with nothing to copy.
    pub fn label<const N: usize>(&self, labels: [(&'static str, &'static str); N]) {
        self.0.span().set_attributes(labels.map(|(key, value)| KeyValue::new(key, value)));
    }

    pub fn count(&self, key: &'static str, value: i64) {
        self.0.span().set_attribute(KeyValue::new(key, value));
    }

    pub fn fail(&self, failure: &Failure) {
        self.tag("error.type", &failure.code);
        self.0.span().set_status(Status::error(format!("{:.1000}", failure.message)));
    }
}

pub trait Instrument: Future + Sized {
    /// The span is the current one whenever the future runs.
    fn instrument(self, span: Span) -> WithContext<Self> {
        self.with_context(span.0)
    }

    fn in_current_span(self) -> WithContext<Self> {
        self.with_current_context()
    }
}

impl<F: Future> Instrument for F {}

/// A span of this service below `parent`, or at the root of a new trace.
pub fn span_in(
    service: &'static str,
    kind: SpanKind,
    name: impl Into<Cow<'static, str>>,
    parent: Option<&Parent>,
) -> Span {
    let root = Context::new();
    let parent = parent.map(|parent| TraceContextPropagator::new().extract_with_context(&root, parent));
    Span::start(service, SpanBuilder::from_name(name).with_kind(kind), &parent.unwrap_or(root))
}

/// A span below the current one.
pub fn span(service: &'static str, kind: SpanKind, name: impl Into<Cow<'static, str>>) -> Span {
    Span::start(service, SpanBuilder::from_name(name).with_kind(kind), &Context::current())
}

/// The handling of a message from a stream.
pub fn consumer(service: &'static str, queue: &str, message: &async_nats::Message) -> Span {
    let name = ["process ", template(&message.subject)].concat();
    let span =
        span_in(service, SpanKind::Consumer, name, Parent::of_message(message.headers.as_ref()).as_ref());
    span.tag("messaging.consumer.group.name", queue);
    messaging(span, "process", &message.subject)
}

/// The storing of a request or a command. Facts, events and logs are too many to have a span each.
pub fn producer(service: &'static str, subject: &str) -> Span {
    messaging(span(service, SpanKind::Producer, ["send ", template(subject)].concat()), "send", subject)
}

/// The answering of a call.
pub fn server(service: &'static str, question: &async_nats::Message) -> Span {
    let parent = Parent::of_message(question.headers.as_ref());
    let method = template(&question.subject);
    rpc(span_in(service, SpanKind::Server, method.to_owned(), parent.as_ref()), method)
}

pub(crate) fn client(service: &'static str, subject: &str) -> Span {
    let method = template(subject);
    rpc(span(service, SpanKind::Client, method.to_owned()), method)
}

fn messaging(span: Span, operation: &'static str, subject: &str) -> Span {
    span.label([
        ("messaging.system", "nats"),
        ("messaging.operation.name", operation),
        ("messaging.operation.type", operation),
    ]);
    span.tag("messaging.destination.name", subject);
    span
}

fn rpc(span: Span, method: &str) -> Span {
    span.label([("rpc.system", "nats")]);
    span.tag("rpc.method", method);
    span
}

/// The subject's fixed tokens, without partitions, jobs, actors and tags.
fn template(subject: &str) -> &str {
    let fixed = match subject.split('.').nth(2) {
        Some("call") => 5,
        Some("event" | "salt" | "hook" | "log" | "history" | "dead") => 3,
        _ => 4,
    };
    subject.match_indices('.').nth(fixed - 1).map_or(subject, |(end, _)| &subject[..end])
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
        let builder = SpanBuilder::from_name(self.name).with_start_time(self.began);
        let span = Span::start(service, builder, &Context::current());
        span.0.span().set_attributes(self.tags.into_iter().map(|(key, value)| KeyValue::new(key, value)));
        self.failure.inspect(|failure| span.fail(failure));
        span.0.span().end_with_timestamp(self.ended);
    }
}

pub(crate) fn headers() -> HeaderMap {
    let mut headers = HeaderMap::new();
    Parent::current().iter().flat_map(Parent::headers).for_each(|(name, value)| headers.insert(name, value));
    headers
}
