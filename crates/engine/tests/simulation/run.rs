//! Plays a plan on real engines, on one thread and Tokio's paused clock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quotaline_core::{Amount, Charge, CounterKey, OnStoreFailure, Scope};
use quotaline_engine::{CallOptions, Decision, Engine, Settings, SystemClock};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::faults::Event;
use crate::history::{Answer, History, ReplicaId, ReplicaLog};
use crate::load::Request;
use crate::network::{Link, Script, World, pause};
use crate::plan::{Millis, Plan, time};

/// A caller who is told to wait longer than this gives up.
const LONGEST_RETRY: Millis = 1500;
/// Time for the last leases to end and go back.
pub const IDLE_AT_END: Millis = 700;

pub fn on_paused_clock<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime").block_on(work)
}

pub fn run(plan: &Plan, requests: &[Request], script: Script) -> History {
    on_paused_clock(async {
        let world = Arc::new(World::new(Arc::new(plan.clone()), script));
        let fleet = Arc::new(Fleet::new(world.clone()));
        let mut tasks = JoinSet::new();
        tasks.spawn(fleet.clone().restart_replicas());
        tasks.spawn(fleet.clone().read_store_at_calm());
        for &request in requests {
            world.pause_until(request.at).await;
            tasks.spawn(fleet.clone().call_and_retry(request));
        }
        tasks.join_all().await;
        pause(IDLE_AT_END).await;
        let used_at_end = fleet.read_store();
        History { used_at_end, ended: world.now(), ..std::mem::take(&mut *world.history.lock()) }
    })
}

pub struct Replica {
    pub id: ReplicaId,
    pub engine: Engine,
    /// Each call in flight holds a clone.
    calls: Arc<()>,
}

impl Replica {
    pub fn start(world: &Arc<World>, seat: usize) -> Self {
        let replicas = &mut world.history.lock().replicas;
        let id = replicas.len();
        replicas.push(ReplicaLog { seat, ..ReplicaLog::default() });
        let engine = Engine::shared(
            // Room for all, in a table of one shard, so that its keyed hasher has no say in the run.
            Settings { max_counters: 1000, ..Settings::default() },
            Arc::new(SystemClock::starting_at(time(world.plan.seat_clocks[seat] + world.now()))),
            Arc::new(Link { world: world.clone(), replica: id, seat }),
        );
        engine.count_replicas(splits(&world.plan));
        Self { id, engine, calls: Arc::default() }
    }

    async fn shut_down(self) {
        while Arc::strong_count(&self.calls) > 1 {
            pause(1).await;
        }
        self.engine.shutdown().await;
    }
}

fn splits(plan: &Plan) -> bool {
    plan.rules.iter().any(|rule| rule.on_store_failure == OnStoreFailure::Split)
}

struct Fleet {
    world: Arc<World>,
    seats: Vec<Mutex<Replica>>,
    /// By user, then by rule, then by version.
    charges: Vec<Vec<[Charge; 2]>>,
}

impl Fleet {
    fn new(world: Arc<World>) -> Self {
        let plan = &world.plan;
        let of_user = |user| {
            (0..plan.rules.len()).map(|rule| [0, 1].map(|version| plan.charge(rule, user, version))).collect()
        };
        Self {
            seats: (0..plan.seat_clocks.len()).map(|seat| Mutex::new(Replica::start(&world, seat))).collect(),
            charges: (0..plan.users).map(of_user).collect(),
            world,
        }
    }

    async fn restart_replicas(self: Arc<Self>) {
        let faults = &self.world.plan.faults;
        let mut stopping = JoinSet::new();
        for &(at, event) in &faults.events {
            let (Event::Crash { seat } | Event::Shutdown { seat }) = event else { continue };
            self.world.pause_until(at).await;
            let old = std::mem::replace(&mut *self.seats[seat].lock(), Replica::start(&self.world, seat));
            let graceful = event == Event::Shutdown { seat };
            self.world.history.lock().replicas[old.id].vanished = !graceful || faults.storm.contains(&at);
            if graceful {
                stopping.spawn(old.shut_down());
            }
        }
        stopping.join_all().await;
    }

    async fn read_store_at_calm(self: Arc<Self>) {
        self.world.pause_until(self.world.plan.faults.calm_from()).await;
        self.world.history.lock().used_at_calm = self.read_store();
    }

    /// A bucket is read at the slower of its rates, so that a reload hides nothing.
    fn read_store(&self) -> BTreeMap<CounterKey, u64> {
        let shared = self.charges.iter().flatten().filter(|[charge, _]| charge.scope == Scope::Shared);
        shared.map(|[old, new]| (old.key, self.world.used(old).max(self.world.used(new)))).collect()
    }

    async fn call_and_retry(self: Arc<Self>, request: Request) {
        let wait = self.call(request).await;
        if let (Some(wait @ ..=LONGEST_RETRY), Some(seat)) = (wait, request.retry_on) {
            pause(wait).await;
            self.call(Request { at: self.world.now(), seat, deadline: None, ..request }).await;
        }
    }

    /// Gives the wait that the caller was told, if any.
    async fn call(&self, request: Request) -> Option<Millis> {
        let (world, seat) = (&self.world, &self.seats[request.seat]);
        let version = world.plan.version(request.seat, request.at);
        let rules = self.charges[request.user].iter().enumerate();
        let charges: Vec<Charge> = rules
            .filter(|(rule, _)| request.rules >> rule & 1 == 1)
            .map(|(_, versions)| Charge { amount: Amount::new(request.cost), ..versions[version].clone() })
            .collect();
        let deadline = request.deadline.map(|left| Instant::now() + Duration::from_millis(left));

        let (replica, in_flight, decision) = {
            let Replica { id, engine, calls } = &*seat.lock();
            (*id, calls.clone(), engine.decide(&charges, CallOptions { deadline, ..CallOptions::default() }))
        };
        let seen_before = self.replicas_seen(request.seat, replica);
        let waited = matches!(decision, Decision::Pending(_));
        let verdict = decision.await;
        drop(in_flight);

        let wait = verdict.retry_after.map(|wait| wait.micros().div_ceil(1000));
        let replicas_seen = seen_before.min(self.replicas_seen(request.seat, replica));
        let answer = Answer { request, replica, answered: world.now(), waited, replicas_seen, verdict };
        world.history.lock().answers.push(answer);
        wait
    }

    fn replicas_seen(&self, seat: usize, id: ReplicaId) -> u64 {
        let replica = self.seats[seat].lock();
        let counted = replica.id == id && splits(&self.world.plan);
        counted.then(|| replica.engine.stats().store).flatten().map_or(1, |store| store.replicas)
    }
}
