//! Quota taken from the store ahead of the calls that will spend it.
//!
//! A lease is charged when it is granted, so it cannot take a limit over. It lives for a 64th of the
//! period, is as large as the demand of the last such time, and is renewed when a quarter of its amount
//! or of its life is left. At 4,000 calls a second on a one-minute limit, that is a lease of 2,000 about
//! three times a second. What is left at the end of its life goes back.

use quotaline_core::{Adjustment, Algorithm, Amount, Charge, CounterKey, Limit, Receipt, Span, Time};
use smallvec::SmallVec;

use crate::Op;

/// A limit up to this size is never leased, so none of it is ever out of another replica's reach.
const LARGEST_EXACT_LIMIT: Amount = Amount::new(1000);
const LONGEST_LIFE: Span = Span::from_millis(500);
/// A shorter lease would be over about when it arrived.
const SHORTEST_LIFE: Span = Span::from_millis(5);
/// With fewer calls in a life, a lease and its return cost the store as much as the calls would.
const BUSY_CALLS: u32 = 4;
/// How long to do without leases after a request went unanswered, or was answered too late.
const PAUSE: Span = Span::SECOND;

/// How long a lease on this limit lives, if it can be leased.
pub(crate) fn life(limit: &Limit) -> Option<Span> {
    let life = (limit.period() / Limit::SLOTS).min(LONGEST_LIFE);
    let large = limit.capacity() > LARGEST_EXACT_LIMIT && limit.rate() > LARGEST_EXACT_LIMIT.get() as f64;
    // A lease would run ahead of a warm-up, and on through a pause. Priorities each see another limit.
    let steady = limit.warm_up() == Span::ZERO && !limit.is_adaptive() && !limit.has_reserve();
    (large && steady && life >= SHORTEST_LIFE).then_some(life)
}

#[derive(Debug)]
pub(crate) struct Lease {
    limit: Limit,
    receipt: Receipt,
    left: Amount,
    /// By this replica's clock.
    ends: Time,
}

impl Lease {
    /// The life is timed from the send, so it is over here no later than the store reckons.
    pub fn new(limit: &Limit, receipt: Receipt, life: Span, sent: Time, granted: Time) -> Self {
        let life = match limit.algorithm() {
            Algorithm::FixedWindow | Algorithm::CalendarWindow(_) => life.min(receipt.dated - granted),
            Algorithm::SlidingWindow | Algorithm::TokenBucket { .. } => life,
        };
        Self { limit: limit.clone(), receipt, left: receipt.amount, ends: sent + life }
    }

    pub fn ends(&self) -> Time {
        self.ends
    }

    /// A lease that was granted under a more generous rule does not serve a stricter one.
    fn covers(&self, limit: &Limit, amount: Amount, now: Time) -> bool {
        now < self.ends
            && self.left >= amount
            && self.limit.capacity() <= limit.capacity()
            && self.limit.rate() <= limit.rate()
    }

    pub fn into_return(self, key: CounterKey) -> Op {
        Op::Adjust { key, limit: self.limit, receipt: self.receipt, adjustment: Adjustment::Less(self.left) }
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Demand {
    calls: u32,
    amount: Amount,
}

/// The leases on one counter, and the demand that sizes the next.
#[derive(Debug, Default)]
pub(crate) struct Leases {
    /// Oldest first. None is empty.
    held: SmallVec<[Lease; 2]>,
    counting_since: Time,
    demand: Demand,
    last_demand: Demand,
    ask_after: Time,
}

impl Leases {
    /// What the store counts as used, and no call has used yet.
    pub fn unspent(&self) -> Amount {
        self.held.iter().map(|lease| lease.left).sum()
    }

    pub fn cover(&self, limit: &Limit, need: Amount, now: Time) -> bool {
        self.held.iter().any(|lease| lease.covers(limit, need, now))
    }

    /// Spends from the oldest lease that can, and gives that lease's receipt.
    pub fn spend(&mut self, charge: &Charge, now: Time) -> Option<Receipt> {
        let index = self.held.iter().position(|lease| lease.covers(&charge.limit, charge.amount, now))?;
        let lease = &mut self.held[index];
        lease.left -= charge.amount;
        let receipt = lease.receipt;
        if lease.left.is_zero() {
            self.held.remove(index);
        }
        Some(receipt)
    }

    /// Undoes a spend, and says whether its lease was still here.
    pub fn unspend(&mut self, receipt: Receipt, amount: Amount) -> bool {
        let lease = self.held.iter_mut().find(|lease| lease.receipt == receipt);
        lease.map(|lease| lease.left += amount).is_some()
    }

    /// Notes a call, and says how much to ask for if it is time for another lease.
    pub fn note(&mut self, charge: &Charge, life: Span, now: Time) -> Option<Amount> {
        let counted_for = now - self.counting_since;
        if counted_for >= life {
            let last = std::mem::take(&mut self.demand);
            self.last_demand = if counted_for < life * 2 { last } else { Demand::default() };
            self.counting_since = now;
        }
        self.demand.calls = self.demand.calls.saturating_add(1);
        self.demand.amount += charge.amount;
        if now < self.ask_after || self.demand.calls.max(self.last_demand.calls) < BUSY_CALLS {
            return None;
        }
        let want = self.demand.amount.max(self.last_demand.amount).max(Amount::ONE);
        let lasting = |lease: &Lease| lease.covers(&charge.limit, lease.receipt.amount / 4, now + life / 4);
        if self.held.last().is_some_and(lasting) {
            return None;
        }
        self.ask_after = now + PAUSE;
        Some(want)
    }

    /// Takes the store's answer to a request.
    pub fn answered(&mut self, lease: Option<Lease>, life: Span, now: Time) {
        self.ask_after = match &lease {
            Some(lease) if lease.ends > now + life / 4 => now,
            // Cut short by the window's end, or by a slow store.
            Some(_) => now + (life * 8).min(PAUSE),
            None => now + life,
        };
        self.held.extend(lease);
    }

    /// Ends the leases that no longer serve `limit`.
    pub fn end_if_outdated(&mut self, limit: &Limit, now: Time) {
        for lease in self.held.iter_mut().filter(|lease| !lease.covers(limit, Amount::ZERO, now)) {
            lease.ends = lease.ends.min(now);
        }
    }

    /// Removes the leases that are over by `time`.
    pub fn take_ended(&mut self, time: Time) -> impl Iterator<Item = Lease> + use<> {
        let (ended, live): (SmallVec<[Lease; 2]>, _) =
            self.held.drain(..).partition(|lease| lease.ends <= time);
        self.held = live;
        ended.into_iter()
    }
}
