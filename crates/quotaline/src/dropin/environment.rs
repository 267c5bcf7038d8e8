//! The variables of envoyproxy/ratelimit, as settings. `docs/migration.md` lists them for users.

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderName;
use quotaline_policy::envoy::Options;

use super::door::Replies;
use super::redis;
use super::stats::{Mapper, Statsd};
use super::variables::Variables;
use super::xds::Subscription;
use crate::config::{Address, Listen, Log, LogFormat, LogLevel, Settings, StateDir, Tls, TlsFiles};

const BATCHED: &str = "Quotaline batches its calls to the store over one connection";
const STORE_DOWN: &str = "Quotaline starts, answers and stays healthy while the store is down";

/// Variables that change nothing here, by the start of their name, and why.
const IGNORED: [(&str, &str); 13] = [
    ("REDIS_PERSECOND", "all limits are counted in the store at REDIS_URL"),
    ("REDIS_POOL_", BATCHED),
    ("REDIS_PIPELINE_", BATCHED),
    ("REDIS_CLUSTER_PIPELINE_", BATCHED),
    ("REDIS_STARTUP_", STORE_DOWN),
    ("REDIS_HEALTH_CHECK_", STORE_DOWN),
    ("MEMCACHE_", "Quotaline does not use memcached"),
    ("LOCAL_CACHE_SIZE_IN_BYTES", "Quotaline always remembers denials"),
    ("EXPIRATION_JITTER_MAX_SECONDS", "counters expire with their window"),
    ("TRACING_", "Quotaline sends no traces"),
    (
        "GRPC_SERVER_TLS_CA_CERT",
        "as in envoyproxy/ratelimit, only GRPC_CLIENT_TLS_CACERT has clients checked",
    ),
    ("XDS_CLIENT_BACKOFF_RANDOM_FACTOR", "the pause doubles each time"),
    ("XDS_CLIENT_BACKOFF_JITTER", "the pause always has jitter"),
];

pub struct Environment {
    pub settings: Settings,
    pub options: Options,
    /// Without it, rules come from the folder in `settings`.
    pub xds: Option<Subscription>,
    pub starts_without_rules: bool,
    pub health_needs_a_domain: bool,
    pub replies: Replies,
    pub debug: Address,
    pub prometheus: Option<Prometheus>,
    pub statsd: Option<Statsd>,
}

pub struct Prometheus {
    pub address: Address,
    pub path: String,
    pub mapper: Mapper,
}

impl Environment {
    /// Good only if this adds no errors to `variables`.
    pub fn read(variables: &mut Variables) -> Self {
        for (prefix, reason) in IGNORED {
            variables.ignore(prefix, reason);
        }
        let uses_xds = variables.choice("CONFIG_TYPE", &[("FILE", false), ("GRPC_XDS_SOTW", true)]);
        let xds = uses_xds.unwrap_or(false).then(|| Subscription::read(variables));
        let has_stats = !variables.flag("DISABLE_STATS");
        Self {
            settings: Settings {
                listen: listen(variables),
                tls: Tls { admin: None, grpc: grpc_tls(variables), http: None },
                log: log(variables),
                valkey: redis::read(variables),
                rules: xds.is_none().then(|| rules_folder(variables)).into_iter().collect(),
                state_dir: StateDir::Off,
                ..Settings::default()
            },
            options: Options {
                merge_domains: variables.flag("MERGE_DOMAIN_CONFIG"),
                all_quotas: variables.flag("QUOTA_MODE"),
                calendar_months: variables.flag("USE_CALENDAR_MONTH_RATE_LIMIT"),
            },
            xds,
            starts_without_rules: variables.flag("FORCE_START_WITHOUT_INITIAL_CONFIG"),
            health_needs_a_domain: variables.flag("HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED"),
            replies: replies(variables),
            debug: address(variables, "DEBUG_HOST", "DEBUG_PORT", 6070),
            prometheus: (has_stats && variables.flag("USE_PROMETHEUS")).then(|| prometheus(variables)),
            statsd: statsd(variables).filter(|_| has_stats),
        }
    }
}

fn port(variables: &mut Variables, name: &str, default: u16) -> u16 {
    variables.parse(name, "a port from 0 to 65535").unwrap_or(default)
}

fn address(variables: &mut Variables, host: &str, port_name: &str, default_port: u16) -> Address {
    // To Go, 0.0.0.0 stands for IPv6 as well.
    let host = variables.text(host).filter(|host| host != "0.0.0.0").unwrap_or_default();
    Address::Tcp {
        host: host.trim_matches([' ', '[', ']']).into(),
        port: port(variables, port_name, default_port),
    }
}

fn listen(variables: &mut Variables) -> Listen {
    let usual = Listen::default();
    let age = variables.duration("GRPC_MAX_CONNECTION_AGE").unwrap_or(Duration::from_secs(86_400));
    let grace = variables.duration("GRPC_MAX_CONNECTION_AGE_GRACE").filter(|grace| !grace.is_zero());
    Listen {
        grpc: match variables.path("GRPC_UDS") {
            Some(path) => Address::Unix(path),
            None => address(variables, "GRPC_HOST", "GRPC_PORT", 8081),
        },
        http: address(variables, "HOST", "PORT", 8080),
        max_connection_age: Some(age).filter(|age| !age.is_zero()),
        shutdown_grace: grace.unwrap_or(usual.shutdown_grace),
        ..usual
    }
}

fn grpc_tls(variables: &mut Variables) -> Option<TlsFiles> {
    if !variables.flag("GRPC_SERVER_USE_TLS") {
        variables.ignore("GRPC_CLIENT_TLS_", "GRPC_SERVER_USE_TLS is not true, so no client is checked");
        return None;
    }
    let (client_ca, client_name) =
        (variables.path("GRPC_CLIENT_TLS_CACERT"), variables.text("GRPC_CLIENT_TLS_SAN"));
    if client_name.is_some() && client_ca.is_none() {
        variables
            .errors
            .push("GRPC_CLIENT_TLS_SAN needs GRPC_CLIENT_TLS_CACERT, or no client is checked".into());
    }
    let files = variables.path("GRPC_SERVER_TLS_CERT").zip(variables.path("GRPC_SERVER_TLS_KEY"));
    if files.is_none() {
        variables
            .errors
            .push("GRPC_SERVER_USE_TLS needs GRPC_SERVER_TLS_CERT and GRPC_SERVER_TLS_KEY".into());
    }
    files.map(|(cert, key)| TlsFiles { cert, key, client_ca, client_name })
}

fn log(variables: &mut Variables) -> Log {
    let levels = [
        ("panic", LogLevel::Error),
        ("fatal", LogLevel::Error),
        ("error", LogLevel::Error),
        ("warn", LogLevel::Warn),
        ("warning", LogLevel::Warn),
        ("info", LogLevel::Info),
        ("debug", LogLevel::Debug),
        ("trace", LogLevel::Trace),
    ];
    let is_json = variables.text_or("LOG_FORMAT", "").eq_ignore_ascii_case("json");
    Log {
        level: variables.choice("LOG_LEVEL", &levels).unwrap_or(LogLevel::Warn),
        format: if is_json { LogFormat::Json } else { LogFormat::Text },
    }
}

/// The parts are joined as text: one that starts with `/` does not start afresh.
fn rules_folder(variables: &Variables) -> PathBuf {
    let application = if variables.is_set_empty("RUNTIME_APPDIRECTORY") { "" } else { "config" };
    let parts = [
        variables.text_or("RUNTIME_ROOT", "/srv/runtime_data/current"),
        variables.text_or("RUNTIME_SUBDIRECTORY", ""),
        variables.text_or("RUNTIME_APPDIRECTORY", application),
    ];
    PathBuf::from(parts.join("/")).components().collect()
}

fn replies(variables: &mut Variables) -> Replies {
    let has_headers = variables.flag("LIMIT_RESPONSE_HEADERS_ENABLED");
    let headers = [
        ("LIMIT_LIMIT_HEADER", "RateLimit-Limit"),
        ("LIMIT_REMAINING_HEADER", "RateLimit-Remaining"),
        ("LIMIT_RESET_HEADER", "RateLimit-Reset"),
    ];
    let headers = headers.map(|(variable, default)| {
        let valid = |name: &str| name.parse::<HeaderName>().ok().map(|_| Bytes::from(name.to_owned()));
        variables.read(variable, "the name of a header", valid).unwrap_or(default.into())
    });
    Replies {
        headers: has_headers.then_some(headers),
        metadata: variables.flag("RESPONSE_DYNAMIC_METADATA"),
        shadow: variables.flag("SHADOW_MODE"),
        spares_other_descriptors: variables.flag("STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT"),
        near_ratio: variables.parse("NEAR_LIMIT_RATIO", "a number such as 0.8").unwrap_or(0.8),
    }
}

fn prometheus(variables: &mut Variables) -> Prometheus {
    let custom = variables.path("PROMETHEUS_MAPPER_YAML").and_then(|path| {
        // Envoy Gateway names a file that need not be there.
        let warn = |error| format!("PROMETHEUS_MAPPER_YAML has no effect: {}: {error}", path.display());
        Mapper::from_file(&path).map_err(|error| variables.warnings.push(warn(error))).ok()
    });
    let usual = Address::Tcp { host: String::new(), port: 9090 };
    Prometheus {
        address: variables.parse("PROMETHEUS_ADDR", "an address such as :9090").unwrap_or(usual),
        path: variables.text_or("PROMETHEUS_PATH", "/metrics"),
        mapper: custom
            .unwrap_or_else(|| Mapper::usual(variables.flag("PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS"))),
    }
}

fn statsd(variables: &mut Variables) -> Option<Statsd> {
    let is_dog = variables.flag("USE_DOG_STATSD");
    let interval = variables.duration("STATS_FLUSH_INTERVAL").unwrap_or(Duration::from_secs(10));
    (variables.flag_or("USE_STATSD", true) || is_dog).then(|| Statsd {
        host: variables.text_or("STATSD_HOST", "localhost"),
        port: port(variables, "STATSD_PORT", 8125),
        interval: interval.max(Duration::from_millis(10)),
        tags: variables.pairs("EXTRA_TAGS", ':'),
        mogrifiers: is_dog.then(|| Mapper::from_mogrifiers(variables)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Secret, ValkeyMode};

    /// From `NAME=value NAME=value`. This only reads: nothing listens or connects.
    fn read(text: &str) -> (Environment, Variables) {
        let pairs = text.split(' ').filter_map(|pair| pair.split_once('='));
        let mut variables = Variables::new(pairs.map(|(name, value)| (name.into(), value.into())));
        (Environment::read(&mut variables), variables)
    }

    #[test]
    fn the_defaults_are_those_of_envoyproxy_ratelimit() {
        let (Environment { settings, debug, statsd, prometheus, .. }, variables) = read("");
        assert_eq!(
            [settings.listen.grpc, settings.listen.http, debug].map(|it| it.to_string()),
            [":8081", ":8080", ":6070"]
        );
        assert_eq!(settings.listen.max_connection_age, Some(Duration::from_secs(86_400)));
        assert_eq!(settings.rules, [PathBuf::from("/srv/runtime_data/current/config")]);
        assert_eq!(settings.valkey.unwrap().url.expose(), "unix:///var/run/nutcracker/ratelimit.sock");
        assert_eq!((settings.log.level, settings.state_dir), (LogLevel::Warn, StateDir::Off));
        assert_eq!(statsd.map(|it| (it.host, it.port)), Some(("localhost".into(), 8125)));
        assert!(prometheus.is_none() && variables.errors.is_empty() && variables.warnings.is_empty());
    }

    #[test]
    fn values_are_read_as_go_reads_them() {
        let text = "RUNTIME_ROOT=/data/ RUNTIME_SUBDIRECTORY=/rl GRPC_MAX_CONNECTION_AGE=1h30m0.5s QUOTA_MODE=T HOST=::";
        let (Environment { settings, options, .. }, _) = read(text);
        assert_eq!(settings.rules, [PathBuf::from("/data/rl/config")]);
        assert_eq!(settings.listen.max_connection_age, Some(Duration::from_millis(5_400_500)));
        assert_eq!(settings.listen.http.to_string(), "[::]:8080");
        assert!(options.all_quotas);
    }

    #[test]
    fn every_redis_topology_has_its_settings() {
        for (text, url, mode, nodes) in [
            ("REDIS_SOCKET_TYPE=tcp REDIS_URL=a:1", "redis://a:1", ValkeyMode::Single, ""),
            ("REDIS_URL=redis://u:p,q@a:1/2 REDIS_TLS=true", "rediss://u:p,q@a:1/2", ValkeyMode::Single, ""),
            ("REDIS_SOCKET_TYPE=unix REDIS_URL=/run/a#b", "unix:///run/a%23b", ValkeyMode::Single, ""),
            (
                "REDIS_TYPE=CLUSTER REDIS_URL=a:1,redis://:p@b:2,[::1]:3",
                "redis://a:1",
                ValkeyMode::Cluster,
                "b:2[::1]:3",
            ),
            ("REDIS_TYPE=sentinel REDIS_URL=main,a:1,b:2", "redis://a:1", ValkeyMode::Sentinel, "b:2"),
        ] {
            let valkey = read(text).0.settings.valkey.expect(text);
            let got: String = valkey.nodes.iter().map(ToString::to_string).collect();
            assert_eq!((valkey.url.expose(), valkey.mode, got.as_str()), (url, mode, nodes));
        }
        let valkey = read("REDIS_AUTH=ann:a:b REDIS_SENTINEL_AUTH=c CACHE_KEY_PREFIX=team_")
            .0
            .settings
            .valkey
            .unwrap();
        assert_eq!((valkey.username.as_deref(), valkey.password), (Some("ann"), Some(Secret::new("a:b"))));
        assert_eq!(
            (valkey.sentinel_password, valkey.key_prefix.as_str()),
            (Some(Secret::new("c")), "team_ql")
        );
    }

    #[test]
    fn what_cannot_be_honoured_is_an_error_if_ignoring_it_is_unsafe() {
        for (text, cause) in [
            ("BACKEND_TYPE=memcache", "cannot share counts"),
            ("SHADOW_MODE=yes", "SHADOW_MODE is \"yes\""),
            ("GRPC_PORT=tcp://10.0.0.1:80", "a port from"),
            ("CONFIG_TYPE=consul", "one of FILE, GRPC_XDS_SOTW"),
            ("GRPC_SERVER_USE_TLS=true", "needs GRPC_SERVER_TLS_CERT"),
            ("GRPC_SERVER_USE_TLS=true GRPC_CLIENT_TLS_SAN=envoy", "needs GRPC_CLIENT_TLS_CACERT"),
            ("REDIS_TYPE=sentinel REDIS_URL=a:1", "primary's name"),
            ("REDIS_TYPE=cluster REDIS_URL=a:1,redis://:hunter2@b", "must be host:port"),
            ("REDIS_TLS=true", "must be host:port"),
            ("REDIS_URL=a:1 REDIS_TLS=1 REDIS_TLS_CLIENT_KEY=k", "must be set together"),
        ] {
            let errors = read(text).1.errors.join("\n");
            assert!(errors.contains(cause) && !errors.contains("hunter2"), "{text}: {errors}");
        }
        let (_, variables) = read("REDIS_PERSECOND_AUTH=hunter2 TRACING_ENABLED=false MEMCACHE_SRV=a");
        assert!(variables.errors.is_empty());
        let warned: Vec<_> = variables
            .warnings
            .iter()
            .filter_map(|it| it.split_once(" has no effect"))
            .map(|it| it.0)
            .collect();
        assert_eq!(warned, ["REDIS_PERSECOND_AUTH", "MEMCACHE_SRV"]);
    }
}
