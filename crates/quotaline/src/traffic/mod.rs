//! What the admin calls know of this replica's decisions: its busiest keys, who calls what, and violations.
//!
//! Keys and usage come from a sample, so that a call that is not drawn costs one random number. Violations
//! are counted one by one, under a lock that belongs to the thread. All of it is bounded, and a decision
//! waits for none of it.

mod fold;
mod kept_call;
mod sampler;
mod tally;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use quotaline_core::{Basis, OnStoreFailure, Verdict};
use quotaline_policy::{Call, Domain, Plan, value_text};
use quotaline_records::Denials;
use tokio::time::Instant;

pub use self::fold::{Fold, Offence};
pub use self::kept_call::KeptCall;
use self::sampler::Sampler;
pub use self::tally::{Counts, Tally};
use crate::limiter::Applied;

/// Ends a value that was cut. Alone, it stands for values that found no room.
pub const ELLIPSIS: &str = "…";
const MAX_VALUE_BYTES: usize = 128;
const MAX_VALUES_IN_A_KEY: usize = 8;
const MAX_KEYS_IN_A_CALL: usize = 16;
/// More than the samplers draw between two calls of [`Traffic::tallies`].
const QUEUE: usize = 8192;
/// Threads beyond this many share them.
const FOLDS: usize = 64;

/// One counter of one policy.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub domain: String,
    pub policy: String,
    pub values: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Visit {
    pub domain: String,
    pub tenant: String,
    pub endpoint: String,
}

struct Sample {
    /// The calls that it stands for.
    weight: u64,
    denied: bool,
    /// Each with whether it denied the call.
    keys: Vec<(Key, bool)>,
    visit: Option<Visit>,
}

pub struct Tallies {
    pub keys: Tally<Key>,
    pub visits: Tally<Visit>,
    samples: Receiver<Sample>,
    updated: Instant,
}

/// A cache line of its own, so that threads do not slow each other.
#[derive(Default)]
#[repr(align(128))]
struct ThreadFold(Mutex<Fold>);

pub struct Traffic {
    /// Apart, so that a few denials are not lost among many allowed calls.
    allowed: Sampler,
    denied: Sampler,
    samples: SyncSender<Sample>,
    tallies: Mutex<Tallies>,
    folds: Box<[ThreadFold]>,
}

impl Traffic {
    pub fn new(now: Instant) -> Self {
        let (sender, samples) = sync_channel(QUEUE);
        let keys = Tally::new(Duration::from_secs(5 * 60), 4_000, now);
        let visits = Tally::new(Duration::from_secs(60 * 60), 10_000, now);
        Self {
            allowed: Sampler::default(),
            denied: Sampler::default(),
            samples: sender,
            tallies: Mutex::new(Tallies { keys, visits, samples, updated: now }),
            folds: (0..FOLDS).map(|_| ThreadFold::default()).collect(),
        }
    }

    #[inline]
    pub fn note(&self, domain: &Domain, call: &Call, plan: &Plan, verdict: &Verdict) {
        let sampler = if verdict.allowed { &self.allowed } else { &self.denied };
        if let Some(weight) = sampler.draw() {
            // A full queue drops the sample.
            let _ = self.samples.try_send(Sample::new(domain, call, plan, verdict, weight));
        }
        if !verdict.allowed && domain.settings().tenant_attribute.is_some() {
            self.note_violation(domain, call, plan, verdict);
        }
    }

    fn note_violation(&self, domain: &Domain, call: &Call, plan: &Plan, verdict: &Verdict) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static FOLD: usize = THREADS.fetch_add(1, Ordering::Relaxed) % FOLDS);

        let Some((policy, denials)) = cause_of_denial(plan, verdict) else { return };
        domain.tenant_and_endpoint(call, |tenant, endpoint| {
            let [tenant, endpoint] = [tenant, endpoint].map(cut);
            let offence = Offence { domain: domain.name(), tenant, endpoint, policy };
            self.folds[FOLD.with(|index| *index)].0.lock().add(offence, denials);
        });
    }

    /// Brings them up to date, which can take milliseconds. Call it a few times a second.
    pub fn tallies(&self, now: Instant) -> MutexGuard<'_, Tallies> {
        let mut guard = self.tallies.lock();
        let Tallies { keys, visits, samples, updated } = &mut *guard;
        let elapsed = now.saturating_duration_since(*updated);
        *updated += elapsed;
        self.allowed.rest(elapsed);
        self.denied.rest(elapsed);
        keys.advance(now);
        visits.advance(now);
        for sample in samples.try_iter().take(QUEUE) {
            let counts = |denied| Counts { calls: sample.weight, denied: u64::from(denied) * sample.weight };
            sample.keys.into_iter().for_each(|(key, denied)| keys.add(key, counts(denied)));
            sample.visit.into_iter().for_each(|visit| visits.add(visit, counts(sample.denied)));
        }
        guard
    }

    /// The violations since the last call. They have no times yet.
    pub fn take_violations(&self) -> Vec<Fold> {
        let taken = self.folds.iter().filter_map(|ThreadFold(fold)| {
            let empty = Fold::default();
            Some(std::mem::replace(&mut *fold.lock(), empty)).filter(|fold| !fold.is_empty())
        });
        taken.collect()
    }
}

impl Sample {
    #[cold]
    fn new(domain: &Domain, call: &Call, plan: &Plan, verdict: &Verdict, weight: u64) -> Self {
        let denied = !verdict.allowed;
        let key = |policy: &[u8], values: &[(String, String)]| Key {
            domain: domain.name().into(),
            policy: String::from_utf8_lossy(policy).into(),
            values: Vec::from_iter(
                values.iter().take(MAX_VALUES_IN_A_KEY).map(|(name, value)| (shown(name), shown(value))),
            ),
        };
        let mut keys = Vec::from_iter(plan.action.map(|it| (key(&it.label.policy, &[]), denied)));
        // A call that was cut to be kept can, rarely, be planned otherwise than it was.
        let values = domain.counter_values(call).ok().filter(|values| values.len() == plan.charges.len());
        for (applied, values) in Applied::all(plan, verdict).zip(values.unwrap_or_default()) {
            let key = key(&applied.label.policy, &values);
            let denies = denied && applied.standing.exceeded && !applied.label.shadow;
            match keys.iter().position(|(known, _)| *known == key) {
                Some(index) => keys[index].1 |= denies,
                None if keys.len() < MAX_KEYS_IN_A_CALL => keys.push((key, denies)),
                None => {}
            }
        }
        let visit = domain.tenant_and_endpoint(call, |tenant, endpoint| Visit {
            domain: domain.name().into(),
            tenant: shown_value(tenant),
            endpoint: shown_value(endpoint),
        });
        Self { weight, denied, keys, visit }
    }
}

/// `None` for a denial that is not the caller's doing, such as one for want of the store.
fn cause_of_denial<'o>(plan: &'o Plan, verdict: &'o Verdict) -> Option<(&'o [u8], Denials)> {
    let one = Denials { count: 1, ..Denials::default() };
    if let Some(action) = plan.action {
        return Some((&action.label.policy, one));
    }
    let fails_closed =
        |it: &Applied| verdict.basis == Basis::Degraded && it.charge.on_store_failure == OnStoreFailure::Deny;
    let exceeded = Applied::all(plan, verdict).filter(|it| it.standing.exceeded && !it.label.shadow);
    let Applied { limit, label, standing, .. } = Applied::tightest(exceeded.filter(|it| !fails_closed(it)))?;
    let (rate, period, used) = (limit.rate(), limit.period().into(), standing.used.get());
    Some((&label.policy, Denials { rate, period, used, ..one }))
}

/// Keeps one byte too many, by which [`shown`] knows that there was more.
fn cut(value: &[u8]) -> &[u8] {
    &value[..value.len().min(MAX_VALUE_BYTES + 1)]
}

/// The value of an attribute, which may be an anonymous caller's stand-in, as it is [`shown`].
pub fn shown_value(value: &[u8]) -> String {
    shown(value_text(cut(value)))
}

/// A caller's bytes as short text that any database takes.
pub fn shown(value: impl AsRef<[u8]>) -> String {
    let value = cut(value.as_ref());
    let mut text = String::from_utf8_lossy(value).replace('\0', "\u{fffd}");
    if value.len() > MAX_VALUE_BYTES {
        text.truncate(text.floor_char_boundary(MAX_VALUE_BYTES - ELLIPSIS.len()));
        text += ELLIPSIS;
    }
    text
}
