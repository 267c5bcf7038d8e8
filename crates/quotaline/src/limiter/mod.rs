//! The one way to an answer, which every door takes: rules, then engine, then metrics.

mod gate;
mod outcome;
mod pacing;
mod snapshot;
mod witness;

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use quotaline_engine::Engine;
use quotaline_policy::{Change, LayeredRules, PolicyDef, Rules};
use tracing::warn;

use crate::metrics::Metrics;
pub use outcome::{Applied, Outcome};
pub use pacing::{Applicant, Wishes};
pub use snapshot::{Begun, Door, Question, Refusal, Snapshot};

/// Holds the rules in force: the files' and, over them, the run-time policies.
///
/// Calls in flight finish under the rules that they began with. Usage, metrics and activation gates carry
/// over. A change may compile a whole domain, so it must not be made on a thread that serves calls.
pub struct Limiter {
    current: Arc<ArcSwap<Snapshot>>,
    /// Each snapshot inherits from the one before, so they are made one at a time.
    replacing: Mutex<()>,
}

impl Limiter {
    pub fn new(rules: Rules, engine: Engine, metrics: Arc<Metrics>) -> Self {
        let current = Arc::new_cyclic(|current| {
            ArcSwap::from_pointee(
                Snapshot::empty(engine, metrics, current.clone()).with_rules(LayeredRules::new(rules)),
            )
        });
        Self { current, replacing: Mutex::default() }
    }

    /// What decides a call that starts now. It stays as it is while the call holds it.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.current.load_full()
    }

    /// Replaces the files' rules.
    pub fn set_rules(&self, rules: Rules) {
        self.update(|layers| layers.with_files(rules));
    }

    /// Puts and deletes run-time policies, all at once. [`LayeredRules::check`] tells beforehand whether
    /// any would be set aside.
    pub fn change_policies(&self, changes: &[Change]) {
        self.update(|layers| layers.changed(changes));
    }

    /// Replaces all run-time policies.
    pub fn set_policies(&self, policies: Vec<PolicyDef>) {
        self.update(|layers| layers.with_run_time(policies));
    }

    fn update(&self, change: impl FnOnce(&LayeredRules) -> LayeredRules) {
        let _replacing = self.replacing.lock();
        let old = self.snapshot();
        let layers = change(old.layers());
        log_set_aside(old.layers(), &layers);
        self.current.store(Arc::new(old.with_rules(layers)));
        retire(old);
    }
}

fn log_set_aside(before: &LayeredRules, after: &LayeredRules) {
    const MOST_LOGGED: usize = 20;
    let mut newly = after.set_aside().filter(|(it, _)| before.problem(&it.domain, &it.name).is_none());
    for (policy, problems) in newly.by_ref().take(MOST_LOGGED) {
        warn!("The run-time policy {:?} of {:?} is set aside: {problems}", policy.name, policy.domain);
    }
    if newly.next().is_some() {
        warn!("In all, {} run-time policies are set aside", after.set_aside_count());
    }
}

/// Freeing a large domain takes long, so it is not left to the last call that holds it.
fn retire(snapshot: Arc<Snapshot>) {
    const GRACE: Duration = Duration::from_millis(50);
    const LARGE: usize = 1000;
    if snapshot.rules().domains().any(|domain| domain.policy_count() > LARGE) {
        // Without a thread, the snapshot is dropped here.
        let _ = thread::Builder::new().name("retire".into()).spawn(move || {
            thread::sleep(GRACE);
            drop(snapshot);
        });
    }
}
