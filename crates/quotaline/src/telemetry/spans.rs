//! One span for each sampled request. It holds nothing that the caller sent but its trace context.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{Span, Status};
use prometheus::{IntCounter, Registry};
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tonic::Code;

use super::trace_context::Parent;
use super::{Collector, attribute, basis, denier, hex, text, unix_nanos};
use crate::doors::GrpcDoors;
use crate::limiter::Outcome;
use crate::transport::{Handler, Reply, Request, Response};

/// Callers choose what is sampled, so this bounds the work. At about 600 bytes a span, an export stays
/// under the 4 MiB that collectors accept.
const MAX_SPANS_AN_EXPORT: usize = 2048;
const EXPORT_INTERVAL: Duration = Duration::from_millis(500);
/// What W3C Trace Context asks to be passed on.
const MAX_TRACE_STATE_BYTES: usize = 512;
const PROBES: [&str; 4] = ["/healthz", "/readyz", "/healthcheck", "/metrics"];

tokio::task_local! {
    /// Set while a sampled request is being answered.
    static CURRENT: RefCell<Decided>;
}

/// The calls of one request: many in a batch.
#[derive(Default)]
struct Decided {
    trace_id: u128,
    calls: i64,
    denied: i64,
    /// The first call that was denied, or else the first.
    shown: Option<Shown>,
}

struct Shown {
    domain: String,
    policy: Option<String>,
    basis: &'static str,
}

pub fn note(outcome: &Outcome) {
    let _ = CURRENT.try_with(|decided| {
        let (decided, is_denied) = (&mut *decided.borrow_mut(), !outcome.verdict.allowed);
        if decided.calls == 0 || (is_denied && decided.denied == 0) {
            let policy = denier(outcome).map(|label| String::from_utf8_lossy(&label.policy).into_owned());
            decided.shown =
                Some(Shown { domain: outcome.domain.name().into(), policy, basis: basis(outcome) });
        }
        decided.calls += 1;
        decided.denied += i64::from(is_denied);
    });
}

pub fn current_trace_id() -> Option<String> {
    CURRENT.try_with(|decided| hex(&decided.borrow().trace_id.to_be_bytes())).ok()
}

#[derive(Clone)]
pub struct Tracer {
    ratio: f64,
    finished: Sender<Span>,
    dropped: IntCounter,
}

impl Tracer {
    pub fn new(ratio: f64, registry: &Registry) -> prometheus::Result<(Self, Receiver<Span>)> {
        let help = "Sampled requests that found the queue of spans full.";
        let dropped = IntCounter::new("quotaline_otlp_dropped_spans_total", help)?;
        registry.register(Box::new(dropped.clone()))?;
        let (finished, receiver) = channel(MAX_SPANS_AN_EXPORT);
        Ok((Self { ratio, finished, dropped }, receiver))
    }

    pub fn wrap(&self, doors: Arc<dyn Handler>) -> Arc<dyn Handler> {
        Arc::new(Traced { tracer: self.clone(), doors })
    }
}

struct Traced {
    tracer: Tracer,
    doors: Arc<dyn Handler>,
}

impl Handler for Traced {
    fn handle(&self, request: Request) -> Reply {
        let Tracer { ratio, finished, dropped } = &self.tracer;
        let parent = request.headers().get("traceparent").and_then(|it| Parent::parse(it.as_bytes()));
        let is_sampled = parent.map_or_else(|| rand::random_bool(*ratio), |parent| parent.sampled);
        if !is_sampled || is_probe(request.uri().path()) {
            return self.doors.handle(request);
        }
        if finished.capacity() == 0 {
            dropped.inc();
            return self.doors.handle(request);
        }
        let trace_id = parent.map_or_else(|| rand::random::<u128>().max(1), |parent| parent.trace_id);
        let mut open = OpenSpan::new(self.tracer.clone(), &request, trace_id, parent);
        let reply = self.doors.handle(request);
        Box::pin(CURRENT.scope(RefCell::new(Decided { trace_id, ..Decided::default() }), async move {
            let response = reply.await;
            open.describe(&response, CURRENT.with(RefCell::take));
            response
        }))
    }
}

fn is_probe(path: &str) -> bool {
    PROBES.contains(&path) || path.starts_with("/grpc.")
}

/// Ends when dropped, so that a request which its caller gave up on has a span too.
struct OpenSpan {
    tracer: Tracer,
    span: Span,
    began: Instant,
    is_grpc: bool,
}

impl OpenSpan {
    fn new(tracer: Tracer, request: &Request, trace_id: u128, parent: Option<Parent>) -> Self {
        let path = request.uri().path().trim_start_matches('/');
        let method = path
            .split_once('/')
            .filter(|(service, method)| GrpcDoors::SERVICES.contains(service) && method.len() <= 32);
        let (name, attributes) = match method {
            Some((service, method)) => (
                path,
                vec![text("rpc.system", "grpc"), text("rpc.service", service), text("rpc.method", method)],
            ),
            // With forward-auth, the path and the method are an end user's.
            None => ("HTTP", Vec::new()),
        };
        let state = parent.and(request.headers().get("tracestate")).and_then(|it| it.to_str().ok());
        let span = Span {
            trace_id: trace_id.to_be_bytes().into(),
            span_id: rand::random::<u64>().max(1).to_be_bytes().into(),
            parent_span_id: parent.map(|parent| parent.span_id.to_be_bytes().into()).unwrap_or_default(),
            trace_state: state.filter(|it| it.len() <= MAX_TRACE_STATE_BYTES).unwrap_or_default().into(),
            name: name.into(),
            kind: SpanKind::Server.into(),
            start_time_unix_nano: unix_nanos(),
            attributes,
            status: Some(failure("the caller stopped waiting")),
            ..Default::default()
        };
        Self { tracer, span, began: Instant::now(), is_grpc: method.is_some() }
    }

    fn describe(&mut self, response: &Response, Decided { calls, denied, shown, .. }: Decided) {
        let Span { attributes, status, .. } = &mut self.span;
        if self.is_grpc {
            // A failure has its status among the headers, and a success in the trailers.
            let code =
                response.headers().get("grpc-status").map_or(Code::Ok, |it| Code::from_bytes(it.as_bytes()));
            attributes.push(attribute("rpc.grpc.status_code", Value::IntValue(code as i64)));
            *status = (code != Code::Ok).then(|| failure(code.description()));
        } else {
            let code = response.status();
            attributes.push(attribute("http.response.status_code", Value::IntValue(code.as_u16().into())));
            *status = code.is_server_error().then(|| failure(code.as_str()));
        }
        let Some(Shown { domain, policy, basis }) = shown else { return };
        attributes.extend([
            attribute("quotaline.calls", Value::IntValue(calls)),
            attribute("quotaline.denied", Value::IntValue(denied)),
            text("quotaline.domain", domain),
            text("quotaline.basis", basis),
        ]);
        attributes.extend(policy.map(|policy| text("quotaline.policy", policy)));
    }
}

impl Drop for OpenSpan {
    fn drop(&mut self) {
        let mut span = std::mem::take(&mut self.span);
        span.end_time_unix_nano = span.start_time_unix_nano + self.began.elapsed().as_nanos() as u64;
        if self.tracer.finished.try_send(span).is_err() {
            self.tracer.dropped.inc();
        }
    }
}

fn failure(message: &str) -> Status {
    Status { message: message.into(), code: StatusCode::Error.into() }
}

/// Exports what has finished after each interval, and a last time at `stop`.
pub async fn export(collector: Collector, mut finished: Receiver<Span>, stop: CancellationToken) {
    loop {
        let is_last = stop.run_until_cancelled(sleep(EXPORT_INTERVAL)).await.is_none();
        let spans: Vec<_> =
            std::iter::from_fn(|| finished.try_recv().ok()).take(MAX_SPANS_AN_EXPORT).collect();
        if !spans.is_empty() {
            collector.send_spans(spans).await;
        }
        if is_last {
            return;
        }
    }
}
