//! What the end-to-end tests share. Starting and stopping a process blocks; calls to one are `async`.

mod envoy;
mod flood;
mod grpcurl;
mod http;
mod outcome;
mod replica;
mod requests;
mod time;
mod tokens;
mod web_server;

use std::path::{Path, PathBuf};
use std::process::Command;

pub use quotaline_testing::{PATIENCE, Port, Process, Signal, Valkey, command, wait_for};

pub use self::envoy::Envoy;
pub use self::flood::{Call, Flood, RunningFlood, Tally};
pub use self::grpcurl::grpcurl;
pub use self::http::{HttpReply, HttpRequest};
pub use self::outcome::Outcome;
pub use self::replica::{Replica, ReplicaBuilder};
pub use self::requests::{Pairs, check_request, descriptor, envoy_request, quota_request};
pub use self::time::{DAY, HOUR, MINUTE, clear_of_window_edge, duration, eventually};
pub use self::tokens::{TOKEN_SECRET, agency_claims, bearer};
pub use self::web_server::WebServer;

/// The binary under test.
pub const BINARY: &str = env!("CARGO_BIN_EXE_quotaline");

/// A command for the binary under test, which inherits no `QUOTALINE_` variable.
pub fn quotaline() -> Command {
    command(BINARY)
}

/// A file of this repository, by its path from the top.
pub fn shipped(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}
