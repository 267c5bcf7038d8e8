//! The statistics of envoyproxy/ratelimit, kept under its dotted names and handed to its sinks.

mod mapper;
mod prometheus;
mod statsd;

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::RwLock;
use regex::{Captures, Regex};

pub use self::mapper::Mapper;
pub use self::prometheus::exposition;
pub use self::statsd::Statsd;

/// Names that hold a caller's values. Beyond these, hits count under their rule's plain name.
const MAX_DETAILED_NAMES: usize = 10_000;
const MAX_DETAILED_NAME_BYTES: usize = 1024;
/// Plain names come from the rules, but pile up over reloads.
const MAX_NAMES: usize = 200_000;

const RESPONSE_TIME: &str = "ratelimit_server.ShouldRateLimit.response_time";
/// Prometheus's usual buckets, after three finer ones.
const BUCKETS_MS: [f64; 14] =
    [0.5, 1., 2.5, 5., 10., 25., 50., 100., 250., 500., 1000., 2500., 5000., 10_000.];

/// What one descriptor adds to each of [`Hits::NAMES`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Hits([u64; 6]);

impl Hits {
    const NAMES: [&str; 6] =
        ["total_hits", "within_limit", "near_limit", "over_limit", "shadow_mode", "domain_not_found"];
    pub const DOMAIN_NOT_FOUND: Self = Self([0, 0, 0, 0, 0, 1]);

    /// Splits `cost` by where it falls on a counter that stood at `before`.
    pub fn split(cost: u64, before: u64, limit: u64, near_ratio: f32, exceeded: bool, shadow: bool) -> Self {
        let after = before + cost;
        let near_from = ((limit as f32 * near_ratio) as u64).max(before);
        let near = after.min(limit).saturating_sub(near_from);
        // A fallback can deny what the counter has room for.
        let beyond = if after > limit { after - limit.max(before) } else { cost };
        let (within, over) = if exceeded { (0, beyond) } else { (cost, 0) };
        Self([cost, within, near, over, if shadow { over } else { 0 }, 0])
    }
}

#[derive(Clone, Copy)]
pub enum Event {
    ConfigLoadSuccess,
    ConfigLoadError,
    ServiceError,
    StoreError,
    GlobalShadowMode,
    Request,
}

impl Event {
    const NAMES: [&str; 6] = [
        "ratelimit.service.config_load_success",
        "ratelimit.service.config_load_error",
        "ratelimit.service.call.should_rate_limit.service_error",
        "ratelimit.service.call.should_rate_limit.redis_error",
        "ratelimit.service.global_shadow_mode",
        "ratelimit_server.ShouldRateLimit.total_requests",
    ];
}

#[derive(Default)]
struct Series {
    counts: [AtomicU64; 6],
    detailed: bool,
    /// Whether it was hit since the last sweep.
    fresh: AtomicBool,
}

impl Series {
    fn add(&self, hits: Hits) {
        for (count, more) in self.counts.iter().zip(hits.0).filter(|(_, more)| *more > 0) {
            count.fetch_add(more, Relaxed);
        }
        self.fresh.store(true, Relaxed);
    }
}

#[derive(Default)]
struct Table {
    series: HashMap<Box<[u8]>, Series>,
    detailed: usize,
}

impl Table {
    fn has_room(&self, detailed: bool) -> bool {
        self.series.len() < MAX_NAMES && !(detailed && self.detailed >= MAX_DETAILED_NAMES)
    }
}

/// The calls that took as long as one bucket holds.
#[derive(Clone, Copy, Default)]
struct Timings {
    calls: u64,
    micros: u64,
}

#[derive(Default)]
pub struct Stats {
    table: RwLock<Table>,
    events: [AtomicU64; 6],
    /// Calls and their microseconds, for each bucket and for what lies beyond the last.
    response_times: [(AtomicU64, AtomicU64); BUCKETS_MS.len() + 1],
}

impl Stats {
    pub fn count(&self, event: Event) {
        self.events[event as usize].fetch_add(1, Relaxed);
    }

    pub fn time(&self, taken: Duration) {
        let micros = taken.as_micros() as u64;
        let (calls, sum) = &self.response_times[BUCKETS_MS.partition_point(|ms| ms * 1000. < micros as f64)];
        calls.fetch_add(1, Relaxed);
        sum.fetch_add(micros, Relaxed);
    }

    /// Counts under `detailed` if there is such a name and room for it, else under `plain`.
    pub fn add(&self, plain: &[u8], detailed: Option<&[u8]>, hits: Hits) {
        let detailed = detailed.filter(|name| name.len() <= MAX_DETAILED_NAME_BYTES);
        if !detailed.is_some_and(|name| self.try_add(name, true, hits)) {
            self.try_add(plain, false, hits);
        }
    }

    fn try_add(&self, name: &[u8], detailed: bool, hits: Hits) -> bool {
        let table = self.table.read();
        if let Some(series) = table.series.get(name) {
            series.add(hits);
            return true;
        }
        if !table.has_room(detailed) {
            return false;
        }
        drop(table);
        let Table { series, detailed: detailed_names } = &mut *self.table.write();
        let fresh = || {
            *detailed_names += usize::from(detailed);
            Series { detailed, ..Series::default() }
        };
        series.entry(name.into()).or_insert_with(fresh).add(hits);
        true
    }

    /// Where room has run out, drops the names that were not hit since the last sweep.
    pub fn sweep(&self) {
        let mut table = self.table.write();
        let room = [table.has_room(false), table.has_room(true)];
        table
            .series
            .retain(|_, series| series.fresh.swap(false, Relaxed) || room[usize::from(series.detailed)]);
        table.detailed = table.series.values().filter(|series| series.detailed).count();
    }

    /// Every counter above zero, by its full name.
    pub fn counters(&self) -> BTreeMap<String, u64> {
        let read = |counts: &[AtomicU64; 6]| counts.each_ref().map(|count| count.load(Relaxed));
        let above_zero = |(_, count): &(&str, u64)| *count > 0;
        // Copied first, so that calls do not wait for the text to be made.
        let rules: Vec<_> = self
            .table
            .read()
            .series
            .iter()
            .map(|(name, series)| (name.clone(), read(&series.counts)))
            .collect();
        let events = Event::NAMES.into_iter().zip(read(&self.events)).filter(above_zero);
        let mut counters: BTreeMap<_, _> = events.map(|(name, count)| (name.to_owned(), count)).collect();
        for (name, counts) in rules {
            let name = sanitise(&String::from_utf8_lossy(&name));
            for (kind, count) in Hits::NAMES.into_iter().zip(counts).filter(above_zero) {
                let sum = counters.entry(format!("ratelimit.service.rate_limit.{name}.{kind}")).or_default();
                *sum = sum.saturating_add(count);
            }
        }
        counters
    }

    fn timings(&self) -> [Timings; BUCKETS_MS.len() + 1] {
        let times = self.response_times.each_ref();
        times.map(|(calls, micros)| Timings { calls: calls.load(Relaxed), micros: micros.load(Relaxed) })
    }
}

/// Keeps a caller's text from ending a StatsD line, and an IPv4 address from making four levels.
fn sanitise(name: &str) -> String {
    static IPV4: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[0-9]{1,3}(\.[0-9]{1,3}){3}").expect("a valid regex"));
    let name = name.replace(|letter: char| matches!(letter, ':' | '|') || letter.is_control(), "_");
    IPV4.replace_all(&name, |address: &Captures| address[0].replace('.', "_")).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: Hits = Hits([1, 0, 0, 0, 0, 0]);

    #[test]
    fn a_cost_is_split_at_the_near_mark_and_at_the_limit() {
        for (cost, before, exceeded, want) in [
            // total, within, near, over; a limit of 10 is near above 8
            (3, 5, false, [3, 3, 0, 0]),
            (3, 6, false, [3, 3, 1, 0]),
            (1, 9, false, [1, 1, 1, 0]),
            (7, 6, true, [7, 0, 2, 3]),
            (2, 10, true, [2, 0, 0, 2]),
            (2, 15, true, [2, 0, 0, 2]),
            (2, 0, true, [2, 0, 0, 2]),
        ] {
            assert_eq!(
                Hits::split(cost, before, 10, 0.8, exceeded, false).0[..4],
                want,
                "{cost} on {before}"
            );
        }
    }

    #[test]
    fn a_flood_of_values_falls_back_to_the_plain_name_until_idle_ones_are_swept() {
        let stats = Stats::default();
        let hit = |user: usize| stats.add(b"d.user", Some(format!("d.user_{user}").as_bytes()), ONE);
        (0..MAX_DETAILED_NAMES + 7).for_each(hit);
        assert_eq!(stats.counters().len(), MAX_DETAILED_NAMES + 1);

        stats.sweep();
        hit(3);
        stats.sweep();
        hit(99_999);
        let name = |rule| format!("ratelimit.service.rate_limit.d.{rule}.total_hits");
        assert_eq!(
            stats.counters(),
            [(name("user"), 7), (name("user_3"), 2), (name("user_99999"), 1)].into()
        );
    }

    #[test]
    fn values_stay_inside_their_name() {
        assert_eq!(sanitise("d.ip_10.0.0.1.path_a:1|c\nb"), "d.ip_10_0_0_1.path_a_1_c_b");
    }
}
