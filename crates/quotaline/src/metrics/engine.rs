//! The engine's figures, as metrics.

use quotaline_engine::{Stats, StoreStats};

use super::scraped::{Emit, Family};

pub const FAMILIES: &[Family<Stats>] = &[
    Family {
        name: "quotaline_counters",
        help: "Counters in memory.",
        labels: &[],
        read: |stats, emit| emit(&[], stats.counters as u64),
    },
    Family {
        name: "quotaline_counters_max",
        help: "The most counters that memory may hold.",
        labels: &[],
        read: |stats, emit| emit(&[], stats.max_counters as u64),
    },
    Family {
        name: "quotaline_counters_evicted_total",
        help: "Counters dropped from a full table while they held usage.",
        labels: &[],
        read: |stats, emit| emit(&[], stats.evicted),
    },
    Family {
        name: "quotaline_counters_refused_total",
        help: "New counters that found no room, because all others were spent.",
        labels: &[],
        read: |stats, emit| emit(&[], stats.refused),
    },
    Family {
        name: "quotaline_store_batches_total",
        help: "Script calls that the store answered.",
        labels: &[],
        read: |stats, emit| of_store(stats, emit, |store| store.batches),
    },
    Family {
        name: "quotaline_store_failures_total",
        help: "Script calls that failed or timed out.",
        labels: &[],
        read: |stats, emit| of_store(stats, emit, |store| store.failures),
    },
    Family {
        name: "quotaline_store_claims_total",
        help: "Calls that the store decided.",
        labels: &[],
        read: |stats, emit| of_store(stats, emit, |store| store.claims),
    },
    Family {
        name: "quotaline_store_leases_total",
        help: "Leases granted.",
        labels: &[],
        read: |stats, emit| of_store(stats, emit, |store| store.leases),
    },
    Family {
        name: "quotaline_store_queued",
        help: "Claims and adjustments that wait to be sent.",
        labels: &[],
        read: |stats, emit| of_store(stats, emit, |store| store.queued as u64),
    },
    Family {
        name: "quotaline_store_write_backs",
        help: "Counters whose fallback admissions wait to be written back.",
        labels: &[],
        read: |stats, emit| of_store(stats, emit, |store| store.write_backs as u64),
    },
    Family {
        name: "quotaline_store_shards",
        help: "Shards of the store.",
        labels: &[],
        read: |stats, emit| of_store(stats, emit, |store| store.shards as u64),
    },
    Family {
        name: "quotaline_store_open_breakers",
        help: "Shards whose breaker is open or half-open.",
        labels: &[],
        read: |stats, emit| of_store(stats, emit, |store| store.open_breakers as u64),
    },
    Family {
        name: "quotaline_store_replicas",
        help: "Replicas last seen, while a policy falls back to split.",
        labels: &[],
        read: |stats, emit| of_store(stats, emit, |store| store.replicas),
    },
    Family {
        name: "quotaline_store_evicts_keys",
        help: "1 if the store is set to evict keys, which can free spent counters.",
        labels: &[],
        read: |stats, emit| of_store(stats, emit, |store| store.evicts_keys.into()),
    },
];

/// Without a store there is no series.
fn of_store(stats: &Stats, emit: Emit, figure: fn(&StoreStats) -> u64) {
    if let Some(store) = &stats.store {
        emit(&[], figure(store));
    }
}
