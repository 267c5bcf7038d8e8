//! A store in memory, for tests and simulations of several replicas in one process.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use quotaline_core::{Counter, CounterKey, Partition};

use crate::{Batch, Clock, Snapshot, Store, StoreError};

pub struct MemoryStore {
    clock: Arc<dyn Clock>,
    counters: Mutex<HashMap<CounterKey, Counter>>,
}

impl MemoryStore {
    pub fn new(clock: Arc<dyn Clock>) -> Self {
        Self { clock, counters: Mutex::default() }
    }

    pub fn run_now(&self, batch: &Batch) -> Snapshot {
        let mut stored = self.counters.lock();
        let load = |(key, limit)| stored.get(key).cloned().unwrap_or_else(|| Counter::empty(limit));
        let found = Snapshot { now: self.clock.now(), counters: batch.counters().map(load).collect() };
        let mut after = found.clone();
        batch.play(&mut after);
        stored.extend(batch.counters().map(|(key, _)| *key).zip(after.counters));
        found
    }

    /// Forgets every counter, as a store does that restarts without its data.
    pub fn clear(&self) {
        self.counters.lock().clear();
    }
}

impl Store for MemoryStore {
    fn run<'a>(&'a self, _: Partition, batch: &'a Batch) -> BoxFuture<'a, Result<Snapshot, StoreError>> {
        Box::pin(async move { Ok(self.run_now(batch)) })
    }
}
