//! What a replica keeps of one counter.

use quotaline_core::{Adjustment, Amount, Charge, Counter, Effect, Limit, Span, Time};

use crate::clock::Moment;
use crate::debt::Debt;
use crate::lease::Leases;

/// How long the store's word on a counter is good enough to deny a call. A flood on a spent counter
/// then costs the store ten reads a second, and a refund or reset shows within this time.
const DENIAL_MEMORY: Span = Span::from_millis(100);
/// A copy outlasts its usage by this much, so that an empty counter's denials and leases have a home.
const COPY_LINGERS: Span = Span::SECOND;

#[derive(Debug)]
pub(crate) struct Slot {
    /// A local counter itself. For a shared one, a copy as the store last showed it, dated by the
    /// store's clock, plus what the fallback has admitted since.
    pub counter: Counter,
    /// When it can be forgotten.
    pub idle_at: Time,
    /// When the store last showed it.
    pub synced_at: Time,
    /// How often it has, wrapping.
    pub syncs: u16,
    /// The share of the limit in use when it last changed.
    pub spent: f32,
    /// Whether it is worth saving across a restart.
    pub durable: bool,
    /// Few counters have any of this, and every counter pays for the space.
    extras: Option<Box<Extras>>,
}

#[derive(Debug, Default)]
struct Extras {
    leases: Leases,
    debt: Option<Debt>,
}

impl Slot {
    pub fn new(counter: Counter) -> Self {
        Self {
            counter,
            idle_at: Time::EPOCH,
            synced_at: Time::EPOCH,
            syncs: 0,
            spent: 0.0,
            durable: false,
            extras: None,
        }
    }

    /// Brings up to date what the table goes by, after the counter has changed.
    pub fn changed(&mut self, limit: &Limit, now: Moment) {
        let used = self.counter.used(limit, now.counter);
        // A large limit with one unit left must not round up to spent.
        self.spent = match used {
            Amount::ZERO => 0.0,
            _ if used >= limit.capacity() => 1.0,
            _ => (used.get() as f32 / limit.capacity().get() as f32).min(1.0 - f32::EPSILON),
        };
        self.idle_at = self.idle_at.max(now.to_local(self.counter.empty_at(limit)));
    }

    /// Replaces the copy with the store's counter, and adds what the store has yet to hear of.
    pub fn sync(&mut self, counter: Counter, limit: &Limit, now: Moment) {
        self.counter = counter;
        for item in self.debt().map(|debt| debt.items(now)).unwrap_or_default() {
            self.counter.adjust(limit, item, Adjustment::More(item.amount), now.counter);
        }
        self.synced_at = now.local;
        self.syncs = self.syncs.wrapping_add(1);
        self.idle_at = now.local + COPY_LINGERS;
        self.changed(limit, now);
    }

    pub fn synced_within(&self, span: Span, now: Time) -> bool {
        now < self.synced_at + span
    }

    pub fn is_fresh(&self, now: Time) -> bool {
        self.synced_within(DENIAL_MEMORY, now)
    }

    /// Whether the store has just shown too little free, even with this replica's own leases returned.
    /// It goes by the latest that the store's clock can read, or it would deny a call that has waited
    /// just as long as it was told to.
    pub fn remembers_denial(&self, charge: &Charge, need: Amount, now: Time, store_time: Time) -> bool {
        charge.effect == Effect::Take
            && self.is_fresh(now)
            && !self.counter.fits(charge, need - self.unspent(), store_time)
    }

    /// Whether the store knows all that this slot does.
    pub fn is_plain_copy(&self) -> bool {
        self.synced_at > Time::EPOCH && self.debt().is_none()
    }

    pub fn leases(&self) -> Option<&Leases> {
        self.extras.as_ref().map(|extras| &extras.leases)
    }

    pub fn leases_mut(&mut self) -> Option<&mut Leases> {
        self.extras.as_mut().map(|extras| &mut extras.leases)
    }

    pub fn start_leasing(&mut self) -> &mut Leases {
        &mut self.extras.get_or_insert_default().leases
    }

    pub fn unspent(&self) -> Amount {
        self.leases().map_or(Amount::ZERO, Leases::unspent)
    }

    fn debt(&self) -> Option<&Debt> {
        self.extras.as_ref()?.debt.as_ref()
    }

    pub fn start_debt(&mut self, limit: &Limit, now: Moment) -> &mut Debt {
        let debt = self.extras.get_or_insert_default().debt.get_or_insert_with(|| Debt::new(limit, now));
        debt.follow_clock(now);
        debt
    }

    pub fn debt_mut(&mut self) -> Option<&mut Debt> {
        self.extras.as_mut()?.debt.as_mut()
    }

    pub fn take_debt(&mut self) -> Option<Debt> {
        self.extras.as_mut()?.debt.take()
    }
}
