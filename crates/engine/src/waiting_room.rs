//! The calls that wait on this replica, by counter.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quotaline_core::{Adjustment, Amount, Charge, CounterKey, Priority, Span};
use smallvec::SmallVec;
use tokio::sync::{Mutex as FairMutex, SetOnce};
use tokio::time::Instant;

use crate::Queues;
use crate::call::{Taken, adjust};
use crate::engine::Shared;

pub(crate) struct WaitingRoom {
    capacity: usize,
    state: Mutex<State>,
    /// Set at shutdown, to send every waiting call away.
    pub closed: SetOnce<()>,
}

#[derive(Default)]
struct State {
    lines: HashMap<CounterKey, Line, foldhash::fast::RandomState>,
    seated: usize,
    turns_reserved: u64,
}

/// The waiting calls that will charge one counter.
#[derive(Default)]
struct Line {
    calls: usize,
    /// What they want of it, by priority.
    amounts: [Amount; Priority::COUNT],
    /// Held by the call that is next, where there are no turns to reserve. Each priority has its own, so
    /// that none stands behind a call that must leave it room.
    fronts: [Option<Arc<FairMutex<()>>>; Priority::COUNT],
    /// When the last of them expects its turn.
    due: Option<Instant>,
    /// A bucket's reserved turns in order, each with its receipt once its call has left without it.
    turns: BTreeMap<u64, Option<Box<Taken>>>,
}

impl Line {
    /// What must be served before a new call with this charge.
    fn ahead_of(&self, charge: &Charge) -> Amount {
        self.amounts[rank(charge)..].iter().copied().sum()
    }
}

fn rank(charge: &Charge) -> usize {
    charge.limit.priority() as usize
}

impl WaitingRoom {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, state: Mutex::default(), closed: SetOnce::new() }
    }

    pub fn len(&self) -> usize {
        self.state.lock().seated
    }

    pub fn queues(&self) -> Queues {
        let state = self.state.lock();
        let last_due = state.lines.values().filter_map(|line| line.due).max();
        Queues {
            calls: state.seated,
            counters: state.lines.len(),
            deepest: state.lines.values().map(|line| line.calls).max().unwrap_or(0),
            longest_wait: last_due
                .map_or(Duration::ZERO, |due| due.saturating_duration_since(Instant::now())),
        }
    }

    /// How many calls wait for the charge's counter, and how much would be served before it.
    pub fn queued(&self, charge: &Charge) -> (usize, Amount) {
        let state = self.state.lock();
        state.lines.get(&charge.key).map_or((0, Amount::ZERO), |line| (line.calls, line.ahead_of(charge)))
    }

    /// A charge that others already stand in line for, and that a new call must not try ahead of them.
    pub fn first_with_a_line(&self, charges: &[Charge]) -> Option<usize> {
        let state = self.state.lock();
        let front = |charge: &Charge| state.lines.get(&charge.key)?.fronts[rank(charge)].as_ref();
        charges.iter().position(|charge| front(charge).is_some_and(|front| front.try_lock().is_err()))
    }
}

/// One call's place in the room. Dropping it is how a cancelled call leaves.
pub(crate) struct Seat<'a> {
    shared: &'a Shared,
    charges: &'a [Charge],
    /// For each charge, what the calls that came earlier want of its counter.
    pub ahead: SmallVec<[Amount; 2]>,
    turn: Option<Turn>,
}

struct Turn {
    charge: usize,
    number: u64,
    taken: Taken,
}

impl<'a> Seat<'a> {
    /// `None` if the room is full or closed.
    pub fn take(shared: &'a Shared, charges: &'a [Charge]) -> Option<Self> {
        let room = &shared.waiting;
        let mut state = room.state.lock();
        if state.seated >= room.capacity || room.closed.initialized() {
            return None;
        }
        state.seated += 1;
        let join = |charge: &Charge| {
            let line = state.lines.entry(charge.key).or_default();
            let ahead = line.ahead_of(charge);
            line.calls += 1;
            line.amounts[rank(charge)] += charge.amount;
            ahead
        };
        Some(Self { shared, charges, ahead: charges.iter().map(join).collect(), turn: None })
    }

    pub fn front_of_line(&self, charge: usize) -> Arc<FairMutex<()>> {
        let (mut state, charge) = (self.shared.waiting.state.lock(), &self.charges[charge]);
        state.lines.entry(charge.key).or_default().fronts[rank(charge)].get_or_insert_default().clone()
    }

    /// Notes how long the call expects to wait for this charge.
    pub fn expect(&self, charge: usize, wait: Span) {
        if let Some(line) = self.shared.waiting.state.lock().lines.get_mut(&self.charges[charge].key) {
            line.due = line.due.max(Some(Instant::now() + Duration::from(wait)));
        }
    }

    pub fn hold_turn(&mut self, charge: usize, taken: Taken) {
        let mut state = self.shared.waiting.state.lock();
        state.turns_reserved += 1;
        let number = state.turns_reserved;
        state.lines.entry(self.charges[charge].key).or_default().turns.insert(number, None);
        self.turn = Some(Turn { charge, number, taken });
    }

    /// The turn has come, and cannot be given back any more. Nor can the abandoned ones before it.
    pub fn use_turn(&mut self) {
        let Some(turn) = self.turn.take() else { return };
        if let Some(line) = self.shared.waiting.state.lock().lines.get_mut(&self.charges[turn.charge].key) {
            line.turns.remove(&turn.number);
            while line
                .turns
                .first_key_value()
                .is_some_and(|(number, left)| *number < turn.number && left.is_some())
            {
                line.turns.pop_first();
            }
        }
    }

    /// Only a bucket's last turn can be given back, so one in the middle waits for those behind it.
    fn abandon_turn(&mut self) {
        let Some(turn) = self.turn.take() else { return };
        let charge = &self.charges[turn.charge];
        let mut freed = Vec::new();
        if let Some(line) = self.shared.waiting.state.lock().lines.get_mut(&charge.key) {
            line.turns.insert(turn.number, Some(Box::new(turn.taken)));
            while let Some(last) = line.turns.last_entry().filter(|last| last.get().is_some()) {
                freed.extend(last.remove());
            }
        }
        for taken in freed {
            adjust(self.shared, charge, *taken, Adjustment::Withdraw);
        }
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.abandon_turn();
        let mut state = self.shared.waiting.state.lock();
        state.seated -= 1;
        for charge in self.charges {
            let Some(line) = state.lines.get_mut(&charge.key) else { continue };
            line.calls -= 1;
            line.amounts[rank(charge)] -= charge.amount;
            if line.calls == 0 {
                state.lines.remove(&charge.key);
            }
        }
    }
}
