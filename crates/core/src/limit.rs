//! How much may be used, and how use is forgotten.

use std::sync::Arc;

use crate::{Amount, Calendar, Priority, Reserve, Span, Time};

#[derive(Clone, Debug, PartialEq)]
pub enum Algorithm {
    /// At most the capacity in any span as long as the period.
    SlidingWindow,
    /// At most the capacity in each period, counted from the Unix epoch.
    FixedWindow,
    /// A fixed window that follows the calendar.
    CalendarWindow(Arc<Calendar>),
    /// The capacity is the burst, and `refill` units come back in each period.
    TokenBucket { refill: f64 },
}

/// A limit travels with each charge and is never stored, so usage survives a change of capacity.
#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    algorithm: Algorithm,
    capacity: Amount,
    period: Span,
    tag: u64,
    warm_up: Span,
    floor: f64,
    // Every charge copies its limit, so these four are kept to one word together.
    in_flight: bool,
    /// 0 is none.
    target_latency_micros: u32,
    reserve: Reserve,
    priority: Priority,
}

impl Limit {
    pub const MAX_CAPACITY: Amount = Amount::new(1_000_000_000_000_000);
    pub const MIN_PERIOD: Span = Span::from_millis(10);
    pub const MAX_TARGET_LATENCY: Span = Span::HOUR;
    /// A sliding window merges the charges that expire in the same one of this many parts of its period.
    pub const SLOTS: u64 = 64;

    pub fn sliding_window(capacity: Amount, period: Span) -> Self {
        Self::new(Algorithm::SlidingWindow, capacity, period)
    }

    pub fn fixed_window(capacity: Amount, period: Span) -> Self {
        Self::new(Algorithm::FixedWindow, capacity, period)
    }

    pub fn calendar_window(capacity: Amount, calendar: Calendar) -> Self {
        let period = calendar.nominal_period();
        Self::new(Algorithm::CalendarWindow(Arc::new(calendar)), capacity, period)
    }

    /// `refill` must be finite and not negative.
    pub fn token_bucket(refill: f64, period: Span, burst: Amount) -> Self {
        Self::new(Algorithm::TokenBucket { refill }, burst, period)
    }

    /// At most `capacity` held at once. A hold that is never settled ends after `ttl`.
    pub fn in_flight(capacity: Amount, ttl: Span) -> Self {
        let window = Self::sliding_window(capacity, ttl);
        // Apart from the counter of a rate limit with the same period.
        Self { in_flight: true, tag: !window.tag, ..window }
    }

    /// A new or long-idle bucket starts at a third of its rate, and reaches the whole over this time.
    pub fn with_warm_up(self, warm_up: Span) -> Self {
        Self { warm_up, ..self }
    }

    /// Feedback may lower a bucket's rate, as far as this share of it.
    pub fn with_floor(self, share: f64) -> Self {
        Self { floor: share.clamp(1e-9, 1.0), ..self }
    }

    /// A reported response time above this lowers an adaptive bucket's rate.
    pub fn with_target_latency(self, target: Span) -> Self {
        Self { target_latency_micros: target.min(Self::MAX_TARGET_LATENCY).micros() as u32, ..self }
    }

    pub fn with_reserve(self, reserve: Reserve) -> Self {
        Self { reserve, ..self }
    }

    /// Lowers the capacity of a whole limit to what a call of this priority may use.
    #[inline]
    pub fn narrow_to(&mut self, priority: Priority) {
        if self.has_reserve() {
            let withheld = self.reserve.withheld(self.capacity, priority);
            if !withheld.is_zero() {
                (self.capacity, self.priority) = (self.capacity - withheld, priority);
            }
        }
    }

    /// The same counter under another capacity.
    pub fn with_capacity(self, capacity: Amount) -> Self {
        Self { capacity: capacity.min(Self::MAX_CAPACITY), ..self }
    }

    fn new(algorithm: Algorithm, capacity: Amount, period: Span) -> Self {
        let period = period.max(Self::MIN_PERIOD);
        // Part of the stored format: a change here would orphan every counter in Valkey.
        let mut identity = blake3::Hasher::new();
        identity.update(&period.micros().to_le_bytes());
        match &algorithm {
            Algorithm::SlidingWindow => identity.update(b"s"),
            Algorithm::FixedWindow => identity.update(b"f"),
            Algorithm::TokenBucket { .. } => identity.update(b"b"),
            Algorithm::CalendarWindow(calendar) => identity
                .update(b"c")
                .update(&calendar.count.to_le_bytes())
                .update(calendar.zone.iana_name().unwrap_or_default().as_bytes()),
        };
        let mut tag = [0; 8];
        tag.copy_from_slice(&identity.finalize().as_bytes()[..8]);
        let (capacity, tag) = (capacity.min(Self::MAX_CAPACITY), u64::from_le_bytes(tag));
        Self {
            algorithm,
            capacity,
            period,
            tag,
            warm_up: Span::ZERO,
            floor: 1.0,
            in_flight: false,
            target_latency_micros: 0,
            reserve: Reserve::default(),
            priority: Priority::High,
        }
    }

    pub fn algorithm(&self) -> &Algorithm {
        &self.algorithm
    }

    /// The most that can be in use at once: a window's N, or a bucket's burst.
    pub fn capacity(&self) -> Amount {
        self.capacity
    }

    /// For a calendar window, its nominal length.
    pub fn period(&self) -> Span {
        self.period
    }

    /// What is allowed in each period in the long run.
    pub fn rate(&self) -> f64 {
        match self.algorithm {
            Algorithm::TokenBucket { refill } => refill,
            _ => self.capacity.get() as f64,
        }
    }

    pub fn is_bucket(&self) -> bool {
        matches!(self.algorithm, Algorithm::TokenBucket { .. })
    }

    pub fn is_in_flight(&self) -> bool {
        self.in_flight
    }

    pub fn warm_up(&self) -> Span {
        self.warm_up
    }

    /// The least share of its rate that feedback can leave a bucket.
    pub fn floor(&self) -> f64 {
        self.floor
    }

    pub fn is_adaptive(&self) -> bool {
        self.floor < 1.0
    }

    pub fn target_latency(&self) -> Option<Span> {
        (self.target_latency_micros > 0).then_some(Span::from_micros(self.target_latency_micros.into()))
    }

    pub fn reserve(&self) -> Reserve {
        self.reserve
    }

    pub fn has_reserve(&self) -> bool {
        self.reserve != Reserve::default()
    }

    /// The priority that it was narrowed to. A whole limit is high.
    pub fn priority(&self) -> Priority {
        self.priority
    }

    /// Whether a call may reserve what is yet to come back. A lower priority may not: its turns would
    /// fill the bucket, and with it the share that it must leave alone.
    pub fn has_turns(&self) -> bool {
        self.is_bucket() && self.priority == Priority::High
    }

    /// Whether the two count the same thing, and differ at most in how much they allow.
    pub fn shares_counter_with(&self, other: &Self) -> bool {
        self.tag == other.tag
    }

    pub(crate) fn tag(&self) -> u64 {
        self.tag
    }

    /// The end of the fixed window that holds `now`, if this limit has such windows.
    pub fn window_end(&self, now: Time) -> Option<Time> {
        match &self.algorithm {
            Algorithm::FixedWindow => {
                Some(now - Span::from_micros(now.micros() % self.period.micros()) + self.period)
            }
            Algorithm::CalendarWindow(calendar) => Some(calendar.boundary(now, 1)),
            Algorithm::SlidingWindow | Algorithm::TokenBucket { .. } => None,
        }
    }
}
