//! The engine as its users see it, and the state that its parts share.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use quotaline_core::{Amount, Charge, Counter, CounterKey, Effect, Limit, Scope, Span, Time};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::call::{Call, Purpose};
use crate::clock::Moment;
use crate::courier::Courier;
use crate::lane::Lane;
use crate::remote::Remote;
use crate::table::{Shard, Table};
use crate::waiting_room::WaitingRoom;
use crate::{Clock, Decision, Pending, SavedCounter, Settings, Stats, Store, census};

/// Every shard is swept once in this time.
const SWEEP_ROUND: Duration = Duration::from_secs(10);
/// The longest that a shutdown waits for leases and debts to reach the store.
const SHUTDOWN_WAIT: Duration = Duration::from_secs(3);
const SHUTDOWN_POLL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, Default)]
pub struct CallOptions {
    /// When the caller stops listening. The verdict comes a margin before that.
    pub deadline: Option<Instant>,
    /// Count shared limits here alone. The store hears of it with the counter's next claim.
    pub gated: bool,
}

impl CallOptions {
    pub(crate) fn gates(self, charge: &Charge) -> bool {
        self.gated && !charge.ignores_gate
    }
}

/// Decides calls. Its background tasks run on the current Tokio runtime until the last clone is dropped.
#[derive(Clone)]
pub struct Engine {
    pub(crate) shared: Arc<Shared>,
    _tasks: Arc<JoinSet<()>>,
}

impl Engine {
    /// An engine that does all the counting itself, whatever a charge's scope.
    pub fn local(settings: Settings, clock: Arc<dyn Clock>) -> Self {
        Self::start(settings, clock, None)
    }

    pub fn shared(settings: Settings, clock: Arc<dyn Clock>, store: Arc<dyn Store>) -> Self {
        Self::start(settings, clock, Some(Arc::new(Remote::new(store))))
    }

    fn start(settings: Settings, clock: Arc<dyn Clock>, remote: Option<Arc<Remote>>) -> Self {
        let (table, waiting) = (Table::new(settings.max_counters), WaitingRoom::new(settings.max_waiting));
        let shared = Arc::new(Shared { table, waiting, settings, clock, remote });
        let mut tasks = JoinSet::new();
        tasks.spawn(sweep(shared.clone()));
        if let Some(remote) = &shared.remote {
            tasks.spawn(census::run(remote.clone()));
            for lane_index in 0..remote.lanes.len() {
                tasks.spawn(Courier { shared: shared.clone(), remote: remote.clone(), lane_index }.run());
            }
        }
        Self { shared, _tasks: Arc::new(tasks) }
    }

    /// Ends when the first attempt to reach the store has succeeded or failed.
    pub async fn first_contact(&self) {
        for lane in self.shared.lanes() {
            lane.first_contact.wait().await;
        }
    }

    /// Takes the charges, all or nothing. Calls take from each counter in the order that they are made.
    pub fn decide(&self, charges: &[Charge], options: CallOptions) -> Decision {
        self.begin(charges, Purpose::Decide, options)
    }

    /// Says how each charge's limit stands, as the store has it, and takes nothing.
    pub fn read(&self, charges: &[Charge], options: CallOptions) -> Decision {
        let question =
            |charge: &Charge| Charge { amount: Amount::ZERO, effect: Effect::Take, ..charge.clone() };
        let questions: Vec<Charge> = charges.iter().map(question).collect();
        self.begin(&questions, Purpose::Read, options)
    }

    fn begin(&self, charges: &[Charge], purpose: Purpose, options: CallOptions) -> Decision {
        let mut call = Call::new(charges, purpose, options);
        match call.advance(&self.shared, charges) {
            None => Decision::Ready(call.finish(&self.shared, charges)),
            Some(claim) => Decision::Pending(Pending::new(self.shared.clone(), charges, call, claim)),
        }
    }

    /// Whether to keep count of the replicas, which the `split` fallback needs.
    pub fn count_replicas(&self, wanted: bool) {
        if let Some(remote) = &self.shared.remote {
            remote.counting_replicas.store(wanted, Relaxed);
            remote.census_wanted.notify_one();
        }
    }

    pub fn stats(&self) -> Stats {
        let store = self.shared.remote.as_deref().map(Remote::stats);
        Stats { store, waiting: self.shared.waiting.len(), ..self.shared.table.stats() }
    }

    /// Gives back the leases and writes back the debts, as far as the store can be reached.
    pub async fn shutdown(&self) {
        let Some(remote) = &self.shared.remote else { return };
        remote.closing.store(true, Relaxed);
        let has_work = |lane: &Lane| remote.breaker(lane).is_closed() && !lane.queue.lock().is_done();
        let flush = async {
            while let Some(lane) = remote.lanes.iter().find(|lane| has_work(lane)) {
                lane.work_arrived.notify_one();
                sleep(SHUTDOWN_POLL).await;
            }
        };
        if timeout(SHUTDOWN_WAIT, flush).await.is_err() {
            tracing::warn!(
                "stopping before Valkey has all of this replica's returned leases and write-backs"
            );
        }
    }

    /// The local counters with a period of an hour or more, and those of open holds. It locks one shard at a time.
    pub fn durable_counters(&self) -> impl Iterator<Item = SavedCounter> + '_ {
        self.shared.table.shards().iter().flat_map(|shard| {
            let (shard, now) = (shard.lock(), self.shared.clock.now());
            let durable = shard.slots.iter().filter(|(_, slot)| slot.durable && slot.idle_at > now);
            durable.map(|(key, slot)| SavedCounter::of(*key, slot)).collect::<Vec<_>>()
        })
    }

    /// Grows whenever one of the durable counters changes.
    pub fn durable_changes(&self) -> u64 {
        self.shared.table.shards().iter().map(|shard| shard.lock().durable_changes).sum()
    }

    /// Puts back a counter that an earlier process saved.
    pub fn restore(&self, saved: SavedCounter) {
        let (key, slot) = saved.into_slot();
        let (mut shard, now) = (self.shared.table.lock(&key), self.shared.clock.now());
        if slot.idle_at > now && self.shared.make_room(&mut shard, &key, now) {
            shard.slots.insert(key, slot);
        }
    }
}

async fn sweep(shared: Arc<Shared>) {
    let shards = shared.table.shards();
    let steps = shards.chunks(shards.len().div_ceil(256));
    let pause = SWEEP_ROUND / steps.len() as u32;
    for step in steps.cycle() {
        sleep(pause).await;
        step.iter().for_each(|shard| shard.lock().sweep(shared.clock.now()));
    }
}

pub(crate) struct Shared {
    pub settings: Settings,
    pub clock: Arc<dyn Clock>,
    pub table: Table,
    pub waiting: WaitingRoom,
    pub remote: Option<Arc<Remote>>,
}

impl Shared {
    fn lanes(&self) -> &[Lane] {
        self.remote.as_ref().map_or(&[], |remote| &remote.lanes)
    }

    /// `None` if the charge is counted in this process.
    pub fn lane_for(&self, charge: &Charge) -> Option<&Lane> {
        self.remote.as_ref().filter(|_| charge.scope == Scope::Shared).map(|remote| remote.lane(&charge.key))
    }

    pub fn moment(&self, charge: &Charge, now: Time) -> Moment {
        self.lane_for(charge).map_or(Moment::local(now), |lane| lane.moment(now))
    }

    pub fn can_reach(&self, lane: &Lane) -> bool {
        self.remote.as_ref().is_some_and(|remote| remote.breaker(lane).is_closed())
    }

    /// How many replicas were last seen.
    pub fn replicas(&self) -> u64 {
        self.remote.as_ref().map_or(1, |remote| remote.replicas.load(Relaxed))
    }

    pub fn may_lease(&self, lane: &Lane) -> bool {
        self.can_reach(lane) && self.remote.as_ref().is_some_and(|remote| !remote.closing.load(Relaxed))
    }

    pub fn make_room(&self, shard: &mut Shard, key: &CounterKey, now: Time) -> bool {
        shard.make_room(key, now, || self.remote.as_ref().is_some_and(|remote| remote.is_up()))
    }

    /// Notes a charge that the fallback admitted and the store never saw.
    pub fn owe_charge(&self, charge: &Charge, write_back: bool) {
        if charge.effect != Effect::Refund && !charge.amount.is_zero() {
            let limit = &charge.limit;
            self.owe(charge.key, limit, write_back, |debt, now| {
                _ = debt.take(limit, charge.amount, now, Span::ZERO)
            });
        }
    }

    /// Lets `add` raise the key's debt. With `write_back` it is sent even if no further call comes.
    pub fn owe(
        &self,
        key: CounterKey,
        limit: &Limit,
        write_back: bool,
        add: impl FnOnce(&mut Counter, Time),
    ) {
        let Some(lane) = self.remote.as_ref().map(|remote| remote.lane(&key)) else { return };
        let (mut shard, now) = (self.table.lock(&key), lane.moment(self.clock.now()));
        if !self.make_room(&mut shard, &key, now.local) {
            return;
        }
        let slot = shard.slot(key, limit);
        let debt = slot.start_debt(limit, now);
        add(&mut debt.counter, now.counter);
        if write_back && !debt.listed {
            let mut queue = lane.queue.lock();
            // Evicted debtors stay on the list, so it needs a bound of its own.
            debt.listed = queue.debtors.len() < self.settings.max_counters;
            queue.debtors.extend(debt.listed.then_some(key));
        }
        let owed_until = now.to_local(debt.counter.empty_at(limit));
        slot.idle_at = slot.idle_at.max(owed_until);
    }
}
