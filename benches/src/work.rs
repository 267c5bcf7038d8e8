//! What a server is asked to do in one round.

use std::fmt;
use std::time::Duration;

use clap::ValueEnum;

/// A protocol together with a format of rules.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Door {
    /// CheckLimit, with native policies.
    Check,
    /// ShouldRateLimit, with native policies.
    Envoy,
    /// CheckLimit, with rules in envoyproxy/ratelimit's format.
    CheckYaml,
    /// ShouldRateLimit, with rules in envoyproxy/ratelimit's format.
    EnvoyYaml,
    /// `POST /v1/check`, over HTTP/1.1.
    Json,
    /// Forward-auth over HTTP/1.1, with the user in a header.
    Auth,
    /// Forward-auth over HTTP/1.1, with the user in a JWT.
    AuthJwt,
}

impl Door {
    pub fn speaks_http(self) -> bool {
        matches!(self, Self::Json | Self::Auth | Self::AuthJwt)
    }

    pub fn speaks_envoy(self) -> bool {
        matches!(self, Self::Envoy | Self::EnvoyYaml)
    }

    pub fn reads_yaml(self) -> bool {
        matches!(self, Self::CheckYaml | Self::EnvoyYaml)
    }
}

impl fmt::Display for Door {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.to_possible_value().expect("no door is hidden").get_name())
    }
}

/// A limit for each value of one attribute.
#[derive(Clone, Copy)]
pub struct Rule {
    pub attribute: &'static str,
    /// A call's value is its key modulo this.
    pub values: u64,
    pub limit: u64,
    pub period: Duration,
    /// If unset, the format's default.
    pub algorithm: Option<&'static str>,
    /// Stays in memory even when there is a store.
    pub is_local: bool,
}

/// How each call's key is picked.
#[derive(Clone, Copy)]
pub enum Keys {
    Uniform(u64),
    /// With exponent 1.
    Zipf(u64),
    /// Never the same twice.
    New,
}

#[derive(Clone, Copy)]
pub enum Length {
    Time(Duration),
    Calls(u64),
}

/// What befalls the server once it has warmed up.
#[derive(Clone, Copy)]
pub enum Disturbance {
    PausedStore,
    ReloadEverySecond,
}

#[derive(Clone, Copy)]
pub struct Work {
    pub rules: &'static [Rule],
    /// If set, each of so many tenants has its own copy of the rules, and calls are spread over them.
    pub tenants: Option<u64>,
    pub keys: Keys,
    pub has_store: bool,
    /// If set, calls are BatchCheckLimit with so many requests.
    pub batch: Option<usize>,
    /// Calls a second. If unset, as many as the server answers.
    pub rate: Option<u32>,
    /// Whether it is for the HTTP doors, which take one rule, on `user`, and uniform keys.
    pub over_http: bool,
    pub connections: usize,
    /// The most calls in flight on each connection.
    pub streams: usize,
    pub timeout: Duration,
    pub length: Length,
    pub disturbance: Option<Disturbance>,
    /// Further calls, which wait for their turn all through the round.
    pub waiting: u64,
}

impl Work {
    /// Whether the door's protocol and format can express this work.
    pub fn fits(&self, door: Door) -> bool {
        let needs_native = self.rules.iter().any(|rule| rule.is_local || rule.algorithm.is_some());
        let needs_check = self.waiting > 0 && door != Door::Check;
        self.over_http == door.speaks_http()
            && !(needs_check
                || needs_native && door.reads_yaml()
                || self.batch.is_some() && door.speaks_envoy())
    }

    /// The same calls, one at a time, for a server that has no store and no rules.
    pub fn for_baseline(self) -> Self {
        match self.batch {
            Some(_) => Self { batch: None, streams: Self::USUAL.streams, ..self }.for_baseline(),
            None => Self { has_store: false, disturbance: None, ..self },
        }
    }

    /// What scenarios start from.
    pub const USUAL: Self = Self {
        rules: &[],
        tenants: None,
        keys: Keys::New,
        has_store: false,
        batch: None,
        rate: None,
        over_http: false,
        connections: 4,
        streams: 32,
        timeout: Duration::from_secs(5),
        length: Length::Time(Duration::from_secs(3)),
        disturbance: None,
        waiting: 0,
    };
}
