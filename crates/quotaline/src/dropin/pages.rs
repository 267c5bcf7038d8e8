//! The pages of the debug port and the Prometheus port. All of them only read.

use std::sync::Arc;

use http::StatusCode;
use prometheus::{Registry, TextEncoder};
use quotaline_core::{Algorithm, Limit};
use quotaline_policy::envoy::Rule;
use quotaline_policy::{DomainKind, Rules, describe_limit};
use quotaline_proto::wire::rls::rate_limit_response::RateLimit;

use super::stats::{Mapper, Stats, exposition};
use crate::doors::envoy::current_limit;
use crate::limiter::Limiter;
use crate::transport::{Handler, Routes, text};

pub fn debug(limiter: Arc<Limiter>, stats: Arc<Stats>) -> Routes {
    let mut routes = Routes::default();
    routes.add("/", page(|| "/rlconfig: the rules in force\n/stats: the counters\n".into()));
    routes.add("/rlconfig", page(move || list_rules(limiter.snapshot().rules())));
    routes.add(
        "/stats",
        page(move || stats.counters().iter().map(|(name, count)| format!("{name}: {count}\n")).collect()),
    );
    routes
}

/// Quotaline's own metrics follow, so that one scrape has both.
pub fn prometheus(path: &str, mapper: Mapper, stats: Arc<Stats>, ours: Registry) -> Routes {
    let mut routes = Routes::default();
    let ours = move || TextEncoder::new().encode_to_string(&ours.gather()).unwrap_or_default();
    routes.add(path, page(move || exposition(&stats, &mapper) + &ours()));
    routes
}

/// A long page takes milliseconds to write, for which no call should wait.
fn page(write: impl Fn() -> String + Send + Sync + 'static) -> impl Handler {
    let write = Arc::new(write);
    move |_| {
        let write = Arc::clone(&write);
        async move {
            match tokio::task::spawn_blocking(move || write()).await {
                Ok(page) => text(StatusCode::OK, page),
                Err(_) => text(StatusCode::INTERNAL_SERVER_ERROR, "cannot write the page\n"),
            }
        }
    }
}

fn list_rules(rules: &Rules) -> String {
    let mut page = String::new();
    for domain in rules.domain_names().into_iter().filter_map(|name| rules.domain(name.as_bytes())) {
        let DomainKind::Envoy(domain) = domain.kind() else { continue };
        for rule in domain.rules() {
            page.extend(rule.unlimited.then(|| rule_line(rule, None)));
            page.extend(rule.limits().map(|limit| rule_line(rule, Some(limit))));
        }
    }
    page
}

/// A limit that envoyproxy/ratelimit could not have is spelt out at the end.
fn rule_line(Rule { path, shadow, quota, .. }: &Rule, limit: Option<&Limit>) -> String {
    let shown @ RateLimit { requests_per_unit, unit_multiplier, .. } =
        &limit.map(current_limit).unwrap_or_default();
    let ours =
        limit.filter(|limit| unit_multiplier.is_some() || *limit.algorithm() != Algorithm::FixedWindow);
    let ours = ours.map(|limit| format!(", limit: {}", describe_limit(limit))).unwrap_or_default();
    let unit = shown.unit().as_str_name();
    format!(
        "{path}: unit={unit} requests_per_unit={requests_per_unit}, shadow_mode: {shadow}, quota_mode: {quota}{ours}\n"
    )
}
