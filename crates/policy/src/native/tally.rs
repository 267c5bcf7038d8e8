//! What a domain has to know of its policies as a whole, kept as counts so that one can leave.

use std::collections::BTreeMap;

use quotaline_core::OnStoreFailure;

use super::policy::Policy;

#[derive(Clone, Debug, Default)]
pub(super) struct Tally {
    pub shadows: isize,
    pub splits: isize,
    /// Only those that a policy uses.
    pub cost_keys: BTreeMap<String, isize>,
}

impl Tally {
    /// `step` is 1 for a policy that comes, and -1 for one that goes.
    pub fn count(&mut self, policy: &Policy, step: isize) {
        self.shadows += step * isize::from(policy.shadow);
        self.splits += step * isize::from(policy.counting.on_store_failure == OnStoreFailure::Split);
        if let Some(key) = &policy.counting.cost_key {
            let users = self.cost_keys.entry(key.clone()).or_default();
            *users += step;
            if *users == 0 {
                self.cost_keys.remove(key);
            }
        }
    }
}
