//! The connection to an OpenTelemetry collector.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_client::MetricsServiceClient;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_client::TraceServiceClient;
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::metrics::v1::{Metric, ResourceMetrics, ScopeMetrics};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use prometheus::{IntCounter, Registry};
use tokio::time::{Instant, timeout};
use tonic::metadata::MetadataMap;
use tonic::transport::{Channel, Endpoint};
use tonic::{Extensions, Request, Status};
use tracing::warn;

use super::{hex, text};
use crate::config::Otlp;
use crate::throttle::Throttle;
use crate::transport::ClientTls;

/// A silent collector can hold up a shutdown for twice this: an export in flight, and the last.
const EXPORT_TIMEOUT: Duration = Duration::from_secs(5);
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone)]
pub struct Collector {
    channel: Channel,
    headers: MetadataMap,
    resource: Resource,
    failures: IntCounter,
    warnings: Arc<Throttle>,
}

impl Collector {
    /// Connects at the first export, so that a server starts without its collector.
    pub fn new(settings: &Otlp, registry: &Registry) -> Result<Self> {
        let mut endpoint =
            Endpoint::from_shared(settings.endpoint.to_string())?.connect_timeout(EXPORT_TIMEOUT);
        if settings.endpoint.scheme() == "https" {
            let tls = ClientTls { ca: settings.ca.clone(), identity: None, server_name: None };
            endpoint = endpoint.tls_config(tls.config()?)?;
        }
        let failures = IntCounter::new("quotaline_otlp_failures_total", "Exports over OTLP that failed.")?;
        registry.register(Box::new(failures.clone()))?;
        Ok(Self {
            channel: endpoint.connect_lazy(),
            headers: MetadataMap::from_headers(settings.headers.iter().cloned().collect()),
            resource: resource(&settings.resource),
            failures,
            warnings: Arc::new(Throttle::new()),
        })
    }

    pub async fn send_metrics(&self, metrics: Vec<Metric>) {
        let scope_metrics = vec![ScopeMetrics { scope: Some(scope()), metrics, ..Default::default() }];
        let ours =
            ResourceMetrics { resource: Some(self.resource.clone()), scope_metrics, ..Default::default() };
        let request = self.request(ExportMetricsServiceRequest { resource_metrics: vec![ours] });
        self.attempt("metrics", MetricsServiceClient::new(self.channel.clone()).export(request)).await;
    }

    pub async fn send_spans(&self, spans: Vec<Span>) {
        let scope_spans = vec![ScopeSpans { scope: Some(scope()), spans, ..Default::default() }];
        let ours = ResourceSpans { resource: Some(self.resource.clone()), scope_spans, ..Default::default() };
        let request = self.request(ExportTraceServiceRequest { resource_spans: vec![ours] });
        self.attempt("spans", TraceServiceClient::new(self.channel.clone()).export(request)).await;
    }

    fn request<T>(&self, message: T) -> Request<T> {
        Request::from_parts(self.headers.clone(), Extensions::new(), message)
    }

    /// Nothing is sent twice: the next metrics hold these too, and spans are only a sample.
    async fn attempt<T>(&self, what: &str, export: impl Future<Output = Result<T, Status>>) {
        // The code alone, since a collector's message can quote the credentials that it refused.
        let cause = match timeout(EXPORT_TIMEOUT, export).await {
            Ok(Ok(_)) => return,
            Ok(Err(status)) => status.code().description(),
            Err(_) => "No answer came in time",
        };
        self.failures.inc();
        if self.warnings.allows(Instant::now()) {
            warn!("Cannot send {what} to the OpenTelemetry collector: {cause}");
        }
    }
}

fn resource(given: &[(String, String)]) -> Resource {
    // Without it, a backend would take the counts of all replicas for one series.
    let instance = hex(&rand::random::<[u8; 16]>());
    let mut attributes = BTreeMap::from([
        ("service.name", "quotaline"),
        ("service.version", VERSION),
        ("service.instance.id", instance.as_str()),
    ]);
    attributes.extend(given.iter().map(|(key, value)| (key.as_str(), value.as_str())));
    let attributes = attributes.into_iter().map(|(key, value)| text(key, value)).collect();
    Resource { attributes, ..Default::default() }
}

fn scope() -> InstrumentationScope {
    InstrumentationScope { name: "quotaline".into(), version: VERSION.into(), ..Default::default() }
}
