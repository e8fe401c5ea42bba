//! Receives OTLP over HTTP, and keeps it as it came.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::{Router, body::Bytes, routing::post};
use natron_bus::lock;
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest, common::v1::any_value::Value, trace::v1::Span,
};
use prost::Message;
use tokio_util::task::AbortOnDropHandle;

pub struct Collector {
    pub endpoint: String,
    bodies: Arc<Mutex<Vec<Bytes>>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Collector {
    pub async fn start() -> Result<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let endpoint = format!("http://{}", listener.local_addr()?);
        let bodies = Arc::<Mutex<Vec<Bytes>>>::default();
        let kept = bodies.clone();
        let routes = Router::new().route("/v1/traces", post(async move |body: Bytes| lock(&kept).push(body)));
        let server = tokio::spawn(axum::serve(listener, routes.fallback(async || ())).into_future());
        Ok(Self { endpoint, bodies, _server: AbortOnDropHandle::new(server) })
    }

    pub fn bytes(&self) -> Vec<u8> {
        lock(&self.bodies).concat()
    }

    /// Each span with the `service.name` of its resource.
    pub fn spans(&self) -> Result<Vec<(String, Span)>> {
        let mut spans = Vec::new();
        for body in lock(&self.bodies).iter() {
            for group in ExportTraceServiceRequest::decode(body.clone())?.resource_spans {
                let attributes = group.resource.map(|resource| resource.attributes).unwrap_or_default();
                let name = attributes
                    .into_iter()
                    .find(|pair| pair.key == "service.name")
                    .and_then(|pair| pair.value?.value);
                let Some(Value::StringValue(service)) = name else {
                    anyhow::bail!("a resource has no service.name")
                };
                spans.extend(
                    group
                        .scope_spans
                        .into_iter()
                        .flat_map(|scope| scope.spans)
                        .map(|span| (service.clone(), span)),
                );
            }
        }
        Ok(spans)
    }
}
