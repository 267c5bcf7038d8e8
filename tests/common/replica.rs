use std::ffi::OsStr;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::OnceLock;

use quotaline_proto::rls::RateLimitResponse;
use quotaline_proto::rls::rate_limit_service_client::RateLimitServiceClient;
use quotaline_proto::v1::rate_limiter_service_client::RateLimiterServiceClient;
use quotaline_proto::v1::{CheckLimitRequest, CheckLimitResponse, GetQuotaResponse};
use tempfile::TempDir;
use tonic::transport::{Channel, Endpoint};

use super::{HttpReply, HttpRequest, PATIENCE, Pairs, Port, Process, Signal, Valkey};
use super::{check_request, envoy_request, quota_request, quotaline, wait_for};

const CONFIG_FILE: &str = "config.toml";
const URL_VARIABLE: &str = "QUOTALINE_VALKEY__URL";
const TIMEOUT_VARIABLE: &str = "QUOTALINE_VALKEY__TIMEOUT";

/// Long enough that a busy machine causes no degraded answers.
const STORE_TIMEOUT: &str = "30s";

/// A running `quotaline serve`. Its working directory is a temporary one that holds `config.toml`.
pub struct Replica {
    process: Process,
    grpc: Port,
    http: Port,
    directory: TempDir,
    channel: OnceLock<Channel>,
    /// How much of the log is from before the last restart.
    earlier_log: usize,
}

#[must_use]
pub struct ReplicaBuilder {
    command: Command,
    config: String,
    directory: TempDir,
}

impl ReplicaBuilder {
    pub fn valkey(self, valkey: &Valkey) -> Self {
        self.flag("--valkey", valkey.url())
    }

    /// Adds a flag. `--admin`, `--state-dir` and `--threads` take the place of ours.
    pub fn flag(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.arg(name).arg(value);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Writes a file in the working directory, so that flags and settings can name it by `path`.
    pub fn file(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        write(&self.directory, path, content.as_ref());
        self
    }

    /// Starts the replica and waits until it listens.
    #[track_caller]
    pub fn start(self) -> Replica {
        let mut replica = self.spawn();
        replica.wait_until_listening();
        replica
    }

    /// Starts the replica without waiting, for a test that expects it to stop.
    pub fn spawn(mut self) -> Replica {
        let (grpc, http) = (Port::reserve(), Port::reserve());
        self.command.args(["--grpc", &grpc.to_string(), "--http", &http.to_string()]);
        for (flag, variable, value) in [
            ("--admin", "QUOTALINE_LISTEN__ADMIN", "127.0.0.1:0"),
            ("--state-dir", "QUOTALINE_STATE_DIR", "state"),
            ("--threads", "QUOTALINE_THREADS", "2"),
        ] {
            if !self.has_flag(flag) && !self.has_variable(variable) {
                self.command.args([flag, value]);
            }
        }
        if self.lacks_store_timeout() {
            self.command.env(TIMEOUT_VARIABLE, STORE_TIMEOUT);
        }
        Replica::from_parts(Process::spawn(self.command), grpc, http, self.directory)
    }

    fn lacks_store_timeout(&self) -> bool {
        let config: toml::Table = self.config.parse().unwrap_or_default();
        let section = config.get("valkey");
        let has_store = section.is_some() || self.has_flag("--valkey") || self.has_variable(URL_VARIABLE);
        has_store && section.and_then(|s| s.get("timeout")).is_none() && !self.has_variable(TIMEOUT_VARIABLE)
    }

    fn has_flag(&self, name: &str) -> bool {
        self.command.get_args().any(|argument| argument == name)
    }

    fn has_variable(&self, name: &str) -> bool {
        self.command.get_envs().any(|(key, value)| key == name && value.is_some())
    }
}

/// Starting, stopping and watching the process.
impl Replica {
    #[track_caller]
    pub fn start(config: &str) -> Self {
        Self::with(config).start()
    }

    pub fn with(config: &str) -> ReplicaBuilder {
        let directory = TempDir::new().expect("a temporary directory");
        let mut command = quotaline();
        command.current_dir(&directory).args(["serve", "--config", CONFIG_FILE]);
        ReplicaBuilder { command, config: config.to_owned(), directory }.file(CONFIG_FILE, config)
    }

    /// Wraps a server that was started in some other way, and told to use these ports.
    pub fn from_parts(process: Process, grpc: Port, http: Port, directory: TempDir) -> Self {
        Self { process, grpc, http, directory, channel: OnceLock::new(), earlier_log: 0 }
    }

    #[track_caller]
    pub fn wait_until_listening(&mut self) {
        self.process.wait_until_listening(&self.grpc);
        self.process.wait_until_listening(&self.http);
    }

    pub fn grpc(&self) -> SocketAddr {
        self.grpc.address()
    }

    pub fn http(&self) -> SocketAddr {
        self.http.address()
    }

    /// The system picks this port, anew at each start, and the log names it.
    #[track_caller]
    pub fn admin(&self) -> SocketAddr {
        wait_for("the admin port in the log", || {
            let logs = self.logs();
            let (_, rest) = logs[self.earlier_log..].split_once(r#"listener="admin" address="#)?;
            rest.split_once('\n')?.0.parse().ok()
        })
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    /// The full path of a file in the working directory.
    pub fn path(&self, path: &str) -> PathBuf {
        self.directory.path().join(path)
    }

    /// Writes a file in the working directory, such as `config.toml`.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        write(&self.directory, path, content.as_ref());
    }

    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        self.process.wait_for_exit()
    }

    /// Sends SIGTERM and waits for the exit.
    #[track_caller]
    pub fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.wait_for_exit()
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Kills the replica if it runs, and starts it again with the same ports and directory.
    #[track_caller]
    pub fn restart(&mut self) {
        self.channel.take();
        self.process.kill();
        self.earlier_log = self.logs().len();
        self.process.respawn();
        self.wait_until_listening();
    }

    pub fn logs(&self) -> String {
        self.process.logs()
    }

    /// Waits for a line of the log that holds `text`, and returns it.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        self.process.wait_for_log(text)
    }
}

/// Calls. Those that return a bare reply panic on an error; use a client to see one.
impl Replica {
    /// The connection that all calls of this handle share.
    pub fn channel(&self) -> Channel {
        self.channel.get_or_init(|| endpoint(self.grpc()).connect_lazy()).clone()
    }

    pub fn client(&self) -> RateLimiterServiceClient<Channel> {
        RateLimiterServiceClient::new(self.channel())
    }

    pub fn envoy_client(&self) -> RateLimitServiceClient<Channel> {
        RateLimitServiceClient::new(self.channel())
    }

    pub async fn check(&self, domain: &str, attributes: Pairs<'_>) -> CheckLimitResponse {
        self.send(check_request(domain, attributes)).await
    }

    pub async fn check_cost(&self, domain: &str, attributes: Pairs<'_>, cost: u64) -> CheckLimitResponse {
        self.send(CheckLimitRequest { cost: Some(cost), ..check_request(domain, attributes) }).await
    }

    pub async fn send(&self, request: CheckLimitRequest) -> CheckLimitResponse {
        self.client().check_limit(request).await.expect("an answer to CheckLimit").into_inner()
    }

    /// Makes the same call `calls` times in a row, and says how many were allowed.
    pub async fn count_allowed(&self, domain: &str, attributes: Pairs<'_>, calls: u64) -> u64 {
        let mut allowed = 0;
        for _ in 0..calls {
            allowed += u64::from(self.check(domain, attributes).await.allowed());
        }
        allowed
    }

    pub async fn quota(&self, domain: &str, attributes: Pairs<'_>) -> GetQuotaResponse {
        let reply = self.client().get_quota(quota_request(domain, attributes)).await;
        reply.expect("an answer to GetQuota").into_inner()
    }

    pub async fn should_rate_limit(&self, domain: &str, descriptors: &[Pairs<'_>]) -> RateLimitResponse {
        let reply = self.envoy_client().should_rate_limit(envoy_request(domain, descriptors)).await;
        reply.expect("an answer to ShouldRateLimit").into_inner()
    }

    pub async fn get(&self, path: &str) -> HttpReply {
        HttpRequest::get(self.http(), path).send().await
    }

    /// The sum of the series of a metric that have all these labels: 0 if there is none.
    pub async fn metric(&self, name: &str, labels: Pairs<'_>) -> f64 {
        self.get("/metrics").await.metric(name, labels)
    }
}

impl HttpReply {
    /// In a page of Prometheus metrics, the sum of the series of one that have all these labels.
    pub fn metric(&self, name: &str, labels: Pairs) -> f64 {
        let has = |series: &str, (key, value): &(&str, &str)| {
            ['{', ','].iter().any(|before| series.contains(&format!("{before}{key}=\"{value}\"")))
        };
        let samples = self.body.lines().filter_map(|line| line.rsplit_once(' '));
        samples
            .filter(|(series, _)| series.split('{').next() == Some(name))
            .filter(|(series, _)| labels.iter().all(|label| has(series, label)))
            .map(|(_, value)| value.parse::<f64>().expect("a number"))
            .sum()
    }
}

pub(super) fn endpoint(address: SocketAddr) -> Endpoint {
    Endpoint::from_shared(format!("http://{address}")).expect("a valid address").timeout(PATIENCE)
}

fn write(directory: &TempDir, path: &str, content: &[u8]) {
    let path = directory.path().join(path);
    std::fs::create_dir_all(path.parent().expect("a file's directory")).expect("a directory");
    std::fs::write(path, content).expect("a file");
}
