//! The engine's behaviour, one short story a test, on a paused clock.

mod fallback;
mod holds;
mod shared;
mod table;
mod waits;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use quotaline_core::{Amount, Charge, Limit, Namespace, Partition, Span, Time, Verdict};
use quotaline_engine::{
    Batch, CallOptions, Engine, MemoryStore, Settings, Snapshot, Store, StoreError, SystemClock,
};

/// 2027-01-01 00:00:00 UTC.
const START: Time = Time::from_micros(1_798_761_600_000_000);

fn clock() -> Arc<SystemClock> {
    Arc::new(SystemClock::starting_at(START))
}

async fn pass_ms(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

/// A store whose replies take as long as the test says, or which refuses everything if it says `None`.
struct TestStore {
    counters: MemoryStore,
    reply_ms: Mutex<Option<u64>>,
    partitioned: bool,
}

impl TestStore {
    fn new(partitioned: bool) -> Arc<Self> {
        Arc::new(Self { counters: MemoryStore::new(clock()), reply_ms: Mutex::new(Some(1)), partitioned })
    }

    async fn replica(self: &Arc<Self>) -> Engine {
        let engine = Engine::shared(Settings::default(), clock(), self.clone());
        engine.first_contact().await;
        engine
    }

    /// What the store itself has counted.
    fn used(&self, charge: &Charge) -> u64 {
        let mut batch = Batch::default();
        batch.push(quotaline_engine::Op::Claim { charges: [charge.clone()].into(), denied: true });
        let snapshot = self.counters.run_now(&batch);
        snapshot.counters[0].used(&charge.limit, snapshot.now).get()
    }
}

impl Store for TestStore {
    fn run<'a>(&'a self, _: Partition, batch: &'a Batch) -> BoxFuture<'a, Result<Snapshot, StoreError>> {
        Box::pin(async move {
            let delay = self.reply_ms.lock().ok_or(StoreError::NotRun("down".into()))?;
            let snapshot = self.counters.run_now(batch);
            pass_ms(delay).await;
            Ok(snapshot)
        })
    }

    fn is_partitioned(&self) -> bool {
        self.partitioned
    }
}

/// A charge of 1 on the counter `name`, which allows `capacity` in any `period`.
fn sliding(name: &str, capacity: u64, period: Span) -> Charge {
    let limit = Limit::sliding_window(Amount::new(capacity), period);
    Charge::new(Namespace::new([]).counter([name.as_bytes()]), limit, Amount::ONE)
}

fn hourly(name: &str, capacity: u64) -> Charge {
    sliding(name, capacity, Span::HOUR)
}

async fn decide(engine: &Engine, charges: &[&Charge]) -> Verdict {
    engine.decide(&charges.iter().copied().cloned().collect::<Vec<_>>(), CallOptions::default()).await
}

/// How many pass of `count` calls made at once.
async fn burst(engine: &Engine, charges: &[&Charge], count: usize) -> usize {
    join_all((0..count).map(|_| decide(engine, charges)))
        .await
        .iter()
        .filter(|verdict| verdict.allowed)
        .count()
}

fn batches(engine: &Engine) -> u64 {
    engine.stats().store.unwrap().batches
}
