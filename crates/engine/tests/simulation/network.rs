//! The simulated store: shards of [`MemoryStore`] behind a network that follows the plan's faults.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use quotaline_core::{Adjustment, Charge, CounterKey, Partition, Time};
use quotaline_engine::{Batch, Clock, MemoryStore, Op, Settings, Snapshot, Store, StoreError};
use rand::{RngExt, SeedableRng};
use tokio::time::Instant;

use crate::faults::Mishap;
use crate::history::{History, ReplicaId, Traffic};
use crate::plan::{Dice, Millis, Plan, time};

/// How a shard runs a batch. Only the planted bugs pass anything but [`MemoryStore::run_now`].
pub type Script = fn(&MemoryStore, &Batch) -> Snapshot;

pub struct World {
    pub plan: Arc<Plan>,
    pub history: Mutex<History>,
    started: Instant,
    dice: Mutex<Dice>,
    script: Script,
    /// Each with the number of restarts that it has been through.
    shards: Vec<(MemoryStore, Mutex<usize>)>,
}

struct ShardClock {
    plan: Arc<Plan>,
    shard: usize,
    started: Instant,
}

impl Clock for ShardClock {
    fn now(&self) -> Time {
        time(self.plan.store_clock(self.shard, self.started.elapsed().as_millis() as Millis))
    }
}

pub fn shard_of(plan: &Plan, partition: Partition) -> usize {
    partition.index() % plan.shard_clocks.len()
}

pub async fn pause(length: Millis) {
    if length > 0 {
        tokio::time::sleep(Duration::from_millis(length)).await;
    }
}

impl World {
    pub fn new(plan: Arc<Plan>, script: Script) -> Self {
        let started = Instant::now();
        let shard = |shard| {
            (MemoryStore::new(Arc::new(ShardClock { plan: plan.clone(), shard, started })), Mutex::new(0))
        };
        Self {
            shards: (0..plan.shard_clocks.len()).map(shard).collect(),
            dice: Mutex::new(Dice::seed_from_u64(!plan.seed)),
            history: Mutex::default(),
            plan,
            started,
            script,
        }
    }

    pub fn now(&self) -> Millis {
        self.started.elapsed().as_millis() as Millis
    }

    pub async fn pause_until(&self, at: Millis) {
        pause(at.saturating_sub(self.now())).await;
    }

    fn shard(&self, index: usize) -> &MemoryStore {
        let (store, restarts) = &self.shards[index];
        let due = self.plan.faults.restarts(index, self.now());
        if std::mem::replace(&mut *restarts.lock(), due) != due {
            store.clear();
        }
        store
    }

    /// What the store counts, for a charge of nothing.
    pub fn used(&self, charge: &Charge) -> u64 {
        let mut batch = Batch::default();
        batch.push(Op::Claim { charges: [charge.clone()].into(), denied: false });
        let found = self.shard(shard_of(&self.plan, charge.key.partition())).run_now(&batch);
        found.counters[0].used(&charge.limit, found.now).get()
    }
}

/// One replica's connection.
pub struct Link {
    pub world: Arc<World>,
    pub replica: ReplicaId,
    pub seat: usize,
}

struct Trip {
    mishap: Option<Mishap>,
    there: Millis,
    back: Millis,
    /// Whether a loss shows as a broken connection, rather than as silence.
    breaks: bool,
}

impl Link {
    fn draw_trip(&self, shard: usize) -> Trip {
        let (plan, dice) = (&self.world.plan, &mut *self.world.dice.lock());
        let mishap = plan.faults.mishap(dice, self.seat, shard, self.world.now());
        let mut leg = |late: Mishap| match mishap {
            Some(Mishap::Slow(most)) => dice.random_range(0..=most),
            Some(mishap) if mishap == late => dice.random_range(501..2000),
            _ => dice.random_range(0..=plan.latency),
        };
        let (there, back) = (leg(Mishap::LateRequest), leg(Mishap::LateReply));
        Trip { mishap, there, back, breaks: dice.random_bool(0.3) }
    }

    fn note(&self, key: CounterKey, change: impl FnOnce(&mut Traffic)) {
        change(self.world.history.lock().traffic.entry((key, self.replica)).or_default());
    }

    fn note_doubt(&self, batch: &Batch, lost: bool) {
        for (key, amount) in batch.ops().iter().flat_map(amounts) {
            self.note(key, |traffic| {
                traffic.in_doubt_from.get_or_insert(self.world.now());
                traffic.lost += if lost { amount } else { 0 };
            });
        }
    }

    fn note_reply(&self, batch: &Batch, partition: Partition, back: Millis) {
        let now = self.world.now();
        batch.counters().for_each(|(key, _)| self.note(*key, |traffic| traffic.replies.push(now)));
        let log = &mut self.world.history.lock().replicas[self.replica];
        log.first_contact.entry(partition).or_insert(now);
        log.clock_lag = log.clock_lag.max(back);
        log.replies.push(now);
    }

    async fn carry(&self, partition: Partition, batch: &Batch) -> Result<Snapshot, StoreError> {
        let shard = shard_of(&self.world.plan, partition);
        let trip = self.draw_trip(shard);
        let lost = matches!(trip.mishap, Some(Mishap::LostRequest | Mishap::LostReply));
        let settings = Settings::default();
        let patience = if batch.ops().is_empty() { settings.probe_timeout } else { settings.timeout };
        let late = Duration::from_millis(trip.there + trip.back) > patience;
        if lost || late {
            self.note_doubt(batch, lost);
        }

        pause(trip.there).await;
        let reply = match trip.mishap {
            Some(Mishap::Refused) => Err(StoreError::NotRun("refused".into())),
            Some(Mishap::LostRequest) => Err(StoreError::InDoubt("the request was lost".into())),
            Some(Mishap::LostReply) => {
                self.execute(shard, batch);
                Err(StoreError::InDoubt("the reply was lost".into()))
            }
            _ => Ok(self.execute(shard, batch)),
        };
        if lost && !trip.breaks {
            std::future::pending::<()>().await;
        }
        pause(trip.back).await;
        if reply.is_ok() && !late {
            self.note_reply(batch, partition, trip.back);
        }
        reply
    }

    fn execute(&self, shard: usize, batch: &Batch) -> Snapshot {
        for op in batch.ops() {
            if let Op::Lease { key, .. } = op {
                self.note(*key, |traffic| traffic.leases.push(self.world.now()));
            }
        }
        (self.world.script)(self.world.shard(shard), batch)
    }
}

fn amounts(op: &Op) -> Vec<(CounterKey, u64)> {
    match op {
        Op::Adapt { .. } | Op::Adjust { adjustment: Adjustment::Withdraw, .. } => Vec::new(),
        Op::Claim { charges, .. } => charges.iter().map(|charge| (charge.key, charge.amount.get())).collect(),
        Op::Lease { key, want: amount, .. }
        | Op::Adjust { key, adjustment: Adjustment::Less(amount) | Adjustment::More(amount), .. } => {
            vec![(*key, amount.get())]
        }
    }
}

impl Store for Link {
    fn run<'a>(
        &'a self,
        partition: Partition,
        batch: &'a Batch,
    ) -> BoxFuture<'a, Result<Snapshot, StoreError>> {
        let strays = self.is_partitioned() && batch.counters().any(|(key, _)| key.partition() != partition);
        assert!(!strays, "a batch must keep to its partition");
        Box::pin(self.carry(partition, batch))
    }

    fn is_partitioned(&self) -> bool {
        self.world.plan.is_partitioned()
    }

    fn shard_of(&self, partition: Partition) -> Partition {
        Partition::all().nth(shard_of(&self.world.plan, partition)).expect("no more shards than partitions")
    }
}
