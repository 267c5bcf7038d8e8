//! ExplainCall and GetPolicyText.

use std::sync::Arc;

use quotaline_core::Basis;
use quotaline_policy::{Applied, Explanation, Skipped};
use quotaline_proto::v1::descriptor::Entry;
use quotaline_proto::v1::{
    ExplainCallResponse, GetPolicyTextRequest, GetPolicyTextResponse, explain_call_response as reply,
};
use quotaline_proto::wire::v1::check_limit_request::AttributesEntry;
use quotaline_proto::wire::v1::{CheckLimitRequest, ExplainCallRequest};
use tonic::Status;

use super::effects;
use crate::admin::access::Caller;
use crate::admin::convert::{duration, excerpt, limit_status};
use crate::admin::{Admin, aside};
use crate::doors::check::{ask, begin, unknown_domain};
use crate::limiter::{Door, Refusal, Snapshot};
use crate::transport::grpc::Timing;

const MAX_SKIPPED: usize = 100;

pub async fn explain_call(
    admin: &Admin,
    _: Caller,
    ExplainCallRequest { domain, attributes, descriptors }: ExplainCallRequest,
) -> Result<ExplainCallResponse, Status> {
    let attributes =
        attributes.into_iter().map(|it| AttributesEntry { key: it.key, value: it.value }).collect();
    let request = CheckLimitRequest { domain, attributes, descriptors, ..Default::default() };
    let snapshot = admin.limiter.snapshot();
    let (rules, call) = (Arc::clone(&snapshot), request.clone());
    let explained = aside(move || explain(&rules, &call).map(describe)).await?;
    let quota = begin(&snapshot, Door::Quota, &request, Timing::starting_now(None))?;
    let response = quota.reply(|outcome| ExplainCallResponse {
        allowed: outcome.verdict.allowed,
        retry_after: outcome.verdict.retry_after.and_then(|wait| duration(wait.into())),
        limits: outcome.limits().map(limit_status).collect(),
        degraded: outcome.verdict.basis == Basis::Degraded,
        ..explained
    });
    Ok(response.await)
}

fn explain(snapshot: &Snapshot, request: &CheckLimitRequest) -> Result<Explanation, Status> {
    ask(snapshot, Door::Quota, request, Timing::starting_now(None), |question| {
        let domain = snapshot.rules().domain(question.domain).ok_or(Refusal::UnknownDomain)?;
        domain.explain(&question.call).map_err(Refusal::Invalid)
    })
}

fn describe(
    Explanation { paths, applied, skipped, missing_attributes, .. }: Explanation,
) -> ExplainCallResponse {
    let why_not = |Skipped { policy, location, reason }| reply::Skipped { policy, location, reason };
    ExplainCallResponse {
        applied: applied.into_iter().map(describe_applied).collect(),
        skipped_count: skipped.len() as u64,
        skipped: skipped.into_iter().take(MAX_SKIPPED).map(why_not).collect(),
        paths,
        missing_attributes,
        ..Default::default()
    }
}

fn describe_applied(applied: Applied) -> reply::Applied {
    let Applied { policy, location, shadow, replaces, action, limits, counter, .. } = applied;
    let counter = counter.into_iter().flat_map(|it| it.values).map(|(key, value)| Entry { key, value });
    reply::Applied {
        policy,
        location,
        shadow,
        replaces,
        limits: effects(action, limits),
        counter: counter.collect(),
    }
}

pub async fn get_policy_text(
    admin: &Admin,
    _: Caller,
    GetPolicyTextRequest { domain, name }: GetPolicyTextRequest,
) -> Result<GetPolicyTextResponse, Status> {
    let snapshot = admin.limiter.snapshot();
    aside(move || {
        let rules = snapshot.rules().domain(domain.as_bytes());
        let rules = rules.ok_or_else(|| unknown_domain(&snapshot, domain.as_bytes()))?;
        match rules.definition(&name) {
            Some(it) => Ok(GetPolicyTextResponse { text: it.to_toml(), location: it.location.to_string() }),
            None if rules.policies().any(|(_, known)| known == name) => Ok(GetPolicyTextResponse::default()),
            None => Err(Status::not_found(excerpt(format!("{domain:?} has no policy {name:?}")))),
        }
    })
    .await
}
