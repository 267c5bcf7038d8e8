//! What the loads of the rules mean for health and statistics.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use quotaline_policy::Rules;
use tokio::sync::watch;

use super::stats::{Event, Stats};

pub struct Health {
    has_rules: AtomicBool,
    needs_a_domain: bool,
    ready: watch::Sender<bool>,
    stats: Arc<Stats>,
}

impl Health {
    /// `ready` is the server's readiness, which from here on depends on the rules.
    pub fn new(
        ready: watch::Sender<bool>,
        ready_at_once: bool,
        needs_a_domain: bool,
        stats: Arc<Stats>,
    ) -> Self {
        ready.send_replace(ready_at_once && !needs_a_domain);
        Self { has_rules: AtomicBool::new(false), needs_a_domain, ready, stats }
    }

    /// Whether any load has succeeded, even one without a domain.
    pub fn has_rules(&self) -> bool {
        self.has_rules.load(Acquire)
    }

    pub fn is_ready(&self) -> bool {
        *self.ready.borrow()
    }

    /// `rules` are in force by now. `None` is a load that failed.
    pub fn note_load(&self, rules: Option<&Rules>) {
        let Some(rules) = rules else { return self.stats.count(Event::ConfigLoadError) };
        self.has_rules.store(true, Release);
        self.ready.send_replace(!self.needs_a_domain || rules.domains().next().is_some());
        self.stats.count(Event::ConfigLoadSuccess);
    }
}
