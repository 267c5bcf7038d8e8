//! What a caller tells the server.

use std::time::Duration;

use http::HeaderMap;
use quotaline_proto::v1::{CheckLimitRequest, Descriptor, GetQuotaRequest, ReportRequest, descriptor};

use crate::{Outcome, Priority};

/// Longer times are cut to a year, so that `Duration::MAX` fits the protocol and the clock.
pub(crate) const LONGEST: Duration = Duration::from_secs(365 * 86_400);

fn to_proto(duration: Duration) -> Option<prost_types::Duration> {
    duration.min(LONGEST).try_into().ok()
}

pub(crate) fn from_proto(duration: Option<prost_types::Duration>) -> Option<Duration> {
    duration?.try_into().ok()
}

/// A call to be limited: its domain, attributes and costs.
#[derive(Clone, Debug)]
#[must_use]
pub struct Call(pub(crate) CheckLimitRequest);

impl Call {
    /// A call of cost 1 under the policies of `domain`.
    pub fn new(domain: impl Into<String>) -> Self {
        Self(CheckLimitRequest { domain: domain.into(), ..Default::default() })
    }

    /// Something that policies match on or count by.
    pub fn attribute(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.attributes.insert(key.into(), value.into());
        self
    }

    /// Sets the attribute `key` to the first header called `name`, if there is one.
    pub fn header(self, key: impl Into<String>, headers: &HeaderMap, name: &str) -> Self {
        match headers.get(name) {
            Some(value) => self.attribute(key, String::from_utf8_lossy(value.as_bytes())),
            None => self,
        }
    }

    /// Adds ordered entries, which an Envoy-format domain takes in place of attributes.
    pub fn descriptor<'a>(mut self, entries: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let entry = |(key, value): (&str, &str)| descriptor::Entry { key: key.into(), value: value.into() };
        self.0.descriptors.push(Descriptor { entries: entries.into_iter().map(entry).collect() });
        self
    }

    /// What the call uses of each limit. 0 asks whether anything is left.
    pub fn cost(mut self, cost: u64) -> Self {
        self.0.cost = Some(cost);
        self
    }

    /// A cost for the policies whose `cost_key` is `name`.
    pub fn named_cost(mut self, name: impl Into<String>, cost: u64) -> Self {
        self.0.costs.insert(name.into(), cost);
        self
    }

    /// Which reserved shares of a limit the call may use.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.0.set_priority(priority);
        self
    }

    /// Waits up to this long for a turn. The client's timeout comes on top.
    pub fn max_wait(mut self, max_wait: Duration) -> Self {
        self.0.max_wait = to_proto(max_wait);
        self
    }

    pub(crate) fn longest_wait(&self) -> Duration {
        from_proto(self.0.max_wait).unwrap_or_default()
    }

    pub(crate) fn into_quota_request(self) -> GetQuotaRequest {
        let CheckLimitRequest { domain, attributes, descriptors, priority, .. } = self.0;
        GetQuotaRequest { domain, attributes, descriptors, priority }
    }

    pub(crate) fn into_report(self, feedback: Feedback) -> ReportRequest {
        ReportRequest {
            domain: self.0.domain,
            attributes: self.0.attributes,
            outcome: feedback.outcome.into(),
            response_time: feedback.response_time.and_then(to_proto),
            pressure: feedback.pressure,
            retry_after: feedback.retry_after.and_then(to_proto),
        }
    }
}

/// How the thing that an adaptive limit protects is doing. Set at least one field.
#[derive(Clone, Copy, Debug, Default)]
pub struct Feedback {
    /// How the call ended.
    pub outcome: Outcome,
    /// Compared with the limit's `target_latency`.
    pub response_time: Option<Duration>,
    /// From 0 to 1, such as the share of a buffer that is in use.
    pub pressure: Option<f64>,
    /// The other side's own Retry-After.
    pub retry_after: Option<Duration>,
}

impl From<Outcome> for Feedback {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, ..Self::default() }
    }
}
