//! One fresh server under one load.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use quotaline_testing::{Port, Process, Signal, Valkey, command, wait_for};
use tempfile::TempDir;

use crate::load::{Crowd, Load, Tally};
use crate::machine::{Cores, cpu_time, resident_bytes};
use crate::rules;
use crate::work::{Disturbance, Door, Length, Work};

const WARM_UP: Length = Length::Time(Duration::from_millis(500));

/// Envoy's protocol does not mark degraded answers, so we ask the server.
const DEGRADED_METRIC: &str = "quotaline_degraded_calls_total";
const WAITING_METRIC: &str = "quotaline_waiting_calls";

pub enum Server {
    Baseline,
    Quotaline(PathBuf),
    /// A shell command.
    Other(String),
}

/// What one round measured. Counts of answers include the warm-up; the rest does not.
pub struct Measures {
    pub decisions_a_second: f64,
    pub cpu_us_a_decision: f64,
    pub p99_ms: f64,
    pub longest_wait_ms: f64,
    pub store_commands_a_second: Option<f64>,
    pub process_bytes_a_decision: f64,
    pub store_bytes_a_decision: f64,
    pub resident_bytes: u64,
    pub allowed: u64,
    pub most_allowed: u64,
    pub errors: u64,
    pub degraded: u64,
}

/// Totals that only grow while a round runs.
struct Gauges {
    cpu: Duration,
    process_bytes: u64,
    store_bytes: u64,
    store_commands: u64,
}

pub struct Round<'a> {
    server: &'a Server,
    work: Work,
    door: Door,
    process: Process,
    store: Option<Valkey>,
    grpc: Port,
    http: Port,
    directory: TempDir,
}

impl<'a> Round<'a> {
    pub fn start(server: &'a Server, work: Work, door: Door, cores: &Cores) -> anyhow::Result<Self> {
        let (grpc, http, directory) = (Port::reserve(), Port::reserve(), TempDir::new()?);
        let store = work.has_store.then(Valkey::start);
        let rules = write_rules(directory.path(), &work, door, 0)?;
        if work.waiting > 0 {
            std::fs::write(rules.join("crowd.toml"), Crowd::RULES)?;
        }
        let mut command = server.command(&grpc, &http, &rules, store.as_ref())?;
        command.current_dir(&directory).env(rules::SECRET_VARIABLE, rules::TOKEN_SECRET);
        let mut process = cores.spawn_server(command)?;
        process.wait_until_listening(if door.speaks_http() { &http } else { &grpc });
        Ok(Self { server, work, door, process, store, grpc, http, directory })
    }

    pub fn measure(self) -> anyhow::Result<Measures> {
        self.measure_running().with_context(|| format!("the server's log:\n{}", self.process.logs()))
    }

    fn measure_running(&self) -> anyhow::Result<Measures> {
        let crowd = (self.work.waiting > 0).then(|| self.gather_crowd()).transpose()?;
        let port = if self.door.speaks_http() { &self.http } else { &self.grpc };
        let mut load = Load::connect(port.address(), &self.work, self.door)?;
        let began = SystemTime::UNIX_EPOCH.elapsed()?;
        // Memory is measured from an empty table, so that spare capacity counts.
        let is_timed = matches!(self.work.length, Length::Time(_));
        let warm_up = load.run(if is_timed { WARM_UP } else { Length::Calls(1) })?;
        let before = self.gauges()?;
        let tally = self.run_disturbed(&mut load)?;
        let after = self.gauges()?;
        let is_whole = crowd.is_none() || self.metric(WAITING_METRIC)? == self.work.waiting;
        anyhow::ensure!(is_whole, "some of the waiting calls have left");
        let windows = self.windows_between(began, SystemTime::UNIX_EPOCH.elapsed()?);

        let (decisions, seconds) = (tally.answered() as f64, tally.elapsed.as_secs_f64());
        let each = |before: u64, after: u64| after.saturating_sub(before) as f64 / decisions;
        let commands = (after.store_commands - before.store_commands) as f64;
        Ok(Measures {
            decisions_a_second: decisions / seconds,
            cpu_us_a_decision: (after.cpu - before.cpu).as_micros() as f64 / decisions,
            p99_ms: tally.waits_us.value_at_quantile(0.99) as f64 / 1e3,
            longest_wait_ms: tally.waits_us.max() as f64 / 1e3,
            store_commands_a_second: self.store.as_ref().map(|_| commands / seconds),
            process_bytes_a_decision: each(before.process_bytes, after.process_bytes),
            store_bytes_a_decision: each(before.store_bytes, after.store_bytes),
            resident_bytes: after.process_bytes,
            allowed: warm_up.allowed + tally.allowed,
            most_allowed: rules::most_allowed(&self.work, load.asked(), windows),
            errors: warm_up.errors + tally.errors,
            degraded: self.metric(DEGRADED_METRIC)?,
        })
    }

    fn gather_crowd(&self) -> anyhow::Result<Crowd> {
        let mut crowd = Crowd::gather(self.grpc.address(), self.work.waiting)?;
        let mut is_whole = || -> anyhow::Result<bool> {
            crowd.flush()?;
            Ok(self.metric(WAITING_METRIC)? == self.work.waiting)
        };
        wait_for("all calls to wait", || is_whole().map(|whole| whole.then_some(())).transpose())?;
        Ok(crowd)
    }

    fn run_disturbed(&self, load: &mut Load) -> anyhow::Result<Tally> {
        let length = self.work.length;
        match self.work.disturbance {
            None => Ok(load.run(length)?),
            Some(Disturbance::PausedStore) => {
                let store = self.store.as_ref().context("no store to pause")?;
                store.pause();
                let tally = load.run(length);
                store.resume();
                Ok(tally?)
            }
            Some(Disturbance::ReloadEverySecond) => std::thread::scope(|scope| {
                let (running, ended) = channel();
                let reloader = scope.spawn(move || self.reload_until(&ended));
                let tally = load.run(length);
                drop(running);
                reloader.join().expect("the reloader does not panic")?;
                Ok(tally?)
            }),
        }
    }

    fn reload_until(&self, ended: &Receiver<()>) -> anyhow::Result<()> {
        for bonus in 1.. {
            write_rules(self.directory.path(), &self.work, self.door, bonus)?;
            self.process.signal(Signal::SIGHUP);
            if ended.recv_timeout(Duration::from_secs(1)) != Err(RecvTimeoutError::Timeout) {
                break;
            }
        }
        Ok(())
    }

    /// How many times over the limits could rightly be used between two times since the epoch.
    fn windows_between(&self, began: Duration, ended: Duration) -> u64 {
        let period = self.work.rules[0].period.as_secs();
        if self.door.reads_yaml() {
            1 + ended.as_secs() / period - began.as_secs() / period
        } else {
            1 + (ended - began).as_secs() / period
        }
    }

    fn gauges(&self) -> anyhow::Result<Gauges> {
        let info = |field| self.store.as_ref().map_or(0, |store| store.info(field));
        Ok(Gauges {
            cpu: cpu_time(&self.process)?,
            process_bytes: resident_bytes(&self.process)?,
            store_bytes: info("used_memory"),
            store_commands: info("total_commands_processed"),
        })
    }

    /// The sum of its series. 0 for another server than ours.
    fn metric(&self, name: &str) -> anyhow::Result<u64> {
        let Server::Quotaline(_) = self.server else { return Ok(0) };
        let (mut socket, mut page) = (TcpStream::connect(self.http.address())?, String::new());
        socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
        socket.read_to_string(&mut page)?;
        let series = page.lines().filter(|line| line.starts_with(name));
        let counts: Vec<u64> = series.filter_map(|line| line.rsplit(' ').next()?.parse().ok()).collect();
        anyhow::ensure!(!counts.is_empty(), "the server has no metric {name}");
        Ok(counts.iter().sum())
    }
}

impl Server {
    fn command(
        &self,
        grpc: &Port,
        http: &Port,
        rules: &Path,
        store: Option<&Valkey>,
    ) -> anyhow::Result<Command> {
        let mut server;
        match self {
            Self::Baseline => {
                server = command(std::env::current_exe()?);
                server.args(["--serve-baseline", &grpc.number().to_string()]);
            }
            Self::Quotaline(binary) => {
                server = command(binary);
                server.args(["serve", "--grpc", &grpc.to_string(), "--http", &http.to_string()]);
                server.args(["--admin", "127.0.0.1:0", "--state-dir", "state", "--rules"]).arg(rules);
                server.args(store.iter().flat_map(|store| ["--valkey".into(), store.url()]));
            }
            Self::Other(line) => {
                // `exec` leaves no shell in between, so that we measure and kill the server itself.
                server = command("sh");
                server.args(["-c", &format!("exec env {line}")]);
                server.env("BENCH_PORT", grpc.number().to_string()).env("BENCH_RULES", rules);
                server.env("BENCH_VALKEY", store.map(|store| store.port().to_string()).unwrap_or_default());
            }
        }
        Ok(server)
    }
}

/// Replaces the rules in one step, and returns their folder.
fn write_rules(directory: &Path, work: &Work, door: Door, bonus: u64) -> std::io::Result<PathBuf> {
    let (folder, draft) = (directory.join("rules"), directory.join("draft"));
    let (name, text) = if door.reads_yaml() {
        ("bench.yaml", rules::envoy(work, bonus))
    } else {
        ("bench.toml", rules::native(work, bonus) + &rules::forward_auth(door))
    };
    std::fs::create_dir_all(&folder)?;
    std::fs::write(&draft, text)?;
    std::fs::rename(draft, folder.join(name))?;
    Ok(folder)
}
