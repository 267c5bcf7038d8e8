//! The doors, the limiter and the metrics together, on a real engine and a paused clock.

mod check;
mod envoy;
mod metrics;
mod pacing;

use std::sync::Arc;

use bytes::Bytes;
use quotaline_core::{Span, Time};
use quotaline_engine::{Engine, MemoryStore, Settings, SystemClock};
use quotaline_policy::{Rules, Source};
use quotaline_proto::wire::v1::check_limit_request::AttributesEntry;
use quotaline_proto::wire::v1::{CheckLimitRequest, CheckLimitResponse};

use crate::limiter::Limiter;
use crate::metrics::Metrics;
use crate::transport::grpc::Timing;

type Pairs<'a> = &'a [(&'static str, &'static str)];

/// Policies of the domain `api`, each as the inside of an inline table, and then any other TOML.
fn rules(policies: &[&str], rest: &str) -> Rules {
    let tables: String = policies.iter().map(|policy| format!("{{ domain = 'api', {policy} }},\n")).collect();
    let source = Source::new("rules.toml", format!("policy = [\n{tables}]\n{rest}"));
    quotaline_policy::load(None, &[source]).unwrap().rules
}

/// The clock starts at a midnight, so that fixed windows are whole.
fn clock() -> Arc<SystemClock> {
    Arc::new(SystemClock::starting_at(Time::EPOCH + Span::DAY * 20_000))
}

fn limiter_on(engine: Engine, rules: Rules) -> Limiter {
    Limiter::new(rules, engine.clone(), Arc::new(Metrics::new(engine).unwrap()))
}

fn limiter(policies: &[&str]) -> Limiter {
    limiter_on(Engine::local(Settings::default(), clock()), rules(policies, ""))
}

async fn shared_limiter(rules: Rules) -> Limiter {
    let clock = clock();
    let engine = Engine::shared(Settings::default(), clock.clone(), Arc::new(MemoryStore::new(clock)));
    engine.first_contact().await;
    limiter_on(engine, rules)
}

fn now() -> Timing {
    Timing::starting_now(None)
}

fn request(attributes: Pairs) -> CheckLimitRequest {
    let attributes =
        attributes.iter().map(|&(key, value)| AttributesEntry { key: key.into(), value: value.into() });
    CheckLimitRequest { domain: "api".into(), attributes: attributes.collect(), ..Default::default() }
}

async fn ask(limiter: &Limiter, request: CheckLimitRequest) -> CheckLimitResponse {
    super::check::check_limit(limiter.snapshot(), request, now()).await.unwrap()
}

fn header_line(name: &Bytes, value: &Bytes) -> String {
    format!("{}: {}", str::from_utf8(name).unwrap(), str::from_utf8(value).unwrap())
}
