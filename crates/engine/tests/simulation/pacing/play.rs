//! Plays a scene on real engines, and notes what each caller saw.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use quotaline_core::{Amount, Charge, Span};
use quotaline_engine::{CallOptions, Claimant, SettleError, Settled, Terms, Ticket};
use tokio::sync::SetOnce;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::scene::{Call, Scene};
use crate::faults::Event;
use crate::history::ReplicaId;
use crate::network::{Script, World, pause};
use crate::plan::Millis;
use crate::run::{IDLE_AT_END, Replica, on_paused_clock};

#[derive(Clone, Debug, PartialEq)]
pub struct Log {
    /// In the order that the calls were made.
    pub records: Vec<Record>,
    /// What the store counts of the first gate when all is over.
    pub used_at_end: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub call: Call,
    pub replica: ReplicaId,
    pub ended: Millis,
    pub end: End,
    pub settles: Vec<Settle>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Allowed,
    Denied { retry_after: Option<Millis> },
    Cancelled,
    Crashed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settle {
    pub from: Millis,
    pub to: Millis,
    /// `None` if the replica crashed first.
    pub result: Option<Result<Settled, SettleError>>,
}

pub fn play(scene: &Scene, calls: &[Call], script: Script) -> Log {
    on_paused_clock(async {
        let world = Arc::new(World::new(Arc::new(scene.plan.clone()), script));
        let seats = (0..scene.plan.seat_clocks.len()).map(|seat| Mutex::new(Process::start(&world, seat)));
        let stage = Arc::new(Stage { scene: scene.clone(), seats: seats.collect(), world: world.clone() });
        let restarts = tokio::spawn(stage.clone().restart_replicas());
        let mut callers = Vec::new();
        for call in calls {
            world.pause_until(call.at).await;
            callers.push(tokio::spawn(stage.clone().call(call.clone())));
        }
        let records = join_all(callers).await.into_iter().map(|it| it.expect("no panic")).collect();
        restarts.await.expect("no panic");
        pause(IDLE_AT_END).await;
        Log { records, used_at_end: world.used(&scene.charge(0, 0)) }
    })
}

struct Process {
    replica: Replica,
    crashed: SetOnce<()>,
}

impl Process {
    fn start(world: &Arc<World>, seat: usize) -> Arc<Self> {
        Arc::new(Self { replica: Replica::start(world, seat), crashed: SetOnce::new() })
    }

    async fn unless_it_crashes<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            _ = self.crashed.wait() => None,
            done = work => Some(done),
        }
    }

    async fn shut_down(self: Arc<Self>) {
        self.replica.engine.stop_waiting();
        while Arc::strong_count(&self) > 1 {
            pause(1).await;
        }
        self.replica.engine.shutdown().await;
    }
}

struct Stage {
    scene: Scene,
    world: Arc<World>,
    seats: Vec<Mutex<Arc<Process>>>,
}

impl Stage {
    async fn restart_replicas(self: Arc<Self>) {
        let mut stopping = JoinSet::new();
        for &(at, event) in &self.scene.plan.faults.events {
            let (Event::Crash { seat } | Event::Shutdown { seat }) = event else { continue };
            self.world.pause_until(at).await;
            let old = std::mem::replace(&mut *self.seats[seat].lock(), Process::start(&self.world, seat));
            match event {
                Event::Crash { .. } => _ = old.crashed.set(()),
                _ => _ = stopping.spawn(old.shut_down()),
            }
        }
        stopping.join_all().await;
    }

    async fn call(self: Arc<Self>, call: Call) -> Record {
        let process = self.seats[call.seat].lock().clone();
        let (end, ticket) =
            process.unless_it_crashes(self.ask(&process, &call)).await.unwrap_or((End::Crashed, None));
        let (replica, ended) = (process.replica.id, self.world.now());
        drop(process);
        let mut settles = Vec::new();
        if let (Some(ticket), Some(errand)) = (&ticket, &call.errand) {
            let settle =
                |&(after, seat): &(Millis, usize)| self.settle(ticket, errand.true_cost, after, seat);
            settles = join_all(errand.settles.iter().map(settle)).await;
        }
        Record { call, replica, ended, end, settles }
    }

    async fn ask(&self, process: &Process, call: &Call) -> (End, Option<String>) {
        let gates = (0..self.scene.gates.len()).filter(|index| call.gates >> index & 1 == 1);
        let charges: Vec<Charge> = gates.map(|index| self.scene.charge(index, call.cost)).collect();
        let (engine, claimants) = (&process.replica.engine, vec![Claimant::default(); charges.len()]);
        let hold = call.errand.as_ref().map(|_| engine.hold(b"domain", &claimants));
        let deadline = call.deadline.map(|left| Instant::now() + Duration::from_millis(left));
        let terms = Terms { max_wait: Span::from_millis(call.max_wait), hold };
        let admit = engine.admit(&charges, terms, CallOptions { deadline, ..CallOptions::default() });
        let patience = call.cancel_after.map_or(Duration::MAX, Duration::from_millis);
        match tokio::time::timeout(patience, admit).await {
            Err(_) => (End::Cancelled, None),
            Ok(admission) if admission.verdict.allowed => {
                (End::Allowed, admission.ticket.map(|ticket| ticket.to_string()))
            }
            Ok(admission) => {
                let retry_after = admission.verdict.retry_after.map(|wait| wait.micros().div_ceil(1000));
                (End::Denied { retry_after }, None)
            }
        }
    }

    async fn settle(&self, ticket: &str, true_cost: Option<u64>, after: Millis, seat: usize) -> Settle {
        pause(after).await;
        let (process, from) = (self.seats[seat].lock().clone(), self.world.now());
        let ticket: Ticket = ticket.parse().expect("a ticket reads back");
        let engine = &process.replica.engine;
        let settle = engine.settle(&ticket, |_| true_cost.map(Amount::new), false, CallOptions::default());
        let result = process.unless_it_crashes(settle).await;
        Settle { from, to: self.world.now(), result }
    }
}
