//! GetActivity.

use std::iter::successors;
use std::time::SystemTime;

use quotaline_core::Limit;
use quotaline_engine::Stats;
use quotaline_policy::{Domain, DomainKind, Layer, Mode, Outcome, PolicyDef, Rules, describe_limit};
use quotaline_proto::v1::policy_activity::Peak;
use quotaline_proto::v1::store_health::Valkey;
use quotaline_proto::v1::{
    DomainActivity, GetActivityRequest, GetActivityResponse, PolicyActivity, StoreHealth,
};
use tokio::time::Instant;
use tonic::Status;

use super::effects;
use crate::admin::access::Caller;
use crate::admin::convert::duration;
use crate::admin::{Admin, aside};
use crate::metrics::{DomainReading, PolicyReading};

/// When this replica began to count.
#[derive(Clone, Copy)]
pub struct Start(SystemTime, Instant);

impl Start {
    pub fn now() -> Self {
        Self(SystemTime::now(), Instant::now())
    }
}

pub async fn get_activity(
    admin: &Admin,
    _: Caller,
    _: GetActivityRequest,
) -> Result<GetActivityResponse, Status> {
    let (snapshot, engine, Start(time, instant)) =
        (admin.limiter.snapshot(), admin.engine.clone(), admin.start);
    Ok(aside(move || {
        let (readings, uptime) = (snapshot.metrics().read_calls(), instant.elapsed());
        GetActivityResponse {
            start_time: Some(time.into()),
            uptime: duration(uptime),
            domains: readings.into_iter().map(|reading| domain(snapshot.rules(), reading)).collect(),
            store: Some(health(engine.stats())),
        }
    })
    .await)
}

fn domain(
    rules: &Rules,
    DomainReading { name, allowed, denied, degraded, policies }: DomainReading,
) -> DomainActivity {
    let domain = rules.domain(name.as_bytes());
    DomainActivity {
        envoy_format: domain.is_some_and(|it| matches!(it.kind(), DomainKind::Envoy(_))),
        names_tenants: domain.is_some_and(|it| it.settings().tenant_attribute.is_some()),
        policies: policies.into_iter().map(|reading| policy(domain, reading)).collect(),
        name,
        allowed,
        denied,
        degraded,
    }
}

fn policy(domain: Option<&Domain>, reading: PolicyReading) -> PolicyActivity {
    let PolicyReading { name, allowed, denied, shadow_denied, peaks } = reading;
    let mut activity = PolicyActivity { name, allowed, denied, shadow_denied, ..PolicyActivity::default() };
    let Some((domain, definition)) = domain.and_then(|it| Some((it, it.definition(&activity.name)?))) else {
        activity.shadow = !peaks.is_empty();
        activity.peaks = peaks.iter().map(|it| peak(&it.limit, it.used)).collect();
        return activity;
    };
    let (action, limits) = match &definition.outcome {
        Outcome::Limits(limits) => (None, limits.iter().map(|it| &it.value).collect()),
        Outcome::Action(action) => (Some(*action), Vec::new()),
    };
    activity.run_time = definition.layer == Layer::RunTime;
    activity.limits = effects(action, limits.iter().copied().map(describe_limit).collect());
    activity.shadow = is_shadow(domain, definition);
    if activity.shadow {
        let used =
            |limit| peaks.iter().find(|it| it.limit.shares_counter_with(limit)).map_or(0, |it| it.used);
        activity.peaks = limits.into_iter().map(|limit| peak(limit, used(limit))).collect();
    }
    activity
}

/// The overrides of a shadow policy are in shadow mode too.
fn is_shadow(domain: &Domain, policy: &PolicyDef) -> bool {
    let mut lineage = successors(Some(policy), |it| domain.definition(&it.overrides.as_ref()?.value));
    lineage.any(|it| it.mode == Some(Mode::Shadow))
}

fn peak(limit: &Limit, used: u64) -> Peak {
    Peak { limit: describe_limit(limit), capacity: limit.capacity().get(), used }
}

fn health(stats: Stats) -> StoreHealth {
    StoreHealth {
        counters: stats.counters as u64,
        max_counters: stats.max_counters as u64,
        evicted: stats.evicted,
        refused: stats.refused,
        valkey: stats.store.map(|store| Valkey {
            shards: store.shards as u64,
            shards_down: store.open_breakers as u64,
            batches: store.batches,
            failures: store.failures,
            queued: store.queued as u64,
            write_backs: store.write_backs as u64,
            evicts_keys: store.evicts_keys,
        }),
    }
}
