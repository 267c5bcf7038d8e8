//! A fast rate-limit decision service for gRPC clients and Envoy.

mod admin;
pub mod cli;
pub mod config;
pub mod doors;
mod dropin;
mod jwt;
pub mod limiter;
mod logging;
pub mod metrics;
pub mod rule_files;
pub mod serve;
pub mod server;
mod signals;
mod state;
mod telemetry;
mod throttle;
pub mod traffic;
pub mod transport;
mod wording;
