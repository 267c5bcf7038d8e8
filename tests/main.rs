//! End-to-end tests of the `quotaline` binary, one module a topic. `scripts/test` runs them.

pub mod common;

mod admin;
mod bad_requests;
mod client;
mod commands;
mod envoy_ratelimit;
mod faults;
mod forward_auth;
mod gateways;
mod holds;
mod json;
mod methods;
mod operations;
mod poller;
mod recipes;
mod reload;
mod router;
mod router_files;
mod saved_state;
mod settings;
mod sharing;
mod shipping;
mod through_envoy;
mod ticketing;
mod waiting;
