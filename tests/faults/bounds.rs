//! Overload: what callers can grow is bounded, and reaching a bound frees no spent counter.

use std::sync::Arc;
use std::time::Duration;

use quotaline_core::{Amount, Basis, Charge, Limit, Namespace, Span};
use quotaline_engine::{CallOptions, Decision, Engine, Settings, SystemClock, ValkeySettings, ValkeyStore};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::rig::*;
use crate::common::{Flood, PATIENCE, Replica, Signal, Valkey, check_request, eventually};

const COUNTERS: &str = "quotaline_counters";
const EVICTED: &str = "quotaline_counters_evicted_total";
const REFUSED: &str = "quotaline_counters_refused_total";

fn resident_kib(replica: &Replica) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", replica.process().id())).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmRSS:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

/// One call each from so many users that were never seen, and how many were allowed.
async fn strangers(replica: &Replica, domain: &'static str, users: u64) -> u64 {
    let batch =
        move |_| (0..100).map(|_| check_request(domain, &[("user", &new_user())])).collect::<Vec<_>>();
    Flood::on([replica]).connections(1).run(users / 100, batch).await.cleanly_allowed()
}

fn per_user(limits: &[String], rest: &str) -> String {
    format!("[[policy]]\ndomain = 'api'\nname = 'p'\nper = ['user']\nlimits = {limits:?}\n{rest}")
}

/// `FLOOD_KEYS=2000000` makes it millions, which takes a debug build over a minute.
#[tokio::test]
async fn new_keys_against_a_capped_table_leave_memory_flat_and_a_spent_key_denied() {
    let keys: u64 = std::env::var("FLOOD_KEYS").map_or(400_000, |keys| keys.parse().unwrap());
    let valkey = Valkey::start();
    let twenty_limits: Vec<String> = (1..=20).map(|days| format!("5/{days}d")).collect();
    let settings = format!("[counters]\nmax = 20000\n[valkey]\nurl = '{}'\n{PATIENT}", valkey.url());
    let [replica] = replicas(&per_user(&twenty_limits, &settings)).await;
    assert_eq!(replica.count_allowed("api", &[("user", "ann")], 6).await, 5);

    let mut memory = Vec::new();
    for _ in 0..5 {
        let users = keys / 5 / twenty_limits.len() as u64;
        assert_eq!(strangers(&replica, "api", users).await, users);
        assert_eq!(replica.count_allowed("api", &[("user", "ann")], 2).await, 0);
        assert!(replica.metric(COUNTERS, &[]).await <= 20_000.0);
        memory.push(resident_kib(&replica));
    }
    assert_eq!(valkey.run::<u64>(&["DBSIZE"]), keys + 20);
    // Keeping the last 320,000 would take twice this.
    assert!(memory[4] < memory[0] + 16 * 1024, "resident KiB: {memory:?}");
    assert_eq!(replica.metric(STORE_FAILURES, &[]).await, 0.0);
    assert!(replica.metric(EVICTED, &[]).await >= (keys - 20_000) as f64);
}

#[tokio::test]
async fn without_a_store_a_flood_of_new_keys_frees_no_spent_counter() {
    let replica = Replica::start(&per_user(&["5/d".into()], "[counters]\nmax = 1000"));
    assert_eq!(replica.count_allowed("api", &[("user", "ann")], 6).await, 5);
    assert_eq!(replica.count_allowed("api", &[("user", "bob")], 3).await, 3);
    assert_eq!(strangers(&replica, "api", 20_000).await, 20_000);
    assert_eq!(replica.count_allowed("api", &[("user", "ann")], 5).await, 0);
    assert_eq!(replica.count_allowed("api", &[("user", "bob")], 5).await, 2);
    assert!(replica.metric(EVICTED, &[]).await >= 19_000.0);
}

#[tokio::test]
async fn a_table_of_spent_counters_denies_newcomers_and_says_so() {
    let replica = Replica::start(&per_user(&["1/d".into()], "[counters]\nmax = 100"));
    assert_eq!(strangers(&replica, "api", 100).await, 100);
    let answer = replica.check("api", &[("user", "late")]).await;
    assert!(!answer.allowed() && answer.degraded, "{answer:?}");
    assert_eq!(crate::common::duration(answer.retry_after), Duration::from_secs(1));
    assert_eq!(replica.metric(REFUSED, &[]).await, 1.0);
}

#[tokio::test]
async fn idle_counters_leave_memory_and_the_store() {
    let valkey = Valkey::start();
    let settings = format!("[valkey]\nurl = '{}'\n{PATIENT}", valkey.url());
    let [replica] = replicas(&per_user(&["5/s".into()], &settings)).await;
    assert_eq!(strangers(&replica, "api", 500).await, 500);
    eventually("the keys to expire", async || valkey.info("expired_keys") == 500).await;
    eventually("the table to empty", async || replica.metric(COUNTERS, &[]).await == 0.0).await;
}

/// On the engine itself, as so many calls in flight would take a debug build's doors a long time.
#[tokio::test]
async fn claims_past_the_queues_bound_get_the_fallback_at_once() {
    let valkey = Valkey::start();
    let store = ValkeyStore::new(ValkeySettings {
        url: valkey.url(),
        topology: Default::default(),
        nodes: Vec::new(),
        credentials: Default::default(),
        tls: Default::default(),
        key_prefix: "ql".into(),
        patience: PATIENCE,
    });
    let settings = Settings { timeout: PATIENCE, probe_timeout: PATIENCE, ..Settings::default() };
    let engine = Engine::shared(settings, Arc::new(SystemClock::new()), Arc::new(store.unwrap()));
    engine.first_contact().await;

    // This thread does not yield, so nothing leaves the queue meanwhile.
    let limit = Limit::sliding_window(Amount::new(5), Span::HOUR);
    let charges = [Charge::new(Namespace::new([]).counter([]), limit, Amount::ONE)];
    let (mut waiting, mut allowed) = (0, 0);
    for _ in 0..70_000 {
        match engine.decide(&charges, CallOptions::default()) {
            Decision::Pending(_) => waiting += 1,
            Decision::Ready(verdict) => {
                assert_eq!(verdict.basis, Basis::Degraded);
                allowed += u32::from(verdict.allowed);
            }
        }
    }
    assert_eq!((waiting, allowed), (65_536, 5));
}

#[tokio::test]
async fn a_connection_past_the_bound_waits_for_another_to_close() {
    let replica = Replica::start("[listen]\nmax_connections = 2");
    let ask = async || {
        let mut socket = TcpStream::connect(replica.http()).await.unwrap();
        socket.write_all(b"GET /healthz HTTP/1.1\r\nhost: a\r\n\r\n").await.unwrap();
        socket
    };
    let (mut first, mut second, mut third) = (ask().await, ask().await, ask().await);
    assert_eq!((first.read_u8().await.unwrap(), second.read_u8().await.unwrap()), (b'H', b'H'));
    replica.wait_for_log("listen.max_connections is reached");
    assert!(tokio::time::timeout(Duration::from_millis(200), third.read_u8()).await.is_err());
    drop(first);
    assert_eq!(third.read_u8().await.unwrap(), b'H');
}

#[tokio::test]
async fn a_connection_is_told_its_bound_on_streams() {
    let replica = Replica::start("");
    let (client, connection) =
        h2::client::handshake(TcpStream::connect(replica.grpc()).await.unwrap()).await.unwrap();
    tokio::spawn(connection);
    eventually("the server's settings", async || client.current_max_send_streams() == 4096).await;
}

#[tokio::test]
async fn callers_cannot_add_metric_series() {
    let replica = Replica::start(&per_user(&["5/d".into()], ""));
    let series_after_strangers = async || {
        let name = new_user();
        Flood::on([&replica]).run(50, |_| check_request(&new_user(), &[])).await;
        replica.check("api", &[("user", &name), (&name, "a")]).await;
        replica.should_rate_limit(&name, &[&[(&name, &name)]]).await;
        replica.get(&format!("/{name}")).await;
        let page = replica.get("/metrics").await.body;
        assert!(!page.contains("new-"), "{page}");
        page.lines().count()
    };
    series_after_strangers().await;
    assert_eq!(series_after_strangers().await, series_after_strangers().await);
}

#[tokio::test]
async fn thousands_of_calls_that_envoy_cancels_do_not_cost_the_connection() {
    let valkey = Valkey::start();
    let replicas: [_; 1] = replicas(&config(&valkey.url(), PATIENT)).await;
    let gateway = Gateway::start(&replicas, "five", "0.02s");
    eventually("a first denial", async || gateway.request("ann").await == 429).await;

    replicas[0].signal(Signal::SIGSTOP);
    let statuses = gateway.clone().requests("bob", 60, |made| made < 50).await;
    assert_eq!(statuses, [(500, 3000)].into());
    assert!(gateway.stat("upstream_rq_tx_reset").await >= 3000);
    replicas[0].signal(Signal::SIGCONT);

    eventually("a denial again", async || gateway.request("ann").await == 429).await;
    assert_eq!((gateway.stat("upstream_cx_total").await, gateway.stat("upstream_cx_destroy").await), (1, 0));
}
