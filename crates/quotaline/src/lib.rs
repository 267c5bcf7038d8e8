//! A fast rate-limit decision service for gRPC clients and Envoy.

pub mod config;
mod throttle;
pub mod transport;
