//! What an operator can tune.

use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The most counters kept in memory, one for each limit of each caller.
    pub max_counters: usize,
    /// The most calls that wait for their turn at once. Any more are denied.
    pub max_waiting: usize,
    /// How long a ticket can be settled, unless a limit on calls in flight needs longer.
    pub ticket_ttl: Duration,
    /// How long a call waits for the store, and how long after its send a batch counts as failed.
    pub timeout: Duration,
    /// This many failed batches in a row open a shard's breaker.
    pub failure_threshold: u32,
    /// How long an open breaker waits before it probes.
    pub open_time: Duration,
    pub probe_timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_counters: 2_000_000,
            max_waiting: 100_000,
            ticket_ttl: Duration::from_secs(600),
            timeout: Duration::from_millis(500),
            failure_threshold: 5,
            open_time: Duration::from_secs(1),
            probe_timeout: Duration::from_secs(1),
        }
    }
}
