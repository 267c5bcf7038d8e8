//! The one way to an answer, which every door takes: rules, then engine, then metrics.

mod gate;
mod outcome;
mod pacing;
mod snapshot;

use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use quotaline_engine::Engine;
use quotaline_policy::Rules;

use crate::metrics::Metrics;
pub use outcome::{Applied, Outcome};
pub use pacing::{Applicant, Wishes};
pub use snapshot::{Begun, Door, Question, Refusal, Snapshot};

/// Holds the rules in force.
pub struct Limiter {
    current: Arc<ArcSwap<Snapshot>>,
    /// Each snapshot inherits from the one before, so they are made one at a time.
    replacing: Mutex<()>,
}

impl Limiter {
    pub fn new(rules: Rules, engine: Engine, metrics: Arc<Metrics>) -> Self {
        let current = Arc::new_cyclic(|current| {
            ArcSwap::from_pointee(Snapshot::empty(engine, metrics, current.clone()).with_rules(rules))
        });
        Self { current, replacing: Mutex::default() }
    }

    /// What decides a call that starts now. It stays as it is while the call holds it.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.current.load_full()
    }

    /// Calls in flight finish under the old rules. Usage, metrics and activation gates carry over.
    pub fn set_rules(&self, rules: Rules) {
        let _replacing = self.replacing.lock();
        self.current.store(Arc::new(self.snapshot().with_rules(rules)));
    }
}
