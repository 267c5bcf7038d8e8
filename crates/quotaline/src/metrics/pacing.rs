//! Metrics of waits, holds and feedback.

use prometheus::{Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry};
use quotaline_core::{Signal, Span};
use quotaline_engine::{Admission, Engine, Queues, SettleError, Settled};

use super::scraped::{Family, Scraped};

const WAIT_BUCKETS: [f64; 13] = [0.0, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0];

const QUEUES: &[Family<Queues>] = &[
    Family {
        name: "quotaline_waiting_calls",
        help: "Calls that wait for their turn.",
        labels: &[],
        read: |queues, emit| emit(&[], queues.calls as u64),
    },
    Family {
        name: "quotaline_deepest_queue",
        help: "The most calls that wait for one counter.",
        labels: &[],
        read: |queues, emit| emit(&[], queues.deepest as u64),
    },
];

pub struct PacingMetrics {
    wait_time: Histogram,
    waits: [IntCounter; 3],
    settlements: [IntCounter; 4],
    feedback: [IntCounter; 3],
    pub unheld: IntCounter,
}

impl PacingMetrics {
    pub fn new(registry: &Registry, engine: Engine) -> prometheus::Result<Self> {
        let options =
            HistogramOpts::new("quotaline_wait_seconds", "How long allowed calls with a max_wait waited.");
        let wait_time = Histogram::with_opts(options.buckets(WAIT_BUCKETS.into()))?;
        let help = "Calls without a hold that came under a limit on calls in flight.";
        let unheld = IntCounter::new("quotaline_unheld_calls_total", help)?;
        registry.register(Box::new(wait_time.clone()))?;
        registry.register(Box::new(unheld.clone()))?;
        registry.register(Box::new(Scraped::new(QUEUES, move || engine.queues())?))?;
        let family = |name, help, label| {
            let counters = IntCounterVec::new(Opts::new(name, help), &[label])?;
            registry.register(Box::new(counters.clone()))?;
            prometheus::Result::Ok(move |value: &str| counters.with_label_values(&[value]))
        };
        let waits = family("quotaline_waits_total", "Calls with a max_wait.", "outcome")?;
        let settlements = family("quotaline_settlements_total", "Calls of Settle.", "outcome")?;
        let feedback = family("quotaline_feedback_total", "Reports to adaptive limits.", "signal")?;
        Ok(Self {
            wait_time,
            waits: ["immediate", "delayed", "denied"].map(waits),
            settlements: ["settled", "repeated", "unknown", "unavailable"].map(settlements),
            feedback: ["steady", "slower", "faster"].map(feedback),
            unheld,
        })
    }

    pub fn count_wait(&self, Admission { verdict, waited, .. }: &Admission) {
        let [immediate, delayed, denied] = &self.waits;
        if !verdict.allowed {
            return denied.inc();
        }
        if *waited == Span::ZERO { immediate } else { delayed }.inc();
        self.wait_time.observe(std::time::Duration::from(*waited).as_secs_f64());
    }

    pub fn count_settlement(&self, outcome: Result<Settled, SettleError>) {
        let [settled, repeated, unknown, unavailable] = &self.settlements;
        match outcome {
            Ok(Settled::Now) => settled.inc(),
            Ok(Settled::Before) => repeated.inc(),
            Err(SettleError::Unknown) => unknown.inc(),
            Err(SettleError::StoreDown) => unavailable.inc(),
        }
    }

    pub fn count_feedback(&self, signal: Signal) {
        self.feedback[signal as usize].inc();
    }
}
