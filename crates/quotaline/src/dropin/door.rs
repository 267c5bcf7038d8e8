//! ShouldRateLimit with what envoyproxy/ratelimit adds to it: statistics, headers, metadata, shadow mode.

use std::sync::Arc;

use bytes::Bytes;
use quotaline_core::{Basis, Charge, Effect};
use quotaline_engine::{CallOptions, Engine};
use quotaline_policy::DomainKind;
use quotaline_proto::wire::envoy::config::core::v3::HeaderValue;
use quotaline_proto::wire::rls::rate_limit_response::Code;
use quotaline_proto::wire::rls::{RateLimitRequest, RateLimitResponse};
use tonic::Status;

use super::health::Health;
use super::metadata;
use super::stats::{Event, Hits, Stats};
use crate::doors::envoy;
use crate::limiter::{self, Limiter, Outcome};
use crate::transport::grpc::{self, Timing};
use crate::transport::{Handler, Reply, Request};

#[derive(Debug)]
pub struct Replies {
    /// The names for the limit, what remains of it, and its reset.
    pub headers: Option<[Bytes; 3]>,
    pub metadata: bool,
    /// Every call is allowed, whatever its statuses say.
    pub shadow: bool,
    /// A denied call's explicit cost stays only on the descriptors that are over their limit.
    pub spares_other_descriptors: bool,
    pub near_ratio: f32,
}

pub struct Door {
    pub limiter: Arc<Limiter>,
    pub engine: Engine,
    pub health: Arc<Health>,
    pub stats: Arc<Stats>,
    pub replies: Replies,
}

/// The gRPC port, with this door in place of the usual one.
pub struct Grpc {
    pub door: Arc<Door>,
    pub others: Arc<dyn Handler>,
}

impl Handler for Grpc {
    fn handle(&self, request: Request) -> Reply {
        if request.uri().path() != envoy::PATH || grpc::refuse_other_protocols(&request).is_some() {
            return self.others.handle(request);
        }
        let door = Arc::clone(&self.door);
        grpc::unary(request, move |request, timing| async move {
            door.stats.count(Event::Request);
            let answer = door.answer(&request, timing).await;
            door.stats.time(timing.arrived.elapsed());
            answer
        })
    }
}

impl Door {
    pub async fn answer(
        &self,
        request: &RateLimitRequest,
        timing: Timing,
    ) -> Result<RateLimitResponse, Status> {
        if !self.health.has_rules() {
            self.stats.count(Event::ServiceError);
            return Err(Status::unknown("no rules have been loaded yet"));
        }
        let (snapshot, mut passed) = (self.limiter.snapshot(), None);
        let answer = envoy::answer(&snapshot, request, timing, |outcome, response| {
            self.count(request, outcome);
            if self.replies.spares_other_descriptors && !outcome.verdict.allowed {
                self.give_back_what_fitted(outcome, response);
            }
            passed = Some(self.replies.metadata.then(|| metadata::of_passing_rules(outcome, response)));
        });
        let mut response = answer.await.inspect_err(|_| self.stats.count(Event::ServiceError))?;
        snapshot.metrics().time_request(limiter::Door::Envoy, timing);
        if passed.is_none() && snapshot.rules().domain(&request.domain).is_none() {
            self.stats.add(b"(other)", Some(&request.domain), Hits::DOMAIN_NOT_FOUND);
        }
        if self.replies.metadata {
            response.dynamic_metadata =
                Some(metadata::describe(request, passed.flatten().unwrap_or_default()));
        }
        if self.replies.shadow && response.overall_code() == Code::OverLimit {
            self.stats.count(Event::GlobalShadowMode);
            response.set_overall_code(Code::Ok);
            // Envoy would put the Retry-After on a response that went through.
            response.response_headers_to_add.clear();
        }
        if let Some(names) = &self.replies.headers {
            add_headers(&mut response, names);
        }
        Ok(response)
    }

    fn count(&self, request: &RateLimitRequest, outcome: &Outcome) {
        if outcome.verdict.basis == Basis::Degraded {
            self.stats.count(Event::StoreError);
        }
        let DomainKind::Envoy(domain) = outcome.domain.kind() else { return };
        for (index, (rule, descriptor)) in outcome.plan.rules.iter().zip(&request.descriptors).enumerate() {
            let Some((rule, shown)) = rule.zip(envoy::shown_limit(outcome, index)) else { continue };
            let Some(charge) = charges_of(outcome, index).next().filter(|it| it.effect != Effect::Refund)
            else {
                continue;
            };
            let (standing, cost) = (shown.standing, charge.amount);
            let fitted = outcome.verdict.allowed && !standing.exceeded;
            let before = if fitted || charge.effect == Effect::Incurred {
                standing.used - cost
            } else {
                standing.used
            };
            let limit = shown.limit.capacity().get();
            let hits = Hits::split(
                cost.get(),
                before.get(),
                limit,
                self.replies.near_ratio,
                standing.exceeded,
                rule.shadow,
            );
            let detailed =
                rule.names_values.then(|| domain.name_with_values(rule, &envoy::descriptor(descriptor)));
            self.stats.add(rule.path.as_bytes(), detailed.as_deref(), hits);
        }
    }

    /// Nobody waits for the refunds: the engine carries them out either way.
    #[cold]
    fn give_back_what_fitted(&self, outcome: &Outcome, response: &mut RateLimitResponse) {
        let mut refunds = Vec::new();
        for (index, status) in response.statuses.iter_mut().enumerate() {
            if envoy::shown_limit(outcome, index).is_none_or(|it| it.standing.exceeded) {
                continue;
            }
            let recorded = || {
                charges_of(outcome, index).filter(|it| it.effect == Effect::Incurred && !it.amount.is_zero())
            };
            let cost = recorded().next().map_or(0, |charge| charge.amount.get());
            status.limit_remaining =
                (u64::from(status.limit_remaining) + cost).try_into().unwrap_or(u32::MAX);
            refunds.extend(recorded().map(|charge| Charge { effect: Effect::Refund, ..charge.clone() }));
        }
        if !refunds.is_empty() {
            drop(self.engine.decide(&refunds, CallOptions::default()));
        }
    }
}

fn charges_of<'o>(outcome: &'o Outcome, descriptor: usize) -> impl Iterator<Item = &'o Charge> {
    let planned = outcome.plan.charges.iter().zip(&outcome.plan.origins);
    planned.filter(move |(_, origin)| origin.descriptors.contains(descriptor)).map(|(charge, _)| charge)
}

/// They describe the last descriptor that is over its limit, or else the first with the least left.
fn add_headers(response: &mut RateLimitResponse, names: &[Bytes; 3]) {
    let limited =
        || response.statuses.iter().filter_map(|status| Some((status, status.current_limit.as_ref()?)));
    let over = limited().rfind(|(status, _)| status.code() == Code::OverLimit);
    let Some((status, limit)) = over.or_else(|| limited().min_by_key(|(status, _)| status.limit_remaining))
    else {
        return;
    };
    let reset = status.duration_until_reset.unwrap_or_default().seconds;
    let values = [limit.requests_per_unit.into(), status.limit_remaining.into(), reset];
    let header = |(name, value): (&Bytes, i64)| HeaderValue {
        key: name.clone(),
        value: Bytes::copy_from_slice(itoa::Buffer::new().format(value).as_bytes()),
    };
    response.response_headers_to_add.extend(names.iter().zip(values).map(header));
}
