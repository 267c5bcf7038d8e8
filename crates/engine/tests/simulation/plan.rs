//! Everything that a seed decides in advance: the limits, the replicas, the store and the faults.

use std::ops::Range;

use quotaline_core::{Amount, Charge, Limit, Namespace, OnStoreFailure, Scope, Span, Time};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::faults::Faults;
use crate::load::{self, Request};

/// Named, so that a seed means the same on every platform.
pub type Dice = Xoshiro256PlusPlus;
/// A length of time, or true time since the start of the run. Tokio's timers are no finer.
pub type Millis = u64;

pub const HOUR: Millis = 3_600_000;
/// What a right clock reads at the start of a run: a whole hour in 2027.
pub const START: Millis = 500_000 * HOUR;

pub fn pick<T: Copy>(dice: &mut Dice, choices: &[T]) -> T {
    *choices.choose(dice).expect("there is a choice")
}

pub fn time(reading: Millis) -> Time {
    Time::from_micros(reading * 1000)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Stacked limits, reloads and graceful restarts, and no fault.
    Calm,
    /// The same with a span of faults, and calm after it.
    Stormy,
    /// One limit, offered more than it allows for several periods.
    Overload,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Sliding,
    Fixed,
    Bucket,
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub shape: Shape,
    pub period: Millis,
    /// Before and after the reload. A bucket refills this much in a period.
    pub capacities: [u64; 2],
    pub per_user: bool,
    pub scope: Scope,
    pub on_store_failure: OnStoreFailure,
}

impl Rule {
    fn random(dice: &mut Dice, capacity: u64, period: Millis) -> Self {
        use OnStoreFailure::{Allow, Deny, Local, Split};
        Self {
            shape: pick(dice, &[Shape::Sliding, Shape::Fixed, Shape::Bucket]),
            period,
            capacities: [capacity; 2],
            per_user: false,
            scope: Scope::Shared,
            on_store_failure: pick(dice, &[Local, Local, Split, Allow, Deny]),
        }
    }

    /// One of a stack, sized so that the run's calls of about `cost` come near it.
    fn stacked(dice: &mut Dice, cost: u64) -> Self {
        let period = pick(dice, &[200, 1000, 1000, 2000, 5000, 60_000, 60_000, HOUR]);
        let calls = pick(dice, &[2, 5, 20, 50, 100]) * (period / 2000).clamp(1, 5);
        let capacity = calls * cost;
        Self {
            capacities: [capacity, pick(dice, &[capacity, capacity, capacity / 2, capacity * 2])],
            per_user: dice.random_bool(0.4),
            scope: if dice.random_bool(0.2) { Scope::Local } else { Scope::Shared },
            ..Self::random(dice, capacity, period)
        }
    }

    /// How long a lease may live: zero for a limit that must never be leased.
    pub fn lease_life(&self) -> Millis {
        let leased = self.scope == Scope::Shared && self.capacities.iter().any(|&capacity| capacity > 1000);
        if leased { self.period.div_ceil(64).min(500) } else { 0 }
    }

    fn limit(&self, capacity: u64) -> Limit {
        let (amount, period) = (Amount::new(capacity), Span::from_millis(self.period));
        match self.shape {
            Shape::Sliding => Limit::sliding_window(amount, period),
            Shape::Fixed => Limit::fixed_window(amount, period),
            Shape::Bucket => Limit::token_bucket(capacity as f64, period, amount),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub seed: u64,
    pub kind: Kind,
    pub rules: Vec<Rule>,
    pub users: usize,
    /// The first replica reloads then, and the others a few milliseconds apart.
    pub reload_at: Millis,
    /// For each seat, what its clock reads at the start. A restarted replica takes the same seat.
    pub seat_clocks: Vec<Millis>,
    /// The same for each shard of the store.
    pub shard_clocks: Vec<Millis>,
    /// The longest that a message takes, one way, when nothing is wrong.
    pub latency: Millis,
    /// When calls are made.
    pub load: Range<Millis>,
    pub faults: Faults,
}

impl Plan {
    pub fn new(seed: u64) -> (Self, Vec<Request>) {
        let dice = &mut Dice::seed_from_u64(seed);
        let kind = pick(dice, &[Kind::Calm, Kind::Stormy, Kind::Stormy, Kind::Stormy, Kind::Overload]);
        let seats = if dice.random_bool(0.15) { dice.random_range(7..=50) } else { dice.random_range(1..=6) };
        let shards = pick(dice, &[1, 1, 1, 2, 3]);
        let cost = pick(dice, &[1, 1, 4, 60, 500]);

        let (rules, length) = if kind == Kind::Overload {
            let (calls, period) = (dice.random_range(100..300), pick(dice, &[1000, 2000, 10_000]));
            (vec![Rule::random(dice, calls * cost, period)], period * dice.random_range(3..=4))
        } else {
            let rules = (0..dice.random_range(1..=3)).map(|_| Rule::stacked(dice, cost)).collect();
            (rules, if kind == Kind::Calm { 5000 } else { 9000 })
        };
        let phase = dice.random_range(0..HOUR);
        let mut clock = || START + phase + pick(dice, &[0, HOUR, HOUR, 2 * HOUR]) + dice.random_range(0..300);
        let plan = Self {
            seed,
            kind,
            rules,
            seat_clocks: (0..seats).map(|_| clock()).collect(),
            shard_clocks: (0..shards).map(|_| clock()).collect(),
            users: dice.random_range(1..=4),
            reload_at: dice.random_range(0..length),
            latency: dice.random_range(0..=2),
            load: 0..length,
            faults: Faults::new(dice, kind, seats, shards),
        };
        let requests = load::requests(dice, &plan, cost);
        (plan, requests)
    }

    /// Which of a rule's capacities is in force on a seat.
    pub fn version(&self, seat: usize, at: Millis) -> usize {
        usize::from(at >= self.reload_at + 3 * seat as Millis)
    }

    /// A charge of nothing, on the counter that a rule keeps for a user.
    pub fn charge(&self, rule_index: usize, user: usize, version: usize) -> Charge {
        let rule = &self.rules[rule_index];
        let names = [self.seed, rule_index as u64, if rule.per_user { user as u64 } else { 0 }];
        let counter = Namespace::new([]).counter(names.map(u64::to_le_bytes).iter().map(|name| &name[..]));
        Charge {
            scope: rule.scope,
            on_store_failure: rule.on_store_failure,
            ..Charge::new(counter, rule.limit(rule.capacities[version]), Amount::ZERO)
        }
    }

    pub fn is_partitioned(&self) -> bool {
        self.shard_clocks.len() > 1
    }

    /// What a shard's clock reads.
    pub fn store_clock(&self, shard: usize, at: Millis) -> Millis {
        let stepped = self.faults.steps(shard).filter(|&(when, _)| when <= at).map(|(_, back)| back);
        self.shard_clocks[shard] + at - stepped.sum::<Millis>()
    }
}
