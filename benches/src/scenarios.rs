//! The rows of the benchmark.

use std::time::Duration;

use crate::work::{Disturbance, Keys, Length, Rule, Work};

pub struct Scenario {
    pub name: &'static str,
    pub about: &'static str,
    pub work: Work,
    pub against: Against,
    pub figure: Figure,
    pub target: &'static str,
}

/// What Quotaline takes turns with.
#[derive(Clone, Copy)]
pub enum Against {
    Baseline,
    /// Quotaline itself, with less to do.
    Quotaline(Work),
    /// Quotaline itself, with the same work through CheckLimit.
    Grpc,
    Nothing,
}

/// The figure that a scenario is judged by.
#[derive(Clone, Copy)]
pub enum Figure {
    Rate,
    P99,
    LongestWait,
    ProcessBytes,
    StoreBytes,
    /// All of the server's memory, at the end of the round.
    Resident,
}

const MILLION: u64 = 1_000_000;

/// A limit that no round reaches, so that every call is charged.
const AMPLE: u64 = 100 * MILLION;

const fn per(attribute: &'static str, limit: u64) -> Rule {
    Rule {
        attribute,
        values: u64::MAX,
        limit,
        period: Duration::from_secs(60),
        algorithm: None,
        is_local: false,
    }
}

const fn lasting(algorithm: &'static str, period: Duration) -> Rule {
    Rule { period, algorithm: Some(algorithm), ..per("user", 100) }
}

/// So that no counter expires while a million are made.
const DAY: Duration = Duration::from_secs(86_400);
/// The same, but too short to be saved to disk.
const HALF_AN_HOUR: Duration = Duration::from_secs(1_800);

const fn seconds(seconds: u64) -> Length {
    Length::Time(Duration::from_secs(seconds))
}

/// At a fixed rate, calls must not have to queue for a stream.
const fn at(rate: u32, work: Work) -> Work {
    Work { rate: Some(rate), streams: 200, ..work }
}

const MEMORY: Work = Work { rules: &[per("user", AMPLE)], keys: Keys::Uniform(10_000), ..Work::USUAL };
const BUSY: Work = Work { keys: Keys::Uniform(30), has_store: true, ..MEMORY };
const NEW_IN_MEMORY: Work = Work { rules: &[per("user", 100)], keys: Keys::New, ..Work::USUAL };
const NEW: Work = Work { has_store: true, ..NEW_IN_MEMORY };
const HTTP: Work = Work { over_http: true, keys: Keys::Uniform(1_000), ..MEMORY };
const MANY_POLICIES: Work = Work { tenants: Some(10_000), ..MEMORY };
const CROWDED: Work = Work { waiting: 50_000, ..MEMORY };

const fn speed(name: &'static str, about: &'static str, target: &'static str, work: Work) -> Scenario {
    Scenario { name, about, work, against: Against::Baseline, figure: Figure::Rate, target }
}

const fn size(name: &'static str, about: &'static str, target: &'static str, work: Work) -> Scenario {
    let figure = if work.has_store { Figure::StoreBytes } else { Figure::ProcessBytes };
    let work = Work { length: Length::Calls(MILLION), ..work };
    Scenario { name, about, work, against: Against::Nothing, figure, target }
}

impl Scenario {
    const fn judged_by(self, figure: Figure) -> Self {
        Self { figure, ..self }
    }

    const fn against(self, against: Against) -> Self {
        Self { against, ..self }
    }
}

pub const SCENARIOS: &[Scenario] = &[
    speed("memory", "In memory, 10,000 keys", "1.0x", MEMORY),
    speed(
        "stacked",
        "In memory, limits on a million users, their 1,000 organisations and the site",
        "0.8x",
        Work {
            rules: &[
                per("user", AMPLE),
                Rule { values: 1_000, ..per("org", AMPLE) },
                Rule { values: 1, ..per("site", AMPLE) },
            ],
            keys: Keys::Uniform(MILLION),
            ..MEMORY
        },
    ),
    speed(
        "stacked-wide",
        "In memory, limits on three attributes with a million values each",
        "0.8x",
        Work {
            rules: &[per("user", AMPLE), per("device", AMPLE), per("session", AMPLE)],
            keys: Keys::Uniform(MILLION),
            ..MEMORY
        },
    ),
    speed("busy", "Shared, 30 busy counters", "0.95x", BUSY),
    speed(
        "spent",
        "Shared, a flood on one counter with a limit of 1,000",
        "0.95x",
        Work { rules: &[per("user", 1_000)], keys: Keys::Uniform(1), ..BUSY },
    ),
    speed(
        "zipf",
        "Shared, Zipf over 100,000 keys with a limit of 5,000",
        "0.6x",
        Work { rules: &[per("user", 5_000)], keys: Keys::Zipf(100_000), ..BUSY },
    ),
    speed("new", "Shared, every key new", "0.5x", NEW),
    speed("batch", "In memory, 100 requests a batch", "5x", Work { batch: Some(100), streams: 4, ..MEMORY }),
    speed(
        "http",
        "HTTP/1.1 against gRPC, each on 128 connections with one call in flight, as gateways use them",
        "0.5x",
        Work { connections: 128, streams: 1, ..HTTP },
    )
    .against(Against::Grpc),
    speed(
        "http-piped",
        "Pipelined HTTP/1.1 against gRPC, each on 4 connections with 32 calls in flight",
        "0.5x",
        HTTP,
    )
    .against(Against::Grpc),
    speed("latency", "p99 in memory at 20,000 calls a second", "1.25x, 1 ms", at(20_000, MEMORY))
        .judged_by(Figure::P99),
    speed("latency-new", "p99 with new shared keys at 20,000 calls a second", "10 ms", at(20_000, NEW))
        .judged_by(Figure::P99),
    speed(
        "sustained",
        "100,000 calls a second for 30 s, a local limit stacked on 30 busy shared counters",
        "100000/s",
        Work {
            rules: &[per("user", AMPLE), Rule { values: 1, is_local: true, ..per("site", AMPLE) }],
            length: seconds(30),
            ..at(100_000, BUSY)
        },
    )
    .against(Against::Nothing),
    size(
        "size",
        "Bytes in the process for each of a million counters",
        "160 B",
        Work { rules: &[lasting("sliding-window", HALF_AN_HOUR)], ..NEW_IN_MEMORY },
    ),
    size(
        "size-fixed",
        "Bytes in Valkey for each of a million fixed windows",
        "80 B",
        Work { rules: &[lasting("fixed-window", DAY)], ..NEW },
    ),
    size(
        "size-sliding",
        "Bytes in Valkey for each of a million sliding windows",
        "100 B",
        Work { rules: &[lasting("sliding-window", DAY)], ..NEW },
    ),
    speed("policies", "10,000 policies against 10", "0.9x", MANY_POLICIES)
        .against(Against::Quotaline(Work { tenants: Some(10), ..MEMORY })),
    speed("keys", "100,000 keys against 10,000", "0.8x", Work { keys: Keys::Uniform(100_000), ..MEMORY })
        .against(Against::Quotaline(MEMORY)),
    speed("connections", "40 connections against 4", "0.8x", Work { connections: 40, ..MEMORY })
        .against(Against::Quotaline(MEMORY)),
    speed("waiting", "With 50,000 calls waiting against none", "0.9x", CROWDED)
        .against(Against::Quotaline(MEMORY)),
    speed("waiting-size", "The server's memory with 50,000 calls waiting", "200 MB", CROWDED)
        .judged_by(Figure::Resident)
        .against(Against::Nothing),
    speed(
        "growth",
        "The longest wait while new keys come at 20,000 a second and, after a minute, expire",
        "5 ms",
        Work { length: seconds(75), ..at(20_000, NEW_IN_MEMORY) },
    )
    .judged_by(Figure::LongestWait),
    speed(
        "reload",
        "The longest wait while 10,000 policies are reloaded every second",
        "5 ms",
        Work { disturbance: Some(Disturbance::ReloadEverySecond), ..at(20_000, MANY_POLICIES) },
    )
    .judged_by(Figure::LongestWait),
    speed(
        "paused",
        "The longest wait with the store paused, for calls with a 20 ms deadline",
        "20 ms",
        Work {
            disturbance: Some(Disturbance::PausedStore),
            timeout: Duration::from_millis(20),
            ..at(5_000, NEW)
        },
    )
    .judged_by(Figure::LongestWait),
];
