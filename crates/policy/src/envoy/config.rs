//! A domain as it was written, before any check of its meaning. Fields are named after their YAML keys.

use quotaline_core::{OnStoreFailure, Scope};

use crate::{AlgorithmName, Location, Rate};

pub type Metadata = serde_json::Map<String, serde_json::Value>;

/// What envoyproxy/ratelimit takes from its environment, and that changes the meaning of rules.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Several configs may add to one domain.
    pub merge_domains: bool,
    /// Every rule is in `quota_mode`.
    pub all_quotas: bool,
    /// The unit `month` is a month of the calendar in UTC, and not 30 days.
    pub calendar_months: bool,
}

/// A value and, if it came from a file, its place there.
#[derive(Clone, Debug, Default)]
pub struct Placed<T> {
    pub value: T,
    pub at: Option<Location>,
}

impl<T> From<T> for Placed<T> {
    fn from(value: T) -> Self {
        Self { value, at: None }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub domain: Placed<String>,
    pub descriptors: Vec<DescriptorConfig>,
    pub on_store_failure: Option<OnStoreFailure>,
}

#[derive(Clone, Debug, Default)]
pub struct DescriptorConfig {
    pub key: Placed<String>,
    pub value: String,
    pub rate_limit: Option<Box<RateLimitConfig>>,
    pub descriptors: Vec<DescriptorConfig>,
    pub shadow_mode: bool,
    pub quota_mode: bool,
    pub detailed_metric: bool,
    pub value_to_metric: bool,
    pub share_threshold: Placed<bool>,
    pub metadata: Metadata,
}

#[derive(Clone, Debug, Default)]
pub struct RateLimitConfig {
    pub name: String,
    pub replaces: Vec<Placed<String>>,
    pub unlimited: bool,
    /// The limit whose keys stand in `rate_limit` itself.
    pub limit: LimitConfig,
    pub limits: Vec<LimitConfig>,
    pub on_store_failure: Option<OnStoreFailure>,
    pub scope: Option<Scope>,
    pub charge_denied: Option<bool>,
}

#[derive(Clone, Debug, Default)]
pub struct LimitConfig {
    /// Without a unit, its place is that of the limit.
    pub unit: Placed<String>,
    pub requests_per_unit: Option<u32>,
    pub unit_multiplier: Option<u32>,
    pub rate: Option<Rate>,
    pub algorithm: Option<AlgorithmName>,
    pub burst: Option<u64>,
    pub time_zone: Option<String>,
}
