//! The engine's figures, for metrics.

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    pub counters: usize,
    pub max_counters: usize,
    /// Counters dropped from a full table while they still held usage.
    pub evicted: u64,
    /// Times that a new counter found no room, because all the others were spent.
    pub refused: u64,
    /// Calls that wait for their turn.
    pub waiting: usize,
    /// `None` if this process does all the counting.
    pub store: Option<StoreStats>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoreStats {
    /// Script calls that were answered.
    pub batches: u64,
    /// Script calls that failed or timed out, probes included.
    pub failures: u64,
    /// Calls' claims among the answered batches.
    pub claims: u64,
    /// Leases granted.
    pub leases: u64,
    /// Claims and adjustments that wait to be sent.
    pub queued: usize,
    /// Counters whose fallback admissions wait to be written back.
    pub write_backs: usize,
    pub shards: usize,
    /// Shards whose breaker is open or half-open.
    pub open_breakers: usize,
    /// Replicas last seen. They are counted only while a policy falls back to `split`.
    pub replicas: u64,
    /// Whether the store is set to evict keys, which can free spent counters.
    pub evicts_keys: bool,
}
