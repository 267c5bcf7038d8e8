use quotaline_proto::envoy::extensions::common::ratelimit::v3::{RateLimitDescriptor, rate_limit_descriptor};
use quotaline_proto::rls::RateLimitRequest;
use quotaline_proto::v1::{CheckLimitRequest, GetQuotaRequest};

/// Attributes, descriptor entries or labels: `&[("user", "ann")]`.
pub type Pairs<'a> = &'a [(&'a str, &'a str)];

fn owned(pairs: Pairs<'_>) -> impl Iterator<Item = (String, String)> {
    pairs.iter().map(|&(key, value)| (key.to_owned(), value.to_owned()))
}

pub fn check_request(domain: &str, attributes: Pairs) -> CheckLimitRequest {
    CheckLimitRequest { domain: domain.into(), attributes: owned(attributes).collect(), ..Default::default() }
}

pub fn quota_request(domain: &str, attributes: Pairs) -> GetQuotaRequest {
    GetQuotaRequest { domain: domain.into(), attributes: owned(attributes).collect(), ..Default::default() }
}

pub fn descriptor(entries: Pairs) -> RateLimitDescriptor {
    let entries = owned(entries).map(|(key, value)| rate_limit_descriptor::Entry { key, value }).collect();
    RateLimitDescriptor { entries, ..Default::default() }
}

pub fn envoy_request(domain: &str, descriptors: &[Pairs]) -> RateLimitRequest {
    let descriptors = descriptors.iter().copied().map(descriptor).collect();
    RateLimitRequest { domain: domain.into(), descriptors, hits_addend: 0 }
}
