//! The HTTP headers that tell an end user about a decision.

use bytes::Bytes;
use smallvec::SmallVec;

use super::rate::WholeRate;
use crate::limiter::{Applied, Outcome};

/// The largest integer of a structured field, which the IETF headers are.
const MAX_FIELD_INTEGER: u64 = 999_999_999_999_999;
/// Gateways refuse large response heads, nginx from 4 KiB.
const MAX_LISTED_LIMITS: usize = 16;

/// The whole seconds that a denied call should wait. Zero would invite a retry at once.
pub fn wait_secs(outcome: &Outcome) -> Option<u64> {
    outcome.verdict.retry_after.map(|wait| wait.secs_rounded_up().max(1))
}

/// Headers whose values lie one after another in one buffer. What follows the last is a body.
#[derive(Default)]
pub struct Headers {
    text: Vec<u8>,
    /// Each name, and where its value ends.
    ends: SmallVec<[(&'static str, usize); 6]>,
}

impl Headers {
    /// Retry-After alone, if the call was denied and waiting helps.
    pub fn retry_after(outcome: &Outcome) -> Self {
        let mut headers = Self::default();
        if let Some(wait) = wait_secs(outcome) {
            headers.number(wait).end("retry-after");
        }
        headers
    }

    pub fn all(outcome: &Outcome) -> Self {
        let mut headers = Self::retry_after(outcome);
        let Some(binding @ Applied { label, standing, .. }) = outcome.binding() else { return headers };
        let (remaining, reset) = (standing.remaining.get(), standing.reset_after.secs_rounded_up());
        headers.describe(binding, reset);
        headers
            .quoted(&label.header_name)
            .parameter(b";r=", remaining)
            .parameter(b";t=", reset)
            .end("ratelimit");
        headers.list_limits(outcome, &label.header_name).end("ratelimit-policy");
        headers
    }

    /// The three `x-ratelimit` headers.
    pub fn describe(&mut self, Applied { limit, standing, .. }: Applied, reset: u64) {
        self.text.reserve(256);
        self.number(limit.capacity().get()).end("x-ratelimit-limit");
        self.number(standing.remaining.get()).end("x-ratelimit-remaining");
        self.number(reset).end("x-ratelimit-reset");
    }

    /// A limit that was charged for several counters is listed once, and `binding` always is.
    fn list_limits(&mut self, outcome: &Outcome, binding: &[u8]) -> &mut Self {
        let mut listed = SmallVec::<[&[u8]; MAX_LISTED_LIMITS + 1]>::new();
        for Applied { limit, label, .. } in outcome.enforced() {
            let name = &*label.header_name;
            if listed.contains(&name) || (listed.len() >= MAX_LISTED_LIMITS && name != binding) {
                continue;
            }
            let WholeRate { count, seconds } = WholeRate::of(limit);
            self.put(if listed.is_empty() { b"" } else { b", " });
            self.quoted(name);
            if limit.is_in_flight() {
                self.parameter(b";q=", limit.capacity().get()).put(b";qu=\"concurrent-requests\"");
            } else {
                self.parameter(b";q=", count).parameter(b";w=", seconds);
            }
            listed.push(name);
        }
        self
    }

    /// The headers and the body. `header` makes a protocol's own type from a name and a value.
    pub fn into_parts<T>(self, mut header: impl FnMut(&'static str, Bytes) -> T) -> (Vec<T>, Bytes) {
        let (text, mut start) = (Bytes::from(self.text), 0);
        let cut = |&(name, end): &(&'static str, usize)| {
            header(name, text.slice(std::mem::replace(&mut start, end)..end))
        };
        (self.ends.iter().map(cut).collect(), text.slice(start..))
    }

    pub fn put(&mut self, text: &[u8]) -> &mut Self {
        self.text.extend_from_slice(text);
        self
    }

    pub fn number(&mut self, number: u64) -> &mut Self {
        self.put(itoa::Buffer::new().format(number).as_bytes())
    }

    pub fn number_or_null(&mut self, number: Option<u64>) -> &mut Self {
        match number {
            Some(number) => self.number(number),
            None => self.put(b"null"),
        }
    }

    fn quoted(&mut self, name: &[u8]) -> &mut Self {
        self.put(b"\"").put(name).put(b"\"")
    }

    fn parameter(&mut self, key: &[u8], number: u64) -> &mut Self {
        self.put(key).number(number.min(MAX_FIELD_INTEGER))
    }

    /// Makes what was put since the last header the value of `name`.
    pub fn end(&mut self, name: &'static str) {
        self.ends.push((name, self.text.len()));
    }
}
