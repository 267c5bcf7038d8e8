//! Puts new rules in force, and counts how that goes.

use std::sync::{Arc, OnceLock};

use prometheus::{IntCounter, IntCounterVec, IntGauge, Opts};
use quotaline_policy::Rules;

use crate::limiter::Limiter;
use crate::server::Server;

type Observer = Box<dyn Fn(Option<&Rules>) + Send + Sync>;

/// Every source of rules reports here.
#[derive(Clone)]
pub struct RuleUpdates {
    limiter: Arc<Limiter>,
    successes: IntCounter,
    failures: IntCounter,
    stale: IntGauge,
    observer: Arc<OnceLock<Observer>>,
}

impl RuleUpdates {
    pub(super) fn new(server: &Server) -> prometheus::Result<Self> {
        let reloads =
            IntCounterVec::new(Opts::new("quotaline_reloads_total", "Reloads of the rules"), &["result"])?;
        let stale = IntGauge::new("quotaline_rules_stale", "1 from a failed reload until one succeeds")?;
        server.registry().register(Box::new(reloads.clone()))?;
        server.registry().register(Box::new(stale.clone()))?;
        let [successes, failures] = ["success", "failure"].map(|result| reloads.with_label_values(&[result]));
        Ok(Self {
            limiter: Arc::clone(server.limiter()),
            successes,
            failures,
            stale,
            observer: Arc::default(),
        })
    }

    /// The one observer is told of rules once they are in force, and of `None` when some are refused.
    pub fn observe(&self, observer: impl Fn(Option<&Rules>) + Send + Sync + 'static) {
        self.observer.get_or_init(|| Box::new(observer));
    }

    /// Whether the latest rules were refused.
    pub fn is_stale(&self) -> bool {
        self.stale.get() == 1
    }

    pub fn apply(&self, rules: Rules) {
        self.limiter.set_rules(rules);
        self.stale.set(0);
        self.successes.inc();
        self.observer.get().inspect(|observer| observer(Some(self.limiter.snapshot().rules())));
    }

    /// Notes that new rules were not valid, so that the running ones stay.
    pub fn refuse(&self) {
        self.stale.set(1);
        self.failures.inc();
        self.observer.get().inspect(|observer| observer(None));
    }
}
