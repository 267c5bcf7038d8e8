//! The answer to a check.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::call::from_proto;
use crate::{CheckLimitResponse, Error, OnOutage};

/// Whether a call may go ahead.
#[derive(Clone, Debug)]
#[must_use = "the call may have been denied"]
pub struct Decision {
    pub(crate) reply: Box<CheckLimitResponse>,
    outage: Option<Error>,
}

impl Decision {
    /// Lets `on_outage` answer in the server's place, but for an outage alone.
    pub(crate) fn new(result: Result<CheckLimitResponse, Error>, on_outage: OnOutage) -> Result<Self, Error> {
        match result {
            Ok(reply) => Ok(Self { reply: Box::new(reply), outage: None }),
            Err(error) if error.is_outage() => {
                let allowed = Some(on_outage == OnOutage::Allow);
                let reply = Box::new(CheckLimitResponse { allowed, ..Default::default() });
                Ok(Self { reply, outage: Some(error) })
            }
            Err(mistake) => Err(mistake),
        }
    }

    /// Whether the call may go ahead.
    pub fn is_allowed(&self) -> bool {
        self.reply.allowed()
    }

    /// For a denial, the wait that clears it. `None` if no wait can, and in an outage.
    pub fn retry_after(&self) -> Option<Duration> {
        from_proto(self.reply.retry_after)
    }

    /// The least that is left of any limit charged by the plain cost.
    pub fn remaining(&self) -> Option<u64> {
        self.reply.remaining
    }

    /// How long the call waited for its turn.
    pub fn waited(&self) -> Duration {
        from_proto(self.reply.waited).unwrap_or_default()
    }

    /// Set if the server gave no answer, so that [`OnOutage`] decided.
    pub fn outage(&self) -> Option<&Error> {
        self.outage.as_ref()
    }

    /// The rate-limit headers for your own response.
    pub fn headers(&self) -> HeaderMap {
        let header = |(name, value): (&String, &String)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
        };
        self.reply.headers.iter().filter_map(header).collect()
    }

    /// All that the server said, such as how each limit stands. In an outage only `allowed` is set.
    pub fn reply(&self) -> &CheckLimitResponse {
        &self.reply
    }
}
