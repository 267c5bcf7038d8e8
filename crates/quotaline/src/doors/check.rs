//! Quotaline's own protocol: CheckLimit, BatchCheckLimit and GetQuota.

use std::future::ready;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{Either, join_all};
use futures_util::{FutureExt, TryFutureExt};
use quotaline_core::{Amount, Basis};
use quotaline_policy::{Action, Attribute, Call, Descriptor, NamedCost, Protocol};
use quotaline_proto::wire::v1::batch_check_limit_response::{self as batch, result};
use quotaline_proto::wire::v1::check_limit_request::AttributesEntry;
use quotaline_proto::wire::v1::check_limit_response::HeadersEntry;
use quotaline_proto::wire::v1::{
    self, BatchCheckLimitRequest, BatchCheckLimitResponse, CheckLimitRequest, CheckLimitResponse,
    GetQuotaRequest, GetQuotaResponse, LimitStatus,
};
use smallvec::SmallVec;
use tonic::Status;

use super::{duration, excerpt, pacing, profile};
use crate::limiter::{Applied, Begun, Door, Outcome, Question, Refusal, Snapshot};
use crate::transport::grpc::Timing;

pub const MAX_BATCH: usize = 1000;
/// A status travels in a header, which gRPC clients cap at 8 KiB.
const MAX_DOMAINS_NAMED: usize = 20;

/// It takes the snapshot, so that a call that waits can let go of it, and so it times the request itself.
pub fn check_limit(
    snapshot: Arc<Snapshot>,
    request: CheckLimitRequest,
    timing: Timing,
) -> impl Future<Output = Result<CheckLimitResponse, Status>> + Send {
    if pacing::waits_or_holds(&request) {
        let admitted = pacing::admit(&snapshot, Door::Check, &request, timing)
            .inspect_err(|_| snapshot.metrics().time_request(Door::Check, timing));
        // Unboxed, it fits in the room that the other branch needs anyway, which an `async` block would double.
        return Either::Right(ready(admitted).and_then(|admission| admission.map(Ok)));
    }
    Either::Left(async move {
        let reply = begin(&snapshot, Door::Check, &request, timing)
            .inspect_err(|_| snapshot.metrics().time_request(Door::Check, timing))?
            .reply(|outcome| check_response(outcome, &request));
        let response = reply.await;
        snapshot.metrics().time_request(Door::Check, timing);
        Ok(response)
    })
}

pub async fn batch_check_limit(
    snapshot: &Snapshot,
    request: BatchCheckLimitRequest,
    timing: Timing,
) -> Result<BatchCheckLimitResponse, Status> {
    let count = request.requests.len();
    if count > MAX_BATCH {
        let message = format!("requests: there are {count}, and at most {MAX_BATCH} are allowed");
        return Err(invalid(snapshot, Door::Batch, message));
    }
    // All begin before the first has its answer, so they are charged in order and share a trip to the store.
    let items = request.requests.iter().map(|item| {
        let begun = if pacing::waits_or_holds(item) {
            pacing::admit(snapshot, Door::Batch, item, timing)
                .map(|admission| Either::Right(Box::pin(admission)))
        } else {
            begin(snapshot, Door::Batch, item, timing)
                .map(|begun| Either::Left(begun.reply(|outcome| check_response(outcome, item))))
        };
        match begun {
            Ok(response) => Either::Left(response.map(result::Outcome::Response)),
            Err(status) => Either::Right(ready(result::Outcome::Error(batch_error(&status)))),
        }
    });
    let outcomes = await_all(items).await;
    let results = outcomes.into_iter().map(|outcome| batch::Result { outcome });
    Ok(BatchCheckLimitResponse { results: results.collect() })
}

/// Like `join_all`, but what is ready at once, as most is, takes no allocation of its own.
async fn await_all<T>(
    futures: impl ExactSizeIterator<Item = impl Future<Output = T> + Unpin>,
) -> Vec<Option<T>> {
    let mut outputs = Vec::with_capacity(futures.len());
    let mut waiting = Vec::new();
    for (position, mut future) in futures.enumerate() {
        outputs.push((&mut future).now_or_never());
        if outputs[position].is_none() {
            waiting.push(future.map(move |output| (position, output)));
        }
    }
    // Together, since an item whose counters lie on two shards makes its second claim only when polled.
    for (position, output) in join_all(waiting).await {
        outputs[position] = Some(output);
    }
    outputs
}

fn batch_error(status: &Status) -> batch::Error {
    batch::Error { code: status.code().into(), message: status.message().to_owned().into() }
}

pub async fn get_quota(
    snapshot: &Snapshot,
    GetQuotaRequest { domain, attributes, descriptors, priority }: GetQuotaRequest,
    timing: Timing,
) -> Result<GetQuotaResponse, Status> {
    let attributes = attributes.into_iter().map(|it| AttributesEntry { key: it.key, value: it.value });
    let request = CheckLimitRequest {
        domain,
        attributes: attributes.collect(),
        descriptors,
        priority,
        ..Default::default()
    };
    let reply = begin(snapshot, Door::Quota, &request, timing)?.reply(|outcome| GetQuotaResponse {
        limits: paced_limits(snapshot, outcome),
        missing_attributes: missing_attributes(outcome),
        degraded: outcome.verdict.basis == Basis::Degraded,
        gated: outcome.verdict.basis == Basis::Gated,
        denied_by: policy_with(Action::Deny, outcome),
        exempted_by: policy_with(Action::Exempt, outcome),
    });
    Ok(reply.await)
}

pub(crate) fn begin<'r>(
    snapshot: &'r Snapshot,
    door: Door,
    request: &CheckLimitRequest,
    timing: Timing,
) -> Result<Begun<'r>, Status> {
    let priority = pacing::priority(request.priority).map_err(|message| invalid(snapshot, door, message))?;
    ask(snapshot, door, request, timing, |question| snapshot.decide_for(question, priority))
}

/// Gives `answer` the request as a question.
pub(crate) fn ask<T>(
    snapshot: &Snapshot,
    door: Door,
    request: &CheckLimitRequest,
    timing: Timing,
    answer: impl FnOnce(&Question) -> Result<T, Refusal>,
) -> Result<T, Status> {
    let CheckLimitRequest { domain, attributes, cost, costs, descriptors, .. } = request;
    if domain.is_empty() {
        return Err(invalid(snapshot, door, "domain: it must be set"));
    }
    let cost = cost.map_or(Amount::ONE, Amount::new);
    let decide = |call: Call<'_, '_>| {
        answer(&Question { door, domain, call, timing }).map_err(|refusal| match refusal {
            Refusal::UnknownDomain => unknown_domain(snapshot, domain),
            Refusal::Invalid(error) => Status::invalid_argument(error.to_string()),
        })
    };
    if descriptors.is_empty() {
        let attributes: SmallVec<[_; 8]> =
            attributes.iter().map(|it| Attribute::new(&it.key, &it.value)).collect();
        let costs: SmallVec<[_; 2]> =
            costs.iter().map(|it| NamedCost { name: &it.key, amount: Amount::new(it.value) }).collect();
        decide(Call::Attributes { attributes: &attributes, cost, costs: &costs })
    } else if attributes.is_empty() && costs.is_empty() {
        let descriptors: SmallVec<[_; 4]> = descriptors.iter().map(descriptor).collect();
        decide(Call::Descriptors { descriptors: &descriptors, cost, protocol: Protocol::Quotaline })
    } else {
        Err(invalid(snapshot, door, "descriptors: they cannot be sent together with attributes or costs"))
    }
}

fn descriptor(descriptor: &v1::Descriptor) -> Descriptor<'_> {
    let entries = descriptor.entries.iter().map(|it| Attribute::new(&it.key, &it.value));
    Descriptor { entries: entries.collect(), ..Descriptor::default() }
}

#[cold]
pub(super) fn invalid(snapshot: &Snapshot, door: Door, message: impl Into<String>) -> Status {
    snapshot.metrics().count_invalid(door);
    Status::invalid_argument(message)
}

#[cold]
pub(crate) fn unknown_domain(snapshot: &Snapshot, domain: &[u8]) -> Status {
    let names = snapshot.rules().domain_names();
    let known = match names.split_at_checked(MAX_DOMAINS_NAMED) {
        Some((first, rest @ [_, ..])) => format!("the known ones are {first:?} and {} more", rest.len()),
        _ if names.is_empty() => "no rules are loaded".into(),
        _ => format!("the known ones are {names:?}"),
    };
    Status::not_found(format!("domain: {:?} is unknown; {known}", excerpt(domain)))
}

pub(super) fn check_response(outcome: &Outcome, request: &CheckLimitRequest) -> CheckLimitResponse {
    let attribute = |name: &[u8]| request.attributes.iter().find(|it| it.key == name).map(|it| &*it.value);
    let (headers, body) =
        profile::notice(outcome, attribute).into_parts(|key, value| HeadersEntry { key: key.into(), value });
    let verdict = &outcome.verdict;
    CheckLimitResponse {
        allowed: Some(verdict.allowed),
        retry_after: verdict.retry_after.map(duration),
        remaining: outcome.remaining().map(Amount::get),
        limits: outcome.limits().map(limit_status).collect(),
        headers,
        body,
        missing_attributes: missing_attributes(outcome),
        degraded: verdict.basis == Basis::Degraded,
        gated: verdict.basis == Basis::Gated,
        // A call that waited keeps its verdict, though the rules may have changed meanwhile.
        denied_by: if verdict.allowed { Bytes::new() } else { policy_with(Action::Deny, outcome) },
        exempted_by: if verdict.allowed { policy_with(Action::Exempt, outcome) } else { Bytes::new() },
        ..Default::default()
    }
}

/// The name of the policy that settled the call, if it did so with `action`.
fn policy_with(action: Action, outcome: &Outcome) -> Bytes {
    outcome.plan.action.filter(|it| it.action == action).map(|it| it.label.policy.clone()).unwrap_or_default()
}

pub(super) fn missing_attributes(outcome: &Outcome) -> Vec<Bytes> {
    outcome.plan.missing_attributes.iter().map(|&name| name.clone()).collect()
}

/// With the figures that only GetQuota and Report give.
pub(super) fn paced_limits(snapshot: &Snapshot, outcome: &Outcome) -> Vec<LimitStatus> {
    let status = |applied: Applied| {
        let pace = snapshot.pace(applied.charge);
        LimitStatus {
            rate_in_force: Some(pace.rate),
            queue_depth: Some(pace.queued),
            wait: pace.wait.map(duration),
            ..limit_status(applied)
        }
    };
    outcome.limits().map(status).collect()
}

pub(crate) fn limit_status(Applied { limit, label, standing, .. }: Applied) -> LimitStatus {
    // Above its burst, a bucket's level stands for time to wait: reserved turns, a pause or a debt.
    let used = if limit.is_bucket() { standing.used.min(limit.capacity()) } else { standing.used };
    LimitStatus {
        policy: label.policy.clone(),
        limit: limit.rate(),
        period: Some(duration(limit.period())),
        used: standing.current.then_some(used.get()),
        remaining: standing.current.then_some(standing.remaining.get()),
        reset_after: Some(duration(standing.reset_after)),
        exceeded: standing.exceeded,
        shadow: label.shadow,
        burst: limit.is_bucket().then_some(limit.capacity().get()),
        in_flight: limit.is_in_flight(),
        ..Default::default()
    }
}
