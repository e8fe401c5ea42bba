//! Every metric. Each is kept for `/metrics`, and also sent over OTLP if a collector is named.

use std::{
    collections::BTreeMap,
    fmt::Write,
    sync::{Mutex, OnceLock},
    time::Duration,
};

use natron_schemas::event::{Event, Kind};
use opentelemetry::KeyValue;

use crate::{Bus, Stream, lock};

pub static QUEUE_DEPTH: Metric<1> =
    Metric::new(Shape::Gauge, "natron_queue_depth", "Messages that wait or are being handled", ["stream"]);
pub static MESSAGES: Metric<2> = Metric::new(
    Shape::Counter,
    "natron_messages_total",
    "Deliveries, by how they ended: done, later, retry or dead",
    ["service", "outcome"],
);
pub static STEP_SECONDS: Metric<1> =
    Metric::new(Shape::Histogram, "natron_step_seconds", "How long a machine stayed in a step", ["step"]);
pub static MACHINES: Metric<1> =
    Metric::new(Shape::Counter, "natron_machines_total", "How machines ended within jobs", ["outcome"]);
pub static FAILURES: Metric<1> =
    Metric::new(Shape::Counter, "natron_failures_total", "Failed machines and refused jobs", ["code"]);
pub static CLOUD_CALL_SECONDS: Metric<3> = Metric::new(
    Shape::Histogram,
    "natron_cloud_call_seconds",
    "Requests to a cloud, by how they ended: ok, throttled or error",
    ["driver", "action", "outcome"],
);

/// From a quick API call to a long first highstate.
const BOUNDS: [f64; 14] = [0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10., 30., 60., 120., 300., 900., 3600.];
const SAMPLE_QUEUES_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Counter,
    Gauge,
    Histogram,
}

type Exporter = Box<dyn Fn(f64, &[KeyValue]) + Send + Sync>;

/// A metric with `N` labels, whose values must come from a small set.
pub struct Metric<const N: usize> {
    shape: Shape,
    name: &'static str,
    help: &'static str,
    labels: [&'static str; N],
    series: Mutex<BTreeMap<[String; N], Series>>,
    exporter: OnceLock<Exporter>,
}

#[derive(Default)]
struct Series {
    sum: f64,
    count: u64,
    at_most: [u64; BOUNDS.len()],
}

impl<const N: usize> Metric<N> {
    const fn new(shape: Shape, name: &'static str, help: &'static str, labels: [&'static str; N]) -> Self {
        Self { shape, name, help, labels, series: Mutex::new(BTreeMap::new()), exporter: OnceLock::new() }
    }

    /// Adds to a counter, sets a gauge, or adds one observation to a histogram.
    pub fn record(&self, labels: [&str; N], value: f64) {
        let pairs: [_; N] = std::array::from_fn(|at| KeyValue::new(self.labels[at], labels[at].to_owned()));
        self.exporter.get_or_init(|| self.instrument())(value, &pairs);

        let mut all = lock(&self.series);
        let series = all.entry(labels.map(String::from)).or_default();
        series.sum = if self.shape == Shape::Gauge { value } else { series.sum + value };
        series.count += 1;
        for (bound, count) in BOUNDS.iter().zip(&mut series.at_most) {
            *count += u64::from(value <= *bound);
        }
    }

    fn instrument(&self) -> Exporter {
        let (meter, Self { name, help, .. }) = (opentelemetry::global::meter("natron"), self);
        match self.shape {
            Shape::Counter => {
                let counter = meter.f64_counter(*name).with_description(*help).build();
                Box::new(move |value, labels| counter.add(value, labels))
            }
            Shape::Gauge => {
                let gauge = meter.f64_gauge(*name).with_description(*help).build();
                Box::new(move |value, labels| gauge.record(value, labels))
            }
            Shape::Histogram => {
                let histogram =
                    meter.f64_histogram(*name).with_description(*help).with_boundaries(BOUNDS.into()).build();
                Box::new(move |value, labels| histogram.record(value, labels))
            }
        }
    }

    fn render(&self, text: &mut String) -> std::fmt::Result {
        let Self { name, help, .. } = self;
        let shape = match self.shape {
            Shape::Counter => "counter",
            Shape::Gauge => "gauge",
            Shape::Histogram => "histogram",
        };
        writeln!(text, "# HELP {name} {help}\n# TYPE {name} {shape}")?;
        for (values, Series { sum, count, at_most }) in lock(&self.series).iter() {
            let pair = |(label, value): (&&str, &String)| {
                format!(
                    "{label}=\"{}\"",
                    value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
                )
            };
            let labels = self.labels.iter().zip(values).map(pair).collect::<Vec<_>>().join(",");
            if self.shape != Shape::Histogram {
                writeln!(text, "{name}{{{labels}}} {sum}")?;
                continue;
            }
            for (bound, count) in BOUNDS.iter().zip(at_most) {
                writeln!(text, "{name}_bucket{{{labels},le=\"{bound}\"}} {count}")?;
            }
            writeln!(text, "{name}_bucket{{{labels},le=\"+Inf\"}} {count}")?;
            writeln!(text, "{name}_sum{{{labels}}} {sum}\n{name}_count{{{labels}}} {count}")?;
        }
        Ok(())
    }
}

/// Prometheus' text format.
pub fn render() -> String {
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = [&QUEUE_DEPTH, &STEP_SECONDS, &MACHINES, &FAILURES].map(|metric| metric.render(&mut text));
    let _ = (MESSAGES.render(&mut text), CLOUD_CALL_SECONDS.render(&mut text));
    text
}

/// Counts what an event says has ended.
pub fn count(event: &Event) {
    if event.kind.ends_machine() {
        MACHINES.record([&event.kind.to_string()], 1.);
    }
    if let Some(error) = event.error.as_ref().filter(|_| event.kind != Kind::Progress) {
        FAILURES.record([&error.code], 1.);
    }
}

/// Keeps [`QUEUE_DEPTH`] current.
pub async fn watch_queues(bus: Bus) {
    // Prometheus sees no increase in a counter's first sample.
    MACHINES.record([&Kind::Failed.to_string()], 0.);
    loop {
        for stream in [Stream::Requests, Stream::Commands, Stream::Facts, Stream::DeadLetters] {
            if let Ok(messages) = bus.backlog(stream).await {
                QUEUE_DEPTH.record([&stream.setting()], messages as f64);
            }
        }
        tokio::time::sleep(SAMPLE_QUEUES_EVERY).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_are_cumulative_and_labels_are_escaped() {
        let metric = Metric::new(Shape::Histogram, "wait", "", ["on"]);
        for seconds in [0.25, 2., 5000.] {
            metric.record(["a\"\n"], seconds);
        }
        let mut text = String::new();
        metric.render(&mut text).unwrap();
        for (bound, count) in [("0.1", 0), ("0.25", 1), ("3600", 2), ("+Inf", 3)] {
            assert!(text.contains(&format!(r#"wait_bucket{{on="a\"\n",le="{bound}"}} {count}"#)), "{text}");
        }
        assert!(text.contains(r#"wait_sum{on="a\"\n"} 5002.25"#), "{text}");
    }
}
