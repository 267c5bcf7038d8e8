//! GetUsage and ListTopKeys.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use quotaline_core::{Amount, Basis};
use quotaline_engine::CallOptions;
use quotaline_policy::{Call, Descriptor, Domain, DomainKind, Plan, Protocol};
use quotaline_proto::v1::descriptor::Entry;
use quotaline_proto::v1::get_usage_response::Row;
use quotaline_proto::v1::{
    GetUsageRequest, GetUsageResponse, ListTopKeysRequest, ListTopKeysResponse, TopKey,
};
use tokio::time::{Instant, sleep};
use tonic::Status;

use super::access::Caller;
use super::convert::{USUAL_ROWS, duration, limit_status, row_count};
use super::selection::{Given, plan_where};
use super::{Admin, aside};
use crate::doors::check::unknown_domain;
use crate::limiter::Applied;
use crate::traffic::{Counts, ELLIPSIS, Key, Traffic, Visit, shown};

const TALLY_INTERVAL: Duration = Duration::from_millis(250);
const USUAL_KEYS: u32 = 20;

pub async fn keep_tallies(traffic: Arc<Traffic>) {
    loop {
        sleep(TALLY_INTERVAL).await;
        let traffic = Arc::clone(&traffic);
        aside(move || drop(traffic.tallies(Instant::now()))).await;
    }
}

pub async fn list_top_keys(
    admin: &Admin,
    _: Caller,
    ListTopKeysRequest { domain, count }: ListTopKeysRequest,
) -> Result<ListTopKeysResponse, Status> {
    let (snapshot, traffic) = (admin.limiter.snapshot(), Arc::clone(&admin.traffic));
    if !domain.is_empty() && snapshot.rules().domain(domain.as_bytes()).is_none() {
        return Err(unknown_domain(&snapshot, domain.as_bytes()));
    }
    Ok(aside(move || {
        let keys = &traffic.tallies(Instant::now()).keys;
        let is_wanted = |key: &Key| domain.is_empty() || key.domain == domain;
        let top =
            |measure| keys.top(row_count(count, USUAL_KEYS), is_wanted, measure).into_iter().map(top_key);
        ListTopKeysResponse {
            busiest: top(|counts| counts.calls).collect(),
            most_denied: top(|counts| counts.denied).collect(),
            window: duration(keys.window()),
            sampled: keys.is_estimated(),
        }
    })
    .await)
}

fn top_key((Key { domain, policy, values }, Counts { calls, denied }): (Key, Counts)) -> TopKey {
    let key = values.into_iter().map(|(key, value)| Entry { key, value }).collect();
    TopKey { domain, policy, key, calls, denied }
}

pub async fn get_usage(
    admin: &Admin,
    _: Caller,
    request: GetUsageRequest,
) -> Result<GetUsageResponse, Status> {
    let (snapshot, name) = (admin.limiter.snapshot(), request.domain.as_bytes());
    let domain = snapshot.rules().domain(name).ok_or_else(|| unknown_domain(&snapshot, name))?;
    if domain.settings().tenant_attribute.is_none() {
        let message = format!("domain: set `tenant_attribute` under [domain.{}] first", domain.name());
        return Err(Status::failed_precondition(message));
    }
    let (traffic, asked) = (Arc::clone(&admin.traffic), request.clone());
    let (mut rows, window) = aside(move || rows_seen(&traffic, asked)).await;
    let plans: Vec<_> = rows.iter().map(|row| plan(domain, row, &request)).collect::<Result<_, _>>()?;
    let reads =
        plans.iter().map(|plan| admin.engine.read(&plan.charges, CallOptions::default()).into_future());
    let verdicts = join_all(reads).await;
    for ((row, plan), verdict) in rows.iter_mut().zip(&plans).zip(&verdicts) {
        row.limits = Applied::all(plan, verdict).map(limit_status).collect();
    }
    let degraded = verdicts.iter().any(|verdict| verdict.basis == Basis::Degraded);
    Ok(GetUsageResponse { rows, window: duration(window), degraded })
}

/// A tenant that was asked for has a row even if only other replicas have seen it.
fn rows_seen(traffic: &Traffic, request: GetUsageRequest) -> (Vec<Row>, Duration) {
    let GetUsageRequest { domain, tenant, endpoint, count, .. } = request;
    let wanted = [&tenant, &endpoint].map(shown);
    let is_wanted = |visit: &Visit| {
        let mut pairs = wanted.iter().zip([&visit.tenant, &visit.endpoint]);
        visit.domain == domain && pairs.all(|(wanted, seen)| wanted.is_empty() || wanted == seen)
    };
    let visits = &traffic.tallies(Instant::now()).visits;
    let uncut = |asked: &String, seen| if asked.is_empty() { seen } else { asked.clone() };
    let row = |(visit, Counts { calls, denied }): (Visit, _)| Row {
        tenant: uncut(&tenant, visit.tenant),
        endpoint: uncut(&endpoint, visit.endpoint),
        limits: Vec::new(),
        allowed: calls - denied,
        denied,
    };
    let seen = visits.top(row_count(count, USUAL_ROWS), is_wanted, |counts| counts.calls);
    let mut rows: Vec<_> = seen.into_iter().map(row).collect();
    if rows.is_empty() && !tenant.is_empty() {
        rows.push(Row { tenant, endpoint, ..Row::default() });
    }
    (rows, visits.window())
}

/// The limits whose counters the row names in full.
fn plan<'d>(domain: &'d Domain, row: &Row, request: &GetUsageRequest) -> Result<Plan<'d>, Status> {
    if [&row.tenant, &row.endpoint]
        .iter()
        .any(|value| value.ends_with(ELLIPSIS) || value.contains('\u{fffd}'))
    {
        // What was cut or replaced would name another counter.
        return Ok(Plan::default());
    }
    let settings = domain.settings();
    let is_normalised = row.allowed + row.denied > 0
        && matches!(domain.kind(), DomainKind::Native(_))
        && settings.endpoint_attribute.as_deref() == Some("path");
    let endpoint = if is_normalised { as_sent(&row.endpoint) } else { row.endpoint.clone() };
    let named = [(&settings.tenant_attribute, &row.tenant), (&settings.endpoint_attribute, &endpoint)];
    let named = named.into_iter().filter(|(_, value)| !value.is_empty());
    let mut given = Vec::from_iter(named.filter_map(|(key, value)| Some(Given::new(key.as_ref()?, value))));
    let depths = 1..=given.len();
    given.extend(request.attributes.iter().map(|(key, value)| Given::new(key, value)));
    // Entries of Envoy's rules are in an order, and the tenant alone may have a limit too.
    let descriptors = Vec::from_iter(depths.map(|depth| Descriptor {
        entries: given[..depth].iter().map(Given::entry).collect(),
        ..Descriptor::default()
    }));
    let attributes = Vec::from_iter(given.iter().map(Given::attribute));
    let call = match domain.kind() {
        DomainKind::Native(_) => Call::new(&attributes),
        DomainKind::Envoy(_) => {
            Call::Descriptors { descriptors: &descriptors, cost: Amount::ONE, protocol: Protocol::Quotaline }
        }
    };
    plan_where(domain, &call, |_, _, values| values.iter().all(|(_, value)| !value.is_empty()))
}

/// A spelling that is normalised to `path`, which planning would otherwise decode a second time.
fn as_sent(path: &str) -> String {
    path.replace('%', "%25").replace('?', "%3F").replace('#', "%23")
}
