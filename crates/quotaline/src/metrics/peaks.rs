//! The most that any counter of a shadow policy has held, from which a limit can be chosen.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;
use quotaline_core::{Amount, Limit};

/// Edits of a policy, and Envoy's callers, can bring ever new limits. Past this the oldest is forgotten.
const MAX_LIMITS: usize = 32;

#[derive(Debug, Default)]
pub struct Peaks(RwLock<Vec<(Limit, AtomicU64)>>);

pub struct Peak {
    pub limit: Limit,
    pub used: u64,
}

impl Peaks {
    /// Like usage itself, a peak survives a change of capacity.
    pub fn note(&self, limit: &Limit, used: Amount) {
        let is_same =
            |known: &Limit| known.shares_counter_with(limit) && known.capacity() == limit.capacity();
        if let Some((_, peak)) = self.0.read().iter().find(|(known, _)| is_same(known)) {
            peak.fetch_max(used.get(), Relaxed);
            return;
        }
        let mut peaks = self.0.write();
        if let Some((known, peak)) = peaks.iter_mut().find(|(known, _)| known.shares_counter_with(limit)) {
            known.clone_from(limit);
            peak.fetch_max(used.get(), Relaxed);
            return;
        }
        if peaks.len() == MAX_LIMITS {
            peaks.remove(0);
        }
        peaks.push((limit.clone(), used.get().into()));
    }

    pub fn read(&self) -> Vec<Peak> {
        self.0
            .read()
            .iter()
            .map(|(limit, used)| Peak { limit: limit.clone(), used: used.load(Relaxed) })
            .collect()
    }
}
