//! The store, with its lanes and breakers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use quotaline_core::{CounterKey, Partition};
use tokio::sync::Notify;

use crate::breaker::Breaker;
use crate::lane::Lane;
use crate::{Store, StoreStats};

pub(crate) struct Remote {
    pub store: Arc<dyn Store>,
    /// One, or one for each partition.
    pub lanes: Box<[Lane]>,
    breakers: [Breaker; Partition::COUNT],
    pub counting_replicas: AtomicBool,
    pub census_wanted: Notify,
    pub replicas: AtomicU64,
    /// Set at shutdown: leases end and debts are paid without delay.
    pub closing: AtomicBool,
    pub meters: Meters,
}

#[derive(Default)]
pub(crate) struct Meters {
    pub batches: AtomicU64,
    pub failures: AtomicU64,
    pub claims: AtomicU64,
    pub leases: AtomicU64,
}

impl Remote {
    pub fn new(store: Arc<dyn Store>) -> Self {
        let lanes = if store.is_partitioned() { Partition::COUNT } else { 1 };
        Self {
            store,
            lanes: Partition::all().take(lanes).map(Lane::new).collect(),
            breakers: Default::default(),
            counting_replicas: AtomicBool::new(false),
            census_wanted: Notify::new(),
            replicas: AtomicU64::new(1),
            closing: AtomicBool::new(false),
            meters: Meters::default(),
        }
    }

    pub fn lane(&self, key: &CounterKey) -> &Lane {
        self.lanes.get(key.partition().index()).unwrap_or(&self.lanes[0])
    }

    pub fn breaker(&self, lane: &Lane) -> &Breaker {
        &self.breakers[self.store.shard_of(lane.partition).index()]
    }

    pub fn is_up(&self) -> bool {
        self.lanes.iter().all(|lane| self.breaker(lane).is_closed())
    }

    pub fn stats(&self) -> StoreStats {
        let mut stats = StoreStats {
            batches: self.meters.batches.load(Relaxed),
            failures: self.meters.failures.load(Relaxed),
            claims: self.meters.claims.load(Relaxed),
            leases: self.meters.leases.load(Relaxed),
            replicas: self.replicas.load(Relaxed),
            evicts_keys: self.store.evicts_keys(),
            ..StoreStats::default()
        };
        for lane in &self.lanes {
            if self.store.shard_of(lane.partition) == lane.partition {
                stats.shards += 1;
                stats.open_breakers += usize::from(!self.breaker(lane).is_closed());
            }
            let queue = lane.queue.lock();
            stats.queued += queue.len();
            stats.write_backs += queue.debtors.len();
        }
        stats
    }
}
