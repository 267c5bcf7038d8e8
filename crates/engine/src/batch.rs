//! What one script call does. [`Batch::play`] is the twin of the last part of `counters.lua`.

use indexmap::IndexMap;
use quotaline_core::{
    Adjustment, Amount, Charge, Counter, CounterKey, Feedback, Limit, Receipt, Role, Ruling,
};
use quotaline_core::{Span, Standing, Time};
use smallvec::SmallVec;

use crate::Snapshot;

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// Charges of one call, taken all or nothing. If the call is `denied` already, only those are
    /// applied that a denial does not stop.
    Claim {
        charges: SmallVec<[Charge; 1]>,
        denied: bool,
    },
    /// Quota for calls that have yet to come.
    Lease {
        key: CounterKey,
        limit: Limit,
        want: Amount,
        life: Span,
    },
    Adjust {
        key: CounterKey,
        limit: Limit,
        receipt: Receipt,
        adjustment: Adjustment,
    },
    Adapt {
        key: CounterKey,
        limit: Limit,
        feedback: Feedback,
    },
}

impl Op {
    /// A measure of the work that it is for the store.
    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Claim { charges, .. } => charges.len(),
            _ => 1,
        }
    }
}

/// What became of one charge of a claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ruled {
    pub standing: Standing,
    pub receipt: Option<Receipt>,
}

pub(crate) type Rulings = SmallVec<[Ruled; 1]>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Claim(Rulings),
    Lease(Option<Receipt>),
    Adjust,
}

/// Operations to run in order, and the counters that they touch.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    counters: IndexMap<CounterKey, Limit, foldhash::fast::RandomState>,
    ops: Vec<Op>,
}

impl Batch {
    pub(crate) fn with_capacity(ops: usize) -> Self {
        Self {
            counters: IndexMap::with_capacity_and_hasher(ops, Default::default()),
            ops: Vec::with_capacity(ops),
        }
    }

    pub fn push(&mut self, op: Op) {
        let mut touch = |key: &CounterKey, limit: &Limit| {
            self.counters.entry(*key).or_insert_with(|| limit.clone());
        };
        match &op {
            Op::Claim { charges, .. } => charges.iter().for_each(|charge| touch(&charge.key, &charge.limit)),
            Op::Lease { key, limit, .. } | Op::Adjust { key, limit, .. } | Op::Adapt { key, limit, .. } => {
                touch(key, limit)
            }
        }
        self.ops.push(op);
    }

    pub fn ops(&self) -> &[Op] {
        &self.ops
    }

    /// Each counter once, with the first limit that names it.
    pub fn counters(&self) -> impl ExactSizeIterator<Item = (&CounterKey, &Limit)> {
        self.counters.iter()
    }

    /// Where among [`Self::counters`] the key of one of the operations stands.
    pub(crate) fn position(&self, key: &CounterKey) -> usize {
        self.counters.get_index_of(key).expect("push lists the counters of every operation")
    }

    /// Runs the operations on the snapshot's counters, and gives one outcome for each.
    pub fn play(&self, snapshot: &mut Snapshot) -> Vec<Outcome> {
        let (now, counters) = (snapshot.now, &mut snapshot.counters[..]);
        for (counter, limit) in counters.iter_mut().zip(self.counters.values()) {
            counter.rewind(limit, now);
        }
        let play = |op: &Op| match op {
            Op::Claim { charges, denied } => Outcome::Claim(self.claim(charges, *denied, counters, now)),
            Op::Lease { key, limit, want, life } => {
                Outcome::Lease(counters[self.position(key)].lease(limit, *want, now, *life))
            }
            Op::Adjust { key, limit, receipt, adjustment } => {
                counters[self.position(key)].adjust(limit, *receipt, *adjustment, now);
                Outcome::Adjust
            }
            Op::Adapt { key, limit, feedback } => {
                counters[self.position(key)].adapt(limit, *feedback, now);
                Outcome::Adjust
            }
        };
        self.ops.iter().map(play).collect()
    }

    fn claim(&self, charges: &[Charge], denied: bool, counters: &mut [Counter], now: Time) -> Rulings {
        let mut ruling = Ruling::default();
        if denied {
            ruling.refuse(Role::Required);
        }
        let look = |(index, charge): (usize, &Charge)| {
            let (position, need) = (self.position(&charge.key), charge.need(&charges[..index]));
            let unmet = (!counters[position].fits(charge, need, now)).then_some(need);
            if unmet.is_some() {
                ruling.refuse(charge.role);
            }
            (position, unmet)
        };
        let looks: SmallVec<[_; 4]> = charges.iter().enumerate().map(look).collect();
        let rule = |(charge, (position, unmet)): (&Charge, (usize, Option<Amount>))| {
            let counter = &mut counters[position];
            let receipt = if ruling.applies(charge) { counter.apply(charge, now) } else { None };
            Ruled { standing: counter.standing(&charge.limit, unmet, now), receipt }
        };
        charges.iter().zip(looks).map(rule).collect()
    }
}
