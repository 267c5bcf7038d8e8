//! What a seed decides in advance: the limits, the faults, and what each caller will do.

use quotaline_core::{Amount, Charge, Limit, Namespace, OnStoreFailure, Span};
use rand::{RngExt, SeedableRng};

use crate::faults::{Event, Faults};
use crate::plan::{Dice, HOUR, Kind, Millis, Plan, START, pick};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Theme {
    /// Calls wait for one bucket.
    Turns,
    /// They wait for one window.
    Line,
    /// They wait for several limits, and not all for the same ones.
    Stack,
    /// They hold estimates of a budget that outlasts the run.
    Budget,
    /// They hold places in flight.
    Places,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Bucket,
    Sliding,
    Fixed,
    InFlight,
}

/// One limit. A bucket refills its capacity in a period, and a place in flight lives for one.
#[derive(Clone, Copy, Debug)]
pub struct Gate {
    pub shape: Shape,
    pub capacity: u64,
    pub period: Millis,
}

impl Gate {
    fn random(dice: &mut Dice, shapes: &[Shape]) -> Self {
        let (shape, capacity) = (pick(dice, shapes), pick(dice, &[1, 1, 3, 10]));
        let period = if shape == Shape::InFlight { 1000 } else { capacity * pick(dice, &[40, 100, 250]) };
        Self { shape, capacity, period }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub at: Millis,
    pub seat: usize,
    /// One bit for each gate that applies.
    pub gates: u8,
    pub cost: u64,
    pub max_wait: Millis,
    pub deadline: Option<Millis>,
    pub cancel_after: Option<Millis>,
    /// `None` for a call without a hold.
    pub errand: Option<Errand>,
}

/// What a caller does with its ticket.
#[derive(Clone, Debug, PartialEq)]
pub struct Errand {
    pub true_cost: Option<u64>,
    /// How long after its admission, and on which seat. A caller that crashes has none.
    pub settles: Vec<(Millis, usize)>,
}

#[derive(Clone, Debug)]
pub struct Scene {
    pub theme: Theme,
    pub gates: Vec<Gate>,
    /// The replicas, the store and the faults. It has no rules.
    pub plan: Plan,
}

impl Scene {
    pub fn new(seed: u64) -> (Self, Vec<Call>) {
        use Shape::{Bucket, Fixed, InFlight, Sliding};
        use Theme::{Budget, Line, Places, Stack, Turns};
        let dice = &mut Dice::seed_from_u64(seed);
        let theme = pick(dice, &[Turns, Line, Stack, Stack, Budget, Places]);
        let gates = match theme {
            Turns => vec![Gate::random(dice, &[Bucket])],
            Line => vec![Gate::random(dice, &[Sliding, Fixed])],
            Stack => (0..dice.random_range(2..=3))
                .map(|_| Gate::random(dice, &[Bucket, Bucket, Sliding, Fixed, InFlight]))
                .collect(),
            // The larger one can be leased.
            Budget => vec![Gate { shape: Sliding, capacity: pick(dice, &[1000, 20_000]), period: HOUR }],
            Places => vec![Gate::random(dice, &[InFlight])],
        };
        // A ticket is random and picks its marker's partition, so only one shard makes holds replayable.
        let shards = if holds(theme, &gates) { 1 } else { pick(dice, &[1, 1, 2]) };
        let (kind, seats) = (pick(dice, &[Kind::Calm, Kind::Stormy]), dice.random_range(1..=5));
        let mut faults = Faults::new(dice, kind, seats, shards);
        faults.events.retain(|(_, event)| matches!(event, Event::Crash { .. } | Event::Shutdown { .. }));
        let plan = Plan {
            seed,
            kind,
            rules: Vec::new(),
            users: 1,
            reload_at: 0,
            seat_clocks: (0..seats).map(|_| START + dice.random_range(0..2 * HOUR)).collect(),
            shard_clocks: vec![START + HOUR; shards],
            latency: dice.random_range(0..=2),
            load: 0..5000,
            faults,
        };
        let scene = Self { theme, gates, plan };
        let calls = scene.calls(dice);
        (scene, calls)
    }

    /// In order of time, and in bunches, so that queues both build up and run dry.
    fn calls(&self, dice: &mut Dice) -> Vec<Call> {
        let (mut calls, mut at) = (Vec::new(), 0);
        let (cancelling, gap) = (pick(dice, &[0.0, 0.1, 0.4]), pick(dice, &[250, 800]));
        while at < self.plan.load.end {
            for _ in 0..dice.random_range(1..=8) {
                at += pick(dice, &[0, 0, 1, 5, 40, 90]);
                let cancel_after = dice.random_bool(cancelling).then(|| pick(dice, &[1, 15, 15, 60, 300]));
                calls.push(Call { cancel_after, ..self.call(dice, at) });
            }
            at += dice.random_range(0..gap);
        }
        if self.theme == Theme::Places {
            // Long after every fault and every time to live, all places are asked for at once.
            let at = at + 10_000;
            let last = |_| Call { max_wait: 0, deadline: None, ..self.call(dice, at) };
            calls.extend((0..self.gates[0].capacity).map(last));
        }
        calls
    }

    fn call(&self, dice: &mut Dice, at: Millis) -> Call {
        let (all_gates, seats) = ((1 << self.gates.len()) - 1, self.plan.seat_clocks.len());
        let is_budget = self.theme == Theme::Budget;
        let cost = if is_budget { dice.random_range(1..self.gates[0].capacity / 20) } else { 1 };
        let errand = holds(self.theme, &self.gates).then(|| {
            let work = pick(dice, &[0, 20, 100, 300, 1500]);
            let settles = (0..pick(dice, &[0, 1, 1, 1, 1, 2, 3]))
                .map(|_| (work + pick(dice, &[0, 0, 50]), dice.random_range(0..seats)))
                .collect();
            let costs = [None, Some(0), Some(cost / 4), Some(cost), Some(cost * 2)];
            Errand { true_cost: pick(dice, &costs).filter(|_| is_budget), settles }
        });
        Call {
            at,
            seat: dice.random_range(0..seats),
            gates: if dice.random_bool(0.6) { all_gates } else { dice.random_range(1..=all_gates) },
            cost,
            max_wait: match self.theme {
                Theme::Budget => 0,
                Theme::Places => pick(dice, &[0, 0, 200, 1000]),
                _ => pick(dice, &[100, 500, 2000, 2000]),
            },
            deadline: pick(dice, &[None, None, Some(300), Some(1000)]),
            cancel_after: None,
            errand,
        }
    }

    /// Nothing is admitted without the store, so every limit must hold through an outage too.
    pub fn charge(&self, index: usize, cost: u64) -> Charge {
        let gate = self.gates[index];
        let (capacity, period) = (Amount::new(gate.capacity), Span::from_millis(gate.period));
        let limit = match gate.shape {
            Shape::Bucket => Limit::token_bucket(gate.capacity as f64, period, capacity),
            Shape::Sliding => Limit::sliding_window(capacity, period),
            Shape::Fixed => Limit::fixed_window(capacity, period),
            Shape::InFlight => Limit::in_flight(capacity, period),
        };
        let counter = Namespace::new([]).counter([&self.plan.seed.to_le_bytes()[..], &[index as u8]]);
        Charge { on_store_failure: OnStoreFailure::Deny, ..Charge::new(counter, limit, Amount::new(cost)) }
    }

    /// Whether the store answers every batch promptly. Replicas may still crash.
    pub fn is_calm(&self) -> bool {
        self.plan.faults.outages.is_empty()
    }
}

fn holds(theme: Theme, gates: &[Gate]) -> bool {
    theme == Theme::Budget || gates.iter().any(|gate| gate.shape == Shape::InFlight)
}
