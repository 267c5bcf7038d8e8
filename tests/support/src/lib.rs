//! Real processes on free loopback ports, for tests and benchmarks.
//!
//! Everything here blocks, and panics where it cannot do its job. A process is killed when its handle is
//! dropped, and its log is printed if that happens during a panic.

mod port;
mod postgres;
mod process;
mod valkey;

use std::time::{Duration, Instant};

pub use nix::sys::signal::Signal;
pub use port::Port;
pub use postgres::Postgres;
pub use process::{Process, command};
pub use valkey::Valkey;

/// How long to wait for something that is bound to happen. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The pause between two looks at a condition.
pub const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Polls until `probe` gives a value. `what` completes the sentence "gave up waiting for ...".
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(POLL_INTERVAL);
    }
}
