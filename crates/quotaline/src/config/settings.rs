//! Every setting, with its default. `docs/configuration.md` describes them for users.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use super::{Address, Admin, Secret};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub listen: Listen,
    pub tls: Tls,
    pub admin: Admin,
    pub log: Log,
    pub counters: Counters,
    pub pacing: Pacing,
    pub telemetry: super::Telemetry,
    /// Without it, this process does all the counting.
    pub valkey: Option<Valkey>,
    /// Files and folders of rules, beside those of the main file.
    pub rules: Vec<PathBuf>,
    pub state_dir: StateDir,
    /// `None` is one for each available core.
    pub threads: Option<NonZeroUsize>,
}

impl Settings {
    pub fn thread_count(&self) -> usize {
        self.threads.or(std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Listen {
    pub grpc: Address,
    pub http: Address,
    /// For each listener.
    pub max_connections: usize,
    /// A connection this old is retired gracefully, so that new replicas get load. `None` is never.
    pub max_connection_age: Option<Duration>,
    /// How long calls are still accepted after readiness has dropped, while load balancers take notice.
    pub drain_delay: Duration,
    /// How long calls in flight then have to finish.
    pub shutdown_grace: Duration,
}

impl Default for Listen {
    fn default() -> Self {
        Self {
            grpc: Address::loopback(8081),
            http: Address::loopback(8080),
            max_connections: 10_000,
            max_connection_age: Some(Duration::from_secs(600)),
            drain_delay: Duration::ZERO,
            shutdown_grace: Duration::from_secs(10),
        }
    }
}

/// A listener without files speaks plain text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tls {
    pub grpc: Option<TlsFiles>,
    pub http: Option<TlsFiles>,
    pub admin: Option<TlsFiles>,
}

/// PEM files.
#[derive(Clone, Debug, PartialEq)]
pub struct TlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// If set, a client must show a certificate that one of these authorities signed.
    pub client_ca: Option<PathBuf>,
    /// If set, that certificate must be valid for this DNS name or IP address.
    pub client_name: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Log {
    pub level: LogLevel,
    pub format: LogFormat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
    Trace,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Counters {
    /// The most that this process keeps in memory.
    pub max: usize,
}

impl Default for Counters {
    fn default() -> Self {
        Self { max: 2_000_000 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pacing {
    /// The most calls that wait for their turn at once.
    pub max_waiting: usize,
    /// How long the ticket of a hold can be settled.
    pub ticket_ttl: Duration,
}

impl Default for Pacing {
    fn default() -> Self {
        let quotaline_engine::Settings { max_waiting, ticket_ttl, .. } = Default::default();
        Self { max_waiting, ticket_ttl }
    }
}

/// Where records are kept, and where counters are saved when there is no Valkey.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum StateDir {
    /// The platform's usual place. If that cannot be used, the server runs without saving.
    #[default]
    Usual,
    /// If this cannot be used, the server does not start.
    Given(PathBuf),
    Off,
}

/// Passwords given as files have been read.
#[derive(Clone, Debug, PartialEq)]
pub struct Valkey {
    pub url: Secret,
    pub mode: ValkeyMode,
    /// Further cluster seeds or sentinels, as `host:port`.
    pub nodes: Vec<Address>,
    pub sentinel_master: Option<String>,
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub sentinel_username: Option<String>,
    pub sentinel_password: Option<Secret>,
    pub tls_ca: Option<PathBuf>,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    /// The server's certificate must be signed as usual, but may be for any name.
    pub tls_any_host_name: bool,
    pub key_prefix: String,
    pub timeout: Duration,
    pub failure_threshold: NonZeroU32,
    pub open_time: Duration,
    pub probe_timeout: Duration,
}

impl Valkey {
    /// One node at `url`, with every other setting at its default.
    pub fn new(url: Secret) -> Self {
        Self {
            url,
            mode: ValkeyMode::default(),
            nodes: Vec::new(),
            sentinel_master: None,
            username: None,
            password: None,
            sentinel_username: None,
            sentinel_password: None,
            tls_ca: None,
            tls_cert: None,
            tls_key: None,
            tls_any_host_name: false,
            key_prefix: "ql".into(),
            timeout: Duration::from_millis(500),
            failure_threshold: const { NonZeroU32::new(5).unwrap() },
            open_time: Duration::from_secs(1),
            probe_timeout: Duration::from_secs(1),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ValkeyMode {
    #[default]
    Single,
    Sentinel,
    Cluster,
}
