//! Puts new rules in force, and counts how that goes.

use std::sync::Arc;

use prometheus::{IntCounter, IntCounterVec, IntGauge, Opts};
use quotaline_policy::Rules;

use crate::limiter::Limiter;
use crate::server::Server;

/// Every source of rules reports here.
#[derive(Clone)]
pub struct RuleUpdates {
    limiter: Arc<Limiter>,
    successes: IntCounter,
    failures: IntCounter,
    stale: IntGauge,
}

impl RuleUpdates {
    pub(super) fn new(server: &Server) -> prometheus::Result<Self> {
        let reloads =
            IntCounterVec::new(Opts::new("quotaline_reloads_total", "Reloads of the rules"), &["result"])?;
        let stale = IntGauge::new("quotaline_rules_stale", "1 from a failed reload until one succeeds")?;
        server.registry().register(Box::new(reloads.clone()))?;
        server.registry().register(Box::new(stale.clone()))?;
        let [successes, failures] = ["success", "failure"].map(|result| reloads.with_label_values(&[result]));
        Ok(Self { limiter: Arc::clone(server.limiter()), successes, failures, stale })
    }

    pub fn apply(&self, rules: Rules) {
        self.limiter.set_rules(rules);
        self.stale.set(0);
        self.successes.inc();
    }

    /// Notes that new rules were not valid, so that the running ones stay.
    pub fn refuse(&self) {
        self.stale.set(1);
        self.failures.inc();
    }
}
