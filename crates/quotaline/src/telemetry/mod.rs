//! Metrics and traces over OTLP, and the log of denials. `docs/observability.md` describes them for users.
//!
//! While all of it is off, a call pays for the one branch in [`observe`]: no handler is wrapped.

mod collector;
mod denials;
mod metrics;
mod spans;
mod trace_context;

use std::sync::OnceLock;
use std::time::SystemTime;

use anyhow::Result;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use quotaline_core::Basis;
use quotaline_policy::Label;

use self::collector::Collector;
use self::denials::DenialLog;
use self::spans::Tracer;
use crate::config::Telemetry;
use crate::limiter::Outcome;
use crate::server::Server;

/// Set while traces or the log of denials are on. Like the log itself, it belongs to the process.
static WATCHING: OnceLock<DenialLog> = OnceLock::new();

/// Call it once, after every door has been added.
pub fn start(settings: &Telemetry, server: &mut Server) -> Result<()> {
    let trace_ratio = settings.otlp.as_ref().and_then(|otlp| otlp.trace_ratio);
    if trace_ratio.is_some() || settings.denial_log_ratio > 0.0 {
        WATCHING.get_or_init(|| DenialLog::new(settings.denial_log_ratio));
    }
    let Some(otlp) = &settings.otlp else { return Ok(()) };
    let collector = Collector::new(otlp, server.registry())?;
    if let Some(interval) = otlp.metrics_interval {
        let (collector, registry) = (collector.clone(), server.registry().clone());
        server.add_task(|stop| metrics::export(collector, registry, interval, stop));
    }
    if let Some(ratio) = trace_ratio {
        let (tracer, finished) = Tracer::new(ratio, server.registry())?;
        server.wrap_doors(move |doors| tracer.wrap(doors));
        server.add_task(|stop| spans::export(collector, finished, stop));
    }
    tracing::info!("Sending telemetry to {}", otlp.endpoint);
    Ok(())
}

/// Every decided call passes here.
#[inline]
pub fn observe(outcome: &Outcome) {
    if let Some(denials) = WATCHING.get() {
        denials.note(outcome);
        spans::note(outcome);
    }
}

/// The policy that denied a call.
fn denier<'o>(outcome: &'o Outcome) -> Option<&'o Label> {
    let by_action = outcome.plan.action.map(|action| action.label);
    by_action.or_else(|| outcome.binding().map(|limit| limit.label)).filter(|_| !outcome.verdict.allowed)
}

fn basis(outcome: &Outcome) -> &'static str {
    match outcome.verdict.basis {
        Basis::Exact => "exact",
        Basis::Degraded => "degraded",
        Basis::Gated => "gated",
    }
}

fn attribute(key: &str, value: Value) -> KeyValue {
    KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }), ..Default::default() }
}

fn text(key: &str, value: impl Into<String>) -> KeyValue {
    attribute(key, Value::StringValue(value.into()))
}

fn unix_nanos() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
