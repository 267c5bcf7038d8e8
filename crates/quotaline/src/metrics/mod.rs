//! What `/metrics` shows. `docs/metrics.md` describes it for users.
//!
//! A call only adds to counts that were looked up when the rules loaded. Names and labels are put to
//! them at scrape time.

mod calls;
mod engine;
mod pacing;
mod peaks;
mod scraped;

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
};
use quotaline_engine::Engine;
use quotaline_policy::{Domain, Rules};

use crate::limiter::Door;
use crate::traffic::Traffic;
use crate::transport::grpc::Timing;
use calls::Series;
pub use calls::{DomainMetrics, DomainReading, PolicyReading};
use pacing::PacingMetrics;
use scraped::Scraped;

/// An answer from memory takes microseconds, Envoy gives up at 20 ms, and the store's timeout is 500.
const DURATION_BUCKETS: [f64; 16] =
    [5e-6, 1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.02, 0.05, 0.1, 0.25, 1.0];

/// In the order of [`Door`]'s variants.
const DOORS: [&str; 7] = ["check", "batch", "envoy", "auth", "quota", "settle", "report"];

pub struct Metrics {
    /// Set where the admin calls need to know more of each call than its counts.
    pub traffic: OnceLock<Arc<Traffic>>,
    registry: Registry,
    series: Arc<Mutex<Series>>,
    doors: [DoorMetrics; DOORS.len()],
    connections: IntGaugeVec,
    pub pacing: PacingMetrics,
}

struct DoorMetrics {
    duration: Histogram,
    unknown_domain: IntCounter,
    invalid: IntCounter,
}

impl Metrics {
    pub fn new(engine: Engine) -> prometheus::Result<Self> {
        let help = "Time from a request's arrival to its answer.";
        let options = HistogramOpts::new("quotaline_request_duration_seconds", help);
        let durations = HistogramVec::new(options.buckets(DURATION_BUCKETS.into()), &["door"])?;
        let options = Opts::new("quotaline_refused_calls_total", "Calls that could not be decided.");
        let refusals = IntCounterVec::new(options, &["door", "reason"])?;
        let connections =
            IntGaugeVec::new(Opts::new("quotaline_connections", "Open connections."), &["listener"])?;
        let doors = DOORS.map(|door| DoorMetrics {
            duration: durations.with_label_values(&[door]),
            unknown_domain: refusals.with_label_values(&[door, "unknown_domain"]),
            invalid: refusals.with_label_values(&[door, "invalid"]),
        });
        let series = Arc::<Mutex<Series>>::default();
        let scraped = Arc::clone(&series);

        let registry = Registry::new();
        let pacing = PacingMetrics::new(&registry, engine.clone())?;
        registry.register(Box::new(durations))?;
        registry.register(Box::new(refusals))?;
        registry.register(Box::new(connections.clone()))?;
        registry.register(Box::new(Scraped::new(calls::FAMILIES, move || scraped.lock().clone())?))?;
        registry.register(Box::new(Scraped::new(engine::FAMILIES, move || engine.stats())?))?;
        Ok(Self { traffic: OnceLock::new(), registry, series, doors, pacing, connections })
    }

    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// Each domain's counts. Those of the last rules carry on, or are dropped if `rules` have no use for them.
    pub fn resolve(&self, rules: &Rules) -> Vec<(Arc<Domain>, DomainMetrics)> {
        self.series.lock().resolve(rules)
    }

    /// The counts of calls, by domain and policy in alphabetical order.
    pub fn read_calls(&self) -> Vec<DomainReading> {
        let series = self.series.lock().clone();
        series.read()
    }

    pub fn connections(&self, listener: &str) -> IntGauge {
        self.connections.with_label_values(&[listener])
    }

    pub fn count_unknown_domain(&self, door: Door) {
        self.doors[door as usize].unknown_domain.inc();
    }

    pub fn count_invalid(&self, door: Door) {
        self.doors[door as usize].invalid.inc();
    }

    /// Notes that a request has its answer.
    pub fn time_request(&self, door: Door, timing: Timing) {
        self.doors[door as usize].duration.observe(timing.arrived.elapsed().as_secs_f64());
    }
}
