//! The Python poller of examples/poller, with its mock devices, through two replicas.

use std::fs;
use std::time::Instant;

use http::Method;

use crate::common::{HttpRequest, Outcome, Port, Process, Replica, Valkey, command, eventually, shipped};

fn python(script: &str, arguments: &[&str]) -> Process {
    let mut python = command(shipped("scripts/python"));
    python.arg(shipped("examples/poller").join(script)).args(arguments);
    Process::spawn(python)
}

/// When a device was polled, in seconds.
fn polls(devices: &Process, path: &str) -> Vec<f64> {
    let time = |line: &str| line.split_once(&format!(" {path} "))?.0.parse().ok();
    devices.logs().lines().filter_map(time).collect()
}

/// Whether a device's last `count` polls each followed the one before by about `seconds`. A busy machine
/// spoils some gaps, so tests wait for a run of good ones.
fn is_polled_every(devices: &Process, path: &str, seconds: f64, count: usize) -> bool {
    let is_even = |pair: &&[f64]| ((pair[1] - pair[0]) / seconds - 1.0).abs() < 0.3;
    polls(devices, path).windows(2).rev().take_while(is_even).count() >= count
}

#[tokio::test]
async fn each_device_sees_its_own_rate_and_a_jammed_one_is_backed_off_and_recovers() {
    Outcome::of(command(shipped("scripts/python")).arg("--version")).expect(0, &[]);
    let (valkey, port) = (Valkey::start(), Port::reserve());
    let rules = fs::read_to_string(shipped("examples/poller/quotaline.toml")).unwrap();
    let replicas = [(); 2].map(|()| Replica::with(&rules).valkey(&valkey).start());
    let mut devices = python("devices.py", &["--port", &port.number().to_string()]);
    devices.wait_until_listening(&port);
    let [fast, slow] = ["fast", "slow"].map(|name| format!("http://{port}/{name}"));
    let [first, second] = replicas.each_ref().map(|replica| replica.grpc().to_string());
    let started = Instant::now();
    let _poller = python("poller.py", &["--replica", &first, "--replica", &second, &fast, &slow]);
    let rate_of = async |url| replicas[0].quota("poller", &[("url", url)]).await.limits[0].rate_in_force();

    eventually("4 polls a second", async || is_polled_every(&devices, "/fast", 0.25, 6)).await;
    eventually("2 polls a second", async || is_polled_every(&devices, "/slow", 0.5, 6)).await;

    HttpRequest::get(port.address(), "/fast").method(Method::PUT).send().await;
    eventually("the floor", async || rate_of(&fast).await == 1.0).await;
    eventually("the device's Retry-After", async || is_polled_every(&devices, "/fast", 2.4, 2)).await;
    eventually("the other's whole rate", async || is_polled_every(&devices, "/slow", 0.5, 6)).await;

    HttpRequest::get(port.address(), "/fast").method(Method::DELETE).send().await;
    eventually("the whole rate", async || rate_of(&fast).await == 4.0).await;
    eventually("4 polls a second again", async || is_polled_every(&devices, "/fast", 0.25, 6)).await;

    assert!(polls(&devices, "/slow").len() as f64 <= 1.0 + 2.0 * started.elapsed().as_secs_f64());
    for replica in &replicas {
        assert!(replica.metric("quotaline_waits_total", &[("outcome", "delayed")]).await > 0.0);
    }
}
