//! The binary under the name `ratelimit`, and calls and answers in short notation.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::process::Command;

use quotaline_proto::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use quotaline_proto::rls::{RateLimitRequest, RateLimitResponse};
use tempfile::TempDir;

use crate::common::*;

/// Where a [`Ratelimit`] reads its rules, below its working directory.
pub const RULES_FOLDER: &str = "data/ratelimit/config";

pub const FIVE_A_DAY: &str =
    "domain: d\ndescriptors: [{key: user, rate_limit: {unit: day, requests_per_unit: 5}}]\n";

pub fn fixture(name: &str) -> String {
    std::fs::read_to_string(shipped("tests/fixtures/envoy-ratelimit").join(name)).unwrap()
}

/// Every longer window of this format ends on the hour too.
pub async fn clear_of_the_hour() {
    clear_of_window_edge(HOUR, 2 * MINUTE).await;
}

/// `quotaline serve --rules`.
pub fn serving(rules: &str) -> ReplicaBuilder {
    Replica::with("").file("rules.yaml", rules).flag("--rules", "rules.yaml")
}

pub struct Ratelimit {
    pub replica: Replica,
    debug: Port,
    prometheus: Port,
}

/// Its defaults listen everywhere and call a store and StatsD, so this starts from loopback and neither.
#[must_use]
pub struct RatelimitBuilder {
    variables: BTreeMap<String, String>,
    directory: TempDir,
}

impl Ratelimit {
    pub fn bare() -> RatelimitBuilder {
        RatelimitBuilder { variables: BTreeMap::new(), directory: TempDir::new().unwrap() }
            .env("HOST=127.0.0.1 GRPC_HOST=127.0.0.1 DEBUG_HOST=127.0.0.1 USE_STATSD=false BACKEND_TYPE=memory")
            .env("RUNTIME_ROOT=data RUNTIME_SUBDIRECTORY=ratelimit QUOTALINE_THREADS=2")
    }

    pub fn with(rules: &str) -> RatelimitBuilder {
        Self::bare().file(&format!("{RULES_FOLDER}/rules"), rules)
    }

    pub async fn debug_page(&self, path: &str) -> HttpReply {
        HttpRequest::get(self.debug.address(), path).send().await
    }

    pub async fn scrape(&self, path: &str) -> HttpReply {
        HttpRequest::get(self.prometheus.address(), path).send().await
    }

    pub async fn json(&self, body: &str) -> HttpReply {
        HttpRequest::post(self.replica.http(), "/json", body.to_owned()).send().await
    }

    pub async fn health(&self) -> u16 {
        self.replica.get("/healthcheck").await.status
    }
}

impl RatelimitBuilder {
    /// From `NAME=value NAME=value`.
    pub fn env(mut self, pairs: &str) -> Self {
        let pairs = pairs.split_whitespace().map(|pair| pair.split_once('=').expect("NAME=value"));
        self.variables.extend(pairs.map(|(name, value)| (name.into(), value.into())));
        self
    }

    /// `url` must name a store of this test.
    pub fn redis(mut self, url: impl ToString) -> Self {
        self.variables.remove("BACKEND_TYPE");
        self.env(&format!("REDIS_SOCKET_TYPE=tcp REDIS_TIMEOUT=30s REDIS_URL={}", url.to_string()))
    }

    pub fn file(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.directory.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
        self
    }

    pub fn directory(&self) -> &std::path::Path {
        self.directory.path()
    }

    #[track_caller]
    pub fn start(self) -> Ratelimit {
        let has_prometheus = self.variables.contains_key("USE_PROMETHEUS");
        let mut ratelimit = self.spawn();
        ratelimit.replica.wait_until_listening();
        let last = if has_prometheus { &ratelimit.prometheus } else { &ratelimit.debug };
        wait_for("the last port", || last.is_listening().then_some(()));
        ratelimit
    }

    pub fn spawn(self) -> Ratelimit {
        let [grpc, http, debug, prometheus] = [(); 4].map(|()| Port::reserve());
        let [grpc_port, port, debug_port] = [&grpc, &http, &debug].map(Port::number);
        let Self { variables, directory } = self.env(&format!(
            "GRPC_PORT={grpc_port} PORT={port} DEBUG_PORT={debug_port} PROMETHEUS_ADDR={prometheus}"
        ));
        let mut command = Command::new(BINARY);
        command.arg0("/bin/ratelimit").env_clear().envs(variables).current_dir(&directory);
        // Where `scripts/coverage` collects its counts.
        command.envs(std::env::vars_os().filter(|(name, _)| name == "LLVM_PROFILE_FILE"));
        Ratelimit {
            replica: Replica::from_parts(Process::spawn(command), grpc, http, directory),
            debug,
            prometheus,
        }
    }
}

/// From `DOMAIN a=1,b=2 c=3`, with a descriptor for each word. `^5` after one is its cost, `^-5` a refund.
pub fn request(call: &str) -> RateLimitRequest {
    let read = |word: &str| {
        let (entries, hits) =
            word.split_once('^').map_or((word, None), |(entries, hits)| (entries, Some(hits)));
        let entries: Vec<_> =
            entries.split(',').map(|entry| entry.split_once('=').expect("key=value")).collect();
        RateLimitDescriptor {
            hits_addend: hits.map(|hits| hits.trim_start_matches('-').parse().unwrap()),
            is_negative_hits: hits.is_some_and(|hits| hits.starts_with('-')),
            ..descriptor(&entries)
        }
    };
    let (domain, descriptors) = call.split_once(' ').expect("a domain and descriptors");
    RateLimitRequest {
        domain: domain.into(),
        descriptors: descriptors.split(' ').map(read).collect(),
        hits_addend: 0,
    }
}

/// Such as `OVER_LIMIT: 4 over -`: for each status what remains, or `over`, or `-` without a limit.
pub fn summary(response: &RateLimitResponse) -> String {
    let statuses =
        response.statuses.iter().map(|status| match (status.code().as_str_name(), &status.current_limit) {
            ("OVER_LIMIT", _) => "over".into(),
            (_, None) => "-".into(),
            (_, Some(_)) => status.limit_remaining.to_string(),
        });
    format!("{}: {}", response.overall_code().as_str_name(), statuses.collect::<Vec<_>>().join(" "))
}

pub async fn ask(replica: &Replica, call: &str) -> RateLimitResponse {
    replica.envoy_client().should_rate_limit(request(call)).await.expect(call).into_inner()
}

/// Makes each call in turn, and checks the [`summary`] of its answer.
pub async fn expect(replica: &Replica, steps: &[(&str, &str)]) {
    for (step, (call, want)) in steps.iter().enumerate() {
        assert_eq!(summary(&ask(replica, call).await), *want, "step {step}: {call}");
    }
}

pub fn header<'r>(response: &'r RateLimitResponse, name: &str) -> Option<&'r str> {
    let found = response.response_headers_to_add.iter().find(|header| header.key.eq_ignore_ascii_case(name));
    found.map(|header| header.value.as_str())
}
