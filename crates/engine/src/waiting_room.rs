//! The calls that wait on this replica, by counter.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use quotaline_core::{Adjustment, Amount, Charge, CounterKey};
use smallvec::SmallVec;
use tokio::sync::{Mutex as FairMutex, SetOnce};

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
    amount: Amount,
    /// Held by the call that is next, where the counter has no turns to reserve.
    front: Option<Arc<FairMutex<()>>>,
    /// A bucket's reserved turns in order, each with its receipt once its call has left without it.
    turns: BTreeMap<u64, Option<Taken>>,
}

impl WaitingRoom {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, state: Mutex::default(), closed: SetOnce::new() }
    }

    pub fn len(&self) -> usize {
        self.state.lock().seated
    }

    /// How many calls wait for this counter, and for how much.
    pub fn queued(&self, key: &CounterKey) -> (usize, Amount) {
        self.state.lock().lines.get(key).map_or((0, Amount::ZERO), |line| (line.calls, line.amount))
    }

    /// A charge that others already stand in line for, and that a new call must not try ahead of them.
    pub fn first_with_a_line(&self, charges: &[Charge]) -> Option<usize> {
        let state = self.state.lock();
        let front = |charge: &Charge| state.lines.get(&charge.key)?.front.as_ref();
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
            let ahead = line.amount;
            (line.calls, line.amount) = (line.calls + 1, ahead + charge.amount);
            ahead
        };
        Some(Self { shared, charges, ahead: charges.iter().map(join).collect(), turn: None })
    }

    pub fn front_of_line(&self, charge: usize) -> Arc<FairMutex<()>> {
        let mut state = self.shared.waiting.state.lock();
        state.lines.entry(self.charges[charge].key).or_default().front.get_or_insert_default().clone()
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
            line.turns.insert(turn.number, Some(turn.taken));
            while let Some(last) = line.turns.last_entry().filter(|last| last.get().is_some()) {
                freed.extend(last.remove());
            }
        }
        for taken in freed {
            adjust(self.shared, charge, taken, Adjustment::Withdraw);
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
            (line.calls, line.amount) = (line.calls - 1, line.amount - charge.amount);
            if line.calls == 0 {
                state.lines.remove(&charge.key);
            }
        }
    }
}
