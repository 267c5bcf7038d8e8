//! End-to-end tests of the `quotaline` binary, one module a topic. `scripts/test` runs them.

pub mod common;

mod commands;
mod recipes;
mod reload;
mod saved_state;
mod settings;
mod bad_requests;
mod methods;
mod operations;
mod sharing;
mod through_envoy;
