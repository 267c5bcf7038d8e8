//! Envoy's protocol: ShouldRateLimit.
//!
//! Envoy admits a request whose check fails. So only a fault of its configuration is an error here, and
//! never anything that an end user can send.

use bytes::Bytes;
use quotaline_core::{Amount, Limit, Span};
use quotaline_policy::{Attribute, Call, CallError, Descriptor, DomainKind, LimitOverride, Protocol};
use quotaline_proto::wire::envoy::config::core::v3::HeaderValue;
use quotaline_proto::wire::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use quotaline_proto::wire::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::RateLimitOverride;
use quotaline_proto::wire::rls::rate_limit_response::rate_limit::Unit;
use quotaline_proto::wire::rls::rate_limit_response::{Code, DescriptorStatus, RateLimit};
use quotaline_proto::wire::rls::{RateLimitRequest, RateLimitResponse};
use smallvec::SmallVec;
use tonic::Status;

use super::headers::Headers;
use super::rate::WholeRate;
use super::{excerpt, profile};
use crate::limiter::{Applied, Begun, Door, Outcome, Question, Refusal, Snapshot};
use crate::throttle::Throttle;
use crate::transport::grpc::Timing;
use crate::transport::json;

/// With their lengths in seconds, longest first. An override's units have the same numbers.
const UNITS: [(Unit, u64); 7] = [
    (Unit::Year, 365 * 86_400),
    (Unit::Month, 30 * 86_400),
    (Unit::Week, 7 * 86_400),
    (Unit::Day, 86_400),
    (Unit::Hour, 3600),
    (Unit::Minute, 60),
    (Unit::Second, 1),
];

pub const PATH: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

static WARNINGS: Throttle = Throttle::new();

pub async fn should_rate_limit(
    snapshot: &Snapshot,
    request: RateLimitRequest,
    timing: Timing,
) -> Result<RateLimitResponse, Status> {
    answer(snapshot, &request, timing, |_, _| {}).await
}

/// `amend` gets the response to a call that its domain's rules decided.
pub async fn answer(
    snapshot: &Snapshot,
    request: &RateLimitRequest,
    timing: Timing,
    amend: impl FnOnce(&Outcome, &mut RateLimitResponse) + Send,
) -> Result<RateLimitResponse, Status> {
    let count = request.descriptors.len();
    if request.domain.is_empty() || count == 0 {
        snapshot.metrics().count_invalid(Door::Envoy);
        // UNKNOWN is what envoyproxy/ratelimit gives for these two.
        let field = if request.domain.is_empty() { "domain" } else { "descriptors" };
        return Err(Status::unknown(format!("{field}: it must not be empty")));
    }
    let reply = match begin(snapshot, request, timing) {
        Ok(begun) => begun.reply(move |outcome| {
            let mut response = response(outcome, request);
            amend(outcome, &mut response);
            response
        }),
        Err(refusal) => return refused(request, &refusal, timing),
    };
    Ok(reply.await)
}

fn begin<'r>(
    snapshot: &'r Snapshot,
    request: &RateLimitRequest,
    timing: Timing,
) -> Result<Begun<'r>, Refusal> {
    let descriptors: SmallVec<[_; 4]> = request.descriptors.iter().map(descriptor).collect();
    let cost = Amount::new(request.hits_addend.max(1).into());
    let call = Call::Descriptors { descriptors: &descriptors, cost, protocol: Protocol::Envoy };
    snapshot.decide(&Question { door: Door::Envoy, domain: &request.domain, call, timing })
}

pub fn descriptor(descriptor: &RateLimitDescriptor) -> Descriptor<'_> {
    Descriptor {
        entries: descriptor.entries.iter().map(|it| Attribute::new(&it.key, &it.value)).collect(),
        hits: descriptor.hits_addend.map(Amount::new),
        limit: descriptor.limit.as_ref().and_then(limit_override),
        refund: descriptor.is_negative_hits,
    }
}

/// One without a known unit is ignored, which leaves the configured limit in force.
fn limit_override(limit: &RateLimitOverride) -> Option<LimitOverride> {
    let (_, seconds) = UNITS.into_iter().find(|(unit, _)| *unit as i32 == limit.unit)?;
    let period = Span::from_secs(seconds) * limit.unit_multiplier.unwrap_or(1).max(1).into();
    Some(LimitOverride { requests: Amount::new(limit.requests_per_unit.into()), period })
}

/// Envoy shows nobody why a check failed or matched nothing, so the log has to.
#[cold]
fn refused(
    request: &RateLimitRequest,
    refusal: &Refusal,
    timing: Timing,
) -> Result<RateLimitResponse, Status> {
    if WARNINGS.allows(timing.arrived) {
        let domain = excerpt(&request.domain);
        match refusal {
            Refusal::UnknownDomain => tracing::warn!(?domain, "allowing Envoy's calls for an unknown domain"),
            Refusal::Invalid(error) => tracing::warn!(?domain, %error, "cannot decide a call from Envoy"),
        }
    }
    match refusal {
        Refusal::UnknownDomain => Ok(uniform(Code::Ok, request.descriptors.len())),
        Refusal::Invalid(CallError::TooManyCharges) => {
            Ok(uniform(Code::OverLimit, request.descriptors.len()))
        }
        Refusal::Invalid(error) => Err(Status::invalid_argument(error.to_string())),
    }
}

/// A response that no limit had a part in.
fn uniform(code: Code, descriptors: usize) -> RateLimitResponse {
    let status = DescriptorStatus { code: code.into(), ..Default::default() };
    RateLimitResponse { overall_code: code.into(), statuses: vec![status; descriptors], ..Default::default() }
}

/// The headers that Envoy adds to its response, and the body of a 429.
fn notice(outcome: &Outcome, request: &RateLimitRequest) -> (Vec<HeaderValue>, Bytes) {
    let attribute = |name: &[u8]| {
        let mut entries = request.descriptors.iter().flat_map(|it| &it.entries);
        entries.find(|it| it.key == name).map(|it| &*it.value)
    };
    let notice = match outcome.domain.settings() {
        settings if settings.profile.is_some() => profile::notice(outcome, attribute),
        settings if settings.envoy_headers => Headers::all(outcome),
        _ => Headers::retry_after(outcome),
    };
    let (mut headers, body) = notice.into_parts(|key, value| HeaderValue { key: key.into(), value });
    if !body.is_empty() {
        headers.push(HeaderValue { key: "content-type".into(), value: json::MEDIA_TYPE.into() });
    }
    (headers, body)
}

fn response(outcome: &Outcome, request: &RateLimitRequest) -> RateLimitResponse {
    let descriptors = request.descriptors.len();
    let (response_headers_to_add, raw_body) = notice(outcome, request);
    if outcome.plan.is_denied() {
        return RateLimitResponse {
            response_headers_to_add,
            raw_body,
            ..uniform(Code::OverLimit, descriptors)
        };
    }
    let status_of = |index| {
        let status = shown_limit(outcome, index).map_or_else(unlimited_status, status);
        match outcome.plan.rules.get(index) {
            Some(Some(rule)) if rule.unlimited => DescriptorStatus { limit_remaining: u32::MAX, ..status },
            Some(Some(rule)) => {
                let named = |limit| RateLimit { name: rule.name.clone(), ..limit };
                DescriptorStatus { current_limit: status.current_limit.map(named), ..status }
            }
            _ => status,
        }
    };
    RateLimitResponse {
        overall_code: if outcome.verdict.allowed { Code::Ok } else { Code::OverLimit }.into(),
        statuses: (0..descriptors).map(status_of).collect(),
        response_headers_to_add,
        raw_body,
        ..Default::default()
    }
}

/// The one limit that a descriptor's status has room for.
pub fn shown_limit<'o>(outcome: &'o Outcome, descriptor: usize) -> Option<Applied<'o>> {
    let own = outcome.limits().filter(|it| it.descriptors.contains(descriptor));
    if !matches!(outcome.domain.kind(), DomainKind::Native(_)) {
        return Applied::tightest(own);
    }
    // Envoy's headers describe the first status with the least remaining, and its Retry-After the longest
    // reset. Both are right if every exceeded status gives the limit that sets the wait.
    let known = own.filter(|it| !it.label.shadow && (it.standing.current || it.standing.exceeded));
    Applied::tightest(known).and_then(|it| if it.standing.exceeded { outcome.binding() } else { Some(it) })
}

fn unlimited_status() -> DescriptorStatus {
    DescriptorStatus { code: Code::Ok.into(), ..Default::default() }
}

fn status(Applied { limit, label, standing, .. }: Applied) -> DescriptorStatus {
    // Envoy drops the nanoseconds, and with them it would name a time that is too early.
    let reset = Span::from_secs(standing.reset_after.secs_rounded_up());
    DescriptorStatus {
        code: if standing.exceeded && !label.shadow { Code::OverLimit } else { Code::Ok }.into(),
        current_limit: Some(current_limit(limit)),
        // Even if a cheaper call would fit: else Envoy's headers could describe a limit that has room.
        limit_remaining: if standing.exceeded { 0 } else { saturate(standing.remaining.get()) },
        duration_until_reset: Some(super::duration(reset)),
    }
}

pub fn current_limit(limit: &Limit) -> RateLimit {
    let WholeRate { count, seconds } = WholeRate::of(limit);
    let (unit, length) =
        UNITS.into_iter().find(|(_, length)| seconds.is_multiple_of(*length)).unwrap_or((Unit::Second, 1));
    RateLimit {
        requests_per_unit: saturate(count),
        unit: unit.into(),
        unit_multiplier: (seconds != length).then(|| saturate(seconds / length)),
        ..Default::default()
    }
}

fn saturate(number: u64) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_period_has_a_unit_and_a_multiplier() {
        const DAY_MS: u64 = 86_400_000;
        for (capacity, period_ms, expected) in [
            (10, 1000, (10, Unit::Second, None)),
            (5, 100, (50, Unit::Second, None)),
            (3, 1500, (6, Unit::Second, Some(3))),
            (7, 90_000, (7, Unit::Second, Some(90))),
            (7, 300_000, (7, Unit::Minute, Some(5))),
            (7, DAY_MS / 2, (7, Unit::Hour, Some(12))),
            (7, DAY_MS, (7, Unit::Day, None)),
            (7, DAY_MS * 14, (7, Unit::Week, Some(2))),
            (7, DAY_MS * 30, (7, Unit::Month, None)),
            (1 << 40, DAY_MS * 365, (u32::MAX, Unit::Year, None)),
        ] {
            let got =
                current_limit(&Limit::fixed_window(Amount::new(capacity), Span::from_millis(period_ms)));
            assert_eq!((got.requests_per_unit, got.unit(), got.unit_multiplier), expected, "{period_ms} ms");
        }
    }

    #[test]
    fn an_override_needs_a_known_unit() {
        let period = |unit, unit_multiplier| {
            limit_override(&RateLimitOverride { requests_per_unit: 1, unit, unit_multiplier })
                .map(|it| it.period)
        };
        assert_eq!(period(2, None), Some(Span::MINUTE));
        assert_eq!(period(2, Some(0)), Some(Span::MINUTE));
        assert_eq!(period(3, Some(24)), Some(Span::DAY));
        assert_eq!(period(6, Some(u32::MAX)), Some(Span::MAX));
        assert_eq!((period(0, None), period(99, None)), (None, None));
    }
}
