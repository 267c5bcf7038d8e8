//! A fast rate-limit decision service for gRPC clients and Envoy.

pub mod config;
pub mod doors;
pub mod limiter;
pub mod metrics;
pub mod server;
mod throttle;
pub mod transport;
