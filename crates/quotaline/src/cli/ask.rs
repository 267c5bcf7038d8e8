//! `quotaline check` and `quotaline status`.

use std::collections::{BTreeMap, HashMap};
use std::process::ExitCode;
use std::time::Duration;

use quotaline_proto::v1::descriptor::Entry;
use quotaline_proto::v1::{
    CheckLimitRequest, CheckLimitResponse, Descriptor, GetQuotaRequest, GetQuotaResponse, LimitStatus,
};
use serde_json::{Value, json};
use tonic::Code;

use super::arguments::{Call, Costs, NAMED_COST_REFUSED};
use super::client::Connection;
use super::output;

const DENIED: u8 = 1;

const CHECK_NOTES: &str = "\
Exits with 0 if the call is allowed, 1 if it is denied, 2 on an error.

Examples:
  quotaline check api user=ann
  quotaline check api org=acme path=/v1/chat --cost tokens=1200
  quotaline check poller url=http://device-1/status --wait 2s";

#[derive(clap::Args)]
#[command(after_help = CHECK_NOTES)]
pub struct Check {
    #[command(flatten)]
    call: Call,
    #[command(flatten)]
    costs: Costs,
    /// Wait up to this long for a turn, on top of --timeout
    #[arg(long, value_name = "TIME", value_parser = crate::config::parse_duration)]
    wait: Option<Duration>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
#[command(after_help = "Exits with 0, or with 2 on an error.\n\nExample:\n  quotaline status api user=ann")]
pub struct Status {
    #[command(flatten)]
    call: Call,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Check {
    pub fn run(&self) -> anyhow::Result<ExitCode> {
        self.costs.check()?;
        let request = |attributes, descriptors| CheckLimitRequest {
            domain: self.call.domain.clone(),
            attributes,
            descriptors,
            cost: self.costs.plain(),
            costs: self.costs.named().map(|(name, amount)| (name.into(), amount)).collect(),
            max_wait: self.wait.and_then(|wait| wait.try_into().ok()),
            ..Default::default()
        };
        let connection = self.connection.allowing(self.wait.unwrap_or_default());
        let reply = connection.call(async |mut client| {
            let send = async |map, list: Vec<_>| match self.costs.named().next() {
                Some(_) if !list.is_empty() => Err(tonic::Status::invalid_argument(NAMED_COST_REFUSED)),
                _ => client.check_limit(request(map, list)).await,
            };
            in_either_form(&self.call, send).await
        })?;
        if self.json { output::print_json(&check_json(&reply)) } else { output::print(&check_text(&reply)) }?;
        Ok(if reply.allowed() { ExitCode::SUCCESS } else { ExitCode::from(DENIED) })
    }
}

impl Status {
    pub fn run(&self) -> anyhow::Result<ExitCode> {
        let domain = &self.call.domain;
        let request = |attributes, descriptors| GetQuotaRequest {
            domain: domain.clone(),
            attributes,
            descriptors,
            ..Default::default()
        };
        let reply = self.connection.call(async |mut client| {
            in_either_form(&self.call, async |map, list| client.get_quota(request(map, list)).await).await
        })?;
        if self.json { output::print_json(&quota_json(&reply)) } else { output::print(&quota_text(&reply)) }?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Only the server knows whether a domain takes attributes or descriptors. It charges nothing for a
/// request that it refuses, and names the field to use.
pub(super) async fn in_either_form<T>(
    call: &Call,
    mut send: impl AsyncFnMut(HashMap<String, String>, Vec<Descriptor>) -> tonic::Result<tonic::Response<T>>,
) -> tonic::Result<T> {
    if !call.repeats_a_key() {
        match send(call.pairs.iter().cloned().collect(), Vec::new()).await {
            Err(status)
                if status.code() == Code::InvalidArgument && status.message().starts_with("descriptors:") => {
            }
            outcome => return outcome.map(tonic::Response::into_inner),
        }
    }
    let entries = call.pairs.iter().cloned().map(|(key, value)| Entry { key, value }).collect();
    send(HashMap::new(), vec![Descriptor { entries }]).await.map(tonic::Response::into_inner)
}

/// The part of a check's reply that GetQuota has too.
fn quota_of(reply: &CheckLimitResponse) -> GetQuotaResponse {
    let CheckLimitResponse { limits, missing_attributes, degraded, gated, denied_by, exempted_by, .. } =
        reply.clone();
    GetQuotaResponse { limits, missing_attributes, degraded, gated, denied_by, exempted_by }
}

fn check_text(reply: &CheckLimitResponse) -> String {
    let verdict = match (reply.allowed(), reply.remaining, duration(reply.retry_after)) {
        (true, Some(remaining), _) => format!("allowed, {remaining} left"),
        (true, None, _) => "allowed".into(),
        (false, _, Some(wait)) => format!("denied, retry in {}", output::duration(wait)),
        (false, _, None) if !reply.denied_by.is_empty() => {
            return format!("denied by the policy {:?}", reply.denied_by);
        }
        (false, _, None) => "denied, and waiting will not help".into(),
    };
    let waited = duration(reply.waited).filter(|waited| !waited.is_zero());
    let waited = waited.map(|it| format!(" (waited {})", output::elapsed(it))).unwrap_or_default();
    format!("{verdict}{waited}\n{}", quota_text(&quota_of(reply)))
}

fn quota_text(quota: &GetQuotaResponse) -> String {
    let heading = ["POLICY", "LIMIT", "USED", "LEFT", "RESETS IN", ""].map(String::from);
    let rows: Vec<_> = [heading].into_iter().chain(quota.limits.iter().map(limit_row)).collect();
    let mut text = if !quota.denied_by.is_empty() {
        format!("The policy {:?} denies every such call.\n", quota.denied_by)
    } else if !quota.exempted_by.is_empty() {
        format!("The policy {:?} exempts such a call from all limits.\n", quota.exempted_by)
    } else if quota.limits.is_empty() {
        "No limit applies.\n".into()
    } else {
        output::table(&rows)
    };
    if !quota.missing_attributes.is_empty() {
        text += &format!("Missing, and so counted as empty: {}\n", quota.missing_attributes.join(", "));
    }
    if quota.degraded {
        text += "Degraded: this answer was made without the store.\n";
    }
    if quota.gated {
        text += "Gated: this replica is counting the domain by itself.\n";
    }
    text
}

fn limit_row(limit: &LimitStatus) -> [String; 6] {
    let number = |number: Option<u64>| number.map_or("-".into(), |number| number.to_string());
    let time = |field| duration(field).filter(|it| !it.is_zero()).map_or("-".into(), output::duration);
    let burst = limit.burst.map(|burst| format!(", burst {burst}")).unwrap_or_default();
    let per = if limit.in_flight { " in flight, ttl " } else { "/" };
    let slowed = limit.rate_in_force.filter(|rate| *rate < limit.limit);
    let notes = [
        limit.exceeded.then(|| "exceeded".into()),
        limit.shadow.then(|| "shadow".into()),
        slowed.map(|rate| format!("slowed to {}/{}", rate as f32, time(limit.period))),
        limit.queue_depth.filter(|depth| *depth > 0).map(|depth| format!("{depth} waiting")),
        duration(limit.wait)
            .filter(|it| !it.is_zero())
            .map(|it| format!("next turn in {}", output::duration(it))),
    ];
    let notes: Vec<String> = notes.into_iter().flatten().collect();
    [
        limit.policy.escape_debug().to_string(),
        format!("{}{per}{}{burst}", limit.limit, time(limit.period)),
        number(limit.used),
        number(limit.remaining),
        time(limit.reset_after),
        notes.join(", "),
    ]
}

fn check_json(reply: &CheckLimitResponse) -> Value {
    let mut json = quota_json(&quota_of(reply));
    json["allowed"] = reply.allowed().into();
    json["retry_after_seconds"] = seconds(reply.retry_after).into();
    json["waited_seconds"] = seconds(reply.waited).into();
    json["remaining"] = reply.remaining.into();
    json["headers"] = json!(BTreeMap::from_iter(&reply.headers));
    json
}

fn quota_json(quota: &GetQuotaResponse) -> Value {
    let limit = |limit: &LimitStatus| {
        json!({
            "policy": limit.policy,
            "limit": limit.limit,
            "burst": limit.burst,
            "period_seconds": seconds(limit.period),
            "used": limit.used,
            "remaining": limit.remaining,
            "reset_after_seconds": seconds(limit.reset_after),
            "exceeded": limit.exceeded,
            "shadow": limit.shadow,
            "in_flight": limit.in_flight,
            "rate_in_force": limit.rate_in_force,
            "queue_depth": limit.queue_depth,
            "wait_seconds": seconds(limit.wait),
        })
    };
    json!({
        "limits": Vec::from_iter(quota.limits.iter().map(limit)),
        "missing_attributes": quota.missing_attributes,
        "degraded": quota.degraded,
        "gated": quota.gated,
        "denied_by": Some(&quota.denied_by).filter(|it| !it.is_empty()),
        "exempted_by": Some(&quota.exempted_by).filter(|it| !it.is_empty()),
    })
}

fn duration(field: Option<prost_types::Duration>) -> Option<Duration> {
    field?.try_into().ok()
}

fn seconds(field: Option<prost_types::Duration>) -> Option<f64> {
    duration(field).map(|it| it.as_secs_f64())
}
